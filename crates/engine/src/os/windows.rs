//! The platform layer for Windows. Each item mirrors the one in `unix.rs`, where Windows has an
//! equivalent.
#![expect(clippy::unnecessary_wraps, reason = "the signatures match `unix.rs`")]

use std::fs::{self, Metadata};
use std::io;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tokio::process::Child;
pub use tokio::signal::windows::CtrlC as Signal;

/// Git for Windows provides `sh`.
pub const SHELL: &str = "sh";
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub fn register_stop_signals() -> io::Result<Vec<(u8, Signal)>> {
    Ok(vec![(2, tokio::signal::windows::ctrl_c()?)])
}

pub fn set_new_process_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// Windows cannot kill a process group. Its processes are found by their `ProcessTag` instead.
pub fn kill_process_group(_: u32) {}

/// Kills `child`, whose run later resumes as after a crash.
pub fn request_termination(child: &mut Child) {
    child.start_kill().ok();
}

pub fn disable_process_inspection() {}

pub fn is_executable(_: &Metadata) -> bool {
    false
}

pub fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

pub(super) fn make_writable(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Requires Developer Mode or administrator rights.
pub fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    if target.is_dir() { symlink_dir(target, link) } else { symlink_file(target, link) }
}

/// The user's cache directory is already private.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub fn sync_directory(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn get_user_id() -> Option<u32> {
    None
}
