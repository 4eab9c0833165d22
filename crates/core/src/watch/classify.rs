//! Classifies a pull request's state, with the reason for that state.

use jiff::Timestamp;
use ledger_schema::UntrustedText;
use serde::Serialize;
use strum::Display;

use super::limits::{self, DailySpend, MAX_FAILURES, WatchLimits};
use super::pull_request::{Ci, Mergeability, WatchMode};
use super::queue::Queue;
use super::record::{JobOutcome, PullRequestRecord, is_dormant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PullRequestState {
    /// Requires user action.
    Blocked,
    /// Has a pass, and nothing prevents a merge.
    Ready,
    /// Has a running job or pending events.
    #[serde(rename = "hot")]
    #[strum(serialize = "hot")]
    Active,
    /// Waits for an external event.
    Waiting,
    /// Not updated for two weeks.
    Dormant,
}

/// The reason for a pull request's [`PullRequestState`].
#[derive(Debug, PartialEq, Eq)]
pub enum StateReason<'a> {
    JobRunning,
    HasEvents,
    Passed,
    Inactive,
    Draft,
    AwaitsApproval,
    AwaitsAuthor(&'a UntrustedText),
    AwaitsCi,
    AwaitsForge,
    DailyLimitReached,
    Fork,
    FetchFailed(&'a UntrustedText),
    TooManyFailures(&'a UntrustedText),
    CostLimitReached,
    AlreadyReviewed,
    NeedsHuman(&'a UntrustedText),
    CiStillFailing,
    UnresolvedConflict,
}

impl StateReason<'_> {
    pub fn state(&self) -> PullRequestState {
        match self {
            Self::JobRunning | Self::HasEvents => PullRequestState::Active,
            Self::Passed => PullRequestState::Ready,
            Self::Inactive => PullRequestState::Dormant,
            Self::Draft
            | Self::AwaitsApproval
            | Self::AwaitsAuthor(_)
            | Self::AwaitsCi
            | Self::AwaitsForge
            | Self::DailyLimitReached => PullRequestState::Waiting,
            Self::Fork
            | Self::FetchFailed(_)
            | Self::TooManyFailures(_)
            | Self::CostLimitReached
            | Self::AlreadyReviewed
            | Self::NeedsHuman(_)
            | Self::CiStillFailing
            | Self::UnresolvedConflict => PullRequestState::Blocked,
        }
    }
}

pub fn classify_pull_request<'a>(
    queue: &Queue,
    daily_spend: &DailySpend,
    record: &'a PullRequestRecord,
    watch_limits: &WatchLimits,
    now: Timestamp,
) -> StateReason<'a> {
    let summary = &record.summary;
    match &record.outcome {
        _ if record.running_job.is_some() => StateReason::JobRunning,
        Some(JobOutcome::Failed(reason)) if record.failure_count >= MAX_FAILURES => {
            StateReason::TooManyFailures(reason)
        }
        _ if record.is_merged => StateReason::HasEvents,
        _ if is_dormant(record, now) => StateReason::Inactive,
        _ if summary.mode == WatchMode::Skip => StateReason::Fork,
        _ if summary.is_draft => StateReason::Draft,
        _ if let Some(reason) = &record.fetch_error => StateReason::FetchFailed(reason),
        _ if queue.has_push(summary.number) => StateReason::AwaitsApproval,
        _ if !record.pending_events.is_empty() => {
            classify_pending(daily_spend, record, watch_limits, now)
        }
        Some(JobOutcome::Passed) => classify_passed(record),
        Some(JobOutcome::Open(reason)) => StateReason::AwaitsAuthor(reason),
        Some(JobOutcome::NeedsHuman(reason) | JobOutcome::Failed(reason)) => {
            StateReason::NeedsHuman(reason)
        }
        _ => StateReason::AwaitsForge,
    }
}

fn classify_pending(
    daily_spend: &DailySpend,
    record: &PullRequestRecord,
    watch_limits: &WatchLimits,
    now: Timestamp,
) -> StateReason<'static> {
    match watch_limits.get_job_cost_limit(record) {
        0 => StateReason::CostLimitReached,
        _ if limits::is_already_reviewed(record) => StateReason::AlreadyReviewed,
        cost_limit if daily_spend.can_reserve(cost_limit, watch_limits, now) => {
            StateReason::HasEvents
        }
        _ => StateReason::DailyLimitReached,
    }
}

fn classify_passed(record: &PullRequestRecord) -> StateReason<'static> {
    match record.detail.as_ref().map(|detail| (&detail.ci, detail.mergeability)) {
        _ if record.summary.mode != WatchMode::Fix => StateReason::Passed,
        Some((_, Mergeability::Conflicts)) => StateReason::UnresolvedConflict,
        Some((Ci::Failed(_), _)) => StateReason::CiStillFailing,
        Some((Ci::Running, _)) => StateReason::AwaitsCi,
        Some((Ci::Passed, Mergeability::Mergeable)) => StateReason::Passed,
        _ => StateReason::AwaitsForge,
    }
}
