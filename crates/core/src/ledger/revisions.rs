//! Queries of a ledger's revisions: which are the author's, and which have been delivered.

use std::collections::{BTreeSet, HashSet};

use ledger_schema::{
    CommitId, Finding, FindingEvent, FixAttempt, FixOutcome, Ledger, Origin, Revision,
};

use super::budget;

/// Removes from a change's `files` those that only fix attempts modified. `edited_files` are the
/// ones that the author has since edited.
pub fn filter_author_files(
    ledger: &Ledger,
    files: Vec<String>,
    edited_files: &BTreeSet<String>,
) -> Vec<String> {
    let author_files: HashSet<_> = budget::get_author_files(ledger).iter().collect();
    let fixed_files: HashSet<_> =
        ledger.committed_fixes().flat_map(|attempt| &attempt.files).collect();
    files
        .into_iter()
        .filter(|file| {
            author_files.contains(file)
                || edited_files.contains(file)
                || !fixed_files.contains(file)
        })
        .collect()
}

/// The author's latest revision, then the fixes made or replayed on it.
pub fn list_since_author_revision(ledger: &Ledger) -> &[Revision] {
    let author_index = ledger
        .revisions
        .iter()
        .rposition(|revision| matches!(revision.origin, Origin::Author { .. }));
    &ledger.revisions[author_index.unwrap_or(0)..]
}

/// The latest revision that the author or the builder created.
pub fn find_last_authored(ledger: &Ledger) -> &Revision {
    let recent = list_since_author_revision(ledger);
    recent.iter().rfind(|revision| revision.origin == Origin::Build).unwrap_or(&recent[0])
}

/// The trailing revisions that have never been on the user's branch.
pub fn list_undelivered(ledger: &Ledger) -> &[Revision] {
    let recent = list_since_author_revision(ledger);
    &recent[recent.iter().rposition(|revision| revision.delivered).map_or(0, |last| last + 1)..]
}

/// Whether the current revision is a snapshot of the author's uncommitted edits.
pub fn is_uncommitted_snapshot(ledger: &Ledger) -> bool {
    !ledger.tip().delivered && matches!(ledger.tip().origin, Origin::Author { .. })
}

pub fn has_undelivered_fixes(ledger: &Ledger) -> bool {
    list_undelivered(ledger)
        .iter()
        .any(|revision| !matches!(revision.origin, Origin::Author { .. }))
}

/// Whether every commit that the ledger references has been on the user's branch.
pub fn are_all_delivered(ledger: &Ledger) -> bool {
    let is_rejected = |attempt: &FixAttempt| matches!(attempt.outcome, FixOutcome::Rejected { .. });
    ledger.revisions.iter().all(|revision| revision.delivered)
        && !ledger.fix_attempts().any(is_rejected)
}

/// Marks the revision of `commit` as delivered, with its predecessors back to the author's latest.
pub fn mark_delivered(ledger: &mut Ledger, commit: &CommitId) {
    let author_index = ledger.revisions.len() - list_since_author_revision(ledger).len();
    let recent = &mut ledger.revisions[author_index..];
    let delivered_count =
        recent.iter().rposition(|revision| revision.commit == *commit).map_or(0, |last| last + 1);
    recent[..delivered_count].iter_mut().for_each(|revision| revision.delivered = true);
}

/// The commit at which a reviewer last raised or ruled on a finding.
pub fn find_last_reviewed_commit(finding: &Finding) -> Option<&CommitId> {
    let last_entry = finding
        .history
        .iter()
        .rfind(|entry| matches!(entry.event, FindingEvent::Raised(_) | FindingEvent::Ruled { .. }));
    last_entry.map(|entry| &entry.commit)
}
