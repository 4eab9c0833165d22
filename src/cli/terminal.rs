//! The process's standard streams. Results go to stdout, and everything else to stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use review::report::terminal::{BOLD, ERROR, PLAIN, TerminalBuffer, format_json};
use review_engine::error::get_hint;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Terminal {
    /// Whether results are printed as JSON.
    pub is_json: bool,
}

impl Terminal {
    /// Whether a user sees the output and can type a reply.
    pub fn is_interactive(self) -> bool {
        !self.is_json
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
            && io::stderr().is_terminal()
    }
    pub fn print_result(
        self,
        render: impl FnOnce() -> TerminalBuffer,
        serialize: impl FnOnce() -> Value,
    ) {
        if self.is_json { print_json(&serialize()) } else { render().print_to_stdout() }
    }
}

pub trait Print {
    fn print_to_stdout(&self);
    fn print_to_stderr(&self);
}

impl Print for TerminalBuffer {
    fn print_to_stdout(&self) {
        write_stdout(anstream::stdout(), self.as_styled().as_bytes());
    }

    fn print_to_stderr(&self) {
        anstream::stderr().write_all(self.as_styled().as_bytes()).ok();
    }
}

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

pub fn print_json(value: &serde_json::Value) {
    print_bytes(format_json(value).as_bytes());
}

/// Writes `document` to stdout verbatim. The caller must have sanitized it.
pub fn print_bytes(document: &[u8]) {
    write_stdout(io::stdout(), document);
}

/// The first error from writing to stdout, such as a full disk.
pub fn get_stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get()
}

/// Records the first write error in [`STDOUT_ERROR`]. A broken pipe is not an error.
fn write_stdout(mut stdout: impl io::Write, bytes: &[u8]) {
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// Prints `question` and reads one line from stdin. Returns `None` at the end of the input.
pub fn prompt_for_line(question: &str) -> Option<String> {
    TerminalBuffer::default().span(BOLD, question).span(PLAIN, " ").print_to_stderr();
    io::stdin().lines().next()?.ok().map(|answer| answer.trim().to_owned())
}

pub fn print_error(error: &anyhow::Error) {
    let mut buffer = TerminalBuffer::default();
    buffer.span(ERROR, "Error: ").paragraph(&format!("{error:#}"));
    if let Some(hint) = get_hint(error) {
        buffer.span(BOLD, "Hint: ").paragraph(hint);
    }
    buffer.print_to_stderr();
}
