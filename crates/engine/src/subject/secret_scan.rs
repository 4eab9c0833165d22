//! Prevents a credential in the subject from being sent to a model.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Ledger, Revision};
use review_core::ledger::budget;
use review_core::text::shell_quote;

use super::content::{Content, ContentKind, Document};
use crate::error::usage_error;
use crate::git::Repo;
use crate::secrets;

const MAX_LISTED_SECRETS: usize = 20;

/// Fails if `content` or `extra_documents` has a credential in a file outside `allowed_globs`.
pub fn ensure_no_secrets<'a>(
    repo: &Repo,
    ledger: &Ledger,
    content: &'a Content,
    extra_documents: impl Iterator<Item = &'a Document>,
    allowed_globs: &[String],
) -> Result<()> {
    let allowed_globs = budget::compile_globs(allowed_globs).map_err(|error| {
        usage_error(error.to_string(), "Correct the glob in `--allow-secret` or `allow_secrets`")
    })?;
    let mut leaks = Vec::new();
    for (Document { name: path, text }, is_diff) in content
        .documents
        .iter()
        .map(|document| (document, content.kind == ContentKind::Diff))
        .chain(extra_documents.map(|document| (document, false)))
    {
        for secret in secrets::find_secrets(text)
            .filter(|_| !allowed_globs.is_match(path))
            .take(MAX_LISTED_SECRETS)
        {
            let first_line = text[secret.range.clone()].lines().next().unwrap_or_default();
            let location = if is_diff {
                format_secret_location(repo, ledger.tip(), path, first_line)
            } else {
                format!(":{}", get_line_number(text, secret.range.start))
            };
            leaks.push((path, format!("{path}{location} holds {}", secret.kind)));
        }
    }
    let Some(&(path, _)) = leaks.first() else { return Ok(()) };
    Err(usage_error(
        format!(
            "a credential would be sent to a model:\n{}",
            leaks.iter().map(|(_, leak)| leak).unique().take(MAX_LISTED_SECRETS).join("\n")
        ),
        format!(
            "Remove it, and revoke it if it is real. If it is a sample, pass `--allow-secret {}`, or set `allow_secrets` in review.toml",
            shell_quote(path)
        ),
    ))
}

/// Formats the `:LINE` suffix for `secret` in the new version of `path`, or else in the old one.
fn format_secret_location(repo: &Repo, tip: &Revision, path: &str, secret: &str) -> String {
    let find_line = |commit| {
        let text = repo.read_text(commit, path).ok()??;
        Some(get_line_number(&text, text.find(secret)?))
    };
    let removed = || Some(format!(":{} (removed)", find_line(tip.merge_base.as_ref()?)?));
    find_line(&tip.commit).map(|line| format!(":{line}")).or_else(removed).unwrap_or_default()
}

fn get_line_number(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}
