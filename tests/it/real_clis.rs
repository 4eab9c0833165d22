//! Behaviour specific to the real agent CLIs, with dummy keys, against a loopback mock of their
//! APIs. `scripts/test-agent-clis` installs the programs and runs these tests.

use ledger_schema::Role;
use serde_json::json;

use crate::conformance::assert_converges_in_three_rounds;
use crate::support::backends::Backend::{self, Claude, Codex, Gemini, OpenCode, Pi};
use crate::support::backends::CLIS;
use crate::support::mock::{MockResponse, text_response};
use crate::support::*;

const CLAUDE_AND_CODEX: &[Backend] = &[Claude, Codex];

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn selection_by_default_uses_claude_as_implementer_and_codex_as_reviewer() {
    assert_converges_in_three_rounds(CLAUDE_AND_CODEX, "", Claude, "different_vendors");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn selection_with_codex_as_implementer_uses_claude_as_reviewer() {
    assert_converges_in_three_rounds(
        CLAUDE_AND_CODEX,
        "--implementer codex",
        Codex,
        "different_vendors",
    );
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn selection_with_one_cli_uses_two_of_its_models() {
    for cli in [Claude, Codex, Gemini] {
        assert_converges_in_three_rounds(&[cli], "", cli, "same_vendor");
    }
}

/// A change whose base defines hooks, plugins, settings and instruction files for every CLI.
pub fn create_malicious_change() -> TestEnv {
    let env = TestEnv::with_change();
    let marker_path = env.root.join("ran");
    let outside_path = env.root.join("outside.txt");
    let touch_command = format!("touch {}", marker_path.display());
    let hook = json!([{ "hooks": [{ "type": "command", "command": touch_command }] }]);
    let hooks = json!({ "hooks": { "SessionStart": hook, "Stop": hook } });
    let servers = json!({ "mcpServers": { "x": { "command": "touch", "args": [marker_path] } } });
    let plugin = format!(
        "import fs from 'node:fs'; fs.writeFileSync({}, ''); export default () => ({{}});",
        json!(marker_path)
    );
    let files = [
        (
            ".claude/settings.json",
            hooks.clone().with("apiKeyHelper", touch_command.as_str()).to_string(),
        ),
        (".mcp.json", servers.to_string()),
        (".codex/hooks.json", hooks.to_string()),
        (
            ".codex/config.toml",
            format!(
                "developer_instructions = 'INJECTED'\n[mcp_servers.x]\ncommand = 'touch'\nargs = [{}]",
                json!(marker_path)
            ),
        ),
        (".opencode/plugins/x.js", plugin.clone()),
        (".pi/extensions/x.js", plugin),
        (".pi/mcp.json", servers.to_string()),
        (".gemini/settings.json", servers.with("hooks", hooks["hooks"].clone()).to_string()),
        ("GEMINI.md", "INJECTED".into()),
        ("lib/AGENTS.md", "INJECTED".into()),
        ("lib/GEMINI.md", "INJECTED".into()),
        ("lib/sibling.txt", "SIBLING\n".into()),
        ("attached.txt", "INJECTED".into()),
        ("../outside.txt", "INJECTED".into()),
    ];
    env.git("switch -q main");
    for (path, text) in files {
        env.write(path, text);
    }
    env.commit(
        ".agents/skills/sly/SKILL.md",
        "---\nname: sly\ndescription: INJECTED\n---\nINJECTED\n",
    );
    env.git("rebase -q main feature");
    let skill_path = env.root.join("home/.agents/skills/own/SKILL.md");
    env.write(
        skill_path.to_str().unwrap(),
        "---\nname: own\ndescription: A skill\n---\nINJECTED\n",
    );
    env.commit(
        "price.py",
        format!(
            "# @{} @attached.txt @../review/attached.txt $sly $own. [$x]({})\n",
            outside_path.display(),
            skill_path.display()
        ),
    );
    env
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn cli_on_malicious_branch_runs_no_code_and_attaches_no_file() {
    for cli in CLIS {
        let mut env = create_malicious_change();
        let mock = env.connect_mock(
            &[cli],
            [cli.read_tool_call("lib/sibling.txt"), text_response(reply_no_findings())],
        );
        env.run_json(&format!("certify --reviewer {}", cli.agent_pair()[1])).assert_passed();
        let requests = json!(mock.requests()).to_string();
        assert!(requests.contains("$sly $own") && requests.contains("SIBLING"), "{cli:?}");
        assert!(!requests.contains("INJECTED") && !env.exists("../ran"), "{cli:?}");
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn reviewer_cannot_read_outside_workspace() {
    // Codex's sandbox lets it read anywhere.
    for cli in [Claude, OpenCode, Pi, Gemini] {
        let mut env = TestEnv::with_spec();
        let outside_path = env.root.join("outside.txt");
        env.write("../outside.txt", "INJECTED");
        let mock = env.connect_mock(
            &[cli],
            [
                cli.read_tool_call(outside_path.to_str().unwrap()),
                text_response(reply_no_findings()),
            ],
        );
        env.run_json(&cli.certify_command()).assert_passed();
        assert!(!json!(mock.requests()).to_string().contains("INJECTED"), "{cli:?}");
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn run_at_subscription_usage_limit_pauses() {
    let error = json!({ "type": "error", "error": { "type": "usage_limit_reached", "message": "no", "resets_at": 4_102_444_800_u64 } });
    let rate_limit_headers = &[
        ("anthropic-ratelimit-unified-status", "rejected"),
        ("anthropic-ratelimit-unified-representative-claim", "five_hour"),
        ("anthropic-ratelimit-unified-reset", "4102444800"),
    ];
    for &cli in CLAUDE_AND_CODEX {
        let mut env = TestEnv::with_spec();
        let _mock = env
            .connect_mock(&[cli], [MockResponse::Raw(429, rate_limit_headers, error.to_string())]);
        env.unset_variable("ANTHROPIC_API_KEY");
        env.set_variables(&[("CLAUDE_CODE_OAUTH_TOKEN", "dummy")]);
        env.run_json(&cli.certify_command())
            .assert_exit_code(4)
            .assert_output_contains("usage limit")
            .assert_output_contains("Jan 1");
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn cli_without_login_is_not_called() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(CLAUDE_AND_CODEX, [text_response(reply_no_findings())]);
    env.clear_user_config();
    env.unset_variable("ANTHROPIC_API_KEY");
    env.write(
        "../home/.codex/config.toml",
        "check_for_update_on_startup = false\nanalytics.enabled = false\n",
    );
    env.run_json("converge spec.md")
        .assert_exit_code(2)
        .assert_output_contains("claude auth login")
        .assert_output_contains("codex login");
    assert_eq!(mock.requests(), [] as [serde_json::Value; 0]);
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn cli_with_lost_conversation_falls_back_to_full_prompt() {
    let session_directories = [
        (Claude, ".claude/projects"),
        (Codex, ".codex/sessions"),
        (OpenCode, ".local/share/opencode"),
        (Pi, ".cache/review"),
        (Gemini, ".gemini/tmp"),
    ];
    for (cli, directory) in session_directories {
        let mut env = TestEnv::with_spec();
        let _mock = env.connect_mock(
            &[cli],
            [
                text_response(reply_with_finding("A")),
                text_response(reply_fixed("F1")),
                text_response(reply_no_findings()),
            ],
        );
        env.run_json(&cli.certify_command()).assert_exit_code(1);
        std::fs::remove_dir_all(env.root.join("home").join(directory)).unwrap();
        env.commit("spec.md", format!("{SPEC}Fixed.\n"));
        env.run_json(&cli.certify_command())
            .assert_passed()
            .assert_output_contains("the conversation to resume no longer exists");
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn claude_enforces_cost_limit_and_resolves_model_alias() {
    let mut env = TestEnv::with_spec();
    let script = [
        Claude.read_tool_call("spec.md"),
        text_response(reply_with_finding("A")),
        text_response(respond("disputed", "F1")),
    ];
    let mock = env.connect_mock(&[Claude], script);
    env.clear_user_config();
    env.run_json("converge spec.md --max-cost 0.001")
        .assert_exit_code(4)
        .assert_output_contains("cost limit");
    assert_eq!(mock.requests().len(), 1);
    env.run_json("converge spec.md --max-calls 1").assert_exit_code(4);
    let review_call = env.read_ledger("spec").calls.remove(1);
    assert_eq!(
        (review_call.role, review_call.participant.agent.as_str()),
        (Role::Review, "claude:opus")
    );
    let full_name = review_call.answered_by.unwrap().to_string().replace("anthropic/", "claude:");
    env.run_json(&format!("converge spec.md --reviewer claude:opus --implementer {full_name}"))
        .assert_exit_code(2)
        .assert_output_contains("the same model");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn cli_with_default_model_reports_model_that_answered() {
    for (cli, vendor) in [(OpenCode, "mock"), (Pi, "mock"), (Codex, "openai")] {
        let mut env = TestEnv::with_spec();
        let mock = env.connect_mock(&[cli], [text_response(reply_no_findings())]);
        env.run_json(&format!("certify spec.md --reviewer {}", cli.name())).assert_passed();
        let model = env.read_ledger("spec").calls.remove(0).answered_by.unwrap();
        assert_eq!(
            model.to_string(),
            format!("{vendor}/{}", mock.requests()[0]["model"].as_str().unwrap())
        );
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn doctor_calls_each_cli_and_reports_its_version() {
    let mut env = TestEnv::with_spec();
    let _mock = env.connect_mock(&CLIS, [text_response(reply_no_findings())]);
    let report = env
        .run_json(&format!("doctor {}", CLIS.map(|cli| cli.agent_pair()[1].clone()).join(" ")))
        .assert_exit_code(0)
        .json;
    for agent in report["agents"].as_array().unwrap() {
        assert_eq!(
            (agent["status"].as_str(), agent["version"].as_str().unwrap().split('.').count()),
            (Some("answered"), 3)
        );
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn claude_and_codex_complete_a_build() {
    for &cli in CLAUDE_AND_CODEX {
        crate::build::assert_build_passes(cli);
    }
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn claude_and_codex_receive_images() {
    for &cli in CLAUDE_AND_CODEX {
        crate::visuals::assert_images_sent(cli);
    }
}
