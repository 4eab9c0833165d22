//! `review demo`: runs the real commands in sequence, in a scratch repository.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use ledger_schema::FindingId;
use review::app::context::{CommandOutcome, Context, Invocation};
use review::app::demo::{self, SPEC_FILE};
use review::app::options::RunOptions;
use review::app::run;
use review::app::run::prepare::RunMode;
use review::report::terminal::{BOLD, DIM, PLAIN, TerminalBuffer, WARNING};
use review_core::status::State;
use review_core::text::shell_quote;
use review_engine::error::usage_error;

use super::options::SubjectArgs;
use super::plot::Plot;
use super::show;
use super::terminal::{Print, Terminal};
use super::verify::Verify;

/// The finding that the scripted implementer disputes.
const DISPUTED_FINDING: FindingId = FindingId(4);

#[derive(Args)]
pub struct Demo {
    /// A new or empty directory to run in [default: a temporary one]
    #[arg(value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

impl Demo {
    pub fn run(self, parent_context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        if terminal.is_json {
            return Err(usage_error(
                "`review demo` does not support `--json`",
                "Run `review status --json` in the directory that the demo creates",
            ));
        }
        let directory =
            self.output_directory.map(|path| parent_context.working_directory.join(path));
        let repo = demo::create_repository(directory)?;
        std::env::set_current_dir(repo.root())?;
        let invocation = Invocation {
            command_line: parent_context.invocation.command_line.clone(),
            ..Invocation::default()
        };
        let mut context = Context::new(invocation, parent_context.console.clone())?;
        context.cache_directory = Some(repo.root().join(".cache"));
        let spec_args = || SubjectArgs { files: vec![SPEC_FILE.into()], patch: None };
        let options = RunOptions { subject: spec_args().into(), ..RunOptions::default() };
        let converge_mode = RunMode::Fix { implementer: None, step: false };
        let expect_state = |outcome: CommandOutcome, state| {
            ensure!(
                outcome == CommandOutcome::State(state),
                "a demo step did not reach the expected state `{state}`"
            );
            Ok(())
        };

        let mut buffer = TerminalBuffer::default();
        buffer.line(WARNING, "The two agents in this demo are scripted: no model is called.");
        buffer.line(PLAIN, "The loop, the commits and the ledger are real.").print_to_stdout();

        print_step(
            "The loop reviews and fixes a flawed spec.",
            &format!("review converge {SPEC_FILE}"),
        );
        expect_state(run::review_checkout(&context, &options, &converge_mode)?, State::Passed)?;
        print_step(
            "One finding was wrong, and the implementer disputed it.",
            &format!("review show {DISPUTED_FINDING}"),
        );
        show::print_findings(&context, terminal, &options.subject, &[DISPUTED_FINDING])?;
        print_step(
            "A pass is for one commit. Any other commit voids it, even an unrelated one.",
            "git commit -m 'Add a README' README.md && review verify",
        );
        demo::commit_unrelated_file(&repo)?;
        expect_state(Verify::default().run(&context, terminal)?, State::Open)?;
        print_step(
            "The spec has not changed, so one call certifies the new commit.",
            &format!("review certify {SPEC_FILE}"),
        );
        expect_state(
            run::review_checkout(&context, &options, &RunMode::ReviewOnly)?,
            State::Passed,
        )?;
        print_step(
            "The curve rose in round 3, when the fresh certifier found what the loop had missed.",
            "review plot && review plot -o chart.svg",
        );
        Plot::default().run(&context, terminal)?;
        Plot::with_output_file("chart.svg").run(&context, terminal)?;

        let mut buffer = TerminalBuffer::default();
        buffer.newline().line(BOLD, "Explore the demo repository:");
        buffer.line(
            PLAIN,
            format!("  cd {} && review show F1", shell_quote(&repo.root().to_string_lossy())),
        );
        buffer.line(BOLD, "With an agent CLI logged in or an API key set, try a spec of your own:");
        buffer.line(PLAIN, "  review certify spec.md").print_to_stdout();
        Ok(CommandOutcome::Done)
    }
}

fn print_step(description: &str, command: &str) {
    TerminalBuffer::default()
        .newline()
        .line(DIM, "─".repeat(72))
        .line(BOLD, description)
        .line(PLAIN, format!("$ {command}"))
        .newline()
        .print_to_stdout();
}
