//! GitHub's response payloads, limited to the fields that the tool reads.

use jiff::Timestamp;
use ledger_schema::{CommentId, CommentKind, CommitId};
use review_core::watch::Mergeability;
use serde::Deserialize;
use serde_json::Value;

use crate::forge::{Account, CiJob, CommitState, PullRequest, PullRequestStatus, ReviewComment};

/// An approval of at most this many words, such as "looks good to me", requests no change.
const MAX_BARE_APPROVAL_WORDS: usize = 5;

#[derive(Default, Deserialize)]
pub struct User {
    login: String,
    id: u64,
    r#type: String,
}

impl From<User> for Account {
    fn from(user: User) -> Self {
        Self { name: user.login, id: user.id, is_bot: user.r#type == "Bot" }
    }
}

/// List responses omit the merge-related fields.
#[derive(Deserialize)]
pub struct PullRequestPayload {
    number: u64,
    title: String,
    body: Option<String>,
    user: Option<User>,
    requested_reviewers: Option<Vec<User>>,
    state: String,
    draft: Option<bool>,
    updated_at: Timestamp,
    merged: Option<bool>,
    merged_by: Option<User>,
    mergeable: Option<bool>,
    mergeable_state: Option<String>,
    head: BranchRef,
    base: BranchRef,
}

#[derive(Deserialize)]
struct BranchRef {
    sha: CommitId,
    r#ref: String,
    /// Null once a fork is deleted.
    repo: Option<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    id: u64,
    owner: Option<User>,
}

impl From<PullRequestPayload> for PullRequest {
    fn from(payload: PullRequestPayload) -> Self {
        let repo_id = |repo: &Option<Repository>| repo.as_ref().map(|repo| repo.id);
        Self {
            number: payload.number,
            title: payload.title,
            description: payload.body.unwrap_or_default(),
            author: payload.user.unwrap_or_default().login,
            head: payload.head.sha,
            head_ref: format!("refs/pull/{}/head", payload.number),
            branch: payload.head.r#ref,
            base_branch: payload.base.r#ref,
            reviewers: payload
                .requested_reviewers
                .into_iter()
                .flatten()
                .map(|user| user.login)
                .collect(),
            is_draft: payload.draft == Some(true),
            updated_at: payload.updated_at,
            mergeability: match (payload.mergeable, payload.mergeable_state.as_deref()) {
                (None, _) => Mergeability::Unknown,
                (Some(false), _) => Mergeability::Conflicts,
                (_, Some("clean" | "has_hooks" | "unstable")) => Mergeability::Mergeable,
                _ => Mergeability::Blocked,
            },
            is_fork: repo_id(&payload.head.repo) != repo_id(&payload.base.repo),
            head_owner: payload.head.repo.and_then(|repo| Some(repo.owner?.login)),
            state: match payload.state.as_str() {
                _ if payload.merged == Some(true) => PullRequestStatus::Merged {
                    merged_by: payload.merged_by.unwrap_or_default().login,
                    base: payload.base.sha,
                },
                "open" => PullRequestStatus::Open,
                _ => PullRequestStatus::Closed,
            },
            diff_refs: Value::Null,
        }
    }
}

/// A comment of any kind, or a review.
#[derive(Deserialize)]
pub struct CommentPayload {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    /// A review's verdict.
    state: Option<String>,
    path: Option<String>,
    /// Null once the line has changed.
    line: Option<usize>,
    subject_type: Option<String>,
    in_reply_to_id: Option<u64>,
}

impl CommentPayload {
    pub fn into_comment(self, kind: CommentKind) -> ReviewComment {
        let line = self.line.or((self.subject_type.as_deref() == Some("file")).then_some(1));
        let is_brief = self.body.iter().flat_map(|body| body.split_whitespace()).count()
            <= MAX_BARE_APPROVAL_WORDS;
        let thread = self.in_reply_to_id.unwrap_or(self.id).to_string();
        ReviewComment {
            id: CommentId { kind, number: self.id },
            author: self.user.unwrap_or_default().into(),
            body: self.body.unwrap_or_default(),
            created_at: self.created_at,
            is_edited: self.updated_at != self.created_at,
            location: self.path.zip(line),
            is_stale: match kind {
                CommentKind::Plain => false,
                CommentKind::Inline => line.is_none(),
                CommentKind::Review => match self.state.as_deref() {
                    Some("APPROVED") => is_brief,
                    state => !matches!(state, Some("COMMENTED" | "CHANGES_REQUESTED")),
                },
            },
            thread_id: (kind == CommentKind::Inline).then_some(thread),
        }
    }
}

#[derive(Deserialize)]
pub struct CheckRuns {
    pub check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
pub struct CheckRun {
    id: u64,
    name: String,
    conclusion: Option<String>,
    output: CheckRunOutput,
}

#[derive(Deserialize)]
struct CheckRunOutput {
    summary: Option<String>,
}

impl From<CheckRun> for CiJob {
    fn from(run: CheckRun) -> Self {
        Self {
            name: run.name,
            state: match run.conclusion.as_deref() {
                Some("success" | "neutral" | "skipped") => CommitState::Success,
                Some("failure" | "timed_out" | "startup_failure") => CommitState::Failure,
                // A run that was cancelled or awaits manual action has not evaluated the code.
                _ => CommitState::Pending,
            },
            summary: run.output.summary.unwrap_or_default(),
            log_path: Some(format!("actions/jobs/{}/logs", run.id)),
        }
    }
}

#[derive(Deserialize)]
pub struct CombinedStatus {
    pub statuses: Vec<CommitStatus>,
}

#[derive(Deserialize)]
pub struct CommitStatus {
    context: String,
    state: String,
    description: Option<String>,
}

impl From<CommitStatus> for CiJob {
    fn from(status: CommitStatus) -> Self {
        Self {
            name: status.context,
            state: match status.state.as_str() {
                "success" => CommitState::Success,
                "failure" | "error" => CommitState::Failure,
                _ => CommitState::Pending,
            },
            summary: status.description.unwrap_or_default(),
            log_path: None,
        }
    }
}
