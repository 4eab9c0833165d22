//! The builder's and the planner's prompts.

use askama::Template;
use ledger_schema::{Ledger, Turn};
use review_core::convergence::build::{self, BuildTarget, STALL_TURNS, objective};
use review_core::convergence::checks;
use review_core::{describe, text};

use super::{InitialContext, filters, render_template};
use crate::subject::content::Document;

/// A prompt includes the latest notes up to this size. Older work is visible in the files.
const MAX_TOTAL_NOTE_BYTES: usize = 24_000;
const MAX_NOTE_BYTES: usize = 2000;

#[derive(Template)]
#[template(path = "build.md", escape = "none")]
struct BuildPrompt<'a> {
    has_files: bool,
    context: InitialContext<'a>,
    budget: Document,
    notes: Vec<Document>,
    checks: Vec<Document>,
    metric: Option<Document>,
    step: Option<Document>,
    is_restart: bool,
    is_stuck: bool,
}

#[derive(Template)]
#[template(path = "plan.md", escape = "none")]
struct PlanPrompt<'a> {
    context: InitialContext<'a>,
    budget: Document,
    checks: Vec<Document>,
}

pub fn render_turn_prompt(
    ledger: &Ledger,
    target: BuildTarget,
    initial_context: InitialContext<'_>,
    has_file_access: bool,
) -> String {
    let unproductive_turns = build::list_unproductive_turns(ledger, target);
    let abandoned_turns = &unproductive_turns[unproductive_turns.len() % STALL_TURNS..];
    let render_note = |(index, turn): (usize, &Turn)| {
        Document::new(
            format!("turn {}", index + 1),
            format!(
                "{}\n\nResult: {}",
                text::truncate_end(turn.note.verbatim(), MAX_NOTE_BYTES),
                describe::format_turn(turn)
            ),
        )
    };

    let newest_notes = ledger
        .turns()
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, turn)| !abandoned_turns.contains(turn))
        .map(render_note);
    let notes = text::take_within_bytes(newest_notes, MAX_TOTAL_NOTE_BYTES);
    let render_check = |command: &String| {
        let failure = checks::find_cached_result(ledger, command).filter(|result| !result.passed);
        Document::new(
            command,
            failure.map_or("It passes.".into(), |result| {
                format!("It fails:\n{}", result.output.verbatim())
            }),
        )
    };
    let metric = ledger.build.as_ref().and_then(|build| build.metric.as_ref());
    render_template(&BuildPrompt {
        has_files: has_file_access,
        context: initial_context,
        budget: render_budget(ledger),
        notes: notes.into_iter().rev().collect(),
        checks: build::list_turn_checks(ledger, target).into_iter().map(render_check).collect(),
        metric: metric.zip(objective::find_current_values(ledger)).map(|(metric, best_values)| {
            Document::new(
                &metric.command,
                format!(
                    "It is {}, and {} is better.",
                    best_values.join(" "),
                    if metric.maximize { "higher" } else { "lower" }
                ),
            )
        }),
        step: build::find_step(ledger, target).map(|step| {
            Document::new(
                "your step",
                format!(
                    "{}\n\nFiles: {}\nDone when this passes: {}",
                    step.goal.verbatim(),
                    step.files.join(", "),
                    step.check
                ),
            )
        }),
        is_restart: !abandoned_turns.is_empty(),
        is_stuck: unproductive_turns.len() % STALL_TURNS == STALL_TURNS - 1,
    })
}

pub fn render_plan_prompt(ledger: &Ledger, initial_context: InitialContext<'_>) -> String {
    let commands = ledger
        .parameters
        .all_checks()
        .chain(ledger.build.iter().flat_map(|build| &build.step_checks));
    render_template(&PlanPrompt {
        context: initial_context,
        budget: render_budget(ledger),
        checks: commands.map(|check| Document::new("a command", check)).collect(),
    })
}

fn render_budget(ledger: &Ledger) -> Document {
    Document::new("you may touch", describe::format_full_budget(ledger))
}
