//! Import of the author's work into a ledger, before the loop starts or after their branch moves.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Ledger, Origin, Revision, Subject};
use review_core::convergence::fixes::{self, FixEvaluation, Rejection};
use review_core::findings::author_update::{self, AuthorUpdate};
use review_core::ledger::interventions::Attribution;
use review_core::ledger::{budget, revisions};
use review_core::text;
use review_core::verdict::independence::{self, Conflict};

use crate::error::usage_error;
use crate::git::Repo;
use crate::subject::exclusions::ExclusionFilter;
use crate::subject::snapshot::AuthorSnapshot;
use crate::subject::{content, rewrites};

/// Creates a revision from the author's HEAD, or from a commit of their uncommitted edits on top of
/// it.
pub fn create_author_revision(
    repo: &Repo,
    subject: &Subject,
    exclusions: &ExclusionFilter,
    snapshot: &AuthorSnapshot,
) -> Result<Revision> {
    let commit = match (&snapshot.edited_tree, &snapshot.head) {
        (Some(tree), head) => {
            let style = head.as_ref().map(|head| repo.infer_commit_style(head)).transpose()?;
            let message = format_snapshot_message(subject, snapshot);
            let message = style.unwrap_or_default().append_sign_off(&message);
            repo.create_commit(tree, head.as_ref(), &message)?
        }
        (None, Some(head)) => repo.retain_commit(head).map(|()| head.clone())?,
        (None, None) => {
            return Err(usage_error(
                "git does not detect the spec's files",
                "Check that `git status` lists them",
            ));
        }
    };
    let files = match subject {
        Subject::Spec { files } => files.clone(),
        Subject::Audit { paths } => repo.list_entries_under(&commit, paths)?.into_keys().collect(),
        _ => Vec::from_iter(repo.list_changed_paths(snapshot.merge_base.as_ref(), &commit)?),
    };
    snapshot.merge_base.iter().try_for_each(|base| repo.retain_commit(base))?;
    let origin = Origin::Author { head: snapshot.head.clone(), files };
    let mut revision = if snapshot.may_be_empty && snapshot.merge_base.as_ref() == Some(&commit) {
        content::build_empty_revision(repo, commit, origin)?
    } else {
        content::build_revision(
            repo,
            subject,
            exclusions,
            commit,
            snapshot.merge_base.clone(),
            origin,
        )?
    };
    let omitted =
        snapshot.omitted_files.iter().filter(|file| !revision.excluded_files.contains(file));
    revision.excluded_files.extend(omitted.cloned().collect_vec());
    Ok(Revision { delivered: snapshot.edited_tree.is_none(), ..revision })
}

/// How an import handles undelivered fixes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UndeliveredFixPolicy {
    Replay,
    Discard,
}

/// Updates `ledger` to the author's `snapshot`. Returns a note for the user, if there is one.
pub fn import_snapshot(
    repo: &Repo,
    ledger: &mut Ledger,
    exclusions: &ExclusionFilter,
    snapshot: &AuthorSnapshot,
    policy: UndeliveredFixPolicy,
    attribution: &Attribution,
) -> Result<Option<String>> {
    let discards_fixes = policy == UndeliveredFixPolicy::Discard
        && (revisions::has_undelivered_fixes(ledger) || ledger.pending_fix.is_some());
    let has_same_scope = *exclusions.scope() == ledger.parameters.scope;
    if snapshot.is_recorded_in(ledger) && has_same_scope && !discards_fixes {
        if let (Some(head), None) = (&snapshot.head, &snapshot.edited_tree) {
            revisions::mark_delivered(ledger, head);
        }
        return Ok(None);
    }
    let previous_tip = ledger.tip().commit.clone();
    let exclusions = &exclusions.with_fixes(ledger, &[]);
    let mut chain = vec![create_author_revision(repo, &ledger.subject, exclusions, snapshot)?];
    let note = if discards_fixes {
        Some(format!(
            "The undelivered fixes were discarded. They remain at refs/review/keep/{previous_tip}"
        ))
    } else {
        replay_undelivered_fixes(repo, ledger, exclusions, &mut chain)?
    };
    let tip = chain.last().expect("the chain starts with the author's revision").commit.clone();

    rebase_pending_fix(repo, ledger, (!discards_fixes).then_some(&tip))?;
    let mut edited_paths = if repo.has_commit(&previous_tip) {
        repo.list_changed_paths(Some(&previous_tip), &tip)?
    } else if chain[0].content == ledger.tip().content {
        BTreeSet::new()
    } else {
        // The commit was never published, so any of the files may have been edited since.
        let paths = ledger.findings.iter().filter_map(|finding| finding.path().map(str::to_owned));
        paths.chain(budget::get_author_files(ledger).to_vec()).collect()
    };
    // After a pull, the last review may have been of another machine's commit.
    if let Some(round) =
        ledger.rounds.last().filter(|round| !ledger.is_trusted_revision(round.revision))
    {
        edited_paths.extend(repo.list_changed_paths(Some(&round.commit), &tip).unwrap_or_default());
    }
    if let (Origin::Author { files, .. }, Some(_)) = (&mut chain[0].origin, ledger.subject.base()) {
        *files = revisions::filter_author_files(ledger, std::mem::take(files), &edited_paths);
    }
    let untouched_findings = (ledger.unsettled())
        .filter(|finding| !rewrites::edits_quoted_lines(repo, finding, &previous_tip, &tip))
        .map(|finding| finding.id);
    let update = AuthorUpdate {
        revisions: chain,
        edited_files: edited_paths,
        untouched_findings: untouched_findings.collect(),
        lost_fixes: rewrites::find_lost_fixes(repo, ledger, &tip)?,
    };
    author_update::record_update(ledger, update, attribution);
    Ok(note)
}

/// Replays the pending fix on `onto`. Rejects it if `onto` is `None` or the fix does not apply.
fn rebase_pending_fix(repo: &Repo, ledger: &mut Ledger, onto: Option<&CommitId>) -> Result<()> {
    let Some(commit) =
        ledger.pending_fix.as_ref().and_then(|pending_fix| pending_fix.commit.clone())
    else {
        return Ok(());
    };
    let rebased_commit = onto.map(|onto| repo.cherry_pick(&commit, onto)).transpose()?.flatten();
    if let Some(pending_fix) = ledger.pending_fix.as_mut().filter(|_| rebased_commit.is_some()) {
        pending_fix.commit = rebased_commit;
    } else {
        let files = Vec::from_iter(repo.list_changed_paths(Some(&ledger.tip().commit), &commit)?);
        fixes::record_fix_attempt(
            ledger,
            FixEvaluation::Rejected {
                commit,
                files,
                rejection: Rejection::from_violation(
                    "it does not apply to the author's newer commits",
                ),
            },
        );
    }
    Ok(())
}

/// Appends the undelivered fixes to `chain`, stopping at the first that no longer applies.
fn replay_undelivered_fixes(
    repo: &Repo,
    ledger: &Ledger,
    exclusions: &ExclusionFilter,
    chain: &mut Vec<Revision>,
) -> Result<Option<String>> {
    // The author has committed the fixes' edits as their own.
    if chain[0].tree == ledger.tip().tree {
        return Ok(None);
    }
    let fixes = revisions::list_undelivered(ledger)
        .iter()
        .filter(|revision| !matches!(revision.origin, Origin::Author { .. }));
    let fixes: Vec<&CommitId> = fixes.map(|revision| &revision.commit).collect();
    let missing_commits =
        repo.find_missing_commits(&chain[0].commit, fixes.iter().copied().collect::<HashSet<_>>())?;
    let fixes = fixes.into_iter().filter(|fix| missing_commits.contains(fix)).collect_vec();
    for fix in &fixes {
        let onto = chain.last().expect("the chain starts with the author's revision");
        let origin = Origin::Replay { of: (*fix).clone() };
        let replayed = repo
            .cherry_pick(fix, &onto.commit)?
            .map(|commit| repo.sign_commit_if_enabled(&commit))
            .transpose()?;
        let revision = replayed.and_then(|commit| {
            content::build_revision(
                repo,
                &ledger.subject,
                exclusions,
                commit,
                onto.merge_base.clone(),
                origin,
            )
            .ok()
        });
        let Some(revision) = revision else {
            return Ok(Some(format!(
                "Undelivered fixes do not apply to your newer work. They are kept at refs/review/keep/{}",
                ledger.tip().commit
            )));
        };
        chain.push(revision);
    }
    Ok((!fixes.is_empty()).then(|| {
        format!(
            "Replayed {} on your newer work",
            text::format_count(fixes.len(), "undelivered fix commit")
        )
    }))
}

fn format_snapshot_message(subject: &Subject, snapshot: &AuthorSnapshot) -> String {
    match subject {
        Subject::Patch { file, .. } => {
            format!("Apply {} for review", file.rsplit('/').next().unwrap_or(file))
        }
        _ => format!("Snapshot {} for review", text::format_short_list(&snapshot.edited_paths)),
    }
}

pub fn ensure_independence(ledger: &Ledger) -> Result<()> {
    let Some(Conflict { reviewer, implementer, model }) = independence::find_conflict(ledger)
    else {
        return Ok(());
    };
    let reviewer = &reviewer.agent;
    let writer = implementer.map_or("the subject's author".into(), |implementer| {
        format!("the implementer {}", implementer.agent)
    });
    let message = match model {
        Some(model) => format!("the reviewer {reviewer} and {writer} are the same model, {model}"),
        None => format!(
            "the reviewer {reviewer} and {writer} may be the same model, since one uses its agent's default model"
        ),
    };
    Err(usage_error(
        message,
        "A model must not review its own work. Specify two different models, as AGENT:MODEL, or pass `--same-model`",
    ))
}
