//! The `pi` CLI.

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role, Usage};
use serde_json::Value;
use tokio::process::Command;

use super::{
    EventHandler, Executable, list_credential_prefixes, parse_reported_cost, read_user_settings,
    run_with_handler,
};
use crate::agent::effort::raise_to_default;
use crate::agent::options::AgentOptions;
use crate::agent::{
    Agent, AgentError, AgentRequest, AgentResponse, Billing, StopReason, UsageCounter,
    identify_model, sum_counts, to_owned_string,
};

pub struct Pi {
    executable: Executable,
    options: AgentOptions,
    /// The provider and model from `options`, or else from the CLI's own settings.
    model: Option<(String, String)>,
    default_review_effort: Effort,
}

impl Pi {
    pub fn new(options: AgentOptions) -> Self {
        let user_settings = read_user_settings(".pi/agent/settings.json");
        let model = match options.model.as_deref() {
            None => to_owned_string(&user_settings["defaultProvider"])
                .zip(to_owned_string(&user_settings["defaultModel"])),
            Some(explicit_model) => {
                Some(explicit_model.split_once('/').unwrap_or(("pi", explicit_model)))
                    .map(|(provider, name)| (provider.into(), name.into()))
            }
        };
        Self {
            executable: Executable::find("pi", "@earendil-works/pi-coding-agent"),
            options,
            model,
            default_review_effort: raise_to_default(&user_settings["defaultThinkingLevel"]),
        }
    }

    fn build_command(&self, request: &AgentRequest<'_>) -> std::io::Result<Command> {
        let guard_script = request.working_directory.with_file_name("pi-guard.js");
        std::fs::write(&guard_script, include_str!("pi-guard.js"))?;
        let tools = match (request.role.is_editor(), self.options.allow_shell) {
            (true, true) => "read,grep,find,ls,edit,write,bash",
            (true, false) => "read,grep,find,ls,edit,write",
            _ => "read,grep,find,ls",
        };
        let mut command = self.create_command();
        command
            .args(&self.options.args)
            .args(["-p", "--mode", "json", "--tools", tools, "--no-approve", "--no-context-files"])
            .args(["--no-extensions", "--no-skills", "--no-prompt-templates", "--no-mcp"])
            .args(["--extension".as_ref(), guard_script.as_os_str(), "--session-dir".as_ref()])
            .arg(request.working_directory.with_file_name("pi-sessions"))
            .args(self.options.model.iter().flat_map(|model| ["--model", model]))
            .args(
                request.effort.iter().flat_map(|effort| ["--thinking".into(), effort.to_string()]),
            )
            .args(
                request
                    .resumed_conversation
                    .iter()
                    .flat_map(|conversation| ["--session", &conversation.id]),
            );
        Ok(command)
    }

    fn create_command(&self) -> Command {
        let provider = self.model.as_ref().map_or("", |(provider, _)| provider);
        let model = self.model();
        let provider = if provider == "pi" { model.vendor() } else { provider };
        self.executable.create_command(&self.options, &list_credential_prefixes(provider))
    }
}

#[async_trait(?Send)]
impl Agent for Pi {
    fn model(&self) -> Model {
        self.model.as_ref().map_or_else(
            || Model::from_parts("pi", None),
            |(provider, name)| identify_model(provider, name),
        )
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(self.default_review_effort)
    }

    fn query_version(&self) -> Option<String> {
        super::query_version(self.create_command())
    }

    fn build_login_hint(&self) -> String {
        "Log in with `/login` in `pi`, or set `key_env` to the API key's variable".into()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        self.executable.require_path().map(|_| Billing::Unknown)
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let mut turn = Turn {
            usage_counter: request.usage_counter,
            session_id: None,
            last_message: Value::Null,
            running_tool_count: 0,
        };
        let exit =
            run_with_handler(self.build_command(request)?, request.prompt, request, &mut turn)
                .await?;
        let last_message = &turn.last_message;
        // The CLI exits with 0 even after an API error.
        let stop_reason =
            match last_message["stopReason"].as_str().filter(|_| exit.status.success()) {
                Some("error") => return Err(classify_error(last_message)),
                Some(stop_reason) => stop_reason,
                None => return Err(exit.classify_missing_reply(request, turn.session_id.is_some())),
            };
        let name = last_message["responseModel"].as_str().or(last_message["model"].as_str());
        Ok(AgentResponse {
            truncated: StopReason::parse(stop_reason).check_truncated()?,
            text: turn.get_reply(),
            stderr: exit.stderr,
            model: last_message["provider"]
                .as_str()
                .zip(name)
                .map(|(provider, name)| identify_model(provider, name)),
            conversation_id: turn.session_id,
            ..AgentResponse::default()
        })
    }
}

fn classify_error(message: &Value) -> AgentError {
    AgentError::classify(None, message["errorMessage"].as_str().unwrap_or_default())
}

struct Turn<'a> {
    usage_counter: &'a UsageCounter,
    session_id: Option<String>,
    /// The model's latest message.
    last_message: Value,
    running_tool_count: usize,
}

impl EventHandler for Turn<'_> {
    fn handle_event(&mut self, mut event: Value) -> Result<(), AgentError> {
        match event["type"].as_str().unwrap_or_default() {
            "session" => self.session_id = to_owned_string(&event["id"]),
            "tool_execution_start" => self.running_tool_count += 1,
            "tool_execution_end" => {
                self.running_tool_count = self.running_tool_count.saturating_sub(1);
            }
            "message_end" if event["message"]["role"] == "assistant" => {
                self.last_message = event["message"].take();
                let counts = &self.last_message["usage"];
                self.usage_counter.add(Usage {
                    input_tokens: sum_counts([
                        &counts["input"],
                        &counts["cacheRead"],
                        &counts["cacheWrite"],
                    ]),
                    cached_tokens: counts["cacheRead"].as_u64(),
                    cache_write_tokens: counts["cacheWrite"].as_u64(),
                    output_tokens: counts["output"].as_u64(),
                    reasoning_tokens: counts["reasoning"].as_u64(),
                    micro_usd: parse_reported_cost(&counts["cost"]["total"]),
                    ..Usage::default()
                });
                // The CLI would retry on an exhausted quota, and summarize an oversized prompt.
                let error = (self.last_message["stopReason"] == "error")
                    .then(|| classify_error(&self.last_message));
                return error
                    .filter(|error| {
                        error.is_permanent() || matches!(error, AgentError::PromptTooLarge(_))
                    })
                    .map_or(Ok(()), Err);
            }
            _ => {}
        }
        Ok(())
    }

    fn get_reply(&self) -> String {
        let parts = self.last_message["content"].as_array().into_iter().flatten();
        parts.filter_map(|part| part["text"].as_str()).collect()
    }

    fn has_running_tool(&self) -> bool {
        self.running_tool_count > 0
    }
}
