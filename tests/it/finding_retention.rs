//! No option discards a finding, and every command agrees on whether a pass is valid.

use crate::support::*;

fn create_blocked_branch() -> TestEnv {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.repeat_reply("critic", &reply_no_findings().with_ruling("not_fixed", ""));
    env.commit("notes.txt", "note\n");
    env
}

#[test]
fn certify_with_narrower_base_keeps_unsettled_findings() {
    for base in ["HEAD~1", "marker"] {
        let env = create_blocked_branch();
        for _ in 0..2 {
            env.git("branch -f marker HEAD~1");
            env.run_json(&format!("certify --base {base}"))
                .assert_exit_code(1)
                .assert_findings("F1 open 1");
            env.commit("notes.txt", env.head());
        }
        env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
    }
}

#[test]
fn renamed_branch_with_a_narrower_base_keeps_unsettled_findings() {
    let env = create_blocked_branch();
    env.git("branch -m renamed");
    env.run_json("certify --base HEAD~1").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn stacked_branch_with_wider_base_inherits_findings() {
    let env = create_blocked_branch();
    env.git("switch -q -c stacked");
    env.commit("more.txt", "more\n");
    env.run_json("certify --base HEAD~1").assert_passed();
    env.run_json("certify")
        .assert_exit_code(1)
        .assert_findings("F1 open 1")
        .assert_output_contains("Carried over from the ledger feature");
    env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn ledger_at_other_path_inherits_findings() {
    create_blocked_branch()
        .run_json("certify --ledger ../other.yaml")
        .assert_exit_code(1)
        .assert_findings("F1 open 1");
}

#[test]
fn spec_with_more_files_inherits_findings() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), reply_no_findings()])
        .run_json("certify spec.md")
        .assert_exit_code(1);
    env.run_json("certify spec.md other.txt").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn new_branch_inherits_findings_of_uncommitted_edits() {
    let env = TestEnv::with_change();
    env.git("switch -q main");
    env.write("price.py", CHANGED_CODE);
    env.script([reply_with_code_finding("A"), reply_not_fixed("F1")])
        .run_json("certify --uncommitted")
        .assert_exit_code(1);
    env.git("switch -q -c moved");
    env.commit("price.py", format!("{CHANGED_CODE}# More\n"));
    env.run_json("certify").assert_exit_code(1).assert_output_contains("\"title\": \"A\"");
}

#[test]
fn renamed_spec_inherits_findings() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), reply_no_findings()])
        .run_json("certify spec.md")
        .assert_exit_code(1);
    env.git("mv spec.md design.md");
    let output = env.run_json("certify design.md").assert_exit_code(1).assert_findings("F1 open 1");
    assert_eq!(output.json["findings"][0]["path"], "design.md");
}

#[test]
fn waiver_on_parent_branch_applies_to_inherited_finding() {
    let env = create_blocked_branch();
    env.git("switch -q -c stacked");
    env.run_json("certify").assert_exit_code(1);
    env.run_json("resolve F1 waive --reason Intended --ledger .git/review/feature.yaml")
        .assert_exit_code(0);
    env.commit("more.txt", "more\n");
    env.run_json("certify").assert_passed().assert_findings("F1 waived 1");
}

#[test]
fn verify_without_floor_flag_requires_default_floor() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")])
        .run_json("certify --floor blocker")
        .assert_passed()
        .assert_output_contains("verify --floor blocker");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("converge --floor major");
    env.run_json("verify --floor blocker").assert_passed();
}

#[test]
fn verify_with_trusted_policy_accepts_its_floor() {
    let env = TestEnv::with_change_on(&[("review.toml", "[policy]\nfloor = 'blocker'\n")]);
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_passed();
    env.run_json("verify").assert_passed();
}

#[test]
fn pass_with_unmet_requirements_is_void_in_every_command() {
    let cases = [
        ("certify", "checks = ['true']"),
        ("certify", "[policy]\nmin_reviewers = 2"),
        ("certify --floor blocker", ""),
        ("certify --base HEAD~1", ""),
    ];
    for (command, later_config) in cases {
        let env = TestEnv::with_change();
        env.commit("notes.txt", "note\n");
        env.script([reply_no_findings()]).run_json(command).assert_passed();
        env.git("switch -q main");
        env.commit("review.toml", later_config);
        assert_eq!(env.run_json("list").json[0]["state"], "void", "{command}");
        env.git("switch -q feature");
        for status_command in ["verify", "status", "report"] {
            env.run_json(status_command).assert_state("void");
        }
        assert_eq!(env.run_json("list").json[0]["state"], "void");
        assert_eq!(env.run_json("digest").json["void"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn late_author_model_that_breaks_independence_revokes_pass_and_certificate() {
    let env = TestEnv::with_remote("");
    env.script([reply_no_findings()]).run_json("certify --sign ../ci").assert_passed();
    env.run_json("push").assert_exit_code(0);
    env.run_json("certify --author-model zenith/critic-1").assert_exit_code(2);
    env.run_json("verify").assert_exit_code(1).assert_output_contains("revoked");
    env.run_json("verify --signers signers").assert_exit_code(1).assert_output_contains("revoked");
    env.run_json("certify").assert_exit_code(2);

    env.run_json("push").assert_exit_code(0);
    env.clone_as("other", "-b feature");
    env.run_json("-C ../other pull").assert_exit_code(0);
    env.run_json("-C ../other verify --signers signers --base origin/main")
        .assert_exit_code(1)
        .assert_output_contains("revoked");
}
