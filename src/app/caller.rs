//! Detects whether a human or a coding agent started this command.

use anyhow::Result;
use jiff::Timestamp;
use review_engine::error::usage_error;
use review_engine::process::ProcessTag;
use review_engine::secrets;

/// The variable in which the MCP server passes its start time to the commands that it runs.
pub const SESSION_START_VARIABLE: &str = "REVIEW_AGENT_SINCE";

/// Variables that coding agents set for the programs that they run.
const AGENT_VARIABLES: [&str; 11] = [
    "REVIEW_ROLE",
    ProcessTag::ENV_VARIABLE,
    "AI_AGENT",
    "CLAUDECODE",
    "CODEX_THREAD_ID",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "GEMINI_CLI",
    "OPENCODE",
    "PI_CODING_AGENT",
    "CURSOR_AGENT",
];

/// Who started this command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Human,
    /// An agent's shell, in which the named variable is set. The agent chose every argument.
    AgentShell(&'static str),
    /// The MCP server or the stop hook, in a session that started at the given time. A human chose
    /// `--config`, and any `review.toml` that predates the session.
    AgentSession(Timestamp),
}

impl Caller {
    pub fn detect() -> Self {
        let session_start =
            secrets::read_env_variable(SESSION_START_VARIABLE).and_then(|time| time.parse().ok());
        let variable =
            AGENT_VARIABLES.into_iter().find(|name| secrets::read_env_variable(name).is_some());
        session_start
            .map(Self::AgentSession)
            .or(variable.map(Self::AgentShell))
            .unwrap_or(Self::Human)
    }

    /// Refuses `action`, such as a command or a flag, unless the caller is a human.
    pub fn require_human(self, action: &str) -> Result<()> {
        let variable = match self {
            Self::Human => return Ok(()),
            Self::AgentShell(variable) => variable,
            Self::AgentSession(_) => SESSION_START_VARIABLE,
        };
        Err(usage_error(
            format!(
                "{action} requires a human, but this command is running inside an agent ({variable} is set)"
            ),
            "Ask the user to run the command in their own terminal",
        ))
    }
}
