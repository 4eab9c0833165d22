//! Design decisions: the implementer's questions, the user's answers, and the choices that fixes
//! made on the author's behalf.

use ledger_schema::{
    Choices, Decision, DesignDecision, Finding, FindingEvent, Ledger, Status, UntrustedText,
};

/// A user's answer, with the event that it responds to.
pub struct Answer<'a> {
    /// The implementer's question, or the claim that made a design choice.
    pub question: &'a FindingEvent,
    pub text: &'a UntrustedText,
}

/// The question that escalated `finding`, and its options.
pub fn find_open_question(finding: &Finding) -> Option<(&FindingEvent, &Choices)> {
    let entries = finding.history.iter().rev();
    let mut since_escalation = entries.take_while(|entry| entry.status == Status::Escalated);
    since_escalation.find_map(|entry| match &entry.event {
        FindingEvent::NeedsHuman { choices, .. } => Some((&entry.event, choices)),
        _ => None,
    })
}

pub fn is_answerable(finding: &Finding) -> bool {
    finding.history.iter().any(|entry| invites_answer(&entry.event))
}

/// The answers about `finding` that still apply, oldest first. A second answer to one question
/// replaces the first, and a waiver cancels all of them.
pub fn list_answers(finding: &Finding) -> Vec<Answer<'_>> {
    let (mut answers, mut last_question) = (Vec::<Answer<'_>>::new(), None::<&FindingEvent>);
    for event in finding.history.iter().map(|entry| &entry.event) {
        match (event, last_question) {
            (FindingEvent::Decided { decision: Decision::Answer, reason }, Some(question)) => {
                answers.pop_if(|answer| std::ptr::eq(answer.question, question));
                answers.push(Answer { question, text: reason });
            }
            (
                FindingEvent::Decided { decision: Decision::Waive | Decision::Defer, .. }
                | FindingEvent::WaiverUnverified,
                _,
            ) => answers.clear(),
            _ if invites_answer(event) => last_question = Some(event),
            _ => {}
        }
    }
    answers
}

/// The latest design choice of each finding's fix, unless the user has since replaced it.
pub fn list_design_decisions(ledger: &Ledger) -> Vec<DesignDecision> {
    let find_decision = |finding: &Finding| {
        let events = finding.history.iter().rev().map(|entry| &entry.event);
        let mut since_answer = events.take_while(|event| {
            !matches!(event, FindingEvent::Decided { decision: Decision::Answer, .. })
        });
        let decision = since_answer.find_map(|event| match event {
            FindingEvent::Claimed { decision, .. } => decision.clone(),
            _ => None,
        })?;
        Some(DesignDecision { id: finding.id, decision })
    };
    ledger.findings.iter().filter_map(find_decision).collect()
}

fn invites_answer(event: &FindingEvent) -> bool {
    matches!(
        event,
        FindingEvent::NeedsHuman { .. } | FindingEvent::Claimed { decision: Some(_), .. }
    )
}
