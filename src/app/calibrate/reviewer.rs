//! Configures each agent of a calibration to review alone, without the project's checks or rules.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Participant, ReviewParameters, Severity};
use review_engine::agent::registry::Registry;
use review_engine::agent::selection::AgentSet;
use review_engine::config::Settings;
use review_engine::run::RunConfig;

use crate::app::options::Requirements;
use crate::app::run::parameters;

pub struct Reviewer {
    pub config: RunConfig,
    pub parameters: ReviewParameters,
}

impl Reviewer {
    pub fn get_participant(&self) -> &Participant {
        &self.parameters.reviewers[0]
    }

    pub fn get_name(&self) -> &str {
        &self.get_participant().agent
    }

    pub fn get_cache_directory(&self) -> PathBuf {
        self.config.cache_directory.join("calibration")
    }
}

/// Returns the reviewers in `settings`, and the agent named `confirmer_name`.
pub fn configure_agents(
    settings: Settings,
    confirmer_name: Option<&str>,
    root: &Path,
) -> Result<(Vec<Reviewer>, Option<Reviewer>)> {
    let Settings { reviewers, agents, lenses, prices, limits, effort, .. } = settings;
    let mut settings = Settings { lenses, limits, agents, prices, effort, ..Settings::default() };
    // Without `names`, the reviewer is selected automatically.
    let mut configure_agent = |names: Option<Vec<String>>| {
        settings.reviewers = names;
        let agent_set = AgentSet::select_agents(&Registry::new(&settings, root), false, &[])?;
        let requirements = Requirements { floor: Some(Severity::Major), ..Requirements::default() };
        let parameters =
            parameters::build_parameters(&requirements, &settings, &agent_set, None, false, None)?;
        let config =
            RunConfig { first_review_only: true, ..RunConfig::new(agent_set, &settings, None)? };
        anyhow::Ok(Reviewer { config, parameters })
    };
    let reviewers = match reviewers {
        Some(names) if !names.is_empty() => names
            .into_iter()
            .unique()
            .map(|name| configure_agent(Some(vec![name])))
            .try_collect()?,
        // Agent selection rejects an empty list.
        names => vec![configure_agent(names)?],
    };
    let confirmer = confirmer_name.map(|name| configure_agent(Some(vec![name.to_owned()])));
    Ok((reviewers, confirmer.transpose()?))
}
