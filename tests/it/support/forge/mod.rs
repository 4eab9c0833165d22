//! A stateful loopback mock of the GitHub and GitLab APIs, with one repository.
//!
//! Responses contain only the fields that `review` reads. If `GITHUB_SKELETONS` is set, they are
//! merged into templates that have every field that GitHub's API description requires.

mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use ledger_schema::Digest;
use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

pub use self::watch::Job;

/// Each account's login, GitHub permission and GitLab access level. An account's id is its index,
/// and the token belongs to the first account.
const ACCOUNTS: [(&str, &str, u64); 7] = [
    ("robot", "write", 30),
    ("author", "read", 10),
    ("visitor", "none", 10),
    ("writer", "write", 30),
    ("admin", "admin", 40),
    ("linter[bot]", "none", 10),
    ("other[bot]", "none", 10),
];
const PAGE_SIZE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
}

#[derive(Clone, Default)]
pub struct MockPullRequest {
    pub head: String,
    pub base: String,
    pub is_fork: bool,
    /// The base branch's commit before the merge, or `None` if not merged.
    pub merged_onto: Option<String>,
    /// The remote branch that `head` tracks, if any.
    pub branch: Option<String>,
    pub conflicts: bool,
    /// If true, `writer` is the author and `author` a requested reviewer. Otherwise `author` is the author.
    pub has_other_author: bool,
}

pub struct Comment {
    pub author: &'static str,
    pub body: String,
    pub created_at: String,
    pub is_edited: bool,
    /// The line of `price.py`, for an inline comment.
    pub line: Option<u64>,
}

pub struct Thread {
    pub body: String,
    pub line: u64,
    pub is_resolved: bool,
}

/// A fault that replaces the response to one request.
pub enum InjectedFault {
    Status(u16, &'static [(&'static str, &'static str)]),
    /// The request is processed, but no response is sent.
    NoResponse,
}

#[derive(Default)]
pub struct State {
    pub pulls: BTreeMap<u64, MockPullRequest>,
    /// The head that pull request 1 moves to after its next read.
    pub next_head: Option<String>,
    pub comments: Vec<Comment>,
    pub threads: Vec<Thread>,
    /// The commit, state and description of each commit status.
    pub statuses: Vec<[String; 3]>,
    /// A queue of method, path substring and fault. The first entry applies to the next matching request.
    pub faults: VecDeque<(&'static str, &'static str, InjectedFault)>,
    /// Each request with its reply.
    pub log: Vec<Value>,
    pub jobs: Vec<Job>,
    /// Whether a pipeline has the job `review`. GitLab then refuses a commit status of that name.
    pub has_review_job: bool,
    /// The bare repository that backs the forge.
    pub origin: PathBuf,
    templates: Value,
}

pub struct MockForge {
    pub url: String,
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

impl MockForge {
    pub fn start() -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let templates = std::env::var("GITHUB_SKELETONS")
            .map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap());
        let state = Arc::new(Mutex::new(State {
            templates: templates.unwrap_or_default(),
            ..State::default()
        }));
        let forge = Self {
            url: format!("http://{}", server.server_addr()),
            server: server.clone(),
            state: state.clone(),
        };
        let base_url = forge.url.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut request in server.incoming_requests() {
                let (method, url) = (request.method().to_string(), request.url().to_owned());
                let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
                let (path, query) = url.split_once('?').unwrap_or((&url, ""));
                let mut state = state.lock().unwrap();
                let fault = state.faults.pop_front_if(|(fault_method, substring, _)| {
                    *fault_method == method && path.contains(*substring)
                });
                let mut headers =
                    vec![Header::from_bytes("content-type", "application/json").unwrap()];
                let (status, reply) = if let Some((
                    ..,
                    InjectedFault::Status(status, fault_headers),
                )) = fault
                {
                    headers.extend(
                        fault_headers
                            .iter()
                            .map(|(name, value)| Header::from_bytes(*name, *value).unwrap()),
                    );
                    (status, json!({ "message": "Not now" }))
                } else {
                    state.sync_tracked_branches();
                    let (mut status, mut reply) = state.handle_request(&method, path, &body);
                    if let Some(items) = reply.as_array_mut() {
                        let page = query
                            .split('&')
                            .find_map(|pair| pair.strip_prefix("page="))
                            .map_or(1, |page| page.parse().unwrap());
                        let next = format!("<{base_url}{path}?page={}>; rel=\"next\"", page + 1);
                        headers.extend(
                            (items.len() > page * PAGE_SIZE)
                                .then(|| Header::from_bytes("link", next).unwrap()),
                        );
                        *items = items
                            .iter()
                            .skip((page - 1) * PAGE_SIZE)
                            .take(PAGE_SIZE)
                            .cloned()
                            .collect();
                    }
                    let request_headers: Vec<_> =
                        request.headers().iter().map(ToString::to_string).collect();
                    let etag = format!("\"{}\"", Digest::from_value(&reply).short());
                    if status == 302 {
                        headers.push(
                            Header::from_bytes("location", format!("{base_url}/blob")).unwrap(),
                        );
                    } else if method == "GET" && status == 200 {
                        if request_headers.iter().any(|header| header.ends_with(&etag)) {
                            status = 304;
                        }
                        headers.push(Header::from_bytes("etag", etag).unwrap());
                    }
                    state.log.push(json!({ "method": method, "path": path, "query": query, "headers": request_headers, "body": body, "status": status, "reply": reply }));
                    (status, reply)
                };
                if matches!(fault, Some((.., InjectedFault::NoResponse))) {
                    unanswered.push(request);
                    continue;
                }
                let text = reply.as_str().map_or_else(|| reply.to_string(), str::to_owned);
                request
                    .respond(Response::new(
                        status.into(),
                        headers,
                        text.as_bytes(),
                        Some(text.len()),
                        None,
                    ))
                    .ok();
            }
        });
        forge
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn add_comment(&self, author: &'static str, body: &str) {
        self.state().create_comment(author, body);
    }

    /// The state and description of the last status.
    pub fn status(&self) -> String {
        self.state()
            .statuses
            .last()
            .map_or_default(|[_, state, description]| format!("{state} {description}"))
    }

    /// Returns the comment by the token's account. Panics unless there is exactly one.
    pub fn summary(&self) -> String {
        let bodies: Vec<_> = self
            .state()
            .comments
            .iter()
            .filter(|comment| comment.author == "robot")
            .map(|comment| comment.body.clone())
            .collect();
        <[String; 1]>::try_from(bodies).unwrap().concat()
    }
}

impl Drop for MockForge {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn expect_string(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn find_account_id(name: &str) -> usize {
    ACCOUNTS.iter().position(|(login, ..)| *login == name).unwrap()
}

fn build_github_user(name: &str) -> Value {
    let is_bot = name == "robot" || name.ends_with("[bot]");
    json!({ "login": name, "id": find_account_id(name), "type": if is_bot { "Bot" } else { "User" } })
}

fn build_gitlab_user(name: &str) -> Value {
    json!({ "username": name, "id": find_account_id(name) })
}

fn merge_json(template: &Value, overrides: Value) -> Value {
    let (Value::Object(mut merged), Value::Object(fields)) = (template.clone(), &overrides) else {
        return overrides;
    };
    merged.extend(
        fields.iter().map(|(key, value)| (key.clone(), merge_json(&template[key], value.clone()))),
    );
    merged.into()
}

impl State {
    fn create_comment(&mut self, author: &'static str, body: &str) -> usize {
        self.comments.push(Comment {
            author,
            body: body.into(),
            created_at: jiff::Timestamp::now().to_string(),
            is_edited: false,
            line: None,
        });
        self.comments.len() - 1
    }

    fn edit_comment(&mut self, id: &str, body: &Value) -> usize {
        let id = id.parse().unwrap();
        let comment: &mut Comment = &mut self.comments[id];
        (comment.body, comment.is_edited) = (expect_string(&body["body"]), true);
        id
    }

    fn read_pull_request(&mut self, number: &str) -> MockPullRequest {
        let pull_request = self.pulls.get_mut(&number.parse().unwrap()).unwrap();
        let snapshot = pull_request.clone();
        pull_request.head = self.next_head.take().unwrap_or(snapshot.head.clone());
        snapshot
    }

    /// Returns comment `id` as JSON, with its author under `author_key`.
    fn build_comment(&self, id: usize, author_key: &str, build_user: fn(&str) -> Value) -> Value {
        let Comment { author, body, created_at, is_edited, .. } = &self.comments[id];
        let updated_at = if *is_edited { "2099-01-01T00:00:00Z" } else { created_at };
        json!({ "id": id, author_key: build_user(author), "body": body, "created_at": created_at, "updated_at": updated_at })
    }

    fn handle_request(&mut self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let parts: Vec<_> = path.split('/').skip(1).collect();
        if let [.., "statuses", commit] = parts[..] {
            if self.has_review_job && body["name"] == "review" {
                return (400, json!({ "message": { "name": ["has already been taken"] } }));
            }
            assert!(expect_string(&body["description"]).chars().count() <= 140);
            self.statuses.push([
                commit.into(),
                expect_string(&body["state"]).replace("failed", "failure"),
                expect_string(&body["description"]),
            ]);
        }
        match parts[..] {
            ["repos", "team", "app", ref rest @ ..] => {
                self.handle_github_request(method, rest, body)
            }
            ["blob"] => (200, watch::LOG.into()),
            ["user"] => (403, json!({ "message": "Resource not accessible by integration" })),
            ["graphql"] => (200, json!({ "data": self.handle_graphql_request(body) })),
            ["v4", "projects", "team%2Fapp", "merge_requests", number, "merge"] => {
                self.merge_pull_request(number, body)
            }
            ["v4", "projects", "team%2Fapp", ref rest @ ..] => {
                (200, self.handle_gitlab_request(method, rest, body))
            }
            ["v4", "user"] => (200, json!({ "id": 0, "username": "robot" })),
            _ => (404, json!({ "message": "Not Found" })),
        }
    }

    fn handle_github_request(&mut self, method: &str, path: &[&str], body: &Value) -> (u16, Value) {
        let build_user = build_github_user;
        let (status, kind, fields) = match (method, path) {
            ("GET", ["pulls", number]) => {
                let pull_request = self.read_pull_request(number);
                let mut fields =
                    self.build_github_pull_request(number.parse().unwrap(), &pull_request);
                fields["merged"] = pull_request.merged_onto.is_some().into();
                fields["merged_by"] =
                    json!(pull_request.merged_onto.as_ref().map(|_| build_user("admin")));
                fields["mergeable"] = (!pull_request.conflicts).into();
                fields["mergeable_state"] =
                    if pull_request.conflicts { "dirty" } else { "clean" }.into();
                (200, "pull-request", fields)
            }
            ("GET", ["issues", _, "comments"]) => {
                let comment = |id| {
                    merge_json(
                        &self.templates["issue-comment"],
                        self.build_comment(id, "user", build_user),
                    )
                };
                return (
                    200,
                    (0..self.comments.len())
                        .filter(|id| self.comments[*id].line.is_none())
                        .map(comment)
                        .collect(),
                );
            }
            ("POST", ["issues", _, "comments"]) => {
                let id = self.create_comment("robot", &expect_string(&body["body"]));
                (201, "issue-comment", self.build_comment(id, "user", build_user))
            }
            ("PATCH", ["issues", "comments", id]) => {
                let id = self.edit_comment(id, body);
                (200, "issue-comment", self.build_comment(id, "user", build_user))
            }
            ("GET", ["collaborators", name, "permission"]) => (
                200,
                "repository-collaborator-permission",
                json!({ "permission": ACCOUNTS[find_account_id(name)].1 }),
            ),
            ("POST", ["statuses", _]) => (201, "status", json!({ "state": body["state"] })),
            ("POST", ["pulls", _, "reviews"]) => {
                let thread = |comment: &Value| Thread {
                    body: expect_string(&comment["body"]),
                    line: comment["line"].as_u64().unwrap(),
                    is_resolved: false,
                };
                self.threads.extend(body["comments"].as_array().unwrap().iter().map(thread));
                (200, "pull-request-review", json!({ "state": "COMMENTED" }))
            }
            _ => return self.handle_github_watch_request(method, path, body),
        };
        (status, merge_json(&self.templates[kind], fields))
    }

    /// Resolves a review thread, or lists the threads with one per page.
    fn handle_graphql_request(&mut self, body: &Value) -> Value {
        let number = |name: &str| {
            body["variables"][name].as_str().map(|number| number.parse::<usize>().unwrap())
        };
        if let Some(id) = number("id") {
            self.threads[id].is_resolved = true;
            return json!({ "resolveReviewThread": { "thread": { "id": id.to_string() } } });
        }
        let id = number("after").map_or(0, |after| after + 1);
        let node = |thread: &Thread| json!({ "id": id.to_string(), "isResolved": thread.is_resolved, "comments": { "nodes": [{ "body": thread.body, "viewerDidAuthor": true }] } });
        let page =
            json!({ "hasNextPage": id + 1 < self.threads.len(), "endCursor": id.to_string() });
        json!({ "repository": { "pullRequest": { "reviewThreads": { "pageInfo": page, "nodes": Vec::from_iter(self.threads.get(id).map(node)) } } } })
    }

    fn handle_gitlab_request(&mut self, method: &str, path: &[&str], body: &Value) -> Value {
        let build_user = build_gitlab_user;
        let build_note = |fields: Value| {
            merge_json(
                &json!({ "id": 0, "system": false, "created_at": "2001-01-01T00:00:00Z", "updated_at": "2001-01-01T00:00:00Z" }),
                fields,
            )
        };
        match (method, path) {
            ("GET", ["merge_requests", number]) => {
                let pull_request = self.read_pull_request(number);
                self.build_gitlab_merge_request(number.parse().unwrap(), &pull_request)
            }
            ("GET", [.., "notes"]) => (0..self.comments.len()).map(|id| build_note(self.build_comment(id, "author", build_user))).collect(),
            ("POST", [.., "notes"]) => json!({ "id": self.create_comment("robot", &expect_string(&body["body"])) }),
            ("PUT", [.., "notes", id]) => json!({ "id": self.edit_comment(id, body) }),
            ("GET", ["members", "all", id]) => json!({ "access_level": ACCOUNTS[id.parse::<usize>().unwrap()].2 }),
            ("POST", ["statuses", _]) => json!({}),
            ("GET", [.., "discussions"]) => (self.threads.iter().enumerate())
                .map(|(id, thread)| json!({ "id": id.to_string(), "notes": [build_note(json!({ "author": build_user("robot"), "body": thread.body, "resolved": thread.is_resolved }))] }))
                .chain(self.comments.iter().enumerate().map(|(id, comment)| {
                    let mut fields = build_note(self.build_comment(id, "author", build_user));
                    fields["position"] = json!(comment.line.map(|line| json!({ "new_path": "price.py", "new_line": line })));
                    json!({ "id": format!("note-{id}"), "notes": [fields] })
                }))
                .collect(),
            ("POST", [.., "discussions"]) => {
                self.threads.push(Thread { body: expect_string(&body["body"]), line: body["position"]["new_line"].as_u64().unwrap(), is_resolved: false });
                json!({})
            }
            ("PUT", [.., "discussions", id]) => {
                self.threads[id.parse::<usize>().unwrap()].is_resolved = true;
                json!({})
            }
            _ => self.handle_gitlab_watch_request(method, path),
        }
    }
}
