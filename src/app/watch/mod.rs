//! The watcher's poll and approval steps, which apply the decisions of `review_core::watch`.

pub mod actions;
pub mod job;
pub mod poller;
pub mod queue;
#[cfg(test)]
mod simulation;
pub mod store;
pub mod trusted_comments;
pub mod watcher;

use anyhow::Result;
use jiff::Timestamp;
use review_core::watch::queue::{ApprovalOutcome, ApprovalRequest, RemoteState};
use review_core::watch::{
    Job, JobOutcome, JobResult, PullRequestDetail, PullRequestSummary, WatchLimits, WatchState,
};
use review_engine::error::{ErrorKind, get_error_kind};

use crate::forge;

/// The watcher's read-only view of the forge.
pub trait PullRequestSource {
    /// The open pull requests that the user authored or is requested to review.
    fn list_pull_requests(&self) -> Result<Vec<PullRequestSummary>>;
    fn fetch_detail(&self, number: u64) -> Result<PullRequestDetail>;
    fn was_merged(&self, number: u64) -> Result<bool>;
    /// Returns and resets the number of requests charged to the quota.
    fn take_charged_requests(&self) -> u32;
}

/// Persists the watch state and runs jobs. Both outlive the watcher process.
pub trait WatchStore {
    /// Applies `change` to the state under an inter-process lock, and saves the result.
    fn update_state<T>(&self, change: impl FnOnce(&mut WatchState) -> T) -> Result<T>;
    fn start_job(&self, job: &Job) -> Result<()>;
    /// Returns `None` while `job` is running.
    fn take_job_result(&self, job: &Job) -> Option<JobResult>;
}

/// Executes the action of an approved request.
pub trait ActionExecutor {
    fn fetch_remote_state(&self, request: &ApprovalRequest) -> Result<RemoteState>;
    /// Must fail with no effect unless the branch is still at the head commit in `request`.
    fn execute_action(&self, request: &ApprovalRequest) -> Result<()>;
}

/// Collects finished jobs, fetches the pull requests and starts the pending jobs.
pub fn poll_forge(
    source: &impl PullRequestSource,
    store: &impl WatchStore,
    limits: &WatchLimits,
    now: Timestamp,
) -> Result<()> {
    collect_job_results(store)?;
    if store.update_state(|state| state.rate_limiter.get_backoff_end(now))?.is_some() {
        return Ok(());
    }
    if let Err(error) = refresh_pull_requests(source, store, now) {
        if get_error_kind(&error) == ErrorKind::Failure {
            store.update_state(|state| {
                state.rate_limiter.back_off(forge::get_rate_limit_delay(&error), now);
            })?;
        }
        return Err(error);
    }
    dispatch_jobs(store, limits, now)
}

/// Starts the jobs that `limits` allows at `now`.
///
/// Each job is saved before it starts, so a crash can lose a job but never run it twice.
pub fn dispatch_jobs(store: &impl WatchStore, limits: &WatchLimits, now: Timestamp) -> Result<()> {
    for job in store.update_state(|state| state.schedule_jobs(limits, now))? {
        if let Err(error) = store.start_job(&job) {
            let result =
                JobResult { outcome: JobOutcome::Failed(format!("{error:#}").into()), cost: 0 };
            store.update_state(|state| state.finish_job(job.summary.number, result))?;
        }
    }
    Ok(())
}

/// Records the results of the finished jobs.
pub fn collect_job_results(store: &impl WatchStore) -> Result<()> {
    store.update_state(|state| {
        let finished = state
            .list_running_jobs()
            .filter_map(|job| Some((job.summary.number, store.take_job_result(job)?)));
        for (number, result) in finished.collect::<Vec<_>>() {
            state.finish_job(number, result);
        }
    })
}

fn refresh_pull_requests(
    source: &impl PullRequestSource,
    store: &impl WatchStore,
    now: Timestamp,
) -> Result<()> {
    let has_quota = || {
        store.update_state(|state| {
            state.rate_limiter.charge_requests(source.take_charged_requests(), now);
            state.rate_limiter.has_quota(now)
        })
    };
    let summaries = source.list_pull_requests()?;
    for number in store.update_state(|state| state.update_pull_requests(summaries, now))? {
        let was_merged = source.was_merged(number)?;
        store.update_state(|state| state.remove_pull_request(number, was_merged))?;
    }
    for number in store.update_state(|state| state.list_pending_fetches(now))? {
        if !has_quota()? {
            break;
        }
        match source.fetch_detail(number) {
            Ok(detail) => store.update_state(|state| state.record_detail(number, detail, now))?,
            Err(error) if forge::get_rejection_status(&error).is_some() => {
                store.update_state(|state| {
                    state.record_fetch_error(number, format!("{error:#}").into(), now);
                })?;
            }
            Err(error) => return Err(error),
        }
    }
    has_quota().map(drop)
}

/// Checks the remote state before executing, so that approving again after a crash is idempotent.
pub fn execute_approval(
    executor: &impl ActionExecutor,
    store: &impl WatchStore,
    request: &ApprovalRequest,
) -> Result<ApprovalOutcome> {
    let outcome = request.evaluate(&executor.fetch_remote_state(request)?);
    if outcome == ApprovalOutcome::Proceed {
        executor.execute_action(request)?;
    }
    store.update_state(|state| state.record_approval(request, outcome))?;
    Ok(outcome)
}
