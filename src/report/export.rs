//! Exports the deferred and noted findings, for an issue tracker or a spreadsheet.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Finding, FindingEvent, Ledger, Pass, Status, UntrustedText};
use review_core::describe;
use serde::Serialize;

use super::{format, markdown, terminal};

const COLUMNS: [&str; 13] = [
    "id",
    "status",
    "severity",
    "path",
    "line",
    "title",
    "detail",
    "done_when",
    "deferred_by",
    "reason",
    "commit",
    "passed_at",
    "passed_content",
];

#[derive(Serialize)]
struct Row<'a> {
    id: String,
    status: Status,
    severity: String,
    path: Option<&'a str>,
    line: Option<usize>,
    title: &'a str,
    detail: Option<&'a str>,
    done_when: Option<&'a str>,
    deferred_by: Option<&'a str>,
    reason: Option<&'a str>,
    /// The commit of the latest occurrence, to which `line` refers.
    commit: Option<&'a str>,
    /// The commit and the content of the latest pass that was not revoked.
    passed_at: Option<&'a str>,
    passed_content: Option<&'a str>,
}

/// The deferred and noted findings, and the latest pass that was not revoked.
fn select_findings(ledger: &Ledger) -> (Vec<&Finding>, Option<&Pass>) {
    let findings = ledger
        .findings
        .iter()
        .filter(|finding| matches!(finding.status, Status::Deferred | Status::Noted));
    let findings = findings
        .sorted_by_key(|finding| (finding.status, std::cmp::Reverse(finding.severity)))
        .collect_vec();
    (findings, ledger.verdicts.iter().rfind(|pass| !pass.revoked))
}

pub fn to_json(ledger: &Ledger) -> serde_json::Value {
    let (findings, pass) = select_findings(ledger);
    serde_json::json!(findings.iter().map(|finding| build_row(finding, pass)).collect_vec())
}

pub fn to_csv(ledger: &Ledger) -> Result<String> {
    format_csv(&COLUMNS, &to_json(ledger))
}

pub fn to_markdown(ledger: &Ledger) -> String {
    let (findings, pass) = select_findings(ledger);
    let title = format!(
        "# Remaining findings from the review of {}\n",
        markdown::escape_inline(&format::format_subject(&ledger.subject))
    );
    let pass_notice = pass.map(|pass| {
        format!("Passed at commit `{}`, for content `{}`.\n", pass.commit, pass.content)
    });
    let empty_notice = findings.is_empty().then(|| "No finding is deferred or noted.\n".to_owned());
    [title]
        .into_iter()
        .chain(pass_notice)
        .chain(empty_notice)
        .chain(findings.into_iter().map(render_section))
        .join("\n")
}

fn build_row<'a>(finding: &'a Finding, pass: Option<&'a Pass>) -> Row<'a> {
    let deferred = finding
        .history
        .iter()
        .rev()
        .filter(|_| finding.status == Status::Deferred)
        .find_map(|entry| match &entry.event {
            FindingEvent::Decided { reason, .. } => Some((entry.actor.as_str(), reason.verbatim())),
            _ => None,
        });
    Row {
        id: finding.id.to_string(),
        status: finding.status,
        severity: finding.severity.to_string(),
        path: finding.path(),
        line: finding.anchor().map(|anchor| anchor.line),
        title: finding.title.verbatim(),
        detail: finding.detail().map(UntrustedText::verbatim),
        done_when: finding.done_when().map(UntrustedText::verbatim),
        deferred_by: deferred.map(|(user, _)| user),
        reason: deferred.map(|(_, reason)| reason),
        commit: finding.occurrence_entries().next_back().map(|(entry, _)| entry.commit.as_str()),
        passed_at: pass.map(|pass| pass.commit.as_str()),
        passed_content: pass.map(|pass| pass.content.as_str()),
    }
}

fn render_section(finding: &Finding) -> String {
    let row = build_row(finding, None);
    let deferral =
        row.deferred_by.zip(row.reason).map(|(user, reason)| format!("{user}, because: {reason}"));
    let location = describe::format_location(finding);
    let fields = [
        ("Status", Some(format!("{}, {}", row.status, row.severity))),
        ("Location", location.as_deref().map(markdown::format_location)),
        ("Done when", row.done_when.map(markdown::escape_inline)),
        ("Deferred by", deferral.as_deref().map(markdown::escape_inline)),
    ];
    let fields = fields
        .into_iter()
        .filter_map(|(label, text)| Some(format!("- **{label}:** {}\n", text?)))
        .join("");
    format!(
        "## {} {}\n\n{fields}\n{}",
        row.id,
        markdown::escape_inline(row.title),
        markdown::format_code_block(row.detail.unwrap_or_default(), "text")
    )
}

/// Converts `rows`, an array of objects, to CSV. Text that a spreadsheet would evaluate as a
/// formula is prefixed with `'`.
pub fn format_csv(columns: &[&str], rows: &serde_json::Value) -> Result<String> {
    let format_cell = |value: &serde_json::Value| match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => {
            let text = text.lines().map(terminal::sanitize_line).join("\n");
            if text.trim_start().starts_with(['=', '+', '-', '@']) {
                format!("'{text}")
            } else {
                text
            }
        }
        other => other.to_string(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns)?;
    for row in rows.as_array().into_iter().flatten() {
        writer.write_record(columns.iter().map(|column| format_cell(&row[column])))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
