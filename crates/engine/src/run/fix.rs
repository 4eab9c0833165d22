//! The fix step: calling the implementer, and saving its edits as a pending fix.

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::{
    Call, CallOutcome, CommitId, FindingId, Ledger, Model, PendingFix, Response, Role,
};
use review_core::findings::{optional, reviews, visits};
use review_core::ledger::{budget, limits};

use super::prompt_input::find_chunk_for_finding;
use super::task::{CallSpec, ReplyError, Task};
use super::workspaces::AgentFiles;
use super::{Engine, Progress};
use crate::prompt::{self, PromptInput, reply, schema};
use crate::secrets;
use crate::subject::content::Document;
use crate::subject::parts;

/// A call that asks the implementer to address findings.
pub struct FixTask;

impl Task for FixTask {
    type Reply = Vec<Response>;

    fn build_prompt(&self, engine: &Engine<'_>, spec: &CallSpec, input: PromptInput<'_>) -> String {
        let files = if input.has_file_access {
            Vec::new()
        } else {
            engine.read_files_to_edit(&spec.findings, spec.max_subject_bytes / 3)
        };
        prompt::render_fix_prompt(&engine.ledger, &spec.findings, input, files)
    }

    fn validate_reply(
        &self,
        engine: &Engine<'_>,
        spec: &CallSpec,
        text: &str,
        agent_files: AgentFiles<'_>,
    ) -> Result<Result<Self::Reply, ReplyError>> {
        let requested_ids = &spec.findings;
        let validate = || {
            let responses = parse_responses(&engine.ledger, requested_ids, text)?;
            agent_files.accept_edits(text).map(|()| responses)
        };
        Ok(validate().map_err(ReplyError::Retryable))
    }

    fn record_reply(
        self,
        engine: &mut Engine<'_>,
        responses: Self::Reply,
        call: usize,
    ) -> Result<()> {
        let style = engine.repo.infer_commit_style(&engine.ledger.tip().commit)?;
        let message = style.format_fix_message(&engine.ledger, &responses, engine.get_model(call));
        let commit = engine.save_edits(&message)?;
        let implementer = engine.ledger.calls[call - 1].participant.clone();
        engine.ledger.pending_fix =
            Some(PendingFix { implementer, call, commit, responses, guard_override: None });
        engine.save_ledger()
    }
}

impl Engine<'_> {
    pub(super) async fn run_fix_step(&mut self, mut findings: Vec<FindingId>) -> Result<()> {
        findings
            .extend(optional::list_unoffered(&self.ledger).filter(|_| self.config.only.is_empty()));
        let spec = self.create_fix_spec(findings)?.context("a fix needs an implementer")?;
        self.dispatch_calls(vec![(spec, FixTask)]).await
    }

    /// If the subject is too large, the implementer gets the chunks of as many `findings` as fit.
    /// The remaining findings are left for its next call.
    pub(super) fn create_fix_spec(
        &mut self,
        mut findings: Vec<FindingId>,
    ) -> Result<Option<CallSpec>> {
        let Some(implementer) = self.ledger.parameters.implementer.clone() else { return Ok(None) };
        let content = self.load_content()?;
        let max_bytes = content.subtract_line_numbers(self.max_subject_bytes(&implementer)?);
        let (documents, ledger) = (&content.documents, &self.ledger);
        let parts = parts::split_into_parts(documents, max_bytes);
        let excerpt = (parts.len() > 1).then(|| {
            let (mut chunks, mut used_bytes) = (Vec::new(), 0);
            findings.retain(|&id| {
                let location = ledger
                    .finding(id)
                    .and_then(|finding| find_chunk_for_finding(finding, documents, &parts));
                let Some((_, chunk)) = location.filter(|(_, chunk)| !chunks.contains(*chunk))
                else {
                    return true;
                };
                let fits = chunks.is_empty()
                    || used_bytes + chunk.count_prompt_bytes(documents) <= max_bytes;
                if fits {
                    used_bytes += chunk.count_prompt_bytes(documents);
                    chunks.push(chunk.clone());
                }
                fits
            });
            chunks
        });
        findings.sort_unstable();
        let is_stuck =
            findings.iter().filter_map(|&id| ledger.finding(id)).any(visits::has_repeated_failure);
        let schema = schema::get_fix_schema(
            !self.config.agents.get_agent(&implementer).agent().has_filesystem_access(),
        );
        let warm = !is_stuck && excerpt.is_none();
        Ok(Some(CallSpec {
            participant: implementer,
            role: Role::Fix,
            round: ledger.rounds.len(),
            findings,
            schema,
            warm,
            delta_base: None,
            excerpt,
            max_subject_bytes: max_bytes,
        }))
    }

    /// The model that answered `call`.
    pub(super) fn get_model(&self, call: usize) -> &Model {
        let Call { participant, answered_by, .. } = &self.ledger.calls[call - 1];
        answered_by.as_ref().unwrap_or(&participant.model)
    }

    /// Saves the implementer's edits in a commit if its last call ended without a valid reply.
    pub(super) fn save_unfinished_edits(&self) {
        let last_call = limits::list_current_run_calls(&self.ledger).last();
        if last_call
            .is_some_and(|call| call.role.is_editor() && call.outcome != CallOutcome::Answered)
            && let Ok(Some(commit)) = self.save_edits("Keep the edits of an unfinished fix")
        {
            self.emit_progress(Progress::Note(format!(
                "The unfinished edits are saved in commit {}",
                commit.short()
            )));
        }
    }

    /// A diff shows only parts of files. A finding without an anchor may need any of the subject's
    /// files.
    fn read_files_to_edit(
        &self,
        findings: &[FindingId],
        mut remaining_bytes: usize,
    ) -> Vec<Document> {
        let ledger = &self.ledger;
        let subject_files = budget::get_author_files(ledger);
        let findings = findings.iter().filter_map(|&id| ledger.finding(id));
        let paths = findings.flat_map(|finding| {
            finding.anchor().map_or(subject_files, |anchor| std::slice::from_ref(&anchor.path))
        });
        let should_include = |path: &&String| {
            !(ledger.tip().excluded_files.iter().any(|file| file.path == **path)
                || ledger.subject.is_spec() && subject_files.contains(path))
        };
        let read_file = |path: &String| {
            Some(Document::new(
                path,
                secrets::redact(&self.repo.read_text(&ledger.tip().commit, path).ok()??),
            ))
        };
        let apply_size_limit = |file: Document| match remaining_bytes.checked_sub(file.text.len()) {
            Some(rest) => {
                remaining_bytes = rest;
                file
            }
            None => Document::new(file.name, "(Too large to show here. Read it with your tools.)"),
        };
        paths.unique().filter(should_include).filter_map(read_file).map(apply_size_limit).collect()
    }

    /// Saves the implementer's edits in an unsigned commit. `None` if there are no edits.
    fn save_edits(&self, message: &str) -> Result<Option<CommitId>> {
        let tip = self.ledger.tip();
        let tree = self
            .ledger
            .calls
            .last()
            .and_then(|call| self.get_agent_files(0, &call.participant))
            .context("the implementer has no workspace or overlay to read edits from")?
            .capture_tree()?;
        (tree != tip.tree)
            .then(|| self.repo.create_unsigned_commit(&tree, Some(&tip.commit), message))
            .transpose()
    }
}

/// Parses the responses to `requested_ids`, redacted because their notes are stored in the ledger.
/// Edits are parsed separately, since they must be applied verbatim.
pub(super) fn parse_responses(
    ledger: &Ledger,
    requested_ids: &[FindingId],
    text: &str,
) -> Result<Vec<Response>, String> {
    let mut responses = reply::parse_fix(&secrets::redact(text))?;
    responses.retain(|response| requested_ids.binary_search(&response.id).is_ok());
    reviews::validate_answered_ids(
        ledger,
        requested_ids,
        responses.iter().map(|response| response.id),
        "response",
    )
    .map_or(Ok(responses), Err)
}
