//! Finds the ledger that a command applies to.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Finding, Ledger, Subject};
use review_core::findings::inheritance::is_inheritable;
use review_core::ledger::floor::default_floor;
use review_core::ledger::{budget, revisions};

use super::snapshot::AuthorSnapshot;
use crate::error::usage_error;
use crate::git::{Repo, base};
use crate::store::catalog::{self, Catalog, LedgerFile};

/// Finds the ledger that a review of `subject` continues from.
///
/// Renaming a branch, branching from it or detaching HEAD must not lose findings, so the result may
/// be another branch's ledger. See [`is_shared`].
pub fn find_ledger_to_continue(repo: &Repo, subject: &Subject) -> Result<Option<LedgerFile>> {
    let catalog = Catalog::new(&repo.common_dir());
    let Subject::Change { branch, .. } = subject else {
        return catalog.find_newest_ledger(subject);
    };
    if let Some(ledger_file) =
        branch.as_ref().map(|_| catalog.find_newest_ledger(subject)).transpose()?.flatten()
    {
        return Ok(Some(ledger_file));
    }
    let Some(head) = repo.head()? else { return Ok(None) };
    let past_tips = branch
        .as_ref()
        .map_or_else(|| repo.list_detached_tips(), |branch| repo.list_past_tips(branch));
    let parent_ledgers = catalog.find_ledgers(|ledger| match &ledger.subject {
        Subject::Change { branch: ledger_branch, .. }
            if branch.is_none() && ledger_branch.is_some() && is_shared(repo, ledger, subject) =>
        {
            true
        }
        Subject::Change { branch: ledger_branch, .. } => {
            let is_abandoned = ledger_branch
                .as_ref()
                .is_none_or(|ledger_branch| repo.find_branch_tip(ledger_branch).is_none());
            (is_abandoned || has_pending_findings(ledger))
                && (repo.has_ancestor(&head, get_last_delivered_commit(ledger))
                    || past_tips.contains(get_last_delivered_commit(ledger))
                    || (has_pending_findings(ledger)
                        && AuthorSnapshot::from_ledger(ledger).head.as_ref() == Some(&head))
                    || find_uncommitted_start(repo, ledger)
                        .is_some_and(|start| repo.has_ancestor(&head, &start)))
        }
        _ => false,
    })?;
    Ok(parent_ledgers
        .into_iter()
        .max_by_key(|ledger_file| ledger_file.ledger.runs.last().map(|run| run.started)))
}

/// Whether a review of `subject` adds to `ledger` itself, and not to a copy. A detached HEAD at
/// a commit that a branch's ledger reviewed shares that ledger.
pub fn is_shared(repo: &Repo, ledger: &Ledger, subject: &Subject) -> bool {
    let is_detached = matches!(subject, Subject::Change { branch: None, .. });
    catalog::is_same_subject(&ledger.subject, subject)
        || (is_detached
            && repo.head().ok().flatten().is_some_and(|head| ledger.has_revision(&head)))
}

/// Whether the branch now holds work unrelated to `ledger`. This run's base decides only if no
/// finding is pending, so that no `--base` discards a finding.
pub fn is_superseded(repo: &Repo, ledger: &Ledger, snapshot: &AuthorSnapshot) -> bool {
    let (Some(head), Some(merge_base)) = (&snapshot.head, &snapshot.merge_base) else {
        return false;
    };
    if !has_pending_findings(ledger) {
        return is_outside_change(repo, ledger, snapshot, merge_base);
    }
    // A recorded base that already has the findings' commits was chosen to narrow the review.
    let was_narrowed = ledger.tip().merge_base.as_ref().is_some_and(|recorded| {
        list_pending_findings(ledger)
            .any(|finding| repo.has_ancestor(recorded, &finding.history[0].commit))
    });
    let recorded = ledger.subject.base().filter(|name| name.starts_with("refs/") && !was_narrowed);
    let bases = recorded
        .and_then(|name| repo.resolve_revision(name))
        .into_iter()
        .chain(base::find_other_default_branch(repo));
    let mut merge_bases = bases.filter_map(|base| repo.find_merge_base(&base.commit, head));
    merge_bases.any(|merge_base| is_outside_change(repo, ledger, snapshot, &merge_base))
}

/// The findings that are unsettled, or would be at the default floor.
fn list_pending_findings(ledger: &Ledger) -> impl Iterator<Item = &Finding> {
    let floor = default_floor(ledger.subject.is_spec());
    ledger.findings.iter().filter(move |finding| is_inheritable(finding, floor))
}

fn has_pending_findings(ledger: &Ledger) -> bool {
    list_pending_findings(ledger).next().is_some()
}

/// Finds the commit that the ledger's blocked uncommitted edits are based on, if its branch has not
/// moved since. Such edits carry over to a new branch.
fn find_uncommitted_start(repo: &Repo, ledger: &Ledger) -> Option<CommitId> {
    let Subject::Change { branch: Some(branch), .. } = &ledger.subject else { return None };
    let snapshot = AuthorSnapshot::from_ledger(ledger);
    let is_blocked_edit = snapshot.edited_tree.is_some() && has_pending_findings(ledger);
    snapshot
        .head
        .filter(|head| is_blocked_edit && repo.find_branch_tip(branch).as_ref() == Some(head))
}

/// Whether `snapshot` is stacked on the branch of `parent`, whose findings stay visible there.
pub fn is_stacked_on(repo: &Repo, parent: &Ledger, snapshot: &AuthorSnapshot) -> bool {
    let Subject::Change { branch: Some(branch), .. } = &parent.subject else { return false };
    find_uncommitted_start(repo, parent).is_none()
        && repo.find_branch_tip(branch).zip(snapshot.merge_base.as_ref()).is_some_and(
            |(tip, merge_base)| {
                repo.has_ancestor(merge_base, &tip)
                    || repo.has_ancestor(merge_base, get_last_delivered_commit(parent))
            },
        )
}

/// Whether the reviewed commits are merged into `merge_base`, or the change since then shares
/// neither history nor files with them.
pub fn is_outside_change(
    repo: &Repo,
    ledger: &Ledger,
    snapshot: &AuthorSnapshot,
    merge_base: &CommitId,
) -> bool {
    let (last_commit, Some(head)) = (get_last_delivered_commit(ledger), &snapshot.head) else {
        return false;
    };
    let finding_paths = list_pending_findings(ledger).filter_map(Finding::path);
    let files: HashSet<_> =
        budget::get_author_files(ledger).iter().map(String::as_str).chain(finding_paths).collect();
    let is_reviewed = |path: &String| files.contains(path.as_str());
    // A pulled ledger may name a commit that was never published.
    let changes_reviewed_file = |from, to| {
        repo.list_changed_paths(Some(from), to).ok().map(|paths| paths.iter().any(is_reviewed))
    };
    let is_merged = repo.has_ancestor(merge_base, last_commit)
        || changes_reviewed_file(last_commit, merge_base) == Some(false);
    let is_related = repo.has_ancestor(head, last_commit)
        || changes_reviewed_file(merge_base, head) == Some(true)
        || snapshot.edited_paths.iter().any(is_reviewed);
    is_merged || !is_related
}

/// Whether a command may fall back on a spec's or a patch's ledger when none was named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupFallback {
    AnySubject,
    Specs,
    ChangesOnly,
}

/// Finds the ledger to use when no subject is named: the branch's, else the commit's, else the only
/// ledger that belongs to no branch.
pub fn find_default_ledger(
    repo: &Repo,
    requested_commit: Option<&CommitId>,
    fallback: LookupFallback,
) -> Result<Option<LedgerFile>> {
    let catalog = Catalog::new(&repo.common_dir());
    let change = Subject::Change { branch: repo.current_branch(), base: String::new() };
    // Verification concerns only the commit, so it skips the search for parent ledgers.
    let branch_ledger = match fallback {
        LookupFallback::AnySubject => find_ledger_to_continue(repo, &change)?,
        _ if repo.current_branch().is_some() => catalog.find_newest_ledger(&change)?,
        _ => None,
    };
    if branch_ledger.as_ref().is_some_and(|ledger_file| {
        requested_commit.is_none_or(|commit| ledger_file.ledger.has_revision(commit))
    }) {
        return Ok(branch_ledger);
    }
    let commit = requested_commit.cloned().or(repo.head()?);
    let mut candidates =
        commit.as_ref().map_or_default(|commit| list_ledgers_for_commit(&catalog, commit));
    candidates.retain(|ledger_file| matches!(ledger_file.ledger.subject, Subject::Change { .. }));
    // Among a ledger and its copies, the most recently run is the most complete.
    candidates
        .sort_by_key(|ledger_file| Reverse(ledger_file.ledger.runs.last().map(|run| run.started)));
    candidates = candidates
        .into_iter()
        .unique_by(|ledger_file| ledger_file.ledger.runs.first().map(|run| run.started))
        .collect();
    if candidates.is_empty() && branch_ledger.is_none() && fallback != LookupFallback::ChangesOnly {
        candidates =
            catalog.list_paths()?.into_iter().map(LedgerFile::load).flatten_ok().try_collect()?;
        candidates.retain(|ledger_file| match ledger_file.ledger.subject {
            Subject::Spec { .. } => true,
            Subject::Patch { .. } | Subject::Audit { .. } => fallback == LookupFallback::AnySubject,
            Subject::Change { .. } => false,
        });
    }
    let sole_candidate = candidates.into_iter().at_most_one().map_err(|mut ambiguous| {
        let paths = ambiguous
            .by_ref()
            .map(|ledger_file| format!("\n  {}", ledger_file.path.display()))
            .join("");
        usage_error(
            format!("more than one ledger matches:{paths}"),
            "Name the spec's files or the audit's paths, or pass `--ledger PATH`",
        )
    })?;
    Ok(sole_candidate.or(branch_ledger))
}

/// Lists the ledgers that have `commit` as a revision.
pub fn list_ledgers_for_commit(catalog: &Catalog, commit: &CommitId) -> Vec<LedgerFile> {
    catalog
        .find_by_keys(&[commit.as_str()])
        .into_iter()
        .filter(|ledger_file| ledger_file.ledger.has_revision(commit))
        .collect()
}

/// The newest reviewed commit that was on the user's branch, or else the author's snapshot.
pub fn get_last_delivered_commit(ledger: &Ledger) -> &CommitId {
    let recent = revisions::list_since_author_revision(ledger);
    &recent.iter().rfind(|revision| revision.delivered).unwrap_or(&recent[0]).commit
}
