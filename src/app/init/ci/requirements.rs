//! What a CI job must install before `review certify` can run a project's agents and checks.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use review_core::text;
use review_engine::config::Settings;
use serde_json::Value;

use crate::app::init::agent_requirements::AgentRequirements;

/// The time for installation and publishing. A job that is killed first would lose its ledger.
const TIMEOUT_MARGIN_MINUTES: u64 = 20;
const DEFAULT_NODE_VERSION: &str = "26";
/// The programs that every job has.
const BASE_PROGRAMS: [&str; 14] = [
    "sh", "bash", "cd", "test", "true", "echo", "env", "cat", "grep", "sed", "git", "curl", "make",
    "timeout",
];
/// The Python tools that are installed if a check names them.
const PYTHON_TOOLS: [&str; 4] = ["pytest", "ruff", "mypy", "tox"];
const PYTHON_MANAGERS: [&str; 2] = ["uv", "poetry"];
const REQUIREMENTS_FILES: [&str; 5] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements-test.txt",
    "dev-requirements.txt",
    "test-requirements.txt",
];
/// The extras and dependency groups that usually hold a project's test dependencies.
const DEVELOPMENT_GROUPS: [&str; 3] = ["dev", "test", "tests"];

/// A language's toolchain, in order of preference as a job's container image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Python,
    Rust,
    Go,
}

impl Runtime {
    const ALL: [Self; 4] = [Self::Node, Self::Python, Self::Rust, Self::Go];

    fn list_programs(self) -> &'static [&'static str] {
        match self {
            Self::Node => &["node", "npm", "npx", "pnpm", "yarn"],
            Self::Python => {
                &["python", "python3", "pip", "uv", "poetry", "pytest", "ruff", "mypy", "tox"]
            }
            Self::Rust => &["cargo", "rustc"],
            Self::Go => &["go", "gofmt"],
        }
    }

    fn list_manifests(self) -> &'static [&'static str] {
        match self {
            Self::Node => &["package.json"],
            Self::Python => &["pyproject.toml", "setup.py", "requirements.txt"],
            Self::Rust => &["Cargo.toml"],
            Self::Go => &["go.mod"],
        }
    }
}

pub struct JobRequirements {
    pub runtimes: Vec<Runtime>,
    pub node_version: String,
    pub python_version: String,
    pub has_go_module: bool,
    /// The shell commands that install agents and tools, once the `runtimes` are available.
    pub install_commands: Vec<String>,
    /// The programs that the job runs, but cannot install.
    pub missing_programs: BTreeSet<String>,
    /// The credential variables of the configured agents and checks.
    pub credentials: BTreeSet<String>,
    pub timeout_minutes: u64,
}

impl JobRequirements {
    /// Reads the manifests in `root`. Runs no command.
    pub fn detect(root: &Path, settings: &Settings) -> Result<Self> {
        let project =
            Project { root, setup: settings.setup.as_deref(), commands: settings.list_commands() };
        let agents = AgentRequirements::for_certification(settings);
        let needs_npm = !agents.npm_packages.is_empty();
        let runtimes = Runtime::ALL.into_iter().filter(|&runtime| {
            project.uses_runtime(runtime)
                || (runtime == Runtime::Node && needs_npm)
                || agents
                    .other_programs
                    .iter()
                    .any(|name| runtime.list_programs().contains(&&**name))
        });
        let runtimes = runtimes.collect_vec();

        let mut install_commands = Vec::new();
        if needs_npm {
            let packages = agents.npm_packages.iter().join(" ");
            install_commands.push(format!("npm install --global {packages}"));
        }
        for &runtime in runtimes.iter().filter(|&&runtime| project.uses_runtime(runtime)) {
            install_commands.extend(match runtime {
                Runtime::Node => project.list_node_commands(),
                Runtime::Python => project.list_python_commands(),
                Runtime::Rust => project.list_rust_commands(),
                Runtime::Go => Vec::new(),
            });
        }
        let is_available = |program: &str| {
            program.contains('/')
                || BASE_PROGRAMS.contains(&program)
                || runtimes.iter().any(|runtime| runtime.list_programs().contains(&program))
        };
        let programs = project.list_programs().map(str::to_owned).chain(agents.other_programs);
        let run_minutes = settings.resolve_limits()?.time.as_secs().div_ceil(60);
        let check_credentials = settings.pass_env.iter().flatten().cloned();
        Ok(Self {
            node_version: project
                .read_version(&[".nvmrc", ".node-version"])
                .unwrap_or_else(|| DEFAULT_NODE_VERSION.into()),
            python_version: project
                .read_version(&[".python-version"])
                .unwrap_or_else(|| "3".into()),
            has_go_module: project.has_file("go.mod"),
            install_commands,
            missing_programs: programs.filter(|program| !is_available(program)).collect(),
            credentials: agents.credentials.into_iter().chain(check_credentials).collect(),
            timeout_minutes: run_minutes + TIMEOUT_MARGIN_MINUTES,
            runtimes,
        })
    }
}

/// A project's files, with its `setup` and check commands.
struct Project<'a> {
    root: &'a Path,
    setup: Option<&'a str>,
    commands: Vec<String>,
}

impl Project<'_> {
    fn has_file(&self, name: &str) -> bool {
        self.root.join(name).is_file()
    }

    fn read_text(&self, name: &str) -> String {
        text::decode_document(&std::fs::read(self.root.join(name)).unwrap_or_default())
    }

    /// The numeric version in the first of `files` that has one.
    fn read_version(&self, files: &[&str]) -> Option<String> {
        files.iter().find_map(|name| {
            let text = self.read_text(name);
            let version = text.lines().next()?.trim().trim_start_matches('v');
            let is_numeric = version.split('.').all(|number| number.parse::<u16>().is_ok());
            is_numeric.then(|| version.to_owned())
        })
    }

    fn has_word(&self, word: &str) -> bool {
        self.commands.iter().flat_map(|command| command.split_whitespace()).contains(&word)
    }

    /// The first word of each command in a list or pipeline, after any variable assignments.
    fn list_programs(&self) -> impl Iterator<Item = &str> {
        let simple_commands = (self.commands.iter())
            .flat_map(|command| command.split("&&"))
            .flat_map(|command| command.split(['|', ';']));
        simple_commands
            .filter_map(|command| command.split_whitespace().find(|word| !word.contains('=')))
    }

    /// A makefile or a script can call any toolchain for which the project has a manifest.
    fn uses_runtime(&self, runtime: Runtime) -> bool {
        let has_manifest = runtime.list_manifests().iter().any(|name| self.has_file(name));
        let is_wrapper =
            |program: &str| program.contains('/') || matches!(program, "make" | "sh" | "bash");
        runtime.list_programs().iter().any(|program| self.has_word(program))
            || (has_manifest && self.list_programs().any(is_wrapper))
    }

    fn list_node_commands(&self) -> Vec<String> {
        let needs_corepack = self.has_word("pnpm")
            || self.has_word("yarn")
            || self.has_file("pnpm-lock.yaml")
            || self.has_file("yarn.lock");
        Vec::from_iter(
            needs_corepack
                .then(|| "npm install --global --force corepack && corepack enable".into()),
        )
    }

    /// A check cannot install a toolchain or a component, since rustup's directory is read-only in
    /// the sandbox.
    fn list_rust_commands(&self) -> Vec<String> {
        let has_pin = self.has_file("rust-toolchain.toml") || self.has_file("rust-toolchain");
        let toolchain = has_pin.then_some("rustup toolchain install --no-self-update");
        let components = Some("rustup component add clippy rustfmt");
        toolchain.into_iter().chain(components).map(String::from).collect()
    }

    fn list_python_commands(&self) -> Vec<String> {
        let uses_manager =
            |name: &&str| self.has_word(name) || self.has_file(&format!("{name}.lock"));
        let mut arguments =
            PYTHON_MANAGERS.into_iter().filter(uses_manager).map(String::from).collect_vec();
        if arguments.is_empty() || self.bypasses_python_manager() {
            arguments.extend(
                PYTHON_TOOLS.into_iter().filter(|tool| self.has_word(tool)).map(String::from),
            );
            // A `setup` that calls pip installs the branch's own dependencies, in the sandbox.
            if !self.has_word("pip") {
                arguments.extend(self.list_python_dependencies());
            }
        }
        Vec::from_iter(
            (!arguments.is_empty()).then(|| format!("pip install {}", arguments.join(" "))),
        )
    }

    /// Whether a command runs Python or a Python tool directly, and `setup` calls no manager that
    /// would install its dependencies.
    fn bypasses_python_manager(&self) -> bool {
        let mut setup_words = self.setup.unwrap_or_default().split_whitespace();
        let is_python =
            |program| matches!(program, "python" | "python3") || PYTHON_TOOLS.contains(&program);
        self.list_programs().any(is_python)
            && !setup_words.any(|word| PYTHON_MANAGERS.contains(&word))
    }

    /// The arguments with which pip installs the project and its test dependencies.
    fn list_python_dependencies(&self) -> Vec<String> {
        let pyproject: Value =
            toml::from_str(&self.read_text("pyproject.toml")).unwrap_or_default();
        let list_groups = |table: &Value| {
            DEVELOPMENT_GROUPS.into_iter().filter(|name| table.get(name).is_some()).collect_vec()
        };
        let extras = list_groups(&pyproject["project"]["optional-dependencies"]).join(",");
        let target = if extras.is_empty() { ".".into() } else { format!("'.[{extras}]'") };
        let is_package = pyproject["project"].is_object() || self.has_file("setup.py");
        let files = REQUIREMENTS_FILES.into_iter().filter(|name| self.has_file(name));
        let groups = list_groups(&pyproject["dependency-groups"]).into_iter();
        files
            .map(|name| format!("--requirement {name}"))
            .chain(groups.map(|name| format!("--group {name}")))
            .chain(is_package.then(|| format!("--editable {target}")))
            .collect()
    }
}
