//! `review stats`. Each expected value is derived from the agent script of its test.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::support::*;

/// Runs three loops that cost $0.10 per review, $0.20 per certification and $0.30 per fix.
///
/// | Spec | Passed in | Rounds | Reviews | Certs | Fixes | Claims | Rejected | Blocking | Escalated |
/// | ---- | --------- | ------ | ------- | ----- | ----- | ------ | -------- | -------- | --------- |
/// | spec | round 4   | 4      | 4       | 2     | 4     | 4      | 2        | 3        | 0         |
/// | two  | round 1   | 1      | 1       | 0     | 0     | 0      | 0        | 0        | 0         |
/// | hard | never     | 3      | 3       | 0     | 2     | 2      | 2        | 1        | 1         |
fn run_three_loops() -> TestEnv {
    let env = TestEnv::with_spec();
    let unanchored = make_finding("Unanchored").with("quote", "No such words.");
    env.script([
        reply_with_finding("Stale reads").with_findings([unanchored]),
        fix_spec("F1").with_response("disputed", "F2"),
        reply_not_fixed("F1").with_ruling("withdrawn", "F2"),
        respond("fixed", "F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings().with_findings([make_finding("Lost batch").with("quote", "Writes are")]),
        fix_spec("F3"),
        reply_fixed("F3"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md --certifier second").assert_passed().assert_curve(&[2, 1, 1, 0]);
    env.commit("two.md", SPEC);
    env.script([reply_no_findings()]).run_json("converge two.md").assert_passed();
    env.commit("hard.md", SPEC);
    let fix = || fix_files("hard.md", "F1");
    let review = reply_no_findings().with_findings([make_finding("Hard").with("path", "hard.md")]);
    env.script([review, fix(), reply_not_fixed("F1"), fix(), reply_not_fixed("F1")]);
    for _ in 0..2 {
        env.run_json("converge hard.md").assert_exit_code(3);
    }
    for name in ["spec", "two", "hard"] {
        env.set_call_costs(name);
    }
    env
}

#[track_caller]
fn assert_fields(actual: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(actual[key], *value, "{key} in {actual:#}");
    }
}

#[test]
fn stats_for_three_loops_reports_metrics_and_scorecards() {
    let env = run_three_loops();
    let stats = env.run_json("stats").assert_exit_code(0).json;
    // 8 reviews, 2 certifications and 6 fixes are $3.00, over 8 rounds.
    assert_fields(
        &stats,
        &json!({
            "ledgers": 3, "rounds_to_convergence": 2.5, "cost": 3.0, "cost_per_round": 0.375,
            "unverified_claim_rate": 4.0 / 6.0, "escalation_rate": 0.25,
        }),
    );
    assert_fields(
        &stats["stopped_by"],
        &json!({ "passed": 2, "escalated": 1, "stalled": 0, "interrupted": 0 }),
    );
    let scorecards = [
        json!({ "model": "acme/writer-1", "claims": 6, "claims_rejected": 4, "cost": 1.8, "cost_per_confirmed": null }),
        json!({ "model": "orbit/second-1", "raised": 1, "confirmed": 1, "only_it_found": 1, "certifier_caught": 0, "cost_per_confirmed": 0.4 }),
        json!({ "model": "zenith/critic-1", "raised": 3, "confirmed": 1, "withdrawn": 1, "unanchored": 1, "certifier_caught": 1, "cost_per_confirmed": 0.8 }),
    ];
    for (index, scorecard) in scorecards.iter().enumerate() {
        assert_fields(&stats["models"][index], scorecard);
    }
    assert_fields(
        &env.run_json("stats spec.md").json,
        &json!({ "rounds_to_convergence": 4.0, "unverified_claim_rate": 0.5 }),
    );
    env.run_text("stats")
        .assert_output_contains("67%, 4 of 6 claims")
        .assert_output_contains("$0.38 per round")
        .assert_output_contains("zenith/critic-1");
    let csv =
        env.run_text("stats --format csv").assert_output_contains("\ncost_per_round,,0.375\n");
    csv.assert_output_contains("\nstopped_by.escalated,,1\n")
        .assert_output_contains("\nwithdrawn,zenith/critic-1,1\n");
}

#[test]
fn stats_with_since_counts_only_later_ledgers() {
    let env = run_three_loops();
    env.edit_ledger("spec", |ledger| {
        let month = SignedDuration::from_hours(30 * 24);
        ledger.runs[0].started -= month;
        ledger.verdicts[0].at -= month;
    });
    for (since, ledger_count) in
        [("7d", 2), ("40d", 3), ("2001-01-01", 3), ("9000-01-01T00:00:00Z", 0)]
    {
        assert_eq!(env.run_json(&format!("stats --since {since}")).json["ledgers"], ledger_count);
    }
}

#[test]
fn stats_with_invalid_since_is_usage_error() {
    let env = TestEnv::with_spec();
    env.run_json("stats --since lately").assert_exit_code(2).assert_output_contains("`7d`");
}

#[test]
fn stats_for_finding_from_two_models_counts_it_as_unique_to_neither() {
    let env = TestEnv::with_spec();
    for reviewer in ["critic", "second"] {
        env.script_for(
            reviewer,
            [reply_with_finding("Stale reads"), reply_fixed("F1"), reply_no_findings()],
        );
    }
    env.script([fix_spec("F1")])
        .run_json("converge spec.md --reviewer critic --reviewer second")
        .assert_passed();
    let stats = env.run_json("stats").json;
    for index in [1, 2] {
        assert_fields(&stats["models"][index], &json!({ "confirmed": 1, "only_it_found": 0 }));
    }
    assert_fields(&stats, &json!({ "cost_per_round": null, "unverified_claim_rate": 0.0 }));
}

#[test]
fn stats_counts_interrupt_separately_from_limit() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A"), shell("echo ready >\"$TURNS/ready\"; sleep 60")]);
    env.run_json("converge spec.md --max-calls 1").assert_exit_code(4);
    let child = env.spawn("converge spec.md");
    env.wait_for_marker_file("ready");
    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    CommandOutput::wait_for(child).assert_exit_code(130);
    assert_fields(
        &env.run_json("stats").json["stopped_by"],
        &json!({ "paused": 1, "interrupted": 1 }),
    );
}

#[test]
fn stats_after_branch_rename_counts_one_ledger() {
    let env = TestEnv::with_change();
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.git("branch -m renamed");
    env.script([fix_files("price.py", "F1"), reply_fixed("F1"), reply_no_findings()])
        .run_json("converge")
        .assert_passed();
    assert_eq!(env.run_json("list").json.as_array().unwrap().len(), 2);
    assert_fields(&env.run_json("stats").json, &json!({ "ledgers": 1, "calls": 4 }));
}

#[test]
fn stats_without_ledgers_has_no_rates() {
    let env = TestEnv::with_spec();
    assert_fields(
        &env.run_json("stats").assert_exit_code(0).json,
        &json!({ "ledgers": 0, "escalation_rate": null }),
    );
}

#[test]
fn stats_with_unsafe_model_name_escapes_formula_and_control_characters() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("converge spec.md").assert_passed();
    env.edit_ledger("spec", |ledger| {
        ledger.calls[0].participant.model = ledger_schema::Model::new(UNSAFE_TEXT);
    });
    let csv = env.run_text("stats --format csv").assert_output_contains("raised,\"'=cmd()");
    assert!(!csv.stdout.contains('\u{1b}') && !env.run_text("stats").stdout.contains('\u{1b}'));
}
