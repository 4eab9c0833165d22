//! Requests, tools and edits of API agents, tested against a mock server.

use serde_json::{Value, json};

use crate::support::backends::APIS;
use crate::support::backends::Backend::{Anthropic, Chat, Google, Ollama, OpenAi};
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

fn make_edit_response(path: &str, find: &str) -> MockResponse {
    let edits =
        json!([{ "path": path, "find": find, "replace": "Reads may wait.\nThey time out." }]);
    MockResponse::Reply(respond("fixed", "F1").reply.with("edits", edits))
}

fn make_bad_request_response(message: &str) -> MockResponse {
    MockResponse::Raw(400, &[], json!({ "error": { "message": message } }).to_string())
}

#[test]
fn api_request_sets_schema_caching_and_truncation_options() {
    let cases = [
        (
            Anthropic,
            vec![
                ("/output_config/format/type", json!("json_schema")),
                ("/messages/0/content/0/cache_control/type", json!("ephemeral")),
            ],
        ),
        (OpenAi, vec![("/text/format/strict", json!(true)), ("/store", json!(false))]),
        (Chat, vec![("/stream_options/include_usage", json!(true))]),
        (Google, vec![("/generationConfig/responseJsonSchema/type", json!("object"))]),
        (Ollama, vec![("/truncate", json!(false)), ("/shift", json!(false))]),
    ];
    for (api, expected_fields) in cases {
        let mut env = TestEnv::with_spec();
        let mock = env.connect_mock(&[api], [text_response(reply_no_findings())]);
        env.run_json(&api.certify_command()).assert_passed();
        for (pointer, value) in expected_fields {
            assert_eq!(mock.requests()[0].pointer(pointer), Some(&value), "{api:?} {pointer}");
        }
        assert!(
            !env.exists("../home/.cache"),
            "a review by an API agent must not create a worktree"
        );
    }
}

#[test]
fn reviewer_tools_access_only_the_reviewed_commit() {
    for api in APIS {
        let mut env = TestEnv::with_spec();
        env.write("../marker.txt", "OUTSIDE");
        std::os::unix::fs::symlink(env.root.join("marker.txt"), env.repo.join("link.txt")).unwrap();
        std::os::unix::fs::symlink(&env.root, env.repo.join("parent_link")).unwrap();
        env.commit("lib/caller.py", format!("first\nNEEDLE\nghp_{}\n", "Zq3".repeat(12)));
        env.write("lib/caller.py", "OUTSIDE");
        env.write("untracked.txt", "OUTSIDE");
        let marker = env.root.join("marker.txt");
        let paths = [
            "lib/caller.py",
            "link.txt",
            "parent_link/marker.txt",
            "../marker.txt",
            marker.to_str().unwrap(),
            "untracked.txt",
            ".git/config",
        ];
        let other_responses = [
            MockResponse::Tool("search", json!({ "text": "needle" })),
            MockResponse::Tool("search", json!({ "text": "outside" })),
            MockResponse::Tool("list", json!({ "path": "lib" })),
            text_response(reply_no_findings()),
        ];
        let mock = env.connect_mock(
            &[api],
            paths.map(|path| api.read_tool_call(path)).into_iter().chain(other_responses),
        );
        env.run_json(&api.certify_command()).assert_passed();
        let request_body = mock.requests().last().unwrap().to_string();
        assert!(
            request_body.contains(r"1: first\n2: NEEDLE\n3: [redacted]")
                && request_body.contains("lib/caller.py:2: NEEDLE")
                && request_body.contains(r#""lib/caller.py\n""#),
            "{request_body}"
        );
        assert!(
            !request_body.contains("OUTSIDE") && !request_body.contains("[core]"),
            "{request_body}"
        );
        assert_eq!(
            request_body.contains("U0lHTkVE"),
            api == Google,
            "{api:?}: only Google's thought signature must be sent back"
        );
    }
}

#[test]
fn tool_calls_at_turn_limit_are_disabled() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(
        &[Anthropic],
        vec![Anthropic.read_tool_call("spec.md"); 24]
            .into_iter()
            .chain([text_response(reply_no_findings())]),
    );
    env.run_json(&Anthropic.certify_command()).assert_passed();
    assert_eq!(mock.requests()[24]["tool_choice"]["type"], "none");
}

#[test]
fn tool_output_for_large_file_is_bounded() {
    let mut env = TestEnv::with_spec();
    env.commit("big.txt", "a long line of text\n".repeat(100_000));
    let mock = env.connect_mock(&[Chat], [Chat.read_tool_call("big.txt")]);
    env.run_json(&Chat.certify_command()).assert_exit_code(5);
    assert!(mock.requests().iter().all(|request| request.to_string().len() < 700_000));
}

#[test]
fn request_to_server_without_tools_or_schemas_is_retried_without_them() {
    let mut env = TestEnv::with_spec();
    let script = [
        make_bad_request_response("this model does not support tools"),
        make_bad_request_response("response_format is not supported"),
        text_response(reply_no_findings()),
    ];
    let mock = env.connect_mock(&[Chat], script);
    assert_eq!(env.run_json(&Chat.certify_command()).assert_passed().json["calls"], 1);
    let get_key_presence =
        |request: &Value| ["tools", "response_format"].map(|key| request.get(key).is_some());
    assert_eq!(
        mock.requests().iter().map(get_key_presence).collect::<Vec<_>>(),
        [[true, false], [false, true], [false, false]]
    );
}

#[test]
fn schema_incompatible_with_tools_is_sent_in_final_request() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(
        &[Ollama],
        [MockResponse::Text("No defects found."), text_response(reply_no_findings())],
    );
    env.run_json(&Ollama.certify_command()).assert_passed();
    let get_key_presence = |request: &Value| ["tools", "format"].map(|key| !request[key].is_null());
    assert_eq!(
        mock.requests().iter().map(get_key_presence).collect::<Vec<_>>(),
        [[true, false], [false, true]]
    );
}

#[test]
fn reply_edit_to_crlf_file_preserves_line_endings() {
    let mut env = TestEnv::with_spec();
    env.commit("spec.md", SPEC.replace('\n', "\r\n"));
    let script = [
        text_response(reply_with_finding("A")),
        make_edit_response("spec.md", "absent"),
        make_edit_response("spec.md", "hour.\nReads never block."),
        text_response(reply_fixed("F1")),
        text_response(reply_no_findings()),
    ];
    let mock = env.connect_mock(&[Chat], script);
    env.run_json(&format!("converge spec.md {}", Chat.pair_flags())).assert_passed();
    assert!(env.read("spec.md").contains("an Reads may wait.\r\nThey time out.\r\n"));
    assert!(mock.requests()[2].to_string().contains("occurs 0 times"));
}

#[test]
fn reply_edit_outside_worktree_is_rejected() {
    let mut env = TestEnv::with_spec();
    std::os::unix::fs::symlink(&env.root, env.repo.join("parent_link")).unwrap();
    env.commit("other.txt", "with a link\n");
    let outside_path = env.root.join("escaped.txt");
    let paths = [
        outside_path.to_str().unwrap(),
        "../../../../../../../escaped.txt",
        "parent_link/escaped.txt",
        ".GIT/escaped.txt",
    ];
    let _mock = env.connect_mock(
        &[Chat],
        [text_response(reply_with_finding("A"))]
            .into_iter()
            .chain(paths.map(|path| make_edit_response(path, ""))),
    );
    let command = format!("converge spec.md --allow '**' {}", Chat.pair_flags());
    env.run_json(&command)
        .assert_exit_code(5)
        .assert_output_contains("not a path inside the project");
    env.run_json(&command)
        .assert_exit_code(5)
        .assert_output_contains("symbolic link")
        .assert_output_contains("not a path inside the project");
    assert!(!outside_path.exists());
}

#[test]
fn request_during_outage_is_retried_unless_retry_delay_is_long() {
    let cases: [(&[_], _, _); 2] = [
        (&[("retry-after", "0")], 4, "502"),
        (&[("retry-after", "3600")], 1, "a retry delay of 3600s"),
    ];
    for (headers, request_count, expected_message) in cases {
        let mut env = TestEnv::with_spec();
        let mock = env.connect_mock(
            &[OpenAi],
            [MockResponse::Raw(502, headers, "<html>Bad gateway</html>".into())],
        );
        env.run_json(&OpenAi.certify_command())
            .assert_exit_code(5)
            .assert_output_contains("unavailable")
            .assert_output_contains(expected_message);
        assert_eq!(mock.requests().len(), request_count);
    }
}

#[test]
fn response_with_unknown_stop_reason_is_an_error() {
    let chunk = json!({ "choices": [{ "delta": { "content": reply_no_findings().reply.to_string() }, "finish_reason": "abort" }] });
    let mut env = TestEnv::with_spec();
    let _mock =
        env.connect_mock(&[Chat], [MockResponse::Raw(200, &[], format!("data: {chunk}\n\n"))]);
    env.run_json(&Chat.certify_command()).assert_exit_code(5).assert_output_contains("abort");
}

#[test]
fn agent_selection_from_api_keys_prefers_two_vendors() {
    let cases = [
        (&[Anthropic, Google][..], ["anthropic", "google"]),
        (&[OpenAi], ["openai:gpt-6.2-sol", "openai"]),
    ];
    for (apis, expected_pair) in cases {
        let mut env = TestEnv::with_spec();
        env.clear_user_config();
        let _mock = env.connect_mock(apis, [text_response(reply_no_findings())]);
        let parameters = &env
            .run_json("converge spec.md")
            .assert_passed()
            .assert_output_contains("billed to a key")
            .json["pass"]["terms"];
        assert_eq!(
            [&parameters["implementer"]["agent"], &parameters["reviewers"][0]["agent"]],
            expected_pair
        );
        assert_eq!(env.run_json("certify spec.md").assert_passed().json["calls"], 1);
    }
}

#[test]
fn agent_pair_with_same_model_through_two_providers_is_refused() {
    let mut env = TestEnv::with_spec();
    let _mock = env.connect_mock(&[Anthropic, Chat], [text_response(reply_no_findings())]);
    env.run_json("converge spec.md --implementer anthropic:claude-opus-5-6 --reviewer chat:gateway/claude-opus-5.6").assert_exit_code(2).assert_output_contains("the same model");
}

#[test]
fn reply_edit_to_utf16_file_is_written_in_utf16_without_redaction() {
    let encode_utf16 = |text: &str| {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let (mut env, sample) = (TestEnv::with_spec(), format!("Use ghp_{}.", "Zq3".repeat(12)));
    env.commit("spec.md", encode_utf16(SPEC));
    let edits = json!([{ "path": "spec.md", "find": "Reads never block.", "replace": sample }]);
    let script = [
        text_response(reply_with_finding("A")),
        MockResponse::Reply(respond("fixed", "F1").reply.with("edits", edits)),
        text_response(reply_fixed("F1")),
        text_response(reply_no_findings()),
    ];
    let _mock = env.connect_mock(&[Chat], script);
    env.run_json(&format!("converge spec.md --allow-secret spec.md {}", Chat.pair_flags()))
        .assert_passed();
    assert_eq!(
        std::fs::read(env.repo.join("spec.md")).unwrap(),
        encode_utf16(&SPEC.replace("Reads never block.", &sample))
    );
}
