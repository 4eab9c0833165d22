//! One repository's files in a workspace: the project's own, or a submodule's.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::CommitId;

use super::git_directory;
use super::scan::Scan;
use crate::git::command::Git;
use crate::git::{Repo, ResolvedRef};

/// The user's settings may make their own checkout partial or lazy. This one is whole and exact,
/// and is written on every core.
const OVERRIDES: &[&str] = &[
    "checkout.workers=0",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.logAllRefUpdates=false",
    "index.sparse=false",
    "submodule.recurse=false",
];

pub struct Checkout {
    pub git: Git,
    pub commit: CommitId,
    /// Files that git calls modified as soon as it has written them, with their bytes. That
    /// happens when a commit disagrees with its own line-ending attributes.
    eol_mismatched: HashMap<String, Vec<u8>>,
}

impl Checkout {
    /// Prepares `work_tree` for commits of `source`, and writes none of its files yet.
    pub fn open(
        source: &Repo,
        control_directory: PathBuf,
        work_tree: PathBuf,
        commit: &CommitId,
    ) -> Result<Self> {
        fs::create_dir_all(&work_tree)?;
        git_directory::write_control_directory(&control_directory, source, commit)?;
        let objects = Some(source.get_objects_directory());
        let git = Git {
            git_dir: control_directory,
            work_tree,
            objects_directory: objects,
            config_overrides: OVERRIDES,
        };
        Ok(Self { git, commit: commit.clone(), eol_mismatched: HashMap::new() })
    }

    pub fn path(&self) -> &Path {
        &self.git.work_tree
    }

    /// Makes every tracked file as it is in `commit`, and returns a scan of the result.
    pub fn restore(&mut self, commit: &CommitId) -> Result<Scan> {
        self.set_head(commit)?;
        let flags = ["--quiet", "--force", "--detach", commit.as_str()];
        self.git.command("checkout").args(flags).run()?;
        let mut scan = Scan::read(&self.git, true)?;
        let mismatched = scan.modified.drain(..).map(|path| (self.read_file(&path), path));
        self.eol_mismatched = mismatched.map(|(bytes, path)| (path, bytes)).collect();
        Ok(scan)
    }

    /// Moves HEAD to `commit`, whose tree the index and the files already hold or will be given.
    pub fn set_head(&mut self, commit: &CommitId) -> Result<()> {
        self.commit = commit.clone();
        Ok(git_directory::write_head(&self.git.git_dir, commit)?)
    }

    pub fn scan(&self, refreshes_index: bool) -> Result<Scan> {
        self.undo_sparse_checkout()?;
        let mut scan = Scan::read(&self.git, refreshes_index)?;
        let is_mismatch = |path: &String| {
            self.eol_mismatched.get(path).is_some_and(|bytes| *bytes == self.read_file(path))
        };
        scan.modified.retain(|path| !is_mismatch(path));
        Ok(scan)
    }

    /// A file that `git sparse-checkout` removed is hidden, and not deleted.
    fn undo_sparse_checkout(&self) -> Result<()> {
        let directory = self.path().join(".git");
        if directory.join("info/sparse-checkout").exists() {
            let mut skipped = self.git.list_skipped_files(&directory.join("index"))?;
            skipped.retain(|path| !self.path().join(path).exists());
            self.git
                .command("checkout-index")
                .args(["--quiet"])
                .stdin_paths(&skipped)
                .allow_exit_code(1)
                .run()?;
        }
        Ok(())
    }

    /// Gives the next agent or command a `.git` that holds nothing of the previous one's.
    pub fn reset_git_state(
        &self,
        source: &Repo,
        head: &CommitId,
        refs: &[ResolvedRef],
    ) -> Result<()> {
        let index = self.git.git_dir.join("index");
        git_directory::write_disposable_directory(self.path(), source, &index, head, refs)?;
        if source
            .read_text(&self.commit, ".gitattributes")?
            .is_some_and(|text| text.contains("filter="))
        {
            // Without the user's filters, git would report every filtered file as modified.
            let filtered = self.git.list_filtered_files()?;
            let update = self.git.command("update-index").args(["--assume-unchanged"]);
            update.stdin_paths(&filtered).index_file(&self.path().join(".git/index")).run()?;
        }
        Ok(())
    }

    fn read_file(&self, path: &str) -> Vec<u8> {
        fs::read(self.path().join(path)).unwrap_or_default()
    }
}
