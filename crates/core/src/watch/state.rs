//! The watcher's persistent state, and its transitions on polls, job results and approvals.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{CommitId, UntrustedText};
use serde::{Deserialize, Serialize};

use super::classify::{PullRequestState, classify_pull_request};
use super::limits::{self, DailySpend, WatchLimits};
use super::pull_request::{Ci, PullRequestDetail, PullRequestSummary, WatchMode};
use super::queue::{ApprovalOutcome, ApprovalRequest, ExpiryReason, Queue, QueuedAction};
use super::rate_limit::{MAX_DETAIL_FETCHES, REQUESTS_PER_JOB, RateLimiter, needs_detail_fetch};
use super::record::{Job, JobOutcome, JobResult, PullRequestRecord};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WatchState {
    #[serde(rename = "pulls")]
    pub pull_requests: BTreeMap<u64, PullRequestRecord>,
    pub queue: Queue,
    #[serde(rename = "purse")]
    pub daily_spend: DailySpend,
    #[serde(rename = "pace")]
    pub rate_limiter: RateLimiter,
    /// The last observed tip of the default branch.
    #[serde(rename = "trunk")]
    pub default_branch_tip: Option<CommitId>,
    /// The total number of jobs started.
    #[serde(rename = "jobs")]
    job_count: u64,
}

impl WatchState {
    /// Updates the records from the list of open pull requests. Returns the numbers of those that
    /// are no longer listed.
    pub fn update_pull_requests(
        &mut self,
        open_pull_requests: Vec<PullRequestSummary>,
        now: Timestamp,
    ) -> Vec<u64> {
        let mut open_numbers: Vec<_> =
            open_pull_requests.iter().map(|summary| summary.number).collect();
        open_numbers.sort_unstable();
        let includes_others = self.rate_limiter.record_poll(now);
        for summary in open_pull_requests
            .into_iter()
            .filter(|summary| includes_others || summary.mode == WatchMode::Fix)
        {
            match self.pull_requests.get_mut(&summary.number) {
                Some(record) if record.summary == summary => {}
                Some(record) => {
                    self.queue.expire_stale_request(&summary);
                    record.detail.take_if(|detail| detail.head != summary.head);
                    record.summary = summary;
                    record.fetched_at = None;
                    record.refresh_pending_events();
                }
                None => {
                    drop(
                        self.pull_requests.insert(summary.number, PullRequestRecord::new(summary)),
                    );
                }
            }
        }
        let is_unlisted = |(number, record): &(&u64, &PullRequestRecord)| {
            open_numbers.binary_search(number).is_err()
                && !record.is_merged
                && record.running_job.is_none()
        };
        self.pull_requests.iter().filter(is_unlisted).map(|(number, _)| *number).collect()
    }

    /// Stores `detail`. If its head differs from the listed head, it is discarded and fetched
    /// again.
    pub fn record_detail(&mut self, number: u64, mut detail: PullRequestDetail, now: Timestamp) {
        let record =
            self.pull_requests.get_mut(&number).filter(|record| record.summary.head == detail.head);
        if let Some(record) = record {
            match detail.ci {
                Ci::Absent => detail.ci = if record.has_ci { Ci::Running } else { Ci::Passed },
                _ => record.has_ci = true,
            }
            record.detail = Some(detail);
            record.fetched_at = Some(now);
            record.fetch_error = None;
            record.refresh_pending_events();
        }
    }

    /// Records a failed detail fetch, which blocks only pull request `number`.
    pub fn record_fetch_error(&mut self, number: u64, error: UntrustedText, now: Timestamp) {
        if let Some(record) = self.pull_requests.get_mut(&number) {
            record.fetched_at = Some(now);
            record.fetch_error = Some(error);
        }
    }

    /// Schedules every passed pull request for review again. A pass that is still valid costs no
    /// call.
    pub fn invalidate_passes(&mut self) {
        let passed = self
            .pull_requests
            .values_mut()
            .filter(|record| record.outcome == Some(JobOutcome::Passed));
        passed.for_each(PullRequestRecord::reset_events);
    }

    /// Removes a pull request that is no longer open. The user's own merged pull request is kept
    /// until its post-merge job ends.
    pub fn remove_pull_request(&mut self, number: u64, was_merged: bool) {
        self.queue.remove_request(number);
        match self.pull_requests.get_mut(&number) {
            Some(record) if was_merged && record.summary.mode == WatchMode::Fix => {
                record.is_merged = true;
                record.failure_count = 0;
                record.refresh_pending_events();
            }
            _ => drop(self.pull_requests.remove(&number)),
        }
    }

    /// Starts a job for each active pull request that `watch_limits` allow, and updates the queued
    /// merges to match the ready pull requests.
    pub fn schedule_jobs(&mut self, watch_limits: &WatchLimits, now: Timestamp) -> Vec<Job> {
        let mut candidates = Vec::new();
        for (&number, record) in &self.pull_requests {
            let state =
                classify_pull_request(&self.queue, &self.daily_spend, record, watch_limits, now)
                    .state();
            if state == PullRequestState::Active && limits::can_start_job(record, now) {
                candidates.push((
                    record.recent_attempts.last().map(|(_, attempted_at)| *attempted_at),
                    number,
                ));
            }
            let can_merge = state == PullRequestState::Ready
                && record.summary.mode == WatchMode::Fix
                && record.merge_decided_head.as_ref() != Some(&record.summary.head);
            self.queue.update_queued_merge(&record.summary, can_merge);
        }
        // The least recently attempted goes first, so that a busy pull request cannot starve the
        // others.
        candidates.sort_unstable();
        let available_job_count =
            watch_limits.max_jobs.saturating_sub(self.list_running_jobs().count());
        candidates
            .into_iter()
            .filter_map(|(_, number)| self.start_job(number, watch_limits, now))
            .take(available_job_count)
            .collect()
    }

    fn start_job(
        &mut self,
        number: u64,
        watch_limits: &WatchLimits,
        now: Timestamp,
    ) -> Option<Job> {
        let record = self.pull_requests.get_mut(&number)?;
        let cost_limit = watch_limits.get_job_cost_limit(record);
        if !self.rate_limiter.has_quota(now)
            || !self.daily_spend.reserve(cost_limit, watch_limits, now)
        {
            return None;
        }
        self.rate_limiter.charge_requests(REQUESTS_PER_JOB, now);
        self.job_count += 1;
        limits::record_attempt(record, now);
        let job = Job {
            id: self.job_count,
            summary: record.summary.clone(),
            events: record.pending_events.clone(),
            started_at: now,
            cost_limit,
            should_discard: record.should_discard,
            should_continue: record.should_continue,
        };
        Some(record.running_job.insert(job).clone())
    }

    pub fn list_running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.pull_requests.values().filter_map(|record| record.running_job.as_ref())
    }

    /// Records a job's result, and queues any irreversible action for the user's approval.
    pub fn finish_job(&mut self, number: u64, JobResult { outcome, cost }: JobResult) {
        let Some(record) = self.pull_requests.get_mut(&number) else { return };
        let Some(job) = record.running_job.take() else { return };
        self.daily_spend.settle_reservation(&job, cost);
        record.total_cost = record.total_cost.saturating_add(cost);
        match &outcome {
            JobOutcome::Fixed(commit)
                if record.summary.subject_digest == job.summary.subject_digest =>
            {
                self.queue.enqueue(&job.summary, QueuedAction::Push(commit.clone()));
            }
            JobOutcome::Merged { has_branch } => {
                if *has_branch {
                    self.queue.enqueue(&job.summary, QueuedAction::DeleteBranch);
                }
                self.pull_requests.remove(&number);
                return;
            }
            _ => {}
        }
        // A result for an outdated `subject_digest` is void.
        let is_stale = record.summary.subject_digest != job.summary.subject_digest;
        record.record_outcome(&job, if is_stale { JobOutcome::Void } else { outcome });
    }

    /// The pull requests whose detail to fetch now: changed ones first, then the least recently
    /// fetched.
    pub fn list_pending_fetches(&self, now: Timestamp) -> Vec<u64> {
        let stale_records =
            self.pull_requests.values().filter(|record| needs_detail_fetch(record, now));
        stale_records
            .k_smallest_by_key(MAX_DETAIL_FETCHES, |record| record.fetched_at)
            .map(|record| record.summary.number)
            .collect()
    }

    /// Removes `request` from the queue, after it was executed or has expired.
    pub fn record_approval(&mut self, request: &ApprovalRequest, outcome: ApprovalOutcome) {
        self.queue.requests.retain(|queued| queued.id != request.id);
        let Some(record) = self.pull_requests.get_mut(&request.summary.number) else { return };
        match outcome {
            ApprovalOutcome::Expired(ExpiryReason::CiNotPassing | ExpiryReason::NewComment) => {
                record.detail = None;
                record.fetched_at = None;
            }
            ApprovalOutcome::Expired(_) => record.reset_events(),
            _ if request.action == QueuedAction::Merge => {
                record.merge_decided_head = Some(request.summary.head.clone());
            }
            _ => {}
        }
    }

    /// Removes request `id` from the queue. It is not queued again for the same head, unless the
    /// user retries.
    pub fn reject_request(&mut self, id: u64) -> Option<ApprovalRequest> {
        let request = self.queue.get(id)?.clone();
        self.queue.remove_request(request.summary.number);
        match (self.pull_requests.get_mut(&request.summary.number), &request.action) {
            (Some(record), QueuedAction::Push(_)) => {
                record.should_discard = true;
                record.outcome = Some(JobOutcome::Open("you rejected the fixes".into()));
            }
            (Some(record), _) => record.merge_decided_head = Some(request.summary.head.clone()),
            (None, _) => {}
        }
        Some(request)
    }
}
