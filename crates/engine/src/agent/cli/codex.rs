//! The Codex CLI.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use itertools::Itertools;
use ledger_schema::{Effort, Model, Role, Usage};
use review_core::text;
use serde_json::Value;
use tokio::process::Command;
use walkdir::WalkDir;

use super::{EventHandler, Executable, compute_delta, run_with_handler};
use crate::agent::effort::raise_to_default;
use crate::agent::options::AgentOptions;
use crate::agent::{
    Agent, AgentError, AgentRequest, AgentResponse, Billing, identify_model, to_owned_string,
};
use crate::error::usage_error;
use crate::secrets::read_env_variable;

const VENDOR: &str = "openai";
/// The maximum number of skill names that fit on a command line.
const MAX_DISABLED_SKILLS: usize = 1000;
const MAX_SKILL_NAME_LENGTH: usize = 64;

pub struct Codex {
    executable: Executable,
    options: AgentOptions,
    home_directory: PathBuf,
    /// The user's `config.toml`.
    user_config: Value,
}

impl Codex {
    pub fn new(options: AgentOptions) -> Self {
        let home = read_env_variable("CODEX_HOME")
            .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".codex"), PathBuf::from);
        let user_config =
            fs::read(home.join("config.toml")).ok().and_then(|bytes| toml::from_slice(&bytes).ok());
        Self {
            executable: Executable::find("codex", "@openai/codex"),
            options,
            home_directory: home,
            user_config: user_config.unwrap_or_default(),
        }
    }

    /// The user's custom model provider, if one is configured.
    fn custom_provider(&self) -> Option<&str> {
        self.user_config["model_provider"].as_str().filter(|&name| name != VENDOR)
    }

    /// Whether the user's `args` may select a provider that `config.toml` does not.
    fn has_provider_argument(&self) -> bool {
        let selects_provider = |arg: &String| {
            arg == "-p" || ["provider", "--profile", "--oss"].iter().any(|part| arg.contains(part))
        };
        self.options.args.iter().any(selects_provider)
    }

    /// The names, or name prefixes, of the credential variables of the configured provider.
    fn list_credential_prefixes(&self) -> Vec<&str> {
        let provider_name = self.custom_provider().unwrap_or(VENDOR);
        let provider = &self.user_config["model_providers"][provider_name];
        let mut prefixes = match provider["env_key"].as_str() {
            Some(name) => vec![name],
            None if provider_name.starts_with("amazon-bedrock") => vec!["AWS_"],
            None => vec!["OPENAI_", "CODEX_"],
        };
        let header_variables = provider["env_http_headers"].as_object().into_iter().flatten();
        prefixes.extend(header_variables.filter_map(|(_, name)| name.as_str()));
        prefixes
    }

    /// Reads the model from the session log, since Codex's events do not name it.
    fn read_session_model(&self, thread_id: &str) -> Option<Model> {
        let newest_first = WalkDir::new(self.home_directory.join("sessions"))
            .sort_by(|a, b| b.file_name().cmp(a.file_name()));
        let session_log = newest_first
            .into_iter()
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().contains(thread_id))?;
        let session_log = fs::read_to_string(session_log.path()).ok()?;
        let context: Value = serde_json::from_str(
            session_log.lines().rfind(|line| line.contains(r#""type":"turn_context""#))?,
        )
        .ok()?;
        Some(identify_model(
            self.custom_provider().unwrap_or(VENDOR),
            context["payload"]["model"].as_str()?,
        ))
    }

    fn build_command(&self, request: &AgentRequest<'_>, skills: &BTreeSet<&str>) -> Command {
        let directory = Value::from(request.working_directory.to_string_lossy());
        let disabled_skills =
            skills.iter().map(|name| format!(r#"{{name="{name}",enabled=false}}"#)).join(",");
        let settings = [
            r#"approval_policy="never""#.to_owned(),
            r#"web_search="disabled""#.to_owned(),
            "sandbox_workspace_write.exclude_slash_tmp=true".to_owned(),
            "skills.include_instructions=false".to_owned(),
            format!("skills.config=[{disabled_skills}]"),
            // A worktree of a trusted repository would be trusted, and its settings loaded.
            format!(r#"projects={{{directory}={{trust_level="untrusted"}}}}"#),
        ];
        let effort = request.effort.map(|effort| format!(r#"model_reasoning_effort="{effort}""#));
        let disabled_features = ["hooks", "plugins", "apps", "unbounded_connection_retries"];
        let mut command = self.create_command();
        command
            .arg("exec")
            .args(&self.options.args)
            .args(["--json", "--ignore-rules"])
            .args(disabled_features.iter().flat_map(|feature| ["--disable", feature]))
            .args(settings.iter().chain(&effort).flat_map(|setting| ["-c", setting]))
            .args(["-s", if request.role.is_editor() { "workspace-write" } else { "read-only" }])
            .args(self.options.model.iter().map(|model| format!("--model={model}")))
            .arg("--output-schema")
            .arg(request.schema_file)
            .args(
                request
                    .resumed_conversation
                    .iter()
                    .flat_map(|conversation| ["resume", &conversation.id]),
            )
            .args(request.images.iter().map(|image| format!("--image={}", image.path.display())))
            .arg("-");
        command
    }

    fn create_command(&self) -> Command {
        self.executable.create_command(&self.options, &self.list_credential_prefixes())
    }
}

#[async_trait(?Send)]
impl Agent for Codex {
    fn model(&self) -> Model {
        let name = self.options.model.as_deref().or(self.user_config["model"].as_str());
        name.map_or_else(
            || Model::from_parts(VENDOR, None),
            |name| identify_model(self.custom_provider().unwrap_or(VENDOR), name),
        )
    }

    fn supports_images(&self, images_setting: Option<bool>) -> bool {
        images_setting != Some(false)
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(raise_to_default(&self.user_config["model_reasoning_effort"]))
    }

    fn query_version(&self) -> Option<String> {
        super::query_version(self.create_command())
    }

    fn build_login_hint(&self) -> String {
        "Log in with `codex login`, or set CODEX_API_KEY".into()
    }

    fn probe(&self, role: Role) -> Result<Billing> {
        self.executable.require_path()?;
        // With a broken sandbox every edit fails, and Codex still reports success.
        if role.is_editor() {
            let output = super::run_query(self.create_command(), &["sandbox", "--", "true"])?;
            if !output.status.success() {
                return Err(usage_error(
                    format!(
                        "Codex cannot start its sandbox here: {}",
                        text::truncate_start(&text::decode_document(&output.stderr), 300)
                    ),
                    "Choose another implementer, or allow user namespaces; Codex can still review",
                ));
            }
        }
        if self.custom_provider().is_some() || read_env_variable("CODEX_API_KEY").is_some() {
            return Ok(Billing::Key);
        }
        if self.has_provider_argument() {
            return Ok(Billing::Unknown);
        }
        let output = super::run_query(self.create_command(), &["login", "status"])?;
        if !output.status.success() {
            return Err(usage_error("Codex is not logged in", self.build_login_hint()));
        }
        let has_subscription =
            text::decode_document(&[output.stdout, output.stderr].concat()).contains("ChatGPT");
        Ok(if has_subscription { Billing::Subscription } else { Billing::Key })
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let (prompt, skills) = escape_skill_mentions(request.prompt);
        let mut turn = Turn {
            resumed_thread_id: request
                .resumed_conversation
                .map(|conversation| conversation.id.clone()),
            ..Turn::default()
        };
        let mut command = self.build_command(request, &skills);
        // Codex's sandbox allows writes to the temporary directory, where the user may have files.
        let temporary_directory = crate::os::create_temporary_directory()?;
        command.env("TMPDIR", temporary_directory.path());
        let exit = run_with_handler(command, &prompt, request, &mut turn).await?;
        let Some(totals) = turn.usage.filter(|_| exit.status.success()) else {
            return Err(exit.classify_missing_reply(request, turn.thread_id.is_some()));
        };
        let previous =
            request.resumed_conversation.map_or_default(|conversation| conversation.prior_usage);
        let delta = |key: &str, previous_total| compute_delta(totals[key].as_u64(), previous_total);
        request.usage_counter.add(Usage {
            input_tokens: delta("input_tokens", previous.input_tokens),
            cached_tokens: delta("cached_input_tokens", previous.cached_tokens),
            cache_write_tokens: delta("cache_write_input_tokens", previous.cache_write_tokens),
            output_tokens: delta("output_tokens", previous.output_tokens),
            reasoning_tokens: delta("reasoning_output_tokens", previous.reasoning_tokens),
            ..Usage::default()
        });
        Ok(AgentResponse {
            text: turn.message,
            stderr: exit.stderr,
            model: turn
                .thread_id
                .as_deref()
                .and_then(|thread_id| self.read_session_model(thread_id)),
            conversation_id: turn.thread_id,
            ..AgentResponse::default()
        })
    }
}

/// Prevents `$name` in `prompt` from attaching the skill of that name, which a branch can supply.
///
/// Returns the escaped prompt and the skill names to disable. A mention that disabling would not
/// stop, such as the link `[$name](path)`, gets an invisible word joiner after its `$`.
fn escape_skill_mentions(prompt: &str) -> (String, BTreeSet<&str>) {
    let mut names = BTreeSet::new();
    let mut segments = prompt.split('$');
    let mut escaped = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let end = segment.find(|c: char| !c.is_ascii_alphanumeric() && !"_-:".contains(c));
        let (name, rest) = segment.split_at(end.unwrap_or(segment.len()));
        let is_link = rest.strip_prefix(']').is_some_and(|rest| rest.trim_start().starts_with('('));
        let can_disable = name.len() <= MAX_SKILL_NAME_LENGTH
            && (names.len() < MAX_DISABLED_SKILLS || names.contains(name));
        escaped.push('$');
        if is_link || !can_disable {
            escaped.extend((!name.is_empty()).then_some('\u{2060}'));
        } else {
            names.extend(
                [name, name.trim_end_matches([':', '-'])]
                    .into_iter()
                    .filter(|name| !name.is_empty()),
            );
        }
        escaped.push_str(segment);
    }
    (escaped, names)
}

#[derive(Default)]
struct Turn {
    resumed_thread_id: Option<String>,
    thread_id: Option<String>,
    message: String,
    /// Present once the turn has completed.
    usage: Option<Value>,
    running_tool_ids: HashSet<String>,
}

impl EventHandler for Turn {
    fn handle_event(&mut self, mut event: Value) -> Result<(), AgentError> {
        let item = &event["item"];
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => {
                self.thread_id = to_owned_string(&event["thread_id"]);
                if self.resumed_thread_id.is_some() && self.resumed_thread_id != self.thread_id {
                    return Err(AgentError::ConversationLost);
                }
            }
            "item.started" if item["type"] == "command_execution" => {
                self.running_tool_ids.insert(item["id"].to_string());
            }
            "item.completed" if item["type"] == "agent_message" => {
                self.message = to_owned_string(&item["text"]).unwrap_or_default();
            }
            "item.completed" => {
                self.running_tool_ids.remove(&item["id"].to_string());
            }
            "turn.completed" => self.usage = Some(event["usage"].take()),
            "turn.failed" => return Err(classify_error(&event["error"]["message"])),
            // Codex reports each retry, and would retry with an invalid API key.
            "error" if classify_error(&event["message"]).is_permanent() => {
                return Err(classify_error(&event["message"]));
            }
            _ => {}
        }
        Ok(())
    }

    fn get_reply(&self) -> String {
        self.message.clone()
    }

    fn has_running_tool(&self) -> bool {
        !self.running_tool_ids.is_empty()
    }
}

/// Codex reports errors only as unstructured text.
fn classify_error(message: &Value) -> AgentError {
    let detail = message.as_str().unwrap_or_default();
    AgentError::parse_usage_limit(detail).unwrap_or_else(|| AgentError::classify(None, detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_skill_mentions_shell_code_keeps_text_and_disables_names() {
        let code = r#"echo "$HOME" ${x} $1 a[$i] $"#;
        assert_eq!(
            escape_skill_mentions(code),
            (code.to_owned(), BTreeSet::from(["1", "HOME", "i"]))
        );
    }

    #[test]
    fn escape_skill_mentions_skill_link_inserts_word_joiner() {
        assert_eq!(
            escape_skill_mentions("[$x] (skills/x/SKILL.md)").0,
            "[$\u{2060}x] (skills/x/SKILL.md)"
        );
    }
}
