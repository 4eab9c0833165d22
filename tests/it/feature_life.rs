//! One feature from its first staged edit to its push, driven by the `Next:` lines.

use crate::support::*;

const BUGGY_CODE: &str = "total() { echo $(($1 + $2)); }\nrefund() { echo $(($1 * 2)); }\n";
const TEST_SCRIPT: &str = ". ./price.sh\ntest \"$(total 1 2)\" = 3\n";
/// Corrects `refund`, and appends a comment so that every fix changes the file.
const FIX_COMMANDS: &str = r#"
{ grep -v '^refund' price.sh; echo 'refund() { echo "$1"; }'; echo '# Reviewed.'; } >fixed
mv fixed price.sh
printf '{%s}' "$(list responses '"action":"fixed","note":"Fixed."')""#;

/// A project with a check, a remote and the pre-push hook. Its reviewer reports a doubled refund
/// for as long as the code has one.
fn create_project() -> TestEnv {
    let mut env = TestEnv::without_commits();
    env.install_program(env!("CARGO_BIN_EXE_review"));
    env.set_variables(&[("GIT_EDITOR", "echo 'Add refunds' >")]);
    env.write("price.sh", BUGGY_CODE.lines().next().unwrap().to_owned() + "\n");
    env.write("test.sh", TEST_SCRIPT);
    env.commit("review.toml", "checks = ['sh test.sh']\n");
    env.run_shell(
        "git init -q --bare -b main ../origin.git; git remote add origin ../origin.git
         git push -q -u origin main; review init --hook pre-push",
    );
    let finding = make_finding("Doubled refund").with("path", "price.sh").with("quote", "$1 * 2");
    env.repeat_reply("critic", &reply_with_finding_if("grep -q '1 [*] 2' price.sh", &finding));
    env.repeat_reply("writer", &shell(&format!("{LIST_ALL}{FIX_COMMANDS}")));
    env
}

/// Runs `command` in a shell, and returns the command on its `Next:` line, if it prints one.
fn run_and_read_next(env: &TestEnv, command: &str) -> Option<String> {
    let output = env.command("sh", "-c").arg(command).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let text = format!("{stderr}{stdout}");
    let next = text.lines().rev().find_map(|line| line.strip_prefix("Next: "));
    assert!(next.is_some() || output.status.success(), "{command} has no next step:\n{text}");
    next.map(str::to_owned)
}

/// Runs `command` and then each `Next:` line, and asserts that those lines are `expected`.
#[track_caller]
fn assert_next_commands(env: &TestEnv, command: &str, expected: &[&str]) {
    let commands =
        std::iter::successors(Some(command.to_owned()), |command| run_and_read_next(env, command));
    assert_eq!(commands.skip(1).take(expected.len() + 1).collect::<Vec<_>>(), expected);
}

fn count_calls(env: &TestEnv) -> usize {
    env.read_ledger("refunds").calls.len()
}

#[test]
fn feature_following_next_commands_reaches_remote() {
    let env = create_project();
    env.git("switch -q -c refunds");
    env.write("price.sh", BUGGY_CODE);
    env.git("add price.sh");
    env.write("notes.txt", "untracked\n");
    assert_next_commands(
        &env,
        "review certify --staged",
        &["review converge --staged", "review verify"],
    );
    assert!(!env.read("price.sh").contains("* 2"));
    assert_eq!(env.git("status --porcelain"), "?? notes.txt");
    env.run_shell("rm notes.txt");

    let comment = "review add 'A colleague asks for a comment' --at price.sh:2";
    assert_next_commands(&env, comment, &["review converge", "review verify"]);
    env.run_json("status").assert_findings("F1 fixed 1, F2 fixed 1");

    env.clone_as("colleague", "");
    env.run_shell(
        "cd ../colleague; echo Prices >README; git add README; git commit -qm Describe; git push -q",
    );
    let call_count = count_calls(&env);
    let rebase = "git fetch -q && git rebase -q origin/main && review status";
    assert_next_commands(&env, rebase, &["review converge", "review verify"]);
    assert_eq!(count_calls(&env), call_count + 1);

    let squash = "git reset -q --soft origin/main && git commit -q && review status";
    assert_next_commands(&env, squash, &["review converge", "review verify"]);
    assert_eq!(count_calls(&env), call_count + 1);

    env.commit("CHANGES", "Refunds\n");
    env.git("switch -q -c discounts --track refunds");
    env.write("discount.sh", "discount() { echo $(($1 - 1)); }\n");
    env.git("add discount.sh");
    let expected = [
        "git commit && review certify",
        "review verify",
        "git switch refunds && review converge",
        "review verify",
    ];
    assert_next_commands(&env, "review certify --staged", &expected);

    env.git("switch -q discounts");
    env.commit("discount.sh", "discount() { echo $(($1 - 2)); }\n");
    let push = "git push -q origin refunds discounts";
    assert_next_commands(&env, push, &["review converge", "review verify"]);
    env.run_shell(push);
    assert_eq!(env.git("rev-parse origin/discounts"), env.head());
    assert_eq!(env.read_ledger("discounts").verdicts.last().unwrap().coverage.len(), 1);
}
