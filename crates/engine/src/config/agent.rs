//! The `[agents.NAME]` tables of `review.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ledger_schema::Effort;
use regex::Regex;
use serde::Deserialize;

use super::Settings;

/// A custom agent, or settings for a built-in agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    /// A program and its arguments.
    pub command: Option<Vec<String>>,
    /// A program that speaks the Agent Client Protocol, and its arguments. `{model}` and
    /// `{workspace}` in an argument are replaced.
    pub acp: Option<Vec<String>>,
    /// The agent's API protocol.
    pub api: Option<Protocol>,
    /// The base URL of the API.
    pub base_url: Option<String>,
    /// The agent's model; with `command`, as `vendor/model`.
    pub model: Option<String>,
    /// The model's reasoning effort. Default: "high" as reviewer or certifier, else the model's own.
    pub effort: Option<Effort>,
    /// The size of the model's context window, in tokens. Default: 200000.
    pub context_tokens: Option<usize>,
    /// Whether the model accepts images. Default: false with `command`, Ollama and `openai-chat`.
    pub images: Option<bool>,
    /// The environment variable that holds the API key.
    pub key_env: Option<String>,
    /// HTTP headers for each request of an API agent. `${NAME}` in a value is replaced by that
    /// environment variable.
    #[serde(default)]
    pub headers: BTreeMap<String, HeaderTemplate>,
    /// The environment variables with credentials that are passed to the agent's program.
    #[serde(default)]
    pub pass_env: Vec<String>,
    /// Additional arguments for a built-in CLI.
    #[serde(default)]
    pub args: Vec<String>,
    /// Whether `command` can resume a conversation by its id.
    #[serde(default)]
    pub warm: bool,
    /// Whether the agent, as implementer, gets a shell outside a sandbox.
    pub shell: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Anthropic,
    /// The Responses API.
    Openai,
    /// The Chat Completions API of any compatible server.
    OpenaiChat,
    Google,
    Ollama,
}

/// A header's value, in which `${NAME}` refers to an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct HeaderTemplate(String);

static VARIABLE_REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}").expect("the pattern is valid"));

impl HeaderTemplate {
    pub fn list_variables(&self) -> impl Iterator<Item = &str> {
        VARIABLE_REFERENCE.captures_iter(&self.0).map(|captures| captures.extract::<1>().1[0])
    }

    /// Replaces each reference with its value. The error is the name of a variable that is unset.
    pub fn expand(&self, read_variable: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
        if let Some(name) = self.list_variables().find(|name| read_variable(name).is_none()) {
            return Err(name);
        }
        let replace =
            |captures: &regex::Captures<'_>| read_variable(&captures[1]).unwrap_or_default();
        Ok(VARIABLE_REFERENCE.replace_all(&self.0, replace).into_owned())
    }
}

impl AgentSettings {
    /// The variables that hold the agent's credentials, whatever their names look like.
    pub fn list_secret_variables(&self) -> impl Iterator<Item = &str> {
        let header_variables = self.headers.values().flat_map(HeaderTemplate::list_variables);
        self.key_env.as_deref().into_iter().chain(header_variables)
    }
    /// Returns the reason why the table of the agent `name` is invalid.
    pub(super) fn validate(&self, name: &str) -> Result<(), String> {
        if self.acp.is_some() && (self.command.is_some() || self.api.is_some()) {
            let other_key = if self.api.is_some() { "api" } else { "command" };
            return Err(format!("the agent `{name}` has both `acp` and `{other_key}`"));
        }
        if !self.key_env.as_deref().is_none_or(is_variable_name) {
            return Err(format!(
                "the `key_env` of `{name}` must be an environment variable's name, not the key"
            ));
        }
        if !self.pass_env.iter().all(|name| is_variable_name(name)) {
            return Err(format!(
                "the `pass_env` of `{name}` must list environment variables' names, not their values"
            ));
        }
        Ok(())
    }
}

impl Settings {
    /// Finds an agent's key with which these settings allow more than `baseline` does.
    pub fn find_weakened_agent_key(&self, baseline: &Self) -> Option<&'static str> {
        let added_agents =
            || self.agents.iter().filter(|(name, _)| !baseline.agents.contains_key(*name));
        let baseline_efforts = baseline.agents.values().filter_map(|agent| agent.effort);
        let min_effort = baseline_efforts.fold(Effort::REVIEW_DEFAULT, Effort::max);
        let mut efforts = added_agents().filter_map(|(_, agent)| agent.effort).chain(self.effort);
        let keys = [
            ("effort", efforts.any(|effort| effort < min_effort)),
            ("shell", added_agents().any(|(_, agent)| agent.shell == Some(true))),
            ("key_env", added_agents().any(|(_, agent)| agent.key_env.is_some())),
            ("base_url", added_agents().any(|(_, agent)| agent.base_url.is_some())),
            ("args", added_agents().any(|(_, agent)| !agent.args.is_empty())),
            ("headers", added_agents().any(|(_, agent)| !agent.headers.is_empty())),
            ("pass_env", added_agents().any(|(_, agent)| !agent.pass_env.is_empty())),
        ];
        keys.into_iter().find_map(|(key, is_weakened)| is_weakened.then_some(key))
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
