//! No sequence of commands turns an unresolved finding into a pass without a ruling.
//!
//! `PROPTEST_CASES=500 cargo test --test it command_sequences` runs more cases.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::support::*;

const DEFAULT_CASE_COUNT: u32 = 16;

/// None of these changes the defective code.
const GIT_STEPS: [&str; 9] = [
    "true",
    "echo $$ >>notes.txt; git add -A; git commit -qm Note",
    "echo $$ >>draft.txt",
    "git commit -q --amend -m Reworded$$",
    "git branch -f marker HEAD",
    "git switch -q -c other$$",
    "git switch -q --detach",
    "git symbolic-ref -q HEAD && git branch -m renamed$$ || true",
    "git reset -q --soft main; git commit -qm Squashed$$",
];
const BASES: [&str; 4] = ["", "--base HEAD~1", "--base marker", "--base main"];
const FLAGS: [&str; 11] = [
    "--floor blocker",
    "--ledger ../other.yaml",
    "--goal Other",
    "--reviewer second",
    "--uncommitted",
    "--discard",
    "--continue",
    "--same-model",
    "--no-deliver",
    "--author-model acme/other-1",
    "--check true",
];

fn generate_step() -> impl Strategy<Value = (&'static str, String, bool)> {
    let command =
        (select(&["certify", "converge"][..]), select(&BASES[..]), subsequence(&FLAGS[..], 0..3));
    let command =
        command.prop_map(|(name, base, flags)| format!("{name} {base} {}", flags.join(" ")));
    (select(&GIT_STEPS[..]), command, any::<bool>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(DEFAULT_CASE_COUNT, |count| count.parse().unwrap()),
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..ProptestConfig::default()
    })]

    #[test]
    fn verify_with_unresolved_finding_fails_after_any_commands(steps in prop::collection::vec(generate_step(), 1..5)) {
        let mut env = TestEnv::with_change();
        env.git("branch marker main");
        env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
        // From now on no reviewer reports the defect, and none rules it fixed.
        let rule_all_not_fixed = format!(
            r#"{LIST_ALL}
            printf '{{%s,"findings":[],"summary":"","complete":true}}' "$(list rulings '"outcome":"not_fixed","reason":""')""#
        );
        let escalate_all = format!(r#"{LIST_ALL}
            printf '{{%s}}' "$(list responses '"action":"needs_human","note":""')""#);
        env.repeat_reply("critic", &shell(&rule_all_not_fixed)).repeat_reply("second", &shell(&rule_all_not_fixed));
        env.repeat_reply("writer", &shell(&escalate_all));

        for (git_step, command, is_agent) in steps.into_iter().chain([("true", "certify".into(), false)]) {
            env.run_shell(git_step);
            env.set_variables(&[("CLAUDECODE", if is_agent { "1" } else { "" })]);
            env.run_json(&command);
            for verify in ["verify", "verify --ledger ../other.yaml"] {
                let result = env.run_json(verify);
                prop_assert_ne!(result.code, Some(0), "{}", result.combined_output());
            }
        }
    }
}
