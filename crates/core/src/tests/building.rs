//! Tests of a build's turns, plan and metric.

use ledger_schema::{
    Build, BuildStep, GuardOverride, InterventionKind, Metric, Origin, Role, RunOutcome, Turn,
    TurnOutcome,
};

use super::builder::*;
use crate::convergence::build::{self, BuildAction, BuildTarget, TurnEvaluation, objective};
use crate::convergence::fixes::Rejection;
use crate::convergence::*;
use crate::ledger::{budget, interventions};
use crate::reconcile::{self, Trust};
use crate::stats::round_stats;
use crate::verdict::independence;

/// The check output that stands for success. Any other output is a failure.
const SUCCESS: &str = "success";
const INITIAL_FAILURE: &str = "initial failure";

/// A build whose check, `quick`, initially fails. Each of `steps` is a file and its dependencies.
fn start_build(steps: &[(&str, &[usize])]) -> LedgerBuilder {
    let steps: Vec<_> =
        steps.iter().map(|&(files, after)| make_build_step(files, "quick", after)).collect();
    let build = Build { planned: !steps.is_empty(), steps, ..Build::default() };
    LedgerBuilder::new().with_check("quick").update(|ledger| {
        ledger.build = Some(build);
        ledger.parameters.is_build = true;
        let tree = ledger.tip().tree.clone();
        checks::cache_result(ledger, "quick", tree, 1, Some(INITIAL_FAILURE.into()), Vec::new());
    })
}

fn make_build_step(files: &str, check: &str, after: &[usize]) -> BuildStep {
    BuildStep {
        goal: "".into(),
        files: split_words(files),
        check: check.into(),
        after: after.into(),
    }
}

/// Records a turn with `evaluation`. The turn makes an edit only if `check_output` is set.
fn add_turn(
    mut builder: LedgerBuilder,
    target: BuildTarget,
    check_output: Option<&str>,
    evaluation: TurnEvaluation,
) -> LedgerBuilder {
    let call = builder.record_call(make_participant("writer"), Role::Build, 1);
    let revision = check_output.map(|_| builder.next_revision(Origin::Build));
    let is_rejected = evaluation.rejection.is_some();
    let turn = Turn {
        implementer: make_participant("writer"),
        call,
        step: target,
        done: check_output == Some(SUCCESS) && target.is_some(),
        note: "".into(),
        commit: revision.as_ref().filter(|_| is_rejected).map(|revision| revision.commit.clone()),
        files: split_words("built"),
        metric_values: Vec::new(),
        rejection_reason: None,
        rejection_kind: None,
        guard_override: None,
        outcome: TurnOutcome::Pending,
    };
    builder.update(|ledger| {
        if let Some((output, revision)) = check_output.zip(revision.as_ref()) {
            let failure = (output != SUCCESS).then(|| output.into());
            checks::cache_result(ledger, "quick", revision.tree.clone(), 1, failure, Vec::new());
        }
        ledger.build.as_mut().unwrap().turns.push(turn);
        let revision = revision.filter(|_| !is_rejected);
        build::record_turn(
            ledger,
            ledger.turns().len() - 1,
            TurnEvaluation { revision, ..evaluation },
        );
    })
}

fn make_metric() -> Metric {
    Metric { command: "time".into(), maximize: false, replicates: 1, measured: Vec::new() }
}

fn add_turn_with_edit(
    builder: LedgerBuilder,
    target: BuildTarget,
    check_output: &str,
) -> LedgerBuilder {
    add_turn(builder, target, Some(check_output), TurnEvaluation::default())
}

fn add_turn_without_edit(builder: LedgerBuilder, target: BuildTarget) -> LedgerBuilder {
    add_turn(builder, target, None, TurnEvaluation::default())
}

fn add_rejected_turn(
    builder: LedgerBuilder,
    check_output: Option<&str>,
    rejection: Rejection,
) -> LedgerBuilder {
    let evaluation = TurnEvaluation { rejection: Some(rejection), ..TurnEvaluation::default() };
    add_turn(builder, None, check_output, evaluation)
}

fn last_turn_made_progress(builder: &LedgerBuilder) -> bool {
    builder.turns().last().unwrap().outcome == TurnOutcome::Progress
}

#[test]
fn build_step_with_dependency_or_shared_file_waits() {
    let make_turns = |targets: &[BuildTarget]| Step::Build(BuildAction::RunTurns(targets.into()));
    let builder = start_build(&[("a", &[]), ("b", &[1]), ("a", &[]), ("c", &[])])
        .assert_next_step(&make_turns(&[Some(1), Some(4)]));
    add_turn_with_edit(builder, Some(1), SUCCESS).assert_next_step(&make_turns(&[
        Some(2),
        Some(3),
        Some(4),
    ]));
}

#[test]
fn turn_with_failing_check_is_progress_only_if_output_is_new() {
    assert!(last_turn_made_progress(&add_turn_with_edit(start_build(&[]), None, "new failure")));
    assert!(!last_turn_made_progress(&add_turn_with_edit(start_build(&[]), None, INITIAL_FAILURE)));
}

#[test]
fn turn_with_new_metric_value_is_progress_only_with_an_edit() {
    let measure = |check_output| {
        let evaluation =
            TurnEvaluation { metric_values: split_words("1"), ..TurnEvaluation::default() };
        add_turn(start_build(&[]), None, check_output, evaluation)
    };
    assert!(last_turn_made_progress(&measure(Some(INITIAL_FAILURE))));
    assert!(!last_turn_made_progress(&measure(None)));
}

#[test]
fn turn_with_passing_check_is_progress_only_if_tree_is_new() {
    let passing = add_turn_with_edit(start_build(&[]), None, SUCCESS);
    assert!(last_turn_made_progress(&add_turn_with_edit(passing.clone(), None, SUCCESS)));

    // Rewinding the counter makes the next edit reproduce the first passing tree.
    let mut rewound = add_turn_with_edit(passing, None, "new failure");
    rewound.commit_count -= 2;
    assert!(!last_turn_made_progress(&add_turn_with_edit(rewound, None, SUCCESS)));
}

#[test]
fn turn_when_accepted_records_its_commit() {
    let builder = add_turn_with_edit(start_build(&[]), None, SUCCESS);
    assert_eq!(builder.turns()[0].commit.as_ref(), Some(&builder.tip().commit));
}

#[test]
fn unproductive_turns_are_counted_per_step_since_last_intervention() {
    let builder = add_turn_without_edit(
        add_turn_without_edit(start_build(&[("a", &[]), ("b", &[])]), Some(1)),
        Some(2),
    );
    assert_eq!(build::list_unproductive_turns(&builder, Some(1)).len(), 1);
    let continued = builder.update_as_user(|ledger, attribution| {
        interventions::record_intervention(ledger, InterventionKind::Continued, attribution);
    });
    assert_eq!(build::list_unproductive_turns(&continued, Some(2)).len(), 0);
}

#[test]
fn build_after_three_unproductive_turns_is_stalled_until_a_review() {
    let stalled = (0..3)
        .fold(start_build(&[]), |builder, _| add_turn_without_edit(builder, None))
        .assert_next_step(&Step::End(RunOutcome::Stalled));
    let reviewed = stalled.add_unrequested_ruling("", []);
    assert!(build::find_stalled_turns(&reviewed).is_none());
    assert!(build::next_build_step(&reviewed).is_none());
}

#[test]
fn turn_when_rejected_affects_neither_budget_nor_independence() {
    let rejected = add_rejected_turn(
        start_build(&[]),
        Some(SUCCESS),
        Rejection::from_violation("skips a test"),
    );
    assert!(budget::list_used_files(&rejected).is_empty());
    assert_eq!(independence::list_fix_models(&rejected).len(), 0);
    assert_eq!(
        round_stats::compute_round_stats(&rejected.add_unrequested_ruling("", []))[0].files,
        0
    );
}

#[test]
fn rejected_turn_can_be_allowed_only_with_reviewable_edits_and_before_a_review() {
    let rejected = add_rejected_turn(
        start_build(&[]),
        Some(SUCCESS),
        Rejection::from_violation("skips a test"),
    );
    assert!(build::find_rejected_turn(&rejected).is_some());

    let reviewed = rejected.add_unrequested_ruling("", []);
    let not_done = add_turn_with_edit(start_build(&[]), None, INITIAL_FAILURE).update(|ledger| {
        ledger.build.as_mut().unwrap().turns[0].rejection_reason = Some("not done".into());
    });
    let unreviewable = add_rejected_turn(
        start_build(&[]),
        Some(SUCCESS),
        Rejection::from_unreviewable_result("the diff is empty"),
    );
    let empty = add_rejected_turn(start_build(&[]), None, Rejection::from_violation("rejected"));
    for builder in [reviewed, not_done, unreviewable, empty] {
        assert!(build::find_rejected_turn(&builder).is_none());
    }
}

/// Whether a two-step plan that ends with `second_step` is valid. `run:{}` is a declared check.
fn is_plan_valid(second_step: BuildStep) -> bool {
    let builder = start_build(&[])
        .update(|ledger| ledger.build.as_mut().unwrap().step_checks = split_words("run:{}"));
    build::validate_plan(&builder, &[make_build_step("a", "quick", &[]), second_step]).is_none()
}

#[test]
fn plan_with_declared_check_and_plain_argument_is_valid() {
    for check in ["quick", "run:_a", "run:a/b-c.py::d"] {
        assert!(is_plan_valid(make_build_step("b", check, &[1])), "{check}");
    }
}

#[test]
fn plan_with_undeclared_check_or_unsafe_argument_is_invalid() {
    for check in ["other", "run:-a", "run:a/../b", "run:a;b"] {
        assert!(!is_plan_valid(make_build_step("b", check, &[1])), "{check}");
    }
}

#[test]
fn plan_step_without_files_is_invalid() {
    assert!(!is_plan_valid(make_build_step("", "quick", &[])));
}

#[test]
fn plan_step_that_depends_on_itself_is_invalid() {
    assert!(!is_plan_valid(make_build_step("b", "quick", &[2])));
}

#[test]
fn metric_improves_only_if_every_value_beats_the_median() {
    let improves = |values, maximize| {
        objective::is_improvement(&split_words(values), &split_words("4 5 6"), maximize)
    };
    assert_eq!(["5 9", "6 9", "4 1"].map(|values| improves(values, true)), [false, true, false]);
    assert_eq!(["5 1", "4 1", "6 9"].map(|values| improves(values, false)), [false, true, false]);
}

#[test]
fn metric_from_pulled_ledger_is_never_run() {
    let builder = start_build(&[])
        .update(|ledger| ledger.build.as_mut().unwrap().metric = Some(make_metric()));
    assert!(objective::is_measurement_pending(&builder));
    assert!(!objective::is_measurement_pending(&reconcile::import_ledger(
        builder.ledger,
        Trust::Signed
    )));
}

/// An accepted turn, then a rejected turn that has a metric value and a guard override.
fn build_accepted_and_rejected_turns() -> LedgerBuilder {
    let guard_override =
        GuardOverride { user: "lead".into(), violation: "a guard".into(), reason: "".into() };
    add_rejected_turn(
        add_turn_with_edit(start_build(&[]), None, SUCCESS),
        Some(SUCCESS),
        Rejection::from_violation("rejected"),
    )
    .update(|ledger| {
        let build = ledger.build.as_mut().unwrap();
        build.metric = Some(make_metric());
        build.turns[1].guard_override = Some(guard_override);
        // A turn that changes nothing can be rejected at the same commit.
        build.turns[1].commit = build.turns[0].commit.clone();
        build.turns[1].metric_values = split_words("9");
    })
}

fn pass_review(builder: LedgerBuilder) -> LedgerBuilder {
    builder
        .with_parameters(|parameters| parameters.is_build = false)
        .run_check(true)
        .raise("")
        .add_pass()
}

#[test]
fn turn_when_rejected_contributes_no_metric_value_or_guard_override() {
    let builder = build_accepted_and_rejected_turns();
    assert_eq!(objective::find_current_values(&builder), Some(&[][..]));
    assert_eq!(pass_review(builder).verdicts[0].guard_overrides.len(), 0);
}

#[test]
fn turn_when_accepted_uses_budget_until_author_changes_passed_subject() {
    let passed = pass_review(build_accepted_and_rejected_turns());
    assert_eq!(budget::list_used_files(&passed).len(), 1);
    assert!(budget::list_used_files(&passed.commit(AUTHOR_FILE)).is_empty());
}

#[test]
fn turn_after_calls_are_renumbered_refers_to_its_own_call() {
    let theirs = start_build(&[]).clone_for_machine(2).add_unrequested_ruling("", []).ledger;
    let ours = add_turn_without_edit(start_build(&[]).clone_for_machine(1), None);
    let merged = ours.update(|ledger| {
        assert!(reconcile::merge_ledgers(ledger, theirs, Trust::Signed).is_some());
    });
    assert_eq!(merged.ledger.call(merged.turns()[0].call).unwrap().role, Role::Build);
}
