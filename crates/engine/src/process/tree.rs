//! Terminates all processes that a run started.
//!
//! Agents start their tools in separate process groups, and a daemon detaches from its parent. Both
//! still inherit an environment variable that identifies them, even after the run was killed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use ledger_schema::Digest;
use sysinfo::{
    Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind,
};
use tokio::process::Command;

/// How long a process has to clean up before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A prefix of the value of [`Self::ENV_VARIABLE`]. It identifies either all processes started for
/// one ledger, or one such process and its descendants.
#[derive(Clone, Debug)]
pub struct ProcessTag(String);

/// Terminates `root` and its descendants.
pub fn terminate_descendants(root: u32) {
    ProcessTag(uuid::Uuid::new_v4().to_string()).terminate_processes(Some(root));
}

impl ProcessTag {
    pub const ENV_VARIABLE: &str = "REVIEW_RUN";

    pub fn from_path(ledger_path: &Path) -> Self {
        Self(Digest::from_value(&ledger_path.to_string_lossy()).short().into())
    }

    /// Tags `command` with a unique extension of this tag, so that it can be terminated separately.
    pub(super) fn tag_command(&self, command: &mut Command) -> Self {
        let child_tag = format!("{}-{}", self.0, uuid::Uuid::new_v4());
        command.env(Self::ENV_VARIABLE, &child_tag);
        Self(child_tag)
    }

    /// Sends SIGTERM to `root`, every tagged process and their descendants, then kills those that
    /// outlive `GRACE_PERIOD`.
    pub fn terminate_processes(&self, root: Option<u32>) {
        let started = Instant::now();
        let Ok(mut system) = System::new() else { return };
        let mut signaled_pids = HashSet::new();
        let mut known_pids = HashSet::from_iter(root.map(Pid::from_u32));
        while started.elapsed() < GRACE_PERIOD * 2 {
            let live_pids = self.list_live_processes(&mut system, &known_pids);
            known_pids.extend(&live_pids);
            if live_pids.is_empty() {
                return;
            }
            for process in live_pids.iter().filter_map(|pid| system.process(*pid)) {
                if signaled_pids.insert(process.pid()) {
                    process.kill_with(Signal::Term);
                } else if started.elapsed() > GRACE_PERIOD {
                    process.kill();
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// The live processes that are tagged, are in `known_pids`, or descend from such a process.
    fn list_live_processes(&self, system: &mut System, known_pids: &HashSet<Pid>) -> Vec<Pid> {
        let refresh_kind =
            ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::OnlyIfNotSet);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
        let tag_prefix = format!("{}={}", Self::ENV_VARIABLE, self.0);
        let has_tag_prefix =
            |variable: &OsString| variable.as_encoded_bytes().starts_with(tag_prefix.as_bytes());
        let current_pid = Pid::from_u32(std::process::id());
        let is_in_tree = |process| {
            let parent = |child: &&sysinfo::Process| system.process(child.parent()?);
            (std::iter::successors(Some(process), parent).take(system.processes().len()))
                .take_while(|process| process.pid() != current_pid)
                .any(|process| {
                    known_pids.contains(&process.pid())
                        || process.environ().iter().any(has_tag_prefix)
                })
        };
        let live_processes =
            system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie);
        live_processes.filter(|process| is_in_tree(process)).map(sysinfo::Process::pid).collect()
    }
}
