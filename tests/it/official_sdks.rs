//! The mock server's streams, parsed by each vendor's SDK to check that they follow its protocol.

use serde_json::{Value, json};

use crate::support::backends::APIS;
use crate::support::mock::{MockResponse, MockServer, Rejection};
use crate::support::*;

#[test]
#[ignore = "run scripts/test-official-sdks"]
fn vendor_sdks_parse_mock_responses() {
    let stop_reasons = [
        ["end_turn", "tool_use", "max_tokens", "refusal"],
        ["completed", "completed", "max_output_tokens", "content_filter"],
        ["stop", "tool_calls", "length", "content_filter"],
        ["STOP", "STOP", "MAX_TOKENS", "SAFETY"],
        ["stop", "stop", "length", "stop"],
    ];
    let (python, reply) = (std::env::var("SDK_PYTHON").unwrap(), json!({ "summary": "語" }));
    let client_script = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/agents/read_with_sdk.py");
    for (api, [complete, tool_call, truncated, refused]) in APIS.into_iter().zip(stop_reasons) {
        let script = [
            MockResponse::Reply(reply.clone()),
            MockResponse::Tool("read", reply.clone()),
            MockResponse::Truncated(reply.clone()),
            MockResponse::Refusal,
            MockResponse::Broken(reply.clone()),
            MockResponse::Rejected(Rejection::BadKey),
        ];
        let mock = MockServer::start(script);
        let output = TestEnv::outside_git()
            .command(&python, &format!("'{client_script}' {} {} 6", api.name(), mock.url))
            .output()
            .unwrap();
        let responses: Vec<Value> =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let text = reply.to_string();
        let expected = [
            json!([text, [], complete, 50]),
            json!(["", [reply], tool_call, 50]),
            json!([text, [], truncated, 50]),
            json!(["I cannot help with that.", [], refused, 50]),
        ];
        assert_eq!(responses[..4], expected, "{api:?}");
        assert!(
            responses[4].as_str().unwrap().contains("overloaded")
                && responses[5].as_str().unwrap().contains("401"),
            "{responses:?}"
        );
    }
}
