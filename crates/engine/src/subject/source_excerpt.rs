//! The source lines around a finding's quote, for display.

use std::collections::HashMap;

use ledger_schema::{CommitId, Finding, Ledger};
use review_core::findings::anchor::{Haystack, LineRange};
use review_core::findings::deduplication;

use crate::git::Repo;
use crate::secrets;

/// The maximum number of quoted lines in an excerpt.
const MAX_QUOTED_LINES: usize = 12;

pub struct SourceExcerpt {
    pub path: String,
    /// The commit that was read, if the quote is not in the current revision.
    pub earlier_commit: Option<CommitId>,
    pub quoted_lines: LineRange,
    /// The redacted text of each line, with its 1-based number.
    pub lines: Vec<(usize, String)>,
}

/// Reads each file at most once.
pub struct ExcerptReader<'a> {
    repo: &'a Repo,
    ledger: &'a Ledger,
    files: HashMap<(&'a CommitId, &'a str), Option<SourceFile>>,
}

struct SourceFile {
    haystack: Haystack,
    lines: Vec<String>,
}

impl<'a> ExcerptReader<'a> {
    pub fn new(repo: &'a Repo, ledger: &'a Ledger) -> Self {
        Self { repo, ledger, files: HashMap::new() }
    }

    /// The quoted lines of `finding`, with `context_lines` before and after. They come from the
    /// current revision if it has the quote, or else from the commit in which the quote was found.
    pub fn read_excerpt(
        &mut self,
        finding: &'a Finding,
        context_lines: usize,
    ) -> Option<SourceExcerpt> {
        let (entry, occurrence) = finding.located_occurrence()?;
        let (anchor, tip) = (occurrence.anchor.as_ref()?, &self.ledger.tip().commit);
        let anchored_commit = if anchor.removed {
            let mut revisions = self.ledger.revisions.iter();
            revisions.rfind(|revision| revision.commit == entry.commit)?.merge_base.as_ref()?
        } else {
            &entry.commit
        };
        let may_have_moved = anchored_commit != tip && !anchor.removed;
        let current_lines =
            occurrence.quote.as_ref().filter(|_| may_have_moved).and_then(|quote| {
                let file = self.load_file(tip, &anchor.path)?;
                file.haystack.find_nearest(quote.verbatim(), Some(anchor.line))
            });
        let (commit, quoted_lines) = match current_lines {
            Some(lines) => (tip, lines),
            None => (anchored_commit, deduplication::get_quote_lines(anchor.line, occurrence)),
        };
        let (first, last) = quoted_lines.into_inner();
        let last = last.min(first.saturating_add(MAX_QUOTED_LINES - 1));
        let file = self.load_file(commit, &anchor.path)?;
        let numbers =
            first.saturating_sub(context_lines).max(1)..=last.saturating_add(context_lines);
        let lines = numbers.map_while(|number| Some((number, file.lines.get(number - 1)?.clone())));
        Some(SourceExcerpt {
            path: anchor.path.clone(),
            earlier_commit: (commit != tip).then(|| commit.clone()),
            quoted_lines: first..=last,
            lines: lines.collect(),
        })
    }

    /// The whole file is redacted, since a part of a private key would not be recognized.
    fn load_file(&mut self, commit: &'a CommitId, path: &'a str) -> Option<&SourceFile> {
        let read_file = || {
            let text = secrets::redact(&self.repo.read_text(commit, path).ok()??);
            let lines = text.lines().map(str::to_owned).collect();
            Some(SourceFile { haystack: Haystack::new(text), lines })
        };
        self.files.entry((commit, path)).or_insert_with(read_file).as_ref()
    }
}
