//! Per-model statistics: findings, claimed fixes and cost.

use std::collections::HashMap;

use itertools::Itertools;
use ledger_schema::{
    Call, Decision, Finding, FindingEvent, HistoryEntry, Ledger, Model, Role, RulingOutcome, Status,
};
use serde::Serialize;

use crate::pricing::to_millions;

#[derive(Debug, Default, Serialize)]
pub struct Scorecard {
    pub model: String,
    pub raised: usize,
    pub confirmed: usize,
    pub withdrawn: usize,
    pub unanchored: usize,
    #[serde(rename = "only_it_found")]
    pub confirmed_unique: usize,
    #[serde(rename = "certifier_caught")]
    pub missed: usize,
    pub claims: usize,
    pub claims_rejected: usize,
    pub calls: usize,
    /// The number of calls in which the model reviewed or certified.
    pub reviews: usize,
    pub cost: Option<f64>,
    pub cost_per_confirmed: Option<f64>,
}

type ScorecardsByModel<'a> = HashMap<&'a Model, Scorecard>;

/// One scorecard for each model that was called, sorted by model name.
pub fn compute_scorecards(ledgers: &[&Ledger]) -> Vec<Scorecard> {
    let mut scorecards = ScorecardsByModel::new();
    for ledger in ledgers {
        for finding in &ledger.findings {
            score_occurrences(ledger, finding, &mut scorecards);
            score_misses(ledger, finding, &mut scorecards);
            score_claims(ledger, finding, &mut scorecards);
        }
    }
    let calls = ledgers
        .iter()
        .flat_map(|ledger| &ledger.calls)
        .into_group_map_by(|call| get_call_model(call));
    let scorecards = calls.into_iter().map(|(model, calls)| {
        let scorecard = scorecards.remove(model).unwrap_or_default();
        let review_calls = calls.iter().copied().filter(|call| call.role.is_reviewer());
        Scorecard {
            model: model.to_string(),
            calls: calls.len(),
            reviews: review_calls.clone().count(),
            cost: compute_cost_per(calls.iter().copied(), 1),
            cost_per_confirmed: compute_cost_per(review_calls, scorecard.confirmed),
            ..scorecard
        }
    });
    scorecards.sorted_by(|a, b| a.model.cmp(&b.model)).collect()
}

fn score_occurrences<'a>(
    ledger: &'a Ledger,
    finding: &Finding,
    scorecards: &mut ScorecardsByModel<'a>,
) {
    let occurrences_by_model = (finding.occurrence_entries())
        .filter_map(|(entry, occurrence)| {
            Some((get_call_model(get_entry_call(ledger, entry)?), occurrence))
        })
        .into_group_map();
    let (confirmed, is_unique) = (is_confirmed(finding), occurrences_by_model.len() == 1);
    for (reporter, occurrences) in occurrences_by_model {
        let scorecard = scorecards.entry(reporter).or_default();
        scorecard.raised += 1;
        scorecard.confirmed += usize::from(confirmed);
        scorecard.withdrawn += usize::from(finding.status == Status::Withdrawn);
        scorecard.unanchored +=
            usize::from(occurrences.iter().all(|occurrence| occurrence.anchor.is_none()));
        scorecard.confirmed_unique += usize::from(confirmed && is_unique);
    }
}

/// A finding that a certifier raised first counts as a miss for each reviewer of that round.
fn score_misses<'a>(ledger: &'a Ledger, finding: &Finding, scorecards: &mut ScorecardsByModel<'a>) {
    let certifier_occurrence = finding.occurrence_entries().next().filter(|(entry, occurrence)| {
        get_entry_call(ledger, entry).is_some_and(|call| call.role == Role::Certify)
            && occurrence.noted.is_none()
            && finding.status != Status::Withdrawn
    });
    let round =
        certifier_occurrence.and_then(|(entry, _)| ledger.rounds.get(entry.round.checked_sub(1)?));
    let reviews = round.into_iter().flat_map(|round| &round.reviews);
    let calls = reviews
        .filter(|review| review.role == Role::Review)
        .filter_map(|review| ledger.call(review.call));
    for reviewer in calls.map(get_call_model).unique() {
        scorecards.entry(reviewer).or_default().missed += 1;
    }
}

fn score_claims<'a>(ledger: &'a Ledger, finding: &Finding, scorecards: &mut ScorecardsByModel<'a>) {
    for claim in list_claims(&finding.history) {
        if let Some(call) = get_entry_call(ledger, claim.entry) {
            let scorecard = scorecards.entry(get_call_model(call)).or_default();
            scorecard.claims += 1;
            scorecard.claims_rejected += usize::from(claim.is_rejected);
        }
    }
}

/// Whether the fix of `finding` was verified, or a user agreed that a fix is needed.
fn is_confirmed(finding: &Finding) -> bool {
    let upheld = |entry: &HistoryEntry| {
        matches!(entry.event, FindingEvent::Decided { decision: Decision::Uphold, .. })
    };
    match finding.status {
        Status::Fixed | Status::Deferred => true,
        Status::Withdrawn => false,
        _ => finding.history.iter().any(upheld),
    }
}

fn get_entry_call<'a>(ledger: &'a Ledger, entry: &HistoryEntry) -> Option<&'a Call> {
    ledger.call(entry.call?)
}

fn get_call_model(call: &Call) -> &Model {
    call.answered_by.as_ref().unwrap_or(&call.participant.model)
}

/// The total known cost of `calls` in US dollars, divided by `divisor`.
pub(super) fn compute_cost_per<'a>(
    calls: impl Iterator<Item = &'a Call>,
    divisor: usize,
) -> Option<f64> {
    let total = calls.filter_map(|call| call.usage.micro_usd).reduce(u64::saturating_add)?;
    Some(to_millions(total.checked_div(divisor as u64)?))
}

/// The claimed fixes in `history`. A claim is rejected immediately by the tool, or by any reviewer
/// or check in the first round that evaluates it.
pub(super) fn list_claims(history: &[HistoryEntry]) -> impl Iterator<Item = Claim<'_>> {
    let rejects_claim = |entry: &HistoryEntry| match &entry.event {
        FindingEvent::Ruled { outcome, .. } => Some(*outcome == RulingOutcome::NotFixed),
        FindingEvent::Raised(occurrence) if occurrence.noted.is_none() => Some(true),
        FindingEvent::CheckFailed { .. } => Some(true),
        FindingEvent::CheckPassed => Some(false),
        _ => None,
    };
    history.iter().enumerate().filter_map(move |(index, entry)| {
        let later = history[index + 1..].iter().filter(|later| later.round > entry.round);
        let evaluations = later.filter_map(|later| Some((later.round, rejects_claim(later)?)));
        let is_rejected = match entry.event {
            FindingEvent::ClaimRejected { .. } => true,
            FindingEvent::Claimed { .. } => {
                (evaluations.chunk_by(|&(round, _)| round).into_iter().next()).is_some_and(
                    |(_, mut first_round)| first_round.any(|(_, is_rejection)| is_rejection),
                )
            }
            _ => return None,
        };
        Some(Claim { entry, is_rejected })
    })
}

/// A claimed fix.
pub(super) struct Claim<'a> {
    pub entry: &'a HistoryEntry,
    pub is_rejected: bool,
}
