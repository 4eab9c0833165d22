//! Reads the checkout's state, which determines whether a recorded pass still applies.

use anyhow::Result;
use ledger_schema::{CommitId, Ledger, Origin, Revision, Subject};
use review_core::ledger::revisions;
use review_core::status::CheckoutState;
use review_core::verdict::{self, Pin};

use super::snapshot::{self, SubjectSource};
use super::{content, read_named_file, rewrites};
use crate::git::{Repo, ResolvedRef, base};
use crate::store::catalog::Catalog;

/// Selects the base that a change's pass must match.
#[derive(Clone, Copy)]
pub enum BaseSelector<'a> {
    /// The base that the ledger records.
    Recorded,
    /// The base that the user named.
    Requested(&'a ResolvedRef),
    /// The base that a run without `--base` would select, if there is one.
    Inferred(Option<&'a ResolvedRef>),
}

/// Reads the state of the user's checkout, or of `requested_commit` alone if given.
pub fn read_checkout_state(
    repo: &Repo,
    ledger: &Ledger,
    requested_commit: Option<&CommitId>,
    base_selector: BaseSelector<'_>,
) -> Result<CheckoutState> {
    let commit = match (requested_commit, &ledger.subject) {
        (Some(commit), Subject::Patch { file, .. })
            if is_other_patch(repo, ledger, file, commit) =>
        {
            None
        }
        (Some(commit), _) => Some(commit.clone()),
        (None, Subject::Patch { file, .. }) => find_patch_commit(repo, ledger, file),
        (None, _) => repo.head()?,
    };
    let mut checkout_state = CheckoutState {
        pin: None,
        content: None,
        edited_files: Vec::new(),
        is_commit_only: requested_commit.is_some(),
        is_missing_fix: false,
        has_tip_tree: commit.as_ref().is_some_and(|commit| {
            repo.get_tree_id(commit).is_ok_and(|tree| tree == ledger.tip().tree)
        }),
        disputing_ledger: None,
        unreviewed_parent: None,
    };
    let Some(commit) = commit else { return Ok(checkout_state) };
    let merge_base = resolve_merge_base(repo, ledger, &commit, base_selector);
    checkout_state.content =
        content::compute_digest(repo, &ledger.subject, &commit, merge_base.as_ref()).ok();
    checkout_state.edited_files = match (&ledger.subject, &merge_base) {
        _ if checkout_state.is_commit_only => Vec::new(),
        (Subject::Spec { files }, _) => snapshot::list_edited_paths(repo, files)?,
        (Subject::Audit { paths }, _) => snapshot::list_edited_sources(repo, &commit, paths)?,
        (Subject::Change { .. }, Some(from)) => snapshot::list_edited_paths(
            repo,
            &Vec::from_iter(repo.list_changed_paths(Some(from), &commit)?),
        )?,
        _ => Vec::new(),
    };
    if !checkout_state.is_commit_only
        && commit != ledger.tip().commit
        && ledger.verdicts.iter().any(|pass| pass.commit == commit)
    {
        checkout_state.is_missing_fix =
            !rewrites::find_lost_fixes(repo, ledger, &commit)?.is_empty();
    }
    if let Some(pass) = ledger.verdicts.iter().rfind(|pass| pass.commit == commit) {
        let is_diff = pass.merge_base.is_some();
        let disputes_pass = |other: &Ledger| match is_diff {
            _ if other.name == ledger.name => false,
            true => verdict::disputes_pass(other, pass, Some(ledger)),
            false => verdict::disputes_files(other, pass, ledger),
        };
        let key = if is_diff { pass.content.as_str() } else { commit.as_str() };
        let other_ledgers = Catalog::new(&repo.common_dir()).find_others_by_key(key, ledger);
        checkout_state.disputing_ledger = other_ledgers
            .iter()
            .find(|ledger_file| disputes_pass(&ledger_file.ledger))
            .map(|ledger_file| ledger_file.path.display().to_string());
    }
    checkout_state.pin = Some(Pin { commit, merge_base });
    Ok(checkout_state)
}

fn resolve_merge_base(
    repo: &Repo,
    ledger: &Ledger,
    commit: &CommitId,
    base_selector: BaseSelector<'_>,
) -> Option<CommitId> {
    let recorded_base = ledger.subject.base()?;
    let is_patch = matches!(ledger.subject, Subject::Patch { .. });
    let base = match base_selector {
        BaseSelector::Requested(base) => Some(base.clone()),
        BaseSelector::Inferred(base) if !is_patch => base.cloned(),
        // Another clone may have recorded the base under a different name.
        _ => repo.resolve_revision(recorded_base).or_else(|| {
            repo.resolve_revision(base::shorten_name(recorded_base))
                .or_else(|| repo.find_default_branch())
        }),
    };
    let merge_base = base.and_then(|base| repo.find_merge_base(&base.commit, commit));
    // Once a commit is merged, only the ledger records its fork point.
    let is_merged =
        merge_base.as_ref() == Some(commit) && !matches!(base_selector, BaseSelector::Requested(_));
    let reviewed =
        ledger.revisions.iter().rfind(|revision| is_merged && revision.commit == *commit);
    reviewed.map_or(merge_base, |revision| revision.merge_base.clone())
}

/// Whether `file` now holds a patch other than the one from which `commit` was created and fixed.
fn is_other_patch(repo: &Repo, ledger: &Ledger, file: &str, commit: &CommitId) -> bool {
    let Ok(patch) = read_named_file(&repo.root().join(file)) else { return false };
    let mut earlier_revisions =
        ledger.revisions.iter().rev().skip_while(|revision| revision.commit != *commit);
    let origin =
        earlier_revisions.find(|revision| matches!(revision.origin, Origin::Author { .. }));
    origin.is_some_and(|Revision { merge_base, tree, .. }| {
        let patched_tree =
            merge_base.as_ref().and_then(|base| repo.write_patched_tree(base, &patch).ok());
        patched_tree.as_ref() != Some(tree)
    })
}

/// Finds the commit that was created from the patch `file`, if the patch is unchanged.
fn find_patch_commit(repo: &Repo, ledger: &Ledger, file: &str) -> Option<CommitId> {
    let base = repo.resolve_revision(ledger.subject.base()?)?;
    let patch = read_named_file(&repo.root().join(file)).ok()?;
    let snapshot = SubjectSource::Patch { base, patch }.take_snapshot(repo).ok()?;
    snapshot
        .is_recorded_in(ledger)
        .then(|| revisions::list_since_author_revision(ledger)[0].commit.clone())
}
