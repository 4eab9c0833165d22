//! `review mcp`, called with raw JSON-RPC lines and with the official SDK's client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const READ_TIMEOUT: Duration = Duration::from_mins(1);

struct Client {
    server: Child,
    stdout_lines: Receiver<String>,
    progress: Vec<Value>,
}

impl Client {
    fn connect(env: &TestEnv) -> Self {
        let mut command = env.command(env!("CARGO_BIN_EXE_review"), "mcp");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(server.stdout.take().unwrap());
        let (sender, stdout_lines) = mpsc::channel();
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { server, stdout_lines, progress: Vec::new() }
    }

    fn read_line(&self, deadline: Instant) -> Result<String, RecvTimeoutError> {
        self.stdout_lines.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    }

    fn send_line(&mut self, line: impl std::fmt::Display) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// One deadline covers all reads, since the server sends progress notifications periodically.
    fn read_response(&mut self) -> Value {
        let deadline = Instant::now() + READ_TIMEOUT;
        loop {
            let line = self.read_line(deadline).expect("no response from the server");
            let message: Value = serde_json::from_str(&line).unwrap();
            if message["method"] != "notifications/progress" {
                return message;
            }
            self.progress.push(message["params"].clone());
        }
    }

    fn send_request(&mut self, method: &str, params: &Value) -> Value {
        self.send_line(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        self.read_response()
    }

    fn call_tool(&mut self, name: &str, arguments: &Value) -> Value {
        let params =
            json!({ "name": name, "arguments": arguments, "_meta": { "progressToken": "p" } });
        self.send_request("tools/call", &params)["result"].take()
    }

    fn disconnect(mut self) {
        drop(self.server.stdin.take());
        let deadline = Instant::now() + READ_TIMEOUT;
        let error = loop {
            if let Err(error) = self.read_line(deadline) {
                break error;
            }
        };
        assert_eq!(error, RecvTimeoutError::Disconnected, "the server did not close stdout");
        assert!(self.server.wait().unwrap().success());
    }
}

#[test]
fn tool_call_after_initialize_returns_command_result_and_progress() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix());
    let (mut client, spec) = (Client::connect(&env), json!({ "files": ["spec.md"] }));
    let params = json!({
        "protocolVersion": "2025-03-26",
        "capabilities": {},
        "clientInfo": { "name": "test", "version": "1" },
    });
    let response = client.send_request("initialize", &params);
    assert_eq!(response["result"]["protocolVersion"], "2025-03-26");
    for (tool, state) in [
        ("certify", "open"),
        ("verify", "open"),
        ("findings", "open"),
        ("converge", "passed"),
        ("verify", "passed"),
        ("status", "passed"),
    ] {
        let result = client.call_tool(tool, &spec);
        assert_eq!(
            (&result["structuredContent"]["state"], &result["isError"]),
            (&json!(state), &json!(false)),
            "{result}"
        );
    }
    let finding = client.call_tool("findings", &json!({ "id": "F1" }));
    assert_eq!(finding["structuredContent"]["history"][1]["note"], "NOTE on F1.");
    assert!(client.progress.iter().any(|notification| {
        notification["message"].as_str().unwrap().contains("writer is fixing")
    }));
    client.disconnect();
}

#[test]
fn request_for_unknown_tool_or_method_returns_error() {
    let env = TestEnv::with_change();
    let mut client = Client::connect(&env);
    assert_eq!(
        client.send_request("tools/call", &json!({ "name": "resolve" }))["error"]["code"],
        -32602
    );
    assert_eq!(client.send_request("resources/list", &json!({}))["error"]["code"], -32601);
    assert_eq!(env.call_count(), 0);
    client.disconnect();
}

#[test]
fn request_after_invalid_json_line_is_answered() {
    let env = TestEnv::with_change();
    let mut client = Client::connect(&env);
    client.send_line("{nonsense");
    assert_eq!(client.send_request("ping", &json!({}))["result"], json!({}));
    client.disconnect();
}

#[test]
fn tool_call_with_invalid_or_flag_like_argument_returns_error() {
    let env = TestEnv::with_change();
    let mut client = Client::connect(&env);
    for (arguments, expected_message) in [
        (json!({ "max_files": 99 }), "has no argument `max_files`"),
        (json!({ "files": "spec.md" }), "expected a sequence"),
        (json!({ "files": ["--floor=blocker"] }), "cannot read"),
        (json!({ "base": "--same-model" }), "is not a branch or commit"),
    ] {
        let result = client.call_tool("converge", &arguments);
        assert!(
            result["isError"] == true && result["content"].to_string().contains(expected_message),
            "{result}"
        );
    }
    assert_eq!(env.call_count(), 0);
    client.disconnect();
}

#[test]
fn tool_call_on_cancel_or_disconnect_pauses_and_terminates_agent() {
    let env = TestEnv::with_change();
    env.script(
        ["first", "second"].map(|name| shell(&format!("echo $$ >$TURNS/{name}; sleep 600"))),
    );
    let mut client = Client::connect(&env);
    let certify = json!({ "jsonrpc": "2.0", "id": "long", "method": "tools/call", "params": { "name": "certify" } });
    client.send_line(&certify);
    let agent_pid = env.wait_for_marker_file("first");
    assert_eq!(client.send_request("ping", &json!({}))["result"], json!({}));
    client.send_line(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": "long" } }));
    wait_until("the pause", || env.run_json("certify --dry-run").code == Some(0));
    assert!(!is_running(&agent_pid));

    client.send_line(&certify);
    let agent_pid = env.wait_for_marker_file("second");
    client.disconnect();
    assert!(!is_running(&agent_pid));
    env.run_json("status").assert_state("paused");
}

#[test]
#[ignore = "run scripts/test-official-sdks"]
fn official_sdks_list_and_call_the_tools() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix());
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/agents/call_with_mcp.py");
    let mut python = env.command(&std::env::var("SDK_PYTHON").unwrap(), &format!("'{client}'"));
    let output = CommandOutput::wait_for(
        python.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
    )
    .assert_exit_code(0);
    let states = json!({ "status": "open", "findings": "open", "certify": "open", "converge": "passed", "verify": "passed" });
    assert_eq!(
        output.json,
        json!({ "states": states, "heard_progress": true }),
        "{}",
        output.combined_output()
    );
}

#[test]
fn mcp_client_without_handshake_discovers_server_and_calls_tool() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]);
    let metadata = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let mut client = Client::connect(&env);
    let discovery = client.send_request("server/discover", &json!({ "_meta": metadata }));
    assert!(discovery["result"]["supportedVersions"].to_string().contains("2026-07-28"));
    let call =
        json!({ "name": "certify", "arguments": { "files": ["spec.md"] }, "_meta": metadata });
    let result = client.send_request("tools/call", &call)["result"].take();
    assert_eq!(
        [&result["resultType"], &result["structuredContent"]["state"]],
        ["complete", "passed"]
    );
}
