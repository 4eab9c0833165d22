//! Revokes passes.

use ledger_schema::Ledger;

/// Revokes every pass for the current content, which is now known to contain a defect.
pub(crate) fn revoke_current_passes(ledger: &mut Ledger) {
    let content = ledger.tip().content.clone();
    for pass in &mut ledger.verdicts {
        pass.revoked |= pass.content == content;
    }
}
