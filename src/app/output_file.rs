//! Writes an output file, unless that would destroy the user's work.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::{Digest, Ledger, Subject};
use review_core::ledger::budget;
use review_core::text;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::subject::snapshot;

use crate::report::summary::format_path;

/// The directory, under the git directory, that has the digest of each output file as written.
const DIGEST_DIRECTORY: &str = "review/outputs";

/// Writes `content` to `path`, and records its digest so that a later command may replace the file.
pub fn write_output<'a>(
    path: &Path,
    ledgers: impl IntoIterator<Item = &'a Ledger>,
    content: &[u8],
) -> Result<()> {
    require_replaceable(path, ledgers)?;
    fs::write(path, content).map_err(|error| {
        usage_error(format!("cannot write {}: {error}", path.display()), "Choose another file")
    })?;
    if let Some((path, Some(repo))) = locate_file(path) {
        // Without the digest, the next write is only checked more strictly.
        fs::create_dir_all(repo.common_dir().join(DIGEST_DIRECTORY))
            .and_then(|()| {
                fs::write(get_digest_path(&repo, &path), Digest::from_bytes(content).as_str())
            })
            .ok();
    }
    Ok(())
}

/// Refuses a file of the subject of `ledgers`, one of git's own, or a file with
/// uncommitted content, unless it is exactly as this tool wrote it.
pub fn require_replaceable<'a>(
    path: &Path,
    ledgers: impl IntoIterator<Item = &'a Ledger>,
) -> Result<()> {
    let Some((path, repo)) = locate_file(path) else { return Ok(()) };
    let relative =
        repo.as_ref().and_then(|repo| path.strip_prefix(repo.root()).ok()).map(text::to_slash_path);
    let is_same_file = |name: &String| Some(name) == relative.as_ref() || path == Path::new(name);
    let (mut is_input, mut is_under_review) = (false, false);
    for ledger in ledgers {
        is_input |= list_input_files(ledger).any(is_same_file);
        is_under_review |= budget::get_author_files(ledger).iter().any(is_same_file);
    }
    let is_empty = path.metadata()?.len() == 0;
    let reason = match (&repo, relative) {
        _ if is_input => "is the subject itself, or its spec",
        (Some(repo), _) if is_unedited_output(repo, &path) => return Ok(()),
        _ if is_under_review => "is one of the files under review",
        (Some(repo), _)
            if path.starts_with(&repo.git.git_dir) || path.starts_with(repo.common_dir()) =>
        {
            "is in the git directory"
        }
        (Some(repo), Some(relative))
            if !is_empty
                && !snapshot::list_edited_paths(repo, std::slice::from_ref(&relative))?
                    .is_empty() =>
        {
            "has uncommitted edits"
        }
        _ => return Ok(()),
    };
    Err(usage_error(
        format!("{} {reason}, so it is not overwritten", format_path(&path)),
        "Choose another path, or move the existing file",
    ))
}

/// The documents and the patch file that the user named.
fn list_input_files(ledger: &Ledger) -> impl Iterator<Item = &String> {
    let files = match &ledger.subject {
        Subject::Spec { files } | Subject::Audit { paths: files } => files.as_slice(),
        Subject::Patch { file, .. } => std::slice::from_ref(file),
        Subject::Change { .. } => &[],
    };
    files.iter().chain(ledger.parameters.spec.as_ref().map(|spec| &spec.path))
}

/// The canonical path and the repository of an existing regular file.
fn locate_file(path: &Path) -> Option<(PathBuf, Option<Repo>)> {
    let path = dunce::canonicalize(path).ok().filter(|path| path.is_file())?;
    let repo = path.ancestors().skip(1).find_map(|directory| Repo::discover(directory).ok()?);
    Some((path, repo))
}

fn is_unedited_output(repo: &Repo, path: &Path) -> bool {
    fs::read_to_string(get_digest_path(repo, path)).is_ok_and(|digest| {
        fs::read(path).is_ok_and(|content| Digest::from_bytes(&content).as_str() == digest)
    })
}

fn get_digest_path(repo: &Repo, path: &Path) -> PathBuf {
    repo.common_dir()
        .join(DIGEST_DIRECTORY)
        .join(Digest::from_value(&path.to_string_lossy()).as_str())
}
