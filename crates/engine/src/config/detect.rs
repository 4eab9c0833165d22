//! Detects a project's check commands from its manifests, and renders an initial `review.toml`.

use std::path::Path;

use review_core::text;
use serde_json::Value;

use super::python::PythonProject;

/// A project's conventional setup, format and check commands.
#[derive(Default, serde::Serialize)]
pub struct DetectedCommands {
    pub setup: Option<String>,
    pub format: Option<String>,
    pub checks: Vec<String>,
    pub final_checks: Vec<String>,
}

impl DetectedCommands {
    /// Reads the manifests in `root`. Runs no command.
    pub fn detect(root: &Path) -> Self {
        let read_text = |name: &str| {
            std::fs::read(root.join(name)).ok().map(|bytes| text::decode_document(&bytes))
        };
        let has_path = |name: &str| root.join(name).exists();
        let mut detected = Self::default();
        if has_path("Cargo.toml") {
            append_command(&mut detected.format, "cargo fmt --all".to_owned());
            detected.checks.push("cargo check --all-targets".into());
            detected.final_checks.push("cargo test".into());
        }
        if let Some(manifest) = read_text("package.json") {
            detected
                .add_node_commands(&serde_json::from_str(&manifest).unwrap_or_default(), has_path);
        }
        let python_manifests = [
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "requirements.txt",
            "pytest.ini",
            "tox.ini",
        ];
        if python_manifests.into_iter().any(has_path) {
            let project = PythonProject::load(root);
            detected.checks.extend(project.list_linters());
            detected.final_checks.extend(project.find_test_command());
            append_command(&mut detected.setup, project.find_setup_command());
            append_command(&mut detected.format, project.find_format_command());
        }
        if has_path("go.mod") {
            append_command(&mut detected.format, "go fmt ./...".to_owned());
            detected.checks.push("go vet ./...".into());
            detected.final_checks.push("go test ./...".into());
        }
        if let Some(makefile) =
            ["GNUmakefile", "makefile", "Makefile"].into_iter().find_map(read_text)
        {
            detected.apply_make_targets(&makefile);
        }
        detected
    }

    fn add_node_commands(&mut self, manifest: &Value, has_path: impl Fn(&str) -> bool) {
        let managers = [
            ("pnpm-lock.yaml", "pnpm", "install --frozen-lockfile"),
            ("yarn.lock", "yarn", "install --frozen-lockfile"),
            ("package-lock.json", "npm", "ci"),
        ];
        let detected_manager = managers.into_iter().find(|(lock_file, ..)| has_path(lock_file));
        let (_, manager, install) =
            detected_manager.unwrap_or(("", "npm", "install --no-package-lock"));
        // `npm init` writes a test script that only fails.
        let has_script = |name: &&str| {
            manifest["scripts"][name]
                .as_str()
                .is_some_and(|script| !script.contains("no test specified"))
        };
        let format_command = |name| format!("{manager} run {name}");
        self.checks
            .extend(["typecheck", "lint"].into_iter().filter(has_script).map(format_command));
        self.final_checks.extend(Some("test").filter(has_script).map(format_command));
        if !has_script(&"test") && has_path("pnpm-workspace.yaml") {
            self.final_checks.push("pnpm --recursive --if-present run test".into());
        } else if !has_script(&"test") && manager == "npm" && manifest.get("workspaces").is_some() {
            self.final_checks.push("npm run test --workspaces --if-present".into());
        }
        append_command(&mut self.format, find_node_format_command(manifest, manager));
        self.setup = Some(format!("{manager} {install}"));
    }

    /// A makefile usually wraps the other tools, so its targets replace their commands.
    fn apply_make_targets(&mut self, makefile: &str) {
        let has_target = |target: &&str| {
            let mut rules = makefile.lines().filter_map(|line| line.strip_prefix(*target));
            rules.any(|rest| {
                rest.trim_start().strip_prefix(':').is_some_and(|rest| !rest.starts_with('='))
            })
        };
        if let Some(target) = ["format", "fmt"].into_iter().find(has_target) {
            self.format = Some(format!("make {target}"));
        }
        for (commands, targets) in
            [(&mut self.checks, ["lint", "typecheck"]), (&mut self.final_checks, ["test", "check"])]
        {
            if let Some(target) = targets.into_iter().find(has_target) {
                *commands = vec![format!("make {target}")];
            }
        }
    }

    /// Renders `review.toml`, with a commented-out example for each unknown value. `agents` holds
    /// the implementer and the reviewer.
    pub fn to_toml(&self, agents: Option<[&str; 2]>) -> String {
        let format_entry = |key: &str, value: Option<Value>, example: &str| match value {
            Some(value) => format!("{key} = {}\n", value.to_string().replace("\",\"", "\", \"")),
            None => format!("# {key} = {example}\n"),
        };
        let to_array = |commands: &[String]| (!commands.is_empty()).then(|| commands.into());
        [
            "# The implementer and reviewers, as AGENT or AGENT:MODEL. If unset, each run selects two\n",
            "# models from the logged-in agents. `review doctor` lists the available agents.\n",
            &format_entry("implementer", agents.map(|[implementer, _]| implementer.into()), r#""claude""#),
            &format_entry("reviewers", agents.map(|[_, reviewer]| vec![reviewer].into()), r#"["codex"]"#),
            "\n# Checks run on a clean checkout, in a sandbox. `setup` creates the ignored files they need.\n",
            &format_entry("setup", self.setup.clone().map(Value::from), r#""npm ci""#),
            "\n# Runs on each fix, before the checks. Only its edits to the fix's files are kept.\n",
            &format_entry("format", self.format.clone().map(Value::from), r#""make format""#),
            "\n# Quick checks, run on a change in every round.\n",
            &format_entry("checks", to_array(&self.checks), r#"["make lint"]"#),
            "\n# Slow checks, run only before a pass.\n",
            &format_entry("final_checks", to_array(&self.final_checks), r#"["make test"]"#),
        ]
        .concat()
    }
}

/// Makes `script` run `command` too.
fn append_command(script: &mut Option<String>, command: impl Into<Option<String>>) {
    let commands = script.take().into_iter().chain(command.into());
    *script = commands.reduce(|first, second| format!("{first} && {second}"));
}

/// A script that formats, and does not only check; or else the formatter that is a dependency.
fn find_node_format_command(manifest: &Value, manager: &str) -> Option<String> {
    let is_writing_script = |name: &&str| {
        manifest["scripts"][name].as_str().is_some_and(|script| {
            !script.split(' ').any(|word| ["--check", "--list-different"].contains(&word))
        })
    };
    let script =
        ["format:write", "format:fix", "format", "fmt"].into_iter().find(is_writing_script);
    let formatters =
        [("prettier", "prettier --write ."), ("@biomejs/biome", "biome format --write .")];
    let formatter = formatters.into_iter().find(|(package, _)| {
        ["devDependencies", "dependencies"].iter().any(|key| manifest[key].get(package).is_some())
    });
    let runner = match manager {
        "npm" => "npm exec --no --",
        "pnpm" => "pnpm exec",
        _ => "yarn run",
    };
    script
        .map(|name| format!("{manager} run {name}"))
        .or_else(|| formatter.map(|(_, command)| format!("{runner} {command}")))
}
