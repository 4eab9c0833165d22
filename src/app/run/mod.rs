//! One run of the loop, which `converge` and `certify` share.

pub mod artifacts;
pub mod notify;
pub mod parameters;
pub mod prepare;

use std::time::{Duration, Instant};

use anyhow::Result;
use review_core::ledger::revisions;
use review_core::status::State;
use review_core::{file_kind, text};
use review_engine::certificate::ssh::Key;
use review_engine::certificate::{self, Statement, storage};
use review_engine::error::usage_error;
use review_engine::process::runtime::{self, Interruption};
use review_engine::run::{Engine, RunResult};
use review_engine::store::Store;
use review_engine::store::catalog::LedgerFile;
use review_engine::subject::RepoContext;
use review_engine::subject::resolve::{ResolvedSubject, SubjectRequest};

use self::prepare::{PreparedRun, RunMode};
use super::context::Context;
use super::evaluation::StatusRequest;
use super::options::RunOptions;
use super::project;
use super::status::LedgerStatus;
use crate::app::context::CommandOutcome;
use crate::report::terminal::{self, PLAIN, TerminalBuffer};
use crate::report::{chart, estimate, json, run_header};

/// However short `--max-time` is, reading the checkout may take this long.
const MIN_PREPARATION_TIME: Duration = Duration::from_secs(2);

/// A run that has ended, and has not been reported yet.
pub struct CompletedRun {
    pub status: LedgerStatus,
    pub key: Option<Key>,
    pub store: Store,
    pub error: Option<anyhow::Error>,
    signal: Option<u8>,
    notify_command: Option<String>,
}

/// Reviews the user's checkout, or the subject that `options` names.
pub fn review_checkout(
    context: &Context,
    options: &RunOptions,
    mode: &RunMode,
) -> Result<CommandOutcome> {
    reject_source_files(options)?;
    let open = if options.is_audit { RepoContext::for_audit } else { RepoContext::for_review };
    let repo_context = open(&context.working_directory, &options.subject.files)?;
    let prepare = async { open_run(context, &repo_context, options, mode) };
    // The settings are not loaded yet, so only the flag can limit a slow git command here.
    let time_limit = options.limits.max_time.map(|limit| limit.max(MIN_PREPARATION_TIME));
    let deadline = time_limit.and_then(|limit| Instant::now().checked_add(limit));
    match runtime::block_on(runtime::run_interruptible(deadline, prepare)) {
        Ok(prepared) => {
            let (prepared, store) = prepared?;
            Run { options, mode, repo_context, store, prepared }.run_to_completion(context)
        }
        Err(interruption) => Ok(report_interrupted_preparation(context, interruption)),
    }
}

/// Saves a ledger for the subject that `options` names, and calls no model.
pub fn create_ledger(context: &Context, options: &RunOptions) -> Result<()> {
    let repo_context = RepoContext::for_review(&context.working_directory, &options.subject.files)?;
    let (prepared, store) = open_run(context, &repo_context, options, &RunMode::ReviewOnly)?;
    store.save(&prepared.ledger)
}

/// Resolves the subject that `options` names, locks its ledger, and prepares a run.
fn open_run(
    context: &Context,
    repo_context: &RepoContext,
    options: &RunOptions,
    mode: &RunMode,
) -> Result<(PreparedRun, Store)> {
    let request = SubjectRequest {
        base: options.requirements.base.as_deref(),
        configured_base: (!options.subject.is_named())
            .then(|| project::load_configured_base(context, &repo_context.repo, false))
            .transpose()?
            .flatten(),
        patch: options.subject.resolve_patch(context, &repo_context.repo)?,
        staged: options.staged,
        uncommitted: options.uncommitted,
        ledger_path: context.ledger_path.as_deref(),
    };
    let (store, resolved) = ResolvedSubject::open(repo_context, &request)?;
    Ok((options.prepare_run(context, repo_context, &store, resolved, mode)?, store))
}

/// The review of a spec runs no `checks`, so source code cannot be one.
fn reject_source_files(options: &RunOptions) -> Result<()> {
    let mut files = options.subject.files.iter().map(|file| file.to_string_lossy());
    let Some(file) = files.find(|file| !options.is_audit && file_kind::is_source_code(file)) else {
        return Ok(());
    };
    let quoted_file = text::shell_quote(&file);
    Err(usage_error(
        format!(
            "{file} is source code, and a named file is reviewed as a spec, without the checks"
        ),
        format!(
            "Review this branch's changes to it with `--path {quoted_file}`, or the file as it is with `review audit {quoted_file}`"
        ),
    ))
}

/// A run that is ready to start.
pub struct Run<'a> {
    pub options: &'a RunOptions,
    pub mode: &'a RunMode,
    pub repo_context: RepoContext,
    pub store: Store,
    pub prepared: PreparedRun,
}

impl Run<'_> {
    /// Runs the loop and reports its result, or only estimates it for `--dry-run`.
    pub fn run_to_completion(self, context: &Context) -> Result<CommandOutcome> {
        let options = self.options;
        if options.dry_run {
            return self.show_estimate(context);
        }
        self.start(context)?;
        Ok(self.execute(context, true)?.report_result(context, options)?.1)
    }

    /// Checks the output paths, and shows what the run is about to do.
    pub fn start(&self, context: &Context) -> Result<()> {
        let PreparedRun { ledger, config, notes, .. } = &self.prepared;
        artifacts::require_replaceable_outputs(context, self.options, ledger)?;
        context.console.show_progress(&run_header::render_header(ledger, config, notes));
        Ok(())
    }

    /// Runs the engine if `needs_review`, and evaluates the result.
    pub fn execute(self, context: &Context, needs_review: bool) -> Result<CompletedRun> {
        let Self { options, mode, repo_context, store, prepared } = self;
        let PreparedRun { ledger, config, notify_command, key, policy, .. } = prepared;
        let RunResult { ledger, error, signal } = if needs_review {
            let observer = context.console.create_observer();
            runtime::block_on(
                Engine::new(&repo_context.repo, &store, &config, &*observer, ledger).run(),
            )?
        } else {
            store.save(&ledger)?;
            RunResult { ledger, error: None, signal: None }
        };
        // `certify` leaves edits uncommitted, so its verdict is for their snapshot, while current.
        let is_current_snapshot = || {
            matches!(mode, RunMode::ReviewOnly)
                && revisions::is_uncommitted_snapshot(&ledger)
                && config
                    .source
                    .take_snapshot(&repo_context.repo)
                    .is_ok_and(|snapshot| snapshot.is_recorded_in(&ledger))
        };
        let commit =
            (!config.deliver || is_current_snapshot()).then(|| ledger.tip().commit.clone());
        let request =
            StatusRequest { commit, run_policy: Some(policy), ..StatusRequest::default() };
        let ledger_file = LedgerFile { path: store.path().to_owned(), ledger };
        let mut status = LedgerStatus::evaluate(context, repo_context, ledger_file, &request)?;
        status.hints.rerun_command = Some(if options.subject.has_stdin_patch() {
            // Standard input cannot be read again, so a rerun names the saved patch.
            let (command_line, patch) =
                (&context.invocation.command_line, &status.hints.subject_arguments);
            command_line.replacen(" --patch=-", " --patch -", 1).replacen(" --patch -", patch, 1)
        } else {
            context.invocation.command_line.clone()
        });
        status.hints.run_flags = options.format_flags(mode);
        Ok(CompletedRun { status, key, store, error, signal, notify_command })
    }

    fn show_estimate(self, context: &Context) -> Result<CommandOutcome> {
        let PreparedRun { ledger, config, notes, .. } = self.prepared;
        let mut buffer = run_header::render_header(&ledger, &config, &notes);
        let parameters = ledger.parameters.clone();
        let observer = context.console.create_observer();
        let estimate =
            Engine::new(&self.repo_context.repo, &self.store, &config, &*observer, ledger)
                .estimate_run()?;
        context.console.show_result(
            buffer.append(&estimate::render_estimate(&estimate)),
            &estimate::to_json(&parameters, &estimate),
        );
        Ok(CommandOutcome::Done)
    }
}

impl CompletedRun {
    /// Writes the chart and the certificate, shows the result, and runs the notify command.
    pub fn report_result(
        self,
        context: &Context,
        options: &RunOptions,
    ) -> Result<(LedgerStatus, CommandOutcome)> {
        let Self { status, key, store, error, signal, notify_command } = self;
        let view = status.view();
        let ledger = view.ledger;
        let live_pass = view.status.live_pass();
        let mut buffer = TerminalBuffer::default();
        if !ledger.rounds.is_empty() {
            store.save_evidence(
                chart::FILE_NAME,
                &chart::render_svg(
                    &[chart::Series::new(ledger, live_pass)],
                    chart::ChartOptions::default(),
                )?,
            )?;
        }
        if let Some(pass) = live_pass {
            let envelope = Statement::from_pass(ledger, pass).to_envelope(key.as_ref())?;
            store.save_evidence(certificate::FILE_NAME, &serde_json::to_string(&envelope)?)?;
            if key.is_some() {
                storage::add_certificate(&status.repo_context.repo, &pass.commit, &envelope)?;
                buffer.line(PLAIN, format!("Signed a certificate for {}", pass.commit.short()));
            }
        }
        // Releases the lock, because the notify command may read the ledger or record a ruling.
        drop(store);
        context.console.show_progress(buffer.newline());
        if let Some(error) = &error {
            context.console.show_error(error);
        }
        artifacts::write_artifacts(context, options, &view)?;
        status.show(context)?;
        let notify_command = notify_command.filter(|_| signal.is_none());
        let interruption = signal.map(Interruption::Signal).or_else(|| {
            notify::send_notification(context, &notify_command?, &json::serialize_status(&view))
        });
        let state = if error.is_some() { State::Error } else { view.status.state() };
        Ok((status, interruption.map_or(CommandOutcome::State(state), CommandOutcome::from)))
    }
}

fn report_interrupted_preparation(context: &Context, interruption: Interruption) -> CommandOutcome {
    let reason = match interruption {
        Interruption::Deadline => {
            "the run reached its time limit (--max-time) while git read the checkout"
        }
        Interruption::Signal(_) => "the run was interrupted",
    };
    let json = json::serialize_status_without_ledger(Some(State::Paused), reason);
    context.console.show_result(
        TerminalBuffer::default().span(terminal::WARNING, "PAUSED  ").line(PLAIN, reason),
        &json,
    );
    interruption.into()
}
