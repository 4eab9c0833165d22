//! Where an API agent sends its requests, and with which credentials and headers.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::ProviderProtocol;
use crate::agent::Billing;
use crate::agent::options::AgentOptions;
use crate::config::agent::HeaderTemplate;
use crate::error::usage_error;
use crate::secrets::{self, read_env_variable};

pub struct Endpoint {
    protocol: &'static dyn ProviderProtocol,
    /// The base URL, without its query or a trailing slash.
    pub base_url: String,
    pub completion_url: Url,
    pub capabilities_url: Option<Url>,
    /// Whether the vendor's environment variables are meant for this server.
    is_vendor_server: bool,
    key_variables: Vec<String>,
    headers: BTreeMap<String, HeaderTemplate>,
}

impl Endpoint {
    pub fn new(
        protocol: &'static dyn ProviderProtocol,
        agent_name: &str,
        model: &str,
        base_url: Option<String>,
        options: AgentOptions,
    ) -> Result<Self> {
        const URL_HINT: &str = "Set `base_url` to a URL such as http://localhost:8000/v1";
        let is_vendor_server = base_url.is_none() || agent_name == protocol.vendor();
        let base_url = base_url.or_else(|| protocol.default_base_url()).ok_or_else(|| {
            usage_error(format!("the agent `{agent_name}` needs a `base_url`"), URL_HINT)
        })?;
        let (base_url, query) = base_url.split_once('?').unwrap_or((&base_url, ""));
        let base_url = base_url.trim_end_matches('/');
        let parse_url = |url: String| {
            append_query(&url, query).ok_or_else(|| {
                usage_error(
                    format!("the base URL of the agent `{agent_name}` is not an HTTP or HTTPS URL"),
                    URL_HINT,
                )
            })
        };
        let completion_url = parse_url(protocol.build_completion_url(base_url, model))?;
        register_url_credentials(&completion_url);
        // A vendor's API key is sent to another server only if that agent's `key_env` names it.
        let default_variables =
            protocol.key_variables().iter().filter(|_| is_vendor_server).map(|&name| name.into());
        Ok(Self {
            protocol,
            base_url: base_url.to_owned(),
            completion_url,
            capabilities_url: protocol
                .build_capabilities_url(base_url)
                .map(parse_url)
                .transpose()?,
            is_vendor_server,
            key_variables: (options.key_env)
                .map_or_else(|| default_variables.collect(), |name| vec![name]),
            headers: options.headers,
        })
    }

    /// The first key variable that is set, and its value.
    fn find_api_key(&self) -> Option<(&str, String)> {
        self.key_variables.iter().find_map(|name| Some((name.as_str(), read_env_variable(name)?)))
    }

    /// Checks that the key and each variable of the headers are set.
    pub fn probe(&self) -> Result<Billing> {
        self.build_headers()?;
        match (self.key_variables.first(), self.find_api_key()) {
            (None, _) => Ok(Billing::Unknown),
            (_, Some(_)) => Ok(Billing::Key),
            (Some(name), None) => {
                Err(usage_error(format!("{name} is not set"), "Set it to your API key"))
            }
        }
    }

    pub fn build_login_hint(&self) -> String {
        let header_variables = self.headers.values().flat_map(HeaderTemplate::list_variables);
        let variables =
            self.find_api_key().map(|(name, _)| name).into_iter().chain(header_variables);
        match variables.format(" and ").to_string().as_str() {
            "" => "Set `key_env` in review.toml to the name of the variable that holds the API key"
                .into(),
            names => format!("Set {names} to a valid key"),
        }
    }

    /// The headers of each request. One in the settings replaces the protocol's of the same name.
    pub fn build_headers(&self) -> Result<HeaderMap> {
        let mut headers = self.protocol.list_default_headers(self.is_vendor_server);
        if let Some((variable, key)) = self.find_api_key() {
            let (name, value) = self.protocol.build_auth_header(variable, key);
            headers.push((name.into(), value));
        }
        for (name, template) in &self.headers {
            let value = template.expand(read_env_variable).map_err(|variable| {
                usage_error(
                    format!("{variable} is not set, and the header `{name}` needs it"),
                    "Set the variable, or remove the header from the agent's `headers`",
                )
            })?;
            headers.push((name.clone(), value));
        }
        let mut header_map = HeaderMap::new();
        for (name, value) in headers {
            secrets::register_http_field(&name, &value);
            let parsed = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = parsed.ok_or_else(|| {
                usage_error(
                    format!("the header `{name}` has a character that HTTP does not allow"),
                    "Remove line breaks from the header's value, and spaces from its name",
                )
            })?;
            value.set_sensitive(true);
            header_map.insert(name, value);
        }
        Ok(header_map)
    }
}

/// Registers the password and the query's credentials in `url` for redaction.
fn register_url_credentials(url: &Url) {
    let parameters = url.query().unwrap_or_default().split('&');
    let fields = parameters.filter_map(|parameter| parameter.split_once('='));
    for (name, value) in fields.chain(url.password().map(|password| ("password", password))) {
        secrets::register_http_field(name, value);
    }
}

/// Parses the HTTP or HTTPS `url`, and appends `query` to its own.
fn append_query(url: &str, query: &str) -> Option<Url> {
    let mut url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
    if !query.is_empty() {
        let combined_query = url.query().into_iter().chain([query]).join("&");
        url.set_query(Some(&combined_query));
    }
    Some(url)
}
