//! The digest of a period: its loops, the void passes, and the loops that wait for a user.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{Call, CommitId, Digest as Content, FindingId, Ledger, Status, UntrustedText};
use review_core::stats::summary::is_active;
use review_core::status::{ReviewStatus, State};
use serde::Serialize;

use super::{View, format, markdown, next_command, summary};

#[derive(Template, Serialize)]
#[template(path = "digest.md", escape = "markdown")]
pub struct Digest<'a> {
    since: Timestamp,
    /// The usage of the runs that started in the period.
    spent: String,
    waiting: Vec<WaitingLoop<'a>>,
    void: Vec<VoidPass<'a>>,
    loops: Vec<LoopSummary>,
}

#[derive(Serialize)]
struct WaitingLoop<'a> {
    subject: String,
    state: State,
    reason: String,
    escalated: Vec<EscalatedFinding<'a>>,
    next: String,
}

#[derive(Serialize)]
struct EscalatedFinding<'a> {
    id: FindingId,
    title: &'a UntrustedText,
}

#[derive(Serialize)]
struct VoidPass<'a> {
    subject: String,
    commit: &'a CommitId,
    content: &'a Content,
    passed: Timestamp,
    reason: String,
}

#[derive(Serialize)]
struct LoopSummary {
    subject: String,
    state: State,
    verdict: String,
    curve: Vec<usize>,
    trend: Option<String>,
    spent: String,
}

impl<'a> Digest<'a> {
    /// Waiting loops and void passes are listed even if they predate `since`.
    pub fn from_views(views: &'a [View<'a>], since: Timestamp) -> Self {
        let active_views = || views.iter().filter(|view| is_active(view.ledger, since));
        let calls = active_views().flat_map(|view| list_calls_since(view.ledger, since)).cloned();
        Self {
            since,
            spent: format::summarize_calls(&calls.collect_vec()),
            waiting: views.iter().filter_map(WaitingLoop::from_view).collect(),
            void: views
                .iter()
                .filter_map(VoidPass::from_view)
                .sorted_by_key(|pass| pass.passed)
                .rev()
                .collect(),
            loops: active_views().map(|view| LoopSummary::from_view(view, since)).collect(),
        }
    }

    pub fn to_markdown(&self) -> Result<String> {
        Ok(self.render()? + "\n")
    }
}

impl<'a> WaitingLoop<'a> {
    fn from_view(view: &View<'a>) -> Option<Self> {
        let escalated =
            view.ledger.unsettled().filter(|finding| finding.status == Status::Escalated);
        let escalated = escalated
            .map(|finding| EscalatedFinding { id: finding.id, title: &finding.title })
            .collect_vec();
        let is_halted = matches!(view.status, ReviewStatus::Halted(_));
        (is_halted || view.undelivered.is_some() || !escalated.is_empty()).then(|| Self {
            subject: format::format_subject(&view.ledger.subject),
            state: view.status.state(),
            reason: match view.undelivered {
                Some(undelivered) if !is_halted => {
                    format!("undelivered commits are on {}", undelivered.branch)
                }
                _ => format_reason(view),
            },
            escalated,
            next: next_command::suggest_next_command(view),
        })
    }
}

impl<'a> VoidPass<'a> {
    fn from_view(view: &View<'a>) -> Option<Self> {
        let pass = match view.status {
            ReviewStatus::Passed(_) => return None,
            ReviewStatus::Void(pass, _) => pass,
            ReviewStatus::Halted(_) | ReviewStatus::Overridden(_) | ReviewStatus::Open => {
                view.ledger.verdicts.last()?
            }
        };
        Some(Self {
            subject: format::format_subject(&view.ledger.subject),
            commit: &pass.commit,
            content: &pass.content,
            passed: pass.at,
            reason: format_reason(view),
        })
    }
}

impl LoopSummary {
    fn from_view(view: &View<'_>, since: Timestamp) -> Self {
        let ledger = view.ledger;
        Self {
            subject: format::format_subject(&ledger.subject),
            state: view.status.state(),
            verdict: format::describe_pass(ledger, view.status.live_pass()),
            curve: ledger.curve(),
            trend: format::format_trend(ledger),
            spent: format::summarize_calls(list_calls_since(ledger, since)),
        }
    }
}

fn format_reason(view: &View<'_>) -> String {
    format::get_first_line(&summary::explain_status(view)).to_owned()
}

fn list_calls_since(ledger: &Ledger, since: Timestamp) -> &[Call] {
    let earlier_run_count = ledger.runs.partition_point(|run| run.started < since);
    &ledger.calls[ledger.calls.partition_point(|call| call.run <= earlier_run_count)..]
}
