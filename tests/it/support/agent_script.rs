//! Builders for the shell commands and JSON reply of one scripted agent call.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct ScriptedReply {
    shell: String,
    pub reply: Value,
}

impl ScriptedReply {
    /// Runs `commands` in the workspace before replying. `$REPO` is the user's checkout.
    pub fn with_commands(mut self, commands: &str) -> Self {
        self.shell = format!("{}{commands}\n", self.shell);
        self
    }

    pub fn with_findings(mut self, findings: impl IntoIterator<Item = Value>) -> Self {
        self.reply["findings"].as_array_mut().unwrap().extend(findings);
        self
    }

    /// Adds a ruling with `outcome` for each of the space-separated `ids`.
    pub fn with_ruling(mut self, outcome: &str, ids: &str) -> Self {
        let rulings = ids.split_whitespace().map(
            |id| json!({ "id": id, "outcome": outcome, "reason": format!("Ruled {outcome}.") }),
        );
        self.reply["rulings"].as_array_mut().unwrap().extend(rulings);
        self
    }

    /// Marks the finding of the last ruling as a duplicate of `id`.
    pub fn same_as(mut self, id: &str) -> Self {
        self.reply["rulings"].as_array_mut().unwrap().last_mut().unwrap()["same_as"] = id.into();
        self
    }

    pub fn with_response(mut self, action: &str, ids: &str) -> Self {
        let responses = ids
            .split_whitespace()
            .map(|id| json!({ "id": id, "action": action, "note": format!("NOTE on {id}.") }));
        self.reply["responses"].as_array_mut().unwrap().extend(responses);
        self
    }

    pub fn shell(&self) -> String {
        match &self.reply {
            Value::Null => self.shell.clone(),
            reply => format!("{}cat <<'REPLY'\n{reply}\nREPLY\n", self.shell),
        }
    }
}

/// Runs `commands`, and appends no JSON reply.
pub fn shell(commands: &str) -> ScriptedReply {
    ScriptedReply { shell: commands.to_owned(), reply: Value::Null }
}

pub fn reply_text(text: &str) -> ScriptedReply {
    shell(&format!("cat <<'REPLY'\n{text}\nREPLY\n"))
}

pub fn reply_no_findings() -> ScriptedReply {
    let reply = json!({ "rulings": [], "findings": [], "summary": "Reviewed.", "complete": true });
    ScriptedReply { shell: String::new(), reply }
}

/// Raises one major finding about `spec.md`.
pub fn reply_with_finding(title: &str) -> ScriptedReply {
    reply_no_findings().with_findings([make_finding(title)])
}

/// Raises one major finding about `price.py`.
pub fn reply_with_code_finding(title: &str) -> ScriptedReply {
    reply_no_findings()
        .with_findings([make_finding(title).with("path", "price.py").with("quote", "sum(items)")])
}

pub fn reply_fixed(ids: &str) -> ScriptedReply {
    reply_no_findings().with_ruling("fixed", ids)
}

pub fn reply_not_fixed(ids: &str) -> ScriptedReply {
    reply_no_findings().with_ruling("not_fixed", ids)
}

/// Responds to `ids` with `action`, and edits no file.
pub fn respond(action: &str, ids: &str) -> ScriptedReply {
    ScriptedReply { shell: String::new(), reply: json!({ "responses": [] }) }
        .with_response(action, ids)
}

/// Appends the line `Fix N.` to each of `files`, and responds `fixed` to `ids`.
pub fn fix_files(files: &str, ids: &str) -> ScriptedReply {
    respond("fixed", ids)
        .with_commands(&format!("for file in {files}; do echo \"Fix $turn.\" >>\"$file\"; done"))
}

pub fn fix_spec(ids: &str) -> ScriptedReply {
    fix_files("spec.md", ids)
}

/// The four calls that take `spec.md` through one finding to a pass.
pub fn script_one_fix() -> [ScriptedReply; 4] {
    [reply_with_finding("Stale reads"), fix_spec("F1"), reply_fixed("F1"), reply_no_findings()]
}

/// The five calls that escalate a finding about `spec.md`.
pub fn script_escalation() -> [ScriptedReply; 5] {
    [
        reply_with_finding("Stale reads"),
        fix_spec("F1"),
        reply_not_fixed("F1"),
        fix_spec("F1"),
        reply_not_fixed("F1"),
    ]
}

pub fn make_finding(title: &str) -> Value {
    json!({
        "title": title, "severity": "major", "path": "spec.md", "line": 1, "quote": "Reads never block.",
        "detail": format!("DETAIL of {title}."), "done_when": "It cannot happen.",
    })
}

pub trait With {
    fn with(self, key: &str, value: impl Into<Value>) -> Self;
}

impl With for Value {
    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self[key] = value.into();
        self
    }
}

/// A shell function that prints a JSON list with one item per finding id in the request.
/// `$1` is the list's key, and `$2` holds the other fields of each item.
pub const LIST_ALL: &str = r#"
list() {
  items=
  for id in $(grep -o '"id":"F[0-9]*"' "$REVIEW_REQUEST"); do items="$items${items:+,}{$id,$2}"; done
  printf '"%s":[%s]' "$1" "$items"
}"#;

/// Rules `fixed` on every finding in the request, and raises `finding` if `condition` succeeds.
pub fn reply_with_finding_if(condition: &str, finding: &Value) -> ScriptedReply {
    shell(&format!(
        r#"{LIST_ALL}
        found=; if {condition}; then found='{finding}'; fi
        printf '{{%s,"findings":[%s],"summary":"","complete":true}}' "$(list rulings '"outcome":"fixed","reason":""')" "$found""#
    ))
}

/// A build turn that runs `commands`.
pub fn reply_build_turn(commands: &str, done: bool) -> ScriptedReply {
    ScriptedReply {
        shell: format!("{commands}\n"),
        reply: json!({ "done": done, "note": format!("NOTE on `{commands}`.") }),
    }
}
