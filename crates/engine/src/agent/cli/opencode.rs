//! The `opencode` CLI.

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role, Usage};
use serde_json::{Value, json};
use tokio::process::Command;

use super::isolated_directory::IsolatedDirectory;
use super::{
    EventHandler, Executable, list_credential_prefixes, parse_reported_cost, read_user_settings,
    run_with_handler,
};
use crate::agent::options::AgentOptions;
use crate::agent::{
    Agent, AgentError, AgentRequest, AgentResponse, Billing, StopReason, UsageCounter,
    identify_model, sum_counts, to_owned_string,
};
use crate::secrets::read_env_variable;

pub struct OpenCode {
    executable: Executable,
    options: AgentOptions,
    /// The `provider/model` from `options`, or else from the CLI's own settings.
    model: Option<String>,
}

impl OpenCode {
    pub fn new(options: AgentOptions) -> Self {
        let inline_settings = read_env_variable("OPENCODE_CONFIG_CONTENT")
            .and_then(|json| serde_json::from_str(&json).ok());
        let mut settings = inline_settings
            .into_iter()
            .chain([read_user_settings(".config/opencode/opencode.json")]);
        let model = options
            .model
            .clone()
            .or_else(|| settings.find_map(|settings: Value| to_owned_string(&settings["model"])));
        Self { executable: Executable::find("opencode", "opencode-ai"), options, model }
    }

    fn build_command(
        &self,
        request: &AgentRequest<'_>,
        isolated_directory: &IsolatedDirectory,
    ) -> Command {
        let worktree_glob = format!("{}/*", request.working_directory.display());
        let permission = |allowed| if allowed { "allow" } else { "deny" };
        let is_editor = request.role.is_editor();
        let permissions = json!({
            "*": "deny", "read": "allow", "grep": "allow", "glob": "allow",
            "edit": permission(is_editor), "bash": permission(is_editor && self.options.allow_shell),
            "external_directory": { "*": "deny", worktree_glob: "allow" },
        });
        let mut command = self.create_command();
        command
            .arg("run")
            .args(&self.options.args)
            .args(["--format", "json", "--title", "review", "--pure", "--dir"])
            .arg(&isolated_directory.path)
            .args(self.options.model.iter().map(|model| format!("--model={model}")))
            .args(request.effort.map(|effort| format!("--variant={effort}")))
            .args(
                request
                    .resumed_conversation
                    .iter()
                    .map(|conversation| format!("--session={}", conversation.id)),
            )
            .current_dir(&isolated_directory.path)
            .envs([
                ("OPENCODE_DISABLE_PROJECT_CONFIG", "1"),
                ("OPENCODE_DISABLE_EXTERNAL_SKILLS", "1"),
            ])
            .env("OPENCODE_PERMISSION", permissions.to_string());
        command
    }

    fn create_command(&self) -> Command {
        let provider =
            self.model.as_deref().and_then(|model| model.split('/').next()).unwrap_or_default();
        let prefixes = [provider, "opencode"].map(list_credential_prefixes).concat();
        self.executable.create_command(&self.options, &prefixes)
    }

    /// Reads the model from the exported session, since the CLI's events do not name it.
    fn read_session_model(&self, session_id: &str) -> Option<Model> {
        let export: Value = serde_json::from_slice(
            &super::run_query(self.create_command(), &["export", "--pure", session_id])
                .ok()?
                .stdout,
        )
        .ok()?;
        let last_reply = export["messages"]
            .as_array()?
            .iter()
            .map(|message| &message["info"])
            .rfind(|info| info["role"] == "assistant")?;
        Some(identify_model(last_reply["providerID"].as_str()?, last_reply["modelID"].as_str()?))
    }
}

#[async_trait(?Send)]
impl Agent for OpenCode {
    fn model(&self) -> Model {
        let provider_and_name = self.model.as_deref().and_then(|model| model.split_once('/'));
        provider_and_name.map_or_else(
            || Model::from_parts("opencode", None),
            |(provider, name)| identify_model(provider, name),
        )
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(Effort::REVIEW_DEFAULT)
    }

    fn query_version(&self) -> Option<String> {
        super::query_version(self.create_command())
    }

    fn build_login_hint(&self) -> String {
        "Log in with `opencode auth login`, or set `key_env` to the API key's variable".into()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        self.executable.require_path().map(|_| Billing::Unknown)
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let isolated_directory =
            IsolatedDirectory::create(request, &["AGENTS.md", "CLAUDE.md", "CONTEXT.md"])?;
        let mut turn = Turn {
            usage_counter: request.usage_counter,
            session_id: None,
            text: String::new(),
            stop_reason: None,
        };
        let exit = run_with_handler(
            self.build_command(request, &isolated_directory),
            &IsolatedDirectory::build_prompt(request),
            request,
            &mut turn,
        )
        .await?;
        let Some(stop_reason) = turn
            .stop_reason
            .filter(|stop_reason| exit.status.success() && stop_reason != "tool-calls")
        else {
            return Err(exit.classify_missing_reply(request, turn.session_id.is_some()));
        };
        // The CLI uses an explicit model or fails, so the export, which takes seconds, is skipped.
        let explicit_model = self.options.model.as_ref().map(|_| self.model());
        Ok(AgentResponse {
            truncated: StopReason::parse(&stop_reason).check_truncated()?,
            text: turn.text,
            stderr: exit.stderr,
            model: explicit_model.or_else(|| self.read_session_model(turn.session_id.as_deref()?)),
            conversation_id: turn.session_id,
            ..AgentResponse::default()
        })
    }
}

struct Turn<'a> {
    usage_counter: &'a UsageCounter,
    session_id: Option<String>,
    text: String,
    /// Why the latest step ended.
    stop_reason: Option<String>,
}

impl EventHandler for Turn<'_> {
    fn handle_event(&mut self, event: Value) -> Result<(), AgentError> {
        let part = &event["part"];
        let error = &event["error"]["data"];
        self.session_id = to_owned_string(&event["sessionID"]).or(self.session_id.take());
        match event["type"].as_str().unwrap_or_default() {
            "step_start" => {
                self.text.clear();
                self.stop_reason = None;
            }
            "text" => self.text.extend(part["text"].as_str()),
            "step_finish" => {
                let tokens = &part["tokens"];
                let cache = &tokens["cache"];
                self.stop_reason = to_owned_string(&part["reason"]);
                self.usage_counter.add(Usage {
                    input_tokens: sum_counts([&tokens["input"], &cache["read"], &cache["write"]]),
                    cached_tokens: cache["read"].as_u64(),
                    cache_write_tokens: cache["write"].as_u64(),
                    output_tokens: sum_counts([&tokens["output"], &tokens["reasoning"]]),
                    reasoning_tokens: tokens["reasoning"].as_u64(),
                    micro_usd: parse_reported_cost(&part["cost"]),
                    ..Usage::default()
                });
            }
            // The CLI would continue by summarizing the prompt, and review only the summary.
            "error" if event["error"]["name"] == "ContextOverflowError" => {
                return Err(AgentError::PromptTooLarge(
                    to_owned_string(&error["message"]).unwrap_or_default(),
                ));
            }
            "error" if event["error"]["name"] == "ContentFilterError" => {
                return Err(AgentError::Refused(
                    to_owned_string(&error["message"]).unwrap_or_default(),
                ));
            }
            "error" => {
                let body = to_owned_string(&error["responseBody"])
                    .or_else(|| to_owned_string(&error["message"]));
                return Err(AgentError::classify(
                    error["statusCode"].as_u64(),
                    &body.unwrap_or_else(|| event["error"].to_string()),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn get_reply(&self) -> String {
        self.text.clone()
    }

    /// The CLI reports a tool call only after the call has finished.
    fn has_running_tool(&self) -> bool {
        false
    }
}
