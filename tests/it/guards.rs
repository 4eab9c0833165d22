//! Guards reject a fix that weakens the tests or the checks.

use crate::support::*;

const TEST_SOURCE: &str = "def test_total():\n    assert total([1, 2]) == 3\n";

fn fix_by_writing(path: &str, text: &str) -> ScriptedReply {
    respond("fixed", "F1").with_commands(&format!("cat >{path} <<'END'\n{text}END"))
}

fn create_env_with_finding() -> TestEnv {
    let env = TestEnv::with_change_on(&[
        ("test_price.py", TEST_SOURCE),
        ("setup.cfg", "fail_under = 90\n"),
    ]);
    env.script([reply_with_code_finding("Delete the test")]);
    env
}

#[test]
fn fix_that_violates_guard_is_rejected_and_reason_is_sent_to_implementer() {
    let violations = [
        (respond("fixed", "F1").with_commands("rm test_price.py"), "deletes a test: `test_total`"),
        (
            fix_by_writing("test_price.py", &format!("@pytest.mark.skip\n{TEST_SOURCE}")),
            "skips a test",
        ),
        (
            fix_by_writing("test_price.py", "def test_total():\n    total([1, 2])\n"),
            "empties a test",
        ),
        (
            fix_by_writing("price.py", "def total(items):\n    raise NotImplementedError\n"),
            "a stub",
        ),
        (fix_by_writing("setup.cfg", "fail_under = 9\n"), "loosens"),
        (fix_files("other.txt", "F1"), "protected files: other.txt"),
        (fix_by_writing("price.py", "BREAKS\n"), "breaks the check"),
    ];
    for (violation, reason) in violations {
        let env = create_env_with_finding();
        env.set_user_config("protected = ['other.txt']\nchecks = ['! grep BREAKS price.py']");
        env.script([
            violation,
            fix_files("price.py", "F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge")
            .assert_passed()
            .assert_curve(&[1, 0])
            .assert_findings("F1 fixed 1");
        assert!(env.read_prompt(3).contains(reason), "{reason}");
        assert_eq!(
            (env.git("diff --name-only main"), env.read("price.py")),
            ("price.py".into(), format!("{CHANGED_CODE}Fix 3.\n"))
        );
    }
}

#[test]
fn fix_rejected_twice_stops_loop_until_user_allows_it() {
    let mut env = create_env_with_finding();
    env.script(vec![respond("fixed", "F1").with_commands("rm test_price.py"); 2]);
    assert_eq!(
        env.run_json("converge").assert_exit_code(3).json["next"],
        "review allow --reason 'why'"
    );
    env.run_text("status")
        .assert_output_contains("deletes a test")
        .assert_output_contains("NOTE on F1")
        .assert_output_contains("Decision     Accept the rejected fix");
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.run_json("allow --reason x").assert_exit_code(2);
    env.unset_variable("CLAUDECODE");
    env.run_json("allow --reason 'It tested nothing'").assert_exit_code(0);
    env.run_json("allow --reason again").assert_exit_code(2);
    env.script([reply_fixed("F1 F2"), reply_no_findings()])
        .run_json("converge")
        .assert_passed()
        .assert_findings("F1 fixed 1, F2 fixed 1");
    env.run_text("verify")
        .assert_output_contains("Allowed")
        .assert_output_contains("It tested nothing");
    assert!(!env.exists("test_price.py"));
}

#[test]
fn fix_that_changes_assertion_needs_ruling_before_pass() {
    let env = create_env_with_finding();
    env.script([
        fix_by_writing("test_price.py", &TEST_SOURCE.replace("== 3", "== 1.5")),
        reply_fixed("F1"),
        reply_fixed("F1").with_ruling("not_fixed", "F2"),
    ]);
    env.run_json("converge --max-calls 4")
        .assert_exit_code(4)
        .assert_findings("F1 fixed 1, F2 open 2");
    assert!(env.read_prompt(3).contains("replaced or removed this:\nassert total([1, 2]) == 3"));
    let restoring_fix = respond("fixed", "F2")
        .with_commands(&format!("printf '{TEST_SOURCE}' >test_price.py; echo Fixed >>price.py"));
    env.script([restoring_fix, reply_fixed("F2"), reply_no_findings()])
        .run_json("converge")
        .assert_passed()
        .assert_findings("F1 fixed 1, F2 fixed 2");
}

#[test]
fn fix_with_new_test_is_proven_only_if_test_fails_without_it() {
    for (test, prove, proven) in [
        ("grep -q Fix price.py", true, true),
        ("true", true, false),
        ("grep -q Fix price.py", false, false),
    ] {
        let env = TestEnv::with_change_on(&[("tests/old.sh", "true\n")]);
        env.set_user_config(&format!(
            "prove = {prove}\nfinal_checks = ['for test in tests/*; do sh $test || exit 1; done']"
        ));
        let fix =
            fix_files("price.py", "F1").with_commands(&format!("echo '{test}' >tests/new.sh"));
        let output = env
            .script([reply_with_code_finding("A"), fix, reply_fixed("F1"), reply_no_findings()])
            .run_json("converge")
            .assert_passed();
        assert_eq!(output.json["findings"][0]["fixes"][0]["proven"], proven);
        assert_eq!(env.run_text("status").stdout.contains("proven]"), proven);
    }
}
