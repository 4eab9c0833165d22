//! Estimation of a run's cost from the prompts that it would send.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Participant, Role, RunOutcome, Usage};
use review_core::convergence::{self, Step, schedule};
use review_core::findings::assignment::ReviewRequest;
use review_core::text;
use serde::Serialize;

use super::Engine;
use super::build::BuildTask;
use super::fix::FixTask;
use super::task::{CallSpec, Task};
use crate::agent::Billing;

/// The assumed size of a reply, including reasoning. The actual size is unknown in advance.
pub const ESTIMATED_REPLY_TOKENS: u64 = 4000;

/// The estimate for one call in a new conversation, without tool use.
#[derive(Serialize)]
pub struct CallEstimate {
    pub role: Role,
    #[serde(flatten)]
    pub participant: Participant,
    pub usage: Usage,
    #[serde(skip)]
    pub first_round_only: bool,
}

pub struct Estimate {
    /// The outcome of the run, if it would end without any call.
    pub outcome: Option<RunOutcome>,
    /// The calls to each reviewer, the implementer and the certifier.
    pub calls: Vec<CallEstimate>,
}

impl Engine<'_> {
    /// Calls no agent, and does not save the ledger.
    pub fn estimate_run(mut self) -> Result<Estimate> {
        if let Step::End(outcome) = convergence::next_step(&self.ledger) {
            return Ok(Estimate { outcome: Some(outcome), calls: Vec::new() });
        }
        let certification = schedule::build_certification_request(&self.ledger);
        let parameters = self.ledger.parameters.clone();
        let reviews =
            parameters.reviewers.into_iter().cartesian_product(0..=parameters.extra_samples);
        let reviews = reviews
            .map(|(participant, sample)| ReviewRequest {
                reviewer: participant,
                sample,
                role: Role::Review,
                ..certification.clone()
            })
            .collect_vec();
        let mut calls = Vec::new();
        if matches!(convergence::next_step(&self.ledger), Step::Build(_)) {
            calls.push(self.estimate_call(self.create_build_spec(Role::Build)?, &BuildTask(None))?);
        }
        for request in reviews.into_iter().chain([certification]) {
            if request.role == Role::Certify
                && let Some(spec) = self.create_fix_spec(Vec::new())?
            {
                calls.push(self.estimate_call(spec, &FixTask)?);
            }
            for (spec, request) in self.create_review_specs(request)? {
                calls.push(CallEstimate {
                    first_round_only: request.sample > 0,
                    ..self.estimate_call(spec, &request)?
                });
            }
        }
        Ok(Estimate { outcome: None, calls })
    }

    fn estimate_call(&mut self, spec: CallSpec, task: &impl Task) -> Result<CallEstimate> {
        let content = self.load_content()?;
        let prompt =
            task.build_prompt(self, &spec, self.build_prompt_input(&spec, &content, None)?);
        let usage = Usage {
            input_tokens: Some(text::estimate_tokens(&prompt) as u64),
            output_tokens: Some(ESTIMATED_REPLY_TOKENS),
            subscription: self.config.agents.get_agent(&spec.participant).billing
                == Billing::Subscription,
            ..Usage::default()
        };
        let usage = self
            .config
            .prices
            .find_price(&spec.participant.model)
            .map_or(usage, |price| price.estimate_request_cost(usage));
        Ok(CallEstimate {
            role: spec.role,
            participant: spec.participant,
            usage,
            first_round_only: false,
        })
    }
}
