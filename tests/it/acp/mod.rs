//! The Agent Client Protocol back end, against a scripted agent.

mod real_clis;

use ledger_schema::CallOutcome;
use serde_json::{Value, json};

use crate::support::*;

const AGENT_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/agents/acp.sh");
const CERTIFY: &str = "certify spec.md --reviewer custom";
const DECLARED_MODEL: &str = "model = 'zenith/critic-1'";

/// A spec, and the agent `custom` with `agent_keys`, which runs `prompt_steps` for each prompt.
fn create_env(agent_keys: &str, prompt_steps: &[String]) -> TestEnv {
    let env = TestEnv::with_spec();
    env.append_user_config(&format!(
        "[agents.custom]\nacp = ['{AGENT_SCRIPT}', '{{workspace}}']\n{agent_keys}"
    ));
    set_handler(&env, "initialize", &[send_result(&json!({ "protocolVersion": 1 }))]);
    set_handler(&env, "new", &[send_result(&json!({ "sessionId": "s" }))]);
    set_handler(&env, "prompt", prompt_steps);
    env
}

fn set_handler(env: &TestEnv, method: &str, steps: &[String]) {
    env.write(&format!("../turns/{method}.sh"), steps.join("\n"));
}

/// Quotes `value` for the shell. `$1`, the workspace's path, is still expanded.
fn quote_json(value: &Value) -> String {
    format!("'{}'", value.to_string().replace("$1", r#"'"$1"'"#))
}

fn send_result(result: &Value) -> String {
    format!("send_result {}", quote_json(result))
}

fn send_update(kind: &str, fields: Value) -> String {
    format!("send_update {}", quote_json(&fields.with("sessionUpdate", kind)))
}

fn send_reply(reply: &ScriptedReply, stop_reason: &str) -> String {
    let chunk = json!({ "content": { "type": "text", "text": reply.reply.to_string() } });
    let result = json!({ "stopReason": stop_reason });
    format!("{}\n{}", send_update("agent_message_chunk", chunk), send_result(&result))
}

fn send_pass() -> String {
    send_reply(&reply_no_findings(), "end_turn")
}

fn create_tool_call(kind: &str, path: &str) -> Value {
    json!({ "toolCallId": format!("{kind} {path}"), "title": kind, "kind": kind, "locations": [{ "path": path }] })
}

fn request_permission(tool_call: &Value) -> String {
    let options = ["allow_always", "allow_once", "reject_once"]
        .map(|kind| json!({ "optionId": kind, "name": kind, "kind": kind }));
    let params = json!({ "sessionId": "s", "toolCall": tool_call, "options": options });
    format!("send_request session/request_permission {}", quote_json(&params))
}

fn create_option(category: &str, current_value: &str, values: &[&str]) -> Value {
    let options: Vec<_> =
        values.iter().map(|value| json!({ "value": value, "name": value })).collect();
    json!([{ "id": category, "name": category, "category": category, "type": "select", "currentValue": current_value, "options": options }])
}

/// Gives the agent one option, whose first value is current until a request selects the last.
fn offer_option(env: &TestEnv, category: &str, values: &[&str]) {
    let [initial, selected] =
        [values[0], values[values.len() - 1]].map(|value| create_option(category, value, values));
    set_handler(env, "new", &[send_result(&json!({ "sessionId": "s", "configOptions": initial }))]);
    set_handler(env, "set_config_option", &[send_result(&json!({ "configOptions": selected }))]);
}

/// The value at `pointer` in each message to the agent that has one.
fn read_messages(env: &TestEnv, pointer: &str) -> Vec<Value> {
    let parse_line =
        |line: &str| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).cloned();
    env.read("../turns/acp.log").lines().filter_map(parse_line).collect()
}

fn read_decisions(env: &TestEnv) -> Vec<Value> {
    read_messages(env, "/result/outcome/optionId")
}

#[test]
fn acp_reviewer_is_granted_only_reads_inside_workspace() {
    let denied_calls = [
        create_tool_call("edit", "$1/spec.md"),
        create_tool_call("execute", "$1"),
        create_tool_call("other", "$1/spec.md"),
        create_tool_call("read", "$1/../outside"),
        create_tool_call("read", "$1/link/file"),
        create_tool_call("search", "$1").with("locations", json!([])),
    ];
    let calls = [create_tool_call("read", "$1/spec.md")].into_iter().chain(denied_calls);
    let steps: Vec<_> = calls.map(|call| request_permission(&call)).chain([send_pass()]).collect();
    let env = create_env(&format!("{DECLARED_MODEL}\nshell = true"), &steps);
    env.run_shell("ln -s $TURNS link && git add link && git commit -q -m Link");
    env.run_json(CERTIFY).assert_passed();
    assert_eq!(read_decisions(&env), [&["allow_once"][..], &["reject_once"; 6]].concat());
}

#[test]
fn acp_implementer_is_granted_edits_inside_workspace_and_shell_only_by_setting() {
    for (shell, shell_decision) in [(false, "reject_once"), (true, "allow_once")] {
        let calls = [
            create_tool_call("edit", "$1/new/file.md"),
            create_tool_call("edit", "$1/new/../../file.md"),
            create_tool_call("edit", "spec.md"),
            create_tool_call("execute", "$1"),
        ];
        let reply = send_reply(&respond("needs_human", "F1"), "end_turn");
        let steps: Vec<_> = calls.iter().map(request_permission).chain([reply]).collect();
        let env = create_env(&format!("model = 'acme/writer-2'\nshell = {shell}"), &steps);
        env.script([reply_with_finding("A")]);
        env.run_json("converge spec.md --implementer custom").assert_exit_code(3);
        assert_eq!(
            read_decisions(&env),
            ["allow_once", "reject_once", "reject_once", shell_decision]
        );
    }
}

#[test]
fn acp_reviewer_edit_requested_as_read_is_denied() {
    let edit = create_tool_call("edit", "$1/spec.md");
    let steps = [
        send_update("tool_call", edit.clone()),
        request_permission(&edit.with("kind", "read")),
        send_pass(),
    ];
    let env = create_env(DECLARED_MODEL, &steps);
    env.run_json(CERTIFY).assert_passed();
    assert_eq!(read_decisions(&env), ["reject_once"]);
}

#[test]
fn acp_reviewer_side_effect_without_permission_fails_call() {
    for (kind, expected) in [("edit", "modified a file"), ("execute", "ran a shell command")] {
        let call = create_tool_call(kind, "$1/notes.md").with("status", "completed");
        let env = create_env(DECLARED_MODEL, &[send_update("tool_call", call), send_pass()]);
        env.run_json(CERTIFY).assert_exit_code(5).assert_output_contains(expected);
    }
}

#[test]
fn acp_turn_ended_by_denial_is_continued_a_limited_number_of_times() {
    let end_turn = send_result(&json!({ "stopReason": "end_turn" }));
    let denial = format!("{}\n{end_turn}", request_permission(&create_tool_call("execute", "$1")));
    let first_only =
        format!("case $message in *'was denied'*) {} ;; *) {denial} ;; esac", send_pass());
    let env = create_env(DECLARED_MODEL, &[first_only]);
    env.run_json(CERTIFY).assert_passed();
    assert_eq!(env.read_ledger("spec").calls.len(), 1);

    create_env(DECLARED_MODEL, &[denial]).run_json(CERTIFY).assert_exit_code(5);
}

#[test]
fn acp_reply_with_other_stop_reason_than_end_turn_is_not_a_pass() {
    let cases = [
        ("max_tokens", "truncated"),
        ("max_turn_requests", "truncated"),
        ("refusal", "the model refused"),
        ("cancelled", "Cancelled"),
        ("unheard_of", "unheard_of"),
    ];
    for (stop_reason, expected) in cases {
        let env = create_env(DECLARED_MODEL, &[send_reply(&reply_no_findings(), stop_reason)]);
        env.run_json(CERTIFY).assert_exit_code(5).assert_output_contains(expected);
    }
}

#[test]
fn acp_review_after_compaction_is_not_a_pass() {
    let send_usage = |used| send_update("usage_update", json!({ "used": used, "size": 100_000 }));
    let announcement = json!({ "compactionId": "c", "status": "completed" });
    for compaction in [
        send_update("compaction_update", announcement),
        format!("{}\n{}", send_usage(90_000), send_usage(9000)),
    ] {
        let env = create_env(DECLARED_MODEL, &[compaction, send_pass()]);
        env.run_json(CERTIFY).assert_exit_code(5).assert_output_contains("context_tokens");
    }
}

#[test]
fn acp_agent_failure_is_reported_with_its_cause() {
    let cases = [
        (r#"send_error '{"code":-32000,"message":"Sign in"}'"#, "login was rejected"),
        ("echo 'Out of memory' >&2; exit 3", "Out of memory"),
        ("sleep 60", "timed out"),
    ];
    for (step, expected) in cases {
        let env = create_env(&format!("{DECLARED_MODEL}\n[limits]\nidle = '3s'"), &[step.into()]);
        env.run_json(CERTIFY).assert_exit_code(5).assert_output_contains(expected);
    }
}

#[test]
fn acp_agent_that_exits_after_reply_is_accepted_with_its_cost() {
    let usage = json!({ "used": 10, "size": 100, "cost": { "amount": 0.25, "currency": "USD" } });
    let env = create_env(
        DECLARED_MODEL,
        &[send_update("usage_update", usage), send_pass(), "exit".into()],
    );
    env.run_json(CERTIFY).assert_passed();
    let call = env.read_ledger("spec").calls.remove(0);
    assert_eq!((call.outcome, call.usage.micro_usd), (CallOutcome::Answered, Some(250_000)));
}

#[test]
fn acp_request_for_unsupported_method_gets_error() {
    let request = r#"send_request fs/write_text_file '{"sessionId":"s","path":"/a","content":""}'"#;
    let env = create_env(DECLARED_MODEL, &[request.into(), send_pass()]);
    env.run_json(CERTIFY).assert_passed();
    assert_eq!(read_messages(&env, "/error/code"), [-32601]);
}

#[test]
fn acp_agent_with_unknown_model_gets_no_prompt() {
    for (agent, expected) in [("custom", "set its `model`"), ("custom:zenith/other", "{model}")] {
        let env = create_env("", &[send_pass()]);
        env.run_json(&format!("certify spec.md --reviewer {agent}"))
            .assert_exit_code(5)
            .assert_output_contains(expected);
        assert_eq!(read_messages(&env, "/params/prompt").len(), 0);
    }
}

#[test]
fn acp_agent_with_model_option_selects_and_reports_model() {
    let env = create_env("", &[send_pass()]);
    offer_option(&env, "model", &["auto", "gpt-6[fast=true]"]);
    env.run_json(CERTIFY).assert_exit_code(5).assert_output_contains("set its `model`");
    env.run_json(&format!("{CERTIFY}:gpt-7"))
        .assert_exit_code(5)
        .assert_output_contains("It offers: auto, gpt-6");
    env.run_json(&format!("{CERTIFY}:openai/gpt-6")).assert_passed();
    assert_eq!(read_messages(&env, "/params/value"), ["gpt-6[fast=true]"]);
    let model = env.read_ledger("spec").calls.pop().unwrap().answered_by.unwrap();
    assert_eq!(model.to_string(), "openai/gpt-6");
}

#[test]
fn acp_reviewer_that_reports_authors_model_does_not_pass() {
    let env = create_env("", &[send_pass()]);
    offer_option(&env, "model", &["gpt-6"]);
    let output = env.run_json(&format!("{CERTIFY} --author-model openai/gpt-6"));
    assert_ne!(output.assert_output_contains("same model").code, Some(0));
}

#[test]
fn acp_agent_with_effort_applies_it_or_fails() {
    let env = create_env(&format!("{DECLARED_MODEL}\neffort = 'high'"), &[send_pass()]);
    assert_ne!(env.run_json(CERTIFY).assert_output_contains("reasoning effort").code, Some(0));
    offer_option(&env, "thought_level", &["low", "high"]);
    env.run_json(CERTIFY).assert_passed();
    assert_eq!(read_messages(&env, "/params/value"), ["high"]);
}

#[test]
fn acp_session_that_cannot_resume_falls_back_to_full_prompt() {
    let env = create_env(DECLARED_MODEL, &[send_reply(&reply_with_finding("A"), "end_turn")]);
    let capabilities = json!({ "sessionCapabilities": { "resume": {} } });
    let handshake = json!({ "protocolVersion": 1, "agentCapabilities": capabilities });
    set_handler(&env, "initialize", &[send_result(&handshake)]);
    set_handler(&env, "resume", &[r#"send_error '{"code":-32002,"message":"No session"}'"#.into()]);
    env.run_json(CERTIFY).assert_exit_code(1);
    env.commit("spec.md", format!("{SPEC}More.\n"));
    set_handler(&env, "prompt", &[send_reply(&reply_not_fixed("F1"), "end_turn")]);
    env.run_json(CERTIFY).assert_exit_code(1).assert_output_contains("no longer exists");
}

#[test]
fn acp_agent_with_invalid_settings_is_usage_error() {
    let cases = [
        ("acp = []", "Set `acp` to the program"),
        ("acp = ['absent']", "cannot run `absent`"),
        ("acp = ['sh', '{model}']", "and no model"),
        ("acp = ['sh', '{model}']\nmodel = 'auto'", "is automatic"),
        ("acp = ['sh']\ncommand = ['sh']", "both `acp` and `command`"),
    ];
    for (keys, expected) in cases {
        let env = TestEnv::with_spec();
        env.append_user_config(&format!("[agents.custom]\n{keys}"));
        env.run_json(CERTIFY).assert_exit_code(2).assert_output_contains(expected);
    }
}

#[test]
fn cursor_reviewer_runs_in_ask_mode() {
    let env = create_env("", &[send_pass()]);
    let command = "certify spec.md --reviewer cursor:gpt-6";
    env.run_json(command)
        .assert_exit_code(2)
        .assert_output_contains("`cursor-agent` is not installed");
    env.run_shell(&format!("ln -s '{AGENT_SCRIPT}' ../bin/cursor-agent"));
    set_handler(&env, "set_mode", &[send_result(&json!({}))]);
    env.run_json(command).assert_passed();
    assert!(env.read("../turns/launch").ends_with(" --trust --model=gpt-6 acp\n"));
    assert_eq!(read_messages(&env, "/params/modeId"), ["ask"]);
}

#[test]
fn goose_reviewer_is_granted_tools_by_name() {
    let steps = ["tree", "edit", "shell"].map(|name| {
        let call =
            json!({ "toolCallId": name, "title": name, "rawInput": { "path": "../review" } });
        let metadata = json!({ "goose": { "toolCall": { "toolName": name } } });
        format!(
            "{}\n{}",
            send_update("tool_call", call.clone().with("_meta", metadata)),
            request_permission(&call)
        )
    });
    let env = create_env("", &[steps.join("\n"), send_pass()]);
    env.run_shell(&format!("ln -s '{AGENT_SCRIPT}' ../bin/goose"));
    env.run_json("certify spec.md --reviewer goose:openai/gpt-6").assert_passed();
    assert_eq!(env.read("../turns/launch"), "openai gpt-6 approve acp\n");
    assert_eq!(read_decisions(&env), ["allow_once", "reject_once", "reject_once"]);
}

#[test]
fn acp_finding_before_a_tool_call_is_recorded() {
    let text = reply_with_finding("Stale reads").reply.to_string();
    let chunk = json!({ "content": { "type": "text", "text": text } });
    for (kind, exit_code) in [("read", 1), ("edit", 5)] {
        let call = create_tool_call(kind, "$1/spec.md").with("status", "completed");
        let message = send_update("agent_message_chunk", chunk.clone());
        let env =
            create_env(DECLARED_MODEL, &[message, send_update("tool_call", call), send_pass()]);
        env.run_json(CERTIFY).assert_exit_code(exit_code).assert_findings("F1 open 1");
    }
}
