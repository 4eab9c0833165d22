//! Data written by a released version still loads. See `fixtures/repositories/README.md`.

use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/repositories/format-1");

fn restore_released_repository() -> TestEnv {
    let env = TestEnv::without_commits();
    env.install_program("ssh-keygen");
    env.git(&format!("fetch -q --update-head-ok {FIXTURE}/repository.bundle +refs/*:refs/*"));
    env.git("switch -q -f feature");
    env.run_shell(&format!("cp -R {FIXTURE}/review .git/"));
    env
}

#[test]
fn released_pass_and_certificate_verify() {
    let env = restore_released_repository();
    env.run_json("verify --own").assert_passed().assert_findings("F1 fixed 1, F2 waived 1");
    assert_eq!(env.run_json("verify").assert_passed().json["signer"], "ci");
}

#[test]
fn released_ledgers_are_listed_with_their_states() {
    let list = restore_released_repository().run_json("list").assert_exit_code(0).json;
    let states: Vec<_> =
        list.as_array().unwrap().iter().map(|row| row["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["void", "void", "passed", "passed", "needs_human"]);
}

#[test]
fn released_lessons_are_loaded() {
    let lessons = restore_released_repository().run_json("lessons").assert_exit_code(0).json;
    assert_eq!(lessons[0]["kind"], "defect");
}

#[test]
fn released_watch_queue_is_loaded() {
    let queue = restore_released_repository().run_json("queue").assert_exit_code(0).json;
    assert_eq!(queue["queue"][0]["action"], "merge");
}

#[test]
fn released_rejected_fix_can_be_allowed() {
    let env = restore_released_repository();
    env.git("switch -q rejected");
    env.run_json("allow --reason Needed").assert_exit_code(0);
}
