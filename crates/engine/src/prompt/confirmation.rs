//! Asks a model whether a commit introduced the bug that a later commit fixes.

use askama::Template;
use itertools::Itertools;
use ledger_schema::UntrustedText;
use review_core::stats::calibration::Location;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{filters, render_template, reply, schema};
use crate::secrets;
use crate::subject::content::Document;

/// A commit as the model sees it.
pub struct CommitText {
    pub message: String,
    pub diff: String,
}

/// The lines at `location` in the suspect commit.
pub struct Excerpt {
    pub location: Location,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    /// `excerpt_indices` are 0-based, and select the excerpts that hold the bug.
    Confirmed {
        reason: UntrustedText,
        summary: UntrustedText,
        excerpt_indices: Vec<usize>,
    },
    Rejected {
        reason: UntrustedText,
    },
}

// The doc comments on fields are the descriptions that models read.
#[derive(Deserialize, schemars::JsonSchema)]
struct ConfirmationReply {
    /// Your evidence
    reason: String,
    /// Whether the fix repairs wrong behaviour
    is_bug: bool,
    /// Whether the suspect has the bug, and its parent lacked it
    is_introduced: bool,
    /// The bug in one line
    #[serde(default)]
    summary: String,
    /// The numbers of the locations that hold the bug
    #[serde(default)]
    locations: Vec<usize>,
}

struct CommitDocuments {
    message: Document,
    diff: Document,
}

#[derive(Template)]
#[template(path = "confirmation.md", escape = "none")]
struct ConfirmationPrompt {
    suspect: CommitDocuments,
    fix: CommitDocuments,
    locations: Vec<Document>,
}

/// Credentials are redacted from the prompt.
pub fn build_prompt(suspect: &CommitText, fix: &CommitText, excerpts: &[Excerpt]) -> String {
    let create_document = |name: &str, text: &str| Document::new(name, secrets::redact(text));
    let [suspect, fix] = [suspect, fix].map(|commit| CommitDocuments {
        message: create_document("the commit message", &commit.message),
        diff: create_document("the diff", &commit.diff),
    });
    let locations = excerpts.iter().zip(1..).map(|(Excerpt { location, text }, number)| {
        create_document(&format!("location {number}: {location}"), text)
    });
    render_template(&ConfirmationPrompt { suspect, fix, locations: locations.collect() })
}

pub fn get_schema() -> Value {
    schema::generate_strict_schema::<ConfirmationReply>()
}

/// Parses the reply to a prompt that had `excerpt_count` excerpts.
pub fn parse_reply(text: &str, excerpt_count: usize) -> Result<Confirmation, String> {
    let ConfirmationReply { reason, is_bug, is_introduced, summary, locations } =
        reply::parse_final_object(text)?;
    let [reason, summary] = [reason, summary].map(|text| secrets::redact(&text).into());
    if !is_bug || !is_introduced {
        return Ok(Confirmation::Rejected { reason });
    }
    if locations.is_empty() || locations.iter().any(|number| !(1..=excerpt_count).contains(number))
    {
        return Err(format!(
            "`locations` is {locations:?}, but must list one or more numbers from 1 to {excerpt_count}"
        ));
    }
    let excerpt_indices = locations.iter().unique().map(|number| number - 1).collect();
    Ok(Confirmation::Confirmed { reason, summary, excerpt_indices })
}
