//! `review plot`.

use std::io::IsTerminal;

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use review::app::context::{CommandOutcome, Context};
use review::app::ledgers;
use review::app::options::SubjectSelector;
use review::app::status;
use review::report::chart::palette::Theme;
use review::report::chart::{
    self, ChartOptions, GroupBy, MAX_SERIES, Series, Size, mermaid, text_chart,
};
use review_engine::error::usage_error;
use review_engine::store::catalog::LedgerFile;
use review_engine::subject::RepoContext;

use super::options::{SubjectArgs, ViewArgs};
use super::output::{self, OutputArgs};
use super::terminal::{self, Terminal};

#[derive(Args, Default)]
pub struct Plot {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    view: ViewArgs,
    /// Overlay these ledgers, each by name or path; without any, all of the repository's
    #[arg(long, value_name = "LEDGER", num_args = 0.., conflicts_with = "at")]
    compare: Option<Vec<String>>,
    /// The output format [default: from the extension of -o, else terminal]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    chart: ChartArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Terminal,
    Svg,
    Png,
    Mermaid,
}

impl Plot {
    pub fn with_output_file(file: &str) -> Self {
        Self { output: OutputArgs::from_file(file), ..Self::default() }
    }

    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let format = output::resolve_format(self.format, self.output.file())?.unwrap_or_default();
        if let Some(names) = &self.compare {
            // The checkout can match only one ledger, so each is evaluated at its own tip.
            let ledger_files = self.load_compared_ledgers(context, names)?;
            let repo_context = RepoContext::discover(&context.working_directory, &[])?;
            let all_series: Vec<_> = ledger_files
                .iter()
                .map(|LedgerFile { ledger, .. }| {
                    let pass = status::find_pass_at_tip(
                        context,
                        repo_context.as_ref(),
                        ledger,
                        self.view.to_request(),
                    )?;
                    anyhow::Ok(Series::new(ledger, pass))
                })
                .try_collect()?;
            return self.draw_chart(context, terminal, format, &all_series);
        }
        let ledger_status = self
            .view
            .find_status(context, &self.subject.clone().into())?
            .ok_or_else(ledgers::no_ledger_error)?;
        let ledger = &ledger_status.ledger_file.ledger;
        if ledger.rounds.is_empty() {
            return Err(no_curve_error(&ledger_status.hints.format_converge()));
        }
        self.draw_chart(
            context,
            terminal,
            format,
            &[Series::new(ledger, ledger_status.view().status.live_pass())],
        )
    }

    fn load_compared_ledgers(
        &self,
        context: &Context,
        names: &[String],
    ) -> Result<Vec<LedgerFile>> {
        let selector = SubjectSelector::from(self.subject.clone());
        let mut ledger_files = Vec::new();
        if selector.is_named() || context.ledger_path.is_some() || names.len() == 1 {
            ledger_files.push(ledgers::require_ledger(context, &selector)?.1);
        }
        if names.is_empty() {
            ledger_files.extend(ledgers::load_all_ledgers(context)?);
        }
        for name in names {
            ledger_files.push(ledgers::load_named_ledger(context, name)?);
        }
        ledger_files.retain(|file| !file.ledger.rounds.is_empty());
        let ledger_files =
            ledger_files.into_iter().unique_by(|file| file.path.clone()).collect_vec();
        match ledger_files.len() {
            0 => Err(no_curve_error("review converge")),
            1..=MAX_SERIES => Ok(ledger_files),
            count => Err(usage_error(
                format!("cannot compare {count} ledgers: a chart shows at most {MAX_SERIES}"),
                "Name fewer after `--compare`, or summarize them with `review stats`",
            )),
        }
    }

    fn draw_chart(
        &self,
        context: &Context,
        terminal: Terminal,
        format: Format,
        all_series: &[Series<'_>],
    ) -> Result<CommandOutcome> {
        let options = ChartOptions::from(self.chart);
        let (file, ledgers) = (self.output.file(), all_series.iter().map(|series| series.ledger));
        match format {
            _ if terminal.is_json && file.is_none() => CommandOutcome::Done,
            Format::Png if file.is_none() && std::io::stdout().is_terminal() => {
                return Err(usage_error(
                    "a PNG cannot be shown in a terminal",
                    "Pass `-o chart.png`",
                ));
            }
            Format::Terminal => output::write_buffer(
                context,
                file,
                ledgers,
                &text_chart::render_chart(all_series, options.group_by),
            )?,
            Format::Svg => output::write_document(
                context,
                file,
                ledgers,
                chart::render_svg(all_series, options)?.as_bytes(),
            )?,
            Format::Png => output::write_document(
                context,
                file,
                ledgers,
                &chart::render_png(all_series, options)?,
            )?,
            Format::Mermaid => output::write_document(
                context,
                file,
                ledgers,
                mermaid::render_markdown(all_series, options.group_by).as_bytes(),
            )?,
        };
        if terminal.is_json {
            let mut json = all_series[0].to_json();
            json["compared"] = all_series[1..].iter().map(Series::to_json).collect();
            json["chart"] = output::format_absolute_path(context, file).into();
            terminal::print_json(&json);
        }
        Ok(CommandOutcome::Done)
    }
}

fn no_curve_error(command: &str) -> anyhow::Error {
    usage_error("no round has finished, so there is no curve", format!("Run `{command}`"))
}

#[derive(Args, Clone, Copy, Default)]
struct ChartArgs {
    /// How the bars group each round's findings
    #[arg(long, value_enum, default_value_t)]
    by: GroupChoice,
    /// The color theme of an SVG or PNG
    #[arg(long, value_enum, default_value_t)]
    theme: ThemeChoice,
    /// The size preset of an SVG or PNG
    #[arg(long, value_enum, default_value_t)]
    size: SizeChoice,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum GroupChoice {
    /// New, carried over and reopened
    #[default]
    Age,
    Severity,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ThemeChoice {
    #[default]
    Light,
    Dark,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum SizeChoice {
    #[default]
    Readme,
    Slide,
    Phone,
}

impl From<ChartArgs> for ChartOptions {
    fn from(args: ChartArgs) -> Self {
        let by = match args.by {
            GroupChoice::Age => GroupBy::Age,
            GroupChoice::Severity => GroupBy::Severity,
        };
        let theme = match args.theme {
            ThemeChoice::Light => Theme::Light,
            ThemeChoice::Dark => Theme::Dark,
        };
        let size = match args.size {
            SizeChoice::Readme => Size::Readme,
            SizeChoice::Slide => Size::Slide,
            SizeChoice::Phone => Size::Phone,
        };
        Self { group_by: by, theme, size }
    }
}
