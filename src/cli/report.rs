//! `review report`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use review::app::context::{CommandOutcome, Context};
use review::app::{fix_diffs, ledgers};
use review::report::chart::{self, ChartOptions, Series};
use review::report::{html, json, markdown_report};

use super::options::{SubjectArgs, ViewArgs};
use super::output::{self, OutputArgs};
use super::terminal::{self, Terminal};

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    view: ViewArgs,
    /// The output format [default: from the extension of -o, else markdown]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[value(alias = "htm")]
    Html,
    /// With -o, the chart is written next to the file, as NAME.chart.svg
    #[default]
    #[value(alias = "md")]
    Markdown,
}

impl Report {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let file = self.output.file();
        let format = output::resolve_format(self.format, file)?.unwrap_or_default();
        let ledger_status = self
            .view
            .find_status(context, &self.subject.into())?
            .ok_or_else(ledgers::no_ledger_error)?;
        let view = ledger_status.view();
        let ledger = view.ledger;
        let chart_path = file
            .filter(|_| matches!(format, Format::Markdown))
            .map(|file| file.with_extension("chart.svg"));
        let document = match format {
            Format::Html => html::render_report(
                &view,
                fix_diffs::load_claimed_diffs(&ledger_status.repo_context.repo, &ledger.findings)?,
            )?,
            Format::Markdown => {
                let name = chart_path.as_ref().and_then(|file| file.file_name());
                markdown_report::render_report(
                    &view,
                    name.map(|name| name.to_string_lossy()).as_deref(),
                )?
            }
        };
        if !terminal.is_json || file.is_some() {
            output::write_document(context, file, [ledger], document.as_bytes())?;
        }
        if let Some(chart_path) = &chart_path {
            let svg = chart::render_svg(
                &[Series::new(ledger, view.status.live_pass())],
                ChartOptions::default(),
            )?;
            output::write_document(context, Some(chart_path), [ledger], svg.as_bytes())?;
        }
        if terminal.is_json {
            let mut status = json::serialize_status(&view);
            status["report"] = output::format_absolute_path(context, file).into();
            terminal::print_json(&status);
        }
        Ok(CommandOutcome::Done)
    }
}
