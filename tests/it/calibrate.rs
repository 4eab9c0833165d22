//! `review calibrate`: scores of reviewers with known accuracy, resumption and case validation.

mod history;

use serde_json::{Value, json};

use crate::support::*;

const CASES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/cases");
const CUSTOM_CASE: &str = "goal = 'Pay once'\npath = 'my spec.md'\nclean = \"One.\\nCharge once.\\nTwo.\\n\"\n[[defects]]\nwhy = 'x'\ncorrect = 'once'\nplanted = 'twice'\n";

/// A reply that quotes each planted defect if the reviewed file is the case's defective variant.
fn create_oracle_reply(env: &TestEnv) -> ScriptedReply {
    let cases = std::fs::read_dir(CASES_DIRECTORY)
        .unwrap()
        .flatten()
        .filter(|file| file.path().extension().unwrap() == "toml");
    let branches = cases.enumerate().map(|(index, file)| {
        let case: Value = toml::from_str(&std::fs::read_to_string(file.path()).unwrap()).unwrap();
        let [path, text] = ["path", "clean"].map(|key| case[key].as_str().unwrap());
        env.write(&format!("../clean/{index}"), text);
        let findings = case["defects"].as_array().unwrap().iter().map(|defect| {
            let line = text
                .split(defect["correct"].as_str().unwrap())
                .next()
                .unwrap()
                .matches('\n')
                .count()
                + 1;
            make_finding(defect["why"].as_str().unwrap())
                .with("path", path)
                .with("quote", defect["planted"].clone())
                .with("line", line)
        });
        format!(
            "if [ -f {path} ] && ! cmp -s {path} $TURNS/../clean/{index}; then {}exit; fi\n",
            reply_no_findings().with_findings(findings).shell()
        )
    });
    env.install_program("cmp");
    reply_no_findings().with_commands(&branches.collect::<String>())
}

fn get_scores(reviewer: &Value) -> Value {
    ["score", "recall", "false_alarms"].map(|name| reviewer[name]["value"].clone()).into()
}

#[test]
fn calibrate_with_accurate_silent_and_fabricating_reviewers_ranks_them() {
    let env = TestEnv::outside_git();
    env.repeat_reply("critic", &create_oracle_reply(&env))
        .repeat_reply("second", &reply_no_findings());
    env.repeat_reply(
        "writer",
        &reply_no_findings().with_findings([make_finding("Wrong").with("quote", "no such text")]),
    );
    let report = env.run_json("calibrate --reviewer critic --reviewer second --reviewer writer --repeats 1 --max-calls 200").assert_exit_code(0).json;
    let reviewers = report["reviewers"].as_array().unwrap();
    assert_eq!(
        reviewers.iter().map(get_scores).collect::<Value>(),
        json!([[1.0, 1.0, 0.0], [0.0, 0.0, 0.0], [-1.0, 0.0, 1.0]])
    );
    assert_eq!(
        (&reviewers[0]["unanchored"]["value"], &reviewers[2]["unanchored"]["value"]),
        (&json!(0.0), &json!(1.0))
    );
    assert_eq!(
        (&report["comparisons"][0]["wins"], &report["comparisons"][0]["within_noise"]),
        (&json!(24), &json!(false))
    );
    assert!(
        (0.85..0.87).contains(&reviewers[0]["recall"]["low"].as_f64().unwrap())
            && reviewers[0]["usd"].is_null()
    );
}

fn create_env_with_custom_case() -> (TestEnv, &'static str) {
    let env = TestEnv::outside_git();
    env.write("custom/pay once.toml", format!("\u{feff}{}", CUSTOM_CASE.replace('\n', "\r\n")));
    (env, "calibrate --cases custom --no-built-in --jobs 1")
}

/// `critic` flags every line, and `second` only the defect. Also returns the command to run.
fn create_env_with_two_reviewers() -> (TestEnv, String) {
    let (env, calibrate) = create_env_with_custom_case();
    let finding_at =
        |quote: &str| make_finding(quote).with("path", "my spec.md").with("quote", quote);
    env.repeat_reply(
        "critic",
        &reply_no_findings().with_findings(["One.", "Charge", "Two."].map(finding_at)),
    );
    env.repeat_reply(
        "second",
        &reply_with_finding_if("grep -q 'Charge twice' $prompt", &finding_at("Charge twice")),
    );
    (env, format!("{calibrate} --reviewer critic --reviewer second"))
}

#[test]
fn calibrate_with_every_line_flagged_scores_zero() {
    let (env, command) = create_env_with_two_reviewers();
    let report = env.run_json(&command).assert_exit_code(0).json;
    assert_eq!(
        json!([0, 1].map(|index| get_scores(&report["reviewers"][index]))),
        json!([[0.0, 1.0, 1.0], [1.0, 1.0, 0.0]])
    );
}

#[test]
fn calibrate_with_one_case_reports_difference_within_noise() {
    let (env, command) = create_env_with_two_reviewers();
    env.run_json(&command).assert_exit_code(0);
    env.run_text(&command)
        .assert_output_contains("0 reviews to do")
        .assert_output_contains("the difference is within noise");
}

#[test]
fn calibrate_after_kill_limit_or_outage_resumes_without_repeating_calls() {
    let (env, calibrate) = create_env_with_custom_case();
    env.script([
        reply_text("?"),
        reply_text("?"),
        shell("kill -9 $PPID"),
        reply_no_findings(),
        shell("exit 1"),
        reply_no_findings(),
        reply_no_findings(),
    ]);
    assert_eq!(env.run_json(calibrate).code, None);
    env.run_json(&format!("{calibrate} --max-calls 1")).assert_exit_code(4);
    env.run_json(calibrate).assert_exit_code(5);
    let report = env.run_json(calibrate).assert_exit_code(0).json;
    assert_eq!((&report["reviewers"][0]["unusable"], env.call_count()), (&json!(1), 7));
}

#[test]
fn calibrate_with_another_effort_repeats_the_reviews() {
    let (env, calibrate) = create_env_with_custom_case();
    env.script(std::iter::repeat_n(reply_no_findings(), 8));
    let call_counts = ["low", "low", "max"].map(|effort| {
        env.run_json(&format!("{calibrate} --effort {effort}")).assert_exit_code(0);
        env.call_count()
    });
    assert_eq!(call_counts, [4, 4, 8]);
}

#[test]
fn calibrate_with_zero_history_cases_names_the_minimum() {
    TestEnv::outside_git()
        .run_text("calibrate --from-history 0")
        .assert_exit_code(2)
        .assert_output_contains("N must be an integer of at least 1");
}

#[test]
fn calibrate_with_unknown_case_name_lists_available_cases() {
    let (env, calibrate) = create_env_with_custom_case();
    env.run_json(&format!("{calibrate} --only other"))
        .assert_exit_code(2)
        .assert_output_contains("pay once");
}

#[test]
fn calibrate_with_invalid_case_names_its_file() {
    let (env, calibrate) = create_env_with_custom_case();
    env.write("custom/bad.toml", CUSTOM_CASE.replace("'once'", "'.'"));
    env.run_json(calibrate)
        .assert_exit_code(2)
        .assert_output_contains("bad.toml")
        .assert_output_contains("exactly once");
}

/// Both files contain `LIMIT`, and only `b.py` has the defect. `b.py` is new in the change.
const MULTI_FILE_CASE: &str = r#"
goal = "Share the limit"
files = [
  { path = "a.py", before = "SIZE = 1\n", clean = "LIMIT = 1\n" },
  { path = "lib/b.py", clean = "import a\nprint(a.LIMIT)\n" },
]
defects = [{ why = "x", path = "lib/b.py", correct = "LIMIT", planted = "SIZE" }]
"#;

fn run_case(env: &TestEnv, case: &str) -> CommandOutput {
    env.write("custom/limit.toml", case);
    env.run_json("calibrate --cases custom --no-built-in --repeats 1")
}

#[test]
fn calibrate_with_multi_file_case_scores_defect_in_its_own_file() {
    let env = TestEnv::outside_git();
    let finding = make_finding("Stale name").with("path", "lib/b.py").with("quote", "a.SIZE");
    let condition = "grep -q 'LIMIT = 1' $prompt && grep -q 'a.SIZE' $prompt";
    env.repeat_reply("critic", &reply_with_finding_if(condition, &finding));
    let report = run_case(&env, MULTI_FILE_CASE).assert_exit_code(0).json;
    assert_eq!(get_scores(&report["reviewers"][0]), json!([1.0, 1.0, 0.0]));
}

#[test]
fn calibrate_with_invalid_multi_file_case_names_the_cause() {
    let env = TestEnv::outside_git();
    for (old, new, expected) in [
        (r#"path = "lib/b.py", correct"#, "correct", "not in `clean` exactly once"),
        (r#""a.py""#, r#""./lib""#, "the paths lib and lib/b.py conflict"),
        (r#""a.py""#, r#""../a.py""#, "not a path inside the project"),
        ("files =", "path = 'c.py'\nfiles =", "either `path` and `clean`, or `[[files]]`"),
    ] {
        run_case(&env, &MULTI_FILE_CASE.replace(old, new))
            .assert_exit_code(2)
            .assert_output_contains(expected);
    }
}
