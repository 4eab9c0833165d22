//! The rules of the loop, as pure functions of a ledger.
//!
//! [`next_step`] decides what happens, and the `record_*` functions store the results. Nothing here
//! reads a clock, a file or a repository, so a resumed run makes the same decisions as the
//! original.

pub mod build;
pub mod checks;
pub mod commit_message;
pub mod fixes;
pub mod hook;
pub mod schedule;
pub mod termination;
pub mod undo;
pub(crate) mod waves;

use jiff::Timestamp;
use ledger_schema::{FindingId, Ledger, RunOutcome, Status};

use self::build::objective;
use crate::findings::assignment::ReviewRequest;
use crate::findings::visits;
use crate::verdict;

/// What the loop does next.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Continue building the change.
    Build(build::BuildAction),
    /// Run this check on the current revision.
    Check(String),
    /// Request these reviews in parallel.
    Review(Vec<ReviewRequest>),
    /// Send these findings to the implementer.
    Fix(Vec<FindingId>),
    /// Accept or reject the implementer's pending fix.
    Commit,
    /// Record a pass, certified by `call`. All of its conditions are met.
    Pass { call: usize },
    /// Renew the pass at this index in `verdicts`, which is for an identical tree.
    Renew(usize),
    /// End the run with this outcome.
    End(RunOutcome),
}

pub fn next_step(ledger: &Ledger) -> Step {
    if ledger.pending_fix.is_some() {
        // A run that only certifies leaves the pending fix to a run with an implementer.
        return if ledger.parameters.implementer.is_some() {
            Step::Commit
        } else {
            Step::End(RunOutcome::Open)
        };
    }
    if verdict::find_current_pass(ledger).is_some() {
        return Step::End(RunOutcome::Passed);
    }
    if let Some(step) = build::next_build_step(ledger) {
        return step;
    }
    if let Some(index) = verdict::renewal::find_renewable_pass(ledger) {
        return Step::Renew(index);
    }
    // A build that was abandoned before its first commit leaves an empty change.
    if ledger.build.is_some() && ledger.tip().merge_base.as_ref() == Some(&ledger.tip().commit) {
        return Step::End(RunOutcome::Open);
    }
    if let Some(outcome) = termination::find_stop_after_fix(ledger)
        .or_else(|| termination::find_unresolved_stall(ledger))
    {
        return Step::End(outcome);
    }
    let requests = schedule::list_pending_reviews(ledger);
    let reviews_first = !requests.is_empty() && waves::is_reading_existing_code(ledger);
    if let Some(command) = checks::find_pending_check(ledger, &ledger.parameters.checks)
        && !reviews_first
    {
        return Step::Check(command.clone());
    }
    if !requests.is_empty() {
        return Step::Review(requests);
    }
    if ledger.unsettled().next().is_some() {
        return next_step_when_blocked(ledger);
    }
    if let Some(command) = checks::find_pending_check(ledger, &ledger.parameters.final_checks) {
        return Step::Check(command.clone());
    }
    if objective::is_measurement_pending(ledger) {
        return Step::Build(build::BuildAction::Measure);
    }
    match schedule::list_certifying_reviews(ledger).last() {
        Some(review) => Step::Pass { call: review.call },
        None => Step::Review(vec![schedule::build_certification_request(ledger)]),
    }
}

/// Performs [`Step::Pass`].
pub fn record_pass(ledger: &mut Ledger, call: usize, at: Timestamp) {
    let reviews = schedule::list_certifying_reviews(ledger).into_iter();
    let coverage =
        reviews.flat_map(|review| review.files.iter().map(|file| (file.clone(), review.call)));
    verdict::append_pass(ledger, call, coverage.collect(), at);
}

/// The next step when findings block and no review is pending.
fn next_step_when_blocked(ledger: &Ledger) -> Step {
    let selected: Vec<_> =
        visits::list_selected_for_fix(ledger).map(|finding| finding.id).collect();
    let implementer = ledger.parameters.implementer.as_ref();
    if visits::list_awaiting_fix(ledger).next().is_none() {
        Step::End(RunOutcome::Escalated)
    } else if termination::is_stalled(ledger) {
        Step::End(RunOutcome::Stalled)
    } else if !selected.is_empty()
        && implementer.is_some_and(|implementer| !hook::is_calling_agent(implementer))
    {
        Step::Fix(selected)
    } else if ledger.unsettled().any(|finding| finding.status == Status::Escalated) {
        Step::End(RunOutcome::Escalated)
    } else {
        Step::End(RunOutcome::Open)
    }
}
