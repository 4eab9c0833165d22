//! The watcher's cost limits and retry delays.

use std::mem::discriminant;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::pull_request::{Event, WatchMode};
use super::record::{Job, PullRequestRecord};

/// How long an event is ignored after a job was started for it.
pub const SAME_EVENT_COOLDOWN: SignedDuration = SignedDuration::from_mins(5);
/// How long other events of the same kind are ignored, on the same pull request.
pub const SAME_KIND_COOLDOWN: SignedDuration = SignedDuration::from_secs(45);
/// The number of consecutive job failures after which a pull request requires user action.
pub const MAX_FAILURES: usize = 3;
const SECONDS_PER_DAY: i64 = 86_400;

/// The cost limits, in millionths of a US dollar, and the maximum number of parallel jobs.
#[derive(Clone, Copy, Debug)]
pub struct WatchLimits {
    pub max_action_cost: u64,
    pub max_pull_request_cost: u64,
    pub max_daily_cost: u64,
    pub max_jobs: usize,
}

impl WatchLimits {
    /// The cost limit for the next job of `record`. Zero after a merge, when no model is called.
    pub fn get_job_cost_limit(&self, record: &PullRequestRecord) -> u64 {
        let remaining = if record.is_merged {
            0
        } else {
            self.max_pull_request_cost.saturating_sub(record.total_cost)
        };
        remaining.min(self.max_action_cost).min(self.max_daily_cost)
    }
}

/// The amount spent or reserved by the jobs that started on one UTC day.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DailySpend {
    day: i64,
    committed: u64,
}

impl DailySpend {
    pub fn get_committed(&self, now: Timestamp) -> u64 {
        if to_epoch_day(now) > self.day { 0 } else { self.committed }
    }

    pub fn can_reserve(&self, amount: u64, limits: &WatchLimits, now: Timestamp) -> bool {
        amount <= limits.max_daily_cost.saturating_sub(self.get_committed(now))
    }

    /// Reserves all of `amount`, so that parallel jobs cannot exceed the daily limit together.
    /// Returns whether the reservation succeeded.
    pub(super) fn reserve(&mut self, amount: u64, limits: &WatchLimits, now: Timestamp) -> bool {
        let is_affordable = self.can_reserve(amount, limits, now);
        if is_affordable {
            self.committed = self.get_committed(now) + amount;
            self.day = self.day.max(to_epoch_day(now));
        }
        is_affordable
    }

    pub(super) fn settle_reservation(&mut self, job: &Job, cost: u64) {
        if to_epoch_day(job.started_at) == self.day {
            self.committed = self.committed.saturating_sub(job.cost_limit).saturating_add(cost);
        }
    }
}

fn to_epoch_day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(SECONDS_PER_DAY)
}

/// Whether `record` has no running job, has any required detail, and has an event that is not
/// throttled.
pub fn can_start_job(record: &PullRequestRecord, now: Timestamp) -> bool {
    let is_throttled = |event: &Event| {
        record.recent_attempts.iter().any(|(attempted, attempted_at)| {
            let delay = if attempted == event { SAME_EVENT_COOLDOWN } else { SAME_KIND_COOLDOWN };
            discriminant(attempted) == discriminant(event)
                && now.duration_since(*attempted_at) < delay
        })
    };
    let has_required_detail =
        record.summary.mode != WatchMode::Fix || record.is_merged || record.fetched_at.is_some();
    record.running_job.is_none()
        && has_required_detail
        && !record.pending_events.iter().all(is_throttled)
}

pub fn record_attempt(record: &mut PullRequestRecord, now: Timestamp) {
    record
        .recent_attempts
        .retain(|(_, attempted_at)| now.duration_since(*attempted_at) < SAME_EVENT_COOLDOWN);
    record.recent_attempts.extend(record.pending_events.iter().map(|event| (event.clone(), now)));
}

/// Whether the pull request has returned to a `subject_digest` that was already reviewed.
pub fn is_already_reviewed(record: &PullRequestRecord) -> bool {
    let is_reviewed = |event: &Event| matches!(event, Event::Commit(digest) if record.reviewed_digests.contains(digest));
    record.pending_events.iter().any(is_reviewed)
}
