//! File locks, size-limited reads and atomic writes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::failure_error;
use crate::os;

const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Blocks until the lock is acquired. The OS releases it when the file is closed for any reason.
pub fn lock(path: &Path) -> Result<File> {
    let file = open_lock_file(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// Returns `None` if the lock is already held.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open_lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Retries [`try_lock`] until [`LOCK_TIMEOUT`]. If a process is killed while spawning a child, the
/// child briefly holds its locks.
pub fn lock_with_timeout(path: &Path) -> Result<Option<File>> {
    let started = Instant::now();
    loop {
        let lock = try_lock(path)?;
        if lock.is_some() || started.elapsed() > LOCK_TIMEOUT {
            return Ok(lock);
        }
        std::thread::sleep(LOCK_TIMEOUT / 100);
    }
}

fn open_lock_file(path: &Path) -> Result<File> {
    let directory = get_parent_directory(path);
    fs::create_dir_all(directory)
        .and_then(|()| {
            File::options().read(true).write(true).create(true).truncate(false).open(path)
        })
        .with_context(|| format!("cannot write in {}", directory.display()))
}

/// Reads `path`. A file larger than `max_mib` MiB is rejected without being read.
pub fn read_with_limit(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    // A pipe or a device reports no size, so the read is limited too.
    let size = file.metadata()?.len();
    bytes.reserve_exact(usize::try_from(size).ok().filter(|_| size <= max_bytes).unwrap_or(0));
    if size > max_bytes || file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("the file exceeds the limit of {max_mib} MiB"),
        ));
    }
    Ok(bytes)
}

/// Writes `temporary_path` and renames it to `path`, so that neither a reader nor a crash can
/// observe a partial file.
pub fn write_atomically(path: &Path, temporary_path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(temporary_path)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(temporary_path, path)?;
    os::sync_directory(get_parent_directory(path))
}

/// Atomically replaces the file at `path`, preserving its permissions and any symlink to it.
pub fn rewrite_user_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = dunce::canonicalize(path)?;
    let temporary_file = tempfile::NamedTempFile::new_in(get_parent_directory(&path))?;
    temporary_file.as_file().set_permissions(path.metadata()?.permissions())?;
    write_atomically(&path, temporary_file.path(), bytes)
}

/// The caller must ensure that `path` has only one writer at a time.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_bytes(path, &serde_json::to_vec(value)?)
}

/// Atomically writes `path`, and creates its directory. It must have only one writer at a time.
pub fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(get_parent_directory(path))
        .and_then(|()| write_atomically(path, &path.with_added_extension("tmp"), bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Returns `None` if `path` does not exist. A corrupt file is an error, never an empty value.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    serde_json::from_slice(&bytes).map(Some).map_err(|error| {
        failure_error(
            format!("{} is corrupt: {error}", path.display()),
            "The file was not modified. Move it elsewhere to start again; this resets the recorded spending",
        )
    })
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}
