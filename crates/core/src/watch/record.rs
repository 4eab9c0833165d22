//! The watcher's persistent record of one pull request and its jobs.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use ledger_schema::{CommitId, Digest, UntrustedText};
use serde::{Deserialize, Serialize};

use super::PullRequestDetail;
use super::pull_request::{Event, PullRequestSummary};

#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequestRecord {
    #[serde(rename = "listed")]
    pub summary: PullRequestSummary,
    /// `None` until the detail is fetched for the current head.
    pub detail: Option<PullRequestDetail>,
    /// The time of the last detail fetch, or `None` if the pull request has changed since.
    #[serde(rename = "looked")]
    pub fetched_at: Option<Timestamp>,
    /// The error of the last detail fetch, if it failed.
    #[serde(rename = "unreadable")]
    pub fetch_error: Option<UntrustedText>,
    /// Whether any head of the pull request has had a CI job.
    pub(super) has_ci: bool,
    pub is_merged: bool,
    /// The events that no job has handled yet.
    #[serde(rename = "pending")]
    pub pending_events: Vec<Event>,
    #[serde(rename = "handled")]
    handled_events: Vec<Event>,
    /// The events of recent jobs, each with the job's start time.
    #[serde(rename = "tried")]
    pub recent_attempts: Vec<(Event, Timestamp)>,
    /// The `subject_digest` of each completed job, oldest first.
    #[serde(rename = "asked")]
    pub reviewed_digests: VecDeque<Digest>,
    #[serde(rename = "running")]
    pub running_job: Option<Job>,
    /// The outcome of the last job.
    pub outcome: Option<JobOutcome>,
    /// The number of consecutive failed jobs.
    #[serde(rename = "failures")]
    pub failure_count: usize,
    /// The total cost of all jobs, in millionths of a US dollar.
    #[serde(rename = "spent")]
    pub total_cost: u64,
    /// The head whose merge the user has approved or rejected.
    #[serde(rename = "merge_answered")]
    pub merge_decided_head: Option<CommitId>,
    /// Whether the user has rejected the undelivered fixes.
    #[serde(rename = "discard")]
    pub should_discard: bool,
    /// Whether the user has asked to continue a stopped loop.
    #[serde(rename = "go_on")]
    pub should_continue: bool,
}

/// One run of the loop on one pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    #[serde(rename = "listed")]
    pub summary: PullRequestSummary,
    pub events: Vec<Event>,
    #[serde(rename = "started")]
    pub started_at: Timestamp,
    /// Millionths of a US dollar.
    #[serde(rename = "allowance")]
    pub cost_limit: u64,
    #[serde(rename = "discard")]
    pub should_discard: bool,
    #[serde(rename = "go_on")]
    pub should_continue: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobResult {
    pub outcome: JobOutcome,
    /// Millionths of a US dollar.
    #[serde(rename = "spent")]
    pub cost: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobOutcome {
    /// The head has a valid pass.
    Passed,
    /// This commit, which adds fixes to the head, has a valid pass.
    Fixed(CommitId),
    /// Findings are open, and the author must fix them.
    Open(UntrustedText),
    NeedsHuman(UntrustedText),
    /// The job reached a limit, or one of its dependencies failed.
    Failed(UntrustedText),
    /// The job was interrupted, or the pull request changed while the job ran.
    Void,
    /// The post-merge steps are complete.
    Merged {
        has_branch: bool,
    },
}

impl Job {
    pub fn is_post_merge(&self) -> bool {
        self.events.contains(&Event::Merged)
    }
}

impl PullRequestRecord {
    pub(super) fn new(summary: PullRequestSummary) -> Self {
        let mut record = Self {
            summary,
            detail: None,
            fetched_at: None,
            fetch_error: None,
            has_ci: false,
            is_merged: false,
            pending_events: Vec::new(),
            handled_events: Vec::new(),
            recent_attempts: Vec::new(),
            reviewed_digests: VecDeque::new(),
            running_job: None,
            outcome: None,
            failure_count: 0,
            total_cost: 0,
            merge_decided_head: None,
            should_discard: false,
            should_continue: false,
        };
        record.refresh_pending_events();
        record
    }

    /// Marks every event as pending again, since earlier results are no longer valid.
    pub fn reset_events(&mut self) {
        self.handled_events.clear();
        self.reviewed_digests.clear();
        self.refresh_pending_events();
    }

    /// Handles the user's request to retry, whatever stopped the pull request.
    pub fn retry(&mut self) {
        self.failure_count = 0;
        self.should_continue = true;
        self.merge_decided_head = None;
        self.has_ci = false;
        self.fetched_at = None;
        self.recent_attempts.clear();
        self.reset_events();
    }

    pub(super) fn refresh_pending_events(&mut self) {
        let needs_human = matches!(self.outcome, Some(JobOutcome::NeedsHuman(_)));
        self.handled_events.retain(|event| event.can_recur(&self.summary));
        self.pending_events = if self.is_merged {
            vec![Event::Merged]
        } else {
            let detail_events =
                self.detail.iter().flat_map(|detail| detail.list_events(needs_human));
            [Event::Commit(self.summary.subject_digest.clone())]
                .into_iter()
                .chain(detail_events)
                .collect()
        };
        self.pending_events.retain(|event| !self.handled_events.contains(event));
    }

    pub(super) fn record_outcome(&mut self, job: &Job, outcome: JobOutcome) {
        match outcome {
            JobOutcome::Void => return,
            JobOutcome::Failed(_) => self.failure_count += 1,
            _ => {
                self.failure_count = 0;
                self.handled_events.extend(job.events.iter().cloned());
                if !self.reviewed_digests.contains(&job.summary.subject_digest) {
                    self.reviewed_digests.push_back(job.summary.subject_digest.clone());
                }
                self.reviewed_digests
                    .drain(..self.reviewed_digests.len().saturating_sub(MAX_REVIEWED_DIGESTS));
                self.should_discard &= !job.should_discard;
                self.should_continue &= !job.should_continue;
            }
        }
        self.outcome = Some(outcome);
        self.refresh_pending_events();
    }
}

/// The maximum length of `PullRequestRecord::reviewed_digests`.
const MAX_REVIEWED_DIGESTS: usize = 16;

const DORMANT_AFTER: SignedDuration = SignedDuration::from_hours(14 * 24);

pub(crate) fn is_dormant(record: &PullRequestRecord, now: Timestamp) -> bool {
    now.duration_since(record.summary.updated_at) > DORMANT_AFTER
}
