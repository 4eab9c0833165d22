//! Parses a reviewer's reply asymmetrically: strictly if it could yield a pass, and leniently if
//! it reports a blocking finding.

use std::collections::HashSet;

use itertools::Itertools;
use ledger_schema::{FindingId, Occurrence, UntrustedText};
use review_core::findings::match_review::ReportMatch;
use review_core::findings::reviews::{ReviewResult, Ruling};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::json::Scan;
use super::{lenient, parse_keyword};

/// Everything that a reviewer's reply reports, and how far its form can be relied on.
#[derive(Debug)]
pub struct ParsedReview {
    pub result: ReviewResult,
    pub validity: Validity,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Validity {
    /// It matches the schema, and may count toward a pass.
    Valid,
    /// It is whole, but has this validation error. It is a review only if one of its findings blocks.
    Nonstandard(String),
    /// It has this syntax error, so part of it may be missing.
    Malformed(String),
    /// It has `complete: false`.
    Incomplete,
}

// Models write fields in schema order, so evidence comes before the conclusion drawn from it. The
// doc comments are the descriptions that models read.
#[derive(Deserialize, JsonSchema)]
pub struct ReviewReply {
    #[serde(default)]
    #[schemars(with = "Vec<RawMatch>")]
    matches: Value,
    rulings: Vec<RawRuling>,
    findings: Vec<RawFinding>,
    /// What you examined and concluded
    summary: String,
    /// Whether you read all of the material under review
    complete: bool,
}

#[derive(Deserialize, JsonSchema)]
struct RawMatch {
    /// The report's number
    number: usize,
    /// The id of the earlier finding that is the same defect, or `new`
    same_as: String,
}

#[derive(Deserialize, JsonSchema)]
struct RawRuling {
    /// The finding's id, such as F1
    #[schemars(with = "String")]
    id: FindingId,
    /// What you checked, and what it showed
    reason: String,
    #[schemars(extend("enum" = ["fixed", "not_fixed", "withdrawn"]))]
    outcome: String,
    /// The id of another finding that is the same defect, or empty
    same_as: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct RawFinding {
    /// The file, from the project's root
    path: Option<String>,
    /// The quote's first line, or 0
    #[serde(default)]
    #[schemars(with = "usize")]
    line: Value,
    /// A short passage, copied exactly
    quote: Option<String>,
    /// A concrete failure: what leads to what wrong outcome
    detail: String,
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["traced", "outside_knowledge"]))]
    basis: Value,
    /// How anyone can tell that the defect is gone
    done_when: Option<String>,
    /// The defect in one line
    title: String,
    #[schemars(extend("enum" = ["blocker", "major", "minor", "nit"]))]
    severity: String,
    /// The id of a listed finding that this repeats, or `new`
    same_as: Option<String>,
    /// Whether the failure happens equally without the change under review
    #[serde(default)]
    #[schemars(with = "bool")]
    preexisting: Value,
}

pub fn parse_review(text: &str) -> ParsedReview {
    let scan = Scan::new(text);
    match parse_strictly(&scan) {
        Ok((mut result, is_complete)) => {
            if !scan.is_single_object() {
                let mut earlier = lenient::extract_review(text).result;
                // Prose may quote the subject's own JSON, which has no location as a finding does.
                let has_second_review = scan.count_with_key("findings") > 1;
                earlier.occurrences.retain(|report| {
                    has_second_review || report.path.is_some() || report.quote.is_some()
                });
                add_earlier_reports(&mut result, earlier);
            }
            let validity = if is_complete { Validity::Valid } else { Validity::Incomplete };
            ParsedReview { result, validity }
        }
        Err(error) => {
            let extraction = lenient::extract_review(text);
            let is_whole = !scan.is_truncated && scan.has_key("findings");
            let validity = if extraction.is_incomplete {
                Validity::Incomplete
            } else if is_whole && !extraction.has_malformed_finding {
                Validity::Nonstandard(error)
            } else {
                Validity::Malformed(error)
            };
            ParsedReview { result: extraction.result, validity }
        }
    }
}

/// Adds to the final object's `result` the findings and `not_fixed` rulings that only an earlier
/// object of the reply has.
fn add_earlier_reports(result: &mut ReviewResult, mut earlier: ReviewResult) {
    let known: HashSet<_> = result.occurrences.iter().map(lenient::get_identity).collect();
    earlier.occurrences.retain(|finding| !known.contains(&lenient::get_identity(finding)));
    result.occurrences.extend(earlier.occurrences);
    for ruling in earlier.rulings.into_iter().filter(Ruling::is_not_fixed) {
        result.rulings.retain(|other| other.id != ruling.id);
        result.rulings.push(ruling);
    }
}

/// The final object's result and its `complete` field.
fn parse_strictly(scan: &Scan<'_>) -> Result<(ReviewResult, bool), String> {
    let reply: ReviewReply = scan.parse_final()?;
    let result = ReviewResult {
        rulings: reply.rulings.into_iter().map(validate_ruling).try_collect()?,
        occurrences: reply.findings.into_iter().map(validate_finding).try_collect()?,
        matches: parse_matches(&reply.matches),
        summary: reply.summary.into(),
        ..ReviewResult::default()
    };
    Ok((result, reply.complete))
}

/// An unreadable match is skipped, which leaves its report as it was filed.
fn parse_matches(matches: &Value) -> Vec<ReportMatch> {
    let parse = |item: &Value| {
        let RawMatch { number, same_as } = RawMatch::deserialize(item).ok()?;
        let id = same_as.parse().ok();
        (id.is_some() || lenient::is_declared_new(&same_as))
            .then_some(ReportMatch { number, same_as: id })
    };
    matches.as_array().into_iter().flatten().filter_map(parse).collect()
}

fn validate_ruling(raw: RawRuling) -> Result<Ruling, String> {
    Ok(Ruling {
        id: raw.id,
        outcome: parse_keyword(&raw.outcome, "fixed, not_fixed or withdrawn")?,
        reason: raw.reason.into(),
        same_as: parse_same_as(raw.same_as),
    })
}

fn validate_finding(raw: RawFinding) -> Result<Occurrence, String> {
    let non_blank = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    if raw.title.trim().is_empty() {
        return Err("a finding has an empty `title`".into());
    }
    let severity = parse_keyword(&raw.severity, "blocker, major, minor or nit")?;
    Ok(Occurrence {
        done_when: non_blank(raw.done_when).map(UntrustedText::from),
        path: non_blank(raw.path),
        line: parse_optional::<usize>("line", raw.line)?.filter(|&line| line > 0),
        quote: non_blank(raw.quote).map(UntrustedText::from),
        basis: raw.basis.as_str().and_then(lenient::parse_basis),
        declared_new: raw.same_as.as_deref().is_some_and(lenient::is_declared_new),
        same_as: parse_same_as(raw.same_as),
        preexisting: parse_optional("preexisting", raw.preexisting)?.unwrap_or(false),
        ..Occurrence::new(severity, raw.title.into(), raw.detail.into())
    })
}

/// A field that may be null, an empty string or absent.
fn parse_optional<T: DeserializeOwned>(name: &str, value: Value) -> Result<Option<T>, String> {
    if value == "" {
        Ok(None)
    } else {
        serde_json::from_value(value).map_err(|error| format!("`{name}`: {error}"))
    }
}

/// A value that is not an id matches no finding, which is the safe interpretation.
fn parse_same_as(same_as: Option<String>) -> Option<FindingId> {
    same_as?.parse().ok()
}

#[cfg(test)]
mod tests {
    use ledger_schema::Severity;

    use super::*;

    const CLEAN: &str = r#"{"rulings": [], "findings": [], "summary": "", "complete": true}"#;

    fn make_reply(fields: &str) -> String {
        let findings = format!(r#""findings": [{{"title": "t", "detail": "d", {fields}}}]"#);
        CLEAN.replace(r#""findings": []"#, &findings)
    }

    fn parse_severities(text: &str) -> Vec<Severity> {
        parse_review(text).result.occurrences.iter().map(|finding| finding.severity).collect()
    }

    #[test]
    fn clean_reply_after_prose_or_in_a_fence_is_valid() {
        for before in ["", "Looked at {a, b} and {\"x\": 1}.\n", "語 {\n```json\n"] {
            for after in ["", "\r\n", "\n```\n"] {
                let parsed = parse_review(&format!("{before}{CLEAN}{after}"));
                assert_eq!((parsed.validity, parsed.result.occurrences), (Validity::Valid, vec![]));
            }
        }
    }

    #[test]
    fn clean_reply_followed_by_prose_is_not_valid() {
        let parsed = parse_review(&format!("{CLEAN}\nActually, I found a bug."));
        assert!(matches!(parsed.validity, Validity::Nonstandard(_)));
    }

    #[test]
    fn every_prefix_of_a_reply_is_truncated() {
        let reply = make_reply(&format!(r#""severity": "major", "example": {CLEAN}"#));
        assert_eq!(parse_review(&reply).validity, Validity::Valid);
        for end in 1..reply.len() {
            let validity = parse_review(&reply[..end]).validity;
            assert!(matches!(validity, Validity::Malformed(error) if error.contains("truncated")));
        }
    }

    #[test]
    fn blocker_survives_every_defect_in_the_rest_of_the_reply() {
        let reply = make_reply(r#""severity": "blocker""#);
        let variants = [
            format!("{reply}\n{CLEAN}"),
            format!("{reply}\n{reply}"),
            format!("Here:\n```json\n{reply}\n```\nLet me know {{"),
            reply.replace(r#""summary""#, r#""findings": [], "summary""#),
            reply.replace(r#""rulings": [], "#, ""),
            reply.replace("true", "false"),
            reply.replace(r#""d""#, r#""print("x") {a} fails""#),
            reply.replace(r#""d""#, "\"two\nlines\""),
            reply.replace(r#""blocker""#, r#""blocker","#),
            reply.replace('"', "'"),
            reply[..reply.find("}]").unwrap()].to_owned(),
            r#"[{"Title": "t", "Severity": "Critical"}]"#.to_owned(),
            serde_json::json!({ "name": "review", "arguments": reply }).to_string(),
            "{findings: [{title: 't', severity: 'blocker'}]}".to_owned(),
            "findings:\n  - title: t\n    severity: blocker\n".to_owned(),
        ];
        for variant in variants {
            assert_eq!(parse_severities(&variant), [Severity::Blocker], "{variant}");
        }
    }

    #[test]
    fn text_that_only_resembles_a_finding_reports_none() {
        let finding = r#"{"title": "Disk full", "severity": "critical", "path": "a"}"#;
        let replies = [
            format!("<think>Maybe {finding}, but no.</think>{CLEAN}"),
            format!("The alert {} is fine.\n{CLEAN}", finding.replace("path", "host")),
            format!("{}\n{CLEAN}", finding.replace("Disk full", "...")),
            CLEAN.replace(r#""findings": []"#, r#""findings": ["No issues found"]"#),
        ];
        for reply in replies {
            assert_eq!(parse_severities(&reply), [], "{reply}");
        }
    }

    #[test]
    fn severity_synonyms_map_to_the_four_levels() {
        let cases = [
            (r#""critical""#, Severity::Blocker),
            (r#""[P0]""#, Severity::Blocker),
            (r#""High""#, Severity::Major),
            (r#""P1""#, Severity::Major),
            (r#""dire""#, Severity::Major),
            ("null", Severity::Major),
            (r#""Medium""#, Severity::Minor),
            (r#""info""#, Severity::Nit),
        ];
        for (value, expected) in cases {
            assert_eq!(
                parse_severities(&make_reply(&format!(r#""severity": {value}"#))),
                [expected]
            );
        }
    }

    #[test]
    fn finding_without_a_severity_is_major() {
        assert_eq!(parse_severities(&make_reply(r#""path": "a""#)), [Severity::Major]);
    }

    #[test]
    fn line_may_be_a_string_float_or_range() {
        for line in [r#""12""#, "12.0", r#""12-14""#, r#""L12""#, "[12, 14]", r#"{"start": 12}"#] {
            let parsed =
                parse_review(&make_reply(&format!(r#""severity": "major", "line": {line}"#)));
            assert!(matches!(parsed.validity, Validity::Nonstandard(_)));
            assert_eq!(parsed.result.occurrences[0].line, Some(12), "{line}");
        }
    }

    #[test]
    fn optional_fields_may_be_null_empty_or_absent() {
        for blank in ["null", r#""""#] {
            let keys = ["path", "line", "quote", "done_when", "same_as", "preexisting"];
            let fields = keys.iter().map(|key| format!(r#""{key}": {blank}"#)).join(", ");
            let given = parse_review(&make_reply(&format!(r#""severity": "Major", {fields}"#)));
            let absent = parse_review(&make_reply(r#""severity": "major""#));
            assert_eq!(given.validity, Validity::Valid);
            assert_eq!(given.result.occurrences, absent.result.occurrences);
        }
    }
}
