//! Checks which agents respond, and whether a run could start.

use anyhow::Result;
use futures_util::future::{FutureExt, join_all};
use itertools::Itertools;
use ledger_schema::Role;
use review_core::pricing::Prices;
use review_core::status::State;
use review_core::verdict::independence;
use review_engine::agent::health_check;
use review_engine::agent::registry::Registry;
use review_engine::agent::selection::AgentSet;
use review_engine::process::runtime;

use super::context::Context;
use super::project::TrustedProject;
use super::run::parameters;
use crate::app::context::CommandOutcome;
use crate::report::health::{AgentStatus, DoctorReport, Health};

/// Checks the agents in `requested_names`, or all if it is empty. Calls no model if `is_offline`.
pub fn check_agents(
    context: &Context,
    requested_names: &[String],
    is_offline: bool,
) -> Result<CommandOutcome> {
    let TrustedProject { root, repo, default_branch, settings } = TrustedProject::open(context)?;
    let checks_all = requested_names.is_empty();
    let changed_paths = repo.as_ref().zip(default_branch).and_then(|(repo, base)| {
        let head = repo.head().ok()??;
        repo.list_changed_paths(Some(&repo.find_merge_base(&base.commit, &head)?), &head).ok()
    });
    let changed_paths = changed_paths.into_iter().flatten().collect_vec();

    let registry = Registry::new(&settings, &root);
    let agents = AgentSet::select_agents(&registry, true, &[]).and_then(require_independent_agents);
    let participants = agents.iter().flat_map(|agents| {
        agents
            .implementer
            .iter()
            .chain(&agents.reviewers)
            .chain([&agents.certifier])
            .chain(&agents.fallback)
    });
    let assigned_names = participants.map(|participant| participant.agent.as_str()).collect_vec();
    // An agent that has a role is called with the model configured for that role.
    let unassigned_names = registry.list_agent_names().filter(|name| {
        !assigned_names.iter().any(|assigned| assigned.split(':').next() == Some(name))
    });
    let names = match requested_names {
        [] => assigned_names.iter().copied().chain(unassigned_names).unique().collect_vec(),
        requested => requested.iter().map(String::as_str).collect(),
    };

    let prices = Prices(settings.prices.clone());
    let idle_timeout = settings.resolve_limits()?.idle_timeout;
    let check_agent = async |name: &str| {
        let resolved = match registry.resolve_agent(name) {
            Ok(resolved) => resolved,
            Err(error) => {
                return AgentStatus {
                    name: name.into(),
                    version: None,
                    billing: None,
                    health: Health::NotConfigured(error),
                };
            }
        };
        let agent = &*resolved.agent;
        let probe_result =
            parameters::require_unchanged_scripts(context, agent.scripts(), &changed_paths)
                .and_then(|()| agent.probe(Role::Review));
        let (billing, health) = match probe_result {
            Err(error) => (None, Health::NotConfigured(error)),
            Ok(billing) if is_offline => (Some(billing), Health::NotCalled),
            Ok(billing) => {
                let call_result = health_check::check_agent(&resolved, &prices, idle_timeout).await;
                (Some(billing), call_result.map_or_else(Health::Failed, Health::Responded))
            }
        };
        AgentStatus { name: name.into(), version: agent.query_version(), billing, health }
    };
    let all_checks = join_all(names.into_iter().map(check_agent));
    let statuses =
        match runtime::block_on(runtime::run_interruptible(None, all_checks.map(anyhow::Ok))) {
            Ok(statuses) => statuses?,
            Err(interruption) => return Ok(interruption.into()),
        };

    let mut required_agents = statuses
        .iter()
        .filter(|agent| !checks_all || assigned_names.contains(&agent.name.as_str()));
    let sandbox = settings.sandbox.to_record();
    let is_ready = required_agents.all(|agent| agent.health.describe_error().is_none())
        && (sandbox.is_ok() || settings.list_commands().is_empty())
        && (agents.is_ok() || !checks_all);
    let report = DoctorReport { agents: &statuses, agent_set: agents.as_ref(), sandbox, is_ready };
    context.console.show_result(&report.render_text(), &report.to_json());
    Ok(if is_ready { CommandOutcome::Done } else { CommandOutcome::State(State::Open) })
}

/// Returns `agents`, unless `converge` would refuse them as not independent.
fn require_independent_agents(agents: AgentSet) -> Result<AgentSet> {
    let reviewers = agents.reviewers.iter().chain([&agents.certifier]);
    if let Some((implementer, reviewer)) =
        independence::find_same_model(agents.implementer.as_ref(), reviewers)
    {
        return Err(review_engine::error::usage_error(
            format!("{} and {} are, or may be, the same model", implementer.agent, reviewer.agent),
            "Name two different models, as AGENT:MODEL",
        ));
    }
    Ok(agents)
}
