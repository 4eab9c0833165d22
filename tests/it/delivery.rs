//! Delivery of fixes to the user's branch, without losing the user's own changes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::support::*;

#[test]
fn delivery_preserves_unrelated_staged_unstaged_and_untracked_files() {
    let env = TestEnv::with_spec();
    env.write("staged.txt", "staged\n");
    env.git("add staged.txt");
    env.write("staged.txt", "staged, then edited\n");
    env.write("other.txt", "unstaged\r\n");
    env.write("untracked.txt", "untracked\n");
    env.write("spec.md", format!("{SPEC}Edited.\n"));
    let capture_unrelated_changes = || {
        ["status --short", "diff", "diff --cached"]
            .map(|command| env.git(&format!("{command} -- :!spec.md")))
    };
    let before = capture_unrelated_changes();
    env.script([
        reply_with_finding("A"),
        fix_files("other.txt", "F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    assert_eq!(capture_unrelated_changes(), before);
    assert_eq!(env.read("spec.md"), format!("{SPEC}Edited.\nFix 3.\n"));
    assert_eq!(env.git("log --format=%s -2"), "Fix: A\nSnapshot spec.md for review");
    assert_eq!(env.git("stash list") + &env.git("branch --list review/*"), "");
}

#[test]
fn new_spec_without_git_identity_is_snapshotted_with_or_without_commits() {
    for env in [TestEnv::with_change(), TestEnv::without_commits()] {
        env.write("../home/.gitconfig", "[user]\nuseConfigOnly = true\n");
        env.write("docs/new spec.md", SPEC);
        env.script([
            reply_with_finding("A"),
            fix_files("'docs/new spec.md'", "F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("-C docs converge 'new spec.md'").assert_passed();
        assert_eq!(env.git("show 'HEAD~1:docs/new spec.md'"), SPEC.trim_end());
        assert_eq!(env.git("status --short"), "");
    }
}

#[test]
fn spec_with_multiple_files_is_one_subject_in_any_order() {
    let env = TestEnv::with_spec();
    env.write("api.md", "# API\n");
    env.script([
        reply_with_finding("A"),
        fix_files("api.md spec.md", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md api.md").assert_passed();
    env.run_json("verify ./api.md spec.md").assert_passed();
    env.run_json("verify spec.md").assert_exit_code(1);
}

#[test]
fn spec_outside_git_uses_private_repository() {
    let env = TestEnv::outside_git();
    env.write("spec.md", SPEC);
    env.write("private.txt", "not for review\n");
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 2.\n"));
    assert!(!env.exists(".git"));
    assert_eq!(env.git("--git-dir .review ls-files"), "spec.md");
    env.run_json("status").assert_state("passed");
    env.write("spec.md", "Rewritten.\n");
    env.run_json("verify spec.md").assert_exit_code(1).assert_state("void");
    env.script([reply_no_findings(), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
}

#[test]
fn snapshot_that_replaces_staged_version_saves_it_in_a_commit() {
    let env = TestEnv::with_spec();
    env.write("spec.md", "Staged.\n");
    env.git("add spec.md");
    env.write("spec.md", "On disk.\n");
    env.script([reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed()
        .assert_output_contains("Your staged changes are saved in commit");
    assert!(env.git("log --all -p").contains("+Staged."));
}

#[test]
fn certify_without_pass_leaves_checkout_unchanged() {
    let env = TestEnv::with_spec();
    env.write("spec.md", format!("{SPEC}Edited.\n"));
    let original_head = env.head();
    env.script([reply_with_finding("A")]);
    for _ in 0..2 {
        env.run_json("certify spec.md").assert_exit_code(1).assert_state("open");
    }
    assert_eq!(
        (env.head(), env.git("status --short"), env.call_count()),
        (original_head, " M spec.md".into(), 1)
    );
}

#[test]
fn delivery_after_unrelated_commit_replays_fixes_only_once() {
    let env = TestEnv::with_spec();
    let concurrent_commit =
        "echo $turn >>\"$REPO/other.txt\"; git -C \"$REPO\" commit -qam Meanwhile";
    env.script([
        reply_with_finding("A"),
        fix_spec("F1").with_commands(concurrent_commit),
        reply_fixed("F1"),
        reply_no_findings(),
        reply_no_findings(),
    ]);
    assert_eq!(env.run_json("converge spec.md").assert_passed().json["passed_at"], env.head());
    assert_eq!(env.git("log --format=%s -2"), "Fix: A\nMeanwhile");

    env.commit("spec.md", format!("{SPEC}Fix 2.\nMore.\n"));
    env.script([
        reply_with_finding("B"),
        fix_spec("F2").with_commands(concurrent_commit),
        reply_fixed("F2"),
        reply_no_findings(),
        reply_no_findings().with_commands(concurrent_commit),
    ]);
    env.run_text("converge spec.md")
        .assert_exit_code(1)
        .assert_output_contains("moved again")
        .assert_output_contains("git merge review/spec");
}

#[test]
fn delivery_after_edit_to_fixed_file_is_postponed_to_next_run() {
    for commit_command in ["", "git commit -qam Meanwhile"] {
        let env = TestEnv::with_spec();
        let concurrent_edit = format!(
            "(cd \"$REPO\"; echo Mine. | cat - spec.md >t; mv t spec.md; {commit_command})"
        );
        env.script([
            reply_with_finding("A"),
            fix_spec("F1").with_commands(&concurrent_edit),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge spec.md")
            .assert_exit_code(1)
            .assert_output_contains("you have other edits to spec.md")
            .assert_output_contains("review/spec");
        assert_eq!(env.read("spec.md"), format!("Mine.\n{SPEC}"));
        assert!(env.git("show review/spec:spec.md").contains("Fix 2."));
        env.script([reply_fixed("F1"), reply_no_findings()])
            .run_json("converge spec.md")
            .assert_passed();
        assert_eq!(env.read("spec.md"), format!("Mine.\n{SPEC}Fix 2.\n"));
        assert_eq!(env.git("branch --list review/*"), "");
    }
}

#[test]
fn delivery_after_edit_to_spec_outside_git_does_not_overwrite_it() {
    let env = TestEnv::outside_git();
    env.write("spec.md", SPEC);
    env.script([
        reply_with_finding("A"),
        fix_spec("F1").with_commands("echo Mine. >\"$REPO/spec.md\""),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_exit_code(1);
    assert_eq!(env.read("spec.md"), "Mine.\n");
}

#[test]
fn undelivered_fixes_that_conflict_stay_reachable_and_finding_reopens() {
    let env = TestEnv::with_spec();
    let fix_commit =
        env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed().json
            ["passed_at"]
            .take();
    env.commit("spec.md", format!("{SPEC}Mine.\n"));
    env.script([reply_not_fixed("F1")])
        .run_json("certify spec.md")
        .assert_exit_code(1)
        .assert_output_contains("do not apply")
        .assert_findings("F1 open 1");
    env.git("reflog expire --expire=now --all");
    env.git("gc -q --prune=now");
    assert!(env.git(&format!("show {}:spec.md", fix_commit.as_str().unwrap())).contains("Fix 2."));
}

#[test]
fn no_deliver_passes_only_at_undelivered_branch() {
    let env = TestEnv::with_spec();
    let original_head = env.head();
    let output =
        env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed();
    assert_eq!(
        (env.head(), &output.json["passed_at"]),
        (original_head, &env.git("rev-parse review/spec").into())
    );
    env.run_json("verify spec.md").assert_exit_code(1);
    env.git(output.json["next"].as_str().unwrap().strip_prefix("git ").unwrap());
    env.run_json("verify spec.md").assert_passed();
    env.run_json("converge spec.md").assert_passed();
    assert_eq!(env.call_count(), 4);
}

#[test]
fn undelivered_branch_with_name_collision_leaves_user_branch_unchanged() {
    for name in ["review/spec", "review"] {
        let env = TestEnv::with_spec();
        env.git(&format!("branch {name}"));
        let output =
            env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed();
        assert_eq!(output.json["undelivered"], "review-spec");
        assert_eq!(env.git(&format!("rev-parse {name}")), env.head());
    }
}

#[test]
fn delivery_after_branch_switch_is_refused() {
    let env = TestEnv::with_spec();
    let original_head = env.head();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1").with_commands("git -C \"$REPO\" switch -q -c other"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_exit_code(1).assert_output_contains("another branch");
    assert_eq!(env.head(), original_head);
}

#[test]
fn delivery_does_not_overwrite_untracked_or_ignored_file() {
    for ignore_pattern in ["", "new.py"] {
        let env = TestEnv::with_change();
        env.write("new.py", "mine\n");
        env.write(".gitignore", ignore_pattern);
        env.script([
            reply_with_code_finding("A"),
            fix_files("new.py", "F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge").assert_exit_code(1).assert_output_contains("review/feature");
        assert_eq!(env.read("new.py"), "mine\n");
    }
}

#[test]
fn commit_signing_failure_saves_edits_and_does_not_repeat_call() {
    let env = TestEnv::with_spec();
    env.git("config commit.gpgSign true");
    env.git("config gpg.program false");
    env.script(script_one_fix())
        .run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("failed to sign")
        .assert_output_contains("edits are saved in commit");
    assert!(env.git("log --all -p").contains("+Fix 2."));
    env.git("config commit.gpgSign false");
    env.run_json("converge spec.md").assert_passed();
    assert_eq!(env.call_count(), 4);
}

#[test]
fn implementer_crash_saves_edits_without_applying_them() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), shell("echo Half. >>spec.md; exit 1")]);
    env.run_json("converge spec.md")
        .assert_exit_code(5)
        .assert_output_contains("unfinished edits are saved in commit")
        .assert_findings("F1 open 1");
    assert!(env.git("log --all -p").contains("+Half."));
    env.script([fix_spec("F1"), reply_fixed("F1"), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 3.\n"));
}

#[test]
fn implementer_commits_are_replaced_by_one_fix_commit() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1").with_commands("git commit -qam 'Trust me'"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    assert!(!env.git("log").contains("Trust me") && env.read("spec.md").contains("Fix 2."));
}

#[test]
fn converge_with_uncommitted_edits_requires_uncommitted_flag() {
    let env = TestEnv::with_change();
    env.write("price.py", "def total(items):\n    return sum(items) + 1\n");
    env.write("new.py", "print('new')\n");
    env.run_json("converge")
        .assert_exit_code(2)
        .assert_output_contains("price.py")
        .assert_output_contains("--uncommitted");
    env.script([
        reply_with_code_finding("A"),
        fix_files("new.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --uncommitted").assert_passed();
    assert!(env.read_prompt(1).contains("+print('new')"));
    assert_eq!(env.git("status --short"), "");
}

#[test]
fn uncommitted_edits_on_default_branch_are_a_separate_change() {
    let env = TestEnv::with_spec();
    env.write("spec.md", format!("{SPEC}Edited.\n"));
    env.script(script_one_fix())
        .run_json("converge --uncommitted --max-calls 2")
        .assert_exit_code(4);
    env.run_json("converge --uncommitted").assert_passed().assert_curve(&[1, 0]);
    env.run_json("verify").assert_passed();
    env.write("other.txt", "next\n");
    env.script([reply_no_findings()])
        .run_json("converge --uncommitted")
        .assert_passed()
        .assert_curve(&[0]);
    assert!(!env.read_prompt(5).contains("spec.md"));
}

#[test]
fn converge_with_patch_commits_fixes_to_separate_branch() {
    let env = TestEnv::with_change();
    env.write("../fix.patch", env.git("diff main") + "\n");
    env.git("switch -q main");
    let original_head = env.head();
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    for _ in 0..2 {
        env.run_json("converge --patch ../fix.patch").assert_passed();
    }
    assert_eq!(
        (env.head(), env.git("status --short"), env.call_count()),
        (original_head, String::new(), 4)
    );
    assert_eq!(env.git("show review/patch-fix:price.py"), format!("{CHANGED_CODE}Fix 2."));
    env.run_json("verify --patch ../fix.patch").assert_exit_code(1);
    env.run_json("verify --patch ../fix.patch --at review/patch-fix").assert_passed();
}

#[test]
fn certify_with_undelivered_fixes_keeps_their_branch_until_discard() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed();
    assert_eq!(
        env.run_json("certify spec.md").assert_exit_code(1).json["next"],
        "git merge review/spec --no-overwrite-ignore"
    );
    let fix_commit = env.git("rev-parse review/spec");
    env.script([reply_not_fixed("F1")])
        .run_json("certify spec.md --discard")
        .assert_exit_code(1)
        .assert_output_contains(&fix_commit)
        .assert_findings("F1 open 1");
    assert_eq!(
        (env.read("spec.md").as_str(), env.git("branch --list 'review/*'").as_str()),
        (SPEC, "")
    );
}

#[test]
fn status_after_amend_does_not_suggest_merging_undelivered_branch() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md --no-deliver").assert_passed();
    env.git("commit -q --amend -m Reworded");
    let output = env.run_text("status").assert_output_contains("commits are on review/spec");
    assert!(!output.stdout.contains("git merge"));
}

#[test]
fn delivery_preserves_file_permissions() {
    let env = TestEnv::with_spec();
    let permissions = Permissions::from_mode(0o100_600);
    fs::set_permissions(env.repo.join("spec.md"), permissions.clone()).unwrap();
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    assert_eq!(env.repo.join("spec.md").metadata().unwrap().permissions(), permissions);
}

#[test]
fn implementer_interrupt_saves_edits() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), shell("echo HALF >>spec.md; kill -INT $PPID; sleep 60")]);
    env.run_json("converge spec.md")
        .assert_exit_code(130)
        .assert_output_contains("unfinished edits are saved in commit");
    assert!(env.git("log --all -p").contains("+HALF"));
}

#[test]
fn delivery_completes_despite_sigint_to_process_group() {
    let env = TestEnv::with_spec();
    env.commit(".gitattributes", "spec.md filter=slow\n");
    env.write("../smudge.sh", "[ $PWD != $REPO ] || { echo >$TURNS/writing; until [ -f $TURNS/sent ]; do sleep 0.01; done; }; cat");
    env.git("config filter.slow.smudge 'sh $REPO/../smudge.sh'");
    let mut command =
        env.script(script_one_fix()).command(env!("CARGO_BIN_EXE_review"), "converge spec.md");
    let child =
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    env.wait_for_marker_file("writing");
    env.command("sh", &format!("-c 'kill -INT -{}'", child.id())).status().unwrap();
    env.write("../turns/sent", "");
    CommandOutput::wait_for(child);
    assert_eq!(
        (env.read("spec.md"), env.git("status --short")),
        (format!("{SPEC}Fix 2.\n"), String::new())
    );
}
