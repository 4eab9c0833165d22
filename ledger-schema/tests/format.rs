//! Tests of the file format: round trips, and detection of corruption.

use std::path::Path;

use ledger_schema::{
    CommitId, Digest, Finding, FindingEvent, FindingId, HistoryEntry, Ledger, Model, Occurrence,
    Origin, Participant, ReadError, ReviewParameters, Revision, Severity, Status, Subject,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Creates a ledger with `text` in every kind of field that holds untrusted text.
fn make_ledger(text: &str) -> Ledger {
    let commit: CommitId = "1234567890".repeat(4).parse().unwrap();
    let reviewer = Participant::new(text, Model::new("acme/critic"));
    let parameters = ReviewParameters {
        goal: Some(text.into()),
        scope: ledger_schema::Scope::default(),
        spec: None,
        floor: Severity::Minor,
        implementer: None,
        reviewers: vec![reviewer.clone()],
        certifier: reviewer,
        fallback: None,
        visuals: Vec::new(),
        is_build: false,
        authors: Vec::new(),
        replacements: Vec::new(),
        same_model: false,
        extra_samples: 0,
        protected: Vec::new(),
        sandbox: None,
        setup: Some(text.into()),
        checks: vec![text.into()],
        final_checks: vec![],
    };
    let first_revision = Revision {
        commit: commit.clone(),
        tree: format!("12e{}", "4".repeat(37)).parse().unwrap(),
        merge_base: None,
        content: Digest::from_value(&text),
        bytes: 0,
        excluded_files: vec![],
        origin: Origin::Author { head: Some(commit.clone()), files: vec![text.into()] },
        delivered: true,
    };
    let occurrence = Occurrence {
        severity: Severity::Major,
        title: text.into(),
        detail: text.into(),
        done_when: Some(text.into()),
        path: Some(text.into()),
        line: Some(1),
        quote: Some(text.into()),
        same_as: None,
        basis: Some(ledger_schema::Basis::OutsideKnowledge),
        declared_new: true,
        matched_by_similarity: true,
        preexisting_rejected: false,
        preexisting: false,
        anchor: None,
        noted: None,
        split_into: None,
        external_source: None,
    };
    let entry = |event| HistoryEntry {
        round: 1,
        actor: text.into(),
        call: None,
        commit: commit.clone(),
        event,
        visit: false,
        status: Status::Open,
    };
    let subject = Subject::Spec { files: vec![text.into()] };
    let mut ledger = Ledger::new("spec".into(), subject, parameters, first_revision);
    ledger.findings.push(Finding {
        id: FindingId(1),
        title: text.into(),
        status: Status::Open,
        severity: Severity::Major,
        visits: 1,
        check: None,
        aliases: vec![],
        history: vec![
            entry(FindingEvent::Raised(Box::new(occurrence))),
            entry(FindingEvent::Claimed { note: text.into(), decision: None }),
            entry(FindingEvent::Edited),
        ],
    });
    ledger
}

fn arb_yaml_sensitive_text() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    let tokens = prop::sample::select(&[
        ": ", "#", " #", "\"", "'", "---", "...", "\n", "\r\n", "\r", "\t", " ", "- ", "? ", "|", ">",
        "&a", "*a", "!t", "%", "@", "`", "{", "]", ",", "\\", "null", "~", "no", "y", "true", "1e3",
        "0x1F", "0o7", "1_000", ".inf", ".nan", "1:30", "2027-01-04", "<<", "=", "+1", "007", "\0",
        "\x1b[31m", "\x7f", "\u{85}", "\u{a0}", "\u{feff}", "\u{2028}", "\u{fffe}", "é", "語", "🦀",
        "digest: x", "word",
    ][..]);
    let token_string = prop::collection::vec(tokens, 0..7).prop_map(|tokens| tokens.concat());
    prop_oneof![4 => token_string, 1 => any::<String>()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn yaml_with_arbitrary_text_round_trips(text in arb_yaml_sensitive_text()) {
        let ledger = make_ledger(&text);
        prop_assert_eq!(Ledger::from_yaml(&ledger.to_yaml())?, ledger);
    }
}

#[test]
fn from_yaml_with_bom_and_crlf_returns_same_ledger() {
    let ledger = make_ledger("two\nlines  \n");
    let windows_yaml = format!("\u{feff}{}", ledger.to_yaml().replace('\n', "\r\n"));
    assert_eq!(Ledger::from_yaml(&windows_yaml).unwrap(), ledger);
}

#[test]
fn from_yaml_truncated_at_any_byte_fails() {
    let yaml = make_ledger("words").to_yaml();
    for end in 0..yaml.trim_end().len() {
        assert!(
            Ledger::from_yaml(&yaml[..end]).is_err(),
            "a ledger truncated at byte {end} was accepted"
        );
    }
}

#[test]
fn from_yaml_with_edited_field_reports_digest_mismatch() {
    let yaml = make_ledger("words").to_yaml().replace("status: open", "status: fixed");
    std::assert_matches!(Ledger::from_yaml(&yaml), Err(ReadError::DigestMismatch));
}

#[test]
fn from_yaml_with_later_format_reports_unsupported_format() {
    let yaml = make_ledger("words").to_yaml().replace("format: 1", "format: 2\nnovelty: true");
    std::assert_matches!(Ledger::from_yaml(&yaml), Err(ReadError::UnsupportedFormat(2)));
}

#[test]
fn json_schema_matches_published_file() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("ledger.schema.json");
    let generated = format!("{:#}\n", ledger_schema::json_schema());
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let published = std::fs::read_to_string(path).unwrap();
    assert!(published == generated, "run the tests with UPDATE_GENERATED=1 to rewrite the schema");
}
