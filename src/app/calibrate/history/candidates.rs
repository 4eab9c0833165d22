//! Finds the commits that may have introduced a bug, by blaming the lines that a fix replaced.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::CommitId;
use review_core::fix_commits;
use review_core::stats::calibration::Location;
use review_engine::error::{ErrorKind, get_error_kind};
use review_engine::git::Repo;
use review_engine::git::diff::{Selection, WIDE_CONTEXT_LINES};
use review_engine::git::history::BlamedLine;
use review_engine::prompt::confirmation::{self, CommitText, Excerpt};
use review_engine::secrets;
use review_engine::subject::exclusions::ExclusionFilter;

/// A larger fix seldom repairs one bug alone, so its lines do not locate the bug.
const FIX_LIMIT: SizeLimit = SizeLimit { file_count: 5, diff_bytes: 30_000 };
/// A larger suspect would not fit in one call together with its fix.
const SUSPECT_LIMIT: SizeLimit = SizeLimit { file_count: 50, diff_bytes: 150_000 };

#[derive(Clone, Copy)]
struct SizeLimit {
    file_count: usize,
    diff_bytes: usize,
}

/// A fix, and the commit that is suspected of introducing its bug.
pub struct Candidate {
    pub fix: CommitId,
    pub suspect: CommitId,
    /// The lines of `suspect` that `fix` replaced.
    pub locations: Vec<Location>,
    /// The prompt that asks a model to confirm the candidate.
    pub prompt: String,
}

pub struct CandidateFinder<'a> {
    pub repo: &'a Repo,
    /// The project's `generated` setting.
    pub generated_globs: &'a [String],
}

/// A commit that is not a merge, with the files of it that a model may see.
struct Change {
    parent: CommitId,
    paths: BTreeSet<String>,
    text: CommitText,
}

impl CandidateFinder<'_> {
    /// Returns `None` if `fix` replaces no code, or if it or its suspect is unsuitable for a case.
    pub fn find_candidate(&self, fix: CommitId) -> Result<Option<Candidate>> {
        let Some(fix_change) = self.read_change(&fix, fix_commits::is_source_file, FIX_LIMIT)?
        else {
            return Ok(None);
        };
        let blamed_lines = self.blame_replaced_lines(&fix, &fix_change)?;
        let Some(suspect) = self.find_newest_commit(&blamed_lines) else { return Ok(None) };
        let suspect_change = self.read_change(suspect, |_| true, SUSPECT_LIMIT)?;
        // The engine refuses to review a change that holds a credential.
        let Some(suspect_change) = suspect_change
            .filter(|change| secrets::find_secrets(&change.text.diff).next().is_none())
        else {
            return Ok(None);
        };
        let mut excerpts = Vec::new();
        for path in &suspect_change.paths {
            let lines =
                blamed_lines.iter().filter(|line| line.commit == *suspect && line.path == *path);
            for lines in fix_commits::group_nearby_lines(lines.map(|line| line.line_number)) {
                excerpts.push(self.read_excerpt(suspect, Location { path: path.clone(), lines })?);
            }
        }
        Ok((!excerpts.is_empty()).then(|| Candidate {
            prompt: confirmation::build_prompt(&suspect_change.text, &fix_change.text, &excerpts),
            locations: excerpts.into_iter().map(|excerpt| excerpt.location).collect(),
            suspect: suspect.clone(),
            fix,
        }))
    }

    /// Reads the changes of `commit` to the text files that `is_selected` accepts. Returns `None`
    /// if they exceed `limit`, or if `commit` does not have exactly one parent.
    fn read_change(
        &self,
        commit: &CommitId,
        is_selected: fn(&str) -> bool,
        limit: SizeLimit,
    ) -> Result<Option<Change>> {
        let Some(parent) = self.repo.get_only_parent(commit)? else { return Ok(None) };
        let mut paths = self.repo.list_changed_paths(Some(&parent), commit)?;
        paths.retain(|path| is_selected(path) && !secrets::is_credentials_file(path));
        if paths.is_empty() || paths.len() > limit.file_count {
            return Ok(None);
        }
        let exclusions = ExclusionFilter::new(Some(parent.clone()), self.generated_globs);
        for file in exclusions.list_excluded_files(self.repo, commit, &paths)? {
            paths.remove(&file.path);
        }
        let select = |old_path: &str, new_path: &str| {
            let is_shown = paths.contains(old_path) && paths.contains(new_path);
            if is_shown { Selection::Condensed } else { Selection::Skip }
        };
        let diff = match self.repo.diff_commits(
            &parent,
            commit,
            select,
            WIDE_CONTEXT_LINES,
            limit.diff_bytes,
        ) {
            // A file exceeds the size that can be diffed.
            Err(error) if get_error_kind(&error) == ErrorKind::Usage => return Ok(None),
            result => result?,
        };
        let text =
            CommitText { message: self.repo.read_commit_message(commit)?, diff: diff.to_text() };
        paths.retain(|path| !diff.binary_paths.contains(path));
        Ok((text.diff.len() <= limit.diff_bytes).then_some(Change { parent, paths, text }))
    }

    fn blame_replaced_lines(&self, fix: &CommitId, change: &Change) -> Result<Vec<BlamedLine>> {
        let renames = self.repo.find_renames(&change.parent, fix)?;
        let mut blamed_lines = Vec::new();
        for path in &change.paths {
            let old_text = self.read_raw_text(&change.parent, path)?;
            let new_text = self.read_raw_text(fix, renames.get(path).unwrap_or(path))?;
            if let Some((old_text, new_text)) = old_text.zip(new_text) {
                let line_numbers = fix_commits::list_replaced_lines(&old_text, &new_text);
                blamed_lines.extend(self.repo.blame_lines(&change.parent, path, &line_numbers)?);
            }
        }
        Ok(blamed_lines)
    }

    /// Only the newest of the blamed commits is certain to contain the lines of the others.
    fn find_newest_commit<'a>(&self, blamed_lines: &'a [BlamedLine]) -> Option<&'a CommitId> {
        let commits = blamed_lines.iter().map(|line| &line.commit).unique();
        commits.reduce(
            |newest, commit| {
                if self.repo.has_ancestor(commit, newest) { commit } else { newest }
            },
        )
    }

    fn read_excerpt(&self, commit: &CommitId, location: Location) -> Result<Excerpt> {
        let file_text = self.read_raw_text(commit, &location.path)?.unwrap_or_default();
        // A multi-line credential is recognized only in the whole file.
        let text = secrets::redact(&file_text)
            .lines()
            .take(*location.lines.end())
            .skip(location.lines.start() - 1)
            .join("\n");
        Ok(Excerpt { location, text })
    }

    /// Reads `path` without converting its line endings, so that its line numbers are git's.
    fn read_raw_text(&self, commit: &CommitId, path: &str) -> Result<Option<String>> {
        let file = self.repo.read_file(commit, path)?.filter(|file| !file.bytes.contains(&0));
        Ok(file.map(|file| String::from_utf8_lossy(&file.bytes).into_owned()))
    }
}
