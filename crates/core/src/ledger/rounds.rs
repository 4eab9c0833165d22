//! Round boundaries: when a round ends and the next begins.

use ledger_schema::{InterventionKind, Ledger, Round};

/// The last round, if it has the current revision and criteria, and neither the implementer nor a
/// user has responded to it.
pub fn find_unanswered_round(ledger: &Ledger) -> Option<&Round> {
    let round = ledger.rounds.last()?;
    let has_same_criteria = round
        .reviews
        .last()
        .is_none_or(|review| review.criteria_digest == ledger.parameters.criteria_digest());
    let is_resolved = (ledger.interventions.iter()).any(|intervention| {
        intervention.action == InterventionKind::Resolved && intervention.rounds == round.number
    });
    (round.revision == ledger.revisions.len()
        && round.fix_attempts.is_empty()
        && !is_resolved
        && has_same_criteria)
        .then_some(round)
}

/// The number of the round in progress, or else of the next round.
pub fn get_upcoming_number(ledger: &Ledger) -> usize {
    find_unanswered_round(ledger).map_or(ledger.rounds.len() + 1, |round| round.number)
}

/// Creates round `number` if it is new, and updates its count of blocking findings.
pub fn update_round(ledger: &mut Ledger, number: usize) -> &mut Round {
    if number > ledger.rounds.len() {
        ledger.rounds.push(Round {
            number,
            commit: ledger.tip().commit.clone(),
            revision: ledger.revisions.len(),
            blocking: 0,
            reviews: Vec::new(),
            fix_attempts: Vec::new(),
        });
    }
    let blocking = ledger.unsettled().count();
    let round = &mut ledger.rounds[number - 1];
    round.blocking = blocking;
    round
}
