//! Completion of a conflicted merge of the base by an implementer.
//!
//! The revision with the conflict markers is a snapshot, and is never delivered: the fix that
//! resolves them replaces it, as a merge commit.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Origin};
use review_core::text;

use super::Engine;

impl Engine<'_> {
    /// The author's commit and the base, if the current revision is their unfinished merge.
    fn find_pending_merge(&self) -> Option<(&CommitId, &CommitId)> {
        let tip = self.ledger.tip();
        let Origin::Author { head, .. } = &tip.origin else { return None };
        head.as_ref()
            .zip(tip.merge_base.as_ref())
            .filter(|(_, base)| !self.repo.has_ancestor(&tip.commit, base))
    }

    /// Returns a rejection reason if a merge is pending and `fix` still contains its conflict
    /// markers.
    pub(super) fn find_unresolved_conflicts(&self, fix: &CommitId) -> Result<Option<String>> {
        let Some((head, base)) = self.find_pending_merge() else { return Ok(None) };
        let markers = [format!("<<<<<<< {head}"), format!(">>>>>>> {base}")];
        let (_, conflicts) = self.repo.merge_tree(head, base)?;
        let unresolved_paths = conflicts.into_iter().map(|path| {
            let text = self.repo.read_text(fix, &path)?.unwrap_or_default();
            anyhow::Ok(markers.iter().any(|marker| text.contains(marker)).then_some(path))
        });
        let unresolved_paths: Vec<_> = unresolved_paths.flatten_ok().try_collect()?;
        Ok((!unresolved_paths.is_empty()).then(|| {
            format!("it leaves conflict markers in {}", text::format_short_list(&unresolved_paths))
        }))
    }

    /// Converts `fix` to a merge commit if a merge is pending, and otherwise returns it unchanged.
    pub(super) fn complete_pending_merge(&self, fix: &CommitId) -> Result<CommitId> {
        self.find_pending_merge()
            .map_or(Ok(fix.clone()), |(head, base)| self.repo.create_merge_commit(fix, head, base))
    }
}
