//! The terminal's implementation of [`Console`].

use std::io::Write;

use review::app::context::Console;
use review::report::terminal::TerminalBuffer;
use review_engine::run::Observer;
use serde_json::Value;

use super::progress::ProgressPrinter;
use super::terminal::{self, Print, Terminal, print_error};

impl Console for Terminal {
    fn create_observer(&self) -> Box<dyn Observer> {
        Box::new(ProgressPrinter::default())
    }

    fn show_progress(&self, buffer: &TerminalBuffer) {
        buffer.print_to_stderr();
    }

    fn show_error(&self, error: &anyhow::Error) {
        print_error(error);
    }

    fn show_result(&self, buffer: &TerminalBuffer, json: &Value) {
        if self.is_json { terminal::print_json(json) } else { buffer.print_to_stdout() }
    }

    /// Writes to stderr: a CI runner reads both streams, and stdout may contain JSON.
    fn send_ci_commands(&self, commands: &str) {
        std::io::stderr().write_all(commands.as_bytes()).ok();
    }
}
