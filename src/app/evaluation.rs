//! Decides whether a ledger's pass is live. `verify`, `status`, `list` and every report use this.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Ledger, Model, Participant, Subject};
use review_core::status::{self, CheckoutState, ReviewStatus, UnreviewedParent};
use review_core::verdict::PassRequirements;
use review_core::verdict::policy::Policy;
use review_engine::agent::registry::Registry;
use review_engine::config::{ConfigSource, Settings};
use review_engine::git::base::{self, Base, BaseRequest};
use review_engine::git::{Repo, ResolvedRef};
use review_engine::subject::RepoContext;
use review_engine::subject::checkout_state::{self, BaseSelector};

use super::context::Context;
use super::options::Requirements;
use super::{project, spec_document};

/// What a command requires of a pass. The default matches `review verify` without flags.
#[derive(Default)]
pub struct StatusRequest {
    /// A commit to evaluate instead of the user's checkout.
    pub commit: Option<CommitId>,
    pub requirements: Requirements,
    pub ignores_policy: bool,
    /// Whether a forge named `requirements.base`, which then also supplies the settings.
    pub is_base_trusted: bool,
    /// Set for the verdict of a run that has just ended. The run's parameters replace the
    /// settings, and this policy applies.
    pub run_policy: Option<Policy>,
}

/// The inputs from which the rules derive a ledger's status.
pub struct Evaluation {
    pub checkout_state: CheckoutState,
    pub requirements: PassRequirements,
}

impl Evaluation {
    pub fn get_status<'a>(&self, ledger: &'a Ledger) -> ReviewStatus<'a> {
        status::evaluate_status(ledger, &self.checkout_state, &self.requirements)
    }
}

/// Evaluates `ledger` as `review verify` would on its own branch. A ledger whose branch was
/// deleted, as after a merge, is evaluated at its last revision.
pub fn evaluate_on_own_branch(
    context: &Context,
    repo_context: &RepoContext,
    ledger: &Ledger,
) -> Result<Evaluation> {
    let commit = match &ledger.subject {
        Subject::Change { branch, .. } if *branch != repo_context.repo.current_branch() => {
            let tip = branch.as_ref().and_then(|name| repo_context.repo.find_branch_tip(name));
            Some(tip.unwrap_or_else(|| ledger.tip().commit.clone()))
        }
        _ => None,
    };
    let request = StatusRequest { commit, ..StatusRequest::default() };
    let mut evaluation = request.evaluate(context, repo_context, ledger)?;
    evaluation.checkout_state.is_commit_only = false;
    Ok(evaluation)
}

impl StatusRequest {
    pub fn evaluate(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        ledger: &Ledger,
    ) -> Result<Evaluation> {
        let repo = &repo_context.repo;
        if let Some(policy) = self.run_policy.clone() {
            let checkout_state = checkout_state::read_checkout_state(
                repo,
                ledger,
                self.commit.as_ref(),
                BaseSelector::Recorded,
            )?;
            return Ok(Evaluation {
                checkout_state,
                requirements: PassRequirements {
                    policy,
                    ..PassRequirements::from_parameters(&ledger.parameters)
                },
            });
        }
        let commit = self.commit.clone().or(repo.head()?).filter(|_| !ledger.subject.is_spec());
        let base = commit
            .map(|commit| self.select_base(context, repo, &commit, Some(ledger)))
            .transpose()?
            .flatten();
        let base_selector = match base.as_ref().map(|base| &base.reference) {
            Some(base) if self.requirements.base.is_some() => BaseSelector::Requested(base),
            base => BaseSelector::Inferred(base),
        };
        let mut checkout_state =
            checkout_state::read_checkout_state(repo, ledger, self.commit.as_ref(), base_selector)?;
        if let (Some(base), Some(pin)) = (&base, &checkout_state.pin)
            && let Some(merge_base) = &pin.merge_base
            && self.requirements.base.is_none()
            && matches!(ledger.subject, Subject::Change { .. })
            && !base.is_integrated(repo, merge_base)
            && (*merge_base == pin.commit
                || !self.has_passed_parent(context, repo_context, merge_base)?)
        {
            checkout_state.unreviewed_parent = Some(UnreviewedParent {
                base: base.reference.name.clone(),
                has_advanced: base.reference.commit != *merge_base,
                target: base.trusted.name.clone(),
            });
        }
        let settings =
            self.load_settings(context, repo_context, base.as_ref().map(|base| &base.trusted))?;
        let requirements =
            self.build_requirements(context, repo_context, &settings, Some(ledger))?;
        Ok(Evaluation { checkout_state, requirements })
    }

    pub(super) fn has_live_pass(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        ledger: &Ledger,
    ) -> Result<bool> {
        Ok(self.evaluate(context, repo_context, ledger)?.get_status(ledger).live_pass().is_some())
    }

    /// Selects the base of `commit` as a run would. Returns `None` if there is none to infer.
    pub(super) fn select_base(
        &self,
        context: &Context,
        repo: &Repo,
        commit: &CommitId,
        ledger: Option<&Ledger>,
    ) -> Result<Option<Base>> {
        let requested = self.requirements.base.as_deref();
        let configured = project::load_configured_base(context, repo, self.commit.is_some())?;
        let configured = configured.as_deref();
        let request = BaseRequest { commit, requested, configured, ledger, includes_edits: false };
        match base::select_base(repo, request) {
            Ok(base) if self.is_base_trusted => {
                Ok(Some(Base { trusted: base.reference.clone(), ..base }))
            }
            Err(_) if requested.or(configured).is_none() => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn load_settings(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        base: Option<&ResolvedRef>,
    ) -> Result<Settings> {
        let config_source = match &self.commit {
            Some(commit) => ConfigSource::Committed(
                &repo_context.repo,
                base.map_or(commit, |base| &base.commit),
            ),
            None => ConfigSource::new(&repo_context.repo, base),
        };
        Ok(self
            .requirements
            .to_settings()
            .merge(project::load_config(context, config_source)?.settings))
    }

    /// Combines `self.requirements` with the project's checks, floor and policy.
    pub fn build_requirements(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        settings: &Settings,
        ledger: Option<&Ledger>,
    ) -> Result<PassRequirements> {
        let requested = &self.requirements;
        let is_spec =
            ledger.map_or(!repo_context.files.is_empty(), |ledger| ledger.subject.is_spec());
        // An agent need not be installed for its pass to be checked.
        let find_participant = |name: &String| {
            let passes = ledger.iter().flat_map(|ledger| ledger.verdicts.iter().rev());
            let recorded = passes
                .flat_map(|pass| pass.parameters.reviewers_and_certifier())
                .find(|reviewer| reviewer.agent == *name);
            let configured =
                Registry::new(settings, repo_context.repo.root()).resolve_agent(name).ok();
            (configured.map(|agent| agent.participant).or(recorded.cloned()))
                .unwrap_or_else(|| Participant::new(name, Model::new("")))
        };
        let defaults = settings.build_pass_requirements(is_spec)?;
        Ok(PassRequirements {
            scope: requested.build_scope(settings, is_spec),
            goal: requested.goal.clone(),
            spec: spec_document::load_spec(context, repo_context, requested, None)?
                .map(|spec| spec_document::build_reference(&spec).digest),
            floor: requested.floor.or(defaults.floor),
            reviewers: requested.reviewers.iter().map(find_participant).collect_vec(),
            certifier: requested.certifier.as_ref().map(find_participant),
            effort: requested.effort,
            policy: settings.policy.clone().filter(|_| !self.ignores_policy).unwrap_or_default(),
            ..defaults
        })
    }
}
