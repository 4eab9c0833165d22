//! Derives lessons from findings that recur across loops, with a confidence that rises and decays.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use ledger_schema::{Digest, Finding, FindingId, Ledger, RunOutcome, Status};
use serde::{Deserialize, Serialize};

use crate::findings::similarity::TokenizedFinding;
use crate::text;

/// Confidence values are in tenths.
const INITIAL_CONFIDENCE: usize = 5;
const ACTIVATION_THRESHOLD: usize = 7;
const ARCHIVE_THRESHOLD: usize = 2;
const MAX_CONFIDENCE: usize = 10;
/// A lesson loses one tenth of confidence for each period of this length without a confirmation.
const DECAY_DAYS: i32 = 90;
/// Higher than the threshold for occurrences, since titles are short and have no location to
/// confirm a match.
const SIMILARITY_THRESHOLD: f64 = 0.6;
/// The maximum number of lessons indexed under one stem. The bound keeps clustering linear.
const MAX_LESSONS_PER_STEM: usize = 16;
const MAX_TEXT_BYTES: usize = 200;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub id: String,
    pub kind: LessonKind,
    pub text: String,
    /// The text that findings are matched against, even if a user edits `text`.
    pub title: String,
    /// `confidence` and `status` are derived from the other fields.
    pub confidence: f64,
    pub status: LessonStatus,
    /// The latest decision applies. As a list, it merges cleanly if two branches each add one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "rulings")]
    pub decisions: Vec<LessonDecision>,
    pub findings: Vec<FindingRef>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LessonKind {
    /// The finding was confirmed, so reviewers should check for it.
    Defect,
    /// The finding was withdrawn or waived, so the lesson would make a reviewer more lenient.
    Lenient,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LessonStatus {
    Waiting,
    Active,
    Rejected,
    Archived,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LessonDecision {
    pub approved: bool,
    #[serde(rename = "by")]
    pub user: String,
    pub at: Timestamp,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FindingRef {
    pub ledger: String,
    /// The start time of the ledger's first run, which is the same in all copies of the ledger.
    #[serde(rename = "began")]
    pub first_run_started: Timestamp,
    pub finding: FindingId,
    #[serde(rename = "on")]
    pub date: Date,
}

pub fn to_utc_date(time: Timestamp) -> Date {
    time.to_zoned_datetime(TimeZone::UTC).date()
}

/// One single-finding lesson for each fixed, withdrawn or waived finding of a finished `ledger`.
pub fn extract_lessons(ledger: &Ledger) -> Vec<Lesson> {
    let is_finished = |outcome| {
        !matches!(outcome, RunOutcome::Paused | RunOutcome::Interrupted | RunOutcome::Error)
    };
    let Some(first_run) = ledger
        .runs
        .first()
        .filter(|_| ledger.runs.last().and_then(|run| run.outcome).is_some_and(is_finished))
    else {
        return Vec::new();
    };
    let to_lesson = |finding: &Finding| {
        let kind = match finding.status {
            Status::Fixed => LessonKind::Defect,
            Status::Withdrawn | Status::Waived => LessonKind::Lenient,
            _ => return None,
        };
        let call = ledger.call(finding.occurrence_entries().next()?.0.call?)?;
        let text = text::truncate_end(
            &finding.title.verbatim().split_whitespace().join(" "),
            MAX_TEXT_BYTES,
        )
        .into_owned();
        let finding_ref = FindingRef {
            ledger: ledger.name.clone(),
            first_run_started: first_run.started,
            finding: finding.id,
            date: to_utc_date(ledger.runs[call.run - 1].started),
        };
        let id = Digest::from_value(&(kind, &text)).short()[..7].to_owned();
        Some(Lesson {
            id,
            kind,
            title: text.clone(),
            text,
            confidence: 0.0,
            status: LessonStatus::Waiting,
            decisions: Vec::new(),
            findings: vec![finding_ref],
        })
    };
    ledger.findings.iter().filter_map(to_lesson).collect()
}

/// Merges `observed` into the `known` lessons, and merges duplicates. No known lesson is deleted.
pub fn merge_lessons(known: Vec<Lesson>, observed: Vec<Lesson>, today: Date) -> Vec<Lesson> {
    let mut seen_keys: HashSet<_> = known.iter().flat_map(list_finding_keys).collect();
    let observed = observed
        .into_iter()
        .filter(|lesson| list_finding_keys(lesson).all(|key| seen_keys.insert(key)));
    let observed = observed
        .sorted_by_key(|lesson| lesson.findings[0].first_run_started)
        .map(|lesson| (lesson, false));
    let mut lessons =
        cluster_lessons(known.into_iter().map(|lesson| (lesson, true)).chain(observed));
    lessons.retain(|(lesson, was_known)| *was_known || lesson.count_loops() > 1);
    lessons.into_iter().map(|(lesson, _)| lesson.with_updated_confidence(today)).collect()
}

fn list_finding_keys(lesson: &Lesson) -> impl Iterator<Item = (LessonKind, Timestamp, FindingId)> {
    lesson
        .findings
        .iter()
        .map(|finding_ref| (lesson.kind, finding_ref.first_run_started, finding_ref.finding))
}

/// Merges each lesson into the most similar earlier lesson, or the first of those in a tie.
fn cluster_lessons(lessons: impl Iterator<Item = (Lesson, bool)>) -> Vec<(Lesson, bool)> {
    let mut clusters: Vec<(Lesson, bool)> = Vec::new();
    let mut cluster_tokens: Vec<TokenizedFinding> = Vec::new();
    let mut by_stem: HashMap<_, Vec<usize>> = HashMap::new();
    for (lesson, was_known) in lessons {
        let tokens = TokenizedFinding::new(&lesson.title, "", "");
        let stem_keys = tokens.stems().iter().map(|stem| (lesson.kind, *stem)).collect_vec();
        let candidates =
            stem_keys.iter().filter_map(|key| by_stem.get(key)).flatten().copied().unique();
        let scored = candidates.map(|index| {
            let is_same_title = clusters[index].0.title == lesson.title;
            let similarity =
                if is_same_title { 1.0 } else { cluster_tokens[index].measure_similarity(&tokens) };
            (similarity, index)
        });
        if let Some((_, index)) = scored
            .filter(|(similarity, _)| *similarity >= SIMILARITY_THRESHOLD)
            .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))
        {
            clusters[index].0.merge_from(lesson);
        } else {
            for key in stem_keys {
                let indices = by_stem.entry(key).or_default();
                indices.extend((indices.len() < MAX_LESSONS_PER_STEM).then_some(clusters.len()));
            }
            clusters.push((lesson, was_known));
            cluster_tokens.push(tokens);
        }
    }
    clusters
}

impl Lesson {
    fn count_loops(&self) -> usize {
        self.findings.iter().map(|finding_ref| finding_ref.first_run_started).unique().count()
    }

    pub fn latest_decision(&self) -> Option<&LessonDecision> {
        self.decisions.iter().max_by_key(|decision| decision.at)
    }

    /// Keeps the text of the lesson with the latest decision, since the user decided on that text.
    fn merge_from(&mut self, other: Self) {
        if other.latest_decision().map(|decision| decision.at)
            > self.latest_decision().map(|decision| decision.at)
        {
            (self.id, self.text, self.title) = (other.id, other.text, other.title);
        }
        self.decisions.extend(other.decisions);
        self.findings.extend(other.findings);
    }

    /// Recomputes `confidence` and `status` as of `today`.
    #[must_use]
    pub fn with_updated_confidence(mut self, today: Date) -> Self {
        self.findings = self
            .findings
            .into_iter()
            .unique_by(|finding_ref| (finding_ref.first_run_started, finding_ref.finding))
            .collect();
        let approved_on = self
            .latest_decision()
            .filter(|decision| decision.approved)
            .map(|decision| to_utc_date(decision.at));
        let confirmed_on = self
            .findings
            .iter()
            .map(|finding_ref| finding_ref.date)
            .chain(approved_on)
            .max()
            .unwrap_or(today);
        let decay = usize::try_from((today - confirmed_on).get_days() / DECAY_DAYS).unwrap_or(0);
        let tenths = (INITIAL_CONFIDENCE + self.count_loops().saturating_sub(2))
            .min(MAX_CONFIDENCE)
            .saturating_sub(decay);
        self.confidence = f64::from(u8::try_from(tenths).expect("`tenths` is at most 10")) / 10.0;
        self.status = match self.latest_decision() {
            Some(LessonDecision { approved: false, .. }) => LessonStatus::Rejected,
            _ if tenths <= ARCHIVE_THRESHOLD => LessonStatus::Archived,
            None if self.kind == LessonKind::Lenient || tenths < ACTIVATION_THRESHOLD => {
                LessonStatus::Waiting
            }
            _ => LessonStatus::Active,
        };
        self
    }
}
