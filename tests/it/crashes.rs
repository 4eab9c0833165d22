//! A run that is killed, or whose disk fails, resumes to the same result.

use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;

use ledger_schema::{CallOutcome, Digest};

use crate::support::*;

const CONVERGE: &str = "converge spec.md --check 'grep -q Cache spec.md'";

/// Creates agents whose replies depend only on the files, so every retry has the same result.
fn create_stateless_env() -> TestEnv {
    let env = TestEnv::with_spec();
    env.write("spec.md", format!("{SPEC}Not committed yet.\n"));
    let second_review = reply_with_finding_if(
        "! grep -q Second spec.md",
        &make_finding("Two").with("quote", "Writes are batched."),
    );
    let first_review = reply_with_finding_if("true", &make_finding("One")).shell();
    env.repeat_reply(
        "critic",
        &shell(&format!(
            "grep -q First spec.md || {{ {first_review}\nexit; }}\n{}",
            second_review.shell()
        )),
    );
    env.repeat_reply(
        "writer",
        &shell(&format!(
            r#"{LIST_ALL}
        if grep -q First spec.md; then echo Second; else echo First; fi >>spec.md
        echo "{{$(list responses '"action":"fixed","note":""')}}""#
        )),
    );
    env
}

#[track_caller]
fn assert_expected_result(env: &TestEnv, output: CommandOutput) {
    output.assert_passed().assert_curve(&[1, 1, 0]).assert_findings("F1 fixed 1, F2 fixed 1");
    let answered_count = env
        .read_ledger("spec")
        .calls
        .iter()
        .filter(|call| call.outcome == CallOutcome::Answered)
        .count();
    assert_eq!((answered_count, env.git("status --porcelain")), (6, String::new()));
    assert_eq!(env.read("spec.md"), format!("{SPEC}Not committed yet.\nFirst\nSecond\n"));
}

/// Makes the start and the end of each `git` and `sh` that `review` runs a numbered kill point.
/// At `kill_point` the wrapper kills `review`.
fn install_kill_points(env: &TestEnv, kill_point: usize) {
    env.write("../turns/points", "");
    for program in ["git", "sh"] {
        let wrapper = env.root.join("bin").join(program);
        let script = format!(
            r#"#!/bin/sh
            reach() {{ echo >>"$TURNS/points"; [ "$(grep -c '' "$TURNS/points")" != {kill_point} ] || kill -9 $PPID; }}
            reach; '{}' "$@"; status=$?; reach; exit $status"#,
            std::fs::read_link(&wrapper).unwrap().display()
        );
        std::fs::remove_file(&wrapper).unwrap();
        std::fs::write(&wrapper, script).unwrap();
        std::fs::set_permissions(wrapper, PermissionsExt::from_mode(0o755)).unwrap();
    }
}

/// Returns `$KILLS` seeds, 10 by default.
fn list_seeds() -> impl Iterator<Item = usize> {
    let count = std::env::var("KILLS").map_or(10, |count| count.parse().unwrap());
    (0..count).map(|seed: usize| {
        usize::from_str_radix(&Digest::from_value(&seed).as_str()[..8], 16).unwrap()
    })
}

#[test]
fn run_killed_at_any_subprocess_resumes() {
    let baseline_env = create_stateless_env();
    install_kill_points(&baseline_env, 0);
    baseline_env.run_json(CONVERGE).assert_passed();
    let point_count = baseline_env.read("../turns/points").len();
    for kill_point in list_seeds().map(|seed| 1 + seed % point_count).unique() {
        let env = create_stateless_env();
        install_kill_points(&env, kill_point);
        assert_eq!(env.run_json(CONVERGE).code, None, "kill point {kill_point}");
        assert_expected_result(&env, env.run_json(CONVERGE));
    }
}

/// A process is killed in the middle of the first write that exceeds its file size limit.
#[test]
fn run_killed_in_any_write_resumes() {
    for block_count in list_seeds().map(|seed| 1 + seed % 40).unique() {
        let env = create_stateless_env();
        let script = format!("ulimit -c 0; ulimit -f {block_count}; exec $REVIEW {CONVERGE}");
        let output = env.command("sh", "-c").arg(script).output().unwrap();
        assert!(!output.status.success(), "{block_count} blocks");
        assert_expected_result(&env, env.run_json(CONVERGE));
    }
}

/// The repository and the worktrees are on a 4 MiB tmpfs. `inject_fault` runs in agent call
/// `call_number` (0: before the run), and `clear_fault` runs before the rerun.
#[test]
#[ignore = "run scripts/test-real-projects"]
fn real_projects_run_on_full_or_read_only_disk_resumes() {
    let faults = [
        ("cat /dev/zero >$DISK/filler", "rm $DISK/filler"),
        ("mount -o remount,bind,ro $DISK", "mount -o remount,bind,rw $DISK"),
    ];
    for ((inject_fault, clear_fault), call_number) in itertools::iproduct!(faults, 0..=6) {
        let mut env = create_stateless_env();
        for program in ["unshare", "mount", "wc"] {
            env.install_program(program);
        }
        let disk = env.root.join("disk").display().to_string();
        env.set_variables(&[("DISK", &disk), ("XDG_CACHE_HOME", &format!("{disk}/cache"))]);
        for agent in ["critic", "writer"] {
            let script = format!("../turns/{agent}.sh");
            env.write(&script, format!("echo >>$TURNS/calls; [ $(wc -l <$TURNS/calls) != {call_number} ] || {inject_fault} 2>/dev/null\n{}", env.read(&script)));
        }
        env.write("../run.sh", format!(
            "mkdir $DISK && mount -t tmpfs -o size=4m disk $DISK && cp -a $REPO $DISK/repo || exit 99
            [ {call_number} != 0 ] || {inject_fault}
            $REVIEW -C $DISK/repo {CONVERGE} >&2; echo $? >$TURNS/first
            {clear_fault}
            $REVIEW -C $DISK/repo {CONVERGE} --json && cd .. && rm -r $REPO && cp -a $DISK/repo $REPO"
        ));
        let mut command = env.command("unshare", "--map-root-user --mount sh ../run.sh");
        let output = CommandOutput::wait_for(
            command
                .stdout(std::process::Stdio::piped())
                .stderr(std::process::Stdio::piped())
                .spawn()
                .unwrap(),
        );
        assert!(!output.combined_output().contains("panicked"), "{}", output.combined_output());
        assert_expected_result(&env, output);
    }
}
