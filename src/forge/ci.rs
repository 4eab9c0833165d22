//! Detection of the current CI job and its trigger from environment variables.

use anyhow::{Context, Result};
use ledger_schema::CommitId;
use review_engine::secrets::read_env_variable;
use serde_json::Value;

/// The event that started a CI job.
pub enum CiTrigger {
    /// `head` is `None` if the event omits the commit, as a comment event does.
    PullRequest { number: u64, head: Option<CommitId> },
    /// A merge queue's temporary commit, on the ref `head_ref`.
    MergeQueue { head: CommitId, head_ref: String },
}

pub fn is_github_actions() -> bool {
    read_env_variable("GITHUB_ACTIONS").is_some()
}

pub fn is_gitlab_ci() -> bool {
    read_env_variable("GITLAB_CI").is_some()
}

pub fn is_ci_job() -> bool {
    is_github_actions() || is_gitlab_ci()
}

/// Whether Dependabot started this job. GitHub withholds Actions secrets from it, even on a re-run.
pub fn is_dependabot_job() -> bool {
    is_github_actions()
        && read_env_variable("GITHUB_ACTOR").is_some_and(|actor| actor == "dependabot[bot]")
}

pub fn detect_trigger() -> Result<Option<CiTrigger>> {
    if let Some(number) = read_env_variable("CI_MERGE_REQUEST_IID") {
        // The source branch SHA is set only when `CI_COMMIT_SHA` is a temporary merge commit.
        let head = read_env_variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA")
            .or_else(|| read_env_variable("CI_COMMIT_SHA"));
        return Ok(Some(CiTrigger::PullRequest {
            number: number.parse()?,
            head: head.map(|sha| sha.parse()).transpose()?,
        }));
    }
    let Some(path) = read_env_variable("GITHUB_EVENT_PATH").filter(|_| is_github_actions()) else {
        return Ok(None);
    };
    let event: Value = serde_json::from_slice(
        &std::fs::read(&path)
            .with_context(|| format!("cannot read the GitHub event file {path}"))?,
    )?;
    let parse_commit = |sha: &Value| sha.as_str()?.parse().ok();
    let pull_request = &event["pull_request"];
    let merge_group = &event["merge_group"];
    let issue = &event["issue"];
    let number = pull_request["number"]
        .as_u64()
        .or(issue["number"].as_u64().filter(|_| !issue["pull_request"].is_null()));
    let merge_queue = parse_commit(&merge_group["head_sha"]).zip(merge_group["head_ref"].as_str());
    Ok(number
        .map(|number| CiTrigger::PullRequest {
            number,
            head: parse_commit(&pull_request["head"]["sha"]),
        })
        .or(merge_queue
            .map(|(head, head_ref)| CiTrigger::MergeQueue { head, head_ref: head_ref.into() })))
}

pub fn get_job_url() -> Option<String> {
    let github_run_url = || {
        Some(format!(
            "{}/{}/actions/runs/{}",
            read_env_variable("GITHUB_SERVER_URL")?,
            read_env_variable("GITHUB_REPOSITORY")?,
            read_env_variable("GITHUB_RUN_ID")?
        ))
    };
    read_env_variable("CI_JOB_URL").or_else(github_run_url)
}
