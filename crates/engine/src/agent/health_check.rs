//! Checks that an agent can reply, with a minimal call.

use std::time::{Duration, Instant};

use anyhow::Result;
use ledger_schema::{Model, Usage};
use review_core::ledger::limits::Limits;
use review_core::pricing::Prices;

use super::registry::ResolvedAgent;
use super::standalone_call::StandaloneCall;
use crate::error::failure_error;
use crate::prompt::reply::{self, Validity};
use crate::prompt::{self, schema};

const MAX_IDLE_TIMEOUT: Duration = Duration::from_mins(1);

pub struct HealthCheckResult {
    pub model: Model,
    pub duration: Duration,
    pub usage: Usage,
}

/// Requests an empty review in an empty repository.
pub async fn check_agent(
    resolved: &ResolvedAgent,
    prices: &Prices,
    idle_timeout: Duration,
) -> Result<HealthCheckResult> {
    let (name, agent) = (&resolved.participant.agent, &*resolved.agent);
    let limits = Limits { idle_timeout: idle_timeout.min(MAX_IDLE_TIMEOUT), ..Limits::default() };
    let call = StandaloneCall {
        prompt: prompt::HEALTH_CHECK_PROMPT,
        schema: &schema::get_review_schema(),
        prices,
        limits,
    };
    let started = Instant::now();
    let (response, usage) = call.send_request(resolved).await?;
    let response =
        response.map_err(|error| failure_error(error.to_string(), error.build_hint(agent)))?;
    let validation = match reply::parse_review(&response.text).validity {
        _ if response.truncated => Err("the model stopped before completing it".into()),
        Validity::Nonstandard(error) | Validity::Malformed(error) => Err(error),
        Validity::Valid | Validity::Incomplete => Ok(()),
    };
    validation.map_err(|reason| {
        failure_error(
            format!("the reply is invalid: {reason}"),
            format!("Choose another model for `{name}`"),
        )
    })?;
    let model = response.model.unwrap_or_else(|| agent.model());
    Ok(HealthCheckResult { model, duration: started.elapsed(), usage })
}
