//! A pull request as the forge reports it, and the events derived from that data.

use jiff::Timestamp;
use ledger_schema::{CommitId, Digest, UntrustedText};
use serde::{Deserialize, Serialize};

/// What the watcher may do for a pull request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchMode {
    /// The user's own pull request: review it, fix it and reply to comments.
    #[serde(rename = "tend")]
    Fix,
    /// Another user's pull request, or one from the user's own fork: review it without fixing.
    Certify,
    /// A pull request from a fork not known to be the user's, whose code must run only on request.
    #[serde(rename = "shun")]
    Skip,
}

/// One entry in the list of open pull requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestSummary {
    pub number: u64,
    pub title: UntrustedText,
    #[serde(rename = "duty")]
    pub mode: WatchMode,
    pub head: CommitId,
    pub branch: String,
    pub base_branch: String,
    /// A digest of everything that a pass applies to: the head, base branch, title and description.
    #[serde(rename = "question")]
    pub subject_digest: Digest,
    pub is_draft: bool,
    #[serde(rename = "updated")]
    pub updated_at: Timestamp,
}

/// The data of a pull request that requires additional API requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestDetail {
    pub head: CommitId,
    pub ci: Ci,
    pub mergeability: Mergeability,
    /// The trusted comments, each as a digest of its id and body.
    pub comments: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ci {
    Running,
    /// The names of the jobs that failed.
    #[serde(rename = "red")]
    Failed(Vec<String>),
    #[serde(rename = "green")]
    Passed,
    /// No job is reported. `WatchState` treats this as `Passed`, unless an earlier head had a job.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mergeability {
    /// The forge is still computing mergeability.
    Unknown,
    Conflicts,
    /// A merge requirement of the forge is unmet, such as an approval.
    #[serde(rename = "held")]
    Blocked,
    #[serde(rename = "clear")]
    Mergeable,
}

/// A trigger for a job. Repeated polls of the same forge state yield equal values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Commit(Digest),
    Ci(CommitId, Ci),
    Comment(Digest),
    Conflict(CommitId),
    Merged,
}

impl Event {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Commit(_) => "a new commit",
            Self::Ci(_, Ci::Failed(_)) => "red CI",
            Self::Ci(..) => "green CI",
            Self::Comment(_) => "a comment",
            Self::Conflict(_) => "a conflict",
            Self::Merged => "the merge",
        }
    }

    /// Whether a later poll can yield this event again, so that it must stay recorded as handled.
    pub fn can_recur(&self, summary: &PullRequestSummary) -> bool {
        match self {
            Self::Commit(digest) => *digest == summary.subject_digest,
            Self::Ci(head, _) | Self::Conflict(head) => *head == summary.head,
            Self::Comment(_) | Self::Merged => true,
        }
    }
}

impl PullRequestDetail {
    /// Passing CI is an event only if `needs_human`, since the loop may have stopped on a CI job
    /// that has since passed.
    pub fn list_events(&self, needs_human: bool) -> impl Iterator<Item = Event> {
        let is_ci_event =
            matches!(self.ci, Ci::Failed(_)) || (self.ci == Ci::Passed && needs_human);
        let ci = is_ci_event.then(|| Event::Ci(self.head.clone(), self.ci.clone()));
        let conflict = (self.mergeability == Mergeability::Conflicts)
            .then(|| Event::Conflict(self.head.clone()));
        ci.into_iter().chain(conflict).chain(self.comments.iter().cloned().map(Event::Comment))
    }
}
