//! What a run is doing now, in a file that other processes can read.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::{Role, Usage};
use serde::{Deserialize, Serialize};

use super::{files, get_evidence_directory};

const FILE_NAME: &str = "activity.json";
/// Only a live run holds this lock, so the file that a killed run leaves is ignored.
const LOCK_FILE_NAME: &str = "activity.lock";

/// Its fields are part of the `--json` output.
#[derive(Serialize, Deserialize)]
pub struct RunActivity {
    pub started: Timestamp,
    pub calls: Vec<CallActivity>,
    /// What the run does outside a call, such as a check.
    pub step: Option<String>,
    /// The usage of the run so far.
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
pub struct CallActivity {
    pub number: usize,
    pub round: usize,
    pub role: Role,
    pub agent: String,
    pub started: Timestamp,
    /// The agent's latest tool call.
    pub tool: Option<String>,
}

/// Publishes a run's activity until it is dropped.
pub struct ActivityWriter {
    path: PathBuf,
    _lock: File,
}

impl ActivityWriter {
    /// The caller must hold the lock of the ledger at `ledger_path`.
    pub fn open(ledger_path: &Path) -> Result<Self> {
        let directory = get_evidence_directory(ledger_path);
        let path = directory.join(FILE_NAME);
        fs::remove_file(&path).ok();
        Ok(Self { path, _lock: files::lock(&directory.join(LOCK_FILE_NAME))? })
    }

    /// Replaces the file atomically. It need not survive a crash, so it is not synced.
    pub fn write(&self, activity: &RunActivity) -> Result<()> {
        let temporary_path = self.path.with_added_extension("tmp");
        fs::write(&temporary_path, serde_json::to_vec(activity)?)?;
        Ok(fs::rename(temporary_path, &self.path)?)
    }
}

impl Drop for ActivityWriter {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The activity of the run that is using the ledger at `ledger_path`, if there is one.
pub fn read_activity(ledger_path: &Path) -> Option<RunActivity> {
    let directory = get_evidence_directory(ledger_path);
    let activity = files::read_json(&directory.join(FILE_NAME)).ok()??;
    let lock_result = File::open(directory.join(LOCK_FILE_NAME)).ok()?.try_lock_shared();
    matches!(lock_result, Err(TryLockError::WouldBlock)).then_some(activity)
}
