//! `review push` and `review pull`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::sync;
use review::report::terminal::TerminalBuffer;
use review_core::status::State;
use review_core::text;
use review_engine::git::remote;
use review_engine::sync::SyncSummary;
use serde_json::json;

use super::options::{SignerArgs, SigningArgs};
use super::terminal::{Terminal, print_error};

#[derive(Args)]
pub struct Pull {
    /// A remote's name, or a URL
    #[arg(default_value = remote::DEFAULT_NAME)]
    remote: String,
    #[command(flatten)]
    signers: SignerArgs,
}

#[derive(Args)]
pub struct Push {
    #[command(flatten)]
    target: Pull,
    /// Send every ledger, not only those of this branch and commit
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    signing: SigningArgs,
}

impl Pull {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let summary = sync::pull_ledgers(context, &self.remote, &self.signers.into())?;
        Ok(print_summary(terminal, &summary, ["Pulled", "from", &self.remote]))
    }
}

impl Push {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let Pull { remote, signers } = self.target;
        let summary =
            sync::push_ledgers(context, &remote, &signers.into(), &self.signing.into(), self.all)?;
        Ok(print_summary(terminal, &summary, ["Pushed", "to", &remote]))
    }
}

fn print_summary(
    terminal: Terminal,
    summary: &SyncSummary,
    [verb, preposition, remote]: [&str; 3],
) -> CommandOutcome {
    let render = || {
        let ledgers = text::format_count(summary.ledgers.len(), "ledger");
        let names = Some(text::format_short_list(&summary.ledgers))
            .filter(|names| !names.is_empty())
            .map_or_default(|names| format!(" ({names})"));
        let certificates = text::format_count(summary.certificates, "certificate");
        TerminalBuffer::from_line(format!(
            "{verb} {ledgers}{names} and {certificates} {preposition} {remote}."
        ))
    };
    terminal.print_result(render, || json!(summary));
    summary.errors.iter().for_each(print_error);
    if summary.errors.is_empty() {
        CommandOutcome::Done
    } else {
        CommandOutcome::State(State::Error)
    }
}
