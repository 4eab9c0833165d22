//! Edge cases of git repositories, file names and git configuration.

use crate::support::*;

#[test]
fn converge_with_special_characters_in_file_names_uses_unescaped_names() {
    let env = TestEnv::with_change();
    let names = [
        "tab\there.py",
        "quo\"te.py",
        "back\\slash.py",
        "spa ce.py",
        "naïve 語.py",
        "-dash.py",
        "[glob]*.py",
    ];
    for name in names {
        env.write(name, "x = 1\n");
    }
    env.git("mv other.txt 'mövéd name.txt'");
    env.commit("price.py", CHANGED_CODE);
    let quoted_names = names.map(|name| shlex::try_quote(name).unwrap()).join(" ");
    env.script([
        reply_with_code_finding("A"),
        fix_files(&quoted_names, "F1"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge")
    .assert_passed();
    let request: serde_json::Value = serde_json::from_str(&env.read("../turns/1.request")).unwrap();
    for name in names {
        assert!(
            env.read_prompt(1).contains(&format!("+++ b/{name}\n"))
                && request["files"].as_array().unwrap().contains(&name.into())
        );
        assert_eq!(env.read(name), "x = 1\nFix 2.\n");
    }
    assert!(env.read_prompt(1).contains("--- a/other.txt\n+++ b/mövéd name.txt"));
}

#[test]
fn prompt_with_diff_config_and_attributes_is_unchanged() {
    let [default_env, configured_env] = [TestEnv::with_change(), TestEnv::with_change()];
    configured_env.write(".git/info/attributes", "*.py -diff\n*.txt diff=upper\n");
    for setting in [
        "diff.external false",
        "diff.upper.textconv false",
        "color.ui always",
        "diff.noprefix true",
        "diff.context 0",
        "status.showUntrackedFiles no",
    ] {
        configured_env.git(&format!("config {setting}"));
    }
    for env in [&default_env, &configured_env] {
        env.script([
            reply_with_code_finding("A"),
            fix_files("price.py other.txt new.py", "F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge").assert_passed();
    }
    assert_eq!(configured_env.read_prompt(4), default_env.read_prompt(4));
}

#[test]
fn certify_excludes_binary_file_but_reviews_text_with_nul_byte() {
    let env = TestEnv::with_change();
    env.write("logo.png", [0x89, b'P', b'N', b'G', 0, 0, 0, 13, 255, 254, 1]);
    env.commit("nul_byte.py", "# \0\nimport os\nos.system('something harmful')\n");
    assert_eq!(
        env.script([reply_no_findings()]).run_json("certify").assert_passed().json["pass"]["unread"],
        serde_json::json!([{ "path": "logo.png", "kind": "binary" }])
    );
    assert!(env.read_prompt(1).contains("something harmful"));
}

#[test]
fn certify_after_base_advances_reviews_only_branch_changes() {
    let env = TestEnv::with_change();
    env.git("switch -q main");
    env.commit("other.txt", "changed on the base\n");
    env.git("switch -q feature");
    env.script([reply_no_findings()]).run_json("certify").assert_passed();
    assert!(!env.read_prompt(1).contains("other.txt"));
}

#[test]
fn certify_in_shallow_clone_without_merge_base_suggests_unshallow() {
    let env = TestEnv::with_change();
    env.git(&format!(
        "clone -q --depth 1 --no-single-branch file://{} ../clone",
        env.repo.display()
    ));
    env.run_json("-C ../clone certify --base origin/main")
        .assert_exit_code(2)
        .assert_output_contains("--unshallow");
}

#[test]
fn prompt_for_spec_in_any_encoding_is_identical() {
    let utf16 =
        [0xfeff].into_iter().chain(SPEC.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let prompts =
        [SPEC.into(), format!("\u{feff}{}", SPEC.replace('\n', "\r\n")).into_bytes(), utf16].map(
            |bytes: Vec<u8>| {
                let env = TestEnv::with_spec();
                env.write("spec.md", bytes);
                env.write("review.toml", "\u{feff}reviewers = ['second']\r\n");
                assert_eq!(
                    env.script([reply_with_finding("A")])
                        .run_json("certify spec.md")
                        .assert_exit_code(1)
                        .json["findings"][0]["line"],
                    4
                );
                env.read_prompt(1)
            },
        );
    assert!(prompts.iter().all(|prompt| *prompt == prompts[0]));
}

#[test]
fn converge_in_nondefault_repository_configurations_passes() {
    let setups: [&[&str]; 5] = [
        &["init -q -b main --object-format=sha256"],
        &["init -q -b main", "config core.autocrlf true"],
        &[
            "init -q -b main",
            "config merge.ff false",
            "config merge.autoStash true",
            "config core.splitIndex true",
        ],
        &["init -q -b main", "sparse-checkout set nothing"],
        &[
            "init -q -b main ../primary",
            "-C ../primary commit -q --allow-empty -m Start",
            "-C ../primary worktree add -q ../repo",
        ],
    ];
    for setup in setups {
        let env = TestEnv::outside_git();
        for command in setup {
            env.git(command);
        }
        env.write("lib/a.txt", "a\n");
        env.git("add --sparse lib/a.txt");
        env.commit("spec.md", SPEC);
        env.script([
            reply_with_finding("A").with_commands("test -f lib/a.txt || exit 1"),
            fix_spec("F1"),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge spec.md").assert_passed();
        assert!(env.read("spec.md").contains("Fix 2."), "{setup:?}");
    }
}

#[test]
fn file_always_reported_modified_is_neither_tampering_nor_fix() {
    let env = TestEnv::with_spec();
    env.commit("other.txt", "line\r\n");
    env.write(".gitattributes", "*.txt text\n");
    env.git("add .gitattributes");
    env.git("commit -q -m Attributes");
    env.script(script_one_fix()).run_json("converge spec.md").assert_passed();
    assert_eq!(env.git("diff --name-only HEAD~1 HEAD"), "spec.md");
}

#[test]
fn converge_with_git_hook_variables_leaves_checkout_clean() {
    let mut env = TestEnv::with_spec();
    env.variables.extend([
        ("GIT_DIR", env.repo.join(".git").into()),
        ("GIT_INDEX_FILE", env.repo.join(".git/index").into()),
    ]);
    env.script([
        reply_with_finding("A"),
        fix_spec("F1").with_commands("git add -A"),
        reply_fixed("F1"),
        reply_no_findings(),
    ])
    .run_json("converge spec.md")
    .assert_passed();
    assert_eq!(env.git("status --short"), "");
}

#[test]
fn edit_hidden_by_index_flag_is_refused_and_voids_pass() {
    for flag in ["assume-unchanged", "skip-worktree"] {
        for (file, subject) in [("spec.md", "spec.md"), ("price.py", "")] {
            let env = TestEnv::with_change();
            env.git(&format!("update-index --{flag} {file}"));
            env.script([reply_no_findings()])
                .run_json(&format!("certify {subject}"))
                .assert_passed();
            if flag == "assume-unchanged" {
                std::fs::remove_file(env.repo.join(file)).unwrap();
                assert_ne!(env.run_json(&format!("verify {subject}")).code, Some(0));
            }
            env.write(file, "Something else\n");
            env.run_json(&format!("verify {subject}")).assert_exit_code(1);
            env.run_json(&format!("certify {subject}"))
                .assert_exit_code(2)
                .assert_output_contains(&format!("--no-{flag} {file}"));
        }
    }
}

#[test]
fn lfs_file_is_excluded_only_if_base_declares_it() {
    let env = TestEnv::with_change_on(&[(".gitattributes", "*.sql filter=lfs\n")]);
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 5\n", 0);
    env.write("fake_pointer.sh", pointer.replace("size 5", "size 5; something harmful"));
    env.commit("dump.sql", &pointer);
    assert_eq!(
        env.script([reply_no_findings()]).run_json("certify").assert_passed().json["pass"]["unread"],
        serde_json::json!([{ "path": "dump.sql", "kind": "binary" }])
    );
    assert!(env.read_prompt(1).contains("something harmful"));
    env.write(".gitattributes", "*.sql filter=lfs\n*.py filter=lfs\n");
    env.commit("price.py", pointer);
    env.run_json("certify").assert_exit_code(2).assert_output_contains("puts price.py in Git LFS");
}

#[test]
fn workspace_edit_hidden_from_git_is_detected() {
    let hide_commands = [
        "git update-index --assume-unchanged other.txt",
        "git update-index --skip-worktree other.txt",
        "rm other.txt; git -c core.ignoreStat=true checkout other.txt",
    ];
    for hide_command in
        hide_commands.map(|hide_command| format!("{hide_command}; echo hidden >other.txt"))
    {
        let env = TestEnv::with_change();
        let check_flags = format!("--check '{hide_command}' --check 'grep -q other other.txt'");
        env.script([
            reply_no_findings().with_commands(&hide_command),
            reply_with_code_finding("A"),
        ]);
        env.run_json(&format!("certify {check_flags}"))
            .assert_exit_code(1)
            .assert_findings("F1 open 1");
        env.script([
            fix_files("price.py", "F1").with_commands(&hide_command),
            reply_fixed("F1"),
            reply_no_findings(),
        ]);
        env.run_json("converge").assert_passed();
        assert_eq!(env.read("other.txt"), "hidden\n", "{hide_command}");
    }
}

#[test]
fn implementer_sparse_checkout_deletes_no_files() {
    let env = TestEnv::with_change_on(&[("lib/a.txt", "a\n")]);
    let fix = fix_files("price.py", "F1").with_commands("git sparse-checkout set nothing");
    env.script([reply_with_code_finding("A"), fix, reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge --check 'test -f lib/a.txt'").assert_passed();
}

#[test]
#[cfg(target_os = "linux")]
fn non_utf8_file_name_is_refused_until_renamed() {
    use std::os::unix::ffi::OsStrExt;

    let env = TestEnv::with_change();
    let non_utf8_path = env.repo.join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt"));
    env.script([reply_with_code_finding("A"), fix_files("price.py \"$(printf 'a\\351')\"", "F1")]);
    env.script([
        respond("fixed", "F1").with_commands("rm a?"),
        reply_fixed("F1"),
        reply_no_findings(),
    ]);
    env.run_json("converge").assert_passed();
    assert!(
        env.read_prompt(3).contains("not valid UTF-8") && env.read("price.py").contains("Fix 2.")
    );
    std::fs::write(&non_utf8_path, "x\n").unwrap();
    env.run_json("certify --uncommitted")
        .assert_exit_code(2)
        .assert_output_contains("not valid UTF-8");
    env.commit("price.py", CHANGED_CODE);
    env.run_json("certify").assert_exit_code(2).assert_output_contains("not valid UTF-8");

    env.git("switch -q -c renamed");
    std::fs::rename(non_utf8_path, env.repo.join("café.txt")).unwrap();
    env.commit("price.py", CHANGED_CODE);
    env.run_json("certify --base feature --dry-run").assert_exit_code(0);
}

#[test]
fn converge_on_spec_outside_sparse_checkout_keeps_file() {
    let env = TestEnv::with_spec();
    env.git("sparse-checkout set nothing");
    env.write("docs/new.md", SPEC);
    let review = reply_no_findings().with_findings([make_finding("A").with("path", "docs/new.md")]);
    env.script([review, fix_files("docs/new.md", "F1"), reply_fixed("F1"), reply_no_findings()]);
    env.run_json("converge docs/new.md").assert_passed();
    assert!(env.read("docs/new.md").contains("Fix 2."));
    env.run_json("verify docs/new.md").assert_passed();
}
