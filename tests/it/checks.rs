//! Checks, and the worktree that they run in.

use crate::support::*;

/// Passes on the base, and on the branch only once `price.py` has been fixed.
const NEEDS_FIX: &str = "! grep -q len price.py || grep Fix price.py || { echo BROKEN; false; }";

fn wrap_with_logging(name: &str, check: &str) -> String {
    format!("echo {name} >>$TURNS/log; {check}")
}

fn read_log(env: &TestEnv) -> String {
    env.read("../turns/log").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn check_that_fails_is_sent_to_implementer_before_review() {
    let env = TestEnv::with_change();
    env.set_user_config(&format!("checks = ['{NEEDS_FIX}']"));
    env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
    assert_eq!(env.call_count(), 0);
    env.script([fix_files("price.py", "F1"), reply_no_findings()])
        .run_json("converge")
        .assert_passed()
        .assert_curve(&[1, 0])
        .assert_findings("F1 fixed 1");
    assert!(env.read_prompt(1).contains("BROKEN"));
}

#[test]
fn check_that_keeps_failing_escalates_until_it_succeeds() {
    let env = TestEnv::with_change();
    env.set_user_config(&format!("checks = ['{NEEDS_FIX}']"));
    env.script(vec![fix_files("other.txt", "F1"); 2])
        .run_json("converge")
        .assert_exit_code(3)
        .assert_findings("F1 escalated 3");
    for action in ["waive", "defer", "dispute"] {
        env.run_json(&format!("resolve F1 {action} --reason x"))
            .assert_exit_code(2)
            .assert_output_contains("only the check");
    }
    env.set_user_config("");
    env.run_json("certify").assert_exit_code(3);
    env.commit("price.py", format!("{CHANGED_CODE}Fix\n"));
    env.script([reply_no_findings()])
        .run_json("certify")
        .assert_passed()
        .assert_findings("F1 fixed 3");
}

#[test]
fn check_with_missing_program_is_input_error() {
    let env = TestEnv::with_change();
    env.run_json("converge spec.md --check no-such-linter")
        .assert_exit_code(2)
        .assert_output_contains("cannot be run");
    assert_eq!(env.call_count(), 0);
}

#[test]
fn check_that_also_fails_on_base_is_input_error() {
    let env = TestEnv::with_change();
    env.run_json("converge --check 'echo THE LOG; test -f $TURNS/fixed'")
        .assert_exit_code(2)
        .assert_output_contains("on the base too")
        .assert_output_contains("THE LOG");
    assert_eq!(env.call_count(), 0);
    env.write("../turns/fixed", "");
    env.script([reply_no_findings()])
        .run_json("converge --check 'echo THE LOG; test -f $TURNS/fixed'")
        .assert_passed();
}

#[test]
fn check_that_is_flaky_is_retried_once_and_cached_by_tree() {
    let env = TestEnv::with_change();
    let flaky = wrap_with_logging("check", "test -f $TURNS/once || { touch $TURNS/once; false; }");
    env.set_user_config(&format!("checks = ['{flaky}']"));
    env.script([reply_no_findings(), reply_no_findings()])
        .run_json("certify")
        .assert_passed()
        .assert_findings("");
    env.git("commit -q --allow-empty -m Empty");
    env.run_json("certify").assert_passed();
    assert_eq!(read_log(&env), "check check");
}

#[test]
fn certify_with_continue_reruns_failed_check() {
    let env = TestEnv::with_spec();
    env.set_user_config("spec_checks = ['test -f $TURNS/fixed']");
    env.run_json("certify spec.md").assert_exit_code(1);
    env.write("../turns/fixed", "");
    env.run_json("certify spec.md").assert_exit_code(1);
    env.script([reply_no_findings()]).run_json("certify spec.md --continue").assert_passed();
}

#[test]
fn final_checks_in_loop_run_only_before_pass() {
    let env = TestEnv::with_change();
    let [quick, slow] =
        [wrap_with_logging("quick", "true"), wrap_with_logging("slow", "grep -q Done price.py")];
    env.set_user_config(&format!("checks = ['{quick}']\nfinal_checks = ['{slow}']"));
    env.script([reply_with_code_finding("A"), fix_files("price.py", "F1"), reply_fixed("F1")]);
    env.script([respond("fixed", "F2").with_commands("echo Done >>price.py"), reply_no_findings()]);
    env.run_json("converge").assert_passed().assert_curve(&[1, 1, 0]);
    assert_eq!(read_log(&env), "quick quick slow slow quick slow");
}

#[test]
fn setup_with_unchanged_inputs_is_reused_and_leaks_no_files() {
    let env = TestEnv::with_change();
    env.write(".env", "SECRET\n");
    let setup = wrap_with_logging(
        "setup",
        "mkdir -p node_modules; echo lib >node_modules/lib; echo x >a.lock",
    );
    env.set_user_config(&format!("setup = '{setup}'\ncopy = ['.env']\nchecks = ['cat node_modules/lib .env && echo x >>price.py && echo x >report']"));
    env.script([
        reply_with_code_finding("A").with_commands("test ! -f .env || exit 1"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge").assert_passed();
    assert_eq!(
        (env.read("price.py"), env.git("diff --name-only main").as_str()),
        (format!("{CHANGED_CODE}Fix 2.\n"), "price.py")
    );
    env.commit("other.txt", "changed\n");
    env.script([reply_no_findings(), reply_no_findings()]).run_json("certify").assert_passed();
    assert_eq!(read_log(&env), "setup");
    env.commit("package.json", "{}\n");
    env.run_json("certify").assert_passed();
    assert_eq!(read_log(&env), "setup setup");
}

#[test]
fn check_with_ignored_files_written_by_agent_still_fails() {
    for write_command in ["echo pass >.env", "echo pass >ignored/new", "echo pass >ignored/lib"] {
        let env = TestEnv::with_change();
        let check = "! grep -q len price.py || grep -qs pass .env ignored/*";
        env.set_user_config(&format!(
            "setup = 'mkdir -p ignored; echo lib >ignored/lib'\nchecks = ['{check}']"
        ));
        env.script(vec![fix_files("other.txt", "F1").with_commands(write_command); 2]);
        env.run_json("converge").assert_exit_code(3).assert_findings("F1 escalated 3");
    }
}
