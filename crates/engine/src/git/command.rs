//! The single wrapper of the `git` executable, which performs all working tree operations.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use ledger_schema::{CommitId, TreeId};

use crate::error::usage_error;
use crate::os;
use crate::process::{self, runtime};

/// A working tree and its git directory.
#[derive(Clone, Debug)]
pub struct Git {
    pub git_dir: PathBuf,
    pub work_tree: PathBuf,
    /// The objects directory, if it is not in `git_dir`.
    pub objects_directory: Option<PathBuf>,
    /// Settings that override the user's, as `name=value`.
    pub config_overrides: &'static [&'static str],
}

/// An index entry that is flagged `assume-unchanged` or `skip-worktree`.
pub struct FlaggedIndexEntry {
    pub path: String,
    pub blob_id: String,
    /// Whether the entry is flagged `skip-worktree`, rather than only `assume-unchanged`.
    is_skip_worktree: bool,
}

impl FlaggedIndexEntry {
    /// Whether the entry's file is intentionally absent, as in a sparse checkout.
    pub fn is_outside_sparse_checkout(&self, git: &Git) -> bool {
        self.is_skip_worktree && git.work_tree.join(&self.path).symlink_metadata().is_err()
    }
}

/// A builder for one git command.
#[must_use]
pub struct Invocation {
    subcommand: &'static str,
    command: Command,
    input: Option<Vec<u8>>,
    /// A non-zero exit code that reports a result rather than a failure.
    allowed_exit_code: Option<i32>,
    /// Whether the command runs to completion even if `review` is interrupted.
    is_uninterruptible: bool,
}

impl Git {
    /// Starts building `git <name>`. Hooks are disabled, since their code can come from the branch
    /// or from a fix.
    pub fn command(&self, name: &'static str) -> Invocation {
        let mut command = Command::new("git");
        for variable in process::GIT_LOCATION_VARIABLES {
            command.env_remove(variable);
        }
        command
            .current_dir(&self.work_tree)
            .envs([("GIT_DIR", &self.git_dir), ("GIT_WORK_TREE", &self.work_tree)])
            .envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_TERMINAL_PROMPT", "0")])
            .envs(
                self.objects_directory.iter().map(|directory| ("GIT_OBJECT_DIRECTORY", directory)),
            )
            .env("GIT_LITERAL_PATHSPECS", "1")
            .arg("--no-replace-objects");
        for setting in ["core.hooksPath=/dev/null", "maintenance.auto=false"]
            .iter()
            .chain(self.config_overrides)
        {
            command.args(["-c", setting]);
        }
        command.arg(name);
        Invocation {
            subcommand: name,
            command,
            input: None,
            allowed_exit_code: None,
            is_uninterruptible: false,
        }
    }

    /// Writes the tree of `base` with `paths` as they are on disk. The real index is not modified.
    pub fn write_tree_from_disk(
        &self,
        base: Option<&CommitId>,
        paths: &[String],
    ) -> Result<TreeId> {
        self.write_edited_tree(base, self.build_stage_command(paths)?)
    }

    /// Writes the tree of `base` with `patch` applied. Neither the index nor any file is modified.
    pub(super) fn write_patched_tree(
        &self,
        base: &CommitId,
        patch: Vec<u8>,
        flags: &[&str],
    ) -> Result<TreeId> {
        let apply = self.command("apply").args(["--cached", "--whitespace=nowarn"]).args(flags);
        self.write_edited_tree(Some(base), apply.args(["-"]).input(patch))
    }

    /// Writes the tree of the index. `write-tree` updates the file that it reads, so it gets a copy.
    pub fn write_index_tree(&self) -> Result<TreeId> {
        let directory = os::create_temporary_directory()?;
        let index = directory.path().join("index");
        std::fs::copy(self.git_dir.join("index"), &index).context("cannot read the index")?;
        Ok(self.command("write-tree").index_file(&index).read_text()?.parse()?)
    }

    /// Lists the paths that differ between `commit` and `tree`.
    pub fn list_tree_changes(&self, commit: &CommitId, tree: &TreeId) -> Result<Vec<String>> {
        let command = self.command("diff-tree").args(["-r", "-z", "--name-only"]);
        command.args([commit.as_str(), tree.as_str()]).read_records()
    }

    /// Lists each file's two-letter `git status` code, restricted to `paths` unless that is empty.
    ///
    /// With `refresh_index`, git may rewrite the index. Never set it for the user's checkout.
    pub fn list_status_codes(
        &self,
        flags: &[&str],
        paths: &[String],
        refresh_index: bool,
    ) -> Result<Vec<([u8; 2], String)>> {
        let status = self
            .command("status")
            .env("GIT_OPTIONAL_LOCKS", u8::from(refresh_index).to_string())
            .args(["--porcelain", "-z", "--no-renames", "--untracked-files=all"]);
        let records = status.args(flags).args(["--"]).args(paths).read_records()?;
        Ok(records
            .iter()
            .filter_map(|record| {
                Some((*record.as_bytes().first_chunk()?, record.get(3..)?.to_owned()))
            })
            .collect())
    }

    /// Lists the flagged index entries, restricted to `paths` unless that is empty.
    pub fn list_flagged_entries(&self, paths: &[String]) -> Result<Vec<FlaggedIndexEntry>> {
        let entries = self
            .command("ls-files")
            .args(["-v", "--stage", "-z", "--"])
            .args(paths)
            .read_records()?;
        let flagged = entries.iter().filter_map(|entry| {
            let (fields, path) = entry.split_once('\t')?;
            let (tag, _, id, _) = fields.split(' ').collect_tuple()?;
            ["h", "s", "S"].contains(&tag).then(|| FlaggedIndexEntry {
                path: path.into(),
                blob_id: id.into(),
                is_skip_worktree: tag != "h",
            })
        });
        Ok(flagged.collect())
    }

    /// The files that `index` marks as outside a sparse checkout.
    pub fn list_skipped_files(&self, index: &Path) -> Result<Vec<String>> {
        let entries =
            self.command("ls-files").args(["-t", "-z"]).index_file(index).read_records()?;
        Ok(entries.iter().filter_map(|entry| Some(entry.strip_prefix("S ")?.to_owned())).collect())
    }

    /// The tracked files that have a `filter` attribute.
    pub fn list_filtered_files(&self) -> Result<Vec<String>> {
        let command = self.command("ls-files").env("GIT_LITERAL_PATHSPECS", "0");
        command.args(["-z", "--", ":(exclude,attr:!filter)"]).read_records()
    }

    /// Builds the command that stages `paths` as they are on disk.
    pub fn build_stage_command(&self, paths: &[String]) -> Result<Invocation> {
        require_utf8_paths(paths)?;
        Ok(self.command("update-index").args(["--add", "--remove", "--replace"]).stdin_paths(paths))
    }

    /// Returns the `paths` that have one of `attributes` set, or set to `lfs`, according to the
    /// attribute files in `commit`.
    pub fn filter_by_attributes(
        &self,
        commit: &CommitId,
        attributes: &[&str],
        paths: &[&String],
    ) -> Result<Vec<String>> {
        let (_temporary_directory, index) = self.create_temporary_index(Some(commit))?;

        let records = self
            .command("check-attr")
            .args(["--cached"])
            .stdin_paths(paths)
            .args(attributes)
            .index_file(&index)
            .read_records()?;
        Ok(records
            .into_iter()
            .tuples()
            .filter(|(_, _, value)| ["set", "true", "lfs"].contains(&value.as_str()))
            .map(|(path, ..)| path)
            .collect())
    }

    fn create_temporary_index(
        &self,
        base: Option<&CommitId>,
    ) -> Result<(tempfile::TempDir, PathBuf)> {
        let directory = os::create_temporary_directory()?;
        let index = directory.path().join("index");
        self.command("read-tree")
            .args([base.map_or("--empty", CommitId::as_str)])
            .index_file(&index)
            .run()?;
        Ok((directory, index))
    }

    fn write_edited_tree(
        &self,
        base: Option<&CommitId>,
        edit_command: Invocation,
    ) -> Result<TreeId> {
        let (_temporary_directory, index) = self.create_temporary_index(base)?;
        edit_command.index_file(&index).run()?;
        Ok(self.command("write-tree").index_file(&index).read_text()?.parse()?)
    }
}

/// Git's quoting agrees with JSON's for every printable character.
pub fn quote_config_value(value: &Path) -> String {
    serde_json::Value::from(value.to_string_lossy()).to_string()
}

/// Rejects a path that was decoded lossily, since git would treat it as a missing file.
pub fn require_utf8_paths(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    match paths.into_iter().find(|path| path.as_ref().contains(char::REPLACEMENT_CHARACTER)) {
        Some(path) => Err(usage_error(
            format!("the name of {} is not valid UTF-8", path.as_ref()),
            "Rename the file",
        )),
        None => Ok(()),
    }
}

impl Invocation {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, bytes: Vec<u8>) -> Self {
        self.input = Some(bytes);
        self
    }

    /// Passes `paths` NUL-separated on standard input, which limits neither their number nor their
    /// characters.
    pub fn stdin_paths(self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let list = paths.into_iter().flat_map(|path| [path.as_ref().as_bytes(), &[0]].concat());
        self.args(["-z", "--stdin"]).input(list.collect())
    }

    pub fn allow_exit_code(mut self, code: i32) -> Self {
        self.allowed_exit_code = Some(code);
        self
    }

    /// Prevents a signal that is sent to `review` from terminating the command partway.
    pub fn uninterruptible(mut self) -> Self {
        os::set_new_process_group(&mut self.command);
        self.is_uninterruptible = true;
        self
    }

    pub fn index_file(self, path: &Path) -> Self {
        self.env("GIT_INDEX_FILE", path)
    }

    /// Runs the command, and returns its standard output.
    pub fn run(mut self) -> Result<Vec<u8>> {
        let stdin =
            self.input.map_or(Ok(Stdio::null()), |bytes| process::create_stdin_file(&bytes))?;
        let child = self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let wait = if self.is_uninterruptible {
            Child::wait_with_output
        } else {
            runtime::wait_interruptible
        };
        let output = child.and_then(wait).context("cannot run git")?;
        if !output.status.success()
            && self.allowed_exit_code.is_none_or(|code| output.status.code() != Some(code))
        {
            bail!(
                "git {} failed: {}",
                self.subcommand,
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(output.stdout)
    }

    /// Runs the command, and returns its standard output as text, without trailing whitespace.
    pub fn read_text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end().to_owned())
    }

    /// Runs the command, and returns the NUL-separated records of its standard output.
    pub fn read_records(self) -> Result<Vec<String>> {
        let output = self.run()?;
        Ok(String::from_utf8_lossy(&output).split_terminator('\0').map(str::to_owned).collect())
    }
}
