//! Validates a run and prepares its ledger and config, before any model is called.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{
    InterventionKind, Ledger, Model, Participant, ReviewParameters, Revision, Subject,
};
use review_core::ledger::budget;
use review_core::ledger::interventions::{self, Attribution};
use review_core::verdict::independence;
use review_core::verdict::policy::Policy;
use review_core::{describe, intervention};
use review_engine::agent::registry::Registry;
use review_engine::agent::selection::AgentSet;
use review_engine::certificate::ssh::Key;
use review_engine::config::{BranchConfig, ConfigSource, LoadedConfig, Settings};
use review_engine::error::usage_error;
use review_engine::git::{Repo, ResolvedRef, base};
use review_engine::run::RunConfig;
use review_engine::run::import::{self, UndeliveredFixPolicy};
use review_engine::store::{Store, catalog};
use review_engine::subject::content::Document;
use review_engine::subject::exclusions::ExclusionFilter;
use review_engine::subject::resolve::ResolvedSubject;
use review_engine::subject::snapshot::{AuthorSnapshot, SubjectSource};
use review_engine::subject::{RepoContext, inheritance, project_rules};
use review_engine::{secrets, workspace};

use super::parameters;
use crate::app::authorization::{self, RunRequest};
use crate::app::caller::Caller;
use crate::app::context::{self, Context};
use crate::app::options::{RunOptions, format_flag};
use crate::app::{hints, project, spec_document};

/// Whether a run fixes its findings, and with which implementer if a flag names one.
pub enum RunMode {
    ReviewOnly,
    Fix { implementer: Option<String>, step: bool },
}

impl RunMode {
    fn is_stepwise(&self) -> bool {
        matches!(self, Self::Fix { step: true, .. })
    }

    fn implementer(&self) -> Option<&String> {
        match self {
            Self::Fix { implementer, .. } => implementer.as_ref(),
            Self::ReviewOnly => None,
        }
    }
}

pub struct PreparedRun {
    pub ledger: Ledger,
    pub config: RunConfig,
    /// Notes to show the user before the run starts.
    pub notes: Vec<String>,
    pub notify_command: Option<String>,
    pub key: Option<Key>,
    /// The policy that the result must meet. It is empty unless others will rely on the result.
    pub policy: Policy,
}

fn load_run_config(
    context: &Context,
    repo: &Repo,
    source: &SubjectSource,
    trusted_base: Option<&ResolvedRef>,
) -> Result<LoadedConfig> {
    let config_source = match source {
        SubjectSource::PullRequest { base, .. } => ConfigSource::Committed(repo, &base.commit),
        _ => ConfigSource::new(repo, trusted_base),
    };
    let mut loaded = project::load_config(context, config_source)?;
    parameters::require_accepted_config(context, repo.root(), loaded.branch_config)?;
    // A spec takes its settings from the checkout, but a branch cannot widen its own sandbox.
    if trusted_base.is_none()
        && let Some(default_branch) = base::find_other_default_branch(repo)
    {
        let config_source = ConfigSource::ForChange(repo, &default_branch);
        loaded.settings.sandbox = project::load_config(context, config_source)?.settings.sandbox;
    }
    Ok(loaded)
}

/// A final check runs after the model calls, so its environment is checked before them.
fn require_testable_environment(repo: &Repo, parameters: &ReviewParameters) -> Result<()> {
    let has_only_final_checks = parameters.checks.is_empty() && !parameters.final_checks.is_empty();
    if has_only_final_checks {
        workspace::require_redirectable(repo, parameters.setup.as_deref())
    } else {
        Ok(())
    }
}

fn list_changed_paths(repo: &Repo, tip: &Revision) -> Result<Vec<String>> {
    let list = |base| repo.list_changed_paths(Some(base), &tip.commit);
    Ok(tip.merge_base.as_ref().map(list).transpose()?.into_iter().flatten().collect())
}

impl RunOptions {
    pub fn prepare_run(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        store: &Store,
        resolved: ResolvedSubject,
        mode: &RunMode,
    ) -> Result<PreparedRun> {
        self.budget.validate()?;
        let repo = &repo_context.repo;
        let ResolvedSubject { subject, source, snapshot, previous_ledger } = resolved;
        let is_spec = subject.is_spec();
        let preparer = RunPreparer {
            options: self,
            context,
            repo_context,
            store,
            mode,
            attribution: context::create_attribution(repo),
            trusted_base: find_trusted_base(context.caller, repo, &source, &snapshot),
            source,
            snapshot,
        };

        let LoadedConfig { settings, branch_config } =
            preparer.load_authorized_config(is_spec, previous_ledger.as_ref())?;
        let exclusions = ExclusionFilter::new(
            match &preparer.source {
                SubjectSource::Audit { .. } => preparer.snapshot.head.clone(),
                source => source.trusted_base().map(|base| base.commit.clone()),
            },
            settings.generated.as_deref().unwrap_or_default(),
        )
        .with_scope(self.requirements.build_scope(&settings, is_spec))?;
        let first_revision = previous_ledger
            .is_none()
            .then(|| {
                import::create_author_revision(repo, &subject, &exclusions, &preparer.snapshot)
            })
            .transpose()?;
        let spec = spec_document::load_spec(
            context,
            repo_context,
            &self.requirements,
            previous_ledger.as_ref(),
        )?;
        let (mut agents, parameters) = preparer.resolve_agents_and_parameters(
            &settings,
            spec.as_ref(),
            is_spec,
            previous_ledger.as_ref(),
        )?;

        let mut notes = Vec::from_iter(agents.fallback_note.take());
        let mut ledger = if let Some(mut ledger) = previous_ledger {
            ledger.previous_base = base::find_recorded_branch(&ledger)
                .filter(|_| !subject.base().is_some_and(base::is_branch))
                .map(str::to_owned);
            ledger.subject = subject;
            notes.extend(preparer.update_previous_ledger(&mut ledger, parameters, &exclusions)?);
            ledger
        } else {
            let ledger_name = choose_ledger_name(context, store.path(), &subject);
            let first_revision = first_revision.expect("a new ledger has a first revision");
            Ledger::new(ledger_name, subject, parameters, first_revision)
        };
        let (key, policy) =
            preparer.finalize_ledger(&mut ledger, &mut agents, &settings, &mut notes)?;

        require_testable_environment(repo, &ledger.parameters)?;
        notes.extend(preparer.check_changed_paths(&ledger, &agents, branch_config)?);
        let config = preparer.into_run_config(&ledger, agents, &settings, exclusions, spec)?;
        Ok(PreparedRun { ledger, config, notes, notify_command: settings.notify, key, policy })
    }

    /// Notes on the files that `--uncommitted` commits, and on those that it omits.
    fn describe_uncommitted_edits(&self, snapshot: &AuthorSnapshot, mode: &RunMode) -> Vec<String> {
        let commits_edits = (self.uncommitted || self.staged)
            && !self.no_deliver
            && matches!(mode, RunMode::Fix { .. });
        let committed = (commits_edits && !snapshot.edited_paths.is_empty()).then(|| {
            format!(
                "These files will be committed to your branch: {}",
                snapshot.edited_paths.iter().join(", ")
            )
        });
        let omitted = snapshot
            .omitted_files
            .iter()
            .map(|file| format!("Not read or committed: {} ({})", file.path, file.reason));
        committed.into_iter().chain(omitted).collect()
    }

    /// The key and the policy of a run that others will rely on. Detects anything that would
    /// invalidate the run's pass, before any model call is paid for.
    fn resolve_signing_and_policy(
        &self,
        context: &Context,
        repo: &Repo,
        settings: &Settings,
        source: &SubjectSource,
        ledger: &mut Ledger,
        notes: &mut Vec<String>,
    ) -> Result<(Option<Key>, Policy)> {
        let key = self.signing.load_key(context, repo)?;
        if key.is_some() && !self.requirements.paths.is_empty() {
            return Err(usage_error(
                "a certificate covers a whole change, and `--path` selects a part of one",
                "Omit `--path` or `--sign`",
            ));
        }
        let is_pull_request = matches!(source, SubjectSource::PullRequest { .. });
        if key.is_some() || settings.signers.is_some() || self.signers.is_given() {
            let reopened = intervention::reopen_unverified_waivers(ledger);
            notes.extend(reopened.iter().map(|id| {
                format!("{id} blocks again: its waiver was pulled with no trusted signature")
            }));
        }
        let base = source.trusted_base().map(|base| &base.commit);
        if let Some(key) = &key
            && let Ok(Some(signers)) = self.signers.load_signers(context, repo, settings, base)
            && !signers.contains_key(key)?
        {
            if is_pull_request {
                return Err(usage_error(
                    "the signing key is not among the signers",
                    "Add the key to the signers file on the base, or sign with another key",
                ));
            }
            notes.push("The signing key is not among the signers, so `verify` will not accept its certificate".into());
        }
        let policy = settings
            .policy
            .clone()
            .filter(|_| key.is_some() || is_pull_request)
            .unwrap_or_default();
        let model_count = ledger
            .parameters
            .reviewers_and_certifier()
            .map(Participant::base_name)
            .unique()
            .count();
        let unmet = policy.list_unmet_by_parameters(&ledger.parameters, model_count);
        if !unmet.is_empty() {
            return Err(usage_error(
                format!("this run could not meet {}", unmet.join(", ")),
                "Set the required reviewers and checks in review.toml or with flags",
            ));
        }
        Ok((key, policy))
    }

    /// The options as the top layer of settings.
    fn to_settings(&self, mode: &RunMode) -> Settings {
        Settings {
            implementer: mode.implementer().cloned(),
            fallback: self.fallback.clone(),
            samples: self.samples,
            notify: self.notify.clone(),
            allow_secrets: Some(self.allow_secrets.clone()),
            limits: self.limits,
            ..self.requirements.to_settings()
        }
    }

    /// The flags that a later run needs again, each preceded by a space.
    pub fn format_flags(&self, mode: &RunMode) -> String {
        let switches = [
            (self.uncommitted, " --uncommitted"),
            (self.staged, " --staged"),
            (self.same_model, " --same-model"),
            (mode.is_stepwise(), " --step"),
        ];
        let switches =
            switches.into_iter().filter_map(|(is_set, switch)| is_set.then_some(switch)).join("");
        [
            format_flag("implementer", mode.implementer()),
            self.requirements.format_flags(),
            format_flag("fallback", &self.fallback),
            format_flag("allow-secret", &self.allow_secrets),
            switches,
        ]
        .concat()
    }

    /// Requires that every reviewer of a visual check supports images, and that the checks'
    /// criteria are unchanged since round 1, so that no result has influenced them.
    fn ensure_image_support(
        &self,
        agents: &AgentSet,
        parameters: &ReviewParameters,
        previous_ledger: Option<&Ledger>,
    ) -> Result<()> {
        let text_only_reviewer = parameters
            .reviewers_and_certifier()
            .chain(&parameters.fallback)
            .find(|reviewer| !agents.get_agent(reviewer).supports_images());
        if let Some((reviewer, visual)) = text_only_reviewer.zip(parameters.visuals.first()) {
            return Err(usage_error(
                format!(
                    "{} cannot read the images that `{}` produces",
                    reviewer.agent, visual.check
                ),
                "Choose claude, codex, anthropic, openai or google. For a program or server that supports images, set `images = true`",
            ));
        }
        let has_changed_visuals = previous_ledger.is_some_and(|ledger| {
            !ledger.rounds.is_empty() && ledger.parameters.visuals != parameters.visuals
        });
        if has_changed_visuals && !self.should_continue {
            return Err(usage_error(
                "the `visuals` differ from those that were declared before round 1",
                "Restore the `visuals`. Or a human can pass `--continue`, which is recorded in the ledger and has everything reviewed again",
            ));
        }
        Ok(())
    }

    /// Flags declare the budget before round 1. After that they may only repeat it.
    fn declare_budget(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        ledger: &mut Ledger,
    ) -> Result<()> {
        if !budget::declare_budget(ledger, &self.budget.allow, self.budget.max_files) {
            let hints = hints::build_hints(context, &repo_context.repo, ledger);
            return Err(usage_error(
                format!(
                    "the flags disagree with the budget that was declared: {}",
                    describe::format_budget(ledger)
                ),
                format!(
                    "Omit the flags, or change the budget with `{} budget{} --allow GLOB --max-files N --reason TEXT`",
                    hints.review_command, hints.subject_arguments
                ),
            ));
        }
        Ok(())
    }
}

/// The inputs that the steps of [`RunOptions::prepare_run`] share.
struct RunPreparer<'a> {
    options: &'a RunOptions,
    context: &'a Context,
    repo_context: &'a RepoContext,
    store: &'a Store,
    mode: &'a RunMode,
    attribution: Attribution,
    trusted_base: Option<ResolvedRef>,
    source: SubjectSource,
    snapshot: AuthorSnapshot,
}

impl RunPreparer<'_> {
    fn is_pull_request(&self) -> bool {
        matches!(self.source, SubjectSource::PullRequest { .. })
    }

    /// Loads the settings with the options applied, and refuses a run that is not authorized.
    fn load_authorized_config(
        &self,
        is_spec: bool,
        previous_ledger: Option<&Ledger>,
    ) -> Result<LoadedConfig> {
        let repo = &self.repo_context.repo;
        let trusted_base = self.trusted_base.as_ref();
        let mut loaded = load_run_config(self.context, repo, &self.source, trusted_base)?;
        loaded.settings = self.options.to_settings(self.mode).merge(loaded.settings);
        let request = RunRequest {
            options: self.options,
            repo,
            trusted_base,
            settings: &loaded.settings,
            // A pull request does not inherit its goal and floor from its ledger.
            previous_ledger: previous_ledger.filter(|_| !self.is_pull_request()),
            is_spec,
        };
        authorization::authorize_run(self.context.caller, &request)?;
        Ok(loaded)
    }

    fn resolve_agents_and_parameters(
        &self,
        settings: &Settings,
        spec: Option<&Document>,
        is_spec: bool,
        previous_ledger: Option<&Ledger>,
    ) -> Result<(AgentSet, ReviewParameters)> {
        let Self { options, context, repo_context, mode, snapshot, .. } = self;
        let repo = &repo_context.repo;
        let authors = parameters::collect_authors(
            context.caller,
            repo,
            snapshot,
            &options.authors,
            previous_ledger,
        )?;
        let registry = Registry::new(settings, repo.root());
        let agents = select_agents(&registry, mode, previous_ledger, &authors)?;
        let parameters = ReviewParameters {
            same_model: options.same_model,
            authors,
            ..parameters::build_parameters(
                &options.requirements,
                settings,
                &agents,
                spec,
                is_spec,
                previous_ledger,
            )?
        };
        options.ensure_image_support(&agents, &parameters, previous_ledger)?;
        Ok((agents, parameters))
    }

    /// Records the author's new work and `parameters` in `ledger`. Returns a note for the user.
    fn update_previous_ledger(
        &self,
        ledger: &mut Ledger,
        parameters: ReviewParameters,
        exclusions: &ExclusionFilter,
    ) -> Result<Option<String>> {
        let Self { options, repo_context, store, mode, attribution, snapshot, .. } = self;
        let only_certifies = self.is_pull_request() && matches!(mode, RunMode::ReviewOnly);
        let fix_policy = if options.discard || only_certifies {
            UndeliveredFixPolicy::Discard
        } else {
            UndeliveredFixPolicy::Replay
        };
        let repo = &repo_context.repo;
        let note =
            import::import_snapshot(repo, ledger, exclusions, snapshot, fix_policy, attribution)?;
        // A revocation is saved now, so that it persists if the independence check fails later.
        if independence::record_authors(ledger, &parameters.authors) {
            store.save(ledger)?;
        }
        intervention::set_parameters(ledger, parameters, attribution);
        Ok(note)
    }

    /// Applies inherited findings, the budget, the fallback agent and `--continue` to `ledger`.
    /// Returns the signing key and the policy.
    fn finalize_ledger(
        &self,
        ledger: &mut Ledger,
        agents: &mut AgentSet,
        settings: &Settings,
        notes: &mut Vec<String>,
    ) -> Result<(Option<Key>, Policy)> {
        let Self { options, context, repo_context, store, mode, source, snapshot, .. } = self;
        let repo = &repo_context.repo;
        notes.extend(inheritance::inherit_unsettled_findings(
            repo,
            ledger,
            store.path(),
            snapshot,
        )?);
        notes.extend(parameters::check_selected_findings(ledger, &options.only)?);
        notes.extend(options.describe_uncommitted_edits(snapshot, mode));
        let (key, policy) =
            options.resolve_signing_and_policy(context, repo, settings, source, ledger, notes)?;
        options.declare_budget(context, repo_context, ledger)?;
        import::ensure_independence(ledger)?;
        notes.extend(replace_unavailable_agents(agents, ledger)?);
        if options.should_continue {
            interventions::record_intervention(
                ledger,
                InterventionKind::Continued,
                &self.attribution,
            );
        }
        Ok((key, policy))
    }

    /// Refuses a change to an agent's script. Returns a note on changes that the run ignores.
    fn check_changed_paths(
        &self,
        ledger: &Ledger,
        agents: &AgentSet,
        branch_config: BranchConfig,
    ) -> Result<Option<String>> {
        let changed_paths = list_changed_paths(&self.repo_context.repo, ledger.tip())?;
        parameters::require_unchanged_scripts(self.context, agents.list_scripts(), &changed_paths)?;
        Ok(parameters::describe_ignored_changes(branch_config, &changed_paths))
    }

    fn into_run_config(
        self,
        ledger: &Ledger,
        agents: AgentSet,
        settings: &Settings,
        exclusions: ExclusionFilter,
        spec: Option<Document>,
    ) -> Result<RunConfig> {
        let Self { options, context, repo_context, mode, trusted_base, source, .. } = self;
        let repo = &repo_context.repo;
        let trusted_commit = trusted_base.as_ref().map(|base| &base.commit);
        Ok(RunConfig {
            project_rules: project_rules::read_rules(
                repo,
                trusted_commit,
                budget::get_author_files(ledger),
            )?,
            copy: parameters::list_files_to_copy(repo.root(), settings, &ledger.parameters)?,
            exclusions,
            confirm_fixes: mode.is_stepwise(),
            waits_for_usage_limit: options.wait,
            only: options.only.clone(),
            deliver: !options.no_deliver && options.subject.patch.is_none(),
            branch: repo.current_branch(),
            key_files: options.signing.list_key_files(context, repo),
            source,
            spec,
            ..RunConfig::new(agents, settings, context.cache_directory.clone())?
        })
    }
}

/// The commit that the settings and the project's rules come from. An agent chooses its own
/// `--base`, and a build's base is a commit of its own branch, so those get the default branch.
fn find_trusted_base(
    caller: Caller,
    repo: &Repo,
    source: &SubjectSource,
    snapshot: &AuthorSnapshot,
) -> Option<ResolvedRef> {
    let default_branch = match source {
        SubjectSource::PullRequest { .. } => None,
        _ if caller != Caller::Human && !repo.is_private() => repo.find_default_branch(),
        _ => base::find_other_default_branch(repo).filter(|_| snapshot.may_be_empty),
    };
    default_branch.or_else(|| source.trusted_base().cloned())
}

/// An automatically selected reviewer is also independent of `authors`, where that is possible.
fn select_agents(
    registry: &Registry<'_>,
    mode: &RunMode,
    previous_ledger: Option<&Ledger>,
    authors: &[Model],
) -> Result<AgentSet> {
    let needs_implementer = matches!(mode, RunMode::Fix { .. });
    let fixers = previous_ledger.map_or_default(independence::list_fix_models);
    let excluded_models = fixers.iter().copied().chain(authors).collect_vec();
    match AgentSet::select_agents(registry, needs_implementer, &excluded_models) {
        Err(_) if !authors.is_empty() => {
            AgentSet::select_agents(registry, needs_implementer, &fixers)
        }
        result => result,
    }
}

/// The ledger's name: the file stem of `path`, unless the user chose the path with `--ledger`.
fn choose_ledger_name(context: &Context, path: &Path, subject: &Subject) -> String {
    match path.file_stem().filter(|_| context.ledger_path.is_none()) {
        Some(stem) => stem.to_string_lossy().into_owned(),
        None => catalog::derive_ledger_name(subject),
    }
}

/// Replaces each unavailable agent with the fallback. Returns a note for each replacement.
fn replace_unavailable_agents(agents: &mut AgentSet, ledger: &mut Ledger) -> Result<Vec<String>> {
    let unavailable = agents
        .unavailable
        .drain(..)
        .unique_by(|(participant, _)| participant.base_name().to_owned());
    let replace = |(participant, error): (Participant, anyhow::Error)| {
        let reason = secrets::redact(&error.to_string()).into();
        if !independence::apply_fallback(ledger, &participant, &reason) {
            return Err(error);
        }
        Ok(format!("The fallback replaces {}: {error}", participant.agent))
    };
    unavailable.map(replace).collect()
}
