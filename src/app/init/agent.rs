//! `review init --agent`: installs a skill, and adds a stop hook to the agent's existing settings.

use std::fs;
use std::path::Path;

use anyhow::Result;
use review_core::ledger::limits::Limits;
use review_core::text;
use review_engine::config::Settings;
use review_engine::error::usage_error;
use review_engine::store;
use review_engine::subject::RepoContext;
use serde_json::{Value, json};

use super::{InitResult, agent_requirements, files};
use crate::app::context::Context;
use crate::app::hook::HookClient;
use crate::app::project::TrustedProject;
use crate::report::summary::format_path;

/// The variables, besides credentials, that locate an agent's login, its server or a workspace.
const LOCATION_VARIABLES: [&str; 10] = [
    "ANTHROPIC_BASE_URL",
    "OPENAI_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "OLLAMA_HOST",
    "HTTPS_PROXY",
    "NO_PROXY",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
];
/// The time that a tool call may take after its run has reached `max_time`.
const TOOL_TIMEOUT_MARGIN_SECONDS: u64 = 300;

#[derive(Clone, Copy)]
pub enum CodingAgent {
    Claude,
    Codex,
    Opencode,
}

pub fn install_integration(context: &Context, agent: CodingAgent) -> Result<InitResult> {
    let repo = RepoContext::for_review(&context.working_directory, &[])?.repo;
    let (agent_directory, hook, steps): (_, _, &[&str]) = match agent {
        CodingAgent::Claude => (
            ".claude",
            Some((".claude/settings.json", HookClient::Claude)),
            &["For tools as well: claude mcp add -s project review -- review mcp"],
        ),
        CodingAgent::Codex => (
            ".agents",
            Some((".codex/hooks.json", HookClient::Codex)),
            &[
                "Start Codex here and trust the hook; Codex skips a hook until it is trusted",
                &format!(
                    "For tools as well, add at the top of ~/.codex/config.toml: {}",
                    format_codex_server(&TrustedProject::open(context)?.settings)?
                ),
            ],
        ),
        CodingAgent::Opencode => (
            ".opencode",
            None,
            &[
                "OpenCode has no hook that can block a stop, so ask it to use the skill",
                r#"For tools as well, add to opencode.json: "mcp": {"review": {"type": "local", "command": ["review", "mcp"]}}"#,
            ],
        ),
    };
    let mut written = Vec::new();
    if let Some((file, client)) = hook {
        let path = repo.root().join(file);
        written.extend(add_hook(&path, &format!("review hook {client}"))?.then_some(path));
    }
    let skill_path = repo.root().join(agent_directory).join("skills/adversarial-review/SKILL.md");
    if files::require_nonexistent(&skill_path).is_ok() {
        files::create_file(&skill_path, include_str!("../../../templates/SKILL.md"))?;
        written.push(skill_path);
    }
    let first_step = "Commit these files, and make sure that `review` is on the agent's PATH";
    let steps: Vec<_> = [&first_step].into_iter().chain(steps).map(ToString::to_string).collect();
    Ok(InitResult { written_files: written, next_steps: steps })
}

/// Codex passes a server only the variables in `env_vars`, and by default cancels a call after five
/// minutes. `codex mcp add` can set neither key.
fn format_codex_server(settings: &Settings) -> Result<String> {
    let mut variables = agent_requirements::list_all_credentials(settings);
    variables.extend(LOCATION_VARIABLES.map(String::from));
    let timeout =
        settings.resolve_limits()?.time.as_secs().saturating_add(TOOL_TIMEOUT_MARGIN_SECONDS);
    Ok(format!(
        r#"mcp_servers.review = {{ command = "review", args = ["mcp"], tool_timeout_sec = {timeout}, env_vars = {} }}"#,
        json!(variables)
    ))
}

/// Returns whether the hook was missing.
fn add_hook(path: &Path, command: &str) -> Result<bool> {
    let settings_error = |reason: &str| {
        usage_error(
            format!("{} {reason}", format_path(path)),
            "Fix or move the file. It was not modified",
        )
    };
    let existing = files::require_nonexistent(path).is_err().then(|| fs::read(path)).transpose();
    let existing = existing.map_err(|error| settings_error(&format!("cannot be read: {error}")))?;
    let text = text::decode_document(existing.as_deref().unwrap_or_default());
    let mut settings: Value =
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
            .map_err(|error| settings_error(&format!("is not valid JSON: {error}")))?;
    if settings["disableAllHooks"] == true {
        return Err(settings_error("sets `disableAllHooks`, so the hook would never run"));
    }
    let groups = get_or_insert_stop_hooks(&mut settings)
        .ok_or_else(|| settings_error("has a structure in which `hooks.Stop` cannot be a list"))?;
    let mut hooks = groups.iter().filter_map(|group| group["hooks"].as_array()).flatten();
    if hooks.any(|hook| {
        hook["command"].as_str().is_some_and(|configured| configured.ends_with(command))
    }) {
        return Ok(false);
    }
    // An agent's default hook timeout is minutes, and a review with slow checks can take longer.
    let timeout = Limits::default().time.as_secs();
    groups
        .push(json!({ "hooks": [{ "type": "command", "command": command, "timeout": timeout }] }));
    let text = format!("{settings:#}\n");
    match existing {
        None => files::create_file(path, &text)?,
        Some(_) => store::files::rewrite_user_file(path, text.as_bytes())
            .map_err(|error| settings_error(&format!("cannot be written: {error}")))?,
    }
    Ok(true)
}

fn get_or_insert_stop_hooks(settings: &mut Value) -> Option<&mut Vec<Value>> {
    let hooks = settings.as_object_mut()?.entry("hooks").or_insert(json!({}));
    hooks.as_object_mut()?.entry("Stop").or_insert(json!([])).as_array_mut()
}
