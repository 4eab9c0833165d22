//! A watch job: imports a pull request's comments, CI failures and conflicts as findings, then
//! runs the review loop.

use anyhow::Result;
use ledger_schema::{ExternalSource, Role};
use review_core::findings::external::{self, ExternalComment};
use review_core::ledger::{limits, revisions};
use review_core::pricing::to_millions;
use review_core::status::State;
use review_core::text;
use review_core::watch::{Job, JobOutcome, JobResult, Mergeability, WatchMode};
use review_engine::agent::Billing;
use review_engine::agent::registry::Registry;
use review_engine::agent::standalone_call::StandaloneCall;
use review_engine::config::Settings;
use review_engine::git::Repo;
use review_engine::process::runtime;
use review_engine::prompt::triage;
use review_engine::run::RunConfig;
use review_engine::subject::RepoContext;
use review_engine::subject::resolve::ResolvedSubject;
use review_engine::subject::snapshot::AuthorSnapshot;
use review_engine::{secrets, store};

use super::trusted_comments;
use crate::app::context::CommandOutcome;
use crate::app::lessons;
use crate::app::pull_request::{PreparedPullRequest, PullRequestService, publish};
use crate::app::run::prepare::RunMode;
use crate::app::status::LedgerStatus;
use crate::forge::{CommitState, PullRequest, PullRequestStatus};
use crate::report::summary;

/// The size of the CI log tail that is stored in the ledger and sent to the implementer.
const MAX_LOG_BYTES: usize = 12_000;

/// A running job and its cost so far, which is charged regardless of the outcome.
struct WatchJob<'a> {
    service: &'a PullRequestService<'a>,
    settings: &'a Settings,
    job: &'a Job,
    spent_micro_usd: u64,
}

impl PullRequestService<'_> {
    pub fn run_watch_job(&self, job: &Job) -> JobResult {
        let mut cost = 0;
        let outcome = self.fetch_default_branch().and_then(|default_branch| {
            let mut watch_job = WatchJob {
                service: self,
                settings: &default_branch.settings,
                job,
                spent_micro_usd: 0,
            };
            let outcome = watch_job.run();
            cost = watch_job.spent_micro_usd;
            outcome
        });
        let outcome = outcome.unwrap_or_else(|error| {
            self.context.console.show_error(&error);
            JobOutcome::Failed(secrets::redact(&format!("{error:#}")).into())
        });
        JobResult { outcome, cost }
    }
}

impl WatchJob<'_> {
    fn run(&mut self) -> Result<JobOutcome> {
        let pull_request = self.service.forge.get_pull_request(self.job.summary.number)?;
        match pull_request.state {
            PullRequestStatus::Merged { .. } if self.job.is_post_merge() => {
                self.finish_merged_pull_request(&pull_request)
            }
            PullRequestStatus::Open
                if pull_request.subject_digest() == self.job.summary.subject_digest =>
            {
                self.review_pull_request(&pull_request)
                    .inspect_err(|error| self.service.publish_error(&pull_request, error))
            }
            _ => Ok(JobOutcome::Void),
        }
    }

    /// Updates the lessons. The branch is not queued for deletion if other work depends on it.
    fn finish_merged_pull_request(&self, pull_request: &PullRequest) -> Result<JobOutcome> {
        let PullRequestService { forge, remote, context, .. } = self.service;
        lessons::learn_lessons(context)?;
        let default_branch =
            RepoContext::for_review(&context.working_directory, &[])?.repo.find_default_branch();
        let is_in_use = default_branch
            .is_some_and(|branch| branch.name.ends_with(&format!("/{}", pull_request.branch)))
            || forge.list_open_pull_requests()?.iter().any(|other| {
                other.base_branch == pull_request.branch
                    || (other.branch == pull_request.branch && !other.is_fork)
            });
        let tip = remote.find_branch_tip(&pull_request.branch)?;
        Ok(JobOutcome::Merged {
            has_branch: !is_in_use && tip.as_ref() == Some(&self.job.summary.head),
        })
    }

    fn review_pull_request(&mut self, pull_request: &PullRequest) -> Result<JobOutcome> {
        let (service, job) = (self.service, self.job);
        let should_fix = job.summary.mode == WatchMode::Fix;
        let run_mode = if should_fix {
            RunMode::Fix { implementer: None, step: false }
        } else {
            RunMode::ReviewOnly
        };
        let mut conflicts = Vec::new();
        let mut prepared_pull_request =
            service.prepare_run(pull_request, &run_mode, |repo, options, subject| {
                options.discard = job.should_discard;
                options.should_continue = job.should_continue;
                if should_fix && pull_request.mergeability == Mergeability::Conflicts {
                    conflicts = snapshot_merge_conflicts(repo, pull_request, subject)?;
                    let is_new = |ledger| !subject.snapshot.is_recorded_in(ledger);
                    options.discard |= !conflicts.is_empty()
                        && subject.previous_ledger.as_ref().is_some_and(is_new);
                }
                Ok(())
            })?;
        if should_fix {
            self.import_findings(pull_request, &mut prepared_pull_request, &conflicts)?;
        }
        let limits = &mut prepared_pull_request.prepared.config.limits;
        limits.cost =
            limits.cost.min(to_millions(job.cost_limit.saturating_sub(self.spent_micro_usd)));
        let max_total_cost =
            to_millions(self.settings.watch.resolve_limits()?.max_pull_request_cost);
        let policy_max_cost = prepared_pull_request.prepared.policy.max_cost;
        limits.total_cost = Some(max_total_cost.min(policy_max_cost.unwrap_or(max_total_cost)));

        let ledger_path = prepared_pull_request.store.path().to_owned();
        let previous_call_count = prepared_pull_request.prepared.ledger.calls.len();
        let result = service.execute_run(pull_request, prepared_pull_request, &run_mode);
        let calls = store::load_ledger(&ledger_path)?.map_or_default(|ledger| ledger.calls);
        self.spent_micro_usd +=
            limits::sum_billed_micro_usd(calls.get(previous_call_count..).unwrap_or_default());
        let (status, command_outcome) = result?;
        if should_fix {
            publish::post_replies(
                &*service.forge,
                pull_request,
                &status.repo_context.repo,
                &status.ledger_file.ledger,
            )?;
        }
        Ok(determine_job_outcome(pull_request, &status, command_outcome))
    }

    fn import_findings(
        &mut self,
        pull_request: &PullRequest,
        prepared_pull_request: &mut PreparedPullRequest,
        conflicts: &[String],
    ) -> Result<()> {
        let (forge, prepared) = (&*self.service.forge, &mut prepared_pull_request.prepared);
        let ledger = &mut prepared.ledger;
        if !conflicts.is_empty() && !revisions::has_undelivered_fixes(ledger) {
            external::record_conflict(ledger, conflicts);
        }
        let jobs = forge.list_ci_jobs(&pull_request.head)?;
        // Jobs in different workflows can share a name.
        let all_pass = |name: &String| {
            jobs.iter().all(|job| job.name != *name || job.state == CommitState::Success)
        };
        for job in &jobs {
            let source =
                ExternalSource::Ci { job: job.name.clone(), commit: pull_request.head.clone() };
            match job.state {
                CommitState::Failure if external::find_by_source(ledger, &source).is_none() => {
                    let log = anstream::adapter::strip_str(&forge.get_job_log(job)).to_string();
                    let log =
                        text::truncate_start(&secrets::redact(&log), MAX_LOG_BYTES).into_owned();
                    external::record_ci_failure(ledger, &job.name, &pull_request.head, log.into());
                }
                CommitState::Success
                    if ledger.tip().commit == pull_request.head && all_pass(&job.name) =>
                {
                    external::record_ci_success(ledger, &job.name);
                }
                _ => {}
            }
        }
        let (duplicates, comments): (Vec<_>, Vec<_>) = trusted_comments::list_new_comments(
            forge,
            pull_request,
            self.settings.watch.bots(),
            ledger,
        )?
        .into_iter()
        .partition(|comment| external::find_duplicate_index(ledger, comment).is_some());
        let non_actionable = self
            .triage_comments(&comments, &prepared_pull_request.repo_context.repo, &prepared.config)
            .unwrap_or_else(|error| {
                prepared.notes.push(format!(
                    "Triage failed, so every comment is recorded as a finding: {error:#}"
                ));
                Vec::new()
            });
        for (comment, number) in comments.iter().chain(&duplicates).zip(1..) {
            external::record_comment(ledger, comment, !non_actionable.contains(&number));
        }
        prepared_pull_request.store.save(ledger)
    }

    /// Returns the 1-based numbers of the `comments` that require no change.
    fn triage_comments(
        &mut self,
        comments: &[ExternalComment],
        repo: &Repo,
        config: &RunConfig,
    ) -> Result<Vec<usize>> {
        let Some(name) = self.settings.watch.triage.as_ref().filter(|_| !comments.is_empty())
        else {
            return Ok(Vec::new());
        };
        let resolved = Registry::new(self.settings, repo.root()).resolve_agent(name)?;
        let is_metered = resolved.agent.probe(Role::Review)? != Billing::Subscription;
        let call = StandaloneCall {
            prompt: &triage::build_prompt(comments),
            schema: &triage::get_schema(),
            prices: &config.prices,
            limits: limits::Limits { cost: to_millions(self.job.cost_limit), ..config.limits },
        };
        let (response, usage) =
            runtime::block_on(runtime::run_interruptible(None, call.send_request(&resolved)))
                .map_err(|_| anyhow::anyhow!("the triage call was interrupted"))??;
        self.spent_micro_usd += usage.micro_usd.filter(|_| is_metered).unwrap_or(0);
        triage::parse_reply(&response?.text).map_err(anyhow::Error::msg)
    }
}

/// Merges the base into the head and returns the conflicting paths. If there are any, the merged
/// tree replaces the head as the snapshot under review.
fn snapshot_merge_conflicts(
    repo: &Repo,
    pull_request: &PullRequest,
    subject: &mut ResolvedSubject,
) -> Result<Vec<String>> {
    let Some(base) = subject.source.trusted_base().map(|base| base.commit.clone()) else {
        return Ok(Vec::new());
    };
    let (tree, conflicts) = repo.merge_tree(&pull_request.head, &base)?;
    if !conflicts.is_empty() {
        subject.snapshot = AuthorSnapshot {
            head: Some(pull_request.head.clone()),
            edited_paths: conflicts.clone(),
            edited_tree: Some(tree),
            merge_base: Some(base),
            ..AuthorSnapshot::default()
        };
    }
    Ok(conflicts)
}

fn determine_job_outcome(
    pull_request: &PullRequest,
    status: &LedgerStatus,
    command_outcome: CommandOutcome,
) -> JobOutcome {
    let view = status.view();
    let reason = summary::explain_status(&view).into();
    match (command_outcome, view.status.live_pass()) {
        (CommandOutcome::State(State::Passed), Some(pass)) if pass.commit == pull_request.head => {
            JobOutcome::Passed
        }
        (CommandOutcome::State(State::Passed), Some(pass)) => {
            JobOutcome::Fixed(pass.commit.clone())
        }
        (CommandOutcome::State(State::Open), _) => JobOutcome::Open(reason),
        (CommandOutcome::State(State::Paused | State::Error), _) => JobOutcome::Failed(reason),
        (CommandOutcome::State(_), _) => JobOutcome::NeedsHuman(reason),
        _ => JobOutcome::Void,
    }
}
