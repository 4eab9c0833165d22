//! The tools, each of which is one `review` command.
//!
//! No argument can name an agent, a check, a floor, a budget or a limit: only a user sets those.

use ledger_schema::FindingId;
use rmcp::model::ToolAnnotations;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

#[derive(Clone, Copy, PartialEq, Eq, Display, EnumIter, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    Status,
    Findings,
    Certify,
    Converge,
    Verify,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    files: Vec<String>,
    id: Option<FindingId>,
    base: Option<String>,
    goal: Option<String>,
    uncommitted: bool,
}

impl Tool {
    pub fn list_definitions() -> Vec<rmcp::model::Tool> {
        Self::iter().map(Self::describe).collect()
    }

    /// The command's arguments. A value can never be taken for a flag.
    pub fn build_args(self, mut arguments: Map<String, Value>) -> anyhow::Result<Vec<String>> {
        let parameters = self.list_parameters();
        // Some clients send every optional argument.
        arguments.retain(|_, value| !value.is_null() && value != "");
        if let Some(name) = arguments.keys().find(|name| !parameters.contains_key(*name)) {
            anyhow::bail!("`{self}` has no argument `{name}`");
        }
        let Arguments { files, id, base, goal, uncommitted } =
            serde_json::from_value(arguments.into())?;
        let mut args = match (self, id) {
            (Self::Findings, Some(id)) => vec!["show".into(), id.to_string()],
            (Self::Findings, None) => vec!["status".into()],
            _ => vec![self.to_string()],
        };
        args.extend(base.map(|base| format!("--base={base}")));
        args.extend(goal.map(|goal| format!("--goal={goal}")));
        args.extend(uncommitted.then(|| "--uncommitted".into()));
        args.push("--json".into());
        args.extend(files.first().map(|_| "--".into()).into_iter().chain(files));
        Ok(args)
    }

    /// What the caller gets of the command's JSON.
    pub fn select_result(self, output: Value) -> Value {
        match output.get("findings") {
            Some(findings) if self == Self::Findings => {
                json!({ "state": output["state"], "reason": output["reason"], "findings": findings })
            }
            _ => output,
        }
    }

    fn describe(self) -> rmcp::model::Tool {
        let description = match self {
            Self::Status => {
                "Where the review stands: its state, its findings, and what to do next."
            }
            Self::Findings => {
                "Every finding, or with `id` one finding's whole argument and its fix's diff."
            }
            Self::Certify => {
                "Have an independent model review the subject. It edits and commits nothing. It can take minutes, and asking again changes no answer."
            }
            Self::Converge => {
                "Have one model fix and another review until the subject passes or needs a person. It commits the fixes to the current branch, and can take an hour."
            }
            Self::Verify => {
                "Whether this exact commit has a live pass: only the state `passed` is a yes. It calls no model."
            }
        };
        let schema = json!({ "type": "object", "properties": self.list_parameters(), "additionalProperties": false });
        let is_read_only = !matches!(self, Self::Certify | Self::Converge);
        rmcp::model::Tool::new(self.to_string(), description, rmcp::model::object(schema))
            .with_annotations(ToolAnnotations::new().read_only(is_read_only).destructive(false))
    }

    fn list_parameters(self) -> Map<String, Value> {
        let describe =
            |kind: &str, description: &str| json!({ "type": kind, "description": description });
        let files = json!({
            "type": "array", "items": { "type": "string" },
            "description": "A spec's files. Without any, the subject is the current branch's change",
        });
        let base = (
            "base",
            describe("string", "What a change is compared with, if not the default branch"),
        );
        let others = match self {
            Self::Status => Vec::new(),
            Self::Findings => vec![("id", describe("string", "A finding, such as F3"))],
            Self::Verify => vec![base],
            Self::Certify | Self::Converge => vec![
                base,
                (
                    "goal",
                    describe("string", "What the subject is meant to achieve, in the user's words"),
                ),
                ("uncommitted", describe("boolean", "Take every uncommitted edit into the change")),
            ],
        };
        [("files", files)]
            .into_iter()
            .chain(others)
            .map(|(name, schema)| (name.into(), schema))
            .collect()
    }
}
