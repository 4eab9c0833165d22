//! Measures the overhead of `review` in a small repository. Usage: `cargo bench --bench speed`.

mod support;

use std::io::Write;
use std::time::Duration;

use support::test_support::{TestEnv, reply_no_findings};
use support::{
    REVIEW, create_with_findings, create_with_rounds, create_with_turns, measure_median,
    measure_review, run_measured,
};

fn print_duration(label: &str, duration: Duration) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{label:<58}{:>8.3} s", duration.as_secs_f64())
}

fn print_ratio_to_git_status(env: &TestEnv, command: &str, label: &str) -> std::io::Result<()> {
    let [review_time, git_status_time] = [(REVIEW, command), ("git", "status")]
        .map(|(program, args)| measure_median(101, || run_measured(env, program, args)).time);
    writeln!(
        std::io::stdout(),
        "{:<58}{:>8.1} × git status",
        format!("{command}, {label}"),
        review_time.div_duration_f64(git_status_time)
    )
}

/// Measures a run with one check in a reused workspace. The time includes all sandbox setup.
fn measure_check(is_sandboxed: bool) -> Duration {
    let mut env = TestEnv::with_change();
    env.variables.extend(std::env::var_os("PATH").map(|path| ("PATH", path)));
    env.set_user_config(&format!("sandbox.enabled = {is_sandboxed}\nchecks = ['true']"));
    env.repeat_reply("critic", &reply_no_findings());
    let certify_new_commit = || {
        env.commit("price.py", env.head());
        run_measured(&env, REVIEW, "certify")
    };
    measure_median(21, certify_new_commit).time
}

fn main() -> std::io::Result<()> {
    for count in [10, 100, 1000] {
        let round = measure_review("converge spec.md --max-calls 2", || {
            let env = create_with_findings(count);
            env.run_json("certify spec.md");
            env
        });
        print_duration(
            &format!("a round: fix {count} findings, rule on them, raise as many"),
            round.time,
        )?;
    }
    let [short_build, long_build] = [1, 21].map(|turn_count| {
        measure_review("build spec.md --check true", || create_with_turns(turn_count)).time
    });
    print_duration("one turn of a build", long_build.saturating_sub(short_build) / 20)?;
    for (label, flags) in [("one reviewer", ""), ("a panel of five", "--samples 5")] {
        let create_with_slow_reviewer = || {
            let env = TestEnv::with_spec();
            env.repeat_reply("critic", &reply_no_findings().with_commands("sleep 2"));
            env
        };
        print_duration(
            &format!("certify, {label}, 2 s per call"),
            measure_review(&format!("certify spec.md {flags}"), create_with_slow_reviewer).time,
        )?;
    }

    let [sandboxed, unsandboxed] = [true, false].map(measure_check);
    print_duration("one check, sandboxed", sandboxed)?;
    print_duration("one check, with the sandbox off", unsandboxed)?;

    let env = create_with_rounds(4);
    env.run_json("converge spec.md").assert_passed();
    for command in ["verify spec.md", "status spec.md", "status"] {
        print_ratio_to_git_status(&env, command, "a ledger of 5 rounds")?;
    }
    let env = TestEnv::with_remote("");
    env.repeat_reply("critic", &reply_no_findings())
        .run_json("certify --sign ../ci")
        .assert_passed();
    for ledger_count in [1, 1000] {
        for number in 1..ledger_count {
            env.write(
                &format!(".git/review/other-{number}.yaml"),
                env.read(".git/review/feature.yaml"),
            );
        }
        for command in ["verify", "verify --signers signers"] {
            print_ratio_to_git_status(&env, command, &format!("{ledger_count} ledgers"))?;
        }
    }
    Ok(())
}
