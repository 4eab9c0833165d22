//! Steering the loop: `converge --only`, `resolve` with several ids, `add` and `undo`.

use crate::support::*;

/// A review of `spec.md` that raises F1, F2 and F3.
fn reply_with_three_findings() -> ScriptedReply {
    let quotes = [
        ("No expiry bound", "Entries live for an hour."),
        ("Stale reads", "Reads never block."),
        ("Lost writes", "Writes are batched."),
    ];
    let findings = quotes.map(|(title, quote)| make_finding(title).with("quote", quote));
    reply_no_findings().with_findings(findings)
}

fn create_env_with_three_findings() -> TestEnv {
    let env = TestEnv::with_spec();
    env.script([reply_with_three_findings()]).run_json("certify spec.md").assert_exit_code(1);
    env
}

/// A branch that has passed, after one delivered fix to `price.py`.
fn create_env_with_delivered_fix() -> TestEnv {
    let env = TestEnv::with_change();
    let review = reply_with_code_finding("Empty list");
    env.script([review, fix_files("price.py", "F1"), reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge").assert_passed();
    env
}

#[test]
fn only_with_two_of_three_findings_delivers_their_fixes_and_leaves_the_third_open() {
    let env = create_env_with_three_findings();
    env.script([fix_spec("F1 F3"), reply_fixed("F1 F3")]);
    let output = env.run_json("converge spec.md --only F1,F3").assert_exit_code(1);
    assert_eq!(output.json["next"], "review converge spec.md");
    output.assert_findings("F1 fixed 1, F2 open 1, F3 fixed 1");
    assert!(!env.read_prompt(2).contains("Stale reads"));
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 2.\n"));
}

#[test]
fn only_in_earlier_run_does_not_restrict_the_next() {
    let env = create_env_with_three_findings();
    env.script([respond("disputed", "F1"), reply_no_findings().with_ruling("withdrawn", "F1")]);
    env.run_json("converge spec.md --only F1")
        .assert_findings("F1 withdrawn 1, F2 open 1, F3 open 1");
    env.script([fix_spec("F2 F3"), reply_fixed("F2 F3"), reply_no_findings()]);
    env.run_json("converge spec.md").assert_passed();
}

#[test]
fn only_with_unknown_finding_is_a_usage_error() {
    let env = create_env_with_three_findings();
    let output = env.run_json("converge spec.md --only F1,F9").assert_exit_code(2);
    output.assert_output_contains("there is no finding F9");
    assert_eq!(env.call_count(), 1);
}

#[test]
fn resolve_with_several_ids_rules_on_each() {
    let env = create_env_with_three_findings();
    env.run_json("resolve F1 F3 defer spec.md --reason Later")
        .assert_findings("F1 deferred 1, F2 open 1, F3 deferred 1");
    env.run_json("resolve F1,F2 waive --reason Fine")
        .assert_findings("F1 waived 1, F2 waived 1, F3 deferred 1");
}

#[test]
fn resolve_with_one_unknown_id_records_no_ruling() {
    let env = create_env_with_three_findings();
    env.run_json("resolve F1 F9 waive --reason Fine").assert_exit_code(2);
    env.run_json("status").assert_findings("F1 open 1, F2 open 1, F3 open 1");
}

#[test]
fn add_after_pass_revokes_it_and_gets_a_fix() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    let output = env.run_json("add 'Divides by zero' --at price.py:2").assert_state("open");
    let finding = &output.json["findings"][0];
    assert_eq!((&finding["path"], &finding["line"]), (&"price.py".into(), &2.into()));
    assert_eq!(finding["raised_by"][0], "Tester");
    env.run_json("verify").assert_exit_code(1);
    env.script([fix_files("price.py", "F1"), reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge").assert_passed().assert_findings("F1 fixed 1");
    assert!(env.read_prompt(2).contains("Divides by zero"));
}

#[test]
fn add_before_any_review_starts_the_ledger() {
    let env = TestEnv::with_change();
    env.run_json("add 'Needs a docstring'").assert_exit_code(0).assert_findings("F1 open 1");
    assert_eq!(env.call_count(), 0);
    let fix = fix_files("price.py", "F1");
    env.script([reply_no_findings(), fix, reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge").assert_passed().assert_findings("F1 fixed 1");
}

#[test]
fn add_at_line_committed_since_the_review_is_anchored() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.commit("lib/tax.py", "RATE = 2\n");
    env.run_json("-C lib add 'Wrong rate' --at tax.py:1").assert_exit_code(0);
    env.run_text("status")
        .assert_output_contains("lib/tax.py:1")
        .assert_output_contains("RATE = 2");
}

#[test]
fn add_with_invalid_location_is_a_usage_error() {
    let env = create_env_with_three_findings();
    env.write("untracked.txt", "text\n");
    let cases = [
        ("spec.md", "expected PATH:LINE"),
        ("spec.md:0", "expected PATH:LINE"),
        ("spec.md:99", "past the end"),
        ("absent.md:1", "names no file"),
        ("untracked.txt:1", "is not committed"),
        ("../turns/count:1", "outside the repository"),
    ];
    for (location, expected) in cases {
        let output = env.run_text(&format!("add Wrong --at {location}")).assert_exit_code(2);
        output.assert_output_contains(expected);
    }
    assert_eq!(env.read_ledger("spec").findings.len(), 3);
}

#[test]
fn undo_after_delivery_reverts_the_fix_and_keeps_later_work() {
    let env = create_env_with_delivered_fix();
    env.commit("later.txt", "later\n");
    env.write("other.txt", "uncommitted\n");
    env.run_json("undo").assert_exit_code(0).assert_findings("F1 escalated 1");
    assert_eq!(env.read("price.py"), CHANGED_CODE);
    assert_eq!(env.git("status --short"), " M other.txt");
    assert_eq!(env.git("log -1 --format=%s"), "Revert: The fixes for F1");
    assert!(env.exists("later.txt"));
    env.run_json("verify").assert_exit_code(1);
}

#[test]
fn converge_after_undo_does_not_make_the_fix_again() {
    let env = create_env_with_delivered_fix();
    env.run_json("undo").assert_exit_code(0);
    env.repeat_reply("critic", &reply_not_fixed("F1"));
    env.run_json("converge").assert_exit_code(3);
    assert_eq!(env.read("price.py"), CHANGED_CODE);
    assert_eq!(env.read_ledger("feature").fix_attempts().count(), 1);
}

#[test]
fn undo_after_squash_reverts_the_fix() {
    let env = create_env_with_delivered_fix();
    env.run_shell("git reset -q --soft main; git commit -qm Squashed");
    env.run_json("undo").assert_exit_code(0);
    assert_eq!(env.read("price.py"), CHANGED_CODE);
}

#[test]
fn undo_with_id_reverts_only_that_findings_commit() {
    let env = create_env_with_three_findings();
    let rewrite_title = respond("fixed", "F1")
        .with_commands("{ echo '# Bounded'; grep -v Cache spec.md; } >new; mv new spec.md");
    env.script([rewrite_title, reply_fixed("F1"), fix_spec("F2"), reply_fixed("F2")]);
    env.run_json("converge spec.md --only F1").assert_exit_code(1);
    env.run_json("converge spec.md --only F2").assert_exit_code(1);
    env.run_json("undo F1 spec.md").assert_findings("F1 escalated 1, F2 fixed 1, F3 open 1");
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 4.\n"));
}

#[test]
fn undo_twice_is_a_usage_error() {
    let env = create_env_with_delivered_fix();
    env.run_json("undo").assert_exit_code(0);
    env.run_json("undo").assert_exit_code(2).assert_output_contains("no delivered fix to undo");
}

#[test]
fn undo_with_conflicting_work_changes_nothing() {
    let env = create_env_with_delivered_fix();
    let edited = format!("{CHANGED_CODE}Fix 2, improved.\n");
    env.write("price.py", &edited);
    env.run_json("undo")
        .assert_exit_code(2)
        .assert_output_contains("uncommitted edits to price.py");
    env.commit("price.py", &edited);
    env.run_json("undo").assert_exit_code(2).assert_output_contains("cannot be reverted");
    assert_eq!(env.read("price.py"), edited);
    env.run_json("status").assert_findings("F1 fixed 1");
}

#[test]
fn add_and_undo_inside_agent_are_refused() {
    let mut env = create_env_with_delivered_fix();
    env.set_variables(&[("CLAUDECODE", "1")]);
    for command in ["undo", "add Wrong"] {
        env.run_json(command).assert_exit_code(2).assert_output_contains("human");
    }
}

#[test]
fn undo_after_branch_rename_reverts_the_fix() {
    let env = create_env_with_delivered_fix();
    env.git("branch -m renamed");
    env.run_json("undo F1").assert_exit_code(0).assert_findings("F1 escalated 1");
    assert_eq!(env.read("price.py"), CHANGED_CODE);
    env.repeat_reply("critic", &reply_not_fixed("F1"));
    env.run_json("converge").assert_exit_code(3);
}

#[test]
fn undo_with_ledger_of_deleted_unrelated_branch_is_a_usage_error() {
    let env = create_env_with_delivered_fix();
    env.run_shell("git switch -q main; git branch -qD feature");
    env.run_json("undo --ledger .git/review/feature.yaml")
        .assert_exit_code(2)
        .assert_output_contains("no longer exists");
}

#[test]
fn summary_after_undo_has_no_trend_or_reverted_diff() {
    let output = create_env_with_delivered_fix().run_text("undo").assert_exit_code(0);
    for label in ["Trend", "Changed"] {
        assert!(!output.stdout.contains(label), "{}", output.stdout);
    }
}

#[test]
fn merge_with_target_among_ids_merges_the_others() {
    let env = create_env_with_three_findings();
    let output = env.run_json("resolve F2 F3 merge spec.md --into F2 --reason Same");
    assert_eq!(output.assert_exit_code(0).json["state"], "open");
    let unsettled_ids: Vec<_> =
        env.read_ledger("spec").unsettled().map(|finding| finding.id.to_string()).collect();
    assert_eq!(unsettled_ids, ["F1", "F2"]);
}
