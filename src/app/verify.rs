//! Decides whether a commit may be merged: by a signed certificate, or else by its ledger.

use anyhow::Result;
use ledger_schema::{CommitId, Subject};
use review_engine::certificate::verify::CertificateVerifier;
use review_engine::error::usage_error;
use review_engine::git::base;
use review_engine::store::catalog::Catalog;
use review_engine::subject::RepoContext;
use review_engine::subject::lookup::{self, LookupFallback};

use super::context::Context;
use super::evaluation::StatusRequest;
use super::ledgers;
use super::options::{Requirements, SubjectSelector};
use super::signing::SignerOptions;
use super::status::LedgerStatus;
use crate::report::verification;

#[derive(Default)]
pub struct VerifyOptions {
    pub subject: SubjectSelector,
    /// A revision to verify instead of the checkout.
    pub revision: Option<String>,
    pub signers: SignerOptions,
    /// Whether a local pass is sufficient, regardless of the signers and the policy.
    pub accepts_local_pass: bool,
    pub requirements: Requirements,
}

/// The evidence that decides the result.
pub enum Verification {
    Certificate(Box<verification::VerificationResult>),
    Ledger(Box<LedgerStatus>),
    Unreviewed,
}

impl VerifyOptions {
    pub fn verify_subject(&self, context: &Context) -> Result<Verification> {
        let Some((repo_context, request)) = self.resolve_request(context)? else {
            return Ok(Verification::Unreviewed);
        };
        if !self.accepts_local_pass
            && let Some(result) =
                check_certificates(context, &repo_context, &request, &self.signers)?
        {
            if self.subject.patch.is_some() && self.revision.is_none() {
                return Err(usage_error(
                    "a certificate is for a commit, and not for a patch file",
                    "Name the commit with `--at`",
                ));
            }
            return Ok(Verification::Certificate(result.into()));
        }
        let status = self.evaluate_ledger(context, repo_context, &request)?;
        Ok(status.map_or(Verification::Unreviewed, |status| Verification::Ledger(status.into())))
    }

    /// The status of the subject's ledger, whether or not a certificate is required.
    pub fn find_status(&self, context: &Context) -> Result<Option<LedgerStatus>> {
        let Some((repo_context, request)) = self.resolve_request(context)? else { return Ok(None) };
        self.evaluate_ledger(context, repo_context, &request)
    }

    fn resolve_request(&self, context: &Context) -> Result<Option<(RepoContext, StatusRequest)>> {
        let Some(repo_context) =
            RepoContext::discover(&context.working_directory, &self.subject.files)?
        else {
            return Ok(None);
        };
        let repo = &repo_context.repo;
        let at = self.revision.as_deref().map(|name| repo.require_commit(name)).transpose()?;
        if let Some(name) = &self.requirements.base {
            base::resolve_base(repo, name)?;
        }
        let request = StatusRequest {
            commit: at,
            requirements: self.requirements.clone(),
            ignores_policy: self.accepts_local_pass,
            ..StatusRequest::default()
        };
        Ok(Some((repo_context, request)))
    }

    fn evaluate_ledger(
        &self,
        context: &Context,
        repo_context: RepoContext,
        request: &StatusRequest,
    ) -> Result<Option<LedgerStatus>> {
        let repo = &repo_context.repo;
        let has_base = self.requirements.base.is_some();
        // A spec's pass must never substitute for a review of the code on the same branch.
        let is_merged = |commit: CommitId| {
            repo.find_default_branch()
                .is_some_and(|default| repo.has_ancestor(&default.commit, &commit))
        };
        let commit = request.commit.clone().or(repo.head()?);
        let has_no_change = !has_base && commit.clone().is_none_or(is_merged);
        let fallback =
            if has_no_change { LookupFallback::Specs } else { LookupFallback::ChangesOnly };
        let mut ledger_file = ledgers::select_ledger(
            context,
            &repo_context,
            &self.subject,
            request.commit.as_ref(),
            fallback,
        )?;
        let ledger = ledger_file.as_ref().map(|ledger_file| &ledger_file.ledger);
        if has_base && ledger.is_some_and(|ledger| ledger.subject.base().is_none()) {
            return Err(usage_error(
                "the selected ledger is about a spec or an audit, which has no base",
                "Omit `--base` or `--ledger`",
            ));
        }
        let is_selected = self.subject.is_named() || context.ledger_path.is_some();
        let is_blocked = ledger.is_some_and(|ledger| ledger.unsettled().next().is_some());
        if let Some(commit) = commit.filter(|_| !(is_selected || has_no_change || is_blocked)) {
            ledger_file =
                request.find_covering_spec(context, &repo_context, &commit)?.or(ledger_file);
        }
        let Some(ledger_file) = ledger_file else { return Ok(None) };
        LedgerStatus::evaluate(context, repo_context, ledger_file, request).map(Some)
    }
}

/// The result of verifying the certificates, or `None` if no signers are configured.
pub fn check_certificates(
    context: &Context,
    repo_context: &RepoContext,
    request: &StatusRequest,
    signer_options: &SignerOptions,
) -> Result<Option<verification::VerificationResult>> {
    let repo = &repo_context.repo;
    let files = &repo_context.files;
    let has_base = request.requirements.base.is_some();
    let Some(commit) = &request.commit.clone().or(repo.head()?) else { return Ok(None) };
    // A ledger only suggests the base here, so an error in loading it is ignored.
    let ledger_file = match repo.current_branch() {
        // The search by commit would parse the spec's own ledger, which has no base.
        branch @ Some(_) if !files.is_empty() && request.commit.is_none() => {
            let change = Subject::Change { branch, base: String::new() };
            Catalog::new(&repo.common_dir()).find_newest_ledger(&change)
        }
        _ => lookup::find_default_ledger(repo, Some(commit), LookupFallback::ChangesOnly),
    };
    let ledger = ledger_file.ok().flatten().map(|ledger_file| ledger_file.ledger);
    let ledger = ledger.filter(|ledger| base::find_recorded_branch(ledger).is_some());
    let base = request.select_base(context, repo, commit, ledger.as_ref())?;
    let trusted_base = base.as_ref().map(|base| &base.trusted);
    let settings = request.load_settings(context, repo_context, trusted_base)?;
    let trusted_commit = trusted_base.map(|base| &base.commit);
    let Some(signers) = &signer_options.load_signers(context, repo, &settings, trusted_commit)?
    else {
        return Ok(None);
    };
    let merge_base = if files.is_empty() {
        let base = base.ok_or_else(base::no_default_branch_error)?;
        // Each branch of a stack needs a certificate, down to the trusted branch.
        let base = if has_base { base.reference } else { base.long_lived.unwrap_or(base.trusted) };
        // Once a commit is merged, only its certificate records its merge-base.
        Some(base::require_merge_base(repo, &base, commit)?)
            .filter(|merge_base| merge_base != commit || has_base)
    } else {
        None
    };
    let requirements = &request.build_requirements(context, repo_context, &settings, None)?;
    CertificateVerifier {
        commit,
        spec_files: files,
        merge_base,
        checks_uncommitted_edits: request.commit.is_none(),
        requirements,
        signers,
    }
    .verify_commit(repo)
    .map(Some)
}
