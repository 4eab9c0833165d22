//! Has a model confirm or reject a candidate, and caches its answer.

use std::path::PathBuf;

use anyhow::Result;
use ledger_schema::{Digest, Usage};
use review_core::text;
use review_engine::agent::selection::ProbedAgent;
use review_engine::agent::standalone_call::StandaloneCall;
use review_engine::agent::{AgentError, AgentResponse, Billing};
use review_engine::error::failure_error;
use review_engine::prompt::confirmation::{self, Confirmation};
use review_engine::prompt::{self, RejectedReply};
use review_engine::secrets;
use review_engine::store::files;

use super::candidates::Candidate;
use crate::app::calibrate::reviewer::Reviewer;
use crate::app::calibrate::usage_meter::{Pause, UsageMeter};

/// The maximum size of an invalid reply when it is quoted back to the model.
const MAX_QUOTED_REPLY_BYTES: usize = 4000;

pub struct Confirmer<'a> {
    pub reviewer: &'a Reviewer,
    /// Whether the user chose this agent as the confirmer. If not, its answers are shared with any
    /// other default confirmer, so that a different set of reviewers gets the same cases.
    pub is_explicit: bool,
    pub usage_meter: &'a UsageMeter,
}

impl Confirmer<'_> {
    /// Returns the cached answer for `candidate`, or else requests one in a new conversation.
    pub async fn confirm_candidate(&self, candidate: &Candidate) -> Result<Confirmation> {
        let cache_path = self.get_cache_path(candidate);
        if let Ok(Some(confirmation)) = files::read_json(&cache_path) {
            return Ok(confirmation);
        }
        // A third of the context is reserved for the reply.
        if text::estimate_tokens(&candidate.prompt) > self.get_agent().context_tokens() / 3 * 2 {
            let reason = "the commits exceed the confirmer's `context_tokens`".into();
            return Ok(Confirmation::Rejected { reason });
        }
        let confirmation = self.request_confirmation(candidate).await?;
        let _lock = files::lock(&cache_path.with_file_name("lock"))?;
        files::write_json(&cache_path, &confirmation)?;
        Ok(confirmation)
    }

    /// An invalid reply is requested again once, with the validation error.
    async fn request_confirmation(&self, candidate: &Candidate) -> Result<Confirmation> {
        let mut rejected_reply = None;
        loop {
            let retry_prompt = rejected_reply
                .as_ref()
                .map(|reply| prompt::render_retry_prompt(Some(&candidate.prompt), reply, false));
            let prompt = retry_prompt.as_ref().unwrap_or(&candidate.prompt);
            let response = match self.send_prompt(prompt).await? {
                Ok(response) => response,
                // A retry would be refused too, and would block every older candidate.
                Err(error @ AgentError::Refused(_)) => {
                    let reason = secrets::redact(&error.to_string()).into();
                    return Ok(Confirmation::Rejected { reason });
                }
                Err(error) => return Err(self.convert_error(&error)),
            };
            let error = match confirmation::parse_reply(&response.text, candidate.locations.len()) {
                _ if response.truncated => "the model stopped before its end".into(),
                Ok(confirmation) => return Ok(confirmation),
                Err(error) => secrets::redact(&error),
            };
            if rejected_reply.is_some() {
                return Err(failure_error(
                    format!(
                        "the reply from {} about fix {} was rejected: {error}",
                        self.reviewer.get_name(),
                        candidate.fix.short()
                    ),
                    "Rerun the command to retry, or choose another agent with `--confirmer`",
                ));
            }
            let text = secrets::redact(&response.text);
            let text = text::truncate_end(&text, MAX_QUOTED_REPLY_BYTES).into_owned();
            rejected_reply = Some(RejectedReply { text, error });
        }
    }

    async fn send_prompt(&self, prompt: &str) -> Result<Result<AgentResponse, AgentError>> {
        let agent = self.get_agent();
        let call = StandaloneCall {
            prompt,
            schema: &confirmation::get_schema(),
            prices: &self.reviewer.config.prices,
            limits: self.usage_meter.start_call()?,
        };
        let (response, usage) = call.send_request(agent.resolved()).await?;
        let subscription = agent.billing == Billing::Subscription;
        self.usage_meter.finish_call([Usage { subscription, ..usage }]);
        Ok(response)
    }

    fn convert_error(&self, error: &AgentError) -> anyhow::Error {
        let message = format!("{} did not answer: {error}", self.reviewer.get_name());
        match error {
            AgentError::Limit(_) | AgentError::UsageLimit { .. } => Pause(message).into(),
            _ => failure_error(
                message,
                format!(
                    "{}. Rerun the command to resume",
                    error.build_hint(self.get_agent().agent())
                ),
            ),
        }
    }

    fn get_agent(&self) -> &ProbedAgent {
        self.reviewer.config.agents.get_agent(self.reviewer.get_participant())
    }

    fn get_cache_path(&self, candidate: &Candidate) -> PathBuf {
        let participant = self.is_explicit.then(|| self.reviewer.get_participant());
        let key = Digest::from_value(&(&candidate.prompt, participant));
        let directory = self.reviewer.get_cache_directory().join("confirmations");
        directory.join(format!("{}-{}.json", candidate.fix.short(), key.short()))
    }
}
