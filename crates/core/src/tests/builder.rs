//! `LedgerBuilder`, which applies events to a ledger without an engine, git or agents.

use std::collections::HashSet;
use std::ops::Deref;

use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{
    Anchor, Call, CallOutcome, Decision, Digest, FindingId, Ledger, Model, Occurrence, Origin,
    Participant, PendingFix, Response, ReviewParameters, Revision, Role, Run, RunOutcome, Severity,
    Subject, Usage,
};
use serde::de::DeserializeOwned;

use crate::convergence::fixes::{FixEvaluation, Rejection};
use crate::convergence::{self, *};
use crate::findings::assignment::ReviewRequest;
use crate::findings::author_update::{self, AuthorUpdate};
use crate::findings::reviews::{self, ReviewResult, Ruling};
use crate::findings::visits;
use crate::guards;
use crate::intervention::{self, Resolution};
use crate::ledger::interventions::Attribution;

pub const AUTHOR_FILE: &str = "authored";

#[derive(Clone)]
pub struct LedgerBuilder {
    pub ledger: Ledger,
    pub commit_count: usize,
    clock_seconds: i64,
}

impl Deref for LedgerBuilder {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

pub fn make_participant(name: &str) -> Participant {
    Participant::new(name, Model::from_parts(name, Some("one")))
}

pub fn make_revision(number: usize, content: usize, origin: Origin) -> Revision {
    let make_id = |number: usize| format!("{:0<40}", format!("{number}f"));
    Revision {
        commit: make_id(number).parse().unwrap(),
        tree: make_id(content).parse().unwrap(),
        merge_base: Some(make_id(0).parse().unwrap()),
        content: Digest::from_value(&content),
        excluded_files: Vec::new(),
        bytes: 0,
        origin,
        delivered: false,
    }
}

pub fn make_author_origin() -> Origin {
    Origin::Author { head: None, files: split_words(AUTHOR_FILE) }
}

pub fn split_words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// A major occurrence in the author's file, with no quote.
pub fn make_occurrence(title: &str) -> Occurrence {
    let occurrence = Occurrence::new(Severity::Major, title.into(), "".into());
    Occurrence { path: Some(AUTHOR_FILE.into()), ..occurrence }
}

pub trait OccurrenceExt {
    fn at(self, path: &str, line: usize) -> Self;
    fn with_severity(self, severity: Severity) -> Self;
    fn with_anchor(self, change: impl FnOnce(&mut Anchor)) -> Self;
}

impl OccurrenceExt for Occurrence {
    fn at(self, path: &str, line: usize) -> Self {
        let path = path.to_owned();
        let quote = self.quote.or(Some("the quote".into()));
        let anchor = Anchor { path, line, removed: false, from_fix: false, reviewed_before: false };
        Self { path: Some(anchor.path.clone()), anchor: Some(anchor), quote, ..self }
    }

    fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    fn with_anchor(mut self, change: impl FnOnce(&mut Anchor)) -> Self {
        change(self.anchor.as_mut().unwrap());
        self
    }
}

/// Parses `text` such as `F1:fixed F2:not_fixed:F1`, where an optional second id is `same_as`.
fn parse_answers<T: DeserializeOwned>(text: &str) -> Vec<(FindingId, T, Option<FindingId>)> {
    let parse_answer = |answer: &str| {
        let parts = answer.split(':').collect_vec();
        let outcome = serde_json::from_value(parts[1].into()).unwrap();
        (parts[0].parse().unwrap(), outcome, parts.get(2).map(|id| id.parse().unwrap()))
    };
    text.split_whitespace().map(parse_answer).collect()
}

pub fn make_review_result(
    rulings: &str,
    occurrences: impl IntoIterator<Item = Occurrence>,
) -> ReviewResult {
    let make_ruling = |(id, outcome, same_as)| Ruling { id, outcome, reason: "".into(), same_as };
    ReviewResult {
        rulings: parse_answers(rulings).into_iter().map(make_ruling).collect(),
        occurrences: occurrences.into_iter().collect(),
        ..ReviewResult::default()
    }
}

/// The first sample of a fresh review by `agent`.
pub fn make_fresh_request(round: usize, agent: &str) -> ReviewRequest {
    ReviewRequest {
        round,
        reviewer: make_participant(agent),
        role: Role::Review,
        is_fresh: true,
        pending_rulings: Vec::new(),
        doubtful_reports: Vec::new(),
        is_later_wave: false,
        sample: 0,
        files: Vec::new(),
        part: None,
    }
}

/// The step that asks `agent` for a ruling on finding `id`.
pub fn make_ruling_step(round: usize, agent: &str, id: u32) -> Step {
    let finding_ids = vec![FindingId(id)];
    Step::Review(vec![ReviewRequest {
        is_fresh: false,
        pending_rulings: finding_ids,
        ..make_fresh_request(round, agent)
    }])
}

/// The bookkeeping that the engine normally does.
impl LedgerBuilder {
    /// A change with no checks, which `writer` fixes and `critic` reviews and certifies.
    pub fn new() -> Self {
        let parameters = ReviewParameters {
            goal: None,
            scope: ledger_schema::Scope::default(),
            spec: None,
            floor: Severity::Major,
            implementer: Some(make_participant("writer")),
            reviewers: vec![make_participant("critic")],
            certifier: make_participant("critic"),
            fallback: None,
            visuals: Vec::new(),
            is_build: false,
            authors: Vec::new(),
            replacements: Vec::new(),
            same_model: false,
            extra_samples: 0,
            protected: Vec::new(),
            setup: None,
            sandbox: None,
            checks: Vec::new(),
            final_checks: Vec::new(),
        };
        let subject = Subject::Change { branch: None, base: "main".into() };
        let ledger = Ledger::new(
            "change".into(),
            subject,
            parameters,
            make_revision(1, 1, make_author_origin()),
        );
        Self { ledger, commit_count: 1, clock_seconds: 0 }.start_run()
    }

    /// Copies the ledger to `machine`, which has its own range of commit ids and timestamps.
    pub fn clone_for_machine(&self, machine: u8) -> Self {
        let clone = Self {
            ledger: self.ledger.clone(),
            commit_count: 1000 * usize::from(machine),
            clock_seconds: 100_000 * i64::from(machine),
        };
        clone.update(|ledger| ledger.pending_fix = None).start_run()
    }

    pub fn next_attribution(&mut self) -> Attribution {
        self.clock_seconds += 1;
        Attribution { user: "user".into(), at: Timestamp::from_second(self.clock_seconds).unwrap() }
    }

    pub fn record_run_start(&mut self) {
        let started = self.next_attribution().at;
        self.ledger.runs.push(Run {
            only: Vec::new(),
            started,
            outcome: None,
            reason: None,
            undelivered_branch: None,
        });
    }

    pub fn next_revision(&mut self, origin: Origin) -> Revision {
        self.commit_count += 1;
        make_revision(self.commit_count, self.commit_count, origin)
    }

    /// Gives each call a unique duration, which identifies the call even after renumbering.
    pub fn record_call(&mut self, participant: Participant, role: Role, round: usize) -> usize {
        let number = self.calls.len() + 1;
        let run = self.runs.len();
        let milliseconds = self.next_attribution().at.as_second().cast_unsigned();
        self.ledger.calls.push(Call {
            number,
            run,
            round,
            role,
            participant,
            answered_by: None,
            applied_effort: None,
            conversation: Some(number.to_string()),
            warm: false,
            milliseconds,
            usage: Usage::default(),
            outcome: CallOutcome::Answered,
            error: None,
        });
        number
    }

    pub fn record_review(&mut self, request: &ReviewRequest, result: ReviewResult) {
        let call = self.record_call(request.reviewer.clone(), request.role, request.round);
        reviews::record_review(&mut self.ledger, request, call, result);
    }

    pub fn record_pending_fix(&mut self, responses: Vec<Response>) {
        let implementer = make_participant("writer");
        let call = self.record_call(implementer.clone(), Role::Fix, self.rounds.len());
        self.ledger.pending_fix =
            Some(PendingFix { implementer, call, commit: None, responses, guard_override: None });
    }

    pub fn record_check(&mut self, command: &str, passed: bool) {
        let run = self.runs.len();
        let failure = (!passed).then(|| "failed".into());
        checks::record_result(&mut self.ledger, command, run, failure, Vec::new());
    }
}

/// The events.
impl LedgerBuilder {
    pub fn update(mut self, change: impl FnOnce(&mut Ledger)) -> Self {
        change(&mut self.ledger);
        self
    }

    pub fn update_as_user(mut self, action: impl FnOnce(&mut Ledger, &Attribution)) -> Self {
        let attribution = self.next_attribution();
        self.update(|ledger| action(ledger, &attribution))
    }

    pub fn with_parameters(self, change: impl FnOnce(&mut ReviewParameters)) -> Self {
        let mut parameters = self.parameters.clone();
        change(&mut parameters);
        self.update_as_user(|ledger, attribution| {
            intervention::set_parameters(ledger, parameters, attribution);
        })
    }

    pub fn with_check(self, commands: &str) -> Self {
        self.with_parameters(|parameters| parameters.checks = split_words(commands))
    }

    pub fn with_panel(self) -> Self {
        self.with_parameters(|parameters| parameters.reviewers.push(make_participant("second")))
    }

    pub fn start_run(mut self) -> Self {
        self.record_run_start();
        self
    }

    pub fn end_run(self, outcome: RunOutcome) -> Self {
        self.update(|ledger| ledger.runs.last_mut().unwrap().outcome = Some(outcome))
    }

    /// The first pending review request.
    #[track_caller]
    pub fn next_review_request(&self) -> ReviewRequest {
        match next_step(self) {
            Step::Review(mut requests) => requests.remove(0),
            step => panic!("expected Step::Review, got {step:?}"),
        }
    }

    pub fn add_review(mut self, request: &ReviewRequest, result: ReviewResult) -> Self {
        self.record_review(request, result);
        self
    }

    #[track_caller]
    pub fn review(self, rulings: &str, occurrences: impl IntoIterator<Item = Occurrence>) -> Self {
        let request = self.next_review_request();
        self.add_review(&request, make_review_result(rulings, occurrences))
    }

    #[track_caller]
    pub fn raise(self, titles: &str) -> Self {
        self.review("", titles.split_whitespace().map(make_occurrence))
    }

    #[track_caller]
    pub fn rule(self, rulings: &str) -> Self {
        self.review(rulings, [])
    }

    /// Records a certifier's review whose request listed no findings to rule on.
    pub fn add_unrequested_ruling(
        self,
        rulings: &str,
        occurrences: impl IntoIterator<Item = Occurrence>,
    ) -> Self {
        let request = schedule::build_certification_request(&self);
        self.add_review(&request, make_review_result(rulings, occurrences))
    }

    pub fn propose_fix(mut self, responses: &str) -> Self {
        let make_response = |(id, action, _)| Response::new(id, action, "".into());
        self.record_pending_fix(parse_answers(responses).into_iter().map(make_response).collect());
        self
    }

    /// Records the implementer's `responses`, with no edits.
    pub fn respond(self, responses: &str) -> Self {
        self.propose_fix(responses)
            .update(|ledger| fixes::record_fix_attempt(ledger, FixEvaluation::Unchanged))
    }

    /// Edits `files`, and claims to have fixed every finding that awaits a fix.
    pub fn fix_files(mut self, files: &str) -> Self {
        let revision = self.next_revision(Origin::Fix);
        let files = split_words(files);
        let evaluation = FixEvaluation::Accepted {
            revision,
            files,
            proven_by: None,
            removed_assertions: Vec::new(),
        };
        self.claim_fixed().update(|ledger| fixes::record_fix_attempt(ledger, evaluation))
    }

    pub fn fix(self) -> Self {
        self.fix_files(AUTHOR_FILE)
    }

    pub fn reject_fix(self, reason: &str) -> Self {
        self.reject_fix_with(Rejection::from_violation(reason))
    }

    pub fn reject_fix_with(mut self, rejection: Rejection) -> Self {
        let commit = self.next_revision(Origin::Fix).commit;
        let evaluation =
            FixEvaluation::Rejected { commit, files: split_words("unrelated"), rejection };
        self.claim_fixed().update(|ledger| fixes::record_fix_attempt(ledger, evaluation))
    }

    fn claim_fixed(self) -> Self {
        let claims = visits::list_awaiting_fix(&self)
            .map(|finding| format!("{}:fixed", finding.id))
            .join(" ");
        self.propose_fix(&claims)
    }

    #[track_caller]
    pub fn run_check(mut self, passed: bool) -> Self {
        let Step::Check(command) = next_step(&self) else { panic!("expected Step::Check") };
        self.record_check(&command, passed);
        self
    }

    #[track_caller]
    pub fn add_pass(self) -> Self {
        let Step::Pass { call } = next_step(&self) else { panic!("expected Step::Pass") };
        self.update_as_user(|ledger, attribution| {
            convergence::record_pass(ledger, call, attribution.at);
        })
    }

    /// Records that the guard detected a changed test assertion.
    pub fn change_assertion(self) -> Self {
        let assertion =
            guards::RemovedAssertion { path: "test".into(), line: 1, removed: "3".into() };
        self.update(|ledger| {
            fixes::add_assertion_finding(ledger, ledger.rounds.len().max(1), assertion);
        })
    }

    /// The author commits edits to `files`.
    pub fn commit(mut self, files: &str) -> Self {
        let revision = self.next_revision(make_author_origin());
        self.submit_revision(revision, files, HashSet::new())
    }

    /// The author commits a file outside the subject.
    pub fn commit_other_file(mut self) -> Self {
        let content = self.tip().content.clone();
        let revision = Revision { content, ..self.next_revision(make_author_origin()) };
        self.submit_revision(revision, "other", HashSet::new())
    }

    /// The author commits the same content again, dropping the fix commits of the `lost` findings.
    pub fn rewrite_history<const N: usize>(mut self, lost: [u32; N]) -> Self {
        let commit = self.next_revision(make_author_origin()).commit;
        let revision = Revision { commit, origin: make_author_origin(), ..self.tip().clone() };
        self.submit_revision(revision, "", lost.map(FindingId).into())
    }

    pub fn submit_revision(
        self,
        revision: Revision,
        files: &str,
        lost: HashSet<FindingId>,
    ) -> Self {
        let edited = split_words(files).into_iter().collect();
        let update = AuthorUpdate {
            revisions: vec![revision],
            edited_files: edited,
            untouched_findings: HashSet::new(),
            lost_fixes: lost,
        };
        self.update_as_user(|ledger, attribution| {
            author_update::record_update(ledger, update, attribution);
        })
    }

    pub fn try_resolve(mut self, id: u32, resolution: Resolution) -> Result<Self, String> {
        let attribution = self.next_attribution();
        let result = intervention::resolve_finding(
            &mut self.ledger,
            FindingId(id),
            resolution,
            "".into(),
            &attribution,
        );
        result.map(|()| self).map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn decide(self, id: u32, decision: Decision) -> Self {
        self.try_resolve(id, Resolution::Decide(decision)).unwrap()
    }

    #[track_caller]
    pub fn waive(self, id: u32) -> Self {
        self.decide(id, Decision::Waive)
    }
}

/// The assertions.
impl LedgerBuilder {
    /// Asserts every finding's status and visit count, as in `F1 fixed 1, F2 open 2`.
    #[track_caller]
    pub fn assert_findings(self, expected: &str) -> Self {
        let actual = self
            .findings
            .iter()
            .map(|finding| format!("{} {} {}", finding.id, finding.status, finding.visits));
        assert_eq!(actual.format(", ").to_string(), expected);
        self
    }

    #[track_caller]
    pub fn assert_next_step(self, expected: &Step) -> Self {
        assert_eq!(&next_step(&self), expected);
        self
    }
}

/// A ledger with one fixed and verified finding, and no certification yet.
pub fn build_verified_ledger() -> LedgerBuilder {
    LedgerBuilder::new().raise("A").fix().rule("F1:fixed")
}

pub fn build_passed_ledger() -> LedgerBuilder {
    LedgerBuilder::new().raise("").add_pass()
}
