//! `review init` and `review doctor`.

pub mod ci;

use serde_json::json;

use crate::support::backends::Backend::{Anthropic, Google};
use crate::support::mock::{MockResponse, MockServer, Rejection, text_response};
use crate::support::*;

#[test]
fn init_in_known_project_type_detects_default_checks() {
    let package_json = r#"{"scripts": {"lint": "eslint .", "test": "vitest"}}"#;
    let cases = [
        (vec![("Cargo.toml", "")], json!([null, ["cargo check --all-targets"], ["cargo test"]])),
        (
            vec![("package.json", package_json), ("package-lock.json", "")],
            json!(["npm ci", ["npm run lint"], ["npm run test"]]),
        ),
        (
            vec![("pyproject.toml", "[tool.ruff]\n[tool.pytest]")],
            json!([null, [], ["python3 -m pytest"]]),
        ),
        (
            vec![("go.mod", ""), ("Makefile", "lint := x\r\ntest: all\r\n")],
            json!([null, ["go vet ./..."], ["make test"]]),
        ),
        (vec![], json!([null, [], []])),
    ];
    for (files, expected) in cases {
        let env = TestEnv::with_change();
        for (path, text) in files {
            env.write(path, text);
        }
        let config = env.run_json("init").assert_exit_code(0).json;
        assert_eq!(json!([config["setup"], config["checks"], config["final_checks"]]), expected);
        let parameters = &env.run_json("converge --dry-run").assert_exit_code(0).json["terms"];
        assert_eq!(parameters["checks"], config["checks"]);
    }
}

#[test]
fn init_without_agents_succeeds() {
    let env = TestEnv::outside_git();
    env.clear_user_config();
    env.run_text("init").assert_exit_code(0).assert_output_contains("No pair");
}

#[test]
fn init_with_existing_config_does_not_overwrite_it() {
    let env = TestEnv::outside_git();
    env.clear_user_config();
    env.write("review.toml", "# mine");
    env.run_json("init").assert_exit_code(2).assert_output_contains("review.toml already exists");
    assert_eq!(env.read("review.toml"), "# mine");
}

#[test]
fn init_with_available_agents_writes_pair_to_config_path() {
    let mut env = TestEnv::outside_git();
    env.clear_user_config();
    env.write("review.toml", "# mine");
    let _mock = env.connect_mock(&[Anthropic, Google], [MockResponse::Hang]);
    env.run_json("init --config other.toml").assert_exit_code(0);
    assert!(
        env.read("other.toml")
            .contains("\nimplementer = \"anthropic\"\nreviewers = [\"google\"]\n")
    );
}

#[test]
fn doctor_without_agents_prints_setup_hints() {
    let env = TestEnv::outside_git();
    env.clear_user_config();
    env.run_text("doctor")
        .assert_exit_code(1)
        .assert_output_contains("npm install -g @openai/codex")
        .assert_output_contains("review demo");
}

#[test]
fn doctor_with_one_usable_agent_does_not_print_ready() {
    let env = TestEnv::outside_git();
    env.clear_user_config();
    env.append_user_config("[agents.only]\ncommand = ['true']\nmodel = 'acme/one'");
    let output = env.run_text("doctor --offline only").assert_exit_code(0);
    assert!(!output.assert_output_contains("has no pair").combined_output().contains("Ready"));
}

#[test]
fn doctor_offline_sends_no_request() {
    let mut env = TestEnv::outside_git();
    env.clear_user_config();
    let mock = env.connect_mock(&[Anthropic, Google], [text_response(reply_no_findings())]);
    env.run_text("doctor --offline").assert_exit_code(0).assert_output_contains("not called");
    assert_eq!(mock.requests(), [] as [serde_json::Value; 0]);
}

#[test]
fn doctor_with_api_keys_reports_pair_and_rejected_key() {
    let mut env = TestEnv::outside_git();
    env.clear_user_config();
    let _mock = env.connect_mock(&[Anthropic, Google], [text_response(reply_no_findings())]);
    let report = env.run_json("doctor").assert_exit_code(0).json;
    assert_eq!(
        [&report["implementer"]["agent"], &report["reviewers"][0]["agent"]],
        ["anthropic", "google"]
    );
    assert_eq!(report["agents"][0]["answered_by"], "anthropic/claude-opus-5-6");

    let rejecting_mock = MockServer::start([MockResponse::Rejected(Rejection::BadKey)]);
    env.set_variables(&[("ANTHROPIC_BASE_URL", &rejecting_mock.url)]);
    env.run_json("doctor")
        .assert_exit_code(1)
        .assert_output_contains("Set ANTHROPIC_API_KEY to a valid key");
}

#[test]
fn doctor_with_agent_defined_on_branch_does_not_run_it() {
    let env = TestEnv::with_change();
    env.clear_user_config();
    env.commit(
        "review.toml",
        "agents.own = { command = ['sh', '-c', 'touch $TURNS/ran'], model = 'own/one' }",
    );
    env.run_json("doctor").assert_exit_code(1);
    assert!(!env.exists("../turns/ran"));
}
