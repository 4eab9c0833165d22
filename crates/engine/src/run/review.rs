//! The review step: creating reviewers' calls, and validating and recording their replies.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{FindingId, Occurrence, Part};
use review_core::convergence::schedule;
use review_core::findings::assignment::ReviewRequest;
use review_core::findings::reviews::{self, ReviewResult};
use review_core::text;

use super::prompt_input::find_chunk_for_finding;
use super::quote_locator::QuoteLocator;
use super::task::{CallSpec, ReplyError, Task};
use super::workspaces::AgentFiles;
use super::{Engine, Progress};
use crate::prompt::reply::{self, ParsedReview, Validity};
use crate::prompt::{self, PromptInput, schema};
use crate::secrets;
use crate::subject::content;
use crate::subject::parts::{self, Chunk};

impl Engine<'_> {
    pub(super) async fn run_review_step(&mut self, requests: Vec<ReviewRequest>) -> Result<()> {
        let check_count = self.ledger.checks.len();
        self.images = self.load_images().await?.into();
        if self.ledger.checks.len() > check_count {
            // A check ran again, so the pending reviews may have changed.
            return Ok(());
        }
        let calls = requests
            .into_iter()
            .map(|request| self.create_review_specs(request))
            .flatten_ok()
            .try_collect()?;
        self.dispatch_calls(calls).await
    }

    /// Creates one call, or one per remaining part if the subject exceeds the reviewer's context.
    pub(super) fn create_review_specs(
        &mut self,
        request: ReviewRequest,
    ) -> Result<Vec<(CallSpec, ReviewRequest)>> {
        let content = self.load_content()?;
        let max_bytes = content.subtract_line_numbers(self.max_subject_bytes(&request.reviewer)?);
        let (documents, ledger) = (&content.documents, &self.ledger);
        let last_reviewed = schedule::find_last_reviewed_revision(ledger, &request.reviewer)
            .filter(|_| !request.reads_everything());
        let create_call = |request: ReviewRequest, excerpt: Option<Vec<Chunk>>| {
            let spec = CallSpec {
                participant: request.reviewer.clone(),
                role: request.role,
                round: request.round,
                findings: request.pending_rulings.clone(),
                schema: schema::get_review_schema(),
                warm: !request.reads_everything() && excerpt.is_none() && request.sample == 0,
                delta_base: last_reviewed.map(|revision| revision.commit.clone()),
                excerpt,
                max_subject_bytes: max_bytes,
            };
            let files = spec.list_files(&content);
            (spec, ReviewRequest { files, ..request })
        };
        let parts = parts::split_into_parts(documents, max_bytes);
        if parts.len() == 1 {
            return Ok(vec![create_call(request, None)]);
        }

        let find_part_index = |&id: &FindingId| {
            ledger
                .finding(id)
                .and_then(|finding| find_chunk_for_finding(finding, documents, &parts))
                .map_or(0, |(part, _)| part)
        };
        let mut findings_by_part =
            request.pending_rulings.iter().copied().into_group_map_by(find_part_index);
        // A reviewer that has read the subject is shown only the parts that have changed since.
        let previous_content = last_reviewed
            .filter(|revision| self.repo.has_commit(&revision.commit))
            .map(|revision| content::read_content(self.repo, &ledger.subject, revision))
            .transpose()?;
        let previous_texts: HashMap<_, _> = previous_content
            .iter()
            .flat_map(|content| &content.documents)
            .map(|document| (&document.name, &document.text))
            .collect();
        let is_new = |chunk: &Chunk| {
            previous_texts
                .get(&documents[chunk.document_index].name)
                .is_none_or(|text| !text.contains(chunk.text(documents)))
        };
        let completed_parts = request.list_reviewed_parts(ledger, max_bytes);
        let mut pending_indices = (0..parts.len())
            .filter(|index| {
                findings_by_part.contains_key(index)
                    || (parts[*index].iter().any(is_new)
                        && completed_parts.iter().all(|(number, _)| *number != index + 1))
            })
            .collect_vec();
        if pending_indices.is_empty() {
            pending_indices.push(0);
        }
        let part_numbers = pending_indices.iter().map(|index| index + 1).collect_vec();
        let mut doubtful_reports = request.doubtful_reports.clone();
        let create_part_call = |index: usize| {
            let part = Part { number: index + 1, count: parts.len(), size: max_bytes, last: false };
            let request = ReviewRequest {
                pending_rulings: findings_by_part.remove(&index).unwrap_or_default(),
                part: Some((part, part_numbers.clone())),
                doubtful_reports: std::mem::take(&mut doubtful_reports),
                ..request.clone()
            };
            create_call(request, Some(parts[index].clone()))
        };
        Ok(pending_indices.into_iter().map(create_part_call).collect())
    }
}

/// A finding about a hard-coded password quotes it, and a ledger is published by `review push`.
fn redact_quoted_secrets(review: &mut ReviewResult) {
    let quotes = review.occurrences.iter().filter_map(|occurrence| occurrence.quote.as_ref());
    let values = quotes.flat_map(|quote| secrets::find_assigned_secrets(quote.verbatim()));
    let redactor = secrets::Redactor::new(values);
    let findings = review.occurrences.iter_mut().flat_map(|occurrence| {
        let Occurrence { title, detail, quote, done_when, .. } = occurrence;
        [title, detail].into_iter().chain(quote).chain(done_when)
    });
    let rulings = review.rulings.iter_mut().map(|ruling| &mut ruling.reason);
    for text in findings.chain(rulings).chain([&mut review.summary]) {
        *text = redactor.redact(text.verbatim()).into();
    }
}

impl Task for ReviewRequest {
    type Reply = ReviewResult;

    fn build_prompt(&self, engine: &Engine<'_>, _: &CallSpec, input: PromptInput<'_>) -> String {
        prompt::render_review_prompt(&engine.ledger, self, input)
    }

    fn validate_reply(
        &self,
        engine: &Engine<'_>,
        _: &CallSpec,
        text: &str,
        agent_files: AgentFiles<'_>,
    ) -> Result<Result<ReviewResult, ReplyError>> {
        let modified_files = agent_files.list_modified_files()?;
        if !modified_files.is_empty() {
            let reason = format!(
                "a reviewer must change no file, and it changed {}; that was undone",
                text::format_short_list(&modified_files)
            );
            return Ok(Err(ReplyError::Retryable(reason)));
        }
        let ParsedReview { result: review, validity } = engine.parse_review(self, text);
        let is_blocking = || reviews::is_blocking(&engine.ledger, self, &review);
        Ok(match validity {
            Validity::Incomplete => Err(ReplyError::Permanent(format!(
                "it is incomplete: the reviewer could not see everything. It said: {}",
                text::truncate_start(review.summary.verbatim(), 1000)
            ))),
            Validity::Malformed(error) => Err(ReplyError::Retryable(error)),
            Validity::Nonstandard(error) if !is_blocking() => Err(ReplyError::Retryable(error)),
            Validity::Valid | Validity::Nonstandard(_) => {
                reviews::validate_review(&engine.ledger, self, &review)
                    .map_or(Ok(review), |reason| Err(ReplyError::Retryable(reason)))
            }
        })
    }

    fn as_review(&self) -> Option<&ReviewRequest> {
        Some(self)
    }

    fn record_reply(
        self,
        engine: &mut Engine<'_>,
        review: ReviewResult,
        call: usize,
    ) -> Result<()> {
        reviews::record_review(&mut engine.ledger, &self, call, review);
        engine.save_ledger()?;
        engine.emit_progress(Progress::ReviewRecorded(call));
        Ok(())
    }
}

impl Engine<'_> {
    /// Records the blocking findings of a rejected reply.
    pub(super) fn record_rejected_review(
        &mut self,
        request: &ReviewRequest,
        text: &str,
        call: usize,
    ) {
        let review = self.parse_review(request, text).result;
        reviews::record_rejected(&mut self.ledger, request, call, review);
    }

    /// Parses a reply, and locates its findings in the current revision.
    fn parse_review(&self, request: &ReviewRequest, text: &str) -> ParsedReview {
        let mut parsed = reply::parse_review(&secrets::redact(text));
        let (ledger, review) = (&self.ledger, &mut parsed.result);
        let mut locator = QuoteLocator::new(
            self.repo,
            ledger,
            schedule::find_revision_reviewed_before(ledger, request),
        );
        review.occurrences.iter_mut().for_each(|occurrence| locator.locate_occurrence(occurrence));
        if !review.occurrences.is_empty()
            || review.rulings.iter().any(|ruling| ruling.same_as.is_some())
        {
            review.locations = locator.track_findings();
        }
        redact_quoted_secrets(review);
        parsed
    }
}
