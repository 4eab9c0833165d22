//! The behaviour of particular API servers: their stream variants, delays, caches and errors.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::backends::Backend::{Chat, Google, OpenAi};
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

fn make_stream(events: impl IntoIterator<Item = Value>) -> MockResponse {
    let frames = events.into_iter().map(|event| format!("data: {event}\n\n")).join("");
    MockResponse::Raw(200, &[], frames)
}

fn make_chat_stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> MockResponse {
    let choices = deltas.into_iter().map(|delta| json!({ "delta": delta }));
    let choices = choices.chain([json!({ "delta": {}, "finish_reason": finish_reason })]);
    make_stream(choices.map(|choice| json!({ "choices": [choice] })))
}

fn make_error_response(status: u16, message: &str) -> MockResponse {
    MockResponse::Raw(status, &[], json!({ "error": { "message": message } }).to_string())
}

fn make_read_function(path: &str) -> Value {
    json!({ "name": "read", "arguments": json!({ "path": path }).to_string() })
}

/// Certifies with a model that first streams `deltas`. Returns the messages of its second request.
fn list_follow_up_messages(model: &str, deltas: Vec<Value>) -> Vec<Value> {
    let mut env = TestEnv::with_spec();
    env.commit("a.txt", "ALPHA\n");
    env.commit("b.txt", "BETA\n");
    let script = [make_chat_stream(deltas, "tool_calls"), text_response(reply_no_findings())];
    let mock = env.connect_mock(&[Chat], script);
    env.run_json(&format!("certify spec.md --reviewer chat:{model}")).assert_passed();
    mock.requests()[1]["messages"].as_array().unwrap().clone()
}

#[test]
fn chat_message_with_server_specific_fields_is_replayed_whole() {
    let signature = json!({ "google": { "thought_signature": "U0lH" } });
    let call = json!({ "id": "c1", "type": "function", "function": make_read_function("a.txt"), "extra_content": signature });
    let deltas = vec![
        json!({ "role": "assistant", "reasoning_content": "Read ", "refusal": null }),
        json!({ "role": "assistant", "reasoning_content": "a.txt", "reasoning_details": [{ "data": "1" }] }),
        json!({ "reasoning_content": null, "tool_calls": [call.clone().with("index", 0)] }),
    ];
    let expected = json!({
        "role": "assistant", "content": "", "tool_calls": [call],
        "reasoning_content": "Read a.txt", "reasoning_details": [{ "data": "1" }],
    });
    assert_eq!(list_follow_up_messages("deepseek/deepseek-v4", deltas)[1], expected);
}

#[test]
fn chat_parallel_tool_calls_in_each_stream_variant_get_separate_results() {
    let [a, b] = ["a.txt", "b.txt"].map(make_read_function);
    let start = json!({ "name": "read", "arguments": r#"{"path":"# });
    let end = |path: &str| json!({ "arguments": format!(r#""{path}"}}"#) });
    let variants = [
        // One index for both calls.
        json!([{ "index": 0, "id": "1", "function": a }, { "index": 0, "id": "2", "function": b }]),
        // Neither an index nor an id.
        json!([{ "function": a }, { "function": b }]),
        // Neither an index nor an id, with arguments as objects.
        json!(
            ["a.txt", "b.txt"].map(
                |path| json!({ "function": { "name": "read", "arguments": { "path": path } } })
            )
        ),
        // Fragments with no index.
        json!([{ "id": "1", "function": start }, { "function": end("a.txt") }, { "id": "2", "function": b }]),
        // Interleaved fragments that repeat the id and the name, with indexes from 1.
        json!([
            { "index": 1, "id": "1", "function": start },
            { "index": 2, "id": "2", "function": start },
            { "index": 1, "id": "1", "function": end("a.txt").with("name", "read") },
            { "index": 2, "id": "", "function": end("b.txt") },
        ]),
        // Arguments as an object.
        json!([
            { "index": 0, "id": "1", "function": { "name": "read", "arguments": { "path": "a.txt" } } },
            { "index": 1, "id": "2", "function": b },
        ]),
    ];
    for calls in variants {
        let deltas = calls.as_array().unwrap().iter().map(|call| json!({ "tool_calls": [call] }));
        let messages = list_follow_up_messages("mock/critic", deltas.collect());
        let [_, _, first, second] = &messages[..] else { panic!("{calls}") };
        assert!(first["content"].to_string().contains("ALPHA"), "{calls}");
        assert!(second["content"].to_string().contains("BETA"), "{calls}");
        assert_ne!(first["tool_call_id"], second["tool_call_id"], "{calls}");
    }
}

#[test]
fn chat_completion_without_streaming_fails_without_retry() {
    let message = json!({ "content": reply_no_findings().reply.to_string() });
    let body = json!({ "choices": [{ "message": message, "finish_reason": "stop" }] });
    let headers = &[("content-type", "application/json")];
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[Chat], [MockResponse::Raw(200, headers, body.to_string())]);
    env.run_json(&Chat.certify_command())
        .assert_exit_code(5)
        .assert_output_contains("content type: application/json");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn redirect_error_names_location_without_query() {
    let headers = &[("location", "/v2/chat?session=Zq3")];
    let mut env = TestEnv::with_spec();
    let _mock = env.connect_mock(&[Chat], [MockResponse::Raw(307, headers, String::new())]);
    env.run_json(&Chat.certify_command())
        .assert_exit_code(5)
        .assert_output_contains("HTTP 307 Temporary Redirect (Location: /v2/chat)");
}

#[test]
fn chat_content_as_parts_yields_only_its_text() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "{" }] });
    let text = json!({ "type": "text", "text": reply_no_findings().reply.to_string() });
    let mut env = TestEnv::with_spec();
    let stream = make_chat_stream([json!({ "content": [thinking, text] })], "eos");
    let _mock = env.connect_mock(&[Chat], [stream]);
    env.run_json(&Chat.certify_command()).assert_passed();
}

#[test]
fn chat_reply_in_prose_is_requested_again_with_strict_schema() {
    let mut env = TestEnv::with_spec();
    let script = [MockResponse::Text("No defects."), text_response(reply_no_findings())];
    let mock = env.connect_mock(&[Chat], script);
    env.run_json(&Chat.certify_command()).assert_passed();
    assert_eq!(mock.requests()[1]["response_format"]["json_schema"]["strict"], true);
}

#[test]
fn tools_when_unsupported_are_dropped_with_note() {
    let errors = [
        (400, r#""auto" tool choice requires --enable-auto-tool-choice"#),
        (404, "No endpoints found that support tool use."),
    ];
    for (status, message) in errors {
        let mut env = TestEnv::with_spec();
        let script = [make_error_response(status, message), text_response(reply_no_findings())];
        let _mock = env.connect_mock(&[Chat], script);
        env.run_json(&Chat.certify_command())
            .assert_passed()
            .assert_output_contains("has no file tools");
    }
}

#[test]
fn tools_after_unrelated_error_are_kept() {
    let mut env = TestEnv::with_spec();
    let error = make_error_response(400, "Failed to call a function. Please adjust your prompt.");
    let mock = env.connect_mock(&[Chat], [error]);
    env.run_json(&Chat.certify_command()).assert_exit_code(5);
    assert!(mock.requests().iter().all(|request| request["tools"].is_array()));
}

#[test]
fn rate_limit_inside_stream_sets_retry_delay() {
    let message = "Rate limit reached for gpt-6.3-astra. Please try again in 3600.054s. Visit us.";
    let error = json!({ "code": "rate_limit_exceeded", "message": message });
    let mut env = TestEnv::with_spec();
    let event = json!({ "type": "response.failed", "response": { "error": error } });
    let mock = env.connect_mock(&[OpenAi], [make_stream([event])]);
    env.run_json(&OpenAi.certify_command())
        .assert_exit_code(5)
        .assert_output_contains("a retry delay of 3600s");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn openai_prompts_for_different_subjects_share_a_cache_breakpoint() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[OpenAi], [text_response(reply_no_findings())]);
    env.run_json(&OpenAi.certify_command()).assert_passed();
    env.commit("spec.md", "# Another spec\n");
    env.run_json(&OpenAi.certify_command()).assert_passed();
    let [first, second] =
        [0, 1].map(|index| mock.requests()[index]["input"][0]["content"][0].clone());
    assert_eq!(first["prompt_cache_breakpoint"]["mode"], "explicit");
    assert_eq!(first, second);
}

#[test]
fn openai_older_model_gets_only_parameters_that_it_accepts() {
    for (model, request_count) in [("gpt-5.5", 1), ("gpt-4.1", 2)] {
        let mut env = TestEnv::with_spec();
        let mock = env.connect_mock(&[OpenAi], [text_response(reply_no_findings())]);
        env.run_json(&format!("certify spec.md --reviewer openai:{model}")).assert_passed();
        assert_eq!(mock.requests().len(), request_count, "{model}");
    }
}

#[test]
fn cache_breakpoint_when_rejected_is_dropped() {
    let mut env = TestEnv::with_spec();
    let error = make_error_response(400, "Unknown parameter: 'prompt_cache_breakpoint'.");
    let mock = env.connect_mock(&[OpenAi], [error, text_response(reply_no_findings())]);
    let output = env.run_json(&OpenAi.certify_command()).assert_passed();
    assert!(!mock.requests()[1].to_string().contains("prompt_cache_breakpoint"));
    assert_eq!(output.json["pass"]["effort"], "high");
}

fn make_google_stream(text: &str, finish_reason: &str, token: Option<&str>) -> MockResponse {
    let candidate = json!({ "content": { "parts": [{ "text": text }] }, "finishReason": finish_reason, "continuationToken": token });
    let usage = json!({ "promptTokenCount": 1000, "candidatesTokenCount": 50 });
    make_stream([json!({ "candidates": [candidate], "usageMetadata": usage })])
}

#[test]
fn google_continuation_is_resumed_and_billed() {
    let reply = reply_no_findings().reply.to_string();
    let (start, end) = reply.split_at(10);
    let mut env = TestEnv::with_spec();
    let script = [
        make_google_stream(start, "CONTINUATION", Some("VE9L")),
        make_google_stream(end, "STOP", None),
    ];
    let mock = env.connect_mock(&[Google], script);
    env.run_json(&Google.certify_command()).assert_passed();
    assert_eq!(mock.requests()[1], mock.requests()[0].clone().with("continuationToken", "VE9L"));
    assert_eq!(env.read_ledger("spec").calls[0].usage.output_tokens, Some(100));
}

#[test]
fn google_continuation_without_end_is_truncated() {
    let mut env = TestEnv::with_spec();
    let _mock =
        env.connect_mock(&[Google], [make_google_stream("{", "CONTINUATION", Some("VE9L"))]);
    env.run_json(&Google.certify_command()).assert_exit_code(5).assert_output_contains("truncated");
}
