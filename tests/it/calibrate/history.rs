//! `review calibrate --from-history`: mining, confirmation, isolation of trials and the report.

use serde_json::{Value, json};

use crate::support::*;

const CALIBRATE: &str = "calibrate --repeats 1 --jobs 1 --from-history";
const FIXED_CODE: &str = "def total(items):\n    return sum(items) / max(len(items), 1)\n";

/// Commits `content` at `path` with every other edit, and returns the commit id.
fn commit_file(env: &TestEnv, path: &str, content: &str, message: &str) -> String {
    env.write(path, content);
    env.git("add -A");
    env.git(&format!("commit -q -m '{message}'"));
    env.head()
}

/// Adds `path` with correct code, then introduces a bug. Returns the id of the second commit.
fn introduce_bug(env: &TestEnv, path: &str) -> String {
    commit_file(env, path, CODE, "Add a total");
    commit_file(env, path, CHANGED_CODE, "Return the mean")
}

fn fix_bug(env: &TestEnv, path: &str) -> String {
    commit_file(env, path, FIXED_CODE, "Fix the mean of no items")
}

/// A history with one fixed bug in each of `paths`. Also returns the introducing commits.
fn create_history<const N: usize>(paths: [&str; N]) -> (TestEnv, [String; N]) {
    let env = TestEnv::with_spec();
    let commits = paths.map(|path| {
        let commit = introduce_bug(&env, path);
        fix_bug(&env, path);
        commit
    });
    (env, commits)
}

fn reply_confirmation(is_bug: bool, is_introduced: bool, locations: &[usize]) -> ScriptedReply {
    let reply = json!({
        "reason": "No items fail.", "is_bug": is_bug, "is_introduced": is_introduced,
        "summary": "Division by zero", "locations": locations,
    });
    reply_text(&reply.to_string())
}

fn reply_confirmed() -> ScriptedReply {
    reply_confirmation(true, true, &[1])
}

fn run_calibration(env: &TestEnv, arguments: &str) -> CommandOutput {
    env.run_json(&format!("{CALIBRATE} {arguments}"))
}

fn list_bug_commits(output: CommandOutput) -> Value {
    let report = output.assert_exit_code(0).json;
    report["bugs"].as_array().unwrap().iter().map(|bug| bug["commit"].clone()).collect()
}

/// Confirms one bug, and runs `commands` in its trial's workspace. Returns their output.
fn inspect_trial(env: &TestEnv, commands: &str) -> String {
    let review = reply_no_findings().with_commands(&format!("({commands}) >$TURNS/output"));
    env.script([reply_confirmed(), review]);
    run_calibration(env, "1").assert_exit_code(0);
    env.read("../turns/output")
}

#[test]
fn from_history_with_two_reviewers_reports_which_caught_the_bug() {
    let (env, [commit]) = create_history(["price.py"]);
    env.script([reply_confirmed(), reply_with_code_finding("Empty input"), reply_no_findings()]);
    let arguments = "1 --reviewer critic --reviewer second";
    let report = run_calibration(&env, arguments).assert_exit_code(0).json;
    let (bug, critic) = (&report["bugs"][0], &report["reviewers"][0]);
    assert_eq!(
        json!([bug["commit"], bug["fix"], bug["locations"]]),
        json!([commit, env.head(), [{ "path": "price.py", "lines": { "start": 2, "end": 2 } }]])
    );
    assert_eq!(json!([0, 1].map(|index| &bug["reviewers"][index]["caught"])), json!([1, 0]));
    assert_eq!(
        json!([critic["recall"]["value"], critic["false_alarms"], critic["score"]]),
        json!([1.0, null, null])
    );
    let output = env
        .run_text(&format!("{CALIBRATE} {arguments}"))
        .assert_output_contains("critic caught it in 1 of 1: Empty input\n  second missed it");
    assert!(!output.stdout.contains("False alarms"), "{}", output.stdout);
}

#[test]
fn from_history_with_rejected_candidates_continues_to_older_fixes() {
    let (env, [_, expected, ..]) = create_history(["a.py", "b.py", "c.py", "d.py"]);
    env.script([
        reply_confirmation(false, true, &[]),
        reply_confirmation(true, false, &[]),
        reply_confirmed(),
        reply_no_findings(),
    ]);
    let output = env.run_json("calibrate --from-history 1 --repeats 1");
    assert_eq!((list_bug_commits(output), env.call_count()), (json!([expected]), 4));
}

#[test]
fn from_history_with_another_reviewer_reuses_cached_confirmations() {
    let (env, [expected, _]) = create_history(["a.py", "b.py"]);
    env.script([reply_confirmation(false, false, &[]), reply_confirmed()]);
    env.script([reply_no_findings(), reply_no_findings()]);
    for (reviewer, expected_call_count) in [("critic", 3), ("critic", 3), ("second", 4)] {
        let commits = list_bug_commits(run_calibration(&env, &format!("1 --reviewer {reviewer}")));
        assert_eq!((commits, env.call_count()), (json!([expected]), expected_call_count));
    }
}

#[test]
fn from_history_with_explicit_confirmer_calls_that_agent() {
    let (env, _) = create_history(["a.py"]);
    env.script([reply_confirmed(), reply_no_findings()]);
    env.repeat_reply("second", &reply_confirmation(false, false, &[]));
    run_calibration(&env, "1").assert_exit_code(0);
    run_calibration(&env, "1 --confirmer second")
        .assert_exit_code(2)
        .assert_output_contains("0 bugs confirmed, of 1 candidate from 1 fix commit");
}

#[test]
fn from_history_at_call_limit_pauses_and_resumes() {
    let (env, _) = create_history(["a.py", "b.py"]);
    env.script([reply_confirmed(), reply_confirmed(), reply_no_findings(), reply_no_findings()]);
    run_calibration(&env, "2 --max-calls 1").assert_exit_code(4);
    assert_eq!(env.call_count(), 1);
    run_calibration(&env, "2 --max-calls 2").assert_exit_code(4);
    assert_eq!(env.call_count(), 3);
    run_calibration(&env, "2").assert_exit_code(0);
    assert_eq!(env.call_count(), 4);
}

#[test]
fn from_history_with_two_fixes_of_one_commit_builds_one_case() {
    let env = TestEnv::with_spec();
    env.write("a.py", "first = 1\n");
    let expected = commit_file(&env, "b.py", "second = 1\n", "Add two values");
    commit_file(&env, "a.py", "first = 2\n", "Fix the first value");
    commit_file(&env, "b.py", "second = 2\n", "Fix the second value");
    env.script([reply_confirmed(), reply_no_findings()]);
    let output = env.run_json("calibrate --from-history 5 --repeats 1");
    let output = output.assert_output_contains("fewer than 5 cases");
    assert_eq!((list_bug_commits(output), env.call_count()), (json!([expected]), 2));
}

#[test]
fn from_history_after_rename_and_reindentation_blames_original_lines() {
    let env = TestEnv::with_spec();
    let expected = introduce_bug(&env, "prix \"é\".py");
    env.git("mv 'prix \"é\".py' mean.py");
    env.git("commit -q -m Rename");
    let reindented = format!("import os\n\n{}", CHANGED_CODE.replace("    ", "\t"));
    commit_file(&env, "mean.py", &reindented, "Use tabs");
    commit_file(&env, "mean.py", &format!("import os\n\n{FIXED_CODE}"), "Fix the mean");
    env.git("config blame.ignoreRevsFile missing");
    env.script([reply_confirmed(), reply_no_findings()]);
    let bug = &run_calibration(&env, "1").assert_exit_code(0).json["bugs"][0];
    let location = &bug["locations"][0];
    assert_eq!(
        json!([bug["commit"], location["path"], location["lines"]["start"]]),
        json!([expected, "prix \"é\".py", 2])
    );
}

#[test]
fn from_history_with_multi_file_fix_scores_only_confirmed_locations() {
    let env = TestEnv::with_spec();
    env.write("price.py", CHANGED_CODE);
    commit_file(&env, "cart.py", CHANGED_CODE, "Return the means");
    env.write("price.py", FIXED_CODE);
    fix_bug(&env, "cart.py");
    env.script([reply_confirmation(true, true, &[1]), reply_with_code_finding("In price.py")]);
    let bug = &run_calibration(&env, "1").assert_exit_code(0).json["bugs"][0];
    assert!(env.read_prompt(1).contains("location 2: price.py:2"));
    assert_eq!(
        json!([bug["locations"][0]["path"], bug["reviewers"][0]["caught"]]),
        json!(["cart.py", 0])
    );
}

#[test]
fn from_history_with_fixes_to_tests_docs_or_root_commit_makes_no_call() {
    let env = TestEnv::without_commits();
    commit_file(&env, "root.py", CHANGED_CODE, "Start");
    fix_bug(&env, "root.py");
    for path in ["tests/a.py", "docs/conf.py", "guide.md"] {
        introduce_bug(&env, path);
        fix_bug(&env, path);
    }
    run_calibration(&env, "1")
        .assert_exit_code(2)
        .assert_output_contains("of 0 candidates from 4 fix commits");
    assert_eq!(env.call_count(), 0);
}

#[test]
fn from_history_trial_repository_has_no_later_objects() {
    let (env, _) = create_history(["price.py"]);
    let output = inspect_trial(
        &env,
        "git log --all --format=%s; git cat-file --batch-all-objects --batch | grep -c 'max(\\|Fix the'; cat price.py",
    );
    assert_eq!(output, format!("Return the mean\nBase\n0\n{CHANGED_CODE}"));
    assert!(!env.read_prompt(2).contains("Division by zero"));
}

#[test]
fn from_history_in_sha256_repository_with_submodule_preserves_file_modes() {
    let env = TestEnv::outside_git();
    env.git("init -q -b main --object-format=sha256");
    env.run_shell(
        "ln -s price.py link; mkdir module; echo true >run; git add -A; git add --chmod=+x run",
    );
    env.git("config core.fileMode false");
    env.git(&format!("update-index --add --cacheinfo 160000,{},module", "1".repeat(64)));
    introduce_bug(&env, "price.py");
    fix_bug(&env, "price.py");
    let output = inspect_trial(&env, "git ls-files --format='%(objectmode) %(path)'");
    assert_eq!(output, "120000 link\n100644 price.py\n100755 run\n");
}

#[test]
fn from_history_with_credentials_outside_the_suspect_redacts_them() {
    let env = TestEnv::with_spec();
    let token = format!("ghp_{}", "Zq3".repeat(12));
    env.write(".env", "PASSWORD=correct-horse\n");
    env.write("settings.py", format!("TOKEN = '{token}'\n"));
    introduce_bug(&env, "price.py");
    env.write("settings.py", "TOKEN = None\n");
    commit_file(&env, "price.py", FIXED_CODE, &format!("Fix the mean, and revoke {token}"));
    let objects = inspect_trial(
        &env,
        "git cat-file --batch-all-objects --batch | grep -a 'TOKEN\\|PASSWORD' | grep -ao '[A-Z]* *=.*'",
    );
    assert_eq!(objects, "TOKEN = '[redacted]'\n");
    assert!(!env.read_prompt(1).contains(&token));
}

#[test]
fn from_history_with_credential_in_the_suspect_skips_it() {
    let env = TestEnv::with_spec();
    env.write("settings.py", format!("TOKEN = 'ghp_{}'\n", "Zq3".repeat(12)));
    commit_file(&env, "price.py", CHANGED_CODE, "Add the mean");
    fix_bug(&env, "price.py");
    run_calibration(&env, "1").assert_exit_code(2).assert_output_contains("of 0 candidates");
}

#[test]
fn from_history_with_two_invalid_confirmations_fails_and_caches_nothing() {
    let (env, _) = create_history(["a.py"]);
    env.script([reply_confirmation(true, true, &[2]), reply_text("Yes")]);
    run_calibration(&env, "1").assert_exit_code(5).assert_output_contains("--confirmer");
    assert!(env.read_prompt(2).contains("numbers from 1 to 1"));
    env.script([reply_confirmed(), reply_no_findings()]);
    run_calibration(&env, "1").assert_exit_code(0);
}

#[test]
fn from_history_with_case_files_reports_false_alarms_but_no_score() {
    let (env, _) = create_history(["a.py"]);
    env.write("../custom/pay.toml", super::CUSTOM_CASE);
    env.repeat_reply("second", &reply_confirmed()).repeat_reply("critic", &reply_no_findings());
    let report = run_calibration(&env, "1 --cases ../custom --confirmer second").json;
    assert_eq!(super::get_scores(&report["reviewers"][0]), json!([null, 0.0, 0.0]));
    assert_eq!(report["reviewers"][0]["trials"], 3);
}

#[test]
fn from_history_in_shallow_clone_suggests_fetching_history() {
    let (env, _) = create_history(["a.py"]);
    env.git(&format!("clone -q --depth 2 file://{} ../shallow", env.repo.display()));
    run_calibration(&env, "1 -C ../shallow")
        .assert_exit_code(2)
        .assert_output_contains("git fetch --unshallow");
}

#[test]
fn from_history_outside_git_is_a_usage_error() {
    run_calibration(&TestEnv::outside_git(), "1")
        .assert_exit_code(2)
        .assert_output_contains("is not in a git repository");
}
