//! The HTTP client for a forge's JSON API: pagination, caching, rate limits and retries.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{HeaderMap, IF_NONE_MATCH};
use reqwest::{Method, Request, RequestBuilder, StatusCode, Url};
use review_core::text;
use review_engine::http::{self, Retry};
use review_engine::process::{TailBuffer, runtime};
use review_engine::secrets;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::cache::{Cache, CachedResponse};
use super::endpoint::ForgeEndpoint;

/// The delay for a rate limit that specifies none, as GitHub's secondary limit may.
const DEFAULT_RATE_LIMIT_DELAY: Duration = Duration::from_mins(1);
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;

pub struct Client {
    http: reqwest::Client,
    /// The repository's or project's API URL, against which paths are resolved.
    base_url: Url,
    timeout: Duration,
    cache: Option<Cache>,
    /// The number of requests charged to the quota. A 304 Not Modified response is free.
    pub charged_request_count: Cell<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    /// The request may or may not have been executed.
    #[error("{0}")]
    OutcomeUnknown(String),
    #[error("{1}")]
    Rejected(StatusCode, String),
    /// A rate limit whose delay is too long to wait for.
    #[error("{1}")]
    RateLimited(Duration, String),
}

struct HttpResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: String,
}

/// The HTTP status code, if `error` is a request that the forge rejected.
pub fn get_rejection_status(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        ForgeError::Rejected(status, _) => Some(status.as_u16()),
        ForgeError::OutcomeUnknown(_) | ForgeError::RateLimited(..) => None,
    }
}

/// The delay that the forge requested, if `error` is a rate limit.
pub fn get_rate_limit_delay(error: &anyhow::Error) -> Option<SignedDuration> {
    let ForgeError::RateLimited(delay, _) = error.downcast_ref()? else { return None };
    SignedDuration::try_from(*delay).ok()
}

impl Client {
    pub fn new(
        base: Url,
        headers: &[(&'static str, String)],
        endpoint: &ForgeEndpoint,
    ) -> Result<Self> {
        let timeout = endpoint.timeout;
        let cache = endpoint.cache.clone();
        let mut default_headers = HeaderMap::new();
        for (name, value) in headers {
            let value = value.parse().context("the forge token is not a single line of text")?;
            default_headers.insert(*name, value);
        }

        let http = http::create_client_builder(&base)
            .default_headers(default_headers)
            .timeout(timeout)
            .build()?;
        Ok(Self { http, base_url: base, timeout, cache, charged_request_count: Cell::new(0) })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        parse_json(&self.get_page(&self.resolve_url(path)?)?.0)
    }

    /// Fetches the items of every page of the list at `path`.
    pub fn get_all_items<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.get_all_pages::<Vec<T>>(path)?.into_iter().flatten().collect())
    }

    pub fn get_all_pages<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let mut url = self.resolve_url(path)?;
        let mut pages = Vec::new();
        url.query_pairs_mut().append_pair("per_page", &PAGE_SIZE.to_string());
        for _ in 0..MAX_PAGES {
            let (body, next_url) = self.get_page(&url)?;
            pages.push(parse_json(&body)?);
            let Some(next_url) = next_url else { return Ok(pages) };
            url = self.resolve_url(&next_url)?;
        }
        anyhow::bail!("{path} has more than {MAX_PAGES} pages")
    }

    /// Fetches the tail of a text of any size. A redirect is followed without the token.
    pub fn get_text_tail(&self, path: &str) -> Result<String> {
        runtime::block_on(async {
            let mut response = self.http.get(self.resolve_url(path)?).send().await?;
            if let Some(location) = response.headers().get("location") {
                let url = self.base_url.join(location.to_str()?)?;
                let (scheme, base_scheme) = (url.scheme(), self.base_url.scheme());
                anyhow::ensure!(
                    scheme == base_scheme,
                    "refusing to follow the log redirect: its URL scheme `{scheme}` differs from \
                     the API's `{base_scheme}`"
                );
                let unauthenticated = http::create_client_builder(&url).timeout(self.timeout);
                response = unauthenticated.build()?.get(url).send().await?;
            }
            anyhow::ensure!(response.status().is_success(), "{}", response.status());
            let mut tail = TailBuffer::default();
            while let Some(bytes) = response.chunk().await? {
                tail.push(&bytes);
            }
            Ok(tail.decode_text())
        })
    }

    /// Returns the body at `url` and the URL of the next page.
    fn get_page(&self, url: &Url) -> Result<(String, Option<String>)> {
        let cached = self.cache.as_ref().and_then(|cache| cache.get(url));
        let mut request = self.http.get(url.clone());
        if let Some(cached) = &cached {
            request = request.header(IF_NONE_MATCH, &cached.etag);
        }
        let mut response = self.send_with_retries(request, true)?;
        if self.cache.is_some() {
            // The body may be written to disk, and must be identical whether cached or not.
            response.body = secrets::redact(&response.body);
        }
        let next_url = response.next_page_url().map(str::to_owned);
        if let Some(cached) = cached.filter(|_| response.status == StatusCode::NOT_MODIFIED) {
            return Ok((cached.body, next_url.or(cached.next_url)));
        }
        // A full last page is not cached: its `ETag` is unchanged when a new item starts a page.
        let is_full_last_page = || {
            next_url.is_none()
                && parse_json::<Vec<IgnoredAny>>(&response.body)
                    .is_ok_and(|items| items.len() >= PAGE_SIZE)
        };
        if let Some((cache, etag)) = self.cache.as_ref().zip(response.header("etag"))
            && !is_full_last_page()
        {
            let etag = etag.into();
            let body = response.body.clone();
            cache.put(url, &CachedResponse { etag, body, next_url: next_url.clone() });
        }
        Ok((response.body, next_url))
    }

    /// Sends a write that is safe to repeat, and so may be retried.
    pub fn send_idempotent<T: DeserializeOwned>(
        &self,
        method: &Method,
        path: &str,
        body: &Value,
    ) -> Result<T> {
        let request = self.http.request(method.clone(), self.resolve_url(path)?).json(body);
        parse_json(&self.send_with_retries(request, true)?.body)
    }

    /// Sends a non-idempotent POST. After [`ForgeError::OutcomeUnknown`], check whether the request
    /// took effect before retrying.
    pub fn post_once(&self, path: &str, body: &Value) -> Result<()> {
        self.send_once(Method::POST, path, body)
    }

    pub fn send_once(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        self.send_with_retries(self.http.request(method, self.resolve_url(path)?).json(body), false)
            .map(drop)
    }

    /// Resolves `path` against the base URL. Rejects other origins, which must not get the token.
    fn resolve_url(&self, path: &str) -> Result<Url> {
        let url = self.base_url.join(path)?;
        anyhow::ensure!(
            url.origin() == self.base_url.origin(),
            "refusing to follow the forge's link to another host: {}",
            url.origin().ascii_serialization()
        );
        Ok(url)
    }

    fn send_with_retries(
        &self,
        request: RequestBuilder,
        is_idempotent: bool,
    ) -> Result<HttpResponse> {
        let request = request.build()?;
        let (method, url) = (request.method(), request.url());
        let describe_failure = |reason: &str| {
            secrets::redact(&format!(
                "{method} {}{} failed: {reason}",
                url.origin().ascii_serialization(),
                url.path()
            ))
        };
        let retry_if_idempotent = if is_idempotent { Retry::WithBackoff } else { Retry::Never };
        let attempt = || async {
            let copy = request.try_clone().expect("no request has a streaming body");
            let response = match self.execute_request(copy).await {
                Ok(response) => response,
                Err(error) => {
                    let message = describe_failure(&http::describe_error(error));
                    return Err((ForgeError::OutcomeUnknown(message), retry_if_idempotent));
                }
            };
            let status = response.status;
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(response);
            }
            let message = describe_failure(&response.describe_error());
            Err(match status {
                _ if let Some(delay) = response.rate_limit_delay() => {
                    (ForgeError::RateLimited(delay, message), Retry::After(delay))
                }
                _ if status.is_server_error() => {
                    (ForgeError::OutcomeUnknown(message), retry_if_idempotent)
                }
                StatusCode::CONFLICT => {
                    (ForgeError::Rejected(status, message), retry_if_idempotent)
                }
                _ => (ForgeError::Rejected(status, message), Retry::Never),
            })
        };
        Ok(runtime::block_on(http::retry_request(attempt))?)
    }

    async fn execute_request(&self, request: Request) -> reqwest::Result<HttpResponse> {
        let response = self.http.execute(request).await?;
        self.charged_request_count
            .update(|count| count + u32::from(response.status() != StatusCode::NOT_MODIFIED));
        Ok(HttpResponse {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.text().await?,
        })
    }
}

fn parse_json<T: DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body).context("the forge's response does not match its API schema")
}

impl HttpResponse {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn next_page_url(&self) -> Option<&str> {
        let link = self.header("link")?.split('<').find(|link| link.contains(r#"rel="next""#))?;
        Some(link.split_once('>')?.0)
    }

    /// The delay that a rate limit requests. A 403 with no sign of a limit is a permission error.
    fn rate_limit_delay(&self) -> Option<Duration> {
        let get_header = |name: &str| self.header(&format!("x-{name}")).or(self.header(name));
        let until_reset = || {
            let reset: i64 = get_header("ratelimit-reset")
                .filter(|_| get_header("ratelimit-remaining") == Some("0"))?
                .parse()
                .ok()?;
            Some(Duration::from_secs(
                reset.saturating_sub(Timestamp::now().as_second()).try_into().unwrap_or(0),
            ))
        };
        let mentions_rate_limit =
            self.status == StatusCode::TOO_MANY_REQUESTS || self.body.contains("rate limit");
        let delay = http::parse_retry_after(&self.headers)
            .or_else(until_reset)
            .or(mentions_rate_limit.then_some(DEFAULT_RATE_LIMIT_DELAY));
        delay.filter(|_| matches!(self.status.as_u16(), 403 | 429))
    }

    fn describe_error(&self) -> String {
        let message = parse_json::<Value>(&self.body)
            .ok()
            .and_then(|body| Some(body["message"].as_str()?.to_owned()));
        let hint = match (self.rate_limit_delay(), self.status.as_u16()) {
            (Some(delay), _) => format!(". The rate limit requires a wait of {}s", delay.as_secs()),
            (None, 401 | 403 | 404) => ". Check the token and its permissions".into(),
            _ => String::new(),
        };
        format!(
            "{}: {}{hint}",
            self.status,
            text::truncate_end(message.as_deref().unwrap_or(&self.body), 300)
        )
    }
}
