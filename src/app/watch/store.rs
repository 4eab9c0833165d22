//! The watcher's state files under the git directory, and the child processes that run its jobs.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use review_core::watch::{Job, JobOutcome, JobResult, WatchState};
use review_engine::error::usage_error;
use review_engine::store::files;

use super::WatchStore;

/// The flag that makes `review watch` run the single job that it reads from stdin.
pub const JOB_FLAG: &str = "job";

pub struct FileWatchStore {
    directory: PathBuf,
    children: RefCell<Vec<Child>>,
}

impl FileWatchStore {
    pub fn from_git_directory(common_git_dir: &Path) -> Self {
        Self {
            directory: common_git_dir.join("review").join("watch"),
            children: RefCell::default(),
        }
    }

    /// Acquires the exclusive right to poll, which lasts until the returned file is closed.
    pub fn acquire_watcher_lock(&self) -> Result<File> {
        files::lock_with_timeout(&self.directory.join("watcher.lock"))?.ok_or_else(|| {
            usage_error(
                "another `review watch` is running in this repository",
                "Use the running watcher, or stop it before starting another",
            )
        })
    }

    /// Serializes approvals, since concurrent ones could each find the action not yet executed.
    pub fn acquire_approval_lock(&self) -> Result<File> {
        files::lock(&self.directory.join("approval.lock"))
    }

    pub fn load_state(&self) -> Result<WatchState> {
        Ok(files::read_json(&self.directory.join("journal.json"))?.unwrap_or_default())
    }

    /// The directory of cached forge responses, for conditional requests.
    pub fn cache_directory(&self) -> PathBuf {
        self.directory.join("replies")
    }

    /// The file with the output of the latest job for pull request `number`.
    pub fn log_path(&self, number: u64) -> PathBuf {
        self.job_file_path(number, "log")
    }

    /// Must be the job's last action.
    pub fn save_job_result(&self, job: &Job, result: &JobResult) -> Result<()> {
        files::write_json(&self.job_file_path(job.summary.number, "report.json"), &(job.id, result))
    }

    fn job_file_path(&self, number: u64, extension: &str) -> PathBuf {
        self.directory.join(format!("{number}.{extension}"))
    }
}

impl WatchStore for FileWatchStore {
    fn update_state<T>(&self, change: impl FnOnce(&mut WatchState) -> T) -> Result<T> {
        let _lock = files::lock(&self.directory.join("journal.lock"))?;
        let previous_state = self.load_state()?;
        let mut state = previous_state.clone();
        let output = change(&mut state);
        if state != previous_state {
            files::write_json(&self.directory.join("journal.json"), &state)?;
        }
        Ok(output)
    }

    /// The child's stdin is a locked file. The child inherits the lock, which is therefore held
    /// exactly as long as the job runs, even if the watcher exits.
    fn start_job(&self, job: &Job) -> Result<()> {
        let number = job.summary.number;
        let mut input =
            files::try_lock(&self.job_file_path(number, "job"))?.with_context(|| {
                format!("a previous job for pull request {number} is still running")
            })?;
        input.set_len(0)?;
        input.write_all(&serde_json::to_vec(job)?)?;
        input.rewind()?;
        let log = File::create(self.log_path(number))?;
        let child = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(format!("--{JOB_FLAG}"))
            .stdin(input)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start the job for pull request {number}"))?;
        let mut children = self.children.borrow_mut();
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        children.push(child);
        Ok(())
    }

    fn take_job_result(&self, job: &Job) -> Option<JobResult> {
        let number = job.summary.number;
        let _lock = files::try_lock(&self.job_file_path(number, "job")).ok()??;
        let saved =
            files::read_json::<(u64, JobResult)>(&self.job_file_path(number, "report.json"));
        let Some((_, result)) = saved.ok().flatten().filter(|(id, _)| *id == job.id) else {
            // The actual cost is unknown, so the whole allowance is charged to the cost limits.
            let outcome = JobOutcome::Failed("the job was killed before it saved a result".into());
            return Some(JobResult { outcome, cost: job.cost_limit });
        };
        if matches!(result.outcome, JobOutcome::Merged { .. }) {
            for extension in ["job", "log"] {
                fs::remove_file(self.job_file_path(number, extension)).ok();
            }
        }
        Some(result)
    }
}
