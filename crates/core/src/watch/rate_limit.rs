//! Polling intervals, backoff and the request quota for the forge's API.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::pull_request::{Ci, Mergeability, WatchMode};
use super::record::{PullRequestRecord, is_dormant};

/// The interval between polls of the list of open pull requests.
pub const POLL_INTERVAL: SignedDuration = SignedDuration::from_secs(30);
/// The polling interval for pull requests that only await the user's review.
const OTHERS_POLL_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// Details are refetched at this interval, since the list shows neither a rerun CI job nor a
/// conflict caused by the base.
const DETAIL_REFRESH_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
const MAX_BACKOFF: SignedDuration = SignedDuration::from_mins(15);
/// Keeps a poll far below GitHub's limit of 900 requests per minute.
pub(super) const MAX_DETAIL_FETCHES: usize = 25;

/// The time in which the quota regains one request. Together with `BURST_WINDOW`, this keeps any
/// hour under a fifth of GitHub's 5,000 requests, which the user's other tools share.
const REFILL_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
const BURST_WINDOW: SignedDuration = SignedDuration::from_mins(12);
/// The estimated maximum number of requests per job. A job's process does not report its count.
pub(super) const REQUESTS_PER_JOB: u32 = 15;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateLimiter {
    #[serde(rename = "others_listed")]
    others_polled_at: Option<Timestamp>,
    #[serde(rename = "quiet_until")]
    backoff_until: Option<Timestamp>,
    /// The number of consecutive polls in which the forge returned an error.
    #[serde(rename = "setbacks")]
    failure_count: u32,
    /// The time at which the quota will have regained all requests made so far.
    #[serde(rename = "earned_by")]
    refilled_at: Option<Timestamp>,
}

impl RateLimiter {
    /// The end of the current backoff, if it is later than `now`.
    pub fn get_backoff_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.backoff_until.filter(|until| *until > now)
    }

    /// Backs off for the forge's `retry_after`, or else for twice the previous delay.
    pub fn back_off(&mut self, retry_after: Option<SignedDuration>, now: Timestamp) {
        let exponential_delay =
            POLL_INTERVAL.saturating_mul(2_i32.saturating_pow(self.failure_count));
        self.backoff_until =
            now.checked_add(retry_after.unwrap_or(exponential_delay.min(MAX_BACKOFF))).ok();
        self.failure_count = self.failure_count.saturating_add(1);
    }

    /// Whether the watcher's share of the quota allows requests other than the list.
    pub fn has_quota(&self, now: Timestamp) -> bool {
        self.refilled_at.is_none_or(|time| time.duration_since(now) < BURST_WINDOW)
    }

    pub fn charge_requests(&mut self, request_count: u32, now: Timestamp) {
        if request_count > 0 {
            let refill_start = self.refilled_at.map_or(now, |time| time.max(now));
            self.refilled_at =
                refill_start.checked_add(REFILL_INTERVAL.unsigned_abs() * request_count).ok();
        }
    }

    /// Records a successful poll. Returns whether this poll also updates other users' pull
    /// requests.
    pub(super) fn record_poll(&mut self, now: Timestamp) -> bool {
        self.failure_count = 0;
        let includes_others = has_elapsed(OTHERS_POLL_INTERVAL, self.others_polled_at, now);
        if includes_others {
            self.others_polled_at = Some(now);
        }
        includes_others
    }
}

pub(super) fn needs_detail_fetch(record: &PullRequestRecord, now: Timestamp) -> bool {
    let summary = &record.summary;
    let is_in_progress = record.detail.as_ref().is_some_and(|detail| {
        detail.ci == Ci::Running || detail.mergeability == Mergeability::Unknown
    });
    summary.mode == WatchMode::Fix
        && !(record.is_merged || summary.is_draft || is_dormant(record, now))
        && has_elapsed(
            if is_in_progress { POLL_INTERVAL } else { DETAIL_REFRESH_INTERVAL },
            record.fetched_at,
            now,
        )
}

fn has_elapsed(interval: SignedDuration, since: Option<Timestamp>, now: Timestamp) -> bool {
    // `abs` prevents a clock that was set back from delaying every fetch until it catches up.
    since.is_none_or(|since| now.duration_since(since).abs() >= interval)
}
