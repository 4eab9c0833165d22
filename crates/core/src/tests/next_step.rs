//! Tests of step scheduling, loop termination and status evaluation.

use ledger_schema::{
    AgentReplacement, CallOutcome, Decision, Digest, FindingId, Image, InterventionKind, Ledger,
    Occurrence, Part, Role, RunOutcome, VisualCheck,
};

use super::builder::*;
use crate::convergence::*;
use crate::findings::assignment::ReviewRequest;
use crate::ledger::{interventions, rounds};
use crate::slash_commands;
use crate::status::{self, CheckoutState, ReviewStatus, State, VoidReason};
use crate::verdict::{self, PassRequirements, Pin};

fn change_goal(builder: LedgerBuilder) -> LedgerBuilder {
    builder.with_parameters(|parameters| parameters.goal = Some("Another".into()))
}

fn continue_run(builder: LedgerBuilder) -> LedgerBuilder {
    builder.start_run().update_as_user(|ledger, attribution| {
        interventions::record_intervention(ledger, InterventionKind::Continued, attribution);
    })
}

fn make_fix_step(id: u32) -> Step {
    Step::Fix(vec![FindingId(id)])
}

fn make_check_step(command: &str) -> Step {
    Step::Check(command.into())
}

fn run_quick_check(passed: bool) -> LedgerBuilder {
    LedgerBuilder::new().with_check("quick").run_check(passed)
}

#[test]
fn first_round_requests_each_sample_once_and_fresh() {
    let make_sample = |sample| ReviewRequest { sample, ..make_fresh_request(1, "critic") };
    LedgerBuilder::new()
        .with_parameters(|parameters| parameters.extra_samples = 1)
        .assert_next_step(&Step::Review(vec![make_sample(0), make_sample(1)]))
        .raise("")
        .assert_next_step(&Step::Review(vec![make_sample(1)]))
        .raise("")
        .assert_next_step(&Step::Pass { call: 2 });
}

#[test]
fn reviewer_added_later_gets_a_fresh_review() {
    let expected = Step::Review(vec![make_fresh_request(2, "second")]);
    build_verified_ledger().with_panel().assert_next_step(&expected);
}

#[test]
fn round_ends_after_response_resolution_or_goal_change() {
    let open = LedgerBuilder::new().raise("A");
    assert_eq!(rounds::get_upcoming_number(&continue_run(open.clone())), 1);
    assert_eq!(rounds::get_upcoming_number(&open.clone().respond("F1:disputed")), 2);
    assert_eq!(rounds::get_upcoming_number(&change_goal(open.clone())), 2);
    assert_eq!(rounds::get_upcoming_number(&open.clone().waive(1)), 2);
    assert_eq!(rounds::get_upcoming_number(&open.waive(1).raise("B")), 2);
}

#[test]
fn partial_fix_delays_review_unless_implementer_is_removed_or_author_commits() {
    let partial = LedgerBuilder::new()
        .raise("A B")
        .respond("F1:disputed F2:fixed")
        .assert_next_step(&make_fix_step(2));
    partial
        .clone()
        .with_parameters(|parameters| parameters.implementer = None)
        .assert_next_step(&make_ruling_step(2, "critic", 1));
    partial.commit("other").assert_next_step(&make_ruling_step(2, "critic", 1));
}

#[test]
fn escalated_finding_without_implementer_ends_the_run_as_escalated() {
    LedgerBuilder::new()
        .raise("A B")
        .respond("F1:needs_human")
        .with_parameters(|parameters| parameters.implementer = None)
        .assert_next_step(&Step::End(RunOutcome::Escalated));
}

#[test]
fn escalated_check_does_not_delay_a_pending_ruling() {
    let builder = run_quick_check(true).raise("A").fix().run_check(false);
    builder.respond("F2:disputed").assert_next_step(&make_ruling_step(3, "critic", 1));
}

/// Records a clean review of part `number` of two, with the subject split into parts of `size`.
fn review_part(builder: LedgerBuilder, number: usize, size: usize) -> LedgerBuilder {
    let part = Some((Part { number, count: 2, size, last: false }, vec![1, 2]));
    let request =
        ReviewRequest { part, files: split_words(AUTHOR_FILE), ..builder.next_review_request() };
    builder.add_review(&request, make_review_result("", []))
}

#[test]
fn review_in_parts_certifies_only_with_all_parts_of_one_size() {
    let incomplete = review_part(LedgerBuilder::new(), 1, 100);
    for builder in [incomplete.clone(), review_part(incomplete.clone(), 2, 200)] {
        assert_eq!(schedule::list_certifying_reviews(&builder).len(), 0);
        assert_eq!(builder.completed_reviews().count(), 0);
    }
    assert_eq!(
        review_part(incomplete, 2, 100).add_pass().verdicts[0].coverage[AUTHOR_FILE],
        [1, 2]
    );
}

#[test]
fn warm_review_of_a_part_records_its_files_and_ends_the_conversation() {
    let builder = review_part(LedgerBuilder::new().raise("A").fix(), 1, 100);
    assert_eq!(builder.reviews().last().unwrap().1.files, [AUTHOR_FILE]);
    assert!(
        schedule::find_resumable_conversation(&builder, &make_participant("critic"), Role::Review)
            .is_none()
    );
}

#[test]
fn review_of_whole_subject_covers_its_files_with_one_call() {
    let builder = LedgerBuilder::new();
    let request =
        ReviewRequest { files: split_words(AUTHOR_FILE), ..builder.next_review_request() };
    let passed = builder.add_review(&request, make_review_result("", [])).add_pass();
    assert_eq!(passed.verdicts[0].coverage[AUTHOR_FILE], [1]);
}

#[test]
fn clean_review_by_another_model_than_the_certifiers_needs_certification() {
    let certification = ReviewRequest { role: Role::Certify, ..make_fresh_request(1, "second") };
    LedgerBuilder::new()
        .with_parameters(|parameters| parameters.certifier = make_participant("second"))
        .raise("")
        .assert_next_step(&Step::Review(vec![certification]));
}

#[test]
fn previously_reviewed_revision_depends_on_round_reviewer_and_role() {
    let find_revision_number = |builder: &LedgerBuilder| {
        let reviewed =
            schedule::find_revision_reviewed_before(builder, &builder.next_review_request())?;
        Some(builder.revisions.iter().position(|revision| revision == reviewed)? + 1)
    };
    let mid_round = LedgerBuilder::new().with_panel().raise("A").raise("A").fix().rule("F1:fixed");
    assert_eq!(find_revision_number(&mid_round), Some(1));
    let with_new_reviewer = build_verified_ledger().with_panel();
    assert_eq!(find_revision_number(&with_new_reviewer), None);
    let with_new_certifier = build_verified_ledger()
        .with_parameters(|parameters| parameters.certifier = make_participant("second"));
    assert_eq!(find_revision_number(&with_new_certifier), Some(2));
}

/// The last call number and last seen revision number of the conversation that `agent` can resume.
fn find_resume_point(builder: &LedgerBuilder, agent: &str, role: Role) -> Option<(usize, usize)> {
    let conversation =
        schedule::find_resumable_conversation(builder, &make_participant(agent), role)?;
    let index = builder
        .revisions
        .iter()
        .position(|revision| revision == conversation.last_seen_revision)?;
    Some((conversation.call.number, index + 1))
}

#[test]
fn conversation_resumes_from_the_agents_last_call_in_that_role() {
    let edited = LedgerBuilder::new().raise("A").fix().commit("other");
    assert_eq!(find_resume_point(&edited, "writer", Role::Fix), Some((2, 2)));
    let certified = build_verified_ledger().raise("");
    assert_eq!(find_resume_point(&certified, "critic", Role::Review), Some((3, 2)));
    let panel = LedgerBuilder::new().with_panel().raise("").raise("");
    assert_eq!(find_resume_point(&panel, "critic", Role::Review), Some((1, 1)));
    let retried = LedgerBuilder::new().raise("A").respond("F1:fixed").fix();
    assert_eq!(find_resume_point(&retried, "writer", Role::Fix), Some((3, 2)));
}

#[test]
fn conversation_after_invalid_reply_rebase_or_goal_change_is_not_resumed() {
    let fixed = LedgerBuilder::new().raise("A").fix();
    let invalid = fixed.clone().update(|ledger| ledger.calls[0].outcome = CallOutcome::Invalid);
    let rebased = fixed.clone().update(|ledger| ledger.revisions[1].merge_base = None);
    for builder in [invalid, rebased, change_goal(fixed.clone())] {
        assert_eq!(find_resume_point(&builder, "critic", Role::Review), None);
    }
    let reopened = change_goal(fixed).rule("F1:not_fixed");
    assert_eq!(find_resume_point(&reopened, "writer", Role::Fix), None);
}

#[test]
fn conversation_after_another_reviewers_partial_review_is_resumed() {
    let builder = LedgerBuilder::new().with_panel().raise("");
    let part = Some((Part { number: 1, count: 2, size: 1, last: false }, vec![1, 2]));
    let request = ReviewRequest { part, ..builder.next_review_request() };
    let builder = builder.add_review(&request, make_review_result("", []));
    assert!(
        schedule::find_resumable_conversation(&builder, &make_participant("critic"), Role::Review)
            .is_some()
    );
}

#[test]
fn failing_check_when_removed_still_runs() {
    run_quick_check(false).with_check("").fix().assert_next_step(&make_check_step("quick"));
}

#[test]
fn failing_check_from_unverified_ledger_runs_only_if_declared() {
    let pulled = run_quick_check(false)
        .with_check("other")
        .commit(AUTHOR_FILE)
        .update(|ledger| ledger.unverified.revisions = 1);
    pulled.clone().run_check(true).assert_next_step(&make_fix_step(1));
    let declared = pulled.with_parameters(|parameters| {
        parameters.checks = Vec::new();
        parameters.final_checks = split_words("quick");
    });
    declared.assert_next_step(&make_check_step("quick"));
}

#[test]
fn check_on_new_revision_with_same_tree_is_pending() {
    run_quick_check(true).rewrite_history([]).assert_next_step(&make_check_step("quick"));
}

#[test]
fn waived_check_when_declared_again_is_pending() {
    let waived = run_quick_check(false).with_check("").waive(1);
    waived.with_check("quick").assert_next_step(&make_check_step("quick"));
}

#[test]
fn passing_check_with_fixed_finding_adds_no_history_entry() {
    let fixed = run_quick_check(false).fix().run_check(true);
    let rechecked = fixed.clone().commit(AUTHOR_FILE).run_check(true);
    assert_eq!(rechecked.findings[0].history.len(), fixed.findings[0].history.len());
}

#[test]
fn passing_check_after_continue_updates_the_curve() {
    assert_eq!(continue_run(run_quick_check(false)).run_check(true).curve(), [0]);
}

#[test]
fn check_cache_after_continue_drops_only_previous_failures() {
    let is_cached =
        |builder: LedgerBuilder| checks::find_cached_result(&builder, "quick").is_some();
    assert!(is_cached(run_quick_check(false).start_run().rewrite_history([])));
    assert!(is_cached(continue_run(run_quick_check(true))));
    assert!(!is_cached(continue_run(run_quick_check(false))));
    assert!(is_cached(continue_run(run_quick_check(false)).run_check(false)));
}

#[test]
fn check_cache_after_setup_change_drops_successes() {
    let builder = run_quick_check(true)
        .with_parameters(|parameters| parameters.setup = Some("install".into()));
    assert!(checks::find_cached_result(&builder, "quick").is_none());
}

#[test]
fn visual_check_without_recorded_images_runs_again() {
    let make_visual_check = |path| VisualCheck {
        check: "screenshots".into(),
        images: split_words(path),
        criteria: "".into(),
    };
    let make_image = |path: &str| Image { path: path.into(), digest: Digest::from_value(&path) };
    let paths = ["a.png", "b.png"];
    let builder = LedgerBuilder::new()
        .with_check("quick screenshots")
        .run_check(true)
        .run_check(true)
        .with_parameters(|parameters| parameters.visuals = paths.map(make_visual_check).into())
        .assert_next_step(&make_check_step("screenshots"))
        .update(|ledger| {
            checks::record_result(ledger, "screenshots", 1, None, paths.map(make_image).into());
        });
    let pairs = checks::list_current_images(&builder)
        .map(|(visual, image)| (&*visual.images[0], &*image.path));
    assert_eq!(Vec::from_iter(pairs), [("a.png", "a.png"), ("b.png", "b.png")]);
}

#[test]
fn check_is_untried_until_a_model_call_or_finding_involves_it() {
    let are_untried = |builder: &LedgerBuilder| {
        ["quick", "new"].map(|check| checks::needs_baseline(builder, check))
    };
    let reviewed = run_quick_check(true).raise("A");
    assert_eq!(are_untried(&reviewed), [false, false]);
    assert_eq!(are_untried(&reviewed.clone().start_run()), [true, true]);
    assert_eq!(are_untried(&reviewed.fix().start_run()), [false, true]);
    assert_eq!(are_untried(&run_quick_check(false)), [false, true]);
}

/// Adds rounds that each verify the last finding and raise a new one, passed through `locate`.
fn add_rounds(
    builder: LedgerBuilder,
    round_count: usize,
    locate: fn(Occurrence) -> Occurrence,
) -> LedgerBuilder {
    (0..round_count).fold(builder, |builder, _| {
        let last_id = builder.findings.len();
        let occurrence = locate(make_occurrence(&last_id.to_string()));
        builder.fix().review(&format!("F{last_id}:fixed"), [occurrence])
    })
}

fn add_unproductive_rounds(builder: LedgerBuilder, round_count: usize) -> LedgerBuilder {
    add_rounds(builder, round_count, |occurrence| occurrence)
}

#[track_caller]
fn assert_stalls_after_six_rounds(builder: LedgerBuilder) {
    assert!(!termination::is_stalled(&add_unproductive_rounds(builder.clone(), 5)));
    assert!(termination::is_stalled(&add_unproductive_rounds(builder, 6)));
}

#[test]
fn loop_after_six_unproductive_rounds_is_stalled() {
    assert_stalls_after_six_rounds(LedgerBuilder::new().raise("A"));
}

#[test]
fn loop_with_verified_fixes_in_authors_lines_is_not_stalled() {
    let builder =
        add_rounds(LedgerBuilder::new().raise("A"), 9, |occurrence| occurrence.at(AUTHOR_FILE, 1));
    assert!(!termination::is_stalled(&builder));
}

#[test]
fn stall_count_after_continue_restarts() {
    let builder = add_unproductive_rounds(LedgerBuilder::new().raise("A"), 3);
    assert_stalls_after_six_rounds(continue_run(builder));
}

#[test]
fn stall_count_and_curve_minimum_after_author_commit_restart() {
    let builder = add_unproductive_rounds(LedgerBuilder::new().raise("A"), 3);
    assert_stalls_after_six_rounds(builder.commit("other").raise(""));
}

#[test]
fn round_with_not_fixed_ruling_is_unproductive() {
    let builder = add_unproductive_rounds(LedgerBuilder::new().raise("A"), 4)
        .fix()
        .review("F5:fixed", [make_occurrence("B").at(AUTHOR_FILE, 1)]);
    assert!(termination::is_stalled(&builder.fix().rule("F6:not_fixed")));
}

#[test]
fn round_without_review_is_unproductive() {
    let builder = add_unproductive_rounds(LedgerBuilder::new().raise("A"), 6).update(|ledger| {
        ledger.rounds[3].reviews.clear();
        ledger.rounds[3].blocking = 0;
    });
    assert!(termination::is_stalled(&builder));
}

#[test]
fn stall_from_previous_run_persists_only_while_a_finding_blocks() {
    let find_stall = |builder: LedgerBuilder| {
        termination::find_unresolved_stall(&builder.end_run(RunOutcome::Stalled))
    };
    assert_eq!(find_stall(LedgerBuilder::new().raise("A")), Some(RunOutcome::Stalled));
    assert_eq!(find_stall(build_verified_ledger()), None);
}

#[test]
fn rejected_fix_count_after_continue_restarts() {
    continue_run(LedgerBuilder::new().raise("A").reject_fix("rejected"))
        .reject_fix("rejected")
        .assert_next_step(&make_fix_step(1))
        .reject_fix("rejected")
        .assert_next_step(&Step::End(RunOutcome::OverBudget));
}

#[test]
fn cycled_loop_after_continue_resumes() {
    let cycled = LedgerBuilder::new()
        .raise("A")
        .fix()
        .update(|ledger| ledger.revisions[1].tree = ledger.revisions[0].tree.clone())
        .assert_next_step(&Step::End(RunOutcome::Cycled));
    continue_run(cycled)
        .rule("F1:not_fixed")
        .respond("F1:fixed")
        .assert_next_step(&make_fix_step(1));
}

/// A clean checkout of the ledger's latest revision.
fn make_checkout_state(builder: &LedgerBuilder) -> CheckoutState {
    let tip = builder.tip();
    CheckoutState {
        pin: Some(Pin { commit: tip.commit.clone(), merge_base: tip.merge_base.clone() }),
        content: Some(tip.content.clone()),
        edited_files: Vec::new(),
        is_commit_only: false,
        is_missing_fix: false,
        has_tip_tree: false,
        disputing_ledger: None,
        unreviewed_parent: None,
    }
}

fn evaluate_state(builder: &LedgerBuilder, checkout_state: &CheckoutState) -> State {
    status::evaluate_status(builder, checkout_state, &PassRequirements::default()).state()
}

fn find_void_reason(builder: &LedgerBuilder, checkout_state: &CheckoutState) -> Option<VoidReason> {
    match status::evaluate_status(builder, checkout_state, &PassRequirements::default()) {
        ReviewStatus::Void(_, reason) => Some(reason),
        _ => None,
    }
}

#[test]
fn status_of_void_pass_reports_the_reason() {
    const SUBJECT_CHANGED: VoidReason = VoidReason::CommitChanged { subject_changed: true };
    const SUBJECT_UNCHANGED: VoidReason = VoidReason::CommitChanged { subject_changed: false };
    let undelivered = build_passed_ledger();
    let delivered = build_passed_ledger().update(|ledger| ledger.revisions[0].delivered = true);
    let rebased = build_passed_ledger()
        .rewrite_history([])
        .update(|ledger| ledger.revisions[1].merge_base = None);
    let pulled = delivered.clone().update(|ledger| ledger.unverified.revisions = 1);
    let move_head = || make_checkout_state(&build_passed_ledger().rewrite_history([]));
    let add_edits = |state| CheckoutState { edited_files: split_words(AUTHOR_FILE), ..state };
    let cases = [
        (&delivered, add_edits(make_checkout_state(&delivered)), VoidReason::UncommittedEdits),
        (&delivered, add_edits(move_head()), SUBJECT_CHANGED),
        (
            &delivered,
            make_checkout_state(&build_passed_ledger().commit(AUTHOR_FILE)),
            SUBJECT_CHANGED,
        ),
        (&delivered, CheckoutState { is_missing_fix: true, ..move_head() }, SUBJECT_UNCHANGED),
        (&delivered, make_checkout_state(&rebased), SUBJECT_UNCHANGED),
        (&pulled, move_head(), SUBJECT_UNCHANGED),
        (&pulled, make_checkout_state(&delivered), VoidReason::Unverified),
        (&undelivered, move_head(), VoidReason::Undelivered),
        (&undelivered, CheckoutState { is_commit_only: true, ..move_head() }, SUBJECT_UNCHANGED),
        (&rebased, move_head(), SUBJECT_UNCHANGED),
    ];
    for (index, (builder, checkout_state, expected)) in cases.into_iter().enumerate() {
        assert_eq!(find_void_reason(builder, &checkout_state), Some(expected), "case {index}");
    }
}

#[test]
fn status_with_later_findings_is_open_unless_commit_is_evaluated_alone() {
    let passed = build_passed_ledger();
    let open = passed.clone().commit(AUTHOR_FILE).raise("A");
    assert_eq!(evaluate_state(&open, &make_checkout_state(&passed)), State::Open);

    let escalated = open.respond("F1:needs_human");
    assert_eq!(
        evaluate_state(
            &escalated,
            &CheckoutState { is_commit_only: true, ..make_checkout_state(&passed) }
        ),
        State::Passed
    );
    let moved = CheckoutState {
        is_commit_only: true,
        ..make_checkout_state(&passed.rewrite_history([]).rewrite_history([]))
    };
    assert_eq!(
        find_void_reason(&escalated, &moved),
        Some(VoidReason::CommitChanged { subject_changed: false })
    );
}

#[test]
fn status_after_paused_run_is_paused_until_a_user_resolves_a_finding() {
    let paused = LedgerBuilder::new().raise("A B").end_run(RunOutcome::Paused);
    let get_state =
        |builder: LedgerBuilder| evaluate_state(&builder, &make_checkout_state(&builder));
    assert_eq!(get_state(paused.clone().waive(1)), State::Open);
    assert_eq!(get_state(paused.clone().commit("other")), State::Paused);
    assert_eq!(get_state(paused.waive(1).start_run().end_run(RunOutcome::Paused)), State::Paused);
}

#[test]
fn status_with_unsigned_override_is_open() {
    let signed = LedgerBuilder::new().update_as_user(|ledger, attribution| {
        slash_commands::record_override(ledger, attribution, "".into());
    });
    assert_eq!(evaluate_state(&signed, &make_checkout_state(&signed)), State::Overridden);
    let unsigned = signed.update(|ledger| ledger.unverified.revisions = 1);
    assert_eq!(evaluate_state(&unsigned, &make_checkout_state(&unsigned)), State::Open);
}

#[test]
fn pass_satisfies_only_executed_checks_and_participating_or_replaced_reviewers() {
    let replacement = AgentReplacement {
        participant: make_participant("replaced"),
        substitute: None,
        reason: "".into(),
    };
    let builder = LedgerBuilder::new()
        .with_check("quick")
        .with_parameters(|parameters| parameters.replacements.push(replacement))
        .run_check(true)
        .raise("")
        .add_pass();
    let requirements = PassRequirements {
        checks: split_words("quick slow"),
        reviewers: ["critic", "replaced", "unknown"].map(make_participant).into(),
        ..PassRequirements::default()
    };
    assert_eq!(
        requirements.list_unmet(&builder.verdicts[0]),
        ["the check `slow`", "the reviewer unknown"]
    );
}

#[test]
fn other_ledger_disputes_a_pass_until_its_findings_are_inherited() {
    let inherit_and_pass = |parent: &LedgerBuilder| {
        let child = parent.clone().update(|ledger| ledger.name = "child".into());
        child.waive(1).waive(2).raise("").add_pass()
    };
    let disputes = |other: &Ledger, passed: &LedgerBuilder| {
        verdict::disputes_pass(other, &passed.verdicts[0], Some(passed))
    };
    let other = LedgerBuilder::new().raise("A B");
    assert!(!disputes(&other, &inherit_and_pass(&other)));

    let upheld = other
        .clone_for_machine(1)
        .update(|ledger| drop(ledger.runs.pop()))
        .decide(1, Decision::Uphold);
    assert!(disputes(&upheld, &inherit_and_pass(&other)));
    assert!(!disputes(&upheld, &inherit_and_pass(&upheld)));
}

#[test]
fn other_ledger_disputes_a_pass_only_for_the_same_content() {
    let passed = build_passed_ledger();
    let disputes =
        |other: &Ledger| verdict::disputes_pass(other, &passed.verdicts[0], Some(&passed));
    let other = LedgerBuilder::new().raise("A B");
    assert!(disputes(&other));
    assert!(!disputes(&other.commit("other")));
}
