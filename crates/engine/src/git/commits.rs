//! Creates commits, protects them from garbage collection, and recognizes them after a rebase.

use std::collections::HashSet;

use anyhow::Result;
use git2::{FileMode, Oid};
use itertools::Itertools;
use ledger_schema::{CommitId, TreeId};
use review_core::convergence::commit_message::CommitStyle;
use review_core::verdict::authors::IMPLEMENTER_TRAILER;

use super::{Repo, to_commit_id, to_oid};

/// The maximum number of commits that are searched for a rewritten fix.
const MAX_SEARCHED_COMMITS: usize = 2000;
/// The maximum number of commits that are searched for the user's own.
const MAX_STYLE_SEARCH_DEPTH: usize = 200;
/// The number of the user's latest commits from which the style is inferred.
const STYLE_SAMPLE_SIZE: usize = 10;

impl Repo {
    /// Commits `tree`, signed if `commit.gpgSign` is set, and retains the commit.
    pub fn create_commit(
        &self,
        tree: &TreeId,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Result<CommitId> {
        self.commit_tree(tree, parent, message, self.is_signing_enabled()?)
    }

    /// Returns a signed copy of the unsigned `commit` if `commit.gpgSign` is set, or else `commit`.
    pub fn sign_commit_if_enabled(&self, commit: &CommitId) -> Result<CommitId> {
        if !self.is_signing_enabled()? {
            return Ok(commit.clone());
        }
        let message = self.read_message(commit)?;
        let parents: Vec<_> = self.find_commit(commit)?.parent_ids().map(to_commit_id).collect();
        self.commit_tree(&self.get_tree_id(commit)?, &parents, &message, true)
    }

    pub fn read_message(&self, commit: &CommitId) -> Result<String> {
        Ok(String::from_utf8_lossy(self.find_commit(commit)?.message_bytes()).into_owned())
    }

    fn is_signing_enabled(&self) -> Result<bool> {
        let setting =
            self.git.command("config").args(["--type=bool", "--default=false", "commit.gpgSign"]);
        Ok(setting.read_text()? == "true")
    }

    /// Commits `tree` as a backup. The commit is never signed, so a signing error cannot lose it.
    pub fn create_unsigned_commit(
        &self,
        tree: &TreeId,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Result<CommitId> {
        self.commit_tree(tree, parent, message, false)
    }

    /// Creates an unsigned commit of `tree`, with the first parent and the message of `commit`.
    pub fn amend_commit(&self, commit: &CommitId, tree: &TreeId) -> Result<CommitId> {
        let message = self.read_message(commit)?;
        self.create_unsigned_commit(tree, self.get_first_parent(commit)?.as_ref(), &message)
    }

    pub(super) fn commit_tree<'a>(
        &self,
        tree: &TreeId,
        parents: impl IntoIterator<Item = &'a CommitId>,
        message: &str,
        sign: bool,
    ) -> Result<CommitId> {
        let mut command = (self.git.command("commit-tree"))
            .args([tree.as_str(), "-m", message, if sign { "-S" } else { "--no-gpg-sign" }])
            .args(parents.into_iter().flat_map(|parent| ["-p", parent.as_str()]));
        for role in ["AUTHOR", "COMMITTER"] {
            if self.git.command("var").args([format!("GIT_{role}_IDENT")]).run().is_err() {
                command = command
                    .env(&format!("GIT_{role}_NAME"), "review")
                    .env(&format!("GIT_{role}_EMAIL"), "review@localhost");
            }
        }
        let commit = command.read_text()?.parse()?;
        self.retain_commit(&commit)?;
        Ok(commit)
    }

    /// Writes the tree of `base` with `files` replaced, or deleted where the content is `None`.
    pub fn write_tree_with_files<'a>(
        &self,
        base: &CommitId,
        files: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
        modes_from: &CommitId,
    ) -> Result<TreeId> {
        let mut update = git2::build::TreeUpdateBuilder::new();
        let modes = self.find_commit(modes_from)?.tree()?;
        for (path, bytes) in files {
            let is_executable = modes
                .get_path(path.as_ref())
                .is_ok_and(|entry| entry.filemode() == i32::from(FileMode::BlobExecutable));
            let mode = if is_executable { FileMode::BlobExecutable } else { FileMode::Blob };
            match bytes {
                Some(bytes) => update.upsert(path, self.repository.blob(bytes)?, mode)?,
                None => update.remove(path)?,
            };
        }
        Ok(update
            .create_updated(&self.repository, &self.find_commit(base)?.tree()?)?
            .to_string()
            .parse()?)
    }

    /// Protects `commit` from garbage collection with a ref under `refs/review/keep/`.
    pub fn retain_commit(&self, commit: &CommitId) -> Result<()> {
        let name = format!("refs/review/keep/{commit}");
        if self.repository.refname_to_id(&name).ok() != Some(to_oid(commit)) {
            // A killed run can leave a stale lock file. Any live holder writes the same value.
            std::fs::remove_file(self.common_dir().join(format!("{name}.lock"))).ok();
            self.repository.reference(&name, to_oid(commit), true, "review")?;
        }
        Ok(())
    }

    /// Applies `commit` on top of `onto`, as an unsigned commit. Returns `None` if `commit`
    /// conflicts, is a merge, or is already applied.
    pub fn cherry_pick(&self, commit: &CommitId, onto: &CommitId) -> Result<Option<CommitId>> {
        let (original, parent) = (self.find_commit(commit)?, self.find_commit(onto)?);
        if original.parent_count() > 1 {
            return Ok(None);
        }
        let mut merged = self.repository.cherrypick_commit(&original, &parent, 0, None)?;
        if merged.has_conflicts() {
            return Ok(None);
        }
        let tree = merged.write_tree_to(&self.repository)?;
        if tree == parent.tree_id() {
            return Ok(None);
        }
        let message = String::from_utf8_lossy(original.message_bytes());
        self.create_unsigned_commit(&tree.to_string().parse()?, Some(onto), &message).map(Some)
    }

    /// The tree of `onto` after each of `commits` is reverted in order. The inner error is the first
    /// commit that conflicts or is a merge.
    pub fn revert_commits<'a>(
        &self,
        commits: &[&'a CommitId],
        onto: &CommitId,
    ) -> Result<Result<TreeId, &'a CommitId>> {
        let mut tree = self.find_commit(onto)?.tree()?;
        for &id in commits {
            let commit = self.find_commit(id)?;
            let Ok(parent) = commit.parents().exactly_one() else { return Ok(Err(id)) };
            let mut merged =
                self.repository.merge_trees(&commit.tree()?, &tree, &parent.tree()?, None)?;
            if merged.has_conflicts() {
                return Ok(Err(id));
            }
            tree = self.repository.find_tree(merged.write_tree_to(&self.repository)?)?;
        }
        Ok(Ok(tree.id().to_string().parse()?))
    }

    /// Returns the `commits` that are not in the history of `tip`, by commit id or by patch id.
    pub fn find_missing_commits<'a>(
        &self,
        tip: &CommitId,
        commits: HashSet<&'a CommitId>,
    ) -> Result<HashSet<&'a CommitId>> {
        let absent: Vec<_> =
            commits.into_iter().filter(|commit| !self.has_ancestor(tip, commit)).collect();
        let Some(first) = absent.first() else { return Ok(HashSet::new()) };
        let mut walk = self.repository.revwalk()?;
        walk.push(to_oid(tip))?;
        let fork_point = absent.iter().try_fold((*first).clone(), |fork_point, commit| {
            self.find_merge_base(&fork_point, commit)
        });
        if let Some(fork_point) =
            fork_point.and_then(|fork_point| self.find_merge_base(&fork_point, tip))
        {
            walk.hide(to_oid(&fork_point))?;
        }
        let patch_ids: HashSet<_> = walk
            .take(MAX_SEARCHED_COMMITS)
            .filter_map(|id| self.compute_patch_id(&to_commit_id(id.ok()?)))
            .collect();
        let is_missing = |commit: &&CommitId| {
            self.compute_patch_id(commit).is_none_or(|id| !patch_ids.contains(&id))
        };
        Ok(absent.into_iter().filter(is_missing).collect())
    }

    /// Lists the commits that are reachable from `to` but not from `from`, newest first.
    pub fn list_commits(&self, from: &CommitId, to: &CommitId) -> Result<Vec<CommitId>> {
        self.list_commits_excluding([to], [from])
    }

    /// Lists the commits that are reachable from `tips` but from none of `excluded`.
    pub fn list_commits_excluding<'a>(
        &self,
        tips: impl IntoIterator<Item = &'a CommitId>,
        excluded: impl IntoIterator<Item = &'a CommitId>,
    ) -> Result<Vec<CommitId>> {
        let mut walk = self.repository.revwalk()?;
        tips.into_iter().try_for_each(|tip| walk.push(to_oid(tip)))?;
        excluded.into_iter().try_for_each(|tip| walk.hide(to_oid(tip)))?;
        Ok(walk.map_ok(to_commit_id).try_collect()?)
    }

    /// Creates a commit with the tree of `tip`, whose history after `from` has no message that
    /// contains `marker`. No ref retains the commit.
    pub fn squash_marked_commits(
        &self,
        from: &CommitId,
        tip: &CommitId,
        marker: &str,
    ) -> Result<CommitId> {
        let is_marked =
            |id: &&CommitId| self.read_message(id).is_ok_and(|message| message.contains(marker));
        let commits = self.list_commits(from, tip)?;
        let marked_commits = commits.iter().filter(is_marked).cloned();
        let Some(oldest) = marked_commits
            .reduce(|left, right| self.find_merge_base(&left, &right).unwrap_or(right))
        else {
            return Ok(tip.clone());
        };
        let (tip, parent) = (self.find_commit(tip)?, self.find_commit(&oldest)?.parents().next());
        let author = git2::Signature::new("review", "review@localhost", &tip.time())?;
        let parents = Vec::from_iter(&parent);
        Ok(to_commit_id(self.repository.commit(
            None,
            &author,
            &author,
            "Work under review",
            &tip.tree()?,
            &parents,
        )?))
    }

    /// Lists the trailers of each commit in `from..to` that `filter` accepts.
    pub fn list_trailers(
        &self,
        from: &CommitId,
        to: &CommitId,
        filter: impl Fn(&CommitId) -> bool,
    ) -> Result<Vec<(String, String)>> {
        let mut trailers = Vec::new();
        for commit in self.list_commits(from, to)?.into_iter().filter(filter) {
            // Squashing leaves trailers in the middle of a message, where git does not parse them.
            let message = self.read_message(&commit)?;
            let pairs = message.lines().filter_map(|line| line.split_once(':'));
            trailers
                .extend(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())));
        }
        Ok(trailers)
    }

    /// The style of the commits that the current user wrote in the first-parent history of `tip`.
    pub fn infer_commit_style(&self, tip: &CommitId) -> Result<CommitStyle> {
        // This fails if the user has configured no identity.
        let identity = self.git.command("var").args(["GIT_COMMITTER_IDENT"]).read_text();
        let identity = identity.unwrap_or_default();
        let parse_identity = || identity.split_once('>')?.0.split_once(" <");
        let Some((name, email)) = parse_identity() else { return Ok(CommitStyle::default()) };
        let history =
            std::iter::successors(Some(self.find_commit(tip)?), |commit| commit.parent(0).ok());
        let messages = history
            .take(MAX_STYLE_SEARCH_DEPTH)
            .filter(|commit| commit.parent_count() < 2)
            .filter(|commit| commit.author().email_bytes().eq_ignore_ascii_case(email.as_bytes()))
            .map(|commit| String::from_utf8_lossy(commit.message_bytes()).into_owned())
            .filter(|message| !message.contains(IMPLEMENTER_TRAILER));
        Ok(CommitStyle::infer(&Vec::from_iter(messages.take(STYLE_SAMPLE_SIZE)), name, email))
    }

    fn compute_patch_id(&self, commit: &CommitId) -> Option<Oid> {
        let parent = self.get_first_parent(commit).ok()?;
        self.diff_trees(parent.as_ref(), commit).ok()?.patchid(None).ok()
    }
}
