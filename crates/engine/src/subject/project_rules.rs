//! Reads the project's rules files, which are included in reviewers' and implementers' prompts.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::CommitId;
use review_core::text;

use super::content::Document;
use super::read_named_file;
use crate::git::Repo;
use crate::lessons;

const RULES_FILE_NAMES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "REVIEW.md"];

/// Reads the rules in the root and in each ancestor directory of `files`, then the lessons.
///
/// The rules come from `trusted_commit`. If that is `None`, they come from the user's checkout,
/// where a file under review does not also count as a rules file.
pub fn read_rules(
    repo: &Repo,
    trusted_commit: Option<&CommitId>,
    files: &[String],
) -> Result<Vec<Document>> {
    let directories: BTreeSet<_> =
        files.iter().flat_map(|file| Path::new(file).ancestors().skip(1)).collect();
    let read_text = |name: &String| match trusted_commit {
        Some(commit) => repo.read_text(commit, name),
        None if files.contains(name) => Ok(None),
        None => Ok(read_named_file(&repo.root().join(name))
            .ok()
            .map(|bytes| text::decode_document(&bytes))),
    };
    let mut rules = Vec::new();
    for (directory, name) in
        directories.into_iter().chain([Path::new("")]).unique().cartesian_product(RULES_FILE_NAMES)
    {
        let name = directory.join(name).to_string_lossy().into_owned();
        rules.extend(
            read_text(&name)?
                .filter(|text| !text.trim().is_empty())
                .map(|text| Document { name, text }),
        );
    }
    rules.extend(
        read_text(&lessons::FILE_NAME.into())?
            .map(|text| lessons::render_for_prompt(&text))
            .transpose()?
            .flatten()
            .map(|text| Document::new(lessons::FILE_NAME, text)),
    );
    Ok(rules.into_iter().unique_by(|rule| rule.text.clone()).collect())
}

pub fn is_rules_file(path: &str) -> bool {
    path == lessons::FILE_NAME
        || path.rsplit('/').next().is_some_and(|name| RULES_FILE_NAMES.contains(&name))
}
