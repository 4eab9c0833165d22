//! Independence rules, which prevent a model from reviewing its own work.

use itertools::{Itertools, iproduct};
use ledger_schema::{AgentReplacement, Independence, Ledger, Model, Participant, UntrustedText};

/// A reviewer or certifier that is, or may be, the same model as an author or implementer.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict<'a> {
    pub reviewer: &'a Participant,
    /// `None` if the conflict is with the subject's author.
    pub implementer: Option<&'a Participant>,
    /// The shared model. `None` if it is unknown because one side uses its agent's default.
    pub model: Option<&'a Model>,
}

/// The conflict that forbids a run with the ledger's parameters.
pub fn find_conflict(ledger: &Ledger) -> Option<Conflict<'_>> {
    let (_, conflict) =
        list_model_pairs(ledger).find(|(relation, _)| *relation == Independence::SameModel)?;
    (!ledger.parameters.same_model).then_some(conflict)
}

/// The closest relation between any reviewer or certifier and any author or implementer.
pub fn evaluate_independence(ledger: &Ledger) -> Independence {
    list_model_pairs(ledger)
        .map(|(relation, _)| relation)
        .min()
        .unwrap_or(Independence::NoImplementer)
}

/// Records the subject's `authors`, and revokes each pass of the current content that is less
/// independent of them than it claims. Returns whether any pass was revoked.
pub fn record_authors(ledger: &mut Ledger, authors: &[Model]) -> bool {
    authors.clone_into(&mut ledger.parameters.authors);
    let content = ledger.tip().content.clone();
    let mut has_revoked = false;
    for pass in ledger.verdicts.iter_mut().filter(|pass| pass.content == content && !pass.revoked) {
        let reviewer_models = pass
            .reviewer_models
            .iter()
            .chain(pass.parameters.reviewers_and_certifier().map(|reviewer| &reviewer.model));
        let new_authors = authors.iter().filter(|author| !pass.parameters.authors.contains(author));
        let closest = iproduct!(reviewer_models, new_authors)
            .map(|(reviewer, author)| compare_with_author(reviewer, author))
            .min();
        let claimed = pass.independence.min(Independence::DifferentVendors);
        pass.revoked = closest.is_some_and(|actual| actual < claimed);
        has_revoked |= pass.revoked;
    }
    has_revoked
}

/// The relation of `reviewer` to `author`. A trailer often names only a vendor, which must not
/// exclude all of that vendor's models.
fn compare_with_author(reviewer: &Model, author: &Model) -> Independence {
    let is_model_unknown = reviewer.is_default() || author.is_default();
    compare_models(reviewer, author).max(if is_model_unknown {
        Independence::SameVendor
    } else {
        Independence::SameModel
    })
}

/// The distinct models that last answered for the reviewers and the certifier.
pub fn list_reviewer_models(ledger: &Ledger) -> Vec<Model> {
    let model = |reviewer| find_last_reported_model(ledger, reviewer).unwrap_or(&reviewer.model);
    ledger
        .parameters
        .reviewers_and_certifier()
        .map(model)
        .unique_by(|model| (model.vendor(), normalize_model_name(model)))
        .cloned()
        .collect()
}

pub fn compare_models(a: &Model, b: &Model) -> Independence {
    if a.vendor() != b.vendor() {
        Independence::DifferentVendors
    } else if normalize_model_name(a) == normalize_model_name(b) || a.is_default() || b.is_default()
    {
        Independence::SameModel
    } else {
        Independence::SameVendor
    }
}

/// The provider-independent parts of the name of `model`, without date, variant or punctuation.
fn normalize_model_name(model: &Model) -> Vec<&str> {
    let name = model
        .name()
        .trim_end_matches(":free")
        .trim_end_matches("-v1:0")
        .trim_end_matches("-v2:0")
        .trim_end_matches("-latest")
        .trim_end_matches("[1m]");
    let is_date = |part: &&str| {
        matches!(part.len(), 4 | 8) && part.starts_with("20") && part.parse::<u32>().is_ok()
    };
    name.split(['-', '.', '@']).take_while(|part| !is_date(part)).collect()
}

/// Replaces `unavailable` with the fallback agent in all of its roles, unless a model would then
/// review its own fixes or a reviewer would be duplicated. Returns whether it was replaced.
pub fn apply_fallback(
    ledger: &mut Ledger,
    unavailable: &Participant,
    reason: &UntrustedText,
) -> bool {
    let fallback = ledger.parameters.fallback.clone();
    fallback.is_some_and(|fallback| {
        let replacement = Replacement { agent: &fallback, is_automatic: false, reason };
        replace_agent(ledger, unavailable, &replacement, Independence::SameModel)
    })
}

/// Replaces `unusable` with the first of `candidates` that keeps the vendors different, or else the
/// models. An agent that was itself replaced is skipped. Returns the substitute.
pub fn apply_substitute<'a>(
    ledger: &mut Ledger,
    unusable: &Participant,
    candidates: &[&'a Participant],
    reason: &UntrustedText,
) -> Option<&'a Participant> {
    let attempts =
        iproduct!([Independence::DifferentVendors, Independence::SameVendor], candidates);
    attempts.into_iter().find_map(|(min_independence, &agent)| {
        let mut replaced = ledger.parameters.replacements.iter();
        let replacement = Replacement { agent, is_automatic: true, reason };
        (replaced.all(|earlier| earlier.participant.base_name() != agent.agent)
            && replace_agent(ledger, unusable, &replacement, min_independence))
        .then_some(agent)
    })
}

struct Replacement<'a> {
    agent: &'a Participant,
    is_automatic: bool,
    reason: &'a UntrustedText,
}

/// Replaces `unavailable` in all of its roles, unless the result would be invalid or less
/// independent than `min_independence`. Returns whether it was replaced.
fn replace_agent(
    ledger: &mut Ledger,
    unavailable: &Participant,
    replacement: &Replacement<'_>,
    min_independence: Independence,
) -> bool {
    let (name, &Replacement { agent, is_automatic, reason }) =
        (unavailable.base_name(), replacement);
    if agent.agent == name {
        return false;
    }
    let previous_parameters = ledger.parameters.clone();
    let parameters = &mut ledger.parameters;
    let participants = parameters
        .reviewers
        .iter_mut()
        .chain(&mut parameters.implementer)
        .chain([&mut parameters.certifier]);
    for participant in participants.filter(|participant| participant.base_name() == name) {
        if parameters.replacements.iter().all(|replacement| replacement.participant != *participant)
        {
            parameters.replacements.push(AgentReplacement {
                participant: participant.clone(),
                substitute: is_automatic.then(|| agent.agent.clone()),
                reason: reason.clone(),
            });
        }
        let lens_suffix = &participant.agent[name.len()..];
        participant.agent = format!("{}{lens_suffix}", agent.agent);
        participant.model = agent.model.clone();
        participant.effort = agent.effort;
    }
    // An agent that is listed as two reviewers would have its review counted twice.
    let is_allowed = parameters.reviewers.iter().map(|reviewer| &reviewer.agent).all_unique()
        && find_conflict(ledger).is_none()
        && evaluate_independence(ledger) >= min_independence;
    if !is_allowed {
        ledger.parameters = previous_parameters;
    }
    is_allowed
}

type ParticipantModel<'a> = (&'a Participant, &'a Model);

/// Pairs each model of a reviewer or the certifier with each model that wrote the subject,
/// implements or has made a fix.
fn list_model_pairs(ledger: &Ledger) -> impl Iterator<Item = (Independence, Conflict<'_>)> {
    let current_models =
        |agent| list_participant_models(agent, find_last_reported_model(ledger, agent));
    let implementers = ledger
        .parameters
        .implementer
        .iter()
        .flat_map(current_models)
        .chain(list_fix_participants(ledger));
    let authors = ledger.parameters.authors.iter().map(|model| (None, model));
    let writers =
        implementers.map(|(agent, model)| (Some(agent), model)).chain(authors).collect_vec();
    iproduct!(ledger.parameters.reviewers_and_certifier().flat_map(current_models), writers).map(
        |((reviewer, reviewer_model), (implementer, writer_model))| {
            let relation = if implementer.is_some() {
                compare_models(reviewer_model, writer_model)
            } else {
                compare_with_author(reviewer_model, writer_model)
            };
            let model = (normalize_model_name(reviewer_model)
                == normalize_model_name(writer_model))
            .then_some(reviewer_model);
            (relation, Conflict { reviewer, implementer, model })
        },
    )
}

fn find_last_reported_model<'a>(ledger: &'a Ledger, agent: &Participant) -> Option<&'a Model> {
    ledger
        .calls
        .iter()
        .rev()
        .filter(|call| call.participant == *agent)
        .find_map(|call| call.answered_by.as_ref())
}

/// The models that have made a fix in this ledger.
pub fn list_fix_models(ledger: &Ledger) -> Vec<&Model> {
    list_fix_participants(ledger).map(|(_, model)| model).collect()
}

fn list_fix_participants(ledger: &Ledger) -> impl Iterator<Item = ParticipantModel<'_>> {
    let turns = ledger
        .turns()
        .iter()
        .filter(|turn| turn.is_kept())
        .map(|turn| (&turn.implementer, turn.call));
    let edits =
        ledger.committed_fixes().map(|attempt| (&attempt.implementer, attempt.call)).chain(turns);
    edits.flat_map(|(implementer, call)| {
        list_participant_models(
            implementer,
            ledger.call(call).and_then(|call| call.answered_by.as_ref()),
        )
    })
}

/// The requested model of `agent`, and the model that it reported as having `answered`.
fn list_participant_models<'a>(
    agent: &'a Participant,
    answered: Option<&'a Model>,
) -> Vec<ParticipantModel<'a>> {
    let requested = Some(&agent.model).filter(|model| answered.is_none() || !model.is_default());
    requested.into_iter().chain(answered).map(|model| (agent, model)).collect()
}

/// The implementer and the first of `reviewers` that is, or may be, the same model.
pub fn find_same_model<'a>(
    implementer: Option<&'a Participant>,
    reviewers: impl IntoIterator<Item = &'a Participant>,
) -> Option<(&'a Participant, &'a Participant)> {
    let implementer = implementer?;
    let is_same = |reviewer: &&Participant| {
        compare_models(&implementer.model, &reviewer.model) == Independence::SameModel
    };
    Some((implementer, reviewers.into_iter().find(is_same)?))
}
