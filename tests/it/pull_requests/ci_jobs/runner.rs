//! Runs the scripts of a generated workflow, as each forge's runner would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::CommandOutput;
use crate::support::forge::ForgeKind;
use crate::support::remote::ForgeFixture;

type Variables = BTreeMap<String, String>;

/// One job's machine. Only the cache outlives it.
pub struct Runner<'a> {
    fixture: &'a ForgeFixture,
    directory: tempfile::TempDir,
    /// The CI variables that the user has set.
    variables: Variables,
}

impl<'a> Runner<'a> {
    pub fn new(fixture: &'a ForgeFixture, variables: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir_in(&fixture.env.root).unwrap();
        let variables =
            variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { fixture, directory, variables }
    }

    /// Returns the output of the first script that fails, or else of the last one.
    pub fn run_workflow(&self) -> CommandOutput {
        match self.fixture.forge_kind {
            ForgeKind::GitHub => self.run_github_workflow(),
            ForgeKind::GitLab => self.run_gitlab_pipeline(),
        }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn read_yaml(&self, path: impl AsRef<Path>) -> Value {
        let text = std::fs::read_to_string(self.get_path("checkout").join(path)).unwrap();
        serde_saphyr::from_str(&text).unwrap()
    }

    fn clone_repository(&self, flags: &str) {
        let name = self.directory.path().file_name().unwrap().to_str().unwrap();
        self.fixture.env.clone_as(&format!("{name}/checkout"), flags);
    }

    fn create_shell(&self, script: &str) -> Command {
        let mut command = self.fixture.env.command("bash", "-eo pipefail -c");
        command.arg(script).current_dir(self.get_path("checkout"));
        command
    }

    /// Copies the directory `source` to `target`. Returns false if there is no `source`.
    fn copy_directory(&self, source: &Path, target: &Path) -> bool {
        source.exists()
            && self
                .create_shell(r#"cp -RP "$0" "$1""#)
                .args([source, target])
                .status()
                .unwrap()
                .success()
    }

    fn get_cache_path(&self, key: &str) -> PathBuf {
        self.fixture.env.root.join(format!("cache-{key}"))
    }

    fn run_github_workflow(&self) -> CommandOutput {
        let env = &self.fixture.env;
        self.clone_repository("--depth 1");
        let event = json!({ "pull_request": { "number": 1, "head": { "sha": env.head() } } });
        std::fs::write(self.get_path("event.json"), event.to_string()).unwrap();
        let action_path = self.get_path("checkout/.review-action");
        std::fs::create_dir(&action_path).unwrap();
        for name in ["action.yml", "Cargo.toml"] {
            std::fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), action_path.join(name))
                .unwrap();
        }

        let secrets = env
            .variables
            .iter()
            .map(|(name, value)| (format!("secrets.{name}"), value.to_str().unwrap().into()));
        let variables =
            self.variables.iter().map(|(name, value)| (format!("vars.{name}"), value.clone()));
        let mut context: Variables = secrets.chain(variables).collect();
        context.insert("runner.temp".into(), self.directory.path().to_str().unwrap().into());
        context.insert("inputs.token".into(), context["secrets.GITHUB_TOKEN"].clone());
        let workflow = self.read_yaml(".github/workflows/review.yml");
        let (action_step, setup_steps) =
            workflow["jobs"]["certify"]["steps"].as_array().unwrap().split_last().unwrap();
        let inputs = expand_map(&action_step["with"], &context);
        context.extend(inputs.into_iter().map(|(name, value)| (format!("inputs.{name}"), value)));

        let action = self.read_yaml(action_path.join("action.yml"));
        let mut outputs = setup_steps
            .iter()
            .chain(action["runs"]["steps"].as_array().unwrap())
            .filter_map(|step| self.run_github_step(step, &mut context));
        let mut last_output = outputs.next().unwrap();
        while last_output.code == Some(0)
            && let Some(output) = outputs.next()
        {
            last_output = output;
        }
        last_output
    }

    /// Runs a script or a cache action, and adds its outputs to `context`. Skips other actions.
    fn run_github_step(&self, step: &Value, context: &mut Variables) -> Option<CommandOutput> {
        if step["if"].as_str().is_some_and(|condition| !evaluate_condition(condition, context)) {
            return None;
        }
        let output_prefix = format!("steps.{}.outputs", step["id"].as_str().unwrap_or_default());
        if let Some(action) = step["uses"].as_str() {
            let operation = action.strip_prefix("actions/cache/")?;
            let inputs = expand_map(&step["with"], context);
            let (entry, path) = (self.get_cache_path(&inputs["key"]), Path::new(&inputs["path"]));
            if operation.starts_with("save") {
                assert!(self.copy_directory(path, &entry));
            } else {
                let is_hit = self.copy_directory(&entry, path);
                context.insert(format!("{output_prefix}.cache-hit"), is_hit.to_string());
            }
            return None;
        }
        let output_file = self.get_path("output");
        std::fs::write(&output_file, "").unwrap();
        let output = run_command(
            self.create_shell(step["run"].as_str().unwrap())
                // A step gets only the secrets that it names.
                .env_remove("GITHUB_TOKEN")
                .env_remove("REVIEW_SIGNING_KEY")
                .env_remove("ANTHROPIC_API_KEY")
                .envs([("GITHUB_ACTIONS", "true"), ("RUNNER_OS", "Linux"), ("RUNNER_ARCH", "X64")])
                .env("RUNNER_TEMP", self.directory.path())
                .env("GITHUB_ACTION_PATH", self.get_path("checkout/.review-action"))
                .env("GITHUB_EVENT_PATH", self.get_path("event.json"))
                .env("GITHUB_OUTPUT", &output_file)
                .envs(expand_map(&step["env"], context)),
        );
        for line in std::fs::read_to_string(output_file).unwrap().lines() {
            let (name, value) = line.split_once('=').unwrap();
            context.insert(format!("{output_prefix}.{name}"), value.into());
        }
        Some(output)
    }

    fn run_gitlab_pipeline(&self) -> CommandOutput {
        self.clone_repository("--branch feature");
        self.fixture.forge.state().has_review_job = true;
        let pipeline = self.read_yaml(".gitlab/review.yml");
        if !self.variables.contains_key("REVIEW_ARCHIVE_URL") {
            let job = &pipeline["review-build"];
            let path = self.get_path("checkout").join(job["cache"]["paths"][0].as_str().unwrap());
            let entry = self.get_cache_path("gitlab");
            let is_hit = self.copy_directory(&entry, &path);
            let output = self.run_gitlab_job(job);
            if output.code != Some(0) {
                return output;
            }
            assert!(is_hit || self.copy_directory(&path, &entry));
        }
        self.run_gitlab_job(&pipeline["review"])
    }

    fn run_gitlab_job(&self, job: &Value) -> CommandOutput {
        let env = &self.fixture.env;
        let lines = job["script"].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
        run_command(
            self.create_shell(&lines.collect::<Vec<_>>().join("\n"))
                .envs(&self.variables)
                .envs([("GITLAB_CI", "true"), ("CI_MERGE_REQUEST_IID", "1")])
                .env("CI_COMMIT_SHA", env.head())
                .env("CI_MERGE_REQUEST_DIFF_BASE_SHA", env.git("merge-base main HEAD"))
                .env("CI_MERGE_REQUEST_PROJECT_URL", env.root.join("origin"))
                .env("CI_PROJECT_DIR", self.get_path("checkout")),
        )
    }
}

fn run_command(command: &mut Command) -> CommandOutput {
    CommandOutput::wait_for(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

/// Expands the `${{ name }}` at the start of each value of `map`.
fn expand_map(map: &Value, context: &Variables) -> Variables {
    let expand =
        |text: &str| match text.strip_prefix("${{ ").and_then(|rest| rest.split_once(" }}")) {
            Some((name, suffix)) => context.get(name).cloned().unwrap_or_default() + suffix,
            None => text.into(),
        };
    let entries = map.as_object().into_iter().flatten();
    entries.map(|(name, value)| (name.clone(), expand(value.as_str().unwrap()))).collect()
}

/// Evaluates a conjunction of comparisons such as `name != 'literal'`.
fn evaluate_condition(condition: &str, context: &Variables) -> bool {
    condition.split(" && ").all(|comparison| {
        let [name, operator, literal] =
            comparison.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let is_equal = context.get(name).map_or("", String::as_str) == literal.trim_matches('\'');
        is_equal == (operator == "==")
    })
}
