//! The specification and state of an agent call, and the trait that each kind of call implements.

use anyhow::Result;
use ledger_schema::{CommitId, FindingId, Participant, Role};
use review_core::findings::assignment::ReviewRequest;
use serde_json::Value;

use super::Engine;
use super::workspaces::AgentFiles;
use crate::prompt::{PromptInput, RejectedReply};
use crate::subject::parts::Chunk;

pub struct CallSpec {
    pub participant: Participant,
    pub role: Role,
    pub round: usize,
    /// The findings that the reply must address.
    pub findings: Vec<FindingId>,
    pub schema: Value,
    /// Whether the agent may resume its own conversation.
    pub warm: bool,
    /// The base commit of the delta that a new conversation is shown.
    pub delta_base: Option<CommitId>,
    /// The chunks that the agent is shown. `None` for the whole subject.
    pub excerpt: Option<Vec<Chunk>>,
    /// The maximum size of the subject that fits in the agent's context.
    pub max_subject_bytes: usize,
}

/// The behavior that differs between kinds of call, such as a review and a fix.
pub trait Task {
    type Reply;

    fn build_prompt(&self, engine: &Engine<'_>, spec: &CallSpec, input: PromptInput<'_>) -> String;

    /// The inner error rejects the reply. The outer error ends the run.
    fn validate_reply(
        &self,
        engine: &Engine<'_>,
        spec: &CallSpec,
        text: &str,
        agent_files: AgentFiles<'_>,
    ) -> Result<Result<Self::Reply, ReplyError>>;

    /// The request, if this task is a review. Its blocking findings are kept from a rejected reply.
    fn as_review(&self) -> Option<&ReviewRequest> {
        None
    }

    /// Records a valid reply, and saves it with its call.
    fn record_reply(self, engine: &mut Engine<'_>, reply: Self::Reply, call: usize) -> Result<()>;
}

/// The reason why a reply is rejected.
pub enum ReplyError {
    /// The call is retried once, with the reason in the prompt.
    Retryable(String),
    /// A retry would not help.
    Permanent(String),
}

/// The state of a call across retries.
pub struct CallState<T> {
    pub spec: CallSpec,
    pub task: T,
    /// The last commit that the agent saw in `conversation`.
    pub known_commit: Option<CommitId>,
    pub conversation: Option<String>,
    /// The agent's last reply, if it was rejected.
    pub rejected_reply: Option<RejectedReply>,
    /// An agent CLI stores conversations by directory, so each participant keeps the same
    /// workspace.
    pub workspace_index: usize,
}
