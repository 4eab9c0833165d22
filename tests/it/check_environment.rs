//! Checks load the commit under review, even if the user's environment points to their checkout.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

/// Asserts that a fix which breaks `file` is rejected by `check`, and never delivered.
fn assert_breaking_fix_is_rejected(env: &TestEnv, file: &str, check: &str) {
    let breaking_fix =
        fix_files("price.py", "F1").with_commands(&format!("echo 'exit (' >>{file}"));
    let correct_fix = respond("fixed", "F1").with_commands("echo '# Fixed' >>price.py");
    env.script([
        reply_with_code_finding("A"),
        breaking_fix,
        correct_fix,
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json(&format!("converge --check \"{check}\""))
        .assert_passed()
        .assert_output_contains("it breaks the check");
    assert!(!env.read(file).contains("exit ("));
}

#[test]
fn search_path_variable_inside_checkout_is_remapped_to_workspace() {
    for (name, directory) in [("PYTHONPATH", "repo/lib"), ("NODE_PATH", "alias/lib")] {
        let mut env = TestEnv::with_change_on(&[("lib/module", "true\n")]);
        symlink(&env.repo, env.root.join("alias")).unwrap();
        env.variables.push((name, env.root.join(directory).into()));
        assert_breaking_fix_is_rejected(&env, "lib/module", &format!("sh ${name}/module"));
    }
}

#[test]
fn program_on_path_inside_checkout_resolves_to_workspace() {
    for is_linked in [false, true] {
        let mut env = TestEnv::with_change_on(&[("tools/program", "#!/bin/sh\n")]);
        let program = env.repo.join("tools/program");
        env.git("switch -q main");
        std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
        env.git("commit -q -a -m Executable");
        env.git("rebase -q main feature");
        if is_linked {
            symlink(program, env.root.join("bin/program")).unwrap();
        } else {
            env.set_variables(&[("PATH", &format!("{0}/repo/tools:{0}/bin", env.root.display()))]);
        }
        assert_breaking_fix_is_rejected(&env, "tools/program", "program");
    }
}

/// A change with a virtual environment that is active, and has `files` among its packages.
fn create_python_env(files: &[(&str, &str)]) -> TestEnv {
    let mut env = TestEnv::with_change_on(&[
        ("src/shop.py", "\n"),
        ("pyproject.toml", "[project]\nname = 'shop'\n"),
    ]);
    let venv = env.root.join("home/venv");
    let mut python = std::process::Command::new("python3");
    assert!(python.args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success());
    let library = std::fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path();
    for (name, content) in files {
        let path = library.join("site-packages").join(name);
        env.write(path.to_str().unwrap(), content.replace("$REPO", env.repo.to_str().unwrap()));
    }
    env.set_variables(&[("PATH", &format!("{}/bin:{}/bin", venv.display(), env.root.display()))]);
    env
}

#[test]
#[ignore = "needs Python: run scripts/test-real-projects"]
fn real_projects_editable_install_imports_the_workspace() {
    let env = create_python_env(&[("shop.pth", "$REPO/src\n")]);
    assert_breaking_fix_is_rejected(&env, "src/shop.py", "python -c 'import shop'");
}

#[test]
fn check_with_untracked_search_path_directory_reports_it_as_cause() {
    let mut env = TestEnv::with_change();
    env.write("ignored/module", "true\n");
    env.variables.push(("NODE_PATH", env.repo.join("ignored").into()));
    let output = env.run_json("certify --check 'sh $NODE_PATH/module'").assert_exit_code(2);
    assert!(
        !output
            .assert_output_contains("loads code from ignored")
            .combined_output()
            .contains("fails on the base too")
    );
}

#[test]
fn copied_files_after_interrupt_are_removed() {
    let env = TestEnv::with_change();
    env.write(".env", "A=1\n");
    env.set_user_config("copy = ['.env']\nchecks = ['echo $PWD >$TURNS/started; sleep 60']");
    let child = env.spawn("certify");
    let copied_path = format!("{}/.env", env.wait_for_marker_file("started"));
    assert!(env.exists(&copied_path));
    env.run_shell(&format!("kill -INT {}", child.id()));
    CommandOutput::wait_for(child).assert_exit_code(130);
    assert!(!env.exists(&copied_path));
}

#[test]
#[ignore = "needs Python: run scripts/test-real-projects"]
fn real_projects_installed_copy_is_shadowed_by_the_workspace() {
    let env = create_python_env(&[("shop-1.dist-info/RECORD", "shop.py,,\n"), ("shop.py", "")]);
    env.set_user_config("setup = 'true'");
    assert_breaking_fix_is_rejected(&env, "src/shop.py", "python -c 'import shop'");
}

#[test]
#[ignore = "needs Python: run scripts/test-real-projects"]
fn real_projects_extension_module_without_setup_is_refused() {
    let env = create_python_env(&[("shop-1.dist-info/RECORD", "fast.abi3.so,,\n")]);
    for key in ["checks", "final_checks"] {
        env.set_user_config(&format!("{key} = ['true']"));
        env.run_json("converge")
            .assert_exit_code(2)
            .assert_output_contains("extension module fast.abi3.so");
    }
}

#[test]
#[ignore = "needs Python: run scripts/test-real-projects"]
fn real_projects_inactive_virtual_environment_in_the_checkout_is_used() {
    let mut env = create_python_env(&[("shop.pth", "$REPO/src\n")]);
    env.run_shell("mv ../home/venv .venv; echo .venv >.git/info/exclude");
    env.variables.push(("PATH", env.root.join("bin").into()));
    let check = ".venv/bin/python -c 'import sys' && python -c 'import shop'";
    assert_breaking_fix_is_rejected(&env, "src/shop.py", check);
}

#[test]
fn symlinked_package_on_search_path_resolves_to_workspace() {
    let mut env = TestEnv::with_change_on(&[("lib/module", "true\n")]);
    env.run_shell("mkdir -p ../packages/@scope; ln -s $REPO/lib ../packages/@scope/lib");
    env.variables.push(("NODE_PATH", env.root.join("packages").into()));
    assert_breaking_fix_is_rejected(&env, "lib/module", "sh ${NODE_PATH%%:*}/@scope/lib/module");
}

#[test]
fn setup_that_builds_from_sources_runs_again_for_each_commit() {
    let env = TestEnv::with_change_on(&[("lib/module", "true\n")]);
    env.set_user_config("setup = 'mkdir -p ignored; cp lib/* ignored'");
    assert_breaking_fix_is_rejected(&env, "lib/module", "sh ignored/module");
}

#[test]
fn sandbox_with_readable_directory_exposes_ignored_and_tracked_files() {
    let env = TestEnv::with_change_on(&[
        ("data/.gitignore", "large\n"),
        ("review.toml", "sandbox.read = ['data']"),
    ]);
    env.write("data/large", "");
    env.script([reply_no_findings()])
        .run_json("certify --check 'cat data/large data/.gitignore'")
        .assert_passed();
}
