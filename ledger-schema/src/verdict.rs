//! Passes, with their waivers and independence, and administrators' overrides.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CommitId, Digest, Effort, ExcludedFile, FindingId, GuardOverride, Model, ReviewParameters,
    Severity, Status, UntrustedText, is_default,
};

/// A PASS. It is live for its own commit and merge-base only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pass {
    /// The commit that passed.
    pub commit: CommitId,
    /// The commit that the certifier read, if this pass renews that commit's for an identical tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed_commit: Option<CommitId>,
    /// For a change, the commit that `commit` was compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_base: Option<CommitId>,
    /// The digest of the subject at `commit`.
    pub content: Digest,
    /// The number of the round that certified the commit.
    pub round: usize,
    /// The number of the certifier's call, or of the last one if there were several.
    pub call: usize,
    /// The time of the pass.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The parameters under which the commit passed. Every check in them succeeded.
    #[serde(rename = "terms")]
    pub parameters: ReviewParameters,
    /// The model that answered in `call`.
    pub certified_by: Model,
    /// The reasoning effort of `call`. Absent if the choice was left to the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The models that reviewed and certified, as reported by their agents.
    #[serde(rename = "judges")]
    pub reviewer_models: Vec<Model>,
    /// The independence of those models from the models that wrote the subject or made fixes.
    pub independence: Independence,
    /// Findings that a user waived or deferred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "excused")]
    pub waivers: Vec<Waiver>,
    /// The design choices that fixes made on the author's behalf.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<DesignDecision>,
    /// Findings that, according to a reviewer, the change did not cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preexisting: Vec<FindingId>,
    /// Minor findings that did not block because their text had already been reviewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub late_minors: Vec<FindingId>,
    /// Each file that the certifier read, with the numbers of the calls that covered it.
    pub coverage: BTreeMap<String, Vec<usize>>,
    /// The guard overrides of the accepted fix attempts and build turns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "allowed")]
    pub guard_overrides: Vec<GuardOverride>,
    /// The files that no model read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "unread")]
    pub excluded_files: Vec<ExcludedFile>,
    /// Whether a blocking finding was later raised or upheld against the same content.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked: bool,
}

/// A finding that a user waived or deferred, as listed in a pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The finding's id.
    pub id: FindingId,
    /// The finding's title.
    pub title: UntrustedText,
    /// The finding's severity.
    pub severity: Severity,
    /// `waived` or `deferred`.
    pub status: Status,
    /// The user who decided. A forge account starts with `@`.
    #[serde(rename = "by")]
    pub user: String,
    /// The user's reason.
    pub reason: UntrustedText,
}

/// A design choice that an implementer made in a fix, such as a retry interval or an encoding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DesignDecision {
    /// The finding that the fix addresses.
    pub id: FindingId,
    /// The choice, in the implementer's words.
    pub decision: UntrustedText,
}

/// An administrator's approval to merge a commit that has no pass. It never counts as a pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    /// The approved commit.
    pub commit: CommitId,
    /// The 1-based index in `revisions` of the revision that was current.
    pub revision: usize,
    /// The administrator.
    #[serde(rename = "by")]
    pub user: String,
    /// The time at which the override was recorded.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The administrator's reason.
    pub reason: UntrustedText,
}

/// The closest relation between a model that reviewed and one that wrote or fixed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Independence {
    /// The same model wrote and reviewed.
    SameModel,
    /// Two models of one vendor.
    SameVendor,
    /// Models of different vendors.
    DifferentVendors,
    /// No model is known to have written or fixed the subject.
    NoImplementer,
}
