//! The numbered slots in which a repository's workspaces live. A lock marks a slot as in use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::Digest;

use crate::git::Repo;
use crate::os;
use crate::store::files;

/// The name of the work tree's directory. Agents keep files of their own beside it.
const WORK_TREE_NAME: &str = "review";
const POOLS_DIRECTORY: &str = "workspaces";
/// Where version 0.1.0 kept linked git worktrees.
const LEGACY_POOLS_DIRECTORY: &str = "worktrees";
const STATE_DIRECTORY: &str = ".state";
const LOCK_FILE: &str = "lock";
/// The file in the git directory that lists each path at which the repository had a pool.
const LOCATIONS_FILE: &str = "review/locations";

pub struct Slot {
    directory: PathBuf,
    pub work_tree: PathBuf,
    _lock: File,
}

impl Slot {
    /// Takes the first slot from `first_index` on that is not in use. Its work tree has at least
    /// `parent_levels` directories above it that belong to the slot.
    pub fn acquire(
        repo: &Repo,
        cache: &Path,
        first_index: usize,
        parent_levels: usize,
    ) -> Result<Self> {
        let acquire = || {
            record_location(repo)?;
            let pool = get_pool_path(&cache.join(POOLS_DIRECTORY), &repo.common_dir());
            for directory in
                (first_index + 1..=usize::MAX).map(|number| pool.join(number.to_string()))
            {
                os::create_private_directory(&directory)?;
                if let Some(lock) = files::try_lock(&directory.join(LOCK_FILE))? {
                    return Self::open(dunce::canonicalize(directory)?, lock, parent_levels);
                }
            }
            unreachable!("slot numbers outlast the disk")
        };
        acquire().with_context(|| {
            format!(
                "cannot create a workspace under {} (XDG_CACHE_HOME sets that path)",
                cache.display()
            )
        })
    }

    fn open(directory: PathBuf, lock: File, parent_levels: usize) -> Result<Self> {
        let mut work_tree = directory.clone();
        work_tree.extend(
            std::iter::repeat_n("_", parent_levels.saturating_sub(1)).chain([WORK_TREE_NAME]),
        );
        if !work_tree.exists() {
            // The state describes a work tree that is gone, or is at another depth.
            empty_slot(&directory)?;
        }
        Ok(Self { directory, work_tree, _lock: lock })
    }

    /// The path of one of the tool's own files for this slot.
    pub fn get_state_path(&self, name: &str) -> PathBuf {
        self.directory.join(STATE_DIRECTORY).join(name)
    }
}

/// Removes this repository's workspaces that are not in use, and returns how many there were.
pub fn clear(repo: &Repo, cache: &Path) -> Result<usize> {
    let Ok(cache) = dunce::canonicalize(cache) else { return Ok(0) };
    // A repository that has moved owns the pools of its old paths. A copy of one does not.
    let old_locations = read_locations(repo).into_iter().filter(|location| !location.exists());
    let mut removed_count = 0;
    for location in old_locations.chain([repo.common_dir()]) {
        for slot in list_slots(&get_pool_path(&cache.join(POOLS_DIRECTORY), &location)) {
            let was_in_use = slot.join(STATE_DIRECTORY).exists();
            removed_count += usize::from(empty_idle_slot(&slot)? && was_in_use);
        }
    }
    Ok(removed_count + clear_legacy_worktrees(repo, &cache.join(LEGACY_POOLS_DIRECTORY))?)
}

fn clear_legacy_worktrees(repo: &Repo, pools: &Path) -> Result<usize> {
    let mut removed_count = 0;
    for (work_tree, registration) in repo.list_linked_worktrees() {
        let Some(slot) = work_tree.parent().filter(|slot| slot.starts_with(pools)) else {
            continue;
        };
        let link = fs::read_to_string(work_tree.join(".git")).unwrap_or_default();
        let owner = dunce::canonicalize(work_tree.join(link.trim_prefix("gitdir: ").trim_end()));
        let is_own = link.is_empty()
            || owner.is_err()
            || owner.ok() == dunce::canonicalize(&registration).ok();
        if is_own && empty_idle_slot(slot)? {
            os::remove_path(&registration)?;
            removed_count += 1;
        }
    }
    Ok(removed_count)
}

/// Returns whether the slot was idle.
fn empty_idle_slot(slot: &Path) -> Result<bool> {
    let lock = files::try_lock(&slot.join(LOCK_FILE))?;
    lock.map(|_lock| empty_slot(slot)).transpose().map(|emptied| emptied.is_some())
}

/// The lock file stays, or two runs could each lock one of their own.
fn empty_slot(slot: &Path) -> Result<()> {
    let entries = fs::read_dir(slot)?.flatten().filter(|entry| entry.file_name() != LOCK_FILE);
    Ok(entries.map(|entry| entry.path()).try_for_each(|path| os::remove_path(&path))?)
}

fn list_slots(pool: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(pool).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn get_pool_path(pools: &Path, git_directory: &Path) -> PathBuf {
    pools.join(Digest::from_value(&git_directory.to_string_lossy()).short())
}

fn read_locations(repo: &Repo) -> Vec<PathBuf> {
    let text = fs::read_to_string(repo.common_dir().join(LOCATIONS_FILE)).unwrap_or_default();
    text.lines().map(PathBuf::from).collect()
}

fn record_location(repo: &Repo) -> Result<()> {
    let (mut locations, path) = (read_locations(repo), repo.common_dir().join(LOCATIONS_FILE));
    if !locations.contains(&repo.common_dir()) {
        locations.push(repo.common_dir());
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, locations.iter().map(|location| location.display()).join("\n"))?;
    }
    Ok(())
}
