//! The `[watch]` table of `review.toml`.

use std::num::NonZero;

use anyhow::Result;
use review_core::pricing::to_micro_usd;
use review_core::watch::WatchLimits;
use serde::Deserialize;

use crate::error::usage_error;

/// The settings of `review watch`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WatchSettings {
    /// The bots whose comments become findings.
    pub bots: Option<Vec<String>>,
    /// A low-cost agent that filters out the comments that need no change.
    pub triage: Option<String>,
    /// The maximum number of pull requests processed in parallel. Default: 2.
    pub jobs: Option<NonZero<usize>>,
    /// The maximum cost of metered calls per action, in US dollars. Default: 5.
    pub max_action_cost: Option<f64>,
    /// The maximum cost per pull request, in US dollars. Default: 25.
    pub max_pull_cost: Option<f64>,
    /// The maximum cost per UTC day, in US dollars. Default: 50.
    pub max_daily_cost: Option<f64>,
    /// Whether an approved merge squashes.
    pub squash: Option<bool>,
}

impl WatchSettings {
    #[must_use]
    pub fn merge(self, defaults: Self) -> Self {
        Self {
            bots: self.bots.or(defaults.bots),
            triage: self.triage.or(defaults.triage),
            jobs: self.jobs.or(defaults.jobs),
            max_action_cost: self.max_action_cost.or(defaults.max_action_cost),
            max_pull_cost: self.max_pull_cost.or(defaults.max_pull_cost),
            max_daily_cost: self.max_daily_cost.or(defaults.max_daily_cost),
            squash: self.squash.or(defaults.squash),
        }
    }

    pub fn bots(&self) -> &[String] {
        self.bots.as_deref().unwrap_or_default()
    }

    pub fn resolve_limits(&self) -> Result<WatchLimits> {
        let resolve_cost_limit = |key: &str, configured: Option<f64>, default: f64| match configured
            .unwrap_or(default)
        {
            usd if usd > 0.0 => Ok(to_micro_usd(usd)),
            usd => Err(usage_error(
                format!("`{key}` under `[watch]` is {usd}"),
                "Give an amount in US dollars above 0",
            )),
        };
        Ok(WatchLimits {
            max_action_cost: resolve_cost_limit("max_action_cost", self.max_action_cost, 5.0)?,
            max_pull_request_cost: resolve_cost_limit("max_pull_cost", self.max_pull_cost, 25.0)?,
            max_daily_cost: resolve_cost_limit("max_daily_cost", self.max_daily_cost, 50.0)?,
            max_jobs: self.jobs.map_or(2, NonZero::get),
        })
    }
}
