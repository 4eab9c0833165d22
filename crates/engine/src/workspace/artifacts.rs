//! Tracks the untracked files that `setup` and checks created. Only these persist between steps.
//!
//! Each file's size and modification time are recorded, so a file that an agent adds or modifies in
//! `node_modules` is detected, and cannot make a check pass.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use ledger_schema::Digest;
use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::os;

#[derive(Default, Serialize, Deserialize)]
pub struct BuildArtifacts {
    #[serde(skip)]
    state_path: PathBuf,
    /// The digest of the inputs of the `setup` that created these files; `None` if it must rerun.
    #[serde(rename = "setup")]
    pub setup_digest: Option<Digest>,
    /// Whether `setup` built or copied the project's own sources.
    pub setup_reads_sources: bool,
    /// The digest of the commit's files when a check last ran.
    #[serde(rename = "checked_files")]
    pub checked_files_digest: Option<Digest>,
    files: BTreeMap<String, (ArtifactProducer, FileFingerprint)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArtifactProducer {
    Setup,
    Check,
}

/// A file's size and modification time.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct FileFingerprint(u64, SystemTime);

impl BuildArtifacts {
    /// If the file at `state_path` is missing or truncated, no artifact is trusted and `setup`
    /// reruns.
    pub fn load(state_path: PathBuf) -> Self {
        let stored = fs::read(&state_path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { state_path, ..stored.unwrap_or_default() }
    }

    pub fn contains(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn list_paths(&self, producer: ArtifactProducer) -> impl Iterator<Item = &str> {
        self.files
            .iter()
            .filter(move |(_, (file_producer, _))| *file_producer == producer)
            .map(|(path, _)| path.as_str())
    }

    /// Deletes each of `untracked_paths` that is not recorded, or differs from its fingerprint.
    pub fn remove_unrecorded_files(
        &mut self,
        root: &Path,
        untracked_paths: Vec<String>,
    ) -> Result<()> {
        let mut intact_paths = HashSet::new();
        for path in untracked_paths {
            let current = read_fingerprint(&root.join(&path));
            if self.files.get(&path).is_some_and(|(_, recorded)| Some(recorded) == current.as_ref())
            {
                intact_paths.insert(path);
            } else {
                remove_with_empty_parents(root, &path)?;
            }
        }
        let previous_count = self.files.len();
        for (_, (producer, _)) in self.files.extract_if(.., |path, _| !intact_paths.contains(path))
        {
            self.setup_digest.take_if(|_| producer == ArtifactProducer::Setup);
        }
        if self.files.len() == previous_count { Ok(()) } else { self.save() }
    }

    /// Records the untracked files in `scan` as created by `producer`. A check's new files are
    /// deleted unless git ignores them.
    pub fn record_files(
        &mut self,
        root: &Path,
        scan: &Scan,
        producer: ArtifactProducer,
    ) -> Result<()> {
        if producer == ArtifactProducer::Check {
            for path in scan.new.iter().filter(|path| !self.contains(path)) {
                remove_with_empty_parents(root, path)?;
            }
        }
        let files = scan.new.iter().chain(&scan.ignored).cloned().filter_map(|path| {
            let producer =
                self.files.get(&path).map_or(producer, |(original_producer, _)| *original_producer);
            read_fingerprint(&root.join(&path)).map(|fingerprint| (path, (producer, fingerprint)))
        });
        self.files = files.collect();
        self.save()
    }

    pub fn save(&self) -> Result<()> {
        fs::write(&self.state_path, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", self.state_path.display()))
    }
}

fn read_fingerprint(path: &Path) -> Option<FileFingerprint> {
    let metadata = path.symlink_metadata().ok()?;
    Some(FileFingerprint(metadata.len(), metadata.modified().ok()?.max(SystemTime::UNIX_EPOCH)))
}

/// Deletes the file or directory at `relative_path`, then each parent that becomes empty.
pub fn remove_with_empty_parents(root: &Path, relative_path: &str) -> Result<()> {
    let path = root.join(relative_path);
    // A command may have replaced an ancestor directory with a symbolic link to the user's files.
    if path.ancestors().skip(1).take_while(|&parent| parent != root).any(Path::is_symlink) {
        return Ok(());
    }
    os::remove_path(&path)?;
    let mut parents = path.ancestors().skip(1).take_while(|&parent| parent != root);
    parents.try_for_each(fs::remove_dir).ok();
    Ok(())
}
