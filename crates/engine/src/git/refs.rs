//! Stores files under dedicated refs that are never checked out.

use anyhow::{Context, Result};
use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Signature};
use itertools::Itertools;
use ledger_schema::CommitId;

use super::{Repo, to_commit_id, to_oid};

/// The maximum number of attempts to update a ref that another process is also updating.
const MAX_UPDATE_ATTEMPTS: u32 = 20;

impl Repo {
    /// Creates a commit whose tree is the tree of `base` plus `files`.
    pub fn commit_files(
        &self,
        base: Option<&CommitId>,
        files: &[(String, Vec<u8>)],
        parents: &[&CommitId],
        message: &str,
    ) -> Result<CommitId> {
        let base = match base {
            Some(base) => self.find_commit(base)?.tree()?,
            None => self.repository.find_tree(self.repository.treebuilder(None)?.write()?)?,
        };
        let mut update = TreeUpdateBuilder::new();
        for (path, bytes) in files {
            update.upsert(path.as_str(), self.repository.blob(bytes)?, FileMode::Blob)?;
        }
        let tree = self.repository.find_tree(update.create_updated(&self.repository, &base)?)?;
        let parents: Vec<_> =
            parents.iter().map(|parent| self.find_commit(parent)).try_collect()?;
        let author = Signature::now("review", "review@localhost")?;
        Ok(to_commit_id(self.repository.commit(
            None,
            &author,
            &author,
            message,
            &tree,
            &parents.iter().collect_vec(),
        )?))
    }

    /// Reads each file directly in `directory` of `commit`.
    pub fn read_directory_files(&self, commit: &CommitId, directory: &str) -> Result<Vec<Vec<u8>>> {
        let entry = self.find_commit(commit)?.tree()?.get_path(directory.as_ref()).ok();
        let tree = entry.and_then(|entry| self.repository.find_tree(entry.id()).ok());
        let blobs =
            tree.iter().flatten().filter_map(|entry| self.repository.find_blob(entry.id()).ok());
        Ok(blobs.map(|blob| blob.content().to_vec()).collect())
    }

    /// Sets the ref `name` to the commit that `compute_target` derives from its current target.
    /// Retries if the ref changed concurrently.
    pub fn update_ref(
        &self,
        name: &str,
        compute_target: impl Fn(Option<&CommitId>) -> Result<CommitId>,
    ) -> Result<()> {
        let mut attempt = 0;
        loop {
            let old_target = self.resolve_revision(name).map(|resolved| resolved.commit);
            let new_target = to_oid(&compute_target(old_target.as_ref())?);
            let result = match &old_target {
                Some(old_target) => self.repository.reference_matching(
                    name,
                    new_target,
                    true,
                    to_oid(old_target),
                    "review",
                ),
                None => self.repository.reference(name, new_target, false, "review"),
            };
            attempt += 1;
            if result.is_ok() || attempt == MAX_UPDATE_ATTEMPTS {
                return result.map(drop).with_context(|| format!("cannot update {name}"));
            }
            std::thread::sleep(std::time::Duration::from_millis(10) * attempt);
        }
    }

    /// Lists the refs that match `glob`.
    pub fn list_refs(&self, glob: &str) -> Result<Vec<super::ResolvedRef>> {
        let names: Vec<String> =
            self.repository.references_glob(glob)?.names().map_ok(Into::into).try_collect()?;
        Ok(names.iter().filter_map(|name| self.resolve_revision(name)).collect())
    }
}
