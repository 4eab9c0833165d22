//! Resolves the path that a reviewer wrote to a file of the revision under review.

use std::cell::OnceCell;
use std::collections::HashMap;

use itertools::Itertools;
use ledger_schema::Ledger;
use review_core::ledger::{budget, revisions};

use crate::git::Repo;

pub struct PathResolver<'a> {
    repo: &'a Repo,
    ledger: &'a Ledger,
    /// From the old path of each renamed file to its current path.
    renames: OnceCell<HashMap<String, String>>,
}

impl<'a> PathResolver<'a> {
    pub fn new(repo: &'a Repo, ledger: &'a Ledger) -> Self {
        Self { repo, ledger, renames: OnceCell::new() }
    }

    /// The repository path that `reported` refers to. It accepts diff prefixes, absolute paths,
    /// a line suffix, a renamed file's old path, and a unique suffix of a subject file's path.
    pub fn resolve(&self, reported: &str) -> Option<String> {
        let cleaned = strip_decoration(reported);
        let is_absolute = cleaned.starts_with(['/', '~']) || cleaned.contains(":/");
        let components = cleaned.split('/').filter(|part| !["", "."].contains(part)).collect_vec();
        let has_diff_prefix = components.first().is_some_and(|first| ["a", "b"].contains(first));
        let max_stripped = if is_absolute { components.len() } else { has_diff_prefix.into() };
        let suffixes = (0..=max_stripped).map(|count| components[count..].join("/"));
        let mut candidates = std::iter::once(reported.to_owned()).chain(suffixes).collect_vec();
        // If both `b/x` and `x` exist, the diff's header refers to the changed one.
        candidates.sort_by_key(|path| has_diff_prefix && !self.subject_files().contains(path));
        let exact = candidates.into_iter().find_map(|path| self.find_file(path));
        exact.or_else(|| {
            let suffix = format!("/{}", components.join("/"));
            let files = self.subject_files().iter();
            files.filter(|path| path.ends_with(&suffix)).exactly_one().ok().cloned()
        })
    }

    /// The path at the merge-base of the file that is now at `path`.
    pub fn get_old_path<'b>(&'b self, path: &'b str) -> &'b str {
        self.load_renames().iter().find(|(_, new)| *new == path).map_or(path, |(old, _)| old)
    }

    pub fn subject_files(&self) -> &'a [String] {
        budget::get_author_files(self.ledger)
    }

    fn find_file(&self, path: String) -> Option<String> {
        let tip = self.ledger.tip();
        let exists_in = |commit| self.repo.is_leaf(commit, path.as_ref());
        if exists_in(&tip.commit) {
            return Some(path);
        }
        let is_deleted = tip.merge_base.as_ref().is_some_and(exists_in);
        self.load_renames().get(&path).cloned().or(is_deleted.then_some(path))
    }

    /// Renames by fixes, and then renames since the merge-base.
    fn load_renames(&self) -> &HashMap<String, String> {
        self.renames.get_or_init(|| {
            let tip = self.ledger.tip();
            let origins =
                tip.merge_base.iter().chain([&revisions::find_last_authored(self.ledger).commit]);
            origins
                .flat_map(|from| self.repo.find_renames(from, &tip.commit).unwrap_or_default())
                .collect()
        })
    }
}

/// `reported` with forward slashes, and without quotes or a suffix such as `:12` or `#L12-L14`.
fn strip_decoration(reported: &str) -> String {
    let path = reported.trim().trim_matches(['`', '"', '\'']).replace('\\', "/");
    let is_line_suffix = |suffix: &str| {
        suffix.contains(|c: char| c.is_ascii_digit())
            && suffix.chars().all(|c| c.is_ascii_digit() || ":#L-".contains(c))
    };
    let suffix = path.match_indices([':', '#']).find(|(index, _)| is_line_suffix(&path[*index..]));
    path[..suffix.map_or(path.len(), |(index, _)| index)].to_owned()
}
