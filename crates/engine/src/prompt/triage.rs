//! Asking a cheap model which comments need no change.

use askama::Template;
use review_core::findings::external::ExternalComment;
use serde::Deserialize;
use serde_json::Value;

use super::{filters, render_template, reply, schema};
use crate::subject::content::Document;

#[derive(Deserialize, schemars::JsonSchema)]
struct TriageReply {
    no_change: Vec<usize>,
}

#[derive(Template)]
#[template(path = "triage.md", escape = "none")]
struct TriagePrompt {
    comments: Vec<Document>,
}

/// The comments are numbered from 1.
pub fn build_prompt(comments: &[ExternalComment]) -> String {
    let comments = comments.iter().zip(1..).map(|(comment, number)| {
        Document::new(format!("comment {number}"), comment.body.verbatim())
    });
    render_template(&TriagePrompt { comments: comments.collect() })
}

pub fn get_schema() -> Value {
    schema::generate_strict_schema::<TriageReply>()
}

/// The numbers of the comments that need no change.
pub fn parse_reply(text: &str) -> Result<Vec<usize>, String> {
    reply::parse_final_object(text).map(|reply: TriageReply| reply.no_change)
}
