//! Limits, timeouts, signals and agent failures: each stops the run without a pass.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Starts a tool in a process group of its own, as agents do, and then hangs.
const HANGING_SCRIPT: &str =
    "echo Thinking; bash -mc 'sleep 600 & echo $! >$TURNS/tool'; sleep 600";
const ENDLESS_OUTPUT_SCRIPT: &str = "while true; do echo . >&2; sleep 0.1; done";

fn create_env_with_bash() -> TestEnv {
    let env = TestEnv::with_spec();
    env.install_program("bash");
    env
}

#[test]
fn run_at_limit_pauses_and_resumes_without_repeating_a_call() {
    for (limit, run_count) in [("--max-calls 1", 4), ("--max-rounds 1", 2)] {
        let env = TestEnv::with_spec();
        let command = format!("converge spec.md {limit}");
        env.script(script_one_fix());
        for _ in 1..run_count {
            env.run_json(&command)
                .assert_exit_code(4)
                .assert_state("paused")
                .assert_output_contains(limit.split(' ').next().unwrap());
            env.run_json("status").assert_exit_code(0).assert_state("paused");
        }
        env.run_json(&command).assert_passed().assert_curve(&[1, 0]);
        assert_eq!(env.call_count(), 4);
    }
}

#[test]
fn idle_timeout_kills_agent_and_its_descendants() {
    let env = create_env_with_bash();
    env.set_user_config("limits.idle = '1s'");
    env.script([shell(HANGING_SCRIPT)])
        .run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("timed out");
    assert!(!is_running(&env.wait_for_marker_file("tool")));
}

#[test]
fn max_time_kills_agent_with_continuous_output() {
    let env = TestEnv::with_spec();
    env.script([shell(ENDLESS_OUTPUT_SCRIPT)])
        .run_json("converge spec.md --max-time 1s")
        .assert_exit_code(4)
        .assert_output_contains("time limit");
}

#[test]
fn max_time_kills_check_with_continuous_output() {
    let env = TestEnv::with_spec();
    env.run_json(&format!("converge spec.md --max-time 1s --check '{ENDLESS_OUTPUT_SCRIPT}'"))
        .assert_exit_code(4);
}

#[test]
fn daemon_that_outlives_agent_is_killed_without_blocking_run() {
    let env = create_env_with_bash();
    env.script([reply_no_findings().with_commands("bash -mc 'sleep 600 & echo $! >$TURNS/tool'")])
        .run_json("converge spec.md")
        .assert_passed();
    assert!(!is_running(&env.wait_for_marker_file("tool")));
}

#[test]
fn agent_over_output_limit_is_killed() {
    let env = TestEnv::with_spec();
    env.script([shell("yes")])
        .run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("more than 16 MiB");
}

#[test]
fn run_after_signal_resumes_and_leaves_no_process_running() {
    for (signal, expected_code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let env = create_env_with_bash();
        let child = env
            .script([reply_with_finding("A"), fix_spec("F1"), shell(HANGING_SCRIPT)])
            .spawn("converge spec.md --json");
        let tool_pid = env.wait_for_marker_file("tool");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(CommandOutput::wait_for(child).code, expected_code);
        assert_eq!(is_running(&tool_pid), signal == Signal::KILL);
        assert_eq!(env.read("spec.md"), SPEC);
        env.script([reply_fixed("F1"), reply_no_findings()])
            .run_json("converge spec.md")
            .assert_passed()
            .assert_findings("F1 fixed 1");
        assert!(!is_running(&tool_pid));
        assert_eq!(env.call_count(), 5);
    }
}

#[test]
fn reviewer_failure_counts_no_visit_and_starts_no_fix() {
    let env = TestEnv::with_spec();
    let failure = shell("echo 'Quota exceeded' >&2; exit 1");
    env.script([reply_with_finding("A"), fix_spec("F1")]).script(vec![failure; 3]);
    for _ in 0..3 {
        env.run_json("converge spec.md")
            .assert_exit_code(5)
            .assert_output_contains("Quota exceeded")
            .assert_findings("F1 claimed 1");
    }
    assert_eq!(env.call_count(), 5);
}
