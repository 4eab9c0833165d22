//! Fix commits: the `format` command, and messages in the style of the user's own.

use crate::support::*;

/// Succeeds only if `price.py` has no line with `UNFORMATTED`.
const STYLE_CHECK: &str = "checks = ['! grep -q UNFORMATTED price.py']";

fn script_unformatted_fix(env: &TestEnv) -> &TestEnv {
    let fix = respond("fixed", "F1").with_commands("echo 'fix  # UNFORMATTED' >>price.py");
    env.script([reply_with_code_finding("Empty list"), fix, reply_fixed("F1"), reply_no_findings()])
}

fn create_env_with_formatter(command: &str) -> TestEnv {
    let env = TestEnv::with_change();
    env.install_program("sed");
    env.set_user_config(&format!("format = '''{command}'''\n{STYLE_CHECK}"));
    env
}

fn converge_with_findings(env: &TestEnv, titles: &[&str]) -> String {
    let findings = titles
        .iter()
        .zip(["def total", "sum(items)"])
        .map(|(title, quote)| make_finding(title).with("path", "price.py").with("quote", quote));
    let ids = ["F1", "F2"][..titles.len()].join(" ");
    let review = reply_no_findings().with_findings(findings);
    let certification = reply_no_findings().with_commands("git log --all >\"$TURNS/history\"");
    env.script([review, fix_files("price.py", &ids), reply_fixed(&ids), certification]);
    env.run_json("converge").assert_passed();
    env.git("log -1 --format=%B")
}

#[test]
fn format_on_unformatted_fix_runs_before_the_checks() {
    let env = create_env_with_formatter("sed -i 's/  # UNFORMATTED//' price.py");
    script_unformatted_fix(&env).run_json("converge").assert_passed();
    assert_eq!(env.read("price.py"), format!("{CHANGED_CODE}fix\n"));
    assert_eq!(env.git("rev-list --count main..HEAD"), "2");
}

#[test]
fn format_with_edits_to_other_files_discards_them() {
    let env =
        create_env_with_formatter("sed -i 's/  # UNFORMATTED//; s/other/x/' *; touch new.txt");
    script_unformatted_fix(&env).run_json("converge").assert_passed();
    assert_eq!(env.git("diff --name-only HEAD~1"), "price.py");
}

#[test]
fn format_that_fails_leaves_the_fix_unformatted() {
    let env = TestEnv::with_change();
    env.set_user_config("format = 'echo broken >price.py; false'");
    let output = script_unformatted_fix(&env).run_json("converge").assert_passed();
    output.assert_output_contains("The `format` command failed");
    assert_eq!(env.read("price.py"), format!("{CHANGED_CODE}fix  # UNFORMATTED\n"));
}

#[test]
fn format_that_reverts_the_fix_rejects_the_claim() {
    let env = create_env_with_formatter("sed -i /UNFORMATTED/d price.py");
    let output = script_unformatted_fix(&env).run_json("converge --max-calls 2");
    output.assert_findings("F1 open 1").assert_output_contains("changed nothing");
}

#[test]
fn format_with_copied_file_cannot_commit_its_content() {
    let env = TestEnv::with_change();
    env.write(".env", "COLOR=ultramarine\n");
    env.set_user_config("format = 'cat .env >>price.py; true'\ncopy = ['.env']\nchecks = ['true']");
    script_unformatted_fix(&env).run_json("converge").assert_passed();
    assert!(!env.read("price.py").contains("ultramarine"));
}

#[test]
fn init_with_formatter_in_project_detects_format() {
    let projects = [
        ("Cargo.toml", "", "cargo fmt --all"),
        ("go.mod", "", "go fmt ./..."),
        ("Makefile", "fmt:\n\ttrue\n", "make fmt"),
        ("package.json", r#"{"scripts": {"format": "prettier -w ."}}"#, "npm run format"),
        (
            "package.json",
            r#"{"scripts": {"format": "prettier --check ."}, "devDependencies": {"prettier": "3"}}"#,
            "npm exec --no -- prettier --write .",
        ),
        (
            "pyproject.toml",
            "[dependency-groups]\ndev = ['ruff']\n[tool.ruff.format]\nquote-style = 'single'\n",
            "uv run ruff format",
        ),
    ];
    for (manifest, content, expected) in projects {
        let env = TestEnv::without_commits();
        env.write(manifest, content);
        env.write("uv.lock", "");
        assert_eq!(env.run_json("init").assert_exit_code(0).json["format"], expected);
        assert!(env.read("review.toml").contains(&format!("\nformat = \"{expected}\"\n")));
    }
}

#[test]
fn fix_message_with_two_findings_lists_their_titles() {
    let message = converge_with_findings(&TestEnv::with_change(), &["No docs", "Empty list"]);
    assert_eq!(
        message,
        "Fix: No docs, and 1 more\n\n- F1: No docs\n- F2: Empty list\n\n\
         Review-Findings: F1, F2\nReview-Implementer: acme/writer-1"
    );
}

#[test]
fn fix_message_after_signed_off_conventional_commits_follows_their_style() {
    let env = TestEnv::with_change();
    for subject in ["feat: a", "test: b", "fix(price): c", "docs: d"] {
        env.git(&format!("commit -q --allow-empty --signoff -m '{subject}'"));
    }
    let message = converge_with_findings(&env, &["Empty list"]);
    assert!(message.starts_with("fix: empty list\n"), "{message}");
    let sign_off = env.git("log -1 --format=%(trailers:key=Signed-off-by,valueonly)");
    assert_eq!(sign_off, "Tester <tester@example.invalid>");
}

#[test]
fn certifier_after_fix_sees_no_title_in_prompt_or_history() {
    let env = TestEnv::with_change();
    converge_with_findings(&env, &["Empty list"]);
    let history = env.read("../turns/history");
    assert!(history.contains("The author is sure") && !history.contains("Empty list"), "{history}");
    assert!(!env.read_prompt(4).contains("Empty list"));
}

#[test]
fn format_that_deletes_a_fixed_file_keeps_the_file() {
    let env = TestEnv::with_change();
    env.set_user_config("format = 'rm price.py'");
    script_unformatted_fix(&env).run_json("converge").assert_passed();
    assert_eq!(env.read("price.py"), format!("{CHANGED_CODE}fix  # UNFORMATTED\n"));
}
