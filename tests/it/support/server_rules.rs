//! The rules that real servers apply to a request, which the mock enforces before its script.

use serde_json::{Value, json};

use super::mock::MockResponse;
use super::wire::Protocol;

/// The response of a real server that would reject this request.
pub fn find_rejection(protocol: Protocol, headers: &str, body: &Value) -> Option<MockResponse> {
    let headers = headers.to_lowercase();
    let model = body["model"].as_str().unwrap_or_default();
    let messages = body["messages"].as_array().into_iter().flatten();
    let mut tool_messages = messages.filter(|message| message["tool_calls"].is_array());
    let message = match protocol {
        Protocol::Anthropic if !headers.contains("anthropic-version:") => {
            "anthropic-version: header is required"
        }
        // The key `unscoped` stands for one that can act on several workspaces.
        Protocol::Anthropic
            if headers.contains("x-api-key: unscoped")
                && !headers.contains("anthropic-workspace-id:") =>
        {
            "anthropic-workspace-id is required"
        }
        Protocol::Responses
            if model.starts_with("gpt-4") && body["reasoning"]["effort"].is_string() =>
        {
            "Unsupported parameter: 'reasoning.effort' is not supported with this model."
        }
        Protocol::Responses
            if ["gpt-4", "gpt-5.5"].iter().any(|prefix| model.starts_with(prefix))
                && body["input"].to_string().contains(r#""prompt_cache_breakpoint":"#) =>
        {
            "prompt_cache_breakpoint is not supported on this model"
        }
        Protocol::Chat
            if model.contains("deepseek")
                && tool_messages.any(|message| !message["reasoning_content"].is_string()) =>
        {
            "The reasoning_content in the thinking mode must be passed back to the API."
        }
        _ => return None,
    };
    let error = json!({ "error": { "type": "invalid_request_error", "message": message } });
    Some(MockResponse::Raw(400, &[("content-type", "application/json")], error.to_string()))
}

/// Whether the model cannot call a tool: vLLM constrains the whole output to a request's schema.
pub fn ignores_tools(protocol: Protocol, body: &Value) -> bool {
    protocol == Protocol::Chat && body["tools"].is_array() && body["response_format"].is_object()
}
