//! The reports, annotations and job summary that a run writes for a CI system.

use std::fs::File;
use std::io::Write;

use anyhow::{Context as _, Result};
use ledger_schema::Ledger;
use review_engine::secrets;

use crate::app::context::Context;
use crate::app::options::RunOptions;
use crate::app::output_file;
use crate::forge;
use crate::report::{View, ci, comment, terminal};

/// Refuses an output path that must not be overwritten, before any model is called.
pub fn require_replaceable_outputs(
    context: &Context,
    options: &RunOptions,
    ledger: &Ledger,
) -> Result<()> {
    let mut files = options.sarif.iter().chain(&options.code_quality);
    files.try_for_each(|file| {
        output_file::require_replaceable(&context.working_directory.join(file), [ledger])
    })
}

pub fn write_artifacts(context: &Context, options: &RunOptions, view: &View<'_>) -> Result<()> {
    let sarif = options.sarif.as_ref().map(|file| (file, ci::to_sarif(view.ledger)));
    let code_quality =
        options.code_quality.as_ref().map(|file| (file, ci::to_code_quality(view.ledger)));
    for (file, report) in sarif.into_iter().chain(code_quality) {
        let json = terminal::format_json(&report);
        output_file::write_output(
            &context.working_directory.join(file),
            [view.ledger],
            json.as_bytes(),
        )?;
    }
    if forge::ci::is_github_actions() {
        context.console.send_ci_commands(&ci::render_annotations(view.ledger));
        add_to_job_summary(&comment::render_summary(view, &[], false))?;
    }
    Ok(())
}

pub fn add_to_job_summary(markdown: &str) -> Result<()> {
    let Some(path) = secrets::read_env_variable("GITHUB_STEP_SUMMARY") else { return Ok(()) };
    let file = File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| writeln!(file, "{markdown}"))
        .with_context(|| format!("cannot write the job's summary {path}"))
}
