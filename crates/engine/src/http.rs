//! The HTTP client configuration and retry policy shared by model APIs and forges.

use std::time::{Duration, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Url, redirect};

const USER_AGENT: &str = concat!("review/", env!("CARGO_PKG_VERSION"));
pub const MAX_RETRIES: usize = 3;
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(500);
/// A server that requests a longer delay is treated as unavailable.
pub const MAX_RETRY_DELAY: Duration = Duration::from_mins(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn create_client_builder(url: &Url) -> ClientBuilder {
    // A redirect could leak the API key to another host.
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    // Plain HTTP would be readable by a proxy, and needs no root certificates.
    if url.scheme() == "http" { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// Whether and when a failed request is retried.
#[derive(Clone, Copy)]
pub enum Retry {
    Never,
    WithBackoff,
    /// After the delay that the server requested.
    After(Duration),
}

/// Calls `attempt` until it succeeds, its error is not retryable or `MAX_RETRIES` is reached. The
/// jitter keeps parallel calls from retrying simultaneously.
pub async fn retry_request<T, E, F>(attempt: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, (E, Retry)>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(INITIAL_RETRY_DELAY)
        .with_max_times(MAX_RETRIES)
        .with_jitter();
    let select_delay = |(_, retry): &(E, Retry), backoff: Option<Duration>| match *retry {
        Retry::Never => None,
        Retry::WithBackoff => backoff,
        Retry::After(delay) => backoff.and(Some(delay)).filter(|delay| *delay <= MAX_RETRY_DELAY),
    };
    let result = attempt.retry(backoff).sleep(tokio::time::sleep).adjust(select_delay).await;
    result.map_err(|(error, _)| error)
}

pub fn describe_error(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let parse_duration = |text: &str, seconds_per_unit: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? * seconds_per_unit).ok()
    };
    let duration_until = |date| {
        Some(
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    (get_header("retry-after-ms").and_then(|text| parse_duration(text, 0.001))).or_else(|| {
        get_header("retry-after")
            .and_then(|text| parse_duration(text, 1.0).or_else(|| duration_until(text)))
    })
}
