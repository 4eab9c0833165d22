//! `review audit`: waves of reviewers on existing code.

use serde_json::Value;

use crate::support::*;

fn create_project() -> TestEnv {
    let env = TestEnv::with_spec();
    env.write("src/Cargo.lock", "version = 4\n");
    env.write("src/logo.png", b"\x89PNG\0\0");
    env.write("src2/other.py", "OUTSIDE = 1\n");
    env.commit("src/price.py", CHANGED_CODE);
    env
}

fn make_source_finding(title: &str) -> Value {
    make_finding(title)
        .with("path", "src/price.py")
        .with("quote", "len(items)")
        .with("detail", title)
}

fn reply_with_source_finding(title: &str) -> ScriptedReply {
    reply_no_findings().with_findings([make_source_finding(title)])
}

#[test]
fn audit_of_clean_code_costs_one_call_and_names_what_it_skipped() {
    let env = create_project();
    env.script([reply_no_findings()]);
    env.run_text("audit src/")
        .assert_exit_code(0)
        .assert_output_contains("binary: src/logo.png")
        .assert_output_contains("generated: src/Cargo.lock");
    assert_eq!(env.call_count(), 1);
    let prompt = env.read_prompt(1);
    assert!(prompt.contains("   2     return sum(items) / len(items)"), "{prompt}");
    assert!(!prompt.contains("OUTSIDE"));
}

#[test]
fn audit_continues_until_a_wave_finds_nothing_new() {
    let env = create_project();
    env.script([
        reply_with_source_finding("Empty"),
        reply_with_source_finding("Rounding"),
        reply_no_findings().with_findings([make_source_finding("Zero").with("same_as", "F1")]),
    ]);
    for _ in 0..2 {
        let output = env.run_json("audit src").assert_exit_code(1);
        output.assert_curve(&[1, 2, 2]).assert_findings("F1 open 1, F2 open 1");
    }
    assert_eq!(env.call_count(), 3);
    let prompt = env.read_prompt(3);
    assert!(prompt.contains("Rounding") && prompt.contains("def total"), "{prompt}");
    env.run_text("show F2 src").assert_output_contains("Rounding");
    env.run_text("status src").assert_output_contains("Next: review audit --fix src");
}

#[test]
fn audit_after_a_pause_resumes_its_waves() {
    let env = create_project();
    env.script([reply_with_source_finding("Empty"), reply_no_findings()]);
    env.run_json("audit . --max-calls 1").assert_exit_code(4);
    env.run_json("audit .").assert_exit_code(1).assert_curve(&[1, 1]);
}

#[test]
fn audit_with_many_waves_is_no_stall() {
    let env = create_project();
    env.script((1..=8).map(|number| reply_with_source_finding(&format!("Defect{number}"))));
    let ids = "F1 F2 F3 F4 F5 F6 F7 F8";
    env.script([
        reply_no_findings(),
        fix_files("src/price.py", ids),
        reply_fixed(ids),
        reply_no_findings(),
    ]);
    env.run_json("audit src --fix").assert_passed();
}

#[test]
fn audit_with_fix_rejects_edits_outside_its_paths() {
    let env = create_project();
    env.script([
        reply_with_source_finding("Empty"),
        reply_no_findings(),
        fix_files("src2/other.py", "F1"),
        fix_files("src/price.py src/new.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("audit src --fix").assert_passed();
    assert_eq!(env.read("src2/other.py"), "OUTSIDE = 1\n");
    assert!(env.read_prompt(6).contains("Fix 4."));
    env.run_json("verify src").assert_passed();
}

#[test]
fn audit_pass_never_satisfies_a_plain_verify() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("audit .").assert_passed();
    env.run_json("verify").assert_exit_code(1);
}

#[test]
fn audit_of_a_narrower_path_inherits_its_findings() {
    let env = create_project();
    env.script([reply_with_source_finding("Empty"), reply_no_findings(), reply_no_findings()]);
    env.run_json("audit src").assert_exit_code(1);
    env.run_json("audit src/price.py").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn audit_ignores_the_preexisting_flag() {
    let env = create_project();
    let finding = make_source_finding("Empty").with("preexisting", true);
    env.script([reply_no_findings().with_findings([finding]), reply_no_findings()]);
    env.run_json("audit src").assert_exit_code(1);
}

#[test]
fn audit_with_bad_input_names_the_cause_and_calls_no_model() {
    let env = create_project();
    env.write("src/price.py", "edited\n");
    env.write("untracked.py", "new\n");
    for (arguments, expected) in [
        ("src", "uncommitted edits to src/price.py"),
        ("untracked.py", "untracked.py is not in the current commit"),
        ("src/logo.png", "holds no committed text"),
        ("src2 --base main", "cannot be used with"),
    ] {
        env.run_text(&format!("audit {arguments}"))
            .assert_exit_code(2)
            .assert_output_contains(expected);
    }
    assert_eq!(env.call_count(), 0);
}

fn create_blocked_audit() -> TestEnv {
    let env = create_project();
    env.script([reply_with_source_finding("Empty"), reply_no_findings()]);
    env.run_json("audit src/price.py").assert_exit_code(1);
    env.script([reply_no_findings(), reply_no_findings()]);
    env
}

#[test]
fn audit_after_a_rename_keeps_its_findings() {
    let env = create_blocked_audit();
    env.run_shell("git mv src/price.py src/cost.py; git commit -qm Rename");
    env.run_json("audit src/cost.py").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn spec_review_of_an_audited_file_inherits_its_findings() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("Stale reads"), reply_no_findings(), reply_no_findings()]);
    env.run_json("audit spec.md").assert_exit_code(1);
    env.run_json("certify spec.md").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn audit_pass_is_suspended_by_a_finding_of_an_overlapping_audit() {
    let env = create_project();
    env.script([reply_no_findings(), reply_with_source_finding("Empty"), reply_no_findings()]);
    env.run_json("audit src/price.py").assert_passed();
    env.run_json("audit src").assert_exit_code(1);
    env.run_json("verify src/price.py").assert_exit_code(1).assert_state("void");
    env.run_json("audit src/price.py").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn audit_with_continue_skips_the_remaining_waves() {
    let env = create_project();
    env.script([reply_with_source_finding("Empty")]);
    env.run_json("audit src --max-calls 1").assert_exit_code(4);
    env.script([fix_files("src/price.py", "F1"), reply_fixed("F1"), reply_no_findings()]);
    env.run_json("audit src --fix --continue").assert_passed();
}

#[test]
fn audit_with_minor_floor_blocks_on_a_minor_of_a_later_wave() {
    let env = create_project();
    let minor = make_source_finding("Rounding").with("severity", "minor");
    env.script([
        reply_with_source_finding("Empty"),
        reply_no_findings().with_findings([minor]),
        reply_no_findings(),
    ]);
    env.run_json("audit src --floor minor").assert_findings("F1 open 1, F2 open 1");
}

#[test]
fn audit_with_a_failing_check_reads_the_code_and_does_not_pass() {
    let env = create_project();
    env.script([reply_no_findings()]);
    env.run_json("audit src --check false").assert_exit_code(1).assert_findings("F1 open 1");
    assert_eq!(env.call_count(), 1);
}
