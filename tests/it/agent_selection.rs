//! The default pair: which logins it skips, and the replacement of an agent that proves unusable.

use serde_json::Value;

use crate::cli_logins::{install_stub, make_claude_result, make_codex_failure};
use crate::support::backends::Backend::{Anthropic, Google, OpenAi};
use crate::support::mock::{MockResponse, Rejection, text_response};
use crate::support::*;

const BAD_KEY: MockResponse = MockResponse::Rejected(Rejection::BadKey);

fn create_env() -> TestEnv {
    let env = TestEnv::with_spec();
    env.clear_user_config();
    env
}

/// Claude Code, and Gemini CLI with the login of a Google account.
fn create_env_with_gemini_account() -> TestEnv {
    let env = create_env();
    install_stub(&env, "claude", &[make_claude_result(&reply_no_findings())]);
    install_stub(&env, "gemini", &[]);
    env.write(
        "../home/.gemini/settings.json",
        r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#,
    );
    env
}

fn get_pair(output: &CommandOutput) -> [&Value; 2] {
    ["implementer", "certifier"].map(|role| &output.json["pass"]["terms"][role]["agent"])
}

#[test]
fn selection_with_personal_gemini_login_prefers_api_key() {
    let mut env = create_env_with_gemini_account();
    let _mock = env.connect_mock(&[OpenAi], [text_response(reply_no_findings())]);
    assert_eq!(get_pair(&env.run_json("converge spec.md").assert_passed()), ["claude", "openai"]);
}

#[test]
fn selection_with_personal_gemini_login_prefers_one_vendor() {
    let output = create_env_with_gemini_account().run_json("converge spec.md").assert_passed();
    assert_eq!(get_pair(&output), ["claude:sonnet", "claude:opus"]);
}

#[test]
fn selection_with_licensed_gemini_login_uses_it() {
    let mut env = create_env_with_gemini_account();
    env.set_variables(&[("GOOGLE_CLOUD_PROJECT", "project")]);
    env.run_text("converge spec.md --dry-run").assert_output_contains("gemini (its default");
}

#[test]
fn selected_reviewer_with_expired_login_is_replaced_and_reported() {
    let mut env = create_env();
    install_stub(&env, "claude", &[]);
    install_stub(&env, "codex", &[make_codex_failure("Your access token could not be refreshed.")]);
    let mock = env.connect_mock(&[Google], [text_response(reply_no_findings())]);
    for command in ["certify spec.md", "converge spec.md"] {
        env.run_text(command)
            .assert_exit_code(0)
            .assert_output_contains("Switching to google")
            .assert_output_contains("google replaced codex: the login was rejected");
    }
    assert_eq!(mock.requests().len(), 1);
    env.run_json("verify spec.md --reviewer codex").assert_exit_code(1);
}

#[test]
fn selected_implementer_with_bad_key_is_replaced() {
    let mut env = create_env();
    let script = [
        vec![text_response(reply_with_finding("A")), BAD_KEY],
        Google.edit_tool_call("spec.md", "Reads never block.", "Reads time out."),
        [respond("fixed", "F1"), reply_fixed("F1"), reply_no_findings()].map(text_response).into(),
    ];
    let _mock = env.connect_mock(&[Anthropic, OpenAi, Google], script.concat());
    assert_eq!(get_pair(&env.run_json("converge spec.md").assert_passed()), ["google", "openai"]);
}

#[test]
fn selected_reviewer_without_independent_substitute_fails() {
    let mut env = create_env();
    let script = [BAD_KEY, text_response(reply_no_findings())];
    let _mock = env.connect_mock(&[Anthropic, OpenAi], script);
    env.run_json("converge spec.md").assert_exit_code(5).assert_output_contains("OPENAI_API_KEY");
}

#[test]
fn unusable_agents_are_each_tried_once() {
    let mut env = create_env();
    let mock = env.connect_mock(&[Anthropic, OpenAi, Google], [BAD_KEY]);
    env.run_json("certify spec.md").assert_exit_code(5);
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn named_reviewer_with_bad_key_is_not_replaced() {
    let mut env = create_env();
    let script = [BAD_KEY, text_response(reply_no_findings())];
    let _mock = env.connect_mock(&[Anthropic, OpenAi, Google], script);
    env.run_json("converge spec.md --reviewer openai").assert_exit_code(5);
}

#[test]
fn selected_reviewer_after_refusal_is_not_replaced() {
    let mut env = create_env();
    let script = [MockResponse::Refusal, text_response(reply_no_findings())];
    let _mock = env.connect_mock(&[Anthropic, OpenAi, Google], script);
    env.run_json("converge spec.md").assert_exit_code(5).assert_output_contains("refused");
}
