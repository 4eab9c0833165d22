//! `review status`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::interventions::LedgerEditor;
use review::app::options::{SubjectSelector, format_flag};
use review::report::json;
use review::report::terminal::{BOLD, ERROR, PLAIN, TerminalBuffer};
use review_core::status::State;
use review_core::text::shell_quote;

use super::options::{SubjectArgs, ViewArgs};
use super::terminal::{self, Print, Terminal};

#[derive(Args, Default)]
pub struct Status {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    view: ViewArgs,
}

impl Status {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let selector = self.subject.into();
        match self.view.find_status(context, &selector)? {
            Some(status) => status.show(context)?,
            None => print_unreviewed(terminal, &selector, ""),
        }
        Ok(CommandOutcome::Done)
    }
}

/// Prints the status of a subject that has no ledger. `flags` is appended to the next command.
pub fn print_unreviewed(terminal: Terminal, selector: &SubjectSelector, flags: &str) {
    let files: String = selector
        .files
        .iter()
        .map(|file| format!(" {}", shell_quote(&file.to_string_lossy())))
        .collect::<Vec<_>>()
        .concat();
    let reason = if files.is_empty() {
        "this change has not been reviewed"
    } else {
        "this spec has not been reviewed"
    };
    if terminal.is_json {
        terminal::print_json(&json::serialize_status_without_ledger(Some(State::Open), reason));
    } else {
        let mut buffer = TerminalBuffer::default();
        buffer
            .span(ERROR, "OPEN")
            .paragraph(&format!("  {reason}; `review list` shows the reviewed subjects"))
            .newline();
        buffer
            .span(BOLD, "Next: ")
            .line(
                PLAIN,
                format!(
                    "review converge{files}{}{flags}",
                    format_flag(
                        "patch",
                        selector.patch.as_ref().map(|file| file.to_string_lossy())
                    )
                ),
            )
            .print_to_stdout();
    }
}

/// Prints `message` about a change to the ledger, and then its new status.
pub fn print_change(
    context: &Context,
    editor: LedgerEditor,
    message: &str,
) -> Result<CommandOutcome> {
    TerminalBuffer::from_line(message).newline().print_to_stderr();
    editor.into_status(context)?.show_collapsed(context).map(|()| CommandOutcome::Done)
}
