//! Records user interventions.

use jiff::Timestamp;
use ledger_schema::{Intervention, InterventionKind, Ledger};

/// The user who performs an action, and its time.
pub struct Attribution {
    pub user: String,
    pub at: Timestamp,
}

/// Records an intervention, which clears any stop and resets the counters of the stop rules.
pub fn record_intervention(
    ledger: &mut Ledger,
    action: InterventionKind,
    attribution: &Attribution,
) {
    ledger.interventions.push(Intervention {
        action,
        user: attribution.user.clone(),
        at: attribution.at,
        runs: ledger.runs.len(),
        rounds: ledger.rounds.len(),
        calls: ledger.calls.len(),
        comment: None,
    });
}
