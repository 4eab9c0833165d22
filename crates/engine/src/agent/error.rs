//! `AgentError`, and the classification of every provider's errors into it.

use std::fmt::Display;
use std::time::Duration;

use ledger_schema::Effort;
use review_core::ledger::limits::Limit;
use review_core::text;
use serde_json::Value;

use super::{Agent, MAX_REPLY_BYTES};
use crate::secrets;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("the login was rejected: {0}")]
    Authentication(String),
    #[error("the quota or credit is exhausted: {0}")]
    QuotaExhausted(String),
    /// A subscription's limit, which resets automatically.
    #[error("the usage limit is reached: {detail}")]
    UsageLimit { detail: String, resets_at: Option<jiff::Timestamp> },
    /// A rate limit or an outage. This is the only retryable error.
    #[error("the service is unavailable: {0}")]
    Unavailable(String),
    /// An HTTP status from 400 to 499 that no other variant covers.
    #[error("{0}")]
    Rejected(String),
    #[error("the effort `{0}` was rejected: {1}")]
    EffortRejected(Effort, String),
    #[error("the model refused: {0}")]
    Refused(String),
    #[error("the prompt is too large for the model: {0}")]
    PromptTooLarge(String),
    #[error("the reply is truncated: {0}")]
    Truncated(String),
    #[error("the conversation to resume no longer exists")]
    ConversationLost,
    #[error("the call timed out after {} without output", humantime::format_duration(*.0))]
    IdleTimeout(Duration),
    #[error("the call was aborted after more than {} MiB of output", MAX_REPLY_BYTES >> 20)]
    OutputTooLarge,
    #[error(transparent)]
    Limit(Limit),
    #[error("{0}")]
    Other(String),
}

const QUOTA_PATTERNS: &[&str] = &[
    "insufficient_quota",
    "spend_limit",
    "spend limit",
    "credit_balance",
    "credit balance",
    "usage_limit_exceeded",
    "billing_error",
    "perday",
    "daily quota",
    "limit: 0",
    "quota exceeded. check your plan",
    "api usage limits",
    "out of credits",
    "spend cap",
];
const PROMPT_TOO_LARGE_PATTERNS: &[&str] = &[
    "prompt is too long",
    "prompt as too long",
    "context_length_exceeded",
    "context length",
    "context size",
    "context window",
    "exceed_context_size",
    "maximum number of tokens",
    "request_too_large",
    "exceeds the maximum length",
];
const TRUNCATION_PATTERNS: &[&str] = &["output token maximum", "reason: max_output_tokens"];
const REFUSAL_PATTERNS: &[&str] = &[
    "cyber_policy",
    "content_filter",
    "content_policy",
    "usage policy",
    "content policy",
    "refusal",
    "refused to",
    "flagged for possible",
];
const AUTHENTICATION_PATTERNS: &[&str] = &[
    "authentication_",
    "invalid_api_key",
    "api_key_invalid",
    "api key not valid",
    "unauthenticated",
    "no api key",
    "token could not be refreshed",
    "session could not be refreshed",
];
const TRANSIENT_PATTERNS: &[&str] = &[
    "overloaded",
    "rate_limit",
    "rate limit",
    "server_error",
    "api_error",
    "timeout_error",
    "resource_exhausted",
    "at capacity",
    "experiencing high demand",
];

const EFFORT_PATTERNS: &[&str] = &[
    "effort",
    "think value",
    "support thinking",
    "--thinking",
    "thinking level",
    "thinking_level",
    "thinkinglevel",
];

impl AgentError {
    /// Classifies an error by `body` first and `status` second, since a 429 can mean exhausted
    /// credit. If `status` is `None`, it is parsed from `body`.
    pub fn classify(status: Option<u64>, body: &str) -> Self {
        let lowercase_body = body.to_lowercase();
        let contains_any =
            |patterns: &[&str]| patterns.iter().any(|pattern| lowercase_body.contains(pattern));
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let error = json.get("error").or(json[0].get("error")).unwrap_or(&json);
        let status =
            status.or(error["code"].as_u64()).or_else(|| find_http_status(&lowercase_body));
        let message = error["message"].as_str().or(error.as_str()).unwrap_or(body);
        let detail = match (status, redact_and_truncate(message)) {
            (Some(status), message) if !message.contains(&status.to_string()) => {
                format!("HTTP {status} {message}")
            }
            (_, message) => message,
        };
        match status {
            _ if contains_any(QUOTA_PATTERNS) => Self::QuotaExhausted(detail),
            _ if contains_any(PROMPT_TOO_LARGE_PATTERNS) => Self::PromptTooLarge(detail),
            _ if contains_any(TRUNCATION_PATTERNS) => Self::Truncated(detail),
            _ if contains_any(REFUSAL_PATTERNS) => Self::Refused(detail),
            _ if contains_any(AUTHENTICATION_PATTERNS) => Self::Authentication(detail),
            Some(401 | 403) => Self::Authentication(detail),
            Some(402) => Self::QuotaExhausted(detail),
            Some(413) => Self::PromptTooLarge(detail),
            Some(408 | 409 | 429 | 500..) => Self::Unavailable(detail),
            Some(400..) => Self::Rejected(detail),
            None if contains_any(TRANSIENT_PATTERNS) => Self::Unavailable(detail),
            _ => Self::Other(detail),
        }
    }

    /// A `UsageLimit` error, if the unstructured `output` of a process reports one.
    pub(super) fn parse_usage_limit(output: &str) -> Option<Self> {
        let line = output.lines().rfind(|line| line.contains("hit your usage limit"))?;
        Some(Self::UsageLimit { detail: redact_and_truncate(line), resets_at: None })
    }

    /// An `Other` error with `message`, followed by the tail of the process's `output`.
    pub fn from_process_output(message: impl Display, output: &str) -> Self {
        Self::Other(match redact_and_truncate(output) {
            output if output.is_empty() => message.to_string(),
            output => format!("{message}: {output}"),
        })
    }

    /// The user's next step after this error from `agent`.
    pub fn build_hint(&self, agent: &dyn Agent) -> String {
        match self {
            Self::Authentication(_) => return agent.build_login_hint(),
            Self::QuotaExhausted(_) => {
                "Add credit or raise the limit with the provider, or choose another agent"
            }
            Self::UsageLimit { .. } | Self::Unavailable(_) => {
                "Try again later, or name a `fallback` agent"
            }
            Self::Refused(_) => "A refusal is not a review. Choose another model",
            Self::PromptTooLarge(_) => "Set `context_tokens` in the agent's table in review.toml to the model's context window, so that the subject is reviewed in parts",
            Self::Truncated(_) => "Choose another model, or review a smaller subject",
            Self::IdleTimeout(_) => "If the agent needs more time, raise `idle` under `[limits]` in review.toml",
            Self::Rejected(message) if message.contains("anthropic-workspace-id") => "Add `headers = { anthropic-workspace-id = \"wrkspc_...\" }` to the agent's table in review.toml, or set ANTHROPIC_CUSTOM_HEADERS",
            Self::EffortRejected(..) => "Choose an effort that the model supports, or omit `--effort` and the agent's `effort`",
            Self::Rejected(_) | Self::ConversationLost | Self::OutputTooLarge | Self::Limit(_) | Self::Other(_) => {
                "Run `review doctor` to test each agent"
            }
        }
        .into()
    }

    /// Whether the error names a parameter or a flag that sets the reasoning effort.
    pub(super) fn mentions_effort(&self) -> bool {
        let (Self::Rejected(message) | Self::Unavailable(message) | Self::Other(message)) = self
        else {
            return false;
        };
        let message = message.to_lowercase();
        EFFORT_PATTERNS.iter().any(|pattern| message.contains(pattern))
    }

    /// Whether the error persists despite waiting or retrying.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Authentication(_) | Self::QuotaExhausted(_))
    }

    /// Whether the agent's account cannot use its model at all.
    pub fn shows_unusable_agent(&self) -> bool {
        self.is_permanent() || matches!(self, Self::Rejected(_))
    }

    /// Whether the agent rather than the request caused the error, so that a fallback may succeed.
    pub fn allows_fallback(&self) -> bool {
        !matches!(
            self,
            Self::Refused(_)
                | Self::PromptTooLarge(_)
                | Self::Truncated(_)
                | Self::Limit(_)
                | Self::EffortRejected(..)
        )
    }
}

impl From<std::io::Error> for AgentError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(format!("the agent could not be run: {error}"))
    }
}

/// Redacts `text` before truncating it, since a partial key would not be recognized.
fn redact_and_truncate(text: &str) -> String {
    text::truncate_start(&secrets::redact(text), 2000).into_owned()
}

fn find_http_status(text: &str) -> Option<u64> {
    let after_labels = ["status: ", "status ", "\"code\":"]
        .iter()
        .filter_map(|label| Some(text.split_once(label)?.1.trim_start()));
    [text].into_iter().chain(after_labels).find_map(|rest| {
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().filter(|status| (400..600).contains(status))
    })
}
