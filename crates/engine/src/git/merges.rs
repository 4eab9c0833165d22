//! Merges a base into a change, without a working tree.

use anyhow::{Context, Result};
use ledger_schema::{CommitId, TreeId};

use super::Repo;

/// The exit code with which `git merge-tree` reports conflicts.
const CONFLICT_EXIT_CODE: i32 = 1;

impl Repo {
    /// Returns the merged tree, including conflict markers, and the conflicting paths.
    pub fn merge_tree(&self, head: &CommitId, base: &CommitId) -> Result<(TreeId, Vec<String>)> {
        let flags = ["--write-tree", "--name-only", "--no-messages", "-z"];
        let merge = self.git.command("merge-tree").args(flags).args([head.as_str(), base.as_str()]);
        let mut records = merge.allow_exit_code(CONFLICT_EXIT_CODE).read_records()?.into_iter();
        Ok((
            records.next().context("`git merge-tree` printed no tree id")?.parse()?,
            records.collect(),
        ))
    }

    /// Creates an unsigned merge of `base` into `head`, with the tree and message of `resolved`.
    pub fn create_merge_commit(
        &self,
        resolved: &CommitId,
        head: &CommitId,
        base: &CommitId,
    ) -> Result<CommitId> {
        let message =
            String::from_utf8_lossy(self.find_commit(resolved)?.message_bytes()).into_owned();
        let message = format!("Merge {} and resolve the conflicts\n\n{message}", base.short());
        self.commit_tree(&self.get_tree_id(resolved)?, [head, base], &message, false)
    }
}
