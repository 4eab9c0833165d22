//! `review add`: a finding that a user raises.

use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use ledger_schema::{Anchor, CommitId, Ledger, UntrustedText};
use review_core::findings::anchor::Haystack;
use review_core::intervention::{self, UserLocation};
use review_core::text;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::secrets;
use review_engine::subject::read_named_file;

use super::context::{self, Context};
use super::interventions::LedgerEditor;

/// A line of a file on disk, written as `PATH:LINE`.
#[derive(Clone)]
pub struct FileLine {
    path: PathBuf,
    line: NonZero<usize>,
}

impl FromStr for FileLine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (path, line) = text.rsplit_once(':')?;
            Some(Self { path: path.into(), line: line.parse().ok()? })
        };
        parse().ok_or("expected PATH:LINE with a line from 1, as in src/cache.py:42")
    }
}

impl LedgerEditor {
    /// Records a blocking finding, and returns a description of the effect.
    pub fn add_finding(
        &mut self,
        context: &Context,
        description: UntrustedText,
        file_line: Option<&FileLine>,
    ) -> Result<String> {
        self.update_ledger(|repo, ledger| {
            let location = file_line.map(|file_line| locate_line(context, repo, ledger, file_line));
            let attribution = context::create_attribution(repo);
            let id =
                intervention::add_finding(ledger, description, location.transpose()?, &attribution);
            Ok(format!("Added {id}."))
        })
    }
}

/// Quotes the line as it is on disk, and finds that quote in the current revision or in HEAD.
fn locate_line(
    context: &Context,
    repo: &Repo,
    ledger: &Ledger,
    FileLine { path, line }: &FileLine,
) -> Result<UserLocation> {
    let location_error = |problem: &str| {
        usage_error(
            format!("`--at {}:{line}` {problem}", path.display()),
            "Name a line of a committed file, or omit `--at`",
        )
    };
    let file = dunce::canonicalize(context.working_directory.join(path))
        .map_err(|_| location_error("names no file"))?;
    let relative_path = file.strip_prefix(repo.root()).map(text::to_slash_path);
    let relative_path = relative_path.map_err(|_| location_error("is outside the repository"))?;
    let disk_text = secrets::redact(&text::decode_document(&read_named_file(&file)?));
    let quote = disk_text.lines().nth(line.get() - 1).map(str::trim);
    let quote = quote.ok_or_else(|| location_error("is past the end of the file"))?;
    let find_quote = |commit: CommitId| {
        let committed = secrets::redact(&repo.read_text(&commit, &relative_path).ok()??);
        let found_line = if quote.is_empty() {
            line.get()
        } else {
            *Haystack::new(committed).find_nearest(quote, Some(line.get()))?.start()
        };
        Some((commit, found_line))
    };
    let mut commits = [ledger.tip().commit.clone()].into_iter().chain(repo.head()?);
    let (commit, line) =
        commits.find_map(find_quote).ok_or_else(|| location_error("is not committed"))?;
    repo.retain_commit(&commit)?;
    let anchor = Anchor {
        path: relative_path,
        line,
        removed: false,
        from_fix: false,
        reviewed_before: false,
    };
    Ok(UserLocation { commit, anchor, quote: (!quote.is_empty()).then(|| quote.into()) })
}
