//! The demo's repository, and its scripted agents. The script is `fixtures/demo/script.toml`.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use ledger_schema::{FindingId, Role};
use review_engine::config;
use review_engine::error::usage_error;
use review_engine::git::Repo;
use serde::Deserialize;
use serde_json::{Value, json};

pub const SPEC_FILE: &str = "webhooks.md";

#[derive(Deserialize)]
struct Script {
    flaws: Vec<Flaw>,
}

#[derive(Deserialize)]
struct Flaw {
    /// The round in which the finding is raised, and the role that raises it.
    round: usize,
    role: Role,
    title: String,
    /// The rest of the finding, as a reviewer would send it.
    finding: serde_json::Map<String, Value>,
    /// The implementer's response and the reviewer's ruling for each round, starting at `round`.
    exchanges: Vec<Exchange>,
}

#[derive(Deserialize)]
struct Exchange {
    action: String,
    note: String,
    #[serde(default)]
    edits: Vec<(String, String)>,
    outcome: String,
    reason: String,
}

#[derive(Deserialize)]
struct Request {
    round: usize,
    findings: Vec<RequestedFinding>,
}

#[derive(Deserialize)]
struct RequestedFinding {
    id: FindingId,
    title: String,
}

/// Creates the demo's repository, with the flawed spec committed.
pub fn create_repository(directory: Option<PathBuf>) -> Result<Repo> {
    let directory = match directory {
        Some(directory)
            if fs::read_dir(&directory).is_ok_and(|mut entries| entries.next().is_some()) =>
        {
            return Err(usage_error(
                format!("{} is not empty", directory.display()),
                "Name a new directory, or omit the argument",
            ));
        }
        Some(directory) => directory,
        None => tempfile::Builder::new().prefix("review-demo-").tempdir()?.keep(),
    };
    let repo = Repo::create(&directory)?;
    repo.git.command("config").args(["commit.gpgSign", "false"]).run()?;
    let command = json!([env::current_exe()?.to_string_lossy(), "demo-agent"]);
    let settings = include_str!("../../fixtures/demo/review.toml")
        .replace(r#"["review", "demo-agent"]"#, &command.to_string());
    let files = [
        (SPEC_FILE, include_str!("../../fixtures/demo/webhooks.md")),
        (config::FILE_NAME, &settings),
        (".gitignore", "/.cache\n/chart.svg\n"),
    ];
    commit_files(&repo, &files, "Draft the webhook delivery spec")?;
    Ok(repo)
}

pub fn commit_unrelated_file(repo: &Repo) -> Result<()> {
    commit_files(repo, &[("README.md", "Design notes for webhook delivery.\n")], "Add a README")
}

fn commit_files(repo: &Repo, files: &[(&str, &str)], message: &str) -> Result<()> {
    files.iter().try_for_each(|(name, text)| fs::write(repo.root().join(name), text))?;
    let head = repo.head()?;
    let paths: Vec<_> = files.iter().map(|(name, _)| (*name).to_owned()).collect();
    let commit = repo.create_commit(
        &repo.git.write_tree_from_disk(head.as_ref(), &paths)?,
        head.as_ref(),
        message,
    )?;
    repo.move_head_to_snapshot(head.as_ref(), &commit, &paths).map(drop)
}

/// Builds the scripted reply to the call for which this process was started as a `command` agent.
pub fn build_scripted_reply() -> Result<Value> {
    let script: Script = toml::from_str(include_str!("../../fixtures/demo/script.toml"))?;
    let role_name = env::var("REVIEW_ROLE")
        .context("only `review demo` runs this command: cannot read REVIEW_ROLE")?;
    let role: Role = serde_json::from_value(role_name.into())?;
    let request: Request = serde_json::from_slice(&fs::read(env::var("REVIEW_REQUEST")?)?)?;
    // A finding is answered in one round, and ruled on in the next.
    let response_round = request.round - usize::from(role != Role::Fix);
    let mut entries = Vec::new();
    for RequestedFinding { id, title } in &request.findings {
        let flaw = script.flaws.iter().find(|flaw| flaw.title == *title);
        let exchange =
            flaw.and_then(|flaw| flaw.exchanges.get(response_round.checked_sub(flaw.round)?));
        let Exchange { action, note, edits, outcome, reason } = exchange.with_context(|| {
            format!("the demo's script has no exchange for {id} in round {response_round}")
        })?;
        if role == Role::Fix {
            let edited =
                edits.iter().fold(fs::read_to_string(SPEC_FILE)?, |text, (find, replace)| {
                    text.replace(find, replace)
                });
            fs::write(SPEC_FILE, edited)?;
            entries.push(json!({ "id": id, "action": action, "note": note }));
        } else {
            entries.push(json!({ "id": id, "outcome": outcome, "reason": reason }));
        }
    }
    if role == Role::Fix {
        return Ok(json!({ "responses": entries }));
    }
    let raised_flaws =
        script.flaws.into_iter().filter(|flaw| (flaw.round, flaw.role) == (request.round, role));
    let findings = raised_flaws.map(|mut flaw| {
        flaw.finding.extend([
            ("path".to_owned(), SPEC_FILE.into()),
            ("title".to_owned(), flaw.title.into()),
        ]);
        flaw.finding
    });
    Ok(
        json!({ "rulings": entries, "findings": findings.collect::<Vec<_>>(), "summary": "A scripted review.", "complete": true }),
    )
}
