//! Tests of how rulings, occurrences, edits and user actions change a finding.

use std::collections::{BTreeSet, HashSet};

use ledger_schema::Severity::{self, Blocker, Major, Minor, Nit};
use ledger_schema::{Decision, FindingEvent, FindingId, Occurrence, Subject};

use super::builder::*;
use crate::convergence::fixes::Rejection;
use crate::convergence::*;
use crate::findings::{author_update, panel, reviews, visits};
use crate::intervention::{self, Resolution};
use crate::ledger::revisions;

fn build_claimed_ledger() -> LedgerBuilder {
    LedgerBuilder::new().raise("A").fix()
}

fn build_failing_ledger() -> LedgerBuilder {
    LedgerBuilder::new().with_check("quick").run_check(false)
}

#[test]
fn unrequested_ruling_on_claimed_finding_is_ignored() {
    for ruling in ["F1:fixed", "F1:withdrawn", "F1:not_fixed", "F1:fixed:F2"] {
        let before = LedgerBuilder::new().raise("A B").fix();
        let after = before.clone().add_unrequested_ruling(ruling, []);
        assert_eq!(after.findings, before.findings, "{ruling}");
    }
}

#[test]
fn unrequested_ruling_on_fixed_finding_reopens_it_and_counts_as_raised() {
    let reopened = build_verified_ledger().rule("F1:not_fixed").assert_findings("F1 open 2");
    assert_eq!(reopened.reviews().last().unwrap().1.raised, [FindingId(1)]);
}

#[test]
fn requested_ruling_does_not_count_as_raised() {
    assert_eq!(build_claimed_ledger().rule("F1:not_fixed").reviews().last().unwrap().1.raised, []);
}

#[test]
fn unrequested_ruling_on_check_finding_is_ignored() {
    build_failing_ledger().fix().run_check(true).rule("F1:not_fixed").assert_findings("F1 fixed 1");
}

#[test]
fn ruling_on_concurrently_waived_finding_keeps_the_waiver() {
    let request = build_claimed_ledger().next_review_request();
    build_claimed_ledger()
        .waive(1)
        .add_review(&request, make_review_result("F1:not_fixed", []))
        .assert_findings("F1 waived 1");
}

#[test]
fn review_that_holds_unknown_finding_is_invalid_unless_it_raises_one() {
    let builder = LedgerBuilder::new();
    let is_valid = |result| {
        reviews::validate_review(&builder, &builder.next_review_request(), &result).is_none()
    };
    assert!(!is_valid(make_review_result("F9:not_fixed", [])));
    assert!(is_valid(make_review_result("F9:fixed", [])));
    assert!(is_valid(make_review_result("F9:not_fixed", [make_occurrence("A")])));
}

#[test]
fn finding_raised_by_two_reviewers_needs_both_rulings() {
    let builder = LedgerBuilder::new().with_panel().raise("A").raise("A").fix();
    builder
        .rule("F1:withdrawn")
        .assert_findings("F1 claimed 1")
        .assert_next_step(&make_ruling_step(2, "second", 1));
}

#[test]
fn nonblocking_occurrence_does_not_count_as_a_ruling() {
    let builder = LedgerBuilder::new().with_panel().raise("A").raise("A").fix();
    let builder = builder.add_unrequested_ruling("", [make_occurrence("A").with_severity(Nit)]);
    assert_eq!(
        panel::list_pending_reviewers(&builder.parameters.reviewers, &builder.findings[0]).len(),
        2
    );
}

#[test]
fn reviewer_with_nonblocking_occurrence_need_not_rule() {
    LedgerBuilder::new()
        .with_panel()
        .raise("A")
        .review("", [make_occurrence("A").with_severity(Nit)])
        .fix()
        .rule("F1:fixed")
        .assert_findings("F1 fixed 1");
}

#[test]
fn repeat_occurrence_raises_severity_only_if_both_block_or_both_are_noted() {
    let get_severity = |first_severity, repeat| {
        let first = make_occurrence("A").with_severity(first_severity);
        let builder = LedgerBuilder::new().review("", [first, repeat]);
        assert_eq!(builder.findings.len(), 1);
        builder.findings[0].severity
    };
    let blocker = make_occurrence("A").with_severity(Blocker);
    assert_eq!(get_severity(Major, blocker.clone()), Blocker);
    assert_eq!(get_severity(Nit, make_occurrence("A").with_severity(Minor)), Minor);
    assert_eq!(get_severity(Major, Occurrence { preexisting: true, ..blocker }), Major);
}

#[test]
fn repeat_occurrence_of_claimed_finding_reopens_it() {
    build_claimed_ledger()
        .add_unrequested_ruling("", [make_occurrence("A")])
        .assert_findings("F1 open 2");
}

#[test]
fn preexisting_occurrence_in_spec_blocks() {
    LedgerBuilder::new()
        .update(|ledger| ledger.subject = Subject::Spec { files: split_words(AUTHOR_FILE) })
        .review("", [Occurrence { preexisting: true, ..make_occurrence("A") }])
        .assert_findings("F1 open 1");
}

/// A minor occurrence in text that was already reviewed.
fn make_late_minor() -> Occurrence {
    make_occurrence("A")
        .with_severity(Minor)
        .at(AUTHOR_FILE, 1)
        .with_anchor(|anchor| anchor.reviewed_before = true)
}

/// A ledger whose floor is minor, and whose author committed an edit after a pass.
fn build_ledger_edited_after_pass() -> LedgerBuilder {
    let builder = LedgerBuilder::new().with_parameters(|parameters| parameters.floor = Minor);
    builder.raise("").add_pass().commit(AUTHOR_FILE)
}

#[test]
fn late_minor_after_first_certification_is_noted() {
    build_ledger_edited_after_pass()
        .review("", [make_late_minor()])
        .assert_findings("F1 noted 1")
        .add_pass()
        .commit(AUTHOR_FILE)
        .review("", [make_late_minor()])
        .assert_findings("F1 noted 1");
}

#[test]
fn late_minor_on_previously_blocking_finding_reopens_it() {
    build_ledger_edited_after_pass()
        .review("", [make_occurrence("A").at(AUTHOR_FILE, 1)])
        .fix()
        .rule("F1:fixed")
        .review("", [make_late_minor()])
        .assert_findings("F1 open 2");
}

#[test]
fn late_minor_from_first_certifier_of_new_goal_blocks() {
    build_ledger_edited_after_pass()
        .raise("")
        .with_parameters(|parameters| parameters.goal = Some("Another".into()))
        .review("", [make_late_minor()])
        .assert_findings("F1 open 1");
}

#[test]
fn lost_fix_costs_no_visit_in_the_round_that_rules_on_it() {
    let lost = build_verified_ledger()
        .raise("")
        .add_pass()
        .rewrite_history([1])
        .assert_findings("F1 claimed 1");
    let reopened = lost.clone().rule("F1:not_fixed").assert_findings("F1 open 1");
    assert!(reopened.verdicts[0].revoked);
    lost.rule("F1:fixed").commit(AUTHOR_FILE).raise("A").assert_findings("F1 open 2");
}

fn raise_unanchored(path: &str) -> LedgerBuilder {
    LedgerBuilder::new()
        .review("", [Occurrence { path: Some(path.into()), ..make_occurrence("A") }])
}

/// Whether a commit to `file` adds an `Edited` event to the first finding.
fn commit_marks_edited(builder: LedgerBuilder, file: &str) -> bool {
    builder.commit(file).findings[0].history.last().unwrap().event == FindingEvent::Edited
}

#[test]
fn author_edit_marks_only_findings_in_the_edited_file() {
    assert!(commit_marks_edited(raise_unanchored(AUTHOR_FILE), AUTHOR_FILE));
    assert!(!commit_marks_edited(raise_unanchored(AUTHOR_FILE), "other"));
    let anchored = LedgerBuilder::new().review("", [make_occurrence("A").at("existing", 1)]);
    assert!(!commit_marks_edited(anchored, "other"));
}

#[test]
fn author_edit_to_any_file_marks_finding_with_unknown_path() {
    assert!(commit_marks_edited(raise_unanchored("nonexistent"), "other"));
}

#[test]
fn author_edit_does_not_mark_claimed_fixed_or_check_findings() {
    for builder in [build_claimed_ledger(), build_verified_ledger(), build_failing_ledger()] {
        assert!(!commit_marks_edited(builder, AUTHOR_FILE));
    }
}

#[test]
fn author_edit_with_unchanged_subject_requires_ruling_on_findings_in_the_file() {
    let builder = raise_unanchored("outside_subject");
    let revision = builder.tip().clone();
    let builder = builder.submit_revision(revision, "outside_subject", HashSet::new());
    assert!(visits::is_ruling_pending(&builder.findings[0]));
}

#[test]
fn edited_finding_after_nonblocking_occurrence_still_awaits_a_ruling() {
    let builder = raise_unanchored(AUTHOR_FILE)
        .commit(AUTHOR_FILE)
        .add_unrequested_ruling("", [make_occurrence("A").with_severity(Nit)]);
    assert!(visits::is_ruling_pending(&builder.findings[0]));
    assert_eq!(visits::list_awaiting_fix(&builder).count(), 0);
}

#[test]
fn check_finding_after_fix_awaits_no_ruling() {
    assert!(!visits::is_ruling_pending(&build_failing_ledger().fix().findings[0]));
}

/// The number of the revision that holds the first finding's fix.
fn find_fix_revision(builder: &LedgerBuilder) -> Option<usize> {
    let commit = author_update::find_fix_commit(&builder.findings[0])?;
    Some(builder.revisions.iter().position(|revision| revision.commit == *commit)? + 1)
}

#[test]
fn fix_commit_after_implementer_fix_is_the_implementers_commit() {
    assert_eq!(
        find_fix_revision(&build_claimed_ledger().commit("other").rule("F1:fixed")),
        Some(2)
    );
}

#[test]
fn fix_commit_without_implementer_fix_is_the_commit_that_a_reviewer_accepted() {
    let open = LedgerBuilder::new().raise("A");
    let claimed_by_user = open
        .clone()
        .try_resolve(1, Resolution::Claim(open.tip().commit.clone()))
        .unwrap()
        .commit("other")
        .rule("F1:fixed")
        .commit("other")
        .review("", [make_occurrence("A").with_severity(Nit)]);
    assert_eq!(find_fix_revision(&claimed_by_user), Some(2));
    let disputed = open.respond("F1:disputed").commit("other").rule("F1:fixed");
    assert_eq!(find_fix_revision(&disputed), Some(2));
}

#[test]
fn fix_commit_of_check_or_assertion_finding_is_none() {
    assert_eq!(find_fix_revision(&build_failing_ledger().fix()), None);
    let builder = LedgerBuilder::new().change_assertion().change_assertion().rule("F1:fixed");
    assert_eq!(author_update::find_fix_commit(&builder.findings[0]), None);
}

#[test]
fn last_reviewed_commit_of_claimed_finding_precedes_the_fix() {
    let builder = build_claimed_ledger();
    assert_eq!(
        revisions::find_last_reviewed_commit(&builder.findings[0]),
        Some(&builder.revisions[0].commit)
    );
}

#[test]
fn author_files_exclude_files_that_only_fixes_touched() {
    let builder = LedgerBuilder::new().raise("A").fix_files("authored fixed edited");
    let author_files = revisions::filter_author_files(
        &builder,
        split_words("authored fixed edited new"),
        &BTreeSet::from(["edited".into()]),
    );
    assert_eq!(author_files, split_words("authored edited new"));
}

/// Raises a major F1, and an F2 with `second_severity`.
fn raise_pair(second_severity: Severity) -> LedgerBuilder {
    let second = make_occurrence("B").with_severity(second_severity);
    LedgerBuilder::new().review("", [make_occurrence("A"), second])
}

fn try_merge(builder: LedgerBuilder, id: u32, target_id: u32) -> Result<LedgerBuilder, String> {
    builder.try_resolve(id, Resolution::MergeInto(FindingId(target_id)))
}

#[test]
fn merge_with_different_severities_keeps_the_higher() {
    assert_eq!(try_merge(raise_pair(Blocker), 2, 1).unwrap().findings[0].severity, Blocker);
}

#[test]
fn merge_into_waived_finding_fails_if_severity_is_higher() {
    try_merge(raise_pair(Major).waive(1), 2, 1).unwrap().assert_findings("F1 waived 1");
    assert!(try_merge(raise_pair(Blocker).waive(1), 2, 1).is_err());
}

#[test]
fn merge_with_check_finding_fails() {
    let builder = build_failing_ledger().fix().run_check(true).raise("A");
    assert!(try_merge(builder.clone(), 1, 2).is_err());
    assert!(try_merge(builder, 2, 1).is_err());
}

/// F1 is fixed after two visits, and F2 is claimed after one.
fn build_ledger_with_three_visits() -> LedgerBuilder {
    build_claimed_ledger()
        .rule("F1:not_fixed")
        .fix()
        .review("F1:fixed", [make_occurrence("B")])
        .fix()
}

#[test]
fn merge_of_fixed_findings_escalates_only_past_three_visits() {
    let builder = build_ledger_with_three_visits();
    builder.clone().rule("F2:fixed:F1").assert_findings("F1 fixed 3");
    builder.rule("F2:not_fixed").fix().rule("F2:fixed:F1").assert_findings("F1 escalated 3");
}

#[test]
fn merge_keeps_history_sorted_by_round() {
    let sequential = build_ledger_with_three_visits().rule("F2:fixed:F1");
    let overlapping = LedgerBuilder::new().raise("A B").fix().rule("F1:fixed F2:fixed:F1");
    for builder in [sequential, overlapping] {
        assert!(builder.findings[0].history.is_sorted_by_key(|entry| entry.round));
    }
}

/// After a pass, splits off an occurrence with `severity` that a waived blocker had absorbed.
fn split_after_pass(severity: Severity) -> LedgerBuilder {
    let waived =
        LedgerBuilder::new().review("", [make_occurrence("A").with_severity(Blocker)]).waive(1);
    let repeat =
        Occurrence { same_as: Some(FindingId(1)), ..make_occurrence("A").with_severity(severity) };
    waived.review("", [repeat]).add_pass().try_resolve(1, Resolution::Split(None)).unwrap()
}

#[test]
fn split_of_blocking_occurrence_opens_a_finding_and_revokes_the_pass() {
    let builder = split_after_pass(Major).assert_findings("F1 waived 1, F2 open 1");
    let occurrence = builder.findings[1].occurrences().next().unwrap();
    assert_eq!((occurrence.same_as, occurrence.noted), (None, None));
    assert!(builder.verdicts[0].revoked);
}

#[test]
fn split_of_nonblocking_occurrence_keeps_the_pass() {
    let builder = split_after_pass(Minor).assert_findings("F1 waived 1, F2 noted 1");
    assert!(!builder.verdicts[0].revoked);
}

#[test]
fn split_of_more_severe_occurrence_restores_the_original_severity() {
    let occurrences = [Nit, Minor].map(|severity| make_occurrence("A").with_severity(severity));
    let noted = LedgerBuilder::new().review("", occurrences);
    assert_eq!(noted.try_resolve(1, Resolution::Split(None)).unwrap().findings[0].severity, Nit);
}

#[test]
fn check_finding_can_be_waived_only_after_the_check_is_removed() {
    assert!(build_failing_ledger().try_resolve(1, Resolution::Decide(Decision::Waive)).is_err());
    build_failing_ledger().with_check("another").waive(1).assert_findings("F1 waived 1");
}

#[test]
fn dispute_of_fixed_finding_fails() {
    assert!(build_verified_ledger().try_resolve(1, Resolution::Dispute).is_err());
}

#[test]
fn unsigned_waiver_blocks_again_unless_a_local_user_has_ruled() {
    let pulled = LedgerBuilder::new().raise("A B C").waive(1).waive(2).waive(3);
    pulled
        .update(|ledger| ledger.unverified.waivers = [1, 2, 3].map(FindingId).into())
        .waive(1)
        .decide(2, Decision::Uphold)
        .update(|ledger| {
            assert_eq!(intervention::reopen_unverified_waivers(ledger), [FindingId(3)]);
        })
        .assert_findings("F1 waived 1, F2 open 1, F3 open 1");
}

#[test]
fn floor_change_affects_only_findings_between_old_and_new_floor() {
    let occurrences = [
        make_occurrence("A").with_severity(Blocker),
        make_occurrence("B").with_severity(Major),
        make_occurrence("C").with_severity(Minor),
        make_occurrence("D").with_severity(Nit),
        Occurrence { preexisting: true, ..make_occurrence("E").with_severity(Minor) },
        make_occurrence("F"),
    ];
    let original = LedgerBuilder::new().review("", occurrences).waive(6);
    let raised = original
        .clone()
        .with_parameters(|parameters| parameters.floor = Blocker)
        .assert_findings("F1 open 1, F2 noted 1, F3 noted 1, F4 noted 1, F5 noted 1, F6 waived 1");
    for builder in [original, raised] {
        let lowered = builder.with_parameters(|parameters| parameters.floor = Minor);
        lowered.assert_findings(
            "F1 open 1, F2 open 1, F3 open 1, F4 noted 1, F5 noted 1, F6 waived 1",
        );
    }
}

#[test]
fn floor_change_leaves_upheld_finding_open() {
    LedgerBuilder::new()
        .review("", [make_occurrence("A").with_severity(Minor)])
        .decide(1, Decision::Uphold)
        .with_parameters(|parameters| parameters.floor = Minor)
        .assert_findings("F1 open 1");
}

#[test]
fn rejected_fix_can_be_allowed_only_if_latest_and_reviewable() {
    let can_allow = |mut builder: LedgerBuilder| {
        let attribution = builder.next_attribution();
        intervention::allow_rejected_edits(&mut builder.ledger, "".into(), &attribution).is_some()
    };
    let reject = |reason| LedgerBuilder::new().raise("A").reject_fix(reason);
    assert!(can_allow(reject("skips a test")));
    assert!(!can_allow(
        LedgerBuilder::new()
            .raise("A")
            .reject_fix_with(Rejection::from_unreviewable_result("the diff is empty"))
    ));
    assert!(!can_allow(reject("skips a test").commit("other")));
    assert!(fixes::find_rejected_attempt(&reject("skips a test").respond("F1:disputed")).is_none());
}

#[test]
fn rejected_fix_counts_as_undelivered() {
    let is_fully_delivered = |mut builder: LedgerBuilder| {
        for revision in &mut builder.ledger.revisions {
            revision.delivered = true;
        }
        revisions::are_all_delivered(&builder)
    };
    assert!(is_fully_delivered(build_claimed_ledger()));
    assert!(!is_fully_delivered(LedgerBuilder::new().raise("A").reject_fix("skips a test")));
}

#[test]
fn pending_fix_response_to_waived_finding_is_ignored() {
    let waived = LedgerBuilder::new().raise("A").propose_fix("F1:disputed").waive(1);
    waived
        .update(|ledger| fixes::record_fix_attempt(ledger, fixes::FixEvaluation::Unchanged))
        .assert_findings("F1 waived 1");
}

#[test]
fn proof_applies_only_to_its_own_fix_attempt() {
    let builder = build_claimed_ledger()
        .rule("F1:not_fixed")
        .fix()
        .update(|ledger| ledger.rounds[1].fix_attempts[0].proven_by = Some("quick".into()));
    let has_proof = builder.findings[0]
        .history
        .iter()
        .map(|entry| fixes::find_proving_check(&builder, entry).is_some());
    assert_eq!(Vec::from_iter(has_proof), [false, false, false, true]);
}

#[test]
fn changed_assertion_adds_one_finding_per_ruling() {
    LedgerBuilder::new()
        .change_assertion()
        .change_assertion()
        .assert_findings("F1 claimed 1")
        .rule("F1:not_fixed")
        .change_assertion()
        .assert_findings("F1 open 1, F2 claimed 1");
}

#[test]
fn pass_after_merge_attributes_waiver_to_its_original_user() {
    let builder = LedgerBuilder::new().raise("A B").waive(1).decide(2, Decision::Uphold);
    let builder = builder.update(|ledger| ledger.findings[0].history[1].actor = "lead".into());
    let merged = try_merge(builder, 2, 1).unwrap();
    assert_eq!(merged.raise("").add_pass().verdicts[0].waivers[0].user, "lead");
}
