//! Finds the passes that cover a commit other than through its own branch's ledger: those of the
//! branch that it is stacked on, and those of the specs that are its whole change.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Subject};
use review_core::file_kind;
use review_engine::git::base;
use review_engine::store::catalog::{Catalog, LedgerFile};
use review_engine::subject::{RepoContext, lookup};

use super::context::Context;
use super::evaluation::StatusRequest;
use super::options::Requirements;

impl StatusRequest {
    /// Whether `merge_base`, on which a stacked change is based, has a live pass of its own.
    pub(super) fn has_passed_parent(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        merge_base: &CommitId,
    ) -> Result<bool> {
        // The goal and the spec describe only the change at the top of the stack.
        let request = Self {
            commit: Some(merge_base.clone()),
            requirements: Requirements { goal: None, spec: None, ..self.requirements.clone() },
            ignores_policy: self.ignores_policy,
            ..Self::default()
        };
        let catalog = Catalog::new(&repo_context.repo.common_dir());
        for LedgerFile { ledger, .. } in lookup::list_ledgers_for_commit(&catalog, merge_base) {
            if matches!(ledger.subject, Subject::Change { .. })
                && request.has_live_pass(context, repo_context, &ledger)?
            {
                return Ok(true);
            }
        }
        Ok(request.find_covering_spec(context, repo_context, merge_base)?.is_some())
    }

    /// Finds a spec's ledger, if `commit` changes only documents, and each is in a spec that has a
    /// live pass.
    pub(super) fn find_covering_spec(
        &self,
        context: &Context,
        repo_context: &RepoContext,
        commit: &CommitId,
    ) -> Result<Option<LedgerFile>> {
        let repo = &repo_context.repo;
        let (mut specs, changes): (Vec<_>, Vec<_>) =
            lookup::list_ledgers_for_commit(&Catalog::new(&repo.common_dir()), commit)
                .into_iter()
                .partition(|ledger_file| ledger_file.ledger.subject.is_spec());
        let is_blocked = |file: &LedgerFile| file.ledger.unsettled().next().is_some();
        if specs.is_empty() || changes.iter().any(is_blocked) {
            return Ok(None);
        }
        let Some(selected) = self.select_base(context, repo, commit, None)? else {
            return Ok(None);
        };
        let merge_base = base::require_merge_base(repo, &selected.reference, commit)?;
        let changed_paths = repo.list_changed_paths(Some(&merge_base), commit)?;
        if changed_paths.is_empty()
            || !changed_paths.iter().all(|path| file_kind::is_document(path))
        {
            return Ok(None);
        }
        specs = (specs.into_iter())
            .map(|file| {
                Ok(self.has_live_pass(context, repo_context, &file.ledger)?.then_some(file))
            })
            .flatten_ok()
            .collect::<Result<_>>()?;
        let is_in_spec = |path: &String, file: &LedgerFile| matches!(&file.ledger.subject, Subject::Spec { files } if files.contains(path));
        let is_covered =
            changed_paths.iter().all(|path| specs.iter().any(|file| is_in_spec(path, file)))
                && (selected.is_integrated(repo, &merge_base)
                    || self.has_passed_parent(context, repo_context, &merge_base)?);
        let is_changed =
            |file: &LedgerFile| changed_paths.iter().any(|path| is_in_spec(path, file));
        Ok(specs.into_iter().find(is_changed).filter(|_| is_covered))
    }
}
