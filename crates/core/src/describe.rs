//! The phrases that prompts and reports share, so that models and users read the same description.

use itertools::Itertools;
use ledger_schema::{
    Decision, Finding, FindingEvent, Ledger, NoteReason, RulingOutcome, Turn, UntrustedText,
};

use crate::ledger::budget;
use crate::text;

/// The location of `finding` as `path:line`, or only the path if the finding is unanchored.
pub fn format_location(finding: &Finding) -> Option<String> {
    match finding.anchor() {
        Some(anchor) if anchor.removed => {
            Some(format!("{}:{} (removed)", anchor.path, anchor.line))
        }
        Some(anchor) => Some(format!("{}:{}", anchor.path, anchor.line)),
        None => finding.path().map(str::to_owned),
    }
}

/// A verb phrase for `event`, to follow the actor's name.
pub fn format_event(event: &FindingEvent) -> String {
    match event {
        FindingEvent::Raised(occurrence) => {
            let suffix = match occurrence.noted {
                None => "",
                Some(NoteReason::BelowFloor) => ", which is below the floor",
                Some(NoteReason::Preexisting) => ", and as not caused by the change",
                Some(NoteReason::LateMinor) => ", on text that was already reviewed",
                Some(NoteReason::Waived) => ", after a user had waived or deferred it",
                Some(NoteReason::Triaged) => ", though it asks for no change",
                Some(NoteReason::Repeated) => ", in the same words as before",
            };
            let matching =
                if occurrence.matched_by_similarity { " (matched by its wording)" } else { "" };
            return format!("raised it as {}{suffix}{matching}", occurrence.severity);
        }
        FindingEvent::Split { into, .. } => {
            return format!("split off one occurrence as the separate finding {into}");
        }
        FindingEvent::WaiverUnverified => "found no trusted signature on the user's ruling",
        FindingEvent::Undone => "reverted its fix",
        FindingEvent::Reversed => "asked to revert its fix",
        FindingEvent::Merged { duplicate, .. } => {
            return format!("marked {duplicate} as a duplicate of it");
        }
        FindingEvent::FloorChanged { floor } => return format!("changed the floor to {floor}"),
        FindingEvent::CheckFailed { .. } => "ran the check, which failed",
        FindingEvent::CheckPassed => "ran the check, which passed",
        FindingEvent::Claimed { .. } => "claimed a fix",
        FindingEvent::ClaimRejected { .. } => {
            "claimed a fix and changed no file, so the claim was rejected"
        }
        FindingEvent::Disputed { .. } => "disputed it",
        FindingEvent::Declined { .. } => "declined to fix it",
        FindingEvent::NeedsHuman { .. } => "asked for a human decision",
        FindingEvent::Edited => "detected that the author edited its lines",
        FindingEvent::EditedElsewhere => "detected that the author edited its file",
        FindingEvent::FixLost => "found that its fix is no longer in the history",
        FindingEvent::Ruled { outcome: RulingOutcome::Fixed, .. } => "ruled it fixed",
        FindingEvent::Ruled { outcome: RulingOutcome::NotFixed, .. } => "ruled it not fixed",
        FindingEvent::Ruled { outcome: RulingOutcome::Withdrawn, .. } => "withdrew it",
        FindingEvent::Decided { decision: Decision::Waive, .. } => "waived it",
        FindingEvent::Decided { decision: Decision::Defer, .. } => "deferred it",
        FindingEvent::Decided { decision: Decision::Uphold, .. } => "upheld it",
        FindingEvent::Decided { decision: Decision::Answer, .. } => "answered",
    }
    .to_owned()
}

/// The texts of `event`, each with its label.
pub fn list_event_texts(event: &FindingEvent) -> Vec<(String, &UntrustedText)> {
    let texts = match event {
        FindingEvent::Raised(occurrence) => vec![
            (String::new(), Some(&occurrence.title)),
            ("Quote: ".into(), occurrence.quote.as_ref()),
            (
                occurrence.basis.map_or("Failure: ".into(), |basis| format!("Failure ({basis}): ")),
                Some(&occurrence.detail),
            ),
            ("Done when: ".into(), occurrence.done_when.as_ref()),
        ],
        FindingEvent::Claimed { note, decision } => {
            vec![(String::new(), Some(note)), ("Decision: ".into(), decision.as_ref())]
        }
        FindingEvent::NeedsHuman { note, choices } => {
            let options = (choices.options.iter().zip(1..))
                .map(|(option, number)| (format!("Option {number}: "), Some(option)));
            let recommendation = ("Recommended: ".into(), choices.recommendation.as_ref());
            [(String::new(), Some(note))]
                .into_iter()
                .chain(options)
                .chain([recommendation])
                .collect()
        }
        FindingEvent::CheckFailed { output: text }
        | FindingEvent::ClaimRejected { note: text }
        | FindingEvent::Disputed { note: text }
        | FindingEvent::Declined { note: text }
        | FindingEvent::Ruled { reason: text, .. }
        | FindingEvent::Split { reason: text, .. }
        | FindingEvent::Merged { reason: text, .. }
        | FindingEvent::Decided { reason: text, .. } => vec![(String::new(), Some(text))],
        FindingEvent::CheckPassed
        | FindingEvent::Edited
        | FindingEvent::EditedElsewhere
        | FindingEvent::FixLost
        | FindingEvent::Undone
        | FindingEvent::WaiverUnverified
        | FindingEvent::Reversed
        | FindingEvent::FloorChanged { .. } => Vec::new(),
    };
    let texts = texts.into_iter().filter_map(|(label, text)| Some((label, text?)));
    texts.filter(|(_, text)| !text.verbatim().is_empty()).collect()
}

/// The texts of `event`, one labelled text per line.
pub fn format_event_texts(event: &FindingEvent) -> String {
    let texts = list_event_texts(event).into_iter();
    texts.map(|(label, text)| label + text.verbatim()).join("\n")
}

/// The edits and outcome of a builder's `turn`. The rejection reason may span several lines.
pub fn format_turn(turn: &Turn) -> String {
    let step = turn.step.map(|step| format!("for step {step}"));
    let edits = turn.commit.as_ref().map(|commit| {
        format!("{} in {}", text::format_count(turn.files.len(), "file"), commit.short())
    });
    let metric_values = (!turn.metric_values.is_empty())
        .then(|| format!("metric {}", turn.metric_values.join(" ")));
    let details = step
        .into_iter()
        .chain([edits.unwrap_or("no edits".into())])
        .chain(metric_values)
        .join(", ");
    let reason =
        turn.rejection_reason.as_ref().map(|reason| format!(", since {}", reason.verbatim()));
    format!("{details}: {}{}", turn.outcome, reason.unwrap_or_default())
}

/// A one-line summary of the file budget.
pub fn format_budget(ledger: &Ledger) -> String {
    format_budget_with_scope(ledger, text::format_short_list(get_budget_scope(ledger)))
}

/// The file budget, with every path and the files that are already counted against it.
pub fn format_full_budget(ledger: &Ledger) -> String {
    let budget = format_budget_with_scope(ledger, get_budget_scope(ledger).join(", "));
    match budget::list_used_files(ledger) {
        used if used.is_empty() => budget,
        used => format!("{budget}\nAlready touched, and counted: {}", used.iter().join(", ")),
    }
}

/// The budget's `allow` globs, or else the author's files.
pub fn get_budget_scope(ledger: &Ledger) -> &[String] {
    if ledger.budget.allow.is_empty() {
        budget::get_author_files(ledger)
    } else {
        &ledger.budget.allow
    }
}

fn format_budget_with_scope(ledger: &Ledger, scope: String) -> String {
    let spare = Some(budget::max_extra_files(ledger))
        .filter(|&spare| spare > 0)
        .map(|spare| format!("any {spare} other files"));
    let file_limit = ledger
        .budget
        .max_files
        .map(|max_files| format!("at most {} in total", text::format_count(max_files, "file")));
    [scope].into_iter().chain(spare).chain(file_limit).join("; ")
}
