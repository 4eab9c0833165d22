//! A command line from an agent's settings, resolved against the user's checkout.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::process::Command;

use crate::agent::script_references::{find_invoked_files, list_transitive_scripts};
use crate::error::usage_error;

pub struct CommandLine {
    path: PathBuf,
    args: Vec<OsString>,
    /// The files in the checkout that the command executes.
    pub scripts: Vec<String>,
}

impl CommandLine {
    /// Resolves `words`, the value of `key` for the agent `name`. The program and its first file
    /// argument are resolved against the checkout at `root`, if they exist there.
    pub fn resolve(name: &str, key: &str, words: &[String], root: &Path) -> Result<Self> {
        let (program, args) = words.split_first().ok_or_else(|| {
            usage_error(
                format!("the agent `{name}` has an empty command"),
                format!("Set `{key}` to the program and its arguments"),
            )
        })?;
        let path = which::which_in(program, std::env::var_os("PATH"), root).map_err(|_| {
            usage_error(
                format!("cannot run `{program}`, the command of the agent `{name}`"),
                "Check that the program is installed and executable",
            )
        })?;
        let mut args: Vec<OsString> = args.iter().map(Into::into).collect();
        let mut files = vec![path.clone()];
        if let Some(script) = args.iter_mut().find(|arg| root.join(arg).is_file()) {
            *script = root.join(&script).into();
            files.push(script.clone().into());
        }
        files.extend(find_invoked_files(&words.join(" "), root));
        Ok(Self { scripts: list_transitive_scripts(files, root), path, args })
    }

    pub fn has_placeholder(&self, placeholder: &str) -> bool {
        self.args.iter().any(|arg| arg.to_string_lossy().contains(placeholder))
    }

    /// Creates the command, with each placeholder in `substitutions` replaced by its value.
    pub fn create_command(&self, substitutions: &[(&str, &str)]) -> Command {
        let substitute = |arg: &OsString| {
            substitutions.iter().fold(arg.clone(), |arg, (placeholder, value)| {
                arg.to_str().map(|text| text.replace(placeholder, value).into()).unwrap_or(arg)
            })
        };
        let mut command = Command::new(&self.path);
        command.args(self.args.iter().map(substitute));
        command
    }
}
