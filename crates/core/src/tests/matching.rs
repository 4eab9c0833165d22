//! Tests of the matching that decides whether an occurrence duplicates a finding.

use ledger_schema::{FindingId, Occurrence, Severity};

use super::builder::*;
use crate::findings::anchor::{self, Haystack, LineRange};
use crate::findings::deduplication::{FindingMatcher, TrackedLocation, TrackedLocations};
use crate::findings::reviews::ReviewResult;
use crate::findings::similarity::TokenizedFinding;

const TITLE: &str = "Stale entries survive eviction";

fn make_tracked_locations(id: u32, path: &str, line: usize, intact: bool) -> TrackedLocations {
    let lines = vec![LineRange::new(line, line)];
    [(FindingId(id), TrackedLocation { path: path.into(), lines, has_quote: intact })].into()
}

fn build_ledger_with(occurrence: Occurrence) -> LedgerBuilder {
    LedgerBuilder::new().review("", [occurrence])
}

fn is_duplicate(
    builder: &LedgerBuilder,
    locations: TrackedLocations,
    occurrence: &Occurrence,
) -> bool {
    FindingMatcher::new(builder, locations).find_duplicate(builder, occurrence).is_some()
}

fn mark_same_as_first(occurrence: Occurrence) -> Occurrence {
    Occurrence { same_as: Some(FindingId(1)), ..occurrence }
}

#[test]
fn anchored_occurrence_matches_within_five_lines_in_the_same_file() {
    let builder = build_ledger_with(make_occurrence(TITLE).at("a", 20));
    for locations in [TrackedLocations::new(), make_tracked_locations(1, "a", 20, true)] {
        let matches_at = |path, line| {
            is_duplicate(&builder, locations.clone(), &make_occurrence(TITLE).at(path, line))
        };
        let actual = [14, 15, 25, 26].map(|line| matches_at("a", line));
        assert_eq!(actual, [false, true, true, false]);
        assert!(!matches_at("b", 20));
    }
}

#[test]
fn quote_removed_from_its_file_matches_the_same_quote_anywhere() {
    let builder = build_ledger_with(make_occurrence(TITLE).at("a", 20));
    let other_quote = Occurrence { quote: Some("another".into()), ..make_occurrence(TITLE) };
    assert!(is_duplicate(
        &builder,
        make_tracked_locations(1, "a", 20, false),
        &make_occurrence(TITLE).at("b", 90)
    ));
    assert!(!is_duplicate(
        &builder,
        make_tracked_locations(1, "a", 20, false),
        &other_quote.at("a", 90)
    ));
}

#[test]
fn unanchored_occurrence_matches_only_in_the_same_file() {
    let make_anchored = |path| make_occurrence(TITLE).at(path, 1);
    let make_unanchored = |path| Occurrence { anchor: None, ..make_anchored(path) };
    let is_match =
        |first, second| is_duplicate(&build_ledger_with(first), TrackedLocations::new(), &second);
    for (path, expected) in [("a", true), ("b", false)] {
        assert_eq!(is_match(make_anchored("a"), make_unanchored(path)), expected);
        assert_eq!(is_match(make_unanchored("a"), make_anchored(path)), expected);
    }
}

#[test]
fn same_as_matches_any_previous_finding_except_a_check() {
    let unrelated = mark_same_as_first(make_occurrence("Unrelated").at("b", 1));
    let reviewed = build_ledger_with(make_occurrence(TITLE).at("a", 20));
    assert!(is_duplicate(&reviewed, TrackedLocations::new(), &unrelated));
    let failing = LedgerBuilder::new().with_check("quick").run_check(false);
    assert!(!is_duplicate(&failing, TrackedLocations::new(), &unrelated));
}

#[test]
fn same_as_within_one_reply_is_ignored() {
    let unrelated = mark_same_as_first(make_occurrence("Unrelated").at("b", 1));
    LedgerBuilder::new()
        .review("", [make_occurrence(TITLE), unrelated])
        .assert_findings("F1 open 1, F2 open 1");
}

#[test]
fn same_as_on_unanchored_waived_finding_requires_a_similar_title() {
    let is_match = |first_title, second_title| {
        let builder = build_ledger_with(make_occurrence(first_title)).waive(1);
        is_duplicate(
            &builder,
            TrackedLocations::new(),
            &mark_same_as_first(make_occurrence(second_title)),
        )
    };
    assert!(is_match("Leak", "Leak"));
    assert!(is_match(TITLE, "After eviction, stale entries are still served"));
    assert!(!is_match(TITLE, "Writes are lost"));
}

#[test]
fn same_as_ruling_on_waived_finding_requires_the_same_location() {
    let count_after_ruling = |builder: LedgerBuilder, locations| {
        let builder = builder.fix();
        let request = builder.next_review_request();
        let result = ReviewResult { locations, ..make_review_result("F2:not_fixed:F1", []) };
        builder.add_review(&request, result).findings.len()
    };
    let open = LedgerBuilder::new()
        .review("", [make_occurrence(TITLE).at("a", 20), make_occurrence("Unrelated").at("a", 90)]);
    let waived = open.clone().waive(1);
    assert_eq!(count_after_ruling(open, TrackedLocations::new()), 1);
    assert_eq!(count_after_ruling(waived.clone(), TrackedLocations::new()), 2);
    assert_eq!(count_after_ruling(waived, make_tracked_locations(2, "a", 21, true)), 1);
}

/// A ledger whose only finding quotes `quote` at line 20 and is fixed.
fn build_fixed_finding(quote: &str) -> LedgerBuilder {
    let occurrence = Occurrence { quote: Some(quote.into()), ..make_occurrence("A") };
    build_ledger_with(occurrence.at("a", 20)).fix().rule("F1:fixed")
}

/// An occurrence in text that a fix wrote at `line`, which asks for the text "retry twice".
fn make_reversal(line: usize) -> Occurrence {
    let occurrence = Occurrence {
        done_when: Some("It says retry twice".into()),
        quote: Some("never".into()),
        ..make_occurrence("B")
    };
    occurrence.at("a", line).with_anchor(|anchor| anchor.from_fix = true)
}

#[test]
fn reversal_matches_only_if_it_requests_the_text_that_a_fix_replaced() {
    let is_reversal = |builder: &LedgerBuilder, intact, occurrence: Occurrence| {
        let matcher = FindingMatcher::new(builder, make_tracked_locations(1, "a", 20, intact));
        matcher.find_reversed_fix(builder, &occurrence).is_some()
    };
    let builder = build_fixed_finding("retry twice");
    let outside_fix = make_reversal(20).with_anchor(|anchor| anchor.from_fix = false);
    assert!(is_reversal(&builder, false, make_reversal(20)));
    assert!(!is_reversal(&builder, true, make_reversal(20)));
    assert!(!is_reversal(&builder, false, make_reversal(90)));
    assert!(!is_reversal(&builder, false, outside_fix));
    assert!(!is_reversal(&builder.waive(1), false, make_reversal(20)));
    assert!(!is_reversal(&build_fixed_finding("twice"), false, make_reversal(20)));
}

#[test]
fn reversal_escalates_the_fixed_finding_only_if_blocking() {
    let builder = build_fixed_finding("retry twice");
    let reply_with = |occurrence| {
        let result = ReviewResult {
            locations: make_tracked_locations(1, "a", 20, false),
            ..make_review_result("", [occurrence])
        };
        builder.clone().add_review(&builder.next_review_request(), result)
    };
    reply_with(make_reversal(20)).assert_findings("F1 escalated 2");
    reply_with(make_reversal(20).with_severity(Severity::Nit)).assert_findings("F1 fixed 1");
}

#[test]
fn similarity_counts_distinct_stems_and_whole_numbers() {
    let cases = [
        (["cache leaks", "cache leaks"], "", "", 1.0),
        (["cache leaks", "cache stalls"], "", "", 0.0),
        (["cache, cache leaks.", "leaks cache"], "", "", 1.0),
        (["cache, leaks", "cache, stalls"], "", "", 0.0),
        (["eviction stalls", "evicting stalls"], "", "", 1.0),
        (["port 1000001", "port 1000002"], "", "", 0.0),
        (["limit 30", "limit 30"], "", "30", 1.0),
        (["limit thirty", "limit thirty"], "", "thirty", 0.0),
        (["reads", "writes"], "Someone must look at it soon.", "", 0.0),
        (["ab語cd", "ab 語 cd"], "", "", 1.0),
    ];
    for (titles, detail, quote, expected) in cases {
        let [first, second] = titles.map(|title| TokenizedFinding::new(title, detail, quote));
        assert!((first.measure_similarity(&second) - expected).abs() < 1e-9, "{titles:?}");
    }
}

#[test]
fn titles_that_differ_only_by_substituted_words_are_lookalikes() {
    let are_lookalikes = |first, second| {
        TokenizedFinding::new(first, "", "")
            .is_template_variant_of(&TokenizedFinding::new(second, "", ""))
    };
    assert!(are_lookalikes("no timeout on reads", "no timeout on writes"));
    assert!(are_lookalikes("one two three four five", "one two three six seven"));
    assert!(!are_lookalikes("no timeout on reads", "no timeout on slow reads"));
    assert!(!are_lookalikes("no timeout on reads", "a write can wait for ever"));
}

#[test]
fn replaced_line_maps_to_the_whole_replacement_range() {
    let edits = Haystack::new("a\nx\ny\nz\nd\n".into()).diff_from("a\nb\nc\nd\n");
    let ranges = [1, 2, 3, 4].map(|line| anchor::map_line_range(&edits, &(line..=line)));
    assert_eq!(ranges, [1..=1, 2..=4, 2..=4, 5..=5]);
}

#[test]
fn quote_search_ignores_invisible_characters_and_line_breaks() {
    let haystack = Haystack::new("a\nx\ny\nz\nd\n".into());
    assert_eq!(haystack.find_nearest("x\u{2060}y", None), Some(2..=3));
}
