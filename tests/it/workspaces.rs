//! Workspaces: lazy creation, isolation, reuse between runs, and removal by `clean`.

use serde_json::json;

use crate::support::backends::APIS;
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

fn count_workspaces(env: &TestEnv) -> usize {
    let entries = walkdir::WalkDir::new(env.root.join("home/.cache/review")).into_iter();
    entries.flatten().filter(|entry| entry.file_name() == ".git").count()
}

#[test]
fn converge_with_api_agents_creates_no_workspace() {
    let mut env = TestEnv::with_spec();
    let fix = respond("fixed", "F1")
        .reply
        .with("edits", json!([{ "path": "spec.md", "find": "never", "replace": "may" }]));
    let _mock = env.connect_mock(
        &APIS[..1],
        [
            text_response(reply_with_finding("A")),
            MockResponse::Reply(fix),
            text_response(reply_fixed("F1")),
            text_response(reply_no_findings()),
        ],
    );
    env.run_json(&format!("converge spec.md {}", APIS[0].pair_flags())).assert_passed();
    assert!(env.read("spec.md").contains("Reads may block."));
    assert_eq!(count_workspaces(&env), 0);
}

#[test]
fn clean_removes_only_workspaces_and_old_transcripts() {
    let env = TestEnv::with_spec();
    env.git("worktree add -q ../mine");
    env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed();
    let ledger = env.read(".git/review/spec.yaml");
    assert_eq!(
        env.run_json("clean").assert_exit_code(0).json,
        json!({ "worktrees": 1, "transcripts": 0 })
    );
    assert_eq!(
        env.run_json("clean --older-than 0s").json,
        json!({ "worktrees": 0, "transcripts": 16 })
    );
    assert_eq!((count_workspaces(&env), env.read(".git/review/spec.yaml")), (0, ledger));
    assert_eq!(env.git("worktree list").lines().count(), 2);
    env.git("gc -q --prune=now");
    env.run_json("converge spec.md").assert_passed();
    assert!(env.read("spec.md").contains("Fix 2."));
}

#[test]
fn clean_after_repository_move_removes_workspace() {
    let mut env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    let new_path = env.root.join("moved");
    std::fs::rename(std::mem::replace(&mut env.repo, new_path), &env.repo).unwrap();
    assert_eq!((&env.run_json("clean").json["worktrees"], count_workspaces(&env)), (&json!(1), 0));
}

#[test]
fn clean_removes_version_one_worktrees_and_keeps_other_repository_workspace() {
    let env = TestEnv::with_spec();
    env.repeat_reply("critic", &reply_no_findings());
    env.git("clone -q . ../other");
    env.run_json("-C ../other certify spec.md").assert_passed();
    env.git("worktree add -q --detach ../home/.cache/review/worktrees/0123456789/1/review");
    assert_eq!(env.run_json("clean").assert_exit_code(0).json["worktrees"], 1);
    assert_eq!((env.git("worktree list").lines().count(), count_workspaces(&env)), (1, 1));
}

#[test]
fn agent_and_setup_git_commands_do_not_change_user_repository() {
    let env = TestEnv::with_change();
    env.write("other.txt", "stashed\n");
    env.git("stash -q");
    let get_state = || (env.git("for-each-ref refs/heads refs/stash"), env.read(".git/config"));
    let before = get_state();
    let script =
        "git stash drop; git branch -D main; git branch new; git config core.hooksPath x; true";
    env.set_user_config(&format!("setup = '{script}'\nchecks = ['git log -1']"));
    env.script([reply_no_findings().with_commands(&format!("({script}) >/dev/null"))])
        .run_json("certify")
        .assert_passed();
    assert_eq!(get_state(), before);
}

#[test]
fn certifier_workspace_exposes_no_fix_message_or_ledger() {
    let env = TestEnv::with_change();
    let inspect_commands =
        "{ git log --all --reflog; git rev-parse --git-common-dir; cat $REVIEW_REQUEST
        echo $REVIEW_REQUEST ${REVIEW_REQUEST%/*}/*; } >$TURNS/observed";
    let replies =
        [reply_with_code_finding("Division"), fix_files("price.py", "F1"), reply_fixed("F1")];
    env.script(replies)
        .script([reply_no_findings().with_commands(inspect_commands)])
        .run_json("converge")
        .assert_passed();
    assert!(env.git("log -1").contains("F1"));
    let observed = env.read("../turns/observed");
    assert!(!observed.contains("F1") && !observed.contains("/repo/.git"), "{observed}");
}

#[test]
fn checks_in_sparse_checkout_see_all_files_and_tags() {
    let env = TestEnv::with_change_on(&[("lib/file", "content\n")]);
    env.git("tag v1 main");
    env.git("sparse-checkout set nothing");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --check 'cat lib/file && git describe --tags'").assert_passed();
    assert!(!env.exists("lib/file"));
}

#[test]
fn submodules_without_remote_are_populated() {
    let env = TestEnv::with_change();
    for program in ["basename", "sed", "uname"] {
        env.install_program(program);
    }
    env.git("clone -q . ../library");
    env.git("-c protocol.file.allow=always submodule add -q ../library vendor");
    env.git("commit -q -m Vendor");
    std::fs::remove_dir_all(env.root.join("library")).unwrap();
    env.write("vendor/other.txt", "uncommitted\n");
    let check = "test ! -f .gitmodules || grep -q other vendor/other.txt";
    env.script([reply_no_findings()])
        .run_json(&format!("certify --check '{check}'"))
        .assert_passed();
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_download_missing_lfs_objects() {
    let mut env = TestEnv::with_change_on(&[(".gitattributes", "*.bin filter=lfs -text\n")]);
    env.install_program("git-lfs");
    env.git("lfs install");
    env.commit("model.bin", "weights\n");
    env.git("clone -q --bare . ../origin.git");
    env.run_shell("cp -R .git/lfs ../origin.git; GIT_LFS_SKIP_SMUDGE=1 git clone -q file://$REPO/../origin.git ../clone");
    env.repo = env.root.join("clone");
    env.script([reply_no_findings()])
        .run_json(
            "certify --base origin/main --check 'test ! -f model.bin || grep weights model.bin'",
        )
        .assert_passed();
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_with_git_crypt_decrypt_files_for_checks() {
    let attributes = "secret.txt filter=git-crypt diff=git-crypt\n";
    let env = TestEnv::with_change_on(&[(".gitattributes", attributes)]);
    env.install_program("git-crypt");
    env.git("crypt init");
    env.commit("secret.txt", "plain\n");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --check 'test ! -f secret.txt || grep -q plain secret.txt'")
        .assert_passed();
    assert!(env.git("cat-file blob HEAD:secret.txt").contains("GITCRYPT"));
}

#[test]
fn clean_during_run_keeps_active_workspace() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings().with_commands(
        "$REVIEW -C $REPO clean --older-than 0s >$TURNS/clean_output; test -f spec.md || exit 1",
    )]);
    env.run_json("certify spec.md").assert_passed();
    assert!(env.read("../turns/clean_output").contains("0 worktrees and 0 transcript"));
}

#[test]
fn converge_with_submodule_or_partial_clone_passes() {
    let env = TestEnv::with_remote("");
    for program in ["basename", "sed", "uname"] {
        env.install_program(program);
    }
    env.git("-C ../origin.git config uploadpack.allowFilter true");
    env.git("-c protocol.file.allow=always submodule add -q ../origin.git vendor");
    env.git("commit -q -m Vendor");
    env.git("push -q origin feature");
    env.clone_as("partial", "--filter=blob:none -b feature");
    for directory_flag in ["-C ../partial", ""] {
        env.script([
            reply_with_code_finding("A"),
            fix_files("price.py", "F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json(&format!("{directory_flag} converge")).assert_passed();
        let prompt = env.read_prompt(env.call_count());
        assert!(prompt.contains("+Subproject commit") && prompt.contains("-    return sum(items)"));
    }
}

/// Runs `converge` twice, each time with one fix to `file`. Returns the first two words of each
/// line that the commands in `config` appended to `$TURNS/log`.
fn collect_check_log(mut env: TestEnv, file: &str, config: &str) -> Vec<String> {
    for name in ["PATH", "CARGO_HOME", "RUSTUP_HOME"] {
        let default_path = std::env::home_dir()
            .unwrap()
            .join(format!(".{}", name.trim_end_matches("_HOME").to_lowercase()));
        env.variables.push((name, std::env::var_os(name).unwrap_or(default_path.into())));
    }
    env.set_user_config(config);
    for id in ["F1", "F2"] {
        let finding = make_finding(id).with("path", file).with("quote", format!("// {id}"));
        env.commit(file, format!("{}// {id}\n", env.read(file)));
        let fix = respond("fixed", id).with_commands(&format!("echo // Fixed >>{file}"));
        env.script([
            reply_no_findings().with_findings([finding]),
            fix,
            reply_fixed(id),
            reply_no_findings(),
        ])
        .run_json("converge")
        .assert_passed();
    }
    env.read("../turns/log")
        .lines()
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_cargo_compiles_a_dependency_once() {
    let format_manifest = |name| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let env = TestEnv::with_change_on(&[
        (".gitignore", "/target\nCargo.lock\n"),
        ("Cargo.toml", &(format_manifest("app") + "[dependencies]\nslow = { path = 'slow' }\n")),
        ("src/lib.rs", "pub fn one() {}\n"),
        ("slow/Cargo.toml", &format_manifest("slow")),
        ("slow/src/lib.rs", "pub fn two() {}\n"),
    ]);
    let log =
        collect_check_log(env, "src/lib.rs", "checks = ['cargo build --offline 2>>$TURNS/log']");
    let count_compilations =
        |name: &str| log.iter().filter(|line| **line == format!("Compiling {name}")).count();
    assert_eq!((count_compilations("slow"), count_compilations("app")), (1, 4));
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_npm_installs_once() {
    let env = TestEnv::with_change_on(&[
        (".gitignore", "node_modules\n"),
        (
            "package.json",
            r#"{"dependencies": {"one": "./one"}, "scripts": {"test": "node index.js"}}"#,
        ),
        ("one/package.json", r#"{"name": "one", "version": "1.0.0"}"#),
        ("one/index.js", "module.exports = 1;\n"),
        ("index.js", "require('one');\n"),
    ]);
    let config = "setup = 'npm install --offline --install-links --no-package-lock && echo installed >>$TURNS/log'\nchecks = ['npm test && echo tested >>$TURNS/log']";
    assert_eq!(
        collect_check_log(env, "index.js", config),
        ["installed", "tested", "tested", "tested", "tested"]
    );
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_with_git_lfs_preserve_file_contents() {
    let env = TestEnv::with_change_on(&[(".gitattributes", "*.bin filter=lfs -text\n")]);
    env.install_program("git-lfs");
    env.git("lfs install");

    env.commit("model.bin", "weights\n");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py model.bin", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --check 'grep -q weights model.bin'").assert_passed();
    assert_eq!(env.read("model.bin"), "weights\nFix 2.\n");
    assert!(env.git("show HEAD:model.bin").starts_with("version https://git-lfs"));
}
