//! User interventions between runs: `resolve`, manual edits and a changed severity floor.

use crate::support::*;

fn create_escalated_env() -> TestEnv {
    let env = TestEnv::with_spec();
    env.script(script_escalation()).run_json("converge spec.md").assert_exit_code(3);
    env
}

#[test]
fn waiver_is_sent_to_certifier_and_covers_duplicate_finding() {
    for (action, status) in [("waive", "waived"), ("defer", "deferred")] {
        let env = create_escalated_env();
        env.run_json(&format!("resolve F1 {action} --reason 'An hour is fine'"))
            .assert_exit_code(0)
            .assert_state("open");
        env.script([
            reply_no_findings().with_findings([make_finding("Reworded").with("same_as", "F1")])
        ]);
        let output = env
            .run_json("converge spec.md")
            .assert_passed()
            .assert_findings(&format!("F1 {status} 3"));
        assert_eq!(output.json["pass"]["excused"][0]["id"], "F1");
        assert!(
            env.read_prompt(6).contains("An hour is fine") && !env.read_prompt(6).contains("NOTE")
        );
    }
}

#[test]
fn waiver_with_more_severe_occurrence_reopens_finding() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md").assert_exit_code(1);
    env.run_json("resolve F1 waive --reason Fine").assert_exit_code(0);
    env.script(
        [reply_no_findings().with_findings([make_finding("A").with("severity", "blocker")])],
    );
    env.run_json("certify spec.md").assert_exit_code(1).assert_findings("F1 open 2");
}

#[test]
fn uphold_escalated_finding_resets_visits_and_sends_reason_to_implementer() {
    let env = create_escalated_env();
    env.run_json("resolve F1 uphold --reason 'Use a lease'").assert_findings("F1 open 1");
    env.script([
        fix_spec("F1"),
        reply_not_fixed("F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge spec.md")
    .assert_passed();
    assert!(env.read_prompt(6).contains("Use a lease"));
}

#[test]
fn uphold_noted_finding_revokes_pass() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings().with_findings([make_finding("A").with("severity", "nit")])])
        .run_json("certify spec.md")
        .assert_passed();
    env.run_json("resolve F1 uphold --reason 'It matters'").assert_state("open");
    env.run_json("verify spec.md --at HEAD").assert_exit_code(1);
}

#[test]
fn escalated_finding_after_author_edit_gets_one_more_ruling() {
    let env = create_escalated_env();
    env.commit("other.txt", "unrelated\n");
    env.run_json("converge spec.md").assert_exit_code(3);
    env.commit("spec.md", format!("{SPEC}One try.\n"));
    env.script([reply_not_fixed("F1")])
        .run_json("converge spec.md")
        .assert_exit_code(3)
        .assert_findings("F1 escalated 3");
    env.commit("spec.md", format!("{SPEC}Another.\n"));
    env.script([reply_fixed("F1"), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
    assert_eq!(env.call_count(), 8);
}

#[test]
fn author_dispute_or_claim_gets_reviewer_ruling() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.run_json("resolve F1 claim --reason Done")
        .assert_exit_code(2)
        .assert_output_contains("nothing has changed");
    env.run_json("resolve F1 dispute --reason 'It is never empty'")
        .assert_findings("F1 disputed 1");
    env.script([reply_not_fixed("F1")])
        .run_json("certify")
        .assert_exit_code(1)
        .assert_findings("F1 open 2");
    assert!(env.read_prompt(2).contains("It is never empty"));
    env.commit("other.txt", "a guard\n");
    let output = env.run_json("resolve F1 claim --reason 'Guarded elsewhere'");
    assert_eq!(output.json["findings"][0]["fixes"][0]["commit"], env.head());
    env.script([reply_fixed("F1"), reply_no_findings()]).run_json("certify").assert_passed();
}

#[test]
fn noted_finding_after_lowering_floor_blocks() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings().with_findings([make_finding("A").with("severity", "minor")])])
        .run_json("certify")
        .assert_passed();
    env.script([reply_no_findings()])
        .run_json("certify --floor minor")
        .assert_exit_code(1)
        .assert_findings("F1 open 1");
}

#[test]
fn human_only_commands_inside_agent_are_refused() {
    let mut env = create_escalated_env();
    for variable in ["CLAUDECODE", "CODEX_THREAD_ID", "REVIEW_ROLE"] {
        env.variables.push((variable, "1".into()));
        env.run_json("resolve F1 waive --reason x")
            .assert_exit_code(2)
            .assert_output_contains(variable);
        env.run_json("budget --max-files 9 --reason x")
            .assert_exit_code(2)
            .assert_output_contains(variable);
        env.variables.pop();
    }
    env.run_json("status").assert_findings("F1 escalated 3");
}
