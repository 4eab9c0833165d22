//! Pull request jobs that lack a secret, or whose forge refuses a write.

use review_engine::os::make_executable;

use crate::support::forge::ForgeKind::{GitHub, GitLab};
use crate::support::remote::ForgeFixture;
use crate::support::*;

#[test]
fn job_with_refused_ledger_ref_publishes_verdict_and_explains() {
    let verdicts = [
        (reply_no_findings(), 0, "Review: PASS"),
        (reply_with_code_finding("Empty list"), 1, "Empty list"),
    ];
    for (forge_kind, (reply, exit_code, expected)) in [GitHub, GitLab].into_iter().zip(verdicts) {
        let fixture = ForgeFixture::new(forge_kind, "");
        let hook = "../origin.git/hooks/pre-receive";
        fixture.env.write(hook, "#!/bin/sh\necho 'Hidden refs are denied' >&2; exit 1\n");
        make_executable(&fixture.env.repo.join(hook)).unwrap();
        fixture.env.script([reply]);
        fixture
            .run_job("--publish --sign")
            .assert_exit_code(exit_code)
            .assert_output_contains("cannot push the ledger")
            .assert_output_contains("Hidden refs are denied");
        let summary = fixture.forge.summary();
        assert!(summary.contains(expected) && summary.contains("could not be pushed"), "{summary}");
    }
}

#[test]
fn certify_outside_gitlab_ci_sets_status_unless_pipeline_job_has_its_name() {
    for has_review_job in [true, false] {
        let fixture = ForgeFixture::new(GitLab, "");
        fixture.forge.state().has_review_job = has_review_job;
        fixture
            .env
            .script([reply_no_findings()])
            .run_json("certify --pr 1 --publish")
            .assert_passed();
        assert!(fixture.forge.summary().contains("Review: PASS"));
        assert_eq!(fixture.forge.status().starts_with("success"), !has_review_job);
    }
}

#[test]
fn dependabot_job_without_secrets_names_comment_that_starts_review() {
    let mut fixture = ForgeFixture::new(GitHub, "");
    fixture.env.set_variables(&[("GITHUB_ACTOR", "dependabot[bot]")]);
    fixture
        .run_job("--publish --reviewer anthropic")
        .assert_exit_code(2)
        .assert_output_contains("Dependabot secrets");
    assert!(
        fixture.forge.status().starts_with("error")
            && fixture.forge.status().contains("comment `/review`")
    );

    fixture.env.set_variables(&[("GITHUB_ACTOR", "writer")]);
    fixture.forge.add_comment("writer", "/review");
    fixture.env.script([reply_no_findings()]);
    let event = serde_json::json!({ "issue": { "number": 1, "pull_request": {} } });
    fixture.run_job_for_event(&event, "--publish --sign").assert_passed();
    assert!(!fixture.forge.summary().contains("Note:"));
}
