//! Unpublished content stays off the remote, and secrets stay out of prompts and ledgers.

use crate::support::*;

const MARKER: &str = "marker-7f3a9c1e";

fn dump_remote_objects(env: &TestEnv) -> String {
    env.git("-C ../origin.git cat-file --batch-all-objects --batch")
}

#[test]
fn push_sends_no_amended_commit_snapshot_or_rejected_fix() {
    let env = TestEnv::with_remote("protected = ['other.txt']");
    env.commit("db.py", MARKER);
    env.script([reply_with_code_finding("A")]).run_json("certify").assert_exit_code(1);
    env.run_shell(&format!("git reset -q --hard HEAD~1; echo {MARKER} >notes.txt"));
    let rejected_fix = respond("fixed", "F1").with_commands(&format!("echo {MARKER} >other.txt"));
    env.script([reply_no_findings(), rejected_fix.clone(), rejected_fix]);
    env.run_json("converge --uncommitted --no-deliver").assert_exit_code(3);
    env.run_json("push").assert_exit_code(0).assert_output_contains("feature");
    assert!(!dump_remote_objects(&env).contains(MARKER));
}

#[test]
fn push_with_password_quoted_in_finding_omits_password() {
    let env = TestEnv::with_remote("");
    let line = format!("PASSWORD = \"{MARKER}\"");
    env.commit("db.py", &line);
    let finding =
        make_finding(&format!("{MARKER} is hard-coded")).with("path", "db.py").with("quote", line);
    let output = env
        .script([reply_no_findings().with_findings([finding])])
        .run_json("certify")
        .assert_exit_code(1);
    assert_eq!(output.json["findings"][0]["anchored"], true);
    env.run_json("push").assert_exit_code(0);
    assert!(!dump_remote_objects(&env).contains(MARKER));
}

#[test]
fn pulled_ledger_works_without_its_unpublished_commits() {
    let env = TestEnv::with_remote("");
    env.commit("price.py", format!("{CHANGED_CODE}# unpublished\n"));
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge").assert_passed();
    env.run_json("push --sign ../ci").assert_exit_code(0);
    env.clone_as("other", "-b feature");
    env.git("-C ../other branch main origin/main");
    env.git("-C ../other remote set-head origin main");

    let commands = [
        "pull --signers signers",
        "status",
        "show F1",
        "list",
        "digest",
        "stats",
        "plot",
        "report -o ../a.html",
    ];
    for command in commands {
        env.run_json(&format!("-C ../other {command}")).assert_exit_code(0);
    }
    env.run_json("-C ../other verify").assert_exit_code(1);
    env.script([reply_not_fixed("F1")])
        .run_json("-C ../other certify")
        .assert_exit_code(1)
        .assert_findings("F1 open 1");
}

#[test]
fn check_output_with_secret_is_redacted() {
    let cases = [
        (
            "DATABASE_URL",
            format!("postgres://app:{MARKER}@db/app"),
            "echo $DATABASE_URL; echo ${DATABASE_URL#*app:}",
        ),
        ("APP_SECRET_KEY_BASE", MARKER.into(), "echo $APP_SECRET_KEY_BASE"),
        ("UNUSED", String::new(), "cat .env; . ./.env; echo $SESSION"),
    ];
    for (name, value, command) in cases {
        let mut env = TestEnv::with_change();
        env.set_variables(&[(name, &value)]);
        if value.is_empty() {
            env.write(".env", format!("SESSION={MARKER}\n"));
            env.set_user_config("copy = ['.env']");
        } else {
            env.set_user_config(&format!("pass_env = ['{name}']"));
        }
        env.script([respond("needs_human", "F1")]);
        env.run_json(&format!("converge --check '{command}; ! grep -q len price.py'"))
            .assert_exit_code(3);
        for text in [env.read_prompt(1), env.read(".git/review/feature.yaml")] {
            assert!(text.contains("[redacted]") && !text.contains(MARKER), "{text}");
        }
    }
}

#[test]
fn check_environment_omits_variable_with_credential_keyword_mid_name() {
    let mut env = TestEnv::with_change();
    env.set_variables(&[("AWS_BEARER_TOKEN_BEDROCK", MARKER)]);
    env.script([reply_no_findings()])
        .run_json("certify --check 'test -z \"$AWS_BEARER_TOKEN_BEDROCK\"'")
        .assert_passed();
}

#[test]
fn secret_scan_with_sample_url_passes() {
    let mut env = TestEnv::with_change();
    let url = "postgres://app:password@localhost/app";
    env.set_variables(&[("DATABASE_URL", url)]);
    env.commit("settings.py", format!("URL = '{url}'\n"));
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
}

#[test]
fn secret_scan_with_cloud_credential_refuses_run() {
    let env = TestEnv::with_change();
    env.commit("settings.py", format!("aws_secret_access_key = {}\n", "Zq3a".repeat(10)));
    env.run_json("certify")
        .assert_exit_code(2)
        .assert_output_contains("settings.py:1 holds an AWS secret key");
}
