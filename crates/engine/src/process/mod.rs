//! Spawns the processes of agents and checks, handles their I/O and terminates them.

pub mod runtime;
mod tree;

use std::collections::VecDeque;
use std::io::{self, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

pub use self::tree::ProcessTag;
use crate::os;

/// The capacity of a [`TailBuffer`].
const MAX_TAIL_BYTES: usize = 256 * 1024;
/// How long pipes may stay open after the process and its descendants were terminated.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Variables that git sets for a hook, and that would redirect a command to the wrong repository.
pub const GIT_LOCATION_VARIABLES: [&str; 6] = [
    "GIT_OBJECT_DIRECTORY",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
];
/// Variables that name the files through which a process could affect later steps of a GitHub job.
const RUNNER_FILE_VARIABLES: [&str; 5] =
    ["GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

/// A running process. Dropping this value terminates the process and its descendants.
pub struct Process {
    child: Child,
    /// The process group's id, until the group has been killed.
    group_id: Option<u32>,
    tag: ProcessTag,
    status: Option<ExitStatus>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    pub stderr_tail: TailBuffer,
}

pub enum ProcessEvent {
    Stdout(Vec<u8>),
    /// Neither stdout nor stderr had output within the idle timeout.
    IdleTimeout,
    Exited(ExitStatus),
}

impl Process {
    pub fn spawn(command: Command, input: &str, process_tag: &ProcessTag) -> io::Result<Self> {
        let stdin =
            if input.is_empty() { Stdio::null() } else { create_stdin_file(input.as_bytes())? };
        Self::spawn_with_stdin(command, stdin, process_tag)
    }

    /// Also returns a pipe to the process's standard input.
    pub fn spawn_interactive(
        command: Command,
        process_tag: &ProcessTag,
    ) -> io::Result<(Self, ChildStdin)> {
        let mut process = Self::spawn_with_stdin(command, Stdio::piped(), process_tag)?;
        let stdin = process.child.stdin.take().expect("standard input is piped");
        Ok((process, stdin))
    }

    fn spawn_with_stdin(
        mut command: Command,
        stdin: Stdio,
        process_tag: &ProcessTag,
    ) -> io::Result<Self> {
        for variable in GIT_LOCATION_VARIABLES.into_iter().chain(RUNNER_FILE_VARIABLES) {
            command.env_remove(variable);
        }
        if let Some(directory) = command.as_std().get_current_dir().map(ToOwned::to_owned) {
            command.env("PWD", directory);
        }
        let process_tag = process_tag.tag_command(&mut command);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        os::set_new_process_group(command.as_std_mut());
        let mut child = command.spawn()?;
        Ok(Self {
            group_id: child.id(),
            tag: process_tag,
            status: None,
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            stderr_tail: TailBuffer::default(),
            child,
        })
    }

    /// Waits for more standard output or for the process to exit. Without `idle_timeout`, it waits
    /// indefinitely.
    pub async fn next_event(&mut self, idle_timeout: Option<Duration>) -> io::Result<ProcessEvent> {
        loop {
            if let (Some(status), None, None) = (self.status, &self.stdout, &self.stderr) {
                return Ok(ProcessEvent::Exited(status));
            }
            let timeout =
                self.status.map(|_| PIPE_DRAIN_TIMEOUT).or(idle_timeout).unwrap_or(Duration::MAX);
            tokio::select! {
                biased;
                bytes = read_pipe(&mut self.stdout) => match bytes? {
                    bytes if bytes.is_empty() => {}
                    bytes => return Ok(ProcessEvent::Stdout(bytes)),
                },
                bytes = read_pipe(&mut self.stderr) => self.stderr_tail.push(&bytes?),
                status = self.child.wait(), if self.status.is_none() => {
                    self.status = Some(status?);
                    self.terminate_tree();
                }
                () = runtime::sleep_with_resume_grace(timeout, timeout) => {
                    return Ok(self.status.map_or(ProcessEvent::IdleTimeout, ProcessEvent::Exited));
                }
            }
        }
    }

    fn terminate_tree(&mut self) {
        self.tag.terminate_processes(self.child.id());
        if let Some(group) = self.group_id.take() {
            os::kill_process_group(group);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.terminate_tree();
        }
    }
}

/// Reads the available bytes, and closes `pipe` at end of file. On a closed pipe, it never
/// completes.
async fn read_pipe(pipe: &mut Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let Some(reader) = pipe else { return std::future::pending().await };
    let mut bytes = Vec::with_capacity(64 * 1024);
    if reader.read_buf(&mut bytes).await? == 0 {
        *pipe = None;
    }
    Ok(bytes)
}

/// The last `MAX_TAIL_BYTES` of a stream.
#[derive(Default)]
pub struct TailBuffer(VecDeque<u8>);

impl TailBuffer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(MAX_TAIL_BYTES));
    }

    pub fn decode_text(&mut self) -> String {
        String::from_utf8_lossy(self.0.make_contiguous()).into_owned()
    }
}

/// Writes `bytes` to a temporary file for use as standard input. Unlike a pipe, a file cannot
/// deadlock against the output pipes at any input size.
pub fn create_stdin_file(bytes: &[u8]) -> io::Result<Stdio> {
    let stdin = tempfile::tempfile().and_then(|mut file| {
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file.into())
    });
    stdin.map_err(crate::os::describe_temporary_file_error)
}
