//! Signed certificates: each is valid in any clone, for one commit, one base and the allowed
//! signers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::*;

const SIGNERS_CONFIG: &str = "signers = 'signers'\n";

/// Certifies with `flags`, pushes, and pulls into a detached clone at `../fresh`.
fn certify_and_clone(env: &TestEnv, flags: &str) {
    env.repeat_reply("critic", &reply_no_findings())
        .run_json(&format!("certify {flags}"))
        .assert_passed();
    env.git("push -q --force origin feature");
    env.run_json("push").assert_exit_code(0);
    clone_and_pull(env);
}

fn clone_and_pull(env: &TestEnv) {
    env.clone_as("fresh", "");
    env.git("-C ../fresh switch -q --detach origin/feature");
    env.run_json("-C ../fresh pull").assert_exit_code(0);
}

fn decode_payload(envelope: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap())
        .unwrap()
}

#[test]
fn verify_in_fresh_clone_passes_without_agents_or_remote() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    certify_and_clone(&env, "--sign ../ci");
    env.clear_user_config();
    env.git("-C ../fresh remote set-url origin /nonexistent");
    let output = env.run_json("-C ../fresh verify").assert_passed().assert_curve(&[0]);
    assert_eq!(
        (&output.json["passed_at"], &output.json["signer"]),
        (&env.head().into(), &"ci".into())
    );
    env.run_text("-C ../fresh verify")
        .assert_output_contains("signed by ci")
        .assert_output_contains("Author       unknown");
}

#[test]
fn verify_with_other_check_or_subject_fails() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    certify_and_clone(&env, "--sign ../ci");
    env.run_json("-C ../fresh verify --check 'make test'")
        .assert_exit_code(1)
        .assert_output_contains("the check `make test`");
    env.run_json("-C ../fresh verify spec.md")
        .assert_exit_code(1)
        .assert_output_contains("another subject");
}

#[test]
fn verify_with_uncommitted_edits_passes_only_at_explicit_commit() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    certify_and_clone(&env, "--sign ../ci");
    env.write("../fresh/price.py", "edited\n");
    env.run_json("-C ../fresh verify")
        .assert_exit_code(1)
        .assert_output_contains("uncommitted edits to price.py");
    env.run_json("-C ../fresh verify --at HEAD").assert_passed();
}

#[test]
fn verify_after_base_change_new_commit_or_rebase_fails() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.commit("more.py", "x\n");
    certify_and_clone(&env, "--sign ../ci");
    env.run_json("-C ../fresh verify --base HEAD~1")
        .assert_exit_code(1)
        .assert_output_contains("the certified merge-base is");
    env.git("-C ../fresh commit -q --allow-empty -m More");
    env.run_json("-C ../fresh verify").assert_exit_code(1).assert_output_contains("no certificate");
    env.git("-C ../fresh switch -q main");
    env.git("-C ../fresh commit -q --allow-empty -m Newer");
    env.git("-C ../fresh rebase -q main origin/feature");
    env.run_json("-C ../fresh verify").assert_exit_code(1).assert_output_contains("no certificate");
}

#[test]
fn verify_with_unknown_signer_fails() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    certify_and_clone(&env, "--sign ../stranger");
    env.run_json("-C ../fresh verify")
        .assert_exit_code(1)
        .assert_output_contains("not among the allowed signers");
}

#[test]
fn verify_of_unsigned_pass_succeeds_only_locally_with_own_flag() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    certify_and_clone(&env, "");
    env.run_json("-C ../fresh verify").assert_exit_code(1).assert_output_contains("no certificate");
    env.run_json("verify").assert_exit_code(1);
    env.run_json("verify --own").assert_passed();
    env.run_json("-C ../fresh verify --own")
        .assert_exit_code(1)
        .assert_output_contains("no trusted signature");
}

#[test]
fn verify_without_signers_rejects_pulled_pass() {
    let env = TestEnv::with_remote("");
    certify_and_clone(&env, "--sign ../ci");
    env.run_json("-C ../fresh verify")
        .assert_exit_code(1)
        .assert_state("void")
        .assert_output_contains("no trusted signature");
    env.run_json("-C ../fresh verify --signers signers").assert_passed();
}

#[test]
fn signers_file_with_bom_crlf_and_quoted_name_is_accepted() {
    let env = TestEnv::with_remote("");
    certify_and_clone(&env, "--sign ../ci");
    env.write(
        "../saved",
        format!("\u{feff}# Keys\r\n\"The CI\" {}\r\n", env.read("../ci.pub").trim()),
    );
    env.run_json("-C ../fresh verify --signers ../saved").assert_passed();
}

#[test]
fn signers_file_with_only_a_public_key_is_rejected() {
    let env = TestEnv::with_remote("");
    certify_and_clone(&env, "--sign ../ci");
    env.run_json("-C ../fresh verify --signers ../ci.pub")
        .assert_exit_code(2)
        .assert_output_contains("lists no signer");
}

#[test]
fn verify_with_tampered_envelope_fails_until_original_is_pushed_again() {
    let edit_payload = |mut envelope: Value| {
        envelope["payload"] =
            BASE64_STANDARD.encode(decode_payload(&envelope).replace("major", "minor")).into();
        envelope
    };
    let strip_signatures = |envelope: Value| envelope.with("signatures", Vec::<Value>::new());
    let cases: [(&dyn Fn(Value) -> Value, _); 3] = [
        (&edit_payload, "the content was modified"),
        (&strip_signatures, "the signature is missing"),
        (&|_| Value::Null, "the envelope cannot be parsed"),
    ];
    for (tamper, expected_reason) in cases {
        let env = TestEnv::with_remote(SIGNERS_CONFIG);
        env.repeat_reply("critic", &reply_no_findings())
            .run_json("certify --sign ../ci")
            .assert_passed();
        env.run_json("push").assert_exit_code(0);
        env.edit_remote_ref("refs/review/certificates", |text| {
            tamper(serde_json::from_str(text).unwrap()).to_string()
        });
        clone_and_pull(&env);
        env.run_json("-C ../fresh verify")
            .assert_exit_code(1)
            .assert_output_contains(expected_reason);
        // A clone that has the original certificate keeps it, and can push it again.
        env.run_json("push").assert_exit_code(0);
        env.run_json("verify").assert_passed();
        env.run_json("-C ../fresh pull").assert_exit_code(0);
        env.run_json("-C ../fresh verify").assert_passed();
    }
}

#[test]
fn verify_with_signers_changed_on_branch_uses_base_signers() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.commit("signers", format!("ci {}", env.read("../stranger.pub")));
    env.commit("custom/keys", env.read("signers"));
    std::os::unix::fs::symlink("custom", env.repo.join("link")).unwrap();
    env.commit("review.toml", "signers = 'custom/keys'\n");
    certify_and_clone(&env, "--sign ../stranger");
    std::os::unix::fs::symlink("fresh", env.root.join("fresh-link")).unwrap();
    for flags in
        ["", "--signers signers", "--signers custom/../signers", "--signers ../fresh-link/signers"]
    {
        env.run_json(&format!("-C ../fresh verify {flags}"))
            .assert_exit_code(1)
            .assert_output_contains("not among the allowed signers");
    }
    for file in ["custom/keys", "link/keys"] {
        env.run_json(&format!("-C ../fresh verify --signers {file}"))
            .assert_exit_code(2)
            .assert_output_contains("not on the base");
    }
}

#[test]
fn policy_removed_on_branch_still_applies() {
    let env = TestEnv::with_remote(&format!("{SIGNERS_CONFIG}[policy]\nmin_reviewers = 2\n"));
    env.commit("review.toml", SIGNERS_CONFIG);
    env.repeat_reply("critic", &reply_no_findings())
        .run_json("certify --sign ../ci")
        .assert_exit_code(2)
        .assert_output_contains("`min_reviewers`");
    certify_and_clone(&env, "--sign ../ci --config review.toml");
    env.run_json("-C ../fresh verify")
        .assert_exit_code(1)
        .assert_output_contains("`min_reviewers`");
}

#[test]
fn verify_with_unmet_policy_condition_reports_the_condition() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.script([reply_with_code_finding("Empty list"), reply_no_findings()])
        .run_json("certify")
        .assert_exit_code(1);
    env.run_json("resolve F1 waive --reason 'Never empty'");
    env.run_json("certify --sign ../ci --author-model zenith/writer-2").assert_passed();
    let conditions = [
        (
            "reviewers = ['acme/*']",
            "reviewers = ['Zenith/*']",
            "zenith/critic-1 is not an allowed reviewer",
        ),
        ("min_reviewers = 2", "min_reviewers = 1", "1 model, but 2 required"),
        ("different_vendors = true", "", "a reviewer has the same vendor"),
        ("checks = ['make']", "", "`make` is not run"),
        ("floor = 'minor'", "floor = 'major'", "minor findings do not block"),
        ("waivers = ['lead']", "waivers = ['tester']", "Tester may not waive or defer F1"),
    ];
    for (unmet_policy, met_policy, expected_reason) in conditions {
        for signers in [SIGNERS_CONFIG, ""] {
            env.write("../policy.toml", format!("{signers}[policy]\n{unmet_policy}"));
            env.run_json("verify --config ../policy.toml")
                .assert_exit_code(1)
                .assert_output_contains(expected_reason);
            env.write("../policy.toml", format!("{signers}[policy]\n{met_policy}"));
            env.run_json("verify --config ../policy.toml").assert_passed();
        }
    }
    env.git("config user.name Lead");
    env.run_json("resolve F1 waive --reason Agreed");
    assert_eq!(
        env.run_json("certify --sign ../ci").assert_passed().json["pass"]["excused"][0]["by"],
        "Lead"
    );
    env.run_json("resolve F1 uphold --reason 'It can be empty'");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("the pass was revoked");
}

#[test]
fn certificate_is_in_toto_statement_that_ssh_keygen_verifies() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.git("config gpg.format ssh");
    env.git("config user.signingKey ../ci");
    env.script([reply_with_finding("A"), fix_spec("F1"), reply_fixed("F1"), reply_no_findings()])
        .run_json("converge spec.md --sign")
        .assert_passed();
    env.run_json("verify spec.md").assert_passed();
    let envelope: Value =
        serde_json::from_str(&env.read(".git/review/spec.yaml.d/certificate.json")).unwrap();
    let payload = decode_payload(&envelope);
    let statement: Value = serde_json::from_str(&payload).unwrap();
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(statement["subject"][0]["digest"]["gitTree"], env.git("rev-parse HEAD^{tree}"));
    assert_eq!(statement["predicate"]["author"], "unknown");
    assert!(
        env.read(".git/review/spec.yaml")
            .contains(statement["predicate"]["ledger_digest"].as_str().unwrap())
    );

    env.write(
        "../message",
        format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len()),
    );
    env.write(
        "../signature",
        BASE64_STANDARD.decode(envelope["signatures"][0]["sig"].as_str().unwrap()).unwrap(),
    );
    let verify_args = "-c 'ssh-keygen -Y verify -f signers -I ci -n review-certificate -s ../signature <../message'";
    assert!(env.command("sh", verify_args).output().unwrap().status.success());
}

#[test]
fn certify_with_unusable_signing_key_fails_before_any_call() {
    let env = TestEnv::with_remote("");
    env.run_json("certify --sign")
        .assert_exit_code(2)
        .assert_output_contains("no key to sign with");
    env.run_json("certify --sign price.py")
        .assert_exit_code(2)
        .assert_output_contains("cannot sign");
    assert_eq!(env.call_count(), 0);
}

#[test]
fn certify_with_author_model_as_reviewer_is_refused() {
    let env = TestEnv::with_change();
    env.run_json("certify --author-model zenith/critic-1")
        .assert_exit_code(2)
        .assert_output_contains("author are the same model");
}

#[test]
fn certify_with_co_author_trailer_records_author_model() {
    let env = TestEnv::with_change();
    env.repeat_reply("critic", &reply_no_findings());
    env.git(
        "commit -q --amend -m Change --trailer 'Co-authored-by: Claude <noreply@anthropic.com>'",
    );
    let pass = &env.run_json("certify").assert_passed().json["pass"];
    assert_eq!(
        (&pass["terms"]["authors"][0], &pass["independence"]),
        (&"anthropic/default".into(), &"different_vendors".into())
    );
}

#[test]
fn certify_in_fresh_clone_with_implementer_as_reviewer_is_refused() {
    // The fix commit identifies its implementer to a clone that does not have the ledger.
    let env = TestEnv::with_remote("");
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge")
    .assert_passed();
    env.git("push -q origin feature");
    env.clone_as("fresh", "-b feature");
    env.run_json("-C ../fresh certify --reviewer writer")
        .assert_exit_code(2)
        .assert_output_contains("acme/writer-1");
}

#[test]
fn pre_push_hook_allows_only_passed_commits_and_deletions() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.install_program(env!("CARGO_BIN_EXE_review"));
    env.run_json("init --hook pre-push").assert_exit_code(0);
    env.commit("price.py", "changed\n");
    assert!(!env.command("git", "push -q origin feature").output().unwrap().status.success());
    env.repeat_reply("critic", &reply_no_findings()).run_json("certify").assert_passed();
    env.git("push -q origin feature");
    env.git("push -q origin :feature");
}

#[test]
fn init_hook_with_existing_hook_is_refused() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.run_json("init --hook pre-push").assert_exit_code(0);
    env.run_json("init --hook pre-push")
        .assert_exit_code(2)
        .assert_output_contains("pre-push already exists");
}

#[test]
fn init_ci_creates_usable_signing_key_and_overwrites_no_file() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.repeat_reply("critic", &reply_no_findings());
    env.run_json("init --ci github")
        .assert_exit_code(0)
        .assert_output_contains("at the top of review.toml");
    assert_eq!(env.read("review.toml"), SIGNERS_CONFIG);
    env.run_json("init --ci gitlab").assert_exit_code(2).assert_output_contains("already exists");
    assert!(!env.exists(".gitlab"));
    env.run_json("certify --sign .git/review-ci-key").assert_passed();
    env.run_json("verify --signers .review-signers").assert_passed();
}

#[test]
fn verify_after_sync_with_unsettled_finding_rejects_certificate() {
    let env = TestEnv::with_remote(SIGNERS_CONFIG);
    env.clone_as("other", "-b feature");
    env.script([reply_with_code_finding("A"), reply_no_findings()])
        .run_json("certify")
        .assert_exit_code(1);
    env.run_json("-C ../other certify --sign ../ci").assert_passed();
    for command in ["push", "-C ../other push"] {
        env.run_json(command).assert_exit_code(0);
    }
    env.run_json("-C ../other verify")
        .assert_exit_code(1)
        .assert_output_contains("unsettled findings");
}

#[test]
fn verify_with_uncommitted_config_edit_still_applies_policy() {
    let env = TestEnv::with_remote("[policy]\nmin_reviewers = 2\n");
    env.repeat_reply("critic", &reply_no_findings()).run_json("certify").assert_passed();
    env.write("review.toml", "# Mine\n");
    env.run_json("verify").assert_exit_code(1).assert_output_contains("`min_reviewers`");
}
