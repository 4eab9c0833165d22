//! The header of an HTML or Markdown report. It names the commit and the content that
//! passed, so it stays true after the pass is void.

use itertools::Itertools;
use ledger_schema::{Ledger, Pass};
use review_core::describe;
use review_core::findings::decisions;
use review_core::status::State;

use super::{View, format, summary};

pub struct ReportHeader<'a> {
    pub ledger: &'a Ledger,
    pub title: String,
    pub state: State,
    /// The reason that no pass is live, or `None` if one is.
    pub no_pass_reason: Option<String>,
    /// The live pass, or else the latest.
    pub pass: Option<&'a Pass>,
    pub trend: Option<String>,
    pub fields: Vec<(&'static str, String)>,
}

impl<'a> ReportHeader<'a> {
    pub fn from_view(view: &'a View<'a>) -> Self {
        let (ledger, live_pass) = (view.ledger, view.status.live_pass());
        let pass = live_pass.or(ledger.verdicts.last());
        let parameters = &ledger.parameters;
        let goal = parameters.goal.iter().map(|goal| ("Goal", goal.verbatim().to_owned()));
        let implementers = ledger
            .fix_attempts()
            .map(|attempt| &attempt.implementer)
            .chain(&parameters.implementer);
        let mut pending_decisions = decisions::list_design_decisions(ledger);
        pending_decisions
            .retain(|decision| pass.is_none_or(|pass| !pass.decisions.contains(decision)));
        let fields = goal
            .chain(
                implementers
                    .map(format::format_participant)
                    .unique()
                    .map(|name| ("Implementer", name)),
            )
            .chain([(
                "Reviewers",
                parameters.reviewers.iter().map(format::format_participant).join(", "),
            )])
            .chain(view.list_summaries().into_iter().map(|summary| ("Summary", summary)))
            .chain(pass.into_iter().flat_map(summary::list_pass_fields))
            .chain(
                pending_decisions
                    .iter()
                    .map(|decision| (summary::DECISION_LABEL, summary::format_decision(decision))),
            )
            .chain(format::list_build_fields(ledger))
            .chain([
                ("Budget", describe::format_budget(ledger)),
                ("Spent", format::summarize_calls(&ledger.calls)),
            ])
            .collect();
        let explanation = summary::explain_status(view);
        Self {
            ledger,
            title: format::format_subject(&ledger.subject),
            state: view.status.state(),
            no_pass_reason: live_pass
                .is_none()
                .then(|| format::get_first_line(&explanation).to_owned()),
            pass,
            trend: format::format_trend(ledger).as_deref().map(format::capitalize),
            fields,
        }
    }

    pub fn format_verdict(&self) -> String {
        format::format_state(self.state)
    }

    /// The number of findings with each status, as in `3 fixed, 1 noted`.
    pub fn format_status_counts(&self) -> String {
        let statuses = self.ledger.findings.iter().map(|finding| finding.status).sorted();
        statuses.dedup_with_count().map(|(count, status)| format!("{count} {status}")).join(", ")
    }
}
