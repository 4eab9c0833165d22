//! One call of a tool: a `review` process, whose progress and result go to the client.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use review_core::text;
use review_engine::os;
use review_engine::process::TailBuffer;
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ContentBlock, ProgressNotificationParam};
use rmcp::service::RequestContext;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

use super::tools::Tool;

/// Clients time out on a call that is silent for a minute, and a model can take longer.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// The exit codes of a command that failed without a verdict.
const ERROR_EXIT_CODES: [i32; 2] = [2, 5];
const MAX_ERROR_BYTES: usize = 2000;

pub struct ToolCall {
    pub tool: Tool,
    pub args: Vec<OsString>,
    pub session_variable: (&'static str, String),
    pub context: RequestContext<RoleServer>,
}

impl ToolCall {
    /// If the call is cancelled, the run pauses as for any signal, and the same call resumes it.
    pub async fn run(self) -> Result<CallToolResult> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(&self.args)
            .env(self.session_variable.0, &self.session_variable.1)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (mut stdout, stderr) = pipes.context("both streams are piped")?;
        let output = tokio::spawn(async move {
            let mut output = Vec::new();
            stdout.read_to_end(&mut output).await.map(|_| output)
        });

        let (mut lines, mut log) = (BufReader::new(stderr).lines(), TailBuffer::default());
        let (mut message, mut progress) = (String::from("Starting"), 0.0);
        loop {
            tokio::select! {
                () = self.context.ct.cancelled() => {
                    os::request_termination(&mut child);
                    child.wait().await?;
                    bail!("the call was cancelled");
                }
                line = lines.next_line() => match line? {
                    Some(line) if line.trim().is_empty() => continue,
                    Some(line) => {
                        log.push(format!("{line}\n").as_bytes());
                        message = line;
                    }
                    None => break,
                },
                () = tokio::time::sleep(HEARTBEAT_INTERVAL) => {}
            }
            progress += 1.0;
            if let Some(token) = self.context.meta.get_progress_token() {
                let notification =
                    ProgressNotificationParam::new(token, progress).with_message(&message);
                // A client that has disconnected also cancels the call.
                self.context.peer.notify_progress(notification).await.ok();
            }
        }

        let has_verdict =
            child.wait().await?.code().is_some_and(|code| !ERROR_EXIT_CODES.contains(&code));
        Ok(match serde_json::from_slice(&output.await??) {
            Ok(output) if has_verdict => {
                CallToolResult::structured(self.tool.select_result(output))
            }
            _ => create_error_result(&text::truncate_start(&log.decode_text(), MAX_ERROR_BYTES)),
        })
    }
}

/// A failure that the calling model can read, and perhaps correct.
pub fn create_error_result(message: &str) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message)])
}
