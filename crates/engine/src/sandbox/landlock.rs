//! The sandbox on Linux. Landlock needs neither privileges nor user namespaces.

use std::io;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use ledger_schema::SandboxMechanism;
use tokio::process::Command;

use super::grants::Grants;

/// Version 1 forbids every rename between directories, which compilers and package managers need.
const MIN_ABI: ABI = ABI::V2;
/// The newest version whose restrictions are used where the kernel has them.
const MAX_ABI: ABI = ABI::V9;

pub fn detect() -> Result<SandboxMechanism, String> {
    let unavailable = "the kernel does not offer Landlock version 2, which needs Linux 5.19";
    let ruleset = create_ruleset().map_err(|_| unavailable)?;
    // A seccomp filter or an outer sandbox may refuse only this last step.
    let probe = std::thread::spawn(|| ruleset.restrict_self().map(drop));
    let restricted = probe.join().expect("restricting does not panic");
    restricted.map(|()| SandboxMechanism::Landlock).map_err(|error| error.to_string())
}

pub fn create_shell_command(_: &Grants) -> Command {
    Command::new(crate::os::SHELL)
}

/// Runs `spawn` on a thread that is restricted to `grants`, as every process that it starts is.
pub fn run_restricted<T: Send>(
    grants: &Grants,
    spawn: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let restrict_and_spawn = || {
        restrict_thread(grants).map_err(io::Error::other)?;
        let _runtime = runtime.enter();
        spawn()
    };
    std::thread::scope(|scope| {
        scope.spawn(restrict_and_spawn).join().expect("spawning does not panic")
    })
}

fn restrict_thread(grants: &Grants) -> Result<(), RulesetError> {
    create_ruleset()?
        .add_rules(path_beneath_rules(&grants.read, AccessFs::from_read(MAX_ABI)))?
        .add_rules(path_beneath_rules(&grants.write, AccessFs::from_all(MAX_ABI)))?
        .add_rules(path_beneath_rules(&grants.connect, AccessFs::ResolveUnix))?
        .restrict_self()
        .map(drop)
}

fn create_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(MIN_ABI))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(MAX_ABI))?
        .scope(Scope::from_all(MAX_ABI))?
        .create()
}
