//! Selecting what is reviewed: `--staged`, `--path`, `exclude` and patches.

use serde_json::json;

use crate::support::*;

const LINES: &str = "import os\n\nA = 1\nB = 2\n\nC = 3\n";

/// `feature`, which changes `price.py` and `web/app.js`, with a reviewer that finds nothing.
fn create_two_file_env() -> TestEnv {
    let env = TestEnv::with_change();
    env.commit("web/app.js", "WEB_CODE\n");
    env.repeat_reply("critic", &reply_no_findings());
    env
}

#[test]
fn staged_review_reads_index_and_changes_nothing() {
    let env = TestEnv::with_change();
    env.write("price.py", "STAGED\n");
    env.git("add price.py");
    env.write("price.py", "STAGED\nON_DISK\n");
    env.write("untracked.py", "ON_DISK\n");
    let index = std::fs::read(env.repo.join(".git/index")).unwrap();
    let output = env.script([reply_no_findings()]).run_json("certify --staged").assert_passed();
    assert!(env.read_prompt(1).contains("+STAGED") && !env.read_prompt(1).contains("ON_DISK"));
    assert_eq!(std::fs::read(env.repo.join(".git/index")).unwrap(), index);
    assert_eq!(output.json["next"], "git commit && review certify");
    env.run_json("verify").assert_exit_code(1);
}

#[test]
fn staged_converge_commits_only_staged_files() {
    let env = TestEnv::with_change();
    env.write("price.py", "STAGED\n");
    env.git("add price.py");
    env.write("other.txt", "ON_DISK\n");
    env.script([reply_no_findings()]).run_json("converge --staged").assert_passed();
    assert_eq!(env.git("status --porcelain"), " M other.txt");
    assert_eq!(env.git("show HEAD:price.py"), "STAGED");
}

#[test]
fn staged_review_without_staged_edit_is_usage_error() {
    let env = TestEnv::with_change();
    env.run_json("certify --staged").assert_exit_code(2).assert_output_contains("git add");
}

#[test]
fn path_pass_satisfies_only_verify_of_same_path() {
    let env = create_two_file_env();
    let output = env.run_json("certify --path price.py").assert_passed();
    assert!(!env.read_prompts("feature")[0].contains("WEB_CODE"));
    assert_eq!(output.json["next"], "review verify --path price.py");
    env.run_json("verify --path price.py").assert_passed();
    for command in ["verify", "verify --own --at HEAD", "verify --path web"] {
        env.run_json(command).assert_exit_code(1);
    }
}

#[test]
fn whole_review_after_path_pass_reads_other_files() {
    let env = create_two_file_env();
    env.run_json("certify --path price.py").assert_passed();
    env.git("commit -q --amend -m Reworded");
    env.run_json("certify --path price.py").assert_passed();
    env.run_json("certify").assert_passed();
    assert!(env.read_prompts("feature")[1].contains("WEB_CODE"));
    env.run_json("verify").assert_passed();
    assert_eq!(env.run_json("certify --path web").assert_passed().json["calls"], 2);
}

#[test]
fn path_outside_unsettled_finding_keeps_it_blocking() {
    let env = TestEnv::with_change();
    env.commit("web/app.js", "WEB_CODE\n");
    env.script([reply_with_code_finding("A"), reply_no_findings()]);
    env.run_json("certify").assert_exit_code(1);
    env.run_json("certify --path web").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn path_without_changed_file_is_usage_error() {
    let env = create_two_file_env();
    env.run_json("certify --path api")
        .assert_exit_code(2)
        .assert_output_contains("outside `--path`");
}

#[test]
fn excluded_file_is_named_and_required_once_setting_is_removed() {
    let env = create_two_file_env();
    env.set_user_config("exclude = ['web']");
    let output = env.run_json("certify").assert_passed();
    assert_eq!(
        output.json["pass"]["unread"],
        json!([{ "path": "web/app.js", "kind": "configured" }])
    );
    assert!(!env.read_prompts("feature")[0].contains("WEB_CODE"));
    env.run_text("verify").assert_exit_code(0).assert_output_contains("web/app.js");
    env.set_user_config("");
    env.run_json("verify").assert_exit_code(1);
    env.run_json("certify").assert_passed();
    assert!(env.read_prompts("feature")[1].contains("WEB_CODE"));
}

#[test]
fn source_file_as_spec_is_usage_error() {
    let env = TestEnv::with_change();
    env.run_json("converge price.py").assert_exit_code(2).assert_output_contains("--path price.py");
}

#[test]
fn patch_in_any_saved_form_gives_same_tree() {
    let env = TestEnv::with_spec();
    env.commit("src/app.py", LINES);
    env.git("switch -q -c edited");
    env.write("src/new.py", "N = 1\n");
    env.commit("src/app.py", LINES.replace("B = 2", "B = 22"));
    let [diff, unprefixed, without_context] =
        ["", "--no-prefix", "-U0"].map(|flag| env.git(&format!("diff {flag} main")) + "\n");
    let make_unified = |old: &str, new: &str, added: &str| {
        format!(
            "--- {old}\t2026-01-01 10:00:00\n+++ {new}\t2026-01-02 10:00:00\n@@ -3,3 +3,3 @@\n A = 1\n-B = 2\n+B = 22\n \n\
             --- /dev/null\n+++ {added}\n@@ -0,0 +1 @@\n+N = 1\n"
        )
    };
    let crlf = diff.replace('\n', "\r\n");
    let utf16 =
        [0xfeff].into_iter().chain(crlf.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        unprefixed,
        without_context,
        diff.trim_end().to_owned(),
        format!("\u{feff}{diff}"),
        crlf,
        make_unified("src/app.py.orig", "src/app.py", "src/new.py"),
        make_unified("old/src/app.py", "new/src/app.py", "b/src/new.py"),
        make_unified("src/app.py", "../copy.py", "./src/new.py"),
    ];
    env.git("switch -q main");
    env.repeat_reply("critic", &reply_no_findings());
    for (index, patch) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        env.write(&format!("../{index}.patch"), patch);
        let output = env.run_json(&format!("certify --patch ../{index}.patch")).assert_passed();
        let commit = output.json["passed_at"].as_str().unwrap();
        assert_eq!(env.git(&format!("diff edited {commit}")), "", "patch {index}");
    }
}

#[test]
fn patch_from_stdin_is_named_by_next_command() {
    let env = TestEnv::with_change();
    let patch = env.git("diff main");
    env.git("switch -q main");
    env.script([reply_no_findings()]);
    let paused = env.run_with_stdin("certify --patch - --max-calls 0", &patch).assert_exit_code(4);
    assert!(paused.json["next"].as_str().unwrap().contains("--patch .git/review/stdin.patch"));
    env.run_json("certify --patch .git/review/stdin.patch").assert_passed();
    env.run_with_stdin("verify --patch -", &patch).assert_passed();
    env.run_with_stdin("verify --patch -", "").assert_exit_code(2);
}

#[test]
fn next_command_after_finding_in_staged_edits_keeps_the_staged_flag() {
    let env = TestEnv::with_change();
    env.run_shell("echo staged >>price.py; git add price.py; echo unstaged >>other.txt");
    env.script([reply_with_code_finding("A")]).run_json("certify --staged").assert_exit_code(1);
    assert_eq!(env.run_json("status").json["next"], "review converge --staged");
}

const NEW_FILE_PATCH: &str = "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+OK = 1\n";

#[test]
fn patch_with_a_change_that_git_would_skip_is_refused() {
    let indented = "    --- /dev/null\n    +++ b/bug.py\n    @@ -0,0 +1 @@\n    +BUG = 1\n";
    let context_diff =
        "*** a/other.txt\n--- b/other.txt\n***************\n--- 1,2 ----\n+ BUG = 1\n";
    for suffix in ["+BUG = 1\n", indented, context_diff] {
        let env = TestEnv::with_spec();
        env.write("../a.diff", format!("{NEW_FILE_PATCH}{suffix}"));
        env.run_json("certify --patch ../a.diff")
            .assert_exit_code(2)
            .assert_output_contains("would skip");
    }
}

#[test]
fn verify_of_a_patch_that_changed_after_its_pass_is_void() {
    let env = TestEnv::with_spec();
    env.write("../a.diff", format!("{NEW_FILE_PATCH}-- \n2.47.0\n"));
    env.script([reply_no_findings()]).run_json("certify --patch ../a.diff").assert_passed();
    env.run_json("verify --patch ../a.diff --at review/patch-a").assert_passed();
    env.write("../a.diff", NEW_FILE_PATCH.replace("OK", "BUG"));
    for command in ["verify --patch ../a.diff", "verify --patch ../a.diff --at review/patch-a"] {
        env.run_json(command).assert_exit_code(1).assert_output_contains("the subject has changed");
    }
}
