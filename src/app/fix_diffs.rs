//! The diffs of the commits that were claimed as fixes.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Finding, FindingEvent};
use review_engine::git::Repo;
use review_engine::git::diff::Diff;

/// The diff of each commit that was claimed as a fix for `finding`, as text.
pub fn render_fix_diffs<'a>(
    repo: &Repo,
    finding: &'a Finding,
) -> Result<HashMap<&'a CommitId, String>> {
    let diffs = load_claimed_diffs(repo, std::slice::from_ref(finding))?;
    Ok(diffs.into_iter().map(|(commit, diff)| (commit, diff.to_text())).collect())
}

pub fn load_claimed_diffs<'a>(
    repo: &Repo,
    findings: &'a [Finding],
) -> Result<HashMap<&'a CommitId, Diff>> {
    let entries = findings.iter().flat_map(|finding| &finding.history);
    let claims = entries.filter(|entry| matches!(entry.event, FindingEvent::Claimed { .. }));
    let mut diffs = HashMap::new();
    for commit in
        claims.map(|claim| &claim.commit).unique().filter(|commit| repo.has_commit(commit))
    {
        if let Some(parent) = repo.get_first_parent(commit)? {
            diffs.insert(commit, repo.diff_with_narrow_context(&parent, commit)?);
        }
    }
    Ok(diffs)
}
