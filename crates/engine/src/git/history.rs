//! Walks a history, and finds the commit that last modified a line.

use anyhow::Result;
use git2::Sort;
use itertools::Itertools;
use ledger_schema::CommitId;

use super::command::Git;
use super::{Repo, to_commit_id, to_oid};

/// A line's location in the commit that last modified it.
pub struct BlamedLine {
    pub commit: CommitId,
    pub path: String,
    pub line_number: usize,
}

impl Repo {
    /// Iterates over `tip` and its ancestors, newest first, and never a parent before its child.
    pub fn walk_history(&self, tip: &CommitId) -> Result<impl Iterator<Item = Result<CommitId>>> {
        let mut walk = self.repository.revwalk()?;
        walk.set_sorting(Sort::TOPOLOGICAL | Sort::TIME)?;
        walk.push(to_oid(tip))?;
        Ok(walk.map(|id| Ok(to_commit_id(id?))))
    }

    /// Returns `None` for a merge, a root commit and the boundary of a shallow clone.
    pub fn get_only_parent(&self, commit: &CommitId) -> Result<Option<CommitId>> {
        Ok(self.find_commit(commit)?.parent_ids().exactly_one().ok().map(to_commit_id))
    }

    pub fn read_commit_message(&self, commit: &CommitId) -> Result<String> {
        Ok(String::from_utf8_lossy(self.find_commit(commit)?.message_bytes()).into_owned())
    }

    /// Blames the 1-based `line_numbers` of `path` in `commit`. Changes to whitespace, renames and
    /// moves of code are ignored; libgit2 cannot detect moves, so this runs `git`.
    pub fn blame_lines(
        &self,
        commit: &CommitId,
        path: &str,
        line_numbers: &[usize],
    ) -> Result<Vec<BlamedLine>> {
        if line_numbers.is_empty() {
            return Ok(Vec::new());
        }
        let output = Git { config_overrides: &["core.quotePath=false"], ..self.git.clone() }
            .command("blame")
            .args(["--line-porcelain", "-w", "-M", "-C", "--no-textconv", "--no-ignore-revs-file"])
            .args(line_numbers.iter().map(|number| format!("-L{number},{number}")))
            .args([commit.as_str(), "--", path])
            .read_text()?;
        // Each record ends with the line's content, which alone starts with a tab.
        let lines = output.lines().collect_vec();
        let records = lines.split_inclusive(|line| line.starts_with('\t'));
        Ok(records.filter_map(parse_blame_record).collect())
    }
}

fn parse_blame_record(record: &[&str]) -> Option<BlamedLine> {
    let (commit, line_number) = record.first()?.split(' ').next_tuple()?;
    let path = record.iter().find_map(|line| line.strip_prefix("filename "))?;
    Some(BlamedLine {
        commit: commit.parse().ok()?,
        // Git's quoting agrees with JSON's for every printable character.
        path: serde_json::from_str(path).unwrap_or_else(|_| path.to_owned()),
        line_number: line_number.parse().ok()?,
    })
}
