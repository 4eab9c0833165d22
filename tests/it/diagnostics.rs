//! Reading a review: diagnostics, `show`, the Markdown report and narrow terminals.

use crate::support::*;

fn create_env_with_two_findings() -> TestEnv {
    let env = TestEnv::with_change();
    let findings = [("No docs", "def total"), ("Empty list", "sum(items)")]
        .map(|(title, quote)| make_finding(title).with("path", "price.py").with("quote", quote));
    env.script([reply_no_findings().with_findings(findings)]);
    env
}

#[test]
fn certify_with_finding_prints_location_excerpt_failure_and_done_when() {
    let output = create_env_with_two_findings().run_text("certify").assert_exit_code(1);
    output.assert_output_contains(
        "F2 major, open: Empty list\n  --> price.py:2\n  1 │ def total(items):\n\
         > 2 │     return sum(items) / len(items)\n\
         Failure      DETAIL of Empty list.\nDone when    It cannot happen.\n",
    );
}

#[test]
fn status_with_settled_finding_collapses_it_to_a_line() {
    let env = create_env_with_two_findings();
    env.run_json("certify").assert_exit_code(1);
    env.run_json("resolve F1 waive --reason Fine").assert_exit_code(0);
    let output = env.run_text("status").stdout;
    assert!(output.starts_with("F1 major, waived: No docs (price.py:1)\n\nF2 major"), "{output}");
    assert!(!output.contains("DETAIL of No docs") && output.contains("DETAIL of Empty list"));
}

#[test]
fn diagnostic_after_lines_moved_shows_the_current_line() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("Empty list")]).run_json("certify").assert_exit_code(1);
    env.commit("price.py", format!("import os\n\n{CHANGED_CODE}"));
    env.script([reply_not_fixed("F1")]).run_text("certify").assert_output_contains("price.py:4\n");
}

#[test]
fn diagnostic_without_anchor_shows_the_reviewers_quote() {
    let env = TestEnv::with_spec();
    let finding = make_finding("A").with("quote", "Not in the file");
    let output =
        env.script([reply_no_findings().with_findings([finding])]).run_text("certify spec.md");
    output.assert_output_contains("--> spec.md (unanchored)\n  │ Not in the file\n");
}

#[test]
fn show_with_several_ids_or_all_prints_each_finding() {
    let env = create_env_with_two_findings();
    env.run_json("certify").assert_exit_code(1);
    for arguments in ["F1 F2", "F1,F2", "--all"] {
        env.run_text(&format!("show {arguments}"))
            .assert_output_contains("DETAIL of No docs")
            .assert_output_contains("DETAIL of Empty list");
        assert_eq!(env.run_json(&format!("show {arguments}")).json[1]["id"], "F2");
    }
    assert_eq!(env.run_json("show F2").json["id"], "F2");
}

#[test]
fn show_without_known_id_is_a_usage_error() {
    let env = create_env_with_two_findings();
    env.run_json("certify").assert_exit_code(1);
    env.run_text("show").assert_exit_code(2).assert_output_contains("--all");
    env.run_text("show F1 F7").assert_exit_code(2).assert_output_contains("no finding F7");
}

#[test]
fn markdown_report_has_details_and_verbatim_locations() {
    let env = TestEnv::with_change();
    env.commit("my_tax.py", "RATE = 2\n");
    let finding = make_finding("Wrong rate")
        .with("path", "my_tax.py")
        .with("quote", "RATE = 2")
        .with("detail", "See price.py:2, and https://localhost/a");
    env.script([reply_no_findings().with_findings([finding])]).run_json("certify");
    let report = env.run_text("report").stdout;
    for expected in ["`my_tax.py:1`", "See price.py:2,", "**Done when:** It cannot happen."] {
        assert!(report.contains(expected), "{expected} in {report}");
    }
    assert!(!report.contains("https://"), "{report}");
}
