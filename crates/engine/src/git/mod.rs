//! The user's repository. libgit2 reads its history; the `git` executable writes to it.

pub mod base;
mod checkout;
pub mod command;
mod commits;
pub mod condense;
mod copy;
mod default_branch;
pub mod diff;
pub mod history;
mod merges;
pub mod patch;
mod patch_file;
pub mod refs;
pub mod remote;
mod submodules;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{ErrorCode, Oid, Repository, RepositoryInitOptions};
use itertools::Itertools;
use ledger_schema::{CommitId, TreeId};

pub use self::checkout::{FileStatus, StatusEntry};
use self::command::Git;
pub use self::default_branch::SETTINGS_FILE_NAME;
use crate::error::usage_error;

/// The directory that holds the private repository for specs outside git.
pub const PRIVATE_DIR: &str = ".review";

pub struct Repo {
    repository: Repository,
    pub git: Git,
}

/// A revision that the user named.
#[derive(Clone, Debug)]
pub struct ResolvedRef {
    /// The full ref name if there is one, or else the commit id.
    pub name: String,
    pub commit: CommitId,
}

impl Repo {
    /// Finds the repository that contains `directory`, or the private repository directly in it.
    pub fn discover(directory: &Path) -> Result<Option<Self>> {
        let private_dir = directory.join(PRIVATE_DIR);
        match Repository::discover(directory) {
            Ok(repository) => Self::from_repository(repository).map(Some),
            Err(error) if error.code() != ErrorCode::NotFound => Err(usage_error(
                format!(
                    "cannot open the repository at {}: {}",
                    directory.display(),
                    error.message()
                ),
                "Check that `git status` works in that directory",
            )),
            Err(_) if private_dir.join("HEAD").is_file() => {
                Self::from_repository(Repository::open(private_dir)?).map(Some)
            }
            Err(_) => Ok(None),
        }
    }

    /// Creates a private repository whose working tree is `directory`.
    pub fn create_private(directory: &Path) -> Result<Self> {
        let git_dir = directory.join(PRIVATE_DIR);
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false).initial_head("main")?;
        let repository = Repository::init_opts(&git_dir, &options)
            .with_context(|| format!("cannot create {}", git_dir.display()))?;
        let mut config = repository.config()?;
        config.set_bool("core.bare", false)?;
        config.set_str("core.worktree", "..")?;
        config.set_str("status.showUntrackedFiles", "no")?;
        fs::write(git_dir.join(".gitignore"), "*\n")?;
        Self::from_repository(Repository::open(git_dir)?)
    }

    /// Creates a regular repository in `directory`.
    pub fn create(directory: &Path) -> Result<Self> {
        Self::from_repository(Repository::init_opts(
            directory,
            RepositoryInitOptions::new().initial_head("main")?,
        )?)
    }

    fn from_repository(repository: Repository) -> Result<Self> {
        let root = repository.workdir().ok_or_else(|| {
            usage_error(
                "this repository has no working tree",
                "Run `review` in a checkout of the repository",
            )
        })?;
        let git = Git {
            git_dir: dunce::canonicalize(repository.path())?,
            work_tree: dunce::canonicalize(root)?,
            objects_directory: None,
            config_overrides: &[],
        };
        Ok(Self { repository, git })
    }

    pub fn root(&self) -> &Path {
        &self.git.work_tree
    }

    /// The git directory that all of the repository's worktrees share.
    pub fn common_dir(&self) -> PathBuf {
        self.repository.commondir().components().collect()
    }

    pub fn is_private(&self) -> bool {
        self.git.git_dir.ends_with(PRIVATE_DIR)
    }

    pub fn get_objects_directory(&self) -> PathBuf {
        self.common_dir().join("objects")
    }

    /// Lists the objects directory and its alternates.
    pub fn list_object_directories(&self) -> Vec<PathBuf> {
        /// The longest chain of alternates that git follows.
        const MAX_DEPTH: usize = 6;
        let read_alternates = |directory: &PathBuf| {
            let list = fs::read_to_string(directory.join("info/alternates")).unwrap_or_default();
            list.lines()
                .filter(|line| !line.is_empty())
                .map(|line| directory.join(line))
                .collect_vec()
        };
        let levels = std::iter::successors(Some(vec![self.get_objects_directory()]), |level| {
            Some(level.iter().flat_map(read_alternates).collect())
        });
        levels.take(MAX_DEPTH).flatten().collect()
    }

    /// Lists the roots of this checkout, the main checkout and each linked worktree.
    pub fn list_checkouts(&self) -> Vec<PathBuf> {
        let common_dir = self.common_dir();
        let main_root =
            common_dir.parent().filter(|_| common_dir.ends_with(".git")).map(Path::to_owned);
        let roots = [self.root().to_owned()]
            .into_iter()
            .chain(main_root)
            .chain(self.list_linked_worktrees().into_keys());
        roots.filter_map(|root| dunce::canonicalize(root).ok()).unique().collect()
    }

    /// Formats the subset of the user's git config that a project's tests need to create commits.
    pub fn format_identity_config(&self) -> String {
        let keys = [("user", "name"), ("user", "email"), ("init", "defaultBranch")];
        let format_entry = |(section, key)| {
            let value = self.get_config_path(&format!("{section}.{key}"))?;
            Some(format!("[{section}]\n{key} = {}\n", command::quote_config_value(&value)))
        };
        keys.into_iter().filter_map(format_entry).collect()
    }

    /// Maps each registered linked worktree's root to its git directory.
    pub fn list_linked_worktrees(&self) -> HashMap<PathBuf, PathBuf> {
        let git_dirs =
            fs::read_dir(self.common_dir().join("worktrees")).into_iter().flatten().flatten();
        let linked = git_dirs.filter_map(|git_dir| {
            let worktree = self.repository.find_worktree(git_dir.file_name().to_str()?).ok()?;
            Some((worktree.path().to_owned(), git_dir.path()))
        });
        linked.collect()
    }

    /// The name under which the user's actions are recorded.
    pub fn get_user_name(&self) -> String {
        let configured = self.repository.config().and_then(|config| config.get_string("user.name"));
        configured.ok().or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "unknown".into())
    }

    /// The commit that is checked out, or `None` on an unborn branch.
    pub fn head(&self) -> Result<Option<CommitId>> {
        match self.repository.head() {
            Ok(head) => Ok(Some(to_commit_id(head.peel_to_commit()?.id()))),
            Err(error) if error.code() == ErrorCode::UnbornBranch => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The branch that is checked out, or `None` if HEAD is detached.
    pub fn current_branch(&self) -> Option<String> {
        let head = self.repository.find_reference("HEAD").ok()?;
        Some(head.symbolic_target().ok()??.strip_prefix("refs/heads/")?.to_owned())
    }

    pub fn resolve_revision(&self, revision: &str) -> Option<ResolvedRef> {
        let (object, reference) = self.repository.revparse_ext(revision).ok()?;
        let commit = to_commit_id(object.peel_to_commit().ok()?.id());
        let name = reference.and_then(|reference| {
            let is_exact = reference.peel_to_commit().ok()?.id() == to_oid(&commit);
            Some(
                reference
                    .name()
                    .ok()
                    .filter(|name| is_exact && name.starts_with("refs/"))?
                    .to_owned(),
            )
        });
        Some(ResolvedRef { name: name.unwrap_or_else(|| commit.to_string()), commit })
    }

    /// Resolves a `revision` that the user named.
    pub fn require_commit(&self, revision: &str) -> Result<CommitId> {
        self.resolve_revision(revision).map(|resolved| resolved.commit).ok_or_else(|| {
            usage_error(
                format!("`{revision}` is not a commit in this repository"),
                "Check the name, or `git fetch` the commit",
            )
        })
    }

    pub fn find_branch_tip(&self, branch: &str) -> Option<CommitId> {
        self.resolve_revision(&format!("refs/heads/{branch}")).map(|resolved| resolved.commit)
    }

    /// Lists every commit in the reflog of `branch`, which survives a rename.
    pub fn list_past_tips(&self, branch: &str) -> Vec<CommitId> {
        let reflog = self.repository.reflog(&format!("refs/heads/{branch}"));
        reflog
            .iter()
            .flat_map(git2::Reflog::iter)
            .map(|entry| to_commit_id(entry.id_new()))
            .collect()
    }

    /// Lists every commit in the reflog of HEAD since the last checkout.
    pub fn list_detached_tips(&self) -> Vec<CommitId> {
        let reflog = self.repository.reflog("HEAD");
        let entries = reflog.iter().flat_map(git2::Reflog::iter).take_while_inclusive(|entry| {
            !entry.message_bytes().is_some_and(|message| message.starts_with(b"checkout:"))
        });
        entries.map(|entry| to_commit_id(entry.id_new())).collect()
    }

    pub fn find_merge_base(&self, left: &CommitId, right: &CommitId) -> Option<CommitId> {
        self.repository.merge_base(to_oid(left), to_oid(right)).ok().map(to_commit_id)
    }

    /// Whether `ancestor` is `commit`, or in its history.
    pub fn has_ancestor(&self, commit: &CommitId, ancestor: &CommitId) -> bool {
        commit == ancestor
            || self
                .repository
                .graph_descendant_of(to_oid(commit), to_oid(ancestor))
                .unwrap_or(false)
    }

    pub fn is_ignored(&self, path: &str) -> bool {
        self.repository.is_path_ignored(path).unwrap_or(false)
    }

    pub fn has_commit(&self, commit: &CommitId) -> bool {
        self.find_commit(commit).is_ok()
    }

    /// Reads the git config value `name` as a path, with `~` expanded.
    pub fn get_config_path(&self, name: &str) -> Option<PathBuf> {
        self.repository.config().ok()?.get_path(name).ok()
    }

    pub fn is_shallow(&self) -> bool {
        self.repository.is_shallow()
    }

    pub fn get_tree_id(&self, commit: &CommitId) -> Result<TreeId> {
        Ok(self.find_commit(commit)?.tree_id().to_string().parse()?)
    }

    pub fn get_first_parent(&self, commit: &CommitId) -> Result<Option<CommitId>> {
        Ok(self.find_commit(commit)?.parent_ids().next().map(to_commit_id))
    }

    fn find_commit(&self, id: &CommitId) -> Result<git2::Commit<'_>> {
        self.repository.find_commit(to_oid(id)).with_context(|| format!("cannot read commit {id}"))
    }
}

fn to_oid(commit: &CommitId) -> Oid {
    let is_sha1 = commit.as_str().len() == 40;
    let format = if is_sha1 { git2::ObjectFormat::Sha1 } else { git2::ObjectFormat::Sha256 };
    Oid::from_str_ext(commit.as_str(), format).expect("a commit id is hexadecimal")
}

fn to_commit_id(oid: Oid) -> CommitId {
    oid.to_string().parse().expect("an object id is hexadecimal")
}
