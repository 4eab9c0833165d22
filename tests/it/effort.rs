//! Reasoning effort: what each back end is sent, what a pass records, and who may lower it.

use serde_json::{Value, json};

use crate::support::backends::Backend::{
    self, Anthropic, Chat, Claude, Codex, Gemini, Google, Ollama, OpenAi, OpenCode, Pi,
};
use crate::support::backends::{APIS, CLIS};
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

/// The effort in `backend`'s `request`, in lower case.
fn get_effort(backend: Backend, request: &Value) -> Option<String> {
    let pointer = match backend {
        Anthropic | Claude => "/output_config/effort",
        OpenAi | Codex => "/reasoning/effort",
        Google | Gemini => "/generationConfig/thinkingConfig/thinkingLevel",
        Ollama => "/think",
        Chat | OpenCode | Pi | Backend::Copilot => "/reasoning_effort",
    };
    request.pointer(pointer)?.as_str().map(str::to_lowercase)
}

fn create_rejection(status: u16, message: &str) -> MockResponse {
    MockResponse::Raw(status, &[], json!({ "error": { "message": message } }).to_string())
}

fn assert_effort_is_sent(backends: [Backend; 5], flag: &str, expected: &str) {
    for backend in backends {
        let mut env = TestEnv::with_spec();
        let mock = env.connect_mock(&[backend], [text_response(reply_no_findings())]);
        let output = env.run_json(&format!("{}{flag}", backend.certify_command())).assert_passed();
        let sent = get_effort(backend, &mock.requests()[0]);
        assert_eq!(sent.as_deref(), Some(expected), "{backend:?}");
        assert_eq!(output.json["pass"]["effort"], expected, "{backend:?}");
    }
}

#[test]
fn api_reviewer_by_default_gets_high_effort() {
    assert_effort_is_sent(APIS, "", "high");
}

#[test]
fn api_reviewer_with_flag_gets_that_effort() {
    assert_effort_is_sent(APIS, " --effort medium", "medium");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_reviewer_by_default_gets_high_effort() {
    assert_effort_is_sent(CLIS, "", "high");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_reviewer_with_flag_gets_that_effort() {
    assert_effort_is_sent(CLIS, " --effort low", "low");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_claude_with_inherited_low_effort_gets_high_effort() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("CLAUDE_CODE_EFFORT_LEVEL", "low")]);
    let mock = env.connect_mock(&[Claude], [text_response(reply_no_findings())]);
    env.run_json(&Claude.certify_command()).assert_passed();
    assert_eq!(get_effort(Claude, &mock.requests()[0]).as_deref(), Some("high"));
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_codex_with_higher_own_setting_keeps_it() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[Codex], [text_response(reply_no_findings())]);
    let path = "../home/.codex/config.toml";
    env.write(path, format!("model_reasoning_effort = 'xhigh'\n{}", env.read(path)));
    env.run_json(&Codex.certify_command()).assert_passed();
    assert_eq!(get_effort(Codex, &mock.requests()[0]).as_deref(), Some("xhigh"));
}

#[test]
fn implementer_by_default_gets_no_effort() {
    let mut env = TestEnv::with_spec();
    let script = [reply_with_finding("A"), respond("needs_human", "F1")].map(text_response);
    let mock = env.connect_mock(&[OpenAi], script);
    env.run_json(&format!("converge spec.md {}", OpenAi.pair_flags())).assert_exit_code(3);
    assert_eq!(get_effort(OpenAi, &mock.requests()[1]), None);
}

#[test]
fn claude_model_with_opt_in_thinking_gets_adaptive_thinking() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[Anthropic], [text_response(reply_no_findings())]);
    env.run_json("certify spec.md --reviewer anthropic:claude-opus-4-8").assert_passed();
    assert_eq!(mock.requests()[0]["thinking"]["type"], "adaptive");
}

#[test]
fn default_effort_when_rejected_is_dropped_with_note_and_not_recorded() {
    let rejections = [
        (400, "Unsupported parameter: 'reasoning_effort' is not supported with this model."),
        (400, "Function tools with reasoning_effort are not supported for this model."),
        (404, "No endpoints found that can handle the requested parameters."),
    ];
    for (status, message) in rejections {
        let mut env = TestEnv::with_spec();
        let script = [create_rejection(status, message), text_response(reply_no_findings())];
        let mock = env.connect_mock(&[Chat], script);
        let output = env
            .run_json(&Chat.certify_command())
            .assert_passed()
            .assert_output_contains("runs at its default effort");
        let retry = &mock.requests()[1];
        assert_eq!((get_effort(Chat, retry), retry["tools"].is_array()), (None, true), "{message}");
        assert_eq!(output.json["pass"]["effort"], Value::Null);
    }
}

#[test]
fn configured_effort_when_rejected_is_an_error() {
    let mut env = TestEnv::with_spec();
    env.append_user_config("[agents.openai]\neffort = 'max'");
    let rejection = create_rejection(400, "Unsupported value for 'reasoning.effort': 'max'");
    let mock = env.connect_mock(&[OpenAi], [rejection, text_response(reply_no_findings())]);
    env.run_json(&OpenAi.certify_command())
        .assert_exit_code(5)
        .assert_output_contains("the effort `max` was rejected");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn pass_with_lower_effort_is_certified_again() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings(), reply_no_findings(), reply_no_findings()]);
    let call_counts = ["--effort low", "", "--effort max", "", "--effort medium"].map(|flag| {
        env.run_json(&format!("certify spec.md {flag}")).assert_passed();
        env.call_count()
    });
    assert_eq!(call_counts, [1, 2, 3, 3, 3]);
}

#[test]
fn verify_with_higher_effort_than_the_pass_fails() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]);
    env.run_text("certify spec.md --effort medium").assert_output_contains("medium effort");
    env.run_json("verify spec.md --effort medium").assert_passed();
    env.run_json("verify spec.md --effort high")
        .assert_exit_code(1)
        .assert_output_contains("the effort `high`");
}

#[test]
fn pass_below_default_effort_is_void_unless_requested() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify --effort low").assert_passed();
    env.run_json("verify").assert_exit_code(1).assert_output_contains("`high` for critic");
    env.run_json("status").assert_state("void");
    env.run_json("verify --effort low").assert_passed();
}

#[test]
fn pass_below_configured_effort_is_void_until_certified_again() {
    let env = TestEnv::with_change();
    env.set_agent_config("effort = 'max'");
    env.script([reply_no_findings(), reply_no_findings()]);
    env.run_json("certify --effort high").assert_passed();
    env.run_json("verify").assert_exit_code(1).assert_output_contains("`max` for critic");
    env.run_json("verify --effort high").assert_passed();
    env.run_json("certify").assert_passed();
    env.run_json("verify").assert_passed();
}

#[test]
fn pass_at_configured_low_effort_verifies() {
    let env = TestEnv::with_change();
    env.set_agent_config("effort = 'low'");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.run_json("verify").assert_passed();
}

#[test]
fn command_agent_as_reviewer_gets_effort_variable() {
    let env = TestEnv::with_spec();
    env.append_user_config(
        "[agents.echo]\nmodel = 'acme/echo'\ncommand = ['sh', '-c', 'echo \"[$REVIEW_EFFORT]\"; exit 1']",
    );
    env.run_json("certify spec.md --reviewer echo").assert_output_contains("[high]");
}

#[test]
fn coding_agent_lowering_effort_is_refused() {
    let mut env = TestEnv::with_change();
    env.clear_user_config();
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.write("../custom.toml", "[agents.openai]\neffort = 'low'");
    for flag in ["--effort medium", "--config ../custom.toml"] {
        env.run_json(&format!("certify {flag}"))
            .assert_exit_code(2)
            .assert_output_contains("`effort` requires a human");
    }
}

#[test]
fn coding_agent_below_configured_effort_is_refused() {
    let mut env = TestEnv::with_change();
    env.set_agent_config("effort = 'xhigh'");
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.run_json("certify --effort high").assert_exit_code(2);
    env.script([reply_no_findings()]).run_json("certify --effort max").assert_passed();
}
