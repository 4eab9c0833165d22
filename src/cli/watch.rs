//! `review watch`.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::pull_request::ForgeOptions;
use review::app::watch::store::JOB_FLAG;
use review::app::watch::watcher::{self, Watcher};
use review::report::terminal::TerminalBuffer;
use review::report::watch::WatchStatusTable;

use super::options::{ForgeArgs, SigningArgs};
use super::terminal::{self, Print, Terminal};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

#[derive(Args)]
pub struct Watch {
    /// Poll once, wait for the resulting jobs, and exit
    #[arg(long)]
    once: bool,
    /// The user whose pull requests to watch [default: the token's owner]
    #[arg(long, value_name = "LOGIN")]
    user: Option<String>,
    /// Also set each head's commit status and summary, as `certify --publish` does
    #[arg(long)]
    publish: bool,
    /// Mark a blocked pull request for retry at the next poll, and exit
    #[arg(long, value_name = "N", conflicts_with = "once")]
    retry: Option<u64>,
    #[command(flatten)]
    signing: SigningArgs,
    #[command(flatten)]
    forge: ForgeArgs,
    #[arg(long = JOB_FLAG, hide = true)]
    is_job: bool,
}

impl Watch {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        if let Some(number) = self.retry {
            watcher::retry_pull_request(context, number)?;
            TerminalBuffer::from_line(format!("The next poll retries pull request {number}."))
                .print_to_stderr();
            return Ok(CommandOutcome::Done);
        }
        let forge = ForgeOptions { publish: self.publish, ..self.forge.into() };
        let mut watcher = Watcher::connect(context, self.signing.into(), forge, self.user)?;
        if self.is_job {
            return watcher
                .run_job(&serde_json::from_reader(std::io::stdin())?)
                .map(|()| CommandOutcome::Done);
        }
        let mut last_output = String::new();
        watcher.run(self.once, |table| print_if_changed(terminal, table, &mut last_output))
    }
}

/// Prints `table` unless its text equals `last_output`. On a terminal, clears the screen first.
fn print_if_changed(terminal: Terminal, table: &WatchStatusTable<'_>, last_output: &mut String) {
    let buffer = table.render_text();
    let previous = std::mem::replace(last_output, buffer.to_plain_text());
    if previous != *last_output {
        if !terminal.is_json && !previous.is_empty() && std::io::stdout().is_terminal() {
            terminal::print_bytes(CLEAR_SCREEN);
        }
        terminal.print_result(|| buffer, || table.to_json());
    }
}
