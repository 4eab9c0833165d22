//! The conditions under which the loop stops for a user. A stop is derived from the events since
//! the last intervention, so it persists across runs until the next one.

use std::collections::HashSet;

use ledger_schema::{FindingEvent, FixOutcome, InterventionKind, Ledger, RunOutcome, Status};

use super::waves;
use crate::ledger::revisions;

/// The number of consecutive rounds without progress that make a stall.
pub const STALL_ROUNDS: usize = 6;

/// The stop that the latest fix attempt caused, if any.
pub fn find_stop_after_fix(ledger: &Ledger) -> Option<RunOutcome> {
    let calls_before = ledger.interventions.last().map_or(0, |intervention| intervention.calls);
    let recent_attempts =
        || ledger.fix_attempts().rev().take_while(|attempt| attempt.call > calls_before);
    let rejected =
        recent_attempts().filter(|attempt| matches!(attempt.outcome, FixOutcome::Rejected { .. }));
    if rejected.count() >= 2 {
        Some(RunOutcome::OverBudget)
    } else if recent_attempts()
        .next()
        .is_some_and(|attempt| matches!(attempt.outcome, FixOutcome::Committed { .. }))
        && has_cycled(ledger)
    {
        Some(RunOutcome::Cycled)
    } else {
        None
    }
}

/// A stall that ended an earlier run and still applies. New parameters alone do not clear it.
pub fn find_unresolved_stall(ledger: &Ledger) -> Option<RunOutcome> {
    let runs_before = ledger.interventions.last().map_or(0, |intervention| intervention.runs);
    // A stall before a build's first review is a stall of the build, and does not count here.
    let first_review = ledger.calls.iter().find(|call| call.role.is_reviewer());
    let build_runs =
        ledger.build.as_ref().map_or(0, |_| first_review.map_or(usize::MAX, |call| call.run - 1));
    let has_stalled = ledger
        .runs
        .iter()
        .skip(runs_before.max(build_runs))
        .any(|run| run.outcome == Some(RunOutcome::Stalled));
    (has_stalled && ledger.unsettled().next().is_some()).then_some(RunOutcome::Stalled)
}

/// Whether the current tree equals an earlier one since the author's last revision.
fn has_cycled(ledger: &Ledger) -> bool {
    revisions::list_since_author_revision(ledger)
        .iter()
        .rev()
        .skip(1)
        .any(|earlier| earlier.tree == ledger.tip().tree)
}

/// Whether the last [`STALL_ROUNDS`] rounds produced neither a new minimum on the curve nor a
/// verified fix in the author's own lines.
pub fn is_stalled(ledger: &Ledger) -> bool {
    let last_commit = ledger
        .interventions
        .iter()
        .rfind(|intervention| intervention.action == InterventionKind::Committed);
    let rounds_before = ledger.interventions.last().map_or(0, |intervention| intervention.rounds);
    let verified_rounds = list_rounds_with_verified_fixes(ledger);
    let mut min_blocking = usize::MAX;
    let mut unproductive_rounds = 0;
    let rounds = ledger.rounds[last_commit.map_or(0, |intervention| intervention.rounds)..].iter();
    for round in rounds.filter(|round| !waves::is_early_wave(ledger, round.number)) {
        // A round that a failing check ended before any review has not counted the subject's findings.
        let is_new_minimum = !round.reviews.is_empty() && round.blocking < min_blocking;
        if is_new_minimum {
            min_blocking = round.blocking;
        }
        let is_unproductive = round.number > rounds_before
            && !is_new_minimum
            && !verified_rounds.contains(&round.number);
        unproductive_rounds = if is_unproductive { unproductive_rounds + 1 } else { 0 };
    }
    unproductive_rounds >= STALL_ROUNDS
}

fn list_rounds_with_verified_fixes(ledger: &Ledger) -> HashSet<usize> {
    let in_authors_lines = ledger.findings.iter().filter(|finding| {
        finding
            .occurrences()
            .find_map(|occurrence| occurrence.anchor.as_ref())
            .is_some_and(|anchor| !anchor.from_fix)
    });
    in_authors_lines
        .flat_map(|finding| finding.history.chunk_by(|a, b| a.round == b.round))
        .filter(|entries| {
            entries.iter().any(|entry| matches!(entry.event, FindingEvent::Ruled { .. }))
                && entries.last().is_some_and(|entry| entry.status == Status::Fixed)
        })
        .map(|entries| entries[0].round)
        .collect()
}
