//! Agents' files: a workspace for an agent with its own file tools, or else an in-memory overlay.

use std::collections::btree_map::Entry;
use std::fs;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Participant, TreeId};
use review_core::verdict::authors;

use super::Engine;
use super::paths::PathResolver;
use crate::prompt::{BASE_FILES_DIRECTORY, reply};
use crate::workspace::edits::{self, Overlay};
use crate::workspace::pool::Slot;
use crate::workspace::{self, VisibleHistory, Workspace};

/// The files as an agent left them after a call.
#[derive(Clone, Copy)]
pub enum AgentFiles<'a> {
    Disk(&'a Workspace),
    Memory(&'a Overlay<'a>),
}

impl AgentFiles<'_> {
    /// Applies the edits in `reply` to an overlay, or validates the edits already in a workspace.
    /// The error is the reason why the edits are rejected.
    pub fn accept_edits(self, reply: &str) -> Result<(), String> {
        match self {
            Self::Disk(workspace) => workspace.find_invalid_edit().map_or(Ok(()), Err),
            Self::Memory(overlay) => overlay.apply_reply_edits(reply::parse_edits(reply)?),
        }
    }

    pub fn capture_tree(self) -> Result<TreeId> {
        match self {
            Self::Disk(workspace) => workspace.capture(),
            Self::Memory(overlay) => overlay.write_tree(),
        }
    }

    /// The files that a reviewer modified. With an overlay, a reviewer has no edit tool.
    pub fn list_modified_files(self) -> Result<Vec<String>> {
        match self {
            Self::Disk(workspace) => workspace.list_modified_files(),
            Self::Memory(_) => Ok(Vec::new()),
        }
    }
}

impl Engine<'_> {
    /// The files of `agent` at `workspace_index`. `None` if no call has created them.
    pub(super) fn get_agent_files(
        &self,
        workspace_index: usize,
        agent: &Participant,
    ) -> Option<AgentFiles<'_>> {
        if self.config.agents.get_agent(agent).agent().has_filesystem_access() {
            self.workspaces.get(&workspace_index).map(AgentFiles::Disk)
        } else {
            self.overlays.get(&workspace_index).map(|overlay| AgentFiles::Memory(overlay))
        }
    }

    /// Resets the workspace at `workspace_index` to exactly the files of `commit`, with `head` as
    /// its HEAD. The workspace is created on first use.
    pub(super) fn prepare_workspace(
        &mut self,
        workspace_index: usize,
        commit: &CommitId,
        head: &CommitId,
    ) -> Result<&mut Workspace> {
        let repo = self.repo;
        let workspace = match self.workspaces.entry(workspace_index) {
            Entry::Vacant(entry) => {
                let parent_levels =
                    workspace::count_parent_levels(self.config.sandbox.list_paths());
                let slot = Slot::acquire(
                    repo,
                    &self.config.cache_directory,
                    workspace_index,
                    parent_levels,
                )?;
                entry.insert(Workspace::open(repo, slot, commit)?)
            }
            Entry::Occupied(entry) => {
                let workspace = entry.into_mut();
                workspace.reset(repo, commit)?;
                workspace
            }
        };
        // Version tools read tags, and incremental linters compare with the base.
        let refs = self.workspace_refs.get_or_init(|| {
            let base = self.ledger.subject.base().filter(|name| name.starts_with("refs/"));
            let refs = repo.list_refs("refs/tags/*").unwrap_or_default().into_iter();
            refs.chain(base.and_then(|name| repo.resolve_revision(name)))
                .unique_by(|reference| reference.name.clone())
                .collect()
        });
        workspace.reset_git_state(repo, &VisibleHistory { head, refs })?;
        Ok(workspace)
    }

    /// Copies the merge-base's version of each of `paths` into the workspace at `workspace_index`,
    /// for a reviewer whose tools cannot run git.
    pub(super) fn write_base_files(&self, workspace_index: usize, paths: &[String]) -> Result<()> {
        let Some(merge_base) = &self.ledger.tip().merge_base else { return Ok(()) };
        let directory = self.workspaces[&workspace_index].path().join(BASE_FILES_DIRECTORY);
        let path_resolver = PathResolver::new(self.repo, &self.ledger);
        for path in paths.iter().map(|path| path_resolver.get_old_path(path)) {
            if let Ok(relative_path) = edits::normalize_relative_path(path)
                && let Some(file) = self.repo.read_file(merge_base, path)?
            {
                let target = directory.join(relative_path);
                fs::create_dir_all(target.parent().unwrap_or(&directory))?;
                fs::write(target, file.bytes)?;
            }
        }
        Ok(())
    }

    /// The current revision without the messages of fix commits, which a certifier must not read.
    pub(super) fn squash_fix_commits(&self) -> Result<CommitId> {
        let tip = self.ledger.tip();
        let start = tip.merge_base.as_ref().unwrap_or(&self.ledger.revisions[0].commit);
        if !self.repo.has_commit(start) {
            return Ok(tip.commit.clone());
        }
        self.repo.squash_marked_commits(start, &tip.commit, authors::IMPLEMENTER_TRAILER)
    }
}
