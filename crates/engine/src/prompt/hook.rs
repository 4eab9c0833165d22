//! The prompt for the hook's calling agent. It omits the subject, which that agent wrote.

use std::path::PathBuf;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use ledger_schema::{FindingId, Ledger};
use review_core::{describe, text};

use super::{filters, finding, render_findings, render_rejection_reason, render_template};
use crate::subject::content::Document;

#[derive(Template)]
#[template(path = "hook.md", escape = "none")]
struct HookPrompt {
    answers: Vec<Document>,
    findings: Vec<Document>,
    ids: String,
    budget: Document,
    rejection_reason: Option<Document>,
    /// The reason why the agent's last reply was rejected.
    error: Option<Document>,
    /// The file with the whole prompt, if this one omits findings.
    full_prompt_path: Option<String>,
}

/// Renders the prompt, and passes it to `save_prompt`, which returns its path. If it exceeds
/// `max_bytes`, returns a version with as many findings as fit, which refers to that path.
pub fn render_hook_prompt(
    ledger: &Ledger,
    ids: &[FindingId],
    reply_error: Option<&str>,
    max_bytes: usize,
    save_prompt: impl FnOnce(&str) -> Result<PathBuf>,
) -> Result<String> {
    let mut prompt = HookPrompt {
        answers: finding::render_answers(ledger),
        findings: render_findings(ledger, ids),
        ids: ids.iter().join(", "),
        budget: Document::new("you may touch", describe::format_full_budget(ledger)),
        rejection_reason: render_rejection_reason(ledger),
        error: reply_error.map(|reply_error| Document::new("why", reply_error)),
        full_prompt_path: None,
    };
    let mut text = render_template(&prompt);
    let path = save_prompt(&text)?.display().to_string();
    let fitting_texts = prompt.findings.iter().map(|finding| &finding.text);
    let fitting_count = text::take_within_bytes(fitting_texts, max_bytes).len();
    prompt.findings.truncate(fitting_count + 1);
    prompt.full_prompt_path = Some(path.clone());
    while text.len() > max_bytes {
        text = match prompt.findings.pop() {
            Some(_) => render_template(&prompt),
            None => {
                return Ok(format!(
                    "An independent model has reviewed your work. Before you stop, read all of {path}, and do what it asks."
                ));
            }
        };
    }
    Ok(text)
}
