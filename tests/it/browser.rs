//! Charts and reports as rendered by Chromium. `scripts/test-browser` runs these.

use std::process::Command;

use itertools::iproduct;

use crate::history::create_disputed_review;
use crate::support::*;

/// Runs `fixtures/browser/check.mjs` on the files in `../pages`.
fn run_browser_checks(env: &TestEnv, kind: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/browser/check.mjs");
    let mut node = Command::new("node");
    let output = node.args([script, kind]).arg(env.root.join("pages")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs Chromium and Node.js: run scripts/test-browser"]
fn chart_labels_do_not_overlap_or_clip() {
    let env = TestEnv::with_spec();
    env.write("../pages/.keep", "");
    let render_charts = |name: &str, args: &str| {
        for (theme, size) in iproduct!(["light", "dark"], ["readme", "slide", "phone"]) {
            let chart_flags = format!("--theme {theme} --size {size}");
            env.run_json(&format!(
                "plot -o ../pages/{name}-{theme}-{size}.svg {chart_flags} {args}"
            ))
            .assert_exit_code(0);
        }
        env.run_json(&format!("plot --format mermaid -o ../pages/{name}.md {args}"))
            .assert_exit_code(0);
        env.run_json(&format!("plot -o ../pages/{name}.png {args}")).assert_exit_code(0);
    };
    let long_curve = (0..58).map(|round| 14 - round / 5 + [0, 2, 1, 0, 3, 1, 0][round % 7]);
    let long_curve: Vec<_> = long_curve.chain([2, 1]).collect();
    let long_name = "a-WIDE-name-that-goes-on-and-on-".repeat(5);
    for (name, curve, escalation_round) in [
        ("one", &[0][..], None),
        ("five", &[19, 6, 4, 2, 0], None),
        ("twelve", &[17, 9, 8, 4, 3, 2, 1, 1, 4, 1, 1, 0], None),
        ("sixty", &long_curve, Some(20)),
        ("stalled", &[7, 4, 6, 2, 1], Some(3)),
    ] {
        env.script_curve(name, curve, escalation_round);
        env.set_call_costs(name);
        render_charts(name, &format!("{name}.md"));
    }
    env.script_curve(&long_name, &[0], None);
    render_charts("long-name", &format!("{long_name}.md"));
    env.script([reply_with_finding("Stale reads")]).run_json("certify spec.md").assert_exit_code(1);
    render_charts("open", "spec.md");
    render_charts("overlay", "--compare five twelve stalled");
    render_charts("overlay-of-six", "--compare one five twelve sixty stalled spec");
    env.script([reply_no_findings()]).run_json("certify twelve.md").assert_passed();
    render_charts("severity", "twelve.md --by severity");
    run_browser_checks(&env, "charts");
}

#[test]
#[ignore = "needs Chromium and Node.js: run scripts/test-browser"]
fn html_report_filters_prints_and_fits_phone_without_errors_or_requests() {
    let env = create_disputed_review();
    env.write("../pages/.keep", "");
    env.run_json("report -o ../pages/report.html").assert_exit_code(0);
    run_browser_checks(&env, "report");
}
