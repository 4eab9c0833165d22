//! A single agent call: its limits, its prompt, and its ledger record, written before it starts.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::{Call, CallOutcome, CommitId, Role, Usage};
use review_core::findings::assignment::ReviewRequest;
use review_core::ledger::limits::{self, RemainingQuota, ResourceUsage};
use review_core::pricing::Prices;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::task::{CallSpec, CallState, Task};
use super::{Engine, Pause, Progress};
use crate::agent::file_tools::FileTools;
use crate::agent::registry::ResolvedAgent;
use crate::agent::{AgentError, AgentRequest, AgentResponse, Billing, Conversation, UsageCounter};
use crate::process::ProcessTag;
use crate::store::image::ImageFile;
use crate::subject::content::Content;
use crate::workspace::edits::Overlay;
use crate::{prompt, secrets};

/// A call that is recorded in the ledger, and can execute without borrowing the engine.
pub struct PreparedCall<'a> {
    number: usize,
    agent: &'a ResolvedAgent,
    overlay: Rc<Overlay<'a>>,
    base_overlay: Option<Overlay<'a>>,
    role: Role,
    prompt: String,
    schema: Value,
    schema_file: PathBuf,
    description_file: PathBuf,
    working_directory: PathBuf,
    resume: Option<Conversation>,
    idle_timeout: Duration,
    quota: RemainingQuota,
    prices: &'a Prices,
    running_call: Rc<RunningCall>,
    images: Vec<ImageFile>,
    _input_directory: TempDir,
    process_tag: ProcessTag,
}

/// The state of a call in progress. It remains available if the call is cancelled.
pub struct RunningCall {
    pub started: Instant,
    pub usage_counter: UsageCounter,
    pub partial_reply: RefCell<String>,
    pub tool_calls: RefCell<Vec<String>>,
    pub published: PublishedState,
    review_request: Option<ReviewRequest>,
}

/// How much of a running call has been published.
#[derive(Default)]
pub struct PublishedState {
    pub tool_calls: RefCell<Vec<String>>,
    pub reply_bytes: Cell<usize>,
    pub usage: Cell<Usage>,
}

pub struct CallResult {
    pub number: usize,
    response: Result<AgentResponse, AgentError>,
}

impl PreparedCall<'_> {
    pub async fn execute(self) -> CallResult {
        let file_tools = FileTools {
            files: &self.overlay,
            base_files: self.base_overlay.as_ref(),
            may_edit: self.role.is_editor(),
        };
        let request = AgentRequest {
            role: self.role,
            effort: self.agent.select_effort(self.role),
            prompt: &self.prompt,
            images: &self.images,
            schema: &self.schema,
            schema_file: &self.schema_file,
            description_file: &self.description_file,
            working_directory: &self.working_directory,
            file_tools: Some(&file_tools),
            resumed_conversation: self.resume.as_ref(),
            idle_timeout: self.idle_timeout,
            remaining_quota: self.quota,
            prices: self.prices,
            usage_counter: &self.running_call.usage_counter,
            partial_reply: &self.running_call.partial_reply,
            tool_calls: &self.running_call.tool_calls,
            process_tag: &self.process_tag,
        };
        let response = self.agent.send_request(&request).await;
        CallResult { number: self.number, response }
    }
}

impl<'a> Engine<'a> {
    pub(super) fn prepare_call<T: Task>(
        &mut self,
        state: &CallState<T>,
    ) -> Result<PreparedCall<'a>> {
        let (config, spec) = (self.config, &state.spec);
        if let Some(limit) = config.limits.find_reached_limit(
            &self.ledger,
            self.started.elapsed(),
            spec.role,
            spec.round,
        ) {
            return Err(Pause::from(limit).into());
        }
        let agent = config.agents.get_agent(&spec.participant);
        let commit = self.ledger.tip().commit.clone();
        let content = self.load_content()?;
        let edits_kept = state.rejected_reply.is_some()
            && spec.role.is_editor()
            && agent.agent().has_filesystem_access();
        let overlay = Rc::new(Overlay::new(self.repo, commit.clone()));
        self.overlays.insert(state.workspace_index, overlay.clone());
        let hides_fixes =
            spec.role.is_reviewer() && !spec.warm && agent.agent().has_filesystem_access();
        let head = if hides_fixes { self.squash_fix_commits()? } else { commit.clone() };
        if agent.agent().has_filesystem_access() && !edits_kept {
            self.prepare_workspace(state.workspace_index, &commit, &head)?;
            if spec.role.is_reviewer() {
                self.write_base_files(state.workspace_index, &spec.list_files(&content))?;
            }
        } else if edits_kept
            && let Some(workspace) = self.workspaces.get_mut(&state.workspace_index)
        {
            workspace.keep_edits_for_retry();
        }
        let prompt = self.build_call_prompt(state, &content, edits_kept)?;
        let resume = state.conversation.clone().map(|id| {
            let previous_calls =
                self.ledger.calls.iter().filter(|call| call.conversation.as_ref() == Some(&id));
            Conversation { prior_usage: previous_calls.map(|call| call.usage).sum(), id }
        });

        let number = self.ledger.calls.len() + 1;
        self.ledger.calls.push(Call {
            number,
            run: self.ledger.runs.len(),
            round: spec.round,
            role: spec.role,
            participant: spec.participant.clone(),
            answered_by: None,
            applied_effort: None,
            conversation: None,
            warm: resume.is_some(),
            milliseconds: 0,
            usage: Usage::default(),
            outcome: CallOutcome::Unfinished,
            error: None,
        });
        self.save_ledger()?;
        self.save_call_file(number, "prompt.md", &prompt)?;
        // The agent gets copies, since the originals are stored with the ledger and the
        // transcripts.
        let input_directory = crate::os::create_temporary_directory()?;
        let originals = if spec.role.is_reviewer() { &*self.images } else { &[] };
        let images: Vec<_> =
            originals.iter().map(|image| image.copy_to(input_directory.path())).try_collect()?;
        let write_input = |name: &str, content: String| {
            self.save_call_file(number, name, &content)?;
            let path = input_directory.path().join(name);
            fs::write(&path, content).map(|()| path).context("cannot write a temporary file")
        };
        let description = self.describe_call(spec, &spec.list_files(&content), &head, &images);
        let running_call = Rc::new(RunningCall {
            started: Instant::now(),
            usage_counter: UsageCounter::default(),
            partial_reply: RefCell::default(),
            tool_calls: RefCell::default(),
            published: PublishedState::default(),
            review_request: state.task.as_review().cloned(),
        });
        let schema_file = write_input("schema.json", spec.schema.to_string())?;
        let description_file = write_input("request.json", description.to_string())?;
        self.running_calls.insert(number, running_call.clone());
        self.emit_progress(Progress::CallStarted(number));
        Ok(PreparedCall {
            number,
            agent: agent.resolved(),
            overlay,
            base_overlay: (self.ledger.tip().merge_base.clone())
                .map(|merge_base| Overlay::new(self.repo, merge_base)),
            role: spec.role,
            schema: spec.schema.clone(),
            schema_file,
            description_file,
            _input_directory: input_directory,
            working_directory: self
                .workspaces
                .get(&state.workspace_index)
                .map_or("/".into(), |workspace| workspace.path().into()),
            idle_timeout: config.limits.idle_timeout,
            quota: self.get_remaining_quota(agent.billing),
            prices: &config.prices,
            images,
            running_call,
            process_tag: self.process_tag.clone(),
            prompt,
            resume,
        })
    }

    fn get_remaining_quota(&self, billing: Billing) -> RemainingQuota {
        let run_calls = limits::list_current_run_calls(&self.ledger);
        RemainingQuota::from_usage(
            &ResourceUsage::from_calls(run_calls, 0, self.started.elapsed()),
            limits::sum_billed_micro_usd(&self.ledger.calls),
            self.config.limits,
            billing != Billing::Subscription,
        )
    }

    fn build_call_prompt<T: Task>(
        &self,
        state: &CallState<T>,
        content: &Content,
        edits_kept: bool,
    ) -> Result<String> {
        let build_full_prompt = || {
            let input =
                self.build_prompt_input(&state.spec, content, state.known_commit.as_ref())?;
            anyhow::Ok(state.task.build_prompt(self, &state.spec, input))
        };
        let Some(rejected) = &state.rejected_reply else { return build_full_prompt() };
        let original = state.conversation.is_none().then(build_full_prompt).transpose()?;
        Ok(prompt::render_retry_prompt(original.as_deref(), rejected, edits_kept))
    }

    /// Records the usage of a call, even a failed one. Returns the response and its transcript
    /// path.
    pub(super) fn record_call_result(
        &mut self,
        result: CallResult,
    ) -> Result<Result<(AgentResponse, PathBuf), AgentError>> {
        let CallResult { number, response } = result;
        let call = &mut self.ledger.calls[number - 1];
        if let Ok(response) = &response {
            call.answered_by.clone_from(&response.model);
            call.applied_effort = response.effort;
            call.conversation.clone_from(&response.conversation_id);
        }
        self.finish_running_call(number, response.is_ok());
        let response = match response {
            Ok(response) => response,
            Err(error) => {
                let outcome = if matches!(error, AgentError::Refused(_)) {
                    CallOutcome::Refused
                } else {
                    CallOutcome::Failed
                };
                self.set_call_outcome(number, outcome, Some(&error.to_string()));
                return Ok(Err(error));
            }
        };
        for note in &response.notes {
            let agent = &self.ledger.calls[number - 1].participant.agent;
            self.emit_progress(Progress::Note(format!("{agent} {note}")));
        }
        if !response.stderr.is_empty() {
            self.save_call_file(number, "stderr.txt", &response.stderr)?;
        }
        let reply_path = self.save_call_file(number, "reply.txt", &response.text)?;
        Ok(Ok((response, reply_path)))
    }

    /// Records the duration and usage of call `number`. If `has_response` is false, also records
    /// the blocking findings in its partial reply.
    pub(super) fn finish_running_call(&mut self, number: usize, has_response: bool) {
        self.publish_running_calls();
        let Some(running_call) = self.running_calls.remove(&number) else { return };
        let RunningCall { started, usage_counter, partial_reply, review_request, .. } =
            &*running_call;
        if let Some(review_request) = review_request.as_ref().filter(|_| !has_response) {
            self.record_rejected_review(review_request, &partial_reply.borrow(), number);
        }
        let usage = self.price_usage(&self.ledger.calls[number - 1], usage_counter);
        let call = &mut self.ledger.calls[number - 1];
        call.usage = usage;
        call.milliseconds = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    }

    /// Adds the price and the billing of `call` to the usage that its agent reported.
    pub(super) fn price_usage(&self, call: &Call, usage_counter: &UsageCounter) -> Usage {
        let usage = usage_counter.total();
        let model = call.answered_by.as_ref().unwrap_or(&call.participant.model);
        let price = self.config.prices.find_price(model);
        let billing = self.config.agents.get_agent(&call.participant).billing;
        Usage {
            subscription: billing == Billing::Subscription && !usage_counter.is_overage(),
            ..price.map_or(usage, |price| price.estimate_total_cost(usage))
        }
    }

    pub(super) fn set_call_outcome(
        &mut self,
        number: usize,
        outcome: CallOutcome,
        error: Option<&str>,
    ) {
        let call = &mut self.ledger.calls[number - 1];
        call.outcome = outcome;
        call.error = error.map(|error| secrets::redact(error).into());
    }

    pub(super) fn save_call_file(
        &self,
        number: usize,
        suffix: &str,
        text: &str,
    ) -> Result<PathBuf> {
        self.store.save_evidence(
            &format!("{number:03}-{}.{suffix}", self.ledger.calls[number - 1].role),
            text,
        )
    }

    /// The JSON description that a command agent reads from the file that `REVIEW_REQUEST` names.
    fn describe_call(
        &self,
        spec: &CallSpec,
        files: &[String],
        head: &CommitId,
        images: &[ImageFile],
    ) -> Value {
        let findings = spec.findings.iter().filter_map(|&id| self.ledger.finding(id));
        let findings: Value =
            findings.map(|finding| json!({ "id": finding.id, "status": finding.status, "title": finding.title })).collect();
        let images: Value = images.iter().map(|image| image.path.to_string_lossy()).collect();
        json!({ "images": images, "round": spec.round, "commit": head, "files": files, "findings": findings })
    }
}
