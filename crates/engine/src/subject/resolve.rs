//! Resolves the subject of a run, and opens its ledger.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::{CommitId, Ledger, Subject};
use review_core::verdict;

use super::snapshot::{self, AuthorSnapshot, EditSelection, SubjectSource};
use super::{RepoContext, lookup, read_named_file};
use crate::config;
use crate::error::usage_error;
use crate::git::base::{Base, BaseReason, BaseRequest};
use crate::git::{Repo, ResolvedRef, base};
use crate::store::catalog::{self, Catalog};
use crate::store::{self, Store};

/// The user's options that select the subject, besides the files in the [`RepoContext`].
pub struct SubjectRequest<'a> {
    pub base: Option<&'a str>,
    /// The value of `base` in the trusted settings.
    pub configured_base: Option<String>,
    pub patch: Option<PathBuf>,
    pub uncommitted: bool,
    pub staged: bool,
    pub ledger_path: Option<&'a Path>,
}

pub struct ResolvedSubject {
    pub subject: Subject,
    pub source: SubjectSource,
    pub snapshot: AuthorSnapshot,
    /// The existing ledger that the run continues, if any.
    pub previous_ledger: Option<Ledger>,
}

impl ResolvedSubject {
    /// A pull request keeps one ledger for its lifetime, so its visits and cost accumulate.
    pub fn open_for_pull_request(
        repo: &Repo,
        subject: Subject,
        source: SubjectSource,
    ) -> Result<(Store, Self)> {
        let catalog = Catalog::new(&repo.common_dir());
        let store = catalog.lock_ledger(&subject)?;
        let mut previous_ledger = store::load_ledger(store.path())?;
        let snapshot = source.take_snapshot(repo)?;
        // A new pull request inherits the findings from its branch, or from another pull request.
        let mut candidates = snapshot
            .head
            .iter()
            .filter(|_| previous_ledger.is_none())
            .flat_map(|head| lookup::list_ledgers_for_commit(&catalog, head));
        if let Some(parent_ledger) = candidates.find(|ledger_file| {
            ledger_file.ledger.subject.base().is_some()
                && ledger_file.ledger.unsettled().next().is_some()
        }) {
            previous_ledger = Some(store.inherit_ledger(parent_ledger)?);
        }
        Ok((store, Self { subject, source, snapshot, previous_ledger }))
    }

    /// Opens the branch's build, if `can_resume` accepts its ledger and it started in the history
    /// of HEAD. Otherwise a new build starts at HEAD, in a new ledger.
    pub fn open_for_build(
        repo: &Repo,
        path: Option<&Path>,
        can_resume: impl Fn(&Ledger) -> bool,
    ) -> Result<(Store, Self)> {
        repo.ensure_no_operation_in_progress()?;
        let head = snapshot::require_head(repo)?;
        let catalog = Catalog::new(&repo.common_dir());
        let make_subject = |base: &CommitId| Subject::Change {
            branch: repo.current_branch(),
            base: base.to_string(),
        };
        let mut store =
            path.map_or_else(|| catalog.lock_ledger(&make_subject(&head)), Store::lock)?;
        let get_start_commit = |ledger: &Ledger| ledger.revisions[0].commit.clone();
        let mut previous_ledger = store::load_ledger(store.path())?;
        if let Some(other) = previous_ledger.take_if(|ledger| {
            !(can_resume(ledger) && repo.has_ancestor(&head, &get_start_commit(ledger)))
        }) {
            if let Some(path) = path {
                return Err(usage_error(
                    format!("the ledger {} is about other work", path.display()),
                    "Name another `--ledger`",
                ));
            }
            if other.unsettled().next().is_some()
                && repo.has_ancestor(&head, lookup::get_last_delivered_commit(&other))
            {
                return Err(usage_error(
                    "earlier work on this branch still has blocking findings, which a new build would hide",
                    "`review status` shows them. Settle them first, or build on a new branch",
                ));
            }
            store = Store::lock(&catalog.find_unused_path(&make_subject(&head)))?;
        }
        // After a rebase, the default branch's new commits are not part of the change.
        let fork_point = base::find_other_default_branch(repo)
            .and_then(|default| repo.find_merge_base(&default.commit, &head));
        let commit = match previous_ledger.as_ref().map(get_start_commit) {
            Some(start) => fork_point
                .filter(|fork_point| *fork_point != head && repo.has_ancestor(fork_point, &start))
                .unwrap_or(start),
            None => head,
        };
        let subject = make_subject(&commit);
        let reference = ResolvedRef { name: commit.to_string(), commit };
        let source = SubjectSource::Branch {
            base: Base {
                trusted: reference.clone(),
                reference,
                reason: BaseReason::BuildStart,
                long_lived: None,
            },
            edits: EditSelection::Committed,
        };
        let snapshot = AuthorSnapshot { may_be_empty: true, ..source.take_snapshot(repo)? };
        Ok((store, Self { subject, source, snapshot, previous_ledger }))
    }

    /// Finds the subject's ledger, or an unused path for a new one, and locks it.
    pub fn open(repo_context: &RepoContext, request: &SubjectRequest<'_>) -> Result<(Store, Self)> {
        let repo = &repo_context.repo;
        repo.ensure_no_operation_in_progress()?;
        let mut subject = repo_context.to_subject(request.patch.as_deref());
        let catalog = Catalog::new(&repo.common_dir());
        let (path, parent_ledger) = match request
            .ledger_path
            .map_or_else(|| lookup::find_ledger_to_continue(repo, &subject), |_| Ok(None))?
        {
            Some(ledger_file) if lookup::is_shared(repo, &ledger_file.ledger, &subject) => {
                (ledger_file.path, None)
            }
            parent_ledger => (
                request
                    .ledger_path
                    .map_or_else(|| catalog.find_unused_path(&subject), Path::to_owned),
                parent_ledger,
            ),
        };
        // Reload the ledger under the lock, since another run may just have written it.
        let mut store = Store::lock(&path)?;
        let mut previous_ledger = store::load_ledger(&path)?;
        let source = resolve_source(
            repo_context,
            request,
            previous_ledger
                .as_ref()
                .or(parent_ledger.as_ref().map(|ledger_file| &ledger_file.ledger)),
        )?;
        let snapshot = source.take_snapshot(repo)?;
        // A run that committed the staged edits resumes with none.
        if request.staged && snapshot.edited_tree.is_none() && previous_ledger.is_none() {
            return Err(usage_error(
                "no edit is staged",
                "Stage edits with `git add`, or omit `--staged` to review the branch's commits",
            ));
        }

        if let Some(ledger) = &previous_ledger {
            let are_both_changes = matches!(
                (&ledger.subject, &subject),
                (Subject::Change { .. }, Subject::Change { .. })
            );
            if !are_both_changes && !catalog::is_same_subject(&ledger.subject, &subject) {
                return Err(usage_error(
                    format!("the ledger {} is about another subject", path.display()),
                    "Name that subject, or another `--ledger`",
                ));
            }
            if request.ledger_path.is_none()
                && subject.base().is_some()
                && !narrows_change(repo, &source, ledger)
                && lookup::is_superseded(repo, ledger, &snapshot)
            {
                store = Store::lock(&catalog.find_unused_path(&subject))?;
                previous_ledger = store::load_ledger(store.path())?;
            }
        }
        let is_shared = previous_ledger.is_some();
        if let Some(parent_ledger) = parent_ledger.filter(|_| previous_ledger.is_none())
            && !lookup::is_stacked_on(repo, &parent_ledger.ledger, &snapshot)
            && !lookup::is_superseded(repo, &parent_ledger.ledger, &snapshot)
        {
            previous_ledger = Some(store.inherit_ledger(parent_ledger)?);
        }
        if let (Subject::Change { base, .. } | Subject::Patch { base, .. }, Some(selected)) =
            (&mut subject, source.base())
        {
            base.clone_from(&selected.name);
        }
        // A detached HEAD at a branch's commit shares that branch's ledger, and keeps its branch
        // name.
        if let (
            Subject::Change { branch: branch @ None, .. },
            Some(Subject::Change { branch: ledger_branch, .. }),
        ) = (
            &mut subject,
            previous_ledger.as_ref().filter(|_| is_shared).map(|ledger| &ledger.subject),
        ) {
            branch.clone_from(ledger_branch);
        }
        Ok((store, Self { subject, source, snapshot, previous_ledger }))
    }
}

/// Whether the base of `source` is an unmerged commit that descends from the work in `ledger`. Such
/// a base narrows one run, and does not end the ledger.
fn narrows_change(repo: &Repo, source: &SubjectSource, ledger: &Ledger) -> bool {
    let SubjectSource::Branch { base, .. } = source else { return false };
    let reviewed_commit = lookup::get_last_delivered_commit(ledger);
    !base::is_branch(&base.reference.name)
        && repo.has_ancestor(&base.reference.commit, reviewed_commit)
        && !base.is_integrated(repo, reviewed_commit)
}

fn resolve_source(
    repo_context: &RepoContext,
    request: &SubjectRequest<'_>,
    previous_ledger: Option<&Ledger>,
) -> Result<SubjectSource> {
    let repo = &repo_context.repo;
    if repo_context.is_audit {
        return Ok(SubjectSource::Audit { paths: repo_context.files.clone() });
    }
    if !repo_context.files.is_empty() {
        return Ok(SubjectSource::Spec { files: repo_context.files.clone() });
    }
    if repo.is_private() {
        return Err(super::repo_context::no_repository_error(repo.root()));
    }
    let head = snapshot::require_head(repo)?;
    if let Some(file) = &request.patch {
        let base = base::resolve_base(repo, request.base.unwrap_or(head.as_str()))?;
        return Ok(SubjectSource::Patch { base, patch: read_named_file(file)? });
    }
    let includes_edits = request.uncommitted || request.staged;
    // New edits on top of a finished review are a separate change.
    let is_finished = |ledger: &&Ledger| {
        includes_edits && ledger.tip().delivered && verdict::find_current_pass(ledger).is_some()
    };
    let is_new_change = previous_ledger.as_ref().is_some_and(is_finished)
        && !repo.list_committable_edits()?.is_empty();
    let ledger_paths = request
        .ledger_path
        .into_iter()
        .flat_map(|path| [path.to_owned(), store::get_evidence_directory(path)]);
    let excluded_paths = ledger_paths
        .map(|path| PathBuf::from(repo_context.normalize_path(&path)))
        .chain([config::FILE_NAME.into()]);
    let base_request = BaseRequest {
        commit: &head,
        requested: request.base,
        configured: request.configured_base.as_deref(),
        ledger: previous_ledger
            .filter(|ledger| !is_new_change || base::find_recorded_branch(ledger).is_some()),
        includes_edits,
    };
    Ok(SubjectSource::Branch {
        base: base::select_base(repo, base_request)?,
        edits: if request.staged {
            EditSelection::Staged
        } else if request.uncommitted {
            EditSelection::AllExcept(excluded_paths.collect())
        } else {
            EditSelection::Committed
        },
    })
}
