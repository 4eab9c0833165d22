//! Anthropic's Messages API.

use ledger_schema::Usage;
use serde_json::{Value, json};

use super::{
    CompletionRequest, CompletionResponse, ProviderProtocol, ToolCall, append_string,
    build_bearer_header, ensure_version_suffix, insert_before_last,
};
use crate::agent::{StopReason, sum_counts, to_owned_string};
use crate::secrets::read_env_variable;
use crate::store::image::ImageFile;

/// The output token limit, which includes reasoning tokens.
const MAX_OUTPUT_TOKENS: usize = 64_000;

/// The model versions that support an effort, but do not think unless the request enables it.
const OPT_IN_THINKING_VERSIONS: [&str; 3] = ["-4-6", "-4-7", "-4-8"];

const BEARER_TOKEN_VARIABLE: &str = "ANTHROPIC_AUTH_TOKEN";

pub struct Anthropic;

impl ProviderProtocol for Anthropic {
    fn vendor(&self) -> &'static str {
        "anthropic"
    }

    fn default_base_url(&self) -> Option<String> {
        read_env_variable("ANTHROPIC_BASE_URL").or(Some("https://api.anthropic.com".into()))
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["ANTHROPIC_API_KEY", BEARER_TOKEN_VARIABLE]
    }

    fn default_model(&self) -> Option<&'static str> {
        Some("claude-opus-5-6")
    }

    fn build_completion_url(&self, base_url: &str, _: &str) -> String {
        ensure_version_suffix(base_url, "/v1") + "/messages"
    }

    fn build_auth_header(&self, variable: &str, key: String) -> (&'static str, String) {
        if variable == BEARER_TOKEN_VARIABLE {
            build_bearer_header(&key)
        } else {
            ("x-api-key", key)
        }
    }

    /// `ANTHROPIC_CUSTOM_HEADERS` has one `Name: value` per line.
    fn list_default_headers(&self, is_vendor_server: bool) -> Vec<(String, String)> {
        let custom_headers = read_env_variable("ANTHROPIC_CUSTOM_HEADERS")
            .filter(|_| is_vendor_server)
            .unwrap_or_default();
        let custom_headers = custom_headers.lines().filter_map(|line| line.split_once(':'));
        let headers = [("anthropic-version", "2023-06-01")].into_iter().chain(custom_headers);
        headers.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
    }

    fn supports_cache_breakpoint(&self, _: &str) -> bool {
        true
    }

    /// Marks the stable prefix for caching across calls.
    fn build_user_message(&self, text: &str, stable_prefix_len: usize) -> Value {
        let (prefix, rest) = text.split_at(stable_prefix_len);
        let prefix = (stable_prefix_len > 0).then(
            || json!({ "type": "text", "text": prefix, "cache_control": { "type": "ephemeral" } }),
        );
        json!({ "role": "user", "content": prefix.into_iter().chain([json!({ "type": "text", "text": rest })]).collect::<Value>() })
    }

    fn attach_images(&self, message: &mut Value, images: &[ImageFile]) {
        let block = |image: &ImageFile| json!({ "type": "image", "source": { "type": "base64", "media_type": image.media_type, "data": image.to_base64() } });
        insert_before_last(&mut message["content"], images.iter().map(block));
    }

    fn build_request_body(&self, request: &CompletionRequest<'_>) -> Value {
        let mut body = json!({ "model": request.model, "max_tokens": MAX_OUTPUT_TOKENS, "stream": true, "messages": request.messages });
        if let Some(schema) = request.schema {
            body["output_config"] =
                json!({ "format": { "type": "json_schema", "schema": schema } });
        }
        if let Some(effort) = request.effort {
            body["output_config"]["effort"] = json!(effort);
            if OPT_IN_THINKING_VERSIONS.iter().any(|version| request.model.contains(version)) {
                body["thinking"] = json!({ "type": "adaptive" });
            }
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] = tools.map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })).collect();
            body["tool_choice"] =
                json!({ "type": if request.may_call_tools { "auto" } else { "none" } });
            // The whole conversation is cached for the request that follows a tool call.
            body["cache_control"] = json!({ "type": "ephemeral" });
        }
        body
    }

    fn handle_stream_event(&self, completion: &mut CompletionResponse, mut event: Value) {
        let delta = &event["delta"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                completion.model = to_owned_string(&event["message"]["model"]);
                update_usage(completion, &event["message"]["usage"]);
            }
            "content_block_start" if event["content_block"].is_object() => {
                let block = event["content_block"].take();
                if block["type"] == "tool_use" {
                    let [id, name] =
                        ["id", "name"].map(|key| to_owned_string(&block[key]).unwrap_or_default());
                    completion.tool_calls.push(ToolCall { id, name, arguments: String::new() });
                }
                completion.text.extend(block["text"].as_str());
                completion.raw_blocks.push(block);
            }
            "content_block_delta" => {
                completion.text.extend(delta["text"].as_str());
                completion
                    .tool_calls
                    .last_mut()
                    .into_iter()
                    .for_each(|call| call.arguments.extend(delta["partial_json"].as_str()));
                if let Some(block) = completion.raw_blocks.last_mut() {
                    for key in ["text", "thinking", "signature"]
                        .into_iter()
                        .filter(|&key| delta[key].is_string())
                    {
                        append_string(&mut block[key], &delta[key]);
                    }
                }
            }
            "message_delta" => {
                completion.stop_reason = delta["stop_reason"].as_str().map(StopReason::parse);
                if let (Some(StopReason::Refused(reason)), Some(category)) = (
                    &mut completion.stop_reason,
                    to_owned_string(&delta["stop_details"]["category"]),
                ) {
                    *reason = format!("category {category}");
                }
                update_usage(completion, &event["usage"]);
            }
            "message_stop" => completion.is_finished = true,
            _ => {}
        }
    }

    fn build_follow_up_messages(
        &self,
        mut completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value> {
        for (block, call) in completion
            .raw_blocks
            .iter_mut()
            .filter(|block| block["type"] == "tool_use")
            .zip(&completion.tool_calls)
        {
            block["input"] = serde_json::from_str(&call.arguments).unwrap_or(json!({}));
        }
        let results = completion.tool_calls.iter().zip(results).map(|(call, result)| json!({ "type": "tool_result", "tool_use_id": call.id, "content": result }));
        let results = Some(results.collect::<Vec<_>>()).filter(|results| !results.is_empty());
        let results = results.map(|results| json!({ "role": "user", "content": results }));
        [json!({ "role": "assistant", "content": completion.raw_blocks })]
            .into_iter()
            .chain(results)
            .collect()
    }
}

/// Merges `counts` into `completion`. Counts are cumulative, so later ones replace earlier ones.
fn update_usage(completion: &mut CompletionResponse, counts: &Value) {
    let reported = counts.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
    reported.for_each(|(name, count)| completion.raw_usage[name] = count.clone());
    completion.usage = parse_usage(&completion.raw_usage);
}

/// Anthropic's `input_tokens` excludes cache reads and writes, so they are added.
pub fn parse_usage(counts: &Value) -> Usage {
    let cache_reads = &counts["cache_read_input_tokens"];
    let cache_writes = &counts["cache_creation_input_tokens"];
    Usage {
        input_tokens: sum_counts([&counts["input_tokens"], cache_reads, cache_writes]),
        cached_tokens: cache_reads.as_u64(),
        cache_write_tokens: cache_writes.as_u64(),
        output_tokens: counts["output_tokens"].as_u64(),
        reasoning_tokens: counts["output_tokens_details"]["thinking_tokens"].as_u64(),
        ..Usage::default()
    }
}
