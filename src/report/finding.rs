//! One finding's details and history, for the terminal.

use std::collections::HashMap;

use ledger_schema::{CommitId, Finding, FindingEvent, Status};
use review_core::describe;
use review_core::findings::decisions;
use review_core::findings::visits::MAX_VISITS;
use review_engine::subject::source_excerpt::ExcerptReader;

use super::diagnostic;
use super::next_command::CommandHints;
use super::terminal::{BOLD, DIM, PLAIN, TerminalBuffer};

/// The number of lines shown before and after a finding's quote.
const CONTEXT_LINES: usize = 6;

/// `diffs` holds the diff of each commit that was claimed as a fix.
pub fn render_finding<'a>(
    finding: &'a Finding,
    reader: &mut ExcerptReader<'a>,
    diffs: &HashMap<&CommitId, String>,
) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    buffer.wrapped_span(BOLD, &format!("{}  {}", finding.id, finding.title.verbatim())).newline();
    buffer.field(
        "Status",
        format!("{}, after {} of {MAX_VISITS} visits", finding.status, finding.visits),
    );
    buffer.field("Severity", finding.severity.to_string());
    if let Some(excerpt) = reader.read_excerpt(finding, CONTEXT_LINES) {
        diagnostic::render_excerpt(&mut buffer, &excerpt);
    } else if let Some(location) = describe::format_location(finding) {
        buffer.field("Location", location);
    }
    if finding.anchor().is_none() && finding.check.is_none() {
        buffer.field("Unanchored", "no quote from the finding was found in the commit");
    }
    let mut occurrence_numbers = 1..;
    for entry in &finding.history {
        buffer.newline().span(BOLD, format!("Round {}: ", entry.round));
        let action = format!("{} {}", entry.actor, describe::format_event(&entry.event));
        buffer.wrapped_span(PLAIN, &action);
        let is_numbered = matches!(entry.event, FindingEvent::Raised(_))
            && finding.occurrences().nth(1).is_some();
        let number = is_numbered
            .then(|| occurrence_numbers.next())
            .flatten()
            .map_or_default(|number| format!("occurrence {number}, "));
        let details = format!("  ({number}at {}; now {})", entry.commit.short(), entry.status);
        buffer.wrapped_span(DIM, &details).newline();
        for (label, text) in describe::list_event_texts(&entry.event) {
            buffer.block(&format!("{label}{}", text.verbatim()), |_| PLAIN);
        }
        if let (FindingEvent::Claimed { .. }, Some(diff)) = (&entry.event, diffs.get(&entry.commit))
        {
            buffer.newline().diff(diff);
        }
    }
    buffer
}

/// The commands with which the user can rule on an escalated finding.
pub fn render_ruling_commands(finding: &Finding, hints: &CommandHints) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    if finding.status == Status::Escalated {
        let choices: &[_] = match finding.check {
            Some(_) => &[("Reopen", "uphold")],
            None => &[("Accept", "waive"), ("Defer", "defer"), ("Reopen", "uphold")],
        };
        let heading = "Fix the finding manually and rerun the loop, or rule on it:";
        buffer.newline().wrapped_span(BOLD, heading).newline();
        if decisions::find_open_question(finding).is_some() {
            let command = hints.format_finding_command("resolve", finding.id, " answer");
            buffer.command_field("Answer", command + " --reason 'your answer'");
        }
        for (label, answer) in choices {
            buffer.command_field(
                label,
                hints.format_finding_command("resolve", finding.id, &format!(" {answer}"))
                    + " --reason 'why'",
            );
        }
    }
    buffer
}
