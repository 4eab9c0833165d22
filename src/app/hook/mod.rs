//! `review hook`: the loop, with the hook's calling agent as its implementer.
//!
//! Each stop attempt is one run. The run ends where another implementer would be called, and the
//! hook blocks the stop with the findings. The agent's next stop attempt supplies the fix attempt.

pub mod protocol;
mod question;

use std::io::Read;
use std::time::Instant;

use anyhow::{Context as _, Result};
use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{Digest, Ledger, Model, Participant, TreeId};
use review_core::convergence::hook;
use review_core::ledger::budget;
use review_core::ledger::limits::ResourceUsage;
use review_core::status::State;
use review_core::{text, verdict};
use review_engine::error::get_hint;
use review_engine::git::Repo;
use review_engine::process::ProcessTag;
use review_engine::run::import;
use review_engine::store::{Store, files};
use review_engine::subject::resolve::{ResolvedSubject, SubjectRequest};
use review_engine::subject::undelivered::UndeliveredBranch;
use review_engine::subject::{RepoContext, lookup, snapshot};
use review_engine::{agent, config, prompt, secrets};
use serde::{Deserialize, Serialize};

use self::protocol::{StopHookInput, StopHookResponse};
use super::context::Context;
use super::options::RunOptions;
use super::project;
use super::run::prepare::{PreparedRun, RunMode};
use super::run::{CompletedRun, Run};
use crate::report::{format, summary, terminal};

/// The number of consecutive blocks after which Claude Code ignores a stop hook, and the
/// environment variable that changes it.
const CLAUDE_MAX_BLOCKS: usize = 8;
const CLAUDE_MAX_BLOCKS_VARIABLE: &str = "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP";

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum HookClient {
    Claude,
    Codex,
}

/// The stored state of one of the agent's conversations.
#[derive(Default, Serialize, Deserialize)]
struct Conversation {
    /// The best estimate of the conversation's start time.
    #[serde(rename = "began")]
    started_at: Option<Timestamp>,
    #[serde(rename = "used")]
    usage: ResourceUsage,
    #[serde(rename = "held")]
    pending_reply: Option<PendingHookReply>,
    /// The number of stops that were blocked since the user's last message.
    #[serde(default)]
    block_count: usize,
}

/// Records that the hook blocked a stop with findings, and awaits the agent's reply.
#[derive(Serialize, Deserialize)]
struct PendingHookReply {
    /// A digest of the checkout's `review.toml`, which the agent must not change before it replies.
    #[serde(rename = "settings")]
    settings_digest: Digest,
    /// Whether this is the second request, after an invalid reply.
    #[serde(rename = "again")]
    is_retry: bool,
}

impl HookClient {
    /// Responds to the stop attempt that `input` describes. An error allows the agent to stop.
    pub fn handle_stop(self, context: &Context, input: impl Read) -> StopHookResponse {
        if secrets::read_env_variable(ProcessTag::ENV_VARIABLE).is_some() {
            return StopHookResponse::AllowSilently;
        }
        self.try_handle_stop(context, input).unwrap_or_else(|error| {
            StopHookResponse::Allow(format!(
                "could not review: {error:#}. {}",
                get_hint(&error).unwrap_or_default()
            ))
        })
    }

    fn try_handle_stop(self, context: &Context, input: impl Read) -> Result<StopHookResponse> {
        let hook_input: StopHookInput = serde_json::from_reader(input)
            .context("cannot parse the input as a stop hook's JSON")?;
        let repo_context = RepoContext::discover(&context.working_directory, &[])?;
        let Some(repo_context) =
            repo_context.filter(|repo_context| !repo_context.repo.is_private())
        else {
            return Ok(StopHookResponse::AllowSilently);
        };
        let file_name = format!("{}.json", Digest::from_value(&hook_input.session_id).short());
        let conversation_path =
            repo_context.repo.common_dir().join("review").join("conversations").join(file_name);
        let mut conversation: Conversation =
            files::read_json(&conversation_path)?.unwrap_or_default();
        let started_at =
            *conversation.started_at.get_or_insert_with(|| hook_input.estimate_start_time());
        let context = &context.for_agent(started_at);
        let settings_digest = Digest::from_value(
            &files::read_with_limit(
                &repo_context.repo.root().join(config::FILE_NAME),
                config::MAX_FILE_MIB,
            )
            .ok(),
        );
        let participant = self.build_participant(&hook_input);
        if !hook_input.is_continuation {
            conversation.block_count = 0;
        }
        let attempt = StopAttempt {
            context,
            hook_input,
            participant,
            settings_digest,
            max_blocks: self.read_max_blocks(),
            conversation: &mut conversation,
        };
        let response = attempt.evaluate_stop(repo_context);
        files::write_json(&conversation_path, &conversation)?;
        response
    }

    /// The number of consecutive blocks that the agent accepts, or `None` if it has no limit.
    fn read_max_blocks(self) -> Option<usize> {
        match self {
            Self::Claude => {
                let configured = secrets::read_env_variable(CLAUDE_MAX_BLOCKS_VARIABLE);
                let limit = configured.and_then(|value| value.parse().ok());
                Some(limit.unwrap_or(CLAUDE_MAX_BLOCKS)).filter(|&limit| limit > 0)
            }
            Self::Codex => None,
        }
    }

    fn build_participant(self, hook_input: &StopHookInput) -> Participant {
        let vendor = match self {
            Self::Claude => "anthropic",
            Self::Codex => "openai",
        };
        let model = hook_input
            .find_model_name()
            .map_or(Model::from_parts(vendor, None), |name| agent::identify_model(vendor, &name));
        hook::make_participant(&self.to_string(), model)
    }
}

/// One attempt by the agent to stop.
struct StopAttempt<'a> {
    context: &'a Context,
    hook_input: StopHookInput,
    participant: Participant,
    settings_digest: Digest,
    max_blocks: Option<usize>,
    conversation: &'a mut Conversation,
}

impl StopAttempt<'_> {
    fn evaluate_stop(mut self, repo_context: RepoContext) -> Result<StopHookResponse> {
        let pending_reply =
            self.conversation.pending_reply.take().filter(|_| self.hook_input.is_continuation);
        if pending_reply.as_ref().is_some_and(|reply| reply.settings_digest != self.settings_digest)
        {
            return Ok(StopHookResponse::not_passed(format!(
                "{} changed while the agent was answering findings",
                config::FILE_NAME
            )));
        }
        let report_missing_change = || {
            StopHookResponse::not_passed(
                "the change that was under review no longer exists, or has a different base",
            )
        };
        let Some((store, mut resolved, tree)) = self.resolve_change(&repo_context)? else {
            return Ok(
                pending_reply.map_or(StopHookResponse::AllowSilently, |_| report_missing_change())
            );
        };
        let repo = &repo_context.repo;
        let ledger = resolved.previous_ledger.as_ref().filter(|ledger| {
            ledger.tip().merge_base == resolved.snapshot.merge_base
                && ledger.is_trusted_revision(ledger.revisions.len())
        });
        if let Some(reason) = self.find_reason_to_skip_review(repo, ledger, &tree) {
            return Ok(StopHookResponse::not_passed(reason));
        }
        // While the loop awaits a reply, edits are a fix attempt. A commit that follows a user's
        // message is the author's.
        let waiting_ledger = ledger.filter(|ledger| {
            hook::is_waiting_for_agent(ledger)
                && (pending_reply.is_some()
                    || snapshot::AuthorSnapshot::from_ledger(ledger).head == resolved.snapshot.head)
        });
        if pending_reply.is_some() && waiting_ledger.is_none() {
            return Ok(report_missing_change());
        }
        let is_fix_attempt =
            waiting_ledger.is_some_and(|ledger| !hook::list_unanswered_findings(ledger).is_empty());
        // A file stays under review even if the agent makes git ignore it.
        let paths = waiting_ledger.map(|ledger| {
            [&resolved.snapshot.edited_paths, budget::get_author_files(ledger)].concat()
        });
        let tree = paths.map_or(Ok(tree), |paths| {
            repo.git.write_tree_from_disk(resolved.snapshot.head.as_ref(), &paths)
        })?;

        let resumed_ledger = waiting_ledger.or(ledger.filter(|ledger| ledger.tip().tree == tree));
        let authors = resolved.previous_ledger.iter().flat_map(|ledger| &ledger.parameters.authors);
        let options = RunOptions {
            authors: authors.chain([&self.participant.model]).cloned().collect(),
            discard: resumed_ledger.is_none(),
            no_deliver: true,
            ..RunOptions::default()
        };
        if let Some(ledger) = resumed_ledger {
            resolved.snapshot = snapshot::AuthorSnapshot::from_ledger(ledger);
        }
        let mut prepared = options.prepare_run(
            self.context,
            &repo_context,
            &store,
            resolved,
            &RunMode::ReviewOnly,
        )?;
        let ledger = &mut prepared.ledger;
        ledger.parameters.implementer = Some(self.participant.clone());
        import::ensure_independence(ledger)?;

        if is_fix_attempt && !hook::list_unanswered_findings(ledger).is_empty() {
            let message = self.hook_input.last_assistant_message.as_deref().unwrap_or_default();
            let reply_result = review_engine::run::hook::record_agent_turn(
                repo,
                &store,
                ledger,
                self.participant.clone(),
                &tree,
                message,
            )?;
            match (reply_result, pending_reply) {
                (Ok(()), _) => {}
                (Err(reason), Some(PendingHookReply { is_retry: true, .. })) => {
                    return Ok(StopHookResponse::not_passed(format!(
                        "the agent's reply is invalid: {reason}"
                    )));
                }
                (Err(reason), pending_reply) => {
                    return self.block_stop(&store, ledger, pending_reply.and(Some(&reason)));
                }
            }
        }
        self.run_review(Run {
            options: &options,
            mode: &RunMode::ReviewOnly,
            repo_context,
            store,
            prepared,
        })
    }

    /// Why the agent may stop with the files of `tree` unreviewed, if it may.
    fn find_reason_to_skip_review(
        &self,
        repo: &Repo,
        ledger: Option<&Ledger>,
        tree: &TreeId,
    ) -> Option<String> {
        if let Some(undelivered) = ledger
            .filter(|ledger| hook::has_fixes_from_other_implementer(ledger))
            .and_then(|ledger| UndeliveredBranch::find(repo, ledger))
        {
            return Some(format!(
                "undelivered fixes are on {}. `review status` shows how to apply them",
                undelivered.branch
            ));
        }
        let message = self.hook_input.last_assistant_message.as_deref()?;
        let has_passed = ledger.is_some_and(|ledger| {
            ledger.tip().tree == *tree && verdict::find_current_pass(ledger).is_some()
        });
        (question::ends_with_question(message) && !has_passed).then(|| {
            "the agent asked you a question. The review continues when it next stops".into()
        })
    }

    /// The ledger's store, the change, and the tree of the files on disk. `None` if unchanged.
    fn resolve_change(
        &self,
        repo_context: &RepoContext,
    ) -> Result<Option<(Store, ResolvedSubject, TreeId)>> {
        let repo = &repo_context.repo;
        let Some(head) = repo.head()?.filter(|_| repo.ensure_no_operation_in_progress().is_ok())
        else {
            return Ok(None);
        };
        // On the default branch, commits are not part of the change unless a finding still blocks.
        let is_merged =
            repo.find_default_branch().is_some_and(|base| repo.has_ancestor(&base.commit, &head));
        let previous_ledger =
            lookup::find_ledger_to_continue(repo, &repo_context.to_subject(None))?;
        let has_blocking_findings = previous_ledger
            .is_some_and(|ledger_file| ledger_file.ledger.unsettled().next().is_some());
        let base = (is_merged && !has_blocking_findings).then_some(head.as_str());
        let ledger_path = self.context.ledger_path.as_deref();
        let request = SubjectRequest {
            base,
            configured_base: project::load_configured_base(self.context, repo, false)?,
            patch: None,
            staged: false,
            uncommitted: true,
            ledger_path,
        };
        let (store, resolved) = ResolvedSubject::open(repo_context, &request)?;
        let tree =
            resolved.snapshot.edited_tree.clone().map_or_else(|| repo.get_tree_id(&head), Ok)?;
        let base_tree =
            resolved.snapshot.merge_base.as_ref().map(|base| repo.get_tree_id(base)).transpose()?;
        Ok((base_tree.as_ref() != Some(&tree)).then_some((store, resolved, tree)))
    }

    fn run_review(&mut self, mut run: Run<'_>) -> Result<StopHookResponse> {
        let PreparedRun { ledger, config, .. } = &mut run.prepared;
        let limits = config.limits;
        config.limits = self.conversation.usage.remaining_limits(limits);
        let previous_call_count = ledger.calls.len();
        let previous_round_count = ledger.rounds.len();
        let started_at = Instant::now();
        let CompletedRun { status, store, error, .. } = run.execute(self.context, true)?;
        let ledger = &status.ledger_file.ledger;
        self.conversation.usage.add(
            &ledger.calls[previous_call_count..],
            ledger.rounds.len() - previous_round_count,
            started_at.elapsed(),
        );
        error.map_or(Ok(()), Err)?;

        let view = status.view();
        let explanation = summary::explain_status(&view);
        Ok(match view.status.state() {
            State::Open if !hook::list_unanswered_findings(view.ledger).is_empty() => {
                self.block_stop(&store, view.ledger, None)?
            }
            State::Passed if view.ledger.calls.len() == previous_call_count => {
                StopHookResponse::AllowSilently
            }
            State::Passed => StopHookResponse::Allow(format!(
                "PASS for the files as they are: {explanation}. Nothing was committed to your branch{}",
                view.list_summaries()
                    .iter()
                    .map(|summary| format!(". Summary: {}", terminal::sanitize_line(summary)))
                    .join("")
            )),
            State::Paused
                if let Some(limit) = self.conversation.usage.find_reached_limit(limits, 0) =>
            {
                StopHookResponse::not_passed(format!("over this whole conversation, {limit}"))
            }
            _ => StopHookResponse::not_passed(format!(
                "{explanation}. `review status` shows what to do next"
            )),
        })
    }

    fn block_stop(
        &mut self,
        store: &Store,
        ledger: &Ledger,
        reply_error: Option<&str>,
    ) -> Result<StopHookResponse> {
        let ids = hook::list_unanswered_findings(ledger);
        if let Some(limit) = self.max_blocks.filter(|&limit| self.conversation.block_count >= limit)
        {
            return Ok(StopHookResponse::not_passed(format!(
                "blocked by {}, and the agent accepts only {} in a row. Tell it to continue",
                format::format_ids(&ids),
                text::format_count(limit, "blocked stop")
            )));
        }
        let file_name = format!("{:03}-fix.prompt.md", ledger.calls.len() + 1);
        let prompt = prompt::hook::render_hook_prompt(
            ledger,
            &ids,
            reply_error,
            protocol::MAX_MESSAGE_BYTES,
            |prompt| store.save_evidence(&file_name, prompt),
        )?;
        self.conversation.block_count += 1;
        self.conversation.pending_reply = Some(PendingHookReply {
            settings_digest: self.settings_digest.clone(),
            is_retry: reply_error.is_some(),
        });
        Ok(StopHookResponse::Block(prompt))
    }
}
