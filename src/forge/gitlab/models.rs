//! GitLab's response payloads, limited to the fields that the tool reads.

use anyhow::{Context, Result};
use jiff::Timestamp;
use ledger_schema::{CommentId, CommentKind, CommitId};
use review_core::watch::Mergeability;
use serde::Deserialize;
use serde_json::Value;

use crate::forge::{Account, CiJob, CommitState, PullRequest, PullRequestStatus, ReviewComment};

#[derive(Default, Deserialize)]
pub struct User {
    username: String,
    id: u64,
}

impl From<&User> for Account {
    fn from(user: &User) -> Self {
        Self { name: user.username.clone(), id: user.id, is_bot: false }
    }
}

#[derive(Deserialize)]
pub struct MergeRequest {
    iid: u64,
    title: String,
    description: Option<String>,
    author: Option<User>,
    reviewers: Option<Vec<User>>,
    state: String,
    draft: Option<bool>,
    updated_at: Timestamp,
    merge_user: Option<User>,
    detailed_merge_status: Option<String>,
    has_conflicts: Option<bool>,
    /// Null until the branch has been pushed.
    pub sha: Option<CommitId>,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
    #[serde(default)]
    diff_refs: Value,
}

impl TryFrom<MergeRequest> for PullRequest {
    type Error = anyhow::Error;

    fn try_from(request: MergeRequest) -> Result<Self> {
        Ok(Self {
            number: request.iid,
            title: request.title,
            description: request.description.unwrap_or_default(),
            author: request.author.unwrap_or_default().username,
            head: request.sha.context("the merge request has no commit yet")?,
            head_ref: format!("refs/merge-requests/{}/head", request.iid),
            branch: request.source_branch,
            base_branch: request.target_branch,
            reviewers: request.reviewers.into_iter().flatten().map(|user| user.username).collect(),
            is_draft: request.draft == Some(true),
            updated_at: request.updated_at,
            // `detailed_merge_status` reports only one blocker, which may hide a conflict.
            mergeability: match request.detailed_merge_status.as_deref() {
                None | Some("unchecked" | "checking" | "preparing" | "approvals_syncing") => {
                    Mergeability::Unknown
                }
                _ if request.has_conflicts == Some(true) => Mergeability::Conflicts,
                Some("conflict") => Mergeability::Conflicts,
                Some("mergeable") => Mergeability::Mergeable,
                _ => Mergeability::Blocked,
            },
            head_owner: None,
            is_fork: request.source_project_id != request.target_project_id,
            state: match request.state.as_str() {
                "merged" => PullRequestStatus::Merged {
                    merged_by: request.merge_user.unwrap_or_default().username,
                    base: request.diff_refs["base_sha"]
                        .as_str()
                        .context("the merge request has no base commit")?
                        .parse()?,
                },
                "closed" => PullRequestStatus::Closed,
                _ => PullRequestStatus::Open,
            },
            diff_refs: request.diff_refs,
        })
    }
}

#[derive(Deserialize)]
pub struct Note {
    pub id: u64,
    pub author: User,
    pub body: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub system: bool,
    pub resolved: Option<bool>,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<usize>,
}

#[derive(Deserialize)]
pub struct Discussion {
    pub id: String,
    pub notes: Vec<Note>,
}

impl Discussion {
    pub fn into_comments(self) -> impl Iterator<Item = ReviewComment> {
        self.notes.into_iter().filter(|note| !note.system).map(move |note| ReviewComment {
            id: CommentId { kind: CommentKind::Plain, number: note.id },
            author: (&note.author).into(),
            body: note.body,
            created_at: Some(note.created_at),
            is_edited: note.updated_at != note.created_at,
            location: note.position.and_then(|position| position.new_path.zip(position.new_line)),
            is_stale: note.resolved == Some(true),
            thread_id: Some(self.id.clone()),
        })
    }
}

/// A commit status. For a pipeline job, `id` is the job's id.
#[derive(Deserialize)]
pub struct CommitStatus {
    id: u64,
    name: String,
    #[serde(rename = "status")]
    state: String,
    allow_failure: Option<bool>,
    description: Option<String>,
}

impl From<CommitStatus> for CiJob {
    fn from(status: CommitStatus) -> Self {
        Self {
            name: status.name,
            state: match status.state.as_str() {
                _ if status.allow_failure == Some(true) => CommitState::Success,
                "success" | "skipped" | "manual" => CommitState::Success,
                "failed" => CommitState::Failure,
                _ => CommitState::Pending,
            },
            summary: status.description.unwrap_or_default(),
            log_path: Some(format!("jobs/{}/trace", status.id)),
        }
    }
}
