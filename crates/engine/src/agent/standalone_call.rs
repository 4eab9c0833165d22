//! A single agent call outside the review loop, made in an empty repository.

use std::cell::RefCell;

use anyhow::Result;
use ledger_schema::{Role, Usage};
use review_core::ledger::limits::{Limits, RemainingQuota, ResourceUsage};
use review_core::pricing::Prices;
use serde_json::{Value, json};

use super::registry::ResolvedAgent;
use super::{AgentError, AgentRequest, AgentResponse, UsageCounter};
use crate::git::Repo;
use crate::process::ProcessTag;

pub struct StandaloneCall<'a> {
    pub prompt: &'a str,
    pub schema: &'a Value,
    pub prices: &'a Prices,
    pub limits: Limits,
}

impl StandaloneCall<'_> {
    /// Calls the agent as a reviewer. The usage is returned even if the call fails.
    pub async fn send_request(
        &self,
        resolved: &ResolvedAgent,
    ) -> Result<(Result<AgentResponse, AgentError>, Usage)> {
        let temporary_directory = crate::os::create_temporary_directory()?;
        let repo = Repo::create(&temporary_directory.path().join("review"))?;
        let [schema_file, description_file] =
            ["schema.json", "request.json"].map(|name| temporary_directory.path().join(name));
        std::fs::write(&schema_file, self.schema.to_string())?;
        let description =
            json!({ "round": 1, "commit": "0".repeat(40), "files": [], "findings": [] });
        std::fs::write(&description_file, description.to_string())?;
        let usage_counter = UsageCounter::default();
        let request = AgentRequest {
            role: Role::Review,
            effort: resolved.select_effort(Role::Review),
            prompt: self.prompt,
            images: &[],
            schema: self.schema,
            schema_file: &schema_file,
            description_file: &description_file,
            working_directory: repo.root(),
            file_tools: None,
            resumed_conversation: None,
            idle_timeout: self.limits.idle_timeout,
            remaining_quota: RemainingQuota::from_usage(
                &ResourceUsage::default(),
                0,
                self.limits,
                true,
            ),
            prices: self.prices,
            usage_counter: &usage_counter,
            partial_reply: &RefCell::default(),
            tool_calls: &RefCell::default(),
            process_tag: &ProcessTag::from_path(temporary_directory.path()),
        };
        let response = resolved.send_request(&request).await;
        let reported_model = response.as_ref().ok().and_then(|response| response.model.clone());
        let price =
            self.prices.find_price(&reported_model.unwrap_or_else(|| resolved.agent.model()));
        Ok((
            response,
            price.map_or(usage_counter.total(), |price| {
                price.estimate_total_cost(usage_counter.total())
            }),
        ))
    }
}
