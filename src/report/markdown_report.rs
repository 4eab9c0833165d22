//! The report as a Markdown section, to commit beside a design document.

use anyhow::Result;
use askama::Template;
use ledger_schema::{Finding, FindingEvent, HistoryEntry};
use review_core::describe;

use super::chart::{GroupBy, Series, mermaid};
use super::header::ReportHeader;
use super::{View, markdown};

#[derive(Template)]
#[template(path = "report.md", escape = "markdown")]
struct MarkdownReport<'a> {
    header: ReportHeader<'a>,
    chart_file: Option<&'a str>,
    mermaid: String,
}

/// `chart_file` names an image next to the report. If it is `None`, a Mermaid chart is embedded.
pub fn render_report(view: &View<'_>, chart_file: Option<&str>) -> Result<String> {
    let mermaid = mermaid::render_markdown(
        &[Series::new(view.ledger, view.status.live_pass())],
        GroupBy::Age,
    );
    Ok(MarkdownReport { header: ReportHeader::from_view(view), chart_file, mermaid }.render()?
        + "\n")
}

/// The location of `finding`, as Markdown.
fn format_location(finding: &Finding) -> String {
    describe::format_location(finding).map_or_default(|text| markdown::format_location(&text))
}

/// Describes the last response to `finding` or user's ruling on it, which explains its status.
fn describe_last_response(finding: &Finding) -> Option<String> {
    let is_response = |entry: &&HistoryEntry| {
        matches!(
            entry.event,
            FindingEvent::Claimed { .. }
                | FindingEvent::Disputed { .. }
                | FindingEvent::NeedsHuman { .. }
                | FindingEvent::Decided { .. }
        )
    };
    let entry = finding.history.iter().rfind(is_response)?;
    let description = format!(
        "{} {} in round {}",
        entry.actor,
        describe::format_event(&entry.event),
        entry.round
    );
    Some(match describe::list_event_texts(&entry.event).first() {
        Some((_, text)) => format!("{description}: {}", text.verbatim()),
        None => description,
    })
}
