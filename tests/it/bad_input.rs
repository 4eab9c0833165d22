//! Invalid input is rejected with its cause and a hint, before any model is called.

use crate::support::*;

/// Asserts that `command` exits 2 with `cause` and a hint, calls no agent and changes no git status.
#[track_caller]
fn assert_usage_error(env: &TestEnv, command: &str, cause: &str) {
    let read_git_status =
        || env.command("git", "status --porcelain=v2 --branch").output().unwrap().stdout;
    let initial_status = read_git_status();
    env.run_json(command)
        .assert_exit_code(2)
        .assert_output_contains(cause)
        .assert_output_contains("Hint: ");
    assert_eq!((env.call_count(), read_git_status()), (0, initial_status));
}

#[test]
fn converge_with_unreviewable_spec_is_usage_error() {
    let env = TestEnv::with_change();
    env.write("empty.md", "\u{feff} \r\n");
    env.write("binary.md", b"%PDF\0\x01\x02");
    env.write("latin1.md", b"# Menu\ncaf\xe9\n");
    env.write("huge.md", "x".repeat(9 << 20));
    env.write("ignored/plan.md", SPEC);
    env.write("../elsewhere.md", SPEC);
    let cases = [
        ("missing.md", "missing.md"),
        ("empty.md", "is empty"),
        ("binary.md", "is binary"),
        ("latin1.md", "UTF-8 at line 2"),
        ("huge.md", "limit of 8 MiB"),
        ("ignored", "not a regular file"),
        ("ignored/plan.md", "git ignores"),
        ("spec.md ../elsewhere.md", "one repository"),
    ];
    for (files, cause) in cases {
        assert_usage_error(&env, &format!("converge {files}"), cause);
    }
}

#[test]
fn command_with_unknown_base_is_usage_error() {
    let env = TestEnv::with_change();
    assert_usage_error(&env, "converge --base mian", "`mian`");
    assert_usage_error(&env, "converge --base 0123456789abcdef", "0123456789abcdef");
    assert_usage_error(&env, "verify --base mian", "`mian`");
}

#[test]
fn converge_with_empty_diff_is_usage_error() {
    let env = TestEnv::with_change();
    assert_usage_error(&env, "converge --base HEAD", "empty");
    env.git("switch -q main");
    assert_usage_error(&env, "converge", "empty");
}

#[test]
fn converge_with_invalid_patch_is_usage_error() {
    let env = TestEnv::with_change();
    env.write("../bad.patch", "not a patch\n");
    assert_usage_error(&env, "converge --patch ../bad.patch", "does not apply");
}

#[test]
fn converge_without_commits_is_usage_error() {
    assert_usage_error(&TestEnv::without_commits(), "converge", "no commits");
}

#[test]
fn converge_outside_repository_is_usage_error() {
    assert_usage_error(&TestEnv::outside_git(), "converge", "not in a git repository");
}

#[test]
fn converge_during_rebase_is_usage_error() {
    let env = TestEnv::with_change();
    assert!(!env.command("git", "rebase -q --exec false main").output().unwrap().status.success());
    assert_usage_error(&env, "converge", "rebase is in progress");
    assert_usage_error(&env, "converge spec.md", "rebase is in progress");
}

#[test]
fn converge_with_invalid_config_is_usage_error() {
    let env = TestEnv::with_change();
    let cases = [
        ("reviewer = ['critic']", "unknown field `reviewer`"),
        ("[limits]\nmax_time = 'soon'", "line 2"),
        ("checks = 'npm test'", "expected a sequence"),
        ("checks = ['']", "empty command"),
        ("reviewers = []", "is empty"),
        ("reviewers = ['clod']", "no agent `clod`"),
        ("reviewers = ['ollama']", "needs a model"),
        ("reviewers = ['codex']", "npm install -g @openai/codex"),
        ("agents.critic = { command = ['no-such-program'], model = 'a/b' }", "no-such-program"),
        ("checks = ['true']\ncopy = ['../home/.gitconfig']", "not a file in the project"),
    ];
    for (config, cause) in cases {
        env.write("review.toml", config);
        assert_usage_error(&env, "converge", cause);
    }
}

#[test]
fn converge_with_missing_config_file_is_usage_error() {
    assert_usage_error(&TestEnv::with_change(), "converge --config missing.toml", "missing.toml");
}

#[test]
fn converge_with_invalid_allow_glob_is_usage_error() {
    assert_usage_error(&TestEnv::with_change(), "converge --allow '[a'", "[a");
}

#[test]
fn converge_without_agents_suggests_installation_and_demo() {
    let env = TestEnv::with_spec();
    env.clear_user_config();
    for hint in ["@anthropic-ai/claude-code", "@openai/codex", "review demo"] {
        assert_usage_error(&env, "converge spec.md", hint);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn command_with_unwritable_stdout_reports_write_error() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    for args in ["export --format json", "status", "completions bash"] {
        let mut command = env.command(env!("CARGO_BIN_EXE_review"), args);
        command
            .stdout(std::fs::File::create("/dev/full").unwrap())
            .stderr(std::process::Stdio::piped());
        CommandOutput::wait_for(command.spawn().unwrap())
            .assert_exit_code(5)
            .assert_output_contains("cannot write the result");
    }
}

#[test]
fn certify_with_missing_temporary_directory_reports_its_path() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("TMPDIR", "/nowhere")]);
    env.run_json("certify spec.md")
        .assert_exit_code(5)
        .assert_output_contains("/nowhere (set by TMPDIR)");
}
