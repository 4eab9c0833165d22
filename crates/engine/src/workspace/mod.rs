//! The tool's own checkout, where agents and project commands run.
//!
//! It shares only git objects with the user's repository. It lives in the user's cache directory,
//! where no tool that searches upwards finds the user's files. Runs in one repository share it,
//! build caches included; a run that finds it in use takes another.

mod artifacts;
mod checkout;
mod commands;
pub mod edits;
mod environment;
mod git_directory;
mod links;
pub mod pool;
mod python;
mod python_packages;
mod redirect;
mod scan;
mod staleness;

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use ledger_schema::{CommitId, Digest, TreeId};

use self::artifacts::{ArtifactProducer, BuildArtifacts};
use self::checkout::Checkout;
pub use self::commands::{CommandKind, CommandResult, CommandSettings};
use self::environment::Environment;
pub use self::environment::require_redirectable;

pub use self::links::count_parent_levels;
use self::pool::Slot;
use self::scan::Scan;
use crate::git::{Repo, ResolvedRef, command};

pub struct Workspace {
    root: Checkout,
    /// The populated submodules at any depth, parents first.
    submodules: Vec<SubmoduleCheckout>,
    missing_submodules: Vec<MissingSubmodule>,
    artifacts: BuildArtifacts,
    /// The state of the files since something last ran here. In a large project, scanning is
    /// nearly all of the work.
    scan: OnceCell<Scan>,
    /// The tree that the index and the tracked files are known to hold, once edits are captured.
    captured: OnceCell<TreeId>,
    /// Whether staging has rewritten the index since the last checkout.
    has_staged: Cell<bool>,
    /// What project commands run with, once one has run.
    environment: Option<Environment>,
    slot: Slot,
}

struct SubmoduleCheckout {
    path: String,
    source: Repo,
    checkout: Checkout,
}

/// A submodule that is empty, since the user has no copy of its commit.
pub struct MissingSubmodule {
    pub path: String,
    pub is_initialized: bool,
}

/// The git history that an agent or a command sees in the workspace.
pub struct VisibleHistory<'a> {
    /// A commit with the same tree as the one that is checked out.
    pub head: &'a CommitId,
    pub refs: &'a [ResolvedRef],
}

impl Workspace {
    /// Checks out `commit` in `slot`.
    pub fn open(repo: &Repo, slot: Slot, commit: &CommitId) -> Result<Self> {
        let mut workspace = Self {
            root: Checkout::open(repo, slot.get_state_path("git"), slot.work_tree.clone(), commit)?,
            submodules: Vec::new(),
            missing_submodules: Vec::new(),
            artifacts: BuildArtifacts::load(slot.get_state_path("artifacts.json")),
            scan: OnceCell::new(),
            captured: OnceCell::new(),
            has_staged: Cell::new(false),
            environment: None,
            slot,
        };
        workspace.restore(repo, commit)?;
        Ok(workspace)
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    pub fn missing_submodules(&self) -> &[MissingSubmodule] {
        &self.missing_submodules
    }

    /// Leaves only the files of `commit`, and the artifacts of `setup` and checks as they were made.
    pub fn reset(&mut self, repo: &Repo, commit: &CommitId) -> Result<()> {
        let captured = self.captured.take();
        let has_tree = match &captured {
            Some(tree) => *tree == repo.get_tree_id(commit)?,
            None => *commit == self.root.commit && self.get_scan()?.modified.is_empty(),
        };
        if !has_tree || !self.get_scan()?.modified_in_submodules.is_empty() {
            return self.restore(repo, commit);
        }
        self.root.set_head(commit)?;
        let mut scan = self.scan.take().expect("the files were just scanned");
        if captured.is_some() {
            // New files that were captured are now the commit's own. A nested repository never is.
            scan.new.retain(|path| self.artifacts.contains(path) || path.ends_with('/'));
        }
        self.artifacts.remove_unrecorded_files(self.root.path(), scan.into_untracked())
    }

    /// Discards all git state that an earlier agent or command left.
    pub fn reset_git_state(&self, repo: &Repo, history: &VisibleHistory<'_>) -> Result<()> {
        self.root.reset_git_state(repo, history.head, history.refs)?;
        self.submodules.iter().try_for_each(|SubmoduleCheckout { source, checkout, .. }| {
            checkout.reset_git_state(source, &checkout.commit, &[])
        })
    }

    /// Lets an agent continue with the edits that it has made.
    pub fn keep_edits_for_retry(&mut self) {
        self.scan.take();
    }

    /// The tracked files that now differ from the commit.
    pub fn list_modified_files(&self) -> Result<Vec<String>> {
        let scan = self.get_scan()?;
        Ok([&scan.modified[..], &scan.modified_in_submodules].concat())
    }

    /// Why an agent's edits could not be captured, if the agent can correct that itself.
    pub fn find_invalid_edit(&self) -> Option<String> {
        let scan = self.get_scan().ok()?;
        let in_submodule = scan.modified_in_submodules.first();
        let error = command::require_utf8_paths(self.list_edited_files(scan))
            .err()
            .map(|value| value.to_string());
        let error = error.or(in_submodule.map(|path| format!("{path} is in a submodule")))?;
        Some(format!("{error}; undo your edit to that file"))
    }

    /// The tree with an agent's edits: changed, deleted and new files, but no ignored ones.
    pub fn capture(&self) -> Result<TreeId> {
        let paths: Vec<_> = self.list_edited_files(self.get_scan()?).cloned().collect();
        // Once staged, they need not be checked out again if they are accepted.
        let tree = self.stage_paths(&paths)?;
        Ok(self.captured.get_or_init(|| tree).clone())
    }

    /// The tree with the edits to the tracked `paths` alone, or `None` if none was edited. A path
    /// that is no longer a regular file keeps its committed content.
    pub fn capture_paths(&self, paths: &BTreeSet<String>) -> Result<Option<TreeId>> {
        let modified = self.get_scan()?.modified.iter().filter(|path| paths.contains(*path));
        let is_regular_file = |path: &&String| {
            self.path().join(path).symlink_metadata().is_ok_and(|metadata| metadata.is_file())
        };
        let modified = Vec::from_iter(modified.filter(is_regular_file).cloned());
        (!modified.is_empty()).then(|| self.stage_paths(&modified)).transpose()
    }

    fn stage_paths(&self, paths: &[String]) -> Result<TreeId> {
        self.root.git.build_stage_command(paths)?.run()?;
        self.has_staged.set(true);
        Ok(self.root.git.command("write-tree").read_text()?.parse()?)
    }

    fn list_edited_files<'a>(&'a self, scan: &'a Scan) -> impl Iterator<Item = &'a String> {
        let new_files = scan.new.iter().filter(|path| !self.artifacts.contains(path));
        scan.modified.iter().chain(new_files)
    }

    fn get_scan(&self) -> Result<&Scan> {
        if let Some(scan) = self.scan.get() {
            return Ok(scan);
        }
        let scan = self.scan_files()?;
        Ok(self.scan.get_or_init(|| scan))
    }

    fn scan_files(&self) -> Result<Scan> {
        let mut scan = self.root.scan(!self.has_staged.get())?;
        for submodule in &self.submodules {
            // Git must not follow a link that took the directory's place.
            if edits::resolve_inside_root(self.path(), &submodule.path)
                .is_ok_and(|path| path.is_dir())
            {
                scan.add_submodule(&submodule.path, submodule.checkout.scan(true)?);
            } else {
                scan.modified_in_submodules.push(submodule.path.clone());
            }
        }
        Ok(scan)
    }

    fn restore(&mut self, repo: &Repo, commit: &CommitId) -> Result<()> {
        let untracked = self.restore_tracked_files(repo, commit)?.into_untracked();
        self.artifacts.remove_unrecorded_files(self.root.path(), untracked)
    }

    fn restore_tracked_files(&mut self, repo: &Repo, commit: &CommitId) -> Result<Scan> {
        self.scan.take();
        self.has_staged.set(false);
        let mut scan = self.root.restore(commit)?;
        (self.submodules, self.missing_submodules) = (Vec::new(), Vec::new());
        let mut pending = repo.list_submodules(commit)?;
        while let Some(submodule) = pending.pop() {
            let (path, is_initialized) = (submodule.path, submodule.local_copy.is_some());
            let Some(source) =
                submodule.local_copy.filter(|copy| copy.has_commit(&submodule.commit))
            else {
                self.missing_submodules.push(MissingSubmodule { path, is_initialized });
                continue;
            };
            let work_tree =
                edits::resolve_inside_root(self.path(), &path).map_err(anyhow::Error::msg)?;
            let control =
                self.slot.get_state_path("submodules").join(Digest::from_value(&path).short());
            let mut checkout = Checkout::open(&source, control, work_tree, &submodule.commit)?;
            let restored = checkout.restore(&submodule.commit);
            scan.add_submodule(
                &path,
                restored.with_context(|| format!("cannot check out {path}"))?,
            );
            for mut nested in source.list_submodules(&submodule.commit)? {
                nested.path = format!("{path}/{}", nested.path);
                pending.push(nested);
            }
            self.submodules.push(SubmoduleCheckout { path, source, checkout });
        }
        Ok(scan)
    }

    /// Records the untracked files as artifacts of a check.
    fn adopt_check_artifacts(&mut self) -> Result<()> {
        let scan = self.scan_files()?;
        self.artifacts.record_files(self.root.path(), &scan, ArtifactProducer::Check)?;
        self.scan = scan.into();
        Ok(())
    }
}
