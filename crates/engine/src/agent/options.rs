//! The user's settings for one agent.

use std::collections::BTreeMap;

use tokio::process::Command;

use crate::config::agent::HeaderTemplate;

use crate::secrets;

#[derive(Default)]
pub struct AgentOptions {
    pub model: Option<String>,
    /// Whether the agent gets an unsandboxed shell as implementer.
    pub allow_shell: bool,
    /// The name of a credential variable that the agent needs besides its provider's defaults.
    pub key_env: Option<String>,
    /// The names of further credential variables for the agent's program.
    pub pass_env: Vec<String>,
    /// Additional arguments for a built-in CLI.
    pub args: Vec<String>,
    pub headers: BTreeMap<String, HeaderTemplate>,
}

impl AgentOptions {
    /// Removes all credentials from `command`'s environment, except `key_env`, `pass_env` and those
    /// whose names start with one of `prefixes`.
    pub(super) fn restrict_credentials(&self, command: &mut Command, prefixes: &[impl AsRef<str>]) {
        let has_prefix =
            |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix.as_ref()));
        secrets::remove_credentials(command, |name| {
            has_prefix(name) || self.key_env.iter().chain(&self.pass_env).any(|kept| kept == name)
        });
    }
}
