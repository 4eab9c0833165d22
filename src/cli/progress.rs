//! Progress output for a run: one line per step and, on a terminal, a spinner below them.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::time::Duration;

use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use ledger_schema::{
    Call, CallOutcome, FindingEvent, FixOutcome, Ledger, Role, RulingOutcome, Usage,
};
use review::report::format;
use review::report::terminal::{
    BOLD, DIM, ERROR, PLAIN, SUCCESS, TerminalBuffer, WARNING, sanitize_line,
};
use review_core::ledger::limits;
use review_core::{describe, text};
use review_engine::run::{Confirmation, Observer, Progress};

use super::terminal::{self, Print};

#[derive(Default)]
pub struct ProgressPrinter {
    spinner: RefCell<Option<ProgressBar>>,
    /// The tool call that the spinner shows.
    latest_tool_call: RefCell<Option<String>>,
}

#[async_trait(?Send)]
impl Observer for ProgressPrinter {
    async fn confirm_fix(&self, ledger: &Ledger, diff: &str) -> Confirmation {
        self.clear_spinner();
        let mut buffer = TerminalBuffer::default();
        for response in ledger.pending_fix.iter().flat_map(|pending_fix| &pending_fix.responses) {
            let title = ledger.finding(response.id).map_or("", |finding| finding.title.verbatim());
            buffer
                .newline()
                .line(BOLD, format!("{}  {title}", response.id))
                .block(response.note.verbatim(), |_| PLAIN);
        }
        buffer.newline().diff(diff).newline().print_to_stderr();
        // Read stdin on a separate thread, so that blocking does not delay signal handling.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| sender.send(prompt_for_confirmation()).ok());
        receiver.await.ok().flatten().unwrap_or(Confirmation::Unavailable)
    }

    fn report_progress(&self, ledger: &Ledger, progress: Progress<'_>) {
        if let Progress::CallAdvanced { number, tool_calls, usages } = progress {
            return self.show_tool_calls(ledger, &ledger.calls[number - 1], tool_calls, usages);
        }
        self.clear_spinner();
        let mut buffer = TerminalBuffer::default();
        match progress {
            Progress::CallStarted(number) if !std::io::stderr().is_terminal() => {
                buffer.line(DIM, describe_running_calls(&[&ledger.calls[number - 1]]));
            }
            Progress::CallStarted(_) | Progress::CallAdvanced { .. } => {}
            Progress::FormatStarted(command) => {
                self.show_activity(&mut buffer, ledger, &format!("Format   {command}"));
            }
            Progress::CheckStarted(command) => {
                self.show_activity(&mut buffer, ledger, &format!("Check    {command}"));
            }
            Progress::CheckFinished => render_check_result(&mut buffer, ledger),
            Progress::CallRetrying(number) => {
                let call = &ledger.calls[number - 1];
                let error = call.error.as_ref().map_or("", |error| error.verbatim());
                render_finished_call(&mut buffer, call, &format!("is retried: {error}"));
            }
            Progress::ReviewRecorded(number) => {
                render_review(&mut buffer, ledger, &ledger.calls[number - 1]);
            }
            Progress::FixRecorded => render_fix_attempt(&mut buffer, ledger),
            Progress::PlanRecorded => render_plan(&mut buffer, ledger),
            Progress::TurnEvaluated(index) => {
                let turn = &ledger.turns()[index];
                render_finished_call(
                    &mut buffer,
                    &ledger.calls[turn.call - 1],
                    &format!(
                        "took turn {}, {}",
                        index + 1,
                        format::get_first_line(&describe::format_turn(turn))
                    ),
                );
            }
            Progress::Waiting { reason, delay } => {
                let delay = humantime::format_duration(Duration::from_secs(delay.as_secs()));
                buffer.span(WARNING, "Note: ").paragraph(reason);
                self.show_activity(&mut buffer, ledger, &format!("Waiting  {delay} to retry"));
            }
            Progress::Note(note) => {
                buffer.span(WARNING, "Note: ").paragraph(&note);
            }
        }
        buffer.print_to_stderr();
        let running_calls = limits::list_current_run_calls(ledger)
            .iter()
            .filter(|call| call.outcome == CallOutcome::Unfinished)
            .collect_vec();
        if !running_calls.is_empty() && std::io::stderr().is_terminal() {
            self.show_activity(&mut buffer, ledger, &describe_running_calls(&running_calls));
        }
    }
}

impl ProgressPrinter {
    fn show_activity(&self, buffer: &mut TerminalBuffer, ledger: &Ledger, description: &str) {
        if !std::io::stderr().is_terminal() {
            buffer.line(DIM, description);
            return;
        }
        let calls = limits::list_current_run_calls(ledger);
        let message = self.format_spinner_message(ledger, calls.iter().map(|call| call.usage));
        let style = ProgressStyle::with_template("{prefix} {spinner} {elapsed}  {wide_msg:.dim}")
            .expect("the template is valid");
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_prefix(sanitize_line(description))
            .with_message(message);
        spinner.enable_steady_tick(Duration::from_millis(100));
        self.spinner.replace(Some(spinner));
    }

    /// Updates the spinner, or without one, prints a line for each of `tool_calls`.
    fn show_tool_calls(
        &self,
        ledger: &Ledger,
        call: &Call,
        tool_calls: &[String],
        usages: &[Usage],
    ) {
        let usages = usages.iter().copied();
        if let Some(spinner) = &*self.spinner.borrow() {
            if let Some(tool_call) = tool_calls.last() {
                self.latest_tool_call.replace(Some(sanitize_line(tool_call)));
            }
            spinner.set_message(self.format_spinner_message(ledger, usages));
            return;
        }
        let cost = format::format_cost(usages).map_or_default(|cost| format!("  ({cost} so far)"));
        let mut buffer = TerminalBuffer::default();
        for tool_call in tool_calls {
            let agent = &call.participant.agent;
            buffer.line(DIM, format!("{}{agent}: {tool_call}{cost}", format_stage(call)));
        }
        buffer.print_to_stderr();
    }

    fn format_spinner_message(
        &self,
        ledger: &Ledger,
        usages: impl Iterator<Item = Usage>,
    ) -> String {
        let curve = Some(format::format_curve(ledger)).filter(|curve| !curve.is_empty());
        let parts = [format::format_cost(usages), self.latest_tool_call.borrow().clone(), curve];
        parts.iter().flatten().join("  ")
    }

    fn clear_spinner(&self) {
        self.latest_tool_call.take();
        self.spinner.take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for ProgressPrinter {
    fn drop(&mut self) {
        self.clear_spinner();
    }
}

fn prompt_for_confirmation() -> Option<Confirmation> {
    loop {
        match terminal::prompt_for_line("Accept this fix? [y]es, [n]o, [q]uit for now:")?
            .to_lowercase()
            .as_str()
        {
            "y" | "yes" => return Some(Confirmation::Approved),
            "n" | "no" => {
                return Some(Confirmation::Declined(
                    terminal::prompt_for_line("Feedback for the implementer:").unwrap_or_default(),
                ));
            }
            "q" | "quit" => return None,
            _ => {}
        }
    }
}

/// Names the agents of `calls`, which share one round and role, and their activity.
fn describe_running_calls(calls: &[&Call]) -> String {
    let names = calls.iter().map(|call| &call.participant.agent).unique().collect_vec();
    let activity = format::describe_role(calls[0].role);
    format!(
        "{}{} {} {activity}",
        format_stage(calls[0]),
        text::format_short_list(&names),
        if names.len() == 1 { "is" } else { "are" }
    )
}

fn format_stage(call: &Call) -> String {
    if matches!(call.role, Role::Plan | Role::Build) {
        "Build    ".into()
    } else {
        format!("Round {:<2} ", call.round)
    }
}

fn render_finished_call(buffer: &mut TerminalBuffer, call: &Call, description: &str) {
    let cost = format::format_cost([call.usage]);
    let usage = [format::format_duration(call.milliseconds)].into_iter().chain(cost).join(", ");
    buffer
        .span(BOLD, format_stage(call))
        .span(PLAIN, format!("{} {description}", call.participant.agent));
    buffer.line(DIM, format!("  ({usage})"));
}

fn render_review(buffer: &mut TerminalBuffer, ledger: &Ledger, call: &Call) {
    let summary = summarize_events(ledger, call, |event| match event {
        FindingEvent::Ruled { outcome: RulingOutcome::Fixed, .. } => "verified",
        FindingEvent::Ruled { outcome: RulingOutcome::Withdrawn, .. } => "withdrew",
        FindingEvent::Reversed => "asked to undo",
        FindingEvent::Ruled { .. } => "held",
        FindingEvent::Raised(occurrence) if occurrence.noted.is_some() => "noted",
        FindingEvent::Raised(_) => "raised",
        FindingEvent::Split { .. } => "split",
        _ => "merged",
    });
    let role = if call.role == Role::Certify { "as certifier, " } else { "" };
    let review = ledger.reviews().rfind(|(_, review)| review.call == call.number);
    let part = review
        .and_then(|(_, review)| review.part.as_ref())
        .map_or_default(|part| format!("in part {} of {}, ", part.number, part.count));
    let summary = if summary.is_empty() { "found nothing" } else { &summary };
    render_finished_call(
        buffer,
        call,
        &format!("{role}{part}{summary}; blocking: {}", format::format_curve(ledger)),
    );
}

fn render_plan(buffer: &mut TerminalBuffer, ledger: &Ledger) {
    for (step, number) in ledger.build.iter().flat_map(|build| &build.steps).zip(1..) {
        buffer.span(BOLD, format!("Step {number:<4}")).span(PLAIN, step.goal.verbatim());
        buffer.line(DIM, format!("  ({}; {})", text::format_short_list(&step.files), step.check));
    }
}

fn render_fix_attempt(buffer: &mut TerminalBuffer, ledger: &Ledger) {
    let Some((attempt, call)) = ledger
        .fix_attempts()
        .next_back()
        .and_then(|attempt| Some((attempt, ledger.call(attempt.call)?)))
    else {
        return;
    };
    let summary = summarize_events(ledger, call, |event| match event {
        FindingEvent::Claimed { .. } => "claims to have fixed",
        FindingEvent::Disputed { .. } => "disputes",
        FindingEvent::NeedsHuman { .. } => "needs a human for",
        FindingEvent::Declined { .. } => "declines",
        _ => "changed nothing, yet claims",
    });
    let description = match &attempt.outcome {
        FixOutcome::Committed { commit } => {
            let proof =
                attempt.proven_by.as_ref().map_or_default(|check| format!(", proven by `{check}`"));
            format!(
                "{summary}; {} in {}{proof}",
                text::format_count(attempt.files.len(), "file"),
                commit.short()
            )
        }
        FixOutcome::Unchanged => summary,
        FixOutcome::Rejected { commit, reason, .. } => {
            format!(
                "had its edits rejected (kept as {}): {}",
                commit.short(),
                format::get_first_line(reason)
            )
        }
    };
    render_finished_call(buffer, call, &description);
}

/// Counts the finding events of `call` by verb, as in `verified 3, raised 1`.
fn summarize_events(
    ledger: &Ledger,
    call: &Call,
    get_verb: impl Fn(&FindingEvent) -> &'static str,
) -> String {
    let entries = ledger
        .findings
        .iter()
        .flat_map(|finding| &finding.history)
        .filter(|entry| entry.call == Some(call.number));
    let verbs = entries.map(|entry| get_verb(&entry.event)).collect_vec();
    let counts = verbs.iter().counts();
    verbs.iter().unique().map(|verb| format!("{verb} {}", counts[verb])).join(", ")
}

fn render_check_result(buffer: &mut TerminalBuffer, ledger: &Ledger) {
    let Some(result) = ledger.checks.last() else { return };
    let (style, outcome) = if result.passed { (SUCCESS, "passed") } else { (ERROR, "failed") };
    buffer.span(BOLD, "Check    ").span(PLAIN, format!("{} ", result.command)).line(style, outcome);
}
