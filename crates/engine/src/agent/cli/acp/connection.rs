//! Connects the protocol's client to an agent's process.

use std::io;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    RequestPermissionRequest, RequestPermissionResponse, SessionNotification,
};
use agent_client_protocol::{
    Client, Error, Lines, UntypedMessage, on_receive_notification, on_receive_request,
};
use futures_util::{sink, stream};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::permissions::Permissions;
use super::session::{self, SessionPlan};
use super::turn::{SharedTurn, Turn};
use crate::agent::cli::{ProcessExit, compute_delta};
use crate::agent::json_lines::JsonLinesDecoder;
use crate::agent::{AgentError, AgentRequest, AgentResponse};
use crate::process::{Process, ProcessEvent};

/// The time for the client to handle the last messages of a process that has exited.
const EXIT_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_QUEUED_MESSAGES: usize = 16;

/// Spawns `command`, and runs `plan` against it. The process ends when this function returns.
pub async fn run_session(
    mut command: Command,
    permissions: Permissions,
    plan: &SessionPlan<'_>,
) -> Result<AgentResponse, AgentError> {
    let request = plan.request;
    command.env("REVIEW_ROLE", request.role.to_string());
    let (mut process, stdin) = Process::spawn_interactive(command, request.process_tag)?;
    let turn = SharedTurn::new(permissions);
    scopeguard::defer!(record_progress(&turn.lock(), request));

    let (message_sender, mut messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let (error_sender, mut errors) = mpsc::unbounded_channel();
    let transport = Lines::new(
        sink::unfold(stdin, async |mut stdin, line: String| {
            // A process that has closed its input is reported by its exit status and its stderr.
            stdin.write_all(format!("{line}\n").as_bytes()).await.ok();
            Ok::<_, io::Error>(stdin)
        }),
        stream::poll_fn(move |context| messages.poll_recv(context).map(|line| line.map(Ok))),
    );
    let (updated_turn, deciding_turn) = (turn.clone(), turn.clone());
    let client = Client
        .v1()
        .on_receive_notification(
            async move |notification: SessionNotification, _| {
                if let Err(error) = updated_turn.lock().apply_update(notification.update) {
                    error_sender.send(error).ok();
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                let outcome = deciding_turn.lock().decide_permission(request);
                responder.respond(RequestPermissionResponse::new(outcome))
            },
            on_receive_request!(),
        )
        // Otherwise a request for a file, a terminal or the user's input would wait forever.
        .on_receive_request(
            async |_: UntypedMessage, responder, _| {
                responder.respond_with_error(Error::method_not_found())
            },
            on_receive_request!(),
        )
        .connect_with(transport, async |connection| Ok(plan.run(&connection, &turn).await));

    let result = tokio::select! {
        result = client => result.map_err(|error| session::classify_error(&error)).flatten(),
        Some(error) = errors.recv() => Err(error),
        Err(error) = forward_output(&mut process, &message_sender, &turn, request) => Err(error),
    };
    // An update can fail in the same poll in which the reply completes.
    let response = errors.try_recv().map_or(result, Err)?;
    Ok(AgentResponse { stderr: process.stderr_tail.decode_text(), ..response })
}

/// Forwards each JSON line of the process's output to `sender`, until the process fails or exits.
async fn forward_output(
    process: &mut Process,
    sender: &mpsc::Sender<String>,
    turn: &SharedTurn,
    request: &AgentRequest<'_>,
) -> Result<std::convert::Infallible, AgentError> {
    let mut decoder = JsonLinesDecoder::default();
    loop {
        match process.next_event(Some(request.idle_timeout)).await? {
            ProcessEvent::Stdout(chunk) => {
                for message in decoder.decode_chunk(&chunk)? {
                    request.tool_calls.borrow_mut().extend(get_tool_call_title(&message));
                    sender.send(message.to_string()).await.ok();
                }
            }
            ProcessEvent::IdleTimeout if turn.lock().has_running_tool() => {}
            ProcessEvent::IdleTimeout => return Err(AgentError::IdleTimeout(request.idle_timeout)),
            ProcessEvent::Exited(status) => {
                tokio::time::sleep(EXIT_DRAIN_TIMEOUT).await;
                let exit = ProcessExit { status, stderr: process.stderr_tail.decode_text() };
                return Err(exit.classify_missing_reply(request, true));
            }
        }
    }
}

/// The title of the tool call that `message` announces, for the progress display.
fn get_tool_call_title(message: &Value) -> Option<String> {
    let update = &message["params"]["update"];
    update["title"].as_str().filter(|_| update["sessionUpdate"] == "tool_call").map(str::to_owned)
}

/// Records the text and the cost so far, which count even if the call fails or is interrupted.
fn record_progress(turn: &Turn, request: &AgentRequest<'_>) {
    request.partial_reply.replace(turn.text.clone());
    let prior_cost =
        request.resumed_conversation.and_then(|conversation| conversation.prior_usage.micro_usd);
    request.usage_counter.add(ledger_schema::Usage {
        micro_usd: compute_delta(turn.session_micro_usd, prior_cost),
        ..ledger_schema::Usage::default()
    });
}
