//! Checks that stop a coding agent from weakening its own review through the shell, MCP or a hook.

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::{Ledger, Severity};
use review_core::convergence::hook;
use review_engine::config::{self, ConfigSource, FILE_NAME, Settings};
use review_engine::error::usage_error;
use review_engine::git::{Repo, ResolvedRef};
use review_engine::store::file_time;

use super::caller::Caller;
use super::options::RunOptions;

/// A run that is about to start, and the baseline that it is compared with.
pub struct RunRequest<'a> {
    pub options: &'a RunOptions,
    pub repo: &'a Repo,
    /// The commit whose settings a user chose.
    pub trusted_base: Option<&'a ResolvedRef>,
    /// The run's settings, with its options applied.
    pub settings: &'a Settings,
    /// The ledger whose goal and floor the run inherits.
    pub previous_ledger: Option<&'a Ledger>,
    pub is_spec: bool,
}

/// Refuses an agent's run if it is weaker than the review that a user set up.
pub fn authorize_run(caller: Caller, request: &RunRequest<'_>) -> Result<()> {
    let RunRequest { options, repo, trusted_base, settings, previous_ledger, is_spec } = *request;
    for (is_set, flag) in
        [(options.same_model, "`--same-model`"), (options.should_continue, "`--continue`")]
    {
        if is_set {
            caller.require_human(flag)?;
        }
    }
    check_settings(caller, repo, trusted_base, settings)?;
    check_parameters(caller, options, previous_ledger, settings.get_default_floor(is_spec))
}

/// Refuses an agent's run if its `settings` are weaker than the baseline: the settings on
/// `trusted_base`, and the user's own.
fn check_settings(
    caller: Caller,
    repo: &Repo,
    trusted_base: Option<&ResolvedRef>,
    settings: &Settings,
) -> Result<()> {
    match caller {
        Caller::Human => Ok(()),
        Caller::AgentSession(session_start) => require_unedited_settings(repo, session_start),
        Caller::AgentShell(_) => {
            let baseline = match trusted_base {
                Some(base) => {
                    config::load_settings(ConfigSource::Committed(repo, &base.commit), None)?
                        .settings
                }
                None => config::load_user_settings()?,
            };
            let weakened_key = settings
                .find_weakened_key(&baseline)
                .or_else(|| settings.find_weakened_agent_key(&baseline));
            weakened_key.map_or(Ok(()), |key| {
                caller.require_human(&format!("overriding the setting `{key}`"))
            })
        }
    }
}

/// Refuses an agent's run if its `options` weaken `previous_ledger`'s review or `default_floor`.
fn check_parameters(
    caller: Caller,
    options: &RunOptions,
    previous_ledger: Option<&Ledger>,
    default_floor: Severity,
) -> Result<()> {
    let floor = previous_ledger.map_or(default_floor, |ledger| ledger.parameters.floor);
    if let Some(requested) = options.requirements.floor.filter(|requested| *requested > floor) {
        caller.require_human(&format!("raising the floor from `{floor}` to `{requested}`"))?;
    }
    let Some(ledger) = previous_ledger.filter(|_| caller != Caller::Human) else { return Ok(()) };
    let goals = options.requirements.goal.as_ref().zip(ledger.parameters.goal.as_ref());
    if goals.is_some_and(|(requested, recorded)| requested != recorded) {
        return Err(usage_error(
            "this review already has a goal, which only a human can change",
            "Omit `goal`",
        ));
    }
    let is_hook_review = ledger.parameters.implementer.as_ref().is_some_and(hook::is_calling_agent);
    if options.uncommitted && is_hook_review && hook::is_waiting_for_agent(ledger) {
        return Err(usage_error(
            "the stop hook is already reviewing the uncommitted edits",
            "End your turn, with your responses if the hook asked for any",
        ));
    }
    Ok(())
}

fn require_unedited_settings(repo: &Repo, session_start: Timestamp) -> Result<()> {
    let modified = repo.root().join(FILE_NAME).metadata().and_then(|metadata| metadata.modified());
    if modified.is_ok_and(|modified| file_time::to_timestamp(modified) > session_start)
        && !repo.list_edits_to(&[FILE_NAME.into()])?.is_empty()
    {
        return Err(usage_error(
            format!(
                "{FILE_NAME} was edited during the agent's session, and an agent cannot choose its own reviewer"
            ),
            "Undo the edit. If a human made it, they can commit it on the default branch or restart the agent",
        ));
    }
    Ok(())
}
