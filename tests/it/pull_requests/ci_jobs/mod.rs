//! The scripts of the generated CI jobs, end to end, against mocks of the forges, a model's API and
//! a release server. `scripts/test-packages` builds the archive and runs these tests.

mod runner;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tiny_http::{Response, Server};

use self::runner::Runner;
use crate::support::backends::Backend;
use crate::support::forge::ForgeKind::{self, GitHub, GitLab};
use crate::support::mock::{MockServer, text_response};
use crate::support::remote::ForgeFixture;
use crate::support::*;

const RUNNER_PROGRAMS: [&str; 9] =
    ["bash", "curl", "find", "gzip", "mktemp", "sed", "sha256sum", "sort", "tar"];
const SOURCE_VARIABLES: [(&str, &str); 2] =
    [("REVIEW_SOURCE", "source.git"), ("REVIEW_REF", "abc")];

/// A project that pins an older Rust toolchain, after the steps that `review init --ci` lists.
fn create_project(forge_kind: ForgeKind, reply: ScriptedReply) -> (ForgeFixture, MockServer) {
    let mut fixture = ForgeFixture::new(forge_kind, "reviewers = ['anthropic']");
    let env = &mut fixture.env;
    env.clear_user_config();
    let model = env.connect_mock(&[Backend::Anthropic], [text_response(reply)]);
    for program in RUNNER_PROGRAMS {
        env.install_program(program);
    }
    for fake in ["cargo", "rustup"] {
        env.install_program(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/ci").join(fake));
    }
    env.git("switch -q main");
    env.write("rust-toolchain.toml", "[toolchain]\nchannel = '1.70'\n");
    env.write(".cargo/config.toml", "build.target = 'wasm32-unknown-unknown'\n");
    env.run_json(&format!("init --ci {forge_kind:?}")).assert_exit_code(0);
    let key = env.read(".git/review-ci-key");
    env.set_variables(&[("REVIEW_SIGNING_KEY", &key)]);
    env.commit("review.toml", "signers = '.review-signers'\nreviewers = ['anthropic']\n");
    env.git("rebase -q main feature");
    env.git("push -q --force origin main feature");
    fixture.push(1);
    (fixture, model)
}

fn get_archive_path() -> PathBuf {
    std::env::var_os("RELEASE_ARCHIVE").expect("run scripts/test-packages").into()
}

fn compute_archive_digest() -> String {
    let output = std::process::Command::new("sha256sum").arg(get_archive_path()).output().unwrap();
    String::from_utf8_lossy(&output.stdout[..64]).into_owned()
}

/// Runs the workflow with a release server that answers one request, and with `digest` pinned.
fn run_with_archive(fixture: &ForgeFixture, digest: &str) -> CommandOutput {
    let server = Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}/review.tar.gz", server.server_addr());
    let archive = File::open(get_archive_path()).unwrap();
    std::thread::spawn(move || server.recv()?.respond(Response::from_file(archive)));
    let variables = [("REVIEW_ARCHIVE_URL", &*url), ("REVIEW_ARCHIVE_SHA256", digest)];
    Runner::new(fixture, &variables).run_workflow()
}

#[test]
#[ignore = "run scripts/test-packages"]
#[expect(clippy::print_stdout, reason = "the time is reported, and not asserted")]
fn job_with_release_archive_publishes_pass_without_building() {
    let digest = compute_archive_digest();
    for forge_kind in [GitHub, GitLab] {
        let (fixture, model) = create_project(forge_kind, reply_no_findings());
        let started = Instant::now();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                wait_until("the first model call", || !model.requests().is_empty());
                println!(
                    "{forge_kind:?}: the first model call came after {:.1?}",
                    started.elapsed()
                );
            });
            run_with_archive(&fixture, &digest).assert_exit_code(0);
        });
        assert!(fixture.forge.summary().contains("Review: PASS"));
        fixture.assert_job_status("success");
        assert!(!fixture.env.exists("../turns/toolchain.log"));
        fixture.env.run_json("pull").assert_exit_code(0);
        fixture.env.run_json("verify").assert_passed();
    }
}

#[test]
#[ignore = "run scripts/test-packages"]
fn job_with_blocking_finding_fails() {
    for forge_kind in [GitHub, GitLab] {
        let (fixture, _model) = create_project(forge_kind, reply_with_code_finding("Empty list"));
        run_with_archive(&fixture, &compute_archive_digest()).assert_exit_code(1);
        assert!(fixture.forge.summary().contains("Empty list"));
    }
}

#[test]
#[ignore = "run scripts/test-packages"]
fn job_with_wrong_or_missing_digest_fails_before_running_binary() {
    for forge_kind in [GitHub, GitLab] {
        let (fixture, _model) = create_project(forge_kind, reply_no_findings());
        run_with_archive(&fixture, &"0".repeat(64))
            .assert_exit_code(1)
            .assert_output_contains("did NOT match");
        let output = run_with_archive(&fixture, "").assert_output_contains("SHA256SUMS");
        assert_ne!(output.code, Some(0));
        assert_eq!(fixture.forge.state().log.len(), 0);
    }
}

#[test]
#[ignore = "run scripts/test-packages"]
fn job_without_archive_builds_once_outside_project() {
    for forge_kind in [GitHub, GitLab] {
        let (fixture, _model) = create_project(forge_kind, reply_no_findings());
        for _ in 0..2 {
            Runner::new(&fixture, &SOURCE_VARIABLES).run_workflow().assert_exit_code(0);
        }
        let log = fixture.env.read("../turns/toolchain.log");
        assert_eq!(
            log.lines().filter(|line| line.starts_with("cargo install")).count(),
            1,
            "{log}"
        );
        let own_toolchain = concat!("rustup run ", env!("CARGO_PKG_RUST_VERSION"), " cargo");
        assert_eq!(log.contains(own_toolchain), forge_kind == GitHub, "{log}");
    }
}

#[test]
#[ignore = "run scripts/test-packages"]
fn gitlab_build_job_with_committed_binary_fails() {
    let (fixture, _model) = create_project(GitLab, reply_no_findings());
    fixture.env.commit(".review-build/bin/review", "true\n");
    fixture.env.git("push -q origin feature");
    Runner::new(&fixture, &SOURCE_VARIABLES)
        .run_workflow()
        .assert_exit_code(1)
        .assert_output_contains("must not contain .review-build");
}

#[test]
#[ignore = "run scripts/test-packages"]
fn binstall_metadata_names_archive_and_its_binary() {
    let manifest: toml::Table = include_str!("../../../../Cargo.toml").parse().unwrap();
    let host =
        std::process::Command::new("rustc").args(["--print", "host-tuple"]).output().unwrap();
    let expand = |key: &str| {
        (manifest["package"]["metadata"]["binstall"][key].as_str().unwrap())
            .replace("{ version }", env!("CARGO_PKG_VERSION"))
            .replace("{ target }", String::from_utf8_lossy(&host.stdout).trim())
            .replace("{ bin }{ binary-ext }", "review")
    };
    let archive = get_archive_path();
    assert_eq!(Path::new(&expand("pkg-url")).file_name(), archive.file_name());
    let listing = std::process::Command::new("tar")
        .arg("-tzf")
        .arg(archive)
        .arg(expand("bin-dir"))
        .output()
        .unwrap();
    assert!(listing.status.success());
}
