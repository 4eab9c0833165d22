//! `review build`: turns a spec and failing checks into a certified change.

use serde_json::json;

use crate::support::*;

const BUILD: &str = "build spec.md --check 'sh tests/run.sh'";
const TESTS: &str = r#". ./cart.sh
failed=0
[ "$(add 2 3)" = 5 ] || { echo "add is wrong"; failed=1; }
[ "$(double 4)" = 8 ] || { echo "double is wrong"; failed=1; }
exit $failed
"#;
const ADD: &str = "echo 'add() { echo $(($1 + $2)); }' >>cart.sh";
const DOUBLE: &str = "echo 'double() { add $1 $1; }' >>cart.sh";

fn create_project() -> TestEnv {
    let env = TestEnv::with_spec();
    env.write("tests/run.sh", TESTS);
    env.write("test_cart.py", "def test_add():\n    assert add(2, 3) == 5\n");
    env.commit("cart.sh", "");
    env
}

fn format_call_roles(env: &TestEnv) -> String {
    env.read_ledger("main")
        .calls
        .iter()
        .map(|call| call.role.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn format_turn_outcomes(env: &TestEnv) -> String {
    env.read_ledger("main")
        .turns()
        .iter()
        .map(|turn| turn.outcome.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn build_with_failing_tests_commits_each_turn_and_certifies() {
    let env = create_project();
    let start_commit = env.head();
    let review_reply = reply_no_findings().with_findings([make_finding("Unquoted")
        .with("path", "cart.sh")
        .with("quote", "add $1 $1")]);
    let fix = respond("fixed", "F1").with_commands("echo '# Quoted' >>cart.sh");
    env.set_agent_config("warm = true");
    env.script([
        reply_build_turn(ADD, true),
        reply_build_turn(DOUBLE, true),
        review_reply,
        fix,
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    let passed = env
        .run_json(BUILD)
        .assert_passed()
        .assert_curve(&[1, 0])
        .assert_output_contains("The spec has no live pass");

    assert_eq!(
        (format_call_roles(&env), format_turn_outcomes(&env)),
        ("build build review fix review certify".into(), "progress, done".into())
    );
    assert_eq!(
        (&passed.json["pass"]["merge_base"], &passed.json["bred"]),
        (&start_commit.clone().into(), &json!([0, 0]))
    );
    assert_eq!(env.git(&format!("rev-list --count {start_commit}..")), "3");
    let second_prompt = env.read_prompt(2);
    assert!(
        second_prompt.contains("Reads never block.")
            && second_prompt.contains("NOTE on")
            && second_prompt.contains("double is wrong")
            && !second_prompt.contains("add is wrong")
    );
    assert_ne!(env.read_call(1)[2], env.read_call(2)[2]);
    assert!(
        env.read_prompt(3).contains("Reads never block.")
            && !env.read_prompt(3).contains("NOTE on")
    );
    assert!(!env.git("log").contains("NOTE on"));
    env.run_json("verify").assert_passed();
    env.run_json(BUILD).assert_passed();
    assert_eq!(env.call_count(), 6);
}

#[test]
fn build_without_valid_progress_stalls_with_diagnosis_and_no_review() {
    let cases = [
        ("true", BUILD, "not done while `sh tests/run.sh` fails"),
        ("true", "build spec.md --check true", "nothing has been built"),
        ("rm test_cart.py", BUILD, "deletes a test"),
        (
            "rm tests/run.sh",
            "build spec.md --check 'for t in tests/*.sh; do [ ! -f $t ] || sh $t; done'",
            "deletes a test",
        ),
        ("echo true >tests/run.sh", BUILD, "protected files: tests/run.sh"),
        ("echo Less >spec.md", BUILD, "protected files: spec.md"),
        ("echo x >>other.txt", &format!("{BUILD} --allow cart.sh"), "outside the budget"),
        ("echo x >>other.txt", BUILD, "no progress"),
        (
            "echo BREAKS >>cart.sh",
            &format!("{BUILD} --check '! grep BREAKS cart.sh'"),
            "breaks the check",
        ),
    ];
    for (turn_commands, command, expected_reason) in cases {
        let env = create_project();
        env.script(vec![reply_build_turn(turn_commands, true); 3]);
        let output =
            env.run_json(command).assert_exit_code(3).assert_output_contains("the build stalled");
        assert!(
            output.json["diagnosis"]["turns"][2].as_str().unwrap().contains(expected_reason),
            "{}",
            output.combined_output()
        );
        assert_eq!(
            [2, 3].map(|call| env.read_prompt(call).contains("Change your approach")),
            [false, true]
        );
        env.run_json(command).assert_exit_code(3);
        env.run_json("verify").assert_exit_code(1);
        assert_eq!(format_call_roles(&env), "build build build");
    }
}

#[test]
fn build_without_check_is_refused() {
    let env = create_project();
    env.run_json("build spec.md").assert_exit_code(2).assert_output_contains("requires a check");
}

#[test]
fn stalled_build_resumes_with_continue_and_same_parameters() {
    let env = create_project();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.script(vec![reply_build_turn("true", false); 3]);
    assert!(!env.run_json(BUILD).assert_exit_code(3).combined_output().contains("no live pass"));
    env.run_text("status")
        .assert_output_contains("Failing      `sh tests/run.sh`")
        .assert_output_contains("review build spec.md --check 'sh tests/run.sh' --continue");
    env.run_json(&format!("{BUILD} --max-files 1"))
        .assert_exit_code(2)
        .assert_output_contains("disagree");
    env.run_json(&format!("{BUILD} --plan"))
        .assert_exit_code(2)
        .assert_output_contains("started with a different");
    env.script([reply_build_turn(&format!("{ADD}; {DOUBLE}"), true), reply_no_findings()])
        .run_json(&format!("{BUILD} --continue"))
        .assert_passed();
}

#[test]
fn build_killed_in_turn_or_check_resumes_without_repeating_calls() {
    let kill = "[ -f $TURNS/killed ] || { touch $TURNS/killed; kill -9 $PPID; exit 1; }";
    for kill_index in 0..4 {
        let env = create_project();
        let mut turns =
            vec![reply_build_turn(ADD, false), reply_build_turn(DOUBLE, true), reply_no_findings()];
        let command = if kill_index < 3 {
            turns.insert(kill_index, shell(&format!("echo partial >>cart.sh; {kill}")));
            BUILD.to_owned()
        } else {
            // The sandbox would prevent the check from signalling its parent.
            env.set_user_config("sandbox.enabled = false");
            format!("{BUILD} --check '! grep -q add cart.sh || {kill}'")
        };
        let expected_call_count = turns.len();
        assert_eq!(env.script(turns).run_json(&command).code, None);
        env.run_json(&command).assert_passed();
        assert_eq!(
            (env.call_count(), format_turn_outcomes(&env)),
            (expected_call_count, "progress, done".into())
        );
        assert!(!env.read("cart.sh").contains("partial"));
    }
}

fn reply_with_plan(steps: &[(&str, &str, &[usize])]) -> ScriptedReply {
    let steps = steps.iter().map(|(file, check, after)| json!({ "goal": format!("Write {file}"), "files": [file], "check": check, "after": after }));
    reply_text(&json!({ "steps": steps.collect::<Vec<_>>() }).to_string())
}

const BUILD_WITH_PLAN: &str = "build spec.md --plan --check 'cat a b c' --step-check 'test -f {}'";

#[test]
fn plan_steps_are_verified_in_order_with_only_allowed_checks() {
    let env = create_project();
    env.script([
        reply_with_plan(&[("a", "test -f a; touch $TURNS/ran", &[])]),
        reply_with_plan(&[("a", "test -f a", &[]), ("b", "test -f b", &[])]),
        reply_build_turn("touch b", true),
        reply_build_turn("true", true),
        reply_build_turn("touch a", true),
        reply_build_turn("touch b", true),
        reply_build_turn("touch c", true),
        reply_no_findings(),
    ]);
    env.run_json(BUILD_WITH_PLAN)
        .assert_passed()
        .assert_output_contains("not one of those listed")
        .assert_output_contains("outside its step: b");
    assert_eq!(format_turn_outcomes(&env), "rejected, no progress, done, done, done");
    assert!(
        !env.exists("../turns/ran")
            && env.read_prompt(5).contains("Write a")
            && !env.read_prompt(7).contains("Your task")
    );
}

#[test]
fn plan_with_disjoint_steps_runs_in_parallel_and_restarts_stalled_step_once() {
    let env = create_project();
    let steps = reply_with_plan(&[
        ("a", "test -f a", &[]),
        ("b", "test -f b", &[]),
        ("c", "test -f c", &[1, 2]),
    ])
    .shell();
    // Steps `a` and `b` each wait until the other has started.
    env.repeat_reply(
        "writer",
        &shell(&format!(
            r#"
        [ $REVIEW_ROLE != plan ] || {{ {steps}
        exit; }}
        for file in a b c; do grep -q "Files: $file" $prompt && break; done
        touch $TURNS/started-$file
        until [ -f $TURNS/started-a ] && [ -f $TURNS/started-b ]; do sleep 0.01; done
        if [ $file != c ] || {{ [ -f $TURNS/enable-c ] && cat a b; }}; then touch $file; fi
        echo '{{"done": true, "note": "TRIED"}}'"#
        )),
    );
    env.repeat_reply("critic", &reply_no_findings());
    env.run_json(&format!("{BUILD_WITH_PLAN} --jobs 3"))
        .assert_exit_code(3)
        .assert_output_contains("6 turns in a row");
    let prompts = env.read_prompts("main");
    assert!(
        prompts[6].contains("Start this step again") && prompts[6].matches("TRIED").count() == 2
    );
    env.write("../turns/enable-c", "");
    env.run_json(&format!("{BUILD_WITH_PLAN} --jobs 3 --continue")).assert_passed();
    assert_eq!(env.git("diff --name-only HEAD~3"), "a\nb\nc");
}

#[test]
fn turn_with_metric_is_accepted_only_if_every_replicate_improves() {
    let env = create_project();
    env.commit("samples", "9 10 11");
    env.write("../turns/runs", "0");
    env.commit("measure.sh", "n=$(cat $TURNS/runs); echo $((n + 1)) >$TURNS/runs; set -- $(cat samples); shift $((n % 3)); echo Took:; echo $1");
    let reply_with_samples =
        |samples: &str, done| reply_build_turn(&format!("echo {samples} >samples"), done);
    env.script([
        reply_with_samples("1 2 10.5", false),
        reply_with_samples("7 8 9.5", false),
        reply_with_samples("fast a b", false),
        reply_with_samples("1 2 3", true),
        reply_no_findings(),
    ]);
    let command = "build spec.md --check true --metric 'sh measure.sh' --replicates 3";
    let passed = env
        .run_json(&format!("{command} --minimize"))
        .assert_passed()
        .assert_output_contains("gave no number");
    assert_eq!(format_turn_outcomes(&env), "rejected, progress, rejected, done");
    assert_eq!(passed.json["build"]["turns"][0]["figures"], json!(["1", "2", "10.5"]));
    assert!(env.read_prompt(3).contains("It is 7 8 9.5, and lower is better."));
}

#[test]
fn metric_without_direction_is_refused() {
    create_project()
        .run_json("build spec.md --check true --metric 'echo 1' --replicates 3")
        .assert_exit_code(2)
        .assert_output_contains("--minimize");
}

#[test]
fn metric_with_non_numeric_output_is_refused() {
    create_project()
        .run_json("build spec.md --check true --metric 'echo slow' --maximize")
        .assert_exit_code(2)
        .assert_output_contains("gave no number");
}

#[test]
fn metric_after_author_commit_or_fix_is_measured_again() {
    let env = create_project();
    env.commit("sample", "9");
    let command = "build spec.md --check true --metric 'cat sample' --minimize";
    env.script([reply_build_turn("echo 8 >sample", false)]);
    env.run_json(&format!("{command} --max-calls 1")).assert_exit_code(4);
    env.commit("sample", "3");
    env.script([
        reply_build_turn("echo 5 >sample", false),
        reply_build_turn("echo 2 >sample", true),
    ]);
    let review_reply = reply_no_findings()
        .with_findings([make_finding("Too low").with("path", "sample").with("quote", "2")]);
    env.script([
        review_reply,
        respond("fixed", "F1").with_commands("echo 7 >sample"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_text(command).assert_output_contains("9 → 7; it was 2 after the last turn");
    assert_eq!(format_turn_outcomes(&env), "progress, rejected, done");
}

#[test]
fn turn_with_changed_assertion_is_reported_to_reviewer() {
    let env = create_project();
    let turn_commands = format!(
        "{ADD}; {DOUBLE}; printf 'def test_add():\\n    assert add(2, 3) == 6\\n' >test_cart.py"
    );
    env.script([reply_build_turn(&turn_commands, true), reply_fixed("F1"), reply_no_findings()])
        .run_json(BUILD)
        .assert_passed();
    assert!(env.read_prompt(2).contains("changed a test assertion in test_cart.py"));
}

#[test]
fn stalled_build_keeps_its_checks_and_blocks_new_build() {
    let env = create_project();
    env.script([reply_build_turn(ADD, false)])
        .script(vec![reply_build_turn("true", true); 3])
        .run_json(BUILD)
        .assert_exit_code(3);
    env.run_json("certify")
        .assert_exit_code(1)
        .assert_output_contains("Check fails: sh tests/run.sh");
    env.commit("other.md", SPEC);
    env.run_json("build other.md --check true")
        .assert_exit_code(2)
        .assert_output_contains("still has blocking findings");
    env.script([respond("fixed", "F1").with_commands(DOUBLE), reply_no_findings()])
        .run_json("converge")
        .assert_passed();
}

#[test]
fn rejected_turn_allowed_by_user_is_recorded_in_pass() {
    let env = create_project();
    let turn = reply_build_turn(&format!("{ADD}; {DOUBLE}; rm test_cart.py"), true);
    env.script(vec![turn; 3]).run_json(BUILD).assert_exit_code(3);
    env.run_json("allow --reason 'It never ran'").assert_exit_code(0);
    let passed =
        env.script([reply_fixed("F1"), reply_no_findings()]).run_json(BUILD).assert_passed();
    assert_eq!(passed.json["pass"]["allowed"][0]["reason"], "It never ran");
}

#[test]
fn build_after_rebase_uses_new_merge_base() {
    let env = create_project();
    env.git("switch -q -c cart");
    env.script([reply_build_turn(ADD, false)])
        .run_json(&format!("{BUILD} --max-calls 1"))
        .assert_exit_code(4);
    env.git("switch -q main");
    env.commit("AGENTS.md", "Never round twice.");
    let base = env.head();
    env.git("rebase -q main cart");
    let passed = env
        .script([reply_build_turn(DOUBLE, true), reply_no_findings()])
        .run_json(BUILD)
        .assert_passed();
    assert_eq!(passed.json["pass"]["merge_base"], base);
    assert!(env.read_prompt(3).contains("Never round twice."));
    env.run_json("verify").assert_passed();
}

/// Asserts that a build passes with `backend` as the implementer.
pub fn assert_build_passes(backend: backends::Backend) {
    let mut env = create_project();
    let code = "add() { echo $(($1 + $2)); }; double() { add $1 $1; }";
    env.commit("cart.sh", "# Empty\n");
    let turn = backend
        .edit_tool_call("cart.sh", "# Empty", code)
        .into_iter()
        .chain([mock::MockResponse::Reply(json!({ "done": true, "note": "Both." }))]);
    let _mock = env.connect_mock(&[backend], turn);
    env.script([reply_no_findings()])
        .run_json(&format!("{BUILD} --implementer {}", backend.agent_pair()[0]))
        .assert_passed();
    assert!(env.read("cart.sh").starts_with(code));
}

#[test]
fn api_implementer_builds_with_file_tools() {
    assert_build_passes(backends::APIS[0]);
}
