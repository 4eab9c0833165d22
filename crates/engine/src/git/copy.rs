//! Copies one commit and its parent into another repository, without any other history.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Oid};
use ledger_schema::{CommitId, TreeId};

use super::{Repo, patch};
use crate::secrets;

/// The blob id and mode of each file, keyed by path.
type TreeEntries = BTreeMap<String, (Oid, FileMode)>;

impl Repo {
    /// Creates a root commit with the files of the parent of `commit` in `source`, and returns a
    /// child of it with the files and the message of `commit`. No object is shared with `source`.
    ///
    /// An old commit can hold a credential that was since removed, so credentials are redacted and
    /// credentials files are omitted. So are submodules and Git LFS files, whose content is absent.
    pub fn copy_change(&self, source: &Self, commit: &CommitId) -> Result<CommitId> {
        let parent = source.get_first_parent(commit)?.context("the commit has no parent")?;
        let mut entries = TreeEntries::new();
        self.copy_changed_files(source, None, &parent, &mut entries)?;
        let base = self.create_unsigned_commit(&self.write_entries(&entries)?, None, "Base")?;
        self.copy_changed_files(source, Some(&parent), commit, &mut entries)?;
        let message = secrets::redact(&source.read_commit_message(commit)?);
        self.create_unsigned_commit(&self.write_entries(&entries)?, Some(&base), &message)
    }

    /// Applies the difference between `from` and `to` in `source` to `entries`.
    fn copy_changed_files(
        &self,
        source: &Self,
        from: Option<&CommitId>,
        to: &CommitId,
        entries: &mut TreeEntries,
    ) -> Result<()> {
        for file in source.diff_trees(from, to)?.deltas().map(|delta| delta.new_file()) {
            let Ok(path) = str::from_utf8(file.path_bytes().unwrap_or_default()) else { continue };
            entries.remove(path);
            if !file.exists()
                || file.mode() == FileMode::Commit
                || secrets::is_credentials_file(path)
            {
                continue;
            }
            let content = source.read_blob(file.id())?;
            if !patch::is_lfs_pointer(&content) {
                let blob_id = self.repository.blob(&redact_content(content))?;
                entries.insert(path.to_owned(), (blob_id, file.mode()));
            }
        }
        Ok(())
    }

    fn write_entries(&self, entries: &TreeEntries) -> Result<TreeId> {
        let empty_tree = self.repository.find_tree(self.repository.treebuilder(None)?.write()?)?;
        let mut update = TreeUpdateBuilder::new();
        for (path, &(blob_id, mode)) in entries {
            update.upsert(path.as_str(), blob_id, mode)?;
        }
        Ok(update.create_updated(&self.repository, &empty_tree)?.to_string().parse()?)
    }
}

/// Returns `content` unchanged unless it is text with a credential. Line numbers are preserved.
fn redact_content(content: Vec<u8>) -> Vec<u8> {
    if patch::is_binary(&content) {
        return content;
    }
    let (text, _) = review_core::text::decode(&content);
    let redacted = secrets::redact(&text);
    if redacted == text { content } else { redacted.into_bytes() }
}
