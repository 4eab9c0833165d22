//! The status table of `review watch`, and the queue's approval requests.

use std::path::PathBuf;

use comfy_table::Color;
use itertools::Itertools;
use jiff::Timestamp;
use review_core::text;
use review_core::watch::queue::{ApprovalRequest, QueuedAction};
use review_core::watch::{
    Event, JobOutcome, PullRequestRecord, PullRequestState, StateReason, WatchLimits, WatchState,
    classify_pull_request,
};
use serde_json::{Value, json};

use super::terminal::{BOLD, PLAIN, TerminalBuffer, WARNING};
use super::{format, summary};

const MAX_TITLE_BYTES: usize = 40;
const MAX_REASON_BYTES: usize = 200;

pub struct WatchStatusTable<'a> {
    pub state: &'a WatchState,
    pub limits: &'a WatchLimits,
    pub now: Timestamp,
    /// Maps a pull request number to the log file of its latest job.
    pub get_log_path: &'a dyn Fn(u64) -> PathBuf,
}

impl WatchStatusTable<'_> {
    pub fn render_text(&self) -> TerminalBuffer {
        let mut buffer = TerminalBuffer::default();
        let rows = self.list_rows().map(|(state, reason, record)| {
            let color = match state {
                PullRequestState::Blocked => Some(Color::Red),
                PullRequestState::Ready => Some(Color::Green),
                PullRequestState::Active => Some(Color::Yellow),
                PullRequestState::Waiting | PullRequestState::Dormant => None,
            };
            [
                (record.summary.number.to_string(), None),
                (state.to_string(), color),
                (text::truncate_end(record.summary.title.verbatim(), MAX_TITLE_BYTES).into(), None),
                (record.summary.head.short().into(), None),
                (format::format_micro_usd(record.total_cost), None),
                (reason, None),
            ]
        });
        if self.state.pull_requests.is_empty() {
            let is_known = self.state.rate_limiter.get_backoff_end(self.now).is_none();
            buffer.line(
                PLAIN,
                if is_known {
                    "No open pull request is yours, or awaits your review."
                } else {
                    "No pull request is known."
                },
            );
        } else {
            buffer.table(["PR", "State", "Title", "Head", "Spent", "Reason"], rows);
        }
        let [today, daily_limit] =
            [self.state.daily_spend.get_committed(self.now), self.limits.max_daily_cost]
                .map(format::format_micro_usd);
        buffer.field("Today", format!("{today} of {daily_limit}, spent or reserved"));
        if let Some(until) = self.state.rate_limiter.get_backoff_end(self.now) {
            buffer.span(WARNING, "Note: ").line(
                PLAIN,
                format!(
                    "A forge request failed or was rate-limited; polling is paused until {until:.0}"
                ),
            );
        }
        for request in &self.state.queue.requests {
            buffer.field(&format!("Queue {}", request.id), describe_action(request));
        }
        if !self.state.queue.requests.is_empty() {
            buffer.span(BOLD, "Next: ").line(PLAIN, "review queue");
        }
        buffer
    }

    pub fn to_json(&self) -> Value {
        let pull_requests = self.list_rows().map(
            |(state, reason, PullRequestRecord { summary, total_cost: spent, .. })| {
                json!({
                    "number": summary.number, "title": summary.title, "head": summary.head,
                    "class": state, "reason": reason, "micro_usd": spent,
                })
            },
        );
        json!({
            "pulls": pull_requests.collect::<Value>(),
            "queue": self.state.queue.requests.iter().map(serialize_request).collect::<Value>(),
            "micro_usd_today": self.state.daily_spend.get_committed(self.now),
            "quiet_until": self.state.rate_limiter.get_backoff_end(self.now),
        })
    }

    /// Pull requests that need a human come first.
    fn list_rows(&self) -> impl Iterator<Item = (PullRequestState, String, &PullRequestRecord)> {
        let rows = self.state.pull_requests.values().map(|record| {
            let reason = classify_pull_request(
                &self.state.queue,
                &self.state.daily_spend,
                record,
                self.limits,
                self.now,
            );
            (reason.state(), self.describe_reason(&reason, record), record)
        });
        rows.sorted_by_key(|(state, ..)| *state)
    }

    fn describe_reason(&self, reason: &StateReason<'_>, record: &PullRequestRecord) -> String {
        let number = record.summary.number;
        let truncate = |message: &ledger_schema::UntrustedText| {
            text::truncate_end(format::get_first_line(message.verbatim()), MAX_REASON_BYTES)
                .into_owned()
        };
        let format_events = || record.pending_events.iter().map(Event::label).unique().join(", ");
        let log_path = || summary::format_path(&(self.get_log_path)(number));
        let retry_command = format!("`review watch --retry {number}`");
        match reason {
            StateReason::JobRunning => {
                format!("processing {}; see {}", format_events(), log_path())
            }
            StateReason::HasEvents if let Some(JobOutcome::Failed(message)) = &record.outcome => {
                format!("will retry {}: {}", format_events(), truncate(message))
            }
            StateReason::HasEvents => format!("next: {}", format_events()),
            StateReason::Passed => "the head commit has a pass".into(),
            StateReason::Inactive => "inactive for two weeks".into(),
            StateReason::Draft => "the pull request is a draft".into(),
            StateReason::AwaitsApproval => "the fixes have a pass, and await your approval".into(),
            StateReason::AwaitsAuthor(message) | StateReason::FetchFailed(message) => {
                truncate(message)
            }
            StateReason::AwaitsCi => "the review passed, but CI has not passed yet".into(),
            StateReason::AwaitsForge => {
                "the forge does not report the pull request as mergeable yet".into()
            }
            StateReason::DailyLimitReached => {
                "today's cost limit is reached (`max_daily_cost`)".into()
            }
            StateReason::Fork => {
                format!(
                    "a fork's code is never run automatically; run `review certify --pr {number}`"
                )
            }
            StateReason::TooManyFailures(message) => {
                format!(
                    "three failures in a row: {}; see {}, then {retry_command}",
                    truncate(message),
                    log_path()
                )
            }
            StateReason::CostLimitReached => {
                "the pull request's cost limit is reached (`max_pull_cost`)".into()
            }
            StateReason::AlreadyReviewed => {
                format!(
                    "the head commit and description match an earlier review; run {retry_command} to review again"
                )
            }
            StateReason::NeedsHuman(message) => {
                format!("{}; see {}", truncate(message), log_path())
            }
            StateReason::CiStillFailing => "CI is failing, and no fix is left to make".into(),
            StateReason::UnresolvedConflict => {
                "the forge reports a merge conflict that was not resolved locally".into()
            }
        }
    }
}

pub fn describe_action(
    ApprovalRequest { action, summary: pull_request, .. }: &ApprovalRequest,
) -> String {
    let (number, head, branch) =
        (pull_request.number, pull_request.head.short(), &pull_request.branch);
    match action {
        QueuedAction::Push(commit) => {
            format!("push {head}..{} to {branch}, for pull request {number}", commit.short())
        }
        QueuedAction::Merge => {
            format!("merge pull request {number} at {head} into {}", pull_request.base_branch)
        }
        QueuedAction::DeleteBranch => {
            format!("delete {branch} at {head}, since pull request {number} is merged")
        }
    }
}

pub fn serialize_request(
    ApprovalRequest { id, action, summary: pull_request }: &ApprovalRequest,
) -> Value {
    let (action, commit) = match action {
        QueuedAction::Push(commit) => ("push", Some(commit)),
        QueuedAction::Merge => ("merge", None),
        QueuedAction::DeleteBranch => ("delete_branch", None),
    };
    json!({
        "id": id, "action": action, "pull": pull_request.number, "branch": pull_request.branch,
        "head": pull_request.head, "commit": commit,
    })
}
