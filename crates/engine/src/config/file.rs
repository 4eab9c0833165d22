//! The schema of `review.toml`, with its validation and merging.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use ledger_schema::{Effort, Severity, VisualCheck};
use review_core::ledger::budget;
use review_core::ledger::floor::default_floor;
use review_core::ledger::limits::Limits;
use review_core::pricing::Price;
use review_core::verdict::PassRequirements;
use review_core::verdict::effort::EffortRequirements;
use review_core::verdict::policy::Policy;
use serde::Deserialize;

use super::agent::AgentSettings;
use super::watch::WatchSettings;
use crate::error::usage_error;
use crate::sandbox::SandboxSettings;
use crate::secrets;

/// The settings of `review`. Flags override the project's file, which overrides the user's.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(title = "review.toml"))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The branch that changes are merged into. Default: the tracked or the default branch.
    pub base: Option<String>,
    /// The agent that makes the fixes, as AGENT or AGENT:MODEL.
    pub implementer: Option<String>,
    /// The agents that review each round in parallel, as AGENT, AGENT:MODEL or either with +LENS.
    pub reviewers: Option<Vec<String>>,
    /// The number of reviews per reviewer in the first round. Default: 1.
    pub samples: Option<NonZero<usize>>,
    /// The agent for the final, fresh review. Default: the first reviewer, without a lens.
    pub certifier: Option<String>,
    /// The agent that replaces an unavailable agent.
    pub fallback: Option<String>,
    /// The value of `--effort`, which replaces each agent's `effort`.
    #[serde(skip)]
    pub effort: Option<Effort>,
    /// Commands that must succeed in every round of a change.
    pub checks: Option<Vec<String>>,
    /// Commands that must succeed in every round of a spec.
    pub spec_checks: Option<Vec<String>>,
    /// Commands that must succeed before a change passes.
    pub final_checks: Option<Vec<String>>,
    /// Checks of a change that produce images for the reviewers to evaluate.
    pub visuals: Option<Vec<VisualCheck>>,
    /// The command that prepares a worktree for the checks.
    pub setup: Option<String>,
    /// The command that formats each fix before the checks. Only its edits to the fix's files are kept.
    pub format: Option<String>,
    /// Ignored files that the checks need.
    pub copy: Option<Vec<String>>,
    /// The environment variables with credentials that are passed to `setup` and the checks.
    pub pass_env: Option<Vec<String>>,
    /// Globs of the files whose keys and tokens may be sent to models.
    pub allow_secrets: Option<Vec<String>>,
    /// Globs of the files that no fix may modify.
    pub protected: Option<Vec<String>>,
    /// Globs of generated files, which are listed but not shown to reviewers.
    pub generated: Option<Vec<String>>,
    /// Globs of the files that are not reviewed. The verdict names them.
    pub exclude: Option<Vec<String>>,
    /// Whether a fix's tests are also run without the fix, to prove that they need it.
    pub prove: Option<bool>,
    /// A command that runs when a loop ends, with the result as JSON on its standard input.
    pub notify: Option<String>,
    /// An `allowed_signers` file. If set, `verify` accepts only certificates signed by its keys.
    pub signers: Option<String>,
    pub policy: Option<Policy>,
    /// Custom lenses, by name: instructions for what a reviewer should focus on.
    #[serde(default)]
    pub lenses: BTreeMap<String, String>,
    /// Whether an implementer gets a shell outside a sandbox.
    pub shell: Option<bool>,
    #[serde(default)]
    pub sandbox: SandboxSettings,
    #[serde(default)]
    pub limits: LimitSettings,
    #[serde(default)]
    pub watch: WatchSettings,
    /// Custom agents, and settings for built-in agents, by name.
    #[serde(default)]
    pub agents: BTreeMap<String, AgentSettings>,
    /// Prices, by `vendor/model`.
    #[serde(default)]
    pub prices: BTreeMap<String, Price>,
}

/// The limits at which a run pauses.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct LimitSettings {
    /// The maximum duration of a run. Default: "2h".
    #[serde(default, deserialize_with = "humantime_serde::deserialize")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub max_time: Option<Duration>,
    /// The maximum cost of metered calls, in US dollars. Default: 25.
    pub max_cost: Option<f64>,
    /// The maximum number of model calls. Default: 100.
    pub max_calls: Option<usize>,
    /// The maximum number of input and output tokens.
    pub max_tokens: Option<u64>,
    /// The maximum number of review rounds.
    pub max_rounds: Option<usize>,
    /// The maximum number of parallel calls. Default: 8.
    pub jobs: Option<NonZero<usize>>,
    /// The timeout for an agent that produces no output. Default: "10m".
    #[serde(default, deserialize_with = "humantime_serde::deserialize")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub idle: Option<Duration>,
}

impl Settings {
    /// Parses and validates `text`. `origin` names its source in error messages.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let invalid_error = |reason: &str| {
            usage_error(
                format!("{origin} is not valid: {reason}"),
                "Correct the file; docs/configuration.md lists every key",
            )
        };
        if text.len() as u64 > super::MAX_FILE_MIB << 20 {
            return Err(invalid_error(&format!(
                "the file is over the limit of {} MiB",
                super::MAX_FILE_MIB
            )));
        }
        let settings: Self =
            toml::from_str(text).map_err(|error| invalid_error(error.to_string().trim_end()))?;
        if let Some((model, _)) = settings.prices.iter().find(|(_, price)| !price.is_valid()) {
            return Err(invalid_error(&format!(
                "a price of {model} is not an amount of US dollars"
            )));
        }
        for (name, agent) in &settings.agents {
            agent.validate(name).map_err(|reason| invalid_error(&reason))?;
        }
        if settings
            .visuals
            .iter()
            .flatten()
            .any(|visual| visual.images.is_empty() || visual.criteria.verbatim().trim().is_empty())
        {
            return Err(invalid_error("each of the `visuals` needs `images` and `criteria`"));
        }
        let policy = settings.policy.clone().unwrap_or_default();
        if policy.max_cost.is_some_and(|cost| cost.is_nan() || cost < 0.0) {
            return Err(invalid_error("the policy's `max_cost` is not an amount of US dollars"));
        }
        for globs in [
            &settings.allow_secrets,
            &settings.protected,
            &settings.generated,
            &settings.exclude,
            &policy.reviewers,
        ]
        .into_iter()
        .flatten()
        {
            budget::compile_globs(globs).map_err(|error| invalid_error(&error.to_string()))?;
        }
        Ok(settings)
    }

    /// Fills each unset value from `defaults`.
    #[must_use]
    pub fn merge(self, defaults: Self) -> Self {
        let (limits, default_limits) = (self.limits, defaults.limits);
        Self {
            base: self.base.or(defaults.base),
            implementer: self.implementer.or(defaults.implementer),
            reviewers: self.reviewers.or(defaults.reviewers),
            certifier: self.certifier.or(defaults.certifier),
            fallback: self.fallback.or(defaults.fallback),
            effort: self.effort.or(defaults.effort),
            checks: self.checks.or(defaults.checks),
            spec_checks: self.spec_checks.or(defaults.spec_checks),
            final_checks: self.final_checks.or(defaults.final_checks),
            setup: self.setup.or(defaults.setup),
            format: self.format.or(defaults.format),
            visuals: self.visuals.or(defaults.visuals),
            copy: self.copy.or(defaults.copy),
            pass_env: self.pass_env.or(defaults.pass_env),
            allow_secrets: self
                .allow_secrets
                .into_iter()
                .chain(defaults.allow_secrets)
                .reduce(|first, second| [first, second].concat()),
            protected: self.protected.or(defaults.protected),
            shell: self.shell.or(defaults.shell),
            samples: self.samples.or(defaults.samples),
            generated: self.generated.or(defaults.generated),
            exclude: self.exclude.or(defaults.exclude),
            prove: self.prove.or(defaults.prove),
            notify: self.notify.or(defaults.notify),
            signers: self.signers.or(defaults.signers),
            policy: self.policy.or(defaults.policy),
            lenses: defaults.lenses.into_iter().chain(self.lenses).collect(),
            limits: LimitSettings {
                max_time: limits.max_time.or(default_limits.max_time),
                max_cost: limits.max_cost.or(default_limits.max_cost),
                max_calls: limits.max_calls.or(default_limits.max_calls),
                max_tokens: limits.max_tokens.or(default_limits.max_tokens),
                max_rounds: limits.max_rounds.or(default_limits.max_rounds),
                jobs: limits.jobs.or(default_limits.jobs),
                idle: limits.idle.or(default_limits.idle),
            },
            sandbox: self.sandbox.merge(defaults.sandbox),
            watch: self.watch.merge(defaults.watch),
            agents: defaults.agents.into_iter().chain(self.agents).collect(),
            prices: defaults.prices.into_iter().chain(self.prices).collect(),
        }
    }

    /// Lists the check commands and `setup`, unredacted.
    pub fn list_commands(&self) -> Vec<String> {
        let checks =
            [&self.checks, &self.spec_checks, &self.final_checks].into_iter().flatten().flatten();
        checks
            .chain(self.visuals.iter().flatten().map(|visual| &visual.check))
            .chain(&self.setup)
            .cloned()
            .collect()
    }

    pub fn list_visual_checks(&self, is_spec: bool) -> Vec<VisualCheck> {
        let visuals = self.visuals.iter().flatten().filter(|_| !is_spec);
        visuals
            .map(|visual| VisualCheck { check: secrets::redact(&visual.check), ..visual.clone() })
            .collect()
    }

    /// Lists the per-round checks and the final checks, redacted as a ledger stores them.
    pub fn list_checks(&self, is_spec: bool) -> Result<[Vec<String>; 2]> {
        let lists =
            if is_spec { [&self.spec_checks, &None] } else { [&self.checks, &self.final_checks] };
        let mut lists = lists.map(|list| list.clone().unwrap_or_default());
        for VisualCheck { check, .. } in self.list_visual_checks(is_spec) {
            if !lists[0].contains(&check) {
                lists[0].push(check);
            }
        }
        if lists.iter().flatten().any(|check| check.trim().is_empty()) {
            return Err(usage_error(
                "a check is an empty command, which would always pass",
                "Give the command, or remove the check",
            ));
        }
        Ok(lists.map(|list| list.iter().map(|check| secrets::redact(check)).collect()))
    }

    /// The floor of a review without `--floor`. A policy's floor is meant for changes, and can only
    /// make the review of a spec stricter.
    pub fn get_default_floor(&self, is_spec: bool) -> Severity {
        let floor = self.get_policy_floor().unwrap_or(default_floor(is_spec));
        if is_spec { floor.min(default_floor(is_spec)) } else { floor }
    }

    fn get_policy_floor(&self) -> Option<Severity> {
        self.policy.as_ref()?.floor
    }

    /// Finds the first key that replaces a value of `baseline`, or allows more than `baseline`
    /// does.
    pub fn find_weakened_key(&self, baseline: &Self) -> Option<&'static str> {
        fn is_replaced<T: PartialEq>(value: Option<&T>, baseline: Option<&T>) -> bool {
            baseline.is_some() && value != baseline
        }
        fn has_extra_item<T: PartialEq>(list: Option<&Vec<T>>, other: Option<&Vec<T>>) -> bool {
            list.into_iter().flatten().any(|item| other.is_none_or(|other| !other.contains(item)))
        }
        let removes_item =
            |list: fn(&Self) -> Option<&Vec<String>>| has_extra_item(list(baseline), list(self));
        let adds_item =
            |list: fn(&Self) -> Option<&Vec<String>>| has_extra_item(list(self), list(baseline));
        let has_reviewers = baseline.reviewers.is_some();
        let redefines_agent =
            baseline.agents.iter().any(|(name, agent)| self.agents.get(name) != Some(agent));
        let adds_agent = self.agents.keys().any(|name| !baseline.agents.contains_key(name));
        let changes_first_reviewer =
            self.reviewers.iter().flatten().next() != baseline.reviewers.iter().flatten().next();
        let keys = [
            (
                "reviewers",
                removes_item(|settings| settings.reviewers.as_ref())
                    || (has_reviewers && changes_first_reviewer),
            ),
            (
                "certifier",
                (has_reviewers || baseline.certifier.is_some())
                    && self.certifier != baseline.certifier,
            ),
            ("base", self.base.is_some() && self.base != baseline.base),
            ("fallback", has_reviewers && self.fallback != baseline.fallback),
            ("agents", redefines_agent || (has_reviewers && adds_agent)),
            ("lenses", has_reviewers && self.lenses != baseline.lenses),
            ("samples", self.samples < baseline.samples),
            ("checks", removes_item(|settings| settings.checks.as_ref())),
            ("spec_checks", removes_item(|settings| settings.spec_checks.as_ref())),
            ("final_checks", removes_item(|settings| settings.final_checks.as_ref())),
            ("visuals", has_extra_item(baseline.visuals.as_ref(), self.visuals.as_ref())),
            ("setup", is_replaced(self.setup.as_ref(), baseline.setup.as_ref())),
            ("format", is_replaced(self.format.as_ref(), baseline.format.as_ref())),
            ("protected", removes_item(|settings| settings.protected.as_ref())),
            ("generated", adds_item(|settings| settings.generated.as_ref())),
            ("exclude", adds_item(|settings| settings.exclude.as_ref())),
            ("allow_secrets", adds_item(|settings| settings.allow_secrets.as_ref())),
            ("pass_env", adds_item(|settings| settings.pass_env.as_ref())),
            ("copy", adds_item(|settings| settings.copy.as_ref())),
            ("shell", self.shell == Some(true) && baseline.shell != Some(true)),
            // Unlike a check or `format`, it runs outside the sandbox.
            ("notify", self.notify.is_some() && self.notify != baseline.notify),
            ("prove", baseline.prove == Some(true) && self.prove != Some(true)),
            ("sandbox", self.sandbox.is_weaker_than(&baseline.sandbox)),
            ("policy.floor", self.get_default_floor(false) > baseline.get_default_floor(false)),
        ];
        keys.into_iter().find_map(|(key, is_weakened)| is_weakened.then_some(key))
    }

    /// The requirements that these settings impose on every pass, excluding the policy's.
    pub fn build_pass_requirements(&self, is_spec: bool) -> Result<PassRequirements> {
        let efforts =
            self.agents.iter().filter_map(|(name, agent)| Some((name.clone(), agent.effort?)));
        Ok(PassRequirements {
            agent_efforts: Some(EffortRequirements {
                configured: efforts.collect(),
                requested: self.effort,
            }),
            checks: self.list_checks(is_spec)?.concat(),
            visuals: self.list_visual_checks(is_spec),
            // Only the policy enforces a floor that is stricter than the default.
            floor: self.get_policy_floor().max(Some(default_floor(is_spec))),
            ..PassRequirements::default()
        })
    }

    pub fn resolve_limits(&self) -> Result<Limits> {
        let (configured, defaults) = (&self.limits, Limits::default());
        let cost = configured.max_cost.unwrap_or(defaults.cost);
        if cost.is_nan() || cost < 0.0 {
            return Err(usage_error(
                format!("the cost limit is {cost}"),
                "Give an amount in US dollars, such as 25",
            ));
        }
        Ok(Limits {
            time: configured.max_time.unwrap_or(defaults.time),
            cost,
            total_cost: None,
            calls: configured.max_calls.unwrap_or(defaults.calls),
            tokens: configured.max_tokens,
            rounds: configured.max_rounds,
            idle_timeout: configured.idle.unwrap_or(defaults.idle_timeout),
            jobs: configured.jobs.map_or(defaults.jobs, NonZero::get),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_schema_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/review.schema.json");
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let schema = format!("{:#}\n", generator.into_root_schema_for::<Settings>().to_value());
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            std::fs::write(path, &schema).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == schema,
            "run `UPDATE_GENERATED=1 cargo test`"
        );
    }
}
