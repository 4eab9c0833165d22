//! A snapshot of the author's work: a commit, and any uncommitted edits on top of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger_schema::{CommitId, ExcludedFile, ExclusionReason, Ledger, Origin, TreeId};
use review_core::ledger::revisions;
use review_core::text;

use crate::error::usage_error;
use crate::git::base::Base;
use crate::git::{FileStatus, Repo, ResolvedRef, StatusEntry, base};
use crate::secrets;

/// The source of the author's work.
#[derive(Clone)]
pub enum SubjectSource {
    Spec {
        files: Vec<String>,
    },
    /// The committed files under `paths`.
    Audit {
        paths: Vec<String>,
    },
    /// The branch's commits, with the selected `edits`.
    Branch {
        base: Base,
        edits: EditSelection,
    },
    Patch {
        base: ResolvedRef,
        patch: Vec<u8>,
    },
    /// A pull request's head, regardless of the checkout.
    PullRequest {
        base: ResolvedRef,
        head: CommitId,
    },
}

/// Which uncommitted edits are part of a change.
#[derive(Clone)]
pub enum EditSelection {
    /// None; an edit to one of the change's files is an error.
    Committed,
    /// Those in the index.
    Staged,
    /// Every edit outside these paths.
    AllExcept(Vec<PathBuf>),
}

#[derive(Default)]
pub struct AuthorSnapshot {
    pub head: Option<CommitId>,
    /// The files that the uncommitted edits, or the patch, touch.
    pub edited_paths: Vec<String>,
    /// The tree of `head` with the edits, if there are any.
    pub edited_tree: Option<TreeId>,
    pub merge_base: Option<CommitId>,
    /// The uncommitted edits that `--uncommitted` leaves out.
    pub omitted_files: Vec<ExcludedFile>,
    /// Whether an empty change is allowed, because a build is about to add content.
    pub may_be_empty: bool,
}

impl SubjectSource {
    /// The base that a change is compared with.
    pub fn base(&self) -> Option<&ResolvedRef> {
        match self {
            Self::Spec { .. } | Self::Audit { .. } => None,
            Self::Branch { base: Base { reference: base, .. }, .. }
            | Self::Patch { base, .. }
            | Self::PullRequest { base, .. } => Some(base),
        }
    }

    /// The branch from which a change's `review.toml` and the project's rules are read.
    pub fn trusted_base(&self) -> Option<&ResolvedRef> {
        match self {
            Self::Branch { base, .. } => Some(&base.trusted),
            _ => self.base(),
        }
    }

    pub fn take_snapshot(&self, repo: &Repo) -> Result<AuthorSnapshot> {
        match self {
            Self::Spec { files } => {
                let edits = require_visible_edits(repo, files)?;
                if let Some(ignored) = edits.iter().find(|edit| edit.status == FileStatus::Ignored)
                {
                    return Err(usage_error(
                        format!("git ignores {}, and reviewing it would commit it", ignored.path),
                        format!(
                            "Allow that with `git add -f {}`, or move it out of the repository",
                            text::shell_quote(&ignored.path)
                        ),
                    ));
                }
                build_snapshot(repo, repo.head()?, None, &collect_unignored_paths(edits))
            }
            Self::Audit { paths } => {
                let head = require_head(repo)?;
                let edited_paths = list_edited_sources(repo, &head, paths)?;
                if !edited_paths.is_empty() {
                    return Err(usage_error(
                        format!(
                            "an audit reads committed code, and there are uncommitted edits to {}",
                            text::format_short_list(&edited_paths)
                        ),
                        "Commit or stash them, or review them with `review certify --uncommitted`",
                    ));
                }
                build_snapshot(repo, Some(head), None, &[])
            }
            Self::Branch { base, edits } => take_branch_snapshot(repo, &base.reference, edits),
            Self::PullRequest { base, head } => build_snapshot(
                repo,
                Some(head.clone()),
                Some(base::require_merge_base(repo, base, head)?),
                &[],
            ),
            Self::Patch { base, patch } => {
                let tree = repo.write_patched_tree(&base.commit, patch).map_err(|error| {
                    usage_error(
                        format!(
                            "the patch does not apply to {}: {error}",
                            base::shorten_name(&base.name)
                        ),
                        "Name the commit that the patch was made from with `--base`, or save it again with `git diff --no-color`",
                    )
                })?;
                Ok(AuthorSnapshot {
                    head: Some(base.commit.clone()),
                    edited_paths: repo.git.list_tree_changes(&base.commit, &tree)?,
                    edited_tree: Some(tree),
                    merge_base: Some(base.commit.clone()),
                    ..AuthorSnapshot::default()
                })
            }
        }
    }
}

impl AuthorSnapshot {
    /// The snapshot from which the loop of `ledger` resumes without a new revision.
    pub fn from_ledger(ledger: &Ledger) -> Self {
        let recent = revisions::list_since_author_revision(ledger);
        let (head, edited) =
            match (recent.iter().rfind(|revision| revision.delivered), &recent[0].origin) {
                (None, Origin::Author { head, .. }) => (head.clone(), Some(recent[0].tree.clone())),
                (delivered, _) => (delivered.map(|revision| revision.commit.clone()), None),
            };
        Self {
            head,
            edited_tree: edited,
            merge_base: ledger.tip().merge_base.clone(),
            ..Self::default()
        }
    }

    /// Whether `ledger` already has this snapshot, so that the loop resumes without a new revision.
    pub fn is_recorded_in(&self, ledger: &Ledger) -> bool {
        let recent = revisions::list_since_author_revision(ledger);
        // HEAD may be at any revision from the last delivered one to the tip, but no earlier.
        let delivered_count = recent.len() - revisions::list_undelivered(ledger).len();
        let is_same_content = match &self.edited_tree {
            None => recent[delivered_count.saturating_sub(1)..]
                .iter()
                .any(|revision| Some(&revision.commit) == self.head.as_ref()),
            Some(tree) => {
                let has_same_head =
                    matches!(&recent[0].origin, Origin::Author { head, .. } if *head == self.head);
                delivered_count == 0 && has_same_head && recent[0].tree == *tree
            }
        };
        is_same_content
            && self.merge_base == ledger.tip().merge_base
            && ledger.is_trusted_revision(ledger.revisions.len())
    }
}

fn take_branch_snapshot(
    repo: &Repo,
    base: &ResolvedRef,
    selection: &EditSelection,
) -> Result<AuthorSnapshot> {
    let head = require_head(repo)?;
    let merge_base = base::require_merge_base(repo, base, &head)?;
    let list_edits = || {
        let changed_paths = Vec::from_iter(repo.list_changed_paths(Some(&merge_base), &head)?);
        require_visible_edits(repo, &changed_paths)
    };
    let (edited_paths, omitted_files) = match selection {
        EditSelection::Committed => {
            (require_no_edits(&collect_unignored_paths(list_edits()?))?, Vec::new())
        }
        EditSelection::AllExcept(excluded_paths) => {
            list_edits()?;
            partition_uncommitted_edits(repo, excluded_paths)?
        }
        EditSelection::Staged => {
            let tree = repo.git.write_index_tree()?;
            let edited_paths = repo.git.list_tree_changes(&head, &tree)?;
            return Ok(AuthorSnapshot {
                edited_tree: (!edited_paths.is_empty()).then_some(tree),
                edited_paths,
                ..build_snapshot(repo, Some(head), Some(merge_base), &[])?
            });
        }
    };
    let snapshot = build_snapshot(repo, Some(head), Some(merge_base), &edited_paths)?;
    Ok(AuthorSnapshot { omitted_files, ..snapshot })
}

pub fn require_head(repo: &Repo) -> Result<CommitId> {
    repo.head()?.ok_or_else(|| {
        usage_error(
            "this repository has no commits, so there is no change to review",
            "Commit first, or name a spec, as in `review converge spec.md`",
        )
    })
}

/// Returns the `paths` that have uncommitted edits. A deleted file that is now ignored has none.
pub fn list_edited_paths(repo: &Repo, paths: &[String]) -> Result<Vec<String>> {
    Ok(collect_unignored_paths(repo.list_edits_to(paths)?))
}

/// Returns the files of `commit` under `paths` that have uncommitted edits.
pub fn list_edited_sources(
    repo: &Repo,
    commit: &CommitId,
    paths: &[String],
) -> Result<Vec<String>> {
    list_edited_paths(repo, &Vec::from_iter(repo.list_entries_under(commit, paths)?.into_keys()))
}

/// Returns the paths that `--uncommitted` includes and the files that it omits. Paths under
/// `excluded_paths` are in neither list.
fn partition_uncommitted_edits(
    repo: &Repo,
    excluded_paths: &[PathBuf],
) -> Result<(Vec<String>, Vec<ExcludedFile>)> {
    let (mut included, mut omitted) = (Vec::new(), Vec::new());
    for StatusEntry { path, status: dirt } in
        repo.list_committable_edits()?.into_iter().chain(repo.list_uncommittable_edits()?)
    {
        let reason = match dirt {
            _ if excluded_paths.iter().any(|excluded| Path::new(&path).starts_with(excluded)) => {
                continue;
            }
            FileStatus::Untracked if secrets::is_credentials_file(&path) => {
                ExclusionReason::Credentials
            }
            FileStatus::Hidden => ExclusionReason::HiddenEdit,
            FileStatus::NestedRepository => ExclusionReason::Submodule,
            _ => {
                included.push(path);
                continue;
            }
        };
        omitted.push(ExcludedFile { path, reason });
    }
    Ok((included, omitted))
}

fn collect_unignored_paths(edits: Vec<StatusEntry>) -> Vec<String> {
    edits
        .into_iter()
        .filter(|edit| edit.status != FileStatus::Ignored)
        .map(|edit| edit.path)
        .collect()
}

/// Lists the edits to `paths`. Fails on a hidden edit, which can be neither committed nor reviewed.
fn require_visible_edits(repo: &Repo, paths: &[String]) -> Result<Vec<StatusEntry>> {
    let edits = repo.list_edits_to(paths)?;
    match edits.iter().find(|edit| edit.status == FileStatus::Hidden) {
        Some(StatusEntry { path, .. }) => Err(usage_error(
            format!(
                "{path} has an edit that is hidden from git by `assume-unchanged` or `skip-worktree`"
            ),
            format!(
                "Undo the edit, or run `git update-index --no-assume-unchanged {0}` and `git update-index --no-skip-worktree {0}`",
                text::shell_quote(path)
            ),
        )),
        None => Ok(edits),
    }
}

fn require_no_edits(edited_paths: &[String]) -> Result<Vec<String>> {
    if edited_paths.is_empty() {
        return Ok(Vec::new());
    }
    Err(usage_error(
        format!("the change has uncommitted edits to {}", text::format_short_list(edited_paths)),
        "Commit them, or include them with `--uncommitted`",
    ))
}

fn build_snapshot(
    repo: &Repo,
    head: Option<CommitId>,
    merge_base: Option<CommitId>,
    paths: &[String],
) -> Result<AuthorSnapshot> {
    let edited = (!paths.is_empty())
        .then(|| repo.git.write_tree_from_disk(head.as_ref(), paths))
        .transpose()?;
    if edited.is_some() && edited == head.as_ref().map(|head| repo.get_tree_id(head)).transpose()? {
        return Err(usage_error(
            format!(
                "an edit to {} is staged, but is not in the file on disk",
                text::format_short_list(paths)
            ),
            "Commit the edit, or unstage it with `git restore --staged`",
        ));
    }
    Ok(AuthorSnapshot {
        head,
        edited_paths: paths.to_vec(),
        edited_tree: edited,
        merge_base,
        ..AuthorSnapshot::default()
    })
}
