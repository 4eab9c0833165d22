//! Pushes ledgers and certificates to a remote, and pulls them from it.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::Subject;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::git::remote::Remote;
use review_engine::store::catalog::{Catalog, LedgerFile};
use review_engine::subject::lookup;
use review_engine::sync::{self, RemoteSync, SyncSummary};

use super::context::Context;
use super::project::{self, TrustedProject};
use super::signing::{SignerOptions, SigningOptions};

pub fn pull_ledgers(
    context: &Context,
    remote: &str,
    signer_options: &SignerOptions,
) -> Result<SyncSummary> {
    with_remote(context, remote, signer_options, |remote_sync| remote_sync.pull(None))
}

/// Pushes the ledgers of the current branch and commit, or `all` of them.
pub fn push_ledgers(
    context: &Context,
    remote: &str,
    signer_options: &SignerOptions,
    signing: &SigningOptions,
    all: bool,
) -> Result<SyncSummary> {
    with_remote(context, remote, signer_options, |remote_sync| {
        let key = signing.load_key(context, remote_sync.repo)?;
        remote_sync.push(&select_subjects(all, remote_sync.repo)?, key.as_ref())
    })
}

fn with_remote(
    context: &Context,
    remote: &str,
    signer_options: &SignerOptions,
    transfer: impl FnOnce(&RemoteSync<'_>) -> Result<SyncSummary>,
) -> Result<SyncSummary> {
    if context.ledger_path.is_some() {
        return Err(usage_error(
            "`--ledger` cannot be used with `review push` or `review pull`",
            "Omit `--ledger`",
        ));
    }
    let repo = project::open_repository(context)?;
    let TrustedProject { default_branch, settings, .. } = TrustedProject::open(context)?;
    let base = default_branch.as_ref().map(|base| &base.commit);
    let signers = signer_options.load_signers(context, &repo, &settings, base)?;
    transfer(&RemoteSync {
        repo: &repo,
        remote: &Remote::new(&repo, remote)?,
        signers: signers.as_ref(),
    })
}

/// A ledger's findings quote its subject, so unrelated ledgers are selected only if `all` is set.
fn select_subjects(all: bool, repo: &Repo) -> Result<Vec<Subject>> {
    let catalog = Catalog::new(&repo.common_dir());
    let ledgers: Vec<_> = if all {
        catalog.list_paths()?.into_iter().map(LedgerFile::load).flatten_ok().try_collect()?
    } else {
        let branch_ledger = catalog.find_newest_ledger(&Subject::Change {
            branch: repo.current_branch(),
            base: String::new(),
        })?;
        branch_ledger
            .into_iter()
            .chain(
                repo.head()?
                    .iter()
                    .flat_map(|head| lookup::list_ledgers_for_commit(&catalog, head)),
            )
            .collect()
    };
    let subjects =
        ledgers.into_iter().map(|ledger_file| ledger_file.ledger.subject).filter(sync::is_syncable);
    Ok(subjects.unique_by(sync::format_ref_name).collect())
}
