//! Ollama's native API. Its OpenAI-compatible API silently truncates long prompts.

use ledger_schema::Usage;
use serde_json::{Value, json};

use super::{CompletionRequest, CompletionResponse, ProviderProtocol, ToolCall, chat, iter_array};
use crate::agent::{StopReason, to_owned_string};
use crate::secrets::read_env_variable;
use crate::store::image::ImageFile;

const MAX_REPLY_TOKENS: usize = 8192;

pub struct Ollama;

impl ProviderProtocol for Ollama {
    fn vendor(&self) -> &'static str {
        "ollama"
    }

    /// In `OLLAMA_HOST`, the scheme and the port are optional.
    fn default_base_url(&self) -> Option<String> {
        Some(match read_env_variable("OLLAMA_HOST").as_deref().unwrap_or("127.0.0.1") {
            url if url.contains("://") => url.to_owned(),
            address if address.contains(':') => format!("http://{address}"),
            host => format!("http://{host}:11434"),
        })
    }

    fn build_completion_url(&self, base_url: &str, _: &str) -> String {
        format!("{base_url}/api/chat")
    }

    fn streams_json_lines(&self) -> bool {
        true
    }

    fn build_capabilities_url(&self, base_url: &str) -> Option<String> {
        Some(format!("{base_url}/api/show"))
    }

    fn attach_images(&self, message: &mut Value, images: &[ImageFile]) {
        message["images"] = images.iter().map(ImageFile::to_base64).collect();
    }

    fn build_request_body(&self, request: &CompletionRequest<'_>) -> Value {
        // Ollama's default context window is a few thousand tokens. It caps `num_ctx` at the
        // model's maximum.
        let prompt_bytes: usize = request
            .messages
            .iter()
            .filter_map(|message| message["content"].as_str())
            .map(str::len)
            .sum();
        let mut body = json!({
            "model": request.model,
            "messages": request.messages,
            "format": request.schema,
            "truncate": false,
            "shift": false,
            "options": { "num_ctx": (prompt_bytes / 2 + MAX_REPLY_TOKENS).next_multiple_of(MAX_REPLY_TOKENS), "num_predict": MAX_REPLY_TOKENS },
        });
        if let Some(effort) = request.effort {
            body["think"] = json!(effort);
        }
        if request.may_call_tools {
            body["tools"] = chat::build_tool_declarations(request.tools);
        }
        body
    }

    fn handle_stream_event(&self, completion: &mut CompletionResponse, event: Value) {
        completion.text.extend(event["message"]["content"].as_str());
        for call in iter_array(&event["message"]["tool_calls"]) {
            let name = to_owned_string(&call["function"]["name"]).unwrap_or_default();
            completion.tool_calls.push(ToolCall {
                id: String::new(),
                name,
                arguments: call["function"]["arguments"].to_string(),
            });
            completion.raw_blocks.push(call.clone());
        }
        if event["done"] == true {
            let input_tokens = event["prompt_eval_count"].as_u64();
            let output_tokens = event["eval_count"].as_u64();
            completion.usage = Usage { input_tokens, output_tokens, ..Usage::default() };
            completion.stop_reason = event["done_reason"].as_str().map(StopReason::parse);
            completion.is_finished = true;
        }
    }

    fn build_follow_up_messages(
        &self,
        completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value> {
        let results = completion.tool_calls.iter().zip(results).map(
            |(call, result)| json!({ "role": "tool", "tool_name": call.name, "content": result }),
        );
        [json!({ "role": "assistant", "content": completion.text, "tool_calls": completion.raw_blocks })]
            .into_iter()
            .chain(results)
            .collect()
    }
}
