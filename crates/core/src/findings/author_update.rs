//! Updates the findings when the author submits new commits.

use std::collections::{BTreeSet, HashSet};

use ledger_schema::{
    CommitId, Finding, FindingEvent, FindingId, InterventionKind, Ledger, Revision, Status,
};

use super::optional;
use super::visits::{self, HistoryWriter};
use crate::ledger::budget;
use crate::ledger::interventions::{self, Attribution};

/// The author's new commits, and their effect according to git.
pub struct AuthorUpdate {
    /// The author's revision, then any undelivered fixes replayed on it.
    pub revisions: Vec<Revision>,
    /// The files that differ from the previous revision.
    pub edited_files: BTreeSet<String>,
    /// The findings whose quoted lines are not known to differ from the previous revision.
    pub untouched_findings: HashSet<FindingId>,
    /// The findings whose fix is not in the new history.
    pub lost_fixes: HashSet<FindingId>,
}

pub fn record_update(ledger: &mut Ledger, update: AuthorUpdate, attribution: &Attribution) {
    let AuthorUpdate { revisions, edited_files, untouched_findings, lost_fixes } = update;
    let previous_content = ledger.tip().content.clone();
    ledger.revisions.extend(revisions);
    interventions::record_intervention(ledger, InterventionKind::Committed, attribution);
    let subject_changed = ledger.tip().content != previous_content;
    let subject_files: HashSet<_> = budget::get_author_files(ledger).iter().cloned().collect();
    let writer = HistoryWriter::for_tool(ledger, ledger.rounds.len() + 1);
    let floor = ledger.parameters.floor;
    for finding in ledger.findings.iter_mut().filter(|finding| finding.check.is_none()) {
        // If a finding names no existing file, any edit to the subject may fix it.
        let known_path = finding.path().filter(|&path| {
            finding.anchor().is_some()
                || subject_files.contains(path)
                || edited_files.contains(path)
        });
        let was_edited = known_path.map_or(subject_changed, |path| edited_files.contains(path));
        let event = if untouched_findings.contains(&finding.id) {
            FindingEvent::EditedElsewhere
        } else {
            FindingEvent::Edited
        };
        let replaces_free_ruling = event == FindingEvent::Edited
            && visits::find_ruling_trigger(finding)
                .is_some_and(|(trigger, _)| trigger.event == FindingEvent::EditedElsewhere);
        if lost_fixes.contains(&finding.id) {
            let is_optional = optional::is_optional(finding, floor);
            let status = if is_optional { Status::Noted } else { Status::Claimed };
            writer.record_event(finding, FindingEvent::FixLost, status);
        } else if was_edited
            && finding.status.is_unsettled()
            && (replaces_free_ruling || !visits::is_ruling_pending(finding))
        {
            writer.record_event(finding, event, finding.status);
        }
    }
}

/// The commit that the claimed or verified fix of `finding` depends on.
pub fn find_fix_commit(finding: &Finding) -> Option<&CommitId> {
    let ruling_trigger = visits::find_ruling_trigger(finding).map(|(entry, _)| entry);
    let claimed_commit = ruling_trigger
        .filter(|entry| matches!(entry.event, FindingEvent::Claimed { .. }) && entry.call.is_some())
        .map(|claim| &claim.commit);
    match finding.status {
        _ if finding.check.is_some() => None,
        Status::Claimed => claimed_commit,
        // Without a fix attempt, the fix is in the commit that the reviewer accepted.
        Status::Fixed => claimed_commit.or_else(|| {
            let ruling = finding
                .history
                .iter()
                .rfind(|entry| matches!(entry.event, FindingEvent::Ruled { .. }));
            ruling.filter(|_| ruling_trigger.is_some()).map(|ruling| &ruling.commit)
        }),
        _ => None,
    }
}
