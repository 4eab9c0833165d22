//! Rules for building a change from a spec: scheduling turns and evaluating their progress.

pub mod objective;

use itertools::Itertools;
use ledger_schema::{
    Build, BuildStep, CheckResult, Ledger, Metric, Origin, RejectionKind, Revision, RunOutcome,
    TreeId, Turn, TurnOutcome, UntrustedText,
};

use super::{Step, checks, fixes};
use crate::findings::check_output;
use crate::guards::RemovedAssertion;
use crate::ledger::budget;
use crate::text;

/// The number of consecutive unproductive turns that make a stall. The last one's prompt asks for a
/// different approach.
pub const STALL_TURNS: usize = 3;
const MAX_STEPS: usize = 50;

/// The 1-based number of a step of the plan, or `None` for the whole build.
pub type BuildTarget = Option<usize>;

#[derive(Debug, PartialEq, Eq)]
pub enum BuildAction {
    /// Run this check on the current revision. A failure raises no finding yet.
    RunCheck(String),
    /// Run the metric on the current revision.
    Measure,
    Plan,
    /// Run a turn for each of these targets, which may be done in parallel.
    RunTurns(Vec<BuildTarget>),
    /// Accept or reject the turn with this index.
    EvaluateTurn(usize),
}

/// The result of evaluating a turn's edits.
#[derive(Default)]
pub struct TurnEvaluation {
    pub revision: Option<Revision>,
    pub rejection: Option<fixes::Rejection>,
    pub metric_values: Vec<String>,
    /// The test assertions from the start of the build that the turn changed or removed.
    pub removed_assertions: Vec<RemovedAssertion>,
}

/// The next step of the build, or `None` if no build is in progress.
pub fn next_build_step(ledger: &Ledger) -> Option<Step> {
    let is_building = ledger.parameters.is_build && ledger.rounds.is_empty();
    let build = ledger.build.as_ref().filter(|build| is_building && !is_done(build, None))?;
    if let Some(index) = build.turns.iter().position(|turn| turn.outcome == TurnOutcome::Pending) {
        return Some(Step::Build(BuildAction::EvaluateTurn(index)));
    }
    let targets = list_ready_targets(build);
    let uncached_check = targets
        .iter()
        .flat_map(|target| list_turn_checks(ledger, *target))
        .find(|check| checks::find_cached_result(ledger, check).is_none());
    Some(Step::Build(match uncached_check {
        Some(check) => BuildAction::RunCheck(check.clone()),
        None if objective::is_measurement_pending(ledger) => BuildAction::Measure,
        None if build.planned && build.steps.is_empty() => BuildAction::Plan,
        None if build.planned
            && targets == [None]
            && is_build_complete(ledger, &ledger.tip().tree) =>
        {
            return None;
        }
        None if find_stalled_turns(ledger).is_some() => {
            return Some(Step::End(RunOutcome::Stalled));
        }
        None => BuildAction::RunTurns(targets),
    }))
}

/// The unfinished steps that no earlier step blocks, or else the whole build.
fn list_ready_targets(build: &Build) -> Vec<BuildTarget> {
    let unfinished = build
        .steps
        .iter()
        .zip(1..)
        .filter(|(_, number)| !is_done(build, Some(*number)))
        .collect_vec();
    let blocks = |(earlier, number): &(&BuildStep, usize), step: &BuildStep| {
        step.after.contains(number) || earlier.files.iter().any(|file| step.files.contains(file))
    };
    let ready = unfinished.iter().enumerate().filter(|(index, (step, _))| {
        !unfinished[..*index].iter().any(|earlier| blocks(earlier, step))
    });
    let ready = ready.map(|(_, (_, number))| Some(*number)).collect_vec();
    if ready.is_empty() { vec![None] } else { ready }
}

fn is_done(build: &Build, target: BuildTarget) -> bool {
    build.turns.iter().any(|turn| turn.step == target && turn.outcome == TurnOutcome::Done)
}

pub fn find_step(ledger: &Ledger, target: BuildTarget) -> Option<&BuildStep> {
    ledger.build.as_ref()?.steps.get(target? - 1)
}

/// The checks that must pass for `target` to be done.
pub fn list_required_checks(ledger: &Ledger, target: BuildTarget) -> Vec<&String> {
    find_step(ledger, target)
        .map_or_else(|| ledger.parameters.all_checks().collect(), |step| vec![&step.check])
}

/// The checks that are run on every turn for `target`.
pub fn list_turn_checks(ledger: &Ledger, target: BuildTarget) -> Vec<&String> {
    ledger.parameters.checks.iter().chain(list_required_checks(ledger, target)).unique().collect()
}

/// Whether `tree` differs from the first revision and passes every check.
fn is_build_complete(ledger: &Ledger, tree: &TreeId) -> bool {
    find_incomplete_reason(ledger, None, tree).is_none()
}

/// Why `target` is not done on `tree`, or `None` if it is.
fn find_incomplete_reason(ledger: &Ledger, target: BuildTarget, tree: &TreeId) -> Option<String> {
    let fails = |check: &&String| {
        !checks::find_cached_result_for_tree(ledger, check, tree)
            .is_some_and(|result| result.passed)
    };
    let failure = list_required_checks(ledger, target)
        .into_iter()
        .find(fails)
        .map(|check| format!("it is not done while `{check}` fails"));
    failure.or_else(|| (*tree == ledger.revisions[0].tree).then(|| "nothing has been built".into()))
}

/// The trailing turns for `target` without progress since the last intervention, newest first.
pub fn list_unproductive_turns(ledger: &Ledger, target: BuildTarget) -> Vec<&Turn> {
    let calls_before = ledger.interventions.last().map_or(0, |intervention| intervention.calls);
    let recent_turns =
        ledger.turns().iter().rev().filter(|turn| turn.step == target && turn.call > calls_before);
    recent_turns
        .take_while(|turn| matches!(turn.outcome, TurnOutcome::Rejected | TurnOutcome::NoProgress))
        .collect()
}

/// A step of the plan is restarted once after a stall, so its limit is doubled.
fn max_stalled_turns(target: BuildTarget) -> usize {
    if target.is_some() { 2 * STALL_TURNS } else { STALL_TURNS }
}

/// The unproductive turns of the first stalled target, oldest first.
pub fn find_stalled_turns(ledger: &Ledger) -> Option<Vec<&Turn>> {
    let targets = list_ready_targets(ledger.build.as_ref().filter(|_| ledger.rounds.is_empty())?);
    let turns = targets
        .into_iter()
        .map(|target| (target, list_unproductive_turns(ledger, target)))
        .find(|(target, turns)| turns.len() >= max_stalled_turns(*target))?
        .1;
    Some(turns.into_iter().rev().collect())
}

/// Records the `evaluation` of the turn at `index`. Every check in [`list_turn_checks`] must have
/// run on the turn's tree.
pub fn record_turn(ledger: &mut Ledger, index: usize, evaluation: TurnEvaluation) {
    let TurnEvaluation { revision, rejection, metric_values, removed_assertions } = evaluation;
    let Turn { step: target, done, .. } = ledger.turns()[index];
    let tree = revision.as_ref().map_or(&ledger.tip().tree, |revision| &revision.tree);
    let incomplete_reason = done.then(|| find_incomplete_reason(ledger, target, tree));
    let outcome = match &incomplete_reason {
        _ if rejection.is_some() => TurnOutcome::Rejected,
        Some(None) => TurnOutcome::Done,
        _ if revision.is_some()
            && (!metric_values.is_empty() || has_new_check_output(ledger, target, tree)) =>
        {
            TurnOutcome::Progress
        }
        _ => TurnOutcome::NoProgress,
    };
    let turn = &mut ledger.build.as_mut().expect("a ledger with turns has a build").turns[index];
    turn.outcome = outcome;
    turn.metric_values = metric_values;
    turn.rejection_kind = rejection.as_ref().map(|rejection| rejection.kind);
    turn.rejection_reason = rejection
        .map(|rejection| rejection.reason)
        .or(incomplete_reason.flatten())
        .map(UntrustedText::from);
    if let Some(revision) = revision {
        turn.commit = Some(revision.commit.clone());
        let author_files =
            ledger.revisions.iter_mut().rev().find_map(|revision| match &mut revision.origin {
                Origin::Author { files, .. } => Some(files),
                _ => None,
            });
        if let Some(author_files) = author_files {
            *author_files =
                author_files.iter().chain(&turn.files).cloned().sorted().dedup().collect();
        }
        ledger.revisions.push(revision);
    }
    for assertion in removed_assertions {
        fixes::add_assertion_finding(ledger, 1, assertion);
    }
}

/// The latest turn, if it was rejected and has edits that a user could still allow.
pub fn find_rejected_turn(ledger: &Ledger) -> Option<&Turn> {
    ledger.turns().last().filter(|turn| {
        let is_reviewable = turn
            .rejection_reason
            .as_ref()
            .map(|reason| {
                turn.rejection_kind
                    .unwrap_or_else(|| RejectionKind::from_stored_reason(reason.verbatim()))
            })
            .is_some_and(|kind| kind != RejectionKind::Unreviewable);
        ledger.rounds.is_empty()
            && turn.outcome == TurnOutcome::Rejected
            && turn.commit.is_some()
            && is_reviewable
    })
}

/// Whether the check results on `tree` differ from those on every revision. If all checks pass,
/// only the builder can tell that work remains, so any new tree counts.
fn has_new_check_output(ledger: &Ledger, target: BuildTarget, tree: &TreeId) -> bool {
    let turn_checks = list_turn_checks(ledger, target);
    let list_outputs = |tree| {
        let failure_output = |result: &CheckResult| {
            (!result.passed).then(|| check_output::normalize_output(&result.output).into_owned())
        };
        turn_checks
            .iter()
            .map(|check| {
                checks::find_cached_result_for_tree(ledger, check, tree).map(failure_output)
            })
            .collect_vec()
    };
    let outputs = list_outputs(tree);
    let all_pass = outputs.iter().all(|output| *output == Some(None));
    ledger.revisions.iter().all(|revision| {
        revision.tree != *tree && (all_pass || list_outputs(&revision.tree) != outputs)
    })
}

/// Why a turn for `target` may not modify `files`, if any is outside its step.
pub fn check_step_scope(ledger: &Ledger, target: BuildTarget, files: &[String]) -> Option<String> {
    let step_files = &find_step(ledger, target)?.files;
    let outside_files = files.iter().filter(|file| !step_files.contains(file)).collect_vec();
    (!outside_files.is_empty()).then(|| {
        format!("it touches files outside its step: {}", text::format_short_list(&outside_files))
    })
}

/// The rejection reason, if `values` do not improve on those of the current revision.
pub fn check_metric_improved(ledger: &Ledger, values: &[String]) -> Option<String> {
    let metric = ledger.build.as_ref()?.metric.as_ref()?;
    let current_values = objective::find_current_values(ledger)?;
    (!objective::is_improvement(values, current_values, metric.maximize))
        .then(|| format!("the metric did not improve on {}", current_values.join(" ")))
}

/// Why the plan `steps` is invalid, or `None` if it is valid.
pub fn validate_plan(ledger: &Ledger, steps: &[BuildStep]) -> Option<String> {
    let templates = &ledger.build.as_ref()?.step_checks;
    // A model chooses among the user's commands, and never writes one.
    let is_declared = |check: &String| {
        ledger.parameters.all_checks().contains(check)
            || templates.iter().any(|template| matches_template(template, check))
    };
    let validate_step = |(step, number): (&BuildStep, usize)| match step {
        BuildStep { check, .. } if !is_declared(check) => {
            Some(format!("the check of step {number} is not one of those listed"))
        }
        BuildStep { files, .. } if files.is_empty() => Some(format!("step {number} has no files")),
        BuildStep { after, .. } if !after.iter().all(|earlier| (1..number).contains(earlier)) => {
            Some(format!("step {number} comes after a step that is not earlier"))
        }
        _ => None,
    };
    let files = steps.iter().flat_map(|step| &step.files).unique().cloned().collect_vec();
    (!(1..=MAX_STEPS).contains(&steps.len()))
        .then(|| format!("it needs from 1 to {MAX_STEPS} steps"))
        .or_else(|| steps.iter().zip(1..).find_map(validate_step))
        .or_else(|| {
            budget::check_budget(ledger, &files)
                .or_else(|| budget::check_protected_paths(ledger, &files))
        })
}

/// Whether `check` is `template` with its `{}` replaced by a word that neither a shell nor a
/// program interprets as anything but a name.
fn matches_template(template: &str, check: &str) -> bool {
    let word =
        template.split_once("{}").and_then(|(before, after)| check.strip_circumfix(before, after));
    word.is_some_and(|word| {
        word.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && !word.contains("..")
            && word.chars().all(|c| c.is_alphanumeric() || "_-./:".contains(c))
    })
}

/// The `max_files` of a build that declares no budget.
const DEFAULT_MAX_FILES: usize = 30;

/// Sets the build's configuration. After the first call, `requested` may only repeat the existing
/// configuration. Returns whether `requested` was accepted.
pub fn declare_build(ledger: &mut Ledger, requested: Build) -> bool {
    if let Some(existing) = ledger.build.as_ref().filter(|_| !ledger.calls.is_empty()) {
        let metric =
            existing.metric.clone().map(|metric| Metric { measured: Vec::new(), ..metric });
        return (existing.planned || !requested.planned)
            && (requested.metric.is_none() || requested.metric == metric);
    }
    let budget = &mut ledger.budget;
    if budget.allow.is_empty() {
        budget.allow = vec!["**".into()];
        budget.max_files = budget.max_files.or(Some(DEFAULT_MAX_FILES));
    }
    ledger.build = Some(requested);
    true
}
