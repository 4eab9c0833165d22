//! Ledger storage: locking, atomic writes, and the evidence directory.

pub mod activity;
pub mod catalog;
pub mod file_time;
pub mod files;
pub mod image;
mod index;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{Ledger, ReadError};
use review_core::text;

use crate::error::{failure_error, usage_error};
use crate::secrets;

/// Ten thousand findings take about a twentieth of this.
const MAX_LEDGER_MIB: u64 = 256;

/// Exclusive write access to one ledger. The OS releases the lock when the process exits for any
/// reason.
pub struct Store {
    path: PathBuf,
    _lock: File,
}

impl Store {
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = files::lock_with_timeout(&get_evidence_directory(path).join("lock"))?
            .ok_or_else(|| {
                usage_error(
                    format!("another run is using the ledger {}", path.display()),
                    "Wait for that run to end; `review status` shows its progress",
                )
            })?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Writes `ledger` atomically, so that neither a reader nor a crash can observe a partial file.
    pub fn save(&self, ledger: &Ledger) -> Result<()> {
        let write = || {
            index::add_ledger(&self.path, ledger)?;
            let temporary_path = get_evidence_directory(&self.path).join("ledger.tmp");
            files::write_atomically(&self.path, &temporary_path, ledger.to_yaml().as_bytes())
        };
        write().with_context(|| format!("cannot save the ledger {}", self.path.display()))
    }

    /// Initializes this ledger as a copy of `parent`, with its evidence but not its undelivered
    /// branch.
    pub fn inherit_ledger(&self, parent: catalog::LedgerFile) -> Result<Ledger> {
        let evidence =
            fs::read_dir(get_evidence_directory(&parent.path)).into_iter().flatten().flatten();
        for file in evidence.filter(|file| file.file_name() != "lock") {
            fs::copy(file.path(), get_evidence_directory(&self.path).join(file.file_name()))
                .with_context(|| format!("cannot copy {}", file.path().display()))?;
        }
        let mut ledger = parent.ledger;
        ledger.name = self.name();
        ledger.runs.iter_mut().for_each(|run| run.undelivered_branch = None);
        Ok(ledger)
    }

    /// Adds `offset` to the call number of each evidence file numbered above `common_call_count`.
    pub fn renumber_evidence(&self, common_call_count: usize, offset: usize) -> Result<()> {
        let directory = get_evidence_directory(&self.path);
        let numbered_files = fs::read_dir(&directory)?.flatten().filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let (number, suffix) = name.split_once('-')?;
            Some((
                number.parse::<usize>().ok().filter(|number| *number > common_call_count)?,
                suffix.to_owned(),
            ))
        });
        for (number, suffix) in numbered_files.sorted().rev() {
            let get_path = |number: usize| directory.join(format!("{number:03}-{suffix}"));
            fs::rename(get_path(number), get_path(number + offset))?;
        }
        Ok(())
    }

    /// Deletes the prompts, replies and logs modified before `cutoff`. Returns the number deleted.
    pub fn remove_transcripts(&self, cutoff: Timestamp) -> Result<usize> {
        let is_old = |file: &fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            (name.starts_with(|c: char| c.is_ascii_digit()) || name.starts_with("check-"))
                && file
                    .metadata()
                    .and_then(|file| file.modified())
                    .is_ok_and(|modified| file_time::to_timestamp(modified) < cutoff)
        };
        let old_files = fs::read_dir(get_evidence_directory(&self.path))?.flatten().filter(is_old);
        Ok(old_files
            .map(|file| fs::remove_file(file.path()))
            .process_results(|removed| removed.count())?)
    }

    /// Writes `content`, redacted, to the file `name` in the evidence directory, and returns its
    /// path.
    pub fn save_evidence(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = get_evidence_directory(&self.path).join(name);
        fs::write(&path, secrets::redact(content))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// The directory next to `ledger_path` that holds the ledger's prompts, replies, logs and chart.
pub fn get_evidence_directory(ledger_path: &Path) -> PathBuf {
    ledger_path.with_added_extension("d")
}

/// Reads the ledger at `path`, if there is one. Readers need no lock.
pub fn load_ledger(path: &Path) -> Result<Option<Ledger>> {
    let bytes = match files::read_with_limit(path, MAX_LEDGER_MIB) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.with_context(|| format!("cannot read the ledger {}", path.display()))?,
    };
    Ledger::from_yaml(&text::decode(&bytes).0).map(Some).map_err(|error| {
        let (state, hint) = match error {
            ReadError::UnsupportedFormat(_) => ("is from another release", "Upgrade `review`"),
            _ => (
                "is corrupt",
                "The file was not modified. Repair it, or move it elsewhere to start a new ledger",
            ),
        };
        failure_error(format!("the ledger {} {state}: {error}", path.display()), hint)
    })
}

/// The directory under the git directory that holds the ledgers.
pub const DIRECTORY_NAME: &str = "review";
