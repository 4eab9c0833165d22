//! `review stats`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use jiff::Timestamp;
use review::app::context::{CommandOutcome, Context};
use review::app::ledgers;
use review::app::options::SubjectSelector;
use review::report::stats;
use review_core::stats::summary;
use serde_json::json;

use super::options::{self, SubjectArgs};
use super::output::{self, OutputArgs};
use super::terminal::Terminal;

#[derive(Args)]
#[command(mut_arg("files", |arg| arg.help("A spec's files; without any, every ledger")))]
pub struct Stats {
    #[command(flatten)]
    subject: SubjectArgs,
    /// Only the loops that were active since this time, as in 30d or 2026-03-01
    #[arg(long, value_name = "WHEN", value_parser = options::parse_start_time)]
    since: Option<Timestamp>,
    /// The output format [default: from the extension of -o, else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

impl Stats {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let file = self.output.file();
        let selector = SubjectSelector::from(self.subject);
        let format = output::resolve_format(self.format, file)?.unwrap_or(if terminal.is_json {
            Format::Json
        } else {
            Format::Table
        });
        let ledger_files = if selector.is_named() {
            vec![ledgers::require_ledger(context, &selector)?.1]
        } else {
            ledgers::load_all_ledgers(context)?
        };
        let iter_ledgers = || ledger_files.iter().map(|file| &file.ledger);
        let active = iter_ledgers()
            .filter(|ledger| self.since.is_none_or(|since| summary::is_active(ledger, since)));
        let metrics = summary::compute_metrics(&active.collect_vec());
        let document = match format {
            Format::Table => {
                return output::write_buffer(
                    context,
                    file,
                    iter_ledgers(),
                    &stats::render_metrics(&metrics),
                );
            }
            Format::Json => review::report::terminal::format_json(&json!(metrics)),
            Format::Csv => stats::to_csv(&metrics)?,
        };
        output::write_document(context, file, iter_ledgers(), document.as_bytes())
    }
}
