//! The ledger file: locking, corruption, naming and retention.

use crate::support::*;

const LEDGER: &str = ".git/review/spec.yaml";

#[test]
fn ledger_in_use_refuses_second_writer_but_allows_readers_and_other_ledgers() {
    let env = TestEnv::with_spec();
    let blocking_reply = reply_no_findings()
        .with_commands("echo >$TURNS/started; until test -f $TURNS/go; do sleep 0.02; done");
    let first_run =
        env.script([blocking_reply, reply_no_findings()]).spawn("converge spec.md --json");
    env.wait_for_marker_file("started");
    env.run_json("converge spec.md").assert_exit_code(2).assert_output_contains("another run");
    env.run_json("budget --max-files 1 --reason x")
        .assert_exit_code(2)
        .assert_output_contains("another run");
    env.run_json("status spec.md").assert_exit_code(0).assert_state("open");
    env.run_json("certify other.txt").assert_passed();
    env.write("../turns/go", "");
    CommandOutput::wait_for(first_run).assert_passed();
}

#[test]
fn finding_text_with_special_characters_round_trips() {
    let env = TestEnv::with_spec();
    let text = "key: value # \"quoted\" 'too'\n---\n\ttrailing  \r\n\u{1b}[2J 語\n\n";
    env.script([reply_no_findings().with_findings([make_finding(text).with("detail", text)])])
        .run_json("certify spec.md")
        .assert_exit_code(1);
    let finding = env.run_json("status").json["findings"][0].take();
    assert_eq!((&finding["title"], &finding["detail"]), (&text.into(), &text.into()));
}

#[test]
fn corrupt_ledger_is_reported_and_not_modified() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md").assert_exit_code(1);
    let valid_yaml = env.read(LEDGER);
    let cases = [
        (valid_yaml.replace("status: open", "status: fixed"), "digest"),
        (valid_yaml[..valid_yaml.find("digest:").unwrap()].to_owned(), "is truncated"),
        (valid_yaml.replace("visits: 1", "visits: [1"), "line"),
        (String::new(), "is corrupt"),
    ];
    for (corrupt_yaml, expected_message) in cases {
        env.write(LEDGER, &corrupt_yaml);
        for command in
            ["converge spec.md", "verify spec.md", "status", "resolve F1 waive --reason x"]
        {
            env.run_json(command)
                .assert_exit_code(5)
                .assert_state("error")
                .assert_output_contains(expected_message);
        }
        env.run_json("list").assert_exit_code(5);
        assert_eq!(env.read(LEDGER), corrupt_yaml);
    }
}

#[test]
fn ledger_with_bom_and_crlf_loads() {
    let env = TestEnv::with_spec();
    env.script([reply_with_finding("A")]).run_json("certify spec.md").assert_exit_code(1);
    let valid_yaml = env.read(LEDGER);
    env.write(LEDGER, format!("\u{feff}{}", valid_yaml.replace('\n', "\r\n")));
    env.run_json("status").assert_exit_code(0).assert_findings("F1 open 1");
}

#[test]
fn commits_referenced_by_ledger_survive_garbage_collection() {
    let env = TestEnv::with_change();
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge")
    .assert_passed();
    for command in ["reset -q --hard main", "reflog expire --expire=now --all", "gc -q --prune=now"]
    {
        env.git(command);
    }
    for revision in env.read_ledger("feature").revisions {
        assert_eq!(env.git(&format!("cat-file -t {}", revision.commit)), "commit");
    }
    env.run_json("show F1").assert_exit_code(0).assert_output_contains("+Fix 2.");
}

#[test]
fn ledger_at_custom_path_is_bound_to_one_subject() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix())
        .run_json("converge spec.md --ledger '../my ledgers/a.yaml'")
        .assert_passed();
    env.run_json("verify --ledger '../my ledgers/a.yaml'").assert_passed();
    env.run_json("verify spec.md").assert_exit_code(1);
    env.run_json("converge other.txt --ledger '../my ledgers/a.yaml'")
        .assert_exit_code(2)
        .assert_output_contains("another subject");
}

#[test]
fn subjects_with_same_stem_get_separate_ledgers_and_must_be_named() {
    let env = TestEnv::with_spec();
    env.commit("spec.txt", SPEC);
    env.script([reply_with_finding("A"), reply_no_findings()])
        .run_json("certify spec.md")
        .assert_exit_code(1);
    env.run_json("certify spec.txt").assert_passed();
    env.run_json("status spec.md").assert_state("open");
    env.run_json("status")
        .assert_exit_code(2)
        .assert_output_contains("spec.yaml")
        .assert_output_contains("spec.2.yaml");
    assert_eq!(env.run_json("list").json.as_array().unwrap().len(), 2);
}

#[test]
fn converge_after_workspace_deletion_recreates_it() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md --max-calls 1").assert_exit_code(4);
    std::fs::remove_dir_all(env.root.join("home/.cache")).unwrap();
    env.run_json("converge spec.md").assert_passed();
}
