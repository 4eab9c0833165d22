//! Loops that do not converge, and the diagnosis shown to the user.

use crate::support::*;

#[test]
fn repeated_fix_failure_starts_new_conversation_then_stops_with_diagnosis() {
    let env = TestEnv::with_spec();
    env.set_agent_config("warm = true");
    env.script([reply_with_finding("A")]).script(vec![respond("fixed", "F1"); 3]);
    let output = env.run_json("converge spec.md").assert_exit_code(3);
    let [first, second, third] = [2, 3, 4].map(|call| env.read_call(call)[2].clone());
    assert!(first == second && second != third);
    assert!(
        !env.read_prompt(3).contains("Change your approach")
            && env.read_prompt(4).contains("Change your approach")
            && env.read_prompt(4).contains("NOTE on F1")
    );
    assert_eq!(output.json["diagnosis"]["cases"][0]["tried"].as_array().unwrap().len(), 3);
}

#[test]
fn repeated_check_failure_prompts_for_new_approach() {
    let env = TestEnv::with_spec();
    env.set_user_config("spec_checks = ['echo Failed in process $$; false']");
    env.script(vec![fix_spec("F1"); 2])
        .run_text("converge spec.md")
        .assert_exit_code(3)
        .assert_output_contains("Failed in process");
    assert!(
        !env.read_prompt(1).contains("Change your approach")
            && env.read_prompt(2).contains("Change your approach")
    );
}

#[test]
fn diagnosis_after_escalation_lists_attempts_arguments_and_decision() {
    let env = TestEnv::with_spec();
    let dispute = shell(
        r#"echo '{"responses": [{"id": "F1", "action": "disputed", "note": "See line 3."}]}'"#,
    );
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_not_fixed("F1"),
        dispute,
        reply_not_fixed("F1"),
    ]);
    let output = env.run_text("converge spec.md").assert_exit_code(3);
    output
        .assert_output_contains("Attempt      in ")
        .assert_output_contains("Failure      DETAIL of A")
        .assert_output_contains("Implementer  See line 3.")
        .assert_output_contains("Decision     For each finding");
}

#[test]
fn regression_streak_is_reported_and_stops_loop_by_round_eight() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]);
    for round in 1..=8 {
        let regression =
            make_finding(&format!("Defect {round}")).with("quote", format!("Fix {}.", 2 * round));
        env.script([
            fix_spec(&format!("F{round}")),
            reply_fixed(&format!("F{round}")).with_findings([regression]),
        ]);
    }
    let output = env
        .run_json("converge spec.md")
        .assert_exit_code(3)
        .assert_output_contains("Fixes introduced new findings");
    assert_eq!(output.json["bred"], serde_json::json!([0, 1, 1, 1, 1, 1, 1, 1]));
    assert!(
        !env.read_prompt(6).contains("are causing findings")
            && env.read_prompt(8).contains("are causing findings")
    );
    env.run_text("status").assert_output_contains("Regressions").assert_output_contains("bytes, +");
    env.run_json("converge spec.md --goal Other").assert_exit_code(3);
    assert_eq!(env.call_count(), 15);
}

#[test]
fn converge_with_two_new_findings_per_round_stops_at_call_limit_and_resumes_to_pass() {
    let env = TestEnv::with_spec();
    let mut open_ids = String::new();
    for round in 1..=25 {
        let ids = [2 * round - 1, 2 * round];
        env.script([reply_fixed(&open_ids)
            .with_findings(ids.map(|id| make_finding(&format!("Defect {id}"))))]);
        open_ids = format!("F{} F{}", ids[0], ids[1]);
        env.script([fix_spec(&open_ids)]);
    }
    env.script([reply_fixed(&open_ids), reply_no_findings()]);
    env.run_text("converge spec.md --max-calls 21")
        .assert_exit_code(4)
        .assert_output_contains("F22");
    assert_eq!(env.run_json("converge spec.md").assert_passed().json["calls"], 52);
}
