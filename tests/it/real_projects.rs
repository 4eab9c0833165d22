//! `review init` and then `review converge` on published projects, with no hand-written setting.

use std::path::Path;

use ledger_schema::SandboxMechanism;

use crate::support::*;

/// The variables that locate this machine's toolchains and trust its registries.
const INHERITED_VARIABLES: [&str; 8] = [
    "PATH",
    "PYENV_ROOT",
    "PIP_CERT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HOME",
    "RUSTUP_HOME",
];

/// A repository that `script` populates. `$SOURCES` is the directory of the downloaded projects.
fn create_project(script: &str) -> TestEnv {
    let mut env = TestEnv::without_commits();
    let home = std::env::home_dir().unwrap();
    env.variables.push(("CARGO_HOME", home.join(".cargo").into()));
    env.variables.push(("RUSTUP_HOME", home.join(".rustup").into()));
    let inherited = INHERITED_VARIABLES.map(|name| Some((name, std::env::var_os(name)?)));
    env.variables.extend(inherited.into_iter().flatten());
    env.variables.push(("SOURCES", std::env::var_os("REAL_PROJECTS").unwrap()));
    env.write("../home/.config/review/review.toml", format_agent_config(""));
    env.run_shell(script);
    env
}

/// The first fix appends `breaking_code` to `file`, and the project's own checks must reject it.
fn converge_after_init(env: &TestEnv, file: &str, comment_prefix: &str, breaking_code: &str) {
    env.run_json("init").assert_exit_code(0);
    env.commit("NOTES.md", "Notes\n");
    env.git("switch -q -c feature");
    let (original, marker) = (env.read(file), format!("{comment_prefix} Under review"));
    env.commit(file, format!("{original}\n{marker}\n"));
    env.write("../turns/breaking", format!("\n{breaking_code}\n"));

    let finding = make_finding("Stale comment").with("path", file).with("quote", marker);
    let replace_marker = format!("sed -i 's/Under review/Reviewed/' {file}");
    let breaking_fix =
        respond("fixed", "F1").with_commands(&format!("cat $TURNS/breaking >>{file}"));
    env.repeat_reply(
        "critic",
        &reply_with_finding_if(&format!("grep -q 'Under review' {file}"), &finding),
    );
    let fix_command = format!("git checkout -q {} -- {file}; {replace_marker}", env.head());
    let correct_fix = shell(&format!(
        r#"{LIST_ALL}
        {fix_command}; printf '{{%s}}' "$(list responses '"action":"fixed","note":"Done."')""#
    ));
    env.script_for("writer", [breaking_fix.with_commands(&replace_marker), correct_fix]);

    env.run_json("converge").assert_passed();
    assert_eq!(env.read(file), format!("{original}\n{comment_prefix} Reviewed\n"));
    assert_eq!(env.git("status --short"), "");
    let ledger = env.read_ledger("feature");
    assert!(ledger.checks.iter().any(|check| !check.passed), "{:?}", ledger.checks);
    assert_ne!(ledger.parameters.sandbox.unwrap().mechanism, SandboxMechanism::Disabled);
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn cargo_crate_converges() {
    let env = create_project("cp -R $SOURCES/heck/. .; echo /target >.gitignore");
    converge_after_init(&env, "src/lib.rs", "//", "#[inline] pub fn add() -> u8 { 256 }");
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn npm_package_converges() {
    let env = create_project(
        "cp -R $SOURCES/reusify/. .; echo node_modules >.gitignore
         npm install --package-lock-only --no-audit",
    );
    converge_after_init(&env, "reusify.js", "//", "module.exports = null");
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn pnpm_workspace_converges() {
    let env = create_project(
        "mkdir packages; cp -R $SOURCES/reusify $SOURCES/split2 packages
         printf 'node_modules\n.nyc_output\n' >.gitignore
         echo '{\"private\": true}' >package.json
         printf 'packages: [packages/*]\nstrictDepBuilds: false\n' >pnpm-workspace.yaml
         pnpm install",
    );
    converge_after_init(&env, "packages/reusify/reusify.js", "//", "module.exports = null");
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn uv_project_converges() {
    let mut env = create_project(
        "cp -R $SOURCES/markupsafe/. .; rm -r src/*.egg-info
         printf '.venv\n*.egg-info\n*.so\nbuild\n__pycache__\n' >.gitignore; uv sync",
    );
    activate_virtual_environment(&mut env, "repo/.venv");
    converge_after_init(&env, "src/markupsafe/_speedups.c", "//", "#error Broken");
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn pip_editable_install_converges() {
    let mut env = create_project(
        "cp -R $SOURCES/itsdangerous/. .; echo __pycache__ >.gitignore
         python3 -m venv ../home/venv
         ../home/venv/bin/pip install --editable . pytest freezegun mypy==1.9.0",
    );
    activate_virtual_environment(&mut env, "home/venv");
    converge_after_init(&env, "src/itsdangerous/signer.py", "#", "del Signer.unsign");
    assert!(env.read("review.toml").contains(r#"checks = ["python3 -m mypy"]"#));
}

#[test]
#[ignore = "run scripts/test-real-projects"]
fn go_module_converges() {
    let env = create_project("cp -R $SOURCES/uuid/. .; gofmt -w .");
    converge_after_init(&env, "version4.go", "//", "func init() { panic(1) }");
}

fn activate_virtual_environment(env: &mut TestEnv, path: impl AsRef<Path>) {
    let prefix = env.root.join(path);
    let search_path = format!("{}/bin:{}", prefix.display(), std::env::var("PATH").unwrap());
    env.variables.extend([("VIRTUAL_ENV", prefix.into()), ("PATH", search_path.into())]);
}
