//! Separates a fix's changes to tests from its other changes.

use std::collections::HashSet;

use itertools::Itertools;

use super::FileChange;
use super::patterns::{PATTERNS, detect_language};
use crate::findings::anchor::strip_whitespace;
use crate::text;

/// The maximum number of removed lines per file that are quoted to a reviewer.
const MAX_QUOTED_LINES: usize = 20;

/// The lines removed from one file that stated a test's expected behavior.
pub struct RemovedAssertion {
    pub path: String,
    /// The number of the first removed line in the old file.
    pub line: usize,
    pub removed: String,
}

/// The assertions, expected values and fixtures that `changes` modify or remove.
pub fn find_removed_assertions(changes: &[FileChange]) -> Vec<RemovedAssertion> {
    let new_texts = changes
        .iter()
        .map(|change| {
            detect_language(&change.path).map_or_else(
                || change.after.clone(),
                |language| language.comment.remove_matches(&change.after),
            )
        })
        .collect_vec();
    let new_lines: HashSet<_> =
        new_texts.iter().flat_map(|text| text.lines()).map(str::trim).collect();
    let compact_text: String = new_texts.iter().map(|text| strip_whitespace(text)).collect();
    let find_in_file = |change: &FileChange| {
        let lines = change.before.lines().zip(1..);
        let removed_lines = match detect_language(&change.path) {
            _ if PATTERNS.fixtures.is_match(&change.path) => {
                let common_prefix_len = change
                    .before
                    .lines()
                    .zip(change.after.lines())
                    .take_while(|(old, new)| old == new)
                    .count();
                let replaced = lines
                    .clone()
                    .filter(|(line, _)| !new_lines.contains(line.trim()))
                    .collect_vec();
                if replaced.is_empty() && !change.after.is_empty() {
                    lines.skip(common_prefix_len).take(1).collect()
                } else {
                    replaced
                }
            }
            Some(language) => {
                let first_test_line = change.before
                    [..language.find_tests_offset(&change.path, &change.before)?]
                    .lines()
                    .count();
                let is_removed = |line: &str| {
                    !new_lines.contains(line.trim()) && !is_rewrapped(line, &compact_text)
                };
                let is_expectation = |line: &str| {
                    (language.assertion.count_matches(line) > 0 || has_literal(line))
                        && language.comment.count_matches(line) == 0
                };
                lines
                    .skip(first_test_line)
                    .filter(|(line, _)| is_removed(line) && is_expectation(line))
                    .collect()
            }
            None => return None,
        };
        let removed = removed_lines
            .iter()
            .take(MAX_QUOTED_LINES)
            .map(|(line, _)| text::truncate_start(line, 300))
            .join("\n");
        Some(RemovedAssertion {
            path: change.path.clone(),
            line: removed_lines.first()?.1,
            removed,
        })
    };
    changes.iter().filter_map(find_in_file).collect()
}

fn has_literal(line: &str) -> bool {
    let is_literal = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            || ["true", "false", "True", "False"].contains(&word)
    };
    line.contains(['"', '\''])
        || line.split(|c: char| !c.is_alphanumeric() && c != '_').any(is_literal)
}

/// Whether `line` ends in a delimiter and still occurs in `compact_text`, with other line breaks.
fn is_rewrapped(line: &str, compact_text: &str) -> bool {
    line.trim_end().ends_with([';', ',', '(', '{', '['])
        && compact_text.contains(&strip_whitespace(line))
}

/// The file's content with only the test changes of `change` applied.
pub fn apply_test_changes(change: &FileChange) -> String {
    if PATTERNS.test_files.is_match(&change.path) || PATTERNS.fixtures.is_match(&change.path) {
        return change.after.clone();
    }
    let find_tests_offset = |text: &str| {
        detect_language(&change.path)?
            .inline_tests
            .as_ref()?
            .regex()
            .find(text)
            .map(|marker| marker.start())
    };
    match find_tests_offset(&change.after).filter(|_| !change.before.is_empty()) {
        Some(tests_offset) => format!(
            "{}{}",
            &change.before[..find_tests_offset(&change.before).unwrap_or(change.before.len())],
            &change.after[tests_offset..]
        ),
        None => change.before.clone(),
    }
}
