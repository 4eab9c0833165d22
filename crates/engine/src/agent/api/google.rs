//! Google's Gemini API, which caches a repeated prefix automatically.

use ledger_schema::{Effort, Usage};
use serde_json::{Value, json};

use super::{
    CompletionRequest, CompletionResponse, ProviderProtocol, ToolCall, ensure_version_suffix,
    insert_before_last, iter_array,
};
use crate::agent::{StopReason, sum_counts, to_owned_string};
use crate::secrets::read_env_variable;
use crate::store::image::ImageFile;

pub struct Google;

pub fn build_thinking_config(effort: Effort) -> Value {
    json!({ "thinkingLevel": effort.to_string().to_uppercase() })
}

impl ProviderProtocol for Google {
    fn vendor(&self) -> &'static str {
        "google"
    }

    fn default_base_url(&self) -> Option<String> {
        read_env_variable("GOOGLE_GEMINI_BASE_URL")
            .or(Some("https://generativelanguage.googleapis.com".into()))
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["GEMINI_API_KEY", "GOOGLE_API_KEY"]
    }

    fn default_model(&self) -> Option<&'static str> {
        Some("gemini-4-carbon")
    }

    fn build_completion_url(&self, base_url: &str, model: &str) -> String {
        // A Vertex AI URL has its version before the project.
        let base_url = if base_url.ends_with("/publishers/google") {
            base_url.to_owned()
        } else {
            ensure_version_suffix(base_url, "/v1beta")
        };
        format!("{base_url}/models/{model}:streamGenerateContent?alt=sse")
    }

    fn build_auth_header(&self, _: &str, key: String) -> (&'static str, String) {
        ("x-goog-api-key", key)
    }

    fn build_user_message(&self, text: &str, _: usize) -> Value {
        json!({ "role": "user", "parts": [{ "text": text }] })
    }

    fn attach_images(&self, message: &mut Value, images: &[ImageFile]) {
        let part = |image: &ImageFile| json!({ "inlineData": { "mimeType": image.media_type, "data": image.to_base64() } });
        insert_before_last(&mut message["parts"], images.iter().map(part));
    }

    fn build_request_body(&self, request: &CompletionRequest<'_>) -> Value {
        let mut body = json!({ "contents": request.messages });
        if let Some(schema) = request.schema {
            body["generationConfig"] =
                json!({ "responseMimeType": "application/json", "responseJsonSchema": schema });
        }
        if let Some(token) = request.continuation_token {
            body["continuationToken"] = token.into();
        }
        if let Some(effort) = request.effort {
            body["generationConfig"]["thinkingConfig"] = build_thinking_config(effort);
        }
        if request.may_call_tools {
            let tools = request.tools.iter();
            let tools = tools.map(|tool| json!({ "name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters }));
            body["tools"] = json!([{ "functionDeclarations": tools.collect::<Value>() }]);
        }
        body
    }

    fn handle_stream_event(&self, completion: &mut CompletionResponse, event: Value) {
        let candidate = &event["candidates"][0];
        for part in iter_array(&candidate["content"]["parts"]) {
            completion.text.extend(part["text"].as_str().filter(|_| part["thought"] != true));
            if let Some(call) = part.get("functionCall") {
                let [id, name] =
                    ["id", "name"].map(|key| to_owned_string(&call[key]).unwrap_or_default());
                completion.tool_calls.push(ToolCall {
                    id,
                    name,
                    arguments: call["args"].to_string(),
                });
            }
            completion.raw_blocks.push(part.clone());
        }
        let blocked =
            to_owned_string(&event["promptFeedback"]["blockReason"]).map(StopReason::Refused);
        if let Some(stop_reason) =
            blocked.or(candidate["finishReason"].as_str().map(StopReason::parse))
        {
            completion.stop_reason = Some(stop_reason);
            completion.is_finished = true;
        }
        if let Some(token) = to_owned_string(&candidate["continuationToken"]) {
            completion.continuation_token = Some(token);
        }
        if candidate["finishReason"].as_str().is_some_and(|reason| reason != "CONTINUATION") {
            completion.continuation_token = None;
        }
        completion.model = to_owned_string(&event["modelVersion"]).or(completion.model.take());
        if let Some(counts) = event.get("usageMetadata") {
            completion.usage = Usage {
                input_tokens: counts["promptTokenCount"].as_u64(),
                cached_tokens: counts["cachedContentTokenCount"].as_u64(),
                output_tokens: sum_counts([
                    &counts["candidatesTokenCount"],
                    &counts["thoughtsTokenCount"],
                ]),
                reasoning_tokens: counts["thoughtsTokenCount"].as_u64(),
                ..Usage::default()
            };
        }
    }

    fn build_follow_up_messages(
        &self,
        completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value> {
        let results = completion.tool_calls.iter().zip(results).map(|(call, result)| {
            let mut response = json!({ "name": call.name, "response": { "output": result } });
            if !call.id.is_empty() {
                response["id"] = call.id.as_str().into();
            }
            json!({ "functionResponse": response })
        });
        let results = Some(results.collect::<Vec<_>>())
            .filter(|parts| !parts.is_empty())
            .map(|parts| json!({ "role": "user", "parts": parts }));
        [json!({ "role": "model", "parts": completion.raw_blocks })]
            .into_iter()
            .chain(results)
            .collect()
    }
}
