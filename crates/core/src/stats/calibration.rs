//! Scores a reviewer by the locations of its findings. No model evaluates another.

use std::fmt;

use itertools::Itertools;
use ledger_schema::{Finding, Ledger, Occurrence, UntrustedText, Usage};
use serde::Serialize;

use crate::findings::anchor::LineRange;
use crate::findings::deduplication;

/// The normal distribution's 97.5th percentile.
const Z_SCORE: f64 = 1.96;
/// A quote may be this many lines longer than a defect, and still match the defect.
const TOLERANCE_LINES: usize = 5;
const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// A range of lines in one file.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    pub path: String,
    pub lines: LineRange,
}

/// A known defect, which a blocking finding at any of its `locations` detects.
pub struct Defect {
    pub locations: Vec<Location>,
}

/// The score of one reply.
pub struct TrialScore {
    defect_count: usize,
    /// For each defect that was detected, the title of the first finding that detects it.
    pub matching_titles: Vec<UntrustedText>,
    /// The number of blocking occurrences. `unanchored_count` counts those whose quote was not
    /// found.
    raised_count: usize,
    unanchored_count: usize,
    is_usable: bool,
    pub usage: Usage,
    milliseconds: u64,
}

/// An estimate, and its 95% interval.
#[derive(Clone, Copy, Serialize)]
pub struct ConfidenceInterval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Serialize)]
pub struct Score {
    /// Recall minus the false positive rate: 1 for a perfect reviewer, and 0 for one that cannot
    /// distinguish a case's defective variant from its clean variant. `None` unless every case
    /// has a clean variant.
    pub score: Option<ConfidenceInterval>,
    pub recall: ConfidenceInterval,
    /// `None` if no case has a clean variant.
    #[serde(rename = "false_alarms")]
    pub false_positive_rate: Option<ConfidenceInterval>,
    /// The number of blocking findings per review.
    pub blocking_findings: ConfidenceInterval,
    /// `None` if the reviewer raised no finding.
    pub unanchored: Option<ConfidenceInterval>,
    pub unusable: usize,
    pub trials: usize,
    /// The cost per review. `None` if any price is unknown.
    pub usd: Option<ConfidenceInterval>,
    pub seconds: ConfidenceInterval,
    /// The score of each case, or its recall if it has no clean variant.
    pub by_case: Vec<f64>,
}

/// A paired comparison of two reviewers over the same cases.
#[derive(Serialize)]
pub struct Comparison {
    pub wins: usize,
    pub losses: usize,
    /// The p-value of a two-sided sign test.
    #[serde(rename = "p")]
    pub p_value: f64,
    #[serde(rename = "within_noise")]
    pub is_insignificant: bool,
}

impl Location {
    /// Extends the range by `line_count` lines in each direction.
    #[must_use]
    pub fn with_margin(&self, line_count: usize) -> Self {
        let first_line = self.lines.start().saturating_sub(line_count).max(1);
        Self { path: self.path.clone(), lines: first_line..=self.lines.end() + line_count }
    }

    fn is_quoted_by(&self, occurrence: &Occurrence) -> bool {
        let get_length = |lines: &LineRange| lines.end() - lines.start();
        occurrence.anchor.as_ref().is_some_and(|anchor| {
            let quote = deduplication::get_quote_lines(anchor.line, occurrence);
            !anchor.removed
                && anchor.path == self.path
                && quote.start() <= self.lines.end()
                && self.lines.start() <= quote.end()
                && get_length(&quote) <= get_length(&self.lines) + TOLERANCE_LINES
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lines.clone().into_inner() {
            (first, last) if first == last => write!(formatter, "{}:{first}", self.path),
            (first, last) => write!(formatter, "{}:{first}-{last}", self.path),
        }
    }
}

impl TrialScore {
    pub fn from_ledger(ledger: &Ledger, defects: &[Defect]) -> Self {
        let blocking_occurrences = || {
            let occurrences = ledger.findings.iter().flat_map(Finding::occurrences);
            occurrences.filter(|occurrence| occurrence.noted.is_none())
        };
        let find_matching_title = |defect: &Defect| {
            let occurrence = blocking_occurrences().find(|occurrence| {
                defect.locations.iter().any(|location| location.is_quoted_by(occurrence))
            })?;
            Some(occurrence.title.clone())
        };
        Self {
            defect_count: defects.len(),
            matching_titles: defects.iter().filter_map(find_matching_title).collect(),
            raised_count: blocking_occurrences().count(),
            unanchored_count: blocking_occurrences()
                .filter(|occurrence| occurrence.anchor.is_none())
                .count(),
            is_usable: ledger.completed_reviews().next().is_some(),
            usage: ledger.calls.iter().map(|call| call.usage).sum(),
            milliseconds: ledger.calls.iter().map(|call| call.milliseconds).sum(),
        }
    }
}

impl Score {
    /// Each of `cases` holds the trials of its variants. Trials of one case are not independent,
    /// so the intervals of rates use the number of cases as the sample size.
    pub fn from_cases(cases: &[Vec<TrialScore>]) -> Self {
        let recalls = cases.iter().map(|trials| {
            let (found, total) = trials.iter().fold((0, 0), |(found, total), trial| {
                (found + trial.matching_titles.len(), total + trial.defect_count)
            });
            count_to_f64(found) / count_to_f64(total)
        });
        // An unusable reply never yields a pass, so it is a false positive on a clean variant.
        let false_positive_rates = cases.iter().map(|trials| {
            let clean_trials = trials.iter().filter(|trial| trial.defect_count == 0);
            let clean_count = clean_trials.clone().count();
            let blocked_count =
                clean_trials.filter(|trial| trial.raised_count > 0 || !trial.is_usable).count();
            (clean_count > 0).then(|| count_to_f64(blocked_count) / count_to_f64(clean_count))
        });
        let by_case = recalls
            .clone()
            .zip(false_positive_rates.clone())
            .map(|(recall, rate)| recall - rate.unwrap_or(0.0))
            .collect();
        let recall = compute_wilson_interval(recalls.sum(), cases.len());
        let known_rates = false_positive_rates.flatten().collect_vec();
        let false_positive_rate = (!known_rates.is_empty())
            .then(|| compute_wilson_interval(known_rates.iter().sum(), known_rates.len()));
        let trials = || cases.iter().flatten();
        let raised_count = trials().map(|trial| trial.raised_count).sum();
        let prices: Option<Vec<_>> =
            trials().map(|trial| trial.usage.micro_usd.map(crate::pricing::to_millions)).collect();
        Self {
            score: false_positive_rate
                .filter(|_| known_rates.len() == cases.len())
                .map(|rate| compute_newcombe_interval(recall, rate)),
            recall,
            false_positive_rate,
            blocking_findings: compute_mean_interval(
                &trials().map(|trial| count_to_f64(trial.raised_count)).collect_vec(),
            ),
            unanchored: (raised_count > 0).then(|| {
                compute_wilson_interval(
                    count_to_f64(trials().map(|trial| trial.unanchored_count).sum()),
                    raised_count,
                )
            }),
            unusable: trials().filter(|trial| !trial.is_usable).count(),
            trials: trials().count(),
            usd: prices.map(|prices| compute_mean_interval(&prices)),
            seconds: compute_mean_interval(
                &trials()
                    .map(|trial| std::time::Duration::from_millis(trial.milliseconds).as_secs_f64())
                    .collect_vec(),
            ),
            by_case,
        }
    }

    pub fn compare_with(&self, other: &Self) -> Comparison {
        let differences = || {
            self.by_case.iter().zip(&other.by_case).map(|(score, other_score)| score - other_score)
        };
        let wins = differences().filter(|difference| *difference > 1e-9).count();
        let losses = differences().filter(|difference| *difference < -1e-9).count();
        let untied_count = wins + losses;
        // Each term of the binomial tail is computed from the previous term, in log space.
        let tail = (0..=wins.min(losses)).scan(
            count_to_f64(untied_count) * 0.5_f64.ln(),
            |log_term, k| {
                let probability = log_term.exp();
                *log_term += (count_to_f64(untied_count - k) / count_to_f64(k + 1)).ln();
                Some(probability)
            },
        );
        let p_value = (2.0 * tail.sum::<f64>()).min(1.0);
        Comparison { wins, losses, p_value, is_insignificant: p_value >= SIGNIFICANCE_LEVEL }
    }
}

fn count_to_f64(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}

/// Wilson's score interval, which remains valid at rates of 0 and 1.
fn compute_wilson_interval(successes: f64, trial_count: usize) -> ConfidenceInterval {
    let n = count_to_f64(trial_count);
    let value = successes / n;
    let center = successes + Z_SCORE * Z_SCORE / 2.0;
    let margin = Z_SCORE * (n * value * (1.0 - value) + Z_SCORE * Z_SCORE / 4.0).sqrt();
    ConfidenceInterval {
        value,
        low: ((center - margin) / (n + Z_SCORE * Z_SCORE)).max(0.0),
        high: ((center + margin) / (n + Z_SCORE * Z_SCORE)).min(1.0),
    }
}

/// Newcombe's interval for the difference of two rates.
fn compute_newcombe_interval(
    left: ConfidenceInterval,
    right: ConfidenceInterval,
) -> ConfidenceInterval {
    let value = left.value - right.value;
    ConfidenceInterval {
        value,
        low: value - (left.value - left.low).hypot(right.high - right.value),
        high: value + (left.high - left.value).hypot(right.value - right.low),
    }
}

fn compute_mean_interval(samples: &[f64]) -> ConfidenceInterval {
    let n = count_to_f64(samples.len());
    let value = samples.iter().sum::<f64>() / n;
    let variance =
        samples.iter().map(|sample| (sample - value).powi(2)).sum::<f64>() / (n - 1.0).max(1.0);
    let margin = Z_SCORE * (variance / n).sqrt();
    ConfidenceInterval { value, low: (value - margin).max(0.0), high: value + margin }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_bounds(ConfidenceInterval { low, high, .. }: ConfidenceInterval) -> String {
        format!("{low:.4} {high:.4}")
    }

    #[test]
    fn wilson_interval_for_worked_example_matches_reference() {
        assert_eq!(format_bounds(compute_wilson_interval(81.0, 263)), "0.2553 0.3662");
    }

    #[test]
    fn newcombe_interval_for_worked_example_matches_reference() {
        assert_eq!(
            format_bounds(compute_newcombe_interval(
                compute_wilson_interval(56.0, 70),
                compute_wilson_interval(48.0, 80)
            )),
            "0.0524 0.3339"
        );
    }
}
