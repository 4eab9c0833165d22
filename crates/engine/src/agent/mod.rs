//! The `Agent` trait, with its request and response types. An agent is the CLI or HTTP API through
//! which a model is called.
//!
//! To add a CLI or an API, add one file to `cli/` or `api/`, and list it in `registry`.

pub mod api;
pub mod cli;
mod effort;
pub mod error;
pub mod file_tools;
pub mod health_check;
pub mod json_lines;
pub mod options;
pub mod registry;
pub mod script_references;
pub mod selection;
pub mod standalone_call;
mod tool_calls;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role, Usage};
use review_core::ledger::limits::RemainingQuota;
use review_core::pricing::Prices;
use serde_json::Value;

pub use self::error::AgentError;
use self::file_tools::FileTools;
use crate::process::ProcessTag;
use crate::store::image::ImageFile;

/// The maximum size of one reply or one stream event.
const MAX_REPLY_BYTES: usize = 16 << 20;

#[async_trait(?Send)]
pub trait Agent {
    /// The model that the agent is configured to use.
    fn model(&self) -> Model;

    /// Whether the agent reads and edits the worktree directly. If not, it has at most the
    /// request's `file_tools`, and may return edits in its reply.
    fn has_filesystem_access(&self) -> bool {
        true
    }

    /// Whether the agent forwards images to its model, given the user's `images` setting.
    fn supports_images(&self, _images_setting: Option<bool>) -> bool {
        false
    }

    /// The effort of a review for which the user has set none. `None` if it is unknown whether the
    /// agent applies an effort.
    fn default_review_effort(&self) -> Option<Effort> {
        None
    }

    /// Whether the agent reports the cost of each call.
    fn reports_cost(&self) -> bool {
        false
    }

    /// The files in the user's checkout that the agent executes.
    fn scripts(&self) -> &[String] {
        &[]
    }

    /// The version of the agent's CLI, or the origin of its API.
    fn query_version(&self) -> Option<String>;

    /// The hint to show after an authentication failure.
    fn build_login_hint(&self) -> String;

    /// Checks that the agent is usable in `role` and detects its billing, without calling a model.
    fn probe(&self, role: Role) -> Result<Billing>;

    /// Checks that the agent may be selected although the user has not named it.
    fn require_auto_selectable(&self) -> Result<()> {
        Ok(())
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Billing {
    Subscription,
    Key,
    /// The model runs locally, or the agent does not report its billing.
    Unknown,
}

pub struct AgentRequest<'a> {
    pub role: Role,
    /// The reasoning effort. `None` leaves the choice to the model.
    pub effort: Option<Effort>,
    pub prompt: &'a str,
    /// The images that the prompt refers to, in order. Empty unless the agent supports images.
    pub images: &'a [ImageFile],
    /// The reply's JSON Schema, which `schema_file` also contains.
    pub schema: &'a Value,
    pub schema_file: &'a Path,
    /// A JSON file that describes the call to a command agent.
    pub description_file: &'a Path,
    /// The agent may create its own files as siblings of this directory.
    pub working_directory: &'a Path,
    pub file_tools: Option<&'a FileTools<'a>>,
    pub resumed_conversation: Option<&'a Conversation>,
    pub idle_timeout: Duration,
    pub remaining_quota: RemainingQuota,
    pub prices: &'a Prices,
    /// Accumulates usage separately from the response, since a failed call can be billed too.
    pub usage_counter: &'a UsageCounter,
    /// The reply text received so far. It may report a finding even if the call fails or is
    /// interrupted.
    pub partial_reply: &'a RefCell<String>,
    /// A description of each tool call, which the engine removes once it has reported it.
    pub tool_calls: &'a RefCell<Vec<String>>,
    pub process_tag: &'a ProcessTag,
}

#[derive(Default)]
pub struct UsageCounter {
    usage: Cell<Usage>,
    is_overage: Cell<bool>,
}

impl UsageCounter {
    pub fn add(&self, usage: Usage) {
        self.usage.set([self.usage.get(), usage].into_iter().sum());
    }

    pub fn total(&self) -> Usage {
        self.usage.get()
    }

    /// Records that the call is billed in addition to the agent's subscription.
    pub fn mark_overage(&self) {
        self.is_overage.set(true);
    }

    pub fn is_overage(&self) -> bool {
        self.is_overage.get()
    }
}

/// A conversation to continue.
pub struct Conversation {
    pub id: String,
    /// The conversation's usage before this call. Some agents report only cumulative totals.
    pub prior_usage: Usage,
}

/// An agent's output, not yet validated as a reply.
#[derive(Default)]
pub struct AgentResponse {
    pub text: String,
    /// Whether the model stopped before completing `text`.
    pub truncated: bool,
    /// The CLI's standard error, which often explains an empty reply.
    pub stderr: String,
    /// The id with which to resume the conversation.
    pub conversation_id: Option<String>,
    /// The model that answered.
    pub model: Option<Model>,
    /// The effort of the request that was answered.
    pub effort: Option<Effort>,
    /// Notes for the user on features that the call lacked. Each follows the agent's name.
    pub notes: Vec<String>,
}

/// Why a model stopped generating. Only a recognized reason yields a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
enum StopReason {
    Complete,
    Truncated,
    Refused(String),
    Unknown(String),
}

impl StopReason {
    /// Parses any provider's stop reason. Stopping for a tool call counts as `Complete`.
    fn parse(reason: &str) -> Self {
        match reason.to_lowercase().replace('-', "_").as_str() {
            "stop" | "eos" | "eos_token" | "end_turn" | "completed" | "tool_use" | "tool_calls" => {
                Self::Complete
            }
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "max_messages"
            | "continuation"
            | "model_context_window_exceeded"
            | "reasoning_deadline_exceeded" => Self::Truncated,
            "refusal" | "content_filter" | "safety" | "recitation" | "prohibited_content"
            | "blocklist" | "spii" => Self::Refused(reason.into()),
            _ => Self::Unknown(reason.into()),
        }
    }

    /// Whether the reply is truncated. A refusal or an unknown reason is an error.
    fn check_truncated(self) -> Result<bool, AgentError> {
        match self {
            Self::Complete => Ok(false),
            Self::Truncated => Ok(true),
            Self::Refused(reason) => Err(AgentError::Refused(reason)),
            Self::Unknown(reason) => Err(AgentError::Other(format!(
                "the model stopped with the unrecognized stop reason {reason:?}"
            ))),
        }
    }
}

fn to_owned_string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// The sum of the `counts` that are present, or `None` if none is.
fn sum_counts<const N: usize>(counts: [&Value; N]) -> Option<u64> {
    counts.into_iter().filter_map(Value::as_u64).reduce(u64::saturating_add)
}

/// Identifies the model that `provider` serves as `name`. The vendor is inferred from `name` where
/// possible, so that a model has the same identity through any gateway.
pub fn identify_model(provider: &str, name: &str) -> Model {
    const FAMILIES: [(&str, &str); 3] =
        [("claude-", "anthropic"), ("gpt-", "openai"), ("gemini-", "google")];
    let name = name.to_lowercase();
    let recognized = FAMILIES.iter().find_map(|(prefix, vendor)| {
        let start = name
            .match_indices(prefix)
            .map(|(start, _)| start)
            .find(|&start| start == 0 || name[..start].ends_with(['/', '.']))?;
        Some(Model::from_parts(vendor, Some(&name[start..])))
    });
    recognized.unwrap_or_else(|| {
        if name.contains('/') && !name.starts_with('/') {
            Model::new(&name)
        } else {
            Model::from_parts(provider, Some(&name))
        }
    })
}
