//! The command line. Each command parses its arguments, wires the layers together and prints.

mod add;
mod allow;
mod audit;
mod budget;
mod build;
mod calibrate;
mod certify;
mod clean;
mod console;
mod converge;
mod demo;
mod digest;
mod doctor;
mod export;
mod finding_args;
mod help;
mod hook;
mod init;
mod learn;
mod list;
mod man_page;
mod options;
mod output;
mod plot;
mod progress;
mod queue;
mod report;
mod resolve;
mod show;
mod stats;
mod status;
mod sync;
mod terminal;
mod undo;
mod verify;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;
use jiff::Timestamp;
use review::app::caller;
use review::app::context::{CommandOutcome, Context, Invocation};
use review::report::json;
use review_core::status::State;
use review_core::text::shell_quote;
use review_engine::error::{ErrorKind, get_error_kind};

use self::options::GlobalArgs;
use self::terminal::{Terminal, print_error};

const AFTER_HELP: &str = "\
Start with `review demo`, then `review converge spec.md`, or `review converge` on a branch.

Exit codes:
  0  passed
  1  not passed
  2  invalid usage or input
  3  needs a human
  4  paused at a limit (130 or 143 if interrupted)
  5  an agent, git or a forge failed
  6  overridden by an administrator";

/// One model implements, a different model reviews, and a ledger tracks the findings until a PASS
/// that is pinned to one commit.
#[derive(Parser)]
#[command(name = "review", version, after_help = AFTER_HELP, max_term_width = help::MAX_WIDTH)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: GlobalArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Review and fix a spec, or the current branch, until it passes
    Converge(converge::Converge),
    /// Review a spec, the current branch or a pull request without fixing anything
    Certify(certify::Certify),
    /// Review existing code, with no diff, until fresh reviewers find nothing new
    Audit(audit::Audit),
    /// Show the findings, the verdict and what to do next
    Status(status::Status),
    /// Show the history of findings, with the diffs of their fixes
    Show(show::Show),
    /// Rule on the escalated findings, or on those that you name
    Resolve(resolve::Resolve),
    /// Add a finding of your own
    Add(add::Add),
    /// Revert delivered fixes, and keep them from being made again
    Undo(undo::Undo),
    /// Exit 0 only if the subject has a valid pass; calls no model
    Verify(verify::Verify),
    /// Watch the loop run on a sample spec, with scripted agents
    Demo(demo::Demo),
    /// Write a review.toml for this project, or set up CI, a git hook or a coding agent
    Init(init::Init),
    /// Show which agents are available, and which pair would be used
    Doctor(doctor::Doctor),
    /// Build a spec in small turns until its checks pass, then converge the change
    Build(build::Build),
    /// Review and fix your open pull requests as they change
    Watch(watch::Watch),
    /// Show the pushes, merges and deletions that await approval, with their diffs
    Queue(queue::Queue),
    /// Approve and execute a queued action
    Approve(queue::Approve),
    /// Reject a queued action
    Reject(queue::Reject),
    /// Change which files the fixes may touch
    Budget(budget::Budget),
    /// Accept the last fix, although a guard rejected it
    Allow(allow::Allow),
    /// List this repository's ledgers
    List,
    /// Draw the curve of blocking findings
    Plot(plot::Plot),
    /// Write the whole review as one HTML file, or as a Markdown section
    Report(report::Report),
    /// Write the deferred and noted findings as Markdown, JSON or CSV
    Export(export::Export),
    /// Measure the loop, and score each model
    Stats(stats::Stats),
    /// Summarize a period: its loops, void passes, and pending user actions
    Digest(digest::Digest),
    /// Send ledgers and certificates to a remote
    Push(sync::Push),
    /// Fetch ledgers and certificates from a remote
    Pull(sync::Pull),
    /// Score reviewers on cases with seeded defects, and on their clean variants
    Calibrate(calibrate::Calibrate),
    /// Turn recurring findings into lessons for later prompts
    Learn,
    /// List the lessons, or rule on one
    Lessons(learn::Lessons),
    /// Serve these commands to an agent, over the Model Context Protocol
    Mcp,
    /// Review an agent's work when it tries to stop; `init --agent` installs this
    Hook(hook::Hook),
    /// Remove worktrees and old transcripts; never a ledger or a commit
    Clean(clean::Clean),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for every command to a directory
    Man {
        #[arg(value_name = "DIR")]
        output_directory: Option<PathBuf>,
    },
    /// Reply to one call as the demo's scripted agents
    #[command(hide = true)]
    DemoAgent,
}

/// The exit code for invalid usage, configuration or input.
const USAGE_EXIT_CODE: u8 = 2;

fn get_exit_code(outcome: CommandOutcome) -> u8 {
    match outcome {
        CommandOutcome::Done | CommandOutcome::State(State::Passed) => 0,
        CommandOutcome::State(State::Open | State::Void) => 1,
        CommandOutcome::State(State::NeedsHuman) => 3,
        CommandOutcome::State(State::Paused) => 4,
        CommandOutcome::State(State::Error) => 5,
        CommandOutcome::State(State::Overridden) => 6,
        CommandOutcome::Signal(number) => 128 + number,
    }
}

pub fn run() -> ExitCode {
    let matches = help::group_commands(Cli::command()).get_matches();
    let Cli { command, globals: GlobalArgs { directory, config, ledger, json } } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let terminal = Terminal { is_json: json };
    let invocation = Invocation { directory, config, ledger, command_line: format_command_line() };
    let run = || {
        let outcome = command.run(&Context::new(invocation, Rc::new(terminal))?, terminal)?;
        let write_error = terminal::get_stdout_error();
        write_error.map_or(Ok(outcome), |error| Err(anyhow!("cannot write the result: {error}")))
    };
    ExitCode::from(run().map_or_else(|error| report_error(terminal, &error), get_exit_code))
}

/// Prints `error`, and returns its exit code.
fn report_error(terminal: Terminal, error: &anyhow::Error) -> u8 {
    print_error(error);
    let state = (get_error_kind(error) == ErrorKind::Failure).then_some(State::Error);
    if terminal.is_json {
        terminal::print_json(&json::serialize_status_without_ledger(state, &format!("{error:#}")));
    }
    state.map_or(USAGE_EXIT_CODE, |state| get_exit_code(CommandOutcome::State(state)))
}

/// The command line as typed, without the one-time flags that a rerun must not repeat.
fn format_command_line() -> String {
    let is_repeatable = |argument: &OsString| {
        !["--continue", "--discard", "--job"].iter().any(|flag| argument == flag)
    };
    let arguments = std::env::args_os().skip(1).filter(is_repeatable);
    format!(
        "review {}",
        arguments.map(|argument| shell_quote(&argument.to_string_lossy()).into_owned()).join(" ")
    )
}

impl Command {
    fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        match self {
            Self::Converge(command) => command.run(context, terminal),
            Self::Certify(command) => command.run(context),
            Self::Audit(command) => command.run(context, terminal),
            Self::Build(command) => command.run(context),
            Self::Calibrate(command) => command.run(context),
            Self::Learn => learn::run(context, terminal),
            Self::Lessons(command) => command.run(context, terminal),
            Self::Clean(command) => command.run(context, terminal),
            Self::Completions { shell } => Ok(man_page::print_completions(Cli::command(), shell)),
            Self::Man { output_directory } => {
                let directory = output_directory.map(|path| context.working_directory.join(path));
                man_page::write_man_pages(Cli::command(), directory)
            }
            Self::Verify(command) => command.run(context, terminal),
            Self::Status(command) => command.run(context, terminal),
            Self::Show(command) => command.run(context, terminal),
            Self::List => list::run(context, terminal),
            Self::Resolve(command) => command.run(context),
            Self::Add(command) => command.run(context),
            Self::Undo(command) => command.run(context),
            Self::Budget(command) => command.run(context),
            Self::Allow(command) => command.run(context),
            Self::Export(command) => command.run(context, terminal),
            Self::Plot(command) => command.run(context, terminal),
            Self::Init(command) => command.run(context, terminal),
            Self::Push(command) => command.run(context, terminal),
            Self::Pull(command) => command.run(context, terminal),
            Self::Watch(command) => command.run(context, terminal),
            Self::Queue(command) => command.run(context, terminal),
            Self::Approve(command) => command.run(context, terminal),
            Self::Reject(command) => command.run(context, terminal),
            Self::Mcp => {
                let variable = (caller::SESSION_START_VARIABLE, Timestamp::now().to_string());
                crate::mcp::serve(&context.to_arguments(), variable).map(|()| CommandOutcome::Done)
            }
            Self::Hook(command) => Ok(command.run(context)),
            Self::Report(command) => command.run(context, terminal),
            Self::Stats(command) => command.run(context, terminal),
            Self::Digest(command) => command.run(context, terminal),
            Self::Doctor(command) => command.run(context),
            Self::Demo(command) => command.run(context, terminal),
            Self::DemoAgent => review::app::demo::build_scripted_reply()
                .map(|reply| terminal::print_json(&reply))
                .map(|()| CommandOutcome::Done),
        }
    }
}
