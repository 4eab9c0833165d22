//! Files that are in or beside the workspace only while a project command runs: `copy` files, and
//! links to the relative paths in `[sandbox]`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use review_core::text;

use super::{artifacts, edits};
use crate::os;

/// Dropping this removes the files, also when the command is interrupted.
pub struct TemporaryFiles {
    /// Each file's root directory, and its path from there.
    files: Vec<(PathBuf, String)>,
}

/// How many directories above the project's root the deepest of `paths` starts.
pub fn count_parent_levels<'a>(paths: impl IntoIterator<Item = &'a String>) -> usize {
    paths.into_iter().map(|path| split_parent_levels(Path::new(path)).0).max().unwrap_or(0)
}

impl TemporaryFiles {
    /// Copies `copied` and links `linked` from `checkout` to the same relative paths from `work_tree`.
    pub fn create<'a>(
        work_tree: &Path,
        checkout: &Path,
        copied: &[String],
        linked: impl Iterator<Item = &'a String>,
    ) -> Result<Self> {
        let mut created = Self { files: Vec::new() };
        for path in copied {
            created
                .add(work_tree, path, |target| fs::copy(checkout.join(path), target).map(drop))
                .with_context(|| format!("cannot copy {path}"))?;
        }
        for path in linked.filter(|path| Path::new(path).is_relative() && !path.starts_with('~')) {
            let (levels, rest) = split_parent_levels(Path::new(path));
            let root =
                work_tree.ancestors().nth(levels).context("the slot has that many levels")?;
            created
                .add_link(root, &rest, &checkout.join(path))
                .with_context(|| format!("cannot link {path}"))?;
        }
        Ok(created)
    }

    /// Links `path` to `source`. If the commit has that directory, it links the entries that it lacks.
    pub fn add_link(&mut self, root: &Path, path: &str, source: &Path) -> Result<()> {
        if !root.join(path).symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return self.add(root, path, |target| os::create_symlink(source, target));
        }
        for entry in fs::read_dir(source)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != ".git")
        {
            self.add_link(
                root,
                &text::to_slash_path(&Path::new(path).join(entry.file_name())),
                &entry.path(),
            )?;
        }
        Ok(())
    }

    /// A path that the commit itself has is left as it is.
    fn add(
        &mut self,
        root: &Path,
        path: &str,
        create: impl Fn(&Path) -> std::io::Result<()>,
    ) -> Result<()> {
        // A run that was killed leaves its links beside the work tree.
        if !root.join(path).exists() {
            let target = edits::resolve_inside_root(root, path).map_err(anyhow::Error::msg)?;
            target.parent().map(fs::create_dir_all).transpose()?;
            self.files.push((root.to_owned(), path.to_owned()));
            create(&target)?;
        }
        Ok(())
    }
}

impl Drop for TemporaryFiles {
    fn drop(&mut self) {
        // A file that stays is untracked, so the next reset deletes it.
        for (root, path) in &self.files {
            artifacts::remove_with_empty_parents(root, path).ok();
        }
    }
}

/// The number of leading `..` components of `path`, and the rest of it.
fn split_parent_levels(path: &Path) -> (usize, String) {
    let components = || path.components().filter(|component| *component != Component::CurDir);
    let levels = components().take_while(|component| *component == Component::ParentDir).count();
    (levels, text::to_slash_path(&components().skip(levels).collect::<PathBuf>()))
}
