//! The sandbox's read and write restrictions on a project's commands, tested with marker files.

use ledger_schema::SandboxMechanism;

use crate::support::*;

const MARKER: &str = "marker-that-must-not-leak";

/// A change whose base has `config` as its `review.toml`. The user's config allows no extra path.
fn create_env_with_config(config: &str) -> TestEnv {
    let env = TestEnv::with_change_on(&[("review.toml", config)]);
    env.write("../home/.config/review/review.toml", format_agent_config(""));
    env.repeat_reply("critic", &reply_no_findings());
    env
}

/// Certifies a change whose check runs `script`.
fn run_check(env: &TestEnv, script: &str) -> CommandOutput {
    env.commit("check.sh", script.replace("$ROOT", env.root.to_str().unwrap()));
    env.run_json("certify --check 'test ! -f check.sh || sh -e check.sh'")
}

#[test]
fn check_cannot_read_private_files() {
    let env = create_env_with_config("");
    env.run_json("certify spec.md").assert_passed();
    let paths = ["home/notes.txt", "home/.ssh/id", "home/.cargo/credentials.toml", "other/file"];
    for path in paths {
        env.write(&format!("../{path}"), MARKER);
    }
    env.write("ignored/file", MARKER);
    // A path that is built at run time is not redirected to the workspace.
    let repo_paths = ["repo/ignored/file", "repo/.git/review/spec.yaml", "repo/.git/config"];
    let read_commands =
        paths.iter().chain(&repo_paths).map(|path| format!("! cat $ROOT/{path} || exit 1\n"));
    run_check(&env, &read_commands.collect::<String>()).assert_passed();
}

#[test]
fn check_cannot_write_outside_its_own_directories() {
    let env = create_env_with_config("");
    env.run_json("certify spec.md").assert_passed();
    let script = "for path in repo/new repo/.git/hooks/pre-commit bin/new home/.profile tmp/new; do
          ! touch $ROOT/$path || exit 1
        done
        ! rm $ROOT/repo/.git/review/spec.yaml || exit 1
        touch own $TMPDIR/own $HOME/own";
    run_check(&env, script).assert_passed();
    assert!(env.exists(".git/review/spec.yaml") && !env.exists("../home/own"));
}

#[test]
fn package_caches_are_writable_and_toolchains_are_read_only() {
    let env = create_env_with_config("");
    env.write("../home/.cargo/registry/index", "");
    env.write("../home/.rustup/settings.toml", "");
    let script = "touch ~/.cargo/registry/new; cat ~/.rustup/settings.toml
        ! touch ~/.rustup/new || exit 1";
    run_check(&env, script).assert_passed();
    assert!(env.exists("../home/.cargo/registry/new"));
}

#[test]
fn signing_key_and_ledgers_inside_allowed_directory_are_unreadable() {
    let env = TestEnv::with_remote("");
    env.set_user_config(&format!("sandbox.read = ['{}']", env.root.display()));
    env.repeat_reply("critic", &reply_no_findings()).run_json("certify spec.md").assert_passed();
    let root = env.root.display();
    let script =
        format!("cat {root}/ci.pub; ! cat {root}/ci && ! cat {root}/repo/.git/review/*.yaml");
    env.commit("check.sh", script);
    env.run_json("certify --sign ../ci --check 'test ! -f check.sh || sh -e check.sh'")
        .assert_passed();
}

#[test]
fn denied_access_reports_path_and_setting() {
    let cases = [
        ("cat ~/data/file", "add `read = [\\\"~/data/file\\\"]` under [sandbox]"),
        ("cat ../sibling/file", "add `read = [\\\"../sibling/file\\\"]` under [sandbox]"),
        ("cd ../sibling", "add `read = [\\\"../sibling\\\"]`"),
        ("mkdir $ROOT/new", "create it and add `write"),
        ("touch $ROOT/sibling/new", "/sibling\\\"]` under [sandbox]"),
    ];
    for (script, expected) in cases {
        let env = create_env_with_config("");
        env.write("../home/data/file", MARKER);
        env.write("../sibling/file", MARKER);
        let output = run_check(&env, script).assert_output_contains(expected);
        assert!(output.code != Some(0) && !output.combined_output().contains(MARKER));
    }
}

#[test]
fn denied_final_check_stops_run_without_fix_attempt() {
    let env = create_env_with_config("final_checks = ['cat ~/data']");
    env.write("../home/data", MARKER);
    env.run_json("converge")
        .assert_exit_code(5)
        .assert_output_contains("under [sandbox]")
        .assert_findings("");
}

#[test]
fn configured_paths_are_accessible_and_recorded() {
    let env = create_env_with_config("[sandbox]\nread = ['../sibling']\nwrite = ['~/data']");
    env.write("../home/data/file", "");
    env.write("../sibling/file", "");
    let script = "cat ../sibling/file; touch ~/data/new; ! touch ../sibling/new || exit 1";
    run_check(&env, script).assert_passed();
    assert_eq!(env.read_ledger("feature").parameters.sandbox.unwrap().read, ["../sibling"]);
    assert!(env.exists("../home/data/new"));
}

#[test]
fn branch_cannot_disable_or_widen_its_own_sandbox() {
    for subject in ["", "spec.md"] {
        let env = create_env_with_config("");
        env.write("../home/file", MARKER);
        env.commit("review.toml", "[sandbox]\nenabled = false\nread = ['~']");
        let check = format!("'! cat {}/home/file'", env.root.display());
        env.run_json(&format!("certify {subject} --check {check}")).assert_passed();
    }
}

#[test]
fn disabled_sandbox_is_recorded_and_rejected_by_policy() {
    let env = create_env_with_config("sandbox.enabled = false");
    env.write("../home/file", "");
    run_check(&env, "cat $ROOT/home/file").assert_passed();
    let sandbox = env.read_ledger("feature").parameters.sandbox.unwrap();
    assert_eq!(sandbox.mechanism, SandboxMechanism::Disabled);
    env.run_json("verify").assert_exit_code(0);

    env.git("switch -q main");
    env.commit("review.toml", "policy.sandbox = true");
    env.git("switch -q feature");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("sandbox");
}

#[test]
fn doctor_reports_the_sandbox() {
    let expected = if cfg!(target_os = "linux") { "Landlock" } else { "Seatbelt" };
    create_env_with_config("").run_text("doctor").assert_output_contains(expected);
}

/// Linux lets a process stack 16 Landlock rulesets, so the sandbox cannot start at that limit.
#[test]
#[cfg(target_os = "linux")]
fn run_with_checks_is_refused_if_sandbox_is_unavailable() {
    use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

    let env = create_env_with_config("");
    let add_ruleset = || {
        let ruleset = Ruleset::default().handle_access(AccessFs::Refer)?.create()?;
        ruleset.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?.restrict_self()
    };
    let run_restricted = move || {
        while add_ruleset().is_ok() {}
        env.run_json("certify --check true")
            .assert_exit_code(2)
            .assert_output_contains("`enabled = false` under [sandbox]");
        env.run_json("certify").assert_passed();
    };
    std::thread::spawn(run_restricted).join().unwrap();
}
