//! The GitLab client. GitLab calls a pull request a merge request, and a comment a note.

pub mod models;

use std::cell::OnceCell;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::CommitId;
use reqwest::Method;
use review_core::slash_commands::Access;
use review_engine::secrets;
use serde_json::{Value, json};

use self::models::{CommitStatus, Discussion, MergeRequest, Note, User};
use super::client::{Client, get_rejection_status};
use super::endpoint::ForgeEndpoint;
use super::{
    Account, CiJob, CommentScope, CommitState, Forge, NewInlineComment, PullRequest, ReviewComment,
    STATUS_NAME, Thread, ci,
};

const DEVELOPER_ACCESS_LEVEL: u64 = 30;
const MAINTAINER_ACCESS_LEVEL: u64 = 40;
/// The jobs that `review init --ci gitlab` adds to a pipeline.
const OWN_JOB_NAMES: [&str; 2] = [STATUS_NAME, "review-build"];

pub struct GitLab {
    client: Client,
    api_url: String,
    authenticated_account: OnceCell<Account>,
}

impl GitLab {
    pub fn new(endpoint: ForgeEndpoint) -> Result<Self> {
        let ForgeEndpoint { api_url, project, token, .. } = &endpoint;
        // A CI job token can read a merge request, but has no write access.
        let job_token = || Some(("job-token", secrets::read_env_variable("CI_JOB_TOKEN")?));
        let token = token.clone().map(|token| ("private-token", token)).or_else(job_token);
        let base = format!("{api_url}/projects/{}/", project.replace('/', "%2F")).parse()?;
        Ok(Self {
            client: Client::new(base, token.as_slice(), &endpoint)?,
            api_url: endpoint.api_url,
            authenticated_account: OnceCell::new(),
        })
    }

    fn get_authenticated_account(&self) -> Result<&Account> {
        if let Some(account) = self.authenticated_account.get() {
            return Ok(account);
        }
        let user: User = self.client.get(&format!("{}/user", self.api_url))?;
        Ok(self.authenticated_account.get_or_init(|| (&user).into()))
    }
}

fn build_merge_request_path(pull_request: &PullRequest, suffix: &str) -> String {
    format!("merge_requests/{}/{suffix}", pull_request.number)
}

impl Forge for GitLab {
    fn get_pull_request(&self, number: u64) -> Result<PullRequest> {
        self.client.get::<MergeRequest>(&format!("merge_requests/{number}"))?.try_into()
    }

    fn get_access_level(&self, account: &Account) -> Result<Access> {
        match self.client.get::<Value>(&format!("members/all/{}", account.id)) {
            Err(error) if get_rejection_status(&error) == Some(404) => Ok(Access::Read),
            member => Ok(match member?["access_level"].as_u64() {
                Some(MAINTAINER_ACCESS_LEVEL..) => Access::Admin,
                Some(DEVELOPER_ACCESS_LEVEL..) => Access::Write,
                _ => Access::Read,
            }),
        }
    }

    fn is_authenticated_account(&self, account: &Account) -> Result<bool> {
        Ok(self.get_authenticated_account()?.id == account.id)
    }

    fn set_status(&self, commit: &CommitId, state: CommitState, description: &str) -> Result<()> {
        // The job is the gate. A status could start an external pipeline, which would replace the
        // job's as the merge request's head pipeline.
        if ci::is_gitlab_ci() {
            return Ok(());
        }
        let state_name = match state {
            CommitState::Pending => "running",
            CommitState::Success => "success",
            CommitState::Failure | CommitState::Error => "failed",
        };
        let mut status =
            json!({ "state": state_name, "name": STATUS_NAME, "description": description });
        if let Some(url) = ci::get_job_url() {
            status["target_url"] = url.into();
        }
        match self.client.send_idempotent::<Value>(
            &Method::POST,
            &format!("statuses/{commit}"),
            &status,
        ) {
            // GitLab refuses to set `running` twice, as after a cancelled run. It also refuses a
            // status with the name of a job in the commit's pipeline, and that job is then the gate.
            Err(error)
                if get_rejection_status(&error) == Some(400)
                    && (state == CommitState::Pending
                        || error.to_string().contains("has already been taken")) =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }

    fn add_comment(&self, pull_request: &PullRequest, body: &str) -> Result<()> {
        self.client
            .post_once(&build_merge_request_path(pull_request, "notes"), &json!({ "body": body }))
    }

    fn edit_comment(&self, pull_request: &PullRequest, id: u64, body: &str) -> Result<()> {
        self.client
            .send_idempotent::<Value>(
                &Method::PUT,
                &build_merge_request_path(pull_request, &format!("notes/{id}")),
                &json!({ "body": body }),
            )
            .map(drop)
    }

    fn list_threads(&self, pull_request: &PullRequest) -> Result<Vec<Thread>> {
        let mut threads = Vec::new();
        for Discussion { id, notes } in
            self.client.get_all_items(&build_merge_request_path(pull_request, "discussions"))?
        {
            if let Some(Note { author, body, resolved: Some(is_resolved), .. }) =
                notes.into_iter().next()
                && self.is_authenticated_account(&(&author).into())?
            {
                threads.push(Thread { id, body, is_resolved });
            }
        }
        Ok(threads)
    }

    fn add_threads(
        &self,
        pull_request: &PullRequest,
        _: &str,
        comments: &[NewInlineComment],
    ) -> Result<()> {
        let refs = &pull_request.diff_refs;
        comments.iter().try_for_each(|NewInlineComment { path, line, body }| {
            let position = json!({
                "position_type": "text",
                "old_path": path,
                "new_path": path,
                "new_line": line,
                "base_sha": refs["base_sha"],
                "start_sha": refs["start_sha"],
                "head_sha": pull_request.head,
            });
            let discussion = json!({ "body": body, "position": position });
            self.client
                .post_once(&build_merge_request_path(pull_request, "discussions"), &discussion)
        })
    }

    fn resolve_thread(&self, pull_request: &PullRequest, thread: &Thread) -> Result<()> {
        let path = build_merge_request_path(pull_request, &format!("discussions/{}", thread.id));
        self.client
            .send_idempotent::<Value>(&Method::PUT, &path, &json!({ "resolved": true }))
            .map(drop)
    }

    fn get_username(&self) -> Result<Option<String>> {
        Ok(Some(self.get_authenticated_account()?.name.clone()))
    }

    fn list_open_pull_requests(&self) -> Result<Vec<PullRequest>> {
        let path = "merge_requests?state=opened&order_by=created_at&sort=asc";
        let requests = self.client.get_all_items::<MergeRequest>(path)?.into_iter();
        requests.filter(|request| request.sha.is_some()).map(TryInto::try_into).collect()
    }

    fn list_comments(
        &self,
        pull_request: &PullRequest,
        _: CommentScope,
    ) -> Result<Vec<ReviewComment>> {
        let discussions: Vec<Discussion> =
            self.client.get_all_items(&build_merge_request_path(pull_request, "discussions"))?;
        Ok(discussions
            .into_iter()
            .flat_map(Discussion::into_comments)
            .sorted_by_key(|comment| comment.id.number)
            .collect())
    }

    fn reply_to_comment(
        &self,
        pull_request: &PullRequest,
        parent: &ReviewComment,
        body: &str,
    ) -> Result<()> {
        let Some(thread) = &parent.thread_id else { return self.add_comment(pull_request, body) };
        let path = build_merge_request_path(pull_request, &format!("discussions/{thread}/notes"));
        self.client.post_once(&path, &json!({ "body": body }))
    }

    fn list_ci_jobs(&self, commit: &CommitId) -> Result<Vec<CiJob>> {
        let statuses: Vec<CommitStatus> =
            self.client.get_all_items(&format!("repository/commits/{commit}/statuses"))?;
        Ok(statuses
            .into_iter()
            .map(CiJob::from)
            .filter(|job| !OWN_JOB_NAMES.contains(&job.name.as_str()))
            .collect())
    }

    fn get_job_log(&self, job: &CiJob) -> String {
        job.fetch_log(&self.client)
    }

    fn merge_pull_request(&self, number: u64, head: &CommitId, squash: bool) -> Result<()> {
        // Deleting the branch needs a separate approval, regardless of the project's default.
        let merge = json!({ "sha": head, "squash": squash, "should_remove_source_branch": false });
        self.client.send_once(Method::PUT, &format!("merge_requests/{number}/merge"), &merge)
    }

    fn take_charged_requests(&self) -> u32 {
        self.client.charged_request_count.take()
    }
}
