//! The log of runs, model calls and user interventions.

use std::iter::Sum;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Effort, FindingId, Model, Participant, UntrustedText, is_default};

/// One run of `review converge` or `review certify`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The start time.
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// The only findings that the run sends to the implementer. If empty, it sends every one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<FindingId>,
    /// How the run ended; absent while it is running, and if it was killed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ending")]
    pub outcome: Option<RunOutcome>,
    /// The cause of a pause or an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<UntrustedText>,
    /// The branch on which the run left undelivered commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "parked_on")]
    pub undelivered_branch: Option<String>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    /// The commit under review passed.
    Passed,
    /// Findings are open, and the run had no implementer.
    Open,
    /// Only escalated findings remain.
    Escalated,
    /// Six rounds, or three turns of a build, made no progress.
    Stalled,
    /// A fix returned the tree to an earlier state.
    Cycled,
    /// A second fix attempt was rejected.
    OverBudget,
    /// A limit was reached.
    Paused,
    /// A signal ended the run.
    Interrupted,
    /// An agent or git failed.
    Error,
}

/// One model call. Its prompt and reply are stored next to the ledger, named by its number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The 1-based call number.
    pub number: usize,
    /// The 1-based number of the run that made the call.
    pub run: usize,
    /// The number of the call's round.
    pub round: usize,
    /// The agent's role in the call.
    pub role: Role,
    /// The agent that was called.
    #[serde(flatten)]
    pub participant: Participant,
    /// The model that answered, as reported by the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<Model>,
    /// The reasoning effort of the request that was answered. Absent if it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_effort: Option<Effort>,
    /// The id with which the conversation can be resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// Whether the call resumed a conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warm: bool,
    /// The duration of the call.
    pub milliseconds: u64,
    /// The tokens and cost of the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// How the call ended.
    pub outcome: CallOutcome,
    /// The error message, unless the outcome is `answered`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "problem")]
    pub error: Option<UntrustedText>,
}

/// What an agent is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Find problems, and rule on the responses to earlier findings.
    Review,
    /// Find problems without the loop's history.
    Certify,
    /// Respond to findings.
    Fix,
    /// Split the implementation of a spec into steps.
    Plan,
    /// Implement one small part of a spec.
    Build,
}

impl Role {
    /// Whether the role edits files.
    pub fn is_editor(self) -> bool {
        matches!(self, Self::Fix | Self::Build)
    }

    /// Whether the role raises findings.
    pub fn is_reviewer(self) -> bool {
        matches!(self, Self::Review | Self::Certify)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    /// The call is in progress, or its run ended first.
    Unfinished,
    /// The agent returned a valid reply.
    Answered,
    /// The agent returned an invalid reply.
    Invalid,
    /// The model declined to answer.
    Refused,
    /// The agent returned no reply.
    Failed,
}

/// The tokens and cost of calls. A value that the agent does not report is absent, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Input tokens, including cached ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    /// The input tokens that were read from a cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// The input tokens that were written to a cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    /// Output tokens, including reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    /// The output tokens that were spent on reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
    /// The cost, in millionths of a US dollar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
    /// Whether `micro_usd` was computed from a price table, and not reported by the provider.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated: bool,
    /// Whether `micro_usd` omits some tokens, whose price is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partly_priced: bool,
    /// Whether a subscription covers `micro_usd`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subscription: bool,
}

impl Usage {
    /// The sum of the reported input and output tokens.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.unwrap_or(0).saturating_add(self.output_tokens.unwrap_or(0))
    }
}

/// Sums the reported values. A subscription covers the total only if it covers every cost.
impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        let add =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        let is_covered = |usage: Self| usage.subscription || usage.micro_usd.is_none();
        let omits_cost = |priced: Self, other: Self| {
            priced.micro_usd.is_some() && other.micro_usd.is_none() && other.tokens() > 0
        };
        let total = usages.reduce(|a, b| Self {
            input_tokens: add(a.input_tokens, b.input_tokens),
            output_tokens: add(a.output_tokens, b.output_tokens),
            cached_tokens: add(a.cached_tokens, b.cached_tokens),
            cache_write_tokens: add(a.cache_write_tokens, b.cache_write_tokens),
            reasoning_tokens: add(a.reasoning_tokens, b.reasoning_tokens),
            micro_usd: add(a.micro_usd, b.micro_usd),
            estimated: a.estimated || b.estimated,
            partly_priced: a.partly_priced
                || b.partly_priced
                || omits_cost(a, b)
                || omits_cost(b, a),
            subscription: (a.subscription || b.subscription) && is_covered(a) && is_covered(b),
        });
        total.unwrap_or_default()
    }
}

/// A user's action. It clears a stop, and the stop rules count only later events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Intervention {
    /// The kind of action.
    pub action: InterventionKind,
    /// The user who acted.
    #[serde(rename = "by")]
    pub user: String,
    /// The time of the action.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The number of runs that had started.
    pub runs: usize,
    /// The number of rounds that had started.
    pub rounds: usize,
    /// The number of calls that had been made.
    pub calls: usize,
    /// The id of the pull request comment that requested the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<u64>,
}

/// The kinds of user action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InterventionKind {
    /// The user submitted new work for review.
    Committed,
    /// The user ruled on a finding, or responded to one.
    Resolved,
    /// The user changed the budget.
    #[serde(rename = "rebudgeted")]
    BudgetChanged,
    /// The user passed `--continue`.
    Continued,
}
