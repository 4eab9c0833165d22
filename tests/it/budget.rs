//! The file budget: which files a fix attempt may change, and how many.

use crate::support::*;

#[test]
fn fix_over_budget_is_rejected_entirely_and_reported_to_implementer() {
    for violating_command in ["echo x >new.md", "rm other.txt", "mv other.txt moved.txt"] {
        let env = TestEnv::with_spec();
        env.script([
            reply_with_finding("A"),
            fix_spec("F1").with_commands(violating_command),
            fix_spec("F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge spec.md").assert_passed().assert_findings("F1 fixed 1");
        assert!(env.read_prompt(3).contains("outside the budget"));
        assert_eq!(
            (env.git("ls-files").as_str(), env.read("spec.md")),
            ("other.txt\nspec.md", format!("{SPEC}Fix 3.\n"))
        );
        assert!(env.git("log --all -p").contains("+Fix 2."));
    }
}

#[test]
fn converge_after_second_budget_violation_stops_until_user_changes_budget() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")])
        .script(vec![fix_files("other.txt", "F1"); 3])
        .script([reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge spec.md").assert_exit_code(3).assert_output_contains("other.txt");
    let next_command = env.run_json("converge spec.md").assert_exit_code(3).json["next"].take();
    env.run_json("converge spec.md --allow '*'")
        .assert_exit_code(2)
        .assert_output_contains("review budget");
    assert_eq!(env.call_count(), 3);
    env.run_json(next_command.as_str().unwrap().strip_prefix("review ").unwrap())
        .assert_exit_code(0);
    env.run_json("converge spec.md").assert_passed();
    assert_eq!(env.read_ledger("spec").budget.changes[0].reason.verbatim(), "why");
}

#[test]
fn budget_of_three_extra_files_is_counted_across_rounds_and_runs() {
    let env = TestEnv::with_change();
    let reply_fixed_with_finding =
        |id: &str, title| reply_fixed(id).with_findings([make_finding(title)]);
    env.script([
        reply_with_code_finding("A"),
        fix_files("a.py b.py", "F1"),
        reply_fixed_with_finding("F1", "B"),
        fix_files("a.py c.py", "F2"),
        reply_fixed_with_finding("F2", "C"),
    ]);
    env.run_json("converge --max-calls 5").assert_exit_code(4);
    env.commit("price.py", "def total(items):\n    return 0\n");
    env.script([reply_no_findings()]).script(vec![fix_files("d.py", "F3"); 2]);
    env.run_json("converge").assert_exit_code(3).assert_output_contains("a.py, b.py, c.py, d.py");
    assert!(env.exists("c.py") && !env.exists("d.py"));
}

#[test]
fn allow_flag_replaces_scope_and_its_wildcard_excludes_subdirectories() {
    let env = TestEnv::with_change();
    let nested_fix = fix_files("lib/deep/a.py", "F1");
    env.commit("lib/deep/a.py", "x\n");
    env.script([reply_with_code_finding("A"), fix_files("price.py", "F1"), nested_fix]);
    env.run_json("converge --allow 'lib/*.py'")
        .assert_exit_code(3)
        .assert_output_contains("lib/deep/a.py");
}

#[test]
fn max_files_limits_total_file_count_and_resets_after_pass() {
    let env = TestEnv::with_change();
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py a.py", "F1"),
        fix_files("a.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge --max-files 1").assert_passed();
    assert!(env.read_prompt(3).contains("the budget is 1"));
    env.commit("price.py", format!("{CHANGED_CODE}more\n"));
    env.script([
        reply_with_code_finding("B"),
        fix_files("price.py", "F2"),
        reply_fixed("F2"),
        reply_no_findings(),
    ]);
    env.run_json("converge --max-files 1").assert_passed();
}
