//! A blocking finding that a reviewer reported is never dropped.

use serde_json::{Value, json};

use crate::support::*;

fn make_price_finding() -> Value {
    make_finding("Empty list").with("path", "price.py").with("quote", "len(items)").with("line", 2)
}

fn certify_with_finding(finding: Value) -> CommandOutput {
    TestEnv::with_change()
        .script([reply_no_findings().with_findings([finding])])
        .run_json("certify")
}

#[test]
fn nonstandard_reply_with_a_blocker_is_accepted_without_a_retry() {
    let reply = reply_no_findings()
        .with_findings([make_price_finding().with("severity", "High").with("line", "2-3")])
        .reply;
    let variants = [
        format!("```json\n{reply}\n```\nLet me know."),
        json!({ "findings": reply["findings"] }).to_string(),
        format!("{reply}\n{}", reply_no_findings().reply),
    ];
    for text in variants {
        let env = TestEnv::with_change();
        env.script([reply_text(&text)])
            .run_json("certify")
            .assert_exit_code(1)
            .assert_findings("F1 open 1");
        assert_eq!(env.call_count(), 1);
    }
}

#[test]
fn clean_draft_in_unclosed_reasoning_block_is_not_a_pass() {
    for prefix in ["<think>draft:", "<think>a</think><think>", "Hm. <Thinking>", "[THINK]"] {
        let env = TestEnv::with_change();
        let reply = reply_text(&format!("{prefix} {}", reply_no_findings().reply));
        env.repeat_reply("critic", &reply)
            .run_json("certify")
            .assert_exit_code(5)
            .assert_output_contains("no closing tag");
    }
}

#[test]
fn blocker_in_unclosed_reasoning_block_is_recorded() {
    let draft = reply_no_findings().with_findings([make_price_finding()]).reply;
    let env = TestEnv::with_change();
    env.repeat_reply("critic", &reply_text(&format!("<think>draft: {draft}")))
        .run_json("certify")
        .assert_findings("F1 open 1");
}

#[test]
fn clean_reply_with_closed_or_quoted_reasoning_tag_passes() {
    let reply = reply_no_findings().reply.with("summary", "It strips <think> tags.");
    for prefix in ["", "<think>a</think>", "The `<think>` tag is handled."] {
        let env = TestEnv::with_change();
        env.script([reply_text(&format!("{prefix} {reply}"))]).run_json("certify").assert_passed();
    }
}

#[test]
fn nonstandard_reply_without_a_blocker_is_retried() {
    let preexisting =
        make_price_finding().with("quote", "def total").with("line", "1").with("preexisting", true);
    for finding in [make_price_finding().with("severity", "low"), preexisting] {
        let env = TestEnv::with_change();
        env.script(vec![reply_no_findings().with_findings([finding]); 2])
            .run_json("certify")
            .assert_exit_code(5);
        env.run_json("verify").assert_exit_code(1);
    }
}

#[test]
fn blocker_in_a_rejected_reply_survives_a_clean_retry() {
    let blocker = reply_no_findings().with_findings([make_price_finding()]);
    let text = blocker.reply.to_string();
    let rejected_replies = [
        reply_text(&text[..text.len() - 10]),
        reply_text(&text.replace("DETAIL", "\"DETAIL\"")),
        blocker.with_commands("echo x >>price.py"),
    ];
    for first_reply in rejected_replies {
        let env = TestEnv::with_change();
        env.script([first_reply, reply_no_findings()])
            .run_json("certify")
            .assert_exit_code(1)
            .assert_findings("F1 open 1");
        assert!(
            env.read_prompt(2).contains("of Empty list"),
            "the retry prompt must contain the rejected reply"
        );
    }
}

#[test]
fn blocker_survives_an_incomplete_review_or_a_crash() {
    let mut incomplete = reply_no_findings().with_findings([make_price_finding()]);
    incomplete.reply["complete"] = false.into();
    for first_reply in [
        incomplete,
        reply_no_findings()
            .with_findings([make_price_finding()])
            .with_commands("trap 'exit 7' EXIT"),
    ] {
        let env = TestEnv::with_change();
        env.script([first_reply, reply_no_findings()])
            .run_json("certify")
            .assert_exit_code(5)
            .assert_findings("F1 open 1");
        env.run_json("certify").assert_exit_code(1).assert_findings("F1 open 1");
    }
}

#[test]
fn blocker_survives_an_interrupted_call() {
    let env = TestEnv::with_change();
    let reply = reply_no_findings().with_findings([make_price_finding()]).reply;
    env.script([shell(&format!("echo '{reply}'; sleep 0.5; echo >$TURNS/printed; sleep 600"))]);
    let child = env.spawn("certify --json");
    env.wait_for_marker_file("printed");
    env.run_shell(&format!("kill {}", child.id()));
    CommandOutput::wait_for(child).assert_exit_code(143).assert_findings("F1 open 1");
}

#[test]
fn not_fixed_ruling_in_a_rejected_reply_survives_a_retry() {
    let env = TestEnv::with_spec();
    let text = reply_not_fixed("F1").reply.to_string();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_text(&text[..text.len() - 10]),
        reply_fixed("F1"),
    ]);
    env.run_json("converge spec.md --max-calls 4").assert_exit_code(4).assert_findings("F1 open 2");
}

#[test]
fn implementer_reply_may_be_followed_by_prose() {
    let env = TestEnv::with_spec();
    let fix = fix_spec("F1").with_commands("trap 'echo All done.' EXIT");
    env.script([reply_with_finding("A"), fix, reply_fixed("F1"), reply_no_findings()])
        .run_json("converge spec.md")
        .assert_passed();
}

#[test]
fn preexisting_does_not_apply_to_changed_or_unlocated_text() {
    for quote in ["len(items)", "not in the file"] {
        let finding = make_price_finding().with("quote", quote).with("preexisting", true);
        certify_with_finding(finding).assert_exit_code(1).assert_findings("F1 open 1");
    }
}

#[test]
fn preexisting_applies_to_an_unchanged_line() {
    let finding = make_price_finding().with("quote", "def total").with("preexisting", true);
    certify_with_finding(finding).assert_passed().assert_findings("F1 noted 1");
}

#[test]
fn decorated_path_is_anchored_in_its_own_file() {
    let paths = [
        "b/src/new.py",
        "a/old.py",
        "old.py",
        "/work/review/src/new.py",
        "src\\new.py:2",
        "new.py",
    ];
    for path in paths {
        let env = TestEnv::with_change_on(&[("old.py", &CHANGED_CODE.repeat(3))]);
        env.run_shell("mkdir src; git mv old.py src/new.py; git commit -qm Move");
        let output = env
            .script([reply_no_findings().with_findings([make_price_finding().with("path", path)])])
            .run_json("certify");
        let finding = &output.json["findings"][0];
        assert_eq!(
            (&finding["path"], &finding["anchored"]),
            (&json!("src/new.py"), &json!(true)),
            "{path}"
        );
    }
}

#[test]
fn finding_in_other_file_is_not_covered_by_waiver() {
    for edit in ["cp price.py tax.py", "cp price.py tax.py; echo 'pass' >price.py"] {
        let env = TestEnv::with_change();
        env.script([reply_no_findings().with_findings([make_price_finding()])])
            .run_json("certify")
            .assert_exit_code(1);
        env.run_json("resolve F1 waive --reason Demo").assert_exit_code(0);
        env.run_shell(&format!("{edit}; git add -A; git commit -qm Tax"));
        env.script([
            reply_no_findings().with_findings([make_price_finding().with("path", "b/tax.py")])
        ]);
        env.run_json("certify").assert_exit_code(1).assert_findings("F1 waived 1, F2 open 1");
    }
}

#[test]
fn commands_with_any_verdict_print_reviewer_summary() {
    for mut reply in [reply_no_findings(), reply_with_code_finding("A")] {
        let env = TestEnv::with_change();
        reply.reply["summary"] = "Do not merge.".into();
        env.script([reply]);
        for command in ["certify", "status", "verify", "report"] {
            env.run_text(command).assert_output_contains("Do not merge.");
        }
        assert_eq!(env.run_json("status").json["summary"], "Do not merge.");
    }
}
