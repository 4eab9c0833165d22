//! `review report`, as HTML and as Markdown.

use ledger_schema::Pass;

use crate::support::*;

/// A passed spec: F1 is fixed at the second attempt, F2 is withdrawn, F3 is a nit, and F4, which
/// consists of `UNSAFE_TEXT`, is raised by the second reviewer and fixed.
pub fn create_disputed_review() -> TestEnv {
    let env = TestEnv::with_spec();
    let reword_command = "echo '# Cache\n\nEntries live for an hour.\nReads wait for at most one write.\n\
                  Writes are batched.' >spec.md";
    let unsafe_finding =
        make_finding(UNSAFE_TEXT).with("detail", UNSAFE_TEXT).with("quote", "# Cache");
    let wait_command = "until grep -q Batches \"$REPO/.git/review/spec.yaml\"; do sleep 0.05; done";
    env.script_for(
        "critic",
        [
            reply_with_finding("A read during a write returns half an entry").with_findings([
                make_finding("Batches have no size limit")
                    .with("quote", "Writes are batched.")
                    .with("severity", "blocker"),
                make_finding("Say 60 minutes").with("quote", "an hour").with("severity", "nit"),
            ]),
            reply_not_fixed("F1").with_ruling("withdrawn", "F2"),
            reply_fixed("F1"),
            reply_no_findings(),
        ],
    );
    env.script_for(
        "second",
        [
            reply_no_findings().with_findings([unsafe_finding]).with_commands(wait_command),
            reply_fixed("F4"),
            reply_no_findings(),
        ],
    );
    env.script([
        respond("fixed", "F1 F4").with_response("disputed", "F2").with_commands(reword_command),
        respond("fixed", "F1").with_commands("echo '<script>alert(2)</script>' >>spec.md"),
    ]);
    let output =
        env.run_json("converge spec.md --reviewer critic --reviewer second").assert_passed();
    output.assert_findings("F1 fixed 2, F2 withdrawn 1, F3 noted 1, F4 fixed 1");
    env
}

fn format_pass_reference(pass: &Pass) -> String {
    format!("at commit `{}`, for content `{}`", pass.commit, pass.content)
}

#[test]
fn html_report_shows_verdict_finding_history_and_word_diff() {
    let env = create_disputed_review();
    env.run_text("report -o review.html").assert_exit_code(0);
    let html = env.read("review.html");
    for expected in [
        &env.head(),
        env.read_ledger("spec").verdicts[0].content.as_str(),
        "Converged: down from 3 to 0 in 3 rounds.",
        "DETAIL of Batches have no size limit.",
        "NOTE on F2.",
        "Ruled withdrawn.",
        "Reads <del>never block.</del><ins>wait for at most one write.</ins>",
    ] {
        assert!(html.contains(expected), "the report does not contain {expected:?}");
    }
}

#[test]
fn html_report_with_unsafe_text_escapes_it() {
    let env = create_disputed_review();
    env.run_text("report -o review.html").assert_exit_code(0);
    let html = env.read("review.html");
    for expected in ["&lt;script&gt;alert(1)", "&lt;script&gt;alert(2)"] {
        assert!(html.contains(expected), "the report does not contain {expected:?}");
    }
    assert_eq!(html.matches("<script").count(), 1);
    assert!(!html.contains("<img") && !html.contains('\u{1b}'));
}

#[test]
fn html_report_of_code_shows_line_diff() {
    let env = TestEnv::with_change();
    let fix =
        respond("fixed", "F1").with_commands("echo 'def total(items):\n    return 0' >price.py");
    env.script([reply_with_code_finding("A"), fix, reply_fixed("F1"), reply_no_findings()])
        .run_json("converge")
        .assert_passed();
    env.run_text("report --format html").assert_exit_code(0).assert_output_contains(r#"<div class="removed">    return sum(items) / len(items)</div><div class="added">    return 0</div>"#);
}

#[test]
fn html_report_of_large_fix_shows_each_finding_its_own_hunk() {
    let env = TestEnv::with_spec();
    let build_rules = |word: &str| {
        (1..=40)
            .map(|rule_number| format!("Rule {rule_number} {word}.\n\n"))
            .collect::<Vec<_>>()
            .concat()
    };
    env.commit("spec.md", build_rules("fails"));
    env.write("../fixed", build_rules("holds"));
    let review =
        reply_no_findings().with_findings([make_finding("A").with("quote", "Rule 30 fails.")]);
    let fix = respond("fixed", "F1").with_commands("cp \"$REPO/../fixed\" spec.md");
    env.script([review, fix, reply_fixed("F1"), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
    let html = env.run_text("report --format html").assert_exit_code(0).stdout;
    let count_diffs =
        |rule_number: usize| html.matches(&format!("Rule {rule_number} <del>")).count();
    assert_eq!([count_diffs(1), count_diffs(30), count_diffs(40)], [1, 2, 1]);
}

#[test]
fn markdown_report_identifies_passed_commit_and_links_chart() {
    let env = create_disputed_review();
    let pass = env.read_ledger("spec").verdicts.remove(0);
    let pass_reference = format_pass_reference(&pass);
    env.run_text("report -o 'the review.md'").assert_exit_code(0);
    let markdown = env.read("the review.md");
    assert!(
        markdown.starts_with("## Review history") && markdown.contains(&pass_reference),
        "{markdown}"
    );
    assert!(markdown.contains("(the%20review.chart.svg)"));
    assert!(env.read("the review.chart.svg").contains(pass.content.short()));
}

#[test]
fn markdown_report_with_unsafe_text_escapes_it() {
    let env = create_disputed_review();
    env.run_text("report -o review.md").assert_exit_code(0);
    let markdown = env.read("review.md");
    let row = markdown.lines().find(|line| line.starts_with("| F4")).unwrap();
    assert_eq!(row.replace("\\|", "").matches('|').count(), 7, "{row}");
    assert!(!["<", "![", "\u{1b}", "http:/"].iter().any(|markup| row.contains(markup)), "{row}");
}

#[test]
fn report_and_export_after_new_commit_still_identify_passed_commit() {
    let env = create_disputed_review();
    let pass = env.read_ledger("spec").verdicts.remove(0);
    let pass_reference = format_pass_reference(&pass);
    env.commit("note.txt", "");
    let output = env.run_text("report").assert_exit_code(0).assert_output_contains(&pass_reference);
    output.assert_output_contains("is for another commit").assert_output_contains("```mermaid");
    env.run_text("export").assert_output_contains(&pass_reference);
    env.run_text("export --format csv").assert_output_contains(pass.content.as_str());
}

#[test]
fn report_with_subject_as_output_is_refused() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("converge spec.md").assert_passed();
    env.run_json("report -o spec.md")
        .assert_exit_code(2)
        .assert_output_contains("is the subject itself");
}

#[test]
fn report_with_unknown_extension_lists_supported_formats() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("converge spec.md").assert_passed();
    env.run_json("report -o review.pdf")
        .assert_exit_code(2)
        .assert_output_contains("html, markdown");
}

#[test]
fn report_after_failure_before_first_round_shows_no_pass() {
    let env = TestEnv::with_spec();
    env.repeat_reply("critic", &shell("exit 1")).run_json("converge spec.md").assert_exit_code(5);
    env.run_text("report").assert_exit_code(0).assert_output_contains("had not passed");
    env.run_text("report --format html")
        .assert_exit_code(0)
        .assert_output_contains("No finding was raised.");
}
