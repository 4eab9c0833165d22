//! Only a complete, valid review without blocking findings produces a pass.

use crate::support::*;

#[test]
fn invalid_reply_is_retried_once_and_never_passes() {
    let valid_reply =
        reply_no_findings().with_findings(["A", "B", "C", "D"].map(make_finding)).reply.to_string();
    let cases = [
        (shell("echo 'Permission denied by policy' >&2"), "Permission denied by policy"),
        (reply_text("Sorry, I lost the thread { findings: [ oops"), "not valid JSON"),
        (reply_text("LGTM. PASS."), "does not end with a JSON object"),
        (reply_text(&valid_reply[..valid_reply.len() - 90]), "truncated"),
        (reply_text(r#"{"rulings": [], "findings": [{"quote": "print("x")"}]}"#), "not valid JSON"),
        (reply_text("{}"), "missing field"),
        (shell("printf '\\377\\376\\375'"), "does not end with a JSON object"),
        (
            reply_no_findings().with_findings([make_finding("A").with("severity", "trivial")]),
            "is not one of blocker",
        ),
        (
            reply_no_findings().with_findings([make_finding("A")
                .with("severity", "nit")
                .with("title", serde_json::Value::Null)]),
            "required form",
        ),
        (reply_not_fixed("F9"), "there is no F9"),
    ];
    for (reply, expected_message) in cases {
        let env = TestEnv::with_spec();
        env.script([reply.clone(), reply])
            .run_json("converge spec.md")
            .assert_exit_code(5)
            .assert_state("error")
            .assert_output_contains(expected_message)
            .assert_output_contains("002-review.reply.txt");
        assert_eq!(env.call_count(), 2);
        assert!(env.read_prompt(2).contains("Your last reply did not count"));
        env.run_json("verify spec.md").assert_exit_code(1);
    }
}

#[test]
fn invalid_reply_is_saved_and_its_error_is_in_retry_prompt() {
    let env = TestEnv::with_spec();
    env.script([
        reply_no_findings().with_findings([make_finding("Kept raw").with("severity", "trivial")]),
        reply_with_finding("A"),
    ]);
    env.run_json("certify spec.md").assert_exit_code(1).assert_findings("F1 open 1");
    assert!(env.read_prompt(2).contains(r#""trivial" is not one of"#));
    assert!(env.read(".git/review/spec.yaml.d/001-review.reply.txt").contains("Kept raw"));
}

#[test]
fn clean_reply_with_nonzero_exit_status_is_an_error() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings().with_commands("trap 'exit 7' EXIT")])
        .run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("exit status: 7");
}

#[test]
fn incomplete_review_is_an_error() {
    let env = TestEnv::with_spec();
    let mut partial = reply_no_findings();
    partial.reply["complete"] = false.into();
    env.script([partial])
        .run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("could not see everything");
    assert_eq!(env.call_count(), 1);
}

#[test]
fn reply_without_exactly_one_ruling_per_finding_is_invalid() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_no_findings(),
        reply_fixed("F1").with_ruling("withdrawn", "F1"),
    ]);
    env.run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("exactly one ruling")
        .assert_findings("F1 claimed 1");
}

#[test]
fn open_finding_after_rerun_or_unrequested_ruling_stays_open() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.run_json("certify").assert_exit_code(1);
    assert_eq!(env.call_count(), 1);
    env.commit("other.txt", "changed\n");
    env.script([reply_fixed("F1")])
        .run_json("certify")
        .assert_exit_code(1)
        .assert_curve(&[1, 1])
        .assert_findings("F1 open 1");
    assert!(env.read("../turns/2.request").contains(r#""findings":[]"#));
}

#[test]
fn review_that_edits_tracked_file_is_rejected() {
    for edit in ["echo x >>spec.md", "rm other.txt", "echo x >>spec.md; git commit -qam x"] {
        let env = TestEnv::with_spec();
        env.script(vec![reply_no_findings().with_commands(edit); 2])
            .run_json("converge spec.md")
            .assert_exit_code(5)
            .assert_output_contains("must change no file");
        assert_eq!((env.read("spec.md").as_str(), env.git("status --short").as_str()), (SPEC, ""));
    }
}

#[test]
fn untracked_file_created_by_reviewer_is_discarded() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A").with_commands("echo x >scratch.txt"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    assert_eq!(env.git("ls-files"), "other.txt\nspec.md");
}

#[test]
fn fix_that_empties_subject_is_rejected() {
    let cases = [
        (TestEnv::with_spec(), "spec.md", reply_with_finding("A"), ": >spec.md"),
        (TestEnv::with_spec(), "spec.md", reply_with_finding("A"), "rm spec.md"),
        (
            TestEnv::with_change(),
            "",
            reply_with_code_finding("A"),
            "git show main:price.py >price.py",
        ),
    ];
    for (env, files, review_reply, fix_commands) in cases {
        let original_head = env.head();
        env.script([review_reply])
            .script(vec![respond("fixed", "F1").with_commands(fix_commands); 2]);
        env.run_json(&format!("converge {files}"))
            .assert_exit_code(3)
            .assert_output_contains("the result cannot be reviewed");
        assert_eq!(env.head(), original_head);
    }
}

#[test]
fn spec_pass_does_not_verify_branch() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.run_json("verify spec.md").assert_passed();
    env.run_json("verify").assert_exit_code(1);
    env.run_json("verify --ledger .git/review/spec.yaml --base main").assert_exit_code(2);
}

#[test]
fn findings_after_branch_rename_or_detached_head_stay_open() {
    for git_args in ["branch -m renamed", "switch -q --detach"] {
        let env = TestEnv::with_change();
        env.script([reply_with_code_finding("A"), reply_no_findings()])
            .run_json("certify")
            .assert_exit_code(1);
        env.git(git_args);
        env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
    }
}

#[test]
fn large_subject_is_sent_untruncated() {
    let env = TestEnv::with_spec();
    let text = format!("{}The last line.\n", "A line of the spec, and no more.\n".repeat(30_000));
    env.commit("spec.md", &text);
    env.set_agent_config("context_tokens = 1_000_000");
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    assert!(env.read_prompt(1).contains(&text));
}

#[test]
fn new_branch_inherits_findings_only_for_commits_in_its_change() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    for git_args in ["switch -q -c other", "switch -q --detach"] {
        env.git(git_args);
        env.git("commit -q --allow-empty -m Elsewhere");
        env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
    }
    assert_eq!((env.call_count(), env.read_ledger("feature").runs.len()), (1, 1));
    env.git("switch -q -c stacked feature");
    env.commit("other.txt", "more\n");
    env.script([reply_no_findings()])
        .run_json("certify --base feature")
        .assert_passed()
        .assert_findings("");
}

#[test]
fn patch_pass_does_not_verify_branch() {
    let env = TestEnv::with_change();
    env.write("../change.patch", env.git("diff main") + "\n");
    env.git("switch -q main");
    env.script([reply_no_findings()]).run_json("certify --patch ../change.patch").assert_passed();
    env.run_json("verify").assert_exit_code(1);
}

#[test]
fn findings_after_branch_rename_and_amend_stay_open() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.git("branch -m renamed");
    env.git("commit -q --amend -m Reworded");
    env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn pass_with_finding_on_same_change_in_other_branch_is_suspended() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings(), reply_with_code_finding("A")])
        .run_json("certify")
        .assert_passed();
    env.git("switch -q -c other");
    env.run_json("certify --goal Strict").assert_exit_code(1);
    env.git("switch -q feature");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("other.yaml");
    env.run_json("resolve F1 waive --reason x --ledger .git/review/other.yaml").assert_exit_code(0);
    env.run_json("verify").assert_passed();
}
