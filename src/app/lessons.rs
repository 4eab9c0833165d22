//! Turns recurring findings into lessons, and records decisions on them.

use anyhow::Result;
use jiff::Timestamp;
use review_core::lessons::{self, Lesson, LessonDecision};
use review_engine::error::usage_error;
use review_engine::lessons as file;

use super::context::Context;
use super::{ledgers, project};

/// Updates the lessons from all ledgers. Returns the lessons, and whether they changed.
pub fn learn_lessons(context: &Context) -> Result<(Vec<Lesson>, bool)> {
    let observations = ledgers::load_all_ledgers(context)?
        .iter()
        .flat_map(|ledger_file| lessons::extract_lessons(&ledger_file.ledger))
        .collect();
    file::update_lessons(&project::open_repository(context)?, |existing| {
        Ok(lessons::merge_lessons(existing, observations, lessons::to_utc_date(Timestamp::now())))
    })
}

/// Records a user's decision on the lesson `id`.
pub fn decide_lesson(context: &Context, id: &str, approved: bool) -> Result<()> {
    let repo = project::open_repository(context)?;
    context.caller.require_human("`review lessons`")?;
    let decide = |mut lessons: Vec<Lesson>| {
        let lesson = lessons.iter_mut().find(|lesson| lesson.id == id);
        let lesson = lesson.ok_or_else(|| {
            usage_error(format!("there is no lesson {id}"), "`review lessons` lists the lessons")
        })?;
        let now = Timestamp::now();
        lesson.decisions.push(LessonDecision { approved, user: repo.get_user_name(), at: now });
        *lesson = lesson.clone().with_updated_confidence(lessons::to_utc_date(now));
        Ok(lessons)
    };
    file::update_lessons(&repo, decide).map(drop)
}
