//! Copies unsettled findings and waivers between ledgers that review the same change.

use std::collections::HashSet;

use ledger_schema::{
    CommitId, Finding, FindingEvent, FindingId, HistoryEntry, Ledger, NoteReason, Occurrence,
    Severity, Status, UntrustedText,
};

use super::reviews;
use super::visits::{self, HistoryWriter};
use crate::ledger::{passes, rounds};

/// Identifies one occurrence of a finding across ledgers, in which the finding's id may differ.
pub type ReportKey = (CommitId, UntrustedText);

pub fn list_report_keys(finding: &Finding) -> impl Iterator<Item = ReportKey> {
    finding
        .occurrence_entries()
        .map(|(entry, occurrence)| (entry.commit.clone(), occurrence.title.clone()))
}

/// The keys of every occurrence in `findings`.
pub fn collect_report_keys<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
) -> HashSet<ReportKey> {
    findings.into_iter().flat_map(list_report_keys).collect()
}

/// Whether another ledger's `finding` is unsettled, or would be under this ledger's `floor`.
pub fn is_inheritable(finding: &Finding, floor: Severity) -> bool {
    finding.status.is_unsettled()
        || (finding.severity >= floor && visits::is_noted_by_floor(finding))
}

/// Applies each waiver or deferral that a user made in `source_ledger` to the copies of that
/// finding in `ledger`. Returns the ids of those copies.
pub fn inherit_waivers(ledger: &mut Ledger, source_ledger: &Ledger) -> Vec<FindingId> {
    let is_decision = |entry: &&HistoryEntry| matches!(entry.event, FindingEvent::Decided { .. });
    let is_trusted = |finding: &&Finding| {
        finding.status.is_waived_or_deferred()
            && !source_ledger.unverified.waivers.contains(&finding.id)
    };
    let tool_writer = HistoryWriter::for_tool(ledger, ledger.rounds.len().max(1));
    let mut waived_ids = Vec::new();
    for original in source_ledger.findings.iter().filter(is_trusted) {
        let Some(decision) = original.history.iter().rfind(is_decision) else { continue };
        let keys = collect_report_keys([original]);
        let is_copy = |finding: &&mut Finding| {
            finding.status.is_unsettled()
                && finding.severity <= original.severity
                && !finding.history.iter().any(|entry| {
                    is_decision(&entry) || entry.event == FindingEvent::WaiverUnverified
                })
                && list_report_keys(finding).next().is_some_and(|key| keys.contains(&key))
        };
        for copy in ledger.findings.iter_mut().filter(is_copy) {
            let user_writer = HistoryWriter {
                actor: decision.actor.clone(),
                commit: tool_writer.commit.clone(),
                ..tool_writer
            };
            user_writer.record_event(copy, decision.event.clone(), original.status);
            waived_ids.push(copy.id);
        }
    }
    waived_ids
}

/// Adds `finding`, which is unsettled in another ledger, with its first occurrence and its visits.
/// `path` is the current path of its file. If `was_edited` is true, a ruling becomes pending.
pub fn inherit_finding(
    ledger: &mut Ledger,
    finding: &Finding,
    path: Option<&str>,
    was_edited: bool,
) -> Option<FindingId> {
    let (entry, occurrence) = finding.occurrence_entries().next()?;
    let round = rounds::get_upcoming_number(ledger);
    let note_reason =
        (finding.severity < ledger.parameters.floor).then_some(NoteReason::BelowFloor);
    let mut occurrence = Occurrence {
        severity: finding.severity,
        same_as: None,
        noted: note_reason,
        ..occurrence.clone()
    };
    if let Some(path) = path {
        occurrence.path = Some(path.to_owned());
        occurrence.anchor.iter_mut().for_each(|anchor| path.clone_into(&mut anchor.path));
    }
    let reviewer_writer = HistoryWriter {
        round,
        actor: entry.actor.clone(),
        call: None,
        commit: entry.commit.clone(),
    };
    let id = reviews::raise_finding(ledger, &reviewer_writer, occurrence);
    if note_reason.is_none() {
        passes::revoke_current_passes(ledger);
        let tool_writer = HistoryWriter::for_tool(ledger, round);
        let inherited = ledger.findings.last_mut()?;
        inherited.visits = finding.visits;
        if finding.status == Status::Escalated {
            inherited.status = Status::Escalated;
            inherited.history[0].status = Status::Escalated;
        }
        if was_edited {
            tool_writer.record_event(inherited, FindingEvent::EditedElsewhere, inherited.status);
        }
    }
    Some(id)
}
