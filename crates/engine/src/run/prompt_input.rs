//! Assembly of a prompt's input: the subject's content, the delta and the size limits.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, ExcludedFile, ExclusionReason, Finding, Origin, Participant};
use review_core::convergence::schedule;
use review_core::findings::anchor::strip_whitespace;
use review_core::ledger::revisions;
use review_core::text;
use review_core::verdict::authors;

use super::Engine;
use super::task::CallSpec;
use crate::error::usage_error;
use crate::git::diff::{NARROW_CONTEXT_LINES, Selection};
use crate::prompt::{self, InitialContext, PromptInput};
use crate::secrets;
use crate::subject::content::{self, Content, ContentKind, Document};
use crate::subject::parts::Chunk;
use crate::subject::secret_scan;

/// A smaller part would show too little of the subject to review.
const MIN_SUBJECT_BYTES: usize = 1000;

impl CallSpec {
    /// The paths of the files that the call covers.
    pub fn list_files(&self, content: &Content) -> Vec<String> {
        match &self.excerpt {
            Some(chunks) => chunks
                .iter()
                .map(|chunk| content.documents[chunk.document_index].name.clone())
                .unique()
                .collect(),
            None => content.documents.iter().map(|document| document.name.clone()).collect(),
        }
    }
}

impl Engine<'_> {
    /// Loads and caches the current revision's content. Fails if it contains a credential.
    pub(super) fn load_content(&mut self) -> Result<Rc<Content>> {
        let (revision, config) = (self.ledger.revisions.len(), self.config);
        if let Some((_, content)) =
            self.cached_content.as_ref().filter(|(cached_revision, _)| *cached_revision == revision)
        {
            return Ok(content.clone());
        }
        let content = content::read_content(self.repo, &self.ledger.subject, self.ledger.tip())?;
        secret_scan::ensure_no_secrets(
            self.repo,
            &self.ledger,
            &content,
            config.project_rules.iter().chain(&config.spec),
            &config.allow_secrets,
        )?;
        Ok(self.cached_content.insert((revision, content.into())).1.clone())
    }

    /// The maximum size of the subject in one call to `agent`. A third of the context that remains
    /// after the instructions is reserved for findings, tools and the reply.
    pub(super) fn max_subject_bytes(&self, agent: &Participant) -> Result<usize> {
        let context_tokens = self.config.agents.get_agent(agent).context_tokens();
        let document_sizes = self
            .config
            .project_rules
            .iter()
            .chain(&self.config.spec)
            .map(|document| document.text.len());
        let fixed_bytes = prompt::MAX_INSTRUCTION_BYTES
            + document_sizes.sum::<usize>()
            + self.ledger.parameters.goal.as_ref().map_or(0, |goal| goal.verbatim().len());
        let max_bytes =
            context_tokens.saturating_mul(text::BYTES_PER_TOKEN).saturating_sub(fixed_bytes) / 3
                * 2;
        if max_bytes < MIN_SUBJECT_BYTES {
            return Err(usage_error(
                format!(
                    "the instructions, rules and goal take about {} tokens, and the context of {} is {context_tokens}",
                    fixed_bytes / text::BYTES_PER_TOKEN,
                    agent.agent
                ),
                "Raise the agent's `context_tokens` if the model supports more, or shorten `--spec` or the project's rules",
            ));
        }
        Ok(max_bytes)
    }

    /// A new conversation gets the subject. A resumed one gets only the delta since `known_commit`.
    pub(super) fn build_prompt_input<'a>(
        &'a self,
        spec: &CallSpec,
        content: &'a Content,
        known_commit: Option<&CommitId>,
    ) -> Result<PromptInput<'a>> {
        let ledger = &self.ledger;
        let files = spec.list_files(content);
        let delta = known_commit
            .or(spec.delta_base.as_ref())
            .filter(|from| self.repo.has_commit(from))
            .map(|from| self.compute_delta(spec, from, known_commit.is_some()))
            .transpose()?;
        // A new conversation includes the subject, so a large delta can be omitted.
        let delta = delta.filter(|delta| {
            !delta.is_empty()
                && (known_commit.is_some() || delta.len() <= spec.max_subject_bytes / 3)
        });
        let shown_files: HashSet<_> = files.iter().collect();
        let hidden_files = content
            .documents
            .iter()
            .map(|document| &document.name)
            .filter(|name| !shown_files.contains(name));
        // A lock file is summarized in the content, and omitted edits are not part of the subject.
        let is_listed = |file: &&ExcludedFile| {
            !matches!(
                file.reason,
                ExclusionReason::Lock | ExclusionReason::HiddenEdit | ExclusionReason::Credentials
            )
        };
        let excluded_files = ledger
            .tip()
            .excluded_files
            .iter()
            .filter(is_listed)
            .map(|file| format!("{} ({})", file.path, file.reason));
        Ok(PromptInput {
            delta: delta
                .map(|delta| Document::new("the edits", ContentKind::Diff.number_lines(&delta))),
            initial_context: known_commit.is_none().then(|| InitialContext {
                kind: content.kind,
                author_claims: self.read_commit_messages(spec.max_subject_bytes / 20),
                rules: &self.config.project_rules,
                goal: ledger
                    .parameters
                    .goal
                    .as_ref()
                    .map(|goal| Document::new("the goal", goal.verbatim())),
                spec: self.config.spec.as_ref(),
                subject: match &spec.excerpt {
                    Some(chunks) => chunks.iter().map(|chunk| chunk.to_document(content)).collect(),
                    None => (content.documents.iter())
                        .map(|Document { name, text }| {
                            Document::new(name, content.kind.number_lines(text))
                        })
                        .collect(),
                },
                is_excerpt: spec.excerpt.is_some(),
                not_shown: render_name_list(
                    "not shown",
                    &hidden_files.cloned().chain(excluded_files).collect_vec(),
                    spec.max_subject_bytes / 20,
                ),
            }),
            last_round: known_commit
                .and(schedule::find_resumable_conversation(ledger, &spec.participant, spec.role))
                .map(|resumable| resumable.call.round),
            shown_files: spec.excerpt.is_some().then_some(files),
            has_file_access: self
                .config
                .agents
                .get_agent(&spec.participant)
                .agent()
                .has_filesystem_access(),
        })
    }

    /// The newest messages of the author's commits that fit in `max_bytes`, oldest first. Fix commits
    /// are omitted, since a certifier must not read an implementer's claims.
    fn read_commit_messages(&self, max_bytes: usize) -> Option<Document> {
        let revision = &revisions::list_since_author_revision(&self.ledger)[0];
        let Origin::Author { head: Some(head), .. } = &revision.origin else { return None };
        let commits = self.repo.list_commits(revision.merge_base.as_ref()?, head).ok()?;
        let messages = commits
            .iter()
            .filter_map(|commit| self.repo.read_message(commit).ok())
            .filter(|message| !message.contains(authors::IMPLEMENTER_TRAILER))
            .map(|message| {
                text::truncate_end(&secrets::redact(&message), max_bytes / 2).into_owned()
            });
        let text = text::take_within_bytes(messages, max_bytes).iter().rev().join("\n\n---\n\n");
        (!text.is_empty()).then(|| Document::new("the commit messages", text))
    }

    /// The diff of the files of `spec` between `from` and the current revision.
    pub(super) fn compute_delta(
        &self,
        spec: &CallSpec,
        from: &CommitId,
        is_warm: bool,
    ) -> Result<String> {
        let (ledger, tip) = (&self.ledger, self.ledger.tip());
        let mut relevant_paths: HashSet<_> =
            self.cached_content.iter().flat_map(|(_, content)| spec.list_files(content)).collect();
        if spec.excerpt.is_none() {
            relevant_paths
                .extend(ledger.committed_fixes().flat_map(|attempt| attempt.files.clone()));
        }
        relevant_paths.extend(
            spec.findings.iter().filter_map(|&id| Some(ledger.finding(id)?.path()?.to_owned())),
        );
        // Until the merge-base moves, every difference in the tree belongs to the change.
        let includes_all_files = is_warm && ledger.subject.base().is_some();
        let select_shown = content::select_shown_files(tip);
        let select = |old: &str, new: &str| {
            let is_relevant =
                includes_all_files || relevant_paths.contains(old) || relevant_paths.contains(new);
            if is_relevant { select_shown(new) } else { Selection::Skip }
        };
        let diff = self.repo.diff_commits(
            from,
            &tip.commit,
            select,
            NARROW_CONTEXT_LINES,
            spec.max_subject_bytes,
        )?;
        // Removed lines were never scanned for credentials.
        Ok(secrets::redact(&diff.to_text()))
    }
}

/// Finds the chunk that `finding` refers to, and the index of its part in `parts`.
pub fn find_chunk_for_finding<'a>(
    finding: &Finding,
    documents: &[Document],
    parts: &'a [Vec<Chunk>],
) -> Option<(usize, &'a Chunk)> {
    let chunks = parts
        .iter()
        .enumerate()
        .flat_map(|(part_index, part)| part.iter().map(move |chunk| (part_index, chunk)));
    let chunks = chunks
        .filter(|(_, chunk)| Some(documents[chunk.document_index].name.as_str()) == finding.path())
        .collect_vec();
    let quote = finding.occurrences().rev().find_map(|occurrence| {
        occurrence.quote.as_ref()?.verbatim().lines().map(strip_whitespace).max_by_key(String::len)
    });
    let contains_quote = |(_, chunk): &&(usize, &Chunk)| {
        chunks.len() > 1
            && quote
                .as_ref()
                .is_some_and(|quote| strip_whitespace(chunk.text(documents)).contains(quote))
    };
    // After a fix has changed the quoted text, only the line number locates the finding.
    let line = finding.anchor().map_or(0, |anchor| anchor.line);
    let reaches_line = |(_, chunk): &&(usize, &Chunk)| {
        documents[chunk.document_index].text[..chunk.range.end].lines().count() >= line
    };
    chunks
        .iter()
        .find(contains_quote)
        .or_else(|| chunks.iter().find(reaches_line))
        .or(chunks.last())
        .copied()
}

/// Lists as many of `names` as fit in `max_bytes`, followed by a count of the rest.
fn render_name_list(title: &str, names: &[String], max_bytes: usize) -> Option<Document> {
    let listed = text::take_within_bytes(names, max_bytes);
    let omitted = Some(names.len() - listed.len())
        .filter(|&omitted| omitted > 0)
        .map(|omitted| format!("and {omitted} more"));
    (!names.is_empty()).then(|| Document::new(title, listed.into_iter().chain(&omitted).join("\n")))
}
