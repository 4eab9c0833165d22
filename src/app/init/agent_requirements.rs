//! What the configured agents need from an environment that starts empty, such as a CI job.

use std::collections::BTreeSet;

use review_engine::config::{Protocol, Settings};

/// The keys that make an API agent available for automatic selection.
pub const API_KEY_VARIABLES: [&str; 3] = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"];

/// Each CLI's name, its npm package at the tested version, and the variable that logs it in. A CLI
/// without a variable uses the key of its model's provider.
const CLI_PACKAGES: [(&str, &str, Option<&str>); 6] = [
    ("claude", "@anthropic-ai/claude-code@2.1.359", Some("ANTHROPIC_API_KEY")),
    ("codex", "@openai/codex@0.182.0", Some("CODEX_API_KEY")),
    ("gemini", "@google/gemini-cli@0.72.0", Some("GEMINI_API_KEY")),
    ("copilot", "@github/copilot@1.0.102", Some("COPILOT_GITHUB_TOKEN")),
    ("opencode", "opencode-ai@1.19.6", None),
    ("pi", "@earendil-works/pi-coding-agent@1.12.0", None),
];

#[derive(Default)]
pub struct AgentRequirements {
    pub npm_packages: BTreeSet<&'static str>,
    /// The programs for which no package is known.
    pub other_programs: BTreeSet<String>,
    /// The names of the environment variables that hold credentials.
    pub credentials: BTreeSet<String>,
}

impl AgentRequirements {
    /// The requirements of the agents that `review certify` calls.
    pub fn for_certification(settings: &Settings) -> Self {
        let mut requirements = Self::default();
        let reviewers = settings.reviewers.iter().flatten();
        for agent in reviewers.chain(&settings.certifier).chain(&settings.fallback) {
            requirements.add_agent(settings, agent);
        }
        requirements
    }

    /// `agent` is `NAME`, with an optional `:MODEL` and an optional `+LENS`.
    fn add_agent(&mut self, settings: &Settings, agent: &str) {
        let name = agent.split([':', '+']).next().unwrap_or(agent);
        let table = settings.agents.get(name).cloned().unwrap_or_default();
        let model = agent.split_once(':').map(|(_, model)| model).or(table.model.as_deref());
        let get_provider_key = || format_key_variable(model?.split_once('/')?.0);
        let default_key = if let Some(command) = &table.command {
            self.other_programs.extend(command.first().cloned());
            None
        } else if let Some(command) = &table.acp {
            self.other_programs.extend(command.first().cloned());
            get_provider_key()
        } else if let Some(protocol) = table.api {
            let provider = match protocol {
                Protocol::Anthropic => Some("anthropic"),
                Protocol::Openai => Some("openai"),
                Protocol::Google => Some("google"),
                Protocol::OpenaiChat | Protocol::Ollama => None,
            };
            provider.filter(|_| table.base_url.is_none()).and_then(format_key_variable)
        } else if let Some((_, package, key)) = CLI_PACKAGES.iter().find(|cli| cli.0 == name) {
            self.npm_packages.insert(package);
            key.map(str::to_owned).or_else(get_provider_key)
        } else if matches!(name, "anthropic" | "openai" | "google") {
            format_key_variable(name)
        } else if name == "cursor" {
            self.other_programs.insert("cursor-agent".into());
            format_key_variable(name)
        } else {
            self.other_programs.insert(name.to_owned());
            get_provider_key().filter(|_| name == "goose")
        };
        self.credentials.extend(default_key.filter(|_| table.key_env.is_none()));
        self.credentials.extend(table.list_secret_variables().map(str::to_owned));
        self.credentials.extend(table.pass_env);
    }
}

/// The credential variables that a run with `settings` could read, with any of its agents.
pub fn list_all_credentials(settings: &Settings) -> BTreeSet<String> {
    let mut requirements = AgentRequirements::for_certification(settings);
    let configured = settings.agents.keys().chain(&settings.implementer).map(String::as_str);
    for agent in configured.chain(CLI_PACKAGES.map(|(name, ..)| name)) {
        requirements.add_agent(settings, agent);
    }
    let default_keys = API_KEY_VARIABLES.into_iter().chain(["GOOGLE_API_KEY"]).map(String::from);
    let check_keys = settings.pass_env.iter().flatten().cloned();
    requirements.credentials.into_iter().chain(default_keys).chain(check_keys).collect()
}

/// The conventional name of the variable that holds the API key of `provider`.
fn format_key_variable(provider: &str) -> Option<String> {
    let prefix = if provider == "google" { "gemini" } else { provider };
    let is_word = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_word.then(|| format!("{}_API_KEY", prefix.to_uppercase()))
}
