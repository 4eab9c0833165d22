//! The header that a run prints before its first round.

use itertools::Itertools;
use ledger_schema::{Independence, Ledger, Participant};
use review_core::ledger::budget;
use review_core::verdict::independence;
use review_core::{describe, text};
use review_engine::agent::Billing;
use review_engine::git::base::{Base, shorten_name};
use review_engine::run::RunConfig;
use review_engine::subject::snapshot::SubjectSource;

use super::format;
use super::terminal::{TerminalBuffer, WARNING};

pub fn render_header(ledger: &Ledger, config: &RunConfig, notes: &[String]) -> TerminalBuffer {
    let (parameters, tip, limits) = (&ledger.parameters, ledger.tip(), &config.limits);
    let format_agent = |participant: &Participant| {
        format::format_participant(participant)
            + format::format_billing(config.agents.get_agent(participant).billing)
    };
    let mut buffer = TerminalBuffer::default();
    buffer.field(
        "Subject",
        format!("{}, at {}", format::format_subject(&ledger.subject), tip.commit.short()),
    );
    if let SubjectSource::Branch { base, .. } = &config.source {
        buffer.field("Base", describe_base(base));
    }
    if let Some(merge_base) = &tip.merge_base {
        let files = text::format_count(budget::get_author_files(ledger).len(), "file");
        buffer.field("Merge-base", format!("{}, with {files} changed since", merge_base.short()));
    }
    if let Some(goal) = &parameters.goal {
        buffer.field("Goal", goal.verbatim());
    }
    if !parameters.authors.is_empty() {
        buffer.field("Author", parameters.authors.iter().join(", "));
    }
    if let Some(implementer) = &parameters.implementer {
        buffer.field("Implementer", format_agent(implementer));
    }
    for reviewer in &parameters.reviewers {
        buffer.field("Reviewer", format_agent(reviewer));
    }
    if !parameters.reviewers.contains(&parameters.certifier) {
        buffer.field("Certifier", format_agent(&parameters.certifier));
    }
    if let Some(fallback) = &parameters.fallback {
        buffer.field("Fallback", format_agent(fallback));
    }
    buffer.field(
        "Checks",
        Some(parameters.all_checks().join("; "))
            .filter(|list| !list.is_empty())
            .as_deref()
            .unwrap_or("none"),
    );
    if !config.project_rules.is_empty() {
        buffer.field("Rules", config.project_rules.iter().map(|rule| &rule.name).join(", "));
    }
    if parameters.implementer.is_some() {
        buffer.field("Budget", describe::format_budget(ledger));
    }
    let (time, calls) =
        (humantime::format_duration(limits.time), text::format_count(limits.calls, "call"));
    buffer.field(
        "Limits",
        format!("{time}, ${:.2}, {calls}; {} and above block", limits.cost, parameters.floor),
    );
    let independence_note = match independence::evaluate_independence(ledger) {
        Independence::SameModel => {
            Some("A model reviews its own fixes, and the verdict will say so")
        }
        Independence::SameVendor => {
            Some("Both models are from the same vendor, and the verdict will say so")
        }
        _ => None,
    };
    let unpriced = parameters.participants().filter(|participant| {
        let probed = config.agents.get_agent(participant);
        probed.billing == Billing::Key
            && !probed.agent().reports_cost()
            && !participant.model.is_default()
            && config.prices.find_price(&participant.model).is_none()
    });
    let unpriced = unpriced.map(|participant| &participant.model).unique().map(|model| {
        format!("No price is known for {model}, so the cost limit counts only what its provider reports. Set one under `[prices]`")
    });
    for note in notes.iter().cloned().chain(independence_note.map(Into::into)).chain(unpriced) {
        buffer.span(WARNING, "Note: ").paragraph(&note);
    }
    buffer.newline();
    buffer
}

/// The base, why it was selected, and the source of the settings if that is another commit.
fn describe_base(Base { reference, reason, trusted, .. }: &Base) -> String {
    let description = format!("{}, {reason}", shorten_name(&reference.name));
    if trusted.commit == reference.commit {
        description
    } else {
        format!("{description}; settings come from {}", shorten_name(&trusted.name))
    }
}
