//! The home directory of a sandboxed command: a private one, with links to the toolchains, caches
//! and configured paths in the user's.
//!
//! Many tools fail on a settings file that exists and cannot be read, and expect to write to HOME.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use itertools::Itertools;
use tokio::process::Command;

use super::settings::resolve_path;
use super::{SandboxLayout, SandboxSettings, toolchains};
use crate::os;

/// Variables that would lead a tool out of the private home directory.
const UNSET_VARIABLES: [&str; 5] = [
    "XDG_CACHE_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
    "GIT_CONFIG_GLOBAL",
    "CARGO_TARGET_DIR",
];

pub struct PrivateHome {
    pub path: PathBuf,
    pub user_home: Option<PathBuf>,
}

impl PrivateHome {
    pub fn create(settings: &SandboxSettings, layout: &SandboxLayout<'_>) -> Result<Self> {
        let home = Self { path: layout.home.clone(), user_home: env::home_dir() };
        fs::create_dir_all(&home.path)?;
        if let Some(user_home) = &home.user_home {
            let configured = settings.list_paths().map(|path| resolve_path(path, layout.checkout));
            let configured = configured.flat_map(|path| {
                // The home directory itself cannot be a link, so each of its entries is one.
                let entries = Some(&path)
                    .filter(|path| *path == user_home)
                    .and_then(|directory| fs::read_dir(directory).ok());
                entries.into_iter().flatten().flatten().map(|entry| entry.path()).chain([path])
            });
            let npm_settings = fs::read_to_string(user_home.join(".npmrc")).unwrap_or_default();
            home.write_file(".npmrc", &remove_credential_lines(&npm_settings))?;
            home.write_file(".gitconfig", &layout.git_config)?;
            for (name, target) in toolchains::list_home_entries() {
                home.create_link(Path::new(name), &target)?;
            }
            for target in configured {
                let name = target.strip_prefix(user_home).ok().filter(|name| is_plain(name));
                name.map(|name| home.create_link(name, &target)).transpose()?;
            }
        }
        Ok(home)
    }

    pub fn set_variables(&self, command: &mut Command, temporary_directory: &Path) {
        let relocating = toolchains::RELOCATING_VARIABLES.map(|(name, _)| name);
        for name in UNSET_VARIABLES.into_iter().chain(relocating) {
            command.env_remove(name);
        }
        command.env("HOME", &self.path);
        command.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temporary_directory)));
        // The JVM reads neither HOME nor TMPDIR.
        let properties =
            [("user.home", self.path.as_path()), ("java.io.tmpdir", temporary_directory)];
        let options = properties.map(|(name, path)| format!("-D{name}=\"{}\"", path.display()));
        command.env(
            "JAVA_TOOL_OPTIONS",
            env::var("JAVA_TOOL_OPTIONS").into_iter().chain(options).join(" "),
        );
    }

    fn write_file(&self, name: &str, content: &str) -> Result<()> {
        let path = self.path.join(name);
        os::remove_path(&path)?;
        Ok(fs::write(path, content)?)
    }

    fn create_link(&self, name: &Path, target: &Path) -> Result<()> {
        let link = self.path.join(name);
        // An earlier command may have made any directory on the way a link to somewhere else.
        let parents = link.ancestors().skip(1).take_while(|parent| *parent != self.path);
        if let Some(linked_parent) = parents.filter(|parent| parent.is_symlink()).last() {
            fs::remove_file(linked_parent)?;
        }
        if fs::read_link(&link).ok().as_deref() != Some(target) {
            os::remove_path(&link)?;
            link.parent().map(fs::create_dir_all).transpose()?;
            os::create_symlink(target, &link)?;
        }
        Ok(())
    }
}

fn is_plain(name: &Path) -> bool {
    let is_normal = |component| matches!(component, std::path::Component::Normal(_));
    name.components().next().is_some() && name.components().all(is_normal)
}

/// Keeps the registry settings of an `.npmrc`, and drops its tokens and passwords.
fn remove_credential_lines(settings: &str) -> String {
    let is_credential = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        ["_auth", "_password", "key"].iter().any(|word| key.contains(word)) || value.contains('@')
    };
    settings.lines().filter(|line| !is_credential(line)).join("\n")
}
