//! Execution of approved actions: pushing fixes, merging and deleting a branch.

use anyhow::Result;
use ledger_schema::{CommitId, Ledger};
use review_core::watch::Ci;
use review_core::watch::queue::{ApprovalRequest, PullRequestChange, QueuedAction, RemoteState};
use review_engine::store::catalog::Catalog;

use super::{ActionExecutor, poller, trusted_comments};
use crate::app::evaluation::StatusRequest;
use crate::app::options::Requirements;
use crate::app::pull_request::{FetchedPullRequest, PullRequestService, build_goal, build_subject};
use crate::forge::{PullRequest, PullRequestStatus};

impl ActionExecutor for PullRequestService<'_> {
    fn fetch_remote_state(&self, request: &ApprovalRequest) -> Result<RemoteState> {
        let ApprovalRequest { action, summary, .. } = request;
        let pull_request = self.forge.get_pull_request(summary.number)?;
        let change = match pull_request.state {
            PullRequestStatus::Open
                if pull_request.subject_digest() == summary.subject_digest
                    && !pull_request.is_draft =>
            {
                PullRequestChange::Unchanged
            }
            PullRequestStatus::Merged { .. } => PullRequestChange::Merged,
            _ => PullRequestChange::Changed,
        };
        let commit = if let QueuedAction::Push(commit) = action { commit } else { &summary.head };
        let passed_ledger = if change == PullRequestChange::Unchanged {
            self.find_passed_ledger(&pull_request, commit)?
        } else {
            None
        };
        let (mut is_green, mut has_all_comments) = (false, false);
        if let (QueuedAction::Merge, Some(ledger)) = (action, &passed_ledger) {
            is_green = matches!(
                poller::summarize_ci_jobs(&self.forge.list_ci_jobs(&summary.head)?),
                Ci::Passed | Ci::Absent
            );
            let settings = self.fetch_default_branch()?.settings;
            let bots = settings.watch.bots();
            has_all_comments =
                trusted_comments::list_new_comments(&*self.forge, &pull_request, bots, ledger)?
                    .is_empty();
        }
        let branch_tip = self.remote.find_branch_tip(&summary.branch)?;
        Ok(RemoteState {
            pull_request_change: change,
            branch_tip,
            has_pass: passed_ledger.is_some(),
            is_ci_passing: is_green,
            has_all_comments,
        })
    }

    fn execute_action(&self, request: &ApprovalRequest) -> Result<()> {
        let ApprovalRequest { action, summary, .. } = request;
        match action {
            QueuedAction::Push(commit) => {
                self.remote.move_branch(&summary.branch, &summary.head, Some(commit))
            }
            QueuedAction::DeleteBranch => {
                self.remote.move_branch(&summary.branch, &summary.head, None)
            }
            QueuedAction::Merge => {
                let settings = self.fetch_default_branch()?.settings;
                self.forge.merge_pull_request(
                    summary.number,
                    &summary.head,
                    settings.watch.squash == Some(true),
                )
            }
        }
    }
}

impl PullRequestService<'_> {
    /// Returns the ledger if `commit` contains the pull request's head and has a valid pass under
    /// the base branch's current parameters.
    fn find_passed_ledger(
        &self,
        pull_request: &PullRequest,
        commit: &CommitId,
    ) -> Result<Option<Ledger>> {
        let FetchedPullRequest { repo_context, base, .. } =
            self.fetch_pull_request(pull_request)?;
        let repo = &repo_context.repo;
        let ledger_file = Catalog::new(&repo.common_dir())
            .find_newest_ledger(&build_subject(pull_request, &base))?;
        let Some(ledger) = ledger_file
            .map(|ledger_file| ledger_file.ledger)
            .filter(|ledger| ledger.tip().commit == *commit)
        else {
            return Ok(None);
        };
        let requirements = Requirements {
            base: Some(base.name),
            goal: Some(build_goal(pull_request)),
            ..Requirements::default()
        };
        let request = StatusRequest {
            commit: Some(commit.clone()),
            requirements,
            ..StatusRequest::default()
        };
        let status = request.evaluate(self.context, &repo_context, &ledger)?.get_status(&ledger);
        let has_valid_pass =
            status.live_pass().is_some() && repo.has_ancestor(commit, &pull_request.head);
        Ok(has_valid_pass.then_some(ledger))
    }
}
