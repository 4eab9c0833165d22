//! A finding's history: appending entries, counting visits and detecting pending rulings.

use itertools::Itertools;
use ledger_schema::{
    CommitId, Finding, FindingEvent, FindingId, HistoryEntry, Ledger, NoteReason, RulingOutcome,
    Severity, Status, UntrustedText,
};

use super::check_output;

pub const MAX_VISITS: u8 = 3;

/// Appends entries to findings' histories, with a fixed round, actor, call and commit.
pub struct HistoryWriter {
    pub round: usize,
    pub actor: String,
    pub call: Option<usize>,
    pub commit: CommitId,
}

impl HistoryWriter {
    /// A writer for the tool's own entries about the current revision.
    pub fn for_tool(ledger: &Ledger, round: usize) -> Self {
        Self { round, actor: "review".into(), call: None, commit: ledger.tip().commit.clone() }
    }

    /// Adds an entry that is not a visit.
    pub fn record_event(&self, finding: &mut Finding, event: FindingEvent, status: Status) {
        self.push_entry(finding, event, status, false);
    }

    /// Adds an entry that resets the visit count to 1.
    pub fn record_first_visit(&self, finding: &mut Finding, event: FindingEvent, status: Status) {
        finding.visits = 1;
        self.push_entry(finding, event, status, true);
    }

    /// Keeps `finding` blocking, or reopens it, at the cost of a visit.
    pub fn record_upheld(&self, finding: &mut Finding, event: FindingEvent) {
        let is_visit = finding.visits < MAX_VISITS && !self.is_exempt_from_visit(finding);
        finding.visits += u8::from(is_visit);
        self.push_entry(finding, event, get_upheld_status(finding), is_visit);
    }

    /// A round counts as at most one visit, as does a failing commit. A ruling on a lost fix, or
    /// after an edit to other lines, counts as none.
    fn is_exempt_from_visit(&self, finding: &Finding) -> bool {
        let is_same_visit = |entry: &HistoryEntry| match finding.check {
            Some(_) => entry.commit == self.commit,
            None => entry.round == self.round,
        };
        let is_free_ruling = |(trigger, later_entries): (&HistoryEntry, &[HistoryEntry])| {
            let holds_after_other_edit =
                trigger.event == FindingEvent::EditedElsewhere && finding.status.is_unsettled();
            (trigger.event == FindingEvent::FixLost || holds_after_other_edit)
                && later_entries.iter().all(is_same_visit)
        };
        find_ruling_trigger(finding).is_some_and(is_free_ruling)
            || get_counted_history(finding).iter().any(|entry| entry.visit && is_same_visit(entry))
    }

    fn push_entry(
        &self,
        finding: &mut Finding,
        event: FindingEvent,
        status: Status,
        is_visit: bool,
    ) {
        finding.status = status;
        finding.history.push(HistoryEntry {
            round: self.round,
            actor: self.actor.clone(),
            call: self.call,
            commit: self.commit.clone(),
            event,
            visit: is_visit,
            status,
        });
    }
}

/// Adds a finding with no history yet, under the next unused id.
pub(crate) fn add_finding(
    ledger: &mut Ledger,
    title: UntrustedText,
    severity: Severity,
) -> &mut Finding {
    let last_id = ledger.findings.last().map_or(0, |finding| finding.id.0);
    let id = (last_id + 1..=u32::MAX).map(FindingId).find(|id| ledger.finding_index(*id).is_none());
    ledger.findings.push_mut(Finding {
        id: id.expect("a ledger has fewer than u32::MAX findings"),
        title,
        status: Status::Open,
        severity,
        visits: 0,
        check: None,
        aliases: Vec::new(),
        history: Vec::new(),
    })
}

/// The history entries that count toward the current `MAX_VISITS` limit.
pub(crate) fn get_counted_history(finding: &Finding) -> &[HistoryEntry] {
    let resets_visits = |entry: &HistoryEntry| match entry.event {
        FindingEvent::Decided { decision, .. } => decision.requires_fix(),
        ref event => matches!(event, FindingEvent::Split { .. }),
    };
    &finding.history[finding.history.iter().rposition(resets_visits).unwrap_or(0)..]
}

/// Recomputes `finding.visits` after merging in a history that had `merged_visits` visits. Returns
/// the count before it is capped at `MAX_VISITS`.
pub(crate) fn recount_visits(finding: &mut Finding, merged_visits: u8) -> usize {
    let visit_count = get_counted_history(finding)
        .iter()
        .filter(|entry| entry.visit)
        .unique_by(|entry| entry.round)
        .count();
    finding.visits = u8::try_from(visit_count)
        .unwrap_or(MAX_VISITS)
        .clamp(finding.visits.max(merged_visits), MAX_VISITS);
    visit_count
}

/// The status of an upheld `finding`. Once escalated, a finding is never sent to an implementer
/// again.
pub(crate) fn get_upheld_status(finding: &Finding) -> Status {
    let was_escalated =
        get_counted_history(finding).iter().any(|entry| entry.status == Status::Escalated);
    if was_escalated || finding.visits >= MAX_VISITS { Status::Escalated } else { Status::Open }
}

/// Whether a reviewer must rule on `finding`: the implementer responded, or its file was edited.
pub fn is_ruling_pending(finding: &Finding) -> bool {
    let is_ignored = |entry: &&HistoryEntry| match &entry.event {
        FindingEvent::Raised(occurrence) => occurrence.noted.is_some(),
        FindingEvent::Ruled { outcome, .. } => *outcome != RulingOutcome::NotFixed,
        event => matches!(event, FindingEvent::Merged { .. }),
    };
    match finding.status {
        _ if finding.check.is_some() => false,
        Status::Claimed | Status::Disputed => true,
        Status::Open | Status::Escalated => {
            let latest = finding.history.iter().rev().find(|entry| !is_ignored(entry));
            latest.is_some_and(|entry| {
                matches!(entry.event, FindingEvent::Edited | FindingEvent::EditedElsewhere)
            })
        }
        _ => false,
    }
}

/// The latest entry that requires a ruling, and all later entries.
pub fn find_ruling_trigger(finding: &Finding) -> Option<(&HistoryEntry, &[HistoryEntry])> {
    let requires_ruling = |entry: &HistoryEntry| {
        matches!(
            entry.event,
            FindingEvent::Claimed { .. }
                | FindingEvent::Disputed { .. }
                | FindingEvent::Edited
                | FindingEvent::EditedElsewhere
                | FindingEvent::FixLost
        )
    };
    finding.history[finding.history.iter().rposition(requires_ruling)?..].split_first()
}

/// Whether the implementer's last two attempts at `finding` failed in the same way.
pub fn has_repeated_failure(finding: &Finding) -> bool {
    let failures = get_counted_history(finding)
        .iter()
        .rev()
        .filter(|entry| !matches!(entry.event, FindingEvent::Claimed { .. }));
    match failures.map(|entry| &entry.event).next_tuple() {
        Some((FindingEvent::ClaimRejected { .. }, FindingEvent::ClaimRejected { .. })) => true,
        Some((
            FindingEvent::CheckFailed { output: latest },
            FindingEvent::CheckFailed { output: previous },
        )) => check_output::normalize_output(latest) == check_output::normalize_output(previous),
        _ => false,
    }
}

/// The findings that the implementer must respond to.
pub fn list_awaiting_fix(ledger: &Ledger) -> impl Iterator<Item = &Finding> {
    ledger
        .findings
        .iter()
        .filter(|finding| finding.status == Status::Open && !is_ruling_pending(finding))
}

/// The findings that await a fix, and that the run in progress selects.
pub fn list_selected_for_fix(ledger: &Ledger) -> impl Iterator<Item = &Finding> {
    let current_run = ledger.runs.last().filter(|run| run.outcome.is_none());
    let only = current_run.map_or(&[][..], |run| &run.only);
    list_awaiting_fix(ledger).filter(move |finding| {
        only.is_empty() || only.iter().any(|id| *id == finding.id || finding.aliases.contains(id))
    })
}

pub(crate) fn is_noted_by_floor(finding: &Finding) -> bool {
    finding.status == Status::Noted
        && finding
            .occurrences()
            .any(|occurrence| matches!(occurrence.noted, None | Some(NoteReason::BelowFloor)))
}
