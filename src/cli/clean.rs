//! `review clean`.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use review::app::clean::{self, RemovedCounts};
use review::app::context::{CommandOutcome, Context};
use review::report::terminal::{PLAIN, TerminalBuffer};
use review_core::text;
use serde_json::json;

use super::options;
use super::terminal::{self, Print, Terminal};

#[derive(Args)]
pub struct Clean {
    /// Remove the prompts, replies and logs older than this duration or date
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = options::parse_start_time)]
    older_than: Timestamp,
}

impl Clean {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let RemovedCounts { workspaces: worktrees, transcripts } =
            clean::remove_unused_files(context, self.older_than)?;
        if terminal.is_json {
            terminal::print_json(&json!({ "worktrees": worktrees, "transcripts": transcripts }));
        } else {
            let (worktrees, files) = (
                text::format_count(worktrees, "worktree"),
                text::format_count(transcripts, "transcript file"),
            );
            TerminalBuffer::default()
                .line(
                    PLAIN,
                    format!("Removed {worktrees} and {files}. Every ledger and commit is kept."),
                )
                .print_to_stdout();
        }
        Ok(CommandOutcome::Done)
    }
}
