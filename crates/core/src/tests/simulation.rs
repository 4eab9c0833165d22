//! A simulated engine that generates arbitrary sequences of replies, commits, rulings and restarts.

use std::collections::BTreeSet;

use ledger_schema::{
    Decision, FindingId, InterventionKind, Occurrence, Origin, Response, ResponseAction,
    ReviewParameters, Revision, RulingOutcome, Severity,
};

use super::builder::{
    AUTHOR_FILE, LedgerBuilder, make_author_origin, make_occurrence, make_participant,
    make_revision,
};
use crate::convergence::fixes::{FixEvaluation, Rejection};
use crate::convergence::{self, *};
use crate::findings::assignment::ReviewRequest;
use crate::findings::author_update::{self, AuthorUpdate};
use crate::findings::match_review::ReportMatch;
use crate::findings::optional;
use crate::findings::reviews::{ReviewResult, Ruling};
use crate::intervention::{self, Resolution};
use crate::ledger::{budget, interventions};

const FILES: [&str; 7] = [AUTHOR_FILE, AUTHOR_FILE, "a", "b", "c", "d", "e"];

/// The last two are similar enough to be matched by their wording.
const DETAILS: [&str; 4] = ["", "", "stale cache entries return", "returns stale entries, caching"];

/// Replaces the engine, and consumes one byte of `choices` for each decision.
pub struct Simulation {
    pub builder: LedgerBuilder,
    pub choices: std::vec::IntoIter<u8>,
}

impl Simulation {
    pub fn new(choices: Vec<u8>, has_panel: bool) -> Self {
        let builder = LedgerBuilder::new().with_check("quick").with_parameters(|parameters| {
            parameters.reviewers.extend(has_panel.then(|| make_participant("second")));
            parameters.extra_samples = choices.len() % 2;
            parameters.final_checks.push("slow".into());
        });
        Self { builder, choices: choices.into_iter() }
    }

    pub fn clone_for_machine(&self, choices: Vec<u8>, machine: u8) -> Self {
        Self { builder: self.builder.clone_for_machine(machine), choices: choices.into_iter() }
    }

    pub fn run_to_end(mut self) -> Self {
        while self.choices.len() > 0 {
            self.execute_step(next_step(&self.builder.ledger));
        }
        self
    }

    fn choose_below(&mut self, bound: usize) -> usize {
        usize::from(self.choices.next().unwrap_or(0)) % bound
    }

    fn choose_from<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.choose_below(options.len())].clone()
    }

    fn choose_finding_id(&mut self) -> FindingId {
        FindingId(self.choose_from(&[1, 2, 3, 4, 5]))
    }

    fn next_revision(&mut self, origin: Origin) -> Revision {
        self.builder.commit_count += 1;
        let number = self.builder.commit_count;
        let repeats_content = self.choose_below(8) == 7;
        let content = if repeats_content { number.saturating_sub(2) } else { number };
        make_revision(number, content, origin)
    }

    pub fn execute_step(&mut self, step: Step) {
        match step {
            Step::Check(command) => {
                let cached = checks::find_cached_result(&self.builder.ledger, &command)
                    .map(|result| result.passed);
                let passed = cached.unwrap_or_else(|| self.choose_below(8) != 7);
                self.builder.record_check(&command, passed);
            }
            Step::Review(mut requests) => {
                // Replies arrive in any order, and all but one may be missing.
                let first_index = self.choose_below(requests.len());
                requests.rotate_left(first_index);
                let reply_count = 1 + self.choose_below(requests.len());
                requests[..reply_count].iter().for_each(|request| self.simulate_review(request));
            }
            Step::Fix(mut ids) => {
                ids.extend(optional::list_unoffered(&self.builder.ledger));
                let actions = [
                    ResponseAction::Fixed,
                    ResponseAction::Fixed,
                    ResponseAction::Fixed,
                    ResponseAction::Disputed,
                    ResponseAction::NeedsHuman,
                    ResponseAction::Declined,
                ];
                let responses = ids
                    .iter()
                    .map(|&id| Response::new(id, self.choose_from(&actions), "".into()))
                    .collect();
                self.builder.record_pending_fix(responses);
            }
            Step::Commit => self.simulate_commit(),
            Step::Build(_) => unreachable!("this ledger has no build"),
            Step::Pass { call } => {
                let now = self.builder.next_attribution().at;
                convergence::record_pass(&mut self.builder.ledger, call, now);
            }
            Step::Renew(index) => {
                let now = self.builder.next_attribution().at;
                crate::verdict::renewal::record_renewal(&mut self.builder.ledger, index, now);
            }
            Step::End(_) => self.simulate_intervention(),
        }
    }

    fn simulate_review(&mut self, request: &ReviewRequest) {
        let mut result = ReviewResult::default();
        let unrequested_id = Some(self.choose_finding_id())
            .filter(|id| !request.pending_rulings.contains(id) && self.choose_below(6) == 5);
        for id in request.pending_rulings.iter().copied().chain(unrequested_id) {
            let outcome = self.choose_from(&[
                RulingOutcome::Fixed,
                RulingOutcome::Fixed,
                RulingOutcome::NotFixed,
                RulingOutcome::Withdrawn,
            ]);
            let same_as = (self.choose_below(5) == 4).then(|| self.choose_finding_id());
            result.rulings.push(Ruling { id, outcome, reason: "".into(), same_as });
        }
        for number in 1..=request.doubtful_reports.len() {
            let same_as = (self.choose_below(2) == 1).then(|| self.choose_finding_id());
            result.matches.push(ReportMatch { number, same_as });
        }
        for _ in 0..self.choose_from(&[0, 0, 0, 1, 2]) {
            result.occurrences.push(Occurrence {
                severity: self.choose_from(&[Severity::Major, Severity::Blocker, Severity::Minor]),
                same_as: (self.choose_below(4) == 3).then(|| self.choose_finding_id()),
                preexisting: self.choose_below(8) == 7,
                detail: self.choose_from(&DETAILS).into(),
                ..make_occurrence(&self.choose_below(6).to_string())
            });
        }
        self.builder.record_review(request, result);
    }

    fn simulate_commit(&mut self) {
        let files: BTreeSet<_> = (0..self.choose_from(&[1, 2, 3, 0]))
            .map(|_| self.choose_from(&FILES).to_owned())
            .collect();
        let files = Vec::from_iter(files);
        let revision = self.next_revision(Origin::Fix);
        let evaluation = match budget::check_budget(&self.builder.ledger, &files) {
            _ if files.is_empty() => FixEvaluation::Unchanged,
            Some(reason) => FixEvaluation::Rejected {
                commit: revision.commit,
                files,
                rejection: Rejection::from_violation(reason),
            },
            None => FixEvaluation::Accepted {
                revision,
                files,
                proven_by: None,
                removed_assertions: Vec::new(),
            },
        };
        fixes::record_fix_attempt(&mut self.builder.ledger, evaluation);
    }

    /// Starts a new run and applies an arbitrary user action.
    fn simulate_intervention(&mut self) {
        self.builder.record_run_start();
        let attribution = self.builder.next_attribution();
        match self.choose_below(6) {
            0 | 1 => {
                let revisions = vec![self.next_revision(make_author_origin())];
                let edited = BTreeSet::from([self.choose_from(&FILES).to_owned()]);
                let drops_fixes = self.choose_below(4) == 3;
                let fixed = self.builder.ledger.findings.iter().filter(|finding| {
                    drops_fixes && author_update::find_fix_commit(finding).is_some()
                });
                let lost = fixed.map(|finding| finding.id).collect();
                let edits_elsewhere = self.choose_below(2) == 1;
                let findings = self.builder.ledger.findings.iter().filter(|_| edits_elsewhere);
                let untouched_findings = findings.map(|finding| finding.id).collect();
                author_update::record_update(
                    &mut self.builder.ledger,
                    AuthorUpdate {
                        revisions,
                        edited_files: edited,
                        untouched_findings,
                        lost_fixes: lost,
                    },
                    &attribution,
                );
            }
            2 | 3 => {
                let decisions =
                    [Decision::Waive, Decision::Defer, Decision::Uphold, Decision::Answer]
                        .map(Resolution::Decide);
                let other_resolutions = [
                    Resolution::Dispute,
                    Resolution::Claim(self.builder.ledger.tip().commit.clone()),
                    Resolution::Split(None),
                    Resolution::MergeInto(self.choose_finding_id()),
                ];
                let id = self.choose_finding_id();
                let resolution =
                    self.choose_from(&[&decisions[..], &other_resolutions[..]].concat());
                intervention::resolve_finding(
                    &mut self.builder.ledger,
                    id,
                    resolution,
                    "".into(),
                    &attribution,
                )
                .ok();
            }
            4 => interventions::record_intervention(
                &mut self.builder.ledger,
                InterventionKind::Continued,
                &attribution,
            ),
            _ => {
                let parameters = ReviewParameters {
                    floor: self.choose_from(&[Severity::Major, Severity::Minor]),
                    implementer: (self.choose_below(3) > 0).then(|| make_participant("writer")),
                    ..self.builder.ledger.parameters.clone()
                };
                intervention::set_parameters(&mut self.builder.ledger, parameters, &attribution);
            }
        }
    }
}
