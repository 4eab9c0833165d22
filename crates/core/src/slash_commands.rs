//! Parses and applies the `/review` commands in a pull request's comments.

use ledger_schema::{CommitId, Decision, FindingId, Ledger, Override, UntrustedText};

use crate::intervention::{self, Resolution};
use crate::ledger::interventions::Attribution;
use crate::verdict::policy::{self, Policy};
use crate::verdict::{self};

/// The minimum length of a commit id prefix. A later commit could be crafted to match a shorter
/// one.
const MIN_SHA_DIGITS: usize = 10;
const USAGE: &str =
    "expected `/review dispute|claim|waive|defer F3 REASON` or `/review override SHA REASON`";

/// An account's permission level in a repository, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
    Admin,
}

/// A comment that starts with `/review`.
pub struct SlashCommand {
    pub comment_id: u64,
    /// The comment's author and creation time.
    pub attribution: Attribution,
    pub access: Access,
    pub is_by_author: bool,
    /// Whether the comment was edited. Anyone with write access can edit anyone's comment.
    pub is_edited: bool,
    /// The text after `/review`.
    pub arguments: String,
}

/// The text after `/review`, if `comment` starts with it.
pub fn strip_command_prefix(comment: &str) -> Option<&str> {
    comment.trim().strip_prefix("/review").filter(|rest| rest.starts_with(char::is_whitespace))
}

/// Whether `comment` is a command, and not prose that starts with `/review`.
pub fn is_slash_command(comment: &str) -> bool {
    let verbs = ["waive", "defer", "claim", "dispute", "override"];
    strip_command_prefix(comment)
        .and_then(parse_arguments)
        .is_some_and(|(verb, ..)| verbs.contains(&verb.as_str()))
}

/// Applies `command` to the ledger at most once, or returns the reason for rejecting it.
pub fn apply_slash_command(
    ledger: &mut Ledger,
    command: &SlashCommand,
    policy: &Policy,
) -> Result<(), String> {
    if ledger
        .interventions
        .iter()
        .any(|intervention| intervention.comment == Some(command.comment_id))
    {
        return Ok(());
    }
    let (verb, target, reason) = parse_arguments(&command.arguments).ok_or(USAGE)?;
    let authorize = |names: Option<&Vec<String>>, min_access, is_exempt: bool| {
        let is_allowed = names.map_or(command.access >= min_access, |names| {
            policy::contains_account(names, &command.attribution.user)
        });
        match (command.is_edited, is_allowed || is_exempt) {
            (true, _) => Err("the comment was edited; write a new comment".to_owned()),
            (_, false) => Err(format!("the policy does not allow the comment's author to {verb}")),
            _ => Ok(()),
        }
    };
    let head = ledger.tip().commit.clone();
    let resolution = match verb.as_str() {
        "waive" => Resolution::Decide(Decision::Waive),
        "defer" => Resolution::Decide(Decision::Defer),
        "claim" => Resolution::Claim(head),
        "dispute" => Resolution::Dispute,
        "override" if !matches_commit_prefix(&head, target) => {
            let is_earlier_revision = ledger
                .revisions
                .iter()
                .any(|revision| matches_commit_prefix(&revision.commit, target));
            return if is_earlier_revision {
                Ok(())
            } else {
                Err(format!("the override must name the head commit, `{}`", head.short()))
            };
        }
        "override" => {
            authorize(policy.admins.as_ref(), Access::Admin, false)?;
            record_override(ledger, &command.attribution, reason);
            return Ok(());
        }
        _ => return Err(USAGE.into()),
    };
    // A claim or a dispute needs fewer permissions, since it only requests a reviewer's ruling.
    let is_response = !matches!(resolution, Resolution::Decide(_));
    authorize(
        policy.waivers.as_ref(),
        Access::Write,
        is_response && (command.is_by_author || command.access >= Access::Write),
    )?;

    let id: FindingId = target.parse().map_err(|_| USAGE)?;
    if find_first_raised_time(ledger, id)
        .is_some_and(|raised_at| raised_at.as_second() > command.attribution.at.as_second())
    {
        return Err(format!("the comment is older than {id}"));
    }
    intervention::resolve_finding(ledger, id, resolution, reason, &command.attribution)
        .map_err(|error| error.to_string())?;
    ledger.interventions.last_mut().expect("a resolution records an intervention").comment =
        Some(command.comment_id);
    Ok(())
}

/// Records an administrator's override for the current revision, unless it has one.
pub fn record_override(ledger: &mut Ledger, attribution: &Attribution, reason: UntrustedText) {
    let (commit, revision) = (ledger.tip().commit.clone(), ledger.revisions.len());
    if verdict::find_override(ledger, &commit).is_none() {
        ledger.overrides.push(Override {
            commit,
            revision,
            user: attribution.user.clone(),
            at: attribution.at,
            reason,
        });
    }
}

fn parse_arguments(arguments: &str) -> Option<(String, &str, UntrustedText)> {
    let (verb, rest) = arguments.trim().split_once(char::is_whitespace)?;
    let (target, reason) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((verb.to_lowercase(), target, reason.trim_start().into()))
}

fn matches_commit_prefix(commit: &CommitId, prefix: &str) -> bool {
    prefix.len() >= MIN_SHA_DIGITS && commit.as_str().starts_with(&prefix.to_lowercase())
}

/// The start time of the run that first raised finding `id`. An earlier command referred to a
/// different finding.
fn find_first_raised_time(ledger: &Ledger, id: FindingId) -> Option<jiff::Timestamp> {
    let call = ledger.call(ledger.finding(id)?.history.first()?.call?)?;
    Some(ledger.runs[call.run - 1].started)
}
