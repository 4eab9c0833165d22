//! Finds the default branches, and decides which of them may supply a change's settings.

use itertools::{Itertools, chain};

use super::{Repo, ResolvedRef};

/// The name of the settings file, at the root of a branch.
pub const SETTINGS_FILE_NAME: &str = "review.toml";

/// The name of the local or remote-tracking branch `ref_name`, without its remote. Returns `None`
/// for a tag or a commit id.
pub(super) fn parse_branch_name(ref_name: &str) -> Option<&str> {
    let parse_remote_branch = || Some(ref_name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
    ref_name.strip_prefix("refs/heads/").or_else(parse_remote_branch)
}

impl Repo {
    /// Finds the branch that changes are merged into.
    pub fn find_default_branch(&self) -> Option<ResolvedRef> {
        self.list_trusted_default_branches().into_iter().next()
    }

    /// Whether `branch` has the settings of `other`, or `other` has none.
    pub(super) fn keeps_settings_of(&self, branch: &ResolvedRef, other: &ResolvedRef) -> bool {
        self.find_settings_id(other).is_none_or(|id| self.find_settings_id(branch) == Some(id))
    }

    fn find_settings_id(&self, branch: &ResolvedRef) -> Option<git2::Oid> {
        Some(self.find_tree_entry(&branch.commit, SETTINGS_FILE_NAME.as_ref())?.id())
    }

    /// Lists the trusted remote's default branch and the one that the local default branch tracks
    /// there, or else the local default branch.
    pub(super) fn list_trusted_default_branches(&self) -> Vec<ResolvedRef> {
        let local_default = self.find_conventional_default("refs/heads");
        let remote_defaults = self.find_trusted_remote().into_iter().flat_map(|remote| {
            let prefix = format!("refs/remotes/{remote}/");
            let tracked = local_default.as_ref().and_then(|local| self.find_remote_upstream(local));
            let tracked = tracked.filter(|branch| branch.name.starts_with(&prefix));
            self.find_remote_default_branch(&remote).into_iter().chain(tracked)
        });
        let defaults = remote_defaults.unique_by(|branch| branch.name.clone()).collect_vec();
        if defaults.is_empty() { Vec::from_iter(local_default) } else { defaults }
    }

    /// Lists every remote's HEAD, and its branch with a conventional default name, because a
    /// fetch does not update HEAD after a rename.
    pub(super) fn list_remote_default_branches(&self) -> Vec<ResolvedRef> {
        let find_defaults = |remote: String| {
            let conventional = self.find_conventional_default(&format!("refs/remotes/{remote}"));
            [self.find_remote_default_branch(&remote), conventional]
        };
        self.list_remotes().into_iter().flat_map(find_defaults).flatten().collect()
    }

    /// Finds the one remote that changes are merged into. Any other may be a fork, to whose default
    /// branch an author can push the commits under review.
    pub(super) fn find_trusted_remote(&self) -> Option<String> {
        let has_settings = |remote| {
            Some(self.find_settings_id(&self.find_remote_default_branch(remote)?).is_some())
        };
        // A fork that alone has settings is a project of its own.
        let is_fork = has_settings("upstream")
            .is_some_and(|has_own| has_own || has_settings("origin") != Some(true));
        let tracked_remote = (self.find_conventional_default("refs/heads"))
            .and_then(|local| self.repository.branch_upstream_remote(&local.name).ok())
            .map(|name| String::from_utf8_lossy(&name).into_owned());
        let has_branches = |remote: &String| {
            let references = self.repository.references_glob(&format!("refs/remotes/{remote}/*"));
            references.is_ok_and(|mut references| references.next().is_some())
        };
        let conventional = is_fork.then_some("upstream").into_iter().chain(["origin"]);
        chain(conventional.map(String::from), tracked_remote)
            .find(has_branches)
            .or_else(|| self.list_remotes().into_iter().filter(has_branches).exactly_one().ok())
    }

    /// Finds the branch that the local `branch` tracks.
    pub(super) fn find_upstream(&self, branch: &str) -> Option<ResolvedRef> {
        let name = self.repository.branch_upstream_name(&format!("refs/heads/{branch}")).ok()?;
        self.resolve_revision(str::from_utf8(&name).ok()?)
    }

    /// Finds the remote branch that `reference` tracks, if `reference` is a local branch.
    pub(super) fn find_remote_upstream(&self, reference: &ResolvedRef) -> Option<ResolvedRef> {
        self.find_upstream(reference.name.strip_prefix("refs/heads/")?)
            .filter(|upstream| upstream.name.starts_with("refs/remotes/"))
    }

    /// Whether `upstream` is the remote copy of the local `branch`: it has the same name, or a
    /// commit that was made on `branch` was pushed to it.
    pub(super) fn is_remote_copy(&self, upstream: &ResolvedRef, branch: &str) -> bool {
        let mut own_tips = self.list_past_tips(branch);
        // The oldest entry is the commit that `branch` was created from.
        own_tips.pop();
        let reflog = self.repository.reflog(&upstream.name);
        parse_branch_name(&upstream.name) == Some(branch)
            || reflog.iter().flat_map(git2::Reflog::iter).any(|entry| {
                entry.message_bytes() == Some(b"update by push")
                    && own_tips.contains(&super::to_commit_id(entry.id_new()))
            })
    }

    fn list_remotes(&self) -> Vec<String> {
        let remotes = self.repository.remotes();
        let names = remotes.iter().flat_map(git2::string_array::StringArray::iter_bytes);
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    fn find_remote_default_branch(&self, remote: &str) -> Option<ResolvedRef> {
        let prefix = format!("refs/remotes/{remote}");
        self.resolve_revision(&format!("{prefix}/HEAD"))
            .or_else(|| self.find_conventional_default(&prefix))
    }

    /// Finds the first branch under the ref `prefix` that has a conventional default name.
    fn find_conventional_default(&self, prefix: &str) -> Option<ResolvedRef> {
        let configured =
            self.repository.config().and_then(|config| config.get_string("init.defaultBranch"));
        let mut names =
            ["main", "master"].into_iter().chain(configured.as_deref().ok()).chain(["trunk"]);
        names.find_map(|name| self.resolve_revision(&format!("{prefix}/{name}")))
    }
}
