//! The agents that are built in as a command line for the Agent Client Protocol.

use tokio::process::Command;

use super::permissions::Permissions;

pub struct Preset {
    pub(super) name: &'static str,
    pub(super) program: &'static str,
    pub(super) install_hint: &'static str,
    pub(super) login_hint: &'static str,
    /// The session mode for a reviewer, if the program otherwise edits files without asking.
    pub(super) reviewer_mode: Option<&'static str>,
    /// Adds the arguments and variables that start the protocol and select the given model.
    pub(super) configure_command: fn(&mut Command, Option<&str>, &Permissions),
}

pub static COPILOT: Preset = Preset {
    name: "copilot",
    program: "copilot",
    install_hint: "Install it with `npm install -g @github/copilot`",
    login_hint: "Log in with `copilot login`, or set COPILOT_GITHUB_TOKEN",
    reviewer_mode: None,
    configure_command: |command, model, permissions| {
        let tool_groups = [
            Some("view,grep,rg,glob"),
            permissions.is_editor.then_some("edit,create,apply_patch"),
            permissions.grants_shell().then_some("bash,read_bash,stop_bash,powershell"),
        ];
        let tools: Vec<_> = tool_groups.into_iter().flatten().collect();
        command
            .args(["--acp", "--no-custom-instructions", "--disable-builtin-mcps"])
            .args(["--disallow-temp-dir", "--no-auto-update"])
            .arg(format!("--available-tools={}", tools.join(",")))
            .args(model.map(|model| format!("--model={model}")))
            .env_remove("COPILOT_ALLOW_ALL");
    },
};

pub static CURSOR: Preset = Preset {
    name: "cursor",
    program: "cursor-agent",
    install_hint: "Install the Cursor CLI from https://cursor.com/cli",
    login_hint: "Log in with `cursor-agent login`, or set CURSOR_API_KEY",
    reviewer_mode: Some("ask"),
    // The trusted directory is the empty one in which the program starts.
    configure_command: |command, model, _| {
        command.arg("--trust").args(model.map(|model| format!("--model={model}"))).arg("acp");
    },
};

pub static GOOSE: Preset = Preset {
    name: "goose",
    program: "goose",
    install_hint: "Install the Goose CLI from https://block.github.io/goose",
    login_hint: "Run `goose configure`, or name it as `goose:PROVIDER/MODEL` and set the provider's key",
    reviewer_mode: None,
    configure_command: |command, model, _| {
        command.arg("acp");
        match model.and_then(|model| model.split_once('/')) {
            Some((provider, name)) => {
                command.envs([("GOOSE_PROVIDER", provider), ("GOOSE_MODEL", name)])
            }
            None => command.envs(model.map(|name| ("GOOSE_MODEL", name))),
        };
    },
};
