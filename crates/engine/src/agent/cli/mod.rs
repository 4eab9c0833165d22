//! Agents that run as child processes, and their shared helpers.

pub mod acp;
pub mod claude;
pub mod codex;
pub mod command;
mod command_line;
pub mod gemini;
pub mod isolated_directory;
pub mod opencode;
pub mod pi;

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use review_core::text;
use serde_json::Value;
use tokio::process::Command;

use super::json_lines::JsonLinesDecoder;
use super::options::AgentOptions;
use super::{AgentError, AgentRequest, tool_calls};
use crate::error::usage_error;
use crate::process::{Process, ProcessEvent};

/// The name prefixes of `provider`'s credential variables.
fn list_credential_prefixes(provider: &str) -> Vec<String> {
    let prefixes: &[&str] = match provider {
        "" => &[],
        "google" | "google-vertex" => &["GEMINI_", "GOOGLE_"],
        "vercel" | "vercel-ai-gateway" => &["AI_GATEWAY_"],
        "moonshotai" | "moonshotai-cn" => &["MOONSHOT_"],
        "togetherai" => &["TOGETHER_"],
        "amazon-bedrock" => &["AWS_"],
        "github-copilot" => &["COPILOT_", "GITHUB_TOKEN", "GH_TOKEN"],
        "huggingface" => &["HF_"],
        other => {
            return vec![format!("{}_", other.split('-').next().unwrap_or(other).to_uppercase())];
        }
    };
    prefixes.iter().map(|&prefix| prefix.to_owned()).collect()
}

/// A CLI on the `PATH`. It is resolved up front, before a worktree could affect the lookup.
struct Executable {
    name: &'static str,
    install_hint: String,
    path: Option<PathBuf>,
}

impl Executable {
    fn find(name: &'static str, package: &'static str) -> Self {
        Self::find_with_hint(name, format!("Install it with `npm install -g {package}`"))
    }

    fn find_with_hint(name: &'static str, install_hint: String) -> Self {
        Self { name, install_hint, path: which::which(name).ok() }
    }

    fn require_path(&self) -> Result<&PathBuf> {
        let not_installed_error =
            || usage_error(format!("`{}` is not installed", self.name), &self.install_hint);
        self.path.as_ref().ok_or_else(not_installed_error)
    }

    /// Creates a command whose only credentials are those that `options` or `prefixes` name.
    fn create_command(&self, options: &AgentOptions, prefixes: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(self.path.as_deref().unwrap_or(self.name.as_ref()));
        options.restrict_credentials(&mut command, prefixes);
        command
    }
}

/// Runs a CLI's `command` with `args` in `/`, where it loads no project settings.
fn run_query(command: Command, args: &[&str]) -> Result<std::process::Output> {
    let mut command = command.into_std();
    command.args(args).current_dir("/").env("PWD", "/").stdin(Stdio::null());
    command.output().with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn query_version(command: Command) -> Option<String> {
    let output = run_query(command, &["--version"]).ok()?;
    let version_text = text::decode_document(&[output.stdout, output.stderr].concat());
    version_text
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(str::to_owned)
}

/// Consumes a CLI's JSON events.
trait EventHandler {
    /// Returning an error terminates the process immediately.
    fn handle_event(&mut self, event: Value) -> Result<(), AgentError>;

    /// Whether a tool is running, in which case the idle timeout does not apply.
    fn has_running_tool(&self) -> bool;

    /// The reply text received so far.
    fn get_reply(&self) -> String;
}

struct ProcessExit {
    status: ExitStatus,
    stderr: String,
}

impl ProcessExit {
    /// The error for a process whose events report neither a reply nor an error. If `request`
    /// resumes a conversation and `has_started` is false, the conversation is lost.
    fn classify_missing_reply(&self, request: &AgentRequest<'_>, has_started: bool) -> AgentError {
        match AgentError::classify(None, &self.stderr) {
            error if error.is_permanent() || matches!(error, AgentError::PromptTooLarge(_)) => {
                error
            }
            _ if request.resumed_conversation.is_some() && !has_started => {
                AgentError::ConversationLost
            }
            _ => AgentError::from_process_output(
                format_args!("the process exited without a reply ({})", self.status),
                &self.stderr,
            ),
        }
    }
}

/// Spawns `command` with `prompt` as its standard input, in the request's working directory unless
/// `command` has its own.
fn spawn_agent(
    mut command: Command,
    prompt: &str,
    request: &AgentRequest<'_>,
) -> Result<Process, AgentError> {
    if command.as_std().get_current_dir().is_none() {
        command.current_dir(request.working_directory);
    }
    command.env("REVIEW_ROLE", request.role.to_string());
    Ok(Process::spawn(command, prompt, request.process_tag)?)
}

async fn run_with_handler(
    command: Command,
    prompt: &str,
    request: &AgentRequest<'_>,
    handler: &mut impl EventHandler,
) -> Result<ProcessExit, AgentError> {
    let mut process = spawn_agent(command, prompt, request)?;
    let mut handler = scopeguard::guard(handler, |handler| {
        request.partial_reply.replace(handler.get_reply());
    });
    let mut decoder = JsonLinesDecoder::default();
    loop {
        match process
            .next_event((!handler.has_running_tool()).then_some(request.idle_timeout))
            .await?
        {
            ProcessEvent::Stdout(chunk) => {
                for event in decoder.decode_chunk(&chunk)? {
                    request.tool_calls.borrow_mut().extend(tool_calls::list_tool_calls(&event));
                    handler.handle_event(event)?;
                }
                request.partial_reply.replace(handler.get_reply());
            }
            ProcessEvent::IdleTimeout => return Err(AgentError::IdleTimeout(request.idle_timeout)),
            ProcessEvent::Exited(status) => {
                decoder
                    .decode_chunk(b"\n")?
                    .into_iter()
                    .try_for_each(|event| handler.handle_event(event))?;
                return Ok(ProcessExit { status, stderr: process.stderr_tail.decode_text() });
            }
        }
    }
}

/// The increase of the cumulative `total` over `previous_total`.
fn compute_delta(total: Option<u64>, previous_total: Option<u64>) -> Option<u64> {
    total.map(|total| total.checked_sub(previous_total.unwrap_or(0)).unwrap_or(total))
}

/// The cost that a CLI reports, in micro-USD. A CLI reports 0 if the model's price is unknown.
fn parse_reported_cost(usd: &Value) -> Option<u64> {
    usd.as_f64().filter(|&usd| usd > 0.0).map(review_core::pricing::to_micro_usd)
}

/// Reads the JSON settings file at `path`, relative to the user's home directory.
fn read_user_settings(path: &str) -> Value {
    let read =
        || serde_json::from_slice(&std::fs::read(std::env::home_dir()?.join(path)).ok()?).ok();
    read().unwrap_or_default()
}
