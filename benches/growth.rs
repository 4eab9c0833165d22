//! Measures how time and peak memory grow with ten times the input.
//! Usage: `cargo bench --bench growth`.

mod support;

use std::io::Write;

use support::test_support::TestEnv;
use support::{
    create_with_files, create_with_findings, create_with_ledgers, create_with_rounds,
    measure_review,
};

/// The input's unit, its base size, the environment's constructor, the setup commands, and the
/// commands to measure.
type Scenario =
    (&'static str, usize, fn(usize) -> TestEnv, &'static [&'static str], &'static [&'static str]);

const READ_COMMANDS: &[&str] =
    &["status", "verify", "show F1", "plot -o ../a.svg", "report -o ../a.html", "export", "stats"];
const LOOP_COMMANDS: &[&str] = &["converge spec.md --max-calls 500"];
const SCENARIOS: [Scenario; 7] = [
    (
        "findings",
        100,
        create_with_findings,
        &[],
        &["certify spec.md", "converge spec.md --max-calls 3"],
    ),
    ("findings", 100, create_with_findings, &["converge spec.md --max-calls 3"], READ_COMMANDS),
    ("rounds", 4, create_with_rounds, &[], LOOP_COMMANDS),
    ("rounds", 4, create_with_rounds, LOOP_COMMANDS, READ_COMMANDS),
    ("files of 10 kB", 60, create_with_files, &[], &["certify", "certify --dry-run"]),
    ("files of 10 kB", 60, create_with_files, &["certify"], &["verify", "status"]),
    (
        "ledgers",
        100,
        create_with_ledgers,
        &[],
        &["list", "stats", "digest", "learn", "clean", "status spec.md"],
    ),
];

fn main() -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    writeln!(
        stdout,
        "{:<56}{:>9}{:>9}{:>8}{:>8}{:>8}",
        "", "small", "10 ×", "time", "MiB", "memory"
    )?;
    for (unit, size, create_env, setup_commands, commands) in SCENARIOS {
        for command in commands {
            let [small, large] = [size, 10 * size].map(|size| {
                measure_review(command, || {
                    let env = create_env(size);
                    for command in setup_commands {
                        env.run_json(command);
                    }
                    env
                })
            });
            writeln!(
                stdout,
                "{:<56}{:>8.3}s{:>8.3}s{:>7.1}×{:>8.0}{:>7.1}×",
                format!("{size} {unit}: {command}"),
                small.time.as_secs_f64(),
                large.time.as_secs_f64(),
                large.time.div_duration_f64(small.time),
                large.peak_mib,
                large.peak_mib / small.peak_mib,
            )?;
        }
    }
    Ok(())
}
