//! Images that a check produces are sent to reviewers, with criteria declared before round 1.

use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_schema::Digest;

use crate::support::backends::{APIS, Backend};
use crate::support::mock::text_response;
use crate::support::*;

const WRITE_IMAGE: &str = "cp $TURNS/image shot.png";

fn format_visual_config(check: &str, criteria: &str) -> String {
    format!("[[visuals]]\ncheck = '{check}'\nimages = ['shot.png']\ncriteria = '{criteria}'")
}

/// Creates a change whose check writes a valid PNG. Returns the environment and the PNG bytes.
fn create_env_with_image() -> (TestEnv, Vec<u8>) {
    let env = TestEnv::with_change();
    env.script([reply_no_findings()]).run_json("certify spec.md").assert_passed();
    env.run_json("plot spec.md -o ../turns/image --format png").assert_exit_code(0);
    env.set_agent_config("images = true");
    env.append_user_config(&format_visual_config(WRITE_IMAGE, "The total is shown"));
    let bytes = std::fs::read(env.root.join("turns/image")).unwrap();
    (env, bytes)
}

/// Runs `certify` against a mock of `backend`, and returns its requests concatenated.
fn certify_and_capture_requests(env: &mut TestEnv, backend: Backend) -> String {
    let mock = env.connect_mock(&[backend], [text_response(reply_no_findings())]);
    let config = env.read("../home/.config/review/review.toml");
    let table = format!("[agents.{}]", backend.name());
    let config_with_images = if config.contains(&table) {
        config.replace(&table, &format!("{table}\nimages = true"))
    } else {
        format!("{config}\n{table}\nimages = true")
    };
    env.write("../home/.config/review/review.toml", config_with_images);
    env.run_json(&format!("certify --reviewer {}", backend.agent_pair()[1])).assert_passed();
    mock.requests().iter().map(ToString::to_string).collect()
}

/// Asserts that `backend` receives the image and its criteria.
pub fn assert_images_sent(backend: Backend) {
    let (mut env, bytes) = create_env_with_image();
    let requests = certify_and_capture_requests(&mut env, backend);
    assert!(
        requests.contains(&BASE64_STANDARD.encode(bytes)[..16])
            && requests.contains("The total is shown"),
        "{backend:?}"
    );
}

#[test]
fn images_are_sent_through_every_api() {
    APIS.into_iter().for_each(assert_images_sent);
}

#[test]
fn images_are_recorded_in_ledger_and_embedded_in_report() {
    let (env, bytes) = create_env_with_image();
    let certifier = reply_no_findings()
        .with_commands(r#"cp "$(grep -o '/[^"]*\.png' $REVIEW_REQUEST)" $TURNS/seen.png"#);
    env.script([
        reply_with_code_finding("A"),
        fix_files("price.py", "F1"),
        reply_fixed("F1"),
        certifier.clone(),
    ])
    .run_json("converge")
    .assert_passed();
    assert_eq!(env.read_ledger("feature").checks[0].images[0].digest, Digest::from_bytes(&bytes));
    let read_request_images = |call| {
        serde_json::from_str::<serde_json::Value>(&env.read(&format!("../turns/{call}.request")))
            .unwrap()["images"]
            .take()
    };
    assert_eq!(std::fs::read(env.root.join("turns/seen.png")).unwrap(), bytes);
    assert_eq!(read_request_images(3), serde_json::json!([]));
    assert!(env.run_text("report --format html").stdout.contains(&BASE64_STANDARD.encode(&bytes)));
    assert!(!env.exists("shot.png"));

    // Simulates a CI runner that has pulled the ledger without its evidence directory.
    env.run_shell("rm -r .git/review/feature.yaml.d $TURNS/seen.png");
    env.script([certifier]).run_json("certify --goal Other").assert_passed();
    assert_eq!(std::fs::read(env.root.join("turns/seen.png")).unwrap(), bytes);
}

#[test]
fn criteria_changed_after_first_round_void_pass_and_require_continue() {
    let (env, _) = create_env_with_image();
    env.script([reply_no_findings(), reply_no_findings()]).run_json("certify").assert_passed();
    env.set_agent_config("images = true");
    env.append_user_config(&format_visual_config(WRITE_IMAGE, "Anything will do"));
    env.run_json("verify").assert_exit_code(1).assert_output_contains("the criteria of");
    env.run_json("certify").assert_exit_code(2).assert_output_contains("before round 1");
    env.run_json("certify --continue").assert_passed();
    assert_eq!(env.call_count(), 3);
}

#[test]
fn reviewer_without_image_support_is_refused() {
    let (env, _) = create_env_with_image();
    let initial_call_count = env.call_count();
    env.set_agent_config("");
    env.append_user_config(&format_visual_config(WRITE_IMAGE, "Anything will do"));
    env.run_json("certify")
        .assert_exit_code(2)
        .assert_output_contains("critic cannot read the images");
    assert_eq!(env.call_count(), initial_call_count);
}

#[test]
fn check_without_newly_written_valid_image_fails() {
    let cases = [
        ("true", "was not made"),
        ("echo words >shot.png", "neither PNG nor JPEG"),
        (r#"printf "\211PNG\r\n\032\n" >shot.png"#, "neither PNG nor JPEG"),
        ("ln -s $TURNS/image shot.png", "symbolic link"),
    ];
    for (command, expected_message) in cases {
        let (env, bytes) = create_env_with_image();
        env.commit("shot.png", bytes);
        env.set_agent_config("images = true");
        env.append_user_config(&format_visual_config(
            &format!("if grep -q len price.py; then {command}; else {WRITE_IMAGE}; fi"),
            "Any",
        ));
        env.run_json("certify").assert_exit_code(1).assert_output_contains(expected_message);
    }
}

#[test]
#[ignore = "run scripts/test-browser"]
fn browser_screenshot_of_real_page_is_sent_in_request() {
    let mut env = TestEnv::with_change();
    env.commit("page.html", "<h1>Total: 5</h1>");
    let sandbox_flag = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let check = format!(
        "PATH={} chromium {flags} {sandbox_flag} --user-data-dir=$TMPDIR/profile --window-size=800,600 --screenshot=shot.png page.html",
        std::env::var("PATH").unwrap()
    );
    env.append_user_config(&format_visual_config(&check, "The total is shown"));
    let requests = certify_and_capture_requests(&mut env, APIS[0]);
    let digest = &env.read_ledger("feature").checks[0].images[0].digest;
    let screenshot =
        std::fs::read(env.repo.join(format!(".git/review/feature.yaml.d/image-{digest}.png")))
            .unwrap();
    assert_eq!(screenshot[16..20], 800_u32.to_be_bytes());
    assert!(requests.contains(&BASE64_STANDARD.encode(screenshot)));
}
