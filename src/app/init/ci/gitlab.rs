//! The GitLab CI jobs, adapted to the project's own `.gitlab-ci.yml`.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use review_core::text;
use serde_json::Value;

use super::Workflow;
use super::requirements::{JobRequirements, Runtime};

const PIPELINE_FILE: &str = ".gitlab-ci.yml";
/// One of the stages that a pipeline without `stages` has.
const DEFAULT_STAGE: &str = "test";

#[derive(Template)]
#[template(path = "gitlab.yml", syntax = "workflow")]
struct JobsTemplate<'a> {
    job: &'a JobRequirements,
    adds_workflow_rules: bool,
    /// A JSON string, which is also a YAML scalar.
    stage: Value,
    image: String,
    install_commands: Vec<String>,
}

pub fn render_workflow(root: &Path, job: &JobRequirements) -> Result<Workflow> {
    let pipeline = Pipeline::load(root);
    let template = JobsTemplate {
        job,
        adds_workflow_rules: pipeline.0["workflow"]["rules"].is_null(),
        stage: pipeline.select_stage().into(),
        image: select_image(job),
        install_commands: list_runtime_commands(&job.runtimes)
            .into_iter()
            .chain(job.install_commands.iter().cloned())
            .collect(),
    };
    let variable_steps = [
        "Set the variables REVIEW_ARCHIVE_URL and REVIEW_ARCHIVE_SHA256 to a release archive and its digest; or, to build `review`, REVIEW_SOURCE and REVIEW_REF to its git URL and commit",
        "Set the variable GITLAB_TOKEN (scope api). Clear \"Protect variable\" on every variable above, since a merge request's pipeline gets no protected variable",
    ];
    let last_step = "Add `include: [{local: .gitlab/review.yml}]` to .gitlab-ci.yml, commit to the default branch, and turn on \"Pipelines must succeed\"";
    Ok(Workflow {
        path: ".gitlab/review.yml",
        text: template.render()?,
        next_steps: (variable_steps.map(String::from).into_iter())
            .chain(pipeline.list_gating_steps())
            .chain([last_step.into()])
            .collect(),
    })
}

/// Every image is based on Debian, and has git, curl and `ssh-keygen`.
fn select_image(job: &JobRequirements) -> String {
    match job.runtimes.first() {
        Some(Runtime::Node) => format!("node:{}-trixie", job.node_version),
        Some(Runtime::Python) => format!("python:{}-trixie", job.python_version),
        Some(Runtime::Rust) => "rust:trixie".into(),
        Some(Runtime::Go) => "golang:trixie".into(),
        None => "buildpack-deps:trixie".into(),
    }
}

/// The commands that install all `runtimes` but the first, which the image has.
fn list_runtime_commands(runtimes: &[Runtime]) -> Vec<String> {
    let other_runtimes = runtimes.get(1..).unwrap_or_default();
    let packages = other_runtimes.iter().map(|runtime| match runtime {
        Runtime::Node => "npm",
        Runtime::Python => "python3-venv",
        Runtime::Rust => "rustup",
        Runtime::Go => "golang-go",
    });
    let packages = packages.format(" ").to_string();
    let commands = [
        (!packages.is_empty())
            .then(|| format!("apt-get update && apt-get install --yes {packages}")),
        other_runtimes.contains(&Runtime::Rust).then(|| "rustup default stable".into()),
        // Debian's pip installs only into a virtual environment.
        (other_runtimes.contains(&Runtime::Python))
            .then(|| "python3 -m venv /opt/venv && . /opt/venv/bin/activate".into()),
    ];
    commands.into_iter().flatten().collect()
}

/// The project's pipeline definition: an empty map if there is none, and null if it is unreadable.
struct Pipeline(Value);

impl Pipeline {
    fn load(root: &Path) -> Self {
        Self(match std::fs::read(root.join(PIPELINE_FILE)) {
            Ok(bytes) => serde_saphyr::from_str(&text::decode_document(&bytes)).unwrap_or_default(),
            Err(_) => Value::Object(serde_json::Map::new()),
        })
    }

    /// The jobs have `needs`, so their stage does not delay them. It only has to exist.
    fn select_stage(&self) -> &str {
        let stages = self.0["stages"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let regular_stages = stages.filter(|stage| !stage.starts_with('.'));
        regular_stages.find_or_last(|&stage| stage == DEFAULT_STAGE).unwrap_or(DEFAULT_STAGE)
    }

    /// What the user must change, so that both the review and the project's jobs gate a merge.
    fn list_gating_steps(&self) -> Vec<String> {
        let workflow_rules = &self.0["workflow"]["rules"];
        let branch_jobs = self.list_branch_only_jobs().join(", ");
        let steps = [
            (!workflow_rules.is_null() && !mentions_merge_requests(workflow_rules)).then(|| format!(
                "Make sure that `workflow:rules` in {PIPELINE_FILE} allows `$CI_PIPELINE_SOURCE == \"merge_request_event\"`, or no review runs"
            )),
            (!branch_jobs.is_empty()).then(|| format!(
                "Only a merge request's pipeline gates it, so add a rule for `merge_request_event` to each of these jobs that must pass: {branch_jobs}"
            )),
            (!self.0.is_object() || !self.0["include"].is_null()).then(|| format!(
                "Part of the pipeline in {PIPELINE_FILE} was not read. Check that it has the stage `{}`, and that its tests run in merge request pipelines",
                self.select_stage()
            )),
        ];
        steps.into_iter().flatten().collect()
    }

    /// The jobs and job templates whose conditions may exclude merge request pipelines.
    fn list_branch_only_jobs(&self) -> impl Iterator<Item = &String> {
        let entries = self.0.as_object().into_iter().flatten();
        entries.filter(|(name, _)| *name != "workflow").filter_map(|(name, job)| {
            let conditions = job.get("rules").or_else(|| job.get("only"))?;
            (!mentions_merge_requests(conditions)).then_some(name)
        })
    }
}

fn mentions_merge_requests(conditions: &Value) -> bool {
    conditions.to_string().to_lowercase().contains("merge_request")
}
