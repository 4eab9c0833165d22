//! A loopback mock of every supported model API, which returns scripted responses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use super::wire::Protocol;
use super::{ScriptedReply, server_rules};

/// The response to one request.
#[derive(Clone)]
pub enum MockResponse {
    /// The final, structured reply.
    Reply(Value),
    Text(&'static str),
    Tool(&'static str, Value),
    /// The complete reply, with a finish reason that reports the output token limit.
    Truncated(Value),
    /// The complete reply, with an error event instead of the stream's final events.
    Broken(Value),
    /// The complete reply, in a stream that lacks its final events.
    Unfinished(Value),
    Refusal,
    Rejected(Rejection),
    /// No response. The connection stays open.
    Hang,
    /// A status, headers and a body, exactly as given.
    Raw(u16, Headers, String),
}

#[derive(Clone, Copy)]
pub enum Rejection {
    BadKey,
    RateLimit,
    Quota,
    TooLarge,
}

pub type Headers = &'static [(&'static str, &'static str)];

/// Returns `scripted_reply` with every optional field present, as in a provider's strict mode.
pub fn text_response(scripted_reply: ScriptedReply) -> MockResponse {
    let mut reply = scripted_reply.reply;
    let defaults = [
        ("rulings", "same_as", json!("")),
        ("findings", "same_as", json!("")),
        ("findings", "preexisting", json!(false)),
        ("findings", "basis", json!("traced")),
        ("responses", "decision", json!("")),
        ("responses", "options", json!([])),
        ("responses", "recommendation", json!("")),
    ];
    if reply.get("findings").is_some() && reply.get("matches").is_none() {
        reply["matches"] = json!([]);
    }
    for (list, key, default) in defaults {
        for item in reply.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            item.as_object_mut().unwrap().entry(key).or_insert(default.clone());
        }
    }
    MockResponse::Reply(reply)
}

pub struct MockServer {
    pub url: String,
    server: Arc<Server>,
    /// Each request's URL and headers, and its body.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl MockServer {
    /// Starts the server. The last response in `script` repeats for all later requests.
    pub fn start(script: impl IntoIterator<Item = MockResponse>) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let mock = Self {
            url: format!("http://{}", server.server_addr()),
            server: server.clone(),
            requests: Arc::default(),
        };
        let (requests, mut script) = (mock.requests.clone(), VecDeque::from_iter(script));
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut request in server.incoming_requests() {
                let path = request.url().split('?').next().unwrap().to_owned();
                let Some(protocol) = Protocol::from_path(&path) else {
                    let model_info =
                        Response::from_string(r#"{"capabilities": ["completion", "tools"]}"#);
                    request
                        .respond(model_info.with_status_code(if path == "/api/show" {
                            200
                        } else {
                            404
                        }))
                        .ok();
                    continue;
                };
                let mut body: Value = serde_json::from_reader(request.as_reader()).unwrap();
                if let Some((model, _)) =
                    path.strip_prefix("/v1beta/models/").and_then(|rest| rest.split_once(':'))
                {
                    body["model"] = model.into();
                }
                let headers: String =
                    request.headers().iter().map(|header| header.to_string() + "\n").collect();
                if server_rules::ignores_tools(protocol, &body) {
                    let is_tool_call =
                        |response: &mut _| matches!(response, MockResponse::Tool(..));
                    while script.len() > 1 && script.pop_front_if(is_tool_call).is_some() {}
                }
                let response =
                    server_rules::find_rejection(protocol, &headers, &body).or_else(|| {
                        if script.len() > 1 { script.pop_front() } else { script.front().cloned() }
                    });
                let mut recorded = requests.lock().unwrap();
                let rendered = protocol.render(&body, response.unwrap(), recorded.len());
                recorded.push((format!("POST {}\n{headers}", request.url()), body));
                let Some((status, headers, text)) = rendered else {
                    unanswered.push(request);
                    continue;
                };
                let headers =
                    headers.iter().map(|(name, value)| Header::from_bytes(*name, *value).unwrap());
                request
                    .respond(Response::new(
                        status.into(),
                        headers.collect(),
                        text.as_bytes(),
                        Some(text.len()),
                        None,
                    ))
                    .ok();
            }
        });
        mock
    }

    /// The bodies of the requests so far.
    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }

    /// The URL and the headers of every request so far, one per line.
    pub fn headers(&self) -> String {
        self.requests.lock().unwrap().iter().map(|(headers, _)| headers.as_str()).collect()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
