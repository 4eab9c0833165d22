//! The Responses API, which the `openai` agent uses.

use ledger_schema::{Digest, Usage};
use review_core::pricing::to_micro_usd;
use serde_json::{Value, json};

use super::{
    CompletionRequest, CompletionResponse, ProviderProtocol, ToolCall, insert_before_last,
    iter_array,
};
use crate::agent::{StopReason, to_owned_string};
use crate::secrets::read_env_variable;
use crate::store::image::ImageFile;

/// The first GPT version whose cache matches a prefix only at a breakpoint. Earlier versions reject
/// a breakpoint.
const MIN_BREAKPOINT_VERSION: (u32, u32) = (5, 6);

pub struct Responses;

impl ProviderProtocol for Responses {
    fn vendor(&self) -> &'static str {
        "openai"
    }

    fn default_base_url(&self) -> Option<String> {
        read_env_variable("OPENAI_BASE_URL").or(Some("https://api.openai.com/v1".into()))
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["OPENAI_API_KEY"]
    }

    fn default_model(&self) -> Option<&'static str> {
        Some("gpt-6.3-astra")
    }

    fn build_completion_url(&self, base_url: &str, _: &str) -> String {
        format!("{base_url}/responses")
    }

    fn supports_cache_breakpoint(&self, model: &str) -> bool {
        parse_gpt_version(model).is_some_and(|version| version >= MIN_BREAKPOINT_VERSION)
    }

    fn build_user_message(&self, text: &str, stable_prefix_len: usize) -> Value {
        let (prefix, rest) = text.split_at(stable_prefix_len);
        let prefix = (stable_prefix_len > 0).then(
            || json!({ "type": "input_text", "text": prefix, "prompt_cache_breakpoint": { "mode": "explicit" } }),
        );
        json!({ "role": "user", "content": prefix.into_iter().chain([json!({ "type": "input_text", "text": rest })]).collect::<Value>() })
    }

    fn attach_images(&self, message: &mut Value, images: &[ImageFile]) {
        let part = |image: &ImageFile| json!({ "type": "input_image", "image_url": image.to_data_url(), "detail": "auto" });
        insert_before_last(&mut message["content"], images.iter().map(part));
    }

    fn build_request_body(&self, request: &CompletionRequest<'_>) -> Value {
        let mut body = json!({
            "model": request.model,
            "input": request.messages,
            "stream": true,
            // The server stores nothing, so each request must include the earlier reasoning.
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": Digest::from_value(&request.stable_prefix).short(),
        });
        if let Some(schema) = request.schema {
            body["text"] = json!({ "format": { "type": "json_schema", "name": "reply", "strict": true, "schema": schema } });
        }
        if let Some(effort) = request.effort {
            body["reasoning"] = json!({ "effort": effort });
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| {
                json!({ "type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": true })
            });
            body["tools"] = tools.collect();
            body["tool_choice"] = json!(if request.may_call_tools { "auto" } else { "none" });
        }
        body
    }

    fn handle_stream_event(&self, completion: &mut CompletionResponse, event: Value) {
        let response = &event["response"];
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.done" => handle_output_item(completion, &event["item"]),
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                if completion.raw_blocks.is_empty() {
                    iter_array(&response["output"])
                        .for_each(|item| handle_output_item(completion, item));
                }
                let status =
                    response["status"].as_str().unwrap_or(kind.trim_start_matches("response."));
                completion.stop_reason.get_or_insert(StopReason::parse(
                    response["incomplete_details"]["reason"].as_str().unwrap_or(status),
                ));
                completion.usage = parse_usage(&response["usage"], "input", "output");
                completion.model = to_owned_string(&response["model"]);
                completion.is_finished = true;
            }
            _ => {}
        }
    }

    fn build_follow_up_messages(
        &self,
        completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value> {
        let results = completion.tool_calls.iter().zip(results);
        let results = results.map(|(call, result)| json!({ "type": "function_call_output", "call_id": call.id, "output": result }));
        completion.raw_blocks.into_iter().chain(results).collect()
    }
}

/// The major and minor version in a name such as `gpt-6.3-astra` or `gpt-6-luna`.
fn parse_gpt_version(model: &str) -> Option<(u32, u32)> {
    let version = model.strip_prefix("gpt-")?.split('-').next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn handle_output_item(completion: &mut CompletionResponse, item: &Value) {
    if item["type"] == "function_call" {
        let [id, name, arguments] = ["call_id", "name", "arguments"]
            .map(|key| to_owned_string(&item[key]).unwrap_or_default());
        completion.tool_calls.push(ToolCall { id, name, arguments });
    } else if let Some(refusal) =
        iter_array(&item["content"]).find_map(|part| to_owned_string(&part["refusal"]))
    {
        completion.stop_reason = Some(StopReason::Refused(refusal));
    } else if item["type"] == "message" && item["phase"] != "commentary" {
        completion.text =
            iter_array(&item["content"]).filter_map(|part| part["text"].as_str()).collect();
    }
    completion.raw_blocks.push(item.clone());
}

/// Parses usage from this API or Chat Completions, which differ only in their key prefixes.
pub fn parse_usage(counts: &Value, input_prefix: &str, output_prefix: &str) -> Usage {
    let get_detail =
        |prefix: &str, name: &str| counts[format!("{prefix}_tokens_details")][name].as_u64();
    Usage {
        input_tokens: counts[format!("{input_prefix}_tokens")].as_u64(),
        cached_tokens: get_detail(input_prefix, "cached_tokens"),
        cache_write_tokens: get_detail(input_prefix, "cache_write_tokens"),
        output_tokens: counts[format!("{output_prefix}_tokens")].as_u64(),
        reasoning_tokens: get_detail(output_prefix, "reasoning_tokens"),
        micro_usd: counts["cost"].as_f64().map(to_micro_usd),
        ..Usage::default()
    }
}
