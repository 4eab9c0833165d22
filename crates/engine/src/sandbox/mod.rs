//! The operating-system sandbox in which checks, `setup` and metrics run. `docs/sandbox.md` says
//! what it stops.

mod denials;
mod grants;
mod home;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
mod settings;
mod toolchains;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::SandboxMechanism;
use tempfile::TempDir;
use tokio::process::Command;

use self::grants::Grants;
use self::home::PrivateHome;
pub use self::settings::SandboxSettings;
pub use self::toolchains::{list_linked_programs, list_tool_directories};
use crate::error::usage_error;
use crate::process::{Process, ProcessTag};

#[cfg(target_os = "linux")]
use self::landlock as platform;
#[cfg(target_os = "macos")]
use self::seatbelt as platform;

/// The paths of one workspace that a sandbox is built around.
pub struct SandboxLayout<'a> {
    /// The user's checkout, which relative paths in the settings start from.
    pub checkout: &'a Path,
    /// Every checkout of the repository.
    pub checkouts: Vec<PathBuf>,
    /// The paths that stay inaccessible even inside a directory that the settings allow.
    pub secrets: Vec<PathBuf>,
    /// The directory that the command gets as HOME.
    pub home: PathBuf,
    /// The content of the `.gitconfig` in it.
    pub git_config: String,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

pub struct Sandbox {
    grants: Grants,
    home: PrivateHome,
    checkout: PathBuf,
    temporary_directory: TempDir,
}

/// The mechanism that this machine has, or an error that names the setting to turn it off.
pub fn detect_mechanism() -> Result<SandboxMechanism> {
    platform::detect().map_err(|reason| {
        usage_error(
            format!("checks cannot be sandboxed here: {reason}"),
            "To run them with all of your own access, set `enabled = false` under [sandbox] in review.toml",
        )
    })
}

impl Sandbox {
    pub fn new(settings: &SandboxSettings, mut layout: SandboxLayout<'_>) -> Result<Self> {
        let temporary_directory = crate::os::create_temporary_directory()?;
        let home = PrivateHome::create(settings, &layout)?;
        layout.writable.extend([temporary_directory.path().to_owned(), layout.home.clone()]);
        let grants = Grants::compute(settings, &layout);
        Ok(Self { grants, home, checkout: layout.checkout.to_owned(), temporary_directory })
    }

    /// A shell, without arguments, that must be started with [`Self::spawn`].
    pub fn create_shell_command(&self) -> Command {
        platform::create_shell_command(&self.grants)
    }

    pub fn spawn(&self, mut command: Command, mark: &ProcessTag) -> io::Result<Process> {
        self.home.set_variables(&mut command, self.temporary_directory.path());
        platform::run_restricted(&self.grants, || Process::spawn(command, "", mark))
    }

    /// For each denied path that `output` mentions, a sentence that says how to allow it.
    pub fn explain_denials(&self, output: &str, work_tree: &Path) -> Vec<String> {
        let context = denials::Context {
            grants: &self.grants,
            home: &self.home,
            checkout: &self.checkout,
            work_tree,
        };
        context.explain(output)
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod platform {
    use super::{Command, Grants, SandboxMechanism, io};

    const REASON: &str = "there is a sandbox only for Linux and macOS";

    pub fn detect() -> Result<SandboxMechanism, String> {
        Err(REASON.into())
    }

    pub fn create_shell_command(_: &Grants) -> Command {
        Command::new(crate::os::SHELL)
    }

    pub fn run_restricted<T>(_: &Grants, _: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        Err(io::Error::other(REASON))
    }
}
