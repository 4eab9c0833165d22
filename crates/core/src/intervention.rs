//! Actions reserved for a user: adding, ruling on or responding to a finding, allowing a rejected
//! fix, and changing the budget or the parameters.

use itertools::Itertools;
use ledger_schema::{
    Anchor, BudgetChange, CommitId, Decision, ExternalSource, FindingEvent, FindingId, FixOutcome,
    GuardOverride, InterventionKind, Ledger, Occurrence, PendingFix, ReviewParameters, Severity,
    Status, Turn, TurnOutcome, UntrustedText,
};

use crate::convergence::{build, fixes};
use crate::findings::visits::{self, HistoryWriter, is_noted_by_floor};
use crate::findings::{decisions, deduplication, reviews};
use crate::ledger::interventions::{Attribution, record_intervention};
use crate::ledger::{passes, rounds};
use crate::text;

/// The maximum length of the title of a finding that a user adds.
const MAX_TITLE_BYTES: usize = 100;

/// The line that a user's finding is about.
pub struct UserLocation {
    /// The commit in which `anchor` is valid.
    pub commit: CommitId,
    pub anchor: Anchor,
    pub quote: Option<UntrustedText>,
}

#[derive(Clone, Debug)]
pub enum Resolution {
    Decide(Decision),
    /// The author reports the finding as fixed, in this commit or on top of it.
    Claim(CommitId),
    Dispute,
    MergeInto(FindingId),
    /// Splits off the occurrence with this 1-based number, or else the last, as a new finding.
    Split(Option<usize>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    #[error("there is no finding {0}")]
    UnknownFinding(FindingId),
    #[error("{0} is a failing check, which only the check can settle")]
    FailingCheck(FindingId),
    #[error("{0} is {1}, so it does not block and needs no answer")]
    AlreadySettled(FindingId, Status),
    #[error("{0} has no question or design decision to answer")]
    NoQuestion(FindingId),
    #[error("{0} cannot be merged into {1}: {2}")]
    Unmergeable(FindingId, FindingId, &'static str),
    #[error("{0} has no such occurrence to split off; the first occurrence cannot be split off")]
    NoSuchOccurrence(FindingId),
}

pub fn resolve_finding(
    ledger: &mut Ledger,
    id: FindingId,
    resolution: Resolution,
    reason: UntrustedText,
    attribution: &Attribution,
) -> Result<(), ResolveError> {
    let index = ledger.finding_index(id).ok_or(ResolveError::UnknownFinding(id))?;
    let mut writer = HistoryWriter {
        actor: attribution.user.clone(),
        ..HistoryWriter::for_tool(ledger, ledger.rounds.len())
    };
    let finding = &mut ledger.findings[index];
    let is_declared_check = finding
        .check
        .as_ref()
        .map(|check| ledger.parameters.all_checks().any(|command| command == check));
    match resolution {
        Resolution::MergeInto(original) => {
            ledger.finding_index(original).ok_or(ResolveError::UnknownFinding(original))?;
            deduplication::merge_findings(ledger, &writer, id, original, reason)
                .map_err(|reason| ResolveError::Unmergeable(id, original, reason))?;
        }
        Resolution::Split(number) => {
            let entry_indices = finding
                .history
                .iter()
                .positions(|entry| matches!(entry.event, FindingEvent::Raised(_)));
            let selected = entry_indices
                .zip(1..)
                .skip(1)
                .filter(|(_, candidate)| number.is_none_or(|number| number == *candidate))
                .last();
            let new_id = selected
                .and_then(|(entry_index, _)| {
                    deduplication::split_finding(ledger, &writer, index, entry_index, reason)
                })
                .ok_or(ResolveError::NoSuchOccurrence(id))?;
            if ledger.finding(new_id).is_some_and(|finding| finding.status.is_unsettled()) {
                passes::revoke_current_passes(ledger);
            }
        }
        Resolution::Decide(Decision::Answer) if !decisions::is_answerable(finding) => {
            return Err(ResolveError::NoQuestion(id));
        }
        Resolution::Decide(decision) if decision.requires_fix() => {
            // This answer must not lend its trust to an earlier one.
            if decision == Decision::Answer && ledger.unverified.waivers.contains(&finding.id) {
                writer.record_event(finding, FindingEvent::WaiverUnverified, finding.status);
                ledger.unverified.waivers.retain(|unverified| *unverified != finding.id);
            }
            writer.record_first_visit(
                finding,
                FindingEvent::Decided { decision, reason },
                Status::Open,
            );
            passes::revoke_current_passes(ledger);
        }
        // A check's finding can be waived or deferred only if the check is no longer declared.
        Resolution::Decide(decision) if is_declared_check != Some(true) => {
            let status =
                if decision == Decision::Waive { Status::Waived } else { Status::Deferred };
            writer.record_event(finding, FindingEvent::Decided { decision, reason }, status);
            ledger.unverified.waivers.retain(|waived| *waived != finding.id);
        }
        Resolution::Decide(_) => return Err(ResolveError::FailingCheck(id)),
        _ if is_declared_check.is_some() => return Err(ResolveError::FailingCheck(id)),
        _ if !finding.status.is_unsettled() => {
            return Err(ResolveError::AlreadySettled(id, finding.status));
        }
        Resolution::Claim(commit) => {
            writer.commit = commit;
            let event = FindingEvent::Claimed { note: reason, decision: None };
            writer.record_event(finding, event, Status::Claimed);
        }
        Resolution::Dispute => {
            writer.record_event(finding, FindingEvent::Disputed { note: reason }, Status::Disputed);
        }
    }
    record_intervention(ledger, InterventionKind::Resolved, attribution);
    Ok(())
}

/// Raises a blocking finding of the user's own, which revokes any pass of the current content.
pub fn add_finding(
    ledger: &mut Ledger,
    description: UntrustedText,
    location: Option<UserLocation>,
    attribution: &Attribution,
) -> FindingId {
    let first_line = description.verbatim().trim().lines().next().unwrap_or_default();
    let title = text::truncate_end(first_line, MAX_TITLE_BYTES).into_owned().into();
    let severity = ledger.parameters.floor.max(Severity::Major);
    let mut occurrence = Occurrence::new(severity, title, description);
    occurrence.external_source = Some(ExternalSource::User);
    let mut writer = HistoryWriter {
        actor: attribution.user.clone(),
        ..HistoryWriter::for_tool(ledger, rounds::get_upcoming_number(ledger))
    };
    if let Some(UserLocation { commit, anchor, quote }) = location {
        writer.commit = commit;
        (occurrence.path, occurrence.line) = (Some(anchor.path.clone()), Some(anchor.line));
        (occurrence.anchor, occurrence.quote) = (Some(anchor), quote);
    }
    let id = reviews::raise_finding(ledger, &writer, occurrence);
    passes::revoke_current_passes(ledger);
    rounds::update_round(ledger, writer.round);
    id
}

/// Cancels each waiver and answer that was pulled with no trusted signature. Returns the ids of the
/// findings that block again.
pub fn reopen_unverified_waivers(ledger: &mut Ledger) -> Vec<FindingId> {
    let writer = HistoryWriter::for_tool(ledger, ledger.rounds.len());
    let mut reopened = Vec::new();
    for id in std::mem::take(&mut ledger.unverified.waivers) {
        let Some(index) = ledger.finding_index(id) else { continue };
        let finding = &mut ledger.findings[index];
        if finding.status.is_waived_or_deferred() {
            let status = visits::get_upheld_status(finding);
            writer.record_event(finding, FindingEvent::WaiverUnverified, status);
            reopened.push(finding.id);
        } else if !decisions::list_answers(finding).is_empty() {
            writer.record_event(finding, FindingEvent::WaiverUnverified, finding.status);
        }
    }
    reopened
}

/// Overrides the guards for the fix attempt or turn that was just rejected. Returns the violation.
pub fn allow_rejected_edits(
    ledger: &mut Ledger,
    reason: UntrustedText,
    attribution: &Attribution,
) -> Option<String> {
    let make_override = |violation: &str| {
        Some(GuardOverride { user: attribution.user.clone(), violation: violation.into(), reason })
    };
    let violation = if let Some(turn) = build::find_rejected_turn(ledger).cloned() {
        let violation = turn.rejection_reason.as_ref()?.verbatim().to_owned();
        let pending_turn = Turn {
            guard_override: make_override(&violation),
            outcome: TurnOutcome::Pending,
            rejection_reason: None,
            rejection_kind: None,
            ..turn
        };
        ledger.build.as_mut()?.turns.push(pending_turn);
        violation
    } else {
        let attempt = fixes::find_rejected_attempt(ledger)
            .filter(|attempt| fixes::is_overridable(attempt))?
            .clone();
        let FixOutcome::Rejected { commit, reason: violation, responses, .. } = attempt.outcome
        else {
            return None;
        };
        let guard_override = make_override(&violation);
        ledger.pending_fix = Some(PendingFix {
            implementer: attempt.implementer,
            call: attempt.call,
            commit: Some(commit),
            responses,
            guard_override,
        });
        violation
    };
    record_intervention(ledger, InterventionKind::Resolved, attribution);
    Some(violation)
}

/// Replaces the budget's `allow` unless it is empty, and its `max_files` unless it is `None`.
pub fn change_budget(
    ledger: &mut Ledger,
    allow: Vec<String>,
    max_files: Option<usize>,
    reason: UntrustedText,
    attribution: &Attribution,
) {
    let budget = &mut ledger.budget;
    budget.changes.push(BudgetChange {
        user: attribution.user.clone(),
        at: attribution.at,
        reason,
        previous_allow: budget.allow.clone(),
        previous_max_files: budget.max_files,
    });
    if !allow.is_empty() {
        budget.allow = allow;
    }
    budget.max_files = max_files.or(budget.max_files);
    record_intervention(ledger, InterventionKind::BudgetChanged, attribution);
}

/// Sets a run's `parameters`. Findings that a new floor moves past start or stop blocking.
pub fn set_parameters(
    ledger: &mut Ledger,
    parameters: ReviewParameters,
    attribution: &Attribution,
) {
    let (old_floor, floor) = (ledger.parameters.floor, parameters.floor);
    ledger.parameters = parameters;
    let writer = HistoryWriter {
        actor: attribution.user.clone(),
        ..HistoryWriter::for_tool(ledger, ledger.rounds.len())
    };
    let is_crossed = |severity: Severity| (severity >= old_floor) != (severity >= floor);
    for finding in ledger.findings.iter_mut().filter(|finding| is_crossed(finding.severity)) {
        if floor > old_floor && finding.status.is_unsettled() {
            writer.record_event(finding, FindingEvent::FloorChanged { floor }, Status::Noted);
        } else if floor < old_floor && is_noted_by_floor(finding) {
            writer.record_event(
                finding,
                FindingEvent::FloorChanged { floor },
                visits::get_upheld_status(finding),
            );
        }
    }
}
