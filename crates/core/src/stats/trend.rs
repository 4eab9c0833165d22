//! Classifies the trend of the curve. The result is informational, and never stops the loop.

use itertools::Itertools;
use ledger_schema::{Ledger, Status};
use serde::Serialize;
use strum::Display;

use super::round_stats::{self, FindingOrigin};
use crate::convergence::termination::STALL_ROUNDS;
use crate::convergence::waves;

/// The number of rounds without a new minimum after which a curve is no longer converging.
const PLATEAU_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Trend {
    /// Too few rounds to show a trend.
    Starting,
    Converging,
    Converged,
    Stalled,
    Oscillating,
}

/// A trend and its supporting statistics, over the rounds since the curve last rose from 0.
#[derive(Debug)]
pub struct TrendAnalysis {
    pub trend: Trend,
    pub round_count: usize,
    pub first_blocking: usize,
    pub latest_blocking: usize,
    pub min_blocking: usize,
    pub rounds_since_minimum: usize,
    /// Whether every blocking finding is escalated.
    pub is_all_escalated: bool,
    /// How often the curve turned upward in the latest rounds. `reopening_count` is the number of
    /// those rounds that reopened a finding.
    pub upturn_count: usize,
    pub reopening_count: usize,
    /// The rounds in which the previous round's fixes made the curve rise.
    pub regression_rounds: Vec<usize>,
}

/// `None` before the first round, and while the curve ends at 0 although a finding was reopened
/// after the last round.
pub fn analyze_trend(ledger: &Ledger) -> Option<TrendAnalysis> {
    let mut all_stats = round_stats::compute_round_stats(ledger);
    // The count rises during an audit's waves, which says nothing about convergence.
    all_stats.retain(|stats| !waves::is_early_wave(ledger, stats.round));
    let last_blocking_index = all_stats.iter().rposition(|stats| stats.blocking > 0);
    let last_clean_index =
        all_stats[..last_blocking_index.unwrap_or(0)].iter().rposition(|stats| stats.blocking == 0);
    let end = last_blocking_index.map_or(1, |index| index + 2).min(all_stats.len());
    let window = &all_stats[last_clean_index.map_or(0, |index| index + 1)..end];

    // A round that ended at a failing check has no review, so its count omits the subject's
    // findings.
    let mut reviewed = window.iter().collect_vec();
    reviewed.retain(|stats| !ledger.rounds[stats.round - 1].reviews.is_empty());
    if reviewed.is_empty() {
        reviewed.extend(window);
    }
    let (first_blocking, latest) = (reviewed.first()?.blocking, window.last()?);
    if latest.blocking == 0 && ledger.unsettled().next().is_some() {
        return None;
    }
    let minimum = reviewed.iter().min_by_key(|stats| stats.blocking)?;
    let rounds_since_minimum = latest.round - minimum.round;

    let recent = &reviewed[reviewed.len().saturating_sub(STALL_ROUNDS + 1)..];
    let directions = || {
        recent.iter().tuple_windows().map(|(previous, next)| next.blocking.cmp(&previous.blocking))
    };
    let upturn_count = directions()
        .filter(|direction| direction.is_ne())
        .dedup()
        .filter(|direction| direction.is_gt())
        .count();
    let reopening_count =
        recent.iter().filter(|stats| stats.count_by_origin(FindingOrigin::Reopened) > 0).count();
    let is_falling = directions().collect_vec().ends_with(&[std::cmp::Ordering::Less; 2]);
    let is_all_escalated =
        ledger.unsettled().map(|finding| finding.status).dedup().eq([Status::Escalated]);

    let has_passed = ledger.verdicts.iter().any(|pass| !pass.revoked && pass.round >= latest.round);
    let trend = match rounds_since_minimum {
        _ if latest.blocking == 0 && has_passed => Trend::Converged,
        _ if latest.blocking == 0 => Trend::Converging,
        _ if is_all_escalated && upturn_count.max(reopening_count) < 2 => Trend::Stalled,
        _ if window.len() == 1 || (reviewed.len() == 1 && window.len() <= PLATEAU_ROUNDS) => {
            Trend::Starting
        }
        0 if latest.blocking < first_blocking && !is_all_escalated => Trend::Converging,
        _ if upturn_count.max(reopening_count) >= 2 => Trend::Oscillating,
        elapsed if is_falling || (elapsed < PLATEAU_ROUNDS && latest.blocking < first_blocking) => {
            Trend::Converging
        }
        _ => Trend::Stalled,
    };
    let regressions = window.iter().filter(|stats| stats.fixes_caused_rise);
    Some(TrendAnalysis {
        trend,
        round_count: window.len(),
        first_blocking,
        latest_blocking: latest.blocking,
        min_blocking: minimum.blocking,
        rounds_since_minimum,
        is_all_escalated,
        upturn_count,
        reopening_count,
        regression_rounds: regressions.map(|stats| stats.round).collect(),
    })
}
