//! The [`Forge`] trait, which abstracts over GitHub and GitLab, and its data types.

pub mod cache;
pub mod ci;
mod client;
pub mod endpoint;
mod github;
mod gitlab;

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::{CommentId, CommitId, Digest};
use review_core::slash_commands::Access;
use review_core::watch::Mergeability;

pub use self::client::{ForgeError, get_rate_limit_delay, get_rejection_status};
use self::endpoint::{ForgeEndpoint, ForgeKind};

/// The name of the commit status that a repository can require for merging.
pub const STATUS_NAME: &str = "review";

pub struct PullRequest {
    pub number: u64,
    pub title: String,
    pub description: String,
    pub author: String,
    pub head: CommitId,
    /// The ref at which the forge exposes `head`, even if the branch is in a fork.
    pub head_ref: String,
    pub branch: String,
    pub base_branch: String,
    /// The users whose review is requested.
    pub reviewers: Vec<String>,
    pub is_draft: bool,
    pub updated_at: Timestamp,
    /// Not reported by [`Forge::list_open_pull_requests`].
    pub mergeability: Mergeability,
    pub is_fork: bool,
    /// The owner of the repository that holds `branch`. GitLab does not report one.
    pub head_owner: Option<String>,
    pub state: PullRequestStatus,
    /// GitLab's identifier of the current diff, which an inline comment must include.
    diff_refs: serde_json::Value,
}

impl PullRequest {
    /// A digest of every input that a pass depends on.
    pub fn subject_digest(&self) -> Digest {
        Digest::from_value(&(&self.head, &self.base_branch, &self.title, &self.description))
    }
}

pub enum PullRequestStatus {
    Open,
    /// `base` is the base branch's commit before the merge.
    Merged {
        merged_by: String,
        base: CommitId,
    },
    Closed,
}

/// Which comments to list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommentScope {
    /// At least the pull request's conversation, which costs fewer requests.
    Conversation,
    All,
}

/// A comment on a pull request: a conversation comment, an inline comment or a review's body.
pub struct ReviewComment {
    pub id: CommentId,
    pub author: Account,
    pub body: String,
    /// `None` for a review's body.
    pub created_at: Option<Timestamp>,
    pub is_edited: bool,
    /// The path and line of an inline comment.
    pub location: Option<(String, usize)>,
    /// Whether the comment is a bare approval, is resolved, or is on a line that has since changed.
    pub is_stale: bool,
    /// The thread in which to reply.
    thread_id: Option<String>,
}

/// A CI job, or any other status of a commit.
pub struct CiJob {
    pub name: String,
    /// Never `Error`.
    pub state: CommitState,
    /// The description that the forge displays next to the job.
    pub summary: String,
    /// The API path of the job's log, if the forge hosts one.
    log_path: Option<String>,
}

impl CiJob {
    /// Falls back to `summary`, so that an expired or forbidden log still yields a finding.
    fn fetch_log(&self, client: &client::Client) -> String {
        let log = self.log_path.as_ref().and_then(|path| client.get_text_tail(path).ok());
        log.unwrap_or_else(|| format!("Its log is not available. {}", self.summary))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Account {
    pub name: String,
    id: u64,
    pub is_bot: bool,
}

/// An inline comment thread that the authenticated account started.
pub struct Thread {
    id: String,
    pub body: String,
    pub is_resolved: bool,
}

/// A comment on a line that the change added.
pub struct NewInlineComment {
    pub path: String,
    pub line: usize,
    pub body: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitState {
    Pending,
    Success,
    Failure,
    /// The commit could not be evaluated. Blocks merging, like `Failure`.
    Error,
}

pub fn connect(endpoint: ForgeEndpoint) -> Result<Box<dyn Forge>> {
    Ok(match endpoint.forge_kind {
        ForgeKind::Github => Box::new(github::GitHub::new(endpoint)?),
        ForgeKind::Gitlab => Box::new(gitlab::GitLab::new(endpoint)?),
    })
}

pub trait Forge {
    fn get_pull_request(&self, number: u64) -> Result<PullRequest>;
    /// Returns the comments oldest first.
    fn list_comments(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
    ) -> Result<Vec<ReviewComment>>;
    fn get_access_level(&self, account: &Account) -> Result<Access>;
    fn is_authenticated_account(&self, account: &Account) -> Result<bool>;
    fn set_status(&self, commit: &CommitId, state: CommitState, description: &str) -> Result<()>;
    fn add_comment(&self, pull_request: &PullRequest, body: &str) -> Result<()>;
    fn edit_comment(&self, pull_request: &PullRequest, id: u64, body: &str) -> Result<()>;
    fn list_threads(&self, pull_request: &PullRequest) -> Result<Vec<Thread>>;
    /// `introduction` is the body of the review that holds `comments`, if the forge requires one.
    fn add_threads(
        &self,
        pull_request: &PullRequest,
        introduction: &str,
        comments: &[NewInlineComment],
    ) -> Result<()>;
    fn resolve_thread(&self, pull_request: &PullRequest, thread: &Thread) -> Result<()>;

    /// The name of the authenticated account, or `None` for an app token.
    fn get_username(&self) -> Result<Option<String>>;
    /// Returns them oldest first, so that a new pull request changes only the last page.
    fn list_open_pull_requests(&self) -> Result<Vec<PullRequest>>;
    fn reply_to_comment(
        &self,
        pull_request: &PullRequest,
        parent: &ReviewComment,
        body: &str,
    ) -> Result<()>;
    /// The latest result of each job, excluding this tool's own jobs.
    fn list_ci_jobs(&self, commit: &CommitId) -> Result<Vec<CiJob>>;
    /// The tail of the log of `job`, or its summary if the log is unavailable.
    fn get_job_log(&self, job: &CiJob) -> String;
    /// Fails unless the pull request's head commit is still `head`.
    fn merge_pull_request(&self, number: u64, head: &CommitId, squash: bool) -> Result<()>;
    /// Returns and resets the number of requests charged to the quota.
    fn take_charged_requests(&self) -> u32;
}
