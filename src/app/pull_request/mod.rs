//! `review certify` on a pull request: fetches it, resumes its ledger, and publishes the verdict.

pub mod publish;
pub mod slash_commands;
pub mod verify;

use std::fs::File;

use anyhow::Result;
use ledger_schema::{CommitId, Subject, UntrustedText};
use review_core::ledger::{floor, revisions};
use review_core::status::State;
use review_core::verdict;
use review_engine::certificate::ssh::Signers;
use review_engine::config::{self, ConfigSource, Settings};
use review_engine::error::{ErrorKind, failure_error, get_error_kind, usage_error};
use review_engine::git::remote::Remote;
use review_engine::git::{Repo, ResolvedRef, base};
use review_engine::secrets;
use review_engine::store::{Store, files};
use review_engine::subject::RepoContext;
use review_engine::subject::resolve::ResolvedSubject;
use review_engine::subject::snapshot::SubjectSource;
use review_engine::sync::RemoteSync;

use super::context::Context;
use super::options::RunOptions;
use super::project;
use super::run::prepare::{PreparedRun, RunMode};
use super::run::{self, Run};
use super::status::LedgerStatus;
use crate::app::context::CommandOutcome;
use crate::forge::cache::Cache;
use crate::forge::ci::{self, CiTrigger};
use crate::forge::endpoint::{ForgeEndpoint, ForgeKind};
use crate::forge::{self, CommitState, Forge, PullRequest, PullRequestStatus};
use crate::report::{comment, summary};

const UNPUSHED_LEDGER_NOTE: &str = "The ledger could not be pushed, so the next job repeats this review, and a merge queue cannot verify it. The job's log has the cause.";

/// How to reach the forge, and what to write to it.
#[derive(Clone)]
pub struct ForgeOptions {
    pub forge_kind: Option<ForgeKind>,
    pub remote: String,
    /// Whether to set the commit status, update the comments and push the ledger.
    pub publish: bool,
    /// Whether to publish without a status, and exit 0 whatever the verdict.
    pub advisory: bool,
}

impl ForgeOptions {
    fn should_publish(&self) -> bool {
        self.publish || self.advisory
    }
}

/// Certifies pull request `number`, or the CI job's pull request, or else the checkout.
pub fn certify_subject(
    context: &Context,
    options: RunOptions,
    forge: ForgeOptions,
    number: Option<u64>,
) -> Result<CommandOutcome> {
    let names_subject = options.subject.is_named()
        || options.requirements.base.is_some()
        || options.uncommitted
        || options.staged
        || !options.requirements.paths.is_empty();
    let trigger = match number {
        Some(number) => Some(CiTrigger::PullRequest { number, head: None }),
        None if names_subject => None,
        None => ci::detect_trigger()?,
    };
    match trigger {
        Some(trigger) => {
            PullRequestService::new(context, options, forge, None)?.handle_trigger(trigger)
        }
        None if forge.should_publish() => {
            Err(usage_error("there is no pull request to publish to", "Name one with `--pr N`"))
        }
        None => run::review_checkout(context, &options, &RunMode::ReviewOnly),
    }
}

/// The pull request operations of one job or one command, on one forge.
pub struct PullRequestService<'a> {
    pub context: &'a Context,
    pub options: RunOptions,
    forge_options: ForgeOptions,
    pub forge: Box<dyn Forge>,
    pub remote: Remote,
}

/// A pull request whose commits are fetched, with the settings and signers from its base.
pub struct FetchedPullRequest {
    pub repo_context: RepoContext,
    pub base: ResolvedRef,
    settings: Settings,
    signers: Option<Signers>,
}

/// The remote's default branch, and its settings, which a watcher uses.
pub struct DefaultBranch {
    pub repo: Repo,
    pub tip: Option<CommitId>,
    pub settings: Settings,
}

/// A run on a pull request, ready to start.
pub struct PreparedPullRequest {
    options: RunOptions,
    pub repo_context: RepoContext,
    pub store: Store,
    pub prepared: PreparedRun,
    signers: Option<Signers>,
    /// A note for each `/review` command that was not applied.
    notes: Vec<String>,
}

impl<'a> PullRequestService<'a> {
    pub fn new(
        context: &'a Context,
        options: RunOptions,
        forge_options: ForgeOptions,
        cache: Option<Cache>,
    ) -> Result<Self> {
        if context.ledger_path.is_some() {
            return Err(usage_error(
                "`--ledger` cannot be used with a pull request, which has its own ledger",
                "Omit `--ledger`",
            ));
        }
        if options.same_model {
            return Err(usage_error(
                "a pull request needs an independent pass",
                "Omit `--same-model`",
            ));
        }
        let repo = RepoContext::for_review(&context.working_directory, &[])?.repo;
        let mut remote = Remote::new(&repo, &forge_options.remote)?;
        let idle_timeout = config::load_user_settings()?.resolve_limits()?.idle_timeout;
        let endpoint = ForgeEndpoint {
            cache,
            ..ForgeEndpoint::detect(&remote.url, forge_options.forge_kind, idle_timeout)?
        };
        match &endpoint.token {
            Some(token) if ci::is_ci_job() => {
                remote.set_credentials(endpoint.forge_kind.git_username(), token);
            }
            _ => {}
        }
        Ok(Self { context, options, forge_options, forge: forge::connect(endpoint)?, remote })
    }

    pub fn handle_trigger(&self, trigger: CiTrigger) -> Result<CommandOutcome> {
        let outcome = match trigger {
            CiTrigger::MergeQueue { head, head_ref } => self.verify_queue(&head, &head_ref)?,
            CiTrigger::PullRequest { number, head } => {
                let pull_request = self.forge.get_pull_request(number)?;
                if head.is_some_and(|head| head != pull_request.head) {
                    // The job for the new head owns the status and the comment.
                    self.report_verdict(
                        State::Void,
                        &format!(
                            "the head moved to {} since this job started",
                            pull_request.head.short()
                        ),
                    )?
                } else if matches!(pull_request.state, PullRequestStatus::Closed) {
                    return Err(usage_error(
                        format!("pull request {number} is closed"),
                        "Reopen it first",
                    ));
                } else if pull_request.is_fork && ci::is_ci_job() {
                    self.verify_fork(&pull_request)?
                } else {
                    self.review_pull_request(&pull_request)
                        .map_err(explain_missing_secrets)
                        .inspect_err(|error| self.publish_error(&pull_request, error))?
                }
            }
        };
        Ok(if self.forge_options.advisory && matches!(outcome, CommandOutcome::State(_)) {
            CommandOutcome::Done
        } else {
            outcome
        })
    }

    fn review_pull_request(&self, pull_request: &PullRequest) -> Result<CommandOutcome> {
        let prepared_pull_request =
            self.prepare_run(pull_request, &RunMode::ReviewOnly, |_, _, _| Ok(()))?;
        if prepared_pull_request.options.dry_run {
            let PreparedPullRequest { options, repo_context, store, prepared, .. } =
                prepared_pull_request;
            return Run {
                options: &options,
                mode: &RunMode::ReviewOnly,
                repo_context,
                store,
                prepared,
            }
            .run_to_completion(self.context);
        }
        Ok(self.execute_run(pull_request, prepared_pull_request, &RunMode::ReviewOnly)?.1)
    }

    /// Fetches `pull_request` and prepares a run. `adjust` may override its options and subject.
    pub fn prepare_run(
        &self,
        pull_request: &PullRequest,
        mode: &RunMode,
        adjust: impl FnOnce(&Repo, &mut RunOptions, &mut ResolvedSubject) -> Result<()>,
    ) -> Result<PreparedPullRequest> {
        if matches!(pull_request.state, PullRequestStatus::Open) {
            self.set_status(&pull_request.head, CommitState::Pending, "Reviewing")?;
        }
        let FetchedPullRequest { repo_context, base, settings, signers } =
            self.fetch_pull_request(pull_request)?;
        let policy = settings.policy.unwrap_or_default();
        // Nothing is inherited from a previous run, whose ledger anyone could have written.
        let mut options = self.options.clone();
        let requirements = &mut options.requirements;
        requirements.goal.get_or_insert_with(|| build_goal(pull_request));
        requirements.floor.get_or_insert(policy.floor.unwrap_or(floor::default_floor(false)));
        options.no_deliver = true;

        let (store, mut resolved) = ResolvedSubject::open_for_pull_request(
            &repo_context.repo,
            build_subject(pull_request, &base),
            SubjectSource::PullRequest { base, head: pull_request.head.clone() },
        )?;
        adjust(&repo_context.repo, &mut options, &mut resolved)?;
        let mut prepared =
            options.prepare_run(self.context, &repo_context, &store, resolved, mode)?;
        let limits = &mut prepared.config.limits;
        limits.total_cost = Some(policy.max_cost.unwrap_or(limits.cost));
        let notes = slash_commands::apply_slash_commands(
            &*self.forge,
            pull_request,
            &mut prepared.ledger,
            &policy,
        )?;
        prepared.notes.extend(notes.clone());
        Ok(PreparedPullRequest { options, repo_context, store, prepared, signers, notes })
    }

    pub fn execute_run(
        &self,
        pull_request: &PullRequest,
        prepared_pull_request: PreparedPullRequest,
        mode: &RunMode,
    ) -> Result<(LedgerStatus, CommandOutcome)> {
        let PreparedPullRequest { options, repo_context, store, prepared, signers, mut notes } =
            prepared_pull_request;
        let needs_review = matches!(pull_request.state, PullRequestStatus::Open)
            && verdict::find_override(&prepared.ledger, &pull_request.head).is_none();
        let run = Run { options: &options, mode, repo_context, store, prepared };
        run.start(self.context)?;
        let mut completed = run.execute(self.context, needs_review)?;
        // An error in `latest` is returned only after the ledger, with its paid calls, is pushed.
        let latest = self.forge.get_pull_request(pull_request.number);
        let is_current = latest.as_ref().is_ok_and(|latest| {
            (&latest.head, &latest.base_branch) == (&pull_request.head, &pull_request.base_branch)
        });
        if !is_current {
            completed.status.mark_superseded();
        }
        let key = completed.key.clone();
        let (status, outcome) = completed.report_result(self.context, &options)?;
        let ledger = &status.ledger_file.ledger;
        if self.forge_options.should_publish() {
            let remote_sync = RemoteSync {
                repo: &status.repo_context.repo,
                remote: &self.remote,
                signers: signers.as_ref(),
            };
            // An unpushed fix has not been approved, so its findings are not published either.
            let subject = revisions::are_all_delivered(ledger).then(|| ledger.subject.clone());
            // The verdict is paid for, and holds whether or not the remote stores it.
            if let Err(error) = remote_sync.push(subject.as_slice(), key.as_ref()) {
                self.context.console.show_error(&failure_error(
        format!("cannot push the ledger and certificates to refs/review/*: {error:#}"),
        "The verdict is still published. Allow the token to push refs/review/*, and exempt the author review@localhost from push rules",
    ));
                notes.push(UNPUSHED_LEDGER_NOTE.into());
            }
        }
        latest?;
        if let (CommandOutcome::State(state), true) =
            (outcome, is_current && self.forge_options.should_publish())
        {
            if ledger.tip().commit == pull_request.head {
                self.publish_result(pull_request, &status, state, &notes)?;
            } else {
                self.set_verdict(
                    &pull_request.head,
                    State::Open,
                    "its fixes have not been pushed",
                )?;
            }
        }
        Ok((status, outcome))
    }

    /// Fetches the actual head, the base's tip and their history, then the ledger and certificates.
    pub fn fetch_pull_request(&self, pull_request: &PullRequest) -> Result<FetchedPullRequest> {
        let local_head_ref = format!("refs/review/pull/{}", pull_request.number);
        let local_base_ref =
            format!("refs/remotes/{}/{}", self.remote.name, pull_request.base_branch);
        let refspecs = [
            format!("+{}:{local_head_ref}", pull_request.head_ref),
            format!("+refs/heads/{}:{local_base_ref}", pull_request.base_branch),
        ];
        let (repo_context, _lock) = self.fetch_full_history(&refspecs)?;
        let repo = &repo_context.repo;
        let base = match &pull_request.state {
            PullRequestStatus::Merged { base, .. } => repo.resolve_revision(base.as_str()),
            _ => repo.resolve_revision(&local_base_ref),
        };
        let Some(base) = base.filter(|_| repo.has_commit(&pull_request.head)) else {
            return Err(failure_error(
                format!(
                    "the remote does not have the head {} yet, or no longer has it",
                    pull_request.head.short()
                ),
                "Rerun the command",
            ));
        };
        let settings =
            project::load_config(self.context, ConfigSource::Committed(repo, &base.commit))?
                .settings;
        let signers =
            self.options.signers.load_signers(self.context, repo, &settings, Some(&base.commit))?;

        RemoteSync { repo, remote: &self.remote, signers: signers.as_ref() }
            .pull_subject(&build_subject(pull_request, &base), &pull_request.head)?;
        Ok(FetchedPullRequest { repo_context, base, settings, signers })
    }

    /// As for a change, the branch that is checked out does not affect the settings.
    pub fn fetch_default_branch(&self) -> Result<DefaultBranch> {
        let mut repo = RepoContext::for_review(&self.context.working_directory, &[])?.repo;
        let mut base = repo.find_default_branch();
        if let Some(local_base) = &base {
            let branch = base::shorten_name(&local_base.name).trim_start_matches("origin/");
            let tracking_ref = format!("refs/remotes/{}/{branch}", self.remote.name);
            repo =
                self.fetch_full_history(&[format!("+refs/heads/{branch}:{tracking_ref}")])?.0.repo;
            base = repo.resolve_revision(&tracking_ref);
        }
        let loaded = project::load_config(self.context, ConfigSource::new(&repo, base.as_ref()))?;
        Ok(DefaultBranch { repo, tip: base.map(|base| base.commit), settings: loaded.settings })
    }

    /// Git fails a fetch whose refs another fetch is updating, so the returned file holds a lock.
    fn fetch_full_history(&self, refspecs: &[String]) -> Result<(RepoContext, File)> {
        // An open repository caches its shallow boundary, so it is reopened at each step.
        let open = || RepoContext::for_review(&self.context.working_directory, &[]);
        let lock = files::lock(&open()?.repo.common_dir().join("review").join("fetch.lock"))?;
        self.remote
            .fetch(if open()?.repo.is_shallow() { &["--unshallow"] } else { &[] }, refspecs)?;
        Ok((open()?, lock))
    }

    /// Sets the commit status last, so that a success never precedes the comments that explain it.
    fn publish_result(
        &self,
        pull_request: &PullRequest,
        status: &LedgerStatus,
        state: State,
        notes: &[String],
    ) -> Result<()> {
        let view = status.view();
        // A token without permission to resolve threads must not block the verdict.
        publish::sync_threads(&*self.forge, pull_request, &status.repo_context.repo, view.ledger)
            .unwrap_or_else(|error| self.context.console.show_error(&error));
        publish::upsert_summary_comment(
            &*self.forge,
            pull_request,
            &comment::render_summary(&view, notes, self.forge_options.advisory),
        )?;
        self.set_verdict(&pull_request.head, state, &summary::explain_status(&view))
    }

    pub fn publish_error(&self, pull_request: &PullRequest, error: &anyhow::Error) {
        let reason = format!("{error:#}");
        self.set_verdict(&pull_request.head, State::Error, &reason).ok();
        if self.forge_options.should_publish() {
            publish::upsert_summary_comment(
                &*self.forge,
                pull_request,
                &comment::render_verdict(State::Error, &reason, self.forge_options.advisory),
            )
            .ok();
        }
    }

    fn set_verdict(&self, commit: &CommitId, state: State, reason: &str) -> Result<()> {
        let commit_state = match state {
            State::Passed | State::Overridden => CommitState::Success,
            State::Open | State::Void | State::NeedsHuman => CommitState::Failure,
            State::Paused | State::Error => CommitState::Error,
        };
        self.set_status(
            commit,
            commit_state,
            &format!("{}: {reason}", comment::describe_state(state)),
        )
    }

    fn set_status(
        &self,
        commit: &CommitId,
        commit_state: CommitState,
        description: &str,
    ) -> Result<()> {
        let sets_status = self.forge_options.publish && !self.forge_options.advisory;
        if sets_status {
            publish::set_commit_status(&*self.forge, commit, commit_state, description)
        } else {
            Ok(())
        }
    }
}

/// In a job that Dependabot started, adds the likely cause to a usage error such as a missing key.
fn explain_missing_secrets(error: anyhow::Error) -> anyhow::Error {
    if !ci::is_dependabot_job() || get_error_kind(&error) != ErrorKind::Usage {
        return error;
    }
    usage_error(
        format!(
            "Dependabot's jobs get no Actions secrets; comment `/review` to start a job that does: {error:#}"
        ),
        "To review its pull requests automatically, store the same secrets as Dependabot secrets",
    )
}

pub fn build_subject(pull_request: &PullRequest, base: &ResolvedRef) -> Subject {
    Subject::Change {
        branch: Some(format!("pull/{}", pull_request.number)),
        base: base.name.clone(),
    }
}

pub fn build_goal(pull_request: &PullRequest) -> UntrustedText {
    secrets::redact(format!("{}\n\n{}", pull_request.title, pull_request.description).trim()).into()
}
