//! `--notify`: runs the user's command with the loop's result on its standard input.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use review_engine::os;
use review_engine::process::runtime::{self, Interruption};
use serde_json::Value;
use tokio::process::Command;

use crate::report::terminal::{self, TerminalBuffer, WARNING};

const NOTIFY_TIMEOUT: Duration = Duration::from_mins(1);

/// A failure of `command` is reported, and does not change the loop's result.
pub fn send_notification(
    context: &crate::app::context::Context,
    command: &str,
    result: &Value,
) -> Option<Interruption> {
    run_notify_command(command, &context.working_directory, result).unwrap_or_else(|error| {
        let note = format!("The notify command failed: {error:#}");
        context
            .console
            .show_progress(TerminalBuffer::default().span(WARNING, "Note: ").paragraph(&note));
        None
    })
}

fn run_notify_command(
    script: &str,
    directory: &Path,
    result: &Value,
) -> Result<Option<Interruption>> {
    let input =
        review_engine::process::create_stdin_file(terminal::format_json(result).as_bytes())?;
    let mut command = Command::new(os::SHELL);
    command
        .args(["-c", script])
        .current_dir(directory)
        .stdin(input)
        .stdout(std::io::stderr())
        .kill_on_drop(true);
    let wait = async {
        let status = tokio::time::timeout(NOTIFY_TIMEOUT, command.status()).await;
        anyhow::Ok(status.context("timed out after 1 minute")??)
    };
    let status = match runtime::block_on(runtime::run_interruptible(None, wait)) {
        Ok(status) => status?,
        Err(interruption) => return Ok(Some(interruption)),
    };
    ensure!(status.success(), "{status}");
    Ok(None)
}
