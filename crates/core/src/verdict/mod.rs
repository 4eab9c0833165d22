//! Records passes, and checks them against requirements.

pub mod authors;
pub mod effort;
pub mod independence;
pub mod policy;
pub mod renewal;

use itertools::Itertools;
use jiff::Timestamp;
use ledger_schema::{
    CommitId, Digest, Effort, Finding, FindingEvent, FindingId, Ledger, Model, NoteReason,
    Override, Participant, Pass, ReviewParameters, Scope, Severity, Status, UntrustedText,
    VisualCheck, Waiver,
};

use self::effort::EffortRequirements;
use self::policy::Policy;
use crate::findings::{decisions, inheritance};

/// The commit and merge-base that a pass is valid for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub commit: CommitId,
    pub merge_base: Option<CommitId>,
}

/// The conditions that a pass must meet. An empty field, other than `scope`, imposes no condition.
#[derive(Debug, Default)]
pub struct PassRequirements {
    /// The files that the pass must cover.
    pub scope: Scope,
    pub goal: Option<UntrustedText>,
    pub spec: Option<Digest>,
    pub floor: Option<Severity>,
    pub checks: Vec<String>,
    pub requires_sandbox: bool,
    pub visuals: Vec<VisualCheck>,
    pub reviewers: Vec<Participant>,
    pub certifier: Option<Participant>,
    /// The lowest reasoning effort of the certifier's call.
    pub effort: Option<Effort>,
    pub agent_efforts: Option<EffortRequirements>,
    /// The agent that may have replaced an unavailable reviewer or certifier.
    pub fallback: Option<Participant>,
    pub authors: Vec<Model>,
    pub policy: Policy,
}

impl PassRequirements {
    pub fn from_parameters(parameters: &ReviewParameters) -> Self {
        Self {
            scope: parameters.scope.clone(),
            goal: parameters.goal.clone(),
            spec: parameters.spec.as_ref().map(|spec| spec.digest.clone()),
            floor: Some(parameters.floor),
            checks: parameters.all_checks().cloned().collect(),
            requires_sandbox: parameters.sandbox.is_some() && !parameters.has_unsandboxed_checks(),
            visuals: parameters.visuals.clone(),
            reviewers: parameters.reviewers.clone(),
            certifier: Some(parameters.certifier.clone()),
            effort: parameters.certifier.effort,
            agent_efforts: None,
            fallback: parameters.fallback.clone(),
            authors: parameters.authors.clone(),
            policy: Policy::default(),
        }
    }

    /// A description of each requirement that `pass` does not meet.
    pub fn list_unmet(&self, pass: &Pass) -> Vec<String> {
        let parameters = &pass.parameters;
        let authors = self.authors.iter().filter(|author| !parameters.authors.contains(author));
        let spec = parameters.spec.as_ref().map(|spec| &spec.digest);
        let goal = self.goal.iter().filter(|&goal| Some(goal) != parameters.goal.as_ref());
        let specs = self.spec.iter().filter(|&digest| Some(digest) != spec);
        let floor = self.floor.iter().filter(|&&floor| floor < parameters.floor);
        let checks = self
            .checks
            .iter()
            .filter(|&check| !parameters.all_checks().any(|command| command == check));
        let was_replaced = |requested: &Participant| {
            self.fallback == parameters.fallback
                && parameters
                    .replacements
                    .iter()
                    .filter(|replacement| replacement.substitute.is_none())
                    .any(|replacement| replacement.participant == *requested)
        };
        let reviewers = self.reviewers.iter().filter(|&requested| {
            let is_match = |reviewer: &Participant| {
                (&reviewer.agent, &reviewer.lens) == (&requested.agent, &requested.lens)
                    && has_model_and_effort(reviewer, requested)
            };
            !parameters.reviewers_and_certifier().any(is_match) && !was_replaced(requested)
        });
        let certifier = self.certifier.iter().filter(|requested| {
            !has_model_and_effort(&parameters.certifier, requested) && !was_replaced(requested)
        });
        let effort = self.effort.iter().filter(|&&effort| pass.effort < Some(effort));
        (goal.map(|_| "the requested goal".to_owned()))
            .chain(self.list_unreviewed_scopes(&parameters.scope))
            .chain(specs.map(|_| "the requested spec".to_owned()))
            .chain(floor.map(|floor| format!("the floor `{floor}`")))
            .chain(checks.map(|check| format!("the check `{check}`")))
            .chain(
                (self.requires_sandbox && parameters.has_unsandboxed_checks())
                    .then(|| "sandboxed checks".into()),
            )
            .chain(reviewers.map(|requested| format!("the reviewer {}", requested.agent)))
            .chain(certifier.map(|requested| format!("the certifier {}", requested.agent)))
            .chain(effort.map(|effort| format!("the effort `{effort}`")))
            .chain(self.agent_efforts.iter().flat_map(|efforts| efforts.list_unmet(pass)))
            .chain(authors.map(|author| format!("independence from {author}")))
            .chain(
                self.visuals
                    .iter()
                    .filter(|visual| !parameters.visuals.contains(visual))
                    .map(|visual| format!("the criteria of `{}`", visual.check)),
            )
            .chain(self.policy.list_unmet(pass))
            .collect()
    }

    /// A description of each part of `self.scope` that `reviewed` leaves out.
    fn list_unreviewed_scopes(&self, reviewed: &Scope) -> Vec<String> {
        let Scope { paths, exclude } = &self.scope;
        let is_limited = !reviewed.paths.is_empty();
        let missing_paths =
            paths.iter().filter(|glob| is_limited && !reviewed.paths.contains(glob));
        let excluded_paths = reviewed.exclude.iter().filter(|glob| !exclude.contains(glob));
        (missing_paths.chain(excluded_paths).map(|glob| format!("a review of `{glob}`")))
            .chain((is_limited && paths.is_empty()).then(|| "a review of the whole change".into()))
            .collect()
    }
}

/// Whether `reviewer` has the model of `requested`, and at least its effort.
fn has_model_and_effort(reviewer: &Participant, requested: &Participant) -> bool {
    reviewer.model == requested.model && reviewer.review_effort() >= requested.review_effort()
}

/// The trusted, unrevoked passes for exactly the commit and merge-base of `pin`, newest first.
pub fn list_pinned_passes<'a>(ledger: &'a Ledger, pin: &Pin) -> impl Iterator<Item = &'a Pass> {
    ledger.trusted_passes().rev().filter(|pass| {
        !pass.revoked && pass.commit == pin.commit && pass.merge_base == pin.merge_base
    })
}

/// The pass of the current revision that meets the ledger's parameters, so that no work remains.
pub fn find_current_pass(ledger: &Ledger) -> Option<&Pass> {
    if ledger.unsettled().next().is_some() {
        return None;
    }
    let pin =
        Pin { commit: ledger.tip().commit.clone(), merge_base: ledger.tip().merge_base.clone() };
    let requirements = PassRequirements::from_parameters(&ledger.parameters);
    let waivers = list_waivers(ledger);
    list_pinned_passes(ledger, &pin)
        .find(|pass| requirements.list_unmet(pass).is_empty() && pass.waivers == waivers)
}

/// Records the pass that `Step::Pass` requested.
pub fn append_pass(
    ledger: &mut Ledger,
    call: usize,
    coverage: Vec<(String, usize)>,
    at: Timestamp,
) {
    let collect_ids = |predicate: &dyn Fn(&Finding) -> bool| -> Vec<FindingId> {
        ledger
            .findings
            .iter()
            .filter(|finding| predicate(finding))
            .map(|finding| finding.id)
            .collect()
    };
    let list_noted = |reason| {
        collect_ids(&|finding| match finding.status {
            Status::Noted => {
                finding.occurrences().any(|occurrence| occurrence.noted == Some(reason))
            }
            _ => finding
                .occurrences()
                .next_back()
                .is_some_and(|occurrence| occurrence.noted == Some(reason)),
        })
    };
    let kept_turns = ledger.turns().iter().filter(|turn| turn.is_kept());
    let guard_overrides = kept_turns
        .map(|turn| &turn.guard_override)
        .chain(ledger.committed_fixes().map(|attempt| &attempt.guard_override))
        .flatten()
        .cloned()
        .collect();
    let tip = ledger.tip();
    let pass = Pass {
        commit: tip.commit.clone(),
        reviewed_commit: None,
        merge_base: tip.merge_base.clone(),
        content: tip.content.clone(),
        round: ledger.rounds.len(),
        call,
        at,
        parameters: ledger.parameters.clone(),
        certified_by: ledger
            .call(call)
            .and_then(|call| call.answered_by.clone())
            .unwrap_or_else(|| ledger.parameters.certifier.model.clone()),
        effort: ledger.call(call).and_then(|call| call.applied_effort),
        reviewer_models: independence::list_reviewer_models(ledger),
        independence: independence::evaluate_independence(ledger),
        waivers: list_waivers(ledger),
        decisions: decisions::list_design_decisions(ledger),
        preexisting: list_noted(NoteReason::Preexisting),
        late_minors: list_noted(NoteReason::LateMinor),
        coverage: coverage.into_iter().into_group_map().into_iter().collect(),
        guard_overrides,
        excluded_files: tip.excluded_files.clone(),
        revoked: false,
    };
    ledger.verdicts.push(pass);
}

fn list_waivers(ledger: &Ledger) -> Vec<Waiver> {
    ledger.findings.iter().filter_map(build_waiver).collect()
}

fn build_waiver(finding: &Finding) -> Option<Waiver> {
    let Finding { id, title, severity, status, history, .. } = finding;
    let decision = history.iter().rev().find_map(|entry| match &entry.event {
        FindingEvent::Decided { reason, .. } if entry.status.is_waived_or_deferred() => {
            Some((entry.actor.clone(), reason.clone()))
        }
        _ => None,
    });
    let (user, reason) = decision.unwrap_or_default();
    status.is_waived_or_deferred().then(|| Waiver {
        id: *id,
        title: title.clone(),
        severity: *severity,
        status: *status,
        user,
        reason,
    })
}

/// Whether `other_ledger` has unsettled findings against the content of `pass`, which the pass's
/// `own_ledger` did not inherit and settle.
pub fn disputes_pass(other_ledger: &Ledger, pass: &Pass, own_ledger: Option<&Ledger>) -> bool {
    let is_inherited =
        own_ledger.zip(other_ledger.runs.last()).is_some_and(|(own_ledger, last_run)| {
            own_ledger.name != other_ledger.name
                && own_ledger.runs.iter().any(|run| run.started == last_run.started)
                && other_ledger.interventions.last().is_none_or(|intervention| {
                    own_ledger.interventions.iter().any(|known| known.at == intervention.at)
                })
        });
    other_ledger.tip().content == pass.content
        && other_ledger.unsettled().next().is_some()
        && !is_inherited
}

/// Whether another spec's or audit's `other_ledger` has an unsettled finding in a file that `pass`
/// covers, at the same commit, of which the pass's `own_ledger` has no copy.
pub fn disputes_files(other_ledger: &Ledger, pass: &Pass, own_ledger: &Ledger) -> bool {
    let known_keys = inheritance::collect_report_keys(&own_ledger.findings);
    let is_disputing = |finding: &Finding| {
        finding.severity >= pass.parameters.floor
            && finding.path().is_some_and(|path| pass.coverage.contains_key(path))
            && !inheritance::list_report_keys(finding).any(|key| known_keys.contains(&key))
    };
    other_ledger.subject.base().is_none()
        && other_ledger.tip().commit == pass.commit
        && other_ledger.unsettled().any(is_disputing)
}

/// The latest trusted administrator's override for `commit`.
pub fn find_override<'a>(ledger: &'a Ledger, commit: &CommitId) -> Option<&'a Override> {
    ledger
        .overrides
        .iter()
        .rfind(|entry| entry.commit == *commit && ledger.is_trusted_revision(entry.revision))
}
