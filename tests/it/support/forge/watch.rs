//! The mock endpoints that `review watch` uses: lists, CI jobs, inline comments and merges.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    MockForge, MockPullRequest, State, build_github_user, build_gitlab_user, expect_string,
    merge_json,
};

pub const LOG: &str = "collected 3 items\n\u{1b}[31mZeroDivisionError\u{1b}[0m in total\n";

/// A completed CI job.
pub struct Job {
    pub commit: String,
    pub has_passed: bool,
}

impl MockForge {
    pub fn add_inline_comment(&self, author: &'static str, body: &str, line: u64) {
        let mut state = self.state();
        let id = state.create_comment(author, body);
        state.comments[id].line = Some(line);
    }

    /// Returns the replies that `review` has posted to comments.
    pub fn list_replies(&self) -> Vec<String> {
        let bodies =
            self.state().comments.iter().map(|comment| comment.body.clone()).collect::<Vec<_>>();
        bodies.into_iter().filter(|body| body.starts_with("<!-- review:answer")).collect()
    }
}

impl State {
    /// Runs git in `origin`, and returns its stdout, or `None` if it fails.
    fn run_git(&self, args: &str) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().env("GIT_CONFIG_NOSYSTEM", "1").current_dir(&self.origin);
        git.args(["-c", "user.name=Forge", "-c", "user.email=forge@example.invalid"]);
        let output = git.args(args.split(' ')).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }

    fn write_merged_tree(&self, pull_request: &MockPullRequest) -> Option<String> {
        self.run_git(&format!(
            "merge-tree --write-tree {} {}",
            pull_request.base, pull_request.head
        ))
    }

    pub(super) fn sync_tracked_branches(&mut self) {
        for (number, mut pull_request) in self.pulls.clone() {
            let branch =
                pull_request.branch.as_ref().filter(|_| pull_request.merged_onto.is_none());
            let Some(head) = branch.and_then(|branch| self.run_git(&format!("rev-parse {branch}")))
            else {
                continue;
            };
            if head != pull_request.head {
                for kind in ["pull", "merge-requests"] {
                    self.run_git(&format!("update-ref refs/{kind}/{number}/head {head}"));
                }
            }
            pull_request.head = head;
            pull_request.conflicts = self.write_merged_tree(&pull_request).is_none();
            self.pulls.insert(number, pull_request);
        }
    }

    pub(super) fn merge_pull_request(&mut self, number: &str, body: &Value) -> (u16, Value) {
        let number = number.parse().unwrap();
        let pull_request @ MockPullRequest { head, base, .. } = &self.pulls[&number].clone();
        assert!(pull_request.merged_onto.is_none(), "pull request {number} is already merged");
        if body["sha"] != *head {
            return (409, json!({ "message": "Head branch was modified" }));
        }
        let tree = self.write_merged_tree(pull_request).unwrap();
        let merge_commit =
            self.run_git(&format!("commit-tree {tree} -p {base} -p {head} -m Merge")).unwrap();
        self.pulls.get_mut(&number).unwrap().merged_onto =
            self.run_git(&format!("rev-parse {base}"));
        self.run_git(&format!("update-ref refs/heads/{base} {merge_commit}"));
        (200, json!({ "sha": merge_commit, "merged": true, "message": "Merged" }))
    }

    /// Returns a timestamp that advances by one second with each comment.
    fn format_updated_at(&self) -> String {
        format!("2099-01-01T00:00:{:02}Z", self.comments.len() % 60)
    }

    fn list_open_pull_requests(&self) -> impl Iterator<Item = (u64, &MockPullRequest)> {
        let open = self.pulls.iter().filter(|(_, pull_request)| pull_request.merged_onto.is_none());
        open.map(|(number, pull_request)| (*number, pull_request))
    }

    fn find_latest_job(&self, commit: &str) -> Option<&Job> {
        self.jobs.iter().rfind(|job| job.commit == commit)
    }

    pub(super) fn build_github_pull_request(
        &self,
        number: u64,
        pull_request: &MockPullRequest,
    ) -> Value {
        let reviewer = merge_json(&self.templates["simple-user"], build_github_user("author"));
        json!({
            "number": number, "title": "Average the prices", "body": "DESCRIPTION",
            "user": build_github_user(if pull_request.has_other_author { "writer" } else { "author" }),
            "requested_reviewers": Vec::from_iter(pull_request.has_other_author.then_some(reviewer)),
            "state": if pull_request.merged_onto.is_some() { "closed" } else { "open" },
            "updated_at": self.format_updated_at(),
            "head": { "sha": pull_request.head, "ref": pull_request.branch.as_deref().unwrap_or("feature"), "repo": { "id": 1 + u8::from(pull_request.is_fork) } },
            "base": { "sha": pull_request.merged_onto.clone().unwrap_or("0".repeat(40)), "ref": pull_request.base, "repo": { "id": 1 } },
        })
    }

    pub(super) fn build_gitlab_merge_request(
        &self,
        number: u64,
        pull_request: &MockPullRequest,
    ) -> Value {
        json!({
            "iid": number, "title": "Average the prices", "description": "DESCRIPTION", "sha": pull_request.head,
            "author": build_gitlab_user(if pull_request.has_other_author { "writer" } else { "author" }),
            "reviewers": Vec::from_iter(pull_request.has_other_author.then(|| build_gitlab_user("author"))),
            "state": if pull_request.merged_onto.is_some() { "merged" } else { "opened" },
            "updated_at": self.format_updated_at(), "merge_user": build_gitlab_user("admin"),
            "detailed_merge_status": if pull_request.conflicts { "conflict" } else { "mergeable" },
            "source_branch": pull_request.branch.as_deref().unwrap_or("feature"), "target_branch": pull_request.base,
            "source_project_id": 1 + u8::from(pull_request.is_fork), "target_project_id": 1,
            "diff_refs": { "base_sha": pull_request.merged_onto },
        })
    }

    fn build_inline_comment(&self, id: usize) -> Value {
        let mut fields = self.build_comment(id, "user", build_github_user);
        (fields["path"], fields["line"]) = ("price.py".into(), json!(self.comments[id].line));
        merge_json(&self.templates["pull-request-review-comment"], fields)
    }

    pub(super) fn handle_github_watch_request(
        &mut self,
        method: &str,
        path: &[&str],
        body: &Value,
    ) -> (u16, Value) {
        let fill_template = |kind: &str, fields| merge_json(&self.templates[kind], fields);
        let reply = match (method, path) {
            ("GET", ["pulls"]) => (self.list_open_pull_requests())
                .map(|(number, pull_request)| {
                    fill_template(
                        "pull-request-simple",
                        self.build_github_pull_request(number, pull_request),
                    )
                })
                .collect(),
            ("GET", ["pulls", _, "reviews"]) => json!([fill_template(
                "pull-request-review",
                json!({ "id": 1, "user": build_github_user("admin"), "body": "Ship it", "state": "APPROVED" })
            )]),
            ("GET", ["pulls", _, "comments"]) => (0..self.comments.len())
                .filter(|id| self.comments[*id].line.is_some())
                .map(|id| self.build_inline_comment(id))
                .collect(),
            ("POST", ["pulls", _, "comments", parent_id, "replies"]) => {
                let id = self.create_comment("robot", &expect_string(&body["body"]));
                self.comments[id].line = self.comments[parent_id.parse::<usize>().unwrap()].line;
                return (201, self.build_inline_comment(id));
            }
            ("GET", ["commits", commit, "check-runs"]) => {
                let build_check_run = |job: &Job| {
                    let conclusion = if job.has_passed { "success" } else { "failure" };
                    fill_template(
                        "check-run",
                        json!({ "id": 7, "name": "tests", "status": "completed", "conclusion": conclusion, "output": {} }),
                    )
                };
                let runs: Vec<_> =
                    self.find_latest_job(commit).into_iter().map(build_check_run).collect();
                json!({ "total_count": runs.len(), "check_runs": runs })
            }
            ("GET", ["commits", _, "status"]) => {
                fill_template("combined-commit-status", json!({ "statuses": [] }))
            }
            ("GET", ["actions", "jobs", "7", "logs"]) => return (302, Value::Null),
            ("PUT", ["pulls", number, "merge"]) => return self.merge_pull_request(number, body),
            other => panic!("{other:?}"),
        };
        (200, reply)
    }

    pub(super) fn handle_gitlab_watch_request(&self, method: &str, path: &[&str]) -> Value {
        match (method, path) {
            ("GET", ["merge_requests"]) => {
                self.list_open_pull_requests().map(|(number, pull_request)| self.build_gitlab_merge_request(number, pull_request)).collect()
            }
            ("GET", ["repository", "commits", commit, "statuses"]) => self.find_latest_job(commit).into_iter()
                .map(|job| json!({ "id": 7, "name": "tests", "status": if job.has_passed { "success" } else { "failed" } }))
                .collect(),
            ("GET", ["jobs", "7", "trace"]) => LOG.into(),
            other => panic!("{other:?}"),
        }
    }
}
