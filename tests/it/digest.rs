//! `review digest`.

use jiff::SignedDuration;

use crate::support::*;

/// `old.md` passed a month ago and is void, and `spec.md` needs a human ruling.
fn create_env_with_three_ledgers() -> TestEnv {
    let env = TestEnv::with_spec();
    env.script_curve("old", &[0], None);
    env.edit_ledger("old", |ledger| {
        let month = SignedDuration::from_hours(30 * 24);
        ledger.runs[0].started -= month;
        ledger.verdicts[0].at -= month;
    });
    env.script([reply_with_finding(UNSAFE_TEXT), respond("needs_human", "F1")])
        .run_json("converge spec.md")
        .assert_exit_code(3);
    env.script_curve("plan", &[2, 1, 0], None);
    for name in ["old", "spec", "plan"] {
        env.set_call_costs(name);
    }
    env
}

#[test]
fn digest_with_since_lists_escalations_void_passes_and_recent_loops() {
    let env = create_env_with_three_ledgers();
    // Four reviews, a certification and three fixes.
    let digest = env
        .run_text("digest --since 7d")
        .assert_exit_code(0)
        .assert_output_contains("2 loops, 8 model calls")
        .assert_output_contains("1.50")
        .stdout;
    let [_, waiting, void, loops] = digest.split("\n## ").collect::<Vec<_>>()[..] else {
        panic!("{digest}")
    };
    assert!(
        waiting.contains("a human must rule on F1")
            && waiting.contains("review resolve F1 answer spec.md")
    );
    assert!(
        void.contains("old.md") && void.contains(env.read_ledger("old").verdicts[0].commit.short())
    );
    assert!(loops.contains("2 → 1 → 0") && !loops.contains("old.md") && !void.contains("plan.md"));
    assert!(
        !["<", "![", "\u{1b}", "http:/"].iter().any(|markup| digest.contains(markup)),
        "{digest}"
    );
    assert_eq!(env.run_json("digest --since 60d").json["loops"].as_array().unwrap().len(), 3);
}

#[test]
fn digest_with_corrupt_ledger_fails_without_output() {
    let env = create_env_with_three_ledgers();
    env.write(".git/review/spec.yaml", &env.read(".git/review/spec.yaml")[..200]);
    env.write("../digest.md", "last week's");
    for command in ["digest", "digest -o ../digest.md", "stats"] {
        let output = env
            .run_text(command)
            .assert_exit_code(5)
            .assert_output_contains("spec.yaml is corrupt");
        assert_eq!(output.stdout, "");
    }
    assert_eq!(env.read("../digest.md"), "last week's");
}

#[test]
fn digest_with_merged_and_deleted_branch_does_not_list_it_as_void() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("converge").assert_passed();
    env.git("switch -q main");
    env.git("merge -q --no-ff feature");
    env.git("branch -q -d feature");
    let digest = env.run_json("digest").assert_exit_code(0).json;
    assert_eq!(
        (&digest["loops"][0]["state"], &digest["void"]),
        (&"passed".into(), &serde_json::json!([]))
    );
}
