//! An agent for any program that reads the prompt from standard input and writes the reply to
//! standard output.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role};
use review_core::text;

use super::command_line::CommandLine;
use super::{list_credential_prefixes, spawn_agent};
use crate::agent::options::AgentOptions;
use crate::agent::{
    Agent, AgentError, AgentRequest, AgentResponse, Billing, MAX_REPLY_BYTES, identify_model,
};
use crate::error::usage_error;
use crate::process::ProcessEvent;

pub struct CommandAgent {
    command_line: CommandLine,
    options: AgentOptions,
    /// Whether the program can resume a conversation by id.
    warm: bool,
}

impl CommandAgent {
    fn declared_model(&self) -> Model {
        Model::new(self.options.model.as_deref().unwrap_or_default())
    }

    pub fn new(
        name: &str,
        command_line: &[String],
        root: &Path,
        options: AgentOptions,
        warm: bool,
    ) -> Result<Self> {
        if options.model.is_none() {
            return Err(usage_error(
                format!("the agent `{name}` needs a model"),
                "Name a model, as in `model = \"acme/strict-1\"`, so that it never reviews its own fixes",
            ));
        }
        let command_line = CommandLine::resolve(name, "command", command_line, root)?;
        Ok(Self { command_line, options, warm })
    }
}

#[async_trait(?Send)]
impl Agent for CommandAgent {
    fn model(&self) -> Model {
        let declared = self.declared_model();
        // A model behind a gateway's prefix is still identified by its original vendor.
        if declared.name().contains('/') {
            identify_model(declared.vendor(), declared.name())
        } else {
            declared
        }
    }

    fn scripts(&self) -> &[String] {
        &self.command_line.scripts
    }

    fn supports_images(&self, images_setting: Option<bool>) -> bool {
        images_setting == Some(true)
    }

    fn query_version(&self) -> Option<String> {
        None
    }

    fn build_login_hint(&self) -> String {
        "Check the program's login".into()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        Ok(Billing::Unknown)
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let conversation_id = request.resumed_conversation.map_or_else(
            || uuid::Uuid::new_v4().to_string(),
            |conversation| conversation.id.clone(),
        );
        let default_effort = request.role.is_reviewer().then_some(Effort::REVIEW_DEFAULT);
        let effort = request.effort.or(default_effort).map_or_default(|effort| effort.to_string());
        let mut command = self.command_line.create_command(&[]);
        command
            .env("REVIEW_EFFORT", effort)
            .env("REVIEW_SCHEMA", request.schema_file)
            .env("REVIEW_REQUEST", request.description_file)
            .env("REVIEW_CONVERSATION", &conversation_id);
        self.options.restrict_credentials(
            &mut command,
            &list_credential_prefixes(self.declared_model().vendor()),
        );
        let mut process = spawn_agent(command, request.prompt, request)?;
        let mut stdout = Vec::new();
        let status = loop {
            match process.next_event(Some(request.idle_timeout)).await? {
                ProcessEvent::Stdout(_) if stdout.len() > MAX_REPLY_BYTES => {
                    return Err(AgentError::OutputTooLarge);
                }
                ProcessEvent::Stdout(chunk) => {
                    request.partial_reply.borrow_mut().push_str(&String::from_utf8_lossy(&chunk));
                    stdout.extend(chunk);
                }
                ProcessEvent::IdleTimeout => break None,
                ProcessEvent::Exited(status) => break Some(status),
            }
        };
        let text = text::decode(&stdout).0.into_owned();
        let stderr = process.stderr_tail.decode_text();
        let status = status.ok_or(AgentError::IdleTimeout(request.idle_timeout))?;
        if !status.success() {
            let output = format!("{text}\n{stderr}");
            return Err(AgentError::parse_usage_limit(&output).unwrap_or_else(|| {
                let message = format!("the command failed ({status})");
                AgentError::from_process_output(message, &output)
            }));
        }
        Ok(AgentResponse {
            text,
            stderr,
            conversation_id: self.warm.then_some(conversation_id),
            ..AgentResponse::default()
        })
    }
}
