//! The platform layer for Linux and macOS.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{self, Pid};
use tokio::process::Child;
pub use tokio::signal::unix::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub const SHELL: &str = "/bin/sh";

/// Registers handlers for the termination signals, and returns each with its signal number. An
/// ignored SIGHUP stays ignored, as under `nohup`.
pub fn register_stop_signals() -> io::Result<Vec<(u8, Signal)>> {
    let hangup = (!is_hangup_ignored()).then(|| (1, SignalKind::hangup()));
    let kinds = hangup.into_iter().chain([
        (2, SignalKind::interrupt()),
        (3, SignalKind::quit()),
        (15, SignalKind::terminate()),
    ]);
    kinds.map(|(number, kind)| Ok((number, signal(kind)?))).collect()
}

#[cfg(target_os = "linux")]
fn is_hangup_ignored() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

/// A child inherits an ignored signal. Reading the disposition directly needs unsafe code.
#[cfg(not(target_os = "linux"))]
fn is_hangup_ignored() -> bool {
    Command::new(SHELL).args(["-c", "kill -HUP $$"]).status().is_ok_and(|status| status.success())
}

/// Starts `command` in a new process group, so that signals to this process's group do not reach
/// it.
pub fn set_new_process_group(command: &mut Command) {
    command.process_group(0);
}

/// Kills the remaining processes in the group that `leader` started.
pub fn kill_process_group(leader: u32) {
    to_pid(leader).map(|group| process::kill_process_group(group, process::Signal::KILL));
}

/// Sends SIGTERM, so that `child` can shut down gracefully.
pub fn request_termination(child: &mut Child) {
    child.id().and_then(to_pid).map(|pid| process::kill_process(pid, process::Signal::TERM));
}

/// Prevents checks, which run as the same user, from reading this process's environment or memory.
pub fn disable_process_inspection() {
    #[cfg(target_os = "linux")]
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable).ok();
}

/// Tests the owner's execute bit, the only permission that git tracks.
pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

/// Grants execute permission wherever `path` has read permission.
pub fn make_executable(path: &Path) -> io::Result<()> {
    let mode = path.metadata()?.permissions().mode();
    fs::set_permissions(path, PermissionsExt::from_mode(mode | ((mode & 0o444) >> 2)))
}

pub(super) fn make_writable(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, PermissionsExt::from_mode(0o700))
}

pub fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a rename in the directory `path` durable across a power failure.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.cast_signed())
}

pub fn get_user_id() -> Option<u32> {
    Some(rustix::process::getuid().as_raw())
}
