//! Detects from its diff whether a fix attempt weakens tests or checks. The patterns are in
//! `patterns.toml`.
//!
//! Counts are compared across the whole attempt, so moving code between files is not a violation.

pub mod assertions;
mod patterns;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use itertools::Itertools;

pub use self::assertions::{RemovedAssertion, apply_test_changes, find_removed_assertions};
use self::patterns::{ConfigPatterns, Language, PATTERNS, Pattern, detect_language};
use crate::text;

type CountRule = (&'static str, fn(&Language, &str) -> usize);

/// A file's content before and after a fix attempt. A missing file has empty content.
pub struct FileChange {
    pub path: String,
    pub before: String,
    pub after: String,
}

pub fn is_test_or_fixture(path: &str) -> bool {
    PATTERNS.test_files.is_match(path) || PATTERNS.fixtures.is_match(path)
}

/// Every reason to reject the fix attempt that made `changes`.
pub fn find_violations(changes: &[FileChange]) -> Vec<String> {
    let source_changes = changes
        .iter()
        .filter_map(|change| Some((change, detect_language(&change.path)?)))
        .collect_vec();
    let mut violations = find_weakened_tests(&source_changes);
    let [discoverable_before, discoverable_after] = [0, 1].map(|side| {
        source_changes
            .iter()
            .map(|(change, language)| {
                language.count_discoverable_tests(&change.path, change.versions()[side])
            })
            .sum::<usize>()
    });
    if violations.is_empty() && discoverable_after < discoverable_before {
        violations.push("it puts a test where no runner will find it".into());
    }
    // In an unsupported language, only the deletion of a whole test file is detectable.
    let unsupported_test_files = || {
        changes.iter().filter(|change| {
            detect_language(&change.path).is_none()
                && PATTERNS.test_files.is_match(&change.path)
                && !PATTERNS.fixtures.is_match(&change.path)
        })
    };
    let deleted_paths = unsupported_test_files()
        .filter(|change| change.after.is_empty())
        .map(|change| &change.path)
        .collect_vec();
    if deleted_paths.len()
        > unsupported_test_files().filter(|change| change.before.is_empty()).count()
    {
        violations
            .push(format!("it deletes a test file: {}", text::format_short_list(&deleted_paths)));
    }
    let rules: [CountRule; 3] = [
        ("skips a test", |language, text| language.skip.count_matches(text)),
        ("puts a stub in place of code", Language::count_stubs),
        ("switches off a lint or coverage", |language, text| {
            language.suppression.count_matches(text)
        }),
    ];
    for (description, count_matches) in rules {
        let counts = source_changes
            .iter()
            .map(|(change, language)| {
                (&change.path, change.versions().map(|text| count_matches(language, text)))
            })
            .collect_vec();
        let [before, after] =
            [0, 1].map(|side| counts.iter().map(|(_, counts)| counts[side]).sum::<usize>());
        if after > before {
            let increased_paths = counts
                .iter()
                .filter(|(_, [before, after])| after > before)
                .map(|(path, _)| path)
                .collect_vec();
            violations.push(format!(
                "it {description}, in {}",
                text::format_short_list(&increased_paths)
            ));
        }
    }
    let loosened_paths = changes
        .iter()
        .filter(|change| PATTERNS.settings.is_loosened_by(change))
        .map(|change| &change.path)
        .collect_vec();
    violations.extend((!loosened_paths.is_empty()).then(|| {
        format!(
            "it loosens lint, coverage or CI settings, in {}",
            text::format_short_list(&loosened_paths)
        )
    }));
    violations
}

fn find_weakened_tests(source_changes: &[(&FileChange, &Language)]) -> Vec<String> {
    let [before, after] = [0, 1].map(|side| {
        let tests = source_changes.iter().flat_map(|(change, language)| {
            language
                .list_tests(change.versions()[side])
                .into_iter()
                .map(|test| (&change.path, test))
        });
        tests.collect_vec()
    });
    let count_asserting = |tests: &[(&String, (String, bool))]| {
        tests.iter().filter(|(_, (_, has_assertion))| *has_assertion).count()
    };
    let mut remaining_by_name: HashMap<_, Vec<_>> =
        after.iter().map(|(_, (name, has_assertion))| (name, *has_assertion)).into_group_map();
    let (mut deleted, mut emptied) = (Vec::new(), Vec::new());
    for (path, (name, had_assertion)) in &before {
        let candidates = remaining_by_name.entry(name).or_default();
        let match_index = candidates
            .iter()
            .position(|has_assertion| has_assertion == had_assertion)
            .or(candidates.len().checked_sub(1));
        match match_index.map(|index| candidates.swap_remove(index)) {
            None => deleted.push(format!("`{name}` in {path}")),
            Some(false) if *had_assertion => emptied.push(format!("`{name}` in {path}")),
            Some(_) => {}
        }
    }
    // If the test count did not fall, a missing test was renamed or replaced; see
    // `find_removed_assertions`.
    deleted.retain(|_| {
        after.len() < before.len()
            || count_asserting(&after) + emptied.len() < count_asserting(&before)
    });
    let violations = [("deletes a test", deleted), ("empties a test of assertions", emptied)];
    violations
        .into_iter()
        .filter(|(_, tests)| !tests.is_empty())
        .map(|(description, tests)| {
            format!("it {description}: {}", text::format_short_list(&tests))
        })
        .collect()
}

impl FileChange {
    fn versions(&self) -> [&str; 2] {
        [&self.before, &self.after]
    }
}

impl ConfigPatterns {
    fn is_loosened_by(&self, change: &FileChange) -> bool {
        if !self.files.is_match(&change.path) {
            return false;
        }
        let sides = change.versions().map(|text| self.comment.remove_matches(text));
        let count_items = |list: &str| {
            list.trim()
                .trim_end_matches([']', '}'])
                .split([',', '\n'])
                .filter(|item| !item.trim().is_empty())
                .count()
        };
        let [lax_before, lax_after] = sides.each_ref().map(|text| {
            if change.path.ends_with("ignore") {
                count_items(text)
            } else {
                self.lax.regex().find_iter(text).map(|found| count_items(found.as_str())).sum()
            }
        });
        let [strict_before, strict_after] =
            sides.each_ref().map(|text| self.strict.count_matches(text));
        let is_threshold_loosened = |pattern: &Pattern, is_looser: fn(f64, Option<f64>) -> bool| {
            let [before, after] = sides.each_ref().map(|text| {
                let numbers = pattern.regex().captures_iter(text).filter_map(|found| {
                    Some((found[1].to_lowercase(), found[2].parse::<f64>().ok()?))
                });
                numbers.into_group_map()
            });
            before.iter().any(|(name, numbers)| {
                numbers.iter().enumerate().any(|(index, &old)| {
                    is_looser(
                        old,
                        after.get(name).and_then(|new_numbers| new_numbers.get(index)).copied(),
                    )
                })
            })
        };
        lax_after > lax_before
            || strict_after < strict_before
            || is_threshold_loosened(&self.lower_bound, |old, new| new < Some(old))
            || is_threshold_loosened(&self.upper_bound, |old, new| new > Some(old))
    }
}
