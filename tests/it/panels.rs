//! Panels of several reviewers that run in parallel.

use serde_json::json;

use crate::support::*;

const CONVERGE_WITH_PANEL: &str = "converge spec.md --reviewer critic --reviewer second";

/// Delays `reply` until `other_agent` has started, so that sequential calls would deadlock.
fn add_barrier(reply: ScriptedReply, agent: &str, other_agent: &str) -> ScriptedReply {
    reply.with_commands(&format!(
        "touch $TURNS/{agent}.started; until [ -f $TURNS/{other_agent}.started ]; do sleep 0.01; done"
    ))
}

#[test]
fn panel_in_parallel_merges_duplicates_with_all_titles_and_highest_severity() {
    let env = TestEnv::with_spec();
    let first = make_finding("A cache miss must wait")
        .with("detail", "A miss is fetched from the database.")
        .with("severity", "minor");
    let second = make_finding("Misses are unspecified")
        .with("detail", "The caller must wait for the database on a cache miss.")
        .with("severity", "blocker");
    env.script_for(
        "critic",
        [add_barrier(reply_no_findings().with_findings([first]), "critic", "second")],
    );
    env.script_for(
        "second",
        [add_barrier(reply_no_findings().with_findings([second]), "second", "critic")],
    );
    let output = env
        .run_json(&format!("{CONVERGE_WITH_PANEL} --max-calls 2 --max-time 1m"))
        .assert_exit_code(4)
        .assert_findings("F1 open 1")
        .assert_curve(&[1]);
    assert_eq!(
        (&output.json["findings"][0]["severity"], &output.json["findings"][0]["agreement"]),
        (&json!("blocker"), &json!({ "raised": 2, "of": 2 }))
    );
    env.run_text("status").assert_output_contains("raised by 2 of 2");
    env.run_text("show F1")
        .assert_output_contains("must wait")
        .assert_output_contains("unspecified");
    assert!(
        env.read_ledger("spec").findings[0]
            .occurrences()
            .all(|occurrence| occurrence.noted.is_none())
    );
}

#[test]
fn panel_with_any_not_fixed_ruling_keeps_finding_open_and_counts_one_visit() {
    for (jobs, [critic, second]) in [
        (1, [reply_fixed, reply_not_fixed]),
        (1, [reply_not_fixed, reply_fixed]),
        (2, [reply_not_fixed, reply_not_fixed]),
    ] {
        let env = TestEnv::with_spec();
        env.script_for(
            "critic",
            [reply_with_finding("A"), critic("F1"), reply_fixed("F1"), reply_no_findings()],
        );
        env.script_for("second", [reply_with_finding("A"), second("F1"), reply_fixed("F1")]);
        env.script([fix_spec("F1"), fix_spec("F1")]);
        env.run_json(&format!("{CONVERGE_WITH_PANEL} --jobs {jobs}"))
            .assert_passed()
            .assert_findings("F1 fixed 2")
            .assert_curve(&[1, 1, 0]);
    }
}

#[test]
fn reviewer_that_did_not_raise_finding_is_not_asked_to_rule() {
    let env = TestEnv::with_spec();
    env.script_for("critic", [reply_no_findings(), reply_no_findings(), reply_no_findings()])
        .script_for("second", [reply_with_finding("A"), reply_fixed("F1")]);
    env.script([fix_spec("F1")])
        .run_json(CONVERGE_WITH_PANEL)
        .assert_passed()
        .assert_curve(&[1, 0]);
}

#[test]
fn panel_after_reviewer_failure_has_no_pass_and_resumes_only_that_reviewer() {
    let env = TestEnv::with_spec();
    env.script_for("critic", [reply_no_findings().with_commands("sleep 0.2"), reply_no_findings()])
        .script_for("second", [shell("exit 1"), reply_no_findings()]);
    env.run_json(CONVERGE_WITH_PANEL).assert_exit_code(5);
    env.run_json("verify spec.md").assert_exit_code(1);
    assert_eq!(
        env.run_json(CONVERGE_WITH_PANEL).assert_passed().assert_curve(&[0]).json["calls"],
        3
    );
}

#[test]
fn panel_with_one_of_two_rulings_leaves_finding_claimed() {
    let env = TestEnv::with_spec();
    env.script_for("critic", [reply_with_finding("A"), reply_fixed("F1")])
        .script_for("second", [reply_with_finding("A"), shell("exit 1"), reply_not_fixed("F1")]);
    env.script([fix_spec("F1")])
        .run_json(CONVERGE_WITH_PANEL)
        .assert_exit_code(5)
        .assert_findings("F1 claimed 1");
    env.run_json(&format!("{CONVERGE_WITH_PANEL} --max-calls 1"))
        .assert_exit_code(4)
        .assert_findings("F1 open 2")
        .assert_curve(&[1, 1]);
}

#[test]
fn panel_with_tampering_reviewer_discards_only_its_reply() {
    let env = TestEnv::with_spec();
    env.script_for("critic", [add_barrier(reply_no_findings(), "critic", "second")]);
    env.script_for(
        "second",
        [
            add_barrier(reply_no_findings().with_commands("echo x >>spec.md"), "second", "critic"),
            reply_no_findings(),
        ],
    );
    assert_eq!(env.run_json(CONVERGE_WITH_PANEL).assert_passed().json["calls"], 3);
}

#[test]
fn lens_that_is_unknown_or_on_certifier_is_refused() {
    let env = TestEnv::with_spec();
    env.append_user_config("[lenses]\nmoney = 'Look at what it COSTS.'");
    env.run_json("certify spec.md --reviewer critic+taste")
        .assert_exit_code(2)
        .assert_output_contains("operability, money");
    env.run_json("certify spec.md --certifier critic+money")
        .assert_exit_code(2)
        .assert_output_contains("only a reviewer");
}

#[test]
fn review_with_lens_does_not_count_as_certification() {
    let env = TestEnv::with_spec();
    env.append_user_config("[lenses]\nmoney = 'Look at what it COSTS.'");
    env.repeat_reply("critic", &reply_no_findings())
        .run_json("certify spec.md --reviewer critic+security --reviewer critic+money")
        .assert_passed();
    let prompts = env.read_prompts("spec");
    assert!(
        prompts.len() == 3
            && prompts[0].contains("an attacker")
            && prompts[1].contains("COSTS")
            && !prompts[2].contains("lens")
    );
}

#[test]
fn samples_flag_repeats_reviewer_in_first_round_only() {
    let env = TestEnv::with_spec();
    env.repeat_reply("critic", &reply_with_finding_if("mkdir $TURNS/first", &make_finding("A")))
        .script([fix_spec("F1")]);
    let output = env.run_json("converge spec.md --samples 3").assert_passed().assert_curve(&[1, 0]);
    assert_eq!(
        (&output.json["calls"], &output.json["findings"][0]["agreement"]),
        (&json!(6), &json!({ "raised": 1, "of": 3 }))
    );
}

#[test]
fn minor_finding_in_first_review_by_new_reviewer_stays_open() {
    let env = TestEnv::with_spec();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.commit("other.txt", "newer\n");
    env.script([
        reply_no_findings().with_findings([make_finding("Vague").with("severity", "minor")])
    ]);
    env.run_json("certify spec.md --reviewer critic --reviewer second")
        .assert_exit_code(1)
        .assert_findings("F1 open 1");
}
