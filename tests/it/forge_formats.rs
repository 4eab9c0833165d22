//! Validates GitHub requests, SARIF reports and CI files against their official schemas.

use std::process::Command;

use serde_json::Value;

use crate::init::ci::POLYGLOT_PROJECT;
use crate::pull_requests::{publish_injection_findings, run_pull_request_lifecycle};
use crate::support::forge::ForgeKind;
use crate::support::*;
use crate::watch;

const PROJECT_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");

/// Runs `command`, a validator that `scripts/test-forge-formats` puts on the PATH.
#[track_caller]
fn assert_validator_succeeds(env: &TestEnv, command: &str) {
    let output = Command::new("sh")
        .args(["-c", command])
        .env("PROJECT", PROJECT_DIRECTORY)
        .current_dir(&env.repo)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{command}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn github_requests_and_responses_match_openapi_description() {
    for fixture in [
        run_pull_request_lifecycle(ForgeKind::GitHub),
        watch::run_watch_lifecycle(ForgeKind::GitHub),
    ] {
        fixture
            .env
            .write("../log.json", Value::from(fixture.forge.state().log.clone()).to_string());
        assert_validator_succeeds(
            &fixture.env,
            r#"python3 "$PROJECT/fixtures/forge/validate.py" exchanges ../log.json"#,
        );
    }
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn sarif_report_with_unsafe_text_matches_schema() {
    assert_validator_succeeds(
        &publish_injection_findings().0.env,
        r#"check-jsonschema --regex-variant python --schemafile "$SARIF_SCHEMA" ../report.sarif"#,
    );
}

/// Runs `init --ci FORGE` in an empty project, and in one that needs every installation step.
fn initialize_projects(forge: &str) -> [TestEnv; 2] {
    [&[][..], &POLYGLOT_PROJECT].map(|files| {
        let env = TestEnv::with_remote("");
        for (path, text) in files {
            env.write(path, text);
        }
        env.run_json(&format!("init --ci {forge}")).assert_exit_code(0);
        env
    })
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn init_ci_github_writes_valid_workflow() {
    for env in initialize_projects("github") {
        env.write(
            ".review-action/action.yml",
            env.read(&format!("{PROJECT_DIRECTORY}/action.yml")),
        );
        assert_validator_succeeds(&env, "actionlint");
    }
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn init_ci_gitlab_writes_valid_pipeline() {
    for env in initialize_projects("gitlab") {
        assert_validator_succeeds(
            &env,
            "check-jsonschema --builtin-schema gitlab-ci .gitlab/review.yml",
        );
    }
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn github_action_manifest_matches_schema() {
    assert_validator_succeeds(
        &TestEnv::without_commits(),
        r#"check-jsonschema --builtin-schema github-actions "$PROJECT/action.yml""#,
    );
}

#[test]
#[ignore = "run scripts/test-forge-formats"]
fn pre_commit_manifest_is_valid() {
    assert_validator_succeeds(
        &TestEnv::without_commits(),
        r#"pre-commit validate-manifest "$PROJECT/.pre-commit-hooks.yaml""#,
    );
}
