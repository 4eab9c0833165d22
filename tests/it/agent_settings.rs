//! An agent's `headers`, `pass_env` and `args`, and the URLs and credentials of gateways.

use std::io::Read;
use std::net::TcpListener;
use std::sync::mpsc;

use crate::support::backends::Backend::Anthropic;
use crate::support::backends::CLIS;
use crate::support::mock::{MockResponse, MockServer, text_response};
use crate::support::*;

const TOKEN: &str = "Zq3-gateway-value";

/// Defines the agent `gateway`, whose `base_url` is a mock's URL followed by `suffix`.
fn connect_gateway(env: &TestEnv, api: &str, suffix: &str, keys: &str) -> MockServer {
    let mock = MockServer::start([text_response(reply_no_findings())]);
    env.append_user_config(&format!(
        "[agents.gateway]\napi = '{api}'\nmodel = 'critic'\nbase_url = '{}{suffix}'\n{keys}",
        mock.url
    ));
    mock
}

#[track_caller]
fn assert_request_has_line(mock: &MockServer, expected: &str) {
    let lines = mock.headers();
    assert!(lines.lines().any(|line| line.eq_ignore_ascii_case(expected)), "{lines}");
}

#[test]
fn azure_deployment_gets_query_and_key_header() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("AZURE", TOKEN)]);
    let suffix = "/openai/deployments/d/?api-version=2025-01-01";
    let mock = connect_gateway(&env, "openai-chat", suffix, "headers.api-key = '${AZURE}'");
    env.run_json("certify spec.md --reviewer gateway").assert_passed();
    assert_request_has_line(
        &mock,
        "POST /openai/deployments/d/chat/completions?api-version=2025-01-01",
    );
    assert_request_has_line(&mock, &format!("api-key: {TOKEN}"));
    assert_request_has_line(&mock, concat!("user-agent: review/", env!("CARGO_PKG_VERSION")));
}

#[test]
fn vertex_url_gets_no_version_suffix() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("VERTEX", TOKEN)]);
    let suffix = "/v1/projects/p/locations/global/publishers/google";
    let mock =
        connect_gateway(&env, "google", suffix, "headers.authorization = 'Bearer ${VERTEX}'");
    env.run_json("certify spec.md --reviewer gateway").assert_passed();
    assert_request_has_line(
        &mock,
        &format!("POST {suffix}/models/critic:streamGenerateContent?alt=sse"),
    );
    assert_request_has_line(&mock, &format!("authorization: Bearer {TOKEN}"));
}

#[test]
fn gateway_gets_no_vendor_credentials_or_custom_headers() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[
        ("ANTHROPIC_AUTH_TOKEN", TOKEN),
        ("ANTHROPIC_CUSTOM_HEADERS", &format!("x-private: {TOKEN}")),
    ]);
    let mock = connect_gateway(&env, "anthropic", "", "");
    env.run_json("certify spec.md --reviewer gateway").assert_passed();
    assert!(!mock.headers().contains(TOKEN));
}

#[test]
fn literal_credential_echoed_by_server_is_redacted() {
    let cases = [
        (String::new(), format!("headers.authorization = 'Bearer {TOKEN}'")),
        (String::new(), format!("headers.x-api-key = '{TOKEN}'")),
        (String::new(), format!("headers.cookie = 'a=b; session={TOKEN}'")),
        (format!("&key={}", TOKEN.replace('-', "%2D")), String::new()),
    ];
    for (query, keys) in cases {
        let env = TestEnv::with_spec();
        let echo = format!("Version 2025-01-01 got {TOKEN} from you.");
        let reply = reply_no_findings().reply.with("summary", echo);
        let mock = MockServer::start([MockResponse::Reply(reply)]);
        env.append_user_config(&format!(
            "[agents.gateway]\napi = 'openai-chat'\nmodel = 'critic'\n\
             base_url = '{}/v1?api-version=2025-01-01{query}'\n{keys}",
            mock.url
        ));
        env.run_json("certify spec.md --reviewer gateway").assert_passed();
        env.run_shell(&format!(
            "grep -rq 'Version 2025-01-01 got .redacted.' .git && ! grep -r {TOKEN} .git"
        ));
    }
}

#[test]
fn header_with_unset_variable_is_a_usage_error() {
    let env = TestEnv::with_spec();
    let mock = connect_gateway(&env, "openai-chat", "/v1", "headers.api-key = '${ABSENT}'");
    env.run_json("certify spec.md --reviewer gateway")
        .assert_exit_code(2)
        .assert_output_contains("ABSENT is not set, and the header `api-key` needs it");
    assert_eq!(mock.requests().len(), 0);
}

#[test]
fn header_with_line_break_is_a_usage_error() {
    let env = TestEnv::with_spec();
    let _mock = connect_gateway(&env, "openai-chat", "/v1", r#"headers.team = "a\nb: c""#);
    env.run_json("certify spec.md --reviewer gateway")
        .assert_exit_code(2)
        .assert_output_contains("the header `team` has a character");
}

#[test]
fn header_variable_in_server_error_is_redacted() {
    let mut env = TestEnv::with_spec();
    env.set_variables(&[("GATEWAY", TOKEN)]);
    env.append_user_config("[agents.anthropic]\nheaders.x-gateway = '${GATEWAY}'");
    let _mock =
        env.connect_mock(&[Anthropic], [MockResponse::Raw(401, &[], format!("bad {TOKEN}"))]);
    env.run_json(&Anthropic.certify_command()).assert_output_contains("bad [redacted]");
}

#[test]
fn https_request_with_socks_proxy_connects_to_it() {
    const SOCKS_VERSION: u8 = 5;
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    let (sender, first_bytes) = mpsc::channel();
    std::thread::spawn(move || {
        for mut connection in proxy.incoming().flatten() {
            let mut first_byte = [0];
            connection.read_exact(&mut first_byte).unwrap();
            sender.send(first_byte).ok();
        }
    });
    let mut env = TestEnv::with_spec();
    env.set_variables(&[
        ("ALL_PROXY", &format!("socks5://{address}")),
        ("ANTHROPIC_BASE_URL", &format!("https://{address}")),
        ("ANTHROPIC_API_KEY", "dummy"),
    ]);
    env.run_json(&Anthropic.certify_command()).assert_exit_code(5);
    assert_eq!(first_bytes.try_recv(), Ok([SOCKS_VERSION]));
}

fn create_unscoped_key_env() -> (TestEnv, MockServer) {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[Anthropic], [text_response(reply_no_findings())]);
    env.set_variables(&[("ANTHROPIC_API_KEY", "unscoped")]);
    (env, mock)
}

#[test]
fn unscoped_key_without_workspace_gets_hint() {
    let (env, _mock) = create_unscoped_key_env();
    env.run_json(&Anthropic.certify_command())
        .assert_exit_code(5)
        .assert_output_contains("headers = { anthropic-workspace-id");
}

#[test]
fn unscoped_key_with_workspace_header_passes() {
    let (env, _mock) = create_unscoped_key_env();
    env.append_user_config("[agents.anthropic]\nheaders.anthropic-workspace-id = 'wrkspc_1'");
    env.run_json(&Anthropic.certify_command()).assert_passed();
}

#[test]
fn unscoped_key_with_custom_headers_variable_passes() {
    let (mut env, _mock) = create_unscoped_key_env();
    env.set_variables(&[("ANTHROPIC_CUSTOM_HEADERS", "a: b\nanthropic-workspace-id: wrkspc_1")]);
    env.run_json(&Anthropic.certify_command()).assert_passed();
}

#[test]
fn anthropic_auth_token_is_sent_as_bearer_token() {
    let mut env = TestEnv::with_spec();
    let mock = env.connect_mock(&[Anthropic], [text_response(reply_no_findings())]);
    env.unset_variable("ANTHROPIC_API_KEY");
    env.set_variables(&[("ANTHROPIC_AUTH_TOKEN", TOKEN)]);
    env.run_json(&Anthropic.certify_command()).assert_passed();
    assert_request_has_line(&mock, &format!("authorization: Bearer {TOKEN}"));
}

#[test]
fn init_ci_with_header_and_pass_env_variables_passes_them_to_the_job() {
    let env = TestEnv::with_spec();
    env.write(
        "review.toml",
        "reviewers = ['anthropic', 'codex']\n\
         agents.anthropic.headers.x-gateway = '${GATEWAY_TOKEN}'\n\
         agents.codex.pass_env = ['TEAM_TOKEN']\n",
    );
    env.install_program("ssh-keygen");
    env.run_text("init --ci github").assert_exit_code(0);
    let workflow = env.read(".github/workflows/review.yml");
    for name in ["ANTHROPIC_API_KEY", "GATEWAY_TOKEN", "TEAM_TOKEN"] {
        assert!(workflow.contains(&format!("secrets.{name}")), "{name}");
    }
}

#[test]
fn inapplicable_key_is_a_usage_error() {
    let cases =
        [("codex", "headers.a = 'b'"), ("openai", "args = ['-x']"), ("openai", "pass_env = ['A']")];
    for (agent, keys) in cases {
        let env = TestEnv::with_spec();
        env.append_user_config(&format!("[agents.{agent}]\n{keys}"));
        env.run_json(&format!("certify spec.md --reviewer {agent}"))
            .assert_exit_code(2)
            .assert_output_contains("which applies only to");
    }
}

#[test]
fn coding_agent_widening_an_agents_access_is_refused() {
    let cases = [
        "headers.a = 'b'",
        "args = ['-x']",
        "pass_env = ['A']",
        "key_env = 'A'",
        "shell = true",
        "base_url = 'unused'",
    ];
    for keys in cases {
        let mut env = TestEnv::with_change();
        env.clear_user_config();
        env.set_variables(&[("CLAUDECODE", "1")]);
        env.write("review.toml", format!("[agents.codex]\n{keys}"));
        env.run_json("certify").assert_exit_code(2).assert_output_contains("requires a human");
    }
}

#[test]
fn headers_from_the_branch_are_not_sent() {
    let mut env =
        TestEnv::with_change_on(&[("review.toml", "[agents.anthropic]\nheaders.team = 'base'")]);
    env.commit("review.toml", "[agents.anthropic]\nheaders.team = 'branch'");
    let mock = env.connect_mock(&[Anthropic], [text_response(reply_no_findings())]);
    env.run_json("certify --reviewer anthropic").assert_passed();
    assert_request_has_line(&mock, "team: base");
}

#[test]
#[ignore = "run scripts/test-agent-clis"]
fn real_clis_with_args_receive_them() {
    let cases = [
        "['--append-system-prompt', 'MARKER']",
        r#"['-c', 'developer_instructions="MARKER"']"#,
        "['MARKER']",
        "['--append-system-prompt', 'MARKER']",
        "['--prompt', 'MARKER']",
    ];
    for (cli, args) in CLIS.into_iter().zip(cases) {
        let mut env = TestEnv::with_spec();
        env.append_user_config(&format!("[agents.{}]\nargs = {args}", cli.name()));
        let mock = env.connect_mock(&[cli], [text_response(reply_no_findings())]);
        env.run_json(&cli.certify_command()).assert_passed();
        assert!(mock.requests()[0].to_string().contains("MARKER"), "{cli:?}");
    }
}
