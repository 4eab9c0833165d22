//! Conversion of forge responses into the watcher's pull request summaries and details.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::Digest;
use review_core::watch::{Ci, PullRequestDetail, PullRequestSummary, WatchMode};
use review_engine::error::usage_error;
use review_engine::secrets;

use super::{PullRequestSource, trusted_comments};
use crate::forge::{self, CiJob, CommitState, Forge, PullRequest, PullRequestStatus};

pub struct ForgePoller<'a> {
    pub forge: &'a dyn Forge,
    /// The account whose pull requests are watched. Defaults to the authenticated account.
    pub user: Option<&'a str>,
    pub bots: &'a [String],
}

impl PullRequestSource for ForgePoller<'_> {
    fn list_pull_requests(&self) -> Result<Vec<PullRequestSummary>> {
        let user =
            self.user.map_or_else(|| self.forge.get_username(), |user| Ok(Some(user.into())))?;
        let user = user.ok_or_else(|| {
            usage_error(
                "the token belongs to an app, which has no pull requests of its own",
                "Pass `--user LOGIN` to select whose pull requests to watch",
            )
        })?;
        let summaries =
            self.forge.list_open_pull_requests()?.into_iter().filter_map(|pull_request| {
                Some(PullRequestSummary {
                    mode: select_watch_mode(&pull_request, &user)?,
                    subject_digest: pull_request.subject_digest(),
                    number: pull_request.number,
                    title: secrets::redact(&pull_request.title).into(),
                    head: pull_request.head,
                    branch: pull_request.branch,
                    base_branch: pull_request.base_branch,
                    is_draft: pull_request.is_draft,
                    updated_at: pull_request.updated_at,
                })
            });
        Ok(summaries.collect())
    }

    fn fetch_detail(&self, number: u64) -> Result<PullRequestDetail> {
        let pull_request = self.forge.get_pull_request(number)?;
        let comments =
            trusted_comments::list_trusted_comments(self.forge, &pull_request, self.bots)?;
        Ok(PullRequestDetail {
            ci: summarize_ci_jobs(&self.forge.list_ci_jobs(&pull_request.head)?),
            comments: comments
                .iter()
                .map(|comment| Digest::from_value(&(comment.id, &comment.body)))
                .collect(),
            mergeability: pull_request.mergeability,
            head: pull_request.head,
        })
    }

    fn take_charged_requests(&self) -> u32 {
        self.forge.take_charged_requests()
    }

    fn was_merged(&self, number: u64) -> Result<bool> {
        match self.forge.get_pull_request(number) {
            Err(error) if forge::get_rejection_status(&error) == Some(404) => Ok(false),
            pull_request => Ok(matches!(pull_request?.state, PullRequestStatus::Merged { .. })),
        }
    }
}

fn select_watch_mode(pull_request: &PullRequest, user: &str) -> Option<WatchMode> {
    let is_user = |name: &String| name.eq_ignore_ascii_case(user);
    match (is_user(&pull_request.author), pull_request.is_fork) {
        (true, false) => Some(WatchMode::Fix),
        (false, _) if !pull_request.reviewers.iter().any(is_user) => None,
        (_, true) if !pull_request.head_owner.as_ref().is_some_and(is_user) => {
            Some(WatchMode::Skip)
        }
        _ => Some(WatchMode::Certify),
    }
}

/// Reports failures only once every job has finished, so that one fix attempt receives them all.
pub fn summarize_ci_jobs(jobs: &[CiJob]) -> Ci {
    let failed = jobs.iter().filter(|job| job.state == CommitState::Failure);
    match failed.map(|job| job.name.clone()).sorted().dedup().collect_vec() {
        _ if jobs.iter().any(|job| job.state == CommitState::Pending) => Ci::Running,
        _ if jobs.is_empty() => Ci::Absent,
        names if names.is_empty() => Ci::Passed,
        names => Ci::Failed(names),
    }
}
