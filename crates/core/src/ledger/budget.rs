//! The file budget: which files fixes may modify, and how many.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobSet};
use itertools::Itertools;
use ledger_schema::{Ledger, Origin, Pass, Subject};

/// How many files beyond the author's own the fixes to a change may modify by default.
pub const DEFAULT_EXTRA_FILES: usize = 3;

/// Compiles `--allow` patterns. `*` does not match `/`, and a directory matches everything under
/// it.
pub fn compile_globs(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut builder = GlobSet::builder();
    for pattern in patterns {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        let literal = globset::escape(pattern);
        for glob in [pattern.to_owned(), format!("{literal}/**"), literal] {
            builder.add(
                GlobBuilder::new(&glob).literal_separator(true).backslash_escape(false).build()?,
            );
        }
    }
    builder.build()
}

/// The author's own files, as of their latest revision.
pub fn get_author_files(ledger: &Ledger) -> &[String] {
    let latest = ledger.revisions.iter().rev().find_map(|revision| match &revision.origin {
        Origin::Author { files, .. } => Some(files),
        _ => None,
    });
    latest.map_or(&[], Vec::as_slice)
}

/// How many files outside its scope the budget allows.
pub fn max_extra_files(ledger: &Ledger) -> usize {
    if ledger.budget.allow.is_empty() && ledger.subject.base().is_some() {
        DEFAULT_EXTRA_FILES
    } else {
        0
    }
}

/// The maximum number of files that fixes may modify, or `None` if only globs restrict them.
pub fn get_file_limit(ledger: &Ledger) -> Option<usize> {
    let default_limit = ledger
        .budget
        .allow
        .is_empty()
        .then(|| get_author_files(ledger).len() + max_extra_files(ledger));
    default_limit.into_iter().chain(ledger.budget.max_files).min()
}

/// The passes after which the author changed the subject, which resets the budget's usage.
pub fn list_resets(ledger: &Ledger) -> impl DoubleEndedIterator<Item = &Pass> {
    ledger.verdicts.iter().filter(|pass| {
        let mut later_revisions = ledger.revisions[ledger.rounds[pass.round - 1].revision..].iter();
        later_revisions.any(|revision| {
            matches!(revision.origin, Origin::Author { .. }) && revision.content != pass.content
        })
    })
}

/// The files that the build and the fixes have modified since the budget's usage was last reset.
pub fn list_used_files(ledger: &Ledger) -> BTreeSet<&str> {
    let last_reset = list_resets(ledger).next_back();
    (ledger.committed_fixes())
        .filter(|attempt| last_reset.is_none_or(|last_reset| attempt.call > last_reset.call))
        .flat_map(|attempt| &attempt.files)
        .chain(
            ledger
                .turns()
                .iter()
                .filter(|turn| turn.is_kept() && last_reset.is_none())
                .flat_map(|turn| &turn.files),
        )
        .map(String::as_str)
        .collect()
}

/// Every way in which a fix attempt that modifies `files` would exceed the budget, as one message.
pub fn check_budget(ledger: &Ledger, files: &[String]) -> Option<String> {
    let author_files: BTreeSet<_> = get_author_files(ledger).iter().map(String::as_str).collect();
    let globs = compile_globs(&ledger.budget.allow).unwrap_or_default();
    let is_out_of_scope = |file: &&str| {
        if ledger.budget.allow.is_empty() {
            !author_files.contains(file)
        } else {
            !globs.is_match(file)
        }
    };
    let modified = || files.iter().map(String::as_str);
    let used_before = list_used_files(ledger);
    let used_after: BTreeSet<_> = used_before.iter().copied().chain(modified()).collect();

    let mut reasons = Vec::new();
    let out_of_scope: Vec<_> = used_after.iter().copied().filter(is_out_of_scope).collect();
    match max_extra_files(ledger) {
        0 if modified().any(|file| is_out_of_scope(&file)) => {
            reasons.push(format!(
                "it touches files outside the budget: {}",
                modified().filter(is_out_of_scope).join(", ")
            ));
        }
        spare if spare > 0 && out_of_scope.len() > spare => reasons.push(format!(
            "the fixes would touch {} files beyond the author's own, and the budget is {spare}: {}",
            out_of_scope.len(),
            out_of_scope.join(", ")
        )),
        _ => {}
    }
    if let Some(max_files) = ledger
        .budget
        .max_files
        .filter(|&max_files| used_after.len() > max_files.max(used_before.len()))
    {
        let paths = used_after.iter().join(", ");
        reasons.push(format!(
            "the fixes would touch {} files, and the budget is {max_files}: {paths}",
            used_after.len()
        ));
    }
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

/// The rejection reason, if any of `files` is protected.
pub fn check_protected_paths(ledger: &Ledger, files: &[String]) -> Option<String> {
    let protected = compile_globs(&ledger.parameters.protected).unwrap_or_default();
    let matched = files.iter().filter(|file| protected.is_match(file)).join(", ");
    (!matched.is_empty()).then(|| format!("it touches protected files: {matched}"))
}

/// Sets `allow` unless it is empty, and `max_files` unless it is `None`. Once work has started,
/// they may only repeat the existing values. Returns whether they were accepted.
pub fn declare_budget(ledger: &mut Ledger, allow: &[String], max_files: Option<usize>) -> bool {
    let has_started = !ledger.rounds.is_empty() || !ledger.turns().is_empty();
    let budget = &mut ledger.budget;
    if let Subject::Audit { paths } = &ledger.subject
        && budget.allow.is_empty()
    {
        let to_glob = |path: &String| if path == "." { "**".into() } else { path.clone() };
        budget.allow = paths.iter().map(to_glob).collect();
    }
    let allow = if allow.is_empty() { budget.allow.clone() } else { allow.to_vec() };
    let max_files = max_files.or(budget.max_files);
    if has_started {
        return max_files == budget.max_files
            && allow.iter().sorted().eq(budget.allow.iter().sorted());
    }
    budget.allow = allow;
    budget.max_files = max_files;
    true
}
