//! `-o FILE`: infers the format from the file extension, and writes the output.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use ledger_schema::Ledger;
use review::app::context::{CommandOutcome, Context};
use review::app::output_file;
use review::report::summary::format_path;
use review::report::terminal::{PLAIN, TerminalBuffer};
use review_engine::error::usage_error;

use super::terminal::{self, Print};

#[derive(Args, Default)]
pub struct OutputArgs {
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    pub fn from_file(file: &str) -> Self {
        Self { output: Some(file.into()) }
    }

    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref()
    }
}

/// Returns `explicit_format`, or else the format that matches the extension of `file`.
pub fn resolve_format<F: ValueEnum>(
    explicit_format: Option<F>,
    file: Option<&Path>,
) -> Result<Option<F>> {
    let infer_from_extension = |file: &Path| {
        F::from_str(&file.extension().unwrap_or_default().to_string_lossy(), true).map_err(|_| {
            let format_names = F::value_variants()
                .iter()
                .filter_map(|format| Some(format.to_possible_value()?.get_name().to_owned()))
                .join(", ");
            usage_error(
                format!("cannot infer the output format from the file name {}", file.display()),
                format!("Pass `--format` with one of {format_names}"),
            )
        })
    };
    explicit_format.map(Ok).or_else(|| file.map(infer_from_extension)).transpose()
}

/// Writes `buffer` to `file` without styles, or to stdout if `file` is `None`.
pub fn write_buffer<'a>(
    context: &Context,
    file: Option<&Path>,
    ledgers: impl IntoIterator<Item = &'a Ledger>,
    buffer: &TerminalBuffer,
) -> Result<CommandOutcome> {
    if file.is_some() {
        return write_document(context, file, ledgers, buffer.to_plain_text().as_bytes());
    }
    buffer.print_to_stdout();
    Ok(CommandOutcome::Done)
}

/// The absolute path of the output `file`, for `--json`.
pub fn format_absolute_path(context: &Context, file: Option<&Path>) -> Option<String> {
    file.map(|file| context.working_directory.join(file).display().to_string())
}

/// Writes `document`, rendered from `ledgers`, to `file`, or to stdout if `file` is `None`.
pub fn write_document<'a>(
    context: &Context,
    file: Option<&Path>,
    ledgers: impl IntoIterator<Item = &'a Ledger>,
    document: &[u8],
) -> Result<CommandOutcome> {
    let Some(file) = file.map(|file| context.working_directory.join(file)) else {
        terminal::print_bytes(document);
        return Ok(CommandOutcome::Done);
    };
    output_file::write_output(&file, ledgers, document)?;
    TerminalBuffer::default()
        .line(PLAIN, format!("Wrote {}", format_path(&file)))
        .print_to_stderr();
    Ok(CommandOutcome::Done)
}
