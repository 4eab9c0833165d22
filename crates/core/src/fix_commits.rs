//! Recognizes the commits that may fix a bug, and the lines of code that such a commit replaces.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use similar::{Algorithm, DiffTag};

use crate::findings::anchor::{LineRange, strip_whitespace};
use crate::{file_kind, guards};

/// Lines that are at most this far apart belong to one range.
const MAX_LINE_DISTANCE: usize = 3;
const NON_SOURCE_DIRECTORIES: [&str; 4] = ["doc", "docs", "spec", ".github"];
const COMMENT_PREFIXES: [&str; 4] = ["//", "/*", "* ", "# "];

static FIX_KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)\b((bug|hot)?fix(e[sd]|ing)?|bug|regression|crash(es)?|panics?)\b")
});
/// A Conventional Commits type other than `fix`, a revert, or a change that keeps the behaviour.
static NON_FIX_KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?ix) ^(build|chore|ci|docs?|feat|perf|refactor|style|tests?)(\(.*\))?!?: | ^revert\b
        | ^fix\((ci|deps|docs?|tests?)\)
        | \bfix\w*:?\s+((a|an|the|some|failing|flaky|broken)\s+)*
            (ci|comments?|docs?|documentation|formatting|lint\w*|tests?|warnings?)\b
        | \b(typos?|spelling|clippy)\b",
    )
});
static INLINE_TEST_MODULE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^#\[cfg\(test\)\]\s*mod \w+ \{"));

/// Whether the first line of the commit `message` describes a bug fix.
pub fn is_fix_message(message: &str) -> bool {
    let subject = message.lines().next().unwrap_or_default();
    FIX_KEYWORD.is_match(subject) && !NON_FIX_KEYWORD.is_match(subject)
}

/// Whether `path` is neither a test, a fixture, documentation nor CI configuration.
pub fn is_source_file(path: &str) -> bool {
    let mut directories = path.rsplit('/').skip(1);
    !guards::is_test_or_fixture(path)
        && !file_kind::is_document(path)
        && !directories.any(|directory| NON_SOURCE_DIRECTORIES.contains(&directory))
}

/// The 1-based numbers of the lines of code in `old_text` that `new_text` modifies or deletes.
/// Whitespace, comment lines and an inline test module are ignored.
pub fn list_replaced_lines(old_text: &str, new_text: &str) -> Vec<usize> {
    let [old_lines, new_lines] =
        [old_text, new_text].map(|text| text.lines().map(strip_whitespace).collect_vec());
    let code_end = INLINE_TEST_MODULE.find(old_text).map_or(old_text.len(), |tests| tests.start());
    let code_lines = old_text[..code_end].lines().collect_vec();
    similar::capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines)
        .into_iter()
        .filter(|operation| operation.tag() != DiffTag::Equal)
        .flat_map(|operation| operation.old_range())
        .filter(|&index| code_lines.get(index).is_some_and(|line| is_code(line)))
        .map(|index| index + 1)
        .collect()
}

/// Groups `line_numbers` into ascending, disjoint ranges.
pub fn group_nearby_lines(line_numbers: impl IntoIterator<Item = usize>) -> Vec<LineRange> {
    let line_numbers = line_numbers.into_iter().sorted().collect_vec();
    line_numbers
        .chunk_by(|previous, next| next - previous <= MAX_LINE_DISTANCE)
        .map(|group| group[0]..=group[group.len() - 1])
        .collect()
}

fn is_code(line: &str) -> bool {
    line.contains(char::is_alphanumeric)
        && !COMMENT_PREFIXES.iter().any(|prefix| line.trim_start().starts_with(prefix))
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn is_fix_message_with_bug_fix_subject_returns_true() {
        for message in
            ["fix(http): close the socket", "Fixed the total", "Avoid a crash on empty input"]
        {
            assert!(is_fix_message(message), "{message}");
        }
    }

    #[test]
    fn is_fix_message_with_other_subject_returns_false() {
        for message in [
            "Add a prefix\n\nFixes #1",
            "docs: fix a link",
            "feat(cli): add --fix",
            "Fix a typo",
            "Fix the flaky tests",
            "fix(deps): update serde",
            "Revert \"Fix the total\"",
            "",
        ] {
            assert!(!is_fix_message(message), "{message}");
        }
    }

    #[test]
    fn is_source_file_with_tests_and_documentation_returns_false() {
        let paths = ["src/docs.rs", "tests/a.rs", "a_test.go", "README.md", "docs/conf.py"];
        assert_eq!(paths.map(is_source_file), [true, false, false, false, false]);
    }

    #[test]
    fn list_replaced_lines_with_comment_and_test_edits_returns_only_code() {
        let render = |value| {
            format!(
                "// Is {value}.\nlet a = {value};\n#[cfg(test)]\nmod tests {{\n  f({value});\n}}\n"
            )
        };
        assert_eq!(list_replaced_lines(&render(1), &render(2)), [2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn list_replaced_lines_with_whitespace_edits_is_empty(text in "([a-c ]{0,4}\n){0,12}") {
            let reformatted = text.replace(' ', "\t").replace('\n', " \r\n");
            prop_assert!(list_replaced_lines(&text, &reformatted).is_empty());
        }

        #[test]
        fn group_nearby_lines_with_any_lines_covers_each_once(
            line_numbers in prop::collection::vec(1..60_usize, 0..20),
        ) {
            let ranges = group_nearby_lines(line_numbers.clone());
            for number in &line_numbers {
                prop_assert_eq!(ranges.iter().filter(|range| range.contains(number)).count(), 1);
            }
            for (previous, next) in ranges.iter().tuple_windows() {
                prop_assert!(next.start() - previous.end() > MAX_LINE_DISTANCE);
            }
        }
    }
}
