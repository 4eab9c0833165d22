//! Signals, suspension and the time limit at every stage of a run.

use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::backends::Backend::Chat;
use crate::support::mock::text_response;
use crate::support::*;

const WAIT_FOR_RELEASE: &str =
    "echo >$TURNS/started; until [ -f $TURNS/release ]; do sleep 0.02; done";
/// A git filter that runs longer than any test.
const SLOW_FILTER: &str = "echo $$ >$TURNS/started; exec sleep 600";

fn send_signal(env: &TestEnv, child: &Child, signal: &str) {
    env.run_shell(&format!("kill -{signal} {}", child.id()));
}

/// `filter_kind` is `smudge` for a slow checkout, or `clean` for a slow status.
fn create_slow_repository(filter_kind: &str) -> TestEnv {
    let env = TestEnv::with_change_on(&[(".gitattributes", "other.txt filter=slow\n")]);
    env.write("other.txt", "edits\n");
    env.git(&format!("config --global filter.slow.{filter_kind} '{SLOW_FILTER}'"));
    env.git("config --global filter.slow.required true");
    env.git(&format!(
        "config --global filter.slow.{} cat",
        if filter_kind == "clean" { "smudge" } else { "clean" }
    ));
    env
}

#[test]
fn run_under_nohup_survives_sighup() {
    let env = TestEnv::with_spec();
    env.install_program("nohup");
    env.script([reply_no_findings().with_commands(WAIT_FOR_RELEASE)]);
    let mut command =
        env.command("nohup", &format!("{} certify spec.md --json", env!("CARGO_BIN_EXE_review")));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    env.wait_for_marker_file("started");
    send_signal(&env, &child, "HUP");
    env.write("../turns/release", "");
    CommandOutput::wait_for(child).assert_passed();
}

#[test]
fn run_suspended_past_its_timeouts_keeps_completed_reply() {
    let env = TestEnv::with_spec();
    env.append_user_config("[limits]\nidle = '3s'\nmax_time = '3s'");
    env.script([reply_no_findings().with_commands(WAIT_FOR_RELEASE), reply_no_findings()]);
    let child = env.spawn("certify spec.md --json");
    env.wait_for_marker_file("started");
    send_signal(&env, &child, "STOP");
    env.write("../turns/release", "");
    std::thread::sleep(Duration::from_secs(4));
    send_signal(&env, &child, "CONT");
    CommandOutput::wait_for(child);
    env.run_json("certify spec.md").assert_passed();
    assert_eq!(env.call_count(), 1);
}

#[test]
fn max_time_interrupts_a_slow_git_command() {
    for filter_kind in ["smudge", "clean"] {
        let env = create_slow_repository(filter_kind);
        env.run_json("certify --uncommitted --max-time 2s")
            .assert_exit_code(4)
            .assert_output_contains("--max-time");
        assert!(!is_running(&env.wait_for_marker_file("started")));
    }
}

#[test]
fn sigterm_interrupts_a_slow_git_command() {
    for filter_kind in ["smudge", "clean"] {
        let env = create_slow_repository(filter_kind);
        let child = env.spawn("certify --uncommitted");
        let filter_pid = env.wait_for_marker_file("started");
        send_signal(&env, &child, "TERM");
        CommandOutput::wait_for(child).assert_exit_code(143);
        wait_until("the filter to exit", || !is_running(&filter_pid));
    }
}

#[test]
fn sigterm_after_loop_completes_terminates_process() {
    let mut env = TestEnv::with_spec();
    env.install_program("mkfifo");
    env.run_shell("mkfifo ../report.sarif");
    let _mock = env.connect_mock(&[Chat], [text_response(reply_no_findings())]);
    // Writing the report blocks, since nothing reads the pipe.
    let child = env.spawn(&format!("{} --sarif ../report.sarif", Chat.certify_command()));
    wait_until("the certificate", || env.exists(".git/review/spec.yaml.d/certificate.json"));
    send_signal(&env, &child, "TERM");
    CommandOutput::wait_for(child).assert_exit_code(143);
}
