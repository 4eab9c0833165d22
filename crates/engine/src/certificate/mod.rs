//! Certificates: a pass as an in-toto statement in a signed DSSE envelope.

pub mod ssh;
pub mod storage;
pub mod verify;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_schema::{
    Budget, CommitId, Digest, Ledger, Model, Pass, Subject, TreeId, UntrustedText,
};
use serde::{Deserialize, Serialize};

use self::ssh::{Key, Namespace, Signers};

/// The file, stored with a ledger, that holds the certificate of its latest pass.
pub const FILE_NAME: &str = "certificate.json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: StatementType,
    subject: [ResourceDescriptor; 1],
    predicate_type: PredicateType,
    pub predicate: Predicate,
}

#[derive(Serialize, Deserialize)]
enum StatementType {
    #[serde(rename = "https://in-toto.io/Statement/v1")]
    V1,
}

#[derive(Serialize, Deserialize)]
enum PredicateType {
    #[serde(rename = "urn:review-converge:certificate:v1")]
    V1,
}

#[derive(Serialize, Deserialize)]
struct ResourceDescriptor {
    name: String,
    digest: GitDigest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GitDigest {
    git_commit: CommitId,
    git_tree: TreeId,
}

#[derive(Serialize, Deserialize)]
pub struct Predicate {
    pub subject: Subject,
    author: Author,
    pub pass: Pass,
    pub curve: Vec<usize>,
    /// The summary of the certifier's last call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<UntrustedText>,
    budget: Budget,
    ledger_digest: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Author {
    Unknown,
    #[serde(untagged)]
    Models(Vec<Model>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    /// An ASCII-armored SSH signature, encoded again in base64.
    sig: String,
}

impl Statement {
    pub fn from_pass(ledger: &Ledger, pass: &Pass) -> Self {
        let tree = &ledger.revisions[ledger.rounds[pass.round - 1].revision - 1].tree;
        let digest = GitDigest { git_commit: pass.commit.clone(), git_tree: tree.clone() };
        let authors = Some(pass.parameters.authors.clone()).filter(|authors| !authors.is_empty());
        Self {
            kind: StatementType::V1,
            subject: [ResourceDescriptor { name: ledger.name.clone(), digest }],
            predicate_type: PredicateType::V1,
            predicate: Predicate {
                subject: ledger.subject.clone(),
                author: authors.map_or(Author::Unknown, Author::Models),
                pass: pass.clone(),
                curve: ledger.curve(),
                summary: (ledger.reviews().find(|(_, review)| review.call == pass.call))
                    .map(|(_, review)| review.summary.clone()),
                budget: ledger.budget.clone(),
                ledger_digest: Digest::from_value(ledger),
            },
        }
    }

    pub fn is_for_commit(&self, commit: &CommitId, tree: &TreeId) -> bool {
        let [ResourceDescriptor { digest, .. }] = &self.subject;
        (&digest.git_commit, &digest.git_tree, &self.predicate.pass.commit)
            == (commit, tree, commit)
    }

    pub fn to_envelope(&self, key: Option<&Key>) -> Result<Envelope> {
        let payload = serde_json::to_vec(self)?;
        let signature = key
            .map(|key| key.sign(Namespace::Certificate, &encode_for_signing(&payload)))
            .transpose()?;
        Ok(Envelope {
            payload_type: PAYLOAD_TYPE.into(),
            payload: BASE64_STANDARD.encode(payload),
            signatures: Vec::from_iter(signature.map(|armored_signature| Signature {
                sig: BASE64_STANDARD.encode(armored_signature),
            })),
        })
    }
}

impl Envelope {
    /// Decodes the statement without verifying the signature.
    pub fn decode_statement(&self) -> Result<Statement> {
        serde_json::from_slice(&self.decode_payload()?)
            .context("the envelope's payload is not a statement that this release supports")
    }

    /// Returns the principal in `signers` that signed the exact payload bytes.
    pub fn verify_signature(
        &self,
        signers: &Signers,
    ) -> Result<Result<String, ssh::SignatureError>> {
        let Some(Signature { sig }) = self.signatures.first() else {
            return Ok(Err(ssh::SignatureError::Unsigned));
        };
        signers.verify(
            Namespace::Certificate,
            &encode_for_signing(&self.decode_payload()?),
            &decode_base64(sig).unwrap_or_default(),
        )
    }

    fn decode_payload(&self) -> Result<Vec<u8>> {
        decode_base64(&self.payload)
            .filter(|_| self.payload_type == PAYLOAD_TYPE)
            .context("the envelope has no valid in-toto payload")
    }
}

/// DSSE allows both the standard and the URL-safe alphabet.
fn decode_base64(encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.replace('-', "+").replace('_', "/")).ok()
}

/// DSSE's pre-authentication encoding of `payload`.
fn encode_for_signing(payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [header.as_bytes(), payload].concat()
}
