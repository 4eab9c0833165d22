//! Parses agents' replies. An implementer's reply cannot yield a pass, so any text may surround it.

mod json;
mod lenient;
mod review;

use std::str::FromStr;

use itertools::Itertools;
use ledger_schema::{BuildStep, Choices, FindingId, Response, UntrustedText};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use self::json::Scan;
pub use self::review::{ParsedReview, ReviewReply, Validity, parse_review};
use crate::workspace::edits::Edit;

// The doc comments on fields are the descriptions that models read.
#[derive(Deserialize, JsonSchema)]
pub struct FixReply {
    responses: Vec<RawResponse>,
}

#[derive(Deserialize, JsonSchema)]
struct RawResponse {
    /// The finding's id, such as F1
    #[schemars(with = "String")]
    id: FindingId,
    #[schemars(extend("enum" = ["fixed", "disputed", "needs_human", "declined"]))]
    action: String,
    /// What you changed, your evidence, or your question
    note: Option<String>,
    /// For `fixed`: a design choice that you made for the author, or empty
    #[serde(default)]
    #[schemars(with = "String")]
    decision: Value,
    /// For `needs_human`: the possible answers, each with its consequence
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    options: Value,
    /// For `needs_human`: which option you would take, and why
    #[serde(default)]
    #[schemars(with = "String")]
    recommendation: Value,
}

#[derive(Deserialize, JsonSchema)]
pub struct TurnReply {
    /// What you did and learned, and what comes next
    note: String,
    /// Whether nothing is left of your task
    done: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct PlanReply {
    steps: Vec<RawStep>,
}

#[derive(Deserialize, JsonSchema)]
struct RawStep {
    /// What the step achieves
    goal: String,
    /// The files that it touches, from the project's root
    files: Vec<String>,
    /// One of the listed commands
    check: String,
    /// The earlier steps that it needs, numbered from 1
    #[serde(default)]
    after: Vec<usize>,
}

// The reply of an implementer that has no file tools.
#[derive(Deserialize, JsonSchema)]
pub struct WithEdits<T> {
    edits: Option<Vec<Edit>>,
    #[serde(flatten)]
    _reply: T,
}

pub fn parse_fix(text: &str) -> Result<Vec<Response>, String> {
    let validate = |raw: RawResponse| {
        let action = lenient::normalize_word(&raw.action);
        let options =
            raw.options.as_array().map_or(std::slice::from_ref(&raw.options), Vec::as_slice);
        Ok(Response {
            id: raw.id,
            action: parse_keyword(&action, "fixed, disputed, needs_human or declined")?,
            note: raw.note.unwrap_or_default().into(),
            decision: flatten_to_text(&raw.decision),
            choices: Choices {
                options: options.iter().filter_map(flatten_to_text).collect(),
                recommendation: flatten_to_text(&raw.recommendation),
            },
        })
    };
    let reply: FixReply = Scan::new(text).parse_last_with_key("responses")?;
    reply.responses.into_iter().map(validate).collect()
}

/// The text of a field that a model may have written as a number, a list or an object.
fn flatten_to_text(value: &Value) -> Option<UntrustedText> {
    let join = |values: Vec<&Value>| {
        values
            .into_iter()
            .filter_map(flatten_to_text)
            .map(|text| text.verbatim().to_owned())
            .join("; ")
    };
    let text = match value {
        Value::Null | Value::Bool(_) => String::new(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => join(items.iter().collect()),
        Value::Object(fields) => join(fields.values().collect()),
    };
    let is_blank =
        ["", "none", "n/a"].contains(&lenient::normalize_word(&text).trim_end_matches('.'));
    (!is_blank).then(|| text.into())
}

/// Whether the builder says that it is done, and its note.
pub fn parse_turn(text: &str) -> Result<(bool, UntrustedText), String> {
    Scan::new(text).parse_last_with_key("done").map(|TurnReply { done, note }| (done, note.into()))
}

pub fn parse_plan(text: &str) -> Result<Vec<BuildStep>, String> {
    let convert = |RawStep { goal, files, check, after }| BuildStep {
        goal: goal.into(),
        files,
        check,
        after,
    };

    Scan::new(text)
        .parse_last_with_key("steps")
        .map(|reply: PlanReply| reply.steps.into_iter().map(convert).collect())
}

pub fn parse_edits(text: &str) -> Result<Vec<Edit>, String> {
    let scan = Scan::new(text);
    if !scan.has_key("edits") {
        return Ok(Vec::new());
    }
    scan.parse_last_with_key("edits")
        .map(|reply: WithEdits<IgnoredAny>| reply.edits.unwrap_or_default())
}

/// Whether `text` has an object with a key that `schema` requires.
pub fn has_keys_of(text: &str, schema: &Value) -> bool {
    let (scan, required) = (Scan::new(text), schema["required"].as_array());
    required.into_iter().flatten().filter_map(Value::as_str).any(|key| scan.has_key(key))
}

/// Deserializes the JSON object that ends `text`.
pub(super) fn parse_final_object<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    Scan::new(text).parse_final()
}

fn parse_keyword<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not one of {expected}"))
}
