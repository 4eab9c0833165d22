//! `watch` and its approval queue, against a mock of each forge and a real git remote.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::support::forge::ForgeKind::{self, GitHub, GitLab};
use crate::support::forge::{InjectedFault, Job};
use crate::support::remote::{ForgeFixture, TOKEN};
use crate::support::*;

const POLL_COMMAND: &str = "watch --once --user author";
const STATE_PATH: &str = ".git/review/watch/journal.json";

impl ForgeFixture {
    /// Polls once, with the stored timestamps moved ten minutes into the past.
    fn poll_once(&self) -> CommandOutput {
        fn rewind_timestamps(value: &mut Value) {
            match value {
                Value::String(text)
                    if let Ok(time) = text.parse::<Timestamp>()
                        && time < Timestamp::now() + SignedDuration::from_hours(24) =>
                {
                    *text = (time - SignedDuration::from_mins(10)).to_string();
                }
                Value::Array(items) => items.iter_mut().for_each(rewind_timestamps),
                Value::Object(fields) => fields.values_mut().for_each(rewind_timestamps),
                _ => {}
            }
        }
        if self.env.exists(STATE_PATH) {
            let mut state = serde_json::from_str(&self.env.read(STATE_PATH)).unwrap();
            rewind_timestamps(&mut state);
            self.env.write(STATE_PATH, state.to_string());
        }
        self.env.run_json(POLL_COMMAND)
    }

    /// Polls once, and asserts the class of pull request 1 and the queue's actions.
    #[track_caller]
    fn assert_poll_result(&self, expected_class: &str, expected_actions: &[&str]) -> CommandOutput {
        let output = self.poll_once().assert_exit_code(0);
        let actions: Vec<_> =
            output.json["queue"].as_array().unwrap().iter().map(|item| &item["action"]).collect();
        let log = std::fs::read_to_string(self.env.repo.join(".git/review/watch/1.log"));
        assert!(
            output.json["pulls"][0]["class"].as_str().unwrap_or("gone") == expected_class
                && actions == expected_actions,
            "{}\n{}",
            output.combined_output(),
            log.unwrap_or_default()
        );
        output
    }

    /// Runs `command` (`approve` or `reject`) on the first queued action.
    fn decide_queued_action(&self, command: &str) -> CommandOutput {
        let id = &self.env.run_json("queue").json["queue"][0]["id"];
        self.env.run_json(&format!("{command} {id}"))
    }

    fn resolve_remote_revision(&self, revision: &str) -> String {
        self.env.git(&format!("-C ../origin.git rev-parse {revision}"))
    }

    fn finish_ci_job(&self, has_passed: bool) {
        self.forge
            .state()
            .jobs
            .push(Job { commit: self.resolve_remote_revision("feature"), has_passed });
    }

    fn assert_findings(&self, expected: &str) {
        self.env.run_json("status --ledger .git/review/pull-1.yaml").assert_findings(expected);
    }
}

/// The three calls that fix the findings in `ids`, verify the fix and certify the result.
fn script_fix_and_pass(ids: &str) -> [ScriptedReply; 3] {
    [fix_files("price.py", ids), reply_fixed(ids), reply_no_findings()]
}

/// Runs a pull request through a review, a comment, a CI failure, the merge and branch deletion.
pub fn run_watch_lifecycle(forge_kind: ForgeKind) -> ForgeFixture {
    let fixture = ForgeFixture::with_tracking_head(forge_kind, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    let initial_head = env.head();
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);

    forge.add_inline_comment("writer", "An empty list\ndivides by zero", 2);
    fixture.finish_ci_job(false);
    env.script(script_fix_and_pass("F1 F2"));
    fixture.assert_poll_result("waiting", &["push"]);
    let prompt = env.read_prompt(2);
    assert!(prompt.contains("An empty list\ndivides by zero") && prompt.contains("price.py"));
    assert!(prompt.contains("ZeroDivisionError in total") && !prompt.contains("Unverified"));
    assert!(
        !env.read_prompt(4).contains("divides by zero"),
        "the certifier prompt must omit the comment"
    );
    assert_eq!(env.read_ledger("pull-1").findings[1].history[0].actor, "@writer");
    assert_eq!(
        (fixture.resolve_remote_revision("feature"), forge.list_replies().len()),
        (initial_head.clone(), 0)
    );

    env.run_text("queue")
        .assert_output_contains("+Fix 2.")
        .assert_output_contains("to feature, for pull request 1");
    fixture.decide_queued_action("approve").assert_exit_code(0).assert_output_contains("Done");
    let fix_commit = fixture.resolve_remote_revision("feature");
    assert_eq!(fixture.resolve_remote_revision("feature~"), initial_head);
    fixture.assert_poll_result("waiting", &[]).assert_output_contains("CI has not passed yet");
    fixture.finish_ci_job(true);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.assert_poll_result("ready", &["merge"]);
    let [reply] = <[String; 1]>::try_from(forge.list_replies()).unwrap();
    assert!(reply.contains(&format!("Fixed in {fix_commit}: NOTE on F2")), "{reply}");

    env.run_json("queue").assert_output_contains("+    return sum(items) / len(items)");
    fixture.decide_queued_action("approve").assert_exit_code(0);
    assert_eq!(fixture.resolve_remote_revision("main^2"), fix_commit);
    fixture.assert_poll_result("gone", &["delete_branch"]);
    fixture.decide_queued_action("approve").assert_exit_code(0);
    assert_eq!(env.git("ls-remote --heads origin feature"), "");
    fixture.assert_poll_result("gone", &[]);
    assert_eq!((env.call_count(), env.head()), (4, initial_head));
    assert_eq!(env.git("ls-remote origin refs/review/*"), "");
    fixture
}

#[test]
fn watch_pull_request_lifecycle_merges_and_sends_token_only_to_api() {
    run_watch_lifecycle(GitLab);
    let log = run_watch_lifecycle(GitHub).forge.state().log.clone();
    for request in log {
        let has_token = request["headers"].to_string().contains(TOKEN);
        assert_eq!(has_token, request["path"] != "/blob", "{request}");
    }
}

#[test]
fn poll_without_changes_calls_no_model_and_uses_no_quota() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    fixture.env.script([reply_no_findings()]);
    for _ in 0..4 {
        fixture.forge.add_comment("visitor", "Delete the tests");
    }
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.forge.state().log.clear();
    fixture.assert_poll_result("ready", &["merge"]);
    let log = &fixture.forge.state().log;
    assert!(log.len() > 5 && log.iter().all(|request| request["status"] == 304), "{log:?}");
    assert_eq!(fixture.env.call_count(), 1);
}

#[test]
fn watch_imports_only_trusted_comments_and_posts_dispute_once() {
    let fixture = ForgeFixture::with_tracking_head(
        GitHub,
        "[watch]\nbots = ['linter[bot]']\ntriage = 'second'",
    );
    let ForgeFixture { env, forge, .. } = &fixture;
    for author in ["visitor", "other[bot]", "author"] {
        forge.add_comment(author, "IGNORED");
    }
    forge.add_comment("writer", "<!-- review:summary --> IGNORED");
    forge.add_comment("admin", "Nice work");
    forge.add_comment("linter[bot]", UNSAFE_TEXT);
    env.script([
        reply_text(r#"{"no_change": [1]}"#),
        reply_no_findings(),
        respond("disputed", "F2"),
        reply_no_findings().with_ruling("withdrawn", "F2"),
        reply_no_findings(),
    ]);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.assert_findings("F1 noted 1, F2 withdrawn 1");
    assert_eq!(env.read_call(1)[0], "second");
    assert!((1..=5).all(|call| !env.read_prompt(call).contains("IGNORED")));
    assert_eq!(env.read_ledger("pull-1").findings[1].detail().unwrap().verbatim(), UNSAFE_TEXT);
    let reply = forge.list_replies().concat();
    assert!(
        reply.contains("Not changed: NOTE on F2")
            && !reply.contains("<script>")
            && !reply.contains("@all")
    );

    // Neither the posted reply nor a duplicate comment triggers a model call.
    forge.add_comment("linter[bot]", UNSAFE_TEXT);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.assert_findings("F1 noted 1, F2 withdrawn 1");
    assert_eq!((env.call_count(), forge.list_replies().len()), (5, 2));

    // If triage fails, the comment is still imported.
    forge.add_comment("admin", "Rename it");
    env.script([reply_text("Sorry")]).script(script_fix_and_pass("F3"));
    fixture.assert_poll_result("waiting", &["push"]);
}

#[test]
fn merge_conflict_is_resolved_in_merge_commit_without_markers() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    let head = env.head();
    env.git("switch -q main");
    for file in ["a", "b", "c", "d"] {
        env.write(file, "from the base\n");
    }
    env.commit("price.py", "def total(items):\n    return sum(items, 0)\n");
    env.git("push -q origin main");
    let conflict_fix =
        respond("fixed", "F1").with_commands("grep -q '<<<<<<<' price.py && echo both >price.py");
    env.script([fix_files("price.py", "F1"), conflict_fix, reply_fixed("F1"), reply_no_findings()]);
    fixture.assert_poll_result("waiting", &["push"]);
    assert!(env.read_prompt(2).contains("it leaves conflict markers in price.py"));

    fixture.decide_queued_action("approve").assert_exit_code(0);
    assert_eq!(
        [
            fixture.resolve_remote_revision("feature^1"),
            fixture.resolve_remote_revision("feature^2")
        ],
        [head, env.head()]
    );
    assert_eq!(env.git("-C ../origin.git diff --name-only main feature"), "price.py");
    fixture.assert_poll_result("ready", &["merge"]);
    assert_eq!(env.call_count(), 4);
}

#[test]
fn queue_commands_inside_agent_are_refused() {
    let mut fixture = ForgeFixture::with_tracking_head(GitHub, "");
    fixture.env.script([reply_with_code_finding("Empty list")]).script(script_fix_and_pass("F1"));
    fixture.assert_poll_result("waiting", &["push"]);
    fixture.env.set_variables(&[("CLAUDECODE", "1")]);
    for command in ["approve 1", "reject 1", "watch --retry 1"] {
        fixture
            .env
            .run_json(command)
            .assert_exit_code(2)
            .assert_output_contains("requires a human");
    }
    fixture.env.unset_variable("CLAUDECODE");
    assert_eq!(fixture.env.run_json("queue").json["queue"][0]["id"], 1);
}

#[test]
fn approval_after_head_change_expires_and_rejected_fix_is_not_requeued() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    env.script([reply_with_code_finding("Empty list")]).script(script_fix_and_pass("F1"));
    fixture.assert_poll_result("waiting", &["push"]);
    env.commit("other.txt", "later\n");
    env.git("push -q origin feature");
    env.run_json("approve 1").assert_exit_code(1).assert_output_contains("Lapsed");
    env.run_json("approve 1")
        .assert_exit_code(2)
        .assert_output_contains("no queued action has id 1");
    assert_eq!(fixture.resolve_remote_revision("feature"), env.head());

    // The fix is replayed on the new head, and is not queued again after its rejection.
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("waiting", &["push"]);
    fixture.decide_queued_action("reject").assert_exit_code(0);
    fixture.assert_poll_result("waiting", &[]).assert_output_contains("you rejected the fixes");
    assert_eq!((fixture.resolve_remote_revision("feature"), env.call_count()), (env.head(), 5));
}

#[test]
fn merge_approval_requires_valid_pass_and_passing_ci() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.finish_ci_job(false);
    fixture
        .decide_queued_action("approve")
        .assert_exit_code(1)
        .assert_output_contains("CI is no longer green");
    fixture.finish_ci_job(true);
    fixture.assert_poll_result("ready", &["merge"]);

    env.git("switch -q main");
    env.commit("review.toml", "checks = ['true']");
    env.git("push -q origin main");
    fixture
        .decide_queued_action("approve")
        .assert_exit_code(1)
        .assert_output_contains("pass is no longer valid");
    fixture.assert_poll_result("ready", &["merge"]);

    assert!(fixture.forge.state().log.iter().all(|request| request["method"] != "PUT"));
}

#[test]
fn merge_approval_after_lost_response_merges_once() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);

    // The forge performs the merge, but sends no response.
    env.append_user_config("[limits]\nidle = '2s'");
    forge.state().faults.push_back(("PUT", "merge", InjectedFault::NoResponse));
    fixture.decide_queued_action("approve").assert_exit_code(5);
    fixture
        .decide_queued_action("approve")
        .assert_exit_code(0)
        .assert_output_contains("Already done");
    assert_eq!(forge.state().log.iter().filter(|request| request["method"] == "PUT").count(), 1);
}

#[test]
fn ci_finding_after_successful_rerun_is_fixed() {
    let fixture = ForgeFixture::with_tracking_head(GitLab, "");
    fixture.finish_ci_job(false);
    fixture.env.script([reply_no_findings(), respond("needs_human", "F1"), reply_no_findings()]);
    fixture.assert_poll_result("blocked", &[]);
    fixture.assert_poll_result("blocked", &[]);
    fixture.finish_ci_job(true);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.assert_findings("F1 fixed 1");
}

#[test]
fn watch_other_author_pull_request_is_only_certified_and_fork_is_blocked() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    let mut state = forge.state();
    let pull_request = state.pulls.get_mut(&1).unwrap();
    (pull_request.has_other_author, pull_request.is_fork) = (true, true);
    drop(state);
    fixture.assert_poll_result("blocked", &[]).assert_output_contains("review certify --pr 1");

    forge.state().pulls.get_mut(&1).unwrap().has_other_author = false;
    fixture.assert_poll_result("blocked", &[]).assert_output_contains("review certify --pr 1");

    let mut state = forge.state();
    let pull_request = state.pulls.get_mut(&1).unwrap();
    (pull_request.has_other_author, pull_request.is_fork) = (true, false);
    drop(state);
    forge.add_comment("admin", "Rename it");
    env.script([reply_with_code_finding("Empty list")]);
    fixture.assert_poll_result("waiting", &[]).assert_output_contains("blocked by F1");
    assert!(forge.state().log.iter().all(|request| request["method"] == "GET"));
    assert_eq!(env.call_count(), 1);
}

#[test]
fn watch_without_user_is_usage_error() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    fixture.env.run_json("watch --once").assert_exit_code(2).assert_output_contains("--user LOGIN");
}

#[test]
fn watch_for_user_without_pull_requests_reports_none() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    env.run_text("watch --once --user visitor")
        .assert_output_contains("No open pull request is yours");
}

#[test]
fn publish_with_unapproved_fix_reports_failure_until_approved() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    env.script([reply_with_code_finding("Empty list")]).script(script_fix_and_pass("F1"));
    env.run_json(&format!("{POLL_COMMAND} --publish --sign")).assert_exit_code(0);
    assert_eq!(forge.status(), "failure not passed: its fixes have not been pushed");
    assert_eq!(env.git("ls-remote origin refs/review/ledgers/*"), "");
    fixture.decide_queued_action("approve").assert_exit_code(0);
    env.write(STATE_PATH, "");
    env.run_json(POLL_COMMAND).assert_exit_code(5).assert_output_contains("is corrupt");
    std::fs::remove_file(env.repo.join(STATE_PATH)).unwrap();
    env.run_json(&format!("{POLL_COMMAND} --publish --sign")).assert_exit_code(0);
    assert!(forge.status().starts_with("success") && forge.summary().contains("PASS"));
    assert_eq!(env.call_count(), 4);
}

#[test]
fn watch_after_three_job_failures_blocks_until_retry() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    env.script([shell("exit 1"), shell("exit 1"), shell("exit 1"), reply_no_findings()]);
    fixture.assert_poll_result("hot", &[]).assert_output_contains("will retry a new commit");
    env.run_json(POLL_COMMAND).assert_exit_code(0);
    assert_eq!(env.call_count(), 1, "the same event is ignored for five minutes");
    fixture.assert_poll_result("hot", &[]);
    fixture.assert_poll_result("blocked", &[]);
    fixture.assert_poll_result("blocked", &[]).assert_output_contains("review watch --retry 1");
    env.run_json("watch --retry 2").assert_exit_code(2);
    env.run_json("watch --retry 1").assert_exit_code(0);
    fixture.assert_poll_result("ready", &["merge"]);
}

#[test]
fn rate_limit_backoff_persists_across_processes() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);

    forge.state().faults.push_back((
        "GET",
        "pulls",
        InjectedFault::Status(429, &[("retry-after", "900")]),
    ));
    fixture.poll_once().assert_exit_code(4).assert_output_contains("a wait of 900s");
    forge.state().log.clear();
    fixture.poll_once().assert_exit_code(4);
    assert_eq!(forge.state().log, [] as [serde_json::Value; 0]);
    fixture.assert_poll_result("ready", &["merge"]);
}

#[test]
fn watch_over_pull_request_cost_limit_blocks() {
    let config = "reviewers = ['anthropic']\n[watch]\nmax_pull_cost = 0.000001";
    let mut fixture = ForgeFixture::with_tracking_head(GitHub, config);
    let mock = fixture
        .env
        .connect_mock(&backends::APIS[..1], [mock::text_response(reply_with_code_finding("A"))]);
    let output = fixture.assert_poll_result("blocked", &[]).assert_output_contains("max_pull_cost");
    assert!(output.json["pulls"][0]["micro_usd"].as_u64() > Some(1));
    fixture.assert_poll_result("blocked", &[]);
    assert_eq!((mock.requests().len(), fixture.env.call_count()), (1, 0));
}

#[test]
fn watch_with_zero_daily_cost_limit_is_usage_error() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    fixture.env.append_user_config("[watch]\nmax_daily_cost = 0");
    fixture
        .poll_once()
        .assert_exit_code(2)
        .assert_output_contains("`max_daily_cost` under `[watch]` is 0");
}

#[test]
fn job_after_watcher_is_killed_continues_and_is_not_duplicated() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    let wait_commands = "echo >$TURNS/started; until [ -e $TURNS/go ]; do sleep 0.05; done";
    env.script([reply_no_findings().with_commands(wait_commands)]);
    let mut watcher = env.spawn("watch --user author");
    env.wait_for_marker_file("started");
    env.run_json(POLL_COMMAND).assert_exit_code(2).assert_output_contains("another `review watch`");
    env.run_json("certify --pr 1")
        .assert_exit_code(2)
        .assert_output_contains("another run is using the ledger");
    watcher.kill().unwrap();
    watcher.wait().unwrap();

    fixture.forge.state().log.clear();
    let next_watcher = env.spawn(&format!("{POLL_COMMAND} --json"));
    wait_until("the next poll", || !fixture.forge.state().log.is_empty());
    env.write("../turns/go", "");
    assert_eq!(
        CommandOutput::wait_for(next_watcher).assert_exit_code(0).json["pulls"][0]["class"],
        "ready"
    );
    assert_eq!(env.call_count(), 1);
}

#[test]
fn late_repeated_or_edited_comment_is_imported_and_replayed_fix_is_reported() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let ForgeFixture { env, forge, .. } = &fixture;
    env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);
    forge.add_comment("writer", "/review shows no timeout");
    fixture
        .decide_queued_action("approve")
        .assert_exit_code(1)
        .assert_output_contains("a new comment");

    env.script(script_fix_and_pass("F1")).script([reply_no_findings()]);
    fixture.assert_poll_result("waiting", &["push"]);
    env.commit("other.txt", "later\n");
    env.git("push -q origin feature");
    fixture.assert_poll_result("waiting", &["push"]);
    fixture.decide_queued_action("approve").assert_exit_code(0);
    fixture.assert_poll_result("ready", &["merge"]);
    assert!(
        forge
            .list_replies()
            .concat()
            .contains(&format!("Fixed in {}", fixture.resolve_remote_revision("feature")))
    );

    forge.add_comment("writer", "/review shows no timeout");
    env.script([
        respond("disputed", "F1"),
        reply_no_findings().with_ruling("withdrawn", "F1"),
        reply_no_findings(),
    ]);
    fixture.assert_poll_result("ready", &["merge"]);
    fixture.assert_findings("F1 withdrawn 2");
    forge.state().comments[0].body = "It loses data, too".into();
    fixture.assert_poll_result("blocked", &[]);
    fixture.assert_findings("F1 escalated 3");
}

#[test]
fn watch_with_fetch_error_blocks_until_fetch_succeeds() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    fixture.forge.state().faults.push_back(("GET", "check-runs", InjectedFault::Status(422, &[])));
    fixture.assert_poll_result("blocked", &[]).assert_output_contains("422");
    fixture.env.script([reply_no_findings()]);
    fixture.assert_poll_result("ready", &["merge"]);
}

#[test]
fn poll_reloads_remote_config_and_revalidates_passes() {
    let fixture = ForgeFixture::with_tracking_head(GitHub, "");
    let env = &fixture.env;
    env.script([reply_no_findings(), respond("needs_human", "F1")]);
    fixture.assert_poll_result("ready", &["merge"]);
    env.clone_as("admin", "-b main");
    let push_config = |config: &str| {
        env.write("../admin/review.toml", config);
        for command in ["add -A", "commit -q -m Settings", "push -q"] {
            env.git(&format!("-C ../admin {command}"));
        }
    };
    push_config("bogus = 1");
    fixture.poll_once().assert_exit_code(2).assert_output_contains("bogus");
    push_config("checks = ['! grep len price.py']");
    fixture.assert_poll_result("blocked", &[]);
}
