//! Loop termination: curves, minimum call counts, visits and stop conditions.

use itertools::Itertools;

use crate::support::*;

/// Each round verifies every fix, and raises the curve's next count of new findings.
fn script_curve(env: &TestEnv, curve: &[u64]) {
    let (mut last_id, mut open_ids) = (0, String::new());
    for &count in curve {
        let new_ids = last_id + 1..=last_id + count;
        env.script([reply_fixed(&open_ids)
            .with_findings(new_ids.clone().map(|n| make_finding(&format!("Defect {n}"))))]);
        (last_id, open_ids) = (last_id + count, new_ids.map(|n| format!("F{n}")).join(" "));
        env.script([if count > 0 { fix_spec(&open_ids) } else { reply_no_findings() }]);
    }
}

#[test]
fn review_with_clean_subject_makes_one_call() {
    for (env, command) in
        [(TestEnv::with_spec(), "converge spec.md"), (TestEnv::with_change(), "certify")]
    {
        let output =
            env.script([reply_no_findings()]).run_json(command).assert_passed().assert_curve(&[0]);
        assert_eq!(output.json["passed_at"], env.head());
        env.run_json(command).assert_passed();
        assert_eq!(env.call_count(), 1);
    }
}

#[test]
fn converge_with_long_curve_makes_two_calls_per_round() {
    for curve in [&[17, 9, 8, 4, 3, 2, 1, 1, 4, 1, 1, 0][..], &[19, 6, 4, 2, 0]] {
        let env = TestEnv::with_spec();
        script_curve(&env, curve);
        env.run_json("converge spec.md").assert_passed().assert_curve(curve);
        assert_eq!(env.call_count(), 2 * curve.len());
        assert_eq!(env.git("rev-list --count HEAD"), curve.len().to_string());
    }
}

#[test]
fn finding_never_fixed_escalates_after_five_calls() {
    let env = TestEnv::with_spec();
    env.script(script_escalation());
    for _ in 0..2 {
        env.run_json("converge spec.md")
            .assert_exit_code(3)
            .assert_state("needs_human")
            .assert_findings("F1 escalated 3");
    }
    assert_eq!(env.call_count(), 5);
}

#[test]
fn converge_after_escalation_continues_with_other_findings() {
    let env = TestEnv::with_spec();
    let first_review = reply_with_finding("A").with_findings([make_finding("B")]);
    env.script([
        first_review,
        fix_spec("F2").with_response("needs_human", "F1"),
        reply_fixed("F2"),
    ]);
    env.run_json("converge spec.md")
        .assert_exit_code(3)
        .assert_findings("F1 escalated 1, F2 fixed 1");
    assert_eq!(env.call_count(), 3);
    assert!(env.read("spec.md").contains("Fix 2."));
}

#[test]
fn dispute_by_implementer_is_sent_to_reviewer_but_not_certifier() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        respond("disputed", "F1"),
        reply_no_findings().with_ruling("withdrawn", "F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md")
        .assert_passed()
        .assert_curve(&[1, 0])
        .assert_findings("F1 withdrawn 1");
    assert!(env.read_prompt(3).contains("NOTE on F1."));
    assert_eq!(env.read_prompt(4), env.read_prompt(1));
    assert_eq!(env.read_call(4)[1], "certify");
}

#[test]
fn finding_from_certifier_counts_in_same_round() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_with_finding("B"),
        fix_spec("F2"),
        reply_fixed("F2"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed().assert_curve(&[1, 1, 0]);
    assert!(!env.git("log").contains("NOTE"));
}

#[test]
fn occurrence_in_reply_that_rules_fixed_reopens_finding() {
    let env = TestEnv::with_spec();
    let reworded =
        || reply_fixed("F1").with_findings([make_finding("In other words").with("same_as", "F1")]);
    env.script([reply_with_finding("A"), fix_spec("F1"), reworded(), fix_spec("F1"), reworded()]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 3");
    env.run_json("show F1")
        .assert_output_contains("DETAIL of A.")
        .assert_output_contains("DETAIL of In other words.");
}

#[test]
fn finding_repeated_verbatim_by_certifier_escalates() {
    let env = TestEnv::with_spec();
    let cycle = [fix_spec("F1"), reply_fixed("F1"), reply_with_finding("A")];
    env.script([reply_with_finding("A")]).script(cycle.clone()).script(cycle);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 3");
}

#[test]
fn ruling_with_same_as_merges_findings_and_sums_visits() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_with_finding("A, reworded"),
        fix_spec("F2"),
        reply_not_fixed("F2").same_as("F1"),
    ]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 3");
    env.run_json("show F2")
        .assert_output_contains("DETAIL of A.")
        .assert_output_contains("DETAIL of A, reworded.");
}

#[test]
fn ruling_that_withdraws_duplicate_leaves_original_open() {
    let env = TestEnv::with_spec();
    let first_review = reply_with_finding("A").with_findings([make_finding("A again")]);
    let duplicate = reply_not_fixed("F1").with_ruling("withdrawn", "F2").same_as("F1");
    env.script([first_review, fix_spec("F1 F2"), duplicate, respond("needs_human", "F1")]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 2");
}

#[test]
fn claim_without_changes_skips_review_and_escalates_on_third_attempt() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).script(vec![respond("fixed", "F1"); 3]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_findings("F1 escalated 1");
    assert_eq!(env.call_count(), 4);
    assert!(env.read_prompt(3).contains("changed no file"));
}

#[test]
fn converge_with_regression_in_every_fix_stalls_until_continue() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]);
    for n in 1..=7 {
        let regression =
            make_finding(&format!("Regression {n}")).with("quote", format!("Fix {}.", 2 * n));
        env.script([
            fix_spec(&format!("F{n}")),
            reply_fixed(&format!("F{n}")).with_findings([regression]),
        ]);
    }
    for command in ["converge spec.md", "converge spec.md", "certify spec.md"] {
        env.run_json(command)
            .assert_exit_code(3)
            .assert_curve(&[1; 8])
            .assert_output_contains("stalled");
    }
    assert_eq!(env.call_count(), 15);
    env.script([fix_spec("F8"), reply_fixed("F8"), reply_no_findings()])
        .run_json("converge spec.md --continue")
        .assert_passed();
}

#[test]
fn converge_with_new_findings_in_author_lines_does_not_stall() {
    let env = TestEnv::with_spec();
    let curve = [1, 1, 1, 1, 1, 1, 1, 1, 1, 0];
    script_curve(&env, &curve);
    env.run_json("converge spec.md").assert_passed().assert_curve(&curve);
}

#[test]
fn fix_that_restores_earlier_tree_stops_loop() {
    let env = TestEnv::with_spec();
    let undo = respond("fixed", "F2").with_commands("cp \"$REPO/spec.md\" spec.md");
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_fixed("F1").with_findings([make_finding("Undo that")]),
        undo,
    ]);
    for _ in 0..2 {
        env.run_json("converge spec.md")
            .assert_exit_code(3)
            .assert_output_contains("earlier state");
    }
    assert_eq!(env.call_count(), 4);
}

#[test]
fn finding_below_floor_or_preexisting_is_noted_without_new_round() {
    let env = TestEnv::with_change();
    let below_floor =
        ["minor", "nit"].map(|severity| make_finding(severity).with("severity", severity));
    let preexisting = make_finding("Old").with("preexisting", true);
    let output = env
        .script([reply_no_findings().with_findings(below_floor).with_findings([preexisting])])
        .run_json("converge")
        .assert_passed();
    assert_eq!(
        output.assert_findings("F1 noted 1, F2 noted 1, F3 noted 1").json["pass"]["preexisting"][0],
        "F3"
    );
}

#[test]
fn late_minor_finding_blocks_only_on_new_text_or_from_first_certifier() {
    let env = TestEnv::with_spec();
    let minor = |title: &str| make_finding(title).with("severity", "minor");
    let second_review = reply_fixed("F1")
        .with_findings([minor("Late"), minor("On the fix").with("quote", "Fix 2.")]);
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        second_review,
        fix_spec("F3"),
        reply_fixed("F3"),
    ]);
    env.script([
        reply_no_findings().with_findings([minor("First certifier")]),
        fix_spec("F4"),
        reply_fixed("F4"),
    ]);
    let output = env
        .script([reply_no_findings().with_findings([minor("Second certifier")])])
        .run_json("converge spec.md")
        .assert_passed();
    let output =
        output.assert_findings("F1 fixed 1, F2 noted 1, F3 fixed 1, F4 fixed 1, F5 noted 1");
    assert_eq!(output.json["pass"]["late_minors"], serde_json::json!(["F2", "F5"]));
}

#[test]
fn converge_with_warm_agents_sends_only_changes_except_to_certifier() {
    let env = TestEnv::with_spec();
    env.commit("spec.md", format!("The opening line.\n{}{SPEC}", "Filler.\n".repeat(30)));
    env.write("review.toml", format_agent_config("warm = true"));
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_not_fixed("F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    let conversations = (1..=6).map(|call| env.read_call(call)[2].clone()).collect_vec();
    let first_calls = conversations
        .iter()
        .map(|id| conversations.iter().position(|other| other == id).unwrap() + 1);
    assert_eq!(first_calls.collect_vec(), [1, 2, 1, 2, 1, 6]);
    let calls_with_full_text =
        (1..=6).filter(|&call| env.read_prompt(call).contains("The opening line."));
    assert_eq!(calls_with_full_text.collect_vec(), [1, 2, 6]);
    assert!(env.read_prompt(3).contains("+Fix 2."));
}

#[test]
fn finding_with_quote_is_anchored_or_blocks_as_unverified() {
    let env = TestEnv::with_change();
    let finding_at = |title, quote| {
        make_finding(title).with("path", "price.py").with("line", 99).with("quote", quote)
    };
    let unanchored =
        make_finding("Unanchored").with("path", "../../etc/passwd").with("quote", "root");
    env.commit("price.py", "def total(items):\n    return len(items)\n");
    env.script([reply_no_findings().with_findings([
        finding_at("Added", "len(items)"),
        finding_at("Removed", "return sum(items)"),
        unanchored,
    ])]);
    let findings = env
        .run_json("certify")
        .assert_exit_code(1)
        .assert_findings("F1 open 1, F2 open 1, F3 open 1")
        .json["findings"]
        .take();
    assert_eq!([0, 1, 2].map(|index| findings[index]["line"].as_u64()), [Some(2), Some(2), None]);
    assert_eq!([0, 1, 2].map(|index| findings[index]["anchored"] == true), [true, true, false]);
    env.script([respond("needs_human", "F1 F2 F3")]).run_json("converge").assert_exit_code(3);
    assert_eq!(env.read_prompt(2).matches("Unverified").count(), 1);
}
