//! Selects the text files of a change that are not shown to a model. A marker, an attribute or a
//! setting that a branch adds excludes nothing.

mod generated;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::Result;
use globset::GlobSet;
use itertools::Itertools;
use ledger_schema::{CommitId, ExcludedFile, ExclusionReason, Finding, Ledger, Origin, Scope};
use review_core::ledger::budget;
use review_core::text;

use super::lock_file;
use crate::error::usage_error;
use crate::git::Repo;
use crate::git::condense::condense_file;

const GENERATED_ATTRIBUTES: [&str; 2] = ["linguist-generated", "gitlab-generated"];

#[derive(Clone, Default)]
pub struct ExclusionFilter {
    /// The tip of the base. `None` for a spec, from which nothing is excluded.
    base: Option<CommitId>,
    generated_globs: GlobSet,
    scope: Scope,
    path_globs: GlobSet,
    exclude_globs: GlobSet,
    /// The files of unsettled findings, which are in every scope so that a reviewer can rule.
    blocked_files: BTreeSet<String>,
    /// The files that an implementer wrote, which are never excluded.
    fixed_files: BTreeSet<String>,
    /// The ledger's commits that an implementer wrote.
    fix_commits: Vec<CommitId>,
    /// Whether an implementer also wrote the commit that is being filtered.
    is_new_fix: bool,
}

impl ExclusionFilter {
    pub fn new(base: Option<CommitId>, generated: &[String]) -> Self {
        let generated = budget::compile_globs(generated).unwrap_or_default();
        Self { base, generated_globs: generated, ..Self::default() }
    }

    /// The same filter, which also excludes the files outside `scope`.
    pub fn with_scope(self, scope: Scope) -> Result<Self> {
        Ok(Self {
            path_globs: budget::compile_globs(&scope.paths)?,
            exclude_globs: budget::compile_globs(&scope.exclude)?,
            scope,
            ..self
        })
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The same filter, for a revision that holds the fixes of `ledger` and edits to `new_files`.
    #[must_use]
    pub fn with_fixes(&self, ledger: &Ledger, new_files: &[String]) -> Self {
        let previous_files = budget::list_used_files(ledger).into_iter().map(str::to_owned);
        let fixes = (ledger.revisions.iter())
            .filter(|revision| matches!(revision.origin, Origin::Fix | Origin::Build));
        Self {
            fixed_files: previous_files.chain(new_files.to_vec()).collect(),
            fix_commits: fixes.map(|revision| revision.commit.clone()).collect(),
            is_new_fix: !new_files.is_empty(),
            blocked_files: ledger.unsettled().filter_map(Finding::path).map(Into::into).collect(),
            ..self.clone()
        }
    }

    /// Whether `path` in `commit` must be shown in full, so that nothing that a fix wrote is hidden.
    pub fn requires_full_content(&self, repo: &Repo, commit: &CommitId, path: &str) -> bool {
        let list_omitted_parts = |commit: &CommitId| {
            Some(condense_file(path, &repo.read_file(commit, path).ok()??.bytes)?.omitted)
        };
        let wrote_omitted_part = |fix: &CommitId| {
            let Ok(Some(parent)) = repo.get_first_parent(fix) else { return true };
            let previous_parts = list_omitted_parts(&parent).unwrap_or_default();
            list_omitted_parts(fix).is_some_and(|parts| !parts.is_subset(&previous_parts))
        };
        let mut fixes = self.fix_commits.iter().chain(self.is_new_fix.then_some(commit));
        self.fixed_files.contains(path)
            && (list_omitted_parts(commit).is_none() || fixes.any(wrote_omitted_part))
    }

    /// Fails unless the base's attributes put each of `lfs_paths` in Git LFS. Reviewers cannot read
    /// such a file, but checks see its full content.
    pub fn require_lfs_on_base(&self, repo: &Repo, lfs_paths: &[String]) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|_| !lfs_paths.is_empty()) else {
            return Ok(());
        };
        let tracked: HashSet<_> = repo
            .git
            .filter_by_attributes(base, &["filter"], &lfs_paths.iter().collect_vec())?
            .into_iter()
            .collect();
        let unapproved = lfs_paths.iter().filter(|path| !tracked.contains(*path)).collect_vec();
        if unapproved.is_empty() {
            return Ok(());
        }
        Err(usage_error(
            format!(
                "the change puts {} in Git LFS, where no reviewer can read it",
                text::format_short_list(&unapproved)
            ),
            "Merge the rule in .gitattributes on its own first, or remove the file from LFS",
        ))
    }

    /// Why `path` is outside the scope, if it is.
    fn find_scope_exclusion(&self, path: &str) -> Option<ExclusionReason> {
        if self.blocked_files.contains(path) {
            None
        } else if !self.path_globs.is_empty() && !self.path_globs.is_match(path) {
            Some(ExclusionReason::OutOfScope)
        } else {
            self.exclude_globs.is_match(path).then_some(ExclusionReason::Configured)
        }
    }

    /// The files among `paths` that are outside the scope, or are lock, generated or minified files.
    pub fn list_excluded_files(
        &self,
        repo: &Repo,
        commit: &CommitId,
        paths: &BTreeSet<String>,
    ) -> Result<Vec<ExcludedFile>> {
        let Some(base) = &self.base else { return Ok(Vec::new()) };
        let directories =
            paths.iter().flat_map(|path| Path::new(path).ancestors().skip(1)).unique();
        let mut attribute_files = directories.filter_map(|directory| {
            repo.read_text(base, &directory.join(".gitattributes").to_string_lossy()).ok()?
        });
        let mut attributed = HashSet::new();
        if attribute_files.any(|text| GENERATED_ATTRIBUTES.iter().any(|name| text.contains(name))) {
            let on_base = repo.git.filter_by_attributes(
                base,
                &GENERATED_ATTRIBUTES,
                &paths.iter().collect_vec(),
            )?;
            attributed.extend(repo.git.filter_by_attributes(
                commit,
                &GENERATED_ATTRIBUTES,
                &on_base.iter().collect_vec(),
            )?);
        }
        let find_reason = |path: &String| {
            let is_listed = || self.generated_globs.is_match(path) || attributed.contains(path);
            let is_output = |has_conventional_name, is_match: &dyn Fn(&str) -> bool| {
                classify_output(repo, [base, commit], path, has_conventional_name, is_match)
            };
            let is_minified = || {
                let has_name = generated::has_bundle_name(path);
                generated::is_web_asset(path)
                    && is_output(has_name, &|text| generated::is_minified(path, text)) == Some(true)
            };
            if self.fixed_files.contains(path) {
                None
            } else if let Some(reason) = self.find_scope_exclusion(path) {
                Some(reason)
            } else if lock_file::is_lock_file(path) {
                Some(ExclusionReason::Lock)
            } else if is_output(generated::has_generator_name(path), &generated::has_marker)
                .unwrap_or_else(is_listed)
            {
                Some(ExclusionReason::Generated)
            } else {
                is_minified().then_some(ExclusionReason::Minified)
            }
        };
        Ok(paths
            .iter()
            .filter_map(|path| {
                Some(ExcludedFile { reason: find_reason(path)?, path: path.clone() })
            })
            .collect())
    }
}

/// Whether the content of `path` is a tool's output according to `is_match`, both in `base` and in
/// `commit`. A new file instead needs a conventional name. Returns `None` if `base` gives no such
/// evidence, and `Some(false)` if the change replaces the output with other content.
fn classify_output(
    repo: &Repo,
    [base, commit]: [&CommitId; 2],
    path: &str,
    has_conventional_name: bool,
    is_match: &dyn Fn(&str) -> bool,
) -> Option<bool> {
    let match_content = |commit| Some(is_match(&repo.read_text(commit, path).ok()??));
    let is_deleted = || !repo.has_path(commit, path.as_ref());
    match match_content(base) {
        Some(was_output) => was_output.then(|| match_content(commit).unwrap_or_else(is_deleted)),
        None => (has_conventional_name && match_content(commit)?).then_some(true),
    }
}
