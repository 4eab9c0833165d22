//! A review's parameters: its criteria, participants, checks and file budget.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Severity, UntrustedText, is_default};

/// The parameters of a run, and the conditions under which a pass was recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewParameters {
    /// What the subject is meant to achieve, in the user's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<UntrustedText>,
    /// A document that the subject is meant to satisfy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<SpecReference>,
    /// The files of a change that are reviewed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// The lowest severity that blocks.
    pub floor: Severity,
    /// The agent that makes the fixes; absent if the run only certifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub implementer: Option<Participant>,
    /// The models that wrote the subject. If empty, the author is unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub authors: Vec<Model>,
    /// The agents that review each round.
    #[schemars(length(min = 1))]
    pub reviewers: Vec<Participant>,
    /// How many additional times each reviewer reviews the subject in the first round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_samples: usize,
    /// The agent that gives the fresh review that a pass requires.
    pub certifier: Participant,
    /// The agent that replaces an unavailable one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Participant>,
    /// The agents that were replaced. The fields above then name their replacements instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "replaced")]
    pub replacements: Vec<AgentReplacement>,
    /// Whether a model may review its own fixes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub same_model: bool,
    /// The command that prepares a worktree for the checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// How the checks are isolated. Absent if there are none, and in a ledger from version 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxRecord>,
    /// Commands that must succeed in every round.
    pub checks: Vec<String>,
    /// Commands that must succeed before a pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub final_checks: Vec<String>,
    /// The checks whose images the reviewers evaluate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub visuals: Vec<VisualCheck>,
    /// Whether the run continues the ledger's build.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "builds")]
    pub is_build: bool,
    /// Globs of the files that no fix may modify.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protected: Vec<String>,
}

impl ReviewParameters {
    /// Every declared check: `checks`, then `final_checks`.
    pub fn all_checks(&self) -> impl Iterator<Item = &String> {
        self.checks.iter().chain(&self.final_checks)
    }

    /// Whether any check runs outside a sandbox.
    pub fn has_unsandboxed_checks(&self) -> bool {
        let mechanism = self.sandbox.as_ref().map(|sandbox| sandbox.mechanism);
        self.all_checks().next().is_some()
            && mechanism.is_none_or(|mechanism| mechanism == SandboxMechanism::Disabled)
    }

    /// The reviewers, then the certifier, which may also be a reviewer.
    pub fn reviewers_and_certifier(&self) -> impl Iterator<Item = &Participant> {
        self.reviewers.iter().chain([&self.certifier])
    }

    /// The implementer, then the reviewers and the certifier.
    pub fn participants(&self) -> impl Iterator<Item = &Participant> {
        self.implementer.iter().chain(self.reviewers_and_certifier())
    }

    /// A digest of the goal, spec, floor, visual checks and scope. A review is valid only for these
    /// criteria.
    pub fn criteria_digest(&self) -> Digest {
        let spec = self.spec.as_ref().map(|spec| &spec.digest);
        let criteria = (&self.goal, spec, self.floor, &self.visuals);
        // Stored reviews of a whole change have a digest without a scope.
        if is_default(&self.scope) {
            Digest::from_value(&criteria)
        } else {
            Digest::from_value(&(criteria, &self.scope))
        }
    }
}

/// The files of a change that are reviewed. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    /// Globs of the only files that are reviewed; empty if there is no such limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// Globs of the files that the settings exclude.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

/// The sandbox that checks run in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxRecord {
    /// The mechanism that enforces the sandbox.
    pub mechanism: SandboxMechanism,
    /// The paths that the settings make readable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    /// The paths that the settings make writable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
}

/// An operating system's sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum SandboxMechanism {
    /// Landlock, on Linux.
    Landlock,
    /// Seatbelt, on macOS.
    Seatbelt,
    /// The settings disable the sandbox.
    #[strum(serialize = "disabled")]
    Disabled,
}

/// A check that produces images, and the criteria that they must meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VisualCheck {
    /// The command.
    pub check: String,
    /// The PNG or JPEG files that the command writes, relative to the repository root.
    pub images: Vec<String>,
    /// What the images must show.
    pub criteria: UntrustedText,
}

/// A requested agent that was unavailable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentReplacement {
    /// The replaced agent.
    #[serde(flatten)]
    pub participant: Participant,
    /// The agent that was selected automatically in its place. Absent if the fallback replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub substitute: Option<String>,
    /// Why the agent was unavailable.
    pub reason: UntrustedText,
}

/// A document that reviewers receive along with the subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SpecReference {
    /// The document's path, relative to the repository root if it is inside the repository.
    pub path: String,
    /// The digest of the document's text.
    pub digest: Digest,
}

/// An agent and its requested model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Participant {
    /// The agent's name, such as `codex`, `claude:opus` or `codex+security`.
    pub agent: String,
    /// The requested model.
    pub model: Model,
    /// For a reviewer, the single concern to focus on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lens: Option<UntrustedText>,
    /// The reasoning effort that the user set. If absent, the role's default applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
}

impl Participant {
    /// Creates a participant with no lens and the default effort.
    pub fn new(agent: impl Into<String>, model: Model) -> Self {
        Self { agent: agent.into(), model, lens: None, effort: None }
    }

    /// The effort that is requested of the agent as a reviewer or certifier.
    pub fn review_effort(&self) -> Effort {
        self.effort.unwrap_or(Effort::REVIEW_DEFAULT)
    }
    /// The agent's name without its `+LENS` suffix.
    pub fn base_name(&self) -> &str {
        self.agent
            .rsplit_once('+')
            .filter(|_| self.lens.is_some())
            .map_or(&self.agent, |(name, _)| name)
    }

    /// The same agent, with no lens.
    #[must_use]
    pub fn without_lens(&self) -> Self {
        Self { agent: self.base_name().to_owned(), lens: None, ..self.clone() }
    }
}

/// How much a model reasons before it answers, in ascending order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Effort {
    /// The fastest and cheapest level.
    Low,
    /// The level between `low` and `high`.
    Medium,
    /// The default for reviewers and certifiers.
    High,
    /// The level between `high` and `max`. Only some models support it.
    Xhigh,
    /// The highest level. Only some models support it.
    Max,
}

impl Effort {
    /// The effort of a reviewer or certifier for which none is set.
    pub const REVIEW_DEFAULT: Self = Self::High;
}

/// A model, as `vendor/name` in lower case. The name `default` leaves the choice to the agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Model(String);

impl Model {
    const DEFAULT: &str = "default";

    /// Creates a model from an `id` of the form `vendor/name`.
    pub fn new(id: &str) -> Self {
        Self(id.trim().to_lowercase())
    }

    /// Creates `vendor/name`, or `vendor/default` if `name` is `None`.
    pub fn from_parts(vendor: &str, name: Option<&str>) -> Self {
        Self::new(&format!("{vendor}/{}", name.unwrap_or(Self::DEFAULT)))
    }

    /// The part before the first slash.
    pub fn vendor(&self) -> &str {
        self.0.split_once('/').map_or("", |(vendor, _)| vendor)
    }

    /// The part after the first slash.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// Whether the agent selects the model.
    pub fn is_default(&self) -> bool {
        self.name() == Self::DEFAULT
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The files that fix attempts may modify.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// Globs of the allowed files. If empty: the author's own files and, for a change, three
    /// others.
    pub allow: Vec<String>,
    /// The maximum number of distinct files that all fix attempts together may modify.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_files: Option<usize>,
    /// The changes since the budget was first declared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<BudgetChange>,
}

/// A user's change to the budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetChange {
    /// The user who changed the budget.
    #[serde(rename = "by")]
    pub user: String,
    /// The time of the change.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The user's reason.
    pub reason: UntrustedText,
    /// The value of `allow` before the change.
    pub previous_allow: Vec<String>,
    /// The value of `max_files` before the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_max_files: Option<usize>,
}
