//! The user's files and edits are never lost, and are committed only on request.

use serde_json::json;

use crate::support::backends::Backend::Chat;
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

fn capture_git_state(env: &TestEnv) -> [String; 4] {
    ["branch -v", "status --porcelain", "diff --cached", "diff"].map(|command| env.git(command))
}

#[test]
fn certify_changes_no_branch_index_or_file() {
    for command in ["certify --uncommitted", "certify spec.md", "certify new.md"] {
        let env = TestEnv::with_change();
        env.run_shell("echo a >>spec.md; git add spec.md; echo b >>spec.md; echo c >new.md");
        let before = capture_git_state(&env);
        env.script([reply_no_findings()]).run_json(command).assert_passed();
        assert_eq!(capture_git_state(&env), before);
    }
}

#[test]
fn pass_of_uncommitted_edits_does_not_verify_head() {
    let env = TestEnv::with_change();
    env.write("price.py", "edited\n");
    env.script([reply_no_findings()]).run_json("certify --uncommitted").assert_passed();
    env.run_json("verify").assert_exit_code(1).assert_output_contains("is for uncommitted edits");
}

#[test]
fn certify_does_not_pass_edits_that_changed_during_the_run() {
    let env = TestEnv::with_change();
    env.write("price.py", "edited\n");
    env.script([reply_no_findings().with_commands("echo again >>$REPO/price.py")])
        .run_json("certify --uncommitted")
        .assert_exit_code(1);
}

#[test]
fn converge_lists_the_uncommitted_files_that_it_commits() {
    let env = TestEnv::with_change();
    env.run_shell("echo a >>spec.md; echo b >new.md");
    env.script([reply_no_findings()])
        .run_json("converge --uncommitted")
        .assert_passed()
        .assert_output_contains("committed to your branch: spec.md, new.md");
}

#[test]
fn untracked_credentials_file_is_neither_sent_nor_committed() {
    let env = TestEnv::with_change();
    env.run_shell("echo A=marker >.env.local; echo A=sample >.env.example");
    env.script([reply_no_findings()])
        .run_json("converge --uncommitted")
        .assert_passed()
        .assert_output_contains(".env.local (untracked credentials)");
    assert!(!env.read_prompt(1).contains("marker") && env.read_prompt(1).contains("A=sample"));
    assert_eq!(env.git("status --porcelain"), "?? .env.local");
}

#[test]
fn output_flag_refuses_a_subject_file_or_uncommitted_edits() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.run_shell("echo edited >other.txt; ln -s other.txt link.txt");
    let before = capture_git_state(&env);
    for command in [
        "report --format html -o",
        "export --format csv -o",
        "certify --sarif",
        "certify --code-quality",
    ] {
        for file in ["price.py", "other.txt", "link.txt", ".git/review/feature.yaml"] {
            env.run_json(&format!("{command} {file}"))
                .assert_exit_code(2)
                .assert_output_contains("is not overwritten");
        }
    }
    env.run_json("certify spec.md --sarif spec.md").assert_exit_code(2);
    assert_eq!((capture_git_state(&env), env.call_count()), (before, 1));
}

#[test]
fn output_flag_overwrites_previous_output_until_user_edits_it() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    for format in ["csv", "json", "csv"] {
        env.run_json(&format!("export --format {format} -o other.txt")).assert_exit_code(0);
    }
    env.run_shell("echo note >>other.txt");
    env.run_json("export --format csv -o other.txt").assert_exit_code(2);
}

#[test]
fn tool_edit_repeated_in_the_reply_is_applied_once() {
    let edit = json!({ "path": "spec.md", "find": "# Cache\n", "replace": "# Cache\nFixed.\n" });
    let equivalent_edit =
        json!({ "path": "./spec.md", "find": "Cache\n", "replace": "Cache\nFixed.\n" });
    for repeated_edit in [edit.clone(), equivalent_edit] {
        let mut env = TestEnv::with_spec();
        let reply =
            MockResponse::Reply(respond("fixed", "F1").reply.with("edits", json!([repeated_edit])));
        let _mock = env.connect_mock(&[Chat], [MockResponse::Tool("edit", edit.clone()), reply]);
        env.script([reply_with_finding("A"), reply_fixed("F1"), reply_no_findings()]);
        env.run_json(&format!(
            "converge spec.md --implementer {} --reviewer critic",
            Chat.agent_pair()[0]
        ))
        .assert_passed();
        assert_eq!(env.read("spec.md").matches("Fixed.").count(), 1);
    }
}

#[test]
fn partly_priced_call_is_shown_as_a_lower_bound() {
    let tool_call =
        json!({ "index": 0, "id": "a", "function": { "name": "list", "arguments": "{}" } });
    let event = json!({
        "choices": [{ "delta": { "tool_calls": [tool_call] }, "finish_reason": "tool_calls" }],
        "usage": { "prompt_tokens": 10, "completion_tokens": 1, "cost": 0.25 },
    });
    let priced_response = MockResponse::Raw(200, &[], format!("data: {event}\n\ndata: [DONE]\n\n"));
    let mut env = TestEnv::with_spec();
    let _mock = env.connect_mock(&[Chat], [priced_response, text_response(reply_no_findings())]);
    env.run_text(&Chat.certify_command())
        .assert_exit_code(0)
        .assert_output_contains("at least $0.25");
}
