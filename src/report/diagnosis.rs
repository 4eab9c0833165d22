//! The diagnosis of a stopped loop: the fix attempts, each side's argument, and what to decide.

use ledger_schema::{
    Choices, Finding, FindingEvent, FindingId, FixOutcome, HistoryEntry, Ledger, RulingOutcome,
    RunOutcome, Status, UntrustedText,
};
use review_core::convergence::{build, checks};
use review_core::findings::decisions;
use review_core::stats::growth;
use review_core::{describe, text};
use serde::Serialize;

use super::format;
use super::terminal::{BOLD, TerminalBuffer};

/// The maximum number of findings shown on the terminal. A question is always shown, and whole.
const MAX_FINDINGS: usize = 5;
const MAX_ARGUMENT_BYTES: usize = 600;

#[derive(Serialize)]
pub struct Diagnosis<'a> {
    /// The decision that the user must make.
    pub decision: String,
    /// The rejected fix attempts, with their reasons.
    #[serde(rename = "set_aside")]
    pub rejected_fixes: Vec<String>,
    #[serde(rename = "cases")]
    pub findings: Vec<FindingDiagnosis<'a>>,
    /// The turns with which a build stalled, and the checks that still fail.
    #[serde(rename = "turns")]
    pub stalled_turns: Vec<String>,
    #[serde(rename = "failing")]
    pub failing_checks: Vec<String>,
}

#[derive(Serialize)]
pub struct FindingDiagnosis<'a> {
    pub id: FindingId,
    pub title: &'a UntrustedText,
    #[serde(rename = "tried")]
    pub attempts: Vec<String>,
    #[serde(rename = "reviewer")]
    pub reviewer_arguments: Vec<&'a UntrustedText>,
    #[serde(rename = "implementer")]
    pub implementer_argument: Option<&'a UntrustedText>,
    /// Present if `implementer_argument` is an open question.
    #[serde(flatten)]
    pub choices: Option<&'a Choices>,
}

impl<'a> Diagnosis<'a> {
    pub fn from_outcome(ledger: &'a Ledger, outcome: RunOutcome) -> Option<Self> {
        let stalled_turns = build::find_stalled_turns(ledger)
            .filter(|_| outcome == RunOutcome::Stalled)
            .unwrap_or_default();
        let failing = stalled_turns
            .last()
            .into_iter()
            .flat_map(|turn| build::list_turn_checks(ledger, turn.step));
        let failing = failing
            .filter_map(|check| checks::find_cached_result(ledger, check))
            .filter(|result| !result.passed);
        let decision = match (outcome, growth::count_regression_streak(ledger)) {
            _ if !stalled_turns.is_empty() => "Implement the next step manually, fix the spec or the check, widen the budget, or rerun with `--continue`".into(),
            (RunOutcome::Escalated, _) if ledger.unsettled().any(|finding| decisions::find_open_question(finding).is_some()) => "Answer each question with `review resolve`, or fix its finding manually, or waive or defer it".into(),
            (RunOutcome::Escalated, _) => "For each finding: fix it manually, or waive, defer or uphold it with `review resolve`".into(),
            (RunOutcome::Stalled, Some(rounds)) => format!("Fixes introduced new findings in each of the last {rounds} rounds. Edit that code manually, or rerun with `--continue`"),
            (RunOutcome::Stalled, None) => "The number of blocking findings is not decreasing. Edit the subject, resolve the findings (`review resolve`), or rerun with `--continue`".into(),
            (RunOutcome::Cycled, _) => "The fixes for these findings revert each other. Decide which finding is correct (`review resolve`)".into(),
            (RunOutcome::OverBudget, _) => "Accept the rejected fix (`review allow` or `review budget`), retry (`--continue`), or resolve the findings (`review resolve`)".into(),
            _ => return None,
        };
        // A cycle is between the findings of the last two fixes.
        let cycle_calls =
            ledger.committed_fixes().rev().take(2).map(|attempt| attempt.call).collect::<Vec<_>>();
        let findings = ledger.findings.iter().filter(|finding| match outcome {
            RunOutcome::Escalated => finding.status == Status::Escalated,
            RunOutcome::Cycled => finding
                .history
                .iter()
                .any(|entry| entry.call.is_some_and(|call| cycle_calls.contains(&call))),
            _ => finding.status.is_unsettled(),
        });
        let calls_before_intervention =
            ledger.interventions.last().map_or(0, |intervention| intervention.calls);
        let rejected_fixes = ledger
            .fix_attempts()
            .filter(|attempt| attempt.call > calls_before_intervention)
            .filter_map(|attempt| match &attempt.outcome {
                FixOutcome::Rejected { commit, reason, .. } => {
                    Some(format!("{}: {}", commit.short(), format::get_first_line(reason)))
                }
                _ => None,
            });
        Some(Self {
            decision,
            rejected_fixes: rejected_fixes.collect(),
            stalled_turns: stalled_turns
                .iter()
                .map(|turn| {
                    format!(
                        "{}. Implementer's note: {}",
                        format::get_first_line(&describe::format_turn(turn)),
                        turn.note.verbatim()
                    )
                })
                .collect(),
            failing_checks: failing
                .map(|result| {
                    format!(
                        "`{}`: {}",
                        result.command,
                        text::truncate_start(result.output.verbatim(), MAX_ARGUMENT_BYTES)
                    )
                })
                .collect(),
            findings: findings.map(|finding| FindingDiagnosis::new(ledger, finding)).collect(),
        })
    }

    /// Omits the unsettled findings of `ledger`, whose diagnostics have the same arguments.
    pub fn render_into(&self, buffer: &mut TerminalBuffer, ledger: &Ledger) {
        let is_settled = |diagnosis: &&FindingDiagnosis<'_>| {
            ledger.finding(diagnosis.id).is_some_and(|finding| !finding.status.is_unsettled())
        };
        for finding in self.findings.iter().filter(is_settled).take(MAX_FINDINGS) {
            let heading = format!("{}  {}", finding.id, finding.title.verbatim());
            buffer.newline().wrapped_span(BOLD, &heading).newline();
            finding.render_arguments(buffer, None);
            buffer.newline();
        }
        for turn in &self.stalled_turns {
            buffer.field("Attempt", text::truncate_end(turn, MAX_ARGUMENT_BYTES));
        }
        for check in &self.failing_checks {
            buffer.field("Failing", check);
        }
        for attempt in &self.rejected_fixes {
            buffer.field("Rejected", attempt);
        }
        buffer.field("Decision", &self.decision);
    }
}

impl<'a> FindingDiagnosis<'a> {
    /// Adds the fix attempts and each side's argument, except `shown_detail`.
    pub fn render_arguments(
        &self,
        buffer: &mut TerminalBuffer,
        shown_detail: Option<&UntrustedText>,
    ) {
        let objections = self.reviewer_arguments.iter().filter(|text| Some(**text) != shown_detail);
        let argument = self.implementer_argument.filter(|_| self.choices.is_none());
        let arguments = objections
            .map(|text| ("Reviewer", *text))
            .chain(argument.map(|text| ("Implementer", text)))
            .map(|(label, text)| (label, text.verbatim()));
        let attempts = self.attempts.iter().map(|attempt| ("Attempt", attempt.as_str()));
        for (label, argument) in attempts.chain(arguments) {
            buffer.field(label, text::truncate_end(argument, MAX_ARGUMENT_BYTES));
        }
        if let Some((question, choices)) = self.implementer_argument.zip(self.choices) {
            buffer.field("Question", question.verbatim());
            for (option, number) in choices.options.iter().zip(1..) {
                buffer.field(&format!("Option {number}"), option.verbatim());
            }
            if let Some(recommendation) = &choices.recommendation {
                buffer.field("Recommended", recommendation.verbatim());
            }
        }
    }

    pub fn new(ledger: &'a Ledger, finding: &'a Finding) -> Self {
        let attempts = finding.history.iter().filter_map(|entry| match &entry.event {
            FindingEvent::Claimed { note, .. } => {
                Some(format!("in {}: {}", entry.commit.short(), note.verbatim()))
            }
            FindingEvent::ClaimRejected { note } => {
                Some(format!("with no file changed: {}", note.verbatim()))
            }
            _ => None,
        });
        let get_objection = |entry: &'a HistoryEntry| match &entry.event {
            FindingEvent::Raised(occurrence) => Some(&occurrence.detail),
            FindingEvent::Ruled { outcome: RulingOutcome::NotFixed, reason: text }
            | FindingEvent::CheckFailed { output: text } => Some(text),
            _ => None,
        };
        let mut objections = finding.history.iter().filter_map(get_objection);
        let (first, latest) = (objections.next(), objections.next_back());
        let response = finding.history.iter().rev().find_map(|entry| match &entry.event {
            FindingEvent::Disputed { note } | FindingEvent::NeedsHuman { note, .. } => Some(note),
            _ => None,
        });
        let find_rejected_response = || {
            ledger.fix_attempts().rev().find_map(|attempt| match &attempt.outcome {
                FixOutcome::Rejected { responses, .. } => {
                    Some(&responses.iter().find(|response| response.id == finding.id)?.note)
                }
                _ => None,
            })
        };
        let reviewer = first
            .filter(|_| finding.check.is_none() || latest.is_none())
            .into_iter()
            .chain(latest)
            .collect();
        Self {
            id: finding.id,
            title: &finding.title,
            attempts: attempts.collect(),
            reviewer_arguments: reviewer,
            implementer_argument: response.or_else(find_rejected_response),
            choices: decisions::find_open_question(finding).map(|(_, choices)| choices),
        }
    }
}
