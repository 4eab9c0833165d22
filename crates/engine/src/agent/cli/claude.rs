//! The Claude Code CLI.

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role, Usage};
use review_core::pricing::to_millions;
use serde_json::Value;
use tokio::process::Command;

use super::{
    EventHandler, Executable, ProcessExit, compute_delta, parse_reported_cost, read_user_settings,
    run_with_handler,
};
use crate::agent::api::ProviderProtocol;
use crate::agent::api::anthropic::{Anthropic, parse_usage};
use crate::agent::effort::raise_to_default;
use crate::agent::options::AgentOptions;
use crate::agent::{
    Agent, AgentError, AgentRequest, AgentResponse, Billing, StopReason, identify_model,
    to_owned_string,
};
use crate::error::usage_error;
use crate::secrets::read_env_variable;

const VENDOR: &str = "anthropic";

/// Each variable that selects a cloud provider, and the prefix of that provider's credentials.
const CLOUD_PROVIDERS: [(&str, &str); 6] = [
    ("CLAUDE_CODE_USE_BEDROCK", "AWS_"),
    ("CLAUDE_CODE_USE_MANTLE", "AWS_"),
    ("CLAUDE_CODE_USE_ANTHROPIC_AWS", "AWS_"),
    ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_"),
    ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "GOOGLE_"),
    ("CLAUDE_CODE_USE_FOUNDRY", "AZURE_"),
];

pub struct Claude {
    executable: Executable,
    options: AgentOptions,
    user_settings: Value,
}

impl Claude {
    pub fn new(options: AgentOptions) -> Self {
        let directory = read_env_variable("CLAUDE_CONFIG_DIR").unwrap_or(".claude".into());
        Self {
            executable: Executable::find("claude", "@anthropic-ai/claude-code"),
            options,
            user_settings: read_user_settings(&format!("{directory}/settings.json")),
        }
    }

    fn build_command(&self, request: &AgentRequest<'_>) -> Command {
        let (tools, permission_mode) = match (request.role.is_editor(), self.options.allow_shell) {
            (true, true) => ("Read,Grep,Glob,Edit,Write,Bash", "acceptEdits"),
            (true, false) => ("Read,Grep,Glob,Edit,Write", "acceptEdits"),
            _ => ("Read,Grep,Glob", "dontAsk"),
        };
        // `--max-budget-usd` applies to the whole conversation.
        let spent_micro_usd = request
            .resumed_conversation
            .and_then(|conversation| conversation.prior_usage.micro_usd)
            .unwrap_or(0);
        let max_budget_usd = request
            .remaining_quota
            .micro_usd
            .map(|remaining| to_millions(remaining.saturating_add(spent_micro_usd)));
        let mut command = self.create_command();
        command
            .args(&self.options.args)
            .args([
                "-p",
                "--output-format",
                "stream-json",
                "--verbose",
                "--include-partial-messages",
            ])
            // Nothing from the worktree is loaded, and `@path` in the prompt attaches nothing.
            .args(["--setting-sources", "user", "--safe-mode", "--strict-mcp-config"])
            .env("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1")
            .env(
                "CLAUDE_CODE_MAX_RETRIES",
                read_env_variable("CLAUDE_CODE_MAX_RETRIES").unwrap_or("4".into()),
            )
            .args(["--json-schema", &request.schema.to_string()])
            .args(
                max_budget_usd
                    .iter()
                    .flat_map(|usd| ["--max-budget-usd".to_owned(), usd.to_string()]),
            )
            .args(self.options.model.iter().map(|model| format!("--model={model}")))
            // The variable takes precedence over `--effort`, so an inherited value must not remain.
            .envs(request.effort.map(|effort| ("CLAUDE_CODE_EFFORT_LEVEL", effort.to_string())))
            .args(request.effort.map(|effort| format!("--effort={effort}")))
            .args(
                request
                    .resumed_conversation
                    .iter()
                    .map(|conversation| format!("--resume={}", conversation.id)),
            )
            .args((!request.images.is_empty()).then_some("--input-format=stream-json"))
            .args(["--tools", tools, "--permission-mode", permission_mode])
            .args(tools.ends_with("Bash").then_some("--allowedTools=Bash"));
        command
    }

    fn create_command(&self) -> Command {
        let is_enabled = |variable: &str| {
            read_env_variable(variable).is_some() || !self.user_settings["env"][variable].is_null()
        };
        let cloud_prefixes = CLOUD_PROVIDERS
            .into_iter()
            .filter_map(|(variable, prefix)| is_enabled(variable).then_some(prefix));
        let prefixes: Vec<_> = cloud_prefixes.chain(["ANTHROPIC_", "CLAUDE_"]).collect();
        self.executable.create_command(&self.options, &prefixes)
    }
}

/// The CLI accepts images only in a message in the Messages API's format.
fn build_input(request: &AgentRequest<'_>) -> String {
    if request.images.is_empty() {
        return request.prompt.to_owned();
    }
    let mut message = Anthropic.build_user_message(request.prompt, 0);
    Anthropic.attach_images(&mut message, request.images);
    format!("{}\n", serde_json::json!({ "type": "user", "message": message }))
}

#[async_trait(?Send)]
impl Agent for Claude {
    fn model(&self) -> Model {
        Model::from_parts(VENDOR, self.options.model.as_deref())
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(raise_to_default(&self.user_settings["effortLevel"]))
    }

    fn reports_cost(&self) -> bool {
        true
    }

    fn supports_images(&self, images_setting: Option<bool>) -> bool {
        images_setting != Some(false)
    }

    fn query_version(&self) -> Option<String> {
        super::query_version(self.create_command())
    }

    fn build_login_hint(&self) -> String {
        "Log in with `claude auth login`, or set ANTHROPIC_API_KEY".into()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        self.executable.require_path()?;
        // An API key takes precedence over a stored login.
        if read_env_variable("ANTHROPIC_API_KEY")
            .or_else(|| read_env_variable("ANTHROPIC_AUTH_TOKEN"))
            .is_some()
        {
            return Ok(Billing::Key);
        }
        let status: Value = serde_json::from_slice(
            &super::run_query(self.create_command(), &["auth", "status"])?.stdout,
        )
        .unwrap_or_default();
        let has_subscription = status["apiProvider"] == "firstParty"
            && (status["authMethod"] == "claude.ai" || status["authMethod"] == "oauth_token")
            && status["apiKeySource"].is_null();
        match status["loggedIn"].as_bool() {
            Some(false) => {
                Err(usage_error("Claude Code is not logged in", self.build_login_hint()))
            }
            Some(true) if has_subscription => Ok(Billing::Subscription),
            Some(true) => Ok(Billing::Key),
            None => Ok(Billing::Unknown),
        }
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let mut turn = Turn::default();
        let exit = run_with_handler(
            self.build_command(request),
            &build_input(request),
            request,
            &mut turn,
        )
        .await?;
        if turn.uses_overage {
            request.usage_counter.mark_overage();
        }
        let result = &turn.result;
        let micro_usd = compute_delta(
            parse_reported_cost(&result["total_cost_usd"]),
            request
                .resumed_conversation
                .and_then(|conversation| conversation.prior_usage.micro_usd),
        );
        request.usage_counter.add(Usage { micro_usd, ..parse_usage(&result["usage"]) });
        if result["is_error"] != false || !exit.status.success() {
            return Err(turn.classify_error(&exit, request));
        }
        Ok(AgentResponse {
            truncated: StopReason::parse(result["stop_reason"].as_str().unwrap_or("end_turn"))
                .check_truncated()?,
            text: turn.get_reply(),
            stderr: exit.stderr,
            conversation_id: to_owned_string(&result["session_id"]),
            model: turn.model.map(|name| identify_model(VENDOR, &name)),
            ..AgentResponse::default()
        })
    }
}

#[derive(Default)]
struct Turn {
    result: Value,
    model: Option<String>,
    running_tool_count: usize,
    usage_limit_reached: bool,
    usage_limit_resets_at: Option<jiff::Timestamp>,
    /// Whether usage credits paid for a request beyond the subscription's limit.
    uses_overage: bool,
    uses_api_key: bool,
}

impl EventHandler for Turn {
    fn handle_event(&mut self, event: Value) -> Result<(), AgentError> {
        let count_blocks = |kind: &str| {
            let content = event["message"]["content"].as_array().into_iter().flatten();
            content.filter(|block| block["type"] == kind).count()
        };
        match event["type"].as_str().unwrap_or_default() {
            "assistant" => {
                self.running_tool_count += count_blocks("tool_use");
                let reported_model = to_owned_string(&event["message"]["model"])
                    .filter(|name| name != "<synthetic>");
                self.model = reported_model.or(self.model.take());
            }
            "user" => {
                self.running_tool_count =
                    self.running_tool_count.saturating_sub(count_blocks("tool_result"));
            }
            "rate_limit_event" => {
                let info = &event["rate_limit_info"];
                let is_overage = info["isUsingOverage"] == true;
                self.uses_overage |= is_overage;
                self.usage_limit_reached = info["status"] == "rejected" && !is_overage;
                let reset_second = info["resetsAt"].as_i64();
                self.usage_limit_resets_at =
                    reset_second.and_then(|second| jiff::Timestamp::from_second(second).ok());
            }
            "system" if event["subtype"] == "init" => {
                self.uses_api_key = event["apiKeySource"] == "ANTHROPIC_API_KEY";
            }
            // The first retry may refresh a stored login, but no retry fixes an API key.
            "system"
                if event["subtype"] == "api_retry"
                    && (self.uses_api_key || event["attempt"] != 1) =>
            {
                let error = AgentError::classify(
                    event["error_status"].as_u64(),
                    event["error"].as_str().unwrap_or_default(),
                );
                return if error.is_permanent() { Err(error) } else { Ok(()) };
            }
            "result" => self.result = event,
            _ => {}
        }
        Ok(())
    }

    fn get_reply(&self) -> String {
        match &self.result["structured_output"] {
            Value::Null => to_owned_string(&self.result["result"]).unwrap_or_default(),
            value => value.to_string(),
        }
    }

    fn has_running_tool(&self) -> bool {
        self.running_tool_count > 0
    }
}

impl Turn {
    fn classify_error(&self, exit: &ProcessExit, request: &AgentRequest<'_>) -> AgentError {
        let result = &self.result;
        match to_owned_string(&result["result"]).or_else(|| to_owned_string(&result["errors"][0])) {
            _ if result["subtype"] == "error_max_budget_usd" => {
                AgentError::Limit(request.remaining_quota.cost_limit)
            }
            None => exit.classify_missing_reply(request, self.model.is_some()),
            Some(detail) if detail.contains("No conversation found") => {
                AgentError::ConversationLost
            }
            Some(detail) if self.usage_limit_reached => {
                AgentError::UsageLimit { detail, resets_at: self.usage_limit_resets_at }
            }
            Some(detail) if result["stop_reason"] == "refusal" => AgentError::Refused(detail),
            Some(detail) => AgentError::classify(result["api_error_status"].as_u64(), &detail),
        }
    }
}
