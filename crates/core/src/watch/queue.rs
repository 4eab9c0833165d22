//! The queue of irreversible actions, each of which requires the user's approval.

use ledger_schema::CommitId;
use serde::{Deserialize, Serialize};

use super::pull_request::PullRequestSummary;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueuedAction {
    /// Fast-forward the pull request's branch to this commit.
    Push(CommitId),
    Merge,
    DeleteBranch,
}

/// A request is immutable and its `id` is never reused, so approving an `id` approves one head.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub id: u64,
    #[serde(rename = "deed")]
    pub action: QueuedAction,
    /// The pull request at the time of the request.
    #[serde(rename = "listed")]
    pub summary: PullRequestSummary,
}

/// How a pull request has changed since an approval request was queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PullRequestChange {
    /// Open and not a draft, with the same head, base branch, title and description.
    Unchanged,
    Merged,
    Changed,
}

/// The state of the remote at the time of an approval.
pub struct RemoteState {
    pub pull_request_change: PullRequestChange,
    /// The branch's commit on the remote, or `None` if the branch does not exist.
    pub branch_tip: Option<CommitId>,
    /// Whether the commit to push or merge has a valid pass.
    pub has_pass: bool,
    pub is_ci_passing: bool,
    /// Whether every trusted comment is recorded in the pull request's ledger.
    pub has_all_comments: bool,
}

/// The result of evaluating an approved request against the remote's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalOutcome {
    Proceed,
    /// The action was already executed, possibly just before a crash.
    AlreadyDone,
    Expired(ExpiryReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpiryReason {
    #[error("the pull request or its branch changed after the action was queued")]
    Changed,
    #[error("the pull request's pass is no longer valid")]
    NoPass,
    #[error("the pull request's CI is no longer green")]
    CiNotPassing,
    #[error("the pull request has a new comment")]
    NewComment,
}

impl ApprovalRequest {
    pub fn evaluate(&self, remote: &RemoteState) -> ApprovalOutcome {
        let (tip, head) = (remote.branch_tip.as_ref(), &self.summary.head);
        match &self.action {
            QueuedAction::Push(commit) if tip == Some(commit) => ApprovalOutcome::AlreadyDone,
            QueuedAction::Merge if remote.pull_request_change == PullRequestChange::Merged => {
                ApprovalOutcome::AlreadyDone
            }
            QueuedAction::DeleteBranch if tip.is_none() => ApprovalOutcome::AlreadyDone,
            _ if tip != Some(head) => ApprovalOutcome::Expired(ExpiryReason::Changed),
            QueuedAction::DeleteBranch => ApprovalOutcome::Proceed,
            _ if remote.pull_request_change != PullRequestChange::Unchanged => {
                ApprovalOutcome::Expired(ExpiryReason::Changed)
            }
            _ if !remote.has_pass => ApprovalOutcome::Expired(ExpiryReason::NoPass),
            QueuedAction::Merge if !remote.is_ci_passing => {
                ApprovalOutcome::Expired(ExpiryReason::CiNotPassing)
            }
            QueuedAction::Merge if !remote.has_all_comments => {
                ApprovalOutcome::Expired(ExpiryReason::NewComment)
            }
            _ => ApprovalOutcome::Proceed,
        }
    }
}

/// At most one request per pull request, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    #[serde(rename = "waiting")]
    pub requests: Vec<ApprovalRequest>,
    last_id: u64,
}

impl Queue {
    pub fn get(&self, id: u64) -> Option<&ApprovalRequest> {
        self.requests.iter().find(|request| request.id == id)
    }

    pub fn find_by_pull_request(&self, number: u64) -> Option<&ApprovalRequest> {
        self.requests.iter().find(|request| request.summary.number == number)
    }

    pub(super) fn has_push(&self, number: u64) -> bool {
        self.find_by_pull_request(number)
            .is_some_and(|request| matches!(request.action, QueuedAction::Push(_)))
    }

    pub(super) fn enqueue(&mut self, summary: &PullRequestSummary, action: QueuedAction) {
        self.remove_request(summary.number);
        self.last_id += 1;
        self.requests.push(ApprovalRequest { id: self.last_id, action, summary: summary.clone() });
    }

    pub(super) fn remove_request(&mut self, number: u64) {
        self.requests.retain(|request| request.summary.number != number);
    }

    /// Removes the pull request's queued request if its `subject_digest` differs from that of
    /// `current`.
    pub(super) fn expire_stale_request(&mut self, current: &PullRequestSummary) {
        if self
            .find_by_pull_request(current.number)
            .is_some_and(|request| request.summary.subject_digest != current.subject_digest)
        {
            self.remove_request(current.number);
        }
    }

    pub(super) fn update_queued_merge(&mut self, summary: &PullRequestSummary, can_merge: bool) {
        match self.find_by_pull_request(summary.number).map(|request| &request.action) {
            None if can_merge => self.enqueue(summary, QueuedAction::Merge),
            Some(QueuedAction::Merge) if !can_merge => self.remove_request(summary.number),
            _ => {}
        }
    }
}
