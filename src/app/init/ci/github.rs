//! The GitHub Actions workflow.

use anyhow::Result;
use askama::Template;

use super::Workflow;
use super::requirements::{JobRequirements, Runtime};
use crate::app::init::agent_requirements::API_KEY_VARIABLES;

#[derive(Template)]
#[template(path = "github.yml", syntax = "workflow")]
struct WorkflowTemplate<'a> {
    job: &'a JobRequirements,
    /// Each action's name and inputs.
    setup_actions: Vec<(&'static str, String)>,
    /// The credentials for which the action has no input.
    other_secrets: Vec<&'a str>,
}

pub fn render_workflow(job: &JobRequirements) -> Result<Workflow> {
    let setup_actions = job.runtimes.iter().filter_map(|runtime| match runtime {
        Runtime::Node => {
            Some(("actions/setup-node@v7", format!("node-version: '{}'", job.node_version)))
        }
        Runtime::Python => {
            Some(("actions/setup-python@v7", format!("python-version: '{}'", job.python_version)))
        }
        Runtime::Go => {
            let input =
                if job.has_go_module { "go-version-file: go.mod" } else { "go-version: stable" };
            Some(("actions/setup-go@v7", format!("{input}, cache: false")))
        }
        // Hosted runners have rustup.
        Runtime::Rust => None,
    });
    let secrets = job.credentials.iter().map(String::as_str);
    let template = WorkflowTemplate {
        job,
        setup_actions: setup_actions.collect(),
        other_secrets: secrets.filter(|name| !API_KEY_VARIABLES.contains(name)).collect(),
    };
    let warnings = job.credentials.iter().filter_map(|name| warn_about_reserved_name(name));
    Ok(Workflow {
        path: ".github/workflows/review.yml",
        text: template.render()?,
        next_steps: warnings.chain([
            "Set the variables REVIEW_REPOSITORY and REVIEW_REF to the repository and commit of `review` itself".into(),
            "Set the variables REVIEW_ARCHIVE_URL and REVIEW_ARCHIVE_SHA256 to a release archive and its digest; without them, the first job builds `review`".into(),
            "Commit these files to the default branch, then make the status `review` required".into(),
        ]).collect(),
    })
}

/// GitHub rejects a secret whose name starts with `GITHUB_`, in any letter case.
fn warn_about_reserved_name(name: &str) -> Option<String> {
    name.to_uppercase().starts_with("GITHUB_").then(|| {
        format!(
            "GitHub reserves secret names that start with GITHUB_: store {name} under another name, and replace `secrets.{name}` in the workflow"
        )
    })
}
