//! The GitHub client. It uses REST, and GraphQL for the thread operations that REST lacks.

pub mod models;

use std::cell::OnceCell;

use anyhow::{Context, Result, bail};
use ledger_schema::{CommentKind, CommitId};
use reqwest::Method;
use review_core::slash_commands::Access;
use serde_json::{Value, json};

use self::models::{CheckRuns, CombinedStatus, CommentPayload, PullRequestPayload, User};
use super::client::{Client, get_rejection_status};
use super::endpoint::ForgeEndpoint;
use super::{
    Account, CiJob, CommentScope, CommitState, Forge, NewInlineComment, PullRequest, ReviewComment,
    STATUS_NAME, Thread, ci,
};

const LIST_THREADS_QUERY: &str =
    "query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved comments(first: 1) { nodes { body viewerDidAuthor } } }
    }
  } }
}";
const RESOLVE_THREAD_MUTATION: &str =
    "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { id } } }";

/// The status that this tool sets, and the job of the workflow that `review init` writes.
const OWN_JOB_NAMES: [&str; 2] = [STATUS_NAME, "certify"];

pub struct GitHub {
    client: Client,
    endpoint: ForgeEndpoint,
    /// Holds `None` for an app token, which is not allowed to request `/user`.
    authenticated_account: OnceCell<Option<Account>>,
}

impl GitHub {
    pub fn new(endpoint: ForgeEndpoint) -> Result<Self> {
        let token = endpoint.token.iter().map(|token| ("authorization", format!("Bearer {token}")));
        let default_headers = [
            ("accept", "application/vnd.github+json".into()),
            ("x-github-api-version", "2022-11-28".into()),
        ];
        let base = format!("{}/repos/{}/", endpoint.api_url, endpoint.project).parse()?;
        let client =
            Client::new(base, &token.chain(default_headers).collect::<Vec<_>>(), &endpoint)?;
        Ok(Self { client, endpoint, authenticated_account: OnceCell::new() })
    }

    fn get_authenticated_account(&self) -> Result<Option<&Account>> {
        if let Some(account) = self.authenticated_account.get() {
            return Ok(account.as_ref());
        }
        let account = match self.client.get::<User>(&format!("{}/user", self.endpoint.api_url)) {
            Err(error) if get_rejection_status(&error) == Some(403) => None,
            user => Some(user?.into()),
        };
        Ok(self.authenticated_account.get_or_init(|| account).as_ref())
    }

    fn send_graphql(&self, query: &str, variables: &Value) -> Result<Value> {
        let url = format!("{}/graphql", self.endpoint.api_url.trim_end_matches("/v3"));
        let mut response: Value = self.client.send_idempotent(
            &Method::POST,
            &url,
            &json!({ "query": query, "variables": variables }),
        )?;
        match response["errors"][0]["message"].as_str() {
            Some(reason) => bail!("GitHub rejected a GraphQL query: {reason}"),
            None => Ok(response["data"].take()),
        }
    }
}

impl Forge for GitHub {
    fn get_pull_request(&self, number: u64) -> Result<PullRequest> {
        self.client.get::<PullRequestPayload>(&format!("pulls/{number}")).map(Into::into)
    }

    fn get_access_level(&self, account: &Account) -> Result<Access> {
        match self.client.get::<Value>(&format!("collaborators/{}/permission", account.name)) {
            Err(error) if get_rejection_status(&error) == Some(404) => Ok(Access::Read),
            response => Ok(match response?["permission"].as_str() {
                Some("admin") => Access::Admin,
                Some("write") => Access::Write,
                _ => Access::Read,
            }),
        }
    }

    fn is_authenticated_account(&self, account: &Account) -> Result<bool> {
        Ok(self
            .get_authenticated_account()?
            .map_or(account.is_bot, |authenticated| authenticated.id == account.id))
    }

    fn set_status(&self, commit: &CommitId, state: CommitState, description: &str) -> Result<()> {
        let state_name = match state {
            CommitState::Pending => "pending",
            CommitState::Success => "success",
            CommitState::Failure => "failure",
            CommitState::Error => "error",
        };
        let status = json!({
            "state": state_name,
            "context": STATUS_NAME,
            "description": description,
            "target_url": ci::get_job_url(),
        });
        self.client
            .send_idempotent::<Value>(&Method::POST, &format!("statuses/{commit}"), &status)
            .map(drop)
    }

    fn add_comment(&self, pull_request: &PullRequest, body: &str) -> Result<()> {
        self.client.post_once(
            &format!("issues/{}/comments", pull_request.number),
            &json!({ "body": body }),
        )
    }

    fn edit_comment(&self, _: &PullRequest, id: u64, body: &str) -> Result<()> {
        self.client
            .send_idempotent::<Value>(
                &Method::PATCH,
                &format!("issues/comments/{id}"),
                &json!({ "body": body }),
            )
            .map(drop)
    }

    fn list_threads(&self, pull_request: &PullRequest) -> Result<Vec<Thread>> {
        let project = &self.endpoint.project;
        let (owner, name) = project
            .split_once('/')
            .with_context(|| format!("repository `{project}` is not of the form OWNER/NAME"))?;
        let mut threads = Vec::new();
        let mut cursor = Value::Null;
        loop {
            let variables = json!({
                "owner": owner,
                "name": name,
                "number": pull_request.number,
                "after": cursor,
            });
            let data = self.send_graphql(LIST_THREADS_QUERY, &variables)?;
            let page = &data["repository"]["pullRequest"]["reviewThreads"];
            threads.extend(page["nodes"].as_array().into_iter().flatten().filter_map(|node| {
                let first_comment = Some(&node["comments"]["nodes"][0])
                    .filter(|first_comment| first_comment["viewerDidAuthor"] == true)?;
                Some(Thread {
                    id: node["id"].as_str()?.into(),
                    body: first_comment["body"].as_str()?.into(),
                    is_resolved: node["isResolved"] == true,
                })
            }));
            if page["pageInfo"]["hasNextPage"] != true || page["pageInfo"]["endCursor"] == cursor {
                return Ok(threads);
            }
            cursor = page["pageInfo"]["endCursor"].clone();
        }
    }

    fn add_threads(
        &self,
        pull_request: &PullRequest,
        introduction: &str,
        comments: &[NewInlineComment],
    ) -> Result<()> {
        let payloads = comments.iter().map(|NewInlineComment { path, line, body }| {
            json!({ "path": path, "line": line, "side": "RIGHT", "body": body })
        });
        let review = json!({
            "commit_id": pull_request.head,
            "event": "COMMENT",
            "body": introduction,
            "comments": payloads.collect::<Value>(),
        });
        self.client.post_once(&format!("pulls/{}/reviews", pull_request.number), &review)
    }

    fn resolve_thread(&self, _: &PullRequest, thread: &Thread) -> Result<()> {
        self.send_graphql(RESOLVE_THREAD_MUTATION, &json!({ "id": thread.id })).map(drop)
    }

    fn get_username(&self) -> Result<Option<String>> {
        Ok(self.get_authenticated_account()?.map(|account| account.name.clone()))
    }

    fn list_open_pull_requests(&self) -> Result<Vec<PullRequest>> {
        let pull_requests: Vec<PullRequestPayload> =
            self.client.get_all_items("pulls?state=open&sort=created&direction=asc")?;
        Ok(pull_requests.into_iter().map(Into::into).collect())
    }

    fn list_comments(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
    ) -> Result<Vec<ReviewComment>> {
        let number = pull_request.number;
        let mut comments = Vec::new();
        for (kind, path) in [
            (CommentKind::Plain, format!("issues/{number}/comments")),
            (CommentKind::Review, format!("pulls/{number}/reviews")),
            (CommentKind::Inline, format!("pulls/{number}/comments")),
        ] {
            if scope == CommentScope::All || kind == CommentKind::Plain {
                let payloads: Vec<CommentPayload> = self.client.get_all_items(&path)?;
                comments.extend(payloads.into_iter().map(|payload| payload.into_comment(kind)));
            }
        }
        Ok(comments)
    }

    fn reply_to_comment(
        &self,
        pull_request: &PullRequest,
        parent: &ReviewComment,
        body: &str,
    ) -> Result<()> {
        let Some(thread) = &parent.thread_id else { return self.add_comment(pull_request, body) };
        let path = format!("pulls/{}/comments/{thread}/replies", pull_request.number);
        self.client.post_once(&path, &json!({ "body": body }))
    }

    fn list_ci_jobs(&self, commit: &CommitId) -> Result<Vec<CiJob>> {
        let runs: Vec<CheckRuns> =
            self.client.get_all_pages(&format!("commits/{commit}/check-runs"))?;
        let statuses: Vec<CombinedStatus> =
            self.client.get_all_pages(&format!("commits/{commit}/status"))?;
        let runs = runs.into_iter().flat_map(|page| page.check_runs).map(CiJob::from);
        let statuses = statuses.into_iter().flat_map(|page| page.statuses).map(CiJob::from);
        Ok(runs.chain(statuses).filter(|job| !OWN_JOB_NAMES.contains(&&*job.name)).collect())
    }

    fn get_job_log(&self, job: &CiJob) -> String {
        job.fetch_log(&self.client)
    }

    fn merge_pull_request(&self, number: u64, head: &CommitId, squash: bool) -> Result<()> {
        let merge = json!({ "sha": head, "merge_method": if squash { "squash" } else { "merge" } });
        self.client.send_once(Method::PUT, &format!("pulls/{number}/merge"), &merge)
    }

    fn take_charged_requests(&self) -> u32 {
        self.client.charged_request_count.take()
    }
}
