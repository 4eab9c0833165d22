//! The reasoning effort of a call: its default, and the retry for a model that rejects the default.

use std::cell::Cell;

use ledger_schema::{Effort, Role};
use serde_json::Value;

use super::{Agent, AgentError, AgentRequest, AgentResponse};

/// Selects the effort of one agent's calls.
pub struct EffortPolicy {
    /// The effort that the user set, which applies to every role and is never dropped.
    configured: Option<Effort>,
    /// Whether a call has failed with the default effort, and then succeeded without it.
    is_default_rejected: Cell<bool>,
}

impl EffortPolicy {
    pub fn new(configured: Option<Effort>) -> Self {
        Self { configured, is_default_rejected: Cell::new(false) }
    }

    /// The effort to request from `agent`. `None` leaves the choice to the model.
    pub fn select_effort(&self, agent: &dyn Agent, role: Role) -> Option<Effort> {
        let uses_default = role.is_reviewer() && !self.is_default_rejected.get();
        self.configured.or_else(|| agent.default_review_effort().filter(|_| uses_default))
    }

    /// Sends `request`. If the model rejects the default effort, sends it again with none.
    pub async fn send_request(
        &self,
        agent: &dyn Agent,
        request: &AgentRequest<'_>,
    ) -> Result<AgentResponse, AgentError> {
        let (error, effort) = match (agent.send_request(request).await, request.effort) {
            (Err(error), Some(effort)) if !has_started(request) => (error, effort),
            (result, effort) => return result.map(|response| AgentResponse { effort, ..response }),
        };
        if self.configured.is_some() {
            return Err(if error.mentions_effort() {
                AgentError::EffortRejected(effort, error.to_string())
            } else {
                error
            });
        }
        // Many servers reject an unknown parameter without naming it.
        if !error.mentions_effort() && !matches!(error, AgentError::Rejected(_)) {
            return Err(error);
        }
        let mut response = agent.send_request(&AgentRequest { effort: None, ..*request }).await?;
        if !self.is_default_rejected.replace(true) {
            response
                .notes
                .push(format!("runs at its default effort, since it rejected `{effort}`: {error}"));
        }
        Ok(response)
    }
}

/// Whether the model has used tokens or written text for `request`.
fn has_started(request: &AgentRequest<'_>) -> bool {
    request.usage_counter.total().tokens() > 0 || !request.partial_reply.borrow().is_empty()
}

/// The default effort of a reviewer's CLI, which is never below the CLI's `own_setting`.
pub(super) fn raise_to_default(own_setting: &Value) -> Effort {
    let own_effort = own_setting.as_str().and_then(|name| name.parse().ok());
    own_effort.map_or(Effort::REVIEW_DEFAULT, |effort| Effort::REVIEW_DEFAULT.max(effort))
}
