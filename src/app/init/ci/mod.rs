//! `review init --ci`: a workflow for the project as it stands, with a signing key of its own.

mod github;
mod gitlab;
mod requirements;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use review_core::text::shell_quote;
use review_engine::certificate::ssh;
use review_engine::config::{self, FILE_NAME, Settings};
use review_engine::error::usage_error;
use review_engine::subject::RepoContext;

use self::requirements::JobRequirements;
use super::InitResult;
use super::agent_requirements::API_KEY_VARIABLES;
use super::files::{create_file, require_nonexistent};
use crate::app::context::Context;
use crate::app::signing::KEY_VARIABLE;
use crate::forge::endpoint::ForgeKind;
use crate::report::summary::format_path;

const SIGNERS_FILE: &str = ".review-signers";

struct Workflow {
    /// Relative to the repository's root.
    path: &'static str,
    text: String,
    next_steps: Vec<String>,
}

pub fn install_workflow(context: &Context, forge_kind: ForgeKind) -> Result<InitResult> {
    let repo = RepoContext::for_review(&context.working_directory, &[])?.repo;
    let settings = load_project_settings(repo.root())?;
    let job = JobRequirements::detect(repo.root(), &settings)?;
    let workflow = match forge_kind {
        ForgeKind::Github => github::render_workflow(&job)?,
        ForgeKind::Gitlab => gitlab::render_workflow(repo.root(), &job)?,
    };
    let [workflow_path, signers_path, settings_path] =
        [workflow.path, SIGNERS_FILE, FILE_NAME].map(|name| repo.root().join(name));
    // Under the git directory, the private key cannot be committed by mistake.
    let key_path = repo.common_dir().join("review-ci-key");
    [&workflow_path, &key_path].into_iter().try_for_each(|path| require_nonexistent(path))?;

    let signer_line = format!(
        "ci namespaces=\"review-certificate,review-ledger\" {}",
        ssh::generate_key(&key_path)?
    );
    create_file(&workflow_path, &workflow.text)?;
    let mut written = vec![workflow_path];
    let mut steps = Vec::new();
    for (file, line) in
        [(signers_path, signer_line), (settings_path, format!("signers = \"{SIGNERS_FILE}\""))]
    {
        if require_nonexistent(&file).is_ok() {
            create_file(&file, &format!("{line}\n"))?;
            written.push(file);
        } else {
            steps.push(format!("Add this line at the top of {}: {line}", format_path(&file)));
        }
    }
    if !job.missing_programs.is_empty() {
        steps.push(format!(
            "In {}, install these programs, which the checks or agents run: {}",
            workflow.path,
            job.missing_programs.iter().join(", ")
        ));
    }
    steps.push(format!(
        "Store the content of {} as the secret {KEY_VARIABLE}, then delete that file",
        shell_quote(&format_path(&key_path))
    ));
    if settings.reviewers.is_none() {
        steps.push(format!("Store a model's key as a secret: {}", API_KEY_VARIABLES.join(" or ")));
    }
    if !job.credentials.is_empty() {
        steps.push(format!("Store as secrets: {}", job.credentials.iter().join(", ")));
    }
    steps.extend(workflow.next_steps);
    Ok(InitResult { written_files: written, next_steps: steps })
}

/// The settings in the project's own file. A CI job has none of the user's.
fn load_project_settings(root: &Path) -> Result<Settings> {
    let settings = config::load_from_disk(&root.join(FILE_NAME))?.unwrap_or_default();
    let is_variable_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match settings.pass_env.iter().flatten().find(|name| !is_variable_name(name)) {
        Some(name) => Err(usage_error(
            format!("{name:?} in `pass_env` is not the name of an environment variable"),
            format!("Correct it in {FILE_NAME}"),
        )),
        None => Ok(settings),
    }
}
