//! A trial: one reviewer on one case variant. Each trial is an engine run with its own repository
//! and ledger, so it resumes like any other run.

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use ledger_schema::{CallOutcome, CommitId, Digest, Ledger, ReviewParameters, RunOutcome, Subject};
use review_engine::git::Repo;
use review_engine::run::{Confirmation, Engine, Observer, Progress, import};
use review_engine::store::{self, Store};
use review_engine::subject::exclusions::ExclusionFilter;
use review_engine::subject::snapshot::AuthorSnapshot;
use review_engine::workspace::pool;
use review_engine::{os, prompt};

use super::cases::{Case, CaseContent, CaseVariant, FileTexts};
use super::reviewer::Reviewer;
use super::usage_meter::Pause;

pub struct Trial<'a> {
    pub case: &'a Case<'a>,
    pub variant: &'a CaseVariant<'a>,
    pub reviewer: &'a Reviewer,
    /// The project's `generated` setting.
    pub generated_globs: &'a [String],
    pub repeat_index: usize,
}

pub enum TrialOutcome {
    /// The reviewer answered, validly or not.
    Answered(Box<Ledger>),
    Interrupted(u8),
}

struct NullObserver;

#[async_trait(?Send)]
impl Observer for NullObserver {
    async fn confirm_fix(&self, _: &Ledger, _: &str) -> Confirmation {
        Confirmation::Unavailable
    }

    fn report_progress(&self, _: &Ledger, _: Progress<'_>) {}
}

impl Trial<'_> {
    /// Loads this trial's ledger, if the reviewer answered in a previous run.
    pub fn load_answered_ledger(&self) -> Result<Option<Ledger>> {
        Ok(store::load_ledger(&self.get_ledger_path())?.filter(is_answered))
    }

    pub async fn run(&self) -> Result<TrialOutcome> {
        // The trial's repository and transcripts can hold the user's source code.
        os::create_private_directory(&self.get_directory())?;
        let store = Store::lock(&self.get_ledger_path())?;
        let (repo, snapshot) = self.create_repository()?;
        let ledger = match store::load_ledger(store.path())? {
            Some(ledger) => ledger,
            None => self.create_ledger(&store, &repo, &snapshot)?,
        };
        let config = &self.reviewer.config;
        let result = Engine::new(&repo, &store, config, &NullObserver, ledger).run().await?;
        // Each case has its own workspaces, and each of those can be a whole project. A failure to
        // remove them must not discard the review.
        pool::clear(&repo, &config.cache_directory).ok();
        let paused_run =
            result.ledger.runs.last().filter(|run| run.outcome == Some(RunOutcome::Paused));
        Ok(match (result.signal, result.error) {
            (Some(signal), _) => TrialOutcome::Interrupted(signal),
            _ if is_answered(&result.ledger) => TrialOutcome::Answered(Box::new(result.ledger)),
            (_, Some(error)) => return Err(error),
            _ => {
                let reason = paused_run.and_then(|run| run.reason.as_ref());
                return Err(Pause(reason.map_or_default(|reason| reason.verbatim().into())).into());
            }
        })
    }

    /// A different reviewer, or different review instructions, get a different ledger.
    pub fn get_ledger_path(&self) -> PathBuf {
        let key = Digest::from_value(&(
            &self.reviewer.parameters.reviewers,
            prompt::REVIEW_INSTRUCTIONS,
            self.repeat_index,
        ));
        self.get_directory().join(format!("{}.yaml", key.short()))
    }

    /// The directory's name is a digest, so that it does not reveal the variant to the reviewer.
    fn get_directory(&self) -> PathBuf {
        let key = match &self.variant.content {
            CaseContent::Files { base_files, files } => {
                Digest::from_value(&(&self.case.name, &self.case.goal, base_files, files))
            }
            CaseContent::Commit { commit, .. } => {
                Digest::from_value(&(commit, self.generated_globs))
            }
        };
        self.reviewer.get_cache_directory().join(key.short())
    }

    fn create_repository(&self) -> Result<(Repo, AuthorSnapshot)> {
        let repo = Repo::create(&self.get_directory().join("project"))?;
        repo.update_ref("refs/heads/main", |existing_tip| {
            existing_tip.cloned().map_or_else(|| commit_content(&repo, &self.variant.content), Ok)
        })?;
        let head = repo.head()?;
        let merge_base =
            head.as_ref().map(|head| repo.get_first_parent(head)).transpose()?.flatten();
        Ok((repo, AuthorSnapshot { head, merge_base, ..AuthorSnapshot::default() }))
    }

    fn create_ledger(
        &self,
        store: &Store,
        repo: &Repo,
        snapshot: &AuthorSnapshot,
    ) -> Result<Ledger> {
        let (spec_paths, exclusions) = match &self.variant.content {
            CaseContent::Files { files, .. } => {
                (files.iter().map(|(path, _)| path.clone()).collect(), ExclusionFilter::default())
            }
            CaseContent::Commit { .. } => (
                Vec::new(),
                ExclusionFilter::new(snapshot.merge_base.clone(), self.generated_globs),
            ),
        };
        let subject = match &snapshot.merge_base {
            Some(base) => Subject::Change { branch: None, base: base.to_string() },
            None => Subject::Spec { files: spec_paths },
        };
        let revision = import::create_author_revision(repo, &subject, &exclusions, snapshot)?;
        let goal = self.case.goal.as_deref().map(Into::into);
        let parameters = ReviewParameters { goal, ..self.reviewer.parameters.clone() };
        Ok(Ledger::new(store.name(), subject, parameters, revision))
    }
}

/// Commits `content` to `repo`. The commit has a parent unless `content` is a spec.
fn commit_content(repo: &Repo, content: &CaseContent<'_>) -> Result<CommitId> {
    let commit_files = |files: &FileTexts, parent: Option<&CommitId>| {
        let files: Vec<_> =
            files.iter().map(|(path, text)| (path.clone(), text.as_str().into())).collect();
        repo.commit_files(None, &files, parent.as_slice(), "Write it")
    };
    match content {
        CaseContent::Files { base_files, files } if base_files.is_empty() => {
            commit_files(files, None)
        }
        CaseContent::Files { base_files, files } => {
            commit_files(files, Some(&commit_files(base_files, None)?))
        }
        CaseContent::Commit { repo: source, commit } => repo.copy_change(source, commit),
    }
}

/// An invalid or refused reply counts as an answer: a retry would inflate the reviewer's score.
fn is_answered(ledger: &Ledger) -> bool {
    let has_unusable_reply =
        ledger.runs.last().is_some_and(|run| run.outcome == Some(RunOutcome::Error))
            && ledger.calls.last().is_some_and(|call| {
                matches!(call.outcome, CallOutcome::Invalid | CallOutcome::Refused)
            });
    has_unusable_reply || ledger.completed_reviews().next().is_some()
}
