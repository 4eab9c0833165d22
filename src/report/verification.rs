//! The output of `review verify` when it verifies certificates.

use review_core::status::State;
use review_engine::certificate::verify::VerifiedCertificate;
use serde_json::{Value, json};

use super::summary;
use super::terminal::{BOLD, ERROR, PLAIN, SUCCESS, TerminalBuffer};

/// The accepted certificate, or the reason that none was accepted.
pub type VerificationResult = Result<VerifiedCertificate, String>;

pub fn describe_result(result: &VerificationResult) -> String {
    match result {
        Ok(VerifiedCertificate { signer, predicate }) => {
            format!("passed at {}, signed by {signer}", predicate.pass.commit)
        }
        Err(reason) => reason.clone(),
    }
}

pub fn get_state(result: &VerificationResult) -> State {
    if result.is_ok() { State::Passed } else { State::Open }
}

pub fn render_result(result: &VerificationResult) -> TerminalBuffer {
    let mut buffer = TerminalBuffer::default();
    if let Ok(VerifiedCertificate { predicate, .. }) = result {
        buffer.span(SUCCESS, "PASS  ").line(PLAIN, describe_result(result));
        if let Some(summary) = &predicate.summary {
            buffer.field("Summary", summary.verbatim());
        }
        for (label, value) in summary::list_pass_fields(&predicate.pass) {
            buffer.field(label, value);
        }
    } else {
        buffer.span(ERROR, "OPEN  ").line(PLAIN, describe_result(result)).newline();
        buffer.span(BOLD, "Next: ").line(PLAIN, "`review pull` fetches certificates, and `review certify --sign` with a trusted key makes one");
    }
    buffer
}

/// `status` is the status object of the commit's ledger, if one exists locally.
pub fn to_json(result: &VerificationResult, status: Option<Value>) -> Value {
    let mut object =
        status.unwrap_or_else(|| super::json::serialize_status_without_ledger(None, ""));
    let certificate = result.as_ref().ok();
    let pass = certificate.map(|certificate| &certificate.predicate.pass);
    if result.is_ok() || matches!(object["state"].as_str(), None | Some("passed")) {
        object["state"] = json!(get_state(result));
    }
    if let Some(certificate) = certificate {
        object["summary"] = json!(certificate.predicate.summary);
        object["curve"] = json!(certificate.predicate.curve);
        object["void"] = Value::Null;
    }
    object["reason"] = describe_result(result).into();
    object["passed_at"] = json!(pass.map(|pass| &pass.commit));
    object["pass"] = json!(pass);
    object["signer"] = json!(certificate.map(|certificate| &certificate.signer));
    object
}
