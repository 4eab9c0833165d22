//! The implementer's questions, the user's answers, and the design decisions that fixes make.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

const LONG_OPTION_END: &str = "END-OF-OPTION";

fn ask_about_limit() -> ScriptedReply {
    let mut question = respond("needs_human", "F1");
    question.reply["responses"][0] = json!({
        "id": "F1", "action": "needs_human", "note": "Which rate limit applies?",
        "options": ["Ten a minute", format!("Ninety an hour. {}{LONG_OPTION_END}", "Why. ".repeat(200))],
        "recommendation": "Option 2, since bursts are common",
    });
    question
}

fn fix_with_decision() -> ScriptedReply {
    let mut fix = fix_spec("F1");
    fix.reply["responses"][0]["decision"] = "Retries wait 30 seconds".into();
    fix
}

fn create_open_question() -> TestEnv {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("No limit"), ask_about_limit()]);
    env.run_json("converge spec.md").assert_exit_code(3);
    env
}

fn script_fix_and_pass(env: &TestEnv) {
    env.script([fix_spec("F1"), reply_fixed("F1"), reply_no_findings()]);
}

#[test]
fn status_with_open_question_shows_it_whole_with_the_answer_command() {
    let env = create_open_question();
    env.run_text("status spec.md")
        .assert_output_contains("Which rate limit applies?")
        .assert_output_contains(LONG_OPTION_END)
        .assert_output_contains("since bursts are common")
        .assert_output_contains("resolve F1 answer spec.md --reason");
}

#[test]
fn answer_reaches_every_later_prompt_with_its_question() {
    let env = create_open_question();
    env.run_json("resolve F1 answer spec.md --reason 'Take the second.'")
        .assert_findings("F1 open 1");
    script_fix_and_pass(&env);
    env.run_json("converge spec.md").assert_passed();
    for prompt in [3, 4, 5].map(|call| env.read_prompt(call)) {
        let (_, answers) = prompt.split_once("## The user's answers").unwrap();
        assert!(answers.contains("Option 2: Ninety an hour"), "{prompt}");
        assert!(answers.contains("The user answered: Take the second."), "{prompt}");
    }
}

#[test]
fn answer_without_a_question_is_refused() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("No limit")]).run_json("certify spec.md");
    env.run_json("resolve F1 answer --reason x")
        .assert_exit_code(2)
        .assert_output_contains("uphold");
}

#[test]
fn resolve_interactively_with_option_number_records_the_option() {
    let env = create_open_question();
    env.run_with_stdin("resolve spec.md", "a\n7\n1\n").assert_findings("F1 open 1");
    env.run_text("show F1").assert_output_contains("answered");
    script_fix_and_pass(&env);
    env.run_json("converge spec.md").assert_passed();
    assert!(env.read_prompt(5).contains("The user answered: Option 1: Ten a minute"));
}

#[test]
fn converge_on_a_terminal_asks_and_continues() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("No limit"), ask_about_limit()]);
    script_fix_and_pass(&env);

    let terminal = rustix_openpty::openpty(None, None).unwrap();
    let open_terminal = || Stdio::from(terminal.user.try_clone().unwrap());
    let mut command = env.command(env!("CARGO_BIN_EXE_review"), "converge spec.md");
    command.stdin(open_terminal()).stdout(open_terminal()).stderr(open_terminal());
    let mut controller = std::fs::File::from(terminal.controller);
    controller.write_all(b"1\n").unwrap();
    std::thread::spawn(move || std::io::copy(&mut controller, &mut std::io::sink()));
    assert_eq!(command.status().unwrap().code(), Some(0));
    assert!(env.read_prompt(3).contains("The user answered: Option 1: Ten a minute"));
}

#[test]
fn decision_of_a_fix_is_in_the_verdict_and_report_and_hidden_from_the_certifier() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_with_decision(),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    let output = env.run_json("converge spec.md").assert_passed();
    let expected = json!([{ "id": "F1", "decision": "Retries wait 30 seconds" }]);
    assert_eq!(output.json["pass"]["decisions"], expected);
    env.run_text("status").assert_output_contains("F1: Retries wait 30 seconds");
    env.run_text("report -o ../report.md").assert_exit_code(0);
    assert!(env.read("../report.md").contains("Retries wait 30 seconds"));
    assert!(!env.read_prompt(4).contains("30 seconds"));
}

#[test]
fn answer_to_a_decision_revokes_the_pass_and_replaces_the_decision() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_with_decision(),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    env.run_json("resolve F1 answer --reason 'Wait 5 seconds.'").assert_exit_code(0);
    env.run_json("verify spec.md").assert_exit_code(1);
    script_fix_and_pass(&env);
    assert_eq!(env.run_json("converge spec.md").assert_passed().json["decisions"], json!([]));
    assert!(env.read_prompt(7).contains("The implementer chose: Retries wait 30 seconds"));
}
