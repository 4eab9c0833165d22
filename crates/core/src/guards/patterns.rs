//! The parsed contents of `patterns.toml`.

use std::sync::{LazyLock, OnceLock};

use globset::{GlobBuilder, GlobSet};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Patterns {
    pub test_files: Globs,
    pub fixtures: Globs,
    pub languages: Vec<Language>,
    pub settings: ConfigPatterns,
}

#[derive(Deserialize)]
pub struct Language {
    pub files: Globs,
    pub comment: Pattern,
    pub inline_tests: Option<Pattern>,
    pub test: Pattern,
    pub assertion: Pattern,
    pub inert: Pattern,
    pub discovered: Option<Globs>,
    pub hook: Option<Pattern>,
    pub not_stub: Option<Pattern>,
    pub skip: Pattern,
    pub stub: Pattern,
    #[serde(rename = "silencer")]
    pub suppression: Pattern,
}

#[derive(Deserialize)]
pub struct ConfigPatterns {
    pub files: Globs,
    pub comment: Pattern,
    pub lax: Pattern,
    pub strict: Pattern,
    #[serde(rename = "floor")]
    pub lower_bound: Pattern,
    #[serde(rename = "ceiling")]
    pub upper_bound: Pattern,
}

pub static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    toml::from_str(include_str!("patterns.toml")).expect("the patterns are valid")
});

/// A regular expression, compiled on first use since most fix attempts touch one language.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Pattern(String, #[serde(skip)] OnceLock<Regex>);

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Globs(Vec<String>, #[serde(skip)] OnceLock<GlobSet>);

impl Pattern {
    pub fn regex(&self) -> &Regex {
        self.1.get_or_init(|| {
            RegexBuilder::new(&self.0).multi_line(true).build().expect("the pattern is valid")
        })
    }

    pub fn count_matches(&self, text: &str) -> usize {
        self.regex().find_iter(text).count()
    }

    pub fn remove_matches(&self, text: &str) -> String {
        self.regex().replace_all(text, "").into_owned()
    }
}

impl Globs {
    pub fn is_match(&self, path: &str) -> bool {
        let compile = || {
            GlobSet::new(self.0.iter().map(|glob| {
                GlobBuilder::new(glob).empty_alternates(true).build().expect("the glob is valid")
            }))
        };
        self.1
            .get_or_init(|| compile().expect("the glob set is within the size limit"))
            .is_match(path)
    }
}

pub fn detect_language(path: &str) -> Option<&'static Language> {
    PATTERNS.languages.iter().find(|language| language.files.is_match(path))
}

impl Language {
    /// Each test's name, and whether an assertion occurs between that test's header and the next.
    pub fn list_tests(&self, text: &str) -> Vec<(String, bool)> {
        let text = self.inert.remove_matches(&self.comment.remove_matches(text));
        let headers = self.test.regex().captures_iter(&text).collect_vec();
        let body_ends =
            headers.iter().skip(1).map(|header| header.get_match().start()).chain([text.len()]);
        headers
            .iter()
            .zip(body_ends)
            .map(|(header, end)| {
                (
                    header[1].to_owned(),
                    self.assertion.count_matches(&text[header.get_match().end()..end]) > 0,
                )
            })
            .collect()
    }

    pub fn count_stubs(&self, text: &str) -> usize {
        self.not_stub.as_ref().map_or_else(
            || self.stub.count_matches(text),
            |not_stub| self.stub.count_matches(&not_stub.remove_matches(text)),
        )
    }

    /// The number of tests in `text` that a test runner would discover, plus the declarations that
    /// load tests from other files.
    pub fn count_discoverable_tests(&self, path: &str, text: &str) -> usize {
        let is_discovered = self.discovered.as_ref().is_none_or(|globs| globs.is_match(path));
        let test_count = if is_discovered {
            self.list_tests(text).into_iter().map(|(name, _)| name).unique().count()
        } else {
            0
        };
        test_count + self.hook.as_ref().map_or(0, |hook| hook.count_matches(text))
    }

    pub fn find_tests_offset(&self, path: &str, text: &str) -> Option<usize> {
        let mut patterns = self.inline_tests.iter().chain([&self.test]);
        PATTERNS
            .test_files
            .is_match(path)
            .then_some(0)
            .or_else(|| patterns.find_map(|pattern| Some(pattern.regex().find(text)?.start())))
    }
}
