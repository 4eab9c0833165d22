//! An isolated test environment for the binary, with scripted agents.

mod agent_script;
pub mod backends;
mod curves;
pub mod forge;
pub mod mock;
mod output;
pub mod remote;
mod server_rules;
mod wire;

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ledger_schema::{Call, Ledger};
use tempfile::TempDir;

pub use self::agent_script::*;
pub use self::output::CommandOutput;

pub const SPEC: &str =
    "# Cache\n\nEntries live for an hour.\nReads never block.\nWrites are batched.\n";
pub const CODE: &str = "def total(items):\n    return sum(items)\n";
pub const CHANGED_CODE: &str = "def total(items):\n    return sum(items) / len(items)\n";
/// Injection payloads that every output format must escape.
pub const UNSAFE_TEXT: &str = "=cmd() <script>alert(1)</script> <img src=http://localhost:1/a.png> \
                           ![b](http://localhost:1/b.png) \u{1b}[31m \"]]>``` | @all";

const USER_CONFIG_PATH: &str = "../home/.config/review/review.toml";
/// The only programs on the PATH, so that no test can reach a real agent.
const ALLOWED_PROGRAMS: [&str; 16] = [
    "git", "sh", "cat", "cp", "mv", "rm", "mkdir", "sleep", "grep", "touch", "ln", "env", "head",
    "yes", "true", "false",
];

pub struct TestEnv {
    _directory: TempDir,
    pub root: PathBuf,
    pub repo: PathBuf,
    pub variables: Vec<(&'static str, OsString)>,
    scripted_count: Cell<usize>,
}

impl TestEnv {
    /// An empty directory, with the agents `writer`, `critic` and `second` in the user config.
    pub fn outside_git() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for name in ["repo", "home", "bin", "turns", "tmp"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        let path_variables = [
            ("HOME", "home"),
            ("PATH", "bin"),
            ("TURNS", "turns"),
            ("TMPDIR", "tmp"),
            ("REPO", "repo"),
        ];
        let mut variables: Vec<_> =
            path_variables.into_iter().map(|(name, path)| (name, root.join(path).into())).collect();
        variables.extend([
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("REVIEW", env!("CARGO_BIN_EXE_review").into()),
        ]);
        let env = Self {
            _directory: directory,
            repo: root.join("repo"),
            root,
            variables,
            scripted_count: Cell::new(0),
        };
        for program in ALLOWED_PROGRAMS {
            env.install_program(program);
        }
        env.write("../turns/count", "0");
        env.write("../home/.gitconfig", "[user]\nname = Tester\nemail = tester@example.invalid\n");
        env.set_user_config("");
        env
    }

    pub fn without_commits() -> Self {
        let env = Self::outside_git();
        env.git("init -q -b main");
        env
    }

    /// `spec.md`, committed on `main`.
    pub fn with_spec() -> Self {
        let env = Self::without_commits();
        env.write("other.txt", "other\n");
        env.commit("spec.md", SPEC);
        env
    }

    /// The branch `feature`, which changes `price.py`.
    pub fn with_change() -> Self {
        let env = Self::with_spec();
        env.write(".gitignore", "/ignored\n.env\n");
        env.commit("price.py", CODE);
        env.git("switch -q -c feature");
        env.commit("price.py", CHANGED_CODE);
        env
    }

    /// Like `with_change`, with `files` committed on the base branch.
    pub fn with_change_on(files: &[(&str, &str)]) -> Self {
        let env = Self::with_change();
        env.git("switch -q main");
        for (path, text) in files {
            env.commit(path, text);
        }
        env.git("rebase -q main feature");
        env
    }

    /// Rewrites the user config, with `extra_keys` at the top level.
    pub fn set_user_config(&self, extra_keys: &str) {
        self.write_user_config(extra_keys, "");
    }

    /// The sandbox allows checks to write to `$TURNS`, so that tests can observe them.
    fn write_user_config(&self, top_level_keys: &str, agent_keys: &str) {
        let sandbox = format!("sandbox.write = ['{}/turns']", self.root.display());
        self.write(
            USER_CONFIG_PATH,
            format!("{top_level_keys}\n{sandbox}\n{}", format_agent_config(agent_keys)),
        );
    }

    /// Rewrites the user config, with `extra_keys` in the table of each scripted agent.
    pub fn set_agent_config(&self, extra_keys: &str) {
        self.write_user_config("", extra_keys);
    }

    /// Appends `tables` to the user config.
    pub fn append_user_config(&self, tables: &str) {
        self.write(USER_CONFIG_PATH, format!("{}\n{tables}\n", self.read(USER_CONFIG_PATH)));
    }

    pub fn set_variables(&mut self, variables: &[(&'static str, &str)]) {
        self.variables.extend(variables.iter().map(|&(name, value)| (name, value.into())));
    }

    pub fn unset_variable(&mut self, variable: &str) {
        self.variables.retain(|(name, _)| *name != variable);
    }

    /// Empties the user config, so that `review` detects the available agents.
    pub fn clear_user_config(&self) {
        self.write(USER_CONFIG_PATH, "");
    }

    /// Links the host's `program` into the environment's PATH.
    pub fn install_program(&self, program: impl AsRef<OsStr>) {
        let program = which::which(program).unwrap();
        symlink(&program, self.root.join("bin").join(program.file_name().unwrap())).unwrap();
    }

    /// Appends `replies` to the script that all agents share.
    pub fn script(&self, replies: impl IntoIterator<Item = ScriptedReply>) -> &Self {
        for reply in replies {
            self.scripted_count.set(self.scripted_count.get() + 1);
            self.write(&format!("../turns/{}.sh", self.scripted_count.get()), reply.shell());
        }
        self
    }

    /// Sets a separate script for `agent`, for tests that run agents in parallel.
    pub fn script_for(
        &self,
        agent: &str,
        replies: impl IntoIterator<Item = ScriptedReply>,
    ) -> &Self {
        self.write(&format!("../turns/{agent}/count"), "0");
        for (reply, number) in replies.into_iter().zip(1..) {
            self.write(&format!("../turns/{agent}/{number}.sh"), reply.shell());
        }
        self
    }

    /// Makes `agent` return `reply` on every call. The prompt is in the file `$prompt`.
    pub fn repeat_reply(&self, agent: &str, reply: &ScriptedReply) -> &Self {
        self.write(&format!("../turns/{agent}.sh"), reply.shell());
        self
    }

    /// Returns the prompt of each call in the ledger `name`.
    pub fn read_prompts(&self, name: &str) -> Vec<String> {
        let read_prompt = |call: &Call| {
            self.read(&format!(
                ".git/review/{name}.yaml.d/{:03}-{}.prompt.md",
                call.number, call.role
            ))
        };
        self.read_ledger(name).calls.iter().map(read_prompt).collect()
    }

    /// Runs `review` with `--json`, and with `input` on stdin.
    pub fn run_with_stdin(&self, args: &str, input: &str) -> CommandOutput {
        self.write("../stdin", input);
        let mut command = self.command(env!("CARGO_BIN_EXE_review"), &format!("{args} --json"));
        command.stdin(fs::File::open(self.root.join("stdin")).unwrap());
        CommandOutput::wait_for(
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        )
    }

    /// Runs `review` with `--json`. `args` is split by shell rules.
    pub fn run_json(&self, args: &str) -> CommandOutput {
        CommandOutput::wait_for(self.spawn(&format!("{args} --json")))
    }

    /// Runs `review` with text output.
    pub fn run_text(&self, args: &str) -> CommandOutput {
        CommandOutput::wait_for(self.spawn(args))
    }

    pub fn spawn(&self, args: &str) -> Child {
        let mut command = self.command(env!("CARGO_BIN_EXE_review"), args);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn git(&self, args: &str) -> String {
        let output = self.command("git", args).output().unwrap();
        assert!(output.status.success(), "git {args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    pub fn command(&self, program: &str, args: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(args).unwrap()).current_dir(&self.repo).stdin(Stdio::null());
        command.env_clear().envs(self.variables.iter().cloned());
        command
    }

    /// Runs `script` in the repository with `sh -e`.
    pub fn run_shell(&self, script: &str) {
        let output = self.command("sh", "-ec").arg(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn head(&self) -> String {
        self.git("rev-parse HEAD")
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.repo.join(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.repo.join(path).exists()
    }

    /// Writes a file, and commits everything.
    pub fn commit(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(path, content);
        self.git("add -A");
        self.git("commit -q -m 'The author is sure of this'");
    }

    /// Returns the number of calls that used the shared script.
    pub fn call_count(&self) -> usize {
        self.read("../turns/count").trim().parse().unwrap()
    }

    pub fn read_prompt(&self, call: usize) -> String {
        self.read(&format!("../turns/{call}.prompt"))
    }

    /// Returns the agent name, role and conversation id of call number `call`.
    pub fn read_call(&self, call: usize) -> [String; 3] {
        let line = self.read(&format!("../turns/{call}.call"));
        line.split_whitespace().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
    }

    pub fn read_ledger(&self, name: &str) -> Ledger {
        Ledger::from_yaml(&self.read(&format!(".git/review/{name}.yaml"))).unwrap()
    }

    /// Waits until an agent or a check has written a line to `$TURNS/<name>`, and returns it.
    pub fn wait_for_marker_file(&self, name: &str) -> String {
        let path = self.root.join("turns").join(name);
        wait_until(name, || fs::read_to_string(&path).is_ok_and(|text| text.ends_with('\n')));
        fs::read_to_string(path).unwrap().trim().to_owned()
    }
}

/// Formats the config of the scripted agents, with `extra_keys` in each agent's table.
pub fn format_agent_config(extra_keys: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/agents/scripted.sh");
    let models =
        [("writer", "acme/writer-1"), ("critic", "zenith/critic-1"), ("second", "orbit/second-1")];
    let tables = models.map(|(name, model)| {
        format!(
            "[agents.{name}]\ncommand = ['sh', '{script}', '{name}']\nmodel = '{model}'\n{extra_keys}\n"
        )
    });
    format!("implementer = 'writer'\nreviewers = ['critic']\n{}", tables.concat())
}

pub fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_mins(1), "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether process `pid` exists and is not a zombie.
pub fn is_running(pid: &str) -> bool {
    let mut system = sysinfo::System::new().unwrap();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid.parse().unwrap()]), true);
    system.processes().values().any(|process| process.status() != sysinfo::ProcessStatus::Zombie)
}
