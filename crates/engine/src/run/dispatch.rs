//! Dispatch of agent calls in parallel, with one retry per invalid reply and a fallback agent.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};
use ledger_schema::{CallOutcome, Participant, Role};
use review_core::convergence::schedule;
use review_core::text;
use review_core::verdict::independence;

use super::call::CallResult;
use super::monitor::POLL_INTERVAL;
use super::task::{CallSpec, CallState, ReplyError, Task};
use super::{Engine, Pause, Progress, import};
use crate::agent::AgentError;
use crate::error::failure_error;
use crate::prompt::RejectedReply;
use crate::secrets;

impl Engine<'_> {
    /// Records each reply on arrival. An error is returned only after the other calls have
    /// finished.
    pub(super) async fn dispatch_calls<T: Task>(
        &mut self,
        calls: Vec<(CallSpec, T)>,
    ) -> Result<()> {
        let mut queue: VecDeque<_> =
            calls.into_iter().map(|(spec, task)| self.create_call_state(spec, task)).collect();
        let mut running = FuturesUnordered::new();
        let mut busy_workspaces = BTreeSet::new();
        let mut errors = Vec::new();
        let mut next_poll = tokio::time::Instant::now() + POLL_INTERVAL;
        loop {
            let has_running_calls = !running.is_empty();
            let can_start_call = running.len() < self.config.limits.jobs && !queue.is_empty();
            // Poll the running calls before starting another. They then progress while the next
            // workspace is created, and a finished call's workspace can be reused.
            let finished = tokio::select! {
                biased;
                Some(finished) = running.next() => Some(finished),
                () = tokio::task::yield_now(), if can_start_call => None,
                () = tokio::time::sleep_until(next_poll), if has_running_calls => {
                    self.publish_running_calls();
                    next_poll = tokio::time::Instant::now() + POLL_INTERVAL;
                    continue;
                }
                else => break,
            };
            let Some((state, call_result)) = finished else {
                let mut state = queue.pop_front().expect("`can_start_call` implies a queued call");
                if busy_workspaces.contains(&state.workspace_index) {
                    state.workspace_index = (0..busy_workspaces.len())
                        .find(|index| !busy_workspaces.contains(index))
                        .unwrap_or(busy_workspaces.len());
                }
                match self.prepare_call(&state) {
                    Ok(call) => {
                        busy_workspaces.insert(state.workspace_index);
                        running.push(async move { (state, call.execute().await) });
                    }
                    Err(error) => {
                        errors.push(error);
                        queue.clear();
                    }
                }
                continue;
            };
            busy_workspaces.remove(&state.workspace_index);
            let participant = state.spec.participant.clone();
            match self.handle_call_result(state, call_result) {
                Ok(Some(retry)) => queue.push_front(retry),
                Ok(None)
                    if self
                        .ledger
                        .parameters
                        .participants()
                        .any(|active| *active == participant) => {}
                // The participant failed or was replaced, so drop its queued calls.
                result => {
                    errors.extend(result.err());
                    queue.retain(|state| state.spec.participant != participant);
                }
            }
        }
        errors.into_iter().min_by_key(anyhow::Error::is::<Pause>).map_or(Ok(()), Err)
    }

    fn create_call_state<T>(&self, spec: CallSpec, task: T) -> CallState<T> {
        let resumable =
            schedule::find_resumable_conversation(&self.ledger, &spec.participant, spec.role)
                .filter(|_| spec.warm);
        // After a rewrite, the delta can be larger than the subject itself.
        let resumable = resumable.filter(|resumable| {
            self.compute_delta(&spec, &resumable.last_seen_revision.commit, true)
                .is_ok_and(|delta| delta.len() <= spec.max_subject_bytes)
        });
        let reviewer_index = self
            .ledger
            .parameters
            .reviewers
            .iter()
            .position(|reviewer| *reviewer == spec.participant);
        CallState {
            known_commit: resumable
                .as_ref()
                .map(|resumable| resumable.last_seen_revision.commit.clone()),
            conversation: resumable.and_then(|resumable| resumable.call.conversation.clone()),
            rejected_reply: None,
            workspace_index: reviewer_index.filter(|_| spec.role == Role::Review).unwrap_or(0),
            spec,
            task,
        }
    }

    /// Records `call_result`. Returns the state for a retry, if one is needed.
    fn handle_call_result<T: Task>(
        &mut self,
        mut state: CallState<T>,
        call_result: CallResult,
    ) -> Result<Option<CallState<T>>> {
        let (number, spec) = (call_result.number, &state.spec);
        let (response, reply_path) = match self.record_call_result(call_result)? {
            Ok(recorded) => recorded,
            Err(AgentError::ConversationLost) if state.conversation.take().is_some() => {
                self.emit_progress(Progress::CallRetrying(number));
                return Ok(Some(CallState { known_commit: None, ..state }));
            }
            Err(error) => return self.switch_to_fallback(&spec.participant, &error).map(|()| None),
        };
        import::ensure_independence(&self.ledger)?;
        let validation = if response.truncated {
            Err(ReplyError::Retryable("it is truncated: the model stopped before its end".into()))
        } else {
            let agent_files = self
                .get_agent_files(state.workspace_index, &spec.participant)
                .expect("the call created the agent's files");
            state.task.validate_reply(self, spec, &response.text, agent_files)?
        };
        let (reason, is_last_attempt) = match validation {
            Ok(reply) => {
                self.set_call_outcome(number, CallOutcome::Answered, None);
                return state.task.record_reply(self, reply, number).map(|()| None);
            }
            Err(ReplyError::Retryable(reason)) => (reason, state.rejected_reply.is_some()),
            Err(ReplyError::Permanent(reason)) => (reason, true),
        };
        self.set_call_outcome(number, CallOutcome::Invalid, Some(&reason));
        if let Some(request) = state.task.as_review() {
            self.record_rejected_review(request, &response.text, number);
        }
        if is_last_attempt {
            let notices =
                Some(text::truncate_start(&secrets::redact(&response.stderr), 1000).into_owned())
                    .filter(|notices| !notices.is_empty());
            let notices =
                notices.map_or_default(|notices| format!("\nThe agent also printed: {notices}"));
            return Err(failure_error(
                format!(
                    "the reply from {} was rejected: {reason}{notices}",
                    spec.participant.agent
                ),
                format!(
                    "The reply is saved in {}. Rerun the command to retry",
                    reply_path.display()
                ),
            ));
        }
        self.emit_progress(Progress::CallRetrying(number));
        let text = text::truncate_end(&secrets::redact(&response.text), spec.max_subject_bytes / 4)
            .into_owned();
        let known_commit = state.known_commit.filter(|_| response.conversation_id.is_some());
        Ok(Some(CallState {
            known_commit,
            conversation: response.conversation_id,
            rejected_reply: Some(RejectedReply { text, error: reason }),
            ..state
        }))
    }

    /// Replaces `participant` with the next independent agent, if it was selected automatically and
    /// `error` shows that it is unusable. Returns that agent's name.
    fn switch_to_substitute(
        &mut self,
        participant: &Participant,
        error: &AgentError,
    ) -> Option<String> {
        if !error.shows_unusable_agent() {
            return None;
        }
        let candidates = self.config.agents.list_substitutes(participant, &self.ledger.parameters);
        let reason = secrets::redact(&error.to_string()).into();
        let substitute =
            independence::apply_substitute(&mut self.ledger, participant, &candidates, &reason)?;
        self.save_unfinished_edits();
        Some(substitute.agent.clone())
    }

    /// Replaces the failed `participant` with the fallback agent or a substitute, or returns an
    /// error with a hint.
    fn switch_to_fallback(&mut self, participant: &Participant, error: &AgentError) -> Result<()> {
        if self.ledger.parameters.participants().all(|active| active != participant) {
            return Ok(());
        }
        let message = format!("{} did not answer: {error}", participant.agent);
        let mut hint = error.build_hint(self.config.agents.get_agent(participant).agent());
        if let Some(fallback) =
            self.ledger.parameters.fallback.clone().filter(|fallback| {
                error.allows_fallback() && fallback.agent != participant.base_name()
            })
        {
            if independence::apply_fallback(
                &mut self.ledger,
                participant,
                &secrets::redact(&error.to_string()).into(),
            ) {
                self.save_unfinished_edits();
                self.emit_progress(Progress::Note(format!(
                    "Switching to fallback agent {}, since {message}",
                    fallback.agent
                )));
                return Ok(());
            }
            hint = format!(
                "Fallback agent `{}` cannot be used: its model would review its own fixes, or would duplicate another reviewer. {hint}",
                fallback.agent
            );
        }
        if let Some(substitute) = self.switch_to_substitute(participant, error) {
            self.emit_progress(Progress::Note(format!(
                "Switching to {substitute}, the next available agent, since {message}"
            )));
            return Ok(());
        }
        Err(match error {
            AgentError::Limit(limit) => Pause::from(*limit).into(),
            AgentError::UsageLimit { resets_at, .. } => {
                Pause::UsageLimit { message, resets_at: *resets_at }.into()
            }
            _ => failure_error(
                message,
                format!(
                    "{hint}. The failed call does not count toward any finding's 3-visit limit. Rerun the command to resume"
                ),
            ),
        })
    }
}
