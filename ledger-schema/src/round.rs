//! Rounds, and the reviews, checks and fix attempts that they consist of.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::{
    Choices, CommitId, Digest, FindingId, Participant, Role, SandboxRecord, TreeId, UntrustedText,
    is_default,
};

/// One review of one commit, then the fixes for its blocking findings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// The 1-based round number.
    pub number: usize,
    /// The reviewed commit.
    pub commit: CommitId,
    /// The 1-based index of `commit` in `revisions`.
    pub revision: usize,
    /// The number of unsettled findings after the review: this round's point on the curve.
    pub blocking: usize,
    /// The reviews; empty if a check failed first.
    pub reviews: Vec<Review>,
    /// The implementer's attempts. Only the last one can have been committed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "fix_passes")]
    pub fix_attempts: Vec<FixAttempt>,
}

/// One reviewer's valid reply. Its findings and rulings are in the findings' histories.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// The agent that reviewed.
    #[serde(flatten)]
    pub reviewer: Participant,
    /// The reviewer's role.
    pub role: Role,
    /// The number of the model call.
    pub call: usize,
    /// Whether the reviewer read the whole subject in a new conversation, with no loop history.
    pub fresh: bool,
    /// The digest of the goal, spec, floor and visual checks that the reviewer was given.
    #[serde(rename = "brief")]
    pub criteria_digest: Digest,
    /// The blocking findings that the review raised.
    pub raised: Vec<FindingId>,
    /// The reviewer's summary.
    pub summary: UntrustedText,
    /// The 0-based index of the review among this reviewer's samples in the round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sample: usize,
    /// The files that the reviewer was shown, if the review was fresh or covered a part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The reviewed part, if the subject was too large for one call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

impl Review {
    /// Whether this review completes the reviewer's assigned parts.
    pub fn is_final_part(&self) -> bool {
        self.part.as_ref().is_none_or(|part| part.last)
    }
}

/// The part of a subject that one call reviews.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// The 1-based part number.
    pub number: usize,
    /// The number of parts in the whole subject.
    #[serde(rename = "of")]
    pub count: usize,
    /// The maximum size of a part, in bytes. The same revision and size always give the same split.
    pub size: usize,
    /// Whether no other part was still pending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last: bool,
}

/// One attempt by the implementer to fix findings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FixAttempt {
    /// The agent that made the attempt.
    #[serde(flatten)]
    pub implementer: Participant,
    /// The number of the model call.
    pub call: usize,
    /// The files that the attempt added, changed or deleted.
    pub files: Vec<String>,
    /// The result of evaluating the attempt.
    #[serde(flatten)]
    pub outcome: FixOutcome,
    /// The user's override that accepted the attempt after a guard had rejected it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "allowed")]
    pub guard_override: Option<GuardOverride>,
    /// The check that fails with only the attempt's tests applied, and passes with all its edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_by: Option<String>,
}

/// A user's approval of a rejected fix attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GuardOverride {
    /// The user who approved the attempt.
    #[serde(rename = "by")]
    pub user: String,
    /// Why the attempt had been rejected.
    #[serde(rename = "despite")]
    pub violation: String,
    /// The user's reason.
    pub reason: UntrustedText,
}

/// The result of evaluating a fix attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum FixOutcome {
    /// The edits became the next revision.
    Committed {
        /// The commit that holds the edits.
        commit: CommitId,
    },
    /// The implementer replied without editing any file.
    Unchanged,
    /// The attempt violated a rule, so neither its edits nor its responses count.
    #[serde(rename = "set_aside")]
    Rejected {
        /// A commit that preserves the edits.
        commit: CommitId,
        /// The class of the rejection; absent in ledgers that only store `reason`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kind: Option<RejectionKind>,
        /// The violated rule.
        reason: String,
        /// The implementer's responses to the findings.
        responses: Vec<Response>,
    },
}

/// Why an implementer's edits were rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RejectionKind {
    /// The edits violate the budget, a guard or a check, or no longer apply.
    Violation,
    /// No reviewer could read the result, so no user can allow the edits.
    Unreviewable,
    /// A user declined the edits.
    Declined,
}

impl RejectionKind {
    /// Classifies a rejection that was stored without a kind, by the prefix of its `reason`.
    pub fn from_stored_reason(reason: &str) -> Self {
        if reason.starts_with("it leaves nothing fit to review") {
            Self::Unreviewable
        } else if reason.starts_with("a person declined it") {
            Self::Declined
        } else {
            Self::Violation
        }
    }
}

impl FixOutcome {
    /// The class of the rejection, if the attempt was rejected.
    pub fn rejection_kind(&self) -> Option<RejectionKind> {
        let Self::Rejected { kind, reason, .. } = self else { return None };
        Some(kind.unwrap_or_else(|| RejectionKind::from_stored_reason(reason)))
    }
}

/// An implementer's reply and edits, after its call has ended and before they are committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PendingFix {
    /// The agent that made the fix.
    #[serde(flatten)]
    pub implementer: Participant,
    /// The number of the model call.
    pub call: usize,
    /// An unsigned commit that preserves the edits; absent if there were none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The implementer's responses to the findings.
    pub responses: Vec<Response>,
    /// Present if a user has overridden the guards for this fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "allowed")]
    pub guard_override: Option<GuardOverride>,
}

/// An implementer's response to one finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    /// The finding's id.
    pub id: FindingId,
    /// The kind of response.
    pub action: ResponseAction,
    /// The description of the fix, or the reason for making none.
    pub note: UntrustedText,
    /// For `fixed`, the design choice that the fix makes on the author's behalf.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<UntrustedText>,
    /// For `needs_human`, the possible answers.
    #[serde(flatten)]
    pub choices: Choices,
}

impl Response {
    /// A response with no design choice and no options.
    pub fn new(id: FindingId, action: ResponseAction, note: UntrustedText) -> Self {
        Self { id, action, note, decision: None, choices: Choices::default() }
    }
}

/// The kinds of response to a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum ResponseAction {
    /// The finding is fixed.
    Fixed,
    /// The finding is invalid.
    Disputed,
    /// The finding does not block, and is not worth fixing.
    Declined,
    /// Only the author can decide.
    NeedsHuman,
}

/// The result of one check on one revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    /// The command.
    pub command: String,
    /// The command that prepared the worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// The sandbox that the check ran in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxRecord>,
    /// The 1-based index in `revisions` of the revision that was current.
    pub revision: usize,
    /// The tree that the check ran on: the revision's, or one used to evaluate a fix.
    pub tree: TreeId,
    /// The 1-based number of the run that executed the check.
    pub run: usize,
    /// Whether the check succeeded.
    pub passed: bool,
    /// The tail of the check's output, if it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: UntrustedText,
    /// The images that the check produced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

/// An image that a check produced. It is stored next to the ledger, named by its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// The path that the check wrote.
    pub path: String,
    /// The SHA-256 of the file's bytes.
    pub digest: Digest,
}
