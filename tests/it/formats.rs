//! Ledgers from earlier releases, forged ledgers, and input that exceeds a size or depth limit.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Stdio;

use ledger_schema::{Digest, Ledger};
use serde_json::Value;

use crate::support::*;

const LEDGER: &str = ".git/review/spec.yaml";
const READ_COMMANDS: [&str; 8] = [
    "status",
    "show F1",
    "plot -o ../a.svg",
    "report -o ../a.html",
    "stats",
    "digest",
    "learn",
    "converge spec.md --dry-run",
];

#[test]
fn ledger_from_every_release_loads_completely() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/ledgers");
    let files: Vec<_> = std::fs::read_dir(directory).unwrap().flatten().collect();
    assert!(!files.is_empty());
    let env = TestEnv::with_spec();
    for file in files {
        let text = std::fs::read_to_string(file.path()).unwrap();
        // The digest covers every field, so a ledger that parses has lost no data.
        let ledger = Ledger::from_yaml(&text).unwrap();
        env.write("../old.yaml", text);
        let status = env.run_json("status --ledger ../old.yaml").assert_exit_code(0);
        assert_eq!(status.json["findings"].as_array().unwrap().len(), ledger.findings.len());
        env.run_json("stats --ledger ../old.yaml").assert_exit_code(0);
        env.run_json("plot --ledger ../old.yaml -o ../old.svg").assert_exit_code(0);
    }
}

/// Runs `review` with at most 100 MB of memory and 20 s of CPU time.
fn run_with_resource_limits(env: &TestEnv, command: &str) -> CommandOutput {
    let script = format!("-c 'ulimit -d 100000; ulimit -t 20; exec $REVIEW {command}'");
    let mut shell = env.command("sh", &script);
    CommandOutput::wait_for(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

/// Returns the JSON pointer of each number and array in `value`, which is at `pointer`.
fn list_json_pointers(value: &Value, pointer: &str) -> Vec<String> {
    let visit_child =
        |(key, value): (String, &Value)| list_json_pointers(value, &format!("{pointer}/{key}"));
    match value {
        Value::Number(_) => vec![pointer.into()],
        Value::Array(items) => (0..)
            .map(|index: usize| index.to_string())
            .zip(items)
            .flat_map(visit_child)
            .chain([pointer.into()])
            .collect(),
        Value::Object(fields) => {
            fields.keys().cloned().zip(fields.values()).flat_map(visit_child).collect()
        }
        _ => Vec::new(),
    }
}

/// Anyone with push access can write a ledger with a valid digest. `FORGERIES` sets the number of
/// cases (default 40).
#[test]
fn commands_with_forged_ledger_do_not_crash() {
    let env = TestEnv::with_spec();
    env.script([
        reply_with_finding("A"),
        fix_spec("F1"),
        reply_not_fixed("F1"),
        fix_spec("F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge spec.md --check true").assert_passed();
    let genuine = serde_json::to_value(env.read_ledger("spec")).unwrap();
    let (pointers, mut crashes) = (list_json_pointers(&genuine, ""), BTreeSet::new());
    for seed in 0..std::env::var("FORGERIES").map_or(40, |count| count.parse().unwrap()) {
        let random = usize::from_str_radix(&Digest::from_value(&seed).as_str()[..8], 16).unwrap();
        let (mut forged, pointer, choice) =
            (genuine.clone(), &pointers[random % pointers.len()], random >> 16);
        match forged.pointer_mut(pointer).unwrap() {
            Value::Array(items) if choice % 2 == 0 => items.extend(items.clone()),
            Value::Array(items) => items.truncate(choice / 2 % items.len().max(1)),
            number => *number = [0, 1, 2, 7, u64::from(u32::MAX), u64::MAX][choice % 6].into(),
        }
        let Ok(ledger) = serde_json::from_value::<Ledger>(forged) else { continue };
        env.write(LEDGER, ledger.to_yaml());
        for command in READ_COMMANDS {
            let output = run_with_resource_limits(&env, command);
            if output.code.is_none_or(|code| code > 5) {
                crashes.insert(format!("{command}, {pointer}: {}", output.stderr));
            }
        }
    }
    assert!(crashes.is_empty(), "{crashes:#?}");
}

/// Asserts that `command` exits with code 2 or 5 and prints `expected_message`.
#[track_caller]
fn assert_refused(env: &TestEnv, command: &str, expected_message: &str) {
    let output = run_with_resource_limits(env, command).assert_output_contains(expected_message);
    std::assert_matches!(output.code, Some(2 | 5), "{command}: {}", output.stderr);
}

#[test]
fn oversized_file_is_refused_within_memory_limit() {
    let env = TestEnv::with_spec();

    env.write(LEDGER, "");
    for (file, command, limit) in [
        ("huge.md", "certify huge.md", "8 MiB"),
        ("huge.patch", "certify --patch huge.patch", "8 MiB"),
        ("review-lessons.toml", "lessons", "16 MiB"),
        (LEDGER, "status spec.md", "256 MiB"),
        ("review.toml", "doctor --offline", "1 MiB"),
    ] {
        File::create(env.repo.join(file)).unwrap().set_len(4 << 30).unwrap();
        assert_refused(&env, command, &format!("limit of {limit}"));
        std::fs::remove_file(env.repo.join(file)).unwrap();
    }
}

#[test]
fn deeply_nested_input_is_refused_within_memory_limit() {
    let env = TestEnv::with_spec();
    let nested = "[".repeat(100_000);
    env.write("../deep.toml", format!("checks = {nested}"));
    assert_refused(&env, "certify spec.md --config ../deep.toml", "is not valid");
    env.write("../deep.yaml", format!("format: 1\nunknown: {nested}"));
    assert_refused(&env, "status --ledger ../deep.yaml", "is corrupt");
    env.repeat_reply("critic", &reply_text(&format!("{{\"findings\": {nested}")));
    assert_refused(&env, "certify spec.md", "the reply from critic was rejected");
}

#[test]
fn oversized_reply_is_refused_within_memory_limit() {
    let env = TestEnv::with_spec();
    env.repeat_reply("critic", &shell("yes | head -c 1000000000"));
    assert_refused(&env, "certify spec.md", "16 MiB");
}
