//! Compares the author's new commit with a ledger: which fixes it lacks, and whose lines it edits.

use std::collections::HashSet;

use anyhow::Result;
use itertools::chain;
use ledger_schema::{CommitId, Finding, FindingId, Ledger};
use review_core::findings::anchor::{self, Haystack};
use review_core::findings::{author_update, deduplication};

use crate::git::Repo;

/// Finds the findings whose fix is not in the history of `commit`. A fix is still there after a
/// squash, which leaves a commit with the tree of a revision that had the fix.
pub fn find_lost_fixes(
    repo: &Repo,
    ledger: &Ledger,
    commit: &CommitId,
) -> Result<HashSet<FindingId>> {
    let fix_commits = ledger.findings.iter().filter_map(author_update::find_fix_commit).collect();
    let mut missing_commits = repo.find_missing_commits(commit, fix_commits)?;
    if missing_commits.is_empty() {
        return Ok(HashSet::new());
    }
    let (ancestors, replaced): (Vec<_>, Vec<_>) =
        ledger.revisions.iter().partition(|revision| repo.has_ancestor(commit, &revision.commit));
    let trees: HashSet<_> =
        chain(ancestors.iter().map(|revision| revision.tree.clone()), [repo.get_tree_id(commit)?])
            .collect();
    for revision in replaced {
        if trees.contains(&revision.tree) && repo.has_commit(&revision.commit) {
            missing_commits = repo.find_missing_commits(&revision.commit, missing_commits)?;
        }
    }
    let is_lost = |finding: &&Finding| {
        author_update::find_fix_commit(finding).is_some_and(|fix| missing_commits.contains(fix))
    };
    Ok(ledger.findings.iter().filter(is_lost).map(|finding| finding.id).collect())
}

/// Whether `commit` changes the lines that `finding` quotes, as they are in `previous_commit`.
/// Returns `false` if those lines are unknown.
pub fn edits_quoted_lines(
    repo: &Repo,
    finding: &Finding,
    previous_commit: &CommitId,
    commit: &CommitId,
) -> bool {
    let compare_lines = || {
        let (entry, occurrence) = finding.located_occurrence()?;
        let anchor = occurrence.anchor.as_ref().filter(|anchor| !anchor.removed)?;
        let read_text = |commit| repo.read_text(commit, &anchor.path).ok().flatten();
        let previous_file = Haystack::new(read_text(previous_commit)?);
        let mut lines = anchor::map_line_range(
            &previous_file.diff_from(&read_text(&entry.commit)?),
            &deduplication::get_quote_lines(anchor.line, occurrence),
        );
        let unchanged_lines =
            anchor::collect_unchanged_lines(&previous_file.diff_from(&read_text(commit)?));
        Some(lines.any(|line| !unchanged_lines.contains(&line)))
    };
    compare_lines().unwrap_or(false)
}
