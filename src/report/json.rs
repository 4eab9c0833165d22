//! The `--json` output. Its fields are a stable interface: they may be added, but never changed.

use itertools::Itertools;
use ledger_schema::{Finding, FindingEvent, Ledger, Usage};
use review_core::convergence::fixes;
use review_core::findings::{decisions, panel};
use review_core::stats::{growth, trend};
use review_core::status::{ReviewStatus, State, VoidReason};
use serde_json::{Value, json};

use super::{View, format, next_command, summary};

pub fn serialize_status(view: &View<'_>) -> Value {
    let ledger = view.ledger;
    let (live_pass, void) = match &view.status {
        ReviewStatus::Passed(pass) => (Some(pass), None),
        ReviewStatus::Void(pass, reason) => (None, Some((pass, reason))),
        _ => (None, None),
    };
    let subject_changed = |reason: &VoidReason| {
        matches!(
            reason,
            VoidReason::UncommittedEdits
                | VoidReason::BaseChanged
                | VoidReason::CommitChanged { subject_changed: true }
        )
    };
    json!({
        "state": view.status.state(),
        "reason": summary::explain_status(view),
        "summary": Some(view.list_summaries().join("\n")).filter(|summary| !summary.is_empty()),
        "ledger": view.path.to_string_lossy(),
        "subject": ledger.subject,
        "passed_at": live_pass.map(|pass| &pass.commit),
        "pass": live_pass,
        "void": void.map(|(pass, reason)| json!({ "commit": pass.commit, "subject_changed": subject_changed(reason) })),
        "curve": ledger.curve(),
        "decisions": decisions::list_design_decisions(ledger),
        "overrides": ledger.overrides,
        "build": ledger.build,
        "findings": ledger.findings.iter().map(|item| serialize_finding(ledger, item)).collect::<Value>(),
        "trend": trend::analyze_trend(ledger).map(|analysis| json!({ "kind": analysis.trend, "why": format::explain_trend(&analysis) })),
        "sizes": growth::list_subject_sizes(ledger),
        "bred": growth::count_fix_regressions(ledger),
        "diagnosis": view.build_diagnosis(),
        "budget": ledger.budget,
        "calls": ledger.calls.len(),
        "usage": ledger.calls.iter().map(|call| call.usage).sum::<Usage>(),
        "undelivered": view.undelivered.map(|undelivered| &undelivered.branch),
        "running": view.running,
        "next": next_command::suggest_next_command(view),
    })
}

/// The status object for a subject that has no ledger.
pub fn serialize_status_without_ledger(state: Option<State>, reason: &str) -> Value {
    json!({ "state": state, "reason": reason, "ledger": null, "passed_at": null, "curve": [], "findings": [] })
}

pub fn serialize_finding(ledger: &Ledger, finding: &Finding) -> Value {
    let fixes = finding.history.iter().filter_map(|entry| match &entry.event {
        FindingEvent::Claimed { note, .. } => Some(json!({ "note": note, "commit": entry.commit, "proven": fixes::find_proving_check(ledger, entry).is_some() })),
        _ => None,
    });
    json!({
        "id": finding.id,
        "status": finding.status,
        "severity": finding.severity,
        "title": finding.title,
        "detail": finding.detail(),
        "basis": finding.basis(),
        "path": finding.path(),
        "line": finding.anchor().map(|anchor| anchor.line),
        "visits": finding.visits,
        "anchored": finding.anchor().is_some() || finding.check.is_some(),
        "fixes": fixes.collect::<Value>(),
        "raised_by": finding.occurrence_entries().map(|(entry, _)| &entry.actor).unique().collect_vec(),
        "agreement": panel::count_agreement(ledger, finding).map(|(raised, total)| json!({ "raised": raised, "of": total })),
    })
}
