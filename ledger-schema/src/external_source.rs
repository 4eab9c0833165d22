//! The sources of findings that no reviewer raised.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::CommitId;

/// A user's own finding, or an event on a pull request that was imported as one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "from", rename_all = "snake_case")]
pub enum ExternalSource {
    /// A comment. The occurrence's `detail` is its text, and the history entry's `by` its author.
    Comment {
        /// The comment's id.
        id: CommentId,
    },
    /// `review add`. The history entry's `by` is the user.
    User,
    /// A failed CI job. The occurrence's `detail` is the tail of its log.
    Ci {
        /// The job's name.
        job: String,
        /// The head commit on which the job failed.
        commit: CommitId,
    },
    /// A merge conflict with the base.
    Conflict {
        /// The revision that holds the conflict markers.
        commit: CommitId,
    },
}

/// A forge's identifier for a comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommentId {
    /// The comment's kind. GitHub numbers each kind separately.
    pub kind: CommentKind,
    /// The comment's number, unique within `kind`.
    pub number: u64,
}

/// The kinds of comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CommentKind {
    /// A comment in the conversation. Every GitLab note has this kind.
    Plain,
    /// A comment on a line of the diff.
    Inline,
    /// The body of a review.
    Review,
}
