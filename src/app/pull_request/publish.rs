//! Idempotent updates of a pull request's commit status and comments.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, ExternalSource, Finding, Ledger};
use review_core::findings::external;
use review_engine::git::Repo;
use review_engine::http::MAX_RETRIES;

use crate::forge::{
    CommentScope, CommitState, Forge, ForgeError, NewInlineComment, PullRequest,
    get_rejection_status,
};
use crate::report::{comment, terminal};

const MAX_DESCRIPTION_CHARS: usize = 140;
/// Findings beyond this limit appear only in the summary comment.
const MAX_INLINE_COMMENTS: usize = 25;

pub fn set_commit_status(
    forge: &dyn Forge,
    commit: &CommitId,
    commit_state: CommitState,
    description: &str,
) -> Result<()> {
    // GitHub rejects a description with characters outside the Basic Multilingual Plane.
    let line = terminal::sanitize_line(description);
    let description: String = line
        .chars()
        .filter(|character| character.len_utf8() < 4)
        .take(MAX_DESCRIPTION_CHARS)
        .collect();
    forge.set_status(commit, commit_state, &description)
}

/// Creates or updates the one summary comment. Anyone can paste its marker, so its author must
/// match too.
pub fn upsert_summary_comment(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    body: &str,
) -> Result<()> {
    retry_if_uncertain(|| {
        let comments = forge.list_comments(pull_request, CommentScope::Conversation)?;
        for existing in
            comments.iter().filter(|existing| existing.body.starts_with(comment::SUMMARY_MARKER))
        {
            if forge.is_authenticated_account(&existing.author)? {
                return if existing.body.trim() == body.trim() {
                    Ok(())
                } else {
                    forge.edit_comment(pull_request, existing.id.number, body)
                };
            }
        }
        forge.add_comment(pull_request, body)
    })
}

/// Opens a thread for each blocking finding that has none, and resolves those of settled ones.
pub fn sync_threads(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    repo: &Repo,
    ledger: &Ledger,
) -> Result<()> {
    if ledger.findings.is_empty() {
        return Ok(());
    }
    retry_if_uncertain(|| {
        let threads = forge.list_threads(pull_request)?;
        let finding_threads = threads
            .iter()
            .filter_map(|thread| {
                Some((thread, ledger.finding(comment::parse_finding_id(&thread.body)?)?))
            })
            .collect_vec();
        for (thread, finding) in &finding_threads {
            if !thread.is_resolved && !finding.status.is_unsettled() {
                forge.resolve_thread(pull_request, thread)?;
            }
        }
        let without_thread = ledger.unsettled().filter(|finding| {
            finding_threads.iter().all(|(_, existing)| existing.id != finding.id)
        });
        let inline_comments = without_thread
            .filter_map(|finding| build_inline_comment(repo, ledger, finding))
            .take(MAX_INLINE_COMMENTS)
            .collect_vec();
        if inline_comments.is_empty() {
            return Ok(());
        }
        match forge.add_threads(pull_request, comment::REVIEW_BODY, &inline_comments) {
            // The forge's diff has no such line. The summary comment still lists the finding.
            Err(error) if matches!(get_rejection_status(&error), Some(400 | 422)) => Ok(()),
            result => result,
        }
    })
}

/// Replies to each comment whose finding has an outcome. A fix is reported once the head has it.
pub fn post_replies(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    repo: &Repo,
    ledger: &Ledger,
) -> Result<()> {
    retry_if_uncertain(|| {
        let comments = forge.list_comments(pull_request, CommentScope::All)?;
        for review_comment in &comments {
            let Some(finding) = external::find_by_source(
                ledger,
                &ExternalSource::Comment { id: review_comment.id },
            ) else {
                continue;
            };
            let Some(reply) = external::build_comment_reply(ledger, finding, |commit| {
                repo.has_ancestor(&pull_request.head, commit)
            }) else {
                continue;
            };
            let (marker, body) = comment::render_reply(review_comment.id, finding, &reply);
            let has_replied = comments
                .iter()
                .filter(|existing| existing.body.starts_with(&marker))
                .map(|existing| forge.is_authenticated_account(&existing.author))
                .process_results(|mut is_self| is_self.contains(&true))?;
            if !has_replied {
                forge.reply_to_comment(
                    pull_request,
                    review_comment,
                    &format!("{marker}\n{body}"),
                )?;
            }
        }
        Ok(())
    })
}

/// A forge accepts an inline comment only on a line of its diff.
fn build_inline_comment(
    repo: &Repo,
    ledger: &Ledger,
    finding: &Finding,
) -> Option<NewInlineComment> {
    let tip = ledger.tip();
    let (entry, occurrence) = finding.located_occurrence()?;
    let anchor = occurrence
        .anchor
        .as_ref()
        .filter(|anchor| !anchor.removed && entry.commit == tip.commit)?;
    let added_lines =
        repo.list_added_lines(tip.merge_base.as_ref()?, &tip.commit, &anchor.path).ok()?;
    let line = review_core::findings::deduplication::get_quote_lines(anchor.line, occurrence)
        .find(|line| added_lines.contains(line))?;
    Some(NewInlineComment {
        path: anchor.path.clone(),
        line,
        body: comment::render_inline_comment(finding),
    })
}

/// Each `attempt` first reads the forge's state, so a write that timed out is not duplicated.
fn retry_if_uncertain(attempt: impl Fn() -> Result<()>) -> Result<()> {
    for _ in 1..MAX_RETRIES {
        match attempt() {
            Err(error) if matches!(error.downcast_ref(), Some(ForgeError::OutcomeUnknown(_))) => {}
            result => return result,
        }
    }
    attempt()
}
