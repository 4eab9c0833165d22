//! Removes workspaces, which can be recreated, and transcripts, which are only evidence.

use anyhow::Result;
use jiff::Timestamp;
use review_engine::config;
use review_engine::store::Store;
use review_engine::workspace::pool;

use super::context::Context;
use super::{ledgers, project};

pub struct RemovedCounts {
    pub workspaces: usize,
    pub transcripts: usize,
}

/// Removes the idle workspaces, and the transcripts from before `cutoff`.
pub fn remove_unused_files(context: &Context, cutoff: Timestamp) -> Result<RemovedCounts> {
    let repo = project::open_repository(context)?;
    let workspaces = pool::clear(&repo, &config::get_cache_directory()?)?;
    let paths = ledgers::list_ledger_paths(context, &repo)?;
    // A ledger that is in use is skipped.
    let stores =
        paths.iter().filter(|path| path.exists()).filter_map(|path| Store::lock(path).ok());
    let transcripts =
        stores.map(|store| store.remove_transcripts(cutoff)).sum::<Result<usize>>()?;
    Ok(RemovedCounts { workspaces, transcripts })
}
