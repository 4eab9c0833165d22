//! The approval queue: listing, approving and rejecting pushes, merges and branch deletions.

use anyhow::Result;
use review_core::watch::queue::{ApprovalOutcome, ApprovalRequest, QueuedAction};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::store::catalog::Catalog;
use review_engine::subject::{RepoContext, lookup};

use super::WatchStore;
use super::store::FileWatchStore;
use crate::app::context::Context;
use crate::app::options::RunOptions;
use crate::app::pull_request::{ForgeOptions, PullRequestService};
use crate::app::watch;
use crate::forge::cache::Cache;

/// Returns request `id`, or every pending request if `id` is `None`, each with its diff.
pub fn list_requests(context: &Context, id: Option<u64>) -> Result<Vec<(ApprovalRequest, String)>> {
    let (repo, store) = open_store(context)?;
    let requests = match id {
        Some(id) => vec![find_request(&store, id)?],
        None => store.load_state()?.queue.requests,
    };
    requests
        .into_iter()
        .map(|request| render_diff(&repo, &request).map(|text| (request, text)))
        .collect()
}

pub fn approve_request(
    context: &Context,
    id: u64,
    forge: ForgeOptions,
) -> Result<(ApprovalRequest, ApprovalOutcome)> {
    context.caller.require_human("`review approve`")?;
    let (_, store) = open_store(context)?;
    let _lock = store.acquire_approval_lock()?;
    let request = find_request(&store, id)?;
    let service = PullRequestService::new(
        context,
        RunOptions::default(),
        forge,
        Some(Cache(store.cache_directory())),
    )?;
    watch::execute_approval(&service, &store, &request).map(|outcome| (request, outcome))
}

pub fn reject_request(context: &Context, id: u64) -> Result<ApprovalRequest> {
    context.caller.require_human("`review reject`")?;
    let (_, store) = open_store(context)?;
    store.update_state(|state| state.reject_request(id))?.ok_or_else(|| unknown_request_error(id))
}

pub(super) fn open_store(context: &Context) -> Result<(Repo, FileWatchStore)> {
    let repo = RepoContext::for_review(&context.working_directory, &[])?.repo;
    let store = FileWatchStore::from_git_directory(&repo.common_dir());
    Ok((repo, store))
}

fn find_request(store: &FileWatchStore, id: u64) -> Result<ApprovalRequest> {
    store.load_state()?.queue.get(id).cloned().ok_or_else(|| unknown_request_error(id))
}

fn unknown_request_error(id: u64) -> anyhow::Error {
    usage_error(
        format!(
            "no queued action has id {id}: it was approved or rejected, or its pull request changed"
        ),
        "Run `review queue` to list the queued actions",
    )
}

/// The diff that a push would apply to the branch, or a merge to the base branch.
fn render_diff(repo: &Repo, request: &ApprovalRequest) -> Result<String> {
    let ApprovalRequest { action, summary, .. } = request;
    let range = match action {
        QueuedAction::Push(commit) => Some((summary.head.clone(), commit)),
        QueuedAction::Merge => {
            let ledgers =
                lookup::list_ledgers_for_commit(&Catalog::new(&repo.common_dir()), &summary.head);
            let passes = ledgers.iter().flat_map(|ledger_file| &ledger_file.ledger.verdicts);
            let pass = passes.filter(|pass| pass.commit == summary.head).max_by_key(|pass| pass.at);
            pass.and_then(|pass| pass.merge_base.clone()).map(|from| (from, &summary.head))
        }
        QueuedAction::DeleteBranch => None,
    };
    range.map_or(Ok(String::new()), |(from, to)| {
        Ok(repo.diff_with_narrow_context(&from, to)?.to_text())
    })
}
