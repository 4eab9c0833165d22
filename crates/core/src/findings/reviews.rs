//! Validates a reviewer's reply and records it in the ledger.

use itertools::Itertools;
use ledger_schema::{
    Finding, FindingEvent, FindingId, Ledger, NoteReason, Occurrence, Part, Review,
    ReviewParameters, Role, RulingOutcome, Severity, Status, UntrustedText,
};

use super::assignment::ReviewRequest;
use super::deduplication::{self, FindingMatcher, TrackedLocations};
use super::match_review::{self, MatchEffect, ReportMatch};
use super::visits::{self, HistoryWriter};
use super::{optional, panel};
use crate::ledger::{passes, rounds};

/// A reviewer's valid reply.
#[derive(Clone, Debug, Default)]
pub struct ReviewResult {
    pub rulings: Vec<Ruling>,
    pub occurrences: Vec<Occurrence>,
    pub matches: Vec<ReportMatch>,
    pub summary: UntrustedText,
    /// The current locations of existing findings, for matching `occurrences`.
    pub locations: TrackedLocations,
}

#[derive(Clone, Debug)]
pub struct Ruling {
    pub id: FindingId,
    pub outcome: RulingOutcome,
    pub reason: UntrustedText,
    pub same_as: Option<FindingId>,
}

impl Ruling {
    pub fn is_not_fixed(&self) -> bool {
        self.outcome == RulingOutcome::NotFixed
    }
}

/// The reason why `result` does not answer `request`, or `None` if it is valid.
pub fn validate_review(
    ledger: &Ledger,
    request: &ReviewRequest,
    result: &ReviewResult,
) -> Option<String> {
    let ruled_ids = result.rulings.iter().map(|ruling| ruling.id);
    let unknown_id_ruling = (result.rulings.iter()).find(|ruling| {
        ruling.outcome == RulingOutcome::NotFixed && ledger.finding(ruling.id).is_none()
    });
    validate_answered_ids(ledger, &request.pending_rulings, ruled_ids, "ruling").or_else(|| {
        let id = unknown_id_ruling.filter(|_| result.occurrences.is_empty())?.id;
        Some(format!("it rules {id} not_fixed, but there is no {id}; report problems as findings"))
    })
}

/// An error message that lists the `expected_ids` that are not in `answered_ids` exactly once. A
/// noted finding may be left unanswered.
pub fn validate_answered_ids(
    ledger: &Ledger,
    expected_ids: &[FindingId],
    answered_ids: impl Iterator<Item = FindingId>,
    answer_noun: &str,
) -> Option<String> {
    let counts = answered_ids.counts();
    let is_noted = |id| ledger.finding(id).is_some_and(|finding| finding.status == Status::Noted);
    let invalid_ids =
        expected_ids.iter().filter(|&id| counts.get(id) != Some(&1) && !is_noted(*id)).join(", ");
    (!invalid_ids.is_empty())
        .then(|| format!("it needs exactly one {answer_noun} for each of {invalid_ids}"))
}

/// Records a reply that counts as a review.
pub fn record_review(
    ledger: &mut Ledger,
    request: &ReviewRequest,
    call: usize,
    mut result: ReviewResult,
) {
    let summary = std::mem::take(&mut result.summary);
    let raised = apply_result(ledger, request, call, result).raised;
    let review = Review {
        reviewer: request.reviewer.clone(),
        role: request.role,
        call,
        fresh: request.is_fresh,
        criteria_digest: ledger.parameters.criteria_digest(),
        raised,
        summary,
        sample: request.sample,
        files: if request.is_fresh || request.part.is_some() {
            request.files.clone()
        } else {
            Vec::new()
        },
        part: request.part.as_ref().map(|(part, requested_parts)| {
            let reviewed_parts = request.list_reviewed_parts(ledger, part.size);
            let is_last = requested_parts.iter().all(|number| {
                *number == part.number
                    || reviewed_parts.iter().any(|(reviewed, _)| reviewed == number)
            });
            Part { last: is_last, ..*part }
        }),
    };
    rounds::update_round(ledger, request.round).reviews.push(review);
}

/// Records the blocking findings and `not_fixed` rulings of a rejected reply. The reply settles
/// nothing, and the review is still pending.
pub fn record_rejected(
    ledger: &mut Ledger,
    request: &ReviewRequest,
    call: usize,
    mut result: ReviewResult,
) {
    result.occurrences.retain(|occurrence| occurrence.severity >= ledger.parameters.floor);
    result.matches.clear();
    result.rulings.retain(Ruling::is_not_fixed);
    result.rulings.iter_mut().for_each(|ruling| ruling.same_as = None);
    if is_blocking(ledger, request, &result) {
        apply_result(ledger, request, call, result);
        rounds::update_round(ledger, request.round);
    }
}

/// Whether recording `result` would raise or uphold a blocking finding.
pub fn is_blocking(ledger: &Ledger, request: &ReviewRequest, result: &ReviewResult) -> bool {
    apply_result(&mut ledger.clone(), request, ledger.calls.len(), result.clone()).is_blocking
}

/// The effect of a reply on the findings.
struct ReviewEffect {
    /// The blocking findings that the reply raised, or upheld with an unrequested ruling.
    raised: Vec<FindingId>,
    /// Whether the reply raised or upheld any blocking finding.
    is_blocking: bool,
}

fn apply_result(
    ledger: &mut Ledger,
    request: &ReviewRequest,
    call: usize,
    result: ReviewResult,
) -> ReviewEffect {
    let writer = HistoryWriter {
        round: request.round,
        actor: request.reviewer.agent.clone(),
        call: Some(call),
        commit: ledger.tip().commit.clone(),
    };
    let MatchEffect { splits, mut duplicates } =
        match_review::apply_matches(ledger, &writer, &request.doubtful_reports, &result.matches);
    let mut rulings = (result.rulings.into_iter())
        .map(|ruling| (request.pending_rulings.contains(&ruling.id), ruling))
        .collect_vec();
    // A ruling covers every report that its finding held when the reviewer read it.
    for (original_id, id) in splits {
        let original = rulings.iter().find(|(_, ruling)| ruling.id == original_id).cloned();
        rulings.extend(
            original.map(|(is_requested, ruling)| {
                (is_requested, Ruling { id, same_as: None, ..ruling })
            }),
        );
    }
    let mut upheld = Vec::new();
    for (is_requested, ruling) in rulings {
        let Some(index) = ledger.finding_index(ruling.id) else { continue };
        duplicates.extend(
            ruling.same_as.filter(|_| is_requested).map(|original_id| (ruling.id, original_id)),
        );
        upheld.extend(apply_ruling(
            &mut ledger.findings[index],
            &ledger.parameters,
            &writer,
            ruling,
            is_requested,
        ));
    }
    merge_duplicates(ledger, &writer, duplicates, &result.locations);

    let is_first_certifier = request.role == Role::Certify && !has_prior_certification(ledger);
    let mut matcher = FindingMatcher::new(ledger, result.locations);
    let mut raised = Vec::new();
    for mut occurrence in result.occurrences {
        // A fresh reviewer has seen no finding to compare with.
        occurrence.declared_new &= !request.is_fresh;
        let index = matcher.find_duplicate(ledger, &occurrence).or_else(|| {
            let index = matcher.find_similar(ledger, &occurrence);
            index.inspect(|_| occurrence.matched_by_similarity = true)
        });
        let existing = index.map(|index| &ledger.findings[index]);
        occurrence.noted = find_note_reason(ledger, &occurrence, existing, is_first_certifier);
        let is_blocking = occurrence.noted.is_none();
        let reverses_fix = is_blocking
            && index.is_some()
            && matcher.find_reversed_fix(ledger, &occurrence) == index;
        matcher.index_occurrence(&occurrence, index.unwrap_or(ledger.findings.len()));
        let id = match index {
            Some(index) => {
                record_repeat_occurrence(&mut ledger.findings[index], &writer, occurrence)
            }
            None => raise_finding(ledger, &writer, occurrence),
        };
        if let Some(index) = index.filter(|_| reverses_fix) {
            writer.record_event(
                &mut ledger.findings[index],
                FindingEvent::Reversed,
                Status::Escalated,
            );
        }
        raised.extend(is_blocking.then_some(id));
    }

    let raised: Vec<_> = raised
        .into_iter()
        .chain(upheld.iter().copied().filter(|id| !request.pending_rulings.contains(id)))
        .unique()
        .collect();
    let is_blocking = !raised.is_empty() || !upheld.is_empty();
    if is_blocking {
        passes::revoke_current_passes(ledger);
    }
    ReviewEffect { raised, is_blocking }
}

/// Merges each pair of a duplicate and its original. A waiver absorbs a duplicate only if its
/// location or text supports the reviewer's claim.
fn merge_duplicates(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    mut duplicates: Vec<(FindingId, FindingId)>,
    locations: &TrackedLocations,
) {
    if duplicates.is_empty() {
        return;
    }
    let matcher = FindingMatcher::new(ledger, locations.clone());
    duplicates.retain(|&(duplicate_id, original_id)| {
        match ledger.finding(duplicate_id).zip(ledger.finding(original_id)) {
            Some((duplicate, original)) if original.status.is_waived_or_deferred() => {
                matcher.supports_merge(original, duplicate)
            }
            _ => true,
        }
    });
    for (duplicate_id, original_id) in duplicates {
        let reason = UntrustedText::default();
        deduplication::merge_findings(ledger, writer, duplicate_id, original_id, reason).ok();
    }
}

/// Applies `ruling`, and returns the finding's id if the finding was upheld.
///
/// An unrequested ruling can reopen a finding that a reviewer settled, but cannot settle one. A
/// requested ruling settles the finding only if every other pending reviewer agrees.
fn apply_ruling(
    finding: &mut Finding,
    parameters: &ReviewParameters,
    writer: &HistoryWriter,
    ruling: Ruling,
    is_requested: bool,
) -> Option<FindingId> {
    if optional::is_optional(finding, parameters.floor) {
        optional::record_ruling(finding, writer, ruling.outcome, ruling.reason, is_requested);
        return None;
    }
    let event = FindingEvent::Ruled { outcome: ruling.outcome, reason: ruling.reason };
    let can_reopen =
        finding.check.is_none() && matches!(finding.status, Status::Fixed | Status::Withdrawn);
    let is_last_ruling = visits::is_ruling_pending(finding)
        && panel::list_pending_reviewers(&parameters.reviewers, finding)
            .iter()
            .all(|reviewer| reviewer.agent == writer.actor);
    match ruling.outcome {
        RulingOutcome::NotFixed
            if (is_requested && finding.status.is_unsettled()) || can_reopen =>
        {
            writer.record_upheld(finding, event);
            return Some(finding.id);
        }
        RulingOutcome::Fixed if is_requested && is_last_ruling => {
            writer.record_event(finding, event, Status::Fixed);
        }
        RulingOutcome::Withdrawn if is_requested && is_last_ruling => {
            writer.record_event(finding, event, Status::Withdrawn);
        }
        _ if is_requested => writer.record_event(finding, event, finding.status),
        _ => {}
    }
    None
}

pub(crate) fn raise_finding(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    occurrence: Occurrence,
) -> FindingId {
    let status = if occurrence.noted.is_some() { Status::Noted } else { Status::Open };
    let finding = visits::add_finding(ledger, occurrence.title.clone(), occurrence.severity);
    writer.record_first_visit(finding, FindingEvent::Raised(Box::new(occurrence)), status);
    finding.id
}

pub(crate) fn record_repeat_occurrence(
    finding: &mut Finding,
    writer: &HistoryWriter,
    occurrence: Occurrence,
) -> FindingId {
    let is_blocking = occurrence.noted.is_none();
    if is_blocking || finding.status == Status::Noted {
        finding.severity = finding.severity.max(occurrence.severity);
    }
    let event = FindingEvent::Raised(Box::new(occurrence));
    if is_blocking && (!finding.status.is_unsettled() || visits::is_ruling_pending(finding)) {
        writer.record_upheld(finding, event);
    } else if finding.status == Status::Fixed && !optional::has_blocked(finding) {
        writer.record_event(finding, event, Status::Noted);
    } else {
        writer.record_event(finding, event, finding.status);
    }
    finding.id
}

fn find_note_reason(
    ledger: &Ledger,
    occurrence: &Occurrence,
    existing: Option<&Finding>,
    is_first_certifier: bool,
) -> Option<NoteReason> {
    let is_late_minor = occurrence.severity == Severity::Minor
        && !is_first_certifier
        && existing.is_none_or(|finding| finding.status == Status::Noted)
        && occurrence.anchor.as_ref().is_some_and(|anchor| anchor.reviewed_before);
    if existing.is_some_and(|finding| {
        finding.status.is_waived_or_deferred() && occurrence.severity <= finding.severity
    }) {
        Some(NoteReason::Waived)
    } else if occurrence.preexisting
        && !occurrence.preexisting_rejected
        && ledger.subject.base().is_some()
    {
        Some(NoteReason::Preexisting)
    } else if occurrence.severity < ledger.parameters.floor {
        Some(NoteReason::BelowFloor)
    } else {
        is_late_minor.then_some(NoteReason::LateMinor)
    }
}

/// Whether a certifier has already completed a review with the current criteria.
fn has_prior_certification(ledger: &Ledger) -> bool {
    let criteria_digest = ledger.parameters.criteria_digest();
    let is_certification =
        |review: &Review| review.role == Role::Certify && review.criteria_digest == criteria_digest;
    ledger.completed_reviews().any(|(_, review)| is_certification(review))
        || ledger.verdicts.iter().any(|pass| pass.parameters.criteria_digest() == criteria_digest)
}
