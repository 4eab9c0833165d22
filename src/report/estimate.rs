//! The call and cost estimate that `--dry-run` prints.

use itertools::Itertools;
use ledger_schema::{ReviewParameters, Role, RunOutcome, Usage};
use review_core::pricing::Prices;
use review_core::text;
use review_engine::run::estimate::{CallEstimate, ESTIMATED_REPLY_TOKENS, Estimate};
use serde_json::{Value, json};

use super::format;
use super::terminal::{DIM, PLAIN, TerminalBuffer};

/// One possible course of a run, and the usage of each call that it makes.
struct Scenario {
    /// The key under `estimate` in the JSON output, which must never change.
    json_key: &'static str,
    label: &'static str,
    calls: Vec<Usage>,
}

pub fn render_estimate(estimate: &Estimate) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    if let Some(outcome) = estimate.outcome {
        let reason = match outcome {
            RunOutcome::Passed => "the subject has already passed",
            RunOutcome::Open => "findings are open, and nothing has changed",
            _ => "the loop needs a human",
        };
        buffer.line(PLAIN, format!("A run would call no model: {reason}."));
        return buffer;
    }
    let rows =
        estimate.calls.iter().map(|CallEstimate { role, participant: by, usage, .. }| {
            let cost = usage.micro_usd.map_or("unknown".into(), format::format_micro_usd);
            [role.to_string(), by.agent.clone(), usage.input_tokens.unwrap_or(0).to_string(), cost]
                .map(|text| (text, None))
        });
    buffer.table(["Call", "Agent", "Prompt tokens", "Cost"], rows);
    for Scenario { label, calls, .. } in list_scenarios(estimate) {
        buffer.field(
            label,
            format!(
                "{}, {}",
                text::format_count(calls.len(), "call"),
                format::format_cost(calls).unwrap_or_default()
            ),
        );
    }
    buffer.newline().line(DIM, format!("The estimates assume replies of {ESTIMATED_REPLY_TOKENS} tokens, no tool use and no cache, at the prices of {} or your own.", Prices::table_date()));
    buffer.line(DIM, "No model was called.");
    buffer
}

pub fn to_json(parameters: &ReviewParameters, estimate: &Estimate) -> Value {
    let sum_usage = |calls: &[Usage]| {
        let micro_usd: Option<u64> = calls.iter().map(|usage| usage.micro_usd).sum();
        json!({ "calls": calls.len(), "tokens": calls.iter().map(Usage::tokens).sum::<u64>(), "micro_usd": micro_usd })
    };
    let totals = list_scenarios(estimate)
        .into_iter()
        .map(|scenario| (scenario.json_key, sum_usage(&scenario.calls)));
    json!({
        "dry_run": true,
        "terms": parameters,
        "ending": estimate.outcome,
        "calls": estimate.calls,
        "estimate": totals.collect::<Value>(),
    })
}

/// A subject whose first review is clean and, if fixes are possible, one that takes three rounds.
fn list_scenarios(estimate: &Estimate) -> Vec<Scenario> {
    let calls_with_role = |role| estimate.calls.iter().filter(move |call| call.role == role);
    let [reviews, fixes, certification] = [Role::Review, Role::Fix, Role::Certify]
        .map(|role| calls_with_role(role).map(|call| call.usage).collect_vec());
    let participants = |role| calls_with_role(role).map(|call| &call.participant);
    let is_certifier_a_reviewer =
        participants(Role::Certify).all(|certifier| participants(Role::Review).contains(certifier));
    let clean = Scenario {
        json_key: "if_clean",
        label: "If clean",
        calls: [&reviews[..], if is_certifier_a_reviewer { &[] } else { &certification }].concat(),
    };
    if fixes.is_empty() {
        return vec![clean];
    }
    let later_reviews = calls_with_role(Role::Review)
        .filter(|call| !call.first_round_only)
        .map(|call| call.usage)
        .collect_vec();
    let three_rounds = Scenario {
        json_key: "three_rounds",
        label: "Three rounds",
        calls: [reviews, later_reviews.repeat(2), fixes.repeat(2), certification].concat(),
    };
    vec![clean, three_rounds]
}
