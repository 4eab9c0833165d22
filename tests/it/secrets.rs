//! Credentials reach only the processes that need them, and are never outputs or stored.

use serde_json::json;

use crate::support::backends::Backend::Chat;
use crate::support::mock::{MockResponse, MockServer, text_response};
use crate::support::*;

const KEY: &str = "dummy-0123456789-key";

fn make_github_token() -> String {
    format!("ghp_{}", "Zq3".repeat(12))
}

#[track_caller]
fn assert_secret_absent(env: &TestEnv, secret: &str, outputs: &[CommandOutput]) {
    assert!(outputs.iter().all(|output| !output.combined_output().contains(secret)));
    let grep_output = env.command("grep", &format!("-r {secret} .git/review")).output().unwrap();
    assert_eq!(
        (grep_output.status.code(), String::from_utf8_lossy(&grep_output.stdout).as_ref()),
        (Some(1), "")
    );
}

#[test]
fn credentials_are_passed_only_to_own_provider_or_by_pass_env() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[
        ("ACME_API_KEY", KEY),
        ("ZENITH_TOKEN", KEY),
        ("NPM_TOKEN", KEY),
        ("LOGIN", KEY),
        ("PLAIN", "x"),
    ]);
    let record_variables = |name| {
        format!("env | grep -o -e ^ACME -e ^ZENITH -e ^NPM -e ^LOGIN -e ^PLAIN >$TURNS/{name}")
    };
    env.set_user_config(&format!(
        "pass_env = ['NPM_TOKEN']\nspec_checks = ['{}']",
        record_variables("check")
    ));
    env.append_user_config(
        "[agents.own]\ncommand = ['true']\nmodel = 'own/one'\nkey_env = 'LOGIN'",
    );
    env.script([
        reply_with_finding("A").with_commands(&record_variables("critic")),
        respond("needs_human", "F1").with_commands(&record_variables("writer")),
    ]);
    env.run_json("converge spec.md").assert_exit_code(3);
    let read_variables = |name| {
        itertools::Itertools::sorted(env.read(&format!("../turns/{name}")).lines())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ["check", "critic", "writer"].map(read_variables),
        ["NPM PLAIN", "PLAIN ZENITH", "ACME PLAIN"]
    );
}

#[test]
fn echoed_key_is_redacted_in_output_and_stored_files() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("ACME_API_KEY", KEY)]);
    env.script([
        reply_no_findings()
            .with_findings([make_finding(KEY)])
            .with_commands(&format!("echo {KEY} >&2")),
        shell("echo $ACME_API_KEY; exit 1"),
    ]);
    let outputs = [
        env.run_json(&format!("converge spec.md --goal {KEY}"))
            .assert_exit_code(5)
            .assert_output_contains("[redacted]"),
        env.run_text(&format!("certify spec.md --check 'echo {KEY}; false'")).assert_exit_code(1),
        env.run_text("show F2").assert_output_contains("[redacted]"),
    ];
    assert_secret_absent(&env, KEY, &outputs);
}

#[test]
fn server_receives_only_configured_key_and_its_echo_is_redacted() {
    let mut env = TestEnv::with_spec();
    let echo_response = MockResponse::Raw(
        401,
        &[],
        json!({ "error": { "message": format!("bad key {KEY}") } }).to_string(),
    );
    let mock = MockServer::start([echo_response, text_response(reply_no_findings())]);
    env.set_variables(&[("LOGIN", KEY), ("OPENAI_API_KEY", "vendors-own-key")]);
    let format_agent_table = |name| {
        format!("[agents.{name}]\napi = 'openai'\nmodel = 'acme/one'\nbase_url = '{}/v1'", mock.url)
    };
    env.append_user_config(&format!(
        "{}\nkey_env = 'LOGIN'\n{}",
        format_agent_table("named"),
        format_agent_table("other")
    ));
    let output = env
        .run_json("certify spec.md --reviewer named")
        .assert_exit_code(5)
        .assert_output_contains("Set LOGIN to a valid key");
    assert_secret_absent(&env, KEY, &[output]);
    env.run_json("certify spec.md --reviewer other").assert_passed();
    assert!(mock.headers().contains(KEY) && !mock.headers().contains("vendors-own-key"));
}

#[test]
fn secret_scan_with_credential_in_subject_reports_file_and_line() {
    let private_key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n", "b3Bl".repeat(16));
    for secret in [make_github_token(), private_key] {
        let mut env = TestEnv::with_change();
        let mock = env.connect_mock(&[Chat], [text_response(reply_no_findings())]);
        env.commit("test data/keys.md", format!("one\ntwo\n{secret}\n"));
        let command = format!("certify --reviewer {}", Chat.agent_pair()[1]);
        let outputs =
            ["", "--dry-run", "'test data/keys.md'", "spec.md --spec 'test data/keys.md'"].map(
                |args| {
                    env.run_json(&format!("{command} {args}"))
                        .assert_exit_code(2)
                        .assert_output_contains("test data/keys.md:3")
                },
            );
        assert_eq!(mock.requests(), [] as [serde_json::Value; 0]);
        env.run_json(&format!("{command} --allow-secret 'test data'")).assert_passed();
        let value = secret.lines().last().unwrap();
        assert!(mock.requests()[0].to_string().contains(value));
        assert_secret_absent(&env, value, &outputs);
    }
}

#[test]
fn secret_scan_reports_removed_credential_despite_branch_allowlist() {
    let env = TestEnv::with_spec();
    env.write("review.toml", "");
    env.commit("old.env", format!("TOKEN={}\n", make_github_token()));
    env.git("switch -q -c feature");
    env.write("review.toml", "allow_secrets = ['**']");
    env.commit("old.env", "TOKEN=\n");
    env.run_json("certify").assert_exit_code(2).assert_output_contains("old.env:1 (removed)");
    assert_eq!(env.call_count(), 0);
}

#[test]
fn secret_scan_reports_environment_credential_unless_plain_word() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("ACME_API_KEY", KEY), ("PGPASSWORD", "postgres")]);
    env.commit("spec.md", format!("Use postgres.\n{KEY}\n"));
    let output =
        env.run_json("certify spec.md").assert_exit_code(2).assert_output_contains("spec.md:2");
    assert!(!output.stderr.contains("spec.md:1"));
}
