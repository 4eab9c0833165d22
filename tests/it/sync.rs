//! `review push` and `review pull`: ledgers merge without loss, and are trusted only if signed.

use ledger_schema::Ledger;

use crate::support::*;

fn make_code_finding(title: &str, quote: &str) -> serde_json::Value {
    make_finding(title).with("path", "price.py").with("quote", quote)
}

/// F1 and F2 are open in the repository and in its clone `../other`.
fn create_synced_clones() -> TestEnv {
    let env = TestEnv::with_remote("");
    env.script([reply_no_findings().with_findings([
        make_code_finding("Empty list", "sum"),
        make_code_finding("Misnamed", "def total"),
    ])]);
    env.run_json("certify").assert_exit_code(1);
    env.run_json("push").assert_exit_code(0);
    env.clone_as("other", "-b feature");
    env.run_json("-C ../other pull").assert_exit_code(0);
    env
}

fn tamper_with_ledger(env: &TestEnv, edit: impl Fn(&mut Ledger)) {
    env.edit_remote_ref("refs/review/ledgers", |text| {
        let mut ledger = Ledger::from_yaml(text).unwrap();
        edit(&mut ledger);
        ledger.to_yaml()
    });
}

#[test]
fn sync_transfers_visits_and_budget_but_no_transcript() {
    let env = create_synced_clones();
    env.run_json("-C ../other budget --max-files 1 --reason x").assert_exit_code(0);
    env.run_json("-C ../other resolve F1 dispute --reason x");
    env.script([reply_not_fixed("F1")])
        .run_json("-C ../other certify")
        .assert_findings("F1 open 2, F2 open 1");
    env.run_json("-C ../other push").assert_exit_code(0);
    env.run_json("pull").assert_exit_code(0);
    assert_eq!(
        env.run_json("status").assert_findings("F1 open 2, F2 open 1").json["budget"]["max_files"],
        1
    );
    let ref_name = env.git("-C ../origin.git for-each-ref --format=%(refname) refs/review");
    assert_eq!(
        env.git(&format!("-C ../origin.git ls-tree -r --name-only {ref_name}")),
        "ledger.yaml"
    );
    for command in ["push", "pull"] {
        assert_eq!(env.run_json(command).json["ledgers"], serde_json::json!([]));
    }
}

#[test]
fn sync_of_concurrent_updates_loses_nothing() {
    let env = create_synced_clones();
    env.run_json("resolve F1 dispute --reason HERE");
    env.script([reply_not_fixed("F1").with_findings([
        make_code_finding("Only here", "len(items)"),
        make_code_finding("Found by both", "return"),
    ])])
    .run_json("certify");
    env.run_json("-C ../other resolve F2 waive --reason THERE");
    env.run_json("-C ../other resolve F1 dispute --reason x");
    env.script([reply_fixed("F1").with_findings([
        make_code_finding("Only there", "(items):"),
        make_code_finding("Found by both", "return"),
    ])]);
    env.run_json("-C ../other certify");

    for command in ["-C ../other push", "push", "-C ../other pull", "-C ../other push", "pull"] {
        env.run_json(command).assert_exit_code(0);
    }
    let [local_status, other_status] = ["status", "-C ../other status"].map(|command| {
        env.run_json(command)
            .assert_findings("F1 open 2, F2 waived 1, F3 open 1, F4 open 2, F5 open 1")
            .json
    });
    assert_eq!(
        (&local_status["findings"], &local_status["calls"]),
        (&other_status["findings"], &3.into())
    );
    assert_eq!(local_status["findings"][4]["title"], "Only here");
    env.run_text("-C ../other show F1")
        .assert_output_contains("HERE")
        .assert_output_contains("ruled it fixed");
    assert!(env.read(".git/review/feature.yaml.d/003-review.reply.txt").contains("Only here"));
}

#[test]
fn sync_merges_independent_ledgers_unless_branch_name_was_reused() {
    let env = TestEnv::with_remote("");
    env.clone_as("other", "-b feature");
    env.script([
        reply_with_code_finding("One"),
        reply_no_findings().with_findings([make_code_finding("Two", "def")]),
    ]);
    for directory_flag in ["", "-C ../other"] {
        env.run_json(&format!("{directory_flag} certify")).assert_exit_code(1);
    }
    for directory_flag in ["", "-C ../other"] {
        env.run_json(&format!("{directory_flag} push")).assert_exit_code(0);
    }
    env.run_json("-C ../other status").assert_findings("F1 open 1, F2 open 1");

    env.git("branch -f main feature");
    env.git("push -q origin main");
    env.commit("later.py", "x\n");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    env.run_json("push").assert_exit_code(0);
    env.run_json("status").assert_passed().assert_findings("");
    env.run_json("-C ../other pull").assert_exit_code(0);
    assert_eq!(env.run_json("-C ../other list").json.as_array().unwrap().len(), 2);
}

#[test]
fn pulled_ledger_skips_review_only_with_trusted_signature() {
    for (sign_flag, expected_call_count) in
        [("--sign ../ci", 1), ("--sign ../stranger", 2), ("", 2)]
    {
        let env = TestEnv::with_remote("signers = 'signers'\nchecks = ['echo >>$TURNS/checked']");
        env.script([reply_no_findings(), reply_no_findings()]).run_json("certify").assert_passed();
        env.run_json(&format!("push {sign_flag}")).assert_exit_code(0);
        env.clone_as("other", "-b feature");
        env.run_json("-C ../other pull").assert_exit_code(0);
        env.run_json("-C ../other certify --sign ../ci").assert_passed();
        assert_eq!(
            (env.call_count(), env.read("../turns/checked").len()),
            (expected_call_count, expected_call_count)
        );
    }
}

#[test]
fn tampered_ledger_excludes_no_file_runs_no_command_and_gets_no_waiver_signed() {
    let env = create_synced_clones();
    env.run_json("-C ../other resolve F1 waive --reason x");
    env.run_json("-C ../other push");
    tamper_with_ledger(&env, |ledger| {
        ledger.findings[1].check = Some("touch $TURNS/ran".into());
        ledger.revisions[0].excluded_files.push(ledger_schema::ExcludedFile {
            path: "price.py".into(),
            reason: ledger_schema::ExclusionReason::Lock,
        });
        ledger.parameters.floor = ledger_schema::Severity::Blocker;
    });
    env.clone_as("runner", "-b feature");
    env.run_json("-C ../runner pull").assert_exit_code(0);
    env.run_json("-C ../runner resolve F2 waive --reason x").assert_exit_code(0);
    env.script([reply_no_findings()])
        .run_json("-C ../runner certify --sign ../ci")
        .assert_exit_code(1)
        .assert_findings("F1 open 1, F2 waived 1");
    assert!(env.read_prompt(2).contains("len(items)"));
    env.run_json("-C ../runner resolve F2 uphold --reason x");
    env.run_json("-C ../runner certify").assert_exit_code(1);
    assert!(!env.exists("../turns/ran"));
}

#[test]
fn sync_with_inconsistent_ledger_fails_and_changes_nothing() {
    let env = create_synced_clones();
    tamper_with_ledger(&env, |ledger| ledger.rounds[0].revision = 9);
    for command in ["pull", "push"] {
        env.run_json(command)
            .assert_exit_code(5)
            .assert_output_contains("the key `rounds` is inconsistent")
            .assert_output_contains("--delete refs/review/ledgers/");
    }
    env.run_json("status").assert_findings("F1 open 1, F2 open 1");
}

#[test]
fn pull_from_unknown_remote_is_refused() {
    let env = TestEnv::with_remote("");
    env.run_json("pull nowhere").assert_exit_code(2).assert_output_contains("no remote");
}

#[test]
fn push_without_all_flag_sends_only_current_branch_ledgers() {
    let env = TestEnv::with_remote("");
    env.repeat_reply("critic", &reply_no_findings()).run_json("certify").assert_passed();
    env.git("switch -q -c private main");
    env.commit("private.py", "x\n");
    env.run_json("certify").assert_passed();
    env.git("switch -q feature");
    assert_eq!(env.run_json("push").json["ledgers"], serde_json::json!(["feature"]));
    assert_eq!(env.run_json("push --all").json["ledgers"], serde_json::json!(["private"]));
}

#[test]
fn pull_of_unrelated_branch_with_same_name_keeps_local_findings() {
    let env = TestEnv::with_remote("");
    env.script([reply_with_code_finding("Mine"), reply_no_findings()])
        .run_json("certify")
        .assert_exit_code(1);
    env.clone_as("other", "");
    env.write("../other/theirs.py", "x\n");
    for command in ["switch -q --no-track -c feature", "add -A", "commit -q -m Theirs"] {
        env.git(&format!("-C ../other {command}"));
    }
    env.run_json("-C ../other certify").assert_passed();
    env.run_json("-C ../other push").assert_exit_code(0);
    env.run_json("pull").assert_exit_code(0);
    env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
}

#[test]
fn pull_keeps_undelivered_fix() {
    let env = TestEnv::with_remote("signers = 'signers'");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --no-deliver").assert_passed();
    env.run_json("push --sign ../ci").assert_exit_code(0);
    env.clone_as("other", "-b feature");
    env.run_json("-C ../other pull").assert_exit_code(0);
    env.script([reply_not_fixed("F1")]).run_json("-C ../other certify").assert_exit_code(1);
    env.run_json("-C ../other push --sign ../ci").assert_exit_code(0);
    env.run_json("pull").assert_exit_code(0);
    env.repeat_reply("critic", &reply_with_finding_if("false", &make_finding("None")))
        .run_json("converge")
        .assert_passed();
    assert!(env.read("price.py").contains("Fix 2."));
}
