//! The fallback agent, which replaces an unavailable agent.

use crate::support::backends::Backend::Anthropic;
use crate::support::mock::{MockResponse, Rejection};
use crate::support::*;

#[test]
fn fallback_for_failed_reviewer_uses_no_visit_and_is_recorded_in_pass() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        shell("echo DOWN; exit 1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    let passed = env
        .run_json("converge spec.md --fallback second")
        .assert_passed()
        .assert_findings("F1 fixed 1");
    assert_eq!(passed.json["pass"]["terms"]["replaced"][0]["agent"], "critic");
    assert_eq!([4, 5].map(|call| env.read_call(call)[0].clone()), ["second", "second"]);
    env.run_text("verify")
        .assert_output_contains("second replaced critic")
        .assert_output_contains("DOWN");
    env.run_json("converge spec.md --fallback second").assert_passed();
    env.run_json("verify --reviewer critic").assert_exit_code(1);
    assert_eq!(env.call_count(), 5);
}

#[test]
fn fallback_for_failed_implementer_starts_from_clean_worktree() {
    let env = TestEnv::with_spec();
    env.set_user_config("fallback = 'second'");
    env.script([
        reply_with_finding("A"),
        shell("echo PARTIAL >>spec.md; exit 1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md")
        .assert_passed()
        .assert_output_contains("unfinished edits are saved in commit");
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 3.\n"));
}

#[test]
fn fallback_that_would_review_its_own_fixes_is_refused() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), fix_spec("F1"), shell("exit 1")]);
    env.run_json("converge spec.md --fallback writer")
        .assert_exit_code(5)
        .assert_output_contains("`writer` cannot be used: its model would review its own fixes");
    assert_eq!(env.call_count(), 3);
}

#[test]
fn fallback_for_uninstalled_reviewer_is_used() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()])
        .run_json("certify spec.md --reviewer claude --fallback second")
        .assert_passed()
        .assert_output_contains("not installed");
}

#[test]
fn uninstalled_fallback_is_reported_and_run_passes() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()])
        .run_json("certify spec.md --fallback claude")
        .assert_passed()
        .assert_output_contains("There is no fallback");
}

#[test]
fn uninstalled_reviewer_with_uninstalled_fallback_is_refused() {
    TestEnv::with_spec()
        .run_json("certify spec.md --reviewer codex --fallback claude")
        .assert_exit_code(2)
        .assert_output_contains("`codex` is not installed");
}

#[test]
fn fallback_is_used_after_exhausted_quota_but_not_after_refusal() {
    for (response, expected_exit_code) in
        [(MockResponse::Rejected(Rejection::Quota), 0), (MockResponse::Refusal, 5)]
    {
        let mut env = TestEnv::with_spec();
        let _mock = env.connect_mock(&[Anthropic], [response]);
        env.script([reply_no_findings()])
            .run_json(&format!("{} --fallback second", Anthropic.certify_command()))
            .assert_exit_code(expected_exit_code);
    }
}
