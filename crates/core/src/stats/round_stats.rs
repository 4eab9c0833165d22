//! Per-round statistics: a breakdown of the blocking findings, and cumulative usage.

use std::collections::HashSet;

use ledger_schema::{
    Finding, FindingEvent, FindingId, FixOutcome, HistoryEntry, Ledger, Severity, Status, Usage,
};
use serde::Serialize;

use crate::ledger::budget;

#[derive(Debug, Default, Serialize)]
pub struct RoundStats {
    pub round: usize,
    pub blocking: usize,
    #[serde(skip)]
    blocking_findings: Vec<BlockingFinding>,
    /// The findings that were escalated in this round.
    pub escalated: Vec<FindingId>,
    /// Whether the curve rose only because of the previous round's fixes.
    pub fixes_caused_rise: bool,
    /// The number of files that count against the budget after this round's fixes.
    pub files: usize,
    /// The number of calls up to the end of this round. `usage` is their total.
    pub calls: usize,
    pub usage: Usage,
}

/// Why a finding blocks in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingOrigin {
    New,
    Carried,
    Reopened,
}

#[derive(Clone, Copy, Debug)]
struct BlockingFinding {
    origin: FindingOrigin,
    severity: Severity,
    /// Whether the finding started to block in this round because of the latest fix.
    from_fix: bool,
}

impl RoundStats {
    pub fn count_by_origin(&self, origin: FindingOrigin) -> usize {
        self.blocking_findings.iter().filter(|finding| finding.origin == origin).count()
    }

    pub fn count_by_severity(&self, severity: Severity) -> usize {
        self.blocking_findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

pub fn compute_round_stats(ledger: &Ledger) -> Vec<RoundStats> {
    let mut all_stats: Vec<_> = (ledger.rounds.iter())
        .map(|round| RoundStats {
            round: round.number,
            blocking: round.blocking,
            ..RoundStats::default()
        })
        .collect();
    for finding in &ledger.findings {
        add_finding(finding, &mut all_stats);
    }
    align_with_curve(&mut all_stats, ledger.parameters.floor);
    mark_rises_caused_by_fixes(ledger, &mut all_stats);
    count_files(ledger, &mut all_stats);
    count_calls(ledger, &mut all_stats);
    all_stats
}

/// Adds `finding` to each round in which it blocked or was escalated.
fn add_finding(finding: &Finding, all_stats: &mut [RoundStats]) {
    let rounds = || finding.history.iter().map(|entry| entry.round);
    let Some((first_round, last_round)) = rounds().min().zip(rounds().max()) else { return };
    let mut last_blocking_round = None;
    let mut was_escalated = false;
    for stats in all_stats.iter_mut().skip(first_round.saturating_sub(1)) {
        let round = stats.round;
        let round_entries = || finding.history.iter().filter(|entry| entry.round == round);
        for entry in round_entries() {
            let is_escalated = entry.status == Status::Escalated;
            if is_escalated && !was_escalated && stats.escalated.last() != Some(&finding.id) {
                stats.escalated.push(finding.id);
            }
            was_escalated = is_escalated;
        }

        let is_counted = |entry: &&HistoryEntry| {
            entry.round < round || (entry.round == round && precedes_blocking_count(entry))
        };
        let counted_entries = || finding.history.iter().filter(is_counted);
        if !counted_entries().next_back().is_some_and(|entry| entry.status.is_unsettled()) {
            if round > last_round {
                break;
            }
            continue;
        }
        let was_settled =
            round_entries().filter(is_counted).any(|entry| !entry.status.is_unsettled());
        let origin = match last_blocking_round.replace(round) {
            None => FindingOrigin::New,
            Some(previous) if previous + 1 == round && !was_settled => FindingOrigin::Carried,
            Some(_) => FindingOrigin::Reopened,
        };
        let severities = counted_entries().filter_map(|entry| match &entry.event {
            FindingEvent::Raised(occurrence) if occurrence.noted.is_none() => {
                Some(occurrence.severity)
            }
            _ => None,
        });
        stats.blocking_findings.push(BlockingFinding {
            origin,
            severity: severities.max().unwrap_or(finding.severity),
            from_fix: origin != FindingOrigin::Carried
                && round_entries().filter(is_counted).any(is_fix_regression),
        });
    }
}

/// Whether `entry` was recorded before its round's blocking count was set.
fn precedes_blocking_count(entry: &HistoryEntry) -> bool {
    match entry.event {
        FindingEvent::Raised(_) | FindingEvent::Merged { .. } => entry.call.is_some(),
        FindingEvent::Decided { .. }
        | FindingEvent::Split { .. }
        | FindingEvent::FloorChanged { .. } => false,
        _ => true,
    }
}

fn is_fix_regression(entry: &HistoryEntry) -> bool {
    match &entry.event {
        FindingEvent::Raised(occurrence) => occurrence
            .anchor
            .as_ref()
            .is_some_and(|anchor| anchor.from_fix && !anchor.reviewed_before),
        event => matches!(event, FindingEvent::CheckFailed { .. }),
    }
}

/// Pads or truncates each round's `blocking_findings` to its recorded count, which predates any
/// later merge or split.
fn align_with_curve(all_stats: &mut [RoundStats], floor: Severity) {
    let mut previous_missing_count = 0;
    for stats in all_stats {
        let missing_count = stats.blocking.saturating_sub(stats.blocking_findings.len());
        stats.blocking_findings.truncate(stats.blocking);
        stats.blocking_findings.extend((0..missing_count).map(|index| BlockingFinding {
            origin: if index < previous_missing_count {
                FindingOrigin::Carried
            } else {
                FindingOrigin::New
            },
            severity: floor,
            from_fix: false,
        }));
        previous_missing_count = missing_count;
    }
}

fn mark_rises_caused_by_fixes(ledger: &Ledger, all_stats: &mut [RoundStats]) {
    for (previous_round, stats) in ledger.rounds.iter().zip(all_stats.iter_mut().skip(1)) {
        let has_committed_fix = (previous_round.fix_attempts.last())
            .is_some_and(|attempt| matches!(attempt.outcome, FixOutcome::Committed { .. }));
        let regression_count =
            stats.blocking_findings.iter().filter(|finding| finding.from_fix).count();
        let rise = stats.blocking.saturating_sub(previous_round.blocking);
        stats.fixes_caused_rise = has_committed_fix && (1..=regression_count).contains(&rise);
    }
}

fn count_files(ledger: &Ledger, all_stats: &mut [RoundStats]) {
    let reset_rounds: HashSet<_> = budget::list_resets(ledger).map(|pass| pass.round).collect();
    let kept_turns = ledger.turns().iter().filter(|turn| turn.is_kept());
    let mut touched_files: HashSet<_> = kept_turns.flat_map(|turn| &turn.files).collect();
    for (round, stats) in ledger.rounds.iter().zip(all_stats) {
        let committed = (round.fix_attempts.iter())
            .filter(|attempt| matches!(attempt.outcome, FixOutcome::Committed { .. }));
        touched_files.extend(committed.flat_map(|attempt| &attempt.files));
        stats.files = touched_files.len();
        if reset_rounds.contains(&round.number) {
            touched_files.clear();
        }
    }
}

fn count_calls(ledger: &Ledger, all_stats: &mut [RoundStats]) {
    let last_round = all_stats.len();
    let mut calls = ledger.calls.iter().peekable();
    let (mut call_count, mut usage) = (0, Usage::default());
    for stats in all_stats {
        // Calls for an unfinished round also have a cost, so they count toward the last round.
        while let Some(call) = calls.next_if(|call| call.round.min(last_round) <= stats.round) {
            call_count += 1;
            usage = [usage, call.usage].into_iter().sum();
        }
        stats.calls = call_count;
        stats.usage = usage;
    }
}
