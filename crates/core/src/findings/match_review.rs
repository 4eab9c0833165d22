//! A model's review of the tool's deduplication.
//!
//! A fresh reviewer cannot see the findings on record, so text similarity files its reports. The
//! next review that runs anyway decides which of them describe a known defect.

use itertools::Itertools;
use ledger_schema::{
    Finding, FindingEvent, FindingId, HistoryEntry, Ledger, Occurrence, Status, UntrustedText,
};

use super::deduplication;
use super::visits::{self, HistoryWriter};

/// The maximum number of reports that one review is asked to match.
const MAX_DOUBTFUL_REPORTS: usize = 30;

/// An occurrence that no model has compared with the findings on record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DoubtfulReport {
    /// The finding under which the occurrence is filed.
    pub finding: FindingId,
    pub occurrence: Occurrence,
}

/// A reviewer's answer about one [`DoubtfulReport`].
#[derive(Clone, Copy, Debug)]
pub struct ReportMatch {
    /// The 1-based number of the report in the request.
    pub number: usize,
    /// `None` if the report is a defect of its own.
    pub same_as: Option<FindingId>,
}

#[derive(Default)]
pub(crate) struct MatchEffect {
    /// The original and the new id of each split.
    pub splits: Vec<(FindingId, FindingId)>,
    /// Each duplicate with its original, for the caller to merge.
    pub duplicates: Vec<(FindingId, FindingId)>,
}

/// The reports to put to the first review of `round` that sees the ledger.
pub(crate) fn list_doubtful_reports(ledger: &Ledger, round: usize) -> Vec<DoubtfulReport> {
    let last_informed_review = ledger.reviews().rfind(|(_, review)| !review.fresh);
    let first_round = last_informed_review.map_or(1, |(round, _)| round.number);
    // The reports of one reply were already compared with each other.
    let first_call = ledger.findings.first().and_then(|finding| finding.history[0].call);
    let is_doubtful = |finding: &Finding, entry: &HistoryEntry, occurrence: &Occurrence| {
        let is_new_finding = std::ptr::eq(entry, &raw const finding.history[0])
            && entry.call != first_call
            && !occurrence.declared_new;
        (first_round..round).contains(&entry.round)
            && entry.call.is_some()
            && (is_new_finding || occurrence.matched_by_similarity)
    };
    let findings = ledger.findings.iter().filter(|finding| !finding.status.is_waived_or_deferred());
    let reports = findings.flat_map(|finding| {
        let entries = finding.occurrence_entries();
        entries.filter(move |(entry, occurrence)| is_doubtful(finding, entry, occurrence)).map(
            |(_, occurrence)| DoubtfulReport {
                finding: finding.id,
                occurrence: occurrence.clone(),
            },
        )
    });
    reports
        .sorted_by_key(|report| std::cmp::Reverse(report.occurrence.severity))
        .take(MAX_DOUBTFUL_REPORTS)
        .collect()
}

/// Splits off each report that `matches` moves out of a finding that it had joined. No report joins
/// a waived or deferred finding this way.
pub(crate) fn apply_matches(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    reports: &[DoubtfulReport],
    matches: &[ReportMatch],
) -> MatchEffect {
    let mut effect = MatchEffect::default();
    for &ReportMatch { number, same_as } in matches.iter().unique_by(|answer| answer.number) {
        let Some(report) = number.checked_sub(1).and_then(|index| reports.get(index)) else {
            continue;
        };
        if same_as
            .is_some_and(|id| ledger.finding_index(id) == ledger.finding_index(report.finding))
        {
            continue;
        }
        let id = if report.occurrence.matched_by_similarity {
            let Some(id) = split_report(ledger, writer, report) else { continue };
            effect.splits.push((report.finding, id));
            id
        } else {
            report.finding
        };
        let original = same_as.and_then(|id| ledger.finding(id));
        let original = original.filter(|original| !original.status.is_waived_or_deferred());
        effect.duplicates.extend(original.map(|original| (id, original.id)));
    }
    effect
}

/// Makes `report` a finding of its own. If the implementer has responded since the report, the
/// response applies to the new finding too.
fn split_report(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    report: &DoubtfulReport,
) -> Option<FindingId> {
    let finding_index = ledger.finding_index(report.finding)?;
    let finding = &ledger.findings[finding_index];
    let entry_index = finding.history.iter().rposition(|entry| {
        matches!(&entry.event, FindingEvent::Raised(occurrence) if **occurrence == report.occurrence)
    })?;
    let response = visits::find_ruling_trigger(finding)
        .filter(|(_, later_entries)| finding.history.len() - later_entries.len() > entry_index)
        .map(|(trigger, _)| trigger.clone());
    let reason = UntrustedText::default();
    let id = deduplication::split_finding(ledger, writer, finding_index, entry_index, reason)?;
    let new_finding = ledger.findings.last_mut()?;
    if let Some(response) = response.filter(|_| new_finding.status == Status::Open)
        && response.status.is_unsettled()
    {
        new_finding.status = response.status;
        new_finding.history.push(response);
    }
    Some(id)
}
