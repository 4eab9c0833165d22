//! A pass is valid for one commit, one merge-base and one set of review parameters.

use crate::support::*;

#[test]
fn pass_after_new_commit_is_void_until_one_call_renews_it() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    let passed_commit = env.head();
    env.commit("other.txt", "edited\n");
    let output = env.run_json("verify spec.md").assert_exit_code(1).assert_state("void");
    assert!(output.json["passed_at"].is_null() && output.json["void"]["subject_changed"] == false);
    env.run_json(&format!("verify spec.md --at {passed_commit}")).assert_passed();
    env.script([reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed()
        .assert_curve(&[1, 0, 0]);
    assert_eq!((env.call_count(), env.read_call(5)[1].as_str()), (5, "certify"));
}

#[test]
fn uncommitted_edit_voids_pass_only_if_it_changes_subject() {
    for (env, files, subject) in
        [(TestEnv::with_spec(), "spec.md", "spec.md"), (TestEnv::with_change(), "", "price.py")]
    {
        env.script([reply_no_findings()]).run_json(&format!("certify {files}")).assert_passed();
        env.write("other.txt", "edited\n");
        env.run_json(&format!("verify {files}")).assert_passed();
        env.write(subject, "edited\n");
        assert_eq!(
            env.run_json(&format!("verify {files}")).assert_exit_code(1).json["void"]["subject_changed"],
            true
        );
        env.run_json(&format!("status {files}")).assert_exit_code(0).assert_state("void");
        env.run_json(&format!("verify {files} --at HEAD")).assert_passed();
    }
}

#[test]
fn converge_with_concurrent_commit_passes_only_reviewed_commit() {
    let env = TestEnv::with_spec();
    let reviewed_commit = env.head();
    env.script([
        reply_no_findings().with_commands("git -C \"$REPO\" commit -q --allow-empty -m Meanwhile")
    ]);
    assert_eq!(
        env.run_json("converge spec.md").assert_exit_code(1).assert_state("void").json["void"]["commit"],
        reviewed_commit
    );
}

#[test]
fn pass_with_different_parameters_does_not_satisfy_requirements() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()])
        .run_json("certify --goal 'Average the prices'")
        .assert_passed();
    env.run_json("verify --goal 'Average the prices' --reviewer critic --floor blocker")
        .assert_passed();
    for unmet_requirement in [
        "--goal Other",
        "--check true",
        "--reviewer second",
        "--certifier second",
        "--floor nit",
        "--spec spec.md",
    ] {
        env.run_json(&format!("verify {unmet_requirement}"))
            .assert_exit_code(1)
            .assert_output_contains("does not satisfy these requirements");
    }
    env.run_json("certify --check true").assert_passed();
    assert_eq!(env.call_count(), 1);
    env.script([reply_with_code_finding("A")])
        .run_json("certify --goal Other --spec spec.md")
        .assert_exit_code(1);
    assert!(env.read_prompt(2).contains("\nOther\n") && env.read_prompt(2).contains(SPEC));
    env.run_json("verify --at HEAD").assert_exit_code(1);
}

#[test]
fn verify_without_configured_check_fails() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.set_user_config("checks = ['true']");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("the check `true`");
}

#[test]
fn verify_with_pass_against_other_base_fails() {
    let env = TestEnv::with_change();
    env.commit("other.txt", "harmless\n");
    env.script([reply_no_findings()]).run_json("certify --base HEAD~1").assert_passed();
    assert!(!env.read_prompt(1).contains("price.py"));
    env.run_json("verify --base HEAD~1").assert_passed();
    env.run_json("verify").assert_exit_code(1).assert_output_contains("another merge-base");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    assert!(env.read_prompt(2).contains("len(items)"));
}

#[test]
fn pass_after_base_advances_or_branch_merges_stays_valid() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.git("switch -q main");
    env.commit("other.txt", "advanced\n");
    env.run_json("verify --at feature").assert_passed();
    env.git("merge -q --no-edit feature");
    env.run_json("verify --at feature").assert_passed();
    env.run_json("verify").assert_exit_code(1);
}

#[test]
fn finding_after_fix_is_reset_reopens() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    env.git("reset -q --hard HEAD~1");
    env.script([reply_not_fixed("F1")])
        .run_json("certify spec.md")
        .assert_exit_code(1)
        .assert_findings("F1 open 1");
    assert_eq!(env.read("spec.md"), SPEC);
}

#[test]
fn finding_after_fix_is_rebased_stays_fixed() {
    let env = TestEnv::with_change();
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge")
    .assert_passed();
    env.git("switch -q main");
    env.commit("other.txt", "advanced\n");
    env.git("rebase -q main feature");
    env.run_json("verify").assert_exit_code(1).assert_state("void");
    env.script([reply_no_findings()])
        .run_json("converge")
        .assert_passed()
        .assert_findings("F1 fixed 1");
}

#[test]
fn pass_after_new_finding_in_same_content_is_revoked() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.commit("other.txt", "edited\n");
    env.script([reply_with_finding("A")])
        .run_json("certify spec.md")
        .assert_exit_code(1)
        .assert_state("open");
    env.run_json("verify spec.md --at HEAD~1")
        .assert_exit_code(1)
        .assert_output_contains("revoked");
}

#[test]
fn certify_with_reused_branch_name_creates_new_ledger() {
    let cases: [(&[&str], &str); 3] = [
        (&["merge -q feature"], "price.py"),
        (&["merge -q --squash feature", "commit -q -m Squashed"], "price.py"),
        (&[], "other.txt"),
    ];
    for (merge_commands, next_file) in cases {
        let env = TestEnv::with_change();
        env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
        env.git("switch -q main");
        for command in merge_commands {
            env.git(command);
        }
        env.git("switch -q -C feature");
        env.commit(next_file, "new work\n");
        env.script([reply_no_findings()]).run_json("certify").assert_passed().assert_findings("");
        env.run_json("verify").assert_passed();
        assert_eq!(env.read_ledger("feature").findings.len(), 1);
    }
}

#[test]
fn verify_at_passed_commit_without_later_fix_fails() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    let passed_commit = env.head();
    env.commit("spec.md", format!("{SPEC}More.\n"));
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    env.git(&format!("reset -q --hard {passed_commit}"));
    env.run_json("verify spec.md")
        .assert_exit_code(1)
        .assert_output_contains("its fix is not in this history");
}

#[test]
fn verify_at_commit_ignores_working_tree_config() {
    let env = TestEnv::with_spec();
    env.commit("review.toml", "spec_checks = ['false']");
    env.write("review.toml", "");
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.run_json("verify spec.md --at HEAD")
        .assert_exit_code(1)
        .assert_output_contains("the check `false`");
}

#[test]
fn revoked_pass_after_waiver_requires_new_certification() {
    let env = TestEnv::with_spec();
    env.script([
        reply_no_findings().with_findings([make_finding("A").with("severity", "nit")]),
        reply_no_findings(),
    ])
    .run_json("certify spec.md")
    .assert_passed();
    env.run_json("resolve F1 uphold --reason x");
    env.run_json("resolve F1 waive --reason x");
    assert_eq!(env.run_json("certify spec.md").assert_passed().json["calls"], 2);
}

#[test]
fn verify_with_pass_against_a_commit_accepts_only_that_base() {
    let env = TestEnv::with_change();
    let base = env.head();
    env.commit("other.txt", "more\n");
    env.script([reply_no_findings()]).run_json("certify --base HEAD~1").assert_passed();
    env.run_json("verify").assert_exit_code(1);
    env.run_json(&format!("verify --base {base}")).assert_passed();
}
