//! Synchronization of ledgers and certificates with a remote, through refs outside every branch.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use ledger_schema::{CommitId, Digest, FixOutcome, Ledger, Subject};
use review_core::ledger::budget;
use review_core::reconcile::{self, Trust};
use review_core::text;
use serde::Serialize;

use crate::certificate::ssh::{Key, Namespace, Signers};
use crate::certificate::storage;
use crate::error::failure_error;
use crate::git::remote::Remote;
use crate::git::{Repo, ResolvedRef};
use crate::store::catalog::{self, Catalog};
use crate::store::{self, Store};
use crate::subject::lookup;
use crate::subject::snapshot::AuthorSnapshot;

/// The namespace that a remote's refs are fetched into, before their contents are validated.
const INCOMING_REF_PREFIX: &str = "refs/review/incoming";
const LEDGER_FILE_NAME: &str = "ledger.yaml";
const SIGNATURE_FILE_NAME: &str = "ledger.sig";
/// A push is retried when a concurrent push causes the remote to reject it.
const MAX_PUSH_ATTEMPTS: usize = 5;

pub struct RemoteSync<'a> {
    pub repo: &'a Repo,
    pub remote: &'a Remote,
    pub signers: Option<&'a Signers>,
}

/// The ledgers and certificates that were new to the receiving side.
#[derive(Default, Serialize)]
pub struct SyncSummary {
    pub ledgers: Vec<String>,
    pub certificates: usize,
    /// One error for each remote ledger that could not be imported.
    #[serde(skip)]
    pub errors: Vec<anyhow::Error>,
}

impl SyncSummary {
    /// Returns the first import error, if any.
    pub fn into_result(self) -> Result<()> {
        self.errors.into_iter().next().map_or(Ok(()), Err)
    }
}

impl RemoteSync<'_> {
    /// Imports every certificate, and the ledgers of `subjects`, or all ledgers if it is `None`.
    pub fn pull(&self, subjects: Option<&[Subject]>) -> Result<SyncSummary> {
        let ledger_refs = subjects.map_or(vec!["ledgers/".into()], |subjects| {
            subjects.iter().map(format_ref_name).collect()
        });

        let refspecs =
            ledger_refs.iter().map(String::as_str).chain(["certificates"]).map(format_refspec);
        self.remote.fetch(&["--prune"], &refspecs.collect_vec())?;

        let mut summary = SyncSummary::default();
        if let Some(theirs) = self.resolve_incoming_ref("certificates") {
            summary.certificates = storage::merge_certificates(self.repo, &theirs)?;
        }
        for name in &ledger_refs {
            for theirs in self.repo.list_refs(&format!("{INCOMING_REF_PREFIX}/{name}*"))? {
                match self.import_ledger(&theirs) {
                    Ok(name) => summary.ledgers.extend(name),
                    Err(error) => summary.errors.push(error),
                }
            }
        }
        Ok(summary)
    }

    /// Imports the ledger of `subject`. If the remote has none, imports those that reviewed
    /// `commit`.
    pub fn pull_subject(&self, subject: &Subject, commit: &CommitId) -> Result<()> {
        self.pull(Some(std::slice::from_ref(subject)))?.into_result()?;
        if self.resolve_incoming_ref(&format_ref_name(subject)).is_none() {
            self.remote.fetch(&["--prune"], &[format_refspec("ledgers/")])?;
            let ledger_refs = self.repo.list_refs(&format!("{INCOMING_REF_PREFIX}/ledgers/*"))?;
            let reviews_commit = |theirs: &&ResolvedRef| {
                let yaml = self.repo.read_text(&theirs.commit, LEDGER_FILE_NAME).ok().flatten();
                yaml.is_some_and(|yaml| yaml.contains(commit.as_str()))
                    || self.repo.has_ancestor(&theirs.commit, commit)
            };
            ledger_refs
                .iter()
                .filter(reviews_commit)
                .try_for_each(|theirs| self.import_ledger(theirs).map(drop))?;
        }
        Ok(())
    }

    /// Merges the remote's state into the local state, and pushes the result. Never force-pushes.
    pub fn push(&self, subjects: &[Subject], key: Option<&Key>) -> Result<SyncSummary> {
        let mut attempt = 0;
        loop {
            self.pull(Some(subjects))?.into_result()?;
            let mut summary = SyncSummary::default();
            let mut refspecs = Vec::new();
            for subject in subjects {
                let ledger_file =
                    Catalog::new(&self.repo.common_dir()).find_newest_ledger(subject)?;
                if let Some(ledger_file) = ledger_file
                    && let Some(commit) = self.create_ledger_commit(&ledger_file.ledger, key)?
                {
                    refspecs.push(format!("{commit}:refs/review/{}", format_ref_name(subject)));
                    summary.ledgers.push(ledger_file.ledger.name);
                }
            }
            let theirs = self.resolve_incoming_ref("certificates");
            if let Some(ours) = self
                .repo
                .resolve_revision(storage::CERTIFICATES_REF)
                .filter(|ours| Some(&ours.commit) != theirs.as_ref())
            {
                summary.certificates =
                    self.repo.list_changed_paths(theirs.as_ref(), &ours.commit)?.len();
                refspecs.push(format!("{}:{}", ours.commit, storage::CERTIFICATES_REF));
            }
            attempt += 1;
            let result = if refspecs.is_empty() { Ok(()) } else { self.remote.push(&refspecs) };
            match result {
                Err(error)
                    if attempt < MAX_PUSH_ATTEMPTS && error.to_string().contains("rejected]") => {}
                result => return result.map(|()| summary),
            }
        }
    }

    fn resolve_incoming_ref(&self, name: &str) -> Option<CommitId> {
        self.repo
            .resolve_revision(&format!("{INCOMING_REF_PREFIX}/{name}"))
            .map(|resolved| resolved.commit)
    }

    /// Merges a remote ledger into the catalog. Returns its local name, if anything was new.
    fn import_ledger(&self, remote_ref: &ResolvedRef) -> Result<Option<String>> {
        let (theirs, trust) = self.read_remote_ledger(remote_ref).map_err(|error| {
            let name = remote_ref.name.replacen(INCOMING_REF_PREFIX, "refs/review", 1);
            failure_error(
                format!("the remote's ledger {name} cannot be used: {error:#}"),
                format!(
                    "The ref was not modified. `git push {} --delete {name}` removes it",
                    self.remote.name
                ),
            )
        })?;
        let catalog = Catalog::new(&self.repo.common_dir());
        let mut store = catalog.lock_ledger(&theirs.subject)?;
        let ledger =
            match store::load_ledger(store.path())? {
                Some(ours) if self.supersedes(&ours, &theirs) => return Ok(None),
                Some(mut ours) if !self.supersedes(&theirs, &ours) => {
                    let Some(offset) = reconcile::merge_ledgers(&mut ours, theirs, trust) else {
                        return Ok(None);
                    };
                    store.renumber_evidence(offset.common_len, offset.shift)?;
                    ours
                }
                // Another user's branch of the same name must not hide locally unsettled findings.
                Some(ours)
                    if ours.unsettled().next().is_some()
                        && !theirs.tip().merge_base.as_ref().is_some_and(|base| {
                            self.repo.has_ancestor(base, &ours.tip().commit)
                        }) =>
                {
                    return Ok(None);
                }
                ours => {
                    if ours.is_some() {
                        store = Store::lock(&catalog.find_unused_path(&theirs.subject))?;
                    }
                    let mut ledger = reconcile::import_ledger(theirs, trust);
                    ledger.name = store.name();
                    ledger
                }
            };
        self.list_ledger_commits(&ledger).try_for_each(|commit| self.repo.retain_commit(commit))?;
        store.save(&ledger)?;
        Ok(Some(ledger.name))
    }

    fn read_remote_ledger(&self, remote_ref: &ResolvedRef) -> Result<(Ledger, Trust)> {
        let file = self
            .repo
            .read_file(&remote_ref.commit, LEDGER_FILE_NAME)?
            .context("the ref contains no ledger")?;
        let ledger = Ledger::from_yaml(&text::decode(&file.bytes).0)?;
        ensure!(
            is_syncable(&ledger.subject)
                && remote_ref.name.ends_with(&format_ref_name(&ledger.subject)),
            "the ledger's subject does not match the ref name"
        );
        let signed_by =
            self.signers.zip(self.repo.read_file(&remote_ref.commit, SIGNATURE_FILE_NAME)?);
        let signer = signed_by.map(|(signers, signature)| {
            signers.verify(Namespace::Ledger, &file.bytes, &signature.bytes)
        });
        let is_signed = signer.transpose()?.is_some_and(|signer| signer.is_ok());
        Ok((ledger, if is_signed { Trust::Signed } else { Trust::Unsigned }))
    }

    /// Creates a commit that adds `ledger` to the remote's ref. `None` if it would add nothing.
    fn create_ledger_commit(&self, ledger: &Ledger, key: Option<&Key>) -> Result<Option<CommitId>> {
        let previous = self.resolve_incoming_ref(&format_ref_name(&ledger.subject));
        let yaml = ledger.to_yaml().into_bytes();
        if let Some(previous) = &previous {
            let mut theirs = Ledger::from_yaml(
                &self.repo.read_text(previous, LEDGER_FILE_NAME)?.unwrap_or_default(),
            )?;
            let lacks_signature =
                key.is_some() && self.repo.read_file(previous, SIGNATURE_FILE_NAME)?.is_none();
            // Pushing the ledger back unchanged would only strip its signature.
            if reconcile::merge_ledgers(&mut theirs, ledger.clone(), Trust::Signed).is_none()
                && !lacks_signature
            {
                return Ok(None);
            }
        }
        let signature = key.map(|key| key.sign(Namespace::Ledger, &yaml)).transpose()?;
        let files = [(LEDGER_FILE_NAME.into(), yaml)]
            .into_iter()
            .chain(signature.map(|bytes| (SIGNATURE_FILE_NAME.into(), bytes)));
        // As parents, published commits survive a force-push. An unpublished parent would be
        // uploaded.
        let published = self.list_published_commits(ledger)?;
        let mut parents = Vec::from_iter(&previous);
        for commit in published.into_iter().rev() {
            if !parents.iter().any(|parent| self.repo.has_ancestor(parent, commit)) {
                parents.push(commit);
            }
        }
        self.repo
            .commit_files(
                None,
                &files.collect_vec(),
                &parents,
                &format!("Record the review of {}", ledger.name),
            )
            .map(Some)
    }

    /// The commits of `ledger` that are in the history of a ref that the remote has now.
    fn list_published_commits<'a>(&self, ledger: &'a Ledger) -> Result<Vec<&'a CommitId>> {
        let remote_refs = self.remote.list_refs("refs/*")?;
        let tips = remote_refs.iter().map(|(tip, _)| tip).filter(|tip| self.repo.has_commit(tip));
        let unpublished =
            self.repo.list_commits_excluding(self.list_ledger_commits(ledger), tips)?;
        let unpublished: HashSet<_> = unpublished.iter().collect();
        Ok(self
            .list_ledger_commits(ledger)
            .filter(|commit| !unpublished.contains(commit))
            .collect())
    }

    fn list_ledger_commits<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = &'a CommitId> {
        let rejected_commits = ledger.fix_attempts().filter_map(|attempt| match &attempt.outcome {
            FixOutcome::Rejected { commit, .. } => Some(commit),
            _ => None,
        });
        ledger
            .revisions
            .iter()
            .map(|revision| &revision.commit)
            .chain(rejected_commits)
            .filter(|commit| self.repo.has_commit(commit))
    }

    /// Whether `newer` belongs to a later branch that reuses the branch name of `older`.
    fn supersedes(&self, newer: &Ledger, older: &Ledger) -> bool {
        let get_start_time = |ledger: &Ledger| ledger.runs.first().map(|run| run.started);
        let tip = newer.tip();
        let snapshot = AuthorSnapshot {
            head: Some(tip.commit.clone()),
            edited_paths: budget::get_author_files(newer).to_vec(),
            ..AuthorSnapshot::default()
        };
        get_start_time(newer) > older.runs.last().map(|run| run.started)
            && tip
                .merge_base
                .as_ref()
                .is_some_and(|base| lookup::is_outside_change(self.repo, older, &snapshot, base))
    }
}

/// The refspec is a glob, so that a ref missing on the remote is not an error.
fn format_refspec(name: &str) -> String {
    format!("+refs/review/{name}*:{INCOMING_REF_PREFIX}/{name}*")
}

/// A patch file or a detached HEAD cannot be identified on another machine.
pub fn is_syncable(subject: &Subject) -> bool {
    matches!(
        subject,
        Subject::Spec { .. } | Subject::Audit { .. } | Subject::Change { branch: Some(_), .. }
    )
}

/// The ref of `subject`, relative to `refs/review`. The digest disambiguates similar names.
pub fn format_ref_name(subject: &Subject) -> String {
    let identity = match subject {
        Subject::Change { branch, .. } => Digest::from_value(branch),
        other => Digest::from_value(other),
    };
    format!("ledgers/{}-{}", catalog::derive_ledger_name(subject), identity.short())
}
