//! The report of `review doctor`.

use itertools::Itertools;
use ledger_schema::SandboxRecord;
use review_engine::agent::Billing;
use review_engine::agent::health_check::HealthCheckResult;
use review_engine::agent::selection::AgentSet;
use review_engine::error::get_hint;
use serde_json::{Value, json};

use super::format;
use super::terminal::{BOLD, DIM, ERROR, PLAIN, SUCCESS, TerminalBuffer, WARNING};

pub struct AgentStatus {
    pub name: String,
    /// The version of the agent's executable, or the URL of its API.
    pub version: Option<String>,
    pub billing: Option<Billing>,
    pub health: Health,
}

#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    #[strum(serialize = "answered")]
    Responded(HealthCheckResult),
    NotCalled,
    /// The agent is not set up, so it was not called.
    #[strum(serialize = "absent")]
    NotConfigured(anyhow::Error),
    Failed(anyhow::Error),
}

impl Health {
    pub fn describe_error(&self) -> Option<String> {
        match self {
            Self::NotConfigured(error) | Self::Failed(error) => Some(format_error_with_hint(error)),
            Self::Responded(_) | Self::NotCalled => None,
        }
    }
}

pub struct DoctorReport<'a> {
    pub agents: &'a [AgentStatus],
    pub agent_set: Result<&'a AgentSet, &'a anyhow::Error>,
    pub sandbox: Result<SandboxRecord, anyhow::Error>,
    pub is_ready: bool,
}

impl DoctorReport<'_> {
    pub fn render_text(&self) -> TerminalBuffer {
        let mut buffer = TerminalBuffer::default();
        let name_width =
            self.agents.iter().map(|agent| agent.name.chars().count() + 2).max().unwrap_or(0);
        for agent in self.agents {
            let (style, label, detail) = match &agent.health {
                Health::Responded(HealthCheckResult { model, duration: elapsed, usage }) => {
                    let time =
                        format::format_duration(elapsed.as_millis().try_into().unwrap_or(u64::MAX));
                    let cost = [time]
                        .into_iter()
                        .chain(usage.micro_usd.map(format::format_micro_usd))
                        .join(", ");
                    (SUCCESS, "responds", format!("as {model}, in {cost}"))
                }
                Health::NotCalled => (PLAIN, "not called", "set up".into()),
                Health::NotConfigured(error) => (DIM, "absent", format_error_with_hint(error)),
                Health::Failed(error) => (ERROR, "fails", format_error_with_hint(error)),
            };
            let billing = agent
                .billing
                .filter(|_| agent.health.describe_error().is_none())
                .map_or("", format::format_billing);
            let version = agent.version.as_ref().map_or_default(|version| format!("  ({version})"));
            buffer
                .span(BOLD, format!("{:<name_width$}", agent.name))
                .span(style, format!("{label:<12}"));
            buffer.span(PLAIN, detail + billing).line(DIM, version);
        }
        buffer.newline();
        match self.agent_set {
            Ok(agent_set) => {
                let roles = [
                    ("Implementer", agent_set.implementer.as_slice()),
                    ("Reviewer", &agent_set.reviewers),
                    ("Certifier", std::slice::from_ref(&agent_set.certifier)),
                    ("Fallback", agent_set.fallback.as_slice()),
                ];
                for (label, participants) in roles {
                    for participant in participants {
                        buffer.field(label, format::format_participant(participant));
                    }
                }
                if let Some(note) = &agent_set.fallback_note {
                    buffer.field("Note", note);
                }
            }
            Err(error) => {
                let message = error.to_string();
                buffer.line(PLAIN, format::get_first_line(&message));
                buffer.span(BOLD, "Hint: ").line(PLAIN, get_hint(error).unwrap_or_default());
            }
        }
        buffer.field(
            "Sandbox",
            self.sandbox
                .as_ref()
                .map_or_else(format_error_with_hint, |sandbox| sandbox.mechanism.to_string()),
        );
        let (style, verdict) = match (self.is_ready, self.agent_set) {
            (true, Ok(_)) => (SUCCESS, "Ready"),
            (true, Err(_)) => (WARNING, "The named agents are usable, but `converge` has no pair"),
            (false, _) => (ERROR, "Not ready"),
        };
        buffer.newline().line(style, verdict);
        buffer
    }

    pub fn to_json(&self) -> Value {
        let agents = self.agents.iter().map(|agent| {
            let health_check =
                if let Health::Responded(result) = &agent.health { Some(result) } else { None };
            json!({
                "agent": agent.name,
                "version": agent.version,
                "status": agent.health.to_string(),
                "billing": agent.billing,
                "answered_by": health_check.map(|result| &result.model),
                "usage": health_check.map(|result| result.usage),
                "problem": agent.health.describe_error(),
            })
        });
        let agent_set = self.agent_set.ok();
        json!({
            "ready": self.is_ready,
            "sandbox": self.sandbox.as_ref().ok(),
            "sandbox_problem": self.sandbox.as_ref().err().map(format_error_with_hint),
            "agents": agents.collect::<Value>(),
            "implementer": agent_set.map(|agents| &agents.implementer),
            "reviewers": agent_set.map(|agents| &agents.reviewers),
            "certifier": agent_set.map(|agents| &agents.certifier),
            "fallback": agent_set.map(|agents| &agents.fallback),
            "problem": self.agent_set.err().map(format_error_with_hint),
        })
    }
}

fn format_error_with_hint(error: &anyhow::Error) -> String {
    [format!("{error:#}")].into_iter().chain(get_hint(error).map(str::to_owned)).join(". ")
}
