//! What a reviewer is given besides the subject, and what it says about its own evidence.

use crate::support::*;

#[test]
fn diff_in_prompt_has_the_new_line_numbers() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    let expected = "   1  def total(items):\n     -    return sum(items)\n   2 +    return sum(items) / len(items)";
    assert!(env.read_prompt(1).contains(expected), "{}", env.read_prompt(1));
}

#[test]
fn quote_with_the_line_numbers_of_the_prompt_is_anchored() {
    let env = TestEnv::with_change();
    let quote = "   1  def total(items):\n   2 +    return sum(items) / len(items)";
    let finding = make_finding("A").with("path", "price.py").with("quote", quote);
    let output = env.script([reply_no_findings().with_findings([finding])]).run_json("certify");
    assert_eq!(output.json["findings"][0]["anchored"], true);
}

#[test]
fn certifier_gets_the_commit_messages_of_the_author_and_not_of_fixes() {
    let env = TestEnv::with_change();
    env.git("commit -q --amend -m 'Return the mean' -m 'Empty carts cannot occur.'");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge").assert_passed();
    env.commit("price.py", "def total(items):\n    return 0\n");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    let prompt = env.read_prompt(5);
    assert!(prompt.contains("Empty carts cannot occur."), "{prompt}");
    assert!(!prompt.contains("Review-Findings"), "{prompt}");
}

#[test]
fn reviewer_with_file_access_can_read_the_base() {
    let env = TestEnv::with_change();
    env.script([reply_no_findings().with_commands("cp .git/base/price.py $TURNS/base")]);
    env.run_json("certify").assert_passed();
    assert_eq!(env.read("../turns/base"), CODE);
}

#[test]
fn history_in_prompt_names_the_reviewer_that_raised_the_finding() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md");
    env.run_json("resolve F1 dispute --reason x");
    env.script([reply_not_fixed("F1")]).run_json("certify spec.md --reviewer second");
    let prompt = env.read_prompt(2);
    assert!(
        prompt.contains("you are reviewer 2") && prompt.contains("reviewer 1 raised it"),
        "{prompt}"
    );
}

#[test]
fn finding_that_rests_on_outside_knowledge_is_marked_and_still_blocks() {
    let env = TestEnv::with_spec();
    let findings = [("A", "traced"), ("B", "outside_knowledge")]
        .map(|(title, basis)| make_finding(title).with("basis", basis));
    let output =
        env.script([reply_no_findings().with_findings(findings)]).run_json("certify spec.md");
    assert_eq!(output.json["findings"][0]["basis"], "traced");
    output.assert_findings("F1 open 1, F2 open 1");
    env.run_text("status").assert_output_contains("outside knowledge");
    env.run_text("show F1").assert_output_contains("traced");
}
