//! Selects the agents that implement, review and certify.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Independence, Model, Participant, ReviewParameters, Role};
use review_core::verdict::independence::compare_models;

use super::registry::{Registry, ResolvedAgent};
use super::{Agent, Billing};
use crate::error::{get_hint, usage_error};

/// The agents eligible for automatic selection, in order of preference.
const CANDIDATES: [&str; 8] =
    ["claude", "codex", "anthropic", "openai", "google", "gemini", "opencode", "pi"];
/// Implementer and reviewer pairs for when only one vendor is available. The stronger model
/// reviews.
const SAME_VENDOR_PAIRS: [[&str; 2]; 6] = [
    ["claude:sonnet", "claude:opus"],
    ["codex:gpt-6.2-sol", "codex:gpt-6.3-astra"],
    ["anthropic:claude-sonnet-5-6", "anthropic"],
    ["openai:gpt-6.2-sol", "openai"],
    ["google:gemini-4-hydrogen", "google"],
    ["gemini:gemini-4-hydrogen", "gemini:gemini-4-carbon"],
];

pub struct AgentSet {
    pub implementer: Option<Participant>,
    pub reviewers: Vec<Participant>,
    pub certifier: Participant,
    pub fallback: Option<Participant>,
    /// The configured agents whose probe failed, with the errors. The fallback must replace each.
    pub unavailable: Vec<(Participant, anyhow::Error)>,
    /// Why the configured fallback is disabled.
    pub fallback_note: Option<String>,
    /// The agents that the user has named, which are never replaced by one of `substitutes`.
    configured_names: Vec<String>,
    /// The agents that may replace an automatically selected one, in order of preference.
    substitutes: Vec<Participant>,
    agents: Vec<ProbedAgent>,
}

pub struct ProbedAgent {
    resolved: ResolvedAgent,
    pub billing: Billing,
}

impl ProbedAgent {
    pub fn resolved(&self) -> &ResolvedAgent {
        &self.resolved
    }
    pub fn agent(&self) -> &dyn Agent {
        &*self.resolved.agent
    }

    pub fn supports_images(&self) -> bool {
        self.resolved.supports_images
    }

    pub fn context_tokens(&self) -> usize {
        self.resolved.context_tokens
    }
}

impl AgentSet {
    /// Resolves the agents that the settings name, and fills the other roles from those that are
    /// logged in. `fixer_models` have already made fixes, so they are never selected to review.
    pub fn select_agents(
        registry: &Registry<'_>,
        needs_implementer: bool,
        fixer_models: &[&Model],
    ) -> Result<Self> {
        let settings = registry.settings();
        if settings.reviewers.as_ref().is_some_and(Vec::is_empty) {
            return Err(usage_error(
                "the list of reviewers is empty",
                "Name at least one reviewer, or remove the `reviewers` key",
            ));
        }
        let mut selector = AgentSelector {
            registry,
            agents: Vec::new(),
            unavailable: Vec::new(),
            probe_results: HashMap::new(),
        };
        let mut resolve_configured = |name: Option<&String>, role| {
            name.map(|name| selector.add_agent(name, role)).transpose()
        };
        let mut implementer = resolve_configured(
            settings.implementer.as_ref().filter(|_| needs_implementer),
            Role::Fix,
        )?;
        let reviewers = settings.reviewers.iter().flatten().unique();
        let mut reviewers: Vec<_> = reviewers
            .map(|name| resolve_configured(Some(name), Role::Review))
            .flatten_ok()
            .try_collect()?;
        let certifier = resolve_configured(settings.certifier.as_ref(), Role::Certify)?;
        let fallback = resolve_configured(settings.fallback.as_ref(), Role::Review)?;
        // An unavailable fallback is an error only if it is needed.
        let has_role =
            |fallback| reviewers.iter().chain(&implementer).chain(&certifier).contains(fallback);
        let unavailable_fallback = selector.unavailable.pop_if(|(participant, _)| {
            fallback.as_ref().is_some_and(|fallback| participant == fallback && !has_role(fallback))
        });
        let fallback_note = unavailable_fallback.map(|(participant, error)| {
            format!("There is no fallback, since {} is unavailable: {error}", participant.agent)
        });
        let fallback = fallback.filter(|_| fallback_note.is_none());
        if fallback.is_none() && !selector.unavailable.is_empty() {
            return Err(selector.unavailable.remove(0).1);
        }

        let configured = reviewers.iter().chain(&implementer).chain(&certifier).chain(&fallback);
        let configured_names = configured.map(|agent| agent.base_name().to_owned()).collect();
        let mut substitutes = Vec::new();
        if reviewers.is_empty() || (needs_implementer && implementer.is_none()) {
            let reviewer_models =
                reviewers.iter().chain(&certifier).map(|reviewer| &reviewer.model).collect_vec();
            let constraints = SelectionConstraints {
                implementer: implementer.as_ref(),
                reviewer: reviewers.first(),
                reviewer_models: &reviewer_models,
                fixer_models,
                needs_implementer,
            };
            let (selected_implementer, reviewer) = selector.select_pair(&constraints)?;
            substitutes = selector.list_available_candidates();
            // The model that would implement is the likeliest author, so its vendor comes last.
            substitutes.sort_by_key(|substitute| {
                !needs_implementer
                    && substitute.model.vendor() == selected_implementer.model.vendor()
            });
            implementer = needs_implementer.then_some(selected_implementer);
            if reviewers.is_empty() {
                reviewers.push(reviewer);
            }
        }
        let certifier = certifier.unwrap_or_else(|| {
            reviewers
                .iter()
                .find(|reviewer| reviewer.lens.is_none())
                .unwrap_or(&reviewers[0])
                .without_lens()
        });
        if let Some(participant) = implementer
            .iter()
            .chain([&certifier])
            .chain(&fallback)
            .find(|participant| participant.lens.is_some())
        {
            return Err(usage_error(
                format!("{} has a lens, but only a reviewer may have one", participant.agent),
                format!("Name the agent as {}", participant.base_name()),
            ));
        }
        Ok(Self {
            implementer,
            reviewers,
            certifier,
            fallback,
            unavailable: selector.unavailable,
            fallback_note,
            configured_names,
            substitutes,
            agents: selector.agents,
        })
    }

    /// The agents that can take the roles that `unusable` has in `parameters`. Empty if the user
    /// has named `unusable`.
    pub fn list_substitutes(
        &self,
        unusable: &Participant,
        parameters: &ReviewParameters,
    ) -> Vec<&Participant> {
        if self.configured_names.iter().any(|name| name == unusable.base_name()) {
            return Vec::new();
        }
        let is_implementer = parameters.implementer.as_ref() == Some(unusable);
        let can_take_role = |substitute: &&Participant| {
            let probed = self.get_agent(substitute);
            if is_implementer {
                probed.agent().probe(Role::Fix).is_ok()
            } else {
                parameters.visuals.is_empty() || probed.supports_images()
            }
        };
        self.substitutes.iter().filter(can_take_role).collect()
    }

    pub fn get_agent(&self, participant: &Participant) -> &ProbedAgent {
        let found = self
            .agents
            .iter()
            .find(|probed| probed.resolved.participant.base_name() == participant.base_name());
        found.expect("the review parameters name only agents in this set")
    }

    /// The files in the user's checkout that the agents execute.
    pub fn list_scripts(&self) -> impl Iterator<Item = &String> {
        self.agents.iter().flat_map(|probed| probed.agent().scripts()).unique()
    }
}

/// The constraints that an automatically selected pair must satisfy.
struct SelectionConstraints<'a> {
    implementer: Option<&'a Participant>,
    reviewer: Option<&'a Participant>,
    reviewer_models: &'a [&'a Model],
    fixer_models: &'a [&'a Model],
    needs_implementer: bool,
}

/// The state of a selection: the agents resolved so far.
struct AgentSelector<'a> {
    registry: &'a Registry<'a>,
    agents: Vec<ProbedAgent>,
    unavailable: Vec<(Participant, anyhow::Error)>,
    /// The participant or the error message for each `(name, is_implementer)` probed so far.
    probe_results: HashMap<(&'static str, bool), Result<Participant, String>>,
}

impl AgentSelector<'_> {
    fn add_agent(&mut self, name: &str, role: Role) -> Result<Participant> {
        let resolved = self.registry.resolve_agent(name)?;
        let participant = resolved.participant.clone();
        let billing = resolved.agent.probe(role).unwrap_or_else(|error| {
            self.unavailable.push((participant.clone(), error));
            Billing::Unknown
        });
        self.agents.push(ProbedAgent { resolved, billing });
        Ok(participant)
    }

    fn probe_candidate(&mut self, name: &'static str, is_implementer: bool) -> Option<Participant> {
        let result = self.probe_results.entry((name, is_implementer)).or_insert_with(|| {
            let mut resolve_and_probe = || {
                let resolved = self.registry.resolve_agent(name)?;
                let billing =
                    resolved.agent.probe(if is_implementer { Role::Fix } else { Role::Review })?;
                resolved.agent.require_auto_selectable()?;
                let participant = resolved.participant.clone();
                if participant.model.is_default() && participant.model.vendor() == name {
                    return Err(usage_error(
                        format!("the model of `{name}` is unknown, and could be from any vendor"),
                        format!("Name the agent as `{name}:PROVIDER/MODEL`"),
                    ));
                }
                self.agents.push(ProbedAgent { resolved, billing });
                Ok(participant)
            };
            resolve_and_probe().map_err(|error: anyhow::Error| {
                format!("{error}. {}", get_hint(&error).unwrap_or_default())
            })
        });
        result.clone().ok()
    }

    /// The `CANDIDATES` that can review. One that is known to be able to implement can review too.
    fn list_available_candidates(&mut self) -> Vec<Participant> {
        let find_available = |name| match self.probe_results.get(&(name, true)) {
            Some(Ok(participant)) => Some(participant.clone()),
            _ => self.probe_candidate(name, false),
        };
        CANDIDATES.into_iter().filter_map(find_available).collect()
    }

    /// Selects the first available pair that includes the participants in `constraints` and has no
    /// model that both implements and reviews. `certify` selects the same reviewer as `converge`,
    /// so that their passes agree.
    fn select_pair(
        &mut self,
        constraints: &SelectionConstraints<'_>,
    ) -> Result<(Participant, Participant)> {
        let differs_from_all = |model: &Model, others: &[&Model]| {
            others.iter().all(|other| compare_models(model, other) != Independence::SameModel)
        };
        let cross_vendor_pairs = (CANDIDATES.into_iter().enumerate())
            .flat_map(|(rank, lower_ranked)| {
                CANDIDATES[..rank].iter().flat_map(move |&higher_ranked| {
                    [[higher_ranked, lower_ranked], [lower_ranked, higher_ranked]]
                })
            })
            .map(|pair| (pair, Independence::DifferentVendors));
        let same_vendor_pairs = SAME_VENDOR_PAIRS.map(|pair| (pair, Independence::SameVendor));
        let same_model_pairs = CANDIDATES
            .map(|name| ([name; 2], Independence::SameModel))
            .into_iter()
            .filter(|_| !constraints.needs_implementer);
        let mut has_rejected_pair = false;
        for ([implementer, reviewer], min_independence) in
            cross_vendor_pairs.chain(same_vendor_pairs).chain(same_model_pairs)
        {
            let Some(implementer) = constraints
                .implementer
                .cloned()
                .or_else(|| self.probe_candidate(implementer, constraints.needs_implementer))
            else {
                continue;
            };
            let Some(reviewer) =
                constraints.reviewer.cloned().or_else(|| self.probe_candidate(reviewer, false))
            else {
                continue;
            };
            if compare_models(&implementer.model, &reviewer.model) >= min_independence
                && (constraints.implementer.is_some()
                    || !constraints.needs_implementer
                    || differs_from_all(&implementer.model, constraints.reviewer_models))
                && (constraints.reviewer.is_some()
                    || differs_from_all(&reviewer.model, constraints.fixer_models))
            {
                return Ok((implementer, reviewer));
            }
            has_rejected_pair = true;
        }
        let reasons = CANDIDATES.iter().flat_map(|&name| {
            [true, false].map(|is_implementer| {
                self.probe_results.get(&(name, is_implementer))?.as_ref().err()
            })
        });
        let independence_hint = has_rejected_pair.then_some("The available implementer and reviewer could be the same model. Name both models, as in `--implementer claude:sonnet --reviewer claude:opus`");
        let reasons = independence_hint
            .into_iter()
            .chain(reasons.flatten().map(String::as_str))
            .unique()
            .join("\n");
        Err(usage_error(
            format!("no pair of models is available:\n{reasons}"),
            "Any one of the CLIs or keys is enough. For local models, pass `--reviewer ollama:MODEL --implementer ollama:OTHER`. `review demo` shows the loop with no model at all",
        ))
    }
}
