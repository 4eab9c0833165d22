//! Reads files and diffs from git objects, so that no setting or attribute can alter or hide them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use git2::{DiffFile, DiffOptions, FileMode, Oid, Patch};
use ledger_schema::{CommitId, Digest, ExcludedFile};
use review_core::text;

use super::condense::condense_file;
use super::patch::{FilePatch, is_binary, is_encrypted, is_lfs_pointer};
use super::{Repo, command};
use crate::error::usage_error;

/// Context lines around a hunk, for a reviewer that may have no file tools to read more.
pub const WIDE_CONTEXT_LINES: u32 = 10;
/// Context lines around a hunk, for a reader that already has the rest of the file.
pub const NARROW_CONTEXT_LINES: u32 = 3;

/// A larger file is not read, and counts as binary.
const MAX_TEXT_FILE_BYTES: usize = 64 << 20;

/// A regular file in a commit.
pub struct File {
    pub blob_id: String,
    pub bytes: Vec<u8>,
}

/// How a diff treats one changed file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    Skip,
    /// Shown, unless it is binary and was not text before.
    UnlessBinary,
    /// Like `UnlessBinary`, without notebook outputs and embedded base64.
    Condensed,
    /// Shown regardless of its content.
    Always,
}

/// A rendered diff, and the files whose content it omits.
#[derive(Default)]
pub struct Diff {
    /// The new path and the diff text of each shown file.
    pub file_diffs: Vec<(String, String)>,
    pub binary_paths: Vec<String>,
    /// The `binary_paths` that count as binary only because they are stored in Git LFS.
    pub lfs_paths: Vec<String>,
    /// The submodules, of which only the commit id is shown.
    pub submodule_paths: Vec<String>,
    /// The files that are shown only in part.
    pub condensed_files: Vec<ExcludedFile>,
    pub added_line_count: usize,
    pub removed_line_count: usize,
}

impl Repo {
    /// Reads the regular file at `path` in `commit`. A symbolic link is never followed.
    pub fn read_file(&self, commit: &CommitId, path: &str) -> Result<Option<File>> {
        let tree = self.find_commit(commit)?.tree()?;
        let entry = tree
            .get_path(Path::new(path))
            .ok()
            .filter(|entry| entry.filemode() & 0o170_000 == 0o100_000);
        entry
            .map(|entry| {
                Ok(File { blob_id: entry.id().to_string(), bytes: self.read_blob(entry.id())? })
            })
            .transpose()
    }

    pub fn has_path(&self, commit: &CommitId, path: &Path) -> bool {
        self.find_tree_entry(commit, path).is_some()
    }

    /// Whether `commit` has an entry other than a directory at `path`.
    pub fn is_leaf(&self, commit: &CommitId, path: &Path) -> bool {
        self.find_tree_entry(commit, path)
            .is_some_and(|entry| entry.kind() != Some(git2::ObjectType::Tree))
    }

    pub(super) fn find_tree_entry(
        &self,
        commit: &CommitId,
        path: &Path,
    ) -> Option<git2::TreeEntry<'static>> {
        self.find_commit(commit).ok()?.tree().ok()?.get_path(path).ok()
    }

    /// Reads the regular file at `path` in `commit` as text.
    pub fn read_text(&self, commit: &CommitId, path: &str) -> Result<Option<String>> {
        Ok(self.read_file(commit, path)?.map(|file| text::decode_document(&file.bytes)))
    }

    /// Lists the paths that differ between `from` and `to`. A renamed file counts under both names.
    pub fn list_changed_paths(
        &self,
        from: Option<&CommitId>,
        to: &CommitId,
    ) -> Result<BTreeSet<String>> {
        Ok(self
            .diff_trees(from, to)?
            .deltas()
            .map(|delta| get_file_path(&delta.new_file()))
            .collect())
    }

    /// Maps each file of `commit` under one of `paths` to its object id. The path `.` is the root.
    pub fn list_entries_under(
        &self,
        commit: &CommitId,
        paths: &[String],
    ) -> Result<BTreeMap<String, String>> {
        let mut options = DiffOptions::new();
        options.disable_pathspec_match(true).ignore_submodules(false);
        if paths.iter().all(|path| path != ".") {
            paths.iter().try_fold(&mut options, DiffOptions::pathspec)?;
        }
        let tree = self.find_commit(commit)?.tree()?;
        let diff = self.repository.diff_tree_to_tree(None, Some(&tree), Some(&mut options))?;
        let files = diff.deltas().map(|delta| delta.new_file());
        Ok(files.map(|file| (get_file_path(&file), file.id().to_string())).collect())
    }

    /// Fails if a file that `to` adds or modifies has a path that is not valid UTF-8.
    pub fn require_utf8_paths(&self, from: &CommitId, to: &CommitId) -> Result<()> {
        let changes = self.diff_trees(Some(from), to)?;
        let present = changes.deltas().map(|delta| delta.new_file()).filter(DiffFile::exists);
        command::require_utf8_paths(present.map(|file| get_file_path(&file)))
    }

    /// Computes a digest of the changed files, which is the same wherever the same edits are
    /// applied.
    pub fn compute_change_digest(&self, from: &CommitId, to: &CommitId) -> Result<Digest> {
        let describe_side = |file: DiffFile<'_>| {
            (get_file_path(&file), file.id().to_string(), u32::from(file.mode()))
        };
        let diff = self.diff_trees(Some(from), to)?;
        Ok(Digest::from_value(
            &diff
                .deltas()
                .map(|delta| (describe_side(delta.old_file()), describe_side(delta.new_file())))
                .collect::<Vec<_>>(),
        ))
    }

    /// Renders the diff of each file as `select` decides from its old and new path. Stops once the
    /// text exceeds `max_bytes`.
    pub fn diff_commits(
        &self,
        from: &CommitId,
        to: &CommitId,
        select: impl Fn(&str, &str) -> Selection,
        context_lines: u32,
        max_bytes: usize,
    ) -> Result<Diff> {
        let (mut diff, mut total_bytes) = (Diff::default(), 0);
        for delta in self.diff_trees_with_renames(from, to)?.deltas() {
            let (old, new) = (delta.old_file(), delta.new_file());
            let selection = select(&get_file_path(&old), &get_file_path(&new));
            if total_bytes > max_bytes || selection == Selection::Skip {
                continue;
            }
            if [old.mode(), new.mode()].contains(&FileMode::Commit) {
                diff.submodule_paths.push(get_file_path(&new));
            }
            let patch = if old.id() == new.id() {
                Some(FilePatch::default())
            } else {
                self.diff_file(&mut diff, [&old, &new], selection, context_lines)?
            };
            if let Some(patch) = patch {
                let text = format_file_header(&old, &new, &patch.notes) + &patch.hunks;
                diff.added_line_count += patch.added_line_count;
                diff.removed_line_count += patch.removed_line_count;
                total_bytes += text.len();
                diff.file_diffs.push((get_file_path(&new), text));
            }
        }
        Ok(diff)
    }

    /// Returns the patch of one file, if it is shown. Records a file with omitted content in
    /// `diff`.
    fn diff_file(
        &self,
        diff: &mut Diff,
        [old, new]: [&DiffFile<'_>; 2],
        selection: Selection,
        context_lines: u32,
    ) -> Result<Option<FilePatch>> {
        let (mut old_content, mut new_content) = (self.read_side(old)?, self.read_side(new)?);
        if selection == Selection::Always {
            for (file, content) in [(old, &mut old_content), (new, &mut new_content)] {
                if content.as_deref().is_some_and(is_lfs_pointer) {
                    *content = self.read_lfs_content(file).ok().or(content.take());
                }
            }
        }
        let is_text =
            |bytes: &Option<Vec<u8>>| bytes.as_ref().is_some_and(|bytes| !is_binary(bytes));
        let was_text = old.exists()
            && is_text(&old_content)
            && !old_content.as_deref().is_some_and(is_lfs_pointer);
        let is_in_lfs = new_content.as_deref().is_some_and(is_lfs_pointer);
        let is_opaque = is_in_lfs || new_content.as_deref().is_some_and(is_encrypted);
        let is_shown = was_text
            || (selection == Selection::Always && new.exists() && !is_opaque)
            || (is_text(&new_content) && !is_in_lfs && (new.exists() || is_text(&old_content)));
        diff.lfs_paths.extend(is_in_lfs.then(|| get_file_path(new)));
        diff.binary_paths.extend((is_opaque || !is_shown).then(|| get_file_path(new)));
        if !is_shown {
            return Ok(None);
        }
        let mut new_content = new_content.ok_or_else(|| {
            let max_mib = MAX_TEXT_FILE_BYTES >> 20;
            usage_error(
                format!("{} is over the limit of {max_mib} MiB", get_file_path(new)),
                "Review a smaller change",
            )
        })?;
        let replaces_binary = !is_text(&old_content);
        let mut old_content = old_content.filter(|_| !replaces_binary).unwrap_or_default();
        let mut reason = None;
        for (file, content) in [(old, &mut old_content), (new, &mut new_content)] {
            if selection == Selection::Condensed
                && let Some(condensed) = condense_file(&get_file_path(file), content)
            {
                *content = condensed.text.into_bytes();
                reason = Some(condensed.reason);
            }
        }
        let mut patch = FilePatch::new(&old_content, &new_content, context_lines)?;
        patch.notes.extend(reason.map(|reason| format!("not shown: {reason}\n")));
        diff.condensed_files
            .extend(reason.map(|reason| ExcludedFile { path: get_file_path(new), reason }));
        patch.notes.extend(replaces_binary.then_some("old content: binary, not shown\n"));
        Ok(Some(patch))
    }

    /// Renders the complete diff, for display to the user.
    pub fn diff_with_narrow_context(&self, from: &CommitId, to: &CommitId) -> Result<Diff> {
        self.diff_commits(
            from,
            to,
            |_, _| Selection::UnlessBinary,
            NARROW_CONTEXT_LINES,
            usize::MAX,
        )
    }

    /// Lists the numbers of the lines that the change from `from` to `to` adds to `file`.
    pub fn list_added_lines(
        &self,
        from: &CommitId,
        to: &CommitId,
        file: &str,
    ) -> Result<Vec<usize>> {
        let changes = self.diff_trees_with_renames(from, to)?;
        let mut added = Vec::new();
        let index = changes.deltas().position(|delta| get_file_path(&delta.new_file()) == file);
        if let Some(mut patch) =
            index.map(|index| Patch::from_diff(&changes, index)).transpose()?.flatten()
        {
            patch.print(&mut |_, _, line| {
                added.extend(
                    line.new_lineno()
                        .filter(|_| line.origin() == '+')
                        .map(|number| number as usize),
                );
                true
            })?;
        }
        Ok(added)
    }

    /// Maps the old path of each renamed file to its new path.
    pub fn find_renames(&self, from: &CommitId, to: &CommitId) -> Result<HashMap<String, String>> {
        let changes = self.diff_trees_with_renames(from, to)?;
        let renamed = changes.deltas().filter(|delta| delta.status() == git2::Delta::Renamed);
        Ok(renamed
            .map(|delta| (get_file_path(&delta.old_file()), get_file_path(&delta.new_file())))
            .collect())
    }

    fn diff_trees_with_renames(&self, from: &CommitId, to: &CommitId) -> Result<git2::Diff<'_>> {
        let mut changes = self.diff_trees(Some(from), to)?;
        // Rename detection can fail in a partial clone. A rename is then a deletion and an
        // addition.
        changes.find_similar(Some(git2::DiffFindOptions::new().renames(true))).ok();
        Ok(changes)
    }

    pub(super) fn diff_trees(
        &self,
        from: Option<&CommitId>,
        to: &CommitId,
    ) -> Result<git2::Diff<'_>> {
        let old = from.map(|from| anyhow::Ok(self.find_commit(from)?.tree()?)).transpose()?;
        let mut options = DiffOptions::new();
        options.include_typechange(true).ignore_submodules(false);
        Ok(self.repository.diff_tree_to_tree(
            old.as_ref(),
            Some(&self.find_commit(to)?.tree()?),
            Some(&mut options),
        )?)
    }

    /// Reads one side of a changed file. Returns `None` if it exceeds `MAX_TEXT_FILE_BYTES`.
    fn read_side(&self, file: &DiffFile<'_>) -> Result<Option<Vec<u8>>> {
        Ok(match file.mode() {
            _ if !file.exists() => Some(Vec::new()),
            FileMode::Commit => Some(format!("Subproject commit {}\n", file.id()).into()),
            _ if self
                .repository
                .odb()?
                .read_header(file.id())
                .is_ok_and(|(size, _)| size > MAX_TEXT_FILE_BYTES) =>
            {
                None
            }
            _ => Some(self.read_blob(file.id())?),
        })
    }

    fn read_lfs_content(&self, pointer: &DiffFile<'_>) -> Result<Vec<u8>> {
        let arguments = [
            "--filters".into(),
            format!("--path={}", get_file_path(pointer)),
            pointer.id().to_string(),
        ];
        self.git.command("cat-file").args(arguments).run()
    }

    pub(super) fn read_blob(&self, id: Oid) -> Result<Vec<u8>> {
        match self.repository.find_blob(id) {
            Ok(blob) => Ok(blob.content().to_vec()),
            // Only the `git` executable can fetch a blob that a partial clone lacks.
            Err(_) => self.git.command("cat-file").args(["blob", &id.to_string()]).run(),
        }
    }
}

impl Diff {
    pub fn to_text(&self) -> String {
        let binary = self.binary_paths.iter().map(|path| format!("Binary file {path:?} differs\n"));
        self.file_diffs.iter().map(|(_, text)| text.clone()).chain(binary).collect()
    }
}

fn format_file_header(old: &DiffFile<'_>, new: &DiffFile<'_>, notes: &str) -> String {
    // An unescaped newline in a path could be mistaken for a line of the diff.
    let [old_path, new_path] = [("a", old), ("b", new)]
        .map(|(side, file)| format!("{side}/{}", get_file_path(file).replace('\n', "\\n")));
    let mode = match (old.exists(), u32::from(new.mode())) {
        _ if !new.exists() || old.mode() == new.mode() => String::new(),
        (true, mode) => format!("new mode {mode:o}\n"),
        (false, mode) => format!("new file mode {mode:o}\n"),
    };
    let old_label = if old.exists() { &old_path } else { "/dev/null" };
    let new_label = if new.exists() { &new_path } else { "/dev/null" };
    format!("diff --git {old_path} {new_path}\n{mode}{notes}--- {old_label}\n+++ {new_label}\n")
}

fn get_file_path(file: &DiffFile<'_>) -> String {
    String::from_utf8_lossy(file.path_bytes().unwrap_or_default()).into_owned()
}
