//! Ordinary commits cost no visit, and rewritten commits with an identical tree cost no call.

use crate::support::*;

fn create_passed_env() -> TestEnv {
    let env = TestEnv::with_change();
    env.repeat_reply("critic", &reply_no_findings()).run_json("certify").assert_passed();
    env
}

#[test]
fn edit_elsewhere_in_file_costs_no_visit() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md").assert_exit_code(1);
    for comment in ["One", "Two", "Three"] {
        env.commit("spec.md", format!("<!-- {comment} -->\n{}", env.read("spec.md")));
        env.script([reply_not_fixed("F1")])
            .run_json("certify spec.md")
            .assert_findings("F1 open 1");
    }
    assert_eq!(env.call_count(), 4);
}

#[test]
fn edit_to_quoted_lines_costs_visit_each_time() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md").assert_exit_code(1);
    for (word, expected) in [("rarely", "F1 open 2"), ("seldom", "F1 escalated 3")] {
        env.commit("spec.md", SPEC.replace("never", word));
        env.script([reply_not_fixed("F1")]).run_json("certify spec.md").assert_findings(expected);
    }
}

#[test]
fn amended_commit_is_renewed_without_call_or_round() {
    let env = create_passed_env();
    let reviewed_commit = env.head();
    for message in ["Reworded", "Again"] {
        env.git(&format!("commit -q --amend -m {message}"));
        env.run_json("verify").assert_exit_code(1);
        let output = env.run_json("certify").assert_passed().assert_curve(&[0]);
        assert_eq!(output.json["calls"], 1);
        env.run_text("verify").assert_exit_code(0).assert_output_contains(&reviewed_commit);
    }
}

#[test]
fn squashed_fixes_are_renewed_and_stay_fixed() {
    let env = TestEnv::with_change();
    let fix = fix_files("price.py", "F1");
    env.script([reply_with_code_finding("A"), fix, reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge").assert_passed();
    env.run_shell("git reset -q --soft main; git commit -q -C ORIG_HEAD");
    env.run_json("certify").assert_passed().assert_findings("F1 fixed 1");
    assert_eq!(env.call_count(), 4);
    env.commit("notes.txt", "note\n");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    assert_eq!(env.call_count(), 5);
}

#[test]
fn identical_tree_with_other_parameters_needs_call() {
    let cases = [
        ("Reworded", "certify --goal Other"),
        ("Reworded", "certify --floor minor"),
        ("Co-authored-by: Claude <noreply@anthropic.com>", "certify"),
    ];
    for (message, command) in cases {
        let env = create_passed_env();
        env.git(&format!("commit -q --amend -m '{message}'"));
        assert_eq!(env.run_json(command).assert_passed().json["calls"], 2, "{command}");
    }
}

#[test]
fn identical_tree_with_other_merge_base_needs_call() {
    let env = create_passed_env();
    env.run_shell(
        "git switch -q main; git commit -q --allow-empty -m Empty; git rebase -q main feature",
    );
    assert_eq!(env.run_json("certify").assert_passed().json["calls"], 2);
}

#[test]
fn view_at_earlier_commit_shows_its_pass() {
    let env = create_passed_env();
    let passed_commit = env.head();
    env.commit("notes.txt", "note\n");
    env.git("switch -q main");
    env.run_json(&format!("report --at {passed_commit}")).assert_passed();
    env.run_text(&format!("plot --at {passed_commit}")).assert_output_contains("PASS");
    env.run_json("plot --at nowhere").assert_exit_code(2).assert_output_contains("`nowhere`");
}
