//! The subject of a review, and its revisions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CommitId, Digest, TreeId};

/// What is under review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    /// One or more documents.
    Spec {
        /// The sorted paths, relative to the repository root.
        files: Vec<String>,
    },
    /// The diff between a branch and its merge-base with the base.
    Change {
        /// The branch; absent for a detached HEAD.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        branch: Option<String>,
        /// The base: a full ref name, or a commit id.
        base: String,
    },
    /// A patch file, applied to a base.
    Patch {
        /// The file's path.
        file: String,
        /// The base: a full ref name, or a commit id.
        base: String,
    },
    /// Existing code, with no diff.
    Audit {
        /// The sorted files and directories, relative to the repository root, which is `.`.
        paths: Vec<String>,
    },
}

impl Subject {
    /// The base that a change or a patch is compared with. A spec and an audit have no base.
    pub fn base(&self) -> Option<&str> {
        match self {
            Self::Spec { .. } | Self::Audit { .. } => None,
            Self::Change { base, .. } | Self::Patch { base, .. } => Some(base),
        }
    }

    /// Whether the subject is a set of documents, as opposed to code.
    pub fn is_spec(&self) -> bool {
        matches!(self, Self::Spec { .. })
    }
}

/// A commit that was put under review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// The commit.
    pub commit: CommitId,
    /// The commit's tree.
    pub tree: TreeId,
    /// For a change, the commit that `commit` is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_base: Option<CommitId>,
    /// A digest of the subject alone, which commits to other files do not change.
    pub content: Digest,
    /// The size of the reviewed text, in bytes.
    pub bytes: usize,
    /// The subject's files that no model is shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "unread")]
    pub excluded_files: Vec<ExcludedFile>,
    /// What created the commit.
    #[serde(flatten)]
    pub origin: Origin,
    /// Whether the commit has been on the user's own branch.
    pub delivered: bool,
}

/// A file of a subject that no model is shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExcludedFile {
    /// The file's path.
    pub path: String,
    /// Why the file is excluded.
    #[serde(rename = "kind")]
    pub reason: ExclusionReason,
}

/// Why a file is excluded from review.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExclusionReason {
    /// The file is not text.
    Binary,
    /// The file is the output of a code generator.
    Generated,
    /// The file matches `exclude` in the settings.
    #[strum(serialize = "by `exclude`")]
    Configured,
    /// The file matches no glob of `--path`.
    #[strum(serialize = "outside `--path`")]
    OutOfScope,
    /// The file is a minified script or style sheet, or a source map.
    Minified,
    /// The file is a notebook, of which only the source cells are shown.
    #[strum(serialize = "notebook outputs and metadata")]
    NotebookOutputs,
    /// The file is shown without its long runs of base64.
    #[strum(serialize = "embedded base64")]
    Base64,
    /// The file is a package manager's lock file, of which reviewers get a digest.
    Lock,
    /// The path is a submodule or a nested repository, whose own files are not shown.
    Submodule,
    /// In an audit, the path is a symbolic link or a submodule, which is not followed.
    Link,
    /// The file is an image that a spec links to.
    Image,
    /// The file has an uncommitted edit that `assume-unchanged` or `skip-worktree` hides from git.
    #[strum(serialize = "edit hidden from git")]
    HiddenEdit,
    /// The file is untracked, and has the name of a credentials file.
    #[strum(serialize = "untracked credentials")]
    Credentials,
}

impl ExclusionReason {
    /// Whether only a part of the file is excluded.
    pub fn is_partial(self) -> bool {
        matches!(self, Self::NotebookOutputs | Self::Base64)
    }
}

/// What created a revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "origin", rename_all = "snake_case")]
pub enum Origin {
    /// The author's commit, or a snapshot of their uncommitted work.
    Author {
        /// The author's HEAD commit; absent before a repository's first commit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        head: Option<CommitId>,
        /// The author's own files, which are the budget's default scope.
        files: Vec<String>,
    },
    /// A fix attempt.
    Fix,
    /// A turn of the builder.
    Build,
    /// An undelivered fix, reapplied on top of the author's newer work.
    Replay {
        /// The original fix commit.
        of: CommitId,
    },
}
