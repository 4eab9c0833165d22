//! Measures the time that the binary takes for charts, reports and statistics.
//! Usage: `cargo bench --bench reports`.

mod support;

use std::io::Write;

use itertools::{Itertools, iproduct};
use ledger_schema::{FindingEvent, FindingId};
use support::test_support::{TestEnv, With, make_finding, reply_fixed, reply_no_findings, respond};
use support::{REVIEW, measure_median, run_measured};

const RUN_COUNT: usize = 5;

/// Prints the median time of `command`, from the start of the process to its end.
fn print_median_time(env: &TestEnv, label: &str, command: &str) -> std::io::Result<()> {
    let median = measure_median(RUN_COUNT, || run_measured(env, REVIEW, command)).time;
    writeln!(std::io::stdout(), "{label:<28}{command:<32}{:>9.1} ms", median.as_secs_f64() * 1e3)
}

fn create_with_curve(curve: &[usize]) -> TestEnv {
    let env = TestEnv::with_spec();
    env.script_curve("plan", curve, None);
    env.set_call_costs("plan");
    env
}

/// One fix rewords `count` rules, and each rule has a copy of one real finding.
fn create_with_fixed_findings(count: u32) -> TestEnv {
    let env = TestEnv::with_spec();
    let format_rules = |lifetime| {
        (1..=count).map(|number| format!("Rule {number} keeps its entry {lifetime}.\n\n")).join("")
    };
    env.set_agent_config("context_tokens = 2000000");
    env.commit("spec.md", format_rules("for a while"));
    env.write("../fixed", format_rules("for an hour"));
    let detail = "When a client writes twice, the second write is lost, and no reader is told.";
    let finding =
        make_finding("A write is lost").with("quote", "Rule 1 keeps").with("detail", detail);
    let fix = respond("fixed", "F1").with_commands("cp \"$REPO/../fixed\" spec.md");
    env.script([
        reply_no_findings().with_findings([finding]),
        fix,
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md").assert_passed();
    env.edit_ledger("spec", |ledger| {
        let original = ledger.findings.remove(0);
        ledger.findings.extend((1..=count).map(|id| {
            let mut copy = original.clone();
            copy.id = FindingId(id);
            if let FindingEvent::Raised(occurrence) = &mut copy.history[0].event
                && let Some(anchor) = &mut occurrence.anchor
            {
                anchor.line = 2 * id as usize - 1;
            }
            copy
        }));
        ledger.rounds[0].blocking = ledger.findings.len();
    });
    env
}

fn main() -> std::io::Result<()> {
    let long_curve = (1..=60).map(|round: usize| (60 - round).div_ceil(6)).collect_vec();
    for curve in [&[19, 6, 4, 2, 0][..], &[17, 9, 8, 4, 3, 2, 1, 1, 4, 1, 1, 0], &long_curve] {
        let env = create_with_curve(curve);
        let finding_count = env.read_ledger("plan").findings.len();
        for command in ["plot plan.md", "plot plan.md -o ../a.svg", "plot plan.md -o ../a.png"] {
            print_median_time(
                &env,
                &format!("{} rounds, {finding_count} findings", curve.len()),
                command,
            )?;
        }
    }
    for count in [1000, 10_000] {
        let env = create_with_fixed_findings(count);
        print_median_time(&env, &format!("{count} findings"), "report spec.md -o ../a.html")?;
    }
    for (curve, count) in iproduct!([&[3, 1, 0][..], &[19, 6, 4, 2, 0]], [100, 1000]) {
        let env = create_with_curve(curve);
        let ledger = env.read(".git/review/plan.yaml");
        for copy in 1..count {
            env.write(&format!(".git/review/copy-{copy}.yaml"), &ledger);
        }
        assert_eq!(env.run_json("stats").json["ledgers"], count);
        print_median_time(
            &env,
            &format!("{count} ledgers of {} kB", ledger.len() / 1000),
            "stats",
        )?;
    }
    Ok(())
}
