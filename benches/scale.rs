//! Measures the overhead of `review` in a repository of 100,000 files, relative to `git status`.
//! Usage: `cargo bench --bench scale`.

mod support;

use std::cell::Cell;
use std::io::Write;
use std::time::Duration;

use support::test_support::TestEnv;
use support::{Measurement, REVIEW, measure_median, run_measured, script_rounds};

const FILE_COUNT: usize = 100_000;

fn measure_converge(env: &TestEnv, name: &str, round_count: usize) -> Measurement {
    script_rounds(env, name, round_count);
    run_measured(env, REVIEW, &format!("converge {name}"))
}

fn main() -> std::io::Result<()> {
    let env = TestEnv::with_spec();
    for file in 0..FILE_COUNT {
        env.write(&format!("src/{}/{file}.txt", file / 100), (file % 1000).to_string());
    }
    let first = measure_converge(&env, "first.md", 1).time;
    // Git rereads each file whose mtime is not older than the index's.
    std::thread::sleep(Duration::from_secs(2));
    let [short, long] = [2, 12].map(|round_count| {
        let run_count = Cell::new(0);
        let name = || format!("spec-{round_count}-{}.md", run_count.replace(run_count.get() + 1));
        measure_median(3, || measure_converge(&env, &name(), round_count)).time
    });
    let status = measure_median(9, || run_measured(&env, "git", "status")).time;
    let results = [
        ("git status", status),
        ("the first run, of 1 fix", first),
        ("a later run, of 2 fixes", short),
        ("each further round", long.saturating_sub(short) / 10),
    ];
    for (label, duration) in results {
        writeln!(
            std::io::stdout(),
            "{label:<30}{:>8.3} s{:>8.1} × git status",
            duration.as_secs_f64(),
            duration.div_duration_f64(status)
        )?;
    }
    Ok(())
}
