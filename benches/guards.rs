//! Replays a repository's real commits through the guards, as if each were a fix attempt.
//!
//! Usage: `cargo bench --bench guards -- [REPOSITORY [COMMITS]]`.

use std::io::Write;

use anyhow::Result;
use git2::{DiffFile, Repository};
use itertools::Itertools;
use review_core::guards::{self, FileChange};

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1).filter(|arg| !arg.starts_with('-'));
    let repo = Repository::discover(args.next().unwrap_or(".".into()))?;
    let max_commits = args.next().map_or(Ok(usize::MAX), |count| count.parse())?;
    let mut history = repo.revwalk()?;
    history.push_head()?;
    let read_blob = |file: DiffFile<'_>| {
        repo.find_blob(file.id())
            .map_or_default(|blob| String::from_utf8_lossy(blob.content()).into_owned())
    };

    let (mut stdout, mut commit_count, mut rejected_count, mut assertion_change_count) =
        (std::io::stdout(), 0, 0, 0);
    for commit in history
        .flatten()
        .flat_map(|id| repo.find_commit(id))
        .filter(|commit| commit.parent_count() == 1)
        .take(max_commits)
    {
        let diff =
            repo.diff_tree_to_tree(Some(&commit.parent(0)?.tree()?), Some(&commit.tree()?), None)?;
        let changes = diff.deltas().map(|delta| FileChange {
            path: String::from_utf8_lossy(delta.new_file().path_bytes().unwrap_or_default())
                .into_owned(),
            before: read_blob(delta.old_file()),
            after: read_blob(delta.new_file()),
        });
        let changes = changes.collect_vec();
        let violations = guards::find_violations(&changes);
        for violation in &violations {
            writeln!(stdout, "{:.10}  {violation}", commit.id().to_string())?;
        }
        commit_count += 1;
        rejected_count += usize::from(!violations.is_empty());
        assertion_change_count +=
            usize::from(!guards::find_removed_assertions(&changes).is_empty());
    }
    Ok(writeln!(
        stdout,
        "{commit_count} commits: {rejected_count} would be rejected, and {assertion_change_count} change a test assertion"
    )?)
}
