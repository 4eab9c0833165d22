//! The reasoning effort that the settings require of a pass.

use std::collections::BTreeMap;

use itertools::Itertools;
use ledger_schema::{Effort, Participant, Pass};

/// The minimum effort of each reviewer and of the certifier.
#[derive(Debug)]
pub struct EffortRequirements {
    /// The `effort` in the settings, by agent name. Any other agent needs the default.
    pub configured: BTreeMap<String, Effort>,
    /// The value of `--effort`, which caps each agent's minimum.
    pub requested: Option<Effort>,
}

impl EffortRequirements {
    /// A description of each minimum that `pass` does not reach.
    pub fn list_unmet(&self, pass: &Pass) -> Vec<String> {
        let describe_unmet = |participant: &Participant| {
            let agent = participant.base_name();
            let name = agent.split_once(':').map_or(agent, |(name, _model)| name);
            let configured = self.configured.get(name).copied();
            let minimum = configured.unwrap_or(Effort::REVIEW_DEFAULT);
            let minimum = self.requested.map_or(minimum, |requested| requested.min(minimum));
            // A model may have rejected the default, but a configured effort must be on record.
            let is_unrecorded = configured.is_some()
                && *participant == pass.parameters.certifier
                && pass.effort.is_none();
            (participant.review_effort() < minimum || is_unrecorded)
                .then(|| format!("the effort `{minimum}` for {name}"))
        };
        pass.parameters.reviewers_and_certifier().filter_map(describe_unmet).unique().collect()
    }
}
