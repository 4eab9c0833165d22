//! A team's policy: its requirements for a pass, and who may waive or override.

use itertools::Itertools;
use ledger_schema::{Independence, Model, Pass, ReviewParameters, Severity};
use serde::Deserialize;

use crate::ledger::budget;
use crate::text;

/// What `verify` requires of a pass. The policy is read from the tip of the base.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Globs of the models that may review, as `vendor/model`. Default: any.
    pub reviewers: Option<Vec<String>>,
    /// The minimum number of distinct models that must have reviewed.
    pub min_reviewers: usize,
    /// Whether no reviewer may share a vendor with a model that wrote or fixed the subject.
    pub different_vendors: bool,
    /// Checks that must have passed, besides `checks` and `final_checks`.
    pub checks: Vec<String>,
    /// Whether the checks must have run in a sandbox.
    pub sandbox: bool,
    /// The severity at and above which findings must have blocked.
    pub floor: Option<Severity>,
    /// Who may waive or defer. Default: anyone with write access.
    pub waivers: Option<Vec<String>>,
    /// Who may approve a pull request that has no pass. Default: the repository's administrators.
    pub admins: Option<Vec<String>>,
    /// The maximum cost, in US dollars, of one pull request's metered calls over all runs. Default:
    /// `limits.max_cost`.
    pub max_cost: Option<f64>,
}

impl Policy {
    /// A description of each condition that `pass` does not meet.
    pub fn list_unmet(&self, pass: &Pass) -> Vec<String> {
        let allowed = self.reviewers.as_ref().map(|globs| {
            budget::compile_globs(&globs.iter().map(|glob| glob.to_lowercase()).collect_vec())
                .unwrap_or_default()
        });
        let is_disallowed = |model: &&Model| {
            allowed.as_ref().is_some_and(|allowed| !allowed.is_match(model.to_string()))
        };
        let disallowed_reviewers = pass
            .reviewer_models
            .iter()
            .filter(is_disallowed)
            .map(|model| ("reviewers", format!("{model} is not an allowed reviewer")));
        let same_vendor = (self.different_vendors
            && pass.independence < Independence::DifferentVendors)
            .then(|| {
                (
                    "different_vendors",
                    "a reviewer has the same vendor as an author or implementer".into(),
                )
            });
        let waivers = (pass.waivers.iter())
            .filter(|waiver| {
                self.waivers.as_ref().is_some_and(|names| !contains_account(names, &waiver.user))
            })
            .map(|waiver| {
                ("waivers", format!("{} may not waive or defer {}", waiver.user, waiver.id))
            });
        disallowed_reviewers
            .chain(same_vendor)
            .chain(waivers)
            .map(format_condition)
            .chain(self.list_unmet_by_parameters(&pass.parameters, pass.reviewer_models.len()))
            .collect()
    }

    /// The unmet conditions that are known before any review, from `parameters` and the number of
    /// reviewing models.
    pub fn list_unmet_by_parameters(
        &self,
        parameters: &ReviewParameters,
        model_count: usize,
    ) -> Vec<String> {
        let too_few_reviewers = (model_count < self.min_reviewers).then(|| {
            (
                "min_reviewers",
                format!(
                    "{}, but {} required",
                    text::format_count(model_count, "model"),
                    self.min_reviewers
                ),
            )
        });
        let checks = (self.checks.iter())
            .filter(|check| !parameters.all_checks().contains(check))
            .map(|check| ("checks", format!("`{check}` is not run")));
        let floor = (self.floor.filter(|floor| *floor < parameters.floor))
            .map(|floor| ("floor", format!("{floor} findings do not block")));
        let sandbox = (self.sandbox && parameters.has_unsandboxed_checks())
            .then(|| ("sandbox", "the checks run without a sandbox".into()));
        too_few_reviewers
            .into_iter()
            .chain(checks)
            .chain(sandbox)
            .chain(floor)
            .map(format_condition)
            .collect()
    }
}

fn format_condition((key, reason): (&str, String)) -> String {
    format!("the policy's `{key}` ({reason})")
}

/// Whether `names` contains the account `name`, ignoring a leading `@` and, as forges do, case.
pub fn contains_account(names: &[String], name: &str) -> bool {
    let normalize = |name: &str| name.trim_start_matches('@').to_lowercase();
    names.iter().any(|listed| normalize(listed) == normalize(name))
}
