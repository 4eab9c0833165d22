//! Generates projects of a given size with scripted agents, and measures commands in them.
#![allow(dead_code, reason = "each benchmark uses a subset of this module")]

#[path = "../../tests/it/support/mod.rs"]
pub mod test_support;

use std::process::Stdio;
use std::time::{Duration, Instant};

use itertools::Itertools;
use test_support::{
    TestEnv, With, fix_files, make_finding, reply_build_turn, reply_fixed, reply_no_findings,
    respond,
};
use wait4::Wait4;

pub const REVIEW: &str = env!("CARGO_BIN_EXE_review");

pub struct Measurement {
    pub time: Duration,
    /// The peak memory of the command's largest process.
    pub peak_mib: f64,
}

/// Measures the time and peak memory of `program` in `env`. Panics unless it exits with 0, 1 or 4.
pub fn run_measured(env: &TestEnv, program: &str, args: &str) -> Measurement {
    let (mut command, started) = (env.command(program, args), Instant::now());
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let result = child.and_then(Wait4::wait4).expect("the program can be spawned and awaited");
    std::assert_matches!(result.status.code(), Some(0 | 1 | 4), "{args}: {}", result.status);
    let peak_kib = u32::try_from(result.rusage.maxrss >> 10).unwrap_or(u32::MAX);
    Measurement { time: started.elapsed(), peak_mib: f64::from(peak_kib) / 1024.0 }
}

pub fn measure_median(run_count: usize, run: impl Fn() -> Measurement) -> Measurement {
    (0..run_count)
        .map(|_| run())
        .sorted_by_key(|measurement| measurement.time)
        .nth(run_count / 2)
        .expect("run_count is positive")
}

/// The median of three runs of `review`, each in a new environment from `prepare`.
pub fn measure_review(args: &str, prepare: impl Fn() -> TestEnv) -> Measurement {
    measure_median(3, || run_measured(&prepare(), REVIEW, args))
}

/// Commits a spec, and scripts `round_count` fixes to it, each for a new finding.
pub fn script_rounds(env: &TestEnv, name: &str, round_count: usize) {
    let format_rule = |number| format!("Rule {number} holds.");
    env.commit(name, (0..round_count).map(format_rule).join(&"\n".repeat(10)) + "\n");
    let add_finding = |reply: test_support::ScriptedReply, number: usize| {
        reply.with_findings((number < round_count).then(|| {
            make_finding(&format!("Defect {number}"))
                .with("path", name)
                .with("quote", format_rule(number))
        }))
    };
    env.script([add_finding(reply_no_findings(), 0)]);
    for number in 1..=round_count {
        let id = format!("F{number}");
        env.script([fix_files(name, &id), add_finding(reply_fixed(&id), number)]);
    }
    env.script([reply_no_findings()]);
}

pub fn create_with_rounds(round_count: usize) -> TestEnv {
    let env = TestEnv::with_spec();
    script_rounds(&env, "spec.md", round_count);
    env
}

/// Round 1 raises `count` findings. Round 2 verifies them, and raises as many more on nearby lines.
pub fn create_with_findings(count: usize) -> TestEnv {
    let env = TestEnv::with_spec();
    let format_rule = |number: usize| format!("Rule {number} keeps its entry for a while.");
    env.commit("spec.md", (0..2 * count).map(|number| format_rule(number) + "\n").join(""));
    let build_findings = |parity: usize| {
        (0..count).map(move |number| 2 * number + parity).map(move |number| {
            let detail = format!("When client {number} writes twice, the second write is lost, and no reader is told that case {number} happened.");
            make_finding(&format!("Defect {number}")).with("quote", format_rule(number)).with("detail", detail)
        })
    };
    let ids = (1..=count).map(|id| format!("F{id}")).join(" ");
    env.script([
        reply_no_findings().with_findings(build_findings(0)),
        respond("fixed", &ids).with_commands("echo Fixed >>spec.md"),
        reply_fixed(&ids).with_findings(build_findings(1)),
    ]);
    env
}

pub fn create_with_files(count: usize) -> TestEnv {
    let env = TestEnv::with_change();
    for file in 0..count {
        env.write(
            &format!("src/file{file}.py"),
            (0..225)
                .map(|line| format!("value_{file}_{line} = 'a line of fifty bytes or so'\n"))
                .join(""),
        );
    }
    env.commit("last.py", "x\n");
    env.repeat_reply("critic", &reply_no_findings());
    env
}

pub fn create_with_turns(count: usize) -> TestEnv {
    let env = TestEnv::with_spec();
    env.script(
        (1..=count)
            .map(|turn| reply_build_turn(&format!("echo 'x = {turn}' >>built.py"), turn == count)),
    )
    .script([reply_no_findings()]);
    env
}

/// Half of the findings recur in every tenth ledger, and the others are unique.
pub fn create_with_ledgers(count: usize) -> TestEnv {
    let env = create_with_findings(10);
    env.run_json("certify spec.md");
    let mut ledger = env.read_ledger("spec");
    for number in 0..count {
        ledger.runs[0].started += Duration::from_secs(1);
        for (index, finding) in ledger.findings.iter_mut().enumerate() {
            let kind = 10 * if index % 2 == 0 { number % 10 } else { number } + index;
            finding.title = format!("Handler {kind} drops {kind}a and {kind}b").into();
            finding.status = ledger_schema::Status::Fixed;
        }
        env.write(&format!(".git/review/spec-{number}.yaml"), ledger.to_yaml());
    }
    env
}
