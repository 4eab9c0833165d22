//! Prices, cost and token limits, and `--dry-run`.

use serde_json::json;

use crate::support::backends::Backend::{Anthropic, Chat, OpenAi};
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

#[test]
fn price_precedence_is_provider_then_user_config_then_builtin_table_then_unknown() {
    let mut env = TestEnv::with_spec();
    let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 50, "cost": 0.25 });
    let priced_event = json!({ "choices": [{ "delta": { "content": reply_no_findings().reply.to_string() }, "finish_reason": "stop" }], "usage": usage });
    let script = [
        text_response(reply_no_findings()),
        text_response(reply_no_findings()),
        text_response(reply_no_findings()),
        MockResponse::Raw(200, &[], format!("data: {priced_event}\n\n")),
    ];
    let _mock = env.connect_mock(&[OpenAi, Chat], script);
    let certify_new_commit = |command: &str| {
        env.commit("other.txt", env.head());
        let output = env.run_text(command).assert_exit_code(0);
        (output, env.read_ledger("spec").calls.pop().unwrap().usage)
    };

    let (output, usage) = certify_new_commit(&Chat.certify_command());
    assert_eq!(usage.micro_usd, None);
    let output = output.assert_output_contains("1050 tokens at an unknown price");
    assert!(!output.stdout.contains("$0"));
    let (output, usage) = certify_new_commit(&OpenAi.certify_command());
    assert_eq!(
        (usage.micro_usd, usage.reasoning_tokens),
        (Some(600 * 8 + 160 + 50 * 40), Some(20))
    );
    output.assert_output_contains("about $0.0070");
    env.append_user_config("[prices]\n'openai/gpt-6.3-astra' = { input = 1, output = 2 }\n'mock/critic' = { input = 1, output = 2 }");
    assert_eq!(certify_new_commit(&OpenAi.certify_command()).1.micro_usd, Some(1100));
    let (_, usage) = certify_new_commit(&Chat.certify_command());
    assert_eq!((usage.micro_usd, usage.estimated), (Some(250_000), false));
}

#[test]
fn cost_and_token_limits_are_checked_before_each_call_and_request() {
    for (limit, expected_reason) in
        [("--max-cost 0.001", "cost limit"), ("--max-tokens 1000", "1000 tokens")]
    {
        for first_response in
            [text_response(reply_with_finding("A")), Anthropic.read_tool_call("spec.md")]
        {
            let mut env = TestEnv::with_spec();
            let mock = env.connect_mock(&[Anthropic], [first_response]);
            let output = env
                .run_json(&format!("converge spec.md {limit} {}", Anthropic.pair_flags()))
                .assert_exit_code(4)
                .assert_output_contains(expected_reason);
            assert_eq!(
                (mock.requests().len(), &output.json["usage"]["input_tokens"]),
                (1, &json!(1000))
            );
        }
    }
}

#[test]
fn dry_run_prints_config_and_estimate_without_side_effects() {
    let mut env = TestEnv::with_change();
    let mock = env.connect_mock(&[Anthropic], [text_response(reply_no_findings())]);
    let command = format!("converge --check 'touch $TURNS/ran' {}", Anthropic.pair_flags());
    let dry_run_command = format!("{command} --dry-run");
    env.run_text(&dry_run_command)
        .assert_exit_code(0)
        .assert_output_contains("feature against main")
        .assert_output_contains("claude-opus-5-6")
        .assert_output_contains("6 calls, about $");
    let estimate = &env.run_json(&dry_run_command).assert_exit_code(0).json["estimate"];
    assert!(
        estimate["if_clean"]["micro_usd"].as_u64() > Some(0) && estimate["if_clean"]["calls"] == 1
    );
    assert!(env.run_json("converge --dry-run").json["estimate"]["if_clean"]["micro_usd"].is_null());
    assert!(
        mock.requests().is_empty()
            && env.call_count() == 0
            && !env.exists("../turns/ran")
            && !env.exists(".git/review/feature.yaml")
    );
    env.run_json(&command).assert_passed();
    env.run_text(&dry_run_command).assert_output_contains("already passed");
}

#[test]
fn usage_of_failed_or_interrupted_call_is_counted() {
    let scripts = [
        ("--max-tokens 2000", vec![MockResponse::Unfinished(reply_no_findings().reply)], 2000),
        ("--max-time 2s", vec![Anthropic.read_tool_call("spec.md"), MockResponse::Hang], 1000),
    ];
    for (limit, script, expected_tokens) in scripts {
        let mut env = TestEnv::with_spec();
        let _mock = env.connect_mock(&[Anthropic], script);
        assert_eq!(
            env.run_json(&format!("{} {limit}", Anthropic.certify_command()))
                .assert_exit_code(4)
                .json["usage"]["input_tokens"],
            expected_tokens
        );
    }
}
