//! Extracts findings and rulings from a reviewer's reply in any form that models write.
//!
//! The result may only add blocking findings. A pass always needs a strictly valid reply.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use ledger_schema::{Basis, Occurrence, RulingOutcome, Severity, UntrustedText};
use regex::Regex;
use review_core::findings::reviews::{ReviewResult, Ruling};
use review_core::text;
use serde_json::Value;

use super::json::{Object, find_nested_objects};

const TITLE_KEYS: [&str; 3] = ["title", "summary", "issue"];
const DETAIL_KEYS: [&str; 6] = ["detail", "details", "description", "body", "message", "problem"];
const MAX_TITLE_BYTES: usize = 200;

/// A field of an object that is not valid JSON. Its value ends at the quote before the next key.
static MALFORMED_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["'](\w+)["']\s*:\s*(?:["']((?s:.*?))["']\s*(?:,\s*["']\w+["']\s*:|,?\s*(\})|,?\s*$)|\w+\s*,?\s*(\})?)"#)
        .expect("the pattern is valid")
});

/// What a reply reports.
pub struct Extraction {
    pub result: ReviewResult,
    /// Whether a finding came from text that is not valid JSON, so that others may be missing.
    pub has_malformed_finding: bool,
    /// Whether the reply has `complete: false`.
    pub is_incomplete: bool,
}

/// A field with an unquoted key, as in YAML, JavaScript or a Markdown list.
static UNQUOTED_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)\b(title|severity|detail|path|file|line|quote)\**:\**[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\n,}]+))"#)
        .expect("the pattern is valid")
});

pub fn extract_review(reply: &str) -> Extraction {
    // A reasoning model may consider a finding there, and reject it.
    let reply = reply
        .trim_start()
        .strip_prefix("<think>")
        .and_then(|rest| rest.split_once("</think>"))
        .map_or(reply, |(_, answer)| answer);
    let mut embedded_findings = Vec::new();
    let (mut result, mut is_incomplete) = (ReviewResult::default(), false);
    let mut parsed_ranges: Vec<Range<usize>> = Vec::new();
    for (range, object) in find_nested_objects(reply) {
        if parsed_ranges.last().is_some_and(|outer| outer.contains(&range.start)) {
            continue;
        }
        let embedded = get_string(&object, &["findings", "arguments", "input"]);
        embedded_findings
            .extend(embedded.into_iter().flat_map(|json| extract_review(&json).result.occurrences));
        if let Some(findings) = get_field(&object, &["findings"]) {
            // An item with a severity is visited as a nested object, which survives duplicate keys.
            let unrated = findings.as_array().into_iter().flatten().map(|item| match item {
                Value::Object(fields) => fields.clone(),
                title => Object::from_iter([("title".to_owned(), title.clone())]),
            });
            let unrated = unrated.filter(|item| get_field(item, &["severity"]).is_none());
            result.occurrences.extend(unrated.filter_map(|item| parse_finding(&item)));
            result.summary = get_string(&object, &["summary"]).map_or_default(UntrustedText::from);
            is_incomplete = parse_boolean(&object, "complete") == Some(false);
        } else if let Some(ruling) = parse_ruling(&object) {
            result.rulings.push(ruling);
        } else if let Some(finding) = parse_rated_finding(&object) {
            result.occurrences.push(finding);
            parsed_ranges.push(range);
        }
    }
    let valid_count = result.occurrences.len();
    let mut gap_start = 0;
    for range in parsed_ranges.into_iter().chain(std::iter::once(reply.len()..reply.len())) {
        let objects = parse_malformed_objects(&reply[gap_start..range.start]);
        result.occurrences.extend(objects.iter().filter_map(parse_rated_finding));
        gap_start = range.end;
    }
    result.occurrences.extend(embedded_findings);
    if result.occurrences.is_empty()
        && find_nested_objects(reply).all(|(_, it)| !it.contains_key("findings"))
    {
        result
            .occurrences
            .extend(parse_unquoted_objects(reply).iter().filter_map(parse_rated_finding));
    }
    let has_malformed_finding = result.occurrences.len() > valid_count;
    // A draft and the final object often repeat each other.
    result.occurrences = result.occurrences.into_iter().unique_by(get_identity).collect();
    result.rulings =
        result.rulings.into_iter().unique_by(|ruling| (ruling.id, ruling.outcome)).collect();
    Extraction { result, has_malformed_finding, is_incomplete }
}

/// The fields by which two copies of one finding in a reply are equal.
pub fn get_identity(finding: &Occurrence) -> impl std::hash::Hash + Eq + use<> {
    let Occurrence { title, path, line, quote, severity, preexisting, .. } = finding.clone();
    (title, path, line, quote, severity, preexisting)
}

/// Groups the string fields in `text` into objects, which end at a brace or at a repeated key.
fn parse_malformed_objects(text: &str) -> Vec<Object> {
    let (mut objects, mut current, mut offset) = (Vec::new(), Object::new(), 0);
    while let Some(captures) = MALFORMED_FIELD.captures_at(text, offset) {
        let key = captures[1].to_lowercase();
        if current.contains_key(&key) {
            objects.push(std::mem::take(&mut current));
        }
        let value = captures.get(2);
        offset = value.map_or(captures.get_match().end(), |value| value.end());
        current.extend(value.map(|value| {
            let unescaped = serde_json::from_str(&format!("\"{}\"", value.as_str()));
            (key, unescaped.unwrap_or_else(|_| value.as_str().into()))
        }));
        if captures.get(3).or(captures.get(4)).is_some() {
            objects.push(std::mem::take(&mut current));
        }
    }
    objects.push(current);
    objects
}

/// Groups the fields in `text` into objects, which end at a repeated key.
fn parse_unquoted_objects(text: &str) -> Vec<Object> {
    let mut objects = vec![Object::new()];
    for captures in UNQUOTED_FIELD.captures_iter(text) {
        let key = captures[1].to_lowercase();
        let value =
            captures.iter().skip(2).flatten().next().map_or("", |value| value.as_str().trim());
        match objects.last_mut().filter(|object| !object.contains_key(&key)) {
            Some(object) => drop(object.insert(key, value.into())),
            None => objects.push(Object::from_iter([(key, value.into())])),
        }
    }
    objects
}

fn parse_rated_finding(object: &Object) -> Option<Occurrence> {
    get_field(object, &["severity"]).and_then(|_| parse_finding(object))
}

fn parse_finding(object: &Object) -> Option<Occurrence> {
    let detail = get_string(object, &DETAIL_KEYS);
    let title = get_string(object, &TITLE_KEYS)
        .or_else(|| Some(text::truncate_end(detail.as_ref()?, MAX_TITLE_BYTES).into_owned()))?;
    // An echo of the schema, and `"findings": ["No issues found"]`, report nothing.
    let first_word = title.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())?;
    let is_negative = ["no", "none", "nothing"].contains(&first_word.to_lowercase().as_str());
    if is_negative && object.len() == 1 {
        return None;
    }
    Some(Occurrence {
        done_when: get_string(object, &["done_when"]).map(UntrustedText::from),
        path: get_string(object, &["path", "file", "file_path", "filename", "location"]),
        line: get_field(object, &["line", "lines", "line_number", "start_line"])
            .and_then(parse_line_number),
        quote: get_string(object, &["quote", "snippet"]).map(UntrustedText::from),
        same_as: get_string(object, &["same_as"]).and_then(|id| id.parse().ok()),
        declared_new: get_string(object, &["same_as"]).is_some_and(|word| is_declared_new(&word)),
        basis: get_string(object, &["basis"]).and_then(|word| parse_basis(&word)),
        preexisting: parse_boolean(object, "preexisting").unwrap_or(false),
        ..Occurrence::new(
            parse_severity(get_field(object, &["severity", "priority"])),
            title.into(),
            detail.map_or_default(UntrustedText::from),
        )
    })
}

fn parse_ruling(object: &Object) -> Option<Ruling> {
    let outcome = match normalize_word(&get_string(object, &["outcome"])?).as_str() {
        "unfixed" | "partially_fixed" | "open" | "upheld" => RulingOutcome::NotFixed,
        outcome => outcome.parse().ok()?,
    };
    Some(Ruling {
        id: get_string(object, &["id"])?.parse().ok()?,
        outcome,
        reason: get_string(object, &["reason"]).map_or_default(UntrustedText::from),
        same_as: get_string(object, &["same_as"]).and_then(|id| id.parse().ok()),
    })
}

/// A missing or unknown severity is `major`, since it must not read as harmless.
fn parse_severity(value: Option<&Value>) -> Severity {
    let text = value.map_or_default(Value::to_string).to_lowercase();
    match text.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()) {
        Some("blocker" | "blocking" | "critical" | "fatal" | "severe" | "p0") => Severity::Blocker,
        Some("minor" | "medium" | "moderate" | "low" | "warning" | "p2") => Severity::Minor,
        Some(
            "nit" | "nitpick" | "trivial" | "info" | "informational" | "style" | "suggestion"
            | "optional" | "note" | "non" | "none" | "p3",
        ) => Severity::Nit,
        _ => Severity::Major,
    }
}

/// The first number of `12`, `"12"`, `12.0`, `"L12-14"`, `[12, 14]` or `{"start": 12}`.
fn parse_line_number(value: &Value) -> Option<usize> {
    let text = value.to_string();
    let digits = text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    digits.parse().ok().filter(|&line| line > 0)
}

fn parse_boolean(object: &Object, key: &str) -> Option<bool> {
    get_field(object, &[key])?.to_string().trim_matches('"').to_lowercase().parse().ok()
}

pub fn parse_basis(word: &str) -> Option<Basis> {
    normalize_word(word).parse().ok()
}

pub fn is_declared_new(same_as: &str) -> bool {
    normalize_word(same_as) == "new"
}

/// `Not fixed` and `not-fixed` as `not_fixed`.
pub fn normalize_word(word: &str) -> String {
    word.trim().to_lowercase().replace([' ', '-'], "_")
}

fn get_string(object: &Object, keys: &[&str]) -> Option<String> {
    let is_given = |text: &&str| !text.trim().is_empty();
    keys.iter()
        .find_map(|key| get_field(object, &[key])?.as_str().filter(is_given))
        .map(str::to_owned)
}

/// The value of the first of `keys` that `object` has, in any letter case.
fn get_field<'a>(object: &'a Object, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().find_map(|key| {
        object.iter().find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
    })
}
