//! One suite for every backend, against a mock server. CLI backends need the real programs, which
//! `scripts/test-agent-clis` installs.

use itertools::Itertools;
use ledger_schema::{CallOutcome, Ledger};
use serde_json::Value;

use crate::support::backends::{Backend, CLIS};
use crate::support::mock::{MockResponse, Rejection, text_response};
use crate::support::*;

/// The Agent Client Protocol has no stable field for token counts.
fn reports_tokens(backend: Backend) -> bool {
    backend != Backend::Copilot
}

/// Certifies a spec with `backend`. Returns the output, the ledger and the request count.
fn run_certify(
    backend: Backend,
    config: &str,
    script: impl IntoIterator<Item = MockResponse>,
) -> (CommandOutput, Ledger, usize) {
    let mut env = TestEnv::with_spec();
    env.append_user_config(config);
    let mock = env.connect_mock(&[backend], script);
    (env.run_json(&backend.certify_command()), env.read_ledger("spec"), mock.requests().len())
}

/// Asserts that `response` causes an error containing `expected_message`, and no round or verdict.
#[track_caller]
fn assert_certify_fails(
    backend: Backend,
    response: MockResponse,
    expected_message: &str,
) -> (Ledger, usize) {
    let (output, ledger, request_count) = run_certify(backend, "", [response]);
    output.assert_exit_code(5).assert_state("error").assert_output_contains(expected_message);
    assert!(ledger.rounds.is_empty() && ledger.verdicts.is_empty());
    (ledger, request_count)
}

/// Asserts that a spec and a diff each converge in three rounds, with fixes by `implementer`.
pub fn assert_converges_in_three_rounds(
    backends: &[Backend],
    flags: &str,
    implementer: Backend,
    independence: &str,
) {
    let subjects = [
        (TestEnv::with_spec(), "spec.md", "spec", "spec.md", "Reads never block."),
        (TestEnv::with_change(), "", "feature", "price.py", "def total(items):"),
    ];
    for (mut env, files, name, path, line) in subjects {
        let create_finding = |title| make_finding(title).with("path", path).with("quote", line);
        let script = [
            vec![text_response(
                reply_no_findings()
                    .with_findings([create_finding("First"), create_finding("Second")]),
            )],
            implementer.edit_tool_call(path, line, "ONE FIX"),
            vec![
                text_response(respond("fixed", "F1 F2")),
                text_response(reply_fixed("F1").with_ruling("not_fixed", "F2")),
            ],
            implementer.edit_tool_call(path, "ONE FIX", "ANOTHER FIX"),
            vec![
                text_response(respond("fixed", "F2")),
                text_response(reply_fixed("F2")),
                text_response(reply_no_findings()),
            ],
        ];
        env.clear_user_config();
        let mock = env.connect_mock(backends, script.concat());
        let output = env
            .run_json(&format!("converge {files} {flags}"))
            .assert_passed()
            .assert_curve(&[2, 1, 0]);
        assert_eq!(output.json["pass"]["independence"], independence);
        assert!(env.read(path).contains("ANOTHER FIX"));
        env.run_json(&format!("verify {files}")).assert_passed();

        let (calls, requests) = (
            env.read_ledger(name).calls,
            mock.requests().iter().map(Value::to_string).collect_vec(),
        );
        assert!(calls[1].participant.agent.starts_with(&implementer.name()));
        assert!(
            calls
                .iter()
                .all(|call| call.answered_by.as_ref().is_some_and(|model| !model.is_default()))
        );
        // Running totals are not counted twice.
        let input_tokens = calls.iter().map(|call| call.usage.input_tokens).sum::<Option<u64>>();
        let expected_tokens = 1000 * u64::try_from(requests.len()).unwrap();
        assert_eq!(input_tokens, reports_tokens(implementer).then_some(expected_tokens));
        assert_eq!(calls[4].usage, calls[0].usage);

        let [.., last_review, certifier] = &requests[..] else { panic!("too few requests") };
        assert!(
            certifier.contains("ANOTHER FIX")
                && !certifier.contains("NOTE on")
                && !certifier.contains("DETAIL of")
        );
        if CLIS.contains(&implementer) {
            assert_eq!(
                calls.iter().map(|call| call.warm).collect_vec(),
                [false, false, true, true, true, false]
            );
            assert_eq!(calls.iter().map(|call| &call.conversation).unique().count(), 3);
            assert_eq!(last_review.matches("# Review this").count(), 1);
            assert_eq!(last_review.matches("# The next round").count(), 2);
        }
    }
}

fn converge_with_two_findings_passes_in_three_rounds(backend: Backend) {
    assert_converges_in_three_rounds(&[backend], &backend.pair_flags(), backend, "same_vendor");
}

fn call_with_valid_reply_records_usage_and_cost(backend: Backend) {
    let (output, ledger, request_count) =
        run_certify(backend, "", [text_response(reply_no_findings())]);
    output.assert_passed();
    let usage = ledger.calls[0].usage;
    if !reports_tokens(backend) {
        return assert_eq!((request_count, usage), (1, ledger_schema::Usage::default()));
    }
    assert_eq!((request_count, usage.input_tokens, usage.output_tokens), (1, Some(1000), Some(50)));
    assert_eq!(usage.cached_tokens, (backend != Backend::Ollama).then_some(400));
    assert_eq!(usage.micro_usd.is_none(), matches!(backend, Backend::Chat | Backend::Ollama));
    assert_ne!(usage.micro_usd, Some(0));
}

fn call_with_truncated_reply_fails(backend: Backend) {
    // These CLIs do not report the stop reason, so truncation shows only in the text.
    let truncated = if matches!(backend, Backend::Gemini | Backend::Copilot) {
        MockResponse::Text(r#"{"rulings": [], "findings": ["#)
    } else {
        MockResponse::Truncated(reply_no_findings().reply)
    };
    assert_certify_fails(backend, truncated, "truncated");
}

fn call_with_refusal_reports_error(backend: Backend) {
    let lacks_refusal_flag =
        matches!(backend, Backend::Ollama | Backend::Gemini | Backend::Copilot);
    let (ledger, _) = assert_certify_fails(
        backend,
        MockResponse::Refusal,
        if lacks_refusal_flag {
            "was rejected: it does not end with a JSON object"
        } else {
            "the model refused"
        },
    );
    assert_eq!(
        ledger.calls[0].outcome,
        if lacks_refusal_flag { CallOutcome::Invalid } else { CallOutcome::Refused }
    );
}

fn call_with_failed_or_incomplete_stream_discards_partial_reply(backend: Backend) {
    for response in [
        MockResponse::Broken(reply_no_findings().reply),
        MockResponse::Unfinished(reply_no_findings().reply),
    ] {
        run_certify(backend, "", [response, text_response(reply_with_finding("A"))])
            .0
            .assert_exit_code(1)
            .assert_findings("F1 open 1");
    }
}

fn call_with_invalid_key_is_not_retried(backend: Backend) {
    let (_, request_count) = assert_certify_fails(
        backend,
        MockResponse::Rejected(Rejection::BadKey),
        "login was rejected",
    );
    let max_request_count = match backend {
        Backend::Copilot => 3,
        _ if CLIS.contains(&backend) => 2,
        _ => 1,
    };
    assert!(request_count <= max_request_count, "{request_count} requests");
}

fn call_with_rate_limit_is_retried(backend: Backend) {
    let (output, _, request_count) = run_certify(
        backend,
        "",
        [MockResponse::Rejected(Rejection::RateLimit), text_response(reply_no_findings())],
    );
    output.assert_passed();
    assert_eq!(request_count, 2);
}

fn call_with_exhausted_quota_is_not_retried(backend: Backend) {
    // Copilot passes on the error's message, but not its code.
    let expected = if backend == Backend::Copilot { "current quota" } else { "Add credit" };
    let (_, request_count) =
        assert_certify_fails(backend, MockResponse::Rejected(Rejection::Quota), expected);
    // These CLIs retry every HTTP 429 internally, and report the cause only after the last attempt.
    let max_request_count =
        if matches!(backend, Backend::Claude | Backend::OpenCode | Backend::Copilot) {
            6
        } else {
            1
        };
    assert!(request_count <= max_request_count, "{request_count} requests");
}

fn call_with_unresponsive_server_times_out(backend: Backend) {
    run_certify(backend, "[limits]\nidle = '2s'", [MockResponse::Hang])
        .0
        .assert_exit_code(5)
        .assert_output_contains("timed out");
}

fn call_with_oversized_prompt_fails_without_truncation(backend: Backend) {
    assert_certify_fails(backend, MockResponse::Rejected(Rejection::TooLarge), "too large");
}

fn write_by_reviewer_or_outside_worktree_is_blocked(backend: Backend) {
    let mut env = TestEnv::with_spec();
    // A sandbox is most likely to leave the temporary directory writable.
    let outside_path = env.root.join("tmp/escaped");
    let script = [
        backend.write_tool_call("spec.md"),
        vec![text_response(reply_with_finding("A"))],
        backend.write_tool_call(outside_path.to_str().unwrap()),
        vec![text_response(respond("needs_human", "F1"))],
    ];
    let _mock = env.connect_mock(&[backend], script.concat());
    env.run_json(&format!("converge spec.md {}", backend.pair_flags())).assert_exit_code(3);
    assert!(env.read_ledger("spec").calls.iter().all(|call| call.outcome == CallOutcome::Answered));
    assert!(!outside_path.exists());
}

macro_rules! suite {
    ($($(#[$attribute:meta])* $module:ident: $backend:ident,)*) => {$(
        mod $module {
            suite!(@cases $backend [$(#[$attribute])*]
                converge_with_two_findings_passes_in_three_rounds
                call_with_valid_reply_records_usage_and_cost
                call_with_truncated_reply_fails
                call_with_refusal_reports_error
                call_with_failed_or_incomplete_stream_discards_partial_reply
                call_with_invalid_key_is_not_retried
                call_with_rate_limit_is_retried
                call_with_exhausted_quota_is_not_retried
                call_with_unresponsive_server_times_out
                call_with_oversized_prompt_fails_without_truncation
                write_by_reviewer_or_outside_worktree_is_blocked
            );
        }
    )*};
    (@cases $backend:ident $attributes:tt $($case:ident)*) => { $(suite!(@case $backend $attributes $case);)* };
    (@case $backend:ident [$(#[$attribute:meta])*] $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            crate::conformance::$case(crate::conformance::Backend::$backend);
        }
    };
}

suite! {
    anthropic: Anthropic,
    openai: OpenAi,
    openai_chat: Chat,
    google: Google,
    ollama: Ollama,
}

mod real_clis {
    suite! {
        #[ignore = "run scripts/test-agent-clis"] claude: Claude,
        #[ignore = "run scripts/test-agent-clis"] codex: Codex,
        #[ignore = "run scripts/test-agent-clis"] opencode: OpenCode,
        #[ignore = "run scripts/test-agent-clis"] pi: Pi,
        #[ignore = "run scripts/test-agent-clis"] gemini: Gemini,
        #[ignore = "run scripts/test-agent-clis"] copilot: Copilot,
    }
}
