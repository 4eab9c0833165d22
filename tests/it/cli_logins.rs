//! Logins and errors of the agent CLIs that need a real account, played by stub programs.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

/// Installs the program `name`, which reports a subscription's login. For a call, it saves its
/// environment in `$TURNS/environment` and prints `events`.
pub fn install_stub(env: &TestEnv, name: &str, events: &[Value]) {
    let login = json!({ "loggedIn": true, "apiProvider": "firstParty", "authMethod": "claude.ai" });
    let events = events.iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
    let script = format!(
        "#!/bin/sh\ncase $1 in auth | login | sandbox) echo '{login}'; exit; esac\n\
         cat >/dev/null\nenv >\"$TURNS/environment\"\ncat <<'END'\n{events}\nEND\n"
    );
    install_script(env, name, &script);
}

fn install_script(env: &TestEnv, name: &str, script: &str) {
    env.write(&format!("../bin/{name}"), script);
    let permissions = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(env.root.join("bin").join(name), permissions).unwrap();
}

pub fn make_codex_failure(message: &str) -> Value {
    json!({ "type": "turn.failed", "error": { "message": message } })
}

pub fn make_claude_result(reply: &ScriptedReply) -> Value {
    json!({ "type": "result", "is_error": false, "structured_output": reply.reply, "total_cost_usd": 2.0 })
}

/// The names of the test's credentials that the CLI of `agent` receives.
fn list_received_credentials(mut env: TestEnv, agent: &str) -> Vec<&'static str> {
    let names = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AI_GATEWAY_API_KEY",
        "TEAM_TOKEN",
    ];
    env.set_variables(&names.map(|name| (name, "dummy")));
    install_stub(&env, agent.split(':').next().unwrap(), &[]);
    env.run_json(&format!("certify spec.md --reviewer {agent}")).assert_exit_code(5);
    let environment = env.read("../turns/environment");
    names.into_iter().filter(|name| environment.contains(name)).collect()
}

const AWS_CREDENTIALS: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK"];

#[test]
fn cli_without_cloud_provider_gets_no_cloud_credentials() {
    for agent in ["claude", "codex"] {
        assert_eq!(list_received_credentials(TestEnv::with_spec(), agent), [""; 0], "{agent}");
    }
}

#[test]
fn cli_login_and_version_probes_get_only_the_credentials_of_a_call() {
    for name in ["claude", "codex", "gemini", "opencode", "pi", "copilot", "goose"] {
        let mut env = TestEnv::with_spec();
        let variables = ["TEAM_TOKEN", "NPM_TOKEN", "REVIEW_SIGNING_KEY"];
        env.set_variables(&variables.map(|variable| (variable, "dummy")));
        env.append_user_config(&format!("[agents.{name}]\npass_env = ['TEAM_TOKEN']"));
        install_script(&env, name, "#!/bin/sh\nenv >>\"$TURNS/environment\"\n");
        env.run_json(&format!("doctor --offline {name}"));
        let environment = env.read("../turns/environment");
        let received = variables.map(|variable| environment.contains(variable));
        assert_eq!(received, [true, false, false], "{name}");
    }
}

#[test]
fn cli_with_pass_env_gets_those_credentials() {
    let env = TestEnv::with_spec();
    env.append_user_config("[agents.claude]\npass_env = ['TEAM_TOKEN', 'AWS_ACCESS_KEY_ID']");
    assert_eq!(list_received_credentials(env, "claude"), ["AWS_ACCESS_KEY_ID", "TEAM_TOKEN"]);
}

#[test]
fn claude_with_aws_provider_variable_gets_aws_credentials() {
    for variable in ["CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS"] {
        let mut env = TestEnv::with_spec();
        env.set_variables(&[(variable, "1")]);
        assert_eq!(list_received_credentials(env, "claude"), AWS_CREDENTIALS, "{variable}");
    }
}

#[test]
fn claude_with_bedrock_in_its_settings_gets_aws_credentials() {
    let env = TestEnv::with_spec();
    env.write("../home/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}"#);
    assert_eq!(list_received_credentials(env, "claude"), AWS_CREDENTIALS);
}

#[test]
fn codex_with_bedrock_provider_gets_aws_credentials() {
    let env = TestEnv::with_spec();
    env.write("../home/.codex/config.toml", "model_provider = 'amazon-bedrock'");
    assert_eq!(list_received_credentials(env, "codex"), AWS_CREDENTIALS);
}

#[test]
fn codex_with_header_variables_gets_them() {
    let env = TestEnv::with_spec();
    env.write(
        "../home/.codex/config.toml",
        "model_provider = 'team'\nmodel_providers.team.env_http_headers.x-team = 'TEAM_TOKEN'",
    );
    assert_eq!(list_received_credentials(env, "codex"), ["TEAM_TOKEN"]);
}

#[test]
fn pi_with_vercel_gateway_gets_its_key() {
    let received = list_received_credentials(TestEnv::with_spec(), "pi:vercel-ai-gateway/acme/one");
    assert_eq!(received, ["AI_GATEWAY_API_KEY"]);
}

#[test]
fn codex_error_text_is_classified() {
    let cases = [
        ("Your workspace is out of credits. Add credits to continue.", "credit is exhausted"),
        ("You hit your spend cap set in your workspace.", "credit is exhausted"),
        (
            "Your access token could not be refreshed because your refresh token has expired.",
            "login was rejected",
        ),
        ("Selected model is at capacity. Please try a different model.", "service is unavailable"),
    ];
    for (message, expected) in cases {
        let env = TestEnv::with_spec();
        install_stub(&env, "codex", &[make_codex_failure(message)]);
        env.run_json("certify spec.md --reviewer codex")
            .assert_exit_code(5)
            .assert_output_contains(expected);
    }
}

#[test]
fn codex_refusal_is_not_replaced_by_fallback() {
    let env = TestEnv::with_spec();
    let message = "This request has been flagged for possible cybersecurity risk.";
    install_stub(&env, "codex", &[make_codex_failure(message)]);
    env.script([reply_no_findings()])
        .run_json("certify spec.md --reviewer codex --fallback second")
        .assert_exit_code(5)
        .assert_output_contains("the model refused");
}

#[test]
fn claude_call_with_overage_is_metered() {
    for is_overage in [false, true] {
        let env = TestEnv::with_spec();
        let status = if is_overage { "rejected" } else { "allowed" };
        let info = json!({ "status": status, "isUsingOverage": is_overage });
        let event = json!({ "type": "rate_limit_event", "rate_limit_info": info });
        install_stub(&env, "claude", &[event, make_claude_result(&reply_no_findings())]);
        env.run_json("certify spec.md --reviewer claude").assert_passed();
        assert_eq!(env.read_ledger("spec").calls[0].usage.subscription, !is_overage);
    }
}

#[test]
fn gemini_with_key_in_its_env_file_is_logged_in() {
    let env = TestEnv::with_spec();
    install_stub(&env, "gemini", &[]);
    env.run_json("certify spec.md --reviewer gemini --dry-run").assert_exit_code(2);
    env.write("../home/.gemini/.env", "GEMINI_API_KEY=dummy\n");
    env.run_json("certify spec.md --reviewer gemini --dry-run").assert_exit_code(0);
}
