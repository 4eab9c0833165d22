//! Per-round series: the subject's size, and the findings that fixes introduced.

use ledger_schema::Ledger;

/// The minimum number of consecutive rounds with fix regressions that counts as a streak.
const MIN_REGRESSION_STREAK: usize = 3;

/// Per round, the size of the subject in bytes.
pub fn list_subject_sizes(ledger: &Ledger) -> Vec<usize> {
    ledger.rounds.iter().map(|round| ledger.revisions[round.revision - 1].bytes).collect()
}

/// Per round, the new blocking findings in text that a fix wrote.
pub fn count_fix_regressions(ledger: &Ledger) -> Vec<usize> {
    let mut counts = vec![0; ledger.rounds.len()];
    for (entry, occurrence) in
        ledger.findings.iter().filter_map(|finding| finding.occurrence_entries().next())
    {
        let is_regression = entry.call.is_some()
            && occurrence.noted.is_none()
            && occurrence.anchor.as_ref().is_some_and(|anchor| anchor.from_fix);
        if let Some(count) = counts.get_mut(entry.round - 1).filter(|_| is_regression) {
            *count += 1;
        }
    }
    counts
}

/// The number of consecutive latest rounds with fix regressions, if at least
/// `MIN_REGRESSION_STREAK`.
pub fn count_regression_streak(ledger: &Ledger) -> Option<usize> {
    Some(count_fix_regressions(ledger).iter().rev().take_while(|&&count| count > 0).count())
        .filter(|&round_count| round_count >= MIN_REGRESSION_STREAK)
}
