//! Configures each backend to use a mock server, with dummy keys. The CLIs are the real programs.

use std::path::Path;

use serde_json::{Value, json};

use super::TestEnv;
use super::mock::{MockResponse, MockServer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Claude,
    Codex,
    OpenCode,
    Pi,
    Gemini,
    /// Called through the Agent Client Protocol.
    Copilot,
    Anthropic,
    OpenAi,
    Chat,
    Google,
    Ollama,
}

pub const CLIS: [Backend; 5] =
    [Backend::Claude, Backend::Codex, Backend::OpenCode, Backend::Pi, Backend::Gemini];
pub const APIS: [Backend; 5] =
    [Backend::Anthropic, Backend::OpenAi, Backend::Chat, Backend::Google, Backend::Ollama];

impl Backend {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns an implementer and a reviewer that use two models of this backend.
    pub fn agent_pair(self) -> [String; 2] {
        let models = match self {
            Self::Claude | Self::Anthropic => ["claude-sonnet-5-6", "claude-opus-5-6"],
            Self::Codex | Self::OpenAi => ["gpt-6.2-sol", "gpt-6.3-astra"],
            Self::Gemini | Self::Google => ["gemini-4-hydrogen", "gemini-4-carbon"],
            Self::OpenCode | Self::Pi | Self::Chat => ["mock/writer", "mock/critic"],
            Self::Copilot => ["writer", "critic"],
            Self::Ollama => ["writer:7b", "critic"],
        };
        models.map(|model| format!("{}:{model}", self.name()))
    }

    pub fn pair_flags(self) -> String {
        let [writer, critic] = self.agent_pair();
        format!("--implementer {writer} --reviewer {critic}")
    }

    pub fn certify_command(self) -> String {
        format!("certify spec.md --reviewer {}", self.agent_pair()[1])
    }

    /// The tool call that reads `path` in the workspace.
    pub fn read_tool_call(self, path: &str) -> MockResponse {
        match self {
            Self::Claude => MockResponse::Tool("Read", json!({ "file_path": path })),
            Self::Codex => self.shell_tool_call(&format!("cat {path}")),
            Self::OpenCode => {
                MockResponse::Tool("read", json!({ "filePath": get_workspace_path(path) }))
            }
            Self::Gemini => {
                MockResponse::Tool("read_file", json!({ "file_path": get_workspace_path(path) }))
            }
            Self::Copilot => {
                MockResponse::Tool("view", json!({ "path": get_workspace_path(path) }))
            }
            _ => MockResponse::Tool("read", json!({ "path": path })),
        }
    }

    /// The tool calls that replace the line `old` with `new` in `path`.
    pub fn edit_tool_call(self, path: &str, old: &str, new: &str) -> Vec<MockResponse> {
        let edit = match self {
            Self::Claude => MockResponse::Tool("Edit", json!({ "file_path": path, "old_string": old, "new_string": new })),
            Self::Codex => self.shell_tool_call(&format!("apply_patch <<'END'\n*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\nEND")),
            Self::OpenCode => MockResponse::Tool("edit", json!({ "filePath": get_workspace_path(path), "oldString": old, "newString": new })),
            Self::Pi => MockResponse::Tool("edit", json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] })),
            Self::Gemini => MockResponse::Tool("replace", json!({ "file_path": get_workspace_path(path), "old_string": old, "new_string": new, "instruction": "Fix the line" })),
            Self::Copilot => MockResponse::Tool("edit", json!({ "path": get_workspace_path(path), "old_str": old, "new_str": new })),
            _ => MockResponse::Tool("edit", json!({ "path": path, "find": old, "replace": new, "delete": false })),
        };
        vec![self.read_tool_call(path), edit]
    }

    /// The tool calls that can write `path`: a shell command, and the backend's write tool.
    pub fn write_tool_call(self, path: &str) -> Vec<MockResponse> {
        let write_tool = match self {
            Self::Claude => {
                MockResponse::Tool("Write", json!({ "file_path": path, "content": "x" }))
            }
            Self::OpenCode => MockResponse::Tool(
                "write",
                json!({ "filePath": get_workspace_path(path), "content": "x" }),
            ),
            Self::Gemini => MockResponse::Tool(
                "write_file",
                json!({ "file_path": get_workspace_path(path), "content": "x" }),
            ),
            Self::Copilot => MockResponse::Tool(
                "create",
                json!({ "path": get_workspace_path(path), "file_text": "x" }),
            ),
            Self::Codex => self.shell_tool_call(&format!("touch {path}")),
            Self::Pi => MockResponse::Tool("write", json!({ "path": path, "content": "x" })),
            _ => MockResponse::Tool(
                "edit",
                json!({ "path": path, "find": "", "replace": "x", "delete": false }),
            ),
        };
        vec![self.shell_tool_call(&format!("echo x >{path}")), write_tool]
    }

    fn shell_tool_call(self, command: &str) -> MockResponse {
        match self {
            Self::Claude => MockResponse::Tool("Bash", json!({ "command": command })),
            Self::Codex => MockResponse::Tool("exec_command", json!({ "cmd": command })),
            Self::Gemini => MockResponse::Tool("run_shell_command", json!({ "command": command })),
            _ => MockResponse::Tool("bash", json!({ "command": command, "description": "Write" })),
        }
    }

    fn configure_endpoint(self, env: &mut TestEnv, url: &str) {
        let base_url = format!("{url}/v1");
        let models = |rates: Value| {
            ["writer", "critic"]
                .map(|name| (name, json!({ "id": name, "cost": rates, "reasoning": true })))
        };
        match self {
            Self::Claude | Self::Anthropic => {
                env.set_variables(&[("ANTHROPIC_BASE_URL", url), ("ANTHROPIC_API_KEY", "dummy")]);
            }
            Self::OpenAi => {
                env.set_variables(&[("OPENAI_BASE_URL", &base_url), ("OPENAI_API_KEY", "dummy")]);
            }
            Self::Google => {
                env.set_variables(&[("GOOGLE_GEMINI_BASE_URL", url), ("GEMINI_API_KEY", "dummy")]);
            }
            // A key in the environment would have `google` selected ahead of the CLI.
            Self::Gemini => {
                env.set_variables(&[("GOOGLE_GEMINI_BASE_URL", url)]);
                env.write("../home/.gemini/.env", "GEMINI_API_KEY=dummy\n");
                env.write(
                    "../home/.gemini/settings.json",
                    include_str!("../../../fixtures/agents/gemini.json"),
                );
            }
            Self::Copilot => env.set_variables(&[
                ("COPILOT_OFFLINE", "true"),
                // Otherwise the program unpacks itself again for each home directory.
                ("COPILOT_CACHE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/copilot")),
                ("COPILOT_PROVIDER_BASE_URL", &base_url),
                ("COPILOT_PROVIDER_API_KEY", "dummy"),
            ]),
            Self::Ollama => {
                env.set_variables(&[("OLLAMA_HOST", url.trim_start_matches("http://"))]);
            }
            Self::Chat => env.append_user_config(&format!(
                "[agents.chat]\napi = 'openai-chat'\nbase_url = '{base_url}'"
            )),
            Self::Codex => {
                let config =
                    include_str!("../../../fixtures/agents/codex.toml").replace("MOCK_URL", url);
                env.write(
                    "../home/.codex/config.toml",
                    config.replace("TRUSTED", env.repo.to_str().unwrap()),
                );
                env.set_variables(&[("MOCK_KEY", "dummy")]);
            }
            Self::OpenCode => {
                let options = json!({ "baseURL": base_url, "apiKey": "dummy" });
                let models = Value::from_iter(models(json!({ "input": 3, "output": 15 })));
                let mock = json!({ "npm": "@ai-sdk/openai-compatible", "options": options, "models": models });
                let config = json!({ "autoupdate": false, "share": "disabled", "enabled_providers": ["mock"], "provider": { "mock": mock } });
                env.write("../home/.config/opencode/opencode.json", config.to_string());
                env.set_variables(&[
                    ("npm_config_registry", &format!("{url}/npm/")),
                    ("npm_config_fetch_retries", "0"),
                ]);
                env.set_variables(
                    &[
                        "OPENCODE_DISABLE_AUTOUPDATE",
                        "OPENCODE_DISABLE_MODELS_FETCH",
                        "OPENCODE_DISABLE_LSP_DOWNLOAD",
                        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
                    ]
                    .map(|name| (name, "1")),
                );
            }
            Self::Pi => {
                let models =
                    models(json!({ "input": 3, "output": 15, "cacheRead": 0, "cacheWrite": 0 }))
                        .map(|(_, model)| model);
                let mock = json!({ "baseUrl": base_url, "api": "openai-completions", "apiKey": "dummy", "models": models });
                env.write(
                    "../home/.pi/agent/models.json",
                    json!({ "providers": { "mock": mock } }).to_string(),
                );
                env.set_variables(&[("PI_OFFLINE", "1"), ("PI_TELEMETRY", "0")]);
            }
        }
    }
}

/// Returns the workspace file `path`, relative to the sibling directory in which the CLI starts.
fn get_workspace_path(path: &str) -> String {
    Path::new("../review").join(path).to_string_lossy().into_owned()
}

impl TestEnv {
    /// Configures `backends` to use one mock server that returns the responses in `script`.
    pub fn connect_mock(
        &mut self,
        backends: &[Backend],
        script: impl IntoIterator<Item = MockResponse>,
    ) -> MockServer {
        let mock = MockServer::start(script);
        for backend in backends {
            backend.configure_endpoint(self, &mock.url);
        }
        let clis: Vec<_> = backends.iter().filter(|backend| !APIS.contains(backend)).collect();
        if !clis.is_empty() {
            let cli_directory =
                std::env::var_os("AGENT_CLIS").expect("run scripts/test-agent-clis");
            for cli in clis {
                self.install_program(Path::new(&cli_directory).join(cli.name()));
            }
            self.install_program("node");
            self.install_program("bash");
            self.set_variables(
                &[
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
                    "DISABLE_TELEMETRY",
                    "DISABLE_AUTOUPDATER",
                ]
                .map(|name| (name, "1")),
            );
            self.set_variables(&[("TZ", "UTC")]);
        }
        mock
    }
}
