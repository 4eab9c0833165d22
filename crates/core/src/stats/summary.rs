//! Cost and convergence metrics over a set of ledgers. `docs/reports.md` defines each metric.

use std::collections::HashSet;

use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{Call, CallOutcome, Ledger, RunOutcome, Status};
use serde::Serialize;

use super::scorecard::{self, Scorecard, compute_cost_per, list_claims};

#[derive(Debug, Serialize)]
pub struct Metrics {
    pub ledgers: usize,
    pub converged: usize,
    pub rounds: usize,
    pub rounds_to_convergence: Option<f64>,
    pub calls: usize,
    pub unpriced_calls: usize,
    pub cost: Option<f64>,
    pub cost_per_round: Option<f64>,
    pub claims: usize,
    pub claims_rejected: usize,
    pub unverified_claim_rate: Option<f64>,
    pub blocking_findings: usize,
    pub escalated_findings: usize,
    pub escalation_rate: Option<f64>,
    pub stopped_by: RunOutcomeCounts,
    pub models: Vec<Scorecard>,
}

/// The number of runs with each outcome.
#[derive(Debug, Default, Serialize)]
pub struct RunOutcomeCounts {
    passed: usize,
    open: usize,
    escalated: usize,
    stalled: usize,
    cycled: usize,
    over_budget: usize,
    paused: usize,
    interrupted: usize,
    error: usize,
    unfinished: usize,
}

pub fn compute_metrics(ledgers: &[&Ledger]) -> Metrics {
    let findings = || ledgers.iter().flat_map(|ledger| &ledger.findings);
    let count_ever_in_status = |predicate: fn(Status) -> bool| {
        findings()
            .filter(|finding| finding.history.iter().any(|entry| predicate(entry.status)))
            .count()
    };
    let blocking_count = count_ever_in_status(Status::is_unsettled);
    let escalated_count = count_ever_in_status(|status| status == Status::Escalated);
    let claims = findings().flat_map(|finding| list_claims(&finding.history)).collect_vec();
    let rejected_count = claims.iter().filter(|claim| claim.is_rejected).count();

    let calls = || ledgers.iter().flat_map(|ledger| &ledger.calls);
    let is_priced = |call: &&Call| call.usage.micro_usd.is_some();
    let priced_round_counts = (ledgers.iter())
        .map(|ledger| ledger.calls.iter().filter(is_priced).unique_by(|call| call.round).count());
    let pass_rounds = (ledgers.iter())
        .filter_map(|ledger| Some(ledger.verdicts.iter().find(|pass| !pass.revoked)?.round))
        .sorted()
        .collect_vec();

    Metrics {
        ledgers: ledgers.len(),
        converged: pass_rounds.len(),
        rounds: ledgers.iter().map(|ledger| ledger.rounds.len()).sum(),
        rounds_to_convergence: compute_median(&pass_rounds),
        calls: calls().count(),
        unpriced_calls: calls()
            .filter(|call| !is_priced(call) && call.outcome == CallOutcome::Answered)
            .count(),
        cost: compute_cost_per(calls(), 1),
        cost_per_round: compute_cost_per(calls(), priced_round_counts.sum()),
        claims: claims.len(),
        claims_rejected: rejected_count,
        unverified_claim_rate: compute_ratio(rejected_count, claims.len()),
        blocking_findings: blocking_count,
        escalated_findings: escalated_count,
        escalation_rate: compute_ratio(escalated_count, blocking_count),
        stopped_by: count_run_outcomes(ledgers),
        models: scorecard::compute_scorecards(ledgers),
    }
}

/// Whether `ledger` has a run, a pass or an intervention at or after `since`.
pub fn is_active(ledger: &Ledger, since: Timestamp) -> bool {
    (ledger.runs.iter().map(|run| run.started))
        .chain(ledger.verdicts.iter().map(|pass| pass.at))
        .chain(ledger.interventions.iter().map(|intervention| intervention.at))
        .any(|time| time >= since)
}

/// Removes each ledger that another ledger continues, as after a branch rename, so that no run is
/// counted twice.
pub fn deduplicate_ledgers<T>(mut items: Vec<T>, get_ledger: impl Fn(&T) -> &Ledger) -> Vec<T> {
    let continued_runs: HashSet<_> = (items.iter())
        .flat_map(|item| get_ledger(item).runs.iter().rev().skip(1).map(|run| run.started))
        .collect();
    items.retain(|item| {
        get_ledger(item).runs.last().is_none_or(|run| !continued_runs.contains(&run.started))
    });
    items
}

fn count_run_outcomes(ledgers: &[&Ledger]) -> RunOutcomeCounts {
    let mut counts = RunOutcomeCounts::default();
    for ledger in ledgers {
        let runs_with_calls: HashSet<_> = ledger.calls.iter().map(|call| call.run).collect();
        let mut previous_outcome = None;
        for (run, number) in ledger.runs.iter().zip(1..) {
            // A rerun that repeats the previous outcome without a call is not counted again.
            if previous_outcome.replace(run.outcome) == Some(run.outcome)
                && !runs_with_calls.contains(&number)
            {
                continue;
            }
            *match run.outcome {
                Some(RunOutcome::Passed) => &mut counts.passed,
                Some(RunOutcome::Open) => &mut counts.open,
                Some(RunOutcome::Escalated) => &mut counts.escalated,
                Some(RunOutcome::Stalled) => &mut counts.stalled,
                Some(RunOutcome::Cycled) => &mut counts.cycled,
                Some(RunOutcome::OverBudget) => &mut counts.over_budget,
                Some(RunOutcome::Paused) => &mut counts.paused,
                Some(RunOutcome::Interrupted) => &mut counts.interrupted,
                Some(RunOutcome::Error) => &mut counts.error,
                None => &mut counts.unfinished,
            } += 1;
        }
    }
    counts
}

fn compute_median(sorted: &[usize]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    compute_ratio(sorted[(sorted.len() - 1) / 2] + upper, 2)
}

#[expect(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
fn compute_ratio(numerator: usize, denominator: usize) -> Option<f64> {
    (denominator > 0).then(|| numerator as f64 / denominator as f64)
}
