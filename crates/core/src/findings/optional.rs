//! Optional findings: real defects below the floor. Each joins one fix attempt that runs anyway, and
//! its fix is verified by a review that runs anyway. None ever blocks or causes a call.

use ledger_schema::{
    Finding, FindingEvent, FindingId, HistoryEntry, Ledger, Response, ResponseAction,
    RulingOutcome, Severity, Status, UntrustedText,
};

use super::visits::{self, HistoryWriter};
use crate::ledger::budget;

/// The optional findings that no fix attempt has been offered yet, in files that a fix may edit.
pub fn list_unoffered(ledger: &Ledger) -> impl Iterator<Item = FindingId> {
    let last_fix_round = ledger.rounds.iter().rfind(|round| !round.fix_attempts.is_empty());
    let last_fix_round = last_fix_round.map_or(0, |round| round.number);
    let is_editable = |files: &[String]| {
        budget::check_budget(ledger, files)
            .or_else(|| budget::check_protected_paths(ledger, files))
            .is_none()
    };
    let is_unoffered = move |finding: &&Finding| {
        finding.severity >= Severity::Minor
            && visits::is_noted_by_floor(finding)
            && finding.history[0].round > last_fix_round
            && finding.path().is_none_or(|path| is_editable(&[path.to_owned()]))
    };
    ledger.findings.iter().filter(is_unoffered).map(|finding| finding.id)
}

/// The optional findings whose claimed fix has no ruling yet.
pub fn list_unverified_fixes(ledger: &Ledger) -> impl Iterator<Item = FindingId> {
    let is_ruling = |entry: &HistoryEntry| matches!(entry.event, FindingEvent::Ruled { .. });
    let is_unverified = move |finding: &&Finding| {
        finding.status == Status::Noted
            && visits::find_ruling_trigger(finding).is_some_and(|(trigger, later_entries)| {
                trigger.status == Status::Noted && !later_entries.iter().any(is_ruling)
            })
    };
    ledger.findings.iter().filter(is_unverified).map(|finding| finding.id)
}

/// Whether nothing but a more severe report or a user can make `finding` block.
pub(crate) fn is_optional(finding: &Finding, floor: Severity) -> bool {
    finding.severity < floor
        && matches!(finding.status, Status::Noted | Status::Fixed | Status::Withdrawn)
}

pub(crate) fn has_blocked(finding: &Finding) -> bool {
    finding.history.iter().any(|entry| entry.status.is_unsettled())
}

pub(crate) fn record_response(
    finding: &mut Finding,
    writer: &HistoryWriter,
    Response { action, note, decision, .. }: Response,
    has_edits: bool,
) {
    let event = match action {
        ResponseAction::Fixed if has_edits => FindingEvent::Claimed { note, decision },
        ResponseAction::Fixed => FindingEvent::ClaimRejected { note },
        _ => FindingEvent::Declined { note },
    };
    writer.record_event(finding, event, Status::Noted);
}

/// An unrequested ruling can undo a verified fix, but cannot verify one.
pub(crate) fn record_ruling(
    finding: &mut Finding,
    writer: &HistoryWriter,
    outcome: RulingOutcome,
    reason: UntrustedText,
    is_requested: bool,
) {
    let status = match outcome {
        RulingOutcome::Fixed if is_requested => Status::Fixed,
        RulingOutcome::Withdrawn if is_requested => Status::Withdrawn,
        RulingOutcome::NotFixed if is_requested || finding.status != Status::Noted => Status::Noted,
        _ => return,
    };
    writer.record_event(finding, FindingEvent::Ruled { outcome, reason }, status);
}
