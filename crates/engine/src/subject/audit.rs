//! The files of an audit: every tracked file under its paths, shown whole or named as not read.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use ledger_schema::{CommitId, ExcludedFile, ExclusionReason, Revision};
use review_core::text;

use super::exclusions::ExclusionFilter;
use crate::error::usage_error;
use crate::git::condense::condense_file;
use crate::git::{Repo, command, patch};

/// The path and the text of each file under `paths` that `revision` does not exclude.
pub fn read_sources(
    repo: &Repo,
    paths: &[String],
    revision: &Revision,
) -> Result<Vec<(String, String)>> {
    let reasons: HashMap<_, _> =
        revision.excluded_files.iter().map(|file| (&file.path, file.reason)).collect();
    let mut sources = Vec::new();
    for path in repo.list_entries_under(&revision.commit, paths)?.into_keys() {
        let text = match reasons.get(&path) {
            None => repo.read_text(&revision.commit, &path)?,
            Some(ExclusionReason::NotebookOutputs | ExclusionReason::Base64) => repo
                .read_file(&revision.commit, &path)?
                .and_then(|file| Some(condense_file(&path, &file.bytes)?.text)),
            Some(_) => None,
        };
        sources.extend(text.map(|text| (path, text)));
    }
    Ok(sources)
}

/// Returns the size in bytes of the files that reviewers get, and the excluded files. Stops counting
/// once the size exceeds `max_bytes`.
pub fn measure_sources(
    repo: &Repo,
    paths: &[String],
    exclusions: &ExclusionFilter,
    commit: &CommitId,
    max_bytes: usize,
) -> Result<(usize, Vec<ExcludedFile>)> {
    let files: BTreeSet<_> = repo.list_entries_under(commit, paths)?.into_keys().collect();
    command::require_utf8_paths(&files)?;
    let mut excluded = exclusions.list_excluded_files(repo, commit, &files)?;
    // An audit has no earlier version of a lock file to summarize it against.
    for file in excluded.iter_mut().filter(|file| file.reason == ExclusionReason::Lock) {
        file.reason = ExclusionReason::Generated;
    }
    let skipped: HashSet<_> = excluded.iter().map(|file| file.path.clone()).collect();
    let mut total_bytes = 0;
    for path in files.into_iter().filter(|path| !skipped.contains(path)) {
        let is_shown_whole = exclusions.requires_full_content(repo, commit, &path);
        let (shown_bytes, reason) = match repo.read_file(commit, &path)?.map(|file| file.bytes) {
            None => (0, Some(ExclusionReason::Link)),
            Some(bytes) if patch::is_lfs_pointer(&bytes) => (0, Some(ExclusionReason::Binary)),
            Some(bytes) if is_shown_whole => (bytes.len(), None),
            Some(bytes) if patch::is_binary(&bytes) => (0, Some(ExclusionReason::Binary)),
            Some(bytes) => condense_file(&path, &bytes).map_or((bytes.len(), None), |condensed| {
                (condensed.text.len(), Some(condensed.reason))
            }),
        };
        excluded.extend(reason.map(|reason| ExcludedFile { path, reason }));
        total_bytes += shown_bytes;
        if total_bytes > max_bytes {
            break;
        }
    }
    if total_bytes == 0 {
        return Err(usage_error(
            format!("{} holds no committed text to audit", text::format_short_list(paths)),
            "Name tracked source files or directories. Binary, generated and lock files are not read",
        ));
    }
    Ok((total_bytes, excluded))
}
