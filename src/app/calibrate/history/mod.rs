//! Builds cases from the bugs that a repository's own history introduced and later fixed.

mod candidates;
mod confirmer;

use anyhow::Result;
use futures_util::future;
use itertools::Itertools;
use ledger_schema::CommitId;
use review_core::stats::calibration::Defect;
use review_core::{fix_commits, text};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::prompt::confirmation::Confirmation;

use self::candidates::Candidate;
pub use self::candidates::CandidateFinder;
pub use self::confirmer::Confirmer;
use super::cases::{Case, CaseContent, CaseVariant};
use crate::app::context::Console;
use crate::report::calibration::HistoricalBug;
use crate::report::terminal::{DIM, PLAIN, TerminalBuffer, WARNING};

/// A reviewer may quote a line next to those that the fix replaced, such as their condition.
const MARGIN_LINES: usize = 3;

pub struct HistoryMiner<'a, 'repo> {
    pub finder: CandidateFinder<'repo>,
    pub confirmer: Confirmer<'a>,
    pub console: &'a dyn Console,
    /// The maximum number of parallel calls.
    pub job_count: usize,
}

impl<'repo> HistoryMiner<'_, 'repo> {
    /// Returns a case for each of the `case_count` most recently fixed bugs before HEAD, or for
    /// every confirmed bug if there are fewer. No two cases have the same commit.
    pub async fn mine_cases(&self, case_count: usize) -> Result<Vec<Case<'repo>>> {
        let repo = self.finder.repo;
        let (mut fix_count, mut candidate_count) = (0, 0);
        let mut bugs = Vec::<HistoricalBug>::new();
        let mut fixes = list_fix_commits(repo)?.into_iter().inspect(|_| fix_count += 1);
        let mut deferred_candidate = None;
        // A batch has only candidates that a sequential search would also confirm, so that neither
        // the cases nor the calls depend on `job_count`.
        loop {
            let mut batch = Vec::<Candidate>::new();
            while batch.len() < self.job_count.min(case_count - bugs.len()) {
                let candidate = match deferred_candidate.take() {
                    Some(candidate) => candidate,
                    None => match self.find_next_candidate(&mut fixes)? {
                        Some(candidate) => candidate,
                        None => break,
                    },
                };
                if batch.iter().any(|other| other.suspect == candidate.suspect) {
                    deferred_candidate = Some(candidate);
                    break;
                } else if bugs.iter().all(|bug| bug.commit != candidate.suspect) {
                    batch.push(candidate);
                }
            }
            if batch.is_empty() {
                break;
            }
            candidate_count += batch.len();
            // Running calls are allowed to finish, so that none is paid for twice.
            let results =
                future::join_all(batch.into_iter().map(|candidate| self.confirm_bug(candidate)));
            for result in results.await {
                bugs.extend(result?);
            }
        }
        let summary = format!(
            "{} confirmed, of {} from {}",
            text::format_count(bugs.len(), "bug"),
            text::format_count(candidate_count, "candidate"),
            text::format_count(fix_count, "fix commit"),
        );
        self.report_summary(&summary, bugs.len(), case_count)?;
        Ok(bugs.into_iter().map(|bug| create_case(repo, bug)).collect())
    }

    fn find_next_candidate(
        &self,
        fixes: impl Iterator<Item = CommitId>,
    ) -> Result<Option<Candidate>> {
        fixes.map(|fix| self.finder.find_candidate(fix)).flatten_ok().next().transpose()
    }

    async fn confirm_bug(&self, candidate: Candidate) -> Result<Option<HistoricalBug>> {
        let confirmation = self.confirmer.confirm_candidate(&candidate).await?;
        let Candidate { fix, suspect, locations, .. } = candidate;
        let show_result = |result: &str, detail: &str| {
            let detail = text::truncate_end(detail, 120);
            let line = format!("{} (fix {}) {result}: {detail}", suspect.short(), fix.short());
            self.console.show_progress(TerminalBuffer::default().line(DIM, line));
        };
        Ok(match confirmation {
            Confirmation::Rejected { reason } => {
                show_result("rejected", reason.verbatim());
                None
            }
            Confirmation::Confirmed { summary, excerpt_indices, .. } => {
                show_result("confirmed", summary.verbatim());
                let locations = excerpt_indices.iter().filter_map(|&index| locations.get(index));
                let locations = locations.cloned().collect();
                Some(HistoricalBug { commit: suspect, fix, summary, locations })
            }
        })
    }

    /// Fails if `bug_count` is 0, and warns if it is less than `case_count`.
    fn report_summary(&self, summary: &str, bug_count: usize, case_count: usize) -> Result<()> {
        let hint = if self.finder.repo.is_shallow() {
            "This clone is shallow. Run `git fetch --unshallow` for the rest of its history"
        } else {
            "A case needs a commit whose subject describes a fix, and that replaces lines of an earlier commit. See docs/calibration.md"
        };
        if bug_count == 0 {
            return Err(usage_error(format!("the history yields no case: {summary}"), hint));
        }
        let mut buffer = TerminalBuffer::default();
        buffer.line(PLAIN, summary);
        if bug_count < case_count {
            buffer
                .line(WARNING, format!("The history yields fewer than {case_count} cases. {hint}"));
        }
        self.console.show_progress(&buffer);
        Ok(())
    }
}

/// Lists the commits up to HEAD whose message describes a bug fix, newest first, without merges.
fn list_fix_commits(repo: &Repo) -> Result<Vec<CommitId>> {
    let Some(head) = repo.head()? else { return Ok(Vec::new()) };
    let mut fixes = Vec::new();
    for commit in repo.walk_history(&head)? {
        let commit = commit?;
        if fix_commits::is_fix_message(&repo.read_commit_message(&commit)?)
            && repo.get_only_parent(&commit)?.is_some()
        {
            fixes.push(commit);
        }
    }
    Ok(fixes)
}

fn create_case(repo: &Repo, bug: HistoricalBug) -> Case<'_> {
    let locations = bug.locations.iter().map(|location| location.with_margin(MARGIN_LINES));
    Case {
        name: bug.commit.short().to_owned(),
        goal: None,
        variants: vec![CaseVariant {
            content: CaseContent::Commit { repo, commit: bug.commit.clone() },
            defects: vec![Defect { locations: locations.collect() }],
        }],
        bug: Some(bug),
    }
}
