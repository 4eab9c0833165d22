//! Minor findings, which join a fix attempt and never block.

use serde_json::Value;

use crate::support::*;

fn make_code_finding(title: &str, severity: &str) -> Value {
    make_finding(title)
        .with("path", "price.py")
        .with("quote", "def total")
        .with("severity", severity)
}

/// Raises the major F1, the minor F2 and the nit F3.
fn reply_with_three_severities() -> ScriptedReply {
    reply_with_code_finding("Division by zero").with_findings([
        make_code_finding("Unclear error text", "minor"),
        make_code_finding("Poor name", "nit"),
    ])
}

fn converge_with_minor(fix: ScriptedReply, rulings: ScriptedReply) -> (TestEnv, CommandOutput) {
    let env = TestEnv::with_change();
    env.script([reply_with_three_severities(), fix, rulings, reply_no_findings()]);
    let output = env.run_json("converge").assert_passed();
    assert_eq!(env.call_count(), 4);
    (env, output)
}

#[test]
fn minor_fixed_in_first_attempt_is_verified_at_no_extra_call() {
    let (env, output) = converge_with_minor(fix_files("price.py", "F1 F2"), reply_fixed("F1 F2"));
    output.assert_findings("F1 fixed 1, F2 fixed 1, F3 noted 1").assert_curve(&[1, 0]);
    assert!(env.read_prompt(2).contains("Unclear error text"));
    assert!(!env.read_prompt(2).contains("Poor name"));
    assert!(env.read_prompt(3).contains("Rule on each of F1, F2."));
}

#[test]
fn minor_that_is_declined_ignored_or_not_fixed_never_blocks() {
    let fix = || fix_files("price.py", "F1");
    let cases = [
        (fix().with_response("declined", "F2"), reply_fixed("F1")),
        (fix().with_response("needs_human", "F2"), reply_fixed("F1")),
        (fix(), reply_fixed("F1")),
        (fix().with_response("fixed", "F2"), reply_fixed("F1").with_ruling("not_fixed", "F2")),
        (fix().with_response("fixed", "F2"), reply_fixed("F1")),
    ];
    for (fix, rulings) in cases {
        converge_with_minor(fix, rulings).1.assert_findings("F1 fixed 1, F2 noted 1, F3 noted 1");
    }
}

#[test]
fn minor_after_one_attempt_is_not_offered_again() {
    let env = TestEnv::with_change();
    let fix = || fix_files("price.py", "F1");
    env.script([reply_with_three_severities(), fix(), reply_not_fixed("F1"), fix()]);
    env.run_json("converge --max-calls 4").assert_exit_code(4);
    assert!(!env.read_prompt(4).contains("Unclear error text"));
}

#[test]
fn minor_alone_starts_no_fix_attempt() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings().with_findings([make_code_finding("Unclear text", "minor")])]);
    env.run_json("converge").assert_passed();
    assert_eq!(env.call_count(), 1);
}

#[test]
fn minor_whose_fix_is_lost_does_not_block() {
    let (env, _) = converge_with_minor(fix_files("price.py", "F1 F2"), reply_fixed("F1 F2"));
    env.git("reset -q --hard HEAD~1");
    env.commit("price.py", "def total(items):\n    return 0\n");
    env.script([reply_fixed("F1").with_ruling("not_fixed", "F2"), reply_no_findings()]);
    env.run_json("certify").assert_passed().assert_findings("F1 fixed 1, F2 noted 1, F3 noted 1");
}

#[test]
fn minor_fixed_beside_an_open_question_causes_no_review() {
    let env = TestEnv::with_change();
    let fix = fix_files("price.py", "F2").with_response("needs_human", "F1");
    env.script([reply_with_three_severities(), fix]).run_json("converge").assert_exit_code(3);
    assert_eq!(env.call_count(), 2);
}

#[test]
fn minor_outside_the_budget_is_not_offered() {
    let env = TestEnv::with_change();
    let minor = make_finding("Stale text").with("severity", "minor");
    env.script([reply_with_code_finding("A").with_findings([minor]), fix_files("price.py", "F1")]);
    env.run_json("converge --allow price.py --max-calls 2").assert_exit_code(4);
    assert!(!env.read_prompt(2).contains("Stale text"));
}
