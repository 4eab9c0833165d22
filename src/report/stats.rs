//! The loop's metrics as a table, or as CSV.

use anyhow::Result;
use itertools::Itertools;
use review_core::pricing::to_micro_usd;
use review_core::stats::summary::Metrics;
use review_core::text::format_count;
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, TerminalBuffer};
use super::{export, format};

const UNKNOWN: &str = "-";

/// The summary statistics, as labeled fields.
fn list_summary_fields(metrics: &Metrics) -> [(&'static str, String); 6] {
    let Metrics { ledgers, converged, rounds, calls, unpriced_calls, .. } = *metrics;
    let format_rate =
        |rate: Option<f64>, numerator: usize, denominator: String, suffix: &str| match rate {
            Some(rate) => format!("{:.0}%, {numerator} of {denominator} {suffix}", rate * 100.0),
            None => format!("none, of {denominator}"),
        };
    let median = metrics
        .rounds_to_convergence
        .map(|median| format!(", and a median of {median} to converge"));
    let cost = match (metrics.cost, metrics.cost_per_round) {
        (cost @ Some(_), per_round) => {
            format!("{} per round, {} in total", format_usd(per_round), format_usd(cost))
        }
        (None, _) => "unknown".to_owned(),
    };
    let unpriced = match unpriced_calls {
        1.. if metrics.cost.is_some() => format!(", of which {unpriced_calls} had no price"),
        _ => String::new(),
    };
    let outcomes = json!(metrics.stopped_by);
    let outcomes = list_entries(&outcomes).filter(|(_, run_count)| **run_count != 0);
    let outcomes = outcomes
        .map(|(outcome, run_count)| format!("{run_count} {}", outcome.replace('_', " ")))
        .join(", ");
    let claims = format_count(metrics.claims, "claim");
    let blocking = format_count(metrics.blocking_findings, "blocking finding");
    [
        ("Loops", format!("{ledgers}, of which {converged} converged")),
        ("Rounds", format!("{rounds}{}", median.unwrap_or_default())),
        ("Cost", format!("{cost}, for {}{unpriced}", format_count(calls, "model call"))),
        (
            "Unverified",
            format_rate(metrics.unverified_claim_rate, metrics.claims_rejected, claims, "of a fix"),
        ),
        (
            "Escalated",
            format_rate(metrics.escalation_rate, metrics.escalated_findings, blocking, ""),
        ),
        ("Runs ended", if outcomes.is_empty() { "none".to_owned() } else { outcomes }),
    ]
}

pub fn render_metrics(metrics: &Metrics) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    for (label, value) in list_summary_fields(metrics) {
        buffer.field(label, value.trim_end());
    }
    let (reviewers, implementers) = (
        metrics.models.iter().filter(|scorecard| scorecard.reviews > 0).collect_vec(),
        metrics.models.iter().filter(|scorecard| scorecard.calls > scorecard.reviews).collect_vec(),
    );
    if !reviewers.is_empty() {
        let rows = reviewers.iter().map(|scorecard| {
            [
                scorecard.model.clone(),
                scorecard.raised.to_string(),
                scorecard.confirmed.to_string(),
                scorecard.withdrawn.to_string(),
                scorecard.unanchored.to_string(),
                scorecard.confirmed_unique.to_string(),
                scorecard.missed.to_string(),
                format_usd(scorecard.cost_per_confirmed),
            ]
            .map(|text| (text, None))
        });
        let header =
            ["Model", "Raised", "Confirmed", "Withdrawn", "Unanchored", "Unique", "Missed", "Cost"];
        buffer.newline().line(BOLD, "Reviewers").table(header, rows);
        buffer
            .line(DIM, "Unique: raised by no other model. Missed: first raised by the certifier.");
        buffer.line(DIM, "Cost: per confirmed finding.");
    }
    if !implementers.is_empty() {
        let rows = implementers.iter().map(|scorecard| {
            let [claims, rejected] =
                [scorecard.claims, scorecard.claims_rejected].map(|count| count.to_string());
            [scorecard.model.clone(), claims, rejected, format_usd(scorecard.cost)]
                .map(|text| (text, None))
        });
        buffer
            .newline()
            .line(BOLD, "Implementers")
            .table(["Model", "Claims", "Rejected", "Cost"], rows);
    }
    buffer
}

/// One metric per row. The `model` column is empty for a metric that covers all models.
pub fn to_csv(metrics: &Metrics) -> Result<String> {
    let row = |metric: &str, model: &Value, value: &Value| json!({ "metric": metric, "model": model, "value": value });
    let (object, mut rows) = (json!(metrics), Vec::new());
    for (name, value) in list_entries(&object) {
        match value {
            Value::Array(scorecards) => rows.extend(scorecards.iter().flat_map(|scorecard| {
                let scores = list_entries(scorecard).filter(|(name, _)| *name != "model");
                scores.map(|(name, score)| row(name, &scorecard["model"], score))
            })),
            Value::Object(entries) => rows.extend(
                entries
                    .iter()
                    .map(|(key, value)| row(&format!("{name}.{key}"), &Value::Null, value)),
            ),
            _ => rows.push(row(name, &Value::Null, value)),
        }
    }
    export::format_csv(&["metric", "model", "value"], &rows.into())
}

fn list_entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn format_usd(amount: Option<f64>) -> String {
    amount.map_or_else(|| UNKNOWN.to_owned(), |usd| format::format_micro_usd(to_micro_usd(usd)))
}
