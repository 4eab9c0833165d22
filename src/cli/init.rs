//! `review init`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use review::app::context::{CommandOutcome, Context};
use review::app::init::agent::{self, CodingAgent};
use review::app::init::{self, InitialConfig, ci, files};
use review::report::summary::format_path;
use review::report::terminal::{BOLD, DIM, PLAIN, TerminalBuffer};
use serde_json::{Value, json};

use super::options::ForgeChoice;
use super::terminal::Terminal;

#[derive(Args)]
pub struct Init {
    /// Set up a required check for pull requests, with a dedicated signing key
    #[arg(long, value_name = "FORGE", ignore_case = true)]
    ci: Option<ForgeChoice>,
    /// Install a git hook that refuses to push a branch without a pass
    #[arg(long, value_name = "HOOK", value_parser = ["pre-push"], conflicts_with = "ci")]
    hook: Option<String>,
    /// Install a stop hook that reviews a coding agent's work, and instructions for the agent
    #[arg(long, value_name = "AGENT", ignore_case = true, conflicts_with_all = ["ci", "hook"])]
    agent: Option<AgentChoice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum AgentChoice {
    Claude,
    Codex,
    Opencode,
}

impl Init {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let result = match (self.ci, self.agent) {
            (Some(forge), _) => ci::install_workflow(context, forge.into())?,
            _ if self.hook.is_some() => files::install_pre_push_hook(context)?,
            (_, Some(AgentChoice::Claude)) => {
                agent::install_integration(context, CodingAgent::Claude)?
            }
            (_, Some(AgentChoice::Codex)) => {
                agent::install_integration(context, CodingAgent::Codex)?
            }
            (_, Some(AgentChoice::Opencode)) => {
                agent::install_integration(context, CodingAgent::Opencode)?
            }
            (None, None) => {
                let config = init::write_config(context)?;
                terminal.print_result(|| render_config(&config), || serialize_config(&config));
                return Ok(CommandOutcome::Done);
            }
        };
        let paths = result.written_files.iter().map(|path| format_path(path)).collect_vec();
        terminal.print_result(
            || render_steps(&paths, &result.next_steps),
            || json!({ "written": paths, "next": result.next_steps }),
        );
        Ok(CommandOutcome::Done)
    }
}

fn serialize_config(config: &InitialConfig) -> Value {
    let mut json = json!(config.commands);
    json["config"] = config.path.to_string_lossy().into();
    json["implementer"] = json!(config.agents.as_ref().map(|[implementer, _]| implementer));
    json["reviewer"] = json!(config.agents.as_ref().map(|[_, reviewer]| reviewer));
    json
}

fn render_config(config: &InitialConfig) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    buffer.line(PLAIN, format!("Wrote {}:", format_path(&config.path)));
    buffer.block(&config.text, |line| if line.starts_with('#') { DIM } else { PLAIN }).newline();
    if config.agents.is_none() {
        buffer.line(PLAIN, "No pair of models is available here yet.");
    }
    buffer.line(
        PLAIN,
        "Commit the file to the default branch, from which a change's settings are read.",
    );
    buffer.span(BOLD, "Next: ").line(PLAIN, "review doctor");
    buffer
}

fn render_steps(written: &[String], steps: &[String]) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    let summary = if written.is_empty() {
        "Already set up; no file was changed.".into()
    } else {
        format!("Wrote {}.", written.join(", "))
    };
    buffer.line(PLAIN, summary).newline().line(BOLD, "Next:");
    for (step, number) in steps.iter().zip(1..) {
        buffer.line(PLAIN, format!("  {number}. {step}"));
    }
    buffer
}
