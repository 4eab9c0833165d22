//! Applies the edits of an agent that has no direct file access.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use ledger_schema::{CommitId, TreeId};
use review_core::encoding::DecodedFile;
use review_core::text;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::git::Repo;

// The doc comments on the fields are the descriptions that models read.
#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Edit {
    /// The file, from the project's root
    pub path: String,
    /// Text that occurs exactly once in the file; empty to create the file
    #[serde(default)]
    pub find: String,
    /// What takes its place
    #[serde(default)]
    pub replace: String,
    /// Whether to delete the file instead
    #[serde(default)]
    pub delete: bool,
}

/// An in-memory overlay of an agent's edits on a commit's files. It needs no checkout, and no path
/// resolves to the file system.
pub struct Overlay<'a> {
    repo: &'a Repo,
    commit: CommitId,
    /// Each edited file's bytes, or `None` if the file is deleted.
    edited_files: RefCell<BTreeMap<String, Option<Vec<u8>>>>,
    /// The edits that the agent made with its tool, with normalized paths.
    tool_edits: RefCell<Vec<Edit>>,
}

impl<'a> Overlay<'a> {
    pub fn new(repo: &'a Repo, commit: CommitId) -> Self {
        Self { repo, commit, edited_files: RefCell::default(), tool_edits: RefCell::default() }
    }

    pub fn read_file(&self, path: &str) -> Option<Vec<u8>> {
        let committed = || Some(self.repo.read_file(&self.commit, path).ok()??.bytes);
        self.edited_files.borrow().get(path).cloned().unwrap_or_else(committed)
    }

    pub fn list_paths(&self) -> Result<BTreeSet<String>> {
        let mut paths = self.repo.list_changed_paths(None, &self.commit)?;
        let edited = self.edited_files.borrow();
        paths.extend(edited.keys().cloned());
        paths.retain(|path| edited.get(path).is_none_or(Option::is_some));
        Ok(paths)
    }

    /// The error message is sent to the agent.
    pub fn apply_tool_edit(&self, edit: Edit) -> Result<(), String> {
        let edit = Edit { path: self.resolve_file_path(&edit.path)?, ..edit };
        self.apply_edit(&edit)?;
        self.tool_edits.borrow_mut().push(edit);
        Ok(())
    }

    /// Applies all of a reply's edits or none, except for those that repeat a tool edit.
    pub fn apply_reply_edits(&self, edits: Vec<Edit>) -> Result<(), String> {
        let mut new_edits = Vec::new();
        for edit in edits {
            let edit = Edit { path: self.resolve_file_path(&edit.path)?, ..edit };
            new_edits.extend((!self.is_repeated_tool_edit(&edit)).then_some(edit));
        }
        let backup = self.edited_files.borrow().clone();
        let apply =
            |edit: &Edit| self.resolve_file_path(&edit.path).and_then(|_| self.apply_edit(edit));
        new_edits
            .iter()
            .try_for_each(apply)
            .inspect_err(|_| drop(self.edited_files.replace(backup)))
    }

    /// Whether a tool edit equals `edit`, or had its effect with other context around it.
    fn is_repeated_tool_edit(&self, edit: &Edit) -> bool {
        let tool_edits = self.tool_edits.borrow();
        if tool_edits.iter().all(|tool_edit| tool_edit.path != edit.path) {
            return false;
        }
        let committed =
            self.repo.read_text(&self.commit, &edit.path).ok().flatten().unwrap_or_default();
        let current =
            self.read_file(&edit.path).map_or_default(|bytes| text::decode_document(&bytes));
        let [find, replace] = edit.normalize_line_endings();
        let has_replacement =
            current.matches(&replace).count() > committed.matches(&replace).count();
        let has_same_effect = committed.contains(&find)
            && has_replacement
            && (replace.contains(&find) || !current.contains(&find));
        tool_edits.contains(edit) || (has_same_effect && !edit.delete)
    }

    fn apply_edit(&self, edit: &Edit) -> Result<(), String> {
        let file = self.read_file(&edit.path).map(|bytes| DecodedFile::decode(&bytes));
        let new_text = edit
            .apply_to(file.as_ref().map(DecodedFile::normalize_line_endings))
            .map_err(|reason| format!("the edit to {} cannot be applied: {reason}", edit.path))?;
        let bytes = new_text.map(|text| match file {
            Some(mut file) => {
                file.set_normalized_text(&text);
                file.encode()
            }
            None => text.into_bytes(),
        });
        self.edited_files.borrow_mut().insert(edit.path.clone(), bytes);
        Ok(())
    }

    /// Writes the tree with the edits, excluding new files that git ignores.
    pub fn write_tree(&self) -> Result<TreeId> {
        let is_tracked = |path: &str| self.repo.is_leaf(&self.commit, path.as_ref());
        let edited = self.edited_files.borrow();
        let files = edited.iter().filter(|(path, bytes)| {
            is_tracked(path) || (bytes.is_some() && !self.repo.is_ignored(path))
        });
        self.repo.write_tree_with_files(
            &self.commit,
            files.map(|(path, bytes)| (path.as_str(), bytes.as_deref())),
            &self.commit,
        )
    }

    /// Converts `relative_path` to a git path. Fails if a regular file cannot exist there.
    fn resolve_file_path(&self, relative_path: &str) -> Result<String, String> {
        let path = normalize_relative_path(relative_path)?;
        let name = text::to_slash_path(&path);
        let is_file = |path: &Path| {
            self.repo.is_leaf(&self.commit, path)
                || self.read_file(&path.to_string_lossy()).is_some()
        };
        let is_non_regular = self.repo.has_path(&self.commit, &path)
            && !self.repo.read_file(&self.commit, &name).is_ok_and(|file| file.is_some());
        let is_directory = self
            .edited_files
            .borrow()
            .keys()
            .any(|other| *other != name && Path::new(other).starts_with(&path));
        if name.is_empty()
            || is_non_regular
            || is_directory
            || path.ancestors().skip(1).any(is_file)
        {
            return Err(format!(
                "{relative_path} is a folder or a symbolic link, or goes through a link or a file"
            ));
        }
        Ok(name)
    }
}

impl Edit {
    /// `find` and `replace` with Unix line endings, which is how agents are shown every file.
    fn normalize_line_endings(&self) -> [String; 2] {
        [&self.find, &self.replace].map(|part| part.replace("\r\n", "\n"))
    }

    /// Returns the file's new text, or `None` if the edit deletes the file.
    fn apply_to(&self, text: Option<String>) -> Result<Option<String>, String> {
        match text {
            Some(_) if self.delete => Ok(None),
            None if self.find.is_empty() && !self.delete => Ok(Some(self.replace.clone())),
            None => Err("there is no such file".into()),
            Some(text) if self.find.is_empty() && text.is_empty() => Ok(Some(self.replace.clone())),
            Some(_) if self.find.is_empty() => {
                Err("the file exists, so `find` must not be empty".into())
            }
            Some(text) => {
                let [find, replace] = self.normalize_line_endings();
                // `matches` skips overlapping occurrences, so also compare the first and the last.
                match text
                    .matches(&find)
                    .count()
                    .max(2 * usize::from(text.find(&find) != text.rfind(&find)))
                {
                    1 => Ok(Some(text.replacen(&find, &replace, 1))),
                    count => {
                        Err(format!("`find` must occur exactly once, and occurs {count} times"))
                    }
                }
            }
        }
    }
}

/// Removes `.` components from `relative_path`. Fails if it could escape the root or enter `.git`.
pub fn normalize_relative_path(relative_path: &str) -> Result<PathBuf, String> {
    let components =
        Path::new(relative_path).components().filter(|component| *component != Component::CurDir);
    let validate_component = |component| match component {
        Component::Normal(name) if !name.eq_ignore_ascii_case(".git") => Ok(name),
        _ => Err(format!("{relative_path} is not a path inside the project")),
    };
    components.map(validate_component).collect()
}

/// Joins `relative_path` to `root`. Fails if the path, or a symbolic link in it, could escape
/// `root`.
pub fn resolve_inside_root(root: &Path, relative_path: &str) -> Result<PathBuf, String> {
    let path = root.join(normalize_relative_path(relative_path)?);
    if path.ancestors().take_while(|path| *path != root).any(Path::is_symlink) {
        return Err(format!("{relative_path} goes through a symbolic link"));
    }
    Ok(path)
}
