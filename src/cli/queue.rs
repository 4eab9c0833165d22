//! `review queue`, `review approve` and `review reject`.

use anyhow::Result;
use clap::Args;
use review::app::context::{CommandOutcome, Context};
use review::app::watch::queue;
use review::report::terminal::{BOLD, PLAIN, TerminalBuffer};
use review::report::watch::{describe_action, serialize_request};
use review_core::status::State;
use review_core::watch::queue::{ApprovalOutcome, ApprovalRequest};
use serde_json::json;

use super::options::ForgeArgs;
use super::terminal::{self, Print, Terminal};

#[derive(Args)]
pub struct Queue {
    /// Show only the action with this id
    id: Option<u64>,
}

#[derive(Args)]
pub struct Approve {
    /// The action's id, from `review queue`
    id: u64,
    #[command(flatten)]
    forge: ForgeArgs,
}

#[derive(Args)]
pub struct Reject {
    /// The action's id, from `review queue`
    id: u64,
}

impl Queue {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let requests = queue::list_requests(context, self.id)?;
        let (mut buffer, mut items) = (TerminalBuffer::default(), Vec::new());
        for (request, diff) in &requests {
            buffer.line(BOLD, format!("{}  {}", request.id, describe_action(request)));
            buffer.line(PLAIN, request.summary.title.verbatim()).diff(diff).newline();
            items.push_mut(serialize_request(request))["diff"] = diff.as_str().into();
        }
        match requests.first() {
            _ if terminal.is_json => terminal::print_json(&json!({ "queue": items })),
            Some((ApprovalRequest { id, .. }, _)) => buffer
                .span(BOLD, "Next: ")
                .line(PLAIN, format!("review approve {id}, or review reject {id}"))
                .print_to_stdout(),
            None => buffer.line(PLAIN, "No action awaits approval.").print_to_stdout(),
        }
        Ok(CommandOutcome::Done)
    }
}

fn print_request_result(terminal: Terminal, request: &ApprovalRequest, result: &str) {
    if terminal.is_json {
        let mut json = serialize_request(request);
        json["result"] = result.into();
        terminal::print_json(&json);
    } else {
        TerminalBuffer::default()
            .span(BOLD, format!("{result}: "))
            .line(PLAIN, describe_action(request))
            .print_to_stdout();
    }
}

impl Approve {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        let (request, outcome) = queue::approve_request(context, self.id, self.forge.into())?;
        let (result, command_outcome) = match outcome {
            ApprovalOutcome::Proceed => ("Done".into(), CommandOutcome::Done),
            ApprovalOutcome::AlreadyDone => ("Already done".into(), CommandOutcome::Done),
            ApprovalOutcome::Expired(reason) => {
                (format!("Lapsed, since {reason}"), CommandOutcome::State(State::Void))
            }
        };
        print_request_result(terminal, &request, &result);
        Ok(command_outcome)
    }
}

impl Reject {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        print_request_result(terminal, &queue::reject_request(context, self.id)?, "Rejected");
        Ok(CommandOutcome::Done)
    }
}
