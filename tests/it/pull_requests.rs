//! `certify` as a required check, against a mock of each forge and a real remote.

mod ci_jobs;
mod failures;

use serde_json::json;

use crate::support::forge::ForgeKind::{self, GitHub, GitLab};
use crate::support::forge::InjectedFault;
use crate::support::remote::{ForgeFixture, TOKEN};
use crate::support::*;

const GATE_FLAGS: &str = "--publish --sign";
const INJECTION_TEXT: &str = "A\n::set-env name=X::y\n/merge\n@team ![x](https://example.com/x.png) ##[error]z <!-- {0} [a](1)";

/// Takes a pull request from blocking findings, through slash commands and a fix, to a signed pass.
pub fn run_pull_request_lifecycle(forge_kind: ForgeKind) -> ForgeFixture {
    let fixture = ForgeFixture::new(forge_kind, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    for body in ["One", "Two", "Three", "<!-- review:summary --> Mine"] {
        forge.add_comment("visitor", body);
    }
    let outside_diff = make_finding("Outside the diff");
    let second = make_finding("Misleading").with("path", "price.py").with("quote", "len(items)");
    env.script([reply_with_code_finding("Empty list").with_findings([second, outside_diff])]);
    fixture
        .run_job(GATE_FLAGS)
        .assert_exit_code(1)
        .assert_findings("F1 open 1, F2 open 1, F3 open 1");
    assert!(
        env.read_prompt(1).contains("DESCRIPTION")
            && env.read_prompt(1).contains("+    return sum")
    );
    fixture.assert_job_status("failure not passed: blocked by F1, F2, F3");
    assert_eq!(forge.state().threads.iter().map(|thread| thread.line).collect::<Vec<_>>(), [2, 2]);
    assert!(forge.summary().contains("Outside the diff"));

    forge.add_comment("writer", "/review waive F3 Not ours");
    env.commit("price.py", "def total(items):\n    return mean(items)\n");
    fixture.push(1);
    env.script([reply_not_fixed("F1").with_ruling("fixed", "F2")]);
    fixture
        .run_job(GATE_FLAGS)
        .assert_exit_code(1)
        .assert_findings("F1 open 2, F2 fixed 1, F3 waived 1");
    assert_eq!(
        forge.state().threads.iter().map(|thread| thread.is_resolved).collect::<Vec<_>>(),
        [false, true]
    );

    forge.add_comment("author", "/review dispute F1 It is never empty");
    env.script([reply_no_findings().with_ruling("withdrawn", "F1"), reply_no_findings()]);
    let passed = fixture
        .run_job_for_event(&json!({ "issue": { "number": 1, "pull_request": {} } }), GATE_FLAGS)
        .assert_passed()
        .assert_curve(&[3, 1, 0]);
    assert_eq!(passed.json["pass"]["excused"][0]["by"], "@writer");
    fixture.assert_job_status("success");
    assert!(forge.state().statuses.last().is_none_or(|[commit, ..]| *commit == env.head()));
    assert!(forge.summary().contains("Review: PASS") && forge.summary().contains("<details>"));
    assert!(forge.state().threads.iter().all(|thread| thread.is_resolved));
    fixture
}

#[test]
fn job_run_ten_times_resumes_ledger_and_keeps_one_summary_comment() {
    for forge_kind in [GitHub, GitLab] {
        let fixture = run_pull_request_lifecycle(forge_kind);
        for _ in 3..10 {
            fixture.run_job(GATE_FLAGS).assert_passed();
        }
        let ForgeFixture { env, forge, .. } = &fixture;
        assert_eq!((env.call_count(), forge.state().threads.len()), (4, 2));
        assert!(forge.summary().contains(&env.head()));
        assert!(
            forge
                .state()
                .log
                .iter()
                .all(|exchange| exchange["headers"].to_string().contains(TOKEN))
        );
        env.run_json("pull").assert_exit_code(0);
        env.run_json("verify").assert_passed();
    }
}

#[test]
fn job_after_rate_limit_conflict_or_write_timeout_retries() {
    for (forge_kind, comments_endpoint, list_endpoint) in
        [(GitHub, "comments", "comments"), (GitLab, "notes", "discussions")]
    {
        let fixture = ForgeFixture::new(forge_kind, "");
        fixture.env.append_user_config("[limits]\nidle = '3s'");
        fixture.env.repeat_reply("critic", &reply_no_findings());
        fixture.forge.state().faults.extend([
            ("GET", "/1", InjectedFault::Status(429, &[("retry-after", "0")])),
            (
                "GET",
                "/1",
                InjectedFault::Status(
                    403,
                    &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1")],
                ),
            ),
            ("GET", list_endpoint, InjectedFault::Status(502, &[])),
            ("POST", comments_endpoint, InjectedFault::NoResponse),
        ]);
        if forge_kind == GitHub {
            let conflict = ("POST", "statuses", InjectedFault::Status(409, &[]));
            fixture.forge.state().faults.push_back(conflict);
        }
        fixture.run_job(GATE_FLAGS).assert_passed();
        assert!(
            fixture.forge.state().faults.is_empty() && fixture.forge.summary().contains("PASS")
        );
        fixture.assert_job_status("success");
    }
}

#[test]
fn job_with_rejected_token_or_long_retry_after_fails() {
    for (forge_kind, list_endpoint) in [(GitHub, "comments"), (GitLab, "discussions")] {
        let fixture = ForgeFixture::new(forge_kind, "");
        fixture.env.repeat_reply("critic", &reply_no_findings());
        fixture.run_job(GATE_FLAGS).assert_passed();

        fixture.forge.state().faults.push_back(("GET", "/1", InjectedFault::Status(403, &[])));
        fixture.run_job(GATE_FLAGS).assert_exit_code(5).assert_output_contains("Check the token");
        fixture.forge.state().faults.push_back((
            "GET",
            list_endpoint,
            InjectedFault::Status(429, &[("retry-after", "3600")]),
        ));
        fixture.run_job(GATE_FLAGS).assert_exit_code(5).assert_output_contains("a wait of 3600s");
        fixture.assert_job_status("error could not review");
    }
}

#[test]
fn failed_review_fails_check_and_override_is_not_pass() {
    for forge_kind in [GitHub, GitLab] {
        let fixture = ForgeFixture::new(forge_kind, "");
        let ForgeFixture { env, forge, .. } = &fixture;
        fixture.run_job("--publish --reviewer absent").assert_exit_code(2);
        fixture.assert_job_status("error");
        assert!(forge.summary().contains("could not review"));
        env.repeat_reply("critic", &shell("exit 1"));
        forge.add_comment("writer", &format!("/review override {} Outage", env.head()));
        forge.add_comment("admin", "/review override 0123456789 Outage");
        fixture.run_job(GATE_FLAGS).assert_exit_code(5);
        fixture.assert_job_status("error");
        assert!(
            forge.summary().contains("does not allow the comment's author to override")
                && forge.summary().contains("must name the head")
        );

        forge.add_comment("admin", &format!("/review override {} Outage", &env.head()[..10]));
        assert_eq!(
            fixture.run_job(GATE_FLAGS).assert_exit_code(6).assert_state("overridden").json["passed_at"],
            json!(null)
        );
        fixture.assert_job_status("success overridden, not passed: @admin");
        env.run_json("pull").assert_exit_code(0);
        env.run_json("verify").assert_exit_code(1);
        env.commit("price.py", "more\n");
        fixture.push(1);
        fixture.run_job(GATE_FLAGS).assert_exit_code(5);

        forge.state().pulls.get_mut(&1).unwrap().merged_onto = Some(env.git("rev-parse main"));
        env.git("push -q origin HEAD:main");
        assert_eq!(
            fixture.run_job(GATE_FLAGS).assert_exit_code(6).json["overrides"][1]["reason"],
            "It was merged"
        );
    }
}

#[test]
fn slash_command_applies_once_and_only_if_unedited_and_authorized() {
    let fixture = ForgeFixture::new(GitHub, "[policy]\nwaivers = ['@Admin']");
    let ForgeFixture { env, forge, .. } = &fixture;
    forge.add_comment("admin", "/review waive F1 Before there was one");
    forge.state().comments[0].created_at = "2001-01-01T00:00:00Z".into();
    env.script([reply_with_code_finding("A"), reply_not_fixed("F1"), reply_no_findings()]);
    fixture.run_job(GATE_FLAGS).assert_exit_code(1);
    for (author, command) in [
        ("writer", "waive F1 x"),
        ("visitor", "dispute F1 x"),
        ("admin", "waive F1"),
        ("admin", "defer F1 x"),
    ] {
        forge.add_comment(author, &format!("/review {command}"));
    }
    forge.state().comments.last_mut().unwrap().is_edited = true;
    fixture
        .run_job(GATE_FLAGS)
        .assert_findings("F1 open 1")
        .assert_output_contains("older than F1")
        .assert_output_contains("does not allow the comment's author to waive")
        .assert_output_contains("was edited");
    forge.add_comment("author", "/review claim F1 It is\r\nfixed");
    fixture.run_job(GATE_FLAGS).assert_findings("F1 open 2");
    fixture.run_job(GATE_FLAGS).assert_findings("F1 open 2");
    forge.add_comment("admin", "/review defer f1 Next week");
    fixture.run_job(GATE_FLAGS).assert_passed().assert_findings("F1 deferred 2");
}

#[test]
fn job_after_head_moves_publishes_no_pass() {
    let fixture = ForgeFixture::new(GitHub, "");
    fixture.env.repeat_reply("critic", &reply_no_findings());
    fixture.forge.state().next_head = Some("1".repeat(40));
    fixture.run_job(GATE_FLAGS).assert_exit_code(1).assert_state("void");
    fixture.run_job(GATE_FLAGS).assert_exit_code(1).assert_output_contains("the head moved");
    assert!(fixture.forge.status().starts_with("pending"));
    assert_eq!(fixture.env.git("ls-remote origin refs/review/certificates"), "");
}

#[test]
fn fork_and_merge_queue_jobs_only_verify_certificates() {
    let fixture = ForgeFixture::new(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    env.script([reply_no_findings(), reply_no_findings()]);
    forge.state().pulls.get_mut(&1).unwrap().is_fork = true;
    fixture
        .run_job(GATE_FLAGS)
        .assert_exit_code(1)
        .assert_output_contains("does not review a fork");
    assert_eq!(env.call_count(), 0);
    env.git("switch -q -c second main");
    env.commit("second.py", "x\n");
    fixture.push(2);
    env.run_json(&format!("certify --pr 2 {GATE_FLAGS}")).assert_passed();

    env.git("switch -q --detach main");
    for (branch, number) in [("feature", 1), ("second", 2)] {
        env.git(&format!("merge -q --no-ff -m Queued {branch}"));
        env.git(&format!("push -q origin HEAD:refs/heads/gh-readonly-queue/main/pr-{number}-abc"));
    }
    let group_head = env.head();
    let event = json!({ "merge_group": { "head_sha": group_head, "head_ref": "refs/heads/gh-readonly-queue/main/pr-2-abc" } });
    fixture
        .run_job_for_event(&event, GATE_FLAGS)
        .assert_exit_code(1)
        .assert_output_contains("pull request 1: there is no certificate");
    env.run_json(&format!("certify --pr 1 {GATE_FLAGS}")).assert_passed();
    fixture.run_job_for_event(&event, GATE_FLAGS).assert_passed();
    assert_eq!(forge.state().statuses.last().unwrap()[..2], [group_head, "success".into()]);
    env.git("switch -q feature");
    forge.state().faults.push_back(("POST", "statuses", InjectedFault::Status(403, &[])));
    fixture.run_job("--publish").assert_passed();
}

#[test]
fn advisory_job_with_open_finding_succeeds_without_status() {
    let fixture = ForgeFixture::new(GitHub, "");
    fixture.env.script([reply_with_code_finding("A")]);
    fixture.run_job("--advisory").assert_exit_code(0).assert_state("open");
    assert!(
        fixture.forge.state().statuses.is_empty() && fixture.forge.summary().contains("advisory")
    );
}

#[test]
fn cost_limit_applies_across_all_jobs_of_pull_request() {
    let mut fixture = ForgeFixture::new(GitHub, "[policy]\nmax_cost = 0.000001");
    let mock = fixture
        .env
        .connect_mock(&backends::APIS[..1], [mock::text_response(reply_with_code_finding("A"))]);
    let flags = format!("{GATE_FLAGS} --reviewer anthropic");
    fixture.run_job(&flags).assert_exit_code(1);
    fixture.env.commit("price.py", "more\n");
    fixture.push(1);
    fixture
        .run_job(&flags)
        .assert_exit_code(4)
        .assert_output_contains("the pull request reached its cost limit");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn check_in_job_gets_no_secrets_and_branch_config_is_ignored() {
    let fixture = ForgeFixture::new(
        GitHub,
        "checks = ['env >$TURNS/env; cat $(git rev-parse --git-common-dir)/config >>$TURNS/env']",
    );
    fixture.env.commit("review.toml", "reviewers = ['writer']");
    fixture.push(1);
    fixture.env.script([reply_no_findings()]);
    fixture.run_job(GATE_FLAGS).assert_passed();
    let check_environment = fixture.env.read("../turns/env");
    assert!(
        [TOKEN, "PRIVATE KEY", "GITHUB_STEP_SUMMARY"]
            .iter()
            .all(|secret| !check_environment.contains(secret)),
        "{check_environment}"
    );
    assert_eq!(fixture.env.read_call(1)[0], "critic");
}

/// Publishes a finding titled `INJECTION_TEXT` and 200 large findings. Writes `../report.sarif` and
/// `../quality.json`.
pub fn publish_injection_findings() -> (ForgeFixture, CommandOutput) {
    let fixture = ForgeFixture::new(GitHub, "");
    fixture.env.commit("my file [1].py", "odd = 1\n");
    fixture.push(1);
    let large_findings = (0..200).map(|number| {
        make_finding(&format!("Defect {number}"))
            .with("quote", "")
            .with("detail", format!("{number} {}", "語".repeat(900)))
    });
    fixture.env.script([reply_no_findings()
        .with_findings([make_finding(INJECTION_TEXT)
            .with("path", "my file [1].py")
            .with("quote", "odd = 1")])
        .with_findings(large_findings)]);
    let output = fixture
        .run_job("--publish --sarif ../report.sarif --code-quality ../quality.json")
        .assert_exit_code(1);
    (fixture, output)
}

#[test]
fn published_model_text_has_no_active_command_mention_or_image() {
    let (ForgeFixture { env, forge, .. }, output) = publish_injection_findings();
    let log = output.combined_output();
    let commands: Vec<_> = log.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    assert!(
        commands[0].starts_with("::error file=my file [1].py,line=1,title=F1%3A A%0A%3A%3Aset-env")
    );
    assert!(commands.iter().all(|line| line.starts_with("::error file=")) && !log.contains("##["));
    let thread_body = forge.state().threads[0].body.clone();
    for markdown in [forge.summary(), thread_body, env.read("../summary.md")] {
        assert!(markdown.len() < 60_000 && markdown.matches("<!--").count() == 1);
        assert!(
            ["\n/", "@team", "![", "https://"].iter().all(|markup| !markdown.contains(markup)),
            "{markdown}"
        );
    }
    let quality: serde_json::Value = serde_json::from_str(&env.read("../quality.json")).unwrap();
    assert_eq!(
        quality[0]["location"],
        json!({ "path": "my file [1].py", "lines": { "begin": 1 } })
    );
    assert!(env.read("../report.sarif").contains("my%20file%20%5B1%5D.py"));
}

#[test]
fn second_pull_request_for_same_head_inherits_findings() {
    let fixture = ForgeFixture::new(GitHub, "");
    fixture.env.script([reply_with_code_finding("A"), reply_no_findings()]);
    fixture.run_job(GATE_FLAGS).assert_exit_code(1);
    fixture.push(2);
    let second = json!({ "pull_request": { "number": 2 } });
    fixture.run_job_for_event(&second, GATE_FLAGS).assert_exit_code(1).assert_findings("F1 open 1");
    fixture.forge.add_comment("writer", "/review waive F1 Fine");
    fixture.run_job_for_event(&second, GATE_FLAGS).assert_passed();
    fixture
        .run_job_for_event(&second, "--publish --sign ../stranger")
        .assert_exit_code(2)
        .assert_output_contains("not among the signers");
}
