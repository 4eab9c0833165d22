//! The state of one call, which the agent's updates and permission requests change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SelectedPermissionOutcome, SessionConfigOption, SessionUpdate, ToolCallId, ToolCallStatus,
    ToolCallUpdate, UsageUpdate,
};
use review_core::pricing;

use super::permissions::{Permissions, ToolAccess};
use crate::agent::{AgentError, MAX_REPLY_BYTES};

/// Ends a message that precedes a tool call, so that it is never taken for the final reply.
const MESSAGE_SEPARATOR: &str = "\n(A tool call followed.)\n";

/// The client requires handlers that are `Send`, although they all run on one thread.
#[derive(Clone)]
pub struct SharedTurn(Arc<Mutex<Turn>>);

impl SharedTurn {
    pub fn new(permissions: Permissions) -> Self {
        Self(Arc::new(Mutex::new(Turn::new(permissions))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Turn> {
        self.0.lock().expect("no holder of this lock panics")
    }
}

pub struct Turn {
    permissions: Permissions,
    tool_calls: HashMap<ToolCallId, ToolCallState>,
    /// The number of tokens in the agent's context, as last reported.
    context_tokens: u64,
    /// All of the agent's messages, since a finding may precede a tool call.
    pub text: String,
    /// The last chunk of text, if it is an error message. Copilot reports a failed call that way.
    pub error_text: Option<String>,
    /// Whether a permission request was denied since the last prompt.
    pub has_denial: bool,
    pub config_options: Vec<SessionConfigOption>,
    /// The cost of the whole session, including earlier calls.
    pub session_micro_usd: Option<u64>,
}

#[derive(Default)]
struct ToolCallState {
    access: ToolAccess,
    is_running: bool,
    is_denied: bool,
}

impl Turn {
    pub fn new(permissions: Permissions) -> Self {
        Self {
            permissions,
            tool_calls: HashMap::new(),
            context_tokens: 0,
            text: String::new(),
            error_text: None,
            has_denial: false,
            config_options: Vec::new(),
            session_micro_usd: None,
        }
    }

    /// The text since the last tool call began.
    pub fn get_last_message(&self) -> &str {
        self.text.rsplit(MESSAGE_SEPARATOR).next().unwrap_or_default()
    }

    /// Whether a tool is running, in which case the idle timeout does not apply.
    pub fn has_running_tool(&self) -> bool {
        self.tool_calls.values().any(|call| call.is_running && !call.is_denied)
    }

    /// An error ends the call immediately.
    pub fn apply_update(&mut self, update: SessionUpdate) -> Result<(), AgentError> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if let ContentBlock::Text(content) = chunk.content {
                    self.text.push_str(&content.text);
                    self.error_text = content.text.strip_prefix("Error: ").map(str::to_owned);
                }
                if self.text.len() > MAX_REPLY_BYTES {
                    return Err(AgentError::OutputTooLarge);
                }
            }
            SessionUpdate::ToolCall(call) => {
                if !self.get_last_message().is_empty() {
                    self.text.push_str(MESSAGE_SEPARATOR);
                }
                // A model may reuse the id of a call that has ended.
                self.tool_calls.remove(&call.tool_call_id);
                self.update_tool_call(call.into())?;
            }
            SessionUpdate::ToolCallUpdate(update) => self.update_tool_call(update)?,
            SessionUpdate::ConfigOptionUpdate(update) => {
                self.config_options = update.config_options;
            }
            SessionUpdate::UsageUpdate(usage) => self.update_usage(usage)?,
            SessionUpdate::CompactionUpdate(_) => self.reject_compaction()?,
            _ => {}
        }
        Ok(())
    }

    /// Grants or denies `request` for this one call, never for later ones.
    pub fn decide_permission(
        &mut self,
        request: RequestPermissionRequest,
    ) -> RequestPermissionOutcome {
        let ToolCallUpdate { tool_call_id, fields, meta, .. } = request.tool_call;
        let call = self.tool_calls.entry(tool_call_id).or_default();
        call.access.add_fields(fields, meta.as_ref());
        let find_option = |kind| request.options.iter().find(|option| option.kind == kind);
        let grant = find_option(PermissionOptionKind::AllowOnce)
            .filter(|_| self.permissions.grants_access(&call.access));
        call.is_denied = grant.is_none();
        self.has_denial |= call.is_denied;
        grant.or_else(|| find_option(PermissionOptionKind::RejectOnce)).map_or(
            RequestPermissionOutcome::Cancelled,
            |option| {
                let selection = SelectedPermissionOutcome::new(option.option_id.clone());
                RequestPermissionOutcome::Selected(selection)
            },
        )
    }

    fn update_tool_call(&mut self, update: ToolCallUpdate) -> Result<(), AgentError> {
        let status = update.fields.status;
        let call = self.tool_calls.entry(update.tool_call_id).or_default();
        call.access.add_fields(update.fields, update.meta.as_ref());
        call.is_running = status.map_or(call.is_running, |status| {
            matches!(status, ToolCallStatus::Pending | ToolCallStatus::InProgress)
        });
        // Some agents report a denied call as completed.
        let has_run = status == Some(ToolCallStatus::Completed) && !call.is_denied;
        match self.permissions.find_violation(&call.access).filter(|_| has_run) {
            Some(violation) => Err(AgentError::Other(format!(
                "the agent {violation} without permission; configure it to ask before each edit and command"
            ))),
            None => Ok(()),
        }
    }

    fn update_usage(&mut self, usage: UsageUpdate) -> Result<(), AgentError> {
        let cost = usage.cost.filter(|cost| cost.currency == "USD" && cost.amount > 0.0);
        if let Some(cost) = cost {
            self.session_micro_usd = Some(pricing::to_micro_usd(cost.amount));
        }
        // An agent that does not announce a compaction still reports the smaller context.
        if (1..self.context_tokens / 2).contains(&usage.used) {
            self.reject_compaction()?;
        }
        self.context_tokens = self.context_tokens.max(usage.used);
        Ok(())
    }

    /// After a compaction, a reviewer would judge a summary of the subject.
    fn reject_compaction(&self) -> Result<(), AgentError> {
        if self.permissions.is_editor {
            return Ok(());
        }
        Err(AgentError::PromptTooLarge("the agent replaced its context with a summary".into()))
    }
}
