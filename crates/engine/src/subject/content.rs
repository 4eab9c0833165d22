//! The text of a subject at one commit: exactly what reviewers are shown.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::{CommitId, Digest, ExcludedFile, ExclusionReason, Origin, Revision, Subject};
use review_core::text;

use super::exclusions::ExclusionFilter;
use super::{audit, images, lock_file};
use crate::error::usage_error;
use crate::git::condense::condense_file;
use crate::git::diff::{Diff, Selection, WIDE_CONTEXT_LINES};
use crate::git::{Repo, patch};

/// A subject is never truncated, so a larger one is rejected.
pub const MAX_SUBJECT_BYTES: usize = 8 << 20;

/// A named text that is included in a prompt.
#[derive(Clone, Debug)]
pub struct Document {
    pub name: String,
    pub text: String,
}

impl Document {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }
}

impl AsRef<str> for Document {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

/// One document per file, named by its path.
pub struct Content {
    pub documents: Vec<Document>,
    pub kind: ContentKind,
}

/// What each document of a subject holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContentKind {
    /// The text of a spec file.
    Prose,
    Diff,
    /// The text of an audited file.
    Source,
}

/// Reads the content of `subject` at `revision`.
pub fn read_content(repo: &Repo, subject: &Subject, revision: &Revision) -> Result<Content> {
    let (kind, documents) = if let Subject::Spec { files } = subject {
        let select = select_shown_files(revision);
        let mut documents = read_spec(repo, files, &revision.commit)?;
        for document in &mut documents {
            if select(&document.name) == Selection::Condensed {
                condense_document(document);
            }
        }
        (ContentKind::Prose, documents)
    } else if let Subject::Audit { paths } = subject {
        let sources = audit::read_sources(repo, paths, revision)?.into_iter();
        (ContentKind::Source, sources.map(|(name, text)| Document { name, text }).collect())
    } else {
        let from = revision.merge_base.as_ref().context("the change has no merge-base")?;
        let select = select_shown_files(revision);
        let diff = repo.diff_commits(
            from,
            &revision.commit,
            |_, path| select(path),
            WIDE_CONTEXT_LINES,
            MAX_SUBJECT_BYTES,
        )?;
        let lock_files =
            revision.excluded_files.iter().filter(|file| file.reason == ExclusionReason::Lock);
        let digests =
            lock_files.map(|file| digest_lock_file(repo, from, &revision.commit, &file.path));
        let documents = diff.file_diffs.into_iter().map(|(name, text)| Ok(Document { name, text }));
        (ContentKind::Diff, documents.chain(digests.flatten_ok()).try_collect()?)
    };
    Ok(Content { documents, kind })
}

/// Returns a selector that shows every file except those that `revision` records as excluded.
pub fn select_shown_files(revision: &Revision) -> impl Fn(&str) -> Selection {
    use ExclusionReason::{
        Base64, Binary, Configured, Generated, Lock, Minified, NotebookOutputs, OutOfScope,
    };
    let reasons: HashMap<_, _> =
        revision.excluded_files.iter().map(|file| (&*file.path, file.reason)).collect();
    move |path| match reasons.get(path) {
        Some(Generated | Lock | Minified | Configured | OutOfScope) => Selection::Skip,
        Some(NotebookOutputs | Base64) => Selection::Condensed,
        Some(Binary) => Selection::UnlessBinary,
        _ => Selection::Always,
    }
}

/// Builds the ledger's record of `commit`. Fails if its content is not reviewable.
pub fn build_revision(
    repo: &Repo,
    subject: &Subject,
    exclusions: &ExclusionFilter,
    commit: CommitId,
    merge_base: Option<CommitId>,
    origin: Origin,
) -> Result<Revision> {
    let (bytes, excluded_files) = if let Subject::Spec { files } = subject {
        measure_spec(repo, exclusions, files, &commit)?
    } else if let Subject::Audit { paths } = subject {
        audit::measure_sources(repo, paths, exclusions, &commit, MAX_SUBJECT_BYTES)?
    } else {
        measure_change(
            repo,
            exclusions,
            merge_base.as_ref().context("the change has no merge-base")?,
            &commit,
        )?
    };
    require_within_limit("the subject", bytes)?;
    Ok(Revision {
        bytes,
        excluded_files,
        content: compute_digest(repo, subject, &commit, merge_base.as_ref())?,
        tree: repo.get_tree_id(&commit)?,
        commit,
        merge_base,
        origin,
        delivered: false,
    })
}

/// Returns the size in bytes of a spec as reviewers get it, and the excluded files.
fn measure_spec(
    repo: &Repo,
    exclusions: &ExclusionFilter,
    files: &[String],
    commit: &CommitId,
) -> Result<(usize, Vec<ExcludedFile>)> {
    let mut documents = read_spec(repo, files, commit)?;
    let links = documents.iter().flat_map(|document| images::list_image_links(&document.text));
    let mut excluded_files = links
        .unique()
        .map(|path| ExcludedFile { path, reason: ExclusionReason::Image })
        .collect_vec();
    for document in &mut documents {
        if !exclusions.requires_full_content(repo, commit, &document.name) {
            excluded_files.extend(condense_document(document));
        }
    }
    Ok((documents.iter().map(|document| document.text.len()).sum(), excluded_files))
}

/// Removes the parts of `document` that are not shown. Returns its record, if there were any.
fn condense_document(document: &mut Document) -> Option<ExcludedFile> {
    let condensed = condense_file(&document.name, document.text.as_bytes())?;
    document.text = condensed.text;
    Some(ExcludedFile { path: document.name.clone(), reason: condensed.reason })
}

/// Returns the size in bytes of a change as reviewers get it, and the excluded files.
fn measure_change(
    repo: &Repo,
    exclusions: &ExclusionFilter,
    from: &CommitId,
    to: &CommitId,
) -> Result<(usize, Vec<ExcludedFile>)> {
    repo.require_utf8_paths(from, to)?;
    let (mut excluded, mut digest_bytes) = (Vec::new(), 0);
    for file in
        exclusions.list_excluded_files(repo, to, &repo.list_changed_paths(Some(from), to)?)?
    {
        if file.reason == ExclusionReason::Lock {
            let Some(digest) = digest_lock_file(repo, from, to, &file.path)? else { continue };
            digest_bytes += digest.text.len();
        }
        excluded.push(file);
    }
    let diff_excluding = |excluded: &[ExcludedFile]| {
        let skipped: HashSet<_> = excluded.iter().map(|file| file.path.as_str()).collect();
        let select = |old: &str, new: &str| match skipped.contains(old) && skipped.contains(new) {
            true => Selection::Skip,
            false if exclusions.requires_full_content(repo, to, new) => Selection::Always,
            false => Selection::Condensed,
        };
        repo.diff_commits(from, to, select, WIDE_CONTEXT_LINES, MAX_SUBJECT_BYTES)
    };
    let mut diff = diff_excluding(&excluded)?;
    if diff.file_diffs.is_empty() {
        // If only tools' output changed within the scope, it is reviewed after all.
        excluded.retain(|file| {
            matches!(file.reason, ExclusionReason::Configured | ExclusionReason::OutOfScope)
        });
        diff = diff_excluding(&excluded)?;
        digest_bytes = 0;
        if diff.file_diffs.is_empty() && diff.binary_paths.is_empty() && !excluded.is_empty() {
            return Err(empty_scope_error(&excluded));
        }
    }
    exclusions.require_lfs_on_base(repo, &diff.lfs_paths)?;
    require_reviewable(&diff, from)?;
    // A file that was renamed from an included path is also included.
    let shown: HashSet<_> = diff.file_diffs.iter().map(|(path, _)| path).collect();
    excluded.retain(|file| !shown.contains(&file.path));
    let bytes = digest_bytes + diff.file_diffs.iter().map(|(_, text)| text.len()).sum::<usize>();
    let to_excluded_files = |paths: Vec<String>, reason| {
        paths.into_iter().map(move |path| ExcludedFile { path, reason })
    };
    let opaque = to_excluded_files(diff.binary_paths, ExclusionReason::Binary)
        .chain(to_excluded_files(diff.submodule_paths, ExclusionReason::Submodule));
    Ok((bytes, opaque.chain(diff.condensed_files).chain(excluded).collect()))
}

fn empty_scope_error(excluded: &[ExcludedFile]) -> anyhow::Error {
    let files = excluded.iter().map(|file| format!("{} ({})", file.path, file.reason));
    usage_error(
        format!(
            "every changed file is excluded: {}",
            text::format_short_list(&files.collect_vec())
        ),
        "Check `--path`, and `exclude` in review.toml. Globs start at the repository's root",
    )
}

fn require_reviewable(diff: &Diff, merge_base: &CommitId) -> Result<()> {
    match (diff.file_diffs.as_slice(), diff.binary_paths.as_slice()) {
        ([], []) => Err(usage_error(
            format!(
                "the change is empty: nothing differs from the merge-base, {}",
                merge_base.short()
            ),
            "Commit on a branch, or choose another `--base`. `--uncommitted` includes uncommitted edits, and `review converge FILE` reviews a spec",
        )),
        ([], binary_paths) => Err(usage_error(
            format!(
                "the change holds only binary files, or files in Git LFS: {}",
                text::format_short_list(binary_paths)
            ),
            "A model can review only text",
        )),
        _ => Ok(()),
    }
}

fn digest_lock_file(
    repo: &Repo,
    from: &CommitId,
    to: &CommitId,
    path: &str,
) -> Result<Option<Document>> {
    let [old, new] =
        [repo.read_text(from, path)?, repo.read_text(to, path)?].map(Option::unwrap_or_default);
    Ok(lock_file::render_digest(path, &old, &new).map(|digest| Document::new(path, digest)))
}

/// Builds the revision at which a build starts: an empty change at `commit`.
pub fn build_empty_revision(repo: &Repo, commit: CommitId, origin: Origin) -> Result<Revision> {
    let (content, tree) =
        (repo.compute_change_digest(&commit, &commit)?, repo.get_tree_id(&commit)?);
    Ok(Revision {
        merge_base: Some(commit.clone()),
        commit,
        tree,
        content,
        bytes: 0,
        excluded_files: Vec::new(),
        origin,
        delivered: false,
    })
}

/// Computes a digest of the subject's content, independent of the commit id.
pub fn compute_digest(
    repo: &Repo,
    subject: &Subject,
    commit: &CommitId,
    merge_base: Option<&CommitId>,
) -> Result<Digest> {
    match subject {
        Subject::Spec { files } => {
            let ids =
                files.iter().map(|file| Ok(repo.read_file(commit, file)?.map(|file| file.blob_id)));
            Ok(Digest::from_value(&ids.collect::<Result<Vec<_>>>()?))
        }
        Subject::Audit { paths } => {
            Ok(Digest::from_value(&repo.list_entries_under(commit, paths)?))
        }
        _ => {
            repo.compute_change_digest(merge_base.context("the change has no merge-base")?, commit)
        }
    }
}

fn read_spec(repo: &Repo, files: &[String], commit: &CommitId) -> Result<Vec<Document>> {
    let read_document = |name: &String| {
        let file = repo.read_file(commit, name)?.ok_or_else(|| {
            usage_error(
                format!("{name} is not a file in the commit under review"),
                "Check the path, and its letter case",
            )
        })?;
        Ok(Document::new(name, decode_spec_text(name, &file.bytes)?))
    };
    files.iter().map(read_document).collect()
}

/// Decodes the `bytes` of the user's document `name`. Fails unless they are non-empty text.
pub fn decode_spec_text(name: &str, bytes: &[u8]) -> Result<String> {
    let (decoded, is_malformed) = text::decode(bytes);
    let reject = |reason: &str, hint: &str| Err(usage_error(format!("{name} {reason}"), hint));
    if patch::is_pdf(bytes) {
        reject("is a PDF, not text", "Export it as UTF-8 text or Markdown")
    } else if decoded.contains('\0') {
        reject("is binary, not text", "Export it as UTF-8 text or Markdown")
    } else if is_malformed {
        let line_index = decoded
            .lines()
            .position(|line_index| line_index.contains(char::REPLACEMENT_CHARACTER))
            .unwrap_or(0);
        reject(
            &format!("is not valid UTF-8 at line {}", line_index + 1),
            "Save it with the UTF-8 encoding",
        )
    } else if decoded.trim().is_empty() {
        reject("is empty", "An empty document cannot pass; write it first")
    } else if patch::is_lfs_pointer(bytes) {
        reject(
            "is stored in Git LFS, so the commit holds only a pointer",
            "Remove the file from LFS",
        )
    } else {
        Ok(text::decode_document(bytes))
    }
}

pub(super) fn require_within_limit(name: &str, bytes: usize) -> Result<()> {
    if bytes <= MAX_SUBJECT_BYTES {
        return Ok(());
    }
    Err(usage_error(
        format!("{name} is over the limit of {} MiB", MAX_SUBJECT_BYTES >> 20),
        "A subject is never truncated. Review a smaller one, or list generated files under `generated` in review.toml",
    ))
}
