//! Rendering of findings for prompts.

use itertools::Itertools;
use ledger_schema::{
    Decision, ExternalSource, Finding, FindingEvent, FindingId, HistoryEntry, Ledger, Role,
};
use review_core::findings::match_review::DoubtfulReport;
use review_core::findings::{decisions, external};
use review_core::{describe, text};

use crate::subject::content::Document;

/// Renders `finding` with its history. Of its check failures, only the latest is included.
pub fn render_with_history(ledger: &Ledger, finding: &Finding) -> Document {
    let mut parts = vec![render_heading(finding)];
    if finding.anchor().is_none()
        && finding.check.is_none()
        && external::list_sources(finding).next().is_none()
    {
        parts.push("Unverified: no quote for this finding was found in the files. It may describe what is not there.".into());
    }
    let latest_failure_index = finding
        .history
        .iter()
        .rposition(|entry| matches!(entry.event, FindingEvent::CheckFailed { .. }));
    for (index, entry) in finding.history.iter().enumerate() {
        let is_superseded = matches!(entry.event, FindingEvent::CheckFailed { .. })
            && Some(index) != latest_failure_index;
        parts.extend((!is_superseded).then(|| render_history_entry(ledger, entry)));
    }
    Document::new(finding.id.to_string(), parts.join("\n\n"))
}

/// Renders `finding` with the user's latest ruling and no agent responses. `None` without a ruling.
pub fn render_decision(ledger: &Ledger, finding: &Finding) -> Option<Document> {
    let decision_entry = finding.history.iter().rfind(|entry| {
        matches!(entry.event, FindingEvent::Decided { decision, .. } if decision != Decision::Answer)
    })?;
    let detail = finding.occurrences().next()?.detail.verbatim();
    Some(Document::new(
        finding.id.to_string(),
        format!(
            "{}\n{detail}\n\n{}",
            render_heading(finding),
            render_history_entry(ledger, decision_entry)
        ),
    ))
}

/// Renders each of the user's answers with the question or design choice that it responds to. The
/// implementer's description of its fix is omitted, since a certifier reads these too.
pub fn render_answers(ledger: &Ledger) -> Vec<Document> {
    let answers = ledger.findings.iter().flat_map(decisions::list_answers);
    let render = |answer: decisions::Answer<'_>| {
        let question = match answer.question {
            FindingEvent::Claimed { decision: Some(decision), .. } => {
                format!("The implementer chose: {}", decision.verbatim())
            }
            question => {
                format!("The implementer asked: {}", describe::format_event_texts(question))
            }
        };
        let text = format!("{question}\n\nThe user answered: {}", answer.text.verbatim());
        Document::new("a question and its answer", text)
    };
    answers.map(render).collect()
}

/// Renders `reports`, numbered from 1.
pub fn render_doubtful_reports(reports: &[DoubtfulReport]) -> Vec<Document> {
    const MAX_DETAIL_BYTES: usize = 500;
    let render = |(DoubtfulReport { finding, occurrence }, number): (&DoubtfulReport, usize)| {
        let relation =
            if occurrence.matched_by_similarity { "a repeat of" } else { "the new finding" };
        let location = (occurrence.anchor.as_ref())
            .map_or_default(|anchor| format!(", at {}:{}", anchor.path, anchor.line));
        let text = format!(
            "Filed as {relation} {finding}{location}: {}\n{}",
            occurrence.title.verbatim(),
            text::truncate_end(occurrence.detail.verbatim(), MAX_DETAIL_BYTES)
        );
        Document::new(format!("report {number}"), text)
    };
    reports.iter().zip(1..).map(render).collect()
}

/// Renders one line per finding not in `excluded_ids` (sorted), so that a reviewer can identify a
/// duplicate. Older settled findings are omitted; their duplicates are detected by location and
/// text.
pub fn render_index<'a>(
    findings: impl DoubleEndedIterator<Item = &'a Finding>,
    excluded_ids: &[FindingId],
) -> Option<Document> {
    const MAX_SETTLED_FINDINGS: usize = 30;
    let candidates = findings.filter(|finding| {
        finding.check.is_none() && excluded_ids.binary_search(&finding.id).is_err()
    });
    let (unsettled, settled): (Vec<_>, Vec<_>) =
        candidates.rev().partition(|finding| finding.status.is_unsettled());
    let listed = unsettled
        .into_iter()
        .chain(settled.into_iter().take(MAX_SETTLED_FINDINGS))
        .sorted_by_key(|finding| finding.id);
    let lines = listed
        .map(|finding| format!("{} [{}]", render_heading(finding), finding.status))
        .join("\n");
    (!lines.is_empty()).then(|| Document::new("earlier findings", lines))
}

fn render_heading(finding: &Finding) -> String {
    let location =
        describe::format_location(finding).map_or_default(|location| format!(", at {location}"));
    format!("{} ({}{location}): {}", finding.id, finding.severity, finding.title.verbatim())
}

fn render_history_entry(ledger: &Ledger, entry: &HistoryEntry) -> String {
    let sentence = format!(
        "In round {}, {} {}.",
        entry.round,
        describe_actor(ledger, entry),
        describe::format_event(&entry.event)
    );
    let texts = describe::format_event_texts(&entry.event);
    if texts.is_empty() { sentence } else { format!("{sentence}\n{texts}") }
}

/// Reviewers are numbered if the ledger has had several, since an agent's name may name its model.
fn describe_actor(ledger: &Ledger, entry: &HistoryEntry) -> String {
    let actor = match (entry.call.and_then(|number| ledger.call(number)), &entry.event) {
        (Some(call), _) if call.role == Role::Review => {
            return describe_reviewer(ledger, &entry.actor);
        }
        (Some(call), _) if call.role == Role::Certify => "a fresh reviewer in another conversation",
        (Some(_), _) => "the implementer",
        (
            None,
            FindingEvent::Decided { .. }
            | FindingEvent::FloorChanged { .. }
            | FindingEvent::Merged { .. }
            | FindingEvent::Split { .. }
            | FindingEvent::Undone,
        ) => "the user",
        (None, FindingEvent::Raised(occurrence))
            if occurrence.external_source == Some(ExternalSource::User) =>
        {
            "the user"
        }
        (None, FindingEvent::Claimed { .. } | FindingEvent::Disputed { .. }) => "the author",
        (None, FindingEvent::Raised(_)) if entry.actor.starts_with('@') => {
            "a commenter on the pull request"
        }
        (None, _) => "the tool",
    };
    actor.to_owned()
}

/// The name by which prompts refer to the reviewer `agent`.
pub fn describe_reviewer(ledger: &Ledger, agent: &str) -> String {
    let calls = ledger.calls.iter().filter(|call| call.role == Role::Review);
    let current_agents = ledger.parameters.reviewers.iter();
    let participants = calls.map(|call| &call.participant).chain(current_agents);
    let agents = participants.map(|participant| &participant.agent).unique().collect_vec();
    match agents.iter().position(|name| *name == agent).filter(|_| agents.len() > 1) {
        Some(index) => format!("reviewer {}", index + 1),
        None => "the reviewer".into(),
    }
}
