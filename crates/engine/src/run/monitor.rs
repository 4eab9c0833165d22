//! Publishes a run while it runs: to its observer, to its transcripts, and to `review status`.
//!
//! A write that fails here is ignored, since it must not end a call that is being paid for.

use std::time::Duration;

use jiff::Timestamp;
use ledger_schema::{Call, Usage};
use review_core::ledger::limits;
use review_core::text;

use super::call::RunningCall;
use super::{Engine, Progress};
use crate::secrets;
use crate::store::activity::{CallActivity, RunActivity};

/// How often the calls in progress are published.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_TOOL_CALL_BYTES: usize = 200;

impl Engine<'_> {
    pub(super) fn emit_progress(&self, progress: Progress<'_>) {
        let step = match &progress {
            Progress::CheckStarted(command) => Some(format!("check {command}")),
            Progress::FormatStarted(command) => Some(format!("format {command}")),
            Progress::Waiting { reason, .. } => Some(format!("waiting, since {reason}")),
            _ => None,
        };
        self.write_activity(step.as_deref().map(secrets::redact));
        self.observer.report_progress(&self.ledger, progress);
    }

    /// Publishes whatever the calls in progress have produced since the last time.
    pub(super) fn publish_running_calls(&self) {
        for (&number, call) in &self.running_calls {
            self.save_partial_reply(number, call);
            let tool_calls = call.tool_calls.take();
            let has_new_usage = call.published.usage.replace(call.usage_counter.total())
                != call.usage_counter.total();
            if tool_calls.is_empty() && !has_new_usage {
                continue;
            }
            let tool_calls = Vec::from_iter(tool_calls.iter().map(|text| self.shorten(text)));
            if !tool_calls.is_empty() {
                call.published.tool_calls.borrow_mut().extend_from_slice(&tool_calls);
                let log = call.published.tool_calls.borrow().join("\n") + "\n";
                self.save_call_file(number, "tools.log", &log).ok();
            }
            let usages = &self.list_run_usages();
            self.emit_progress(Progress::CallAdvanced { number, tool_calls: &tool_calls, usages });
        }
    }

    fn save_partial_reply(&self, number: usize, call: &RunningCall) {
        let reply = call.partial_reply.borrow();
        // The last word may be the start of a credential, which redaction would not recognize.
        let complete_text = reply.trim_end_matches(|c: char| !c.is_whitespace() && c != '"');
        if call.published.reply_bytes.replace(complete_text.len()) != complete_text.len() {
            self.save_call_file(number, "reply.txt", complete_text).ok();
        }
    }

    /// `tool_call` on one redacted line, with paths relative to the workspace.
    fn shorten(&self, tool_call: &str) -> String {
        let relative =
            self.workspaces.values().fold(secrets::redact(tool_call), |text, workspace| {
                text.replace(&workspace.path().join("").display().to_string(), "")
            });
        text::truncate_end(&relative, MAX_TOOL_CALL_BYTES).replace(char::is_control, " ")
    }

    /// The usage of each call of this run, including what the running calls have reported.
    fn list_run_usages(&self) -> Vec<Usage> {
        let get_usage = |call: &Call| match self.running_calls.get(&call.number) {
            Some(running_call) => self.price_usage(call, &running_call.usage_counter),
            None => call.usage,
        };
        limits::list_current_run_calls(&self.ledger).iter().map(get_usage).collect()
    }

    pub(super) fn write_activity(&self, step: Option<String>) {
        let Some((writer, run)) = self.activity_writer.as_ref().zip(self.ledger.runs.last()) else {
            return;
        };
        let calls = self.running_calls.iter().map(|(&number, running_call)| {
            let Call { round, role, participant, .. } = &self.ledger.calls[number - 1];
            CallActivity {
                number,
                round: *round,
                role: *role,
                agent: participant.agent.clone(),
                started: Timestamp::now() - running_call.started.elapsed(),
                tool: running_call.published.tool_calls.borrow().last().cloned(),
            }
        });
        let usage = self.list_run_usages().into_iter().sum();
        writer
            .write(&RunActivity { started: run.started, calls: calls.collect(), step, usage })
            .ok();
    }
}
