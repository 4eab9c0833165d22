//! Resolves a name such as `codex`, `claude:opus` or a user-defined one to an agent.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Effort, Participant, Role, UntrustedText};

use super::api::{self, ApiAgent, ProviderProtocol};
use super::cli::acp::{AcpAgent, presets};
use super::cli::command::CommandAgent;
use super::cli::{claude, codex, gemini, opencode, pi};
use super::effort::EffortPolicy;
use super::options::AgentOptions;
use super::{Agent, AgentError, AgentRequest, AgentResponse};
use crate::config::{AgentSettings, Protocol, Settings};
use crate::error::usage_error;
use crate::{prompt, secrets};

const DEFAULT_CONTEXT_TOKENS: usize = 200_000;

enum BuiltIn {
    Cli(fn(AgentOptions) -> Box<dyn Agent>),
    Api(Protocol),
}

const BUILT_IN_AGENTS: [(&str, BuiltIn); 12] = [
    ("claude", BuiltIn::Cli(|options| Box::new(claude::Claude::new(options)))),
    ("codex", BuiltIn::Cli(|options| Box::new(codex::Codex::new(options)))),
    ("gemini", BuiltIn::Cli(|options| Box::new(gemini::Gemini::new(options)))),
    ("opencode", BuiltIn::Cli(|options| Box::new(opencode::OpenCode::new(options)))),
    ("pi", BuiltIn::Cli(|options| Box::new(pi::Pi::new(options)))),
    (
        "copilot",
        BuiltIn::Cli(|options| Box::new(AcpAgent::from_preset(&presets::COPILOT, options))),
    ),
    ("cursor", BuiltIn::Cli(|options| Box::new(AcpAgent::from_preset(&presets::CURSOR, options)))),
    ("goose", BuiltIn::Cli(|options| Box::new(AcpAgent::from_preset(&presets::GOOSE, options)))),
    ("anthropic", BuiltIn::Api(Protocol::Anthropic)),
    ("openai", BuiltIn::Api(Protocol::Openai)),
    ("google", BuiltIn::Api(Protocol::Google)),
    ("ollama", BuiltIn::Api(Protocol::Ollama)),
];

fn get_provider_protocol(protocol: Protocol) -> &'static dyn ProviderProtocol {
    match protocol {
        Protocol::Anthropic => &api::anthropic::Anthropic,
        Protocol::Openai => &api::openai::Responses,
        Protocol::OpenaiChat => &api::chat::ChatCompletions,
        Protocol::Google => &api::google::Google,
        Protocol::Ollama => &api::ollama::Ollama,
    }
}

/// Refuses a key that the agent's kind would ignore.
fn require_applicable_keys(
    name: &str,
    settings: &AgentSettings,
    built_in: Option<&BuiltIn>,
) -> Result<()> {
    let has_command = settings.command.is_some() || settings.acp.is_some();
    let is_api =
        settings.api.is_some() || (!has_command && matches!(built_in, Some(BuiltIn::Api(_))));
    let keys = [
        ("headers", !is_api && !settings.headers.is_empty(), "an API agent"),
        ("pass_env", is_api && !settings.pass_env.is_empty(), "an agent that runs a program"),
        ("args", (is_api || has_command) && !settings.args.is_empty(), "a built-in CLI"),
    ];
    match keys.into_iter().find(|(_, is_ignored, _)| *is_ignored) {
        None => Ok(()),
        Some((key, _, kind)) => Err(usage_error(
            format!("the agent `{name}` has `{key}`, which applies only to {kind}"),
            format!("Remove `{key}` from `[agents.{name}]`"),
        )),
    }
}

pub struct Registry<'a> {
    settings: &'a Settings,
    /// The user's checkout, against which a command agent's script is resolved.
    root: &'a Path,
}

/// An agent, with the name by which it was requested.
pub struct ResolvedAgent {
    pub participant: Participant,
    pub agent: Box<dyn Agent>,
    pub context_tokens: usize,
    pub supports_images: bool,
    effort_policy: EffortPolicy,
}

impl ResolvedAgent {
    pub fn select_effort(&self, role: Role) -> Option<Effort> {
        self.effort_policy.select_effort(&*self.agent, role)
    }

    pub async fn send_request(
        &self,
        request: &AgentRequest<'_>,
    ) -> Result<AgentResponse, AgentError> {
        self.effort_policy.send_request(&*self.agent, request).await
    }
}

impl<'a> Registry<'a> {
    pub fn new(settings: &'a Settings, root: &'a Path) -> Self {
        let variables = settings.agents.values().flat_map(AgentSettings::list_secret_variables);
        variables.for_each(secrets::register_secret_variable);
        Self { settings, root }
    }

    pub fn settings(&self) -> &Settings {
        self.settings
    }

    /// The names of the built-in agents, then those of the user-defined ones.
    pub fn list_agent_names(&self) -> impl Iterator<Item = &str> {
        let user_defined = self.settings.agents.keys().map(String::as_str);
        BUILT_IN_AGENTS.iter().map(|(name, _)| *name).chain(user_defined).unique()
    }

    pub fn resolve_agent(&self, requested_name: &str) -> Result<ResolvedAgent> {
        let (base_name, lens) =
            match requested_name.rsplit_once('+').filter(|(_, lens)| !lens.is_empty()) {
                Some((agent, lens)) => (agent, Some(self.resolve_lens(lens)?)),
                None => (requested_name, None),
            };
        let (name, model) = base_name.split_once(':').unwrap_or((base_name, ""));
        let agent_settings = self.settings.agents.get(name).cloned().unwrap_or_default();
        let built_in =
            BUILT_IN_AGENTS.iter().find_map(|(key, kind)| (*key == name).then_some(kind));
        require_applicable_keys(name, &agent_settings, built_in)?;
        let options = AgentOptions {
            model: Some(model.to_owned())
                .filter(|model| !model.is_empty())
                .or_else(|| agent_settings.model.clone()),
            allow_shell: agent_settings.shell.or(self.settings.shell).unwrap_or(false),
            key_env: agent_settings.key_env,
            pass_env: agent_settings.pass_env,
            args: agent_settings.args,
            headers: agent_settings.headers,
        };
        let agent: Box<dyn Agent> = match (agent_settings.command, agent_settings.api, built_in) {
            (Some(_), Some(_), _) => {
                return Err(usage_error(
                    format!("the agent `{name}` has both `command` and `api`"),
                    "Remove either `command` or `api`",
                ));
            }
            _ if let (Some(words), None) = (&agent_settings.acp, &agent_settings.base_url) => {
                Box::new(AcpAgent::from_command_line(
                    name,
                    words,
                    self.root,
                    options,
                    agent_settings.model,
                )?)
            }
            (None, Some(protocol), _) | (None, None, Some(&BuiltIn::Api(protocol))) => {
                Box::new(ApiAgent::new(
                    get_provider_protocol(protocol),
                    name,
                    agent_settings.base_url,
                    options,
                )?)
            }
            _ if agent_settings.base_url.is_some() => {
                return Err(usage_error(
                    format!("the agent `{name}` has a `base_url` and no `api`"),
                    "Add `api = \"openai-chat\"`, or, for a CLI, set the URL in the CLI's own settings",
                ));
            }
            (Some(command_line), None, _) => Box::new(CommandAgent::new(
                name,
                &command_line,
                self.root,
                options,
                agent_settings.warm,
            )?),
            (None, None, Some(BuiltIn::Cli(constructor))) => constructor(options),
            (None, None, None) => return Err(self.unknown_agent_error(name)),
        };
        let effort = self.settings.effort.or(agent_settings.effort);
        Ok(ResolvedAgent {
            effort_policy: EffortPolicy::new(effort),
            supports_images: agent.supports_images(agent_settings.images),
            participant: Participant {
                agent: requested_name.to_owned(),
                model: agent.model(),
                lens,
                effort,
            },
            agent,
            context_tokens: agent_settings.context_tokens.unwrap_or(DEFAULT_CONTEXT_TOKENS),
        })
    }

    fn resolve_lens(&self, name: &str) -> Result<UntrustedText> {
        let text =
            self.settings.lenses.get(name).map(String::as_str).or(prompt::find_builtin_lens(name)).ok_or_else(
                || {
                    let lens_names = prompt::BUILTIN_LENSES
                        .iter()
                        .map(|(name, _)| *name)
                        .chain(self.settings.lenses.keys().map(String::as_str))
                        .unique()
                        .join(", ");
                    usage_error(
                        format!("there is no lens `{name}`"),
                        format!(
                            "Choose from {lens_names}, or write your own under `[lenses]` in review.toml"
                        ),
                    )
                },
            )?;
        Ok(secrets::redact(text.trim()).into())
    }

    fn unknown_agent_error(&self, name: &str) -> anyhow::Error {
        if self.settings.agents.contains_key(name) {
            return usage_error(
                format!("the agent `{name}` has neither `command` nor `api`"),
                "Set one of `command`, `api` and `acp`",
            );
        }
        usage_error(
            format!("there is no agent `{name}`"),
            format!(
                "Choose from {}, or define `[agents.{name}]` in review.toml",
                self.list_agent_names().join(", ")
            ),
        )
    }
}
