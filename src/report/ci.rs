//! Findings in the formats that CI systems read: annotations, SARIF and Code Quality.

use itertools::Itertools;
use ledger_schema::{Digest, Finding, Ledger, Severity, Status, UntrustedText};
use review_core::ledger::budget;
use review_core::text;
use serde_json::{Value, json};

use super::terminal;

/// GitHub's limit on annotations per step.
const MAX_ANNOTATIONS: usize = 10;
const MAX_MESSAGE_BYTES: usize = 3000;

/// An unsettled, noted or deferred finding, with a location that a CI system can display.
struct LocatedFinding<'a> {
    finding: &'a Finding,
    path: &'a str,
    line: usize,
}

/// GitHub's workflow commands, for the findings that block.
pub fn render_annotations(ledger: &Ledger) -> String {
    let escape_data = |text: &str| {
        text.lines()
            .map(terminal::sanitize_line)
            .join("\n")
            .replace('%', "%25")
            .replace('\n', "%0A")
    };
    let escape_property = |text: &str| escape_data(text).replace(':', "%3A").replace(',', "%2C");
    let format_annotation = |LocatedFinding { finding, path, line }: LocatedFinding<'_>| {
        let title = escape_property(&format!("{}: {}", finding.id, finding.title.verbatim()));
        format!(
            "::error file={},line={line},title={title}::{}\n",
            escape_property(path),
            escape_data(&text::truncate_end(get_detail(finding), MAX_MESSAGE_BYTES))
        )
    };
    locate_findings(ledger)
        .filter(|located| located.finding.status.is_unsettled())
        .take(MAX_ANNOTATIONS)
        .map(format_annotation)
        .collect()
}

pub fn to_sarif(ledger: &Ledger) -> Value {
    let rules = [Severity::Blocker, Severity::Major, Severity::Minor, Severity::Nit].map(|severity| {
        let description = json!({ "text": format!("A {severity} finding of a model's review") });
        let help = json!({ "text": "`review show ID` shows a finding's history." });
        json!({ "id": severity, "shortDescription": description, "fullDescription": description, "help": help })
    });
    let to_result = |LocatedFinding { finding, path, line }: LocatedFinding<'_>| {
        // In SARIF, brackets make a link and braces a placeholder.
        let message = format_message(finding)
            .replace('\\', r"\\")
            .replace('[', r"\[")
            .replace(']', r"\]")
            .replace('{', "{{")
            .replace('}', "}}");
        let mut url = reqwest::Url::parse("file:///").expect("the literal is a valid URL");
        url.path_segments_mut().expect("a file URL has a path").extend(path.split('/'));
        let uri = url
            .path()
            .trim_start_matches('/')
            .replace(':', "%3A")
            .replace('[', "%5B")
            .replace(']', "%5D");
        json!({
            "ruleId": finding.severity,
            "level": if finding.status.is_unsettled() { "error" } else { "note" },
            "message": { "text": message },
            "locations": [{ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line } } }],
            "partialFingerprints": { "primaryLocationLineHash": compute_fingerprint(ledger, finding) },
        })
    };
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "review", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": locate_findings(ledger).map(to_result).collect::<Value>(),
        }],
    })
}

/// GitLab's Code Quality report.
pub fn to_code_quality(ledger: &Ledger) -> Value {
    let to_issue = |LocatedFinding { finding, path, line }: LocatedFinding<'_>| {
        json!({
            "description": format_message(finding),
            "check_name": "review",
            "fingerprint": compute_fingerprint(ledger, finding),
            "severity": if finding.severity == Severity::Nit { "info".into() } else { finding.severity.to_string() },
            "location": { "path": path, "lines": { "begin": line } },
        })
    };
    locate_findings(ledger).map(to_issue).collect()
}

/// A finding with no location, such as a failing check, gets line 1 of the subject's first file.
fn locate_findings(ledger: &Ledger) -> impl Iterator<Item = LocatedFinding<'_>> {
    let subject_files = budget::get_author_files(ledger);
    let findings = ledger.findings.iter().filter(|finding| {
        finding.status.is_unsettled() || matches!(finding.status, Status::Noted | Status::Deferred)
    });
    findings.map(|finding| {
        let anchor = finding.anchor().filter(|anchor| !anchor.removed);
        let fallback_path = subject_files
            .iter()
            .find(|path| Some(path.as_str()) == finding.path())
            .or(subject_files.first());
        let path = anchor.map(|anchor| &anchor.path).or(fallback_path).map_or(".", String::as_str);
        LocatedFinding { finding, path, line: anchor.map_or(1, |anchor| anchor.line) }
    })
}

fn get_detail(finding: &Finding) -> &str {
    finding.detail().map_or("", UntrustedText::verbatim)
}

fn format_message(finding: &Finding) -> String {
    terminal::sanitize_line(&text::truncate_end(
        &format!("{}: {}. {}", finding.id, finding.title.verbatim(), get_detail(finding)),
        MAX_MESSAGE_BYTES,
    ))
}

fn compute_fingerprint(ledger: &Ledger, finding: &Finding) -> Digest {
    Digest::from_value(&(&ledger.name, finding.id, &finding.title))
}
