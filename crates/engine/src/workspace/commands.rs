//! Runs a project command in the workspace, after the project's `setup`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::Digest;
use review_core::text;
use tokio::process::Command;

use super::artifacts::ArtifactProducer;
use super::environment::Environment;
use super::links::TemporaryFiles;
use super::{Workspace, edits, python, staleness};
use crate::git::{Repo, patch};
use crate::process::{Process, ProcessEvent, ProcessTag, TailBuffer};
use crate::sandbox::SandboxSettings;
use crate::store::files;
use crate::store::image::ImageFile;
use crate::{os, secrets};

/// What project commands need beyond the commit's files.
pub struct CommandSettings<'a> {
    pub setup: Option<&'a str>,
    /// The files to copy in from the user's checkout.
    pub copy: &'a [String],
    /// The credentials that the user has chosen to give them. They get no other.
    pub pass_env: &'a [String],
    pub sandbox: &'a SandboxSettings,
    /// The signing key and the ledger, which no setting of the sandbox exposes.
    pub protected_paths: &'a [PathBuf],
    pub cache_directory: &'a Path,
    pub process_tag: &'a ProcessTag,
}

#[derive(Clone, Copy)]
pub enum CommandKind<'a> {
    /// A check, which must write `images`.
    Check { images: &'a [String] },
    /// Its edits are committed, so it gets neither the copied files nor any credential.
    Formatter,
}

pub struct CommandResult {
    pub status: ExitStatus,
    /// The end of what it printed, redacted.
    pub output: String,
    /// What went wrong besides its status.
    error: Option<String>,
    is_setup: bool,
    /// If it failed: each way in which the workspace or the sandbox, and not the commit, may be the cause.
    pub environment_faults: Vec<String>,
    /// Each image that was asked for, if it succeeded.
    pub images: Vec<ImageFile>,
}

impl CommandResult {
    pub fn passed(&self) -> bool {
        self.status.success() && self.error.is_none()
    }

    /// Whether the check never ran: `setup` failed, or the program is missing.
    pub fn is_unrunnable(&self) -> bool {
        self.is_setup || matches!(self.status.code(), Some(126 | 127))
    }

    pub fn format_log(&self) -> String {
        let notes = self.error.iter().chain(&self.environment_faults);
        format!("{}({}){}", self.output, self.status, notes.flat_map(|note| ["\n", note]).join(""))
    }
}

impl Workspace {
    /// Runs `command` on the commit that the workspace was just reset to.
    pub async fn run_command(
        &mut self,
        repo: &Repo,
        kind: CommandKind<'_>,
        command: &str,
        settings: &CommandSettings<'_>,
    ) -> Result<CommandResult> {
        if self.environment.is_none() {
            self.environment = Some(Environment::prepare(self, repo, settings)?);
        }
        self.invalidate_python_builds()?;
        if let Some(failed) = self.run_setup(repo, settings).await? {
            return Ok(failed);
        }
        let (images, settings) = match kind {
            CommandKind::Check { images } => (images, settings),
            CommandKind::Formatter => {
                (&[][..], &CommandSettings { copy: &[], pass_env: &[], ..*settings })
            }
        };
        // An image that was committed, or is left from before, shows nothing of this commit.
        for image in
            images.iter().filter(|image| edits::resolve_inside_root(self.path(), image).is_ok())
        {
            fs::remove_file(self.path().join(image)).ok();
        }
        let mut result = self.run_script(repo, command, settings).await?;
        for image in images.iter().filter(|_| result.status.success()) {
            match edits::resolve_inside_root(self.path(), image).and_then(|file| {
                ImageFile::read(&file).map_err(|why| format!("The image {image} {why}."))
            }) {
                Ok(image) => result.images.push(image),
                Err(why) => result.error = Some(why),
            }
        }
        self.adopt_check_artifacts()?;
        Ok(result)
    }

    fn environment(&self) -> &Environment {
        self.environment.as_ref().expect("a check prepares the environment first")
    }

    fn list_index_entries(&self) -> Result<Vec<String>> {
        self.root.git.command("ls-files").args(["-z", "--stage"]).read_records()
    }

    /// An extension module or an installed copy that a check built is from an earlier commit.
    fn invalidate_python_builds(&mut self) -> Result<()> {
        let is_project_build = |path: &str| {
            if staleness::is_dependency(path) {
                python::is_local_copy_record(&self.path().join(path))
            } else {
                python::is_extension_module(path)
            }
        };
        if self.artifacts.list_paths(ArtifactProducer::Check).any(is_project_build) {
            let entries = self.list_index_entries()?;
            let files = Some(Digest::from_value(&entries));
            if self.artifacts.checked_files_digest != files {
                staleness::touch_python_manifests(self.path(), &entries)?;
                self.artifacts.checked_files_digest = files;
            }
        }
        Ok(())
    }

    /// Runs `setup` unless its inputs are unchanged. Returns its result if it failed.
    async fn run_setup(
        &mut self,
        repo: &Repo,
        settings: &CommandSettings<'_>,
    ) -> Result<Option<CommandResult>> {
        let Some(setup) = settings.setup else { return Ok(None) };
        let (entries, python) =
            (self.list_index_entries()?, self.environment().python_digest.clone());
        let digest_inputs = |reads_sources| {
            let inputs = staleness::select_setup_inputs(&entries, setup, reads_sources);
            Some(Digest::from_value(&(setup, inputs, &python, settings.sandbox.is_enabled())))
        };
        if self.artifacts.setup_digest == digest_inputs(self.artifacts.setup_reads_sources) {
            return Ok(None);
        }
        self.artifacts.setup_digest = None;
        self.artifacts.save()?;
        if self.artifacts.setup_reads_sources {
            staleness::touch_python_manifests(self.path(), &entries)?;
        }
        let result = self.run_script(repo, setup, settings).await?;
        if !result.passed() {
            let error = Some(format!("That was the set-up, `{setup}`."));
            return Ok(Some(CommandResult { error, is_setup: true, ..result }));
        }
        let scan = self.restore_tracked_files(repo, &self.root.commit.clone())?;
        self.artifacts.record_files(self.root.path(), &scan, ArtifactProducer::Setup)?;
        let reads_sources = python::has_local_copy(&self.slot.get_state_path("python"))
            || staleness::reads_sources(
                self.path(),
                &entries,
                self.artifacts.list_paths(ArtifactProducer::Setup),
            );
        (self.artifacts.setup_digest, self.artifacts.setup_reads_sources) =
            (digest_inputs(reads_sources), reads_sources);
        self.artifacts.save().map(|()| None)
    }

    async fn run_script(
        &self,
        repo: &Repo,
        script: &str,
        settings: &CommandSettings<'_>,
    ) -> Result<CommandResult> {
        let environment = self.environment();
        let linked = settings.sandbox.list_paths();
        // Copied files often hold secrets, so they are there only while the command runs.
        let mut temporary_files =
            TemporaryFiles::create(self.path(), repo.root(), settings.copy, linked)?;
        if let Some((path, overlay)) =
            environment.project_venv.as_ref().filter(|_| settings.setup.is_none())
        {
            temporary_files.add_link(self.path(), path, overlay)?;
        }
        let script = format!("exec 2>&1\n{}", environment.redirect.map_text(script));
        let mut command = match &environment.sandbox {
            Some(sandbox) => sandbox.create_shell_command(),
            None => Command::new(os::SHELL),
        };
        command.arg("-c").arg(script).current_dir(self.path()).envs(&environment.variables);
        secrets::remove_credentials(&mut command, |name| {
            settings.pass_env.iter().any(|kept| kept == name)
        });
        let process = match &environment.sandbox {
            Some(sandbox) => sandbox.spawn(command, settings.process_tag),
            None => Process::spawn(command, "", settings.process_tag),
        };
        let (mut process, mut output) =
            (process.context("cannot start a shell")?, TailBuffer::default());
        let status = loop {
            match process.next_event(None).await? {
                ProcessEvent::Stdout(bytes) => output.push(&bytes),
                ProcessEvent::IdleTimeout => {}
                ProcessEvent::Exited(status) => break status,
            }
        };
        let output = output.decode_text() + &process.stderr_tail.decode_text();
        let output =
            secrets::redact_output(&output, &list_copied_values(repo.root(), settings.copy));
        let environment_faults =
            if status.success() { Vec::new() } else { self.list_environment_faults(&output) };
        Ok(CommandResult {
            status,
            output,
            error: None,
            is_setup: false,
            environment_faults,
            images: Vec::new(),
        })
    }

    fn list_environment_faults(&self, output: &str) -> Vec<String> {
        let environment = self.environment();
        let denials = environment
            .sandbox
            .iter()
            .flat_map(|sandbox| sandbox.explain_denials(output, self.path()));
        let unresolved = environment.list_unresolved_paths(self.path()).into_iter().map(|path| {
            format!(
                "Your environment loads code from {path} in your checkout, which the commit under review does not have. \
                 Have `setup` create it, or add it to `read` under [sandbox] in review.toml."
            )
        });
        let submodules = self
            .missing_submodules
            .iter()
            .map(|submodule| &submodule.path)
            .filter(|path| output.contains(*path));
        let submodules = submodules.map(|path| {
            format!("The submodule {path} is empty. Run `git submodule update --init --recursive` in your checkout.")
        });
        denials.chain(unresolved).chain(submodules).collect()
    }
}

/// The values in the copied files. A large or binary file is a fixture, and not a settings file.
fn list_copied_values(checkout: &Path, copied: &[String]) -> Vec<String> {
    let contents =
        copied.iter().filter_map(|file| files::read_with_limit(&checkout.join(file), 1).ok());
    let texts = contents.filter(|bytes| !patch::is_binary(bytes));
    texts.flat_map(|bytes| secrets::list_file_values(&text::decode_document(&bytes))).collect()
}
