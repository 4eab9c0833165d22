//! The stop hook, with the hook's calling agent as the implementer, and `init --agent`.

use std::process::Stdio;

use ledger_schema::{FixOutcome, Independence};
use serde_json::{Value, json};

use crate::support::backends::Backend;
use crate::support::mock::MockResponse;
use crate::support::*;

const FIXED_CODE: &str = "def total(items):\n    return sum(items) / max(len(items), 1)\n";

impl TestEnv {
    /// Runs the stop hook. `reply` answers a blocked stop; `None` is the first stop after a user
    /// message.
    fn attempt_stop(&self, reply: Option<&ScriptedReply>) -> CommandOutput {
        self.attempt_stop_in_session(
            "one",
            reply.map(|scripted| format!("Done.\n{}", scripted.reply)).as_deref(),
        )
    }

    fn attempt_stop_in_session(&self, session_id: &str, message: Option<&str>) -> CommandOutput {
        let input = json!({
            "session_id": session_id, "model": "claude-opus-5-6",
            "stop_hook_active": message.is_some(), "last_assistant_message": message,
        });
        self.run_with_stdin("hook claude", &input.to_string()).assert_exit_code(0)
    }
}

impl CommandOutput {
    #[track_caller]
    fn assert_stop_blocked(self, expected: &str) -> Self {
        assert_eq!(self.json["decision"], "block", "{}", self.combined_output());
        assert!(
            self.json["reason"].as_str().unwrap().contains(expected),
            "{}",
            self.combined_output()
        );
        self
    }

    #[track_caller]
    fn assert_stop_allowed(self, expected: &str) {
        let message = self.json["systemMessage"].as_str().unwrap_or_default();
        assert!(
            self.json["decision"].is_null() && message.contains(expected),
            "{}",
            self.combined_output()
        );
    }
}

/// An environment in which the agent has edited `price.py` on the default branch.
fn create_env_with_edit() -> TestEnv {
    let env = TestEnv::with_change();
    env.git("switch -q main");
    env.write("price.py", CHANGED_CODE);
    env
}

#[test]
fn hook_with_question_allows_stop_and_reviews_at_next_stop() {
    let env = create_env_with_edit();
    let input = json!({ "session_id": "one", "last_assistant_message": "Round up or down?" });
    env.run_with_stdin("hook codex", &input.to_string()).assert_stop_allowed("not passed");
    assert_eq!(env.call_count(), 0);
    env.script([reply_with_code_finding("Empty list")])
        .attempt_stop(None)
        .assert_stop_blocked("F1");
}

#[test]
fn hook_with_question_about_finding_allows_stop_and_keeps_finding_open() {
    let env = create_env_with_edit();
    env.script([reply_with_code_finding("Empty list"), reply_fixed("F1"), reply_no_findings()]);
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.attempt_stop_in_session("one", Some("Should an empty list give 0, or raise?"))
        .assert_stop_allowed("asked you a question");
    env.write("price.py", FIXED_CODE);
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("PASS");
}

#[test]
fn hook_at_block_limit_allows_stop_and_resumes_after_user_message() {
    let mut env = create_env_with_edit();
    env.set_variables(&[("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "2")]);
    env.script([reply_with_code_finding("Empty list")])
        .attempt_stop(None)
        .assert_stop_blocked("F1");
    let empty_claim = respond("fixed", "F1");
    env.attempt_stop(Some(&empty_claim)).assert_stop_blocked("changed no file");
    env.attempt_stop(Some(&empty_claim)).assert_stop_allowed("only 2 blocked stops in a row");
    env.attempt_stop(None).assert_stop_blocked("F1");
}

#[test]
fn hook_with_long_findings_bounds_reason_and_names_file_with_the_rest() {
    let env = create_env_with_edit();
    let findings = ["Alpha", "Beta", "Gamma"].map(|title| {
        make_finding(title).with("detail", format!("{title} {}", format!("{title}é ").repeat(700)))
    });
    let output = env.script([reply_no_findings().with_findings(findings)]).attempt_stop(None);
    let reason = output.json["reason"].as_str().unwrap();
    assert!(reason.len() <= 10_000 && reason.contains("Alphaé") && !reason.contains("Gammaé"));
    assert!(
        reason.trim_end().ends_with("Answer each of F1, F2, F3, and end with the JSON object.")
    );
    let (_, path) = reason.split_once("Read them in ").unwrap();
    assert!(env.read(path.split_once(".\n").unwrap().0).contains("Gammaé"));
}

#[test]
fn hook_blocks_stop_until_pass_and_commits_nothing() {
    let env = create_env_with_edit();
    let head = env.head();
    env.script([reply_with_code_finding("Empty list"), reply_fixed("F1"), reply_no_findings()]);
    env.attempt_stop(None).assert_stop_blocked("DETAIL of Empty list");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_blocked("changed no file");
    env.write("price.py", FIXED_CODE);
    env.attempt_stop_in_session("one", Some("All done!"))
        .assert_stop_blocked("did not end with a valid answer");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("PASS");
    assert_eq!(env.attempt_stop(None).stdout, "");
    env.run_json("status").assert_output_contains("git commit && review certify");

    assert_eq!((env.head(), env.git("status --short")), (head, " M price.py".into()));
    let ledger = env.read_ledger("main");
    assert_eq!(
        ledger.committed_fixes().next().unwrap().implementer.model.to_string(),
        "anthropic/claude-opus-5-6"
    );
    assert_eq!(ledger.verdicts[0].independence, Independence::DifferentVendors);
    assert!(
        env.read_prompt(2).contains("NOTE on F1") && !env.read_prompt(3).contains("NOTE on F1")
    );
    assert_eq!(env.call_count(), 3);

    // After the user commits, the next edit is a separate change.
    env.commit("price.py", FIXED_CODE);
    assert_eq!(env.attempt_stop(None).stdout, "");
    env.write("new.py", "x = 1\n");
    env.script([reply_no_findings()]).attempt_stop(None).assert_stop_allowed("PASS");
    assert!(!env.read_prompt(4).contains("max(len"));
}

/// Runs the command that `review status` suggests, which must start with `review {subcommand}`.
fn run_next_command(env: &TestEnv, subcommand: &str) -> CommandOutput {
    let status = env.run_json("status");
    let arguments = status.json["next"].as_str().unwrap().strip_prefix("review ");
    let arguments = arguments.filter(|arguments| arguments.starts_with(subcommand));
    env.run_json(arguments.unwrap_or_else(|| panic!("{}", status.combined_output())))
}

#[test]
fn next_command_after_hook_finding_converges_uncommitted_edits() {
    let env = create_env_with_edit();
    env.script([reply_with_code_finding("Empty list")])
        .attempt_stop(None)
        .assert_stop_blocked("F1");
    env.script([fix_files("price.py", "F1"), reply_fixed("F1"), reply_no_findings()]);
    run_next_command(&env, "converge").assert_passed();
}

#[test]
fn next_command_after_hook_pass_and_commit_certifies_with_nothing_undelivered() {
    for branch in ["main", "topic"] {
        let env = create_env_with_edit();
        env.git(&format!("switch -q -C {branch}"));
        env.script([reply_with_code_finding("Empty list"), reply_fixed("F1"), reply_no_findings()]);
        env.attempt_stop(None).assert_stop_blocked("F1");
        env.write("price.py", FIXED_CODE);
        env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("PASS");
        env.git("commit -qam Average");
        assert!(env.run_json("status").json["undelivered"].is_null());
        let output = run_next_command(&env, "certify").assert_passed().combined_output();
        assert!(!output.contains("Undelivered"), "{output}");
    }
}

#[test]
fn hook_with_committed_edits_over_budget_rejects_fix() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("Empty list")]);
    env.attempt_stop(None).assert_stop_blocked("F1");
    for file in ["a", "b", "c", "d"] {
        env.commit(file, "scope creep\n");
    }
    env.attempt_stop(Some(&respond("fixed", "F1")))
        .assert_stop_blocked("4 files beyond the author's own");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("not passed");
    let ledger = env.read_ledger("feature");
    assert!(
        ledger.fix_attempts().all(|attempt| matches!(attempt.outcome, FixOutcome::Rejected { .. }))
    );
    assert_eq!((env.call_count(), env.git("diff --name-only main").lines().count()), (1, 5));
}

#[test]
fn hook_after_second_invalid_reply_allows_stop_without_pass() {
    let env = create_env_with_edit();
    env.script([reply_with_code_finding("Empty list")]);
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.attempt_stop_in_session("one", Some("Done")).assert_stop_blocked("valid answer");
    env.attempt_stop_in_session("one", Some("Done"))
        .assert_stop_allowed("the agent's reply is invalid");
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.run_json("status").assert_findings("F1 open 1");
}

#[test]
fn hook_after_config_edit_during_fix_allows_stop_without_pass() {
    let env = create_env_with_edit();
    env.script([reply_with_code_finding("Empty list")]);
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.write("review.toml", "reviewers = ['second']");
    env.attempt_stop(Some(&respond("disputed", "F1"))).assert_stop_allowed("review.toml changed");
    std::fs::remove_file(env.repo.join("review.toml")).unwrap();
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.run_json("status").assert_findings("F1 open 1");
}

#[test]
fn hook_after_escalation_allows_stop_without_pass() {
    let env = create_env_with_edit();
    env.script([
        reply_with_code_finding("Empty list"),
        reply_not_fixed("F1"),
        reply_not_fixed("F1"),
    ]);
    env.attempt_stop(None).assert_stop_blocked("F1");
    env.attempt_stop(Some(&respond("disputed", "F1"))).assert_stop_blocked("Ruled not_fixed");
    env.attempt_stop(Some(&respond("disputed", "F1"))).assert_stop_allowed("not passed");
    env.run_json("status").assert_state("needs_human").assert_findings("F1 escalated 3");
}

#[test]
fn hook_after_rejected_fix_does_not_attribute_its_edits_to_author() {
    let env = create_env_with_edit();
    env.script([reply_with_code_finding("Empty list")])
        .attempt_stop(None)
        .assert_stop_blocked("F1");
    for file in ["a", "b", "c", "d"] {
        env.write(file, "scope creep\n");
    }
    env.git("switch -q -c other");
    env.attempt_stop_in_session("another", None).assert_stop_blocked("DETAIL of Empty list");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_blocked("4 files beyond");
    let mut certify = env.command(env!("CARGO_BIN_EXE_review"), "certify --uncommitted");
    let output = certify.env("CLAUDECODE", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the stop hook"));
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("not passed");
    env.attempt_stop(None).assert_stop_allowed("not passed");
    assert_eq!(env.call_count(), 1);
}

#[test]
fn hook_after_ignoring_stashing_or_committing_change_keeps_finding_open() {
    let env = create_env_with_edit();
    env.write("new.py", "x = 1\n");
    env.script([reply_with_code_finding("Empty list")])
        .attempt_stop(None)
        .assert_stop_blocked("F1");
    env.write(".git/info/exclude", "new.py");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_blocked("changed no file");
    env.git("stash -q");
    env.attempt_stop(Some(&respond("fixed", "F1"))).assert_stop_allowed("no longer exists");
    env.git("stash pop -q");
    env.git("commit -q -a -m Anyway");
    env.script([reply_not_fixed("F1")]).attempt_stop(None).assert_stop_blocked("F1");
}

#[test]
fn hook_with_undelivered_fixes_of_other_implementer_keeps_their_branch() {
    let env = TestEnv::with_change();
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --no-deliver").assert_passed();
    env.attempt_stop(None).assert_stop_allowed("undelivered fixes are on review/feature");
    env.git("merge review/feature");
}

#[test]
fn hook_limits_apply_to_whole_conversation() {
    let env = create_env_with_edit();
    env.append_user_config("[limits]\nmax_calls = 2");
    env.script([reply_no_findings(), reply_no_findings(), reply_no_findings()]);
    for content in ["a", "b"] {
        env.write("price.py", content);
        env.attempt_stop(None).assert_stop_allowed("PASS");
    }
    env.write("price.py", "c");
    env.attempt_stop(None).assert_stop_allowed("whole conversation");
    assert_eq!(env.call_count(), 2);
    env.attempt_stop_in_session("another", None).assert_stop_allowed("PASS");
}

#[test]
fn hook_without_repository_or_change_allows_stop_silently() {
    assert_eq!(TestEnv::outside_git().attempt_stop(None).stdout, "");
    assert_eq!(TestEnv::with_spec().attempt_stop(None).stdout, "");
}

#[test]
fn hook_with_invalid_input_allows_stop_and_reports_error() {
    let env = create_env_with_edit();
    env.run_with_stdin("hook codex", "nonsense")
        .assert_exit_code(0)
        .assert_stop_allowed("could not review");
}

#[test]
fn hook_with_failing_reviewer_allows_stop_and_reports_error() {
    let env = create_env_with_edit();
    env.script([shell("exit 1")]).attempt_stop(None).assert_stop_allowed("could not review");
}

#[test]
fn hook_with_config_edited_during_session_refuses_to_review() {
    let env = create_env_with_edit();
    // The first stop records the session's start time.
    env.script([reply_no_findings()]).attempt_stop(None).assert_stop_allowed("PASS");
    env.write("review.toml", "reviewers = ['second']");
    env.attempt_stop(None).assert_stop_allowed("edited during the agent's session");
}

#[test]
fn hook_with_calling_model_as_reviewer_refuses_to_review() {
    let env = create_env_with_edit();
    env.append_user_config(
        "[agents.same_model]\ncommand = ['true']\nmodel = 'anthropic/claude-opus-5-6'",
    );
    env.write("review.toml", "reviewers = ['same_model']");
    env.attempt_stop(None).assert_stop_allowed("the same model");
}

#[test]
fn hook_inside_review_run_allows_stop_silently() {
    let mut env = create_env_with_edit();
    env.set_variables(&[("REVIEW_RUN", "1")]);
    assert_eq!(env.attempt_stop(None).combined_output(), "");
}

#[test]
fn init_agent_with_existing_settings_preserves_them() {
    let env = TestEnv::with_spec();
    let original_settings = json!({ "model": "opus", "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": "say done" }] }] } });
    env.write(".claude/settings.json", format!("\u{feff}{original_settings}"));
    env.run_json("init --agent claude").assert_exit_code(0).assert_output_contains("SKILL.md");
    env.run_text("init --agent claude")
        .assert_exit_code(0)
        .assert_output_contains("Already set up");
    let mut settings: Value = serde_json::from_str(&env.read(".claude/settings.json")).unwrap();
    let added_hook = settings["hooks"]["Stop"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(
        (&added_hook["hooks"][0]["command"], settings),
        (&json!("review hook claude"), original_settings)
    );
}

#[test]
fn init_agent_with_invalid_json_leaves_file_unchanged() {
    let env = TestEnv::with_spec();
    env.write(".codex/hooks.json", "{ // mine");
    env.run_json("init --agent codex")
        .assert_exit_code(2)
        .assert_output_contains("is not valid JSON");
    assert_eq!(env.read(".codex/hooks.json"), "{ // mine");
}

#[test]
fn init_agent_for_opencode_writes_skill_file() {
    let env = TestEnv::with_spec();
    env.run_json("init --agent opencode").assert_exit_code(0);
    assert!(env.read(".opencode/skills/adversarial-review/SKILL.md").starts_with("---\nname:"));
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_are_blocked_by_stop_hook_until_pass() {
    const REPLY: &str = r#"{"responses": [{"id": "F1", "action": "fixed", "note": "Guarded"}]}"#;
    let claude_command = "claude -p --model claude-opus-5-6 --permission-mode acceptEdits Average";
    let codex_command = "codex exec --dangerously-bypass-hook-trust -s workspace-write Average";
    for (cli, command, vendor) in
        [(Backend::Claude, claude_command, "anthropic"), (Backend::Codex, codex_command, "openai")]
    {
        let mut env = TestEnv::with_spec();
        env.install_program(env!("CARGO_BIN_EXE_review"));
        env.run_json(&format!("init --agent {}", cli.name())).assert_exit_code(0);
        env.commit("price.py", CODE);
        let make_edit_calls = |old: &str, new: &str| {
            cli.edit_tool_call("price.py", old.lines().last().unwrap(), new.lines().last().unwrap())
        };
        let script = [
            make_edit_calls(CODE, CHANGED_CODE),
            vec![MockResponse::Text("Done")],
            make_edit_calls(CHANGED_CODE, FIXED_CODE),
            vec![MockResponse::Text(REPLY)],
        ]
        .concat();
        let (mock, head) = (env.connect_mock(&[cli], script), env.head());
        env.script([reply_with_code_finding("Empty list"), reply_fixed("F1"), reply_no_findings()]);

        let (program, args) = command.split_once(' ').unwrap();
        let child =
            env.command(program, args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = CommandOutput::wait_for(child.unwrap()).assert_exit_code(0);
        let requests = mock.requests();
        assert_eq!((requests.len(), env.call_count()), (6, 3), "{}", output.combined_output());
        assert!(requests[0].to_string().contains("adversarial-review"));
        assert!(requests[3].to_string().contains("DETAIL of Empty list"));
        let ledger = env.read_ledger("main");
        let model = &ledger.verdicts[0].parameters.implementer.as_ref().unwrap().model;
        assert!(model.vendor() == vendor && !model.is_default(), "{model}");
        assert_eq!((env.head(), env.read("price.py")), (head, FIXED_CODE.into()));
    }
}
