//! Which delivered fixes a user can undo, and the effect of that on their findings.

use ledger_schema::{
    CommitId, Finding, FindingEvent, FindingId, FixOutcome, InterventionKind, Ledger, Origin,
    Revision, Status,
};

use crate::findings::optional;
use crate::findings::visits::HistoryWriter;
use crate::ledger::interventions::{Attribution, record_intervention};
use crate::ledger::revisions;

/// A fix attempt that became a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedFix {
    pub call: usize,
    pub commit: CommitId,
}

/// The committed fixes that have not been undone, newest first.
pub fn list_active_fixes(ledger: &Ledger) -> Vec<CommittedFix> {
    let fixes = ledger.fix_attempts().rev().filter_map(|attempt| match &attempt.outcome {
        FixOutcome::Committed { commit } => {
            Some(CommittedFix { call: attempt.call, commit: commit.clone() })
        }
        _ => None,
    });
    fixes.filter(|fix| !is_undone(ledger, &fix.commit)).collect()
}

/// Whether a user has undone a fix that follows the author's latest revision.
pub fn has_undone_recent_fix(ledger: &Ledger) -> bool {
    let is_undone_fix = |revision: &Revision| match &revision.origin {
        Origin::Replay { of } => is_undone(ledger, of),
        _ => is_undone(ledger, &revision.commit),
    };
    revisions::list_since_author_revision(ledger).iter().any(is_undone_fix)
}

fn is_undone(ledger: &Ledger, commit: &CommitId) -> bool {
    let mut entries = ledger.findings.iter().flat_map(|finding| &finding.history);
    entries.any(|entry| entry.event == FindingEvent::Undone && entry.commit == *commit)
}

/// The fixes among `candidates`, which are newest first, that claim to fix one of `ids`. Without
/// `ids`, those that the same run made as the newest.
pub fn select_fixes(
    ledger: &Ledger,
    mut candidates: Vec<CommittedFix>,
    ids: &[FindingId],
) -> Vec<CommittedFix> {
    let get_run = |fix: &CommittedFix| ledger.call(fix.call).map(|call| call.run);
    let latest_run = candidates.first().and_then(get_run);
    candidates.retain(|fix| match ids {
        [] => get_run(fix) == latest_run,
        _ => ids.iter().filter_map(|&id| ledger.finding(id)).any(|finding| has_claim(finding, fix)),
    });
    candidates
}

/// The findings that one of `fixes` claims to fix.
pub fn list_claimed_findings(ledger: &Ledger, fixes: &[CommittedFix]) -> Vec<FindingId> {
    let is_claimed = |finding: &&Finding| fixes.iter().any(|fix| has_claim(finding, fix));
    ledger.findings.iter().filter(is_claimed).map(|finding| finding.id).collect()
}

/// Escalates the findings that `fixes` claim to fix, so that no implementer gets them again until a
/// user upholds them. One that never blocked is noted again, and one that needs no fix keeps its status.
pub fn record_undo(ledger: &mut Ledger, fixes: &[CommittedFix], attribution: &Attribution) {
    for fix in fixes {
        let writer = HistoryWriter {
            round: ledger.rounds.len(),
            actor: attribution.user.clone(),
            call: None,
            commit: fix.commit.clone(),
        };
        for finding in &mut ledger.findings {
            if finding.history.iter().any(|entry| entry.call == Some(fix.call)) {
                let needs_fix = has_claim(finding, fix)
                    && (finding.status == Status::Fixed || finding.status.is_unsettled());
                let status = match needs_fix {
                    true if optional::has_blocked(finding) => Status::Escalated,
                    true => Status::Noted,
                    false => finding.status,
                };
                writer.record_event(finding, FindingEvent::Undone, status);
            }
        }
    }
    record_intervention(ledger, InterventionKind::Resolved, attribution);
}

fn has_claim(finding: &Finding, fix: &CommittedFix) -> bool {
    finding.history.iter().any(|entry| {
        entry.call == Some(fix.call) && matches!(entry.event, FindingEvent::Claimed { .. })
    })
}
