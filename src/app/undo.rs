//! `review undo`: reverts delivered fixes with a new commit, and records that in the ledger.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, FindingId, Ledger, Subject};
use review_core::convergence::undo::{self, CommittedFix};
use review_core::ledger::revisions;
use review_core::text;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::subject::{lookup, snapshot};

use super::interventions::LedgerEditor;
use super::{context, ledgers};
use crate::report::format;

impl LedgerEditor {
    /// Reverts the delivered fixes of `ids`, or else those of the last run that delivered any.
    /// Returns a description of the effect.
    pub fn undo_fixes(&mut self, ids: &[FindingId]) -> Result<String> {
        self.update_ledger(|repo, ledger| {
            let head = find_ledger_head(repo, ledger)?;
            let fixes = select_delivered_fixes(repo, ledger, &head, ids)?;
            let findings = undo::list_claimed_findings(ledger, &fixes);
            let revert_commit = revert_fixes(repo, &head, &fixes, &findings)?;
            undo::record_undo(ledger, &fixes, &context::create_attribution(repo));
            let count = text::format_count(fixes.len(), "fix commit");
            let effect = match revert_commit {
                Some(commit) => format!("Reverted {count} in {}.", commit.short()),
                None => format!("Your branch no longer has the edits of {count}."),
            };
            let consequence = (!findings.is_empty()).then(|| {
                let ids = format::format_ids(&findings);
                format!("No implementer gets {ids} again without `review resolve ID uphold`.")
            });
            Ok([effect].into_iter().chain(consequence).join(" "))
        })
    }
}

/// HEAD, if it is where the fixes of `ledger` were delivered, and none is undelivered.
fn find_ledger_head(repo: &Repo, ledger: &Ledger) -> Result<CommitId> {
    repo.ensure_no_operation_in_progress()?;
    ensure_ledger_branch(repo, ledger)?;
    let head = repo.head()?.ok_or_else(no_fixes_error)?;
    if revisions::has_undelivered_fixes(ledger) && !repo.has_ancestor(&head, &ledger.tip().commit) {
        return Err(usage_error(
            "the latest fixes have not been delivered, so your branch does not have them",
            "`review certify --discard` drops them",
        ));
    }
    Ok(head)
}

/// Fails unless the branch of `ledger` is checked out, under its recorded name or a new one.
fn ensure_ledger_branch(repo: &Repo, ledger: &Ledger) -> Result<()> {
    let Subject::Change { branch: Some(branch), base } = &ledger.subject else { return Ok(()) };
    let current_branch = repo.current_branch();
    if current_branch.as_ref() == Some(branch) {
        return Ok(());
    }
    let hint = if repo.find_branch_tip(branch).is_some() {
        format!("Run `git switch {}` first", text::shell_quote(branch))
    } else {
        let subject = Subject::Change { branch: current_branch, base: base.clone() };
        let current_ledger = lookup::find_ledger_to_continue(repo, &subject)?;
        if current_ledger.is_some_and(|ledger_file| ledger_file.ledger.name == ledger.name) {
            return Ok(());
        }
        "That branch no longer exists. Switch to the branch that has its commits, and omit `--ledger`"
            .into()
    };
    Err(usage_error(
        format!("the ledger is about the branch {branch}, which is not checked out"),
        hint,
    ))
}

fn select_delivered_fixes(
    repo: &Repo,
    ledger: &Ledger,
    head: &CommitId,
    ids: &[FindingId],
) -> Result<Vec<CommittedFix>> {
    let mut active = undo::list_active_fixes(ledger);
    active.retain(|fix| repo.has_commit(&fix.commit));
    let missing =
        repo.find_missing_commits(head, active.iter().map(|fix| &fix.commit).collect())?;
    // After a squash, only the ledger shows that a fix was delivered.
    let is_delivered = |fix: &&CommittedFix| {
        let mut revisions = ledger.revisions.iter();
        !missing.contains(&fix.commit)
            || revisions.any(|revision| revision.commit == fix.commit && revision.delivered)
    };
    let fixes =
        undo::select_fixes(ledger, active.iter().filter(is_delivered).cloned().collect(), ids);
    let claimed = undo::list_claimed_findings(ledger, &fixes);
    for &id in ids {
        if !claimed.contains(&ledgers::require_finding(ledger, id)?.id) {
            return Err(usage_error(
                format!("{id} has no delivered fix to undo"),
                format!("`review show {id}` prints its history"),
            ));
        }
    }
    if fixes.is_empty() { Err(no_fixes_error()) } else { Ok(fixes) }
}

/// Fast-forwards the branch to a commit that reverts `fixes`. `None` if that would change no file.
fn revert_fixes(
    repo: &Repo,
    head: &CommitId,
    fixes: &[CommittedFix],
    findings: &[FindingId],
) -> Result<Option<CommitId>> {
    let commits = fixes.iter().map(|fix| &fix.commit).collect_vec();
    let tree = repo.revert_commits(&commits, head)?.map_err(|commit| {
        usage_error(
            format!("the fix {} cannot be reverted, since later commits change its lines", commit.short()),
            "Undo the later fixes first, or edit the files and rule on the finding with `review resolve`",
        )
    })?;
    if tree == repo.get_tree_id(head)? {
        return Ok(None);
    }
    let commit_ids = commits.iter().map(|commit| commit.as_str()).collect_vec();
    let message = repo.infer_commit_style(head)?.format_revert_message(findings, &commit_ids);
    let commit = repo.create_commit(&tree, Some(head), &message)?;
    let paths = Vec::from_iter(repo.list_changed_paths(Some(head), &commit)?);
    let edited_paths = snapshot::list_edited_paths(repo, &paths)?;
    if !edited_paths.is_empty() {
        return Err(usage_error(
            format!("you have uncommitted edits to {}", text::format_short_list(&edited_paths)),
            "Commit or stash them, and run `review undo` again",
        ));
    }
    repo.fast_forward(&commit, &paths).map(|()| Some(commit))
}

fn no_fixes_error() -> anyhow::Error {
    usage_error("there is no delivered fix to undo", "`review status` lists the findings")
}
