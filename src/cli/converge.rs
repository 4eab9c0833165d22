//! `review converge`.

use anyhow::Result;
use clap::Args;
use ledger_schema::FindingId;
use review::app::context::{CommandOutcome, Context};
use review::app::options::RunOptions;
use review::app::run;
use review::app::run::prepare::RunMode;

use review::app::caller::Caller;
use review_core::status::State;

use super::options::RunArgs;
use super::resolve::interactive;
use super::terminal::Terminal;

#[derive(Args, Default)]
pub struct Converge {
    /// The agent that makes the fixes, as AGENT or AGENT:MODEL
    #[arg(long, value_name = "AGENT")]
    pub implementer: Option<String>,
    /// Fix only these findings, such as F1,F3, and leave the others open
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub only: Vec<FindingId>,
    /// Show each fix, and wait for confirmation
    #[arg(long)]
    pub step: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

impl Converge {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let mode = RunMode::Fix { implementer: self.implementer, step: self.step };
        run_with_questions(
            context,
            terminal,
            RunOptions { only: self.only, ..self.run.into() },
            &mode,
        )
    }
}

/// Runs the loop. On a terminal, puts the implementer's questions to the user and continues.
pub fn run_with_questions(
    context: &Context,
    terminal: Terminal,
    mut options: RunOptions,
    mode: &RunMode,
) -> Result<CommandOutcome> {
    let can_ask = terminal.is_interactive()
        && context.caller == Caller::Human
        && matches!(mode, RunMode::Fix { .. });
    loop {
        let outcome = run::review_checkout(context, &options, mode)?;
        let needs_user = matches!(outcome, CommandOutcome::State(State::NeedsHuman));
        if !(can_ask && needs_user && interactive::ask_questions(context, &options.subject)?) {
            return Ok(outcome);
        }
        options = RunOptions { discard: false, should_continue: false, ..options };
    }
}
