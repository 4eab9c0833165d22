//! A run as seen while it runs: progress, transcripts, `status` and `--wait`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::backends::APIS;
use crate::support::mock::text_response;
use crate::support::*;

/// Blocks an agent until the test calls [`release_agent`].
const WAIT_FOR_RELEASE: &str =
    "echo yes >\"$TURNS/waiting\"; until [ -e \"$TURNS/released\" ]; do sleep 0.05; done";

fn release_agent(env: &TestEnv) {
    env.write("../turns/released", "");
}

/// Installs a stand-in for Claude Code, which runs `script` for each call.
fn install_fake_claude(env: &TestEnv, script: &str) {
    let login = r#"{"loggedIn":true,"authMethod":"claude.ai"}"#;
    let preamble =
        format!("case \"$1\" in auth) echo '{login}'; exit;; --version) echo 9; exit;; esac");
    env.write("../bin/claude", format!("#!/bin/sh\n{preamble}\ncat >/dev/null\n{script}\n"));
    fs::set_permissions(env.root.join("bin/claude"), fs::Permissions::from_mode(0o755)).unwrap();
}

fn format_echo(event: &Value) -> String {
    format!("cat <<END\n{event}\nEND\n")
}

fn format_clean_result() -> String {
    format_echo(&json!({
        "type": "result", "subtype": "success", "is_error": false, "stop_reason": "end_turn",
        "result": reply_no_findings().reply.to_string(), "structured_output": reply_no_findings().reply,
    }))
}

/// Reports a usage limit that resets at `resets_at`, unless `$TURNS/limited` exists.
fn install_limited_claude(env: &TestEnv, resets_at: i64) {
    let info = json!({ "status": "rejected", "resetsAt": resets_at });
    let limit = format_echo(&json!({ "type": "rate_limit_event", "rate_limit_info": info }));
    let error = format_echo(&json!({ "type": "result", "is_error": true, "result": "Limit hit" }));
    let guard = "if [ ! -e \"$TURNS/limited\" ]; then touch \"$TURNS/limited\"";
    install_fake_claude(
        env,
        &format!("{guard}\n{limit}{error}exit 1; fi\n{}", format_clean_result()),
    );
}

#[test]
fn status_during_certification_shows_the_call_and_is_not_converged() {
    let env = TestEnv::with_spec();
    let certification = reply_no_findings().with_commands(WAIT_FOR_RELEASE);
    env.script([reply_with_finding("A"), fix_spec("F1"), reply_fixed("F1"), certification]);
    let run = env.spawn("converge spec.md --json");
    env.wait_for_marker_file("waiting");
    let (status, text) = (env.run_json("status").json, env.run_text("status"));
    release_agent(&env);
    let call = &status["running"]["calls"][0];
    assert_eq!((&call["agent"], &call["role"]), (&"critic".into(), &"certify".into()));
    assert_eq!(status["trend"]["kind"], "converging");
    text.assert_output_contains("critic is certifying")
        .assert_output_contains("Next: review status");
    let result = CommandOutput::wait_for(run).assert_passed().json;
    assert_eq!((&result["running"], &result["trend"]["kind"]), (&Value::Null, &"converged".into()));
}

#[test]
fn status_after_killed_run_shows_nothing_running() {
    let env = TestEnv::with_spec();
    let mut run =
        env.script([reply_no_findings().with_commands(WAIT_FOR_RELEASE)]).spawn("certify spec.md");
    env.wait_for_marker_file("waiting");
    run.kill().unwrap();
    release_agent(&env);
    run.wait().unwrap();
    assert_eq!(env.run_json("status").json["running"], Value::Null);
}

#[test]
fn transcript_during_call_has_the_partial_reply_without_its_last_word() {
    let env = TestEnv::with_spec();
    let reply = reply_no_findings()
        .with_commands(&format!("printf 'Reading the spec sk-ant-'; {WAIT_FOR_RELEASE}; echo"));
    let run = env.script([reply]).spawn("certify spec.md --json");
    let path = ".git/review/spec.yaml.d/001-review.reply.txt";
    wait_until("the partial reply", || env.exists(path) && !env.read(path).is_empty());
    let partial_reply = env.read(path);
    release_agent(&env);
    assert_eq!(partial_reply, "Reading the spec ");
    CommandOutput::wait_for(run).assert_passed();
}

#[test]
fn progress_during_cli_tool_call_names_the_file_in_status_and_transcript() {
    let env = TestEnv::with_spec();
    let block =
        json!({ "type": "tool_use", "name": "Read", "input": { "file_path": "$PWD/spec.md" } });
    let event = format_echo(&json!({ "type": "assistant", "message": { "content": [block] } }));
    install_fake_claude(&env, &format!("{event}{WAIT_FOR_RELEASE}\n{}", format_clean_result()));
    let run = env.spawn("certify spec.md --reviewer claude --json");
    wait_until("the tool call", || {
        env.run_json("status spec.md").json["running"]["calls"][0]["tool"].is_string()
    });
    let log = env.read(".git/review/spec.yaml.d/001-review.tools.log");
    release_agent(&env);
    assert_eq!(log, "Read spec.md\n");
    CommandOutput::wait_for(run).assert_passed().assert_output_contains("claude: Read spec.md");
}

#[test]
fn progress_with_api_tool_call_names_the_file() {
    for backend in APIS {
        let mut env = TestEnv::with_spec();
        let script = [backend.read_tool_call("other.txt"), text_response(reply_no_findings())];
        let _mock = env.connect_mock(&[backend], script);
        env.run_json(&backend.certify_command())
            .assert_passed()
            .assert_output_contains(": read other.txt");
    }
}

#[test]
fn usage_limit_without_wait_pauses() {
    let env = TestEnv::with_spec();
    install_limited_claude(&env, 0);
    env.run_json("certify spec.md --reviewer claude").assert_exit_code(4);
}

#[test]
fn usage_limit_with_wait_retries_until_pass() {
    let env = TestEnv::with_spec();
    install_limited_claude(&env, 0);
    let output = env.run_json("certify spec.md --reviewer claude --wait").assert_passed();
    assert_eq!(output.assert_output_contains("Waiting").json["calls"], 2);
}

#[test]
fn wait_for_distant_reset_is_shown_in_status_and_ends_on_signal() {
    let env = TestEnv::with_spec();
    install_limited_claude(&env, jiff::Timestamp::now().as_second() + 5 * 3600);
    let run = env.spawn("certify spec.md --reviewer claude --wait --json");
    wait_until("the wait", || env.run_json("status spec.md").json["running"]["step"].is_string());
    let pid = rustix::process::Pid::from_child(&run);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    CommandOutput::wait_for(run).assert_exit_code(130).assert_output_contains("Waiting  4h 5");
}

#[test]
fn command_agent_usage_limit_with_wait_retries_until_pass() {
    let env = TestEnv::with_spec();
    env.script([shell("echo 'You hit your usage limit' >&2; exit 1"), reply_no_findings()]);
    env.run_json("certify spec.md --wait").assert_passed().assert_output_contains("Waiting");
}
