//! User interaction: interactive `resolve`, `--step`, `--notify` and `export`.

use serde_json::Value;

use crate::support::*;

#[test]
fn resolve_interactively_saves_each_ruling_on_escalated_findings() {
    let env = TestEnv::with_spec();
    env.script([
        reply_no_findings().with_findings(["A", "B", "C"].map(make_finding)),
        respond("needs_human", "F1 F2 F3"),
    ])
    .run_json("converge spec.md")
    .assert_exit_code(3);
    env.run_with_stdin("resolve spec.md", "what\nd\n\nNext quarter\ns\nw\n")
        .assert_exit_code(0)
        .assert_findings("F1 deferred 1, F2 escalated 1, F3 escalated 1")
        .assert_output_contains("DETAIL of A")
        .assert_output_contains("NOTE on F1")
        .assert_output_contains("  5 │ Writes are batched.");
    env.run_with_stdin("resolve", "u\nUse a lock\nw\nFine\n")
        .assert_findings("F1 deferred 1, F2 open 1, F3 waived 1");
    env.run_json("resolve").assert_exit_code(0).assert_output_contains("No finding is escalated");
    env.run_json("resolve F2 waive").assert_exit_code(2).assert_output_contains("--reason");
}

#[test]
fn converge_with_step_commits_fix_only_after_confirmation() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_with_stdin("converge spec.md --step", "")
        .assert_exit_code(4)
        .assert_output_contains("+Fix 2.");
    env.run_json("certify spec.md")
        .assert_exit_code(1)
        .assert_output_contains("a pending fix is not committed yet");
    assert_eq!(env.read("spec.md"), SPEC);
    // The pending fix is rebased onto the new commit, and still requires confirmation.
    env.commit("other.txt", "newer\n");
    env.run_with_stdin("converge spec.md --step", "n\nToo vague\ny\n").assert_passed();
    assert!(env.read_prompt(3).contains("Too vague"));
    assert_eq!(env.read("spec.md"), format!("{SPEC}Fix 3.\n"));
}

#[test]
fn notify_command_receives_result_and_cannot_change_it() {
    let env = TestEnv::with_spec();
    env.script(script_escalation());
    let output = env
        .run_json("converge spec.md --notify 'cat >$TURNS/notification; echo noise; exit 9'")
        .assert_exit_code(3)
        .assert_output_contains("notify command failed");
    assert_eq!(
        serde_json::from_str::<Value>(&env.read("../turns/notification")).unwrap(),
        output.json
    );
}

/// Contains a CSV formula, HTML, a Markdown link, a mention and a code fence.
const MARKUP_TEXT: &str = "=1+1, \"x\" <img src=x> [a](b) @team\n```";

/// Creates a change that passed without a fix, with F1 noted, F2 deferred and F3 waived.
fn create_with_unfixed_findings() -> TestEnv {
    let env = TestEnv::with_change();
    let minor_finding = make_finding(MARKUP_TEXT)
        .with("detail", MARKUP_TEXT)
        .with("severity", "minor")
        .with("path", "price.py")
        .with("quote", "sum(items)");
    env.script([reply_no_findings().with_findings([
        minor_finding,
        make_finding("Add a plugin system"),
        make_finding("Waived"),
    ])])
    .run_json("certify")
    .assert_exit_code(1);
    env.run_json("resolve F2 defer --reason Later");
    env.run_json("resolve F3 waive --reason Never");
    env.script([reply_no_findings()]).run_json("converge").assert_passed();

    env
}

#[test]
fn export_as_json_lists_only_deferred_and_noted_findings() {
    let env = create_with_unfixed_findings();
    let rows = env.run_json("export").assert_exit_code(0).json;
    assert_eq!(
        [&rows[0]["id"], &rows[0]["reason"], &rows[1]["title"], &rows[2]],
        [&"F2".into(), &"Later".into(), &MARKUP_TEXT.into(), &Value::Null]
    );
}

#[test]
fn export_as_csv_escapes_formulas() {
    let env = create_with_unfixed_findings();
    env.run_json("export -o findings.csv").assert_exit_code(0);
    let records: Vec<_> = csv::Reader::from_path(env.repo.join("findings.csv"))
        .unwrap()
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert_eq!((records.len(), &records[1][5]), (2, &*format!("'{MARKUP_TEXT}")));
}

#[test]
fn export_as_markdown_escapes_markup() {
    let env = create_with_unfixed_findings();
    let markdown = env.run_text("export").stdout;
    assert!(
        markdown.contains("&lt;img src=x&gt; \\[a\\](b)") && markdown.contains("````text\n=1+1"),
        "{markdown}"
    );
}

#[test]
fn export_with_unknown_extension_is_usage_error() {
    let env = create_with_unfixed_findings();
    env.run_json("export -o findings.xlsx").assert_exit_code(2).assert_output_contains("--format");
}
