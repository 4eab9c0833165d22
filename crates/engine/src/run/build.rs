//! The steps of a build: planning, the builder's turns, and the evaluation of each turn.

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::{
    Build, BuildStep, CommitId, Measurement, Origin, Role, TreeId, Turn, TurnOutcome, UntrustedText,
};
use review_core::convergence::build::{self, BuildAction, BuildTarget, TurnEvaluation, objective};
use review_core::convergence::fixes::Rejection;

use super::task::{CallSpec, ReplyError, Task};
use super::workspaces::AgentFiles;
use super::{Engine, Progress};
use crate::error::usage_error;
use crate::prompt::{self, PromptInput, reply, schema};
use crate::secrets;

pub struct PlanTask;

pub struct BuildTask(pub BuildTarget);

impl Engine<'_> {
    pub(super) async fn run_build_step(&mut self, action: BuildAction) -> Result<()> {
        let tip = self.ledger.tip().commit.clone();
        match action {
            BuildAction::RunCheck(check) => {
                self.run_check_cached(&check, &tip).await?;
                self.emit_progress(Progress::CheckFinished);
                Ok(())
            }
            BuildAction::Measure => {
                let values = match self.measure_metric(&tip).await? {
                    Err(reason) if self.ledger.rounds.is_empty() => {
                        return Err(usage_error(
                            reason,
                            "The last line of the metric command's output must contain only the number",
                        ));
                    }
                    values => values.unwrap_or_default(),
                };
                let metric = self
                    .build_mut()
                    .metric
                    .as_mut()
                    .context("the build has no metric to measure")?;
                metric.measured.push(Measurement { commit: tip, values });
                self.save_ledger()
            }
            BuildAction::Plan => {
                self.dispatch_calls(vec![(self.create_build_spec(Role::Plan)?, PlanTask)]).await
            }
            BuildAction::RunTurns(targets) => {
                let create_turn =
                    |target| anyhow::Ok((self.create_build_spec(Role::Build)?, BuildTask(target)));
                let turns = targets
                    .into_iter()
                    .take(self.config.worker_count)
                    .map(create_turn)
                    .try_collect()?;
                self.dispatch_calls(turns).await
            }
            BuildAction::EvaluateTurn(index) => {
                let evaluation = self.evaluate_turn(index).await?;
                build::record_turn(&mut self.ledger, index, evaluation);
                self.save_ledger()?;
                self.emit_progress(Progress::TurnEvaluated(index));
                Ok(())
            }
        }
    }

    /// The excerpt is empty, since a builder reads the files instead of a diff.
    pub(super) fn create_build_spec(&self, role: Role) -> Result<CallSpec> {
        let implementer =
            self.ledger.parameters.implementer.clone().context("a build needs an implementer")?;
        let schema = if role == Role::Plan {
            schema::get_plan_schema()
        } else {
            schema::get_turn_schema(
                !self.config.agents.get_agent(&implementer).agent().has_filesystem_access(),
            )
        };
        let round = self.ledger.rounds.len() + 1;
        let max_subject_bytes = self.max_subject_bytes(&implementer)?;
        Ok(CallSpec {
            participant: implementer,
            role,
            round,
            findings: Vec::new(),
            schema,
            warm: false,
            delta_base: None,
            excerpt: Some(Vec::new()),
            max_subject_bytes,
        })
    }

    async fn evaluate_turn(&mut self, index: usize) -> Result<TurnEvaluation> {
        let Turn { commit, files, step, guard_override, .. } = self.ledger.turns()[index].clone();
        let tip = self.ledger.tip().commit.clone();
        let reject = |rejection, values| {
            Ok(TurnEvaluation {
                rejection: Some(super::commit::redact_rejection(rejection)),
                metric_values: values,
                ..TurnEvaluation::default()
            })
        };
        let mut evaluation = TurnEvaluation::default();
        if let Some(commit) = commit {
            // A parallel turn or the author may have moved the tip.
            let rebased_commit = if self.repo.get_first_parent(&commit)?.as_ref() == Some(&tip) {
                Some(commit)
            } else {
                self.repo.cherry_pick(&commit, &tip)?
            };
            let Some(commit) = rebased_commit else {
                return reject(
                    Rejection::from_violation("it conflicts with newer commits"),
                    Vec::new(),
                );
            };
            let commit =
                if guard_override.is_none() { self.format_edits(commit).await? } else { commit };
            let validated = match build::check_step_scope(&self.ledger, step, &files) {
                Some(reason) if guard_override.is_none() => Err(Rejection::from_violation(reason)),
                _ => {
                    self.validate_edits(&commit, &files, Origin::Build, guard_override.is_some())
                        .await?
                }
            };
            let measured = match validated {
                Ok((revision, _)) => self
                    .measure_metric(&commit)
                    .await?
                    .map(|values| (revision, values))
                    .map_err(Rejection::from_violation),
                Err(rejection) => Err(rejection),
            };
            let (mut revision, values) = match measured {
                Ok(measured) => measured,
                Err(rejection) => return reject(rejection, Vec::new()),
            };
            if let Some(reason) = build::check_metric_improved(&self.ledger, &values)
                .filter(|_| guard_override.is_none())
            {
                return reject(Rejection::from_violation(reason), values);
            }
            revision.commit = self.sign_if_configured(&commit)?;
            // The build may change the tests that it added, so compare with the merge-base.
            let base_commit = revision.merge_base.as_ref().unwrap_or(&tip);
            let removed_assertions = self.find_removed_assertions(&self.read_file_changes(
                base_commit,
                &commit,
                &files,
            )?);
            evaluation = TurnEvaluation {
                revision: Some(revision),
                metric_values: values,
                rejection: None,
                removed_assertions,
            };
        }
        let resulting_commit =
            evaluation.revision.as_ref().map_or(&tip, |revision| &revision.commit);
        for check in build::list_turn_checks(&self.ledger, step).into_iter().cloned().collect_vec()
        {
            self.run_check_cached(&check, resulting_commit).await?;
        }
        Ok(evaluation)
    }

    /// Returns the metric's values at `commit`, or the reason why it printed none. The exit status
    /// is ignored, since `grep -c` fails when it counts 0.
    async fn measure_metric(&mut self, commit: &CommitId) -> Result<Result<Vec<String>, String>> {
        let mut values = Vec::new();
        for metric in self
            .build_mut()
            .metric
            .clone()
            .iter()
            .flat_map(|metric| std::iter::repeat_n(metric, metric.replicates))
        {
            self.emit_progress(Progress::CheckStarted(&metric.command));
            let result = self.run_command(&metric.command, commit).await?;
            match objective::parse_metric_value(&result.output).filter(|_| !result.is_unrunnable())
            {
                Some(value) => values.push(value.to_owned()),
                None => {
                    return Ok(Err(format!(
                        "the metric `{}` gave no number:\n{}",
                        metric.command,
                        self.save_check_log(&result)?.1
                    )));
                }
            }
        }
        Ok(Ok(values))
    }

    fn build_mut(&mut self) -> &mut Build {
        self.ledger.build.as_mut().expect("a build step requires `ledger.build`")
    }
}

impl Task for PlanTask {
    type Reply = Vec<BuildStep>;

    fn build_prompt(&self, engine: &Engine<'_>, _: &CallSpec, input: PromptInput<'_>) -> String {
        prompt::build::render_plan_prompt(
            &engine.ledger,
            input.initial_context.expect("the conversation is new"),
        )
    }

    fn validate_reply(
        &self,
        engine: &Engine<'_>,
        _: &CallSpec,
        text: &str,
        _: AgentFiles<'_>,
    ) -> Result<Result<Self::Reply, ReplyError>> {
        let steps = reply::parse_plan(&secrets::redact(text));
        Ok(steps
            .and_then(|steps| build::validate_plan(&engine.ledger, &steps).map_or(Ok(steps), Err))
            .map_err(ReplyError::Retryable))
    }

    fn record_reply(self, engine: &mut Engine<'_>, steps: Self::Reply, _: usize) -> Result<()> {
        engine.build_mut().steps = steps;
        engine.save_ledger()?;
        engine.emit_progress(Progress::PlanRecorded);
        Ok(())
    }
}

impl Task for BuildTask {
    /// Whether the builder reports completion, its note, and the tree of its workspace.
    type Reply = (bool, UntrustedText, TreeId);

    fn build_prompt(&self, engine: &Engine<'_>, _: &CallSpec, input: PromptInput<'_>) -> String {
        prompt::build::render_turn_prompt(
            &engine.ledger,
            self.0,
            input.initial_context.expect("the conversation is new"),
            input.has_file_access,
        )
    }

    fn validate_reply(
        &self,
        _: &Engine<'_>,
        _: &CallSpec,
        text: &str,
        agent_files: AgentFiles<'_>,
    ) -> Result<Result<Self::Reply, ReplyError>> {
        let parsed = reply::parse_turn(&secrets::redact(text))
            .and_then(|parsed| agent_files.accept_edits(text).map(|()| parsed));
        Ok(match parsed {
            Ok((done, note)) => Ok((done, note, agent_files.capture_tree()?)),
            Err(reason) => Err(ReplyError::Retryable(reason)),
        })
    }

    fn record_reply(
        self,
        engine: &mut Engine<'_>,
        (done, note, tree): Self::Reply,
        call: usize,
    ) -> Result<()> {
        let (repo, tip) = (engine.repo, engine.ledger.tip());
        let turn_number = engine.ledger.turns().len() + 1;
        // The commit message omits `note`, since a certifier can read the history.
        let spec_path = engine.ledger.parameters.spec.as_ref().map_or("", |spec| &spec.path);
        let message = repo.infer_commit_style(&tip.commit)?.finish_implementer_message(
            &format!("Build {spec_path}, turn {turn_number}\n\nReview-Turn: {turn_number}"),
            engine.get_model(call),
        );
        let commit = (tree != tip.tree)
            .then(|| repo.create_unsigned_commit(&tree, Some(&tip.commit), &message))
            .transpose()?;
        let files = commit
            .as_ref()
            .map(|commit| repo.list_changed_paths(Some(&tip.commit), commit))
            .transpose()?;
        let implementer = engine.ledger.calls[call - 1].participant.clone();
        let files = files.into_iter().flatten().collect();
        let turn = Turn {
            implementer,
            call,
            step: self.0,
            done,
            note,
            commit,
            files,
            metric_values: Vec::new(),
            rejection_reason: None,
            rejection_kind: None,
            guard_override: None,
            outcome: TurnOutcome::Pending,
        };
        engine.build_mut().turns.push(turn);
        engine.save_ledger()
    }
}
