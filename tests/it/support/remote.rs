//! Fixtures with a git remote, clones of it, signing keys and a pull request.

use std::cell::Cell;
use std::process::Stdio;

use serde_json::{Value, json};

use super::forge::{ForgeKind, MockForge, MockPullRequest};
use super::{CommandOutput, TestEnv};

impl TestEnv {
    /// `feature` and its base on a remote. The base trusts the key `ci`, and not `stranger`.
    pub fn with_remote(config: &str) -> Self {
        let env = Self::with_change();
        env.install_program("ssh-keygen");
        for key in ["ci", "stranger"] {
            assert!(
                env.command("ssh-keygen", &format!("-q -t ed25519 -N '' -f ../{key}"))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        env.git("switch -q main");
        env.write("review.toml", config);
        env.commit("signers", format!("ci {}", env.read("../ci.pub")));
        env.git("rebase -q main feature");
        env.git("init -q --bare -b main ../origin.git");
        env.git("remote add origin ../origin.git");
        env.git("push -q origin main feature");
        env
    }

    /// A new clone at `../NAME`, with `flags` for `git clone`.
    pub fn clone_as(&self, name: &str, flags: &str) {
        self.git(&format!("clone -q {flags} file://{}/origin.git ../{name}", self.root.display()));
    }

    /// Applies `edit` to the JSON and YAML files in the remote ref that matches `glob`, as any
    /// user with push access could.
    pub fn edit_remote_ref(&self, glob: &str, edit: impl Fn(&str) -> String) {
        let name = self.git(&format!("-C ../origin.git for-each-ref --format=%(refname) {glob}"));
        self.git(&format!("-C ../origin.git worktree add -q --detach ../tampered {name}"));
        for file in self.git("-C ../tampered ls-files *.json *.yaml").lines() {
            let path = format!("../tampered/{file}");
            self.write(&path, edit(&self.read(&path)));
        }
        self.git("-C ../tampered commit -q -a -m Tamper");
        self.git(&format!("-C ../tampered update-ref {name} HEAD"));
        self.git("-C ../origin.git worktree remove ../tampered");
    }
}

pub const TOKEN: &str = "a-token-for-the-forge";

/// Pull request 1, from `feature` into `main`, on a mock forge with CI runners.
pub struct ForgeFixture {
    pub env: TestEnv,
    pub forge: MockForge,
    pub forge_kind: ForgeKind,
    runner_count: Cell<usize>,
}

impl ForgeFixture {
    pub fn new(forge_kind: ForgeKind, config: &str) -> Self {
        let (mut env, forge) =
            (TestEnv::with_remote(&format!("signers = 'signers'\n{config}")), MockForge::start());
        let (key, gitlab_api_url) = (env.read("../ci"), format!("{}/v4", forge.url));
        env.set_variables(&[("REVIEW_SIGNING_KEY", &key)]);
        env.set_variables(&match forge_kind {
            ForgeKind::GitHub => [
                ("GITHUB_API_URL", &*forge.url),
                ("GITHUB_REPOSITORY", "team/app"),
                ("GITHUB_TOKEN", TOKEN),
            ],
            ForgeKind::GitLab => [
                ("CI_API_V4_URL", &*gitlab_api_url),
                ("CI_PROJECT_PATH", "team/app"),
                ("GITLAB_TOKEN", TOKEN),
            ],
        });
        forge.state().origin = env.root.join("origin.git");
        let fixture = Self { env, forge, forge_kind, runner_count: Cell::new(0) };
        fixture.push(1);
        fixture
    }

    /// Makes HEAD the head of pull request `number`.
    pub fn push(&self, number: u64) {
        self.env.git(&format!(
            "push -q origin +HEAD:refs/pull/{number}/head +HEAD:refs/merge-requests/{number}/head"
        ));
        self.forge.state().pulls.insert(
            number,
            MockPullRequest {
                head: self.env.head(),
                base: "main".into(),
                ..MockPullRequest::default()
            },
        );
    }

    /// Like `new`, with a pull request head that tracks the remote's `feature` branch.
    pub fn with_tracking_head(forge_kind: ForgeKind, config: &str) -> Self {
        let fixture = Self::new(forge_kind, config);
        fixture.forge.state().pulls.get_mut(&1).unwrap().branch = Some("feature".into());
        fixture
    }

    /// Asserts that the last commit status starts with `prefix`. A GitLab job must set no status.
    #[track_caller]
    pub fn assert_job_status(&self, prefix: &str) {
        let status = self.forge.status();
        let is_status_request = |exchange: &Value| exchange["body"]["state"].is_string();
        match self.forge_kind {
            ForgeKind::GitHub => assert!(status.starts_with(prefix), "{status}"),
            ForgeKind::GitLab => assert!(!self.forge.state().log.iter().any(is_status_request)),
        }
    }

    /// Runs `certify` with `flags` in a CI job triggered by a push.
    pub fn run_job(&self, flags: &str) -> CommandOutput {
        self.run_job_for_event(
            &json!({ "pull_request": { "number": 1, "head": { "sha": self.env.head() } } }),
            flags,
        )
    }

    /// Each job has a new, shallow clone of the default branch.
    pub fn run_job_for_event(&self, event: &Value, flags: &str) -> CommandOutput {
        let (env, runner) = (
            &self.env,
            format!("runner{}", self.runner_count.replace(self.runner_count.get() + 1)),
        );
        env.clone_as(&runner, "--depth 1");
        self.forge.state().has_review_job = true;
        env.write("../event.json", event.to_string());
        let mut command = env.command(
            env!("CARGO_BIN_EXE_review"),
            &format!("-C ../{runner} certify {flags} --json"),
        );
        match self.forge_kind {
            ForgeKind::GitHub => command.envs([
                ("GITHUB_ACTIONS", "true"),
                ("GITHUB_EVENT_PATH", "../event.json"),
                ("GITHUB_STEP_SUMMARY", "../summary.md"),
            ]),
            ForgeKind::GitLab => command.envs([
                ("GITLAB_CI", "true"),
                ("CI_MERGE_REQUEST_IID", "1"),
                ("CI_COMMIT_SHA", &env.head()),
            ]),
        };
        CommandOutput::wait_for(
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        )
    }
}
