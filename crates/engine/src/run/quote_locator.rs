//! Location of reviewers' quotes in the reviewed commit.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ledger_schema::{Anchor, CommitId, Finding, Ledger, Occurrence, Revision};
use review_core::findings::anchor::{self, Haystack, LineRange};
use review_core::findings::deduplication::{self, TrackedLocation, TrackedLocations};
use review_core::ledger::revisions;
use similar::DiffOp;

use super::paths::PathResolver;
use crate::git::Repo;

/// Reads each file, and compares each pair of versions, at most once per reply.
pub struct QuoteLocator<'a> {
    repo: &'a Repo,
    ledger: &'a Ledger,
    path_resolver: PathResolver<'a>,
    /// The revision whose text counts as already reviewed.
    reviewed_revision: Option<&'a Revision>,
    files: HashMap<(&'a CommitId, String), Option<Haystack>>,
    unchanged_lines: HashMap<(&'a CommitId, String), HashSet<usize>>,
    /// Maps an earlier commit and a path in it to the file's current path and the diff since.
    file_diffs: HashMap<(&'a CommitId, &'a str), (String, Vec<DiffOp>)>,
    renames: HashMap<&'a CommitId, HashMap<String, String>>,
}

impl<'a> QuoteLocator<'a> {
    pub fn new(
        repo: &'a Repo,
        ledger: &'a Ledger,
        reviewed_revision: Option<&'a Revision>,
    ) -> Self {
        Self {
            repo,
            ledger,
            path_resolver: PathResolver::new(repo, ledger),
            reviewed_revision,
            files: HashMap::new(),
            unchanged_lines: HashMap::new(),
            file_diffs: HashMap::new(),
            renames: HashMap::new(),
        }
    }

    /// Normalizes the path of `occurrence`, anchors its quote, and checks `preexisting` against the
    /// diff.
    pub fn locate_occurrence(&mut self, occurrence: &mut Occurrence) {
        let subject_files = self.path_resolver.subject_files();
        let path = occurrence.path.as_deref().and_then(|path| self.path_resolver.resolve(path));
        occurrence.anchor = occurrence.quote.as_ref().and_then(|quote| {
            let mut find_in_file =
                |path: &String| self.find_anchor(path, quote.verbatim(), occurrence.line);
            match &path {
                Some(path) => find_in_file(path),
                // Without a usable path, only a quote that one file has identifies the file.
                None => subject_files.iter().filter_map(find_in_file).exactly_one().ok(),
            }
        });
        occurrence.path = path.or(occurrence.path.take());
        occurrence.preexisting_rejected =
            occurrence.preexisting && !self.is_outside_diff(occurrence);
    }

    /// Whether `occurrence` is known to refer to text that the change did not add, modify or
    /// remove.
    fn is_outside_diff(&mut self, occurrence: &Occurrence) -> bool {
        let tip = self.ledger.tip();
        let Some(merge_base) = &tip.merge_base else { return true };
        let Some((anchor, quote)) = occurrence.anchor.as_ref().zip(occurrence.quote.as_ref())
        else {
            let get_blob = |commit, path| Some(self.repo.read_file(commit, path).ok()??.blob_id);
            // A quote that is not in the named file may be in any other.
            return occurrence.path.as_ref().filter(|_| occurrence.quote.is_none()).is_some_and(
                |path| {
                    get_blob(&tip.commit, path)
                        .is_some_and(|id| Some(id) == get_blob(merge_base, path))
                },
            );
        };
        let file = self.load_file(&tip.commit, &anchor.path);
        let mut matches = file.map_or_default(|file| file.find_all(quote.verbatim()));
        // Unless the reported line selects one match, any of them may be meant.
        let is_selected =
            |lines: &LineRange| occurrence.line.is_some_and(|line| lines.contains(&line));
        if matches.iter().any(is_selected) {
            matches.retain(is_selected);
        }
        !anchor.removed
            && matches.iter().all(|lines| self.is_unchanged_since(merge_base, &anchor.path, lines))
    }

    /// The current location of the quote of each finding from an earlier commit.
    pub fn track_findings(&mut self) -> TrackedLocations {
        self.ledger
            .findings
            .iter()
            .filter_map(|finding| Some((finding.id, self.track_finding(finding)?)))
            .collect()
    }

    fn track_finding(&mut self, finding: &'a Finding) -> Option<TrackedLocation> {
        let (repo, tip) = (self.repo, self.ledger.tip());
        let (entry, occurrence) = finding.located_occurrence()?;
        let anchor = occurrence.anchor.as_ref().filter(|anchor| !anchor.removed)?;
        let old_commit = &entry.commit;
        let key = (old_commit, anchor.path.as_str());
        if *old_commit == tip.commit {
            return None;
        } else if !self.file_diffs.contains_key(&key) {
            let mut path = anchor.path.clone();
            if self.load_file(&tip.commit, &path).is_none() {
                let renames = self.renames.entry(old_commit).or_insert_with(|| {
                    repo.find_renames(old_commit, &tip.commit).unwrap_or_default()
                });
                path = renames.get(&path).cloned().unwrap_or(path);
            }
            let old_text = repo.read_text(old_commit, &anchor.path).ok()??;
            let edits =
                self.load_file(&tip.commit, &path).map_or_default(|file| file.diff_from(&old_text));
            self.file_diffs.insert(key, (path, edits));
        }
        let (path, edits) = &self.file_diffs[&key];
        let path = path.clone();
        let mapped_lines =
            anchor::map_line_range(edits, &deduplication::get_quote_lines(anchor.line, occurrence));
        let matched_lines = self.load_file(&tip.commit, &path).and_then(|file| {
            file.find_nearest(occurrence.quote.as_ref()?.verbatim(), Some(*mapped_lines.start()))
        });
        Some(TrackedLocation {
            path,
            has_quote: matched_lines.is_some(),
            lines: [mapped_lines].into_iter().chain(matched_lines).collect(),
        })
    }

    fn find_anchor(&mut self, path: &str, quote: &str, line_hint: Option<usize>) -> Option<Anchor> {
        let (ledger, tip) = (self.ledger, self.ledger.tip());
        let create_anchor = |lines: &LineRange| Anchor {
            path: path.to_owned(),
            line: *lines.start(),
            removed: false,
            from_fix: false,
            reviewed_before: false,
        };
        let found =
            self.load_file(&tip.commit, path).and_then(|file| file.find_nearest(quote, line_hint));
        let Some(lines) = found else {
            let old_path = self.path_resolver.get_old_path(path).to_owned();
            let removed_lines = self
                .load_file(tip.merge_base.as_ref()?, &old_path)?
                .find_nearest(quote, line_hint)?;
            return Some(Anchor { removed: true, ..create_anchor(&removed_lines) });
        };

        Some(Anchor {
            from_fix: !self.is_unchanged_since(
                &revisions::find_last_authored(ledger).commit,
                path,
                &lines,
            ),
            reviewed_before: self
                .reviewed_revision
                .is_some_and(|revision| self.is_unchanged_since(&revision.commit, path, &lines)),
            ..create_anchor(&lines)
        })
    }

    /// `path` is untrusted model output, so it is looked up only in git, never on disk.
    fn load_file(&mut self, commit: &'a CommitId, path: &str) -> Option<&Haystack> {
        let read_file = || self.repo.read_text(commit, path).ok().flatten().map(Haystack::new);
        self.files.entry((commit, path.to_owned())).or_insert_with(read_file).as_ref()
    }

    /// Whether `lines` of `path` in the current revision are unchanged since `old_commit`.
    fn is_unchanged_since(
        &mut self,
        old_commit: &'a CommitId,
        path: &str,
        lines: &LineRange,
    ) -> bool {
        let unchanged_lines =
            self.unchanged_lines.entry((old_commit, path.to_owned())).or_insert_with(|| {
                let current_file = self
                    .files
                    .get(&(&self.ledger.tip().commit, path.to_owned()))
                    .and_then(Option::as_ref);
                let read_old_text = |path| self.repo.read_text(old_commit, path).ok().flatten();
                let old_text = read_old_text(path)
                    .or_else(|| read_old_text(self.path_resolver.get_old_path(path)));
                current_file.zip(old_text).map_or_default(|(current_file, old_text)| {
                    anchor::collect_unchanged_lines(&current_file.diff_from(&old_text))
                })
            });
        lines.clone().all(|line| unchanged_lines.contains(&line))
    }
}
