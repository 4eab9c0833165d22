//! `review audit`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::options::RunOptions;
use review::app::run::prepare::RunMode;

use super::converge;
use super::options::RunArgs;
use super::terminal::Terminal;

#[derive(Args)]
#[command(
    mut_arg("files", |arg| arg.required(true).value_name("PATH").help("The files and directories to audit")),
    mut_args(|arg| match arg.get_id().as_str() {
        id if DIFF_OPTIONS.contains(&id) => arg.hide(true).conflicts_with("files"),
        _ => arg,
    }),
)]
pub struct Audit {
    /// Fix the findings, within the audited paths, until the code passes
    #[arg(long)]
    fix: bool,
    /// The agent that makes the fixes, as AGENT or AGENT:MODEL
    #[arg(long, value_name = "AGENT", requires = "fix")]
    implementer: Option<String>,
    /// Show each fix, and wait for confirmation
    #[arg(long, requires = "fix")]
    step: bool,
    #[command(flatten)]
    run: RunArgs,
}

/// The options of a run that select a diff, which an audit does not have.
const DIFF_OPTIONS: [&str; 5] = ["patch", "base", "uncommitted", "staged", "paths"];

impl Audit {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let Self { fix, implementer, step, run } = self;
        let mode = if fix { RunMode::Fix { implementer, step } } else { RunMode::ReviewOnly };
        converge::run_with_questions(
            context,
            terminal,
            RunOptions { is_audit: true, ..run.into() },
            &mode,
        )
    }
}
