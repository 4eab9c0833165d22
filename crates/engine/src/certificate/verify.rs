//! Verification that a commit has a certificate with a trusted signature that meets the
//! requirements.

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{CommitId, Independence, Subject};
use review_core::text;
use review_core::verdict::{self, PassRequirements};

use super::ssh::Signers;
use super::{Predicate, storage};
use crate::git::Repo;
use crate::store::catalog::Catalog;
use crate::subject::snapshot;

#[derive(Clone)]
pub struct CertificateVerifier<'a> {
    pub commit: &'a CommitId,
    /// Empty if the subject is a change.
    pub spec_files: &'a [String],
    /// The current merge-base. `None` if the commit is already merged, which accepts any
    /// merge-base.
    pub merge_base: Option<CommitId>,
    /// Whether uncommitted edits to the subject invalidate a certificate.
    pub checks_uncommitted_edits: bool,
    pub requirements: &'a PassRequirements,
    pub signers: &'a Signers,
}

pub struct VerifiedCertificate {
    pub signer: String,
    pub predicate: Predicate,
}

impl CertificateVerifier<'_> {
    /// Returns the first valid certificate for the commit, or a message with every failure reason.
    pub fn verify_commit(&self, repo: &Repo) -> Result<Result<VerifiedCertificate, String>> {
        let tree = repo.get_tree_id(self.commit)?;
        let mut failures = Vec::new();
        for envelope in storage::find_certificates(repo, self.commit)? {
            let Some((statement, envelope)) = envelope
                .ok()
                .and_then(|envelope| Some((envelope.decode_statement().ok()?, envelope)))
            else {
                failures.push("the envelope cannot be parsed".to_owned());
                continue;
            };
            let is_for_commit = statement.is_for_commit(self.commit, &tree);
            let predicate = statement.predicate;
            failures.push(match envelope.verify_signature(self.signers)? {
                Err(error) => error.to_string(),
                Ok(_) if !is_for_commit => "the statement is for another commit".into(),
                Ok(signer) => match self.find_rejection_reason(repo, &predicate)? {
                    Some(reason) => reason,
                    None => return Ok(Ok(VerifiedCertificate { signer, predicate })),
                },
            });
        }
        let commit = self.commit.short();
        Ok(Err(match failures.iter().unique().join("; ") {
            reasons if reasons.is_empty() => format!("there is no certificate for {commit} here"),
            reasons => format!("the certificate for {commit} is rejected: {reasons}"),
        }))
    }

    /// Whether the commit is stacked on `parent`, which has a valid certificate of its own.
    fn is_certified_parent(&self, repo: &Repo, parent: &CommitId) -> Result<bool> {
        let is_in_change = parent != self.commit
            && repo.has_ancestor(self.commit, parent)
            && self.merge_base.as_ref().is_some_and(|base| repo.has_ancestor(parent, base));
        let verifier = CertificateVerifier { commit: parent, ..self.clone() };
        Ok(is_in_change && verifier.verify_commit(repo)?.is_ok())
    }

    fn find_rejection_reason(
        &self,
        repo: &Repo,
        Predicate { subject, pass, .. }: &Predicate,
    ) -> Result<Option<String>> {
        let subject_files = match (subject, &pass.merge_base) {
            (Subject::Spec { files }, _) if files == self.spec_files => files.clone(),
            (Subject::Change { .. } | Subject::Patch { .. }, Some(certified_base))
                if self.spec_files.is_empty() =>
            {
                if let Some(current_base) =
                    self.merge_base.as_ref().filter(|current_base| *current_base != certified_base)
                    && !self.is_certified_parent(repo, certified_base)?
                {
                    return Ok(Some(format!(
                        "the certified merge-base is {}, but the current merge-base is {}",
                        certified_base.short(),
                        current_base.short()
                    )));
                }
                Vec::from_iter(repo.list_changed_paths(Some(certified_base), self.commit)?)
            }
            _ => return Ok(Some("the statement is for another subject".into())),
        };
        let unmet_requirements = self.requirements.list_unmet(pass);
        let edited_paths = if self.checks_uncommitted_edits {
            snapshot::list_edited_paths(repo, &subject_files)?
        } else {
            Vec::new()
        };
        // An unsigned ledger is enough to invalidate a pass.
        let catalog = Catalog::new(&repo.common_dir());
        let ledger_files = catalog.find_by_keys(&[self.commit.as_str(), pass.content.as_str()]);
        let recorded = ledger_files.iter().find_map(|ledger_file| {
            let ledger = &ledger_file.ledger;
            Some((ledger, ledger.verdicts.iter().find(|verdict| verdict.at == pass.at)?))
        });
        let disputing_ledger = ledger_files.iter().find(|ledger_file| {
            verdict::disputes_pass(&ledger_file.ledger, pass, recorded.map(|(ledger, _)| ledger))
        });
        Ok(if !unmet_requirements.is_empty() {
            Some(format!(
                "the certificate does not satisfy these requirements: {}",
                unmet_requirements.join(", ")
            ))
        } else if !edited_paths.is_empty() {
            Some(format!(
                "the certificate does not cover the uncommitted edits to {}",
                text::format_short_list(&edited_paths)
            ))
        } else if pass.independence == Independence::SameModel {
            Some("a model reviewed its own work".into())
        } else if recorded.is_some_and(|(_, verdict)| verdict.revoked) {
            Some("the pass was revoked because of a later blocking finding or a reviewer that is not independent".into())
        } else {
            disputing_ledger.map(|ledger_file| {
                format!(
                    "the ledger {} has unsettled findings against the same change",
                    ledger_file.ledger.name
                )
            })
        })
    }
}
