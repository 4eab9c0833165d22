//! The run loop: it gets the next step from the rules, executes it, records the result and repeats.

mod build;
mod call;
mod check;
mod commit;
mod deliver;
pub mod dispatch;
pub mod estimate;
mod fix;
mod format;
pub mod hook;
pub mod import;
mod merge;
mod monitor;
mod paths;
pub mod prompt_input;
pub mod quote_locator;
mod review;
pub mod task;
mod wait;
pub mod workspaces;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use ledger_schema::{FindingId, Ledger, Run, RunOutcome, Usage};
use review_core::convergence::{self, Step};
use review_core::ledger::limits::{self, Limit, Limits};
use review_core::pricing::Prices;
use review_core::verdict::renewal;

use self::call::RunningCall;
use self::deliver::Delivery;
use crate::agent::selection::AgentSet;
use crate::config::{self, Settings};
use crate::error::{ErrorKind, get_error_kind};
use crate::git::{Repo, ResolvedRef};
use crate::process::ProcessTag;
use crate::process::runtime::{self, Interruption};
use crate::sandbox::SandboxSettings;
use crate::store::Store;
use crate::store::activity::ActivityWriter;
use crate::store::image::ImageFile;
use crate::subject::content::{Content, Document};
use crate::subject::exclusions::ExclusionFilter;
use crate::subject::snapshot::SubjectSource;
use crate::workspace::Workspace;
use crate::workspace::edits::Overlay;
use crate::{os, secrets};

/// The configuration of a run, fixed before the run starts.
#[expect(clippy::struct_excessive_bools, reason = "each is an independent option")]
pub struct RunConfig {
    pub source: SubjectSource,
    pub agents: AgentSet,
    pub limits: Limits,
    pub project_rules: Vec<Document>,
    /// The document that the subject is meant to satisfy.
    pub spec: Option<Document>,
    /// The check and setup commands as configured. The ledger stores them with credentials
    /// redacted.
    pub unredacted_commands: Vec<String>,
    /// The command that formats an implementer's edits.
    pub format_command: Option<String>,
    /// Ignored files that the checks need.
    pub copy: Vec<String>,
    /// The environment variables with credentials that are passed to the checks.
    pub pass_env: Vec<String>,
    pub sandbox: SandboxSettings,
    /// The files of the signing key, which the sandbox never exposes.
    pub key_files: Vec<PathBuf>,
    /// Globs of the files whose credentials may be sent to models.
    pub allow_secrets: Vec<String>,
    pub prices: Prices,
    pub exclusions: ExclusionFilter,
    /// Whether a fix's tests are also run without the fix.
    pub prove: bool,
    /// Whether each fix needs the user's confirmation (`--step`).
    pub confirm_fixes: bool,
    /// Whether the run waits for a usage limit to reset, instead of pausing (`--wait`).
    pub waits_for_usage_limit: bool,
    /// The only findings that the implementer gets (`--only`), or empty for all.
    pub only: Vec<FindingId>,
    /// The maximum number of build steps that run in parallel.
    pub worker_count: usize,
    /// Whether the run ends after its first review, as in a calibration trial.
    pub first_review_only: bool,
    /// Whether the fixes are delivered to the user's branch.
    pub deliver: bool,
    /// The user's branch at the start of the run. `None` if HEAD is detached.
    pub branch: Option<String>,
    /// The directory that contains the workspaces.
    pub cache_directory: PathBuf,
}

impl RunConfig {
    /// A configuration from `settings` alone, without project rules or delivery.
    pub fn new(
        agents: AgentSet,
        settings: &Settings,
        cache_directory: Option<PathBuf>,
    ) -> Result<Self> {
        Ok(Self {
            source: SubjectSource::Spec { files: Vec::new() },
            agents,
            limits: settings.resolve_limits()?,
            project_rules: Vec::new(),
            spec: None,
            unredacted_commands: settings.list_commands(),
            format_command: settings.format.clone(),
            copy: Vec::new(),
            sandbox: settings.sandbox.clone(),
            key_files: Vec::new(),
            pass_env: settings.pass_env.clone().unwrap_or_default(),
            allow_secrets: settings.allow_secrets.clone().unwrap_or_default(),
            prices: Prices(settings.prices.clone()),
            exclusions: ExclusionFilter::default(),
            prove: settings.prove.unwrap_or(false),
            confirm_fixes: false,
            waits_for_usage_limit: false,
            only: Vec::new(),
            worker_count: 1,
            first_review_only: false,
            deliver: false,
            branch: None,
            cache_directory: cache_directory.map_or_else(config::get_cache_directory, Ok)?,
        })
    }
}

/// An event that the engine reports to its [`Observer`].
pub enum Progress<'a> {
    /// The call with this number started.
    CallStarted(usize),
    /// A running call made `tool_calls`, or reported usage. `usages` has each call of the run.
    CallAdvanced {
        number: usize,
        tool_calls: &'a [String],
        usages: &'a [Usage],
    },
    /// The call with this number ended without a valid reply, and will be retried.
    CallRetrying(usize),
    ReviewRecorded(usize),
    FixRecorded,
    PlanRecorded,
    /// The build turn with this index was evaluated.
    TurnEvaluated(usize),
    FormatStarted(&'a str),
    CheckStarted(&'a str),
    CheckFinished,
    /// The run sleeps for `delay`, until a usage limit resets.
    Waiting {
        reason: &'a str,
        delay: Duration,
    },
    Note(String),
}

pub enum Confirmation {
    Approved,
    Declined(String),
    /// No user is available to confirm.
    Unavailable,
}

#[async_trait(?Send)]
pub trait Observer {
    /// Shows the user the `diff` of the pending fix, and waits for their decision.
    async fn confirm_fix(&self, ledger: &Ledger, diff: &str) -> Confirmation;

    fn report_progress(&self, ledger: &Ledger, progress: Progress<'_>);
}

/// An error that pauses a run, with no verdict and no loss of state.
#[derive(Debug, thiserror::Error)]
enum Pause {
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error("{message}")]
    UsageLimit { message: String, resets_at: Option<Timestamp> },
    #[error("a fix needs your confirmation (--step)")]
    Confirmation,
}

/// A run's ledger, and the error or signal that ended the run, if any.
pub struct RunResult {
    pub ledger: Ledger,
    pub error: Option<anyhow::Error>,
    pub signal: Option<u8>,
}

pub struct Engine<'a> {
    repo: &'a Repo,
    store: &'a Store,
    config: &'a RunConfig,
    observer: &'a dyn Observer,
    ledger: Ledger,
    /// Keyed by workspace index. The implementer and the checks use workspace 0.
    workspaces: BTreeMap<usize, Workspace>,
    /// The in-memory edits of agents without file access, keyed by workspace index.
    overlays: BTreeMap<usize, Rc<Overlay<'a>>>,
    running_calls: BTreeMap<usize, Rc<RunningCall>>,
    /// A revision number, and the content of that revision.
    cached_content: Option<(usize, Rc<Content>)>,
    /// The images that the checks produced for the last reviewed revision.
    images: Rc<[ImageFile]>,
    /// The refs that are copied into each workspace.
    workspace_refs: OnceCell<Vec<ResolvedRef>>,
    /// Present while the loop runs.
    activity_writer: Option<ActivityWriter>,
    process_tag: ProcessTag,
    started: Instant,
}

impl<'a> Engine<'a> {
    pub fn new(
        repo: &'a Repo,
        store: &'a Store,
        config: &'a RunConfig,
        observer: &'a dyn Observer,
        ledger: Ledger,
    ) -> Self {
        Self {
            repo,
            store,
            config,
            observer,
            ledger,
            workspaces: BTreeMap::new(),
            overlays: BTreeMap::new(),
            cached_content: None,
            images: Rc::default(),
            running_calls: BTreeMap::new(),
            workspace_refs: OnceCell::new(),
            activity_writer: None,
            process_tag: ProcessTag::from_path(store.path()),
            started: Instant::now(),
        }
    }

    /// Runs the loop to completion, and delivers the fixes or saves them on a branch.
    pub async fn run(mut self) -> Result<RunResult> {
        if self.ledger.runs.last().is_some_and(|run| run.outcome.is_none()) {
            // The previous run was killed, and its agent may still be running.
            self.process_tag.terminate_processes(None);
        }
        self.ledger.runs.push(Run {
            started: Timestamp::now(),
            only: self.config.only.clone(),
            outcome: None,
            reason: None,
            undelivered_branch: None,
        });
        self.activity_writer = Some(ActivityWriter::open(self.store.path())?);
        self.write_activity(None);
        os::disable_process_inspection();
        let (result, signal) = match self.converge_and_deliver().await {
            Ok(result) => (result, None),
            Err(signal) => (Ok((RunOutcome::Interrupted, None)), Some(signal)),
        };
        while let Some((&call_number, _)) = self.running_calls.first_key_value() {
            self.finish_running_call(call_number, false);
        }
        self.save_unfinished_edits();
        let ((outcome, reason), error) = match result {
            Ok(completed) => (completed, None),
            Err(error)
                if get_error_kind(&error) == ErrorKind::Usage
                    && limits::list_current_run_calls(&self.ledger).is_empty() =>
            {
                return Err(error);
            }
            Err(error) => ((RunOutcome::Error, Some(format!("{error:#}"))), Some(error)),
        };
        let undelivered_branch = self.save_undelivered_branch(outcome);
        let run = self.ledger.runs.last_mut().expect("this run was recorded");
        run.outcome = Some(outcome);
        run.reason = reason.map(|text| secrets::redact(&text).into());
        run.undelivered_branch = undelivered_branch;
        self.save_ledger()?;

        Ok(RunResult { ledger: self.ledger, error, signal })
    }

    /// If the user's branch moved during the run, the fixes are replayed on it and certified, once.
    /// The outer error is the number of the signal that stopped the run.
    async fn converge_and_deliver(&mut self) -> Result<Result<(RunOutcome, Option<String>)>, u8> {
        let time_limit = self.config.limits.time;
        let mut may_replay = true;
        loop {
            let deadline = self.started.checked_add(time_limit);
            let result = match runtime::run_interruptible(deadline, self.converge()).await {
                Ok(result) => result,
                Err(Interruption::Deadline) => Err(Pause::from(Limit::Time(time_limit)).into()),
                Err(Interruption::Signal(number)) => return Err(number),
            };
            let (outcome, reason) = match result.map_err(anyhow::Error::downcast::<Pause>) {
                Ok(outcome) => (outcome, None),
                Err(Ok(Pause::UsageLimit { message, resets_at }))
                    if self.config.waits_for_usage_limit =>
                {
                    self.wait_for_usage_limit(&message, resets_at).await?;
                    continue;
                }
                Err(Ok(pause)) => (RunOutcome::Paused, Some(pause.to_string())),
                Err(Err(error)) => return Ok(Err(error)),
            };
            // With `only`, findings stay open by request, and the fixes of the others are complete.
            if outcome == RunOutcome::Open && self.config.only.is_empty() {
                return Ok(Ok((outcome, reason)));
            }
            match runtime::run_interruptible(None, async { self.deliver_fixes(may_replay) }).await {
                Err(Interruption::Signal(number)) => return Err(number),
                Ok(Ok(Delivery::Replayed)) => may_replay = false,
                Ok(Err(error)) => return Ok(Err(error)),
                Ok(Ok(Delivery::Done)) | Err(Interruption::Deadline) => {
                    return Ok(Ok((outcome, reason)));
                }
            }
        }
    }

    /// Steps that run a call or a check save the ledger themselves, before and after.
    async fn converge(&mut self) -> Result<RunOutcome> {
        loop {
            // Yield, so that a signal or the time limit can interrupt the loop between steps.
            tokio::task::yield_now().await;
            match convergence::next_step(&self.ledger) {
                _ if self.config.first_review_only
                    && self.ledger.completed_reviews().next().is_some() =>
                {
                    return Ok(RunOutcome::Open);
                }
                Step::Build(action) => self.run_build_step(action).await?,
                Step::Check(command) => self.run_check_step(&command).await?,
                Step::Review(requests) => self.run_review_step(requests).await?,
                Step::Fix(findings) => self.run_fix_step(findings).await?,
                Step::Commit => self.run_commit_step().await?,
                Step::Pass { call } => {
                    import::ensure_independence(&self.ledger)?;
                    convergence::record_pass(&mut self.ledger, call, Timestamp::now());
                }
                Step::Renew(index) => {
                    renewal::record_renewal(&mut self.ledger, index, Timestamp::now());
                }
                Step::End(outcome) => return Ok(outcome),
            }
        }
    }

    fn save_ledger(&self) -> Result<()> {
        self.store.save(&self.ledger)
    }
}
