//! Renews a pass for a commit that differs from the certified one only in its history or message.

use jiff::Timestamp;
use ledger_schema::{ExcludedFile, ExclusionReason, Ledger, Pass};

use super::{PassRequirements, independence, list_waivers};

/// The index in `verdicts` of the latest pass with the current revision's tree, merge-base and
/// parameters.
pub fn find_renewable_pass(ledger: &Ledger) -> Option<usize> {
    if ledger.unsettled().next().is_some() {
        return None;
    }
    let (tip, waivers) = (ledger.tip(), list_waivers(ledger));
    let mut requirements = PassRequirements::from_parameters(&ledger.parameters);
    // A squash turns the fix commits' trailers into authors, of whom the pass is already independent.
    let fix_models = independence::list_fix_models(ledger);
    requirements.authors.retain(|author| !fix_models.contains(&author));
    // An uncommitted file that a snapshot omitted is in neither tree.
    let is_still_excluded = |file: &ExcludedFile| {
        matches!(file.reason, ExclusionReason::Credentials | ExclusionReason::HiddenEdit)
            || tip.excluded_files.contains(file)
    };
    ledger.verdicts.iter().rposition(|pass| {
        let revision_number = ledger.rounds[pass.round - 1].revision;
        !pass.revoked
            && ledger.is_trusted_revision(revision_number)
            && ledger.revisions[revision_number - 1].tree == tip.tree
            && pass.commit != tip.commit
            && pass.merge_base == tip.merge_base
            && pass.waivers == waivers
            && pass.excluded_files.iter().all(is_still_excluded)
            && requirements.list_unmet(pass).is_empty()
    })
}

/// Performs `Step::Renew` for the pass at `index` in `verdicts`.
pub fn record_renewal(ledger: &mut Ledger, index: usize, at: Timestamp) {
    let original = ledger.verdicts[index].clone();
    let mut pass = Pass {
        commit: ledger.tip().commit.clone(),
        reviewed_commit: original.reviewed_commit.or(Some(original.commit)),
        at,
        independence: original.independence.min(independence::evaluate_independence(ledger)),
        ..original
    };
    pass.parameters.authors.clone_from(&ledger.parameters.authors);
    ledger.verdicts.push(pass);
}
