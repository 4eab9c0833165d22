//! A ledger's findings for the terminal, in the form of a compiler's diagnostics.

use anstyle::Style;
use itertools::Itertools;
use ledger_schema::{Basis, Finding, FindingEvent, Ledger, Status};
use review_core::convergence::fixes;
use review_core::findings::panel;
use review_core::findings::visits::MAX_VISITS;
use review_core::{describe, text};
use review_engine::subject::source_excerpt::{ExcerptReader, SourceExcerpt};

use super::diagnosis::FindingDiagnosis;
use super::terminal::{BOLD, DIM, ERROR, PLAIN, SUCCESS, TerminalBuffer, WARNING};

/// With more findings than this, those that a reviewer settled are only counted.
const MAX_LISTED_FINDINGS: usize = 40;
/// The number of lines shown before and after a finding's quote.
const CONTEXT_LINES: usize = 2;
/// A longer source line is truncated, since it is probably minified or generated.
const MAX_SOURCE_LINE_BYTES: usize = 1000;

/// One line for each settled finding, then each unsettled finding in full.
pub fn render_in_full<'a>(ledger: &'a Ledger, reader: &mut ExcerptReader<'a>) -> TerminalBuffer {
    let settled = ledger.findings.iter().filter(|finding| !finding.status.is_unsettled());
    let mut buffer = render_lines(ledger, settled);
    for finding in ledger.unsettled() {
        let excerpt = reader.read_excerpt(finding, CONTEXT_LINES);
        render_diagnostic(&mut buffer, ledger, finding, excerpt.as_ref());
    }
    buffer
}

/// One line for each finding.
pub fn render_collapsed(ledger: &Ledger) -> TerminalBuffer {
    render_lines(ledger, ledger.findings.iter())
}

/// The location of `excerpt`, and its numbered lines with the quoted ones marked.
pub fn render_excerpt(buffer: &mut TerminalBuffer, excerpt: &SourceExcerpt) {
    let commit = excerpt
        .earlier_commit
        .as_ref()
        .map_or_default(|commit| format!(" (at {})", commit.short()));
    render_location(buffer, &format!("{}:{}{commit}", excerpt.path, excerpt.quoted_lines.start()));
    let width = excerpt.lines.last().map_or(0, |(number, _)| number.to_string().len());
    for (number, line) in &excerpt.lines {
        let is_quoted = excerpt.quoted_lines.contains(number);
        let (marker, style) = if is_quoted { ('>', PLAIN) } else { (' ', DIM) };
        let visible = &line[..line.floor_char_boundary(MAX_SOURCE_LINE_BYTES)];
        let ellipsis = if visible.len() < line.len() { " […]" } else { "" };
        let gutter = format!("{marker} {number:>width$} │ ");
        let continuation = format!("  {:width$} │ ", "");
        buffer.wrapped_line([&gutter, &continuation], style, &format!("{visible}{ellipsis}"));
    }
}

fn render_lines<'a>(
    ledger: &Ledger,
    findings: impl Iterator<Item = &'a Finding>,
) -> TerminalBuffer {
    let is_hidden = |finding: &&Finding| {
        ledger.findings.len() > MAX_LISTED_FINDINGS
            && matches!(finding.status, Status::Fixed | Status::Withdrawn)
    };
    let (hidden, listed): (Vec<_>, Vec<_>) = findings.partition(is_hidden);
    let mut buffer = TerminalBuffer::default();
    for finding in &listed {
        let location =
            describe::format_location(finding).map_or_default(|location| format!(" ({location})"));
        render_heading(&mut buffer, ledger, finding, PLAIN, &location);
    }
    if !hidden.is_empty() {
        let count = text::format_count(hidden.len(), "finding");
        buffer.paragraph(&format!("{count} fixed or withdrawn; `review show --all` prints them."));
    }
    if !listed.is_empty() || !hidden.is_empty() {
        buffer.newline();
    }
    buffer
}

fn render_diagnostic(
    buffer: &mut TerminalBuffer,
    ledger: &Ledger,
    finding: &Finding,
    excerpt: Option<&SourceExcerpt>,
) {
    let visits =
        (finding.visits > 1).then(|| format!(" [visit {} of {MAX_VISITS}]", finding.visits));
    render_heading(buffer, ledger, finding, BOLD, &visits.unwrap_or_default());
    if let Some(excerpt) = excerpt {
        render_excerpt(buffer, excerpt);
    } else if finding.check.is_none() {
        let unanchored = finding.anchor().is_none().then(|| "(unanchored)".to_owned());
        let location = describe::format_location(finding).into_iter().chain(unanchored).join(" ");
        render_location(buffer, &location);
        if let Some(quote) = finding.occurrences().find_map(|occurrence| occurrence.quote.as_ref())
        {
            buffer.block(quote.verbatim(), |_| PLAIN);
        }
    }
    match finding.detail() {
        Some(output) if finding.check.is_some() => buffer.block(output.verbatim(), |_| PLAIN),
        Some(detail) if *detail != finding.title => {
            buffer.multiline_field("Failure", detail.verbatim())
        }
        _ => buffer,
    };
    if let Some(done_when) = finding.done_when() {
        buffer.multiline_field("Done when", done_when.verbatim());
    }
    FindingDiagnosis::new(ledger, finding).render_arguments(buffer, finding.detail());
    buffer.newline();
}

fn render_heading(
    buffer: &mut TerminalBuffer,
    ledger: &Ledger,
    finding: &Finding,
    title_style: Style,
    suffix: &str,
) {
    let Finding { id, severity, status, title, .. } = finding;
    let status_style = match status {
        Status::Fixed => SUCCESS,
        Status::Escalated => ERROR,
        status if status.is_unsettled() => WARNING,
        _ => DIM,
    };
    let annotations = format_annotations(ledger, finding);
    buffer
        .span(status_style, format!("{id} {severity}, {status}: "))
        .wrapped_span(title_style, &format!("{}{suffix}{annotations}", title.verbatim()))
        .newline();
}

fn render_location(buffer: &mut TerminalBuffer, location: &str) {
    buffer.span(DIM, "  --> ").wrapped_span(PLAIN, location).newline();
}

/// Whether `finding` is untraced, how many reviewers of a panel raised it, and whether a test proves its fix.
fn format_annotations(ledger: &Ledger, finding: &Finding) -> String {
    let agreement = panel::count_agreement(ledger, finding)
        .filter(|&(_, total)| total > 1)
        .map(|(raised, total)| format!(" [raised by {raised} of {total}]"));
    let is_proven = finding.status == Status::Fixed
        && finding
            .history
            .iter()
            .rfind(|entry| matches!(entry.event, FindingEvent::Claimed { .. }))
            .is_some_and(|claim| fixes::find_proving_check(ledger, claim).is_some());
    let basis = finding.basis().filter(|basis| *basis == Basis::OutsideKnowledge);
    basis.map_or_default(|basis| format!(" [{basis}]"))
        + &agreement.unwrap_or_default()
        + if is_proven { " [fix attempt proven]" } else { "" }
}
