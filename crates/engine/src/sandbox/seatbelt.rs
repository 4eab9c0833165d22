//! The sandbox on macOS: a Seatbelt profile for `sandbox-exec`.
#![cfg_attr(
    not(target_os = "macos"),
    expect(dead_code, reason = "only the profile is tested elsewhere")
)]

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use ledger_schema::SandboxMechanism;
use tokio::process::Command;

use super::grants::Grants;

const PROGRAM: &str = "/usr/bin/sandbox-exec";

/// A later rule overrides an earlier one. Other services could start a process outside the sandbox.
const BASE_PROFILE: &str = r#"(version 1)
(allow default)
(deny file-read-data file-write* appleevent-send lsopen job-creation)
(deny network-outbound (remote unix-socket))
(deny mach-lookup (global-name "com.apple.SecurityServer"))
(deny signal)
(allow signal (target same-sandbox))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow file-read-data (literal "/") (subpath "/dev"))
(allow file-write* (subpath "/dev/fd") (literal "/dev/dtracehelper") (regex #"^/dev/ttys[0-9]+$"))
"#;

pub fn detect() -> Result<SandboxMechanism, String> {
    let probe = std::process::Command::new(PROGRAM)
        .args(["-p", "(version 1)(allow default)", "/usr/bin/true"])
        .output();
    match probe {
        Ok(output) if output.status.success() => Ok(SandboxMechanism::Seatbelt),
        Ok(output) => {
            Err(format!("{PROGRAM} failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
        }
        Err(error) => Err(format!("cannot run {PROGRAM}: {error}")),
    }
}

pub fn create_shell_command(grants: &Grants) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["-p", &format_profile(grants), crate::os::SHELL]);
    command
}

/// The command restricts itself.
pub fn run_restricted<T>(_: &Grants, spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    spawn()
}

fn format_profile(grants: &Grants) -> String {
    // `getcwd` lists each directory above the working directory.
    let ancestors = grants.write.iter().flat_map(|path| path.ancestors().skip(1)).unique();
    let rules = [
        ("file-read-data", format_filters("literal", ancestors)),
        ("file-read-data", format_subpaths(&grants.read)),
        ("file-read-data file-write* network-outbound", format_subpaths(&grants.write)),
        ("network-outbound", format_subpaths(&grants.connect)),
    ];
    // A rule without a filter would allow its operations everywhere.
    let rules = rules.iter().filter(|(_, filters)| !filters.is_empty());
    BASE_PROFILE.to_owned()
        + &rules.map(|(operations, filters)| format!("(allow {operations} {filters})")).join("\n")
}

fn format_subpaths(paths: &[PathBuf]) -> String {
    format_filters("subpath", paths.iter().map(PathBuf::as_path))
}

fn format_filters<'a>(kind: &str, paths: impl Iterator<Item = &'a Path>) -> String {
    paths
        .map(|path| format!("({kind} {})", serde_json::Value::from(path.to_string_lossy())))
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profile_quotes_paths_and_has_no_unfiltered_rule() {
        let profile =
            format_profile(&Grants { write: vec!["/a \"b\"".into()], ..Grants::default() });
        let expected = "(allow file-read-data (literal \"/\"))\n\
            (allow file-read-data file-write* network-outbound (subpath \"/a \\\"b\\\"\"))";
        assert_eq!(profile.strip_prefix(BASE_PROFILE), Some(expected));
    }
}
