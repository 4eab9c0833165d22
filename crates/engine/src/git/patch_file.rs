//! Applies a patch file in any of the forms in which people save one.

use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use ledger_schema::{CommitId, TreeId};
use review_core::text;

use super::Repo;

const NULL_PATH: &[u8] = b"/dev/null";

impl Repo {
    /// Writes the tree of `base` with `patch` applied. Neither the index nor any file is modified.
    pub fn write_patched_tree(&self, base: &CommitId, patch: &[u8]) -> Result<TreeId> {
        let apply = |lines: &[&[u8]]| {
            let mut flags = Vec::new();
            flags.extend(has_unprefixed_git_header(lines).then_some("-p0"));
            flags.extend(has_no_context(lines).then_some("--unidiff-zero"));
            self.git.write_patched_tree(base, self.normalize_headers(base, lines), &flags)
        };
        let patch = decode_patch(patch);
        let lines = patch.trim_suffix(b"\n").split(|&byte| byte == b'\n').collect_vec();
        if let Some(index) = find_skipped_change(&lines) {
            bail!(
                "git would skip the change at line {}, which is indented, not in unified format, or beyond its hunk's line count",
                index + 1
            );
        }
        // git ends a hunk header with LF alone, so a CR there was added when the file was saved.
        if lines.iter().any(|line| line.starts_with(b"+++ ") && line.ends_with(b"\r")) {
            let converted = lines.iter().map(|line| line.trim_suffix(b"\r")).collect_vec();
            if let Ok(tree) = apply(&converted) {
                return Ok(tree);
            }
        }
        apply(&lines)
    }

    /// Joins `lines`. In the output of `diff -u`, each file header gets the name that its file has
    /// in `base`.
    fn normalize_headers(&self, base: &CommitId, lines: &[&[u8]]) -> Vec<u8> {
        let mut normalized = lines.iter().map(|line| line.to_vec()).collect_vec();
        let is_from_git = lines.iter().any(|line| line.starts_with(b"diff --git "));
        for (index, [old, new, hunk]) in lines.array_windows().enumerate() {
            if !is_from_git
                && hunk.starts_with(b"@@ ")
                && let Some(old) = FileLabel::parse(old, "--- ")
                && let Some(new) = FileLabel::parse(new, "+++ ")
            {
                let path = self.find_patched_path(base, old.path, new.path);
                normalized[index] = old.format_header("--- a/", path);
                normalized[index + 1] = new.format_header("+++ b/", path);
            }
        }
        normalized.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect()
    }

    /// Finds the file that a header with the paths `old` and `new` refers to. Either may be a
    /// backup, or have a leading directory that is not in the repository.
    fn find_patched_path<'a>(&self, base: &CommitId, old: &'a str, new: &'a str) -> &'a str {
        let root = format!("{}/", self.root().display());
        let paths = [new, old].into_iter().filter(|path| path.as_bytes() != NULL_PATH);
        let paths = paths.map(|path| path.trim_prefix(&*root).trim_prefix("./")).collect_vec();
        let split_paths = paths.iter().filter_map(|path| path.split_once('/')).collect_vec();
        let has_prefix = match split_paths[..] {
            [(new_prefix, new_path), (old_prefix, old_path)] => {
                new_prefix != old_prefix && new_path == old_path
            }
            [(prefix, _)] => paths.len() == 1 && ["a", "b"].contains(&prefix),
            _ => false,
        };
        let stripped = split_paths.into_iter().map(|(_, path)| path).collect_vec();
        let candidates = if has_prefix { stripped } else { [paths, stripped].concat() };
        let is_new = old.as_bytes() == NULL_PATH;
        let existing =
            candidates.iter().find(|path| !is_new && self.is_leaf(base, Path::new(path)));
        existing.or(candidates.first()).copied().unwrap_or(new)
    }
}

/// One side of a file header of `diff -u`.
struct FileLabel<'a> {
    line: &'a str,
    path: &'a str,
    /// `diff -N` marks an absent file by the timestamp of the epoch.
    timestamp: &'a str,
}

impl<'a> FileLabel<'a> {
    /// Returns `None` unless `line` starts with `marker` and has an unquoted path.
    fn parse(line: &'a [u8], marker: &str) -> Option<Self> {
        let line = str::from_utf8(line).ok()?.trim_suffix('\r');
        let label = line.strip_prefix(marker).filter(|label| !label.starts_with('"'))?;
        let (path, timestamp) = label.split_once('\t').unwrap_or((label, ""));
        Some(Self { line, path, timestamp })
    }

    fn format_header(&self, prefix: &str, path: &str) -> Vec<u8> {
        if self.path.as_bytes() == NULL_PATH {
            self.line.into()
        } else {
            format!("{prefix}{path}\t{}", self.timestamp).into_bytes()
        }
    }
}

/// Converts `patch` from UTF-16, and removes a byte order mark. Other bytes are kept, since the
/// patched files may have any encoding.
fn decode_patch(patch: &[u8]) -> Vec<u8> {
    if patch.starts_with(b"\xFF\xFE") || patch.starts_with(b"\xFE\xFF") {
        text::decode(patch).0.as_bytes().to_vec()
    } else {
        patch.trim_prefix(b"\xEF\xBB\xBF").to_vec()
    }
}

/// Finds the index of a line that holds a change outside every hunk. `git apply` ignores such text,
/// but `patch` may apply it.
fn find_skipped_change(lines: &[&[u8]]) -> Option<usize> {
    let (mut remaining, mut follows_hunk) = ([0_usize; 2], false);
    lines.iter().position(|line| {
        if remaining != [0, 0] || line.starts_with(b"\\") {
            let marker = line.first().copied().unwrap_or(b' ');
            for (count, other_marker) in remaining.iter_mut().zip(*b"+-") {
                *count =
                    count.saturating_sub(usize::from(![other_marker, b'\\'].contains(&marker)));
            }
            return false;
        }
        if let Some(counts) = parse_line_counts(line) {
            (remaining, follows_hunk) = (counts, true);
            return false;
        }
        let is_header_or_signature = line.starts_with(b"--- ")
            || line.starts_with(b"+++ ")
            || line.trim_ascii_end() == b"--";
        let is_surplus = std::mem::take(&mut follows_hunk)
            && matches!(line.first(), Some(b'+' | b'-'))
            && !is_header_or_signature;
        is_surplus
            || parse_line_counts(line.trim_ascii_start()).is_some()
            || line.trim_ascii() == b"***************"
    })
}

/// The numbers of old and new lines in the hunk header `line`.
fn parse_line_counts(line: &[u8]) -> Option<[usize; 2]> {
    let header = String::from_utf8_lossy(line.strip_prefix(b"@@ -")?);
    let (old, new) = header.split_once(" @@")?.0.split_once(" +")?;
    let parse =
        |range: &str| range.split_once(',').map_or(Some(1), |(_, count)| count.parse().ok());
    Some([parse(old)?, parse(new)?])
}

/// Whether `lines` come from `git diff --no-prefix`, which names a file identically on both sides.
fn has_unprefixed_git_header(lines: &[&[u8]]) -> bool {
    let mut headers = lines.iter().filter_map(|line| line.strip_prefix(b"diff --git "));
    let is_repeated = |paths: &[u8]| {
        let (old, new) = paths.split_at(paths.len() / 2);
        new.strip_prefix(b" ") == Some(old)
    };
    headers.any(|paths| is_repeated(paths.trim_suffix(b"\r")))
}

/// Whether `lines` come from `diff -U0`: every hunk header is directly followed by a changed line,
/// and no context line follows that.
fn has_no_context(lines: &[&[u8]]) -> bool {
    let is_change = |line: &[u8]| matches!(line.first(), Some(b'+' | b'-' | b'\\'));
    let mut hunks = lines.split(|line| line.starts_with(b"@@ ")).skip(1);
    hunks.all(|hunk| {
        hunk.iter().find(|line| !is_change(line)).is_none_or(|line| !line.starts_with(b" "))
    })
}
