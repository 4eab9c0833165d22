//! Reading and writing the lessons file, which a team shares through its repository.

use std::io::ErrorKind;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use review_core::lessons::{self, Lesson, LessonKind, LessonStatus};
use review_core::text;
use serde::{Deserialize, Serialize};

use crate::error::usage_error;
use crate::git::Repo;
use crate::store::files;

pub const FILE_NAME: &str = "review-lessons.toml";
const HEADER: &str = "# `review learn` regenerates this file, and discards comments and all edits except to `text`.\n# Rule on a lesson with `review lessons`.\n\n";
/// The maximum size of all lessons in one prompt.
const MAX_PROMPT_BYTES: usize = 4000;
const MAX_FILE_MIB: u64 = 16;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LessonsFile {
    #[serde(default)]
    lesson: Vec<Lesson>,
}

/// Loads the lessons in the checkout, with their confidence and status as of today.
pub fn load_lessons(repo: &Repo) -> Result<Vec<Lesson>> {
    let today = lessons::to_utc_date(Timestamp::now());
    Ok(read_stored_lessons(repo)?
        .into_iter()
        .map(|lesson| lesson.with_updated_confidence(today))
        .collect())
}

/// Applies `change` under a lock, and rewrites the file only if the lessons differ. Returns the new
/// lessons, and whether they differ.
pub fn update_lessons(
    repo: &Repo,
    change: impl FnOnce(Vec<Lesson>) -> Result<Vec<Lesson>>,
) -> Result<(Vec<Lesson>, bool)> {
    let _lock = files::lock(&repo.common_dir().join("review-lessons.lock"))?;
    let old_lessons = read_stored_lessons(repo)?;
    let new_file = LessonsFile { lesson: change(old_lessons.clone())? };
    let is_changed = new_file.lesson != old_lessons;
    if is_changed {
        let path = repo.root().join(FILE_NAME);
        let text = format!("{HEADER}{}", toml::to_string(&new_file)?);
        files::write_atomically(&path, &path.with_added_extension("tmp"), text.as_bytes())
            .with_context(|| format!("cannot write {FILE_NAME}"))?;
    }
    Ok((new_file.lesson, is_changed))
}

/// Renders the active lessons in `text` by descending confidence, up to [`MAX_PROMPT_BYTES`].
pub fn render_for_prompt(text: &str) -> Result<Option<String>> {
    let today = lessons::to_utc_date(Timestamp::now());
    let lessons = parse_lessons(text)?
        .into_iter()
        .map(|lesson| lesson.with_updated_confidence(today))
        .filter(|lesson| lesson.status == LessonStatus::Active);
    let render_line = |lesson: Lesson| match lesson.kind {
        LessonKind::Defect => {
            format!("- This defect has recurred here, so rule it out: {}", lesson.text)
        }
        LessonKind::Lenient => {
            format!("- The user agreed that this is no defect here: {}", lesson.text)
        }
    };
    let lines = text::take_within_bytes(
        lessons.sorted_by(|a, b| b.confidence.total_cmp(&a.confidence)).map(render_line),
        MAX_PROMPT_BYTES,
    );
    Ok((!lines.is_empty()).then(|| lines.join("\n")))
}

fn read_stored_lessons(repo: &Repo) -> Result<Vec<Lesson>> {
    match files::read_with_limit(&repo.root().join(FILE_NAME), MAX_FILE_MIB) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => parse_lessons(&text::decode_document(
            &result.with_context(|| format!("cannot read {FILE_NAME}"))?,
        )),
    }
}

fn parse_lessons(text: &str) -> Result<Vec<Lesson>> {
    let file: LessonsFile = toml::from_str(text).map_err(|error| {
        usage_error(
            format!("{FILE_NAME} is not valid: {}", error.to_string().trim_end()),
            "Correct the file. After a merge conflict, keep both sides; `review learn` merges duplicates",
        )
    })?;
    match file
        .lesson
        .iter()
        .find(|lesson| lesson.status == LessonStatus::Rejected && lesson.decisions.is_empty())
    {
        Some(Lesson { id, .. }) => Err(usage_error(
            format!("{FILE_NAME} marks the lesson {id} as rejected, but the lesson has no ruling"),
            format!("Revert the edit to its `status`, and run `review lessons reject {id}`"),
        )),
        None => Ok(file.lesson),
    }
}
