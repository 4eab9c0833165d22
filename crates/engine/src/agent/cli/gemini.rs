//! The Gemini CLI.

use std::fs;

use anyhow::Result;
use async_trait::async_trait;
use itertools::Itertools;
use ledger_schema::{Effort, Model, Role, Usage};
use serde_json::{Value, json};
use tokio::process::Command;

use super::isolated_directory::IsolatedDirectory;
use super::{
    EventHandler, Executable, list_credential_prefixes, read_user_settings, run_with_handler,
};
use crate::agent::api::google::build_thinking_config;
use crate::agent::options::AgentOptions;
use crate::agent::{Agent, AgentError, AgentRequest, AgentResponse, Billing, to_owned_string};
use crate::error::usage_error;
use crate::secrets::read_env_variable;

const VENDOR: &str = "google";
/// The CLI silently truncates longer input.
const MAX_PROMPT_BYTES: usize = 8 << 20;

/// The login with a Google account.
const ACCOUNT_AUTH_TYPE: &str = "oauth-personal";

pub struct Gemini {
    executable: Executable,
    options: AgentOptions,
    user_settings: Value,
}

impl Gemini {
    pub fn new(options: AgentOptions) -> Self {
        Self {
            executable: Executable::find("gemini", "@google/gemini-cli"),
            options,
            user_settings: read_user_settings(".gemini/settings.json"),
        }
    }

    /// The settings that take precedence over the user's.
    fn build_settings(&self, effort: Option<Effort>) -> Value {
        // By default, the CLI retries for minutes during an outage.
        let max_attempts = self.user_settings["general"]["maxAttempts"].as_u64().unwrap_or(3);
        let mut settings = json!({ "general": { "maxAttempts": max_attempts } });
        if let Some(effort) = effort {
            let config = json!({ "generateContentConfig": { "thinkingConfig": build_thinking_config(effort) } });
            let effort_override =
                json!({ "match": { "isChatModel": true }, "modelConfig": config });
            let user_overrides = self.user_settings["modelConfigs"]["customOverrides"].as_array();
            settings["modelConfigs"]["customOverrides"] =
                user_overrides.into_iter().flatten().cloned().chain([effort_override]).collect();
        }
        settings
    }

    fn get_auth_type(&self) -> Option<&str> {
        self.user_settings["security"]["auth"]["selectedType"].as_str()
    }

    fn build_command(
        &self,
        request: &AgentRequest<'_>,
        isolated_directory: &IsolatedDirectory,
    ) -> std::io::Result<Command> {
        let mut tools = vec!["read_file", "grep_search", "glob", "list_directory"];
        if request.role.is_editor() {
            tools.extend(
                ["write_file", "replace"]
                    .into_iter()
                    .chain(self.options.allow_shell.then_some("run_shell_command")),
            );
        }
        let policy_file = request.working_directory.with_file_name("gemini-policy.toml");
        let deny_all = "[[rule]]\ntoolName = '*'\ndecision = 'deny'\npriority = 900";
        fs::write(
            &policy_file,
            format!(
                "{deny_all}\n[[rule]]\ntoolName = {}\ndecision = 'allow'\npriority = 950\n",
                json!(tools)
            ),
        )?;
        // The CLI ignores a system settings file unless root owns it, so the settings are those of
        // its working directory, which it must therefore trust.
        let settings_directory = isolated_directory.path.join(".gemini");
        fs::create_dir(&settings_directory)?;
        let settings = self.build_settings(request.effort);
        fs::write(settings_directory.join("settings.json"), settings.to_string())?;
        let mut command = self.create_command();
        command
            .args(&self.options.args)
            .args(["-o", "stream-json", "--skip-trust", "--policy"])
            .args([
                policy_file.as_os_str(),
                "--include-directories".as_ref(),
                request.working_directory.as_os_str(),
            ])
            .args(self.options.model.iter().map(|model| format!("--model={model}")))
            .args(
                request
                    .resumed_conversation
                    .iter()
                    .map(|conversation| format!("--resume={}", conversation.id)),
            )
            .current_dir(&isolated_directory.path)
            .env("GEMINI_CLI_NO_RELAUNCH", "true")
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        Ok(command)
    }

    fn create_command(&self) -> Command {
        self.executable.create_command(&self.options, &list_credential_prefixes(VENDOR))
    }
}

#[async_trait(?Send)]
impl Agent for Gemini {
    fn model(&self) -> Model {
        let default_model = read_env_variable("GEMINI_MODEL")
            .or_else(|| to_owned_string(&self.user_settings["model"]["name"]));
        Model::from_parts(
            VENDOR,
            self.options
                .model
                .as_deref()
                .or(default_model.as_deref().filter(|name| !name.starts_with("auto"))),
        )
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(Effort::REVIEW_DEFAULT)
    }

    fn query_version(&self) -> Option<String> {
        super::query_version(self.create_command())
    }

    fn build_login_hint(&self) -> String {
        "Set GEMINI_API_KEY, or run `gemini` to log in with a Code Assist Standard or Enterprise licence".into()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        self.executable.require_path()?;
        let has_environment_auth =
            ["GEMINI_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"].into_iter().any(is_variable_set);
        match self.get_auth_type() {
            Some(ACCOUNT_AUTH_TYPE) => Ok(Billing::Subscription),
            // The settings file may contain comments, in which case it is not parsed here.
            None if !has_environment_auth
                && self.user_settings.is_null()
                && std::env::home_dir()
                    .is_some_and(|home| home.join(".gemini/settings.json").exists()) =>
            {
                Ok(Billing::Unknown)
            }
            None if !has_environment_auth => {
                Err(usage_error("Gemini CLI is not logged in", self.build_login_hint()))
            }
            _ => Ok(Billing::Key),
        }
    }

    /// An account login is served only with a licence, which belongs to a Google Cloud project.
    fn require_auto_selectable(&self) -> Result<()> {
        let has_project =
            ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"].into_iter().any(is_variable_set);
        if self.get_auth_type() == Some(ACCOUNT_AUTH_TYPE) && !has_project {
            return Err(usage_error(
                "Gemini CLI has a personal Google login, which Google no longer serves",
                "Set GEMINI_API_KEY, or, with a Code Assist licence, name the agent `gemini`",
            ));
        }
        Ok(())
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let prompt = escape_file_mentions(&IsolatedDirectory::build_prompt(request));
        if prompt.len() >= MAX_PROMPT_BYTES {
            return Err(AgentError::PromptTooLarge("Gemini CLI accepts at most 8 MiB".into()));
        }
        let isolated_directory = IsolatedDirectory::create(request, &["GEMINI.md"])?;
        let mut turn = Turn::default();
        let exit = run_with_handler(
            self.build_command(request, &isolated_directory)?,
            &prompt,
            request,
            &mut turn,
        )
        .await?;
        let stats = &turn.result["stats"];
        let input_tokens = stats["input_tokens"].as_u64();
        let total_tokens = stats["total_tokens"].as_u64();
        // Only `total_tokens` includes reasoning tokens.
        let output_tokens = total_tokens
            .zip(input_tokens)
            .map(|(total, input)| total.saturating_sub(input))
            .max(stats["output_tokens"].as_u64());
        request.usage_counter.add(Usage {
            input_tokens,
            output_tokens,
            cached_tokens: stats["cached"].as_u64(),
            ..Usage::default()
        });

        if let Some(error) = to_owned_string(&turn.result["error"]["message"]).or(turn.error) {
            return Err(AgentError::classify(None, &error));
        }
        if turn.result["status"] != "success" || !exit.status.success() {
            return Err(exit.classify_missing_reply(request, turn.session_id.is_some()));
        }
        let models = stats["models"].as_object().into_iter().flatten();
        let (name, _) = models
            .max_by_key(|(_, model_stats)| model_stats["total_tokens"].as_u64())
            .ok_or_else(|| AgentError::PromptTooLarge("Gemini CLI sent no request".into()))?;
        Ok(AgentResponse {
            text: turn.text,
            stderr: exit.stderr,
            model: Some(Model::from_parts(VENDOR, Some(name))),
            conversation_id: turn.session_id,
            ..AgentResponse::default()
        })
    }
}

/// Whether the CLI gets the variable `name`, from the environment or from its `.env` file.
fn is_variable_set(name: &str) -> bool {
    let read_file = |path| fs::read_to_string(std::env::home_dir()?.join(path)).ok();
    let env_file = [".gemini/.env", ".env"].into_iter().find_map(read_file).unwrap_or_default();
    let mut assignments = env_file.lines().filter_map(|line| line.split_once('='));
    read_env_variable(name).is_some()
        || assignments.any(|(key, value)| {
            key.trim().trim_start_matches("export ") == name && !value.trim().is_empty()
        })
}

/// Prevents `@path` from attaching a file, by inserting an invisible word joiner after the `@`.
fn escape_file_mentions(prompt: &str) -> String {
    let mut segments = prompt.split('@');
    let first = segments.next().unwrap_or_default();
    let joiner = |segment: &str| {
        if segment.starts_with(|c: char| !c.is_whitespace()) { "\u{2060}" } else { "" }
    };
    format!(
        "{first}{}",
        segments.format_with("", |segment, write| write(&format_args!(
            "@{}{segment}",
            joiner(segment)
        )))
    )
}

#[derive(Default)]
struct Turn {
    session_id: Option<String>,
    text: String,
    error: Option<String>,
    result: Value,
    running_tool_count: usize,
}

impl EventHandler for Turn {
    fn handle_event(&mut self, event: Value) -> Result<(), AgentError> {
        match event["type"].as_str().unwrap_or_default() {
            "init" => self.session_id = to_owned_string(&event["session_id"]),
            "message" if event["role"] == "assistant" => {
                self.text.extend(event["content"].as_str());
            }
            "tool_use" => {
                self.text.clear();
                self.running_tool_count += 1;
            }
            "tool_result" => self.running_tool_count = self.running_tool_count.saturating_sub(1),
            "error" if event["severity"] != "warning" => {
                self.error = to_owned_string(&event["message"]);
            }
            "result" => self.result = event,
            _ => {}
        }
        Ok(())
    }

    fn get_reply(&self) -> String {
        self.text.clone()
    }

    fn has_running_tool(&self) -> bool {
        self.running_tool_count > 0
    }
}
