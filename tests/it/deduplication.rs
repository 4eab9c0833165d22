//! Deduplication of findings across rewording and moved lines, and manual merge and split.

use serde_json::Value;

use crate::support::*;

/// The title and detail of three reports of the same defect.
const WORDINGS: [(&str, &str); 3] = [
    (
        "A cache miss has no defined behaviour",
        "On a miss the entry must be fetched from the database, so the caller waits.",
    ),
    (
        "Misses are unspecified",
        "Fetching a missing entry from the database makes the caller wait; a cache miss is not covered.",
    ),
    (
        "What happens on a cold cache?",
        "Nothing says how a miss is served without the caller waiting for the database.",
    ),
];

fn make_reworded_finding(index: usize) -> Value {
    make_finding(WORDINGS[index].0).with("detail", WORDINGS[index].1)
}

fn make_unrelated_finding() -> Value {
    make_finding("No consistency guarantee")
        .with("detail", "A reader that never blocks may see half of a batched update.")
}

fn build_long_spec() -> String {
    format!(
        "{SPEC}{}Reads never block.\n",
        (1..40)
            .map(|rule_number| format!("Rule {rule_number} stands.\n"))
            .collect::<Vec<_>>()
            .concat()
    )
}

#[test]
fn visit_limit_applies_across_rewording_moved_lines_and_certifier() {
    let env = TestEnv::with_spec();
    let rewrite_spec = |line: &str| {
        respond("fixed", "F1").with_commands(&format!("{{ yes Moved. | head -n 20; grep -v ^Reads spec.md; }} >new; mv new spec.md; echo '{line}' >>spec.md"))
    };
    env.commit("spec.md", "# Cache\n\nReads never block.\n");
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0)]),
        rewrite_spec("Reads do not wait."),
        reply_fixed("F1"),
    ]);
    env.script([
        reply_no_findings()
            .with_findings([make_reworded_finding(1).with("quote", "Reads do not wait.")]),
        rewrite_spec("Reads return at once."),
        reply_fixed("F1"),
    ]);
    env.script([reply_no_findings()
        .with_findings([make_reworded_finding(2).with("quote", "Reads return at once.")])]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 3");
}

#[test]
fn finding_after_file_rename_and_reviewer_change_is_deduplicated() {
    let env = TestEnv::with_change();
    env.commit("old.md", build_long_spec());
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0).with("path", "old.md")])
    ])
    .run_json("certify")
    .assert_exit_code(1);
    env.git("mv old.md new.md");
    env.commit("new.md", format!("{}{}", "Preface.\n".repeat(9), build_long_spec()));
    env.script([reply_fixed("F1")
        .with_findings([make_reworded_finding(1).with("path", "new.md").with("line", 13)])]);
    env.run_json("certify --reviewer second").assert_exit_code(1).assert_findings("F1 open 2");
}

#[test]
fn findings_that_match_only_in_wording_or_location_stay_separate() {
    let make_timeout_finding = |operation: &str| {
        make_finding(&format!("No timeout on {operation}"))
            .with("detail", format!("If the server stalls, {operation} wait for ever."))
    };
    let pairs = [
        (make_reworded_finding(0), make_reworded_finding(1).with("line", 45)),
        (make_reworded_finding(0), make_reworded_finding(0).with("line", 45)),
        (make_reworded_finding(0), make_unrelated_finding()),
        (make_timeout_finding("uploads"), make_timeout_finding("downloads")),
        (
            make_timeout_finding("reads"),
            make_timeout_finding("writes").with("quote", "Writes are batched."),
        ),
    ];
    for (first, second) in pairs {
        let env = TestEnv::with_spec();
        env.commit("spec.md", build_long_spec());
        env.script([
            reply_no_findings().with_findings([first]),
            fix_spec("F1"),
            reply_fixed("F1").with_findings([second]),
        ]);
        env.run_json("converge spec.md --max-calls 3")
            .assert_exit_code(4)
            .assert_findings("F1 fixed 1, F2 open 1");
    }
}

#[test]
fn waiver_covers_duplicate_only_with_same_as_and_matching_location() {
    let cases = [
        (make_reworded_finding(1).with("same_as", "F1"), "F1 waived 1"),
        (make_reworded_finding(1), "F1 waived 1, F2 open 1"),
        (make_unrelated_finding().with("line", 45).with("same_as", "F1"), "F1 waived 1, F2 open 1"),
    ];
    for (duplicate, expected) in cases {
        let env = TestEnv::with_spec();
        env.commit("spec.md", build_long_spec());
        env.script([
            reply_no_findings().with_findings([make_reworded_finding(0)]),
            reply_no_findings().with_findings([duplicate]),
        ])
        .run_json("certify spec.md")
        .assert_exit_code(1);
        env.run_json("resolve F1 waive --reason x");
        env.run_json("certify spec.md").assert_findings(expected);
    }
}

#[test]
fn waiver_after_matching_a_duplicate_keeps_its_original_location() {
    let env = TestEnv::with_spec();
    env.commit("spec.md", build_long_spec());
    let make_nearby_finding = |rule_number: usize| {
        make_unrelated_finding()
            .with("quote", format!("Rule {rule_number} stands."))
            .with("same_as", "F1")
    };
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0)]),
        reply_no_findings().with_findings([make_nearby_finding(3), make_nearby_finding(7)]),
    ])
    .run_json("certify spec.md");
    env.run_json("resolve F1 waive --reason x");
    env.run_json("certify spec.md").assert_findings("F1 waived 1, F2 open 1");
}

#[test]
fn split_restores_original_severity_and_location() {
    let env = TestEnv::with_spec();
    let blocker =
        make_unrelated_finding().with("severity", "blocker").with("quote", "Writes are batched.");
    env.script([reply_no_findings().with_findings([make_reworded_finding(0), blocker])])
        .run_json("certify spec.md");
    env.run_json("resolve F2 merge --into F1 --reason x");
    let original = &env.run_json("resolve F1 split --reason x").json["findings"][0];
    assert_eq!((&original["severity"], &original["line"]), (&"major".into(), &4.into()));
    env.run_json("resolve F1 split --reason x").assert_exit_code(2);
}

#[test]
fn same_as_ruling_for_waived_finding_at_other_location_is_ignored() {
    let env = TestEnv::with_spec();
    env.commit("spec.md", build_long_spec());
    env.script([
        reply_no_findings()
            .with_findings([make_reworded_finding(0), make_unrelated_finding().with("line", 45)]),
        reply_not_fixed("F2").same_as("F1"),
    ])
    .run_json("certify spec.md");
    env.run_json("resolve F1 waive --reason x");
    env.run_json("resolve F2 dispute --reason x");
    env.run_json("certify spec.md").assert_exit_code(1).assert_findings("F1 waived 1, F2 open 2");
}

#[test]
fn resolve_merge_then_split_separates_findings_again() {
    let env = TestEnv::with_spec();
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0), make_unrelated_finding()])
    ])
    .run_json("certify spec.md")
    .assert_exit_code(1);
    env.run_json("resolve F2 merge --reason x")
        .assert_exit_code(2)
        .assert_output_contains("--into");
    env.run_json("resolve F2 merge --into F1 --reason 'One cause'")
        .assert_exit_code(0)
        .assert_findings("F1 open 1");
    env.run_text("show F2")
        .assert_output_contains("No consistency")
        .assert_output_contains("One cause")
        .assert_output_contains("occurrence 2");
    env.run_json("resolve F1 split --sighting 1 --reason x").assert_exit_code(2);
    let output = env
        .run_json("resolve F1 split --reason x")
        .assert_exit_code(0)
        .assert_findings("F1 open 1, F3 open 1");
    assert_eq!(output.json["findings"][1]["title"], "No consistency guarantee");
}

#[test]
fn split_of_false_duplicate_restores_visit_count_and_status() {
    let env = TestEnv::with_spec();
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0)]),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings().with_findings([make_unrelated_finding().with("same_as", "F1")]),
    ]);
    env.run_json("converge spec.md --max-calls 4").assert_exit_code(4).assert_findings("F1 open 2");
    env.run_json("resolve F1 split --reason x").assert_findings("F1 fixed 1, F2 open 1");
    env.script([fix_spec("F2"), reply_fixed("F2"), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
}

#[test]
fn finding_that_requests_reverting_a_fix_escalates_without_another_fix() {
    let env = TestEnv::with_spec();
    let fix = respond("fixed", "F1").with_commands(
        "grep -v ^Reads spec.md >new; mv new spec.md; echo 'Reads may wait.' >>spec.md",
    );
    let revert_request = make_finding("Waiting breaks the latency goal")
        .with("quote", "Reads may wait.")
        .with("done_when", "It says again: Reads never block.");
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0)]),
        fix,
        reply_fixed("F1").with_findings([revert_request]),
    ]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 2");
    env.run_text("status")
        .assert_output_contains(WORDINGS[0].1)
        .assert_output_contains("DETAIL of Waiting breaks");
}

fn reply_with_match(mut reply: ScriptedReply, same_as: &str) -> ScriptedReply {
    reply.reply["matches"] = serde_json::json!([{ "number": 1, "same_as": same_as }]);
    reply
}

/// F1 is raised and fixed, and then the certifier reports `finding`.
fn script_certifier_report(env: &TestEnv, finding: Value) {
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0)]),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings().with_findings([finding]),
    ]);
}

#[test]
fn match_by_wording_that_the_next_reviewer_rejects_is_split_at_no_extra_call() {
    let env = TestEnv::with_spec();
    script_certifier_report(&env, make_reworded_finding(1));
    env.script([fix_spec("F1"), reply_with_match(reply_fixed("F1"), "new"), reply_no_findings()]);
    let output = env.run_json("converge spec.md").assert_passed();
    assert_eq!(output.json["findings"][1]["title"], WORDINGS[1].0);
    output.assert_findings("F1 fixed 1, F2 fixed 1");
    assert!(env.read_prompt(6).contains("Filed as a repeat of F1"));
}

#[test]
fn new_finding_that_the_next_reviewer_matches_is_merged_with_its_visits() {
    let env = TestEnv::with_spec();
    script_certifier_report(&env, make_unrelated_finding());
    env.script([fix_spec("F2"), reply_with_match(reply_not_fixed("F2"), "F1")]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 3");
}

#[test]
fn match_with_a_waived_finding_is_ignored() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings().with_findings([make_reworded_finding(0)])])
        .run_json("certify spec.md");
    env.run_json("resolve F1 waive --reason x");
    env.script([
        reply_no_findings().with_findings([make_unrelated_finding()]),
        fix_spec("F2"),
        reply_with_match(reply_not_fixed("F2"), "F1"),
    ]);
    env.run_json("converge spec.md --max-calls 3").assert_findings("F1 waived 1, F2 open 2");
}

#[test]
fn report_declared_new_stays_separate_unless_its_text_repeats() {
    let cases = [(2, "F1 fixed 1, F2 open 1"), (0, "F1 open 2")];
    for (wording, expected) in cases {
        let env = TestEnv::with_spec();
        env.script([
            reply_no_findings().with_findings([make_reworded_finding(0)]),
            fix_spec("F1"),
            reply_fixed("F1")
                .with_findings([make_reworded_finding(wording).with("same_as", "new")]),
        ]);
        env.run_json("converge spec.md --max-calls 3").assert_findings(expected);
    }
}

#[test]
fn waiver_covers_a_repeat_of_the_first_report_after_a_duplicate_elsewhere() {
    let env = TestEnv::with_spec();
    env.commit("spec.md", build_long_spec());
    let elsewhere = make_unrelated_finding().with("quote", "Rule 30 stands.");
    env.script([
        reply_no_findings().with_findings([make_reworded_finding(0), elsewhere]),
        reply_no_findings().with_findings([make_reworded_finding(0)]),
    ]);
    env.run_json("certify spec.md");
    env.run_json("resolve F2 merge --into F1 --reason x");
    env.run_json("resolve F1 waive --reason x");
    env.run_json("certify spec.md").assert_passed().assert_findings("F1 waived 1");
}

#[test]
fn nit_with_wording_like_a_fixed_finding_stays_visible() {
    let env = TestEnv::with_spec();
    script_certifier_report(&env, make_reworded_finding(1).with("severity", "nit"));
    env.run_json("converge spec.md").assert_passed().assert_findings("F1 fixed 1, F2 noted 1");
}
