//! The Chat Completions API, which most other servers and gateways implement.

use serde_json::{Map, Value, json};

use super::tool_schema_mode::ToolSchemaMode;
use super::{
    CompletionRequest, CompletionResponse, ProviderProtocol, ToolCall, append_string,
    insert_before_last, iter_array, openai,
};
use crate::agent::file_tools::Tool;
use crate::agent::{StopReason, to_owned_string};
use crate::store::image::ImageFile;

/// The keys whose value some servers repeat in every delta, instead of sending it in fragments.
const REPEATED_KEYS: [&str; 5] = ["role", "channel", "id", "type", "name"];

pub struct ChatCompletions;

impl ProviderProtocol for ChatCompletions {
    fn vendor(&self) -> &'static str {
        "unknown"
    }

    fn default_base_url(&self) -> Option<String> {
        None
    }

    fn build_completion_url(&self, base_url: &str, _: &str) -> String {
        format!("{base_url}/chat/completions")
    }

    /// With a schema in the same request, vLLM accepts tools but never calls one.
    fn initial_tool_schema_mode(&self) -> ToolSchemaMode {
        ToolSchemaMode::Sequential
    }

    fn attach_images(&self, message: &mut Value, images: &[ImageFile]) {
        message["content"] = json!([{ "type": "text", "text": message["content"] }]);
        let part = |image: &ImageFile| json!({ "type": "image_url", "image_url": { "url": image.to_data_url() } });
        insert_before_last(&mut message["content"], images.iter().map(part));
    }

    fn build_request_body(&self, request: &CompletionRequest<'_>) -> Value {
        let mut body = json!({ "model": request.model, "messages": request.messages, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(schema) = request.schema {
            body["response_format"] = json!({ "type": "json_schema", "json_schema": { "name": "reply", "strict": true, "schema": schema } });
        }
        if let Some(effort) = request.effort {
            body["reasoning_effort"] = json!(effort);
        }
        if request.may_call_tools {
            body["tools"] = build_tool_declarations(request.tools);
        }
        if request.base_url.contains("openrouter.ai") {
            // Otherwise OpenRouter may ignore the schema, or remove the middle of a long prompt.
            body["provider"] = json!({ "require_parameters": true });
            body["plugins"] = json!([{ "id": "context-compression", "enabled": false }]);
        }
        body
    }

    fn handle_stream_event(&self, completion: &mut CompletionResponse, event: Value) {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        completion.model = to_owned_string(&event["model"]).or(completion.model.take());
        completion.text.extend(delta["content"].as_str());
        let text_parts = iter_array(&delta["content"]).filter(|part| part["type"] == "text");
        completion.text.extend(text_parts.filter_map(|part| part["text"].as_str()));
        for (key, fragment) in delta.as_object().into_iter().flatten() {
            if !["role", "content", "tool_calls"].contains(&key.as_str()) {
                merge_field(&mut completion.raw_fields, key, fragment);
            }
        }
        for call_delta in iter_array(&delta["tool_calls"]).filter(|delta| delta.is_object()) {
            merge_tool_call(completion, call_delta);
        }
        match (
            &mut completion.stop_reason,
            delta["refusal"].as_str().filter(|fragment| !fragment.is_empty()),
        ) {
            (Some(StopReason::Refused(refusal)), Some(fragment)) => refusal.push_str(fragment),
            (stop, Some(fragment)) => *stop = Some(StopReason::Refused(fragment.into())),
            (_, None) => {}
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            completion.stop_reason.get_or_insert(StopReason::parse(reason));
            completion.is_finished = true;
        }
        if event["usage"].is_object() {
            completion.usage = openai::parse_usage(&event["usage"], "prompt", "completion");
        }
    }

    fn build_follow_up_messages(
        &self,
        completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value> {
        let mut assistant_message = Value::Object(completion.raw_fields);
        assistant_message["role"] = "assistant".into();
        assistant_message["content"] = completion.text.into();
        if !completion.tool_calls.is_empty() {
            let calls = completion.tool_calls.iter().zip(completion.raw_blocks);
            assistant_message["tool_calls"] =
                calls.map(|(call, raw_call)| build_replayed_call(call, raw_call)).collect();
        }
        let results = completion.tool_calls.iter().zip(results).map(
            |(call, result)| json!({ "role": "tool", "tool_call_id": call.id, "content": result }),
        );
        [assistant_message].into_iter().chain(results).collect()
    }
}

/// Applies `fragment` to `fields[key]`: strings and arrays are appended, and objects are merged.
fn merge_field(fields: &mut Map<String, Value>, key: &str, fragment: &Value) {
    if fragment.is_null() {
        return;
    }
    match (fields.entry(key).or_insert(Value::Null), fragment) {
        (target, _) if REPEATED_KEYS.contains(&key) && target == fragment => {}
        (target, Value::String(_)) => append_string(target, fragment),
        (Value::Array(items), Value::Array(new_items)) => items.extend_from_slice(new_items),
        (Value::Object(fields), Value::Object(fragments)) => {
            fragments.iter().for_each(|(key, fragment)| merge_field(fields, key, fragment));
        }
        (target, _) => target.clone_from(fragment),
    }
}

/// Applies `delta` to its call in `raw_blocks`, and updates `tool_calls` at the same index. Servers
/// may omit the `index` or the `id`, or give parallel calls the same `index`.
fn merge_tool_call(completion: &mut CompletionResponse, delta: &Value) {
    let is_set = |value: &Value| !value.is_null() && value != "";
    let is_same_call = |call: &Value| {
        let has_same = |key| !is_set(&delta[key]) || !is_set(&call[key]) || delta[key] == call[key];
        // With no id, a name starts a new call once the earlier call's arguments are complete.
        let is_complete = match &call["function"]["arguments"] {
            Value::String(json) => serde_json::from_str::<Value>(json).is_ok(),
            arguments => arguments.is_object(),
        };
        let name = &delta["function"]["name"];
        let starts_call = !is_set(&delta["id"])
            && is_set(name)
            && is_complete
            && (is_set(&delta["function"]["arguments"])
                || (is_set(&call["function"]["name"]) && *name != call["function"]["name"]));
        has_same("index") && has_same("id") && !starts_call
    };
    let index = completion.raw_blocks.iter().rposition(is_same_call).unwrap_or_else(|| {
        completion.raw_blocks.push(json!({}));
        completion.tool_calls.push(ToolCall::default());
        completion.raw_blocks.len() - 1
    });
    let raw_call = &mut completion.raw_blocks[index];
    if let (Value::Object(fields), Value::Object(fragments)) = (&mut *raw_call, delta) {
        fragments.iter().for_each(|(key, fragment)| merge_field(fields, key, fragment));
    }
    let function = &raw_call["function"];
    completion.tool_calls[index] = ToolCall {
        id: to_owned_string(&raw_call["id"])
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| format!("call_{index}")),
        name: to_owned_string(&function["name"]).unwrap_or_default(),
        arguments: match &function["arguments"] {
            arguments if !is_set(arguments) => "{}".into(),
            Value::String(json) => json.clone(),
            object => object.to_string(),
        },
    };
}

/// The standard form of `call`, with the server's own fields from `raw_call`.
fn build_replayed_call(call: &ToolCall, mut raw_call: Value) -> Value {
    if let Some(fields) = raw_call.as_object_mut() {
        fields.remove("index");
    }
    raw_call["id"] = call.id.as_str().into();
    raw_call["type"] = "function".into();
    raw_call["function"] = json!({ "name": call.name, "arguments": call.arguments });
    raw_call
}

pub fn build_tool_declarations(tools: &[Tool]) -> Value {
    let function = |tool: &Tool| json!({ "name": tool.name, "description": tool.description, "parameters": tool.parameters });
    tools.iter().map(|tool| json!({ "type": "function", "function": function(tool) })).collect()
}
