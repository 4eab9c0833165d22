//! Consistency checks of a parsed ledger. A digest proves that the ledger is complete, but not that
//! `review` wrote it.

use crate::Ledger;

/// An upper bound far above any real size or duration. Sums of smaller values cannot overflow.
const MAX_NUMBER: u64 = 1 << 32;

impl Ledger {
    /// The first top-level key that holds an out-of-range number. If there is none, the ledger's
    /// cross-references are valid indices.
    pub fn find_invalid_field(&self) -> Option<&'static str> {
        let in_range = |length: usize| move |number: usize| (1..=length).contains(&number);
        let is_revision = in_range(self.revisions.len());
        let is_round = in_range(self.rounds.len());
        let is_run = in_range(self.runs.len());
        let is_call = in_range(self.calls.len());
        // A call, or an author's edit, is recorded before the round that it belongs to.
        let is_round_or_next = in_range(self.rounds.len() + 1);

        let revisions_valid = !self.revisions.is_empty()
            && self.revisions.iter().all(|revision| (revision.bytes as u64) < MAX_NUMBER);
        let ids = self.findings.iter().map(|finding| finding.id.0);
        let findings_valid = ids.clone().is_sorted_by(|a, b| a < b)
            && ids.max() < Some(u32::MAX / 2)
            && self.findings.iter().all(|finding| {
                (1..=3).contains(&finding.visits)
                    && !finding.history.is_empty()
                    && finding.history.iter().all(|entry| is_round_or_next(entry.round))
            });
        let entry_count: usize = self.findings.iter().map(|finding| finding.history.len()).sum();
        let rounds_valid = self.rounds.iter().zip(1..).all(|(round, number)| {
            round.number == number
                && round.blocking <= entry_count
                && is_revision(round.revision)
                && round.reviews.iter().all(|review| is_call(review.call))
                && round.fix_attempts.iter().all(|attempt| is_call(attempt.call))
        });
        let calls_valid = self.calls.iter().zip(1..).all(|(call, number)| {
            call.number == number
                && is_run(call.run)
                && is_round_or_next(call.round)
                && call.milliseconds < MAX_NUMBER
        });
        let interventions_valid = self.interventions.iter().all(|intervention| {
            intervention.runs <= self.runs.len()
                && intervention.rounds <= self.rounds.len()
                && intervention.calls <= self.calls.len()
        });
        let build_valid = self.build.iter().all(|build| {
            let is_step = in_range(build.steps.len());
            build.turns.iter().all(|turn| is_call(turn.call) && turn.step.is_none_or(is_step))
        });
        let results = [
            ("revisions", revisions_valid),
            ("terms", !self.parameters.reviewers.is_empty()),
            ("build", build_valid),
            ("findings", findings_valid),
            ("rounds", rounds_valid),
            (
                "verdicts",
                self.verdicts.iter().all(|pass| is_round(pass.round) && is_call(pass.call)),
            ),
            ("overrides", self.overrides.iter().all(|entry| is_revision(entry.revision))),
            ("checks", self.checks.iter().all(|result| is_revision(result.revision))),
            ("interventions", interventions_valid),
            ("calls", calls_valid),
            ("unvouched", self.unverified.revisions <= self.revisions.len()),
        ];
        results.into_iter().find_map(|(key, is_valid)| (!is_valid).then_some(key))
    }
}
