//! Finds the branch that holds undelivered commits, and whether `git merge` can safely apply them.

use ledger_schema::{Ledger, Subject};
use review_core::ledger::revisions;

use crate::git::Repo;

pub struct UndeliveredBranch {
    pub branch: String,
    pub merge_analysis: MergeAnalysis,
}

/// What `git merge` of the branch would do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeAnalysis {
    FastForward,
    MergeCommit,
    /// The merge would fail, apply to unrelated work, or restore commits that the user dropped.
    Unsafe,
}

impl UndeliveredBranch {
    pub fn find(repo: &Repo, ledger: &Ledger) -> Option<Self> {
        let (branch, tip) = (ledger.runs.last()?.undelivered_branch.clone()?, &ledger.tip().commit);
        let head = repo.head().ok().flatten();
        let has_fixes = |head| {
            repo.has_ancestor(head, tip)
                || repo.get_tree_id(head).is_ok_and(|tree| tree == ledger.tip().tree)
        };
        if repo.find_branch_tip(&branch).as_ref() != Some(tip)
            || head.as_ref().is_some_and(has_fixes)
        {
            return None;
        }
        let (start, is_on_subject_branch) = match &ledger.subject {
            Subject::Patch { .. } => (ledger.tip().merge_base.as_ref(), true),
            subject => {
                let delivered = revisions::list_since_author_revision(ledger)
                    .iter()
                    .rfind(|revision| revision.delivered);
                let is_on_other_branch = matches!(subject, Subject::Change { branch, .. } if *branch != repo.current_branch());
                (delivered.map(|revision| &revision.commit), !is_on_other_branch)
            }
        };
        let merge = match head
            .zip(start)
            .filter(|_| is_on_subject_branch && repo.ensure_no_operation_in_progress().is_ok())
        {
            Some((head, start))
                if repo.has_ancestor(&head, start) && repo.has_ancestor(tip, &head) =>
            {
                MergeAnalysis::FastForward
            }
            Some((head, start)) if repo.has_ancestor(&head, start) => MergeAnalysis::MergeCommit,
            _ => MergeAnalysis::Unsafe,
        };
        Some(Self { branch, merge_analysis: merge })
    }
}
