//! Boundary cases of each watch limit, which the multi-day simulation rarely reaches.

use jiff::{SignedDuration, Timestamp};
use ledger_schema::{CommitId, Digest};

use super::queue::{
    ApprovalOutcome, ApprovalRequest, ExpiryReason, PullRequestChange, QueuedAction, RemoteState,
};
use super::*;

const LIMITS: WatchLimits = WatchLimits {
    max_action_cost: 10,
    max_pull_request_cost: 100,
    max_daily_cost: 20,
    max_jobs: 4,
};
const SECONDS_PER_DAY: i64 = 86_400;

/// The watch state for pull request 1, with a fake clock.
#[derive(Clone)]
struct Watcher {
    state: WatchState,
    now: Timestamp,
}

fn make_commit(number: u8) -> CommitId {
    format!("{number:040}").parse().unwrap()
}

fn make_summary(head: u8) -> PullRequestSummary {
    PullRequestSummary {
        number: 1,
        title: "".into(),
        mode: WatchMode::Fix,
        head: make_commit(head),
        branch: "feature".into(),
        base_branch: "main".into(),
        subject_digest: Digest::from_value(&head),
        is_draft: false,
        updated_at: Timestamp::UNIX_EPOCH,
    }
}

fn make_failure() -> JobOutcome {
    JobOutcome::Failed("".into())
}

impl Watcher {
    fn from_summary(summary: PullRequestSummary) -> Self {
        Self { state: WatchState::default(), now: Timestamp::UNIX_EPOCH }.poll_summary(summary)
    }

    /// The pull request's detail has been fetched, and its CI has passed.
    fn new() -> Self {
        Self::from_summary(make_summary(1)).fetch_detail(Ci::Passed, Mergeability::Mergeable)
    }

    fn with_pass() -> Self {
        Self::new().run_job(JobOutcome::Passed)
    }

    fn with_queued_push() -> Self {
        Self::new().run_job(JobOutcome::Fixed(make_commit(2)))
    }

    fn with_other_author() -> Self {
        Self::from_summary(PullRequestSummary { mode: WatchMode::Certify, ..make_summary(1) })
    }

    fn with_draft() -> Self {
        Self::from_summary(PullRequestSummary { is_draft: true, ..make_summary(1) })
    }

    fn update_state(mut self, update: impl FnOnce(&mut WatchState, Timestamp)) -> Self {
        update(&mut self.state, self.now);
        self
    }

    fn poll_summary(self, summary: PullRequestSummary) -> Self {
        self.update_state(|state, now| {
            assert_eq!(state.update_pull_requests(vec![summary], now), [0; 0]);
        })
    }

    fn fetch_detail(self, ci: Ci, mergeability: Mergeability) -> Self {
        let head = self.record().summary.head.clone();
        let detail = PullRequestDetail { head, ci, mergeability, comments: Vec::new() };
        self.update_state(|state, now| state.record_detail(1, detail, now))
    }

    fn push_head(self, head: u8) -> Self {
        self.poll_summary(make_summary(head)).fetch_detail(Ci::Passed, Mergeability::Mergeable)
    }

    fn advance_clock(self, seconds: i64) -> Self {
        Self { now: self.now + SignedDuration::from_secs(seconds), ..self }
    }

    #[track_caller]
    fn start_job(self) -> Self {
        self.update_state(|state, now| assert_eq!(state.schedule_jobs(&LIMITS, now).len(), 1))
    }

    fn finish_job(self, outcome: JobOutcome, cost: u64) -> Self {
        self.update_state(|state, _| state.finish_job(1, JobResult { outcome, cost }))
    }

    #[track_caller]
    fn run_job(self, outcome: JobOutcome) -> Self {
        self.start_job().finish_job(outcome, 0)
    }

    fn charge_requests(self, request_count: u32) -> Self {
        self.update_state(|state, now| state.rate_limiter.charge_requests(request_count, now))
    }

    fn back_off(self) -> Self {
        self.update_state(|state, now| state.rate_limiter.back_off(None, now))
    }

    fn request_retry(self) -> Self {
        self.update_state(|state, _| state.pull_requests.get_mut(&1).unwrap().retry())
    }

    fn close_pull_request(self, was_merged: bool) -> Self {
        self.update_state(|state, _| state.remove_pull_request(1, was_merged))
    }

    fn record_approval(self, request: &ApprovalRequest, outcome: ApprovalOutcome) -> Self {
        self.update_state(|state, _| state.record_approval(request, outcome))
    }

    fn would_start_job(mut self) -> bool {
        !self.state.schedule_jobs(&LIMITS, self.now).is_empty()
    }

    /// The approval request that is queued after the next poll.
    fn into_queued_request(mut self) -> Option<ApprovalRequest> {
        self.state.schedule_jobs(&LIMITS, self.now);
        self.state.queue.find_by_pull_request(1).cloned()
    }

    fn record(&self) -> &PullRequestRecord {
        &self.state.pull_requests[&1]
    }

    fn get_reason(&self) -> StateReason<'_> {
        classify_pull_request(
            &self.state.queue,
            &self.state.daily_spend,
            self.record(),
            &LIMITS,
            self.now,
        )
    }

    fn get_backoff_end(&self) -> Option<i64> {
        self.state.rate_limiter.get_backoff_end(self.now).map(Timestamp::as_second)
    }

    fn needs_detail(&self) -> bool {
        self.state.list_pending_fetches(self.now) == [1]
    }
}

/// The seconds until the next detail fetch, or `None` if there is none within five minutes.
fn measure_fetch_delay(watcher: &Watcher) -> Option<i64> {
    (0..=300).find(|&seconds| watcher.clone().advance_clock(seconds).needs_detail())
}

/// A watcher that has completed one job for each of the heads 1 to 29.
fn run_many_jobs() -> Watcher {
    (2..30).fold(Watcher::with_pass(), |watcher, head| {
        watcher.advance_clock(300).push_head(head).run_job(JobOutcome::Passed)
    })
}

fn evaluate_action(
    action: QueuedAction,
    change: PullRequestChange,
    branch_tip: Option<u8>,
) -> ApprovalOutcome {
    let remote = RemoteState {
        pull_request_change: change,
        branch_tip: branch_tip.map(make_commit),
        has_pass: true,
        is_ci_passing: true,
        has_all_comments: true,
    };
    ApprovalRequest { id: 1, action, summary: make_summary(1) }.evaluate(&remote)
}

#[test]
fn classify_in_each_state_returns_its_reason() {
    let failed_ci = Ci::Failed(vec!["test".into()]);
    let push_after_spending =
        |cost| Watcher::new().start_job().finish_job(JobOutcome::Passed, cost).push_head(2);
    let second_pass =
        Watcher::with_pass().advance_clock(60).push_head(2).run_job(JobOutcome::Passed);
    let cases = [
        (Watcher::new().start_job(), StateReason::JobRunning),
        (Watcher::new().advance_clock(14 * SECONDS_PER_DAY), StateReason::HasEvents),
        (Watcher::new().advance_clock(14 * SECONDS_PER_DAY + 1), StateReason::Inactive),
        (Watcher::with_draft(), StateReason::Draft),
        (Watcher::with_other_author().run_job(JobOutcome::Passed), StateReason::Passed),
        (
            Watcher::with_pass().fetch_detail(failed_ci, Mergeability::Mergeable),
            StateReason::HasEvents,
        ),
        (second_pass.push_head(1), StateReason::AlreadyReviewed),
        (push_after_spending(10), StateReason::HasEvents),
        (push_after_spending(11), StateReason::DailyLimitReached),
        (push_after_spending(11).advance_clock(SECONDS_PER_DAY), StateReason::HasEvents),
    ];
    for (index, (watcher, expected)) in cases.iter().enumerate() {
        assert_eq!(watcher.get_reason(), *expected, "case {index}");
    }
}

#[test]
fn record_needing_human_with_running_ci_has_no_pending_events() {
    let watcher = Watcher::from_summary(make_summary(1))
        .fetch_detail(Ci::Running, Mergeability::Mergeable)
        .run_job(JobOutcome::NeedsHuman("".into()));
    assert_eq!(watcher.record().pending_events, []);
}

#[test]
fn schedule_jobs_with_same_event_waits_five_minutes() {
    let starts_after =
        |seconds| Watcher::new().run_job(make_failure()).advance_clock(seconds).would_start_job();
    assert_eq!([299, 300].map(starts_after), [false, true]);
}

#[test]
fn schedule_jobs_with_event_of_same_kind_waits_45_seconds() {
    let starts_after =
        |seconds| Watcher::with_pass().push_head(2).advance_clock(seconds).would_start_job();
    assert_eq!([44, 45].map(starts_after), [false, true]);
}

#[test]
fn schedule_jobs_after_five_minutes_drops_old_attempts() {
    let watcher = Watcher::new().run_job(make_failure()).advance_clock(300).start_job();
    assert_eq!(watcher.record().recent_attempts.len(), 1);
}

#[test]
fn schedule_jobs_with_running_job_starts_nothing() {
    assert!(!Watcher::new().start_job().advance_clock(300).would_start_job());
}

#[test]
fn schedule_jobs_before_detail_fetch_starts_nothing() {
    assert!(!Watcher::from_summary(make_summary(1)).would_start_job());
}

#[test]
fn schedule_jobs_over_many_heads_assigns_sequential_ids() {
    let watcher = run_many_jobs().advance_clock(300).push_head(30).start_job();
    assert_eq!(watcher.record().running_job.as_ref().unwrap().id, 30);
}

#[test]
fn schedule_jobs_with_two_candidates_starts_least_recently_attempted() {
    let other = PullRequestSummary { number: 2, mode: WatchMode::Certify, ..make_summary(1) };
    let mut watcher = Watcher::new().run_job(make_failure()).advance_clock(300);
    watcher.state.update_pull_requests(vec![make_summary(1), other], watcher.now);
    let jobs = watcher.state.schedule_jobs(&WatchLimits { max_jobs: 1, ..LIMITS }, watcher.now);
    assert_eq!(jobs[0].summary.number, 2);
}

#[test]
fn schedule_jobs_with_exhausted_quota_starts_nothing() {
    let starts_after =
        |request_count| Watcher::new().charge_requests(request_count).would_start_job();
    assert_eq!([143, 144].map(starts_after), [true, false]);
}

#[test]
fn schedule_jobs_for_started_job_charges_quota() {
    let watcher = Watcher::new().charge_requests(130).start_job();
    assert!(!watcher.state.rate_limiter.has_quota(watcher.now));
}

#[test]
fn schedule_jobs_for_other_author_queues_no_merge() {
    assert_eq!(
        Watcher::with_other_author().run_job(JobOutcome::Passed).into_queued_request(),
        None
    );
}

#[test]
fn retry_after_pass_refetches_detail() {
    assert!(Watcher::with_pass().request_retry().needs_detail());
}

#[test]
fn retry_without_ci_passes_and_clears_continue_flag() {
    let watcher = Watcher::with_pass()
        .request_retry()
        .fetch_detail(Ci::Absent, Mergeability::Mergeable)
        .run_job(JobOutcome::Passed);
    assert_eq!(watcher.get_reason(), StateReason::Passed);
    assert!(!watcher.record().should_continue);
}

#[test]
fn invalidate_passes_with_any_outcome_reopens_only_passed_records() {
    let is_reopened = |watcher: Watcher| {
        watcher.update_state(|state, _| state.invalidate_passes()).get_reason()
            == StateReason::HasEvents
    };
    assert!(is_reopened(Watcher::with_pass()));
    assert!(!is_reopened(Watcher::new().run_job(JobOutcome::Open("".into()))));
}

#[test]
fn finish_job_with_pass_resets_failure_count() {
    let watcher =
        Watcher::new().run_job(make_failure()).advance_clock(300).run_job(JobOutcome::Passed);
    assert_eq!(watcher.record().failure_count, 0);
}

#[test]
fn finish_job_after_head_changed_records_no_outcome() {
    let watcher = Watcher::new().start_job().push_head(2).finish_job(JobOutcome::Passed, 0);
    assert_eq!(watcher.record().outcome, None);
}

#[test]
fn finish_job_over_many_heads_caps_reviewed_digests() {
    assert_eq!(run_many_jobs().record().reviewed_digests.len(), 16);
}

#[test]
fn update_pull_requests_with_new_head_drops_detail() {
    let watcher = Watcher::with_pass().poll_summary(make_summary(2));
    assert_eq!(watcher.record().detail, None);
    assert_eq!(watcher.get_reason(), StateReason::HasEvents);
}

#[test]
fn update_pull_requests_for_other_author_applies_once_per_minute() {
    let is_updated_after = |watcher: Watcher, seconds| {
        let summary = PullRequestSummary { mode: watcher.record().summary.mode, ..make_summary(2) };
        watcher.advance_clock(seconds).poll_summary(summary).record().summary.head == make_commit(2)
    };
    assert!(!is_updated_after(Watcher::with_other_author(), 59));
    assert!(is_updated_after(Watcher::with_other_author(), 60));
    assert!(is_updated_after(Watcher::new(), 0));
}

#[test]
fn update_pull_requests_with_empty_list_returns_only_idle_records() {
    let poll_empty_list =
        |mut watcher: Watcher| watcher.state.update_pull_requests(Vec::new(), watcher.now);
    assert_eq!(poll_empty_list(Watcher::with_pass()), [1]);
    assert_eq!(poll_empty_list(Watcher::new().start_job()), [0; 0]);
}

#[test]
fn update_pull_requests_with_unsorted_list_returns_no_listed_record() {
    let newest_first = (1..=3).rev().map(|number| PullRequestSummary { number, ..make_summary(1) });
    let mut watcher = Watcher::with_pass();
    assert_eq!(watcher.state.update_pull_requests(newest_first.collect(), watcher.now), [0; 0]);
}

#[test]
fn update_pull_requests_with_queued_request_expires_it_only_if_digest_changed() {
    let is_queued_after =
        |summary| Watcher::with_queued_push().poll_summary(summary).into_queued_request().is_some();
    assert!(is_queued_after(PullRequestSummary { updated_at: Timestamp::MAX, ..make_summary(1) }));
    assert!(!is_queued_after(make_summary(3)));
}

#[test]
fn record_detail_for_old_head_is_ignored() {
    let stale_detail = Watcher::with_pass().record().detail.clone().unwrap();
    let watcher = Watcher::with_pass()
        .poll_summary(make_summary(2))
        .update_state(|state, now| state.record_detail(1, stale_detail, now));
    assert_eq!(watcher.record().detail, None);
}

#[test]
fn detail_fetch_with_final_results_waits_five_minutes() {
    assert_eq!(measure_fetch_delay(&Watcher::new().poll_summary(make_summary(1))), Some(300));
}

#[test]
fn detail_fetch_with_results_in_progress_waits_30_seconds() {
    let running_ci = Watcher::new().fetch_detail(Ci::Running, Mergeability::Mergeable);
    let unknown_mergeability = Watcher::new().fetch_detail(Ci::Passed, Mergeability::Unknown);
    assert_eq!(measure_fetch_delay(&running_ci), Some(30));
    assert_eq!(measure_fetch_delay(&unknown_mergeability), Some(30));
}

#[test]
fn detail_fetch_for_other_author_or_draft_or_dormant_is_skipped() {
    let dormant = Watcher::new().advance_clock(15 * SECONDS_PER_DAY);
    let watchers = [Watcher::with_other_author(), Watcher::with_draft(), dormant];
    assert_eq!(watchers.each_ref().map(measure_fetch_delay), [None; 3]);
}

#[test]
fn back_off_after_second_error_doubles_delay() {
    let watcher = Watcher::new().back_off().back_off();
    assert_eq!(watcher.get_backoff_end(), Some(60));
    assert_eq!(watcher.advance_clock(60).get_backoff_end(), None);
}

#[test]
fn back_off_after_successful_poll_resets_delay() {
    let watcher = Watcher::new().back_off().back_off().poll_summary(make_summary(1));
    assert_eq!(watcher.back_off().get_backoff_end(), Some(30));
}

#[test]
fn charge_requests_with_zero_count_changes_nothing() {
    assert_eq!(Watcher::new().charge_requests(0).state, Watcher::new().state);
}

#[test]
fn daily_spend_until_job_ends_reserves_its_cost_limit() {
    let get_committed = |watcher: &Watcher| watcher.state.daily_spend.get_committed(watcher.now);
    let watcher = Watcher::new().advance_clock(SECONDS_PER_DAY).start_job();
    assert_eq!(get_committed(&watcher), 10);
    assert_eq!(get_committed(&watcher.finish_job(JobOutcome::Passed, 3)), 3);
}

#[test]
fn remove_pull_request_when_unmerged_drops_record_and_request() {
    let state = Watcher::with_queued_push().close_pull_request(false).state;
    assert!(state.pull_requests.is_empty());
    assert_eq!(state.queue.requests, []);
}

#[test]
fn remove_pull_request_when_merged_for_other_author_drops_record() {
    assert!(Watcher::with_other_author().close_pull_request(true).state.pull_requests.is_empty());
}

#[test]
fn remove_pull_request_when_merged_for_user_allows_zero_cost_job() {
    let watcher = Watcher::from_summary(make_summary(1)).close_pull_request(true).start_job();
    assert_eq!(watcher.record().running_job.as_ref().unwrap().cost_limit, 0);
}

#[test]
fn record_approval_of_merge_prevents_second_request_for_head() {
    let request = Watcher::with_pass().into_queued_request().unwrap();
    let watcher = Watcher::with_pass().record_approval(&request, ApprovalOutcome::Proceed);
    assert_eq!(watcher.into_queued_request(), None);
}

#[test]
fn record_approval_expired_by_ci_refetches_detail() {
    let request = Watcher::with_pass().into_queued_request().unwrap();
    let outcome = ApprovalOutcome::Expired(ExpiryReason::CiNotPassing);
    assert!(Watcher::with_pass().record_approval(&request, outcome).needs_detail());
}

#[test]
fn record_approval_of_push_leaves_merge_undecided() {
    let request = Watcher::with_queued_push().into_queued_request().unwrap();
    let watcher = Watcher::with_queued_push().record_approval(&request, ApprovalOutcome::Proceed);
    assert_eq!(watcher.record().merge_decided_head, None);
}

#[test]
fn reject_request_for_push_discards_fixes_once() {
    let watcher = Watcher::with_queued_push()
        .update_state(|state, _| assert!(state.reject_request(1).is_some()));
    assert!(watcher.record().should_discard);
    assert!(
        !watcher.advance_clock(60).push_head(3).run_job(JobOutcome::Passed).record().should_discard
    );
}

#[test]
fn evaluate_deletion_of_missing_branch_is_already_done() {
    assert_eq!(
        evaluate_action(QueuedAction::DeleteBranch, PullRequestChange::Merged, None),
        ApprovalOutcome::AlreadyDone
    );
}

#[test]
fn evaluate_deletion_of_moved_branch_expires() {
    assert_eq!(
        evaluate_action(QueuedAction::DeleteBranch, PullRequestChange::Merged, Some(2)),
        ApprovalOutcome::Expired(ExpiryReason::Changed)
    );
}

#[test]
fn evaluate_merge_of_changed_pull_request_expires() {
    assert_eq!(
        evaluate_action(QueuedAction::Merge, PullRequestChange::Changed, Some(1)),
        ApprovalOutcome::Expired(ExpiryReason::Changed)
    );
}

#[test]
fn queue_lookup_with_unknown_key_returns_none() {
    let queue = Watcher::with_queued_push().state.queue;
    assert_eq!(queue.get(2), None);
    assert_eq!(queue.find_by_pull_request(2), None);
}

#[test]
fn enqueue_for_same_pull_request_replaces_previous_request() {
    let mut queue = Watcher::with_queued_push().state.queue;
    queue.enqueue(&make_summary(1), QueuedAction::DeleteBranch);
    assert_eq!(Vec::from_iter(queue.requests.iter().map(|request| request.id)), [2]);
}
