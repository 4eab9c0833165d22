//! An audit's waves. Each is a round in which every reviewer reads all of the code in a new
//! conversation. They continue until one raises no new blocking finding, and only then does a fix run.

use ledger_schema::{InterventionKind, Ledger, Origin, Role, Subject};

use crate::findings::assignment::ReviewRequest;

/// The reviews of the next wave, or the remaining ones of the wave in progress.
pub fn list_pending_reviews(ledger: &Ledger) -> impl Iterator<Item = ReviewRequest> {
    let requests = ledger.parameters.reviewers.iter().map(|reviewer| ReviewRequest {
        is_fresh: false,
        is_later_wave: true,
        ..ReviewRequest::new(ledger, reviewer, Role::Review, 0)
    });
    requests.filter(|request| is_followed_by_wave(ledger, request.round - 1))
}

/// Whether the current revision is the author's own code in an audit. It is read even if a check
/// fails, since no change caused the failure.
pub(super) fn is_reading_existing_code(ledger: &Ledger) -> bool {
    matches!(
        (&ledger.subject, &ledger.tip().origin),
        (Subject::Audit { .. }, Origin::Author { .. })
    )
}

/// Whether round `number` reviewed the author's current commit in an audit, and raised a new
/// blocking finding that no fix has answered. `--continue` skips the remaining waves.
fn is_followed_by_wave(ledger: &Ledger, number: usize) -> bool {
    let later_rounds = number.checked_sub(1).and_then(|index| ledger.rounds.get(index..));
    let is_unanswered = later_rounds.is_some_and(|rounds| {
        rounds
            .iter()
            .all(|round| round.revision == ledger.revisions.len() && round.fix_attempts.is_empty())
    });
    let is_skipped = ledger.interventions.iter().any(|intervention| {
        intervention.action == InterventionKind::Continued && intervention.rounds >= number
    });
    is_unanswered
        && !is_skipped
        && is_reading_existing_code(ledger)
        && found_new_defect(ledger, number)
}

/// Whether round `number` of an audit raised a blocking finding for the first time.
fn found_new_defect(ledger: &Ledger, number: usize) -> bool {
    let mut first_entries = ledger.findings.iter().map(|finding| &finding.history[0]);
    matches!(ledger.subject, Subject::Audit { .. })
        && first_entries.any(|entry| {
            entry.round == number && entry.call.is_some() && entry.status.is_unsettled()
        })
}

/// Whether round `number` was followed by another wave, so that its rising count is no stall.
pub(crate) fn is_early_wave(ledger: &Ledger, number: usize) -> bool {
    ledger
        .rounds
        .get(number - 1..=number)
        .is_some_and(|pair| pair[0].revision == pair[1].revision && pair[0].fix_attempts.is_empty())
        && found_new_defect(ledger, number)
}
