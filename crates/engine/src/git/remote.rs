//! A remote repository, accessed through the `git` executable with the user's credentials.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_schema::CommitId;

use super::Repo;
use super::command::{Git, Invocation};
use crate::error::{failure_error, usage_error};
use crate::secrets;

pub const DEFAULT_NAME: &str = "origin";
const PUSH_FLAGS: [&str; 3] = ["--quiet", "--no-follow-tags", "--recurse-submodules=no"];

pub struct Remote {
    git: Git,
    pub name: String,
    pub url: String,
    /// The HTTP `Authorization` header, for when git has no credentials of its own.
    authorization_header: Option<String>,
}

impl Remote {
    /// `name` is a remote's name, a URL or a path.
    pub fn new(repo: &Repo, name: &str) -> Result<Self> {
        let configured = repo.repository.config()?.get_string(&format!("remote.{name}.url")).ok();
        let url = configured
            .or_else(|| name.contains(['/', ':']).then(|| name.into()))
            .ok_or_else(|| {
                usage_error(
                    format!("there is no remote `{name}`"),
                    "List the remotes with `git remote -v`",
                )
            })?;
        Ok(Self { git: repo.git.clone(), name: name.into(), url, authorization_header: None })
    }

    /// Authenticates with `token`, which is kept out of files and arguments, where a check could
    /// read it.
    pub fn set_credentials(&mut self, user: &str, token: &str) {
        self.authorization_header = Some(format!(
            "Authorization: Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{token}"))
        ));
    }

    pub fn fetch(&self, flags: &[&str], refspecs: &[String]) -> Result<()> {
        let common_flags = [
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--refmap=",
        ];
        self.run_command(self.build_command("fetch").args(common_flags).args(flags), refspecs)
            .map(drop)
    }

    /// Pushes `refspecs`, never with force.
    pub fn push(&self, refspecs: &[String]) -> Result<()> {
        self.run_command(self.build_command("push").args(PUSH_FLAGS), refspecs).map(drop)
    }

    /// Moves `branch` to `commit`, or deletes it if `commit` is `None`, only if the branch is still
    /// at `expected`.
    pub fn move_branch(
        &self,
        branch: &str,
        expected: &CommitId,
        commit: Option<&CommitId>,
    ) -> Result<()> {
        let lease = format!("--force-with-lease=refs/heads/{branch}:{expected}");
        let refspec = format!("{}:refs/heads/{branch}", commit.map_or("", CommitId::as_str));
        self.run_command(self.build_command("push").args(PUSH_FLAGS).args([lease]), &[refspec])
            .map(drop)
    }

    pub fn find_branch_tip(&self, branch: &str) -> Result<Option<CommitId>> {
        let name = format!("refs/heads/{branch}");
        Ok(self
            .list_refs(&name)?
            .into_iter()
            .find(|(_, ref_name)| *ref_name == name)
            .map(|(commit, _)| commit))
    }

    /// Lists the remote's refs that match `glob`.
    pub fn list_refs(&self, glob: &str) -> Result<Vec<(CommitId, String)>> {
        let output = self.run_command(self.build_command("ls-remote"), &[glob.into()])?;
        let refs = output.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.filter_map(|(commit, name)| Some((commit.parse().ok()?, name.into()))).collect())
    }

    fn build_command(&self, name: &'static str) -> Invocation {
        let Some(header) = &self.authorization_header else {
            return self.git.command(name).env("GIT_TERMINAL_PROMPT", "1");
        };
        // The empty value clears any header that the checkout configures, since a server rejects
        // two.
        let key = format!("http.{}.extraHeader", self.url);
        (self.git.command(name).env("GIT_CONFIG_COUNT", "2"))
            .env("GIT_CONFIG_KEY_0", &key)
            .env("GIT_CONFIG_VALUE_0", "")
            .env("GIT_CONFIG_KEY_1", &key)
            .env("GIT_CONFIG_VALUE_1", header)
    }

    fn run_command(&self, command: Invocation, refs: &[String]) -> Result<String> {
        command.args(["--", &self.name]).args(refs).read_text().map_err(|error| {
            failure_error(
                secrets::redact(&error.to_string()),
                "Nothing was lost. Check your access to the remote, and rerun the command",
            )
        })
    }
}
