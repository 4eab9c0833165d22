//! How `review init` adapts a workflow, or an agent's settings, to a project.

use serde_json::{Value, json};

use crate::support::*;

/// Returns the workflow's YAML and the next steps, for a project that has `files`.
fn initialize_ci(forge: &str, files: &[(&str, &str)]) -> (Value, String) {
    let env = TestEnv::with_spec();
    env.install_program("ssh-keygen");
    for (path, text) in files {
        env.write(path, text);
    }
    let result = env.run_json(&format!("init --ci {forge}")).assert_exit_code(0).json;
    let workflow = env.read(result["written"][0].as_str().unwrap());
    (serde_saphyr::from_str(&workflow).unwrap(), result["next"].to_string())
}

/// A project that needs every toolchain, an agent CLI and two more secrets.
pub const POLYGLOT_PROJECT: [(&str, &str); 6] = [
    (
        "review.toml",
        "reviewers = ['codex+security', 'gateway']\npass_env = ['NPM_TOKEN']\n\
         checks = ['pnpm run lint && CI=1 just test', 'cargo clippy', 'go vet', 'python3 -m pytest']\n\
         agents.gateway = { api = 'openai-chat', base_url = 'http://127.0.0.1:1', key_env = 'GATEWAY_KEY', model = 'a/b' }",
    ),
    (".nvmrc", "v24.1\n"),
    ("rust-toolchain.toml", ""),
    ("go.mod", ""),
    ("requirements.txt", ""),
    ("pyproject.toml", "[project.optional-dependencies]\ntest = []\ndocs = []\n"),
];

#[test]
fn init_ci_with_agents_and_checks_installs_their_tools() {
    let commands = [
        "npm install --global @openai/codex@",
        "corepack enable",
        "rustup toolchain install",
        "pip install pytest --requirement requirements.txt --editable '.[test]'",
    ];
    let toolchains = [
        ("github", [r#""node-version":"24.1""#, "setup-python", r#""go-version-file":"go.mod""#]),
        ("gitlab", ["node:24.1-trixie", "python3-venv rustup golang-go", "rustup default stable"]),
    ];
    for (forge, expected_toolchains) in toolchains {
        let (workflow, steps) = initialize_ci(forge, &POLYGLOT_PROJECT);
        for expected in commands.into_iter().chain(expected_toolchains) {
            assert!(workflow.to_string().contains(expected), "{expected} in {workflow}");
        }
        assert!(steps.contains("agents run: just\""), "{steps}");
        assert!(steps.contains("CODEX_API_KEY, GATEWAY_KEY, NPM_TOKEN"), "{steps}");
    }
}

#[test]
fn init_ci_github_with_other_credentials_passes_them_to_action() {
    let (workflow, _) = initialize_ci("github", &POLYGLOT_PROJECT);
    let action_step = workflow["jobs"]["certify"]["steps"].as_array().unwrap().last().unwrap();
    assert_eq!(action_step["env"]["CODEX_API_KEY"], "${{ secrets.CODEX_API_KEY }}");
}

#[test]
fn init_ci_with_makefile_check_installs_toolchain_of_manifest() {
    let files =
        [("review.toml", "checks = ['make lint']"), ("pyproject.toml", ""), ("uv.lock", "")];
    let job = &initialize_ci("gitlab", &files).0["review"];
    assert_eq!(job["image"], "python:3-trixie");
    assert!(job["script"].as_array().unwrap().contains(&json!("pip install uv\n")));
}

#[test]
fn init_ci_uv_project_installs_dependencies_only_for_check_outside_uv() {
    let cases = [
        ("checks = ['pytest']", "pip install uv pytest --group dev --editable .\n"),
        ("checks = ['uv run pytest']", "pip install uv\n"),
        ("checks = ['pytest']\nsetup = 'uv sync'", "pip install uv\n"),
    ];
    for (settings, expected) in cases {
        let pyproject = "project.name = 'a'\ndependency-groups.dev = ['pytest']";
        let files = [("review.toml", settings), ("pyproject.toml", pyproject), ("uv.lock", "")];
        let script = &initialize_ci("gitlab", &files).0["review"]["script"];
        assert!(script.as_array().unwrap().contains(&json!(expected)), "{script}");
    }
}

#[test]
fn init_ci_github_with_reserved_secret_name_warns() {
    let (_, steps) = initialize_ci("github", &[("review.toml", "pass_env = ['GITHUB_PAT']")]);
    assert!(steps.contains("store GITHUB_PAT under another name"), "{steps}");
}

#[test]
fn init_ci_with_max_time_sets_longer_job_timeout() {
    let files = [("review.toml", "limits.max_time = '3h'")];
    assert_eq!(initialize_ci("github", &files).0["jobs"]["certify"]["timeout-minutes"], 200);
    assert_eq!(initialize_ci("gitlab", &files).0["review"]["timeout"], "200 minutes");
}

#[test]
fn init_ci_gitlab_without_workflow_rules_runs_project_jobs_in_merge_requests() {
    let pipeline = "stages: [build, verify, .post]\nunit: {script: [make]}\nlint: {only: [branches], script: [!reference [unit, script]]}";
    let (jobs, steps) = initialize_ci("gitlab", &[(".gitlab-ci.yml", pipeline)]);
    assert_eq!(jobs["workflow"]["rules"][1], json!({ "when": "always" }));
    assert_eq!(jobs["review"]["stage"], "verify");
    assert!(steps.contains("must pass: lint\"") && steps.contains("Protect variable"), "{steps}");
}

#[test]
fn init_ci_gitlab_with_branch_workflow_rules_keeps_them_and_warns() {
    let pipeline = "workflow: {rules: [{if: $CI_COMMIT_BRANCH}]}";
    let (jobs, steps) = initialize_ci("gitlab", &[(".gitlab-ci.yml", pipeline)]);
    assert_eq!(jobs["workflow"], Value::Null);
    assert!(steps.contains("or no review runs"), "{steps}");
}

#[test]
fn init_ci_gitlab_with_invalid_pipeline_warns() {
    let (_, steps) = initialize_ci("gitlab", &[(".gitlab-ci.yml", "stages: [")]);
    assert!(steps.contains("was not read"), "{steps}");
}

#[test]
fn init_ci_installs_agent_versions_that_are_tested() {
    let settings = "reviewers = ['claude', 'codex', 'gemini', 'copilot', 'opencode:a/b', 'pi:a/c']";
    let (jobs, _) = initialize_ci("gitlab", &[("review.toml", settings)]);
    let mut lines = jobs["review"]["script"].as_array().unwrap().iter().filter_map(Value::as_str);
    let packages = lines.find_map(|line| line.strip_prefix("npm install --global ")).unwrap();
    let script = include_str!("../../../scripts/test-agent-clis");
    assert_eq!(packages.split_whitespace().filter(|package| script.contains(package)).count(), 6);
}

#[test]
fn init_agent_codex_prints_server_with_keys_and_timeout() {
    let env = TestEnv::with_spec();
    env.set_user_config("limits.max_time = '1h'");
    env.append_user_config("[agents.gateway]\napi = 'openai'\nkey_env = 'GATEWAY_KEY'");
    let result = env.run_json("init --agent codex").assert_exit_code(0).json;
    let step = result["next"].as_array().unwrap().last().unwrap().as_str().unwrap();
    let config: Value = toml::from_str(step.split_once("config.toml: ").unwrap().1).unwrap();
    let server = &config["mcp_servers"]["review"];
    assert_eq!(server["tool_timeout_sec"], 3900);
    for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "GATEWAY_KEY"] {
        assert!(server["env_vars"].as_array().unwrap().contains(&json!(name)), "{name}");
    }
}
