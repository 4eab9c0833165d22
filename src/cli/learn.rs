//! `review learn` and `review lessons`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use review::app::context::{CommandOutcome, Context};
use review::app::{lessons, project};
use review::report::terminal::{BOLD, PLAIN, TerminalBuffer};
use review_core::lessons::{Lesson, LessonStatus};
use review_core::text;
use review_engine::lessons as lessons_file;
use serde_json::json;

use super::terminal::{self, Print, Terminal};

#[derive(Args)]
pub struct Lessons {
    /// Your ruling on a lesson
    #[arg(requires = "id")]
    answer: Option<LessonChoice>,
    /// The lesson's id
    id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LessonChoice {
    Approve,
    Reject,
}

pub fn run(context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
    let (lessons, is_changed) = lessons::learn_lessons(context)?;
    if terminal.is_json {
        terminal::print_json(&json!({ "changed": is_changed, "lessons": lessons }));
    } else {
        let counts = lessons.iter().map(|lesson| lesson.status).sorted().dedup_with_count();
        let counts = counts.map(|(count, status)| format!(", {count} {status}")).join("");
        let summary = if is_changed {
            format!("Wrote {}", lessons_file::FILE_NAME)
        } else {
            "No new recurring findings".into()
        };
        TerminalBuffer::default()
            .line(
                PLAIN,
                format!("{summary}: {}{counts}.", text::format_count(lessons.len(), "lesson")),
            )
            .print_to_stdout();
    }
    Ok(CommandOutcome::Done)
}

impl Lessons {
    pub fn run(self, context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
        if let Some((answer, id)) = self.answer.zip(self.id) {
            lessons::decide_lesson(context, &id, answer == LessonChoice::Approve)?;
        }
        let lessons = lessons_file::load_lessons(&project::open_repository(context)?)?;
        if terminal.is_json {
            terminal::print_json(&json!(lessons));
        } else {
            render_lessons(&lessons).print_to_stdout();
        }
        Ok(CommandOutcome::Done)
    }
}

fn render_lessons(lessons: &[Lesson]) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    if lessons.is_empty() {
        buffer.line(
            PLAIN,
            "There are no lessons yet. `review learn` derives them from recurring findings.",
        );
        return buffer;
    }
    let rows = lessons.iter().sorted_by_key(|lesson| lesson.status).map(|lesson| {
        let references = lesson
            .findings
            .iter()
            .map(|reference| format!("{} {}", reference.ledger, reference.finding))
            .collect_vec();
        let text = format!("{} [{}]", lesson.text, text::format_short_list(&references));
        [
            lesson.id.clone(),
            lesson.status.to_string(),
            lesson.kind.to_string(),
            format!("{:.2}", lesson.confidence),
            text,
        ]
        .map(|cell| (cell, None))
    });
    buffer.table(["Id", "Status", "Kind", "Confidence", "Lesson"], rows);
    if let Some(pending) = lessons.iter().find(|lesson| lesson.status == LessonStatus::Waiting) {
        buffer
            .newline()
            .span(BOLD, "Next: ")
            .line(PLAIN, format!("review lessons approve {}, or `reject`", pending.id));
    }
    buffer
}
