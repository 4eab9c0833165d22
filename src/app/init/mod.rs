//! Sets a project up: its settings, CI, a git hook or a coding agent.

pub mod agent;
mod agent_requirements;
pub mod ci;
pub mod files;

use std::path::PathBuf;

use anyhow::Result;
use review_engine::agent::registry::Registry;
use review_engine::agent::selection::AgentSet;
use review_engine::config::detect::DetectedCommands;
use review_engine::config::{self, ConfigSource};
use review_engine::git::Repo;

use super::context::Context;

/// The files that were written, and what the user must still do.
pub struct InitResult {
    pub written_files: Vec<PathBuf>,
    pub next_steps: Vec<String>,
}

/// A project's first `review.toml`.
pub struct InitialConfig {
    pub path: PathBuf,
    pub text: String,
    pub commands: DetectedCommands,
    /// The implementer and the reviewer, if two models are available.
    pub agents: Option<[String; 2]>,
}

pub fn write_config(context: &Context) -> Result<InitialConfig> {
    let repo = Repo::discover(&context.working_directory)?;
    let root = repo.as_ref().map_or(&*context.working_directory, Repo::root);
    let path = context.config_path.clone().unwrap_or_else(|| root.join(config::FILE_NAME));
    files::require_nonexistent(&path)?;

    let settings = config::load_settings(ConfigSource::OnDisk(root), None)?.settings;
    let agent_set = AgentSet::select_agents(&Registry::new(&settings, root), true, &[]).ok();
    let agents = agent_set.and_then(|agent_set| {
        Some([agent_set.implementer?.agent, agent_set.reviewers[0].agent.clone()])
    });
    let commands = DetectedCommands::detect(root);
    let text = commands.to_toml(agents.as_ref().map(|pair| pair.each_ref().map(String::as_str)));
    files::create_file(&path, &text)?;
    Ok(InitialConfig { path, text, commands, agents })
}
