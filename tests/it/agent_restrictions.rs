//! A coding agent cannot weaken its own review through options or settings.

use crate::support::*;

fn create_agent_env() -> TestEnv {
    let mut env = TestEnv::with_change_on(&[("review.toml", "checks = ['true']\n")]);
    env.set_variables(&[("CLAUDECODE", "1")]);
    env
}

#[test]
fn agent_with_weakening_flag_is_refused() {
    let env = create_agent_env();
    env.write("../custom.toml", "checks = ['true']\ngenerated = ['*.py']\n");
    let flags = [
        "--floor blocker",
        "--same-model",
        "--continue",
        "--reviewer second",
        "--certifier second",
        "--fallback second",
        "--check :",
        "--allow-secret '*'",
        "--config ../custom.toml",
    ];
    for flag in flags {
        env.run_json(&format!("certify {flag}"))
            .assert_exit_code(2)
            .assert_output_contains("requires a human");
    }
    assert_eq!(env.call_count(), 0);
}

#[test]
fn agent_with_stricter_flag_is_allowed() {
    let env = create_agent_env();
    env.script([reply_no_findings()])
        .run_json("certify --floor minor --check true --check :")
        .assert_passed();
}

#[test]
fn agent_with_weaker_uncommitted_config_is_refused() {
    let env = create_agent_env();
    env.write("review.toml", "checks = ['true']\n[policy]\nfloor = 'blocker'\n");
    env.run_json("certify").assert_exit_code(2).assert_output_contains("`policy.floor`");
}

#[test]
fn agent_with_wider_access_in_uncommitted_config_is_refused() {
    let cases = [
        ("pass_env", "['NPM_TOKEN']"),
        ("copy", "['.env']"),
        ("shell", "true"),
        ("notify", "'true'"),
    ];
    for (key, value) in cases {
        let env = create_agent_env();
        env.write("review.toml", format!("checks = ['true']\n{key} = {value}\n"));
        env.run_json("certify")
            .assert_exit_code(2)
            .assert_output_contains(&format!("`{key}` requires a human"));
    }
}

#[test]
fn agent_with_committed_access_settings_is_allowed() {
    let settings = "pass_env = ['NPM_TOKEN']\nshell = true\nnotify = 'true'\n";
    let mut env = TestEnv::with_change_on(&[("review.toml", settings)]);
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
}

#[test]
fn agent_with_any_base_uses_default_branch_config() {
    for command in ["certify --base HEAD~1", "certify spec.md"] {
        let env = create_agent_env();
        env.commit("review.toml", "reviewers = ['second']\n");
        env.commit("notes.txt", "note\n");
        env.script([reply_no_findings()]).run_json(command).assert_passed();
        assert_eq!(env.read_call(1)[0], "critic");
    }
}

#[test]
fn agent_with_another_author_model_cannot_remove_recorded_author() {
    let mut env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.run_json("certify --author-model zenith/critic-1").assert_exit_code(2);
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.run_json("certify --author-model acme/other-1")
        .assert_exit_code(2)
        .assert_output_contains("same model");
}
