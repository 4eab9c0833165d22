//! An on-disk cache of responses and their `ETag`s, so that a repeated request costs no quota.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use ledger_schema::Digest;
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// Older entries are pruned. Fetching a pruned response again costs one request.
const MAX_AGE: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct Cache(pub PathBuf);

#[derive(Serialize, Deserialize)]
pub struct CachedResponse {
    pub etag: String,
    pub body: String,
    /// The URL of the next page.
    #[serde(rename = "next")]
    pub next_url: Option<String>,
}

impl Cache {
    pub fn get(&self, url: &Url) -> Option<CachedResponse> {
        serde_json::from_slice(&fs::read(self.entry_path(url)).ok()?).ok()
    }

    /// Ignores write errors, since an uncached response is simply fetched again.
    pub fn put(&self, url: &Url, response: &CachedResponse) {
        let bytes = serde_json::to_vec(response).expect("a struct of strings always serializes");
        fs::create_dir_all(&self.0).and_then(|()| fs::write(self.entry_path(url), bytes)).ok();
    }

    pub fn prune(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified()).ok();
            if modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > MAX_AGE) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    fn entry_path(&self, url: &Url) -> PathBuf {
        self.0.join(Digest::from_value(&url.as_str()).as_str())
    }
}
