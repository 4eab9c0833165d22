//! What a run in another process is doing, for the terminal.

use jiff::Timestamp;
use review_engine::store::activity::{CallActivity, RunActivity};

use super::format;
use super::terminal::TerminalBuffer;

pub fn render_activity(buffer: &mut TerminalBuffer, activity: &RunActivity, now: Timestamp) {
    let format_elapsed = |started: Timestamp| {
        format::format_duration(now.duration_since(started).as_millis().try_into().unwrap_or(0))
    };
    let cost = format::format_cost([activity.usage]).map_or_default(|cost| format!(", {cost}"));
    buffer.field("Running", format!("for {}{cost}", format_elapsed(activity.started)));
    for CallActivity { round, role, agent, started, tool, .. } in &activity.calls {
        let tool = tool.as_ref().map_or_default(|tool| format!(": {tool}"));
        let (action, elapsed) = (format::describe_role(*role), format_elapsed(*started));
        buffer.field("Now", format!("{agent} is {action} (round {round}, {elapsed}){tool}"));
    }
    if let Some(step) = &activity.step {
        buffer.field("Now", step);
    }
}
