//! Which base a change is compared with, and what `verify` requires of the commits below it.

use crate::support::*;

/// `main` and `develop` on the remote `origin`, and `feature` on top of `develop`.
fn create_git_flow_env() -> TestEnv {
    let env = TestEnv::with_spec();
    env.git("switch -q -c develop");
    env.commit("unreleased.py", "x = 1\n");
    add_remote(&env, "origin", "main develop");
    env.git("switch -q -c feature");
    env.commit("mine.py", "y = 2\n");
    env.repeat_reply("critic", &reply_no_findings());
    env
}

/// `child`, which tracks the local branch `feature`.
fn create_stack_env() -> TestEnv {
    let env = TestEnv::with_change();
    add_remote(&env, "origin", "main");
    env.git("switch -q -c child --track feature");
    env.commit("mine.py", "y = 2\n");
    env.repeat_reply("critic", &reply_no_findings());
    env
}

fn add_remote(env: &TestEnv, name: &str, refspecs: &str) {
    env.git(&format!("init -q --bare -b main ../{name}.git"));
    env.git(&format!("remote add {name} ../{name}.git"));
    env.git(&format!("push -q {name} {refspecs}"));
}

/// Runs `command`, and asserts that it passes and that the certifier read exactly `expected`.
#[track_caller]
fn assert_reviewed_files(env: &TestEnv, command: &str, expected: &[&str]) -> CommandOutput {
    let output = env.run_json(command).assert_passed();
    let files: Vec<_> = output.json["pass"]["coverage"].as_object().unwrap().keys().collect();
    assert_eq!(files, expected);
    output
}

#[test]
fn base_of_tracking_branch_is_its_upstream() {
    let env = create_git_flow_env();
    env.git("branch -q -u origin/develop");
    assert_reviewed_files(&env, "certify", &["mine.py"])
        .assert_output_contains("origin/develop, which this branch tracks");
    env.run_json("verify").assert_passed();
}

#[test]
fn base_of_pushed_branch_is_not_its_remote_copy() {
    for refspec in ["feature", "feature:tester/work"] {
        let env = create_git_flow_env();
        env.git(&format!("push -q -u origin {refspec}"));
        env.commit("later.py", "z = 3\n");
        assert_reviewed_files(&env, "certify", &["later.py", "mine.py", "unreleased.py"]);
    }
}

#[test]
fn base_in_settings_is_used() {
    let env = create_git_flow_env();
    env.set_user_config("base = 'develop'");
    assert_reviewed_files(&env, "certify", &["mine.py"]).assert_output_contains("from `base`");
    env.run_json("verify").assert_passed();
}

#[test]
fn base_in_settings_that_is_no_branch_is_usage_error() {
    let env = create_git_flow_env();
    env.set_user_config("base = 'HEAD~1'");
    env.run_json("certify").assert_exit_code(2).assert_output_contains("`HEAD~1`");
}

#[test]
fn base_branch_of_last_run_outlasts_commit_base() {
    let env = create_git_flow_env();
    assert_reviewed_files(&env, "certify --base develop", &["mine.py"]);
    env.commit("later.py", "z = 3\n");
    assert_reviewed_files(&env, "certify --base HEAD~1", &["later.py"]);
    env.run_json("verify").assert_exit_code(1);
    assert_reviewed_files(&env, "certify", &["later.py", "mine.py"]);
    env.run_json("verify").assert_passed();
}

#[test]
fn base_in_fork_is_nearest_default_branch() {
    let env = create_git_flow_env();
    add_remote(&env, "upstream", "develop:main");
    assert_reviewed_files(&env, "certify", &["mine.py"]).assert_output_contains("upstream/main");
    env.run_json("verify").assert_passed();
}

#[test]
fn base_with_stale_local_branch_is_its_remote_copy() {
    for command in ["certify", "certify --base main"] {
        let env = create_git_flow_env();
        env.git("remote rename origin company");
        env.git("push -q company develop:main");
        env.git("branch -q -u company/main main");
        assert_reviewed_files(&env, command, &["mine.py"]).assert_output_contains("company/main");
    }
}

#[test]
fn base_after_default_branch_rename_is_new_name() {
    let env = create_git_flow_env();
    env.git("push -q origin main:master develop:main");
    env.git("remote set-head origin master");
    assert_reviewed_files(&env, "certify", &["mine.py"]);
}

#[test]
fn base_after_parent_is_merged_is_default_branch() {
    let env = create_stack_env();
    assert_reviewed_files(&env, "certify", &["mine.py"]);
    env.run_shell(
        "git switch -q main; git merge -q --squash feature; git commit -qm Squashed
         git push -q origin main; git rebase -q --onto main feature child",
    );
    assert_reviewed_files(&env, "certify", &["mine.py"])
        .assert_output_contains("the default branch");
    env.run_json("verify").assert_passed();
}

#[test]
fn base_with_unmerged_settings_does_not_supply_them() {
    let cases = [
        ("git branch marker HEAD~1", "certify --base marker"),
        ("git branch marker HEAD~1; git branch -q -u marker", "certify"),
        ("git update-ref refs/remotes/contributor/main HEAD~1", "certify"),
        ("true", "certify --base HEAD~1"),
    ];
    for (setup, command) in cases {
        let env = TestEnv::with_change_on(&[("review.toml", "reviewers = ['critic']\n")]);
        add_remote(&env, "origin", "main");
        add_remote(&env, "contributor", "main");
        env.commit("review.toml", "reviewers = ['second']\n");
        env.commit("mine.py", "y = 2\n");
        env.run_shell(setup);
        env.script([reply_no_findings()]);
        assert_reviewed_files(&env, command, &["mine.py"]);
        assert_eq!(env.read_call(1)[0], "critic", "{setup}");
        env.run_json("verify").assert_exit_code(1);
    }
}

#[test]
fn verify_of_stack_requires_pass_of_each_branch() {
    let env = create_stack_env();
    assert_reviewed_files(&env, "certify", &["mine.py"]);
    let output = env.run_json("verify").assert_exit_code(1);
    assert_eq!(output.json["next"], "git switch feature && review converge");
    env.git("switch -q feature");
    assert_reviewed_files(&env, "certify", &["price.py"]);
    env.run_json("verify --at child").assert_passed();
}

#[test]
fn verify_from_default_branch_rejects_stack_with_unreviewed_parent() {
    let env = create_stack_env();
    env.git("remote remove origin");
    env.run_json("certify").assert_passed();
    env.git("switch -q main");
    env.run_json("verify --at child").assert_exit_code(1).assert_output_contains("stacked on");
}

#[test]
fn verify_of_signed_stack_requires_certificate_of_each_branch() {
    let env = TestEnv::with_remote("signers = 'signers'\n");
    env.repeat_reply("critic", &reply_no_findings());
    env.git("switch -q -c child --track feature");
    env.commit("mine.py", "y = 2\n");
    env.run_json("certify --sign ../ci").assert_passed();
    env.run_json("verify").assert_exit_code(1);
    env.git("switch -q feature");
    env.run_json("certify --sign ../ci").assert_passed();
    env.run_json("verify --at child").assert_exit_code(0);
}

#[test]
fn verify_of_branch_with_only_passed_spec_succeeds() {
    for (other_file, exit_code) in [("spec.md", 0), ("notes.md", 1), ("price.py", 1)] {
        let env = TestEnv::with_spec();
        env.git("switch -q -c design");
        env.commit(other_file, "Other.\n");
        env.commit("spec.md", format!("{SPEC}More.\n"));
        env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
        env.run_json("verify").assert_exit_code(exit_code);
        env.run_json("verify --own --at HEAD").assert_exit_code(exit_code);
    }
}

/// `main` on the remote `project`, and on `feature` a commit that replaces the reviewer.
fn create_weakened_settings_env(project: &str) -> TestEnv {
    let env = TestEnv::with_change_on(&[("review.toml", "reviewers = ['critic']\n")]);
    add_remote(&env, project, "main");
    env.commit("review.toml", "reviewers = ['second']\n");
    env.script([reply_no_findings()]);
    env
}

#[test]
fn default_branch_of_a_fork_supplies_no_settings_and_no_pass() {
    for (project, fork) in [("upstream", "origin"), ("company", "colleague")] {
        let env = create_weakened_settings_env(project);
        add_remote(&env, fork, "HEAD:main");
        env.commit("mine.py", "y = 2\n");
        assert_reviewed_files(&env, "certify", &["mine.py"]);
        assert_eq!(env.read_call(1)[0], "critic", "{fork}");
        env.run_json("verify").assert_exit_code(1);
    }
}

#[test]
fn release_branch_supplies_no_settings_and_no_pass_for_a_push_to_main() {
    let env = create_weakened_settings_env("origin");
    env.git("push -q origin HEAD:refs/heads/release/1");
    env.git("switch -q -c child --track origin/release/1");
    env.commit("mine.py", "y = 2\n");
    assert_reviewed_files(&env, "certify", &["mine.py"]);
    assert_eq!(env.read_call(1)[0], "critic");
    env.install_program(env!("CARGO_BIN_EXE_review"));
    env.run_json("init --hook pre-push").assert_exit_code(0);
    assert!(!env.command("git", "push origin child:main").output().unwrap().status.success());
    env.git("push -q origin child:release/1");
}

#[test]
fn verify_after_a_commit_base_suggests_reviewing_the_whole_branch() {
    let env = TestEnv::with_change();
    env.commit("other.txt", "more\n");
    env.script([reply_no_findings()]).run_json("certify --base HEAD~1").assert_passed();
    assert_eq!(env.run_json("verify").assert_exit_code(1).json["next"], "review converge");
}
