//! Agents that call an HTTP API. This module has the tool-call loop, `http` has the transport, and
//! each other submodule translates to and from one provider's JSON.

pub mod anthropic;
pub mod chat;
mod endpoint;
pub mod google;
mod http;
pub mod ollama;
pub mod openai;
mod tool_schema_mode;

use std::cell::Cell;

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{Effort, Model, Role, Usage};
use serde_json::{Map, Value};

use self::endpoint::Endpoint;
use self::http::StreamingClient;
use self::tool_schema_mode::ToolSchemaMode;
use super::file_tools::Tool;
use super::options::AgentOptions;
use super::tool_calls::describe_tool_call;
use super::{Agent, AgentError, AgentRequest, AgentResponse, Billing, StopReason, identify_model};
use crate::error::usage_error;
use crate::prompt::{self, MAX_TOOL_RESULT_BYTES, MAX_TOOL_TURNS, reply};
use crate::store::image::ImageFile;

/// The limit on requests that continue one completion.
const MAX_CONTINUATIONS: usize = 4;

/// One provider's wire format.
pub trait ProviderProtocol {
    /// The vendor to assume when a model's name does not identify one.
    fn vendor(&self) -> &'static str;

    /// The base URL to use unless the user sets one. It may include the API version.
    fn default_base_url(&self) -> Option<String>;

    /// The environment variables that may hold the API key. Empty if no key is needed.
    fn key_variables(&self) -> &'static [&'static str] {
        &[]
    }

    fn default_model(&self) -> Option<&'static str> {
        None
    }

    fn build_completion_url(&self, base_url: &str, model: &str) -> String;

    /// The name and value of the header for `key`, which was read from `variable`.
    fn build_auth_header(&self, _variable: &str, key: String) -> (&'static str, String) {
        build_bearer_header(&key)
    }

    /// The other headers of each request. Only a vendor's server gets any from the environment.
    fn list_default_headers(&self, _is_vendor_server: bool) -> Vec<(String, String)> {
        Vec::new()
    }

    fn initial_tool_schema_mode(&self) -> ToolSchemaMode {
        ToolSchemaMode::Combined
    }

    /// Whether a message for `model` may mark the end of a prefix to cache.
    fn supports_cache_breakpoint(&self, _model: &str) -> bool {
        false
    }

    /// Whether responses are JSON Lines rather than server-sent events.
    fn streams_json_lines(&self) -> bool {
        false
    }

    /// The URL that reports whether a model supports tools. Only for providers that never accept
    /// tools and a schema in one request.
    fn build_capabilities_url(&self, _base_url: &str) -> Option<String> {
        None
    }

    /// Builds a user message. Unless `stable_prefix_len` is 0, it has a cache breakpoint at that
    /// offset of `text`.
    fn build_user_message(&self, text: &str, _stable_prefix_len: usize) -> Value {
        serde_json::json!({ "role": "user", "content": text })
    }

    /// Adds `images` to the user message `message`.
    fn attach_images(&self, message: &mut Value, images: &[ImageFile]);

    fn build_request_body(&self, completion_request: &CompletionRequest<'_>) -> Value;

    /// Applies one stream event to `completion`.
    fn handle_stream_event(&self, completion: &mut CompletionResponse, event: Value);

    /// Builds the messages that replay `completion` verbatim and return `results` for its tool
    /// calls.
    fn build_follow_up_messages(
        &self,
        completion: CompletionResponse,
        results: Vec<String>,
    ) -> Vec<Value>;
}

/// The provider-independent inputs of one HTTP request.
pub struct CompletionRequest<'a> {
    pub base_url: &'a str,
    pub model: &'a str,
    pub effort: Option<Effort>,
    pub messages: &'a [Value],
    pub tools: &'a [Tool],
    /// Whether `tools` may still be called. Earlier tool calls need them declared even if not.
    pub may_call_tools: bool,
    pub schema: Option<&'a Value>,
    /// The prefix of the prompt that is identical across calls.
    pub stable_prefix: &'a str,
    /// Set if the request continues an unfinished completion of the same messages.
    pub continuation_token: Option<&'a str>,
}

/// The result accumulated from one response stream.
#[derive(Clone, Default)]
pub struct CompletionResponse {
    text: String,
    tool_calls: Vec<ToolCall>,
    /// The provider's content blocks, which must be sent back unchanged.
    raw_blocks: Vec<Value>,
    /// The message's provider-specific fields, which must also be sent back.
    raw_fields: Map<String, Value>,
    stop_reason: Option<StopReason>,
    /// Set if the server stopped early, and can continue in another request.
    continuation_token: Option<String>,
    /// Whether the stream reached its last event.
    is_finished: bool,
    /// The provider's token counts, if they arrive incrementally.
    raw_usage: Value,
    usage: Usage,
    model: Option<String>,
}

#[derive(Clone, Default)]
pub struct ToolCall {
    id: String,
    name: String,
    /// JSON text, which may arrive in fragments.
    arguments: String,
}

pub struct ApiAgent {
    protocol: &'static dyn ProviderProtocol,
    endpoint: Endpoint,
    model: String,
    tool_schema_mode: Cell<ToolSchemaMode>,
    sends_cache_breakpoint: Cell<bool>,
    /// Why the model has no tools, until a response has carried the note.
    pending_note: Cell<Option<String>>,
}

impl ApiAgent {
    pub fn new(
        protocol: &'static dyn ProviderProtocol,
        name: &str,
        base_url: Option<String>,
        options: AgentOptions,
    ) -> Result<Self> {
        let model = options.model.clone().or(protocol.default_model().map(Into::into));
        let model = model.ok_or_else(|| {
            usage_error(
                format!("the agent `{name}` needs a model"),
                format!("Name a model, as in `{name}:MODEL`"),
            )
        })?;
        Ok(Self {
            protocol,
            endpoint: Endpoint::new(protocol, name, &model, base_url, options)?,
            tool_schema_mode: protocol.initial_tool_schema_mode().into(),
            sends_cache_breakpoint: protocol.supports_cache_breakpoint(&model).into(),
            pending_note: Cell::default(),
            model,
        })
    }

    fn set_tool_schema_mode(&self, mode: ToolSchemaMode, reason: impl std::fmt::Display) {
        if self.tool_schema_mode.replace(mode).offers_tools() && !mode.offers_tools() {
            self.pending_note
                .set(Some(format!("has no file tools, and reads only its prompt: {reason}")));
        }
    }

    /// Asks the server whether the model supports tools, if it can tell and has not been asked.
    async fn detect_tool_support(&self, client: &StreamingClient<'_>) {
        let Some(url) = &self.endpoint.capabilities_url else { return };
        if self.tool_schema_mode.get() == ToolSchemaMode::Combined {
            let supports_tools = client.supports_tools(url, &self.model).await;
            let mode = if supports_tools {
                ToolSchemaMode::Sequential
            } else {
                ToolSchemaMode::SchemaOnly
            };
            self.set_tool_schema_mode(
                mode,
                "the server does not report tool support for its model",
            );
        }
    }

    fn build_prompt_message(&self, request: &AgentRequest<'_>, stable_prefix: &str) -> Value {
        let prefix_len = if self.sends_cache_breakpoint.get() { stable_prefix.len() } else { 0 };
        let mut message = self.protocol.build_user_message(request.prompt, prefix_len);
        if !request.images.is_empty() {
            self.protocol.attach_images(&mut message, request.images);
        }
        message
    }

    /// Requests one completion, and continues it while the server offers to.
    async fn request_completion(
        &self,
        client: &StreamingClient<'_>,
        request: &AgentRequest<'_>,
        completion_request: &CompletionRequest<'_>,
    ) -> Result<CompletionResponse, AgentError> {
        let mut completion = self
            .stream_completion(client, request, completion_request, &CompletionResponse::default())
            .await?;
        for _ in 0..MAX_CONTINUATIONS {
            let Some(token) = completion.continuation_token.take() else { break };
            let continuation =
                CompletionRequest { continuation_token: Some(&token), ..*completion_request };
            let CompletionResponse { text, tool_calls, raw_blocks, model, .. } = completion;
            let initial =
                CompletionResponse { text, tool_calls, raw_blocks, model, ..Default::default() };
            completion = self.stream_completion(client, request, &continuation, &initial).await?;
        }
        if completion.stop_reason != Some(StopReason::Complete) {
            completion.tool_calls.clear();
        }
        Ok(completion)
    }

    /// Sends one request within the run's limits, and records its usage and cost.
    async fn stream_completion(
        &self,
        client: &StreamingClient<'_>,
        request: &AgentRequest<'_>,
        completion_request: &CompletionRequest<'_>,
        initial: &CompletionResponse,
    ) -> Result<CompletionResponse, AgentError> {
        let check_limits = || {
            request
                .remaining_quota
                .find_reached_limit(request.usage_counter.total())
                .map_or(Ok(()), |limit| Err(AgentError::Limit(limit)))
        };
        let record_attempt =
            |completion: &CompletionResponse| {
                if !completion.text.is_empty() {
                    request.partial_reply.replace(completion.text.clone());
                }
                let price = request
                    .prices
                    .find_price(&self.identify_responding_model(completion))
                    .or_else(|| request.prices.find_price(&self.model()));
                request.usage_counter.add(price.map_or(completion.usage, |price| {
                    price.estimate_request_cost(completion.usage)
                }));
            };
        let completion = client
            .stream_completion(
                &self.endpoint.completion_url,
                &self.protocol.build_request_body(completion_request),
                initial,
                &check_limits,
                &record_attempt,
            )
            .await?;
        // Some servers truncate the start of a long prompt, which only the token count reveals.
        let prompt_bytes = request.prompt.len() as u64;
        if let Some(input_tokens) = completion.usage.input_tokens.filter(|&input_tokens| {
            prompt_bytes > 32 * 1024
                && input_tokens > 0
                && input_tokens.saturating_mul(16) < prompt_bytes
        }) {
            return Err(AgentError::PromptTooLarge(format!(
                "the server read only {input_tokens} tokens of a {prompt_bytes}-byte prompt"
            )));
        }
        Ok(completion)
    }

    fn identify_responding_model(&self, completion: &CompletionResponse) -> Model {
        let declared = self.model();
        let reported = completion
            .model
            .as_ref()
            .filter(|&name| !name.is_empty() && *name != self.model && name != declared.name());
        let server =
            self.endpoint.completion_url.authority().rsplit('@').next().unwrap_or_default();
        reported.map_or(declared, |name| identify_model(server, name))
    }

    fn build_response(&self, completion: CompletionResponse) -> Result<AgentResponse, AgentError> {
        Ok(AgentResponse {
            model: Some(self.identify_responding_model(&completion)),
            truncated: completion
                .stop_reason
                .unwrap_or(StopReason::Unknown(String::new()))
                .check_truncated()?,
            text: completion.text,
            notes: self.pending_note.take().into_iter().collect(),
            ..AgentResponse::default()
        })
    }
}

#[async_trait(?Send)]
impl Agent for ApiAgent {
    fn model(&self) -> Model {
        identify_model(self.protocol.vendor(), self.model.trim_end_matches(":latest"))
    }

    fn has_filesystem_access(&self) -> bool {
        false
    }

    /// All models of the three built-in vendors support images. Other servers may drop them
    /// silently.
    fn supports_images(&self, says: Option<bool>) -> bool {
        says.unwrap_or(self.protocol.default_model().is_some())
    }

    fn default_review_effort(&self) -> Option<Effort> {
        Some(Effort::REVIEW_DEFAULT)
    }

    fn query_version(&self) -> Option<String> {
        Some(self.endpoint.completion_url.origin().ascii_serialization())
    }

    fn build_login_hint(&self) -> String {
        self.endpoint.build_login_hint()
    }

    fn probe(&self, _: Role) -> Result<Billing> {
        self.endpoint.probe()
    }

    async fn send_request(&self, request: &AgentRequest<'_>) -> Result<AgentResponse, AgentError> {
        let client = StreamingClient::new(self.protocol, &self.endpoint, request.idle_timeout)?;
        self.detect_tool_support(&client).await;
        let tools = request.file_tools.map_or_default(super::file_tools::FileTools::list_tools);
        let stable_prefix = prompt::get_cacheable_prefix(request.prompt);
        let mut has_breakpoint = self.sends_cache_breakpoint.get();
        let mut messages = vec![self.build_prompt_message(request, stable_prefix)];
        let mut tool_turn_count = 0;
        let mut tool_result_bytes = 0;
        let mut must_conclude = false;
        loop {
            let mode = self.tool_schema_mode.get();
            let offers_tools = mode.offers_tools() && !tools.is_empty();
            let may_call_tools = offers_tools && !must_conclude;
            let completion_request = CompletionRequest {
                base_url: &self.endpoint.base_url,
                model: &self.model,
                effort: request.effort,
                messages: &messages,
                tools: if offers_tools { &tools } else { &[] },
                may_call_tools,
                schema: mode.sends_schema(may_call_tools).then_some(request.schema),
                stable_prefix,
                continuation_token: None,
            };
            let completion =
                match self.request_completion(&client, request, &completion_request).await {
                    // Some servers reject an effort only together with tools, which matter more.
                    Err(error) if request.effort.is_some() && error.mentions_effort() => {
                        return Err(error);
                    }
                    Err(AgentError::Rejected(message))
                        if has_breakpoint && message.contains("prompt_cache_breakpoint") =>
                    {
                        has_breakpoint = false;
                        self.sends_cache_breakpoint.set(false);
                        messages[0] = self.build_prompt_message(request, stable_prefix);
                        continue;
                    }
                    Err(error) => {
                        // A server that has answered with a tool call supports tools.
                        let fallback = mode
                            .select_fallback(&error, may_call_tools)
                            .filter(|fallback| fallback.offers_tools() || tool_turn_count == 0);
                        let Some(fallback) = fallback else { return Err(error) };
                        self.set_tool_schema_mode(fallback, error);
                        continue;
                    }
                    Ok(completion) => completion,
                };
            match request.file_tools.filter(|_| may_call_tools && !completion.tool_calls.is_empty())
            {
                Some(file_tools) => {
                    let results = completion.tool_calls.iter().map(|call| {
                        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
                        request
                            .tool_calls
                            .borrow_mut()
                            .push(describe_tool_call(&call.name, &arguments));
                        let result = if tool_result_bytes < MAX_TOOL_RESULT_BYTES {
                            file_tools.run_tool(&call.name, &arguments)
                        } else {
                            prompt::FINAL_ANSWER_PROMPT.into()
                        };
                        tool_result_bytes += result.len();
                        result
                    });
                    let results = results.collect();
                    messages.extend(self.protocol.build_follow_up_messages(completion, results));
                    tool_turn_count += 1;
                    must_conclude = tool_turn_count >= MAX_TOOL_TURNS
                        || tool_result_bytes >= MAX_TOOL_RESULT_BYTES;
                }
                None if mode == ToolSchemaMode::Sequential
                    && may_call_tools
                    && completion.stop_reason == Some(StopReason::Complete)
                    && !reply::has_keys_of(&completion.text, request.schema) =>
                {
                    messages.extend(self.protocol.build_follow_up_messages(completion, Vec::new()));
                    must_conclude = true;
                }
                None => return self.build_response(completion),
            }
            if must_conclude {
                messages.push(self.protocol.build_user_message(prompt::FINAL_ANSWER_PROMPT, 0));
            }
        }
    }
}

fn build_bearer_header(token: &str) -> (&'static str, String) {
    ("authorization", format!("Bearer {token}"))
}

/// `base_url` with exactly one `version` suffix.
fn ensure_version_suffix(base_url: &str, version: &str) -> String {
    format!("{}{version}", base_url.trim_end_matches(version))
}

/// Appends the string `fragment` to the JSON string `target`.
fn append_string(target: &mut Value, fragment: &Value) {
    match (target, fragment.as_str()) {
        (Value::String(text), Some(fragment)) => text.push_str(fragment),
        (target, Some(fragment)) => *target = fragment.into(),
        (_, None) => {}
    }
}

/// Inserts `images` before the last of a message's `parts`, which has the prompt's closing
/// instructions.
fn insert_before_last(parts: &mut Value, images: impl Iterator<Item = Value>) {
    if let Some(parts) = parts.as_array_mut() {
        let last = parts.pop();
        parts.extend(images.chain(last));
    }
}

fn iter_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
