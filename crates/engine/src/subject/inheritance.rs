//! Finds the unsettled findings that other ledgers hold against the work under review, so that
//! another base, branch name, file list or `--ledger` path hides none.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Finding, Ledger, Revision, Subject};
use review_core::findings::inheritance::{
    collect_report_keys, inherit_finding, inherit_waivers, is_inheritable, list_report_keys,
};

use review_core::ledger::budget;

use super::lookup;
use super::snapshot::AuthorSnapshot;
use crate::git::{Repo, base};
use crate::store::catalog::{Catalog, LedgerFile};

/// Adds other ledgers' unsettled findings to `ledger`, which is stored at `path`. Returns a note
/// for each source ledger.
pub fn inherit_unsettled_findings(
    repo: &Repo,
    ledger: &mut Ledger,
    path: &Path,
    snapshot: &AuthorSnapshot,
) -> Result<Vec<String>> {
    let (tip, floor) = (ledger.tip().clone(), ledger.parameters.floor);
    // Earlier revisions count too, since a squash or a rebase keeps the content of their commits.
    let revisions = ledger
        .revisions
        .iter()
        .map(|revision| &revision.commit)
        .filter(|commit| repo.has_commit(commit));
    let commits =
        tip.merge_base.as_ref().map(|base| repo.list_commits_excluding(revisions, [base]));
    let commits: HashSet<_> = commits.transpose()?.into_iter().flatten().collect();
    let mut included = list_included_branch_ledgers(repo, &commits)?;
    included.extend(find_overridden_ledger(repo, ledger, path)?);
    included.retain(|ledger_file| {
        ledger_file.path != path && !lookup::is_superseded(repo, &ledger_file.ledger, snapshot)
    });
    let mut others = find_related_ledgers(repo, ledger, path, &commits)?;
    others.retain(|other| !lookup::is_superseded(repo, other, snapshot));
    let ancestors = others
        .iter()
        .filter(|other| repo.has_ancestor(&tip.commit, lookup::get_last_delivered_commit(other)));
    let settled = ancestors
        .flat_map(|other| &other.findings)
        .filter(|finding| !is_inheritable(finding, floor));
    let mut known_keys = collect_report_keys(settled.chain(&ledger.findings));

    let mut notes = inherit_all_waivers(repo, ledger, path);
    let sources = included
        .iter()
        .map(|ledger_file| (&ledger_file.ledger, true))
        .chain(others.iter().map(|other| (other, false)));
    for (other, is_included) in sources {
        let mut ids = Vec::new();
        for finding in other.findings.iter().filter(|finding| is_inheritable(finding, floor)) {
            if list_report_keys(finding).any(|key| known_keys.contains(&key)) {
                continue;
            }
            let path = finding
                .path()
                .map(|path| find_renamed_file(repo, ledger, other, path).unwrap_or(path.into()));
            if is_included || is_about_subject(ledger, other, finding, path.as_deref(), &commits) {
                known_keys.extend(list_report_keys(finding));
                let was_edited = was_file_edited(repo, finding, path.as_deref(), &tip.commit);
                ids.extend(inherit_finding(ledger, finding, path.as_deref(), was_edited));
            }
        }
        notes.extend((!ids.is_empty()).then(|| {
            let ids = ids.iter().join(", ");
            format!(
                "Carried over from the ledger {}, where the same work is blocked: {ids}",
                other.name
            )
        }));
    }
    Ok(notes)
}

/// Applies the waivers of the ledgers that have the same findings. Returns a note for each.
fn inherit_all_waivers(repo: &Repo, ledger: &mut Ledger, path: &Path) -> Vec<String> {
    let commits =
        ledger.unsettled().map(|finding| finding.history[0].commit.as_str()).unique().collect_vec();
    let paths = Catalog::new(&repo.common_dir())
        .list_indexed_paths(&commits)
        .filter(|other| other != path)
        .collect_vec();
    let inherit = |other: LedgerFile| {
        let ids = inherit_waivers(ledger, &other.ledger).iter().join(", ");
        (!ids.is_empty())
            .then(|| format!("A user ruled on {ids} in the ledger {}", other.ledger.name))
    };
    paths.into_iter().filter_map(|path| LedgerFile::load(path).ok()?).filter_map(inherit).collect()
}

/// Finds the file in the spec or audit of `ledger` that `path` in `other` was renamed to.
fn find_renamed_file(repo: &Repo, ledger: &Ledger, other: &Ledger, path: &str) -> Option<String> {
    let files = budget::get_author_files(ledger);
    if ledger.subject.base().is_some() || repo.root().join(path).exists() {
        return None;
    }
    let old_text = repo.read_text(&other.tip().commit, path).ok()??;
    let old_lines: HashSet<_> = old_text.lines().filter(|line| !line.trim().is_empty()).collect();
    // As in git, a rename keeps at least half of the content. The rename may be uncommitted.
    let is_similar = |file: &&String| {
        let text = repo.read_text(&ledger.tip().commit, file).ok().flatten().unwrap_or_default();
        2 * text.lines().unique().filter(|line| old_lines.contains(line)).count() >= old_lines.len()
    };
    files
        .iter()
        .filter(|file| !repo.has_path(&other.tip().commit, file.as_ref()))
        .find(is_similar)
        .cloned()
}

/// Finds the subject's default ledger, if `--ledger` overrode it with `path`.
fn find_overridden_ledger(repo: &Repo, ledger: &Ledger, path: &Path) -> Result<Option<LedgerFile>> {
    let subject = match &ledger.subject {
        _ if Catalog::new(&repo.common_dir()).is_named_for(path, &ledger.subject) => {
            return Ok(None);
        }
        Subject::Change { base, .. } => {
            &Subject::Change { branch: repo.current_branch(), base: base.clone() }
        }
        subject => subject,
    };
    lookup::find_ledger_to_continue(repo, subject)
}

/// The ledgers of the other branches whose tips are among `commits`, even if they were rewritten
/// since their last review.
fn list_included_branch_ledgers(
    repo: &Repo,
    commits: &HashSet<CommitId>,
) -> Result<Vec<LedgerFile>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let (catalog, current_branch) = (Catalog::new(&repo.common_dir()), repo.current_branch());
    let included = repo
        .list_refs("refs/heads/*")?
        .into_iter()
        .filter(|branch| commits.contains(&branch.commit));
    let branches = included
        .map(|branch| Some(base::shorten_name(&branch.name).to_owned()))
        .filter(|branch| *branch != current_branch);
    let subjects = branches.map(|branch| Subject::Change { branch, base: String::new() });
    Ok(subjects.filter_map(|subject| catalog.find_newest_ledger(&subject).ok()?).collect())
}

fn find_related_ledgers(
    repo: &Repo,
    ledger: &Ledger,
    path: &Path,
    commits: &HashSet<CommitId>,
) -> Result<Vec<Ledger>> {
    let catalog = Catalog::new(&repo.common_dir());
    let is_new_spec = ledger.subject.is_spec() && ledger.rounds.is_empty();
    let mut paths = if is_new_spec || matches!(ledger.subject, Subject::Audit { .. }) {
        catalog.list_paths()?
    } else {
        let tip = ledger.tip();
        let commit_keys = commits.iter().chain([&tip.commit]).map(CommitId::as_str);
        let keys = commit_keys.chain([tip.content.as_str()]);
        catalog.list_indexed_paths(&keys.collect_vec()).sorted().collect()
    };
    paths.retain(|other| other != path);
    let others = paths.into_iter().filter_map(|path| Some(LedgerFile::load(path).ok()??.ledger));
    let is_diff = |ledger: &Ledger| ledger.subject.base().is_some();
    Ok(others.filter(|other| is_diff(other) == is_diff(ledger)).collect())
}

/// Whether `finding` of `other` is about a file of this spec or audit, or was already reported when
/// `other` reviewed a commit of this change.
fn is_about_subject(
    ledger: &Ledger,
    other: &Ledger,
    finding: &Finding,
    path: Option<&str>,
    commits: &HashSet<CommitId>,
) -> bool {
    if let (Subject::Spec { files }, Subject::Spec { files: other_files }) =
        (&ledger.subject, &other.subject)
    {
        let has_path =
            |files: &[String], path| files.iter().any(|file| Some(file.as_str()) == path);
        let is_about_whole_spec = !has_path(other_files, finding.path());
        has_path(files, path)
            || (is_about_whole_spec && other_files.iter().all(|file| files.contains(file)))
    } else if ledger.subject.base().is_none() {
        budget::get_author_files(ledger).iter().any(|file| Some(file.as_str()) == path)
    } else {
        let is_shared = |revision: &Revision| {
            commits.contains(&revision.commit) || revision.content == ledger.tip().content
        };
        let reported_at = &finding.history[0].commit;
        let first_index =
            other.revisions.iter().position(|revision| revision.commit == *reported_at);
        other.revisions[first_index.unwrap_or(0)..].iter().any(is_shared)
    }
}

/// Whether the file of `finding`, which is now at `path`, differs from the one that was reviewed.
fn was_file_edited(repo: &Repo, finding: &Finding, path: Option<&str>, tip: &CommitId) -> bool {
    let reported_at = &finding.history[0].commit;
    let get_blob_id =
        |commit, path: Option<&str>| Some(repo.read_file(commit, path?).ok()??.blob_id);
    match get_blob_id(reported_at, finding.path()) {
        None => reported_at != tip,
        old_id => old_id != get_blob_id(tip, path),
    }
}
