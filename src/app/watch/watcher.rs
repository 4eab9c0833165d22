//! The watcher's polling loop.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::CommitId;
use review_core::status::State;
use review_core::watch::{Job, POLL_INTERVAL, PullRequestRecord, WatchLimits};
use review_engine::agent::registry::Registry;
use review_engine::config;
use review_engine::error::{ErrorKind, get_error_kind, usage_error};
use review_engine::git::Repo;

use super::poller::ForgePoller;
use super::store::FileWatchStore;
use super::{WatchStore, queue};
use crate::app::context::{CommandOutcome, Context};
use crate::app::options::RunOptions;
use crate::app::pull_request::{DefaultBranch, ForgeOptions, PullRequestService};
use crate::app::signing::SigningOptions;
use crate::app::{project, watch};
use crate::forge;
use crate::forge::cache::Cache;
use crate::report::watch::WatchStatusTable;

/// How often `--once` checks whether its jobs have finished.
const JOB_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Watcher<'a> {
    context: &'a Context,
    service: PullRequestService<'a>,
    user: Option<String>,
    store: FileWatchStore,
    /// The limits from the latest valid settings.
    limits: Option<WatchLimits>,
    cache: Cache,
}

impl<'a> Watcher<'a> {
    /// `user` selects whose pull requests to watch, and defaults to the authenticated account.
    pub fn connect(
        context: &'a Context,
        signing: SigningOptions,
        forge: ForgeOptions,
        user: Option<String>,
    ) -> Result<Self> {
        let (_, store) = queue::open_store(context)?;
        let options = RunOptions { signing, ..RunOptions::default() };
        let cache = Cache(store.cache_directory());
        let service = PullRequestService::new(context, options, forge, Some(cache.clone()))?;
        Ok(Self { context, service, user, store, limits: None, cache })
    }

    /// Runs `job` in the child process that the watcher started for it.
    pub fn run_job(&self, job: &Job) -> Result<()> {
        self.store.save_job_result(job, &self.service.run_watch_job(job))
    }

    /// Polls once or indefinitely, and calls `show` with the state after each poll.
    pub fn run(
        &mut self,
        is_once: bool,
        show: impl FnMut(&WatchStatusTable<'_>),
    ) -> Result<CommandOutcome> {
        self.service
            .options
            .signing
            .load_key(self.context, &project::open_repository(self.context)?)?;
        let _lock = self.store.acquire_watcher_lock()?;
        if is_once { self.run_once(show) } else { self.run_forever(show) }
    }

    fn poll_forge(&mut self) -> Result<WatchLimits> {
        let DefaultBranch { repo, tip, settings } = self.service.fetch_default_branch()?;
        let registry = Registry::new(&settings, repo.root());
        settings.watch.triage.iter().try_for_each(|name| registry.resolve_agent(name).map(drop))?;
        let limits = *self.limits.insert(settings.watch.resolve_limits()?);
        self.store.update_state(|state| {
            let previous_tip = std::mem::replace(&mut state.default_branch_tip, tip.clone());
            if previous_tip.zip(tip).is_some_and(|(previous_tip, current_tip)| {
                voids_passes(&repo, &previous_tip, &current_tip)
            }) {
                state.invalidate_passes();
            }
        })?;
        self.cache.prune();
        let poller = ForgePoller {
            forge: &*self.service.forge,
            user: self.user.as_deref(),
            bots: settings.watch.bots(),
        };
        match watch::poll_forge(&poller, &self.store, &limits, Timestamp::now()) {
            Err(error) if forge::get_rate_limit_delay(&error).is_some() => {
                self.context.console.show_error(&error);
            }
            result => result?,
        }
        Ok(limits)
    }

    fn run_once(&mut self, mut show: impl FnMut(&WatchStatusTable<'_>)) -> Result<CommandOutcome> {
        let limits = self.poll_forge()?;
        let is_backing_off =
            self.store.load_state()?.rate_limiter.get_backoff_end(Timestamp::now()).is_some();
        while self.store.load_state()?.list_running_jobs().next().is_some() {
            sleep(JOB_POLL_INTERVAL);
            watch::collect_job_results(&self.store)?;
            if !is_backing_off {
                watch::dispatch_jobs(&self.store, &limits, Timestamp::now())?;
            }
        }
        self.show_status(&mut show)?;
        Ok(if is_backing_off { CommandOutcome::State(State::Paused) } else { CommandOutcome::Done })
    }

    /// A usage error ends the loop only before valid settings have been loaded. Later errors are
    /// reported and polling continues, so that broken settings can be fixed.
    fn run_forever(
        &mut self,
        mut show: impl FnMut(&WatchStatusTable<'_>),
    ) -> Result<CommandOutcome> {
        loop {
            let has_settings = self.limits.is_some();
            match self.poll_forge() {
                Err(error) if get_error_kind(&error) == ErrorKind::Usage && !has_settings => {
                    return Err(error);
                }
                result => {
                    self.show_status(&mut show)?;
                    result.err().inspect(|error| self.context.console.show_error(error));
                }
            }
            sleep(POLL_INTERVAL.unsigned_abs());
        }
    }

    fn show_status(&self, show: &mut impl FnMut(&WatchStatusTable<'_>)) -> Result<()> {
        let Some(limits) = &self.limits else { return Ok(()) };
        let state = self.store.load_state()?;
        let log = &|number| self.store.log_path(number);
        show(&WatchStatusTable { state: &state, limits, now: Timestamp::now(), get_log_path: log });
        Ok(())
    }
}

/// Whether the default branch was rewound, which moves merge-bases, or has new settings.
fn voids_passes(repo: &Repo, previous_tip: &CommitId, current_tip: &CommitId) -> bool {
    let read_settings = |commit| repo.read_text(commit, config::FILE_NAME).ok();
    !repo.has_ancestor(current_tip, previous_tip)
        || read_settings(previous_tip) != read_settings(current_tip)
}

/// Makes the next poll retry the blocked pull request `number`.
pub fn retry_pull_request(context: &Context, number: u64) -> Result<()> {
    let (_, store) = queue::open_store(context)?;
    context.caller.require_human("`review watch --retry`")?;
    let retried = store
        .update_state(|state| state.pull_requests.get_mut(&number).map(PullRequestRecord::retry))?;
    retried.ok_or_else(|| {
        usage_error(
            format!("pull request {number} is not being watched"),
            "Run `review watch --once` to list the watched pull requests",
        )
    })
}
