//! Finds and loads the ledger that a command selects, or all ledgers.

use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Finding, FindingId, Ledger, Subject};
use review_core::stats::summary;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::store;
use review_engine::store::catalog::{Catalog, LedgerFile};
use review_engine::subject::RepoContext;
use review_engine::subject::lookup::{self, LookupFallback};

use super::context::Context;
use super::options::SubjectSelector;
use super::project;

/// The `--ledger` path, or else the paths of all the repository's ledgers.
pub fn list_ledger_paths(context: &Context, repo: &Repo) -> Result<Vec<PathBuf>> {
    let all = || Catalog::new(&repo.common_dir()).list_paths();
    context.ledger_path.clone().map_or_else(all, |path| Ok(vec![path]))
}

/// Loads the `--ledger` file, or else all the repository's ledgers. An unreadable one is an error.
pub fn load_all_ledgers(context: &Context) -> Result<Vec<LedgerFile>> {
    if let Some(path) = &context.ledger_path {
        return Ok(vec![load_named_ledger(context, &path.to_string_lossy())?]);
    }
    let paths = list_ledger_paths(context, &project::open_repository(context)?)?;
    Ok(summary::deduplicate_ledgers(load_in_parallel(&paths)?, |ledger_file| &ledger_file.ledger))
}

/// Parsing dominates the load time, so each core loads one chunk of `paths`.
fn load_in_parallel(paths: &[PathBuf]) -> Result<Vec<LedgerFile>> {
    let core_count = thread::available_parallelism().map_or(1, usize::from);
    let load_chunk = |chunk: &[PathBuf]| -> Result<Vec<LedgerFile>> {
        chunk.iter().cloned().map(LedgerFile::load).flatten_ok().collect()
    };
    thread::scope(|scope| {
        let chunks = paths.chunks(paths.len().div_ceil(core_count).max(1));
        let workers = chunks.map(|chunk| scope.spawn(move || load_chunk(chunk))).collect_vec();
        let loaded = workers
            .into_iter()
            .map(|worker| worker.join().expect("loading a ledger does not panic"));
        loaded.flatten_ok().collect()
    })
}

/// Loads the ledger that has this `name` in the repository, or else treats `name` as a path.
pub fn load_named_ledger(context: &Context, name: &str) -> Result<LedgerFile> {
    let catalog =
        Repo::discover(&context.working_directory)?.map(|repo| Catalog::new(&repo.common_dir()));
    let catalog_path = (catalog.iter().flat_map(Catalog::list_paths).flatten())
        .find(|path| path.file_stem().is_some_and(|stem| stem == name));
    LedgerFile::load(catalog_path.unwrap_or_else(|| context.working_directory.join(name)))?
        .ok_or_else(|| {
            usage_error(format!("there is no ledger {name}"), "`review list` shows the ledgers")
        })
}

/// The ledger that `--ledger` or `subject` selects, if there is one.
pub fn select_ledger(
    context: &Context,
    repo_context: &RepoContext,
    subject: &SubjectSelector,
    commit: Option<&CommitId>,
    fallback: LookupFallback,
) -> Result<Option<LedgerFile>> {
    let requested_subject =
        repo_context.to_subject(subject.resolve_patch(context, &repo_context.repo)?.as_deref());
    let is_named = subject.is_named();
    // The same paths name a spec, or else an audit.
    let audit = Subject::Audit { paths: repo_context.files.clone() };
    match &context.ledger_path {
        Some(path) => {
            let ledger_file = LedgerFile::load(path.clone())?;
            let ledger_file = ledger_file.ok_or_else(|| {
                usage_error(
                    format!("there is no ledger {}", path.display()),
                    "Check the path after `--ledger`",
                )
            })?;
            if is_named
                && ledger_file.ledger.subject != audit
                && !store::catalog::is_same_subject(&ledger_file.ledger.subject, &requested_subject)
            {
                return Err(usage_error(
                    format!("the ledger {} is about another subject", path.display()),
                    "Name the ledger's subject, or pass another `--ledger`",
                ));
            }
            Ok(Some(ledger_file))
        }
        None if is_named => {
            let catalog = Catalog::new(&repo_context.repo.common_dir());
            let subjects = [requested_subject, audit];
            subjects
                .iter()
                .find_map(|subject| catalog.find_newest_ledger(subject).transpose())
                .transpose()
        }
        None => lookup::find_default_ledger(&repo_context.repo, commit, fallback),
    }
}

pub fn find_ledger(
    context: &Context,
    subject: &SubjectSelector,
) -> Result<Option<(RepoContext, LedgerFile)>> {
    let Some(repo_context) = RepoContext::discover(&context.working_directory, &subject.files)?
    else {
        return Ok(None);
    };
    Ok(select_ledger(context, &repo_context, subject, None, LookupFallback::AnySubject)?
        .map(|ledger_file| (repo_context, ledger_file)))
}

pub fn require_finding(ledger: &Ledger, id: FindingId) -> Result<&Finding> {
    ledger.finding(id).ok_or_else(|| {
        usage_error(format!("there is no finding {id}"), "`review status` lists the findings")
    })
}

pub fn require_ledger(
    context: &Context,
    subject: &SubjectSelector,
) -> Result<(RepoContext, LedgerFile)> {
    find_ledger(context, subject)?.ok_or_else(no_ledger_error)
}

pub fn no_ledger_error() -> anyhow::Error {
    usage_error(
        "there is no ledger for this subject",
        "`review list` shows the ledgers, and `review converge` starts one",
    )
}
