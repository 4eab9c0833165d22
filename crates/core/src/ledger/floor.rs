//! The default severity floor.

use ledger_schema::Severity;

/// The lowest severity that blocks, unless the user sets a floor.
pub fn default_floor(is_spec: bool) -> Severity {
    if is_spec { Severity::Minor } else { Severity::Major }
}
