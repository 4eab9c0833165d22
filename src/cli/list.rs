//! `review list`.

use anyhow::Result;
use itertools::Itertools;
use review::app::context::{CommandOutcome, Context};
use review::app::evaluation::evaluate_on_own_branch;
use review::app::ledgers;
use review::report::terminal::{PLAIN, TerminalBuffer};
use review::report::{format, summary};
use review_core::status::State;
use review_engine::store::catalog::LedgerFile;
use review_engine::subject::RepoContext;
use serde_json::{Value, json};

use super::terminal::{self, Print, Terminal, print_error};

/// A ledger that fails to load is reported, and the others are still listed.
pub fn run(context: &Context, terminal: Terminal) -> Result<CommandOutcome> {
    let Some(repo_context) = RepoContext::discover(&context.working_directory, &[])? else {
        print_ledgers(terminal, &[]);
        return Ok(CommandOutcome::Done);
    };
    let paths = ledgers::list_ledger_paths(context, &repo_context.repo)?;
    let (ledgers, load_errors): (Vec<_>, Vec<_>) =
        paths.into_iter().map(LedgerFile::load).flatten_ok().partition_result();
    let rows: Vec<_> = ledgers
        .into_iter()
        .map(|ledger_file| {
            let evaluation = evaluate_on_own_branch(context, &repo_context, &ledger_file.ledger)?;
            anyhow::Ok((evaluation.get_status(&ledger_file.ledger).state(), ledger_file))
        })
        .try_collect()?;
    if terminal.is_json || !rows.is_empty() || load_errors.is_empty() {
        print_ledgers(terminal, &rows);
    }
    load_errors.iter().for_each(print_error);
    Ok(if load_errors.is_empty() {
        CommandOutcome::Done
    } else {
        CommandOutcome::State(State::Error)
    })
}

fn print_ledgers(terminal: Terminal, rows: &[(State, LedgerFile)]) {
    if terminal.is_json {
        let objects = rows.iter().map(|(state, LedgerFile { path, ledger })| {
            let (path, unsettled) = (path.to_string_lossy(), ledger.unsettled().count());
            json!({ "state": state, "ledger": path, "subject": ledger.subject, "curve": ledger.curve(), "unsettled": unsettled })
        });
        terminal::print_json(&objects.collect::<Value>());
    } else if rows.is_empty() {
        TerminalBuffer::default()
            .line(PLAIN, "There are no ledgers here. `review converge` starts one.")
            .print_to_stdout();
    } else {
        let cells = rows.iter().map(|(state, LedgerFile { path, ledger })| {
            let round_count = ledger.rounds.len().to_string();
            let unsettled_count = ledger.unsettled().count().to_string();
            [
                format::format_subject(&ledger.subject),
                state.to_string(),
                round_count,
                unsettled_count,
                summary::format_path(path),
            ]
            .map(|text| (text, None))
        });
        TerminalBuffer::default()
            .table(["Subject", "State", "Rounds", "Unsettled", "Ledger"], cells)
            .print_to_stdout();
    }
}
