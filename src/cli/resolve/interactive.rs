//! `review resolve` without a finding id: shows each escalated finding and prompts for a ruling.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Choices, Decision, Finding, Status, UntrustedText};
use review::app::context::{CommandOutcome, Context};
use review::app::fix_diffs;
use review::app::interventions::LedgerEditor;
use review::app::options::SubjectSelector;
use review::report::finding;
use review::report::terminal::{BOLD, DIM, PLAIN, TerminalBuffer};
use review_core::describe;
use review_core::findings::decisions;
use review_core::intervention::Resolution;
use review_engine::subject::source_excerpt::ExcerptReader;

use crate::cli::options;
use crate::cli::terminal::{self, Print};

/// Each ruling is saved immediately, so quitting early loses none.
pub fn run(context: &Context, selector: &SubjectSelector) -> Result<CommandOutcome> {
    let mut editor = LedgerEditor::open(context, selector, "`review resolve`")?;
    let escalated = editor
        .ledger_file
        .ledger
        .unsettled()
        .filter(|finding| finding.status == Status::Escalated)
        .cloned()
        .collect_vec();
    if escalated.is_empty() {
        TerminalBuffer::default().line(PLAIN, "No finding is escalated.").print_to_stderr();
    }
    for (finding, number) in escalated.iter().zip(1..) {
        TerminalBuffer::default()
            .newline()
            .line(DIM, format!("── {number} of {} ──", escalated.len()))
            .print_to_stderr();
        let repo = &editor.repo_context.repo;
        let mut reader = ExcerptReader::new(repo, &editor.ledger_file.ledger);
        finding::render_finding(finding, &mut reader, &fix_diffs::render_fix_diffs(repo, finding)?)
            .newline()
            .print_to_stderr();
        let Some(ruling) = prompt_for_ruling(finding) else { break };
        if let Some((decision, reason)) = ruling {
            let message =
                editor.resolve_findings([(finding.id, Resolution::Decide(decision))], &reason)?;
            TerminalBuffer::default().line(PLAIN, message).print_to_stderr();
        }
    }
    TerminalBuffer::default().newline().print_to_stderr();
    editor.into_status(context)?.show_collapsed(context).map(|()| CommandOutcome::Done)
}

/// Asks each open question of the implementer. Returns whether the user answered any.
pub fn ask_questions(context: &Context, selector: &SubjectSelector) -> Result<bool> {
    let mut editor = LedgerEditor::open(context, selector, "an answer")?;
    let mut has_answer = false;
    for finding in editor.ledger_file.ledger.unsettled().cloned().collect_vec() {
        let Some((question, choices)) = decisions::find_open_question(&finding) else { continue };
        let mut buffer = TerminalBuffer::default();
        buffer.newline().line(BOLD, format!("{}  {}", finding.id, finding.title.verbatim()));
        buffer.block(&describe::format_event_texts(question), |_| PLAIN).print_to_stderr();
        if let Some(answer) = prompt_for_answer(choices) {
            editor
                .resolve_findings([(finding.id, Resolution::Decide(Decision::Answer))], &answer)?;
            has_answer = true;
        }
    }
    Ok(has_answer)
}

/// An option's number stands for its text. Returns `None` for an empty line.
fn prompt_for_answer(choices: &Choices) -> Option<UntrustedText> {
    let forms =
        if choices.options.is_empty() { "" } else { "an option's number or your own words; " };
    loop {
        let line = terminal::prompt_for_line(&format!("Answer ({forms}Enter skips):"))?;
        let number = line.parse::<usize>().ok().filter(|_| !choices.options.is_empty());
        let Some(number) = number else { return options::parse_text(&line).ok() };
        if let Some(option) = number.checked_sub(1).and_then(|index| choices.options.get(index)) {
            return Some(format!("Option {number}: {}", option.verbatim()).into());
        }
        TerminalBuffer::default()
            .line(PLAIN, format!("There is no option {number}."))
            .print_to_stderr();
    }
}

/// Returns `None` to quit, and `Some(None)` to skip `finding`.
#[expect(clippy::option_option, reason = "`?` quits at the end of the input")]
fn prompt_for_ruling(finding: &Finding) -> Option<Option<(Decision, UntrustedText)>> {
    let is_waivable = finding.check.is_none();
    let choices = if is_waivable {
        "[w]aive, [d]efer, [u]phold, [s]kip, [q]uit:"
    } else {
        "[u]phold, [s]kip, [q]uit:"
    };
    let question = decisions::find_open_question(finding);
    let answer_choice = if question.is_some() { "[a]nswer, " } else { "" };
    let decision = loop {
        match terminal::prompt_for_line(&format!("{}: {answer_choice}{choices}", finding.id))?
            .to_lowercase()
            .as_str()
        {
            "a" | "answer" if let Some((_, choices)) = question => {
                return Some(prompt_for_answer(choices).map(|answer| (Decision::Answer, answer)));
            }
            "w" | "waive" if is_waivable => break Decision::Waive,
            "d" | "defer" if is_waivable => break Decision::Defer,
            "u" | "uphold" => break Decision::Uphold,
            "s" | "skip" => return Some(None),
            "q" | "quit" => return None,
            _ => {}
        }
    };
    loop {
        if let Ok(reason) = options::parse_text(&terminal::prompt_for_line("Reason:")?) {
            return Some(Some((decision, reason)));
        }
    }
}
