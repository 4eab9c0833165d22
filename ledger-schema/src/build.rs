//! The turns in which a model builds a change from a spec, before its first review.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CommitId, GuardOverride, Participant, RejectionKind, UntrustedText, is_default};

/// The record of how a change was built.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    /// The metric that each turn must improve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    /// Whether the work is split into steps first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub planned: bool,
    /// Command templates with a `{}`, which a step's check may replace with one plain word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub step_checks: Vec<String>,
    /// Whether the build was pulled from another machine, and so cannot be resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_pulled: bool,
    /// The steps of the plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<BuildStep>,
    /// Every turn, in the order in which the replies arrived.
    pub turns: Vec<Turn>,
}

/// A command that prints a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Metric {
    /// The command.
    pub command: String,
    /// Whether a higher value is better.
    pub maximize: bool,
    /// How many times the command is run on each commit.
    pub replicates: usize,
    /// The measurements of revisions that no turn produced. The first is the baseline.
    pub measured: Vec<Measurement>,
}

/// A metric's values on one commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Measurement {
    /// The measured commit.
    pub commit: CommitId,
    /// The values, as printed; empty if the command printed no number.
    #[serde(rename = "figures")]
    pub values: Vec<String>,
}

/// One step of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BuildStep {
    /// What the step achieves.
    pub goal: UntrustedText,
    /// The only files that the step may modify.
    pub files: Vec<String>,
    /// The command that must succeed for the step to be done.
    pub check: String,
    /// The 1-based numbers of the earlier steps that this step depends on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
}

/// One call of the builder, and its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    /// The agent that was called.
    #[serde(flatten)]
    pub implementer: Participant,
    /// The number of the model call.
    pub call: usize,
    /// The 1-based number of the step; absent if the turn was for the whole build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// Whether the builder reported the step, or else the whole build, as done.
    pub done: bool,
    /// The builder's description of the turn.
    pub note: UntrustedText,
    /// The commit that holds the turn's edits; absent if there were none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The files that the turn added, changed or deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The metric's values on `commit`, as printed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "figures")]
    pub metric_values: Vec<String>,
    /// Why the edits, or the claim to be done, were rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "objection")]
    pub rejection_reason: Option<UntrustedText>,
    /// The class of the rejection, if the edits were rejected; absent in ledgers that only store
    /// the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection_kind: Option<RejectionKind>,
    /// A user's override that accepts the edits, which an earlier entry for the same call rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "allowed")]
    pub guard_override: Option<GuardOverride>,
    /// The result of evaluating the turn.
    pub outcome: TurnOutcome,
}

/// The result of evaluating a turn. The turn's commit is a revision unless the outcome is `pending`
/// or `set_aside`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum TurnOutcome {
    /// The turn has not been evaluated yet.
    Pending,
    /// The turn violated a rule, made the checks worse or did not improve the metric.
    #[serde(rename = "set_aside")]
    Rejected,
    /// The check results are the same as on an earlier revision.
    #[strum(serialize = "no progress")]
    NoProgress,
    /// The turn changed the check results or improved the metric.
    Progress,
    /// The builder reported the work as done, and the checks pass.
    Done,
}

impl Turn {
    /// Whether the turn's edits became a revision.
    pub fn is_kept(&self) -> bool {
        self.commit.is_some()
            && !matches!(self.outcome, TurnOutcome::Pending | TurnOutcome::Rejected)
    }
}
