//! A five-day simulation of a busy repository, which runs the real poll and approval steps.
//!
//! A seeded generator drives the clock, forge, jobs and user. Each invariant is asserted where it
//! could be violated, against the simulation's own records and never against the `WatchState`.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use ledger_schema::{CommitId, Digest};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use review_core::watch::queue::{ApprovalRequest, PullRequestChange, QueuedAction, RemoteState};
use review_core::watch::{
    Ci, Event, Job, JobOutcome, JobResult, Mergeability, POLL_INTERVAL, PullRequestDetail,
    PullRequestSummary, WatchLimits, WatchMode, WatchState,
};

use super::{ActionExecutor, PullRequestSource, WatchStore, execute_approval, poll_forge};
use crate::forge::ForgeError;

const OPEN_PULL_REQUEST_COUNT: usize = 200;
const POLLS_PER_HOUR: usize = 120;
const SIMULATED_HOURS: usize = 5 * 24;
const MICRO_USD_PER_DOLLAR: u64 = 1_000_000;
const LIMITS: WatchLimits = WatchLimits {
    max_action_cost: 2 * MICRO_USD_PER_DOLLAR,
    max_pull_request_cost: 4 * MICRO_USD_PER_DOLLAR,
    max_daily_cost: 150 * MICRO_USD_PER_DOLLAR,
    max_jobs: 4,
};
const HOURLY_QUOTA: u32 = 5000;
/// The pull request, three lists of comments, two of jobs, and a commenter's access.
const REQUESTS_PER_DETAIL: u32 = 7;
/// A job's reads and writes, all assumed to be charged to the quota.
const REQUESTS_PER_JOB: u32 = 15;
/// The pull request, two lists of jobs, and the merge.
const REQUESTS_PER_APPROVAL: u32 = 4;

struct SimulatedPullRequest {
    summary: PullRequestSummary,
    detail: PullRequestDetail,
    /// The detail as last fetched. Fetching an unchanged detail costs no quota.
    cached_detail: Option<PullRequestDetail>,
    spent_micro_usd: u64,
    /// Each job's events, its start time, and whether it handled the events.
    jobs: Vec<(Vec<Event>, Timestamp, bool)>,
    failure_count: usize,
}

struct RunningJob {
    job: Job,
    end_time: Timestamp,
    result: JobResult,
}

struct Environment {
    rng: TestRng,
    now: Timestamp,
    open_pull_requests: BTreeMap<u64, SimulatedPullRequest>,
    /// Whether each merged pull request still has its branch.
    merged_pull_requests: HashMap<u64, bool>,
    last_id: u64,
    is_list_changed: bool,
    rate_limited_until: Timestamp,
    /// Whether the watcher has received an error for the current rate limit.
    is_rate_limit_reported: bool,
    outage_until: Timestamp,
    running_jobs: Vec<RunningJob>,
    approved_request_id: Option<u64>,
    executed_request_ids: HashSet<u64>,
    spent_by_day: HashMap<i64, u64>,
    /// The requests charged to the quota in the current hour.
    hourly_request_count: u32,
    /// The poller's charged requests since the last call of `take_charged_requests`.
    poll_request_count: u32,
    /// How often each scenario occurred, to verify that the run covered all of them.
    scenario_counts: BTreeMap<&'static str, usize>,
}

struct Simulation {
    environment: RefCell<Environment>,
    state: RefCell<WatchState>,
}

impl Environment {
    fn random_below(&mut self, bound: u64) -> u64 {
        self.rng.next_u64() % bound
    }

    fn sample_scenario(&mut self, odds: u64, scenario: &'static str) -> bool {
        let happens = self.random_below(odds) == 0;
        if happens {
            self.record_scenario(scenario);
        }
        happens
    }

    fn record_scenario(&mut self, scenario: &'static str) {
        *self.scenario_counts.entry(scenario).or_default() += 1;
    }

    fn random_future_time(&mut self, max_minutes: u64) -> Timestamp {
        self.now + Duration::from_secs(self.random_below(max_minutes * 60))
    }

    fn next_commit_id(&mut self) -> CommitId {
        self.last_id += 1;
        format!("{:040x}", self.last_id).parse().unwrap()
    }

    fn open_pull_request(&mut self) {
        let head = self.next_commit_id();
        let mode = if self.random_below(4) == 0 { WatchMode::Certify } else { WatchMode::Fix };
        let summary = PullRequestSummary {
            number: self.last_id,
            title: "A change".into(),
            mode,
            subject_digest: Digest::from_value(&head),
            head: head.clone(),
            branch: "feature".into(),
            base_branch: "main".into(),
            is_draft: false,
            updated_at: self.now,
        };
        let detail = PullRequestDetail {
            head,
            ci: Ci::Passed,
            mergeability: Mergeability::Blocked,
            comments: Vec::new(),
        };
        let pull_request = SimulatedPullRequest {
            summary,
            detail,
            cached_detail: None,
            spent_micro_usd: 0,
            jobs: Vec::new(),
            failure_count: 0,
        };
        self.open_pull_requests.insert(self.last_id, pull_request);
        self.is_list_changed = true;
    }

    fn move_head(&mut self, number: u64, head: CommitId) {
        let pull_request = self.open_pull_requests.get_mut(&number).unwrap();
        pull_request.summary.subject_digest = Digest::from_value(&head);
        pull_request.summary.head = head.clone();
        pull_request.detail.head = head;
        pull_request.detail.ci = Ci::Running;
        pull_request.detail.mergeability = Mergeability::Blocked;
        self.is_list_changed = true;
    }

    /// Advances the clock by one poll interval, with random user and CI activity.
    fn advance_time(&mut self) {
        self.now += POLL_INTERVAL;
        while self.open_pull_requests.len() < OPEN_PULL_REQUEST_COUNT {
            self.open_pull_request();
        }
        if self.sample_scenario(1500, "outage") {
            self.outage_until = self.random_future_time(90);
        }
        if self.now > self.rate_limited_until && self.sample_scenario(1500, "rate limit") {
            self.rate_limited_until = self.random_future_time(60);
            self.is_rate_limit_reported = false;
        }
        let awaiting_ci = self
            .open_pull_requests
            .values()
            .filter(|pull_request| pull_request.detail.ci == Ci::Running);
        for number in
            awaiting_ci.map(|pull_request| pull_request.summary.number).collect::<Vec<_>>()
        {
            let ci = match self.random_below(40) {
                0 => Ci::Failed(vec!["tests".into()]),
                1..5 => Ci::Passed,
                _ => Ci::Running,
            };
            self.open_pull_requests.get_mut(&number).unwrap().detail.ci = ci;
        }
        let index = usize::try_from(self.random_below(OPEN_PULL_REQUEST_COUNT as u64)).unwrap();
        let number = *self.open_pull_requests.keys().nth(index).unwrap();
        let head = self.next_commit_id();
        let sample = self.random_below(100);
        let pull_request = self.open_pull_requests.get_mut(&number).unwrap();
        match sample {
            0..4 => return self.move_head(number, head),
            4..8 => pull_request.detail.comments.push(Digest::from_value(&self.last_id)),
            // The forge reports the same events again, possibly after withdrawing them.
            8..20 => {}
            20 => return pull_request.detail.ci = Ci::Running,
            21 => return pull_request.detail.mergeability = Mergeability::Conflicts,
            22..25 => return pull_request.detail.mergeability = Mergeability::Mergeable,
            _ => return,
        }
        pull_request.summary.updated_at = self.now;
        self.is_list_changed = true;
    }

    fn simulate_requests(&mut self, request_count: u32) -> Result<()> {
        if self.now < self.rate_limited_until {
            assert!(
                !self.is_rate_limit_reported,
                "the watcher sent a request during a known rate limit"
            );
            self.is_rate_limit_reported = self.approved_request_id.is_none();
            let delay = self.rate_limited_until.duration_since(self.now).unsigned_abs();
            return Err(ForgeError::RateLimited(delay, String::new()).into());
        }
        if self.now < self.outage_until {
            bail!("the forge is down");
        }
        self.hourly_request_count += request_count;
        self.poll_request_count +=
            if self.approved_request_id.is_none() { request_count } else { 0 };
        Ok(())
    }

    fn choose_job_outcome(&mut self, job: &Job) -> JobOutcome {
        let always_fails = job.summary.number.is_multiple_of(50);
        match self.random_below(20) {
            _ if job.is_post_merge() => JobOutcome::Merged { has_branch: true },
            sample if sample == 0 || always_fails => JobOutcome::Failed("no answer".into()),
            1 => JobOutcome::NeedsHuman("escalated".into()),
            2..8 if job.summary.mode == WatchMode::Fix => JobOutcome::Fixed(self.next_commit_id()),
            _ => JobOutcome::Passed,
        }
    }
}

impl SimulatedPullRequest {
    fn assert_job_allowed(&self, job: &Job) {
        assert!(self.failure_count < 3, "a job started after 3 consecutive failures");
        let previous_events = || {
            self.jobs.iter().flat_map(|(events, started, is_handled)| {
                events.iter().map(move |event| (event, *started, *is_handled))
            })
        };
        let is_past_cooldown = |event: &Event| {
            previous_events()
                .filter(|(previous, ..)| {
                    std::mem::discriminant(*previous) == std::mem::discriminant(event)
                })
                .all(|(previous, started, _)| {
                    job.started_at.duration_since(started)
                        >= SignedDuration::from_secs(if previous == event { 300 } else { 45 })
                })
        };
        assert!(
            job.events.iter().any(is_past_cooldown),
            "every event is still in its cooldown: {job:?}"
        );
        assert!(
            !previous_events()
                .any(|(previous, _, is_handled)| is_handled && job.events.contains(previous)),
            "an event was already handled: {job:?}"
        );
    }
}

impl PullRequestSource for Simulation {
    fn list_pull_requests(&self) -> Result<Vec<PullRequestSummary>> {
        let mut environment = self.environment.borrow_mut();
        // A full last page is never cached, and any change is assumed to affect every page.
        let pages = if environment.is_list_changed { 2 } else { 1 };
        environment.simulate_requests(pages)?;
        environment.is_list_changed = false;
        Ok(environment
            .open_pull_requests
            .values()
            .map(|pull_request| pull_request.summary.clone())
            .collect())
    }

    fn fetch_detail(&self, number: u64) -> Result<PullRequestDetail> {
        let mut environment = self.environment.borrow_mut();
        let pull_request = environment.open_pull_requests.get_mut(&number).unwrap();
        let detail = pull_request.detail.clone();
        let is_unchanged = pull_request
            .cached_detail
            .replace(detail.clone())
            .is_some_and(|previous| previous == detail);
        environment
            .simulate_requests(if is_unchanged { 0 } else { REQUESTS_PER_DETAIL })
            .map(|()| detail)
    }

    fn take_charged_requests(&self) -> u32 {
        std::mem::take(&mut self.environment.borrow_mut().poll_request_count)
    }

    fn was_merged(&self, number: u64) -> Result<bool> {
        let mut environment = self.environment.borrow_mut();
        environment
            .simulate_requests(1)
            .map(|()| environment.merged_pull_requests.contains_key(&number))
    }
}

impl WatchStore for Simulation {
    fn update_state<T>(&self, change: impl FnOnce(&mut WatchState) -> T) -> Result<T> {
        Ok(change(&mut self.state.borrow_mut()))
    }

    fn start_job(&self, job: &Job) -> Result<()> {
        let environment = &mut *self.environment.borrow_mut();
        let number = job.summary.number;
        assert!(
            environment.running_jobs.iter().all(|other| other.job.summary.number != number),
            "pull request {number} already has a running job"
        );
        assert!(
            environment.running_jobs.len() < LIMITS.max_jobs
                && job.cost_limit <= LIMITS.max_action_cost
        );
        let outcome = environment.choose_job_outcome(job);
        let cost = (environment.random_below(MICRO_USD_PER_DOLLAR) + 1).min(job.cost_limit);
        let daily_cost =
            environment.spent_by_day.entry(job.started_at.as_second() / 86_400).or_default();
        *daily_cost += cost;
        assert!(*daily_cost <= LIMITS.max_daily_cost);
        if let Some(pull_request) = environment.open_pull_requests.get_mut(&number) {
            pull_request.assert_job_allowed(job);
            pull_request.jobs.push((job.events.clone(), job.started_at, false));
            pull_request.spent_micro_usd += cost;
            assert!(pull_request.spent_micro_usd <= LIMITS.max_pull_request_cost);
        }
        environment.hourly_request_count += REQUESTS_PER_JOB;
        environment.record_scenario("job");
        let end_time = environment.random_future_time(12);
        environment.running_jobs.push(RunningJob {
            job: job.clone(),
            end_time,
            result: JobResult { outcome, cost },
        });
        Ok(())
    }

    fn take_job_result(&self, job: &Job) -> Option<JobResult> {
        let environment = &mut *self.environment.borrow_mut();
        let index = environment
            .running_jobs
            .iter()
            .position(|running| running.job.id == job.id && running.end_time <= environment.now)?;
        let result = environment.running_jobs.swap_remove(index).result;
        let pull_request = environment.open_pull_requests.get_mut(&job.summary.number);
        if let Some(pull_request) =
            pull_request.filter(|pull_request| pull_request.summary.head == job.summary.head)
        {
            let has_failed = matches!(result.outcome, JobOutcome::Failed(_));
            pull_request.failure_count =
                if has_failed { pull_request.failure_count + 1 } else { 0 };
            pull_request.jobs.last_mut().unwrap().2 = !has_failed;
            if pull_request.failure_count == 3 {
                environment.record_scenario("escalation");
            }
        }
        Some(result)
    }
}

impl ActionExecutor for Simulation {
    fn fetch_remote_state(&self, request: &ApprovalRequest) -> Result<RemoteState> {
        let mut environment = self.environment.borrow_mut();
        environment.simulate_requests(REQUESTS_PER_APPROVAL)?;
        let PullRequestSummary { number, head, .. } = &request.summary;
        let open = environment.open_pull_requests.get(number);
        let (change, branch_tip) = match open.map(|pull_request| pull_request.summary.head.clone())
        {
            Some(tip) if tip == *head => (PullRequestChange::Unchanged, Some(tip)),
            Some(tip) => (PullRequestChange::Changed, Some(tip)),
            None => (
                PullRequestChange::Merged,
                environment.merged_pull_requests[number].then(|| head.clone()),
            ),
        };
        let is_green = open.is_some_and(|pull_request| pull_request.detail.ci == Ci::Passed);
        Ok(RemoteState {
            pull_request_change: change,
            branch_tip,
            has_pass: true,
            is_ci_passing: is_green,
            has_all_comments: true,
        })
    }

    fn execute_action(&self, request: &ApprovalRequest) -> Result<()> {
        let ApprovalRequest { id, action, summary } = request;
        let mut environment = self.environment.borrow_mut();
        assert_eq!(environment.approved_request_id, Some(*id), "request {id} was not approved");
        assert!(environment.executed_request_ids.insert(*id), "request {id} was executed twice");
        assert!(
            environment
                .open_pull_requests
                .get(&summary.number)
                .is_none_or(|pull_request| pull_request.summary.head == summary.head)
        );
        match action {
            QueuedAction::Push(commit) => {
                environment.record_scenario("push");
                environment.move_head(summary.number, commit.clone());
            }
            QueuedAction::Merge => {
                environment.record_scenario("merge");
                environment
                    .open_pull_requests
                    .remove(&summary.number)
                    .expect("the pull request was merged twice");
                environment.merged_pull_requests.insert(summary.number, true);
            }
            QueuedAction::DeleteBranch => {
                environment.record_scenario("deletion");
                assert_eq!(
                    environment.merged_pull_requests.insert(summary.number, false),
                    Some(true)
                );
            }
        }
        if environment.sample_scenario(5, "crash after an action") {
            bail!("killed");
        }
        Ok(())
    }
}

impl Simulation {
    fn new() -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let environment = Environment {
            rng: TestRng::deterministic_rng(RngAlgorithm::XorShift),
            now,
            open_pull_requests: BTreeMap::new(),
            merged_pull_requests: HashMap::new(),
            last_id: 0,
            is_list_changed: true,
            rate_limited_until: now,
            is_rate_limit_reported: false,
            outage_until: now,
            running_jobs: Vec::new(),
            approved_request_id: None,
            executed_request_ids: HashSet::new(),
            spent_by_day: HashMap::new(),
            hourly_request_count: 0,
            poll_request_count: 0,
            scenario_counts: BTreeMap::new(),
        };
        Self { environment: environment.into(), state: RefCell::default() }
    }

    fn simulate_poll_interval(&self) {
        self.environment.borrow_mut().advance_time();
        let now = self.environment.borrow().now;
        poll_forge(self, self, &LIMITS, now).ok();
        if self.environment.borrow_mut().sample_scenario(400, "restart") {
            let saved = serde_json::to_vec(&*self.state.borrow()).unwrap();
            self.state.replace(serde_json::from_slice(&saved).unwrap());
        }
        if now > self.environment.borrow().rate_limited_until
            && self.environment.borrow_mut().random_below(8) == 0
        {
            self.simulate_user();
        }
    }

    /// Approves or rejects the oldest request, and repeats an approval that crashed.
    fn simulate_user(&self) {
        let Some(request) = self.state.borrow().queue.requests.first().cloned() else { return };
        if self.environment.borrow_mut().sample_scenario(10, "rejection") {
            self.state.borrow_mut().reject_request(request.id);
            return;
        }
        self.environment.borrow_mut().approved_request_id = Some(request.id);
        execute_approval(self, self, &request)
            .or_else(|_| execute_approval(self, self, &request))
            .ok();
        self.environment.borrow_mut().approved_request_id = None;
    }
}

#[test]
fn watcher_with_200_pull_requests_for_five_days_respects_every_limit() {
    let simulation = Simulation::new();
    let mut peak_requests = 0;
    let mut state_sizes = Vec::new();
    for hour in 1..=SIMULATED_HOURS {
        (0..POLLS_PER_HOUR).for_each(|_| simulation.simulate_poll_interval());
        let requests =
            std::mem::take(&mut simulation.environment.borrow_mut().hourly_request_count);
        assert!(requests < HOURLY_QUOTA / 5, "{requests} requests in hour {hour}");
        peak_requests = peak_requests.max(requests);
        if hour % 24 == 0 {
            state_sizes.push(serde_json::to_vec(&*simulation.state.borrow()).unwrap().len());
        }
    }
    let environment = simulation.environment.borrow();
    let statistics = format!(
        "{:?}, {peak_requests} requests in the peak hour, states of {state_sizes:?} bytes, {:?}",
        environment.scenario_counts, environment.spent_by_day
    );
    assert!(state_sizes[4] < state_sizes[1] * 5 / 4, "{statistics}");
    assert_eq!(environment.scenario_counts.len(), 10, "a scenario never occurred: {statistics}");
    assert!(
        environment
            .spent_by_day
            .values()
            .any(|cost| cost + LIMITS.max_action_cost > LIMITS.max_daily_cost),
        "{statistics}"
    );
    assert!(
        environment
            .open_pull_requests
            .values()
            .any(|pull_request| pull_request.spent_micro_usd == LIMITS.max_pull_request_cost),
        "{statistics}"
    );
    std::io::Write::write_all(&mut std::io::stderr(), (statistics + "\n").as_bytes()).unwrap();
}
