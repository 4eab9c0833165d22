//! The context of every use case: its working directory, its caller and its console.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use jiff::Timestamp;
use review_core::ledger::interventions::Attribution;
use review_core::status::State;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::process::runtime::Interruption;
use review_engine::run::Observer;
use serde_json::Value;

use super::caller::Caller;
use crate::report::terminal::TerminalBuffer;

/// How a use case ended. The binary maps this to an exit code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandOutcome {
    Done,
    State(State),
    Signal(u8),
}

impl From<Interruption> for CommandOutcome {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Signal(number) => Self::Signal(number),
            Interruption::Deadline => Self::State(State::Paused),
        }
    }
}

/// The output interface of a running use case. Only the binary prints.
pub trait Console {
    fn create_observer(&self) -> Box<dyn Observer>;
    /// Shows text that is not part of the result.
    fn show_progress(&self, buffer: &TerminalBuffer);
    /// Shows an error that does not end the command.
    fn show_error(&self, error: &anyhow::Error);
    /// Shows the result as `buffer` or as `json`, whichever the user requested.
    fn show_result(&self, buffer: &TerminalBuffer, json: &Value);
    /// Passes workflow commands to a CI runner.
    fn send_ci_commands(&self, commands: &str);
}

/// The command as the user typed it.
#[derive(Clone, Default)]
pub struct Invocation {
    pub directory: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub ledger: Option<PathBuf>,
    /// The whole command, without the flags that a rerun must not repeat automatically.
    pub command_line: String,
}

#[derive(Clone)]
pub struct Context {
    /// The directory against which relative paths are resolved.
    pub working_directory: PathBuf,
    pub config_path: Option<PathBuf>,
    pub ledger_path: Option<PathBuf>,
    /// The directory for worktrees, if not the user's cache directory.
    pub cache_directory: Option<PathBuf>,
    pub caller: Caller,
    pub invocation: Invocation,
    pub console: Rc<dyn Console>,
}

impl Context {
    pub fn new(invocation: Invocation, console: Rc<dyn Console>) -> Result<Self> {
        let directory = invocation.directory.as_deref().unwrap_or(Path::new("."));
        let directory = dunce::canonicalize(directory)
            .ok()
            .filter(|directory| directory.is_dir())
            .ok_or_else(|| {
                usage_error(
                    format!("there is no directory {}", directory.display()),
                    "Check the path after `-C`",
                )
            })?;
        let resolve = |path: &Option<PathBuf>| path.as_ref().map(|path| directory.join(path));
        Ok(Self {
            config_path: resolve(&invocation.config),
            ledger_path: resolve(&invocation.ledger),
            cache_directory: None,
            caller: Caller::detect(),
            working_directory: directory,
            invocation,
            console,
        })
    }

    #[must_use]
    pub fn for_agent(&self, session_start: Timestamp) -> Self {
        Self { caller: Caller::AgentSession(session_start), ..self.clone() }
    }

    /// The arguments that give another `review` process the same directory, settings and ledger.
    pub fn to_arguments(&self) -> Vec<OsString> {
        let paths = [
            ("-C", Some(&self.working_directory)),
            ("--config", self.config_path.as_ref()),
            ("--ledger", self.ledger_path.as_ref()),
        ];
        paths
            .into_iter()
            .filter_map(|(flag, path)| Some([flag.into(), path?.into()]))
            .flatten()
            .collect()
    }
}

pub fn create_attribution(repo: &Repo) -> Attribution {
    Attribution { user: repo.get_user_name(), at: Timestamp::now() }
}
