//! `review plot`, and the trend that `review status` reports.

use serde_json::{Value, json};

use crate::support::*;

/// The value of the field `name` in each round.
fn get_column(plot: &CommandOutput, name: &str) -> Value {
    plot.json["rounds"].as_array().unwrap().iter().map(|round| round[name].clone()).collect()
}

#[test]
fn plot_with_several_rounds_groups_findings_by_age_and_severity() {
    let env = TestEnv::with_spec();
    let finding_at = |title: &str, quote: &str| make_finding(title).with("quote", quote);
    env.script([
        reply_with_finding("Stale reads")
            .with_findings([finding_at("Lost batch", "Writes are").with("severity", "blocker")]),
        fix_spec("F1 F2"),
        reply_fixed("F1").with_ruling("not_fixed", "F2"),
        fix_spec("F2"),
        reply_fixed("F2").with_findings([
            make_finding("Stale again").with("same_as", "F1"),
            finding_at("Vague", "Fix 4."),
        ]),
        fix_spec("F1").with_response("needs_human", "F3"),
        reply_fixed("F1"),
    ]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_curve(&[2, 1, 2, 1]);
    env.set_call_costs("spec");
    let plot = env.run_json("plot").assert_exit_code(0);
    for (name, expected) in [
        ("new", json!([2, 0, 1, 0])),
        ("carried_over", json!([0, 1, 0, 1])),
        ("reopened", json!([0, 0, 1, 0])),
        ("blocker", json!([1, 1, 0, 0])),
        ("major", json!([1, 0, 2, 1])),
        ("fixes_caused_rise", json!([false, false, true, false])),
        ("escalated", json!([[], [], ["F3"], []])),
        ("files", json!([1, 1, 1, 1])),
    ] {
        assert_eq!(get_column(&plot, name), expected, "{name}");
    }
    let terminal = env
        .run_text("plot")
        .assert_output_contains("1/1")
        .assert_output_contains("$0.80")
        .assert_output_contains("$1.30");
    terminal.assert_output_contains("rise caused by round 2's fixes;  escalated F3");
    let mermaid = env.run_text("plot --format mermaid").assert_output_contains("line [2, 1, 2, 1]");
    mermaid.assert_output_contains("bar [2, 1, 2, 1]\n    bar [0, 1, 1, 1]\n    bar [0, 1, 0, 1]");

    // A user's ruling does not change the counts of a completed round.
    env.run_json("resolve F3 waive --reason fine");
    assert_eq!(get_column(&env.run_json("plot"), "carried_over"), json!([0, 1, 0, 1]));
}

#[test]
fn plot_with_rise_in_author_text_does_not_attribute_it_to_fixes() {
    let env = TestEnv::with_spec();
    let new_findings =
        ["# Cache", "Writes are"].map(|quote| make_finding(quote).with("quote", quote));
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_fixed("F1").with_findings(new_findings),
    ]);
    env.run_json("converge spec.md --max-calls 3").assert_curve(&[1, 2]);
    assert_eq!(get_column(&env.run_json("plot"), "fixes_caused_rise"), json!([false, false]));
}

#[test]
fn plot_after_merging_findings_has_bars_that_sum_to_curve() {
    let env = TestEnv::with_spec();
    let first_review =
        reply_with_finding("A").with_findings([make_finding("B").with("quote", "Writes are")]);
    env.script([first_review, fix_spec("F1 F2"), reply_not_fixed("F1 F2")])
        .run_json("converge spec.md --max-calls 3");
    env.run_json("resolve F2 merge --into F1 --reason same").assert_exit_code(0);
    let plot = env.run_json("plot").assert_curve(&[2, 2]);
    assert_eq!(
        [get_column(&plot, "new"), get_column(&plot, "carried_over")],
        [json!([2, 0]), json!([0, 2])]
    );
}

fn create_env_with_pass() -> TestEnv {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    env
}

fn render_chart(env: &TestEnv, file: &str, flags: &str) -> Vec<u8> {
    env.run_json(&format!("plot -o ../{file} {flags}")).assert_exit_code(0);
    std::fs::read(env.root.join(file)).unwrap()
}

#[test]
fn plot_with_same_options_writes_identical_images() {
    let env = create_env_with_pass();
    assert_eq!(
        render_chart(&env, "a.svg", ""),
        env.read(".git/review/spec.yaml.d/chart.svg").as_bytes()
    );
    assert_ne!(render_chart(&env, "a.svg", ""), render_chart(&env, "b.svg", "--theme dark"));
    let slide = render_chart(&env, "a.png", "--size slide");
    assert_eq!(slide, render_chart(&env, "b.png", "--size slide"));
    assert_eq!(slide[12..24], [*b"IHDR", 1920_u32.to_be_bytes(), 1080_u32.to_be_bytes()].concat());
}

#[test]
fn plot_after_new_commit_labels_pass_as_void() {
    let env = create_env_with_pass();
    let commit = &env.head()[..10];
    render_chart(&env, "a.svg", "");
    assert!(env.read("../a.svg").contains(&format!(">PASS {commit}</text>")));
    env.commit("note.txt", "");
    let svg = String::from_utf8(render_chart(&env, "a.svg", "")).unwrap();
    assert!(svg.contains(&format!(">void {commit}</text>")) && !svg.contains("PASS"));
}

#[test]
fn plot_with_unsafe_file_name_escapes_it_in_every_format() {
    let env = TestEnv::with_spec();
    let name = "\"<script>&\u{1b}[31m`%%{x}\n.md";
    env.commit(name, SPEC);
    env.script([reply_no_findings()]).run_json(&format!("converge '{name}'")).assert_passed();
    for format in ["terminal", "svg", "mermaid"] {
        let chart = env.run_text(&format!("plot --format {format}")).assert_exit_code(0).stdout;
        assert!(!chart.contains('\u{1b}') && (format == "terminal" || !chart.contains("<script")));
    }
    env.run_text("plot --format svg").assert_output_contains("&quot;&lt;script&gt;&amp;");
    env.run_text("plot --format mermaid")
        .assert_output_contains("title \"__script___u_1b__31m____x_ .md\"\n");
}

#[test]
fn plot_with_unknown_extension_lists_supported_formats() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("converge spec.md").assert_passed();
    env.run_json("plot -o chart.gif")
        .assert_exit_code(2)
        .assert_output_contains("svg, png, mermaid");
}

#[test]
fn plot_with_compare_selects_ledgers_by_name_path_or_all() {
    let env = TestEnv::with_spec();
    env.script_curve("first", &[3, 1, 0], None);
    env.script_curve("second", &[2, 0], None);
    for flags in
        ["--compare", "--compare first .git/review/second.yaml", "first.md --compare second"]
    {
        let chart = env.run_text(&format!("plot --format mermaid {flags}")).assert_exit_code(0);
        chart.assert_output_contains("line [3, 1, 0]\n    line [2, 0, 0]");
    }
    env.run_text("plot --format svg --compare")
        .assert_output_contains("first: passed at")
        .assert_output_contains("second: passed at");
    env.run_json("plot --compare first third")
        .assert_exit_code(2)
        .assert_output_contains("there is no ledger third");
}

#[test]
fn status_for_each_curve_describes_trend() {
    let cases: [(&[usize], &str, &str); 6] = [
        (&[4], "starting", "4 blocking, and too few reviews to show a trend"),
        (&[5, 3, 2], "converging", "down from 5 to 2 in 3 rounds"),
        (
            &[9, 1, 2],
            "converging",
            "at 2, after a low of 1, from 9 in 3 rounds; fixes caused the rise in round 3",
        ),
        (&[5, 2, 2, 2, 2], "stalled", "at 2, with no fall below 2 for 3 rounds"),
        (&[2, 1, 2, 1, 2], "oscillating", "the curve rose 2 times"),
        (&[2, 1, 0], "converged", "down from 2 to 0 in 3 rounds"),
    ];
    for (curve, kind, explanation) in cases {
        let env = TestEnv::with_spec();
        env.script_curve("plan", curve, None);
        assert_eq!(env.run_json("status").json["trend"]["kind"], kind, "{curve:?}");
        env.run_text("status").assert_output_contains(&format!("{kind}: {explanation}"));
    }
}
