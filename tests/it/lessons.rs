//! `review learn` and `review lessons`: findings that recur across loops become lessons.

use serde_json::Value;

use crate::support::*;

const LESSONS_FILE: &str = "review-lessons.toml";

/// Runs a loop on a new spec with one finding: fixed if `is_defect`, otherwise withdrawn.
fn finish_loop(env: &TestEnv, title: &str, is_defect: bool) {
    let name = format!("spec{}.md", env.call_count());
    env.commit(&name, SPEC);
    let first_review =
        reply_no_findings().with_findings([make_finding(title).with("path", &*name)]);
    let resolution = if is_defect {
        [fix_files(&name, "F1"), reply_fixed("F1")]
    } else {
        [respond("disputed", "F1"), reply_no_findings().with_ruling("withdrawn", "F1")]
    };
    env.script([first_review])
        .script(resolution)
        .script([reply_no_findings()])
        .run_json(&format!("converge {name}"))
        .assert_passed();
}

/// Runs `learn`, asserts that it is idempotent, and returns a summary of each lesson.
fn run_learn(env: &TestEnv) -> Vec<String> {
    let lessons = env.run_json("learn").assert_exit_code(0).json["lessons"].take();
    let content = env.exists(LESSONS_FILE).then(|| env.read(LESSONS_FILE));
    assert_eq!(env.run_json("learn").json["changed"], false);
    assert_eq!(content, env.exists(LESSONS_FILE).then(|| env.read(LESSONS_FILE)));
    let summarize = |lesson: &Value| {
        format!("{} {} {}", lesson["kind"], lesson["confidence"], lesson["status"]).replace('"', "")
    };
    lessons.as_array().unwrap().iter().map(summarize).collect()
}

#[test]
fn lesson_that_recurs_gains_confidence_until_added_to_prompts() {
    let env = TestEnv::with_spec();
    let titles = [
        "Retries have no upper bound",
        "No upper bound on retries",
        "The retries lack an upper bound",
        "retries have no upper bound",
    ];
    finish_loop(&env, "Clock skew is ignored", true);
    for (title, expected) in titles.into_iter().zip([
        "",
        "defect 0.5 waiting",
        "defect 0.6 waiting",
        "defect 0.7 active",
    ]) {
        finish_loop(&env, title, true);
        assert!(!env.read_prompt(env.call_count()).contains("has recurred"));
        assert_eq!(run_learn(&env).concat(), expected);
    }
    env.run_text("lessons").assert_output_contains("spec4 F1");
    finish_loop(&env, "Other", true);
    for call in [env.call_count() - 3, env.call_count() - 2] {
        assert!(env.read_prompt(call).contains("rule it out: Retries have no upper bound"));
    }
}

#[test]
fn lenient_lesson_applies_only_after_user_approval_on_base() {
    let mut env = TestEnv::with_spec();
    (0..4).for_each(|_| finish_loop(&env, "Logging is unspecified", false));
    assert_eq!(run_learn(&env), ["lenient 0.7 waiting"]);
    let id = env.run_json("lessons").json[0]["id"].as_str().unwrap().to_owned();
    env.set_variables(&[("CLAUDECODE", "1")]);
    env.run_json(&format!("lessons approve {id}")).assert_exit_code(2);
    env.unset_variable("CLAUDECODE");
    env.git("switch -q -c feature");
    env.run_json(&format!("lessons approve {id}")).assert_exit_code(0);
    env.commit("price.py", CODE);
    env.script([reply_no_findings(), reply_no_findings()]).run_json("certify").assert_passed();
    assert!(!env.read_prompt(17).contains("no defect here"));
    env.git("branch -f main");
    env.commit("price.py", CHANGED_CODE);
    env.run_json("certify").assert_passed();
    assert!(env.read_prompt(18).contains("no defect here: Logging is unspecified"));
    env.run_json(&format!("lessons reject {id}")).assert_exit_code(0);
    assert_eq!(run_learn(&env), ["lenient 0.7 rejected"]);
}

fn format_lesson(text: &str, days_ago: &[i64]) -> String {
    let format_citation = |days: &i64| {
        let time = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - days * 86_400)
            .unwrap();
        format!(
            "{{ ledger = 'old', began = '{time}', finding = 'F1', on = '{}' }}",
            time.strftime("%F")
        )
    };
    let findings = days_ago.iter().map(format_citation).collect::<Vec<_>>().join(", ");
    format!(
        "[[lesson]]\r\nid = 'a'\r\nkind = 'defect'\r\ntext = '{text}'\r\ntitle = '{text}'\r\nconfidence = 1.0\r\nstatus = 'active'\r\nfindings = [{findings}]\r\n"
    )
}

#[test]
fn learn_with_existing_lessons_merges_decays_archives_and_restores_them() {
    let env = TestEnv::with_spec();
    let lessons = [
        format_lesson("Money is rounded twice", &[1, 2]),
        format_lesson("The money is rounded twice", &[3, 4]),
        format_lesson("Locks leak on errors", &[100, 101]),
        format_lesson("Tokens never expire", &[300, 301]),
    ];
    env.write(LESSONS_FILE, format!("\u{feff}{}", lessons.concat()));
    assert_eq!(run_learn(&env), ["defect 0.7 active", "defect 0.4 waiting", "defect 0.2 archived"]);
    finish_loop(&env, "Tokens never expire", true);
    assert_eq!(run_learn(&env)[2], "defect 0.6 waiting");
}

#[test]
fn prompt_with_many_lessons_includes_limited_number() {
    let env = TestEnv::with_spec();
    env.write(
        LESSONS_FILE,
        (0..200)
            .map(|number| format_lesson(&format!("Defect {number}"), &[1, 2, 3, 4]))
            .collect::<Vec<_>>()
            .concat(),
    );
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    assert!((50..80).contains(&env.read_prompt(1).matches("has recurred").count()));
}

#[test]
fn learn_with_corrupt_file_fails_without_modifying_it() {
    let env = TestEnv::with_spec();
    env.write(LESSONS_FILE, "<<<<<<< ours\n");
    env.run_json("learn").assert_exit_code(2).assert_output_contains("keep both sides");
    assert_eq!(env.read(LESSONS_FILE), "<<<<<<< ours\n");
}

#[test]
fn learn_with_manually_rejected_lesson_suggests_reject_command() {
    let env = TestEnv::with_spec();
    let lesson = format_lesson("Tokens never expire", &[1, 2]);
    env.write(LESSONS_FILE, lesson.replace("'active'", "'rejected'"));
    env.run_json("learn").assert_exit_code(2).assert_output_contains("review lessons reject a");
}

#[test]
fn rejected_lesson_with_edited_text_stays_rejected() {
    let env = TestEnv::with_spec();
    let lesson = format_lesson("Tokens never expire", &[1, 2]);
    env.write(
        LESSONS_FILE,
        lesson.replace("text = 'Tokens never expire'", "text = 'Mind lifetimes'"),
    );
    env.run_json("lessons reject a").assert_exit_code(0);
    (0..2).for_each(|_| finish_loop(&env, "Tokens never expire", true));
    assert_eq!(run_learn(&env), ["defect 0.7 rejected"]);
}
