//! `review export`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use review::app::context::{CommandOutcome, Context};
use review::app::ledgers;
use review::report::export;

use super::options::SubjectArgs;
use super::output::{self, OutputArgs};
use super::terminal::Terminal;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    subject: SubjectArgs,
    /// The output format [default: from the extension of -o, else markdown]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Export {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let format = output::resolve_format(self.format, self.output.file())?
            .unwrap_or(if terminal.is_json { Format::Json } else { Format::Markdown });
        let (_, ledger_file) = ledgers::require_ledger(context, &self.subject.into())?;
        let document = match format {
            Format::Markdown => export::to_markdown(&ledger_file.ledger),
            Format::Json => {
                review::report::terminal::format_json(&export::to_json(&ledger_file.ledger))
            }
            Format::Csv => export::to_csv(&ledger_file.ledger)?,
        };
        output::write_document(
            context,
            self.output.file(),
            [&ledger_file.ledger],
            document.as_bytes(),
        )
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
}
