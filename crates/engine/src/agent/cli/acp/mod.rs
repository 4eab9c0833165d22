//! Any program that speaks the Agent Client Protocol on its standard input and output.

mod connection;
mod permissions;
pub mod presets;
mod session;
mod turn;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Model, Role};
use tokio::process::Command;

use self::permissions::Permissions;
use self::presets::Preset;
use self::session::{ModelSelection, SessionPlan};
use super::command_line::CommandLine;
use super::isolated_directory::IsolatedDirectory;
use super::{Executable, list_credential_prefixes};
use crate::agent::options::AgentOptions;
use crate::agent::{Agent, AgentError, AgentRequest, AgentResponse, Billing, identify_model};
use crate::error::usage_error;

const MODEL_PLACEHOLDER: &str = "{model}";
const WORKSPACE_PLACEHOLDER: &str = "{workspace}";
/// The files that common agents load as instructions from any directory that they access.
const INSTRUCTION_FILES: [&str; 8] = [
    "AGENTS.md",
    "CLAUDE.md",
    "CONTEXT.md",
    "GEMINI.md",
    "SKILL.md",
    "copilot-instructions.md",
    ".cursorrules",
    ".goosehints",
];
/// By default, `goose` and `opencode` run tools without asking, and `opencode` replaces a prompt
/// that is too large with a summary. Other programs ignore these variables.
const SAFETY_VARIABLES: [(&str, &str); 3] = [
    ("GOOSE_MODE", "approve"),
    ("OPENCODE_DISABLE_AUTOCOMPACT", "1"),
    ("OPENCODE_PERMISSION", r#"{"edit":"ask","bash":"ask","webfetch":"ask","task":"deny"}"#),
];

pub struct AcpAgent {
    name: String,
    program: Program,
    options: AgentOptions,
}

enum Program {
    Preset(&'static Preset, Executable),
    Custom {
        command_line: CommandLine,
        /// The `model` in the agent's table, which the user asserts that the program runs.
        declared_model: Option<String>,
    },
}

impl AcpAgent {
    pub fn from_preset(preset: &'static Preset, options: AgentOptions) -> Self {
        let executable = Executable::find_with_hint(preset.program, preset.install_hint.into());
        let program = Program::Preset(preset, executable);
        Self { name: preset.name.into(), program, options }
    }

    pub fn from_command_line(
        name: &str,
        words: &[String],
        root: &Path,
        options: AgentOptions,
        declared_model: Option<String>,
    ) -> Result<Self> {
        let command_line = CommandLine::resolve(name, "acp", words, root)?;
        if options.model.is_none() && command_line.has_placeholder(MODEL_PLACEHOLDER) {
            return Err(usage_error(
                format!("the agent `{name}` has {MODEL_PLACEHOLDER} in `acp`, and no model"),
                format!("Set its `model`, or name it as `{name}:MODEL`"),
            ));
        }
        let program = Program::Custom { command_line, declared_model };
        Ok(Self { name: name.into(), program, options })
    }

    /// The `provider` of a model that is named `provider/model`, or else the agent's name.
    fn get_provider(&self) -> &str {
        let parts = self.options.model.as_deref().and_then(|model| model.split_once('/'));
        parts.map_or(&self.name, |(provider, _)| provider)
    }

    /// The name prefixes of the credential variables that the program gets.
    fn list_credential_prefixes(&self) -> Vec<String> {
        let model = self.model();
        let vendor = match &self.program {
            Program::Preset(preset, _) => preset.name,
            Program::Custom { .. } => model.vendor(),
        };
        [self.get_provider(), vendor].map(list_credential_prefixes).concat()
    }

    fn build_command(&self, request: &AgentRequest<'_>, permissions: &Permissions) -> Command {
        let model = self.options.model.as_deref();
        let prefixes = self.list_credential_prefixes();
        let mut command = match &self.program {
            Program::Preset(preset, executable) => {
                let mut command = executable.create_command(&self.options, &prefixes);
                (preset.configure_command)(&mut command, model, permissions);
                command.args(&self.options.args);
                command
            }
            Program::Custom { command_line, .. } => {
                let mut command = command_line.create_command(&[
                    (MODEL_PLACEHOLDER, model.unwrap_or_default()),
                    (WORKSPACE_PLACEHOLDER, &request.working_directory.to_string_lossy()),
                ]);
                self.options.restrict_credentials(&mut command, &prefixes);
                command
            }
        };
        command.envs(SAFETY_VARIABLES);
        command
    }

    fn get_model_selection(&self) -> ModelSelection<'_> {
        match (&self.program, self.options.model.as_deref()) {
            (_, None) => ModelSelection::Default,
            (Program::Custom { command_line, declared_model }, Some(model))
                if !command_line.has_placeholder(MODEL_PLACEHOLDER) =>
            {
                ModelSelection::InSession {
                    model,
                    is_declared: declared_model.as_deref() == Some(model),
                }
            }
            (_, Some(model)) => ModelSelection::AtLaunch { model },
        }
    }
}

#[async_trait(?Send)]
impl Agent for AcpAgent {
    fn model(&self) -> Model {
        self.options.model.as_deref().map_or_else(
            || Model::from_parts(&self.name, None),
            |model| identify_model(&self.name, model),
        )
    }

    fn scripts(&self) -> &[String] {
        match &self.program {
            Program::Preset(..) => &[],
            Program::Custom { command_line, .. } => &command_line.scripts,
        }
    }

    fn supports_images(&self, images_setting: Option<bool>) -> bool {
        images_setting == Some(true)
    }

    fn query_version(&self) -> Option<String> {
        match &self.program {
            Program::Preset(_, executable) => super::query_version(
                executable.create_command(&self.options, &self.list_credential_prefixes()),
            ),
            Program::Custom { .. } => None,
        }
    }

    fn build_login_hint(&self) -> String {
        match &self.program {
            Program::Preset(preset, _) => preset.login_hint.into(),
            Program::Custom { .. } => {
                "Log in with the program itself, or set `key_env` to the API key's variable".into()
            }
        }
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        if self.options.model.as_deref().is_some_and(session::is_automatic_model) {
            return Err(usage_error(
                format!(
                    "the model of `{}` is automatic, so it could review its own fixes",
                    self.name
                ),
                format!("Name one model, as in `{}:MODEL`", self.name),
            ));
        }
        if let Program::Preset(_, executable) = &self.program {
            executable.require_path()?;
        }
        Ok(Billing::Unknown)
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        // An unknown program may load settings, hooks or plugins from its working directory.
        let isolated_directory = IsolatedDirectory::create(request, &INSTRUCTION_FILES)?;
        let permissions = Permissions {
            workspace: dunce::canonicalize(request.working_directory)?,
            current_directory: isolated_directory.path.clone(),
            is_editor: request.role.is_editor(),
            allow_shell: self.options.allow_shell,
        };
        let mut command = self.build_command(request, &permissions);
        command.current_dir(&isolated_directory.path);
        let plan = SessionPlan {
            request,
            directory: &isolated_directory.path,
            provider: self.get_provider(),
            model_selection: self.get_model_selection(),
            mode: match &self.program {
                Program::Preset(preset, _) if !permissions.is_editor => preset.reviewer_mode,
                _ => None,
            },
        };
        connection::run_session(command, permissions, &plan).await
    }
}
