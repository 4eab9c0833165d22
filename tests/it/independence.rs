//! No model reviews its own fixes.

use crate::support::*;

#[test]
fn converge_with_same_model_requires_flag_and_records_it() {
    let env = TestEnv::with_spec();
    for flags in ["--reviewer writer", "--certifier writer", "--reviewer critic:ACME/Writer-1"] {
        env.run_json(&format!("converge spec.md {flags}"))
            .assert_exit_code(2)
            .assert_output_contains("--same-model");
    }
    assert_eq!(env.call_count(), 0);
    let output = env
        .script(script_one_fix())
        .run_json("converge spec.md --reviewer writer --same-model")
        .assert_passed();
    assert_eq!(output.json["pass"]["independence"], "same_model");
}

#[test]
fn pass_with_two_models_of_one_vendor_is_labelled_same_vendor() {
    let env = TestEnv::with_spec();
    let output = env
        .script(script_one_fix())
        .run_json("converge spec.md --reviewer critic:acme/critic-2")
        .assert_passed();
    assert_eq!(output.json["pass"]["independence"], "same_vendor");
}

#[test]
fn reviewer_that_made_earlier_fix_is_rejected() {
    let env = TestEnv::with_spec();
    env.script(script_one_fix()).run_json("converge spec.md --max-calls 2").assert_exit_code(4);
    env.run_json("converge spec.md --implementer second --reviewer writer")
        .assert_exit_code(2)
        .assert_output_contains("acme/writer-1");
    env.run_json("certify spec.md --reviewer writer").assert_exit_code(2);
    assert_eq!(env.call_count(), 2);
}
