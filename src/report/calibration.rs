//! The report of `review calibrate`.

use std::path::PathBuf;

use itertools::Itertools;
use ledger_schema::{CommitId, UntrustedText};
use review_core::stats::calibration::{
    Comparison, ConfidenceInterval, Location, Score, TrialScore,
};
use review_core::text;
use serde::Serialize;
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, PLAIN, SUCCESS, TerminalBuffer, WARNING};

pub struct CalibrationReport<'a> {
    pub cases: Vec<CaseSummary<'a>>,
    pub repeats: usize,
    pub reviewers: Vec<ReviewerResults<'a>>,
}

pub struct CaseSummary<'a> {
    pub name: &'a str,
    /// `None` if the case has planted defects and a clean variant.
    pub bug: Option<&'a HistoricalBug>,
}

/// A bug that `commit` introduced and `fix` repaired.
#[derive(Serialize)]
pub struct HistoricalBug {
    pub commit: CommitId,
    pub fix: CommitId,
    pub summary: UntrustedText,
    /// The bug's lines in `commit`.
    pub locations: Vec<Location>,
}

pub struct ReviewerResults<'a> {
    name: &'a str,
    score: Score,
    /// Indexed by case, then by trial, as is `ledger_paths`.
    trial_scores: Vec<Vec<TrialScore>>,
    ledger_paths: Vec<Vec<PathBuf>>,
}

impl<'a> ReviewerResults<'a> {
    pub fn new(
        name: &'a str,
        trial_scores: Vec<Vec<TrialScore>>,
        ledger_paths: Vec<Vec<PathBuf>>,
    ) -> Self {
        Self { name, score: Score::from_cases(&trial_scores), trial_scores, ledger_paths }
    }

    /// The title of the matching finding in each trial that caught the case's bug.
    fn list_matching_titles(&self, case_index: usize) -> Vec<&UntrustedText> {
        self.trial_scores[case_index].iter().flat_map(|trial| &trial.matching_titles).collect()
    }

    fn render_score(&self, buffer: &mut TerminalBuffer) {
        let format_percent = |rate| format_interval(rate, |rate| format!("{:.0}%", 100.0 * rate));
        let format_per_review = |interval, format_value: fn(f64) -> String| {
            format_interval(interval, format_value) + " per review"
        };
        let score = &self.score;
        buffer.line(BOLD, self.name);
        if let Some(score) = score.score {
            buffer.field("Score", format_interval(score, |score| format!("{score:.2}")));
        }
        buffer.field("Recall", format_percent(score.recall));
        match score.false_positive_rate {
            Some(rate) => buffer.field("False alarms", format_percent(rate)),
            None => buffer.field(
                "Blocking",
                format_per_review(score.blocking_findings, |count| format!("{count:.1}")),
            ),
        };
        let cost = score.usd.map(|usd| format_per_review(usd, |usd| format!("${usd:.4}")));
        buffer
            .field(
                "Unanchored",
                score.unanchored.map_or("no findings raised".into(), format_percent),
            )
            .field("Unusable", format!("{} of {} replies", score.unusable, score.trials))
            .field("Cost", cost.as_deref().unwrap_or("unknown"))
            .field("Time", format_per_review(score.seconds, |seconds| format!("{seconds:.1}s")))
            .newline();
    }
}

impl CalibrationReport<'_> {
    pub fn render_text(&self) -> TerminalBuffer {
        let mut buffer = TerminalBuffer::default();
        for (case_index, bug) in self.list_bugs() {
            self.render_bug(&mut buffer, case_index, bug);
        }
        for reviewer in &self.reviewers {
            reviewer.render_score(&mut buffer);
        }
        let planted_indices = self.cases.iter().positions(|case| case.bug.is_none()).collect_vec();
        if self.reviewers.len() > 1 && !planted_indices.is_empty() {
            for &index in &planted_indices {
                let scores = self.reviewers.iter().map(|reviewer| reviewer.score.by_case[index]);
                let scores = scores.map(|score| format!("{score:>6.2}")).join("");
                buffer.span(PLAIN, scores).line(DIM, format!("  {}", self.cases[index].name));
            }
            buffer.newline();
        }
        for (first, second, comparison) in self.compare_reviewers() {
            buffer.line(PLAIN, format_comparison(first, second, &comparison));
        }
        let descriptions = [
            (planted_indices.len(), ", each with a clean variant"),
            (self.list_bugs().count(), " from history, with no clean variant"),
        ];
        let descriptions = descriptions
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .map(|(count, description)| text::format_count(count, "case") + description);
        buffer.line(
            DIM,
            format!(
                "{}, reviewed {}; 95% intervals.",
                descriptions.format(", and "),
                text::format_count(self.repeats, "time")
            ),
        );
        buffer
    }

    pub fn to_json(&self) -> Value {
        let with_field = |mut object: Value, key: &str, value: Value| {
            object[key] = value;
            object
        };
        let reviewers = self
            .reviewers
            .iter()
            .map(|reviewer| with_field(json!(reviewer.score), "reviewer", reviewer.name.into()));
        let comparisons = self.compare_reviewers().map(|(first, second, comparison)| {
            let object = with_field(json!(comparison), "reviewer", first.into());
            with_field(object, "against", second.into())
        });
        let bugs = self.list_bugs().map(|(case_index, bug)| {
            let results = self.reviewers.iter().map(|reviewer| {
                let titles = reviewer.list_matching_titles(case_index);
                let ledger_paths = reviewer.ledger_paths[case_index].iter();
                json!({
                    "reviewer": reviewer.name,
                    "caught": titles.len(),
                    "findings": titles,
                    "ledgers": ledger_paths.map(|path| path.to_string_lossy()).collect::<Value>(),
                })
            });
            with_field(json!(bug), "reviewers", results.collect())
        });
        json!({
            "cases": self.cases.iter().map(|case| case.name).collect::<Value>(),
            "repeats": self.repeats,
            "reviewers": reviewers.collect::<Value>(),
            "comparisons": comparisons.collect::<Value>(),
            "bugs": bugs.collect::<Value>(),
        })
    }

    fn render_bug(&self, buffer: &mut TerminalBuffer, case_index: usize, bug: &HistoricalBug) {
        buffer.span(BOLD, bug.commit.short()).line(PLAIN, format!("  {}", bug.summary.verbatim()));
        let locations = bug.locations.iter().format(", ");
        buffer.line(DIM, format!("  {locations}; fixed in {}", bug.fix.short()));
        for reviewer in &self.reviewers {
            let titles = reviewer.list_matching_titles(case_index);
            buffer.span(PLAIN, format!("  {} ", reviewer.name));
            if let Some(title) = titles.first() {
                let counts = format!(" in {} of {}", titles.len(), self.repeats);
                buffer.span(SUCCESS, "caught it").span(PLAIN, counts);
                buffer.line(PLAIN, format!(": {}", title.verbatim()));
            } else {
                buffer.line(WARNING, "missed it");
            }
        }
        buffer.newline();
    }

    /// Each bug from history, with the index of its case.
    fn list_bugs(&self) -> impl Iterator<Item = (usize, &HistoricalBug)> {
        self.cases.iter().enumerate().filter_map(|(index, case)| Some((index, case.bug?)))
    }

    fn compare_reviewers(&self) -> impl Iterator<Item = (&str, &str, Comparison)> {
        self.reviewers.iter().array_combinations().map(|[first, second]| {
            (first.name, second.name, first.score.compare_with(&second.score))
        })
    }
}

fn format_interval(interval: ConfidenceInterval, format_value: fn(f64) -> String) -> String {
    let [value, low, high] = [interval.value, interval.low, interval.high].map(format_value);
    format!("{value} ({low} to {high})")
}

fn format_comparison(first: &str, second: &str, comparison: &Comparison) -> String {
    let Comparison { wins, losses, p_value, is_insignificant } = *comparison;
    let conclusion = if is_insignificant {
        "the difference is within noise".into()
    } else {
        format!("{} is better", if wins > losses { first } else { second })
    };
    format!(
        "{first} beats {second} on {} and loses on {losses}: {conclusion} (p = {p_value:.3}).",
        text::format_count(wins, "case")
    )
}
