//! Runs a real model on Ollama and llama.cpp. These tests cover the integration, not review quality.

use ledger_schema::{CallOutcome, RunOutcome};

use crate::support::*;

#[test]
#[ignore = "run scripts/test-local-model"]
fn ollama_certify_records_outcome_in_ledger() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("OLLAMA_HOST", &std::env::var("OLLAMA_HOST").unwrap())]);
    assert_certify_matches_ledger(&env, "ollama:smollm2");
}

#[test]
#[ignore = "run scripts/test-local-model"]
fn llama_cpp_certify_records_outcome_in_ledger() {
    let env = TestEnv::with_spec();
    add_llama_agent(&env);
    assert_certify_matches_ledger(&env, "llama");
}

#[test]
#[ignore = "run scripts/test-local-model"]
fn llama_cpp_certify_with_oversized_spec_reports_prompt_too_large() {
    let env = TestEnv::with_spec();
    add_llama_agent(&env);
    env.commit("large.md", SPEC.repeat(1000));
    env.run_json("certify large.md --reviewer llama")
        .assert_exit_code(5)
        .assert_output_contains("too large");
}

#[test]
#[ignore = "run scripts/test-local-model"]
fn calibrate_with_local_model_reports_scores() {
    let env = TestEnv::outside_git();
    add_llama_agent(&env);
    let cases = "--only password-reset --only price-cache --only daily-sales";
    let run = env
        .run_text(&format!("calibrate --reviewer llama {cases} --repeats 1 --jobs 1"))
        .assert_exit_code(0)
        .assert_output_contains("of 6 replies");
    #[expect(clippy::print_stdout, reason = "the script displays the scores")]
    {
        println!("{}", run.stdout);
    }
}

/// Configures the agent `llama` to use the server at `$LLAMA_URL`.
fn add_llama_agent(env: &TestEnv) {
    let url = std::env::var("LLAMA_URL").unwrap();
    env.append_user_config(&format!(
        "[agents.llama]\napi = 'openai-chat'\nbase_url = '{url}/v1'\nmodel = 'smollm2'"
    ));
}

/// Certifies a spec with `agent`, and asserts that the ledger is consistent with the exit code.
fn assert_certify_matches_ledger(env: &TestEnv, agent: &str) {
    env.commit("spec.md", include_str!("../../fixtures/demo/webhooks.md"));
    let run = env.run_json(&format!("certify spec.md --reviewer {agent} --max-time 20m"));
    #[expect(clippy::print_stdout, reason = "the script displays the model's review")]
    {
        println!("{}", run.combined_output());
    }

    let ledger = env.read_ledger("spec");
    let (call, run_outcome) = (ledger.calls.last().unwrap(), ledger.runs[0].outcome.unwrap());
    let reply = env.read(&format!(".git/review/spec.yaml.d/{:03}-review.reply.txt", call.number));
    assert!(
        reply.trim_start().starts_with('{'),
        "the model's saved reply is not a JSON object: {reply:?}"
    );
    assert!(call.usage.input_tokens > Some(1000));
    match (run.code, run_outcome, call.outcome) {
        (Some(0), RunOutcome::Passed, CallOutcome::Answered) => {
            assert_eq!(ledger.unsettled().count(), 0);
        }
        (Some(1), RunOutcome::Open, CallOutcome::Answered) => {
            assert!(ledger.unsettled().count() > 0 && ledger.verdicts.is_empty());
        }
        (Some(5), RunOutcome::Error, CallOutcome::Invalid) => {
            assert!(call.error.is_some() && ledger.rounds.is_empty());
        }
        other => panic!("inconsistent exit code, run outcome and call outcome: {other:?}"),
    }
}
