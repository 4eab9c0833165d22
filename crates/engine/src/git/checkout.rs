//! Operations on the user's checkout and branches. None stashes, resets or forces.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use git2::{FileMode, RepositoryState};
use itertools::Itertools;
use ledger_schema::CommitId;

use super::Repo;
use super::command::FlaggedIndexEntry;
use crate::error::usage_error;
use crate::os;

/// Above this many paths, querying the whole tree is faster than passing each as a pathspec.
const MAX_PATHSPECS: usize = 100;

/// A path that differs from HEAD.
#[derive(Debug)]
pub struct StatusEntry {
    pub path: String,
    pub status: FileStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileStatus {
    Modified,
    /// The index holds a version that is neither HEAD's nor the one on disk.
    PartlyStaged,
    Untracked,
    Ignored,
    /// The file is flagged `assume-unchanged` or `skip-worktree`, so git does not check it.
    Hidden,
    /// A submodule with uncommitted edits, or an untracked repository.
    NestedRepository,
}

impl Repo {
    /// Fails during a rebase, a merge or a similar operation, when HEAD is not the user's work.
    pub fn ensure_no_operation_in_progress(&self) -> Result<()> {
        let (operation, abort_command) = match self.repository.state() {
            RepositoryState::Clean => return Ok(()),
            RepositoryState::Merge => ("a merge", "git merge --abort"),
            RepositoryState::Bisect => ("a bisection", "git bisect reset"),
            RepositoryState::Revert | RepositoryState::RevertSequence => {
                ("a revert", "git revert --abort")
            }
            RepositoryState::CherryPick | RepositoryState::CherryPickSequence => {
                ("a cherry-pick", "git cherry-pick --abort")
            }
            RepositoryState::ApplyMailbox => ("`git am`", "git am --abort"),
            _ => ("a rebase", "git rebase --abort"),
        };
        Err(usage_error(
            format!("{operation} is in progress"),
            format!("Finish the operation, or abort it with `{abort_command}`"),
        ))
    }

    /// Lists the uncommitted edits that a commit of all files would include.
    pub fn list_committable_edits(&self) -> Result<Vec<StatusEntry>> {
        self.list_status_entries(&[], "--ignored=no")
    }

    /// Lists the uncommitted edits that a commit of all files would omit.
    pub fn list_uncommittable_edits(&self) -> Result<Vec<StatusEntry>> {
        let mut edits = self.list_hidden_edits(&[], |_| true)?;
        let flags = ["--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=none"];
        let status = self.git.command("status").args(flags).args(["--untracked-files=all"]);
        for record in status.read_records()? {
            let path = match record.splitn(9, ' ').collect_vec()[..] {
                ["?", ..] => record[2..].strip_suffix('/'),
                // The third field is `S<commit changed><has edits><has untracked files>`.
                ["1", _, submodule, .., path] if !submodule.ends_with("..") => Some(path),
                _ => None,
            };
            edits.extend(path.map(|path| StatusEntry {
                path: path.into(),
                status: FileStatus::NestedRepository,
            }));
        }
        Ok(edits)
    }

    /// Lists the uncommitted edits to `paths`, whether they are tracked, untracked or ignored.
    pub fn list_edits_to(&self, paths: &[String]) -> Result<Vec<StatusEntry>> {
        let pathspecs = match paths.len() {
            0 => return Ok(Vec::new()),
            1..=MAX_PATHSPECS if self.are_paths_unmodified(paths) == Some(true) => {
                return Ok(Vec::new());
            }
            1..=MAX_PATHSPECS => paths,
            _ => &[],
        };
        let requested_paths: HashSet<_> = paths.iter().map(String::as_str).collect();
        let mut edits = if pathspecs.is_empty() {
            self.list_committable_edits()?
        } else {
            self.list_status_entries(pathspecs, "--ignored=traditional")?
        };
        edits.retain(|edit| requested_paths.contains(edit.path.as_str()));
        edits.extend(self.list_hidden_edits(pathspecs, |path| requested_paths.contains(path))?);
        Ok(edits)
    }

    /// Lists the flagged files that match `pathspecs` and `filter`, and differ from the index.
    fn list_hidden_edits(
        &self,
        pathspecs: &[String],
        filter: impl Fn(&str) -> bool,
    ) -> Result<Vec<StatusEntry>> {
        let mut flagged = self.git.list_flagged_entries(pathspecs)?;
        flagged.retain(|entry| filter(&entry.path) && !entry.is_outside_sparse_checkout(&self.git));
        let read_metadata =
            |entry: &FlaggedIndexEntry| self.root().join(&entry.path).symlink_metadata();
        let mut edited =
            flagged.extract_if(.., |entry| read_metadata(entry).is_err()).collect_vec();
        flagged.retain(|entry| read_metadata(entry).is_ok_and(|metadata| metadata.is_file()));
        for files in &flagged.into_iter().chunks(MAX_PATHSPECS) {
            let files = files.collect_vec();
            let hash_command = self.git.command("hash-object").args(["--"]);
            let disk_ids = hash_command.args(files.iter().map(|entry| &entry.path)).read_text()?;
            let differing =
                files.into_iter().zip(disk_ids.lines()).filter(|(entry, id)| entry.blob_id != *id);
            edited.extend(differing.map(|(entry, _)| entry));
        }
        Ok(edited
            .into_iter()
            .map(|entry| StatusEntry { path: entry.path, status: FileStatus::Hidden })
            .collect())
    }

    /// Whether each of `paths` has the same bytes and mode in HEAD, in the index and on disk. If
    /// so, no git process is needed, and spawning one is most of the run time of `verify`.
    fn are_paths_unmodified(&self, paths: &[String]) -> Option<bool> {
        let tree = self.repository.head().ok()?.peel_to_tree().ok()?;
        let mut index = self.repository.index().ok()?;
        index.read(false).ok()?;
        let is_unmodified = |path: &Path| {
            let committed = tree.get_path(path).ok()?;
            let staged = index.get_path(path, 0)?;
            let file = self.root().join(path);
            let blob = self.repository.find_blob(committed.id()).ok()?;
            let metadata = file.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            Some(
                (staged.id, staged.mode) == (committed.id(), committed.filemode().cast_unsigned())
                    && os::is_executable(&metadata)
                        == (staged.mode == u32::from(FileMode::BlobExecutable))
                    && metadata.len() == blob.size() as u64
                    && fs::read(file).ok()? == blob.content(),
            )
        };
        Some(paths.iter().all(|path| is_unmodified(path.as_ref()) == Some(true)))
    }

    fn list_status_entries(
        &self,
        paths: &[String],
        ignored_flag: &str,
    ) -> Result<Vec<StatusEntry>> {
        let codes = self.git.list_status_codes(
            &["--ignore-submodules=dirty", ignored_flag],
            paths,
            false,
        )?;
        let edits = codes.into_iter().filter_map(|(code, path)| {
            let status = match &code {
                b"??" => FileStatus::Untracked,
                b"!!" => FileStatus::Ignored,
                [b' ', _] | [_, b' '] => FileStatus::Modified,
                _ => FileStatus::PartlyStaged,
            };
            // A trailing slash marks a nested repository.
            (!path.ends_with('/')).then_some(StatusEntry { path, status })
        });
        Ok(edits.collect())
    }

    /// Moves HEAD to `snapshot`, a child of `head` that holds `paths` exactly as they are on disk.
    ///
    /// Returns a backup commit of the index, if a staged version would otherwise be lost.
    pub fn move_head_to_snapshot(
        &self,
        head: Option<&CommitId>,
        snapshot: &CommitId,
        paths: &[String],
    ) -> Result<Option<CommitId>> {
        let mut index_backup = None;
        if self.list_edits_to(paths)?.iter().any(|edit| edit.status == FileStatus::PartlyStaged) {
            let staged_tree = self.git.command("write-tree").read_text()?.parse()?;
            index_backup =
                Some(self.create_unsigned_commit(&staged_tree, head, "Keep what was staged")?);
        }
        self.git.build_stage_command(paths)?.uninterruptible().run()?;
        let expected_head = head.map_or("", CommitId::as_str);
        self.git
            .command("update-ref")
            .uninterruptible()
            .args(["-m", "review: snapshot", "HEAD", snapshot.as_str(), expected_head])
            .run()?;
        Ok(index_backup)
    }

    /// Fast-forwards HEAD to `commit`. Fails if a local file would be overwritten.
    pub fn fast_forward(&self, commit: &CommitId, changed_paths: &[String]) -> Result<()> {
        // Git recreates each file, which would make a private file world-readable.
        let read_metadata = |path: &str| {
            self.root().join(path).symlink_metadata().ok().filter(fs::Metadata::is_file)
        };
        let files: Vec<_> =
            changed_paths.iter().filter_map(|path| Some((read_metadata(path)?, path))).collect();
        let flags = [
            "--quiet",
            "--ff-only",
            "--no-squash",
            "--no-autostash",
            "--no-overwrite-ignore",
            "--no-verify-signatures",
        ];
        self.git
            .command("merge")
            .uninterruptible()
            .env("GIT_REFLOG_ACTION", "review")
            .args(flags)
            .args([commit.as_str()])
            .run()?;
        for (old_metadata, path) in files {
            // A sparse checkout removes files outside its patterns, even one that the user just
            // wrote.
            if read_metadata(path).is_none()
                && self.is_leaf(commit, path.as_ref())
                && !self.root().join(path).is_symlink()
            {
                self.git
                    .command("checkout-index")
                    .args(["--ignore-skip-worktree-bits", "--", path])
                    .run()?;
            }
            if read_metadata(path).is_some_and(|metadata| {
                os::is_executable(&metadata) == os::is_executable(&old_metadata)
            }) {
                fs::set_permissions(self.root().join(path), old_metadata.permissions()).ok();
            }
        }
        Ok(())
    }

    /// Points the branch `name` at `commit`. Fails if it is checked out, or `name` conflicts with
    /// another ref.
    pub fn set_branch(&self, name: &str, commit: &CommitId) -> Result<()> {
        self.git
            .command("branch")
            .uninterruptible()
            .args(["--force", "--no-track", name, commit.as_str()])
            .run()?;
        Ok(())
    }

    /// Deletes the branch `name`. Fails if it is checked out.
    pub fn delete_branch(&self, name: &str) -> Result<()> {
        self.git.command("branch").uninterruptible().args(["-D", name]).run()?;
        Ok(())
    }
}
