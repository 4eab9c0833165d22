//! Human-readable output: progress, summaries, finding details, charts and the demo.

use crate::support::*;

#[test]
fn converge_in_text_mode_prints_progress_summary_and_next_command() {
    let env = TestEnv::with_spec();
    let output = env.script(script_one_fix()).run_text("converge spec.md").assert_exit_code(0);
    for expected in
        ["critic (zenith/critic-1)", "Budget       spec.md", "writer is fixing", "blocking: 1 → 0"]
    {
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
    for expected in [
        "Stale reads",
        &env.head(),
        "Checks       none ran",
        "1 file, +1 -0 lines",
        "Next: review verify spec.md",
    ] {
        assert!(output.stdout.contains(expected), "{}", output.stdout);
    }
    assert!(!output.combined_output().contains('\u{1b}'));
    let diff_args =
        output.stdout.lines().find_map(|line| line.split_once("lines: git ")).unwrap().1;
    assert!(env.git(diff_args).contains("+Fix 2."));
}

#[test]
fn show_escalated_finding_prints_history_fixes_and_resolve_command() {
    let env = TestEnv::with_spec();
    let next_command = env
        .script(script_escalation())
        .run_json("converge spec.md")
        .assert_exit_code(3)
        .json["next"]
        .take();
    assert_eq!(next_command, "review show F1 spec.md");
    let output = env
        .run_text("show F1 spec.md")
        .assert_exit_code(0)
        .assert_output_contains("DETAIL of Stale reads.")
        .assert_output_contains("NOTE on F1.");
    output
        .assert_output_contains("+Fix 2.")
        .assert_output_contains("+Fix 4.")
        .assert_output_contains("Ruled not_fixed.")
        .assert_output_contains("review resolve F1 waive spec.md --reason");
    env.run_json("show F2").assert_exit_code(2);
}

#[test]
fn plot_with_markup_in_file_name_renders_curve_and_escapes_name() {
    let env = TestEnv::with_spec();
    env.commit("<b>&.md", SPEC);
    env.script([
        reply_with_finding("A"),
        fix_files("'<b>&.md'", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge '<b>&.md'")
    .assert_passed();
    env.run_text("plot").assert_exit_code(0).assert_output_contains("PASS at");
    env.run_json("plot -o chart.svg").assert_exit_code(0);
    let svg = env.read("chart.svg");
    assert!(
        svg.contains("&lt;b&gt;&amp;.md")
            && svg.contains(">PASS ")
            && svg.contains(&env.head()[..10])
    );
}

#[test]
fn plot_with_subject_as_output_path_is_refused() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.run_json("plot -o spec.md").assert_exit_code(2);
    assert_eq!(env.read("spec.md"), SPEC);
}

#[test]
fn read_only_commands_without_ledger_report_empty_state() {
    for env in [TestEnv::with_change(), TestEnv::outside_git()] {
        env.run_json("status").assert_exit_code(0).assert_state("open");
        env.run_json("verify").assert_exit_code(1).assert_state("open");
        assert_eq!(env.run_json("list").assert_exit_code(0).json, serde_json::json!([]));
        env.run_json("plot").assert_exit_code(2);
    }
}

#[test]
fn demo_without_model_config_or_git_identity_creates_example_directory() {
    let env = TestEnv::outside_git();
    env.clear_user_config();
    env.write("../home/.gitconfig", "");
    let demo = env
        .run_text("demo tour")
        .assert_exit_code(0)
        .assert_output_contains("scripted")
        .assert_output_contains("disputed it")
        .assert_output_contains("VOID");
    demo.assert_output_contains("5 → 2 → 3 → 0");
    env.run_json("-C tour verify").assert_passed();
    assert!(env.read("tour/chart.svg").contains("void") && !env.exists("../home/.cache"));
    env.run_text("demo tour").assert_exit_code(2).assert_output_contains("not empty");
}

#[test]
fn next_command_with_requested_parameters_preserves_flags() {
    let env = TestEnv::with_change();
    let flags = "--goal 'Be fair' --check true --reviewer second";
    env.script([reply_with_code_finding("A")]);
    for command in ["verify", "certify", "verify"] {
        env.run_text(&format!("{command} {flags}"))
            .assert_output_contains(&format!("Next: review converge {flags}"));
    }
}

#[test]
fn markdown_report_with_multiline_detail_keeps_line_breaks_and_escapes_block_markers() {
    let env = TestEnv::with_spec();
    let finding = make_finding("A").with("detail", "Steps\n\n1. Read\n- <b>\n===\n  indented");
    env.script([reply_no_findings().with_findings([finding])]).run_json("certify spec.md");
    env.run_json("report -o ../report.md").assert_exit_code(0);
    let expected =
        "Steps\\\n  \\\n  1\\. Read\\\n  \\- &lt;b&gt;\\\n  \\===\\\n  \u{a0}\u{a0}indented\n";
    let report = env.read("../report.md");
    assert!(report.contains(expected), "{report}");
}
