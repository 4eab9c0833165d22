//! Tests of the data derived from ledgers: round statistics, trends, summaries, scores and lessons.

use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::Severity::{Blocker, Major, Nit};
use ledger_schema::{CallOutcome, Decision, FindingId, Occurrence, Round, RunOutcome};

use super::builder::*;
use crate::findings::anchor::LineRange;
use crate::findings::panel;
use crate::lessons::{self, Lesson, LessonDecision, LessonStatus};
use crate::stats::calibration::{Defect, Location, Score, TrialScore};
use crate::stats::round_stats::{self, FindingOrigin};
use crate::stats::trend::Trend::{self, Converging, Oscillating, Stalled, Starting};
use crate::stats::{growth, scorecard, summary, trend};

/// The trend of `builder` with its rounds replaced by `curve`. A negative point is a round in
/// which a check failed, so that no review ran.
fn classify_curve(curve: &[isize], builder: LedgerBuilder) -> Trend {
    let template = builder.rounds[0].clone();
    let rounds = curve.iter().zip(1..).map(|(point, number)| Round {
        number,
        blocking: point.unsigned_abs(),
        reviews: if *point < 0 { Vec::new() } else { template.reviews.clone() },
        ..template.clone()
    });
    trend::analyze_trend(&builder.update(|ledger| ledger.rounds = rounds.collect())).unwrap().trend
}

#[test]
fn trend_is_classified_from_the_curve_since_its_last_zero() {
    let cases: [(&[isize], Trend); 13] = [
        (&[-1], Starting),
        (&[3, -1, -1], Starting),
        (&[3, -1, -1, -1], Stalled),
        (&[-1, 5, 3], Converging),
        (&[3, 0, 4], Starting),
        (&[3, 3], Stalled),
        (&[3, 4], Stalled),
        (&[5, 2, 3], Converging),
        (&[2, 6, 5, 4], Converging),
        (&[2, 3, 3, 4], Stalled),
        (&[2, 3, 2, 3], Oscillating),
        (&[5, 6, 5, 6, 1], Converging),
        (&[-2, -3, -2, -3], Oscillating),
    ];
    for (curve, expected) in cases {
        assert_eq!(classify_curve(curve, LedgerBuilder::new().raise("A")), expected, "{curve:?}");
    }
}

#[test]
fn trend_with_only_escalated_findings_is_not_converging() {
    let escalated = LedgerBuilder::new().raise("A").respond("F1:needs_human");
    assert_eq!(classify_curve(&[3, 1], escalated.clone()), Stalled);
    assert_eq!(classify_curve(&[5, 6, 5, 6, 1], escalated), Oscillating);
}

#[test]
fn trend_after_convergence_excludes_later_clean_rounds() {
    let builder = build_verified_ledger().raise("").add_pass().commit(AUTHOR_FILE).raise("");
    assert_eq!(trend::analyze_trend(&builder).unwrap().round_count, 2);
}

#[test]
fn round_stats_count_blocking_findings_by_origin() {
    let count_by_origin = |builder: LedgerBuilder| {
        let stats = round_stats::compute_round_stats(&builder).pop().unwrap();
        [FindingOrigin::New, FindingOrigin::Carried, FindingOrigin::Reopened]
            .map(|origin| stats.count_by_origin(origin))
    };
    let claimed = LedgerBuilder::new().raise("A").fix();
    let reopened = claimed.clone().review("F1:fixed", [make_occurrence("A")]);
    assert_eq!(count_by_origin(claimed.clone().rule("F1:not_fixed")), [0, 1, 0]);
    assert_eq!(count_by_origin(reopened), [0, 0, 1]);
    assert_eq!(count_by_origin(claimed.update(|ledger| ledger.rounds[0].blocking = 0)), [0, 0, 0]);
}

#[test]
fn round_stats_use_the_severity_as_of_each_round() {
    let blocker = make_occurrence("A").with_severity(Blocker);
    let preexisting = Occurrence { preexisting: true, ..blocker.clone() };
    let builder = LedgerBuilder::new()
        .review("", [make_occurrence("A"), preexisting])
        .fix()
        .review("F1:not_fixed", [blocker]);
    let major_counts = round_stats::compute_round_stats(&builder)
        .iter()
        .map(|stats| stats.count_by_severity(Major))
        .collect_vec();
    assert_eq!(major_counts, [1, 0]);
}

#[test]
fn round_stats_list_an_escalation_once_in_the_round_where_it_occurs() {
    let count_escalations = |builder: LedgerBuilder| {
        round_stats::compute_round_stats(&builder)
            .into_iter()
            .map(|stats| stats.escalated.len())
            .collect_vec()
    };
    let builder = LedgerBuilder::new().raise("A").respond("F1:needs_human");
    assert_eq!(count_escalations(builder.clone().commit(AUTHOR_FILE).rule("F1:not_fixed")), [1, 0]);
    let escalated_twice = builder.decide(1, Decision::Uphold).respond("F1:needs_human");
    assert_eq!(count_escalations(escalated_twice), [1]);
}

/// An occurrence in text that a fix wrote.
fn make_regression(title: &str) -> Occurrence {
    make_occurrence(title).at(AUTHOR_FILE, 1).with_anchor(|anchor| anchor.from_fix = true)
}

#[test]
fn curve_rise_is_attributed_to_a_fix_only_for_new_findings_in_its_unreviewed_text() {
    let is_caused_by_fix = |builder: &LedgerBuilder, occurrences: &[Occurrence]| {
        let builder = builder.clone().review("F1:not_fixed", occurrences.to_vec());
        round_stats::compute_round_stats(&builder)[1].fixes_caused_rise
    };
    let fixed = LedgerBuilder::new().raise("A").fix();
    let disputed = LedgerBuilder::new().raise("A").respond("F1:disputed");
    let already_reviewed = make_regression("B").with_anchor(|anchor| anchor.reviewed_before = true);
    let duplicate = Occurrence { same_as: Some(FindingId(1)), ..make_regression("A") };
    assert!(is_caused_by_fix(&fixed, &[make_regression("B")]));
    assert!(!is_caused_by_fix(&fixed, &[make_occurrence("B").at(AUTHOR_FILE, 1)]));
    assert!(!is_caused_by_fix(&fixed, &[already_reviewed]));
    assert!(!is_caused_by_fix(&disputed, &[make_regression("B")]));
    assert!(!is_caused_by_fix(&fixed, &[duplicate, make_occurrence("B")]));
}

#[test]
fn fix_regression_count_excludes_nonblocking_and_assertion_findings() {
    let builder = LedgerBuilder::new()
        .raise("A")
        .fix()
        .review("F1:fixed", [make_regression("B"), make_regression("C").with_severity(Nit)])
        .change_assertion();
    assert_eq!(growth::count_fix_regressions(&builder), [0, 1]);
}

#[test]
fn agreement_counts_first_round_reviewers_but_not_the_certifier() {
    let get_agreement =
        |builder: LedgerBuilder| panel::count_agreement(&builder, &builder.findings[0]);
    let builder = LedgerBuilder::new()
        .with_panel()
        .with_parameters(|parameters| parameters.certifier = make_participant("third"));
    let raised_by_reviewer =
        builder.clone().raise("A").raise("").add_unrequested_ruling("", [make_occurrence("A")]);
    assert_eq!(get_agreement(raised_by_reviewer), Some((1, 2)));
    assert_eq!(get_agreement(builder.raise("").raise("").raise("A")), None);
}

#[test]
fn summary_counts_a_claim_as_rejected_only_for_a_blocking_repeat() {
    let count_rejected_claims = |repeat| {
        let builder = LedgerBuilder::new().raise("A").fix().review("F1:fixed", [repeat]);
        summary::compute_metrics(&[&builder]).claims_rejected
    };
    assert_eq!(count_rejected_claims(make_occurrence("A")), 1);
    assert_eq!(count_rejected_claims(make_occurrence("A").with_severity(Nit)), 0);
}

#[test]
fn summary_with_revoked_pass_counts_no_convergence() {
    let revoked = build_passed_ledger().add_unrequested_ruling("", [make_occurrence("A")]);
    assert_eq!(summary::compute_metrics(&[&revoked]).converged, 0);
}

#[test]
fn summary_without_findings_has_no_escalation_rate() {
    assert_eq!(summary::compute_metrics(&[&build_passed_ledger()]).escalation_rate, None);
}

#[test]
fn summary_of_unpriced_calls_excludes_failed_calls() {
    let builder = build_verified_ledger().update(|ledger| {
        ledger.calls[0].usage.micro_usd = Some(1);
        ledger.calls[1].outcome = CallOutcome::Failed;
    });
    assert_eq!(summary::compute_metrics(&[&builder]).unpriced_calls, 1);
}

#[test]
fn ledger_with_run_started_at_the_cutoff_is_active() {
    let builder = LedgerBuilder::new();
    assert!(summary::is_active(&builder, builder.runs[0].started));
}

#[test]
fn summary_of_stops_excludes_a_repeated_stop_without_calls() {
    let paused_twice = LedgerBuilder::new()
        .raise("A")
        .end_run(RunOutcome::Paused)
        .start_run()
        .fix()
        .end_run(RunOutcome::Paused);
    let builder =
        paused_twice.start_run().end_run(RunOutcome::Paused).start_run().end_run(RunOutcome::Error);
    let stops = serde_json::to_value(summary::compute_metrics(&[&builder]).stopped_by).unwrap();
    assert_eq!([&stops["paused"], &stops["error"]], [2, 1]);
}

#[test]
fn scorecard_counts_all_reviews_but_no_noted_or_withdrawn_findings() {
    let list_counts = |builder: LedgerBuilder| {
        scorecard::compute_scorecards(&[&builder])
            .iter()
            .map(|card| [card.reviews, card.confirmed_unique, card.missed])
            .collect_vec()
    };
    assert_eq!(list_counts(build_verified_ledger().raise("B")), [[3, 1, 1], [0, 0, 0]]);
    let noted = build_verified_ledger().review("", [make_occurrence("B").with_severity(Nit)]);
    assert_eq!(list_counts(noted)[0], [3, 1, 0]);
    let withdrawn = build_verified_ledger().raise("B").respond("F2:disputed").rule("F2:withdrawn");
    assert_eq!(list_counts(withdrawn)[0], [4, 1, 0]);
}

/// The score of a reviewer that reports `occurrences` for a case with a defect in lines 10 to 12,
/// and nothing for the case's clean variant.
fn score_occurrences(occurrences: impl IntoIterator<Item = Occurrence>) -> Score {
    let reviewed = LedgerBuilder::new().review("", occurrences);
    let locations = vec![Location { path: "a".into(), lines: LineRange::new(10, 12) }];
    let defective = TrialScore::from_ledger(&reviewed, &[Defect { locations }]);
    let clean = TrialScore::from_ledger(&build_passed_ledger(), &[]);
    Score::from_cases(&[vec![defective, clean]])
}

#[test]
fn defect_is_detected_only_by_a_blocking_overlapping_quote_of_similar_length() {
    let detects = |occurrence| score_occurrences([occurrence]).recall.value > 0.5;
    let make_quote = |first_line, line_count| {
        let quote = Some("x\n".repeat(line_count).into());
        Occurrence { quote, ..make_occurrence("A") }.at("a", first_line)
    };
    let by_first_line = [9, 10, 12, 13].map(|first_line| detects(make_quote(first_line, 1)));
    assert_eq!(by_first_line, [false, true, true, false]);
    assert_eq!([8, 9].map(|line_count| detects(make_quote(8, line_count))), [true, false]);
    assert!(!detects(make_quote(10, 1).with_severity(Nit)));
    assert!(!detects(make_occurrence("A").at("b", 10)));
    assert!(!detects(make_quote(10, 1).with_anchor(|anchor| anchor.removed = true)));
}

#[test]
fn score_without_findings_has_no_unanchored_rate() {
    assert!(score_occurrences([]).unanchored.is_none());
}

#[test]
fn score_of_clean_case_without_a_review_is_a_false_positive() {
    let unreviewed = TrialScore::from_ledger(&LedgerBuilder::new(), &[]);
    assert!(Score::from_cases(&[vec![unreviewed]]).false_positive_rate.unwrap().value > 0.5);
}

#[test]
fn score_comparison_uses_a_sign_test_without_ties() {
    let make_score =
        |case_scores: &[f64]| Score { by_case: case_scores.into(), ..score_occurrences([]) };
    let comparison =
        make_score(&[1.0, 1.0, 1.0, 1.0, 0.0, 0.5]).compare_with(&make_score(&[0.5; 6]));
    assert_eq!((comparison.wins, comparison.losses), (4, 1));
    assert!((comparison.p_value - 0.375).abs() < 1e-9);
}

/// The observations from a loop on `machine` that verified finding `title` and ended in `outcome`.
fn collect_observations(machine: u8, title: &str, outcome: RunOutcome) -> Vec<Lesson> {
    let builder = LedgerBuilder::new()
        .clone_for_machine(machine)
        .update(|ledger| drop(ledger.runs.remove(0)))
        .review("", [make_occurrence(title)])
        .fix()
        .rule("F1:fixed")
        .end_run(outcome);
    lessons::extract_lessons(&builder)
}

/// Updates the `existing` lessons with one passed loop for each of `titles`.
fn learn_from_titles(existing: Vec<Lesson>, titles: &[&str]) -> Vec<Lesson> {
    let observations = titles
        .iter()
        .zip(1..)
        .flat_map(|(title, machine)| collect_observations(machine, title, RunOutcome::Passed));
    lessons::merge_lessons(
        existing,
        observations.collect(),
        lessons::to_utc_date(Timestamp::UNIX_EPOCH),
    )
}

#[test]
fn unfinished_loop_yields_no_observations() {
    assert!(collect_observations(1, "Leak", RunOutcome::Paused).is_empty());
}

#[test]
fn new_lesson_requires_similar_findings_from_two_loops() {
    let count_lessons = |titles| learn_from_titles(Vec::new(), titles).len();
    assert_eq!(count_lessons(&["Leak", "Leak"]), 1);
    assert_eq!(count_lessons(&["one two three four five", "one two three six seven"]), 1);
    assert_eq!(count_lessons(&["one two three four five", "one two six seven eight"]), 0);
}

#[test]
fn finding_cited_by_a_reworded_lesson_is_not_imported_again() {
    let mut existing = learn_from_titles(Vec::new(), &["Leak", "Leak"]);
    existing[0].title = "Reworded".into();
    assert_eq!(learn_from_titles(existing, &["Leak", "Leak"]).len(), 1);
}

#[test]
fn existing_lesson_with_one_finding_is_kept() {
    assert_eq!(
        learn_from_titles(collect_observations(1, "Leak", RunOutcome::Passed), &[]).len(),
        1
    );
}

fn make_decided_lesson(text: &str, approved: bool, unix_seconds: i64) -> Lesson {
    let at = Timestamp::from_second(unix_seconds).unwrap();
    Lesson {
        text: text.into(),
        decisions: vec![LessonDecision { approved, user: "lead".into(), at }],
        ..collect_observations(1, "Leak", RunOutcome::Passed).remove(0)
    }
}

#[test]
fn duplicate_lessons_merge_with_all_decisions_and_the_last_decided_text() {
    let duplicates =
        vec![make_decided_lesson("First", true, 1), make_decided_lesson("Second", false, 2)];
    let merged = learn_from_titles(duplicates, &[]).remove(0);
    assert_eq!((&*merged.text, merged.decisions.len(), merged.findings.len()), ("Second", 2, 1));
    assert!(merged.status == LessonStatus::Rejected);
}

#[test]
fn lesson_confidence_is_renewed_by_approval_but_not_by_rejection() {
    let later = Timestamp::from_second(200 * 86_400).unwrap();
    let format_confidence = |approved| {
        let lesson = make_decided_lesson("", approved, later.as_second());
        lesson.with_updated_confidence(lessons::to_utc_date(later)).confidence.to_string()
    };
    assert_eq!([true, false].map(format_confidence), ["0.5", "0.3"]);
}
