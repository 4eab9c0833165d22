//! The streaming HTTP client, with retries, that all API agents use.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use regex::Regex;
use reqwest::header::{CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Client, Response, Url};
use serde_json::{Value, json};
use sse_stream::SseByteStream;

use super::endpoint::Endpoint;
use super::{CompletionResponse, ProviderProtocol, iter_array};
use crate::agent::json_lines::JsonLinesDecoder;
use crate::agent::{AgentError, MAX_REPLY_BYTES};
use crate::http::{self, MAX_RETRY_DELAY, Retry, describe_error, parse_retry_after};
use crate::process::runtime;
use crate::secrets;

/// With its framing, a stream is several times the size of its text.
const MAX_STREAM_BYTES: usize = 4 * MAX_REPLY_BYTES;
/// How much of a response body is buffered, in case it is an error rather than a stream.
const MAX_ERROR_BYTES: usize = 64 * 1024;

pub struct StreamingClient<'a> {
    client: Client,
    protocol: &'a dyn ProviderProtocol,
    idle_timeout: Duration,
}

/// The error of a failed attempt, and the retry delay that the server requested.
struct AttemptError(AgentError, Option<Duration>);

impl From<AgentError> for AttemptError {
    fn from(error: AgentError) -> Self {
        let delay = find_delay_in_message(&error.to_string());
        Self(error, delay)
    }
}

impl<'a> StreamingClient<'a> {
    pub fn new(
        protocol: &'a dyn ProviderProtocol,
        endpoint: &Endpoint,
        idle_timeout: Duration,
    ) -> Result<Self, AgentError> {
        let headers =
            endpoint.build_headers().map_err(|error| AgentError::Other(error.to_string()))?;
        let client = http::create_client_builder(&endpoint.completion_url)
            .default_headers(headers)
            .build()
            .map_err(|error| AgentError::Other(describe_error(error)))?;
        Ok(Self { client, protocol, idle_timeout })
    }

    /// Sends `body`, and restarts the request after a rate limit or an outage. Each attempt must
    /// pass `check_limits`, and is passed to `record_attempt`, since a failed one is billed too.
    /// The stream's events are applied to a copy of `initial`.
    pub async fn stream_completion(
        &self,
        url: &Url,
        body: &Value,
        initial: &CompletionResponse,
        check_limits: &dyn Fn() -> Result<(), AgentError>,
        record_attempt: &dyn Fn(&CompletionResponse),
    ) -> Result<CompletionResponse, AgentError> {
        let attempt = || async {
            check_limits().map_err(|error| (error, Retry::Never))?;
            let mut completion = initial.clone();
            let result = self.attempt_request(url, body, &mut completion).await;
            record_attempt(&completion);
            result.map(|()| completion).map_err(|error| match error {
                AttemptError(AgentError::Unavailable(reason), Some(delay))
                    if delay > MAX_RETRY_DELAY =>
                {
                    let reason = format!(
                        "{reason}; the server requests a retry delay of {}s",
                        delay.as_secs()
                    );
                    (AgentError::Unavailable(reason), Retry::Never)
                }
                AttemptError(error @ AgentError::Unavailable(_), delay) => {
                    (error, delay.map_or(Retry::WithBackoff, Retry::After))
                }
                AttemptError(error, _) => (error, Retry::Never),
            })
        };
        http::retry_request(attempt).await
    }

    /// Whether the server reports that `model` supports tools.
    pub async fn supports_tools(&self, url: &Url, model: &str) -> bool {
        let Ok(response) = self.post_json(url, &json!({ "model": model })).await else {
            return false;
        };
        let Ok(model_info) = self.apply_idle_timeout(response.json::<Value>()).await else {
            return false;
        };
        model_info.is_ok_and(|model_info| {
            iter_array(&model_info["capabilities"]).any(|name| name == "tools")
        })
    }

    async fn post_json(&self, url: &Url, body: &Value) -> Result<Response, AgentError> {
        self.apply_idle_timeout(self.client.post(url.clone()).json(body).send())
            .await?
            .map_err(|error| self.classify_transport_error(error))
    }

    async fn apply_idle_timeout<T>(
        &self,
        future: impl Future<Output = T>,
    ) -> Result<T, AgentError> {
        runtime::run_with_idle_timeout(self.idle_timeout, future)
            .await
            .ok_or(AgentError::IdleTimeout(self.idle_timeout))
    }

    async fn attempt_request(
        &self,
        url: &Url,
        body: &Value,
        completion: &mut CompletionResponse,
    ) -> Result<(), AttemptError> {
        let response = self.post_json(url, body).await?;
        let status = response.status();
        if status.is_redirection() {
            return Err(build_redirect_error(&response).into());
        }
        let content_type = read_header(&response, CONTENT_TYPE);
        let requested_delay = parse_retry_after(response.headers());
        let mut body_prefix = Vec::new();
        let mut received_bytes = 0;
        let chunks = stream::unfold(response, async |mut response| {
            let chunk = self.apply_idle_timeout(response.chunk()).await;
            let chunk =
                chunk.and_then(|chunk| chunk.map_err(|error| self.classify_transport_error(error)));
            chunk.transpose().map(|chunk| (chunk, response))
        });
        let chunks = Box::pin(chunks).map(|chunk| {
            let chunk = chunk?;
            body_prefix.extend(chunk.iter().take(MAX_ERROR_BYTES - body_prefix.len()));
            received_bytes += chunk.len();
            if received_bytes > MAX_STREAM_BYTES {
                Err(AgentError::OutputTooLarge)
            } else {
                Ok(chunk)
            }
        });
        let mut handle_event = |event: Value| match find_error(&event) {
            _ if !status.is_success() => Ok(()),
            Some(error) => Err(AgentError::classify(None, &json!({ "error": error }).to_string())),
            None => {
                self.protocol.handle_stream_event(completion, event);
                Ok(())
            }
        };
        if self.protocol.streams_json_lines() {
            read_json_lines(chunks, &mut handle_event).await?;
        } else {
            read_server_sent_events(chunks, &mut handle_event).await?;
        }
        let body_prefix = String::from_utf8_lossy(&body_prefix);
        if !status.is_success() {
            return Err(AttemptError(
                AgentError::classify(Some(status.as_u16().into()), &body_prefix),
                requested_delay
                    .or_else(|| parse_retry_delay(&body_prefix))
                    .or_else(|| find_delay_in_message(&body_prefix)),
            ));
        }
        match serde_json::from_str::<Value>(&body_prefix) {
            _ if completion.is_finished => Ok(()),
            Ok(json) if find_error(&json).is_some() => {
                Err(AgentError::classify(None, &body_prefix).into())
            }
            _ if !self.protocol.streams_json_lines()
                && body_prefix.trim_start().starts_with(['{', '[']) =>
            {
                Err(AgentError::Other(format!(
                    "the server sent one JSON document (content type: {content_type}) instead of a \
                     `text/event-stream`; enable streaming on the server"
                ))
                .into())
            }
            _ => Err(AgentError::Unavailable(
                "the response stream ended before its final event".into(),
            )
            .into()),
        }
    }

    fn classify_transport_error(&self, error: reqwest::Error) -> AgentError {
        match error.url() {
            Some(url) if error.is_connect() => AgentError::Unavailable(format!(
                "cannot connect to {}: {}",
                url.origin().ascii_serialization(),
                describe_error(error)
            )),
            _ if error.is_timeout() => AgentError::IdleTimeout(self.idle_timeout),
            _ if error.is_builder() => AgentError::Other(describe_error(error)),
            _ => AgentError::Unavailable(describe_error(error)),
        }
    }
}

/// The redacted value of the header `name`, for an error message.
fn read_header(response: &Response, name: HeaderName) -> String {
    let value = response.headers().get(name).and_then(|value| value.to_str().ok());
    secrets::redact_output(value.unwrap_or("none"), &[])
}

fn build_redirect_error(response: &Response) -> AgentError {
    let location = read_header(response, LOCATION);
    // A query or a fragment may hold a credential that the server issued.
    let location = location.split(['?', '#']).next().unwrap_or_default();
    AgentError::Other(format!(
        "HTTP {} (Location: {location}); redirects are not followed, so correct `base_url`",
        response.status()
    ))
}

type EventCallback<'a> = &'a mut dyn FnMut(Value) -> Result<(), AgentError>;

async fn read_json_lines(
    mut chunks: impl Stream<Item = Result<Bytes, AgentError>> + Unpin,
    handle_event: EventCallback<'_>,
) -> Result<(), AgentError> {
    let mut decoder = JsonLinesDecoder::default();
    while let Some(chunk) = chunks.next().await {
        decoder.decode_chunk(&chunk?)?.into_iter().try_for_each(&mut *handle_event)?;
    }
    decoder.decode_chunk(b"\n")?.into_iter().try_for_each(handle_event)
}

async fn read_server_sent_events(
    chunks: impl Stream<Item = Result<Bytes, AgentError>> + Unpin,
    handle_event: EventCallback<'_>,
) -> Result<(), AgentError> {
    // The last event may lack its terminating blank line.
    let mut events =
        SseByteStream::new(chunks.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))])));
    while let Some(event) = events.next().await {
        match event.map(|event| event.data.unwrap_or_default()) {
            Ok(data) if data.is_empty() || data == "[DONE]" => {}
            // An unparsable event may have held part of the reply.
            Ok(data) => handle_event(serde_json::from_str(&data).map_err(|_| {
                AgentError::Unavailable("the response stream contains invalid JSON".into())
            })?)?,
            Err(sse_stream::Error::Body(error)) => {
                return Err(error
                    .downcast()
                    .map_or_else(|error| AgentError::Other(error.to_string()), |error| *error));
            }
            // The body is not an event stream. The caller classifies it.
            Err(_) => break,
        }
    }
    Ok(())
}

/// The error that `event` reports, in any provider's format.
fn find_error(event: &Value) -> Option<&Value> {
    let nested =
        [&event["error"], &event["response"]["error"]].into_iter().find(|error| !error.is_null());
    nested.or((event["type"] == "error").then_some(event))
}

/// An error inside a stream has no headers, and states its delay as in "try again in 11.054s".
fn find_delay_in_message(message: &str) -> Option<Duration> {
    static DELAY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:[Tt]ry again|[Rr]etry) (?:in|after) ((?:[0-9.]+ ?[a-z]+)+)")
            .expect("the pattern is valid")
    });
    humantime::parse_duration(&DELAY.captures(message)?[1]).ok()
}

/// Google reports the retry delay in the error body.
fn parse_retry_delay(body: &str) -> Option<Duration> {
    let body: Value = serde_json::from_str(body).ok()?;
    iter_array(&body["error"]["details"])
        .find_map(|detail| humantime::parse_duration(detail["retryDelay"].as_str()?).ok())
}
