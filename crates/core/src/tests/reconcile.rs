//! Tests of merging two copies of a ledger that have diverged.

use std::collections::BTreeSet;
use std::convert::identity;
use std::mem::discriminant;

use itertools::Itertools;
use ledger_schema::{
    Build, Decision, Digest, FindingEvent, FindingId, FixOutcome, Ledger, Occurrence, Severity,
    SpecReference,
};
use proptest::prelude::*;

use super::builder::*;
use super::pull_requests::make_external_comment;
use super::simulation::Simulation;
use crate::findings::external;
use crate::intervention::{self, Resolution};
use crate::reconcile::Trust::{self, Signed, Unsigned};
use crate::{describe, reconcile, slash_commands};

/// Describes every record in `ledger`. Call, run, revision and round numbers are replaced by
/// values that do not change when a merge renumbers them.
fn describe_records(ledger: &Ledger) -> BTreeSet<String> {
    let call_key = |number: usize| ledger.calls[number - 1].milliseconds;
    let run_key = |number: usize| ledger.runs[number - 1].started;
    let revision_key = |number: usize| &ledger.revisions[number - 1].commit;
    let round_key = |number: usize| revision_key(ledger.rounds[number - 1].revision);
    let entries = ledger.findings.iter().flat_map(|finding| &finding.history).map(|entry| {
        let kind = discriminant(&entry.event);
        let text = describe::list_event_texts(&entry.event);
        format!("{} {} {kind:?} {text:?} {:?}", entry.actor, entry.commit, entry.call.map(call_key))
    });
    let calls = ledger.calls.iter().map(|call| {
        format!("call {} {} {}", call_key(call.number), run_key(call.run), round_key(call.round))
    });
    let replies = ledger.rounds.iter().flat_map(|round| {
        let review_calls = round.reviews.iter().map(|review| review.call);
        let fix_calls = round.fix_attempts.iter().map(|attempt| attempt.call);
        review_calls
            .chain(fix_calls)
            .map(|number| format!("reply {} {}", call_key(number), round_key(round.number)))
    });
    let passes = ledger
        .verdicts
        .iter()
        .map(|pass| format!("pass {} {}", call_key(pass.call), round_key(pass.round)));
    let checks = ledger.checks.iter().map(|check| {
        format!("{} {} {}", check.command, revision_key(check.revision), run_key(check.run))
    });
    entries.chain(calls).chain(replies).chain(passes).chain(checks).collect()
}

fn count_records(ledger: &Ledger) -> [usize; 3] {
    [ledger.calls.len(), ledger.reviews().count(), ledger.fix_attempts().count()]
}

#[track_caller]
fn assert_consistent(ledger: &Ledger) {
    for round in &ledger.rounds {
        assert!(round.reviews.is_sorted_by_key(|review| review.call));
        assert!(round.fix_attempts.is_sorted_by_key(|attempt| attempt.call));
    }
    for (_, review) in ledger.reviews() {
        let has_entry = |id: &FindingId| {
            ledger.finding(*id).is_some_and(|finding| {
                finding.history.iter().any(|entry| entry.call == Some(review.call))
            })
        };
        assert!(review.raised.iter().all(has_entry), "a review lists a finding it did not raise");
    }
    let mut ids =
        ledger.findings.iter().flat_map(|finding| finding.aliases.iter().chain([&finding.id]));
    assert!(ids.all_unique());
    assert_eq!(ledger.find_invalid_field(), None);
}

proptest! {
    #![proptest_config(super::make_seeded_config(600))]

    #[test]
    fn merge_of_any_two_copies_is_lossless_and_idempotent(
        choices in prop::array::uniform3(prop::collection::vec(any::<u8>(), 0..90)),
    ) {
        let [base_choices, our_choices, their_choices] = choices;
        let base = Simulation::new(base_choices, false).run_to_end();
        let ours = base.clone_for_machine(our_choices, 1).run_to_end().builder.ledger;
        let theirs = base.clone_for_machine(their_choices, 2).run_to_end().builder.ledger;
        let theirs = reconcile::import_ledger(theirs, Signed);
        let mut merged = ours.clone();
        reconcile::merge_ledgers(&mut merged, theirs.clone(), Signed);

        let [merged_counts, base_counts, our_counts, their_counts] =
            [&merged, &base.builder.ledger, &ours, &theirs].map(count_records);
        for index in 0..merged_counts.len() {
            let expected = our_counts[index] + their_counts[index] - base_counts[index];
            prop_assert_eq!(merged_counts[index], expected);
        }
        prop_assert!(describe_records(&merged).is_superset(&(&describe_records(&ours) | &describe_records(&theirs))));
        assert_consistent(&merged);
        for finding in &theirs.findings {
            prop_assert!(merged.finding(finding.id).is_some(), "a published id was lost");
        }
        let second_merge = reconcile::merge_ledgers(&mut merged.clone(), theirs.clone(), Signed);
        prop_assert!(second_merge.is_none(), "a second merge changed the ledger");

        // Merging the result back gives the other machine the same findings.
        let mut merged_back = theirs;
        reconcile::merge_ledgers(&mut merged_back, merged.clone(), Signed);
        let list_statuses = |ledger: &Ledger| {
            ledger.findings.iter().map(|finding| (finding.id, finding.status)).collect_vec()
        };
        prop_assert_eq!(list_statuses(&merged_back), list_statuses(&merged));
    }
}

fn merge_ledgers(ours: LedgerBuilder, theirs: LedgerBuilder, trust: Trust) -> LedgerBuilder {
    ours.update(|ledger| assert!(reconcile::merge_ledgers(ledger, theirs.ledger, trust).is_some()))
}

/// Applies `our_change` and `their_change` to separate copies of `base`, and merges the copies.
fn fork_and_merge(
    base: &LedgerBuilder,
    our_change: impl FnOnce(LedgerBuilder) -> LedgerBuilder,
    their_change: impl FnOnce(LedgerBuilder) -> LedgerBuilder,
) -> LedgerBuilder {
    merge_ledgers(
        our_change(base.clone_for_machine(1)),
        their_change(base.clone_for_machine(2)),
        Signed,
    )
}

fn commit_other_file(builder: LedgerBuilder) -> LedgerBuilder {
    builder.commit("other")
}

/// A ledger with a waiver, non-default parameters and machine-local state.
fn build_remote_ledger() -> Ledger {
    let mut ledger = LedgerBuilder::new().raise("A B").waive(2).propose_fix("F1:fixed").ledger;
    ledger.parameters.is_build = true;
    ledger.parameters.spec =
        Some(SpecReference { path: "secret".into(), digest: Digest::from_value(&0) });
    ledger.parameters.floor = Severity::Blocker;
    ledger.build = Some(Build::default());
    ledger.runs[0].undelivered_branch = Some("theirs".into());
    ledger
}

#[test]
fn import_of_signed_ledger_drops_only_machine_local_state() {
    let ledger = reconcile::import_ledger(build_remote_ledger(), Signed);
    assert!(ledger.pending_fix.is_none());
    assert!(!ledger.parameters.is_build);
    assert!(ledger.build.as_ref().unwrap().is_pulled);
    assert!(ledger.calls[0].conversation.is_none());
    assert!(ledger.runs[0].undelivered_branch.is_none());
    assert!(ledger.tip().delivered);
    assert!(ledger.parameters.spec.is_some());
}

#[test]
fn import_of_unsigned_ledger_distrusts_parameters_and_waivers() {
    let ledger = reconcile::import_ledger(build_remote_ledger(), Unsigned);
    assert_eq!(ledger.parameters.spec, None);
    assert_eq!(ledger.parameters.floor, Severity::Major);
    assert_eq!(ledger.unverified.waivers, [FindingId(2)]);
}

#[test]
fn merge_takes_parameters_only_from_signed_ledger_that_is_strictly_ahead() {
    let theirs = LedgerBuilder::new().clone_for_machine(2).with_check("theirs");
    let takes_theirs =
        |ours, trust| merge_ledgers(ours, theirs.clone(), trust).parameters.checks == ["theirs"];
    assert!(takes_theirs(LedgerBuilder::new(), Signed));
    assert!(!takes_theirs(LedgerBuilder::new(), Unsigned));
    assert!(!takes_theirs(LedgerBuilder::new().clone_for_machine(1), Signed));
}

#[test]
fn merge_takes_their_budget_only_if_ours_is_unchanged() {
    let set_max_files = |max_files| {
        move |builder: LedgerBuilder| {
            builder.update_as_user(|ledger, attribution| {
                intervention::change_budget(
                    ledger,
                    Vec::new(),
                    Some(max_files),
                    "".into(),
                    attribution,
                );
            })
        }
    };
    let declare_budget =
        |builder: LedgerBuilder| builder.update(|ledger| ledger.budget.max_files = Some(1));
    let base = LedgerBuilder::new();
    assert_eq!(fork_and_merge(&base, identity, set_max_files(2)).budget.max_files, Some(2));
    assert_eq!(fork_and_merge(&base, set_max_files(1), set_max_files(2)).budget.max_files, Some(1));
    assert_eq!(fork_and_merge(&base, declare_budget, identity).budget.max_files, Some(1));
}

#[test]
fn merge_with_their_revocation_revokes_the_pass() {
    let revoke =
        |builder: LedgerBuilder| builder.add_unrequested_ruling("", [make_occurrence("A")]);
    assert!(fork_and_merge(&build_passed_ledger(), identity, revoke).verdicts[0].revoked);
}

#[test]
fn merge_of_shared_round_keeps_the_higher_blocking_count() {
    let mid_round = LedgerBuilder::new().with_panel().raise("A");
    assert_eq!(fork_and_merge(&mid_round, identity, |builder| builder.raise("B")).curve(), [2]);
}

#[test]
fn merge_renumbers_overrides_and_interventions() {
    let add_override = |builder: LedgerBuilder| {
        builder.commit(AUTHOR_FILE).update_as_user(|ledger, attribution| {
            slash_commands::record_override(ledger, attribution, "".into());
        })
    };
    let merged = fork_and_merge(&LedgerBuilder::new(), add_override, add_override);
    assert_eq!(merged.overrides.len(), 2);
    for record in &merged.overrides {
        assert_eq!(merged.revisions[record.revision - 1].commit, record.commit);
    }
    assert_eq!(merged.interventions.last().unwrap().runs, merged.runs.len());
}

#[test]
fn merge_marks_revisions_unverified_only_if_diverged_or_unsigned() {
    let base = LedgerBuilder::new().raise("A");
    assert_eq!(fork_and_merge(&base, identity, commit_other_file).unverified.revisions, 0);
    assert_eq!(fork_and_merge(&base, commit_other_file, identity).unverified.revisions, 0);
    assert_eq!(fork_and_merge(&base, commit_other_file, commit_other_file).unverified.revisions, 3);
    let ours = commit_other_file(base.clone_for_machine(1));
    assert_eq!(merge_ledgers(ours, base.clone_for_machine(2), Unsigned).unverified.revisions, 2);
}

#[test]
fn merge_with_our_pending_fix_renumbers_its_call_and_counts_as_diverged() {
    let base = LedgerBuilder::new().raise("A");
    let merged =
        fork_and_merge(&base, |builder| builder.propose_fix("F1:fixed"), LedgerBuilder::fix);
    assert_eq!(merged.pending_fix.as_ref().unwrap().call, 3);
    assert_eq!(merged.unverified.revisions, 2);
}

#[test]
fn merge_appends_undelivered_fixes_again_only_if_other_revisions_follow_them() {
    let base = LedgerBuilder::new().raise("A").fix();
    let fix_again = |builder: LedgerBuilder| builder.rule("F1:not_fixed").fix();
    assert_eq!(fork_and_merge(&base, identity, identity).revisions.len(), 2);
    assert_eq!(fork_and_merge(&base, identity, commit_other_file).revisions.len(), 5);
    assert_eq!(fork_and_merge(&base, fix_again, commit_other_file).revisions.len(), 4);
}

#[test]
fn merge_keeps_waiver_unless_they_upheld_the_finding_or_raised_its_severity() {
    let base = LedgerBuilder::new().raise("A");
    let waive = |builder: LedgerBuilder| builder.waive(1);
    let uphold = |builder: LedgerBuilder| builder.decide(1, Decision::Uphold);
    let raise_severity = |builder: LedgerBuilder| {
        builder.add_unrequested_ruling("", [make_occurrence("A").with_severity(Severity::Blocker)])
    };
    fork_and_merge(&base, waive, LedgerBuilder::fix).assert_findings("F1 waived 1");
    fork_and_merge(&base, waive, uphold).assert_findings("F1 open 1");
    fork_and_merge(&base, waive, raise_severity).assert_findings("F1 open 1");
}

#[test]
fn merge_of_finding_changed_on_one_side_takes_that_status() {
    let base = LedgerBuilder::new().raise("A");
    fork_and_merge(&base, LedgerBuilder::fix, identity).assert_findings("F1 claimed 1");
    fork_and_merge(&base, identity, LedgerBuilder::fix).assert_findings("F1 claimed 1");
}

#[test]
fn merge_of_finding_visited_on_both_sides_sums_the_visits() {
    let add_visit = |builder: LedgerBuilder| builder.fix().rule("F1:not_fixed");
    fork_and_merge(&LedgerBuilder::new().raise("A"), add_visit, add_visit)
        .assert_findings("F1 escalated 3");
}

#[test]
fn merge_of_unsigned_ledger_marks_only_new_waivers_unverified() {
    let base = LedgerBuilder::new().raise("A B").waive(1);
    let merged = merge_ledgers(base.clone(), base.clone_for_machine(2).waive(2), Unsigned);
    assert_eq!(merged.unverified.waivers, [FindingId(2)]);
}

/// Merges with a copy that has its own F1 and F2, so that our findings become F3 and F4.
fn merge_with_colliding_ids(our_change: fn(LedgerBuilder) -> LedgerBuilder) -> LedgerBuilder {
    fork_and_merge(&LedgerBuilder::new(), our_change, |builder| builder.raise("X Y"))
}

#[test]
fn merge_with_colliding_ids_updates_fix_responses() {
    let merged = merge_with_colliding_ids(|builder| {
        builder.raise("A").reject_fix("rejected").propose_fix("F1:fixed")
    });
    let outcome = &merged.fix_attempts().last().unwrap().outcome;
    let FixOutcome::Rejected { responses, .. } = outcome else {
        panic!("expected a rejected fix, got {outcome:?}")
    };
    assert_eq!(responses[0].id, FindingId(3));
    assert_eq!(merged.pending_fix.as_ref().unwrap().responses[0].id, FindingId(3));
}

#[test]
fn merge_with_colliding_ids_updates_passes() {
    let merged = merge_with_colliding_ids(|builder| {
        let preexisting = Occurrence { preexisting: true, ..make_occurrence("B") };
        builder.review("", [make_occurrence("A"), preexisting]).waive(1).raise("").add_pass()
    });
    assert_eq!(merged.verdicts[0].waivers[0].id, FindingId(3));
    assert_eq!(merged.verdicts[0].preexisting[0], FindingId(4));
}

#[test]
fn merge_with_colliding_ids_updates_split_events() {
    let merged = merge_with_colliding_ids(|builder| {
        builder.raise("A A").try_resolve(1, Resolution::Split(None)).unwrap()
    });
    let history = &merged.finding(FindingId(3)).unwrap().history;
    std::assert_matches!(
        &history[1].event,
        FindingEvent::Raised(occurrence) if occurrence.split_into == Some(FindingId(4))
    );
    std::assert_matches!(&history[2].event, FindingEvent::Split { into: FindingId(4), .. });
}

#[test]
fn merge_with_only_a_new_finding_imports_it() {
    let base = LedgerBuilder::new().raise("A A");
    let theirs = base
        .clone()
        .update(|ledger| external::record_comment(ledger, &make_external_comment(1, 1), false));
    merge_ledgers(base, theirs, Signed).assert_findings("F1 open 1, F2 noted 1");
}

#[test]
fn merge_with_their_split_duplicates_no_history_entry() {
    let split = |builder: LedgerBuilder| builder.try_resolve(1, Resolution::Split(None)).unwrap();
    let merged = fork_and_merge(&LedgerBuilder::new().raise("A A"), LedgerBuilder::fix, split);
    assert_eq!(merged.findings[0].history.len(), 4);
}

#[test]
fn merge_of_overlapping_finding_merges_yields_one_finding() {
    let merge_into = |target_id| {
        move |builder: LedgerBuilder| {
            builder.try_resolve(3, Resolution::MergeInto(FindingId(target_id))).unwrap()
        }
    };
    fork_and_merge(&LedgerBuilder::new().raise("A B C"), merge_into(1), merge_into(2))
        .assert_findings("F1 open 1");
}

#[test]
fn merge_of_different_checks_with_same_output_keeps_both_findings() {
    let fail_check =
        |check| move |builder: LedgerBuilder| builder.with_check(check).run_check(false);
    fork_and_merge(&LedgerBuilder::new(), fail_check("a"), fail_check("b"))
        .assert_findings("F1 open 1, F2 open 1");
}

#[test]
fn merge_of_edit_known_to_both_sides_records_it_once() {
    let base = LedgerBuilder::new().raise("A").commit(AUTHOR_FILE);
    let merged = fork_and_merge(
        &base,
        |builder| builder.rule("F1:fixed"),
        |builder| builder.commit("other").add_unrequested_ruling("", []),
    );
    assert_eq!(merged.assert_findings("F1 fixed 1").findings[0].history.len(), 3);
}
