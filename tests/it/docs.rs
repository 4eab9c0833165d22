//! The documentation matches the binary.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn read_pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(format!("{PROJECT}/docs")).unwrap().flatten().map(|file| file.path());
    let pages = docs
        .filter(|path| path.extension().unwrap() == "md")
        .chain([Path::new(PROJECT).join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn extract_code_blocks(language: &str) -> Vec<String> {
    let extract_from_page = |(_, text): (_, String)| {
        let blocks =
            text.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        blocks.map(str::to_owned).collect::<Vec<_>>()
    };
    read_pages().into_iter().flat_map(extract_from_page).collect()
}

/// Each command runs in a project with a converged spec. It may fail on a missing agent, key, forge
/// or file, but not on argument parsing.
#[test]
fn documented_commands_are_accepted() {
    let env = TestEnv::with_remote("");
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    env.repeat_reply("critic", &reply_no_findings())
        .repeat_reply("writer", &reply_build_turn("true", false));
    let blocks = extract_code_blocks("sh");
    let commands =
        blocks.iter().flat_map(|block| block.lines()).flat_map(|line| line.split(" && "));
    let commands: Vec<_> = commands.filter_map(|command| command.strip_prefix("review ")).collect();
    assert!(commands.len() > 25);
    for command in
        commands.into_iter().filter_map(|command| command.split(" >").next()?.split(" | ").next())
    {
        let output = env.run_text(command);
        assert!(
            output.code.is_some_and(|code| code <= 5) && !output.stderr.starts_with("error:"),
            "review {command}: {}",
            output.stderr
        );
    }
}

#[test]
fn documented_config_examples_are_valid() {
    let env = TestEnv::outside_git();
    for block in
        extract_code_blocks("toml").into_iter().filter(|block| !block.contains("[[defects]]"))
    {
        env.write("review.toml", &block);
        assert!(
            !env.run_json("doctor critic --offline").combined_output().contains("is not valid"),
            "{block}"
        );
    }
}

#[test]
fn documentation_links_resolve_to_file_and_heading() {
    for (page, text) in read_pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"));
        for link in links {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = String::from_utf8_lossy(
                &fs::read(target).unwrap_or_else(|_| panic!("{link} in {}", page.display())),
            )
            .to_lowercase();
            let mut headings = text
                .lines()
                .filter_map(|line| Some(line.strip_prefix('#')?.trim_start_matches('#').trim()));
            let make_anchor = |title: &str| {
                title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            assert!(
                heading.is_empty() || headings.any(|title| make_anchor(title) == heading),
                "{link} in {}",
                page.display()
            );
        }
    }
}

#[test]
fn subcommands_have_completions_man_page_and_documentation() {
    let env = TestEnv::outside_git();
    let (help, completions) =
        (env.run_text("--help").stdout, env.run_text("completions bash").stdout);
    env.run_text("man pages").assert_exit_code(0);
    let names = (help.split("Options:\n").next().unwrap().lines())
        .filter(|line| line.starts_with("  ") && !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    for name in names {
        assert!(
            completions.contains(&format!("review,{name})"))
                && env.exists(&format!("pages/review-{name}.1")),
            "{name}"
        );
        assert!(
            env.read(&format!("{PROJECT}/docs/commands.md")).contains(&format!("`{name}")),
            "{name}"
        );
    }
}
