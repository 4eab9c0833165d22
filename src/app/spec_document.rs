//! Loads the spec document that a subject must satisfy.

use anyhow::Result;
use ledger_schema::{Digest, Ledger, SpecReference};
use review_engine::subject::content::{self, Document};
use review_engine::subject::{RepoContext, read_named_file};

use super::context::Context;
use super::options::Requirements;

/// Loads the document that `--spec` names, or else the one recorded in `previous_ledger`.
pub fn load_spec(
    context: &Context,
    repo_context: &RepoContext,
    requirements: &Requirements,
    previous_ledger: Option<&Ledger>,
) -> Result<Option<Document>> {
    let recorded_path =
        || Some(repo_context.repo.root().join(&previous_ledger?.parameters.spec.as_ref()?.path));
    let Some(path) = requirements
        .spec
        .as_ref()
        .map(|path| context.working_directory.join(path))
        .or_else(recorded_path)
    else {
        return Ok(None);
    };
    let name = repo_context.normalize_path(&path);
    let text = content::decode_spec_text(&name, &read_named_file(&path)?)?;
    Ok(Some(Document { name, text }))
}

pub fn build_reference(spec: &Document) -> SpecReference {
    SpecReference { path: spec.name.clone(), digest: Digest::from_value(&spec.text) }
}
