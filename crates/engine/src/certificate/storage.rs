//! Append-only certificate storage in git: one ref, with a directory per commit.

use anyhow::Result;
use ledger_schema::{CommitId, Digest};

use super::Envelope;
use crate::git::Repo;

pub const CERTIFICATES_REF: &str = "refs/review/certificates";

pub fn add_certificate(repo: &Repo, commit: &CommitId, envelope: &Envelope) -> Result<()> {
    let file = (
        format!("{}/{}.json", get_commit_directory(commit), Digest::from_value(envelope)),
        serde_json::to_vec(envelope)?,
    );
    repo.update_ref(CERTIFICATES_REF, |tip| {
        repo.commit_files(
            tip,
            std::slice::from_ref(&file),
            tip.as_slice(),
            &format!("Certify {commit}"),
        )
    })
}

/// The unverified envelopes stored for `commit`. Anyone with push access can add one.
pub fn find_certificates(repo: &Repo, commit: &CommitId) -> Result<Vec<Result<Envelope>>> {
    let files = repo
        .resolve_revision(CERTIFICATES_REF)
        .map(|tip| repo.read_directory_files(&tip.commit, &get_commit_directory(commit)))
        .transpose()?;
    Ok(files.iter().flatten().map(|bytes| Ok(serde_json::from_slice(bytes)?)).collect())
}

/// Merges the remote's certificates at `theirs`. Returns the number of new certificates.
pub fn merge_certificates(repo: &Repo, theirs: &CommitId) -> Result<usize> {
    let previous_tip = repo.resolve_revision(CERTIFICATES_REF).map(|resolved| resolved.commit);
    repo.update_ref(CERTIFICATES_REF, |ours| {
        let Some(ours) = ours else { return Ok(theirs.clone()) };
        if repo.has_ancestor(ours, theirs) {
            return Ok(ours.clone());
        }
        // A remote can only add files. If it changes one, both versions are kept under separate
        // names.
        let mut added_files = Vec::new();
        for path in repo.list_changed_paths(Some(ours), theirs)? {
            if let Some(file) = repo.read_file(theirs, &path)? {
                let path_exists = repo.read_file(ours, &path)?.is_some();
                added_files.push((
                    if path_exists { format!("{path}.{}", file.blob_id) } else { path },
                    file.bytes,
                ));
            }
        }
        let merged =
            repo.commit_files(Some(ours), &added_files, &[ours, theirs], "Join certificates")?;
        let has_same_tree = repo.get_tree_id(&merged)? == repo.get_tree_id(theirs)?;
        Ok(if has_same_tree { theirs.clone() } else { merged })
    })?;
    let changed_paths = repo
        .resolve_revision(CERTIFICATES_REF)
        .map(|resolved| repo.list_changed_paths(previous_tip.as_ref(), &resolved.commit));
    Ok(changed_paths.transpose()?.unwrap_or_default().len())
}

fn get_commit_directory(commit: &CommitId) -> String {
    let (prefix, rest) = commit.as_str().split_at(2);
    format!("{prefix}/{rest}")
}
