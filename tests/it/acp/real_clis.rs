//! Real programs as custom `acp` agents, with dummy keys, against a loopback mock of their APIs.

use serde_json::json;

use crate::support::backends::Backend::{Copilot, Gemini, OpenCode};
use crate::support::mock::{MockResponse, MockServer, Rejection, text_response};
use crate::support::*;

/// A spec, and the agent `custom`, which is `opencode acp` with a model that follows `script`.
fn connect_opencode(script: Vec<MockResponse>) -> (TestEnv, MockServer) {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[OpenCode], script);
    // The request for a session's title would consume a scripted response, and OpenCode reports a
    // cost only for a model with a context limit.
    let model = json!({ "limit": { "context": 200_000, "output": 8000 } });
    let config = json!({
        "agent": { "title": { "disable": true } },
        "provider": { "mock": { "models": { "writer": model, "critic": model } } },
    });
    env.set_variables(&[("OPENCODE_CONFIG_CONTENT", &config.to_string())]);
    env.append_user_config("[agents.custom]\nacp = ['opencode', 'acp', '--pure']");
    (env, mock)
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn opencode_over_acp_converges_spec_in_three_warm_rounds() {
    let line = "Reads never block.";
    let findings = ["First", "Second"].map(|title| make_finding(title).with("quote", line));
    let script = [
        OpenCode.write_tool_call("spec.md"),
        vec![text_response(reply_no_findings().with_findings(findings))],
        OpenCode.edit_tool_call("spec.md", line, "ONE FIX"),
        vec![
            text_response(respond("fixed", "F1 F2")),
            text_response(reply_fixed("F1").with_ruling("not_fixed", "F2")),
        ],
        OpenCode.edit_tool_call("spec.md", "ONE FIX", "ANOTHER FIX"),
        [respond("fixed", "F2"), reply_fixed("F2"), reply_no_findings()].map(text_response).into(),
    ];
    let (env, _mock) = connect_opencode(script.concat());
    env.run_json("converge spec.md --implementer custom:mock/writer --reviewer custom:mock/critic")
        .assert_passed()
        .assert_curve(&[2, 1, 0]);
    assert_eq!(env.read("spec.md"), SPEC.replace(line, "ANOTHER FIX"));
    let calls = env.read_ledger("spec").calls;
    let is_warm: Vec<_> = calls.iter().map(|call| call.warm).collect();
    assert_eq!(is_warm, [false, false, true, true, true, false]);
    assert_eq!(calls[0].answered_by.as_ref().unwrap().to_string(), "mock/critic");
    // The session's cumulative cost is not counted twice.
    assert!(calls[5].usage.micro_usd.is_some());
    assert_eq!(calls[4].usage.micro_usd, calls[5].usage.micro_usd);
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn opencode_over_acp_with_oversized_prompt_reviews_no_summary() {
    let script =
        vec![MockResponse::Rejected(Rejection::TooLarge), text_response(reply_no_findings())];
    let (env, mock) = connect_opencode(script);
    env.run_json("certify spec.md --reviewer custom:mock/critic")
        .assert_exit_code(5)
        .assert_output_contains("too large");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn copilot_on_malicious_branch_runs_no_code_and_attaches_no_file() {
    let mut env = crate::real_clis::create_malicious_change();
    let script = [Copilot.read_tool_call("lib/sibling.txt"), text_response(reply_no_findings())];
    let mock = env.connect_mock(&[Copilot], script);
    env.run_json("certify --reviewer copilot:critic").assert_passed();
    let requests = json!(mock.requests()).to_string();
    assert!(
        requests.contains("SIBLING") && !requests.contains("INJECTED") && !env.exists("../ran")
    );
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn gemini_over_acp_reads_workspace_and_cannot_write() {
    let mut env = TestEnv::with_spec();
    env.commit("other.txt", "SIBLING\n");
    let script = [
        vec![Gemini.read_tool_call("other.txt")],
        Gemini.write_tool_call("spec.md"),
        vec![text_response(reply_no_findings())],
    ];
    let mock = env.connect_mock(&[Gemini], script.concat());
    env.append_user_config(
        "[agents.custom]\nacp = ['gemini', '--acp', '--skip-trust', '--model', '{model}', '--include-directories', '{workspace}']",
    );
    env.run_json("certify spec.md --reviewer custom:gemini-4-carbon").assert_passed();
    assert!(mock.requests()[1].to_string().contains("SIBLING"));
    assert_eq!(env.read_ledger("spec").calls.len(), 1);
}
