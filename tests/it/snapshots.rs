//! Whole screens, JSON documents and prompts. `INSTA_UPDATE=always cargo test` rewrites them.

use itertools::Itertools;
use serde_json::json;

use crate::support::forge::ForgeKind;
use crate::support::remote::ForgeFixture;
use crate::support::*;

/// What differs from run to run, each with its placeholder.
const FILTERS: [(&str, &str); 9] = [
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?Z)?", "[time]"),
    (r"\d{4}-\d\d-\d\d", "[date]"),
    (r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b", "[uuid]"),
    (r"\b([0-9a-f]{64}|[0-9a-f]{40})\b", "[hash]"),
    (r"\b[0-9a-f]{10}\b", "[commitid]"),
    (r"\b[0-9a-f]{7}\.\.[0-9a-f]{7}\b", "[blobs]"),
    (r"\b\d+\.\ds\b", "0.0s"),
    (r#"(seconds[a-z_]*": )[\d.]+"#, "${1}0"),
    (r"127\.0\.0\.1:\d+", "[address]"),
];

fn assert_snapshot(env: &TestEnv, name: &str, text: &str) {
    let text = text.replace(env.root.to_str().unwrap(), "[root]");
    insta::with_settings!({ filters => FILTERS, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Runs each command, and returns what a terminal would show.
fn record_session(env: &TestEnv, commands: &[&str]) -> String {
    let record = |command: &&str| {
        let outcome = env.run_text(command);
        format!(
            "$ review {command}\n{}[exit {}]\n",
            outcome.combined_output(),
            outcome.code.unwrap()
        )
    };
    commands.iter().map(record).join("\n")
}

fn assert_prompts(env: &TestEnv, name: &str, ledger: &str) {
    let prompts = env.read_prompts(ledger).into_iter().zip(1..);
    let text = prompts.map(|(prompt, number)| format!("━━ call {number} ━━\n{prompt}")).join("\n");
    assert_snapshot(env, name, &text);
}

/// A spec with a fixed, a withdrawn and a noted finding.
fn create_spec_review() -> TestEnv {
    let env = TestEnv::with_spec();
    let disputed = make_finding("Batches can be lost").with("quote", "Writes are batched.");
    let nit = make_finding("Say 60 minutes").with("quote", "an hour").with("severity", "nit");
    env.script([
        reply_with_finding("Stale reads").with_findings([disputed, nit]),
        fix_spec("F1").with_response("disputed", "F2"),
        reply_fixed("F1").with_ruling("withdrawn", "F2"),
        reply_no_findings(),
    ]);
    env
}

#[test]
fn help_of_every_command() {
    let env = TestEnv::outside_git();
    let help = env.run_text("--help").stdout;
    let lines = help.lines().filter_map(|line| line.strip_prefix("  "));
    let names = lines
        .filter(|line| line.starts_with(char::is_lowercase))
        .filter_map(|line| line.split(' ').next());
    let commands =
        names.filter(|name| *name != "help").map(|name| format!("{name} -h")).collect_vec();
    let text = record_session(&env, &commands.iter().map(String::as_str).collect_vec());
    assert_snapshot(&env, "help", &format!("{help}\n{text}"));
}

#[test]
fn spec_screens_and_prompts() {
    let env = create_spec_review();
    let commands = [
        "status spec.md",
        "converge spec.md --dry-run",
        "converge spec.md",
        "show F1",
        "show F2",
        "verify",
        "list",
        "plot",
        "plot --format mermaid",
        "report",
        "export",
        "export --format csv",
        "stats",
        "digest",
        "learn",
        "lessons",
        "clean",
    ];
    assert_snapshot(&env, "spec_screens", &record_session(&env, &commands));
    assert_prompts(&env, "spec_prompts", "spec");
}

#[test]
fn spec_json_documents() {
    let env = create_spec_review();
    let commands = [
        "converge spec.md --dry-run",
        "converge spec.md",
        "show F1",
        "list",
        "plot",
        "export",
        "stats",
        "digest",
    ];
    let commands = commands.map(|command| format!("{command} --json"));
    assert_snapshot(
        &env,
        "spec_json",
        &record_session(&env, &commands.each_ref().map(String::as_str)),
    );
}

#[test]
fn reply_schemas() {
    let env = TestEnv::with_spec();
    let copy_schema =
        |turn: ScriptedReply| turn.with_commands("cat $REVIEW_SCHEMA >$TURNS/$REVIEW_ROLE.json");
    env.script(script_one_fix().map(copy_schema)).run_json("converge spec.md").assert_passed();
    let format_schema = |role| {
        let schema: serde_json::Value = env.read(&format!("../turns/{role}.json")).parse().unwrap();
        format!("{schema:#}")
    };
    assert_snapshot(&env, "reply_schemas", &["review", "fix"].map(format_schema).join("\n"));
}

#[test]
fn escalated_change_screens_and_prompts() {
    let env = TestEnv::with_change_on(&[("AGENTS.md", "Prices are integers.\n")]);
    env.set_user_config("checks = ['true']");
    let fix = || fix_files("price.py", "F1");
    env.script([
        reply_with_code_finding("Empty list"),
        fix(),
        reply_not_fixed("F1"),
        fix(),
        reply_not_fixed("F1"),
        reply_no_findings(),
    ]);
    let commands = [
        "converge --goal 'Average the prices'",
        "show F1",
        "verify",
        "resolve F1 waive --reason 'Never empty'",
        "certify",
        "budget --max-files 5 --reason 'More files'",
        "verify --goal Other",
        "doctor --offline writer critic",
    ];
    assert_snapshot(&env, "change_screens", &record_session(&env, &commands));
    assert_prompts(&env, "change_prompts", "feature");
}

#[test]
fn rejected_fix_screens() {
    let env =
        TestEnv::with_change_on(&[("test_price.py", "def test_total():\n    assert total([1])\n")]);
    let fix = || fix_files("price.py", "F1").with_commands("rm test_price.py");
    env.script([
        reply_with_code_finding("Empty list"),
        fix(),
        fix(),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    let commands = ["converge", "allow --reason Obsolete", "converge"];
    assert_snapshot(&env, "rejected_fix_screens", &record_session(&env, &commands));
}

#[test]
fn build_screens_and_prompts() {
    let env = TestEnv::with_spec();
    let step = json!({ "goal": "Write a", "files": ["a"], "check": "test -f a", "after": [] });
    env.script([
        reply_text(&json!({ "steps": [step] }).to_string()),
        reply_build_turn("echo a >a", true),
        reply_no_findings(),
    ]);
    let screen = record_session(&env, &["build spec.md --plan --check 'test -f a'"]);
    assert_snapshot(&env, "build_screens", &screen);
    assert_prompts(&env, "build_prompts", "main");
}

#[test]
fn stop_hook_reply() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("Empty list")]);
    let input = json!({ "session_id": "one", "model": "claude-opus-5-6" }).to_string();
    let reply = env.run_with_stdin("hook claude", &input).json;
    assert_snapshot(&env, "stop_hook", reply["reason"].as_str().unwrap());
}

#[test]
fn pull_request_comments() {
    let hosted = ForgeFixture::new(ForgeKind::GitHub, "");
    hosted.env.script([reply_with_code_finding("Empty list")]);
    hosted.run_job("--publish").assert_exit_code(1);
    let (forge, thread) = (&hosted.forge, hosted.forge.state().threads[0].body.clone());
    assert_snapshot(
        &hosted.env,
        "pull_request",
        &[forge.status(), forge.summary(), thread].join("\n━━\n"),
    );
}

#[test]
fn usage_errors_and_init() {
    let env = TestEnv::with_change();
    let commands = [
        "converge missing.md",
        "converge --base nowhere",
        "converge --reviewer nobody",
        "converge --reviewer writer",
        "converge --allow '['",
        "certify --publish",
        "certify --sign",
        "show F1",
        "status --ledger missing.yaml",
        "build spec.md",
        "approve 1",
        "push",
        "init",
        "init",
        "init --hook pre-push",
        "init --agent claude",
    ];
    assert_snapshot(&env, "usage_errors", &record_session(&env, &commands));
}
