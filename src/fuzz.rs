//! Every parser that this project wrote, on text spliced from the tokens that they look for.
//!
//! `PROPTEST_CASES=200000 cargo test --release --lib fuzz` is the long version.

use std::path::Path;

use ledger_schema::{CommitId, FindingId, Ledger, Severity};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use review_core::convergence::build::objective;
use review_core::findings::anchor::Haystack;
use review_core::findings::similarity::TokenizedFinding;
use review_core::guards::{self, FileChange};
use review_core::verdict::authors;
use review_core::{slash_commands, text};
use review_engine::agent::{AgentError, script_references};
use review_engine::certificate::ssh::Signers;
use review_engine::config::Settings;
use review_engine::prompt::reply;
use review_engine::workspace::edits;
use review_engine::{lessons, secrets};

use crate::forge;
use crate::report::{comment, markdown, terminal};

/// Separated by `¦`.
const TOKENS: &str = "{¦}¦[¦]¦(¦)¦<¦>¦\"¦'¦`¦```¦\\¦,¦:¦;¦=¦/¦..¦.git¦@¦#¦|¦&¦-¦ ¦\t¦\n¦\r\n¦\0¦\u{1b}[¦\u{feff}¦\u{202e}¦é¦İ¦語¦🙂¦\
    0¦1¦-1¦1e999¦99999999999999999999¦F1¦null¦true¦\"findings\":[¦\"rulings\":[],¦\"responses\":[¦\"complete\":true¦\"id\":¦\
    /review ¦waive ¦Co-authored-by¦Claude Opus¦<noreply@anthropic.com>¦acme/¦##[¦<!-- review:finding ¦https://¦git@¦\
    sk-ant-api03-¦ghp_¦AKIA¦aB3dE5gH7jK9mN1pQ3sT¦-----BEGIN PRIVATE KEY-----¦-----END PRIVATE KEY-----¦ssh-ed25519 ¦\
    def test_a():¦assert ¦#[test]\nfn a() {¦#[cfg(test)]¦assert_eq!(¦it('a', ¦expect(¦func TestA(¦@Test¦skip¦\
    sh ¦cd ¦-m ¦./¦[limits]\n¦checks = ¦[[lesson]]\n¦format: ¦\"error\":¦\"message\":";

const PATHS: [&str; 7] =
    ["test_a.py", "src/a.rs", "a.test.ts", "a_test.go", "ATest.java", "package.json", "a.snap"];

fn arb_token_string() -> impl Strategy<Value = String> {
    let token = prop::sample::select(TOKENS.split('¦').collect::<Vec<_>>());
    let piece =
        prop_oneof![9 => token.prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

/// A valid reply with a major finding, in which a few bytes are replaced by tokens.
fn arb_mutated_review() -> impl Strategy<Value = String> {
    const REPLY: &str = r#"{"rulings":[],"findings":[{"title":"t","detail":"d","severity":"major"}],"summary":"s","complete":true}"#;
    let insertion = prop_oneof![
        Just(String::new()),
        prop::sample::select(TOKENS.split('¦').collect::<Vec<_>>()).prop_map(String::from),
        arb_token_string()
    ];
    (0..=REPLY.len(), 0..4_usize, insertion).prop_map(|(start, length, insertion)| {
        format!("{}{insertion}{}", &REPLY[..start], &REPLY[REPLY.len().min(start + length)..])
    })
}

#[test]
fn mutated_review_is_never_valid_without_its_finding() {
    let valid_count = std::cell::Cell::new(0);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let result = TestRunner::new(config).run(&arb_mutated_review(), |text| {
        let parsed = reply::parse_review(&text);
        if parsed.validity == reply::Validity::Valid {
            valid_count.update(|count| count + 1);
            prop_assert!(
                parsed.result.occurrences.iter().any(|finding| finding.severity == Severity::Major)
            );
        }
        Ok(())
    });
    result.unwrap();
    assert!(valid_count.get() > 0, "no mutation was valid, so none was tested");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn parsers_never_panic(text in arb_token_string(), other in arb_token_string()) {
        prop_assert!(reply::parse_review(&text).validity != reply::Validity::Valid && Ledger::from_yaml(&text).is_err());
        let _ = (reply::parse_fix(&text), reply::parse_turn(&text), reply::parse_plan(&text), reply::parse_edits(&text));
        let _ = (text.parse::<FindingId>(), text.parse::<CommitId>());
        let _ = (Settings::parse(&text, ""), lessons::render_for_prompt(&text), Signers::parse(text.clone(), ""));
        let _ = (slash_commands::is_slash_command(&text), comment::parse_finding_id(&text), objective::parse_metric_value(&text));
        let _ = (authors::parse_trailer_model("Co-authored-by", &text), AgentError::classify(None, &text));
        let _ = (forge::endpoint::parse_remote_url(&text), script_references::find_invoked_files(&text, Path::new("/nowhere")));
        let _ = (text::truncate_end(&text, other.len()), text::truncate_start(&text, other.len()));
        let likeness = TokenizedFinding::new(&text, &other, "").measure_similarity(&TokenizedFinding::new(&other, "", &text));
        prop_assert!((0.0..=1.0 + f64::EPSILON).contains(&likeness));
    }

    #[test]
    fn quote_is_found_at_its_line(before in arb_token_string(), quote in arb_token_string(), after in arb_token_string()) {
        let text = format!("{before}\nMARK{quote}\n{after}");
        let found = Haystack::new(text.clone()).find_nearest(&format!("MARK{quote}"), None);
        prop_assert_eq!(found.map(|lines| *lines.start()), Some(before.matches('\n').count() + 2));
        prop_assert!(Haystack::new(text).find_nearest(&after, Some(1)).is_none_or(|lines| !lines.is_empty()));
    }

    #[test]
    fn guards_accept_an_empty_edit(
        path in prop::sample::select(&PATHS[..]), before in arb_token_string(), after in arb_token_string(),
    ) {
        let change = |after: &String| [FileChange { path: path.into(), before: before.clone(), after: after.clone() }];
        let edited = change(&after);
        let _ = (guards::find_violations(&edited), guards::find_removed_assertions(&edited), guards::apply_test_changes(&edited[0]));
        prop_assert!(guards::find_violations(&change(&before)).is_empty() && guards::find_removed_assertions(&change(&before)).is_empty());
    }

    #[test]
    fn sanitized_text_is_inert(text in arb_token_string()) {
        prop_assert_eq!(secrets::find_secrets(&secrets::redact(&text)).count(), 0);
        let line = terminal::sanitize_line(&text);
        prop_assert!(!line.contains(char::is_control) && !line.contains("##["));
        prop_assert!(!markdown::escape_inline(&text).replace("\\<", "").contains(['<', '\n']));
        let is_inside = |path: &Path| path.is_relative() && path.iter().all(|part| part != ".." && part != ".git");
        prop_assert!(edits::normalize_relative_path(&text).ok().is_none_or(|path| is_inside(&path)));
    }
}
