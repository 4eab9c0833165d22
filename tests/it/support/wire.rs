//! The wire format of each provider. Every reply reports 1,000 input and 50 output tokens.

use itertools::Itertools;
use serde_json::{Value, json};

use super::With;
use super::mock::{Headers, MockResponse, Rejection};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Anthropic,
    Responses,
    Chat,
    Google,
    Ollama,
}

enum Content {
    Text(String),
    Tool(&'static str, Value),
}

#[derive(Clone, Copy, PartialEq)]
enum FinishReason {
    Complete,
    Truncated,
    Refused,
}

impl Protocol {
    pub fn from_path(path: &str) -> Option<Self> {
        Some(match path {
            "/v1/messages" => Self::Anthropic,
            "/v1/responses" => Self::Responses,
            _ if path.ends_with("/chat/completions") => Self::Chat,
            "/api/chat" => Self::Ollama,
            _ if path.ends_with(":streamGenerateContent") => Self::Google,
            _ => return None,
        })
    }

    /// Returns the status, headers and body, or `None` for `MockResponse::Hang`.
    pub fn render(
        self,
        request: &Value,
        response: MockResponse,
        request_index: usize,
    ) -> Option<(u16, Headers, String)> {
        let id = format!("call_{request_index}");
        let build_stream = |content, finish_reason| {
            self.build_stream(&request["model"], &id, content, finish_reason)
        };
        let to_content = |reply: Value| Content::Text(reply.to_string());
        let build_unfinished_stream = |reply| {
            let mut events = build_stream(to_content(reply), FinishReason::Complete);
            events.truncate(
                events.len() - if matches!(self, Self::Anthropic | Self::Chat) { 2 } else { 1 },
            );
            events
        };
        let is_finished =
            !matches!(response, MockResponse::Broken(_) | MockResponse::Unfinished(_));
        let events = match response {
            MockResponse::Hang => return None,
            MockResponse::Raw(status, headers, body) => return Some((status, headers, body)),
            MockResponse::Rejected(cause) => return Some(self.render_rejection(cause)),
            // Claude Code takes a structured reply through a tool.
            MockResponse::Reply(reply)
                if request["tools"].to_string().contains("\"StructuredOutput\"") =>
            {
                build_stream(Content::Tool("StructuredOutput", reply), FinishReason::Complete)
            }
            MockResponse::Reply(reply) => build_stream(to_content(reply), FinishReason::Complete),
            MockResponse::Text(text) => {
                build_stream(Content::Text(text.into()), FinishReason::Complete)
            }
            MockResponse::Tool(name, input) => {
                build_stream(Content::Tool(name, input), FinishReason::Complete)
            }
            MockResponse::Truncated(reply) => {
                build_stream(to_content(reply), FinishReason::Truncated)
            }
            MockResponse::Refusal => build_stream(
                Content::Text("I cannot help with that.".into()),
                FinishReason::Refused,
            ),
            MockResponse::Unfinished(reply) => build_unfinished_stream(reply),
            MockResponse::Broken(reply) => {
                [build_unfinished_stream(reply), vec![self.build_error_event()]].concat()
            }
        };
        let frames = events.iter().map(|event| match (self, event["type"].as_str()) {
            (Self::Ollama, _) => format!("{event}\n"),
            (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
            (_, None) => format!("data: {event}\n\n"),
        });
        let done = (self == Self::Chat && is_finished).then(|| "data: [DONE]\n\n".to_owned());
        Some((200, &[("content-type", "text/event-stream")], frames.chain(done).join("")))
    }

    fn build_stream(
        self,
        model: &Value,
        id: &str,
        content: Content,
        finish_reason: FinishReason,
    ) -> Vec<Value> {
        match self {
            Self::Anthropic => build_anthropic_events(model, id, content, finish_reason),
            Self::Responses => build_responses_events(model, id, content, finish_reason),
            Self::Chat => build_chat_events(model, id, content, finish_reason),
            Self::Google => build_google_events(model, content, finish_reason),
            Self::Ollama => build_ollama_events(model, content, finish_reason),
        }
    }

    fn build_error_event(self) -> Value {
        let message = "The server is overloaded";
        match self {
            Self::Anthropic => {
                json!({ "type": "error", "error": { "type": "overloaded_error", "message": message } })
            }
            Self::Responses => {
                json!({ "type": "response.failed", "response": { "id": "r", "status": "failed", "error": { "code": "server_error", "message": message } } })
            }
            Self::Chat => json!({ "error": { "type": "server_error", "message": message } }),
            Self::Google => {
                json!({ "error": { "code": 503, "status": "UNAVAILABLE", "message": message } })
            }
            Self::Ollama => json!({ "error": message }),
        }
    }

    fn render_rejection(self, cause: Rejection) -> (u16, Headers, String) {
        let (status, kind, message) = match (self, cause) {
            (Self::Anthropic, Rejection::BadKey) => {
                (401, "authentication_error", "invalid x-api-key")
            }
            (Self::Anthropic, Rejection::RateLimit) => {
                (429, "rate_limit_error", "Too many requests")
            }
            (Self::Anthropic, Rejection::Quota) => {
                (429, "rate_limit_error", "You have reached your monthly spend limit")
            }
            (Self::Anthropic, Rejection::TooLarge) => {
                (400, "invalid_request_error", "prompt is too long: 300000 tokens > 200000 maximum")
            }
            (Self::Google, Rejection::BadKey) => (401, "UNAUTHENTICATED", "API key not valid"),
            (Self::Google, Rejection::RateLimit) => {
                (429, "RESOURCE_EXHAUSTED", "Too many requests. Please retry in 1s.")
            }
            (Self::Google, Rejection::Quota) => (
                429,
                "RESOURCE_EXHAUSTED",
                "Quota exceeded for metric: generate_content_requests, limit: 0",
            ),
            (Self::Google, Rejection::TooLarge) => (
                400,
                "INVALID_ARGUMENT",
                "The input token count exceeds the maximum number of tokens allowed",
            ),
            (_, Rejection::BadKey) => (401, "invalid_api_key", "Incorrect API key provided"),
            (_, Rejection::RateLimit) => (429, "rate_limit_exceeded", "Rate limit reached"),
            (_, Rejection::Quota) => (429, "insufficient_quota", "You exceeded your current quota"),
            (_, Rejection::TooLarge) => (
                400,
                "context_length_exceeded",
                "Your input exceeds the context window of this model",
            ),
        };
        let body = match self {
            Self::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
            Self::Google => {
                json!({ "error": { "code": status, "status": kind, "message": message } })
            }
            Self::Ollama => json!({ "error": format!("{kind}: {message}") }),
            Self::Responses | Self::Chat => {
                json!({ "error": { "type": kind, "code": kind, "message": message } })
            }
        };
        (status, &[("content-type", "application/json"), ("retry-after", "1")], body.to_string())
    }
}

/// Selects from `labels`, which are in the order: complete text, tool call, truncated, refused.
fn select_reason_label(
    content: &Content,
    finish_reason: FinishReason,
    labels: [&'static str; 4],
) -> &'static str {
    match (finish_reason, content) {
        (FinishReason::Complete, Content::Text(_)) => labels[0],
        (FinishReason::Complete, Content::Tool(..)) => labels[1],
        (FinishReason::Truncated, _) => labels[2],
        (FinishReason::Refused, _) => labels[3],
    }
}

fn split_in_half(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn build_anthropic_events(
    model: &Value,
    id: &str,
    content: Content,
    finish_reason: FinishReason,
) -> Vec<Value> {
    let stop_reason = select_reason_label(
        &content,
        finish_reason,
        ["end_turn", "tool_use", "max_tokens", "refusal"],
    );
    let (block, deltas) = match content {
        Content::Text(text) => (
            json!({ "type": "text", "text": "" }),
            split_in_half(&text).map(|text| json!({ "type": "text_delta", "text": text })),
        ),
        Content::Tool(name, input) => (
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            split_in_half(&input.to_string())
                .map(|json| json!({ "type": "input_json_delta", "partial_json": json })),
        ),
    };
    let usage = json!({ "input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1 });
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage });
    let [first, second] =
        deltas.map(|delta| json!({ "type": "content_block_delta", "index": 0, "delta": delta }));
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        first,
        second,
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 50 } }),
        json!({ "type": "message_stop" }),
    ]
}

fn build_responses_events(
    model: &Value,
    id: &str,
    content: Content,
    finish_reason: FinishReason,
) -> Vec<Value> {
    let status = select_reason_label(
        &content,
        finish_reason,
        ["completed", "completed", "incomplete", "incomplete"],
    );
    let cause = select_reason_label(
        &content,
        finish_reason,
        ["", "", "max_output_tokens", "content_filter"],
    );
    let item = match content {
        Content::Text(text) => {
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            json!({ "type": "message", "role": "assistant", "id": id, "status": status, "content": content })
        }
        Content::Tool(name, input) => {
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": input.to_string() })
        }
    };
    let usage = json!({
        "input_tokens": 1000, "input_tokens_details": { "cached_tokens": 400 },
        "output_tokens": 50, "output_tokens_details": { "reasoning_tokens": 20 }, "total_tokens": 1050,
    });
    let started = json!({ "id": "r", "object": "response", "model": model, "output": [] });
    let details = (finish_reason != FinishReason::Complete).then(|| json!({ "reason": cause }));
    let ended = started
        .clone()
        .with("status", status)
        .with("output", vec![item.clone()])
        .with("usage", usage)
        .with("incomplete_details", details);
    vec![
        json!({ "type": "response.created", "response": started }),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        json!({ "type": format!("response.{status}"), "response": ended }),
    ]
}

fn build_chat_events(
    model: &Value,
    id: &str,
    content: Content,
    finish_reason: FinishReason,
) -> Vec<Value> {
    let reason_label = select_reason_label(
        &content,
        finish_reason,
        ["stop", "tool_calls", "length", "content_filter"],
    );
    let [first, second] = match content {
        Content::Text(text) => split_in_half(&text).map(|text| json!({ "content": text })),
        Content::Tool(name, input) => {
            let [start, rest] =
                split_in_half(&input.to_string()).map(|part| json!({ "arguments": part }));
            let calls = [
                json!({ "index": 0, "id": id, "type": "function", "function": start.with("name", name) }),
                json!({ "index": 0, "function": rest }),
            ];
            calls.map(|call| json!({ "tool_calls": [call] }))
        }
    };
    let chunk = |choices: Value| json!({ "id": id, "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices });
    let usage = json!({ "prompt_tokens": 1000, "prompt_tokens_details": { "cached_tokens": 400 }, "completion_tokens": 50, "total_tokens": 1050 });
    vec![
        chunk(json!([{ "index": 0, "delta": first.with("role", "assistant") }])),
        chunk(json!([{ "index": 0, "delta": second }])),
        chunk(json!([{ "index": 0, "delta": {}, "finish_reason": reason_label }])),
        chunk(json!([])).with("usage", usage),
    ]
}

fn build_google_events(model: &Value, content: Content, finish_reason: FinishReason) -> Vec<Value> {
    let reason_label =
        select_reason_label(&content, finish_reason, ["STOP", "STOP", "MAX_TOKENS", "SAFETY"]);
    let parts = match content {
        Content::Text(text) => split_in_half(&text).map(|text| json!({ "text": text })).to_vec(),
        Content::Tool(name, args) => vec![
            json!({ "functionCall": { "name": name, "args": args }, "thoughtSignature": "U0lHTkVE" }),
        ],
    };
    let chunk = |candidate: Value| json!({ "candidates": [candidate], "modelVersion": model });
    let usage = json!({ "promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 30, "thoughtsTokenCount": 20, "totalTokenCount": 1050 });
    let last = chunk(json!({ "finishReason": reason_label })).with("usageMetadata", usage);
    parts
        .into_iter()
        .map(|part| chunk(json!({ "content": { "role": "model", "parts": [part] } })))
        .chain([last])
        .collect()
}

/// Ollama has no `done_reason` for a refusal, so a refusal is plain text.
fn build_ollama_events(model: &Value, content: Content, finish_reason: FinishReason) -> Vec<Value> {
    let cause = select_reason_label(&content, finish_reason, ["stop", "stop", "length", "stop"]);
    let messages = match content {
        Content::Text(text) => split_in_half(&text).map(|text| json!({ "content": text })).to_vec(),
        Content::Tool(name, input) => vec![
            json!({ "content": "", "tool_calls": [{ "function": { "name": name, "arguments": input } }] }),
        ],
    };
    let line = |message: Value| json!({ "model": model, "message": message.with("role", "assistant"), "done": false });
    let last = line(json!({ "content": "" }))
        .with("done", true)
        .with("done_reason", cause)
        .with("prompt_eval_count", 1000)
        .with("eval_count", 50);
    messages.into_iter().map(line).chain([last]).collect()
}
