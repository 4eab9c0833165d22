//! The platform abstraction layer for Unix and Windows, and file system helpers.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

pub use self::system::*;

/// A private directory that is deleted when the value is dropped.
pub fn create_temporary_directory() -> io::Result<TempDir> {
    TempDir::with_prefix("review-").map_err(describe_temporary_file_error)
}

pub fn describe_temporary_file_error(error: impl Display) -> io::Error {
    let directory = std::env::temp_dir();
    io::Error::other(format!(
        "cannot write to the temporary directory {} (set by TMPDIR): {error}",
        directory.display()
    ))
}

/// Deletes the file, symlink or directory tree at `path`, if it exists, without following symlinks.
pub fn remove_path(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    let removed = if metadata.is_dir() {
        fs::remove_dir_all(path).or_else(|_| {
            // Go makes its module cache read-only.
            let entries = walkdir::WalkDir::new(path).into_iter().flatten();
            entries
                .filter(|entry| entry.file_type().is_dir())
                .try_for_each(|entry| make_writable(entry.path()))?;
            fs::remove_dir_all(path)
        })
    } else {
        fs::remove_file(path)
    };
    removed.map_err(|error| io::Error::other(format!("cannot delete {}: {error}", path.display())))
}

/// Resolves `..` in `path` lexically, without following symlinks.
pub fn normalize_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normalized, component| {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
        normalized
    })
}
