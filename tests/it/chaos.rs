//! A property test of the binary, on seeded sequences of replies, commits and crashes.

use std::cell::RefCell;
use std::collections::HashSet;

use ledger_schema::Status;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::*;

fn arb_reply() -> impl Strategy<Value = ScriptedReply> {
    let outcome = prop::sample::select(&["fixed", "fixed", "not_fixed", "withdrawn"][..]);
    let action = prop::sample::select(&["fixed", "fixed", "fixed", "disputed", "needs_human"][..]);
    let file = prop::sample::select(
        &["spec.md", "spec.md", "spec.md", "other.txt", "new.txt", "/dev/null"][..],
    );
    let title = prop::option::weighted(0.4, 0..3_u8);
    let fault = prop::option::weighted(
        0.25,
        prop::sample::select(&["kill -9 $PPID; exit", "exit 1", "echo garbage; exit"][..]),
    );
    (outcome, action, file, title, fault).prop_map(|(outcome, action, file, title, fault)| {
        let findings = title.map_or_default(|title| make_finding(&format!("Defect {title}")).to_string());
        shell(&format!(
            r#"{LIST_ALL}
            [ "$REVIEW_ROLE" != fix ] || echo "Fix $turn." >>{file}
            {}
            printf '{{%s,%s,' "$(list rulings '"outcome":"{outcome}","reason":""')" "$(list responses '"action":"{action}","note":""')"
            echo '"findings":[{findings}],"summary":"","complete":true}}'"#,
            fault.unwrap_or_default()
        ))
    })
}

#[test]
fn converge_with_random_faults_never_passes_falsely_or_exceeds_budget() {
    let config = ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    };
    let sequences = (prop::collection::vec(arb_reply(), 40), prop::collection::vec(0..5_u8, 6));
    let exit_codes = RefCell::new(HashSet::new());
    let result = TestRunner::new(config).run(&sequences, |(replies, author_actions)| {
        let env = TestEnv::with_spec();
        env.script([reply_with_finding("Defect 0")]).script(replies);
        for (step, author_action) in author_actions.into_iter().enumerate() {
            let run = env.run_json("converge spec.md --max-calls 6");
            prop_assert_ne!(run.code, Some(2), "{}", run.combined_output());
            let ledger = env.read_ledger("spec");
            let is_verified = env.run_json("verify spec.md").code == Some(0);
            prop_assert_eq!(is_verified, run.code == Some(0), "{}", run.combined_output());
            exit_codes.borrow_mut().insert(run.code);
            if is_verified {
                prop_assert_eq!(ledger.unsettled().count(), 0);
                prop_assert_eq!(ledger.verdicts.last().unwrap().commit.to_string(), env.head());
            }
            prop_assert!(
                ledger
                    .findings
                    .iter()
                    .all(|finding| finding.visits < 3 || finding.status != Status::Open)
            );
            prop_assert_eq!(
                (env.read("other.txt"), env.exists("new.txt")),
                ("other\n".into(), false)
            );
            match author_action {
                0 => env.commit("spec.md", format!("Author {step}.\n{}", env.read("spec.md"))),
                1 => env.write("spec.md", format!("{}Author {step}.\n", env.read("spec.md"))),
                2 => env.commit("notes.txt", step.to_string()),
                _ => {}
            }
        }
        Ok(())
    });
    result.unwrap();
    // The sequences must reach a pass, an escalation, an error and a kill, or the test is vacuous.
    assert!(
        exit_codes.borrow().is_superset(&[Some(0), Some(3), Some(5), None].into()),
        "{exit_codes:?}"
    );
}
