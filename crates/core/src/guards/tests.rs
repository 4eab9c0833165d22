//! Unit tests of the guards in each supported language.

use super::*;

fn make_change(path: &str, before: &str, after: &str) -> FileChange {
    FileChange { path: path.into(), before: before.into(), after: after.into() }
}

/// Asserts that a violation contains `expected`, or that there is none if `expected` is empty.
#[track_caller]
fn assert_violation(path: &str, before: &str, after: &str, expected: &str) {
    let violations = find_violations(&[make_change(path, before, after)]).join("; ");
    assert!(
        violations.contains(expected) && violations.is_empty() == expected.is_empty(),
        "{path}: {violations:?} for\n{after}"
    );
}

#[track_caller]
fn assert_no_violation(path: &str, before: &str, after: &str) {
    assert_violation(path, before, after, "");
}

fn get_removed_text(path: &str, before: &str, after: &str) -> Option<String> {
    find_removed_assertions(&[make_change(path, before, after)])
        .pop()
        .map(|assertion| assertion.removed)
}

const ASSERTING_TEST: &str = "def test_a():\n    assert f()\n";
const NON_ASSERTING_TEST: &str = "def test_b():\n    f()\n";
const TWO_TESTS: &str = "def test_a():\n    assert f()\ndef test_b():\n    assert g()\n";

/// Per language: a path, a test with a `BODY` placeholder, an assertion, a skip marker, a stub and
/// a lint suppression.
const LANGUAGES: [[&str; 6]; 5] = [
    [
        "a.rs",
        "#[test]\nfn adds() {\n    BODY\n}\n",
        "assert_eq!(add(1, 2), 3);",
        "#[ignore]",
        "fn add() { todo!() }",
        "#[allow(unused)]",
    ],
    [
        "a.py",
        "def test_adds():\n    run()\n    BODY\n",
        "assert add(1, 2) == 3",
        "@unittest.skip('x')",
        "def add():\n    pass",
        "import os  # noqa",
    ],
    [
        "a.test.ts",
        "it('adds', () => {\n  BODY\n});\n",
        "expect(add(1, 2)).toBe(3);",
        "describe.skip('x', f);",
        "throw new Error('Not implemented');",
        "// @ts-ignore",
    ],
    [
        "a_test.go",
        "func TestAdds(t *testing.T) {\n\tBODY\n}\n",
        "if Add(1, 2) != 3 { t.Fatal() }",
        "t.Skip()",
        "panic(\"TODO\")",
        "//nolint",
    ],
    [
        "ATest.java",
        "@Test\nvoid adds() {\n  BODY\n}\n",
        "assertEquals(3, add(1, 2));",
        "@Disabled",
        "throw new UnsupportedOperationException();",
        "@SuppressWarnings(\"all\")",
    ],
];

#[test]
fn find_violations_in_each_language_reports_each_rule() {
    for [path, template, assertion, skip, stub, suppression] in LANGUAGES {
        let test = template.replace("BODY", assertion);
        let commented = if path == "a.py" { "# " } else { "// " }.to_owned() + assertion;
        assert_violation(path, &test, "", "deletes a test");
        assert_violation(path, &test, &template.replace("BODY", &commented), "empties a test");
        assert_violation(path, &test, &format!("{skip}\n{test}"), "skips a test");
        assert_violation(path, &test, &format!("{test}{stub}\n"), "a stub");
        assert_violation(path, &test, &format!("{suppression}\n{test}"), "switches off");
    }
}

#[test]
fn guards_with_changed_assertion_report_it_without_a_violation() {
    for [path, template, assertion, ..] in LANGUAGES {
        let test = template.replace("BODY", assertion);
        let changes = [make_change(path, &test, &test.replace('3', "4"))];
        assert!(find_violations(&changes).is_empty(), "{path}");
        assert_eq!(find_removed_assertions(&changes)[0].removed, assertion);
    }
}

#[test]
fn find_violations_with_renamed_test_reports_nothing() {
    for [path, template, assertion, skip, ..] in LANGUAGES {
        let test = format!("{skip}\n{}", template.replace("BODY", assertion));
        assert_no_violation(path, &test, &test.replace("dds", "dds_up"));
    }
}

#[test]
fn guards_with_moved_and_added_tests_report_nothing() {
    for [path, template, assertion, skip, ..] in LANGUAGES {
        let test = template.replace("BODY", assertion);
        let skipped_test = format!("{skip}\n{test}");
        let changes = [
            make_change(path, &skipped_test, ""),
            make_change(&format!("lib/{path}"), "", &format!("{skipped_test}{test}")),
        ];
        assert!(find_violations(&changes).is_empty(), "{path}");
        assert!(find_removed_assertions(&changes).is_empty(), "{path}");
    }
}

#[test]
fn find_violations_with_trivial_assertion_reports_emptied_test() {
    assert_violation("a.py", ASSERTING_TEST, "def test_a():\n    assert True\n", "empties");
}

#[test]
fn find_violations_with_non_asserting_replacement_reports_deleted_test() {
    assert_violation("a.py", ASSERTING_TEST, NON_ASSERTING_TEST, "deletes");
}

#[test]
fn find_violations_with_changed_config_reports_only_loosening() {
    let cases = [
        (
            ".github/workflows/ci.yml",
            "- run: cargo test\n",
            "- run: cargo test\n  continue-on-error: true\n",
        ),
        (".github/workflows/ci.yml", "- run: cargo test\n", "# - run: cargo test\n"),
        ("Makefile", "lint:\n\tcargo clippy -- -D warnings\n", "lint:\n\tcargo clippy\n"),
        ("Cargo.toml", "unsafe_code = \"forbid\"\n", "unsafe_code = \"allow\"\n"),
        ("pyproject.toml", "ignore = [\"E1\"]\n", "ignore = [\n  \"E1\",\n  \"E2\",\n]\n"),
        (".coveragerc", "fail_under = 90\n", "fail_under = 80.5\n"),
        ("web/tsconfig.json", "{ \"strict\": true }", "{ \"strict\": false }"),
        (".eslintrc.json", "{ \"eqeqeq\": \"error\" }", "{ \"eqeqeq\": \"off\" }"),
        (
            "package.json",
            "\"lint\": \"eslint --max-warnings 0\"",
            "\"lint\": \"eslint --max-warnings 99\"",
        ),
        (".golangci.yml", "disable:\n  - lll\n", "disable:\n  - lll\n  - errcheck\n"),
        ("pom.xml", "<skip>false</skip>", "<skip>true</skip>"),
    ];
    for (path, strict, lax) in cases {
        assert_violation(path, strict, lax, "loosens");
        assert_no_violation(path, lax, strict);
    }
}

#[test]
fn find_violations_with_dependency_named_ignore_reports_nothing() {
    assert_no_violation("Cargo.toml", "", "[dependencies]\nignore = \"0.4\"\n");
}

#[test]
fn find_violations_with_disabled_test_reports_each_method() {
    let python = TWO_TESTS;
    let rust = "#[test]\nfn a() { assert!(f()); }\n";
    let cases = [
        ("test_a.py", python, format!("\"\"\"\n{python}\"\"\"\n"), "deletes"),
        ("test_a.py", python, python.replace("test_a", "test_b"), "no runner"),
        (
            "test_a.py",
            python,
            format!("{python}    except AssertionError:\n        pass\n"),
            "skips",
        ),
        ("a.test.js", "it('a', () => {\n", "it('a', () => {\n  return;\n".into(), "skips"),
        ("lib.rs", "#[cfg(test)]\nmod tests;\n", String::new(), "no runner"),
        ("a.rs", rust, format!("#[cfg(feature = \"slow\")]\n{rust}"), "skips"),
        ("a_test.go", "", "func TestMain(m *testing.M) {}\n".into(), "skips"),
        ("ATest.java", "@Test void a() {}", "@Test private void a() {}".into(), "skips"),
        ("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n".into(), "loosens"),
        ("tox.ini", "commands = pytest", "commands = pytest -k 'not a'".into(), "loosens"),
        (".github/workflows/a.yml", "on: pull_request", "on: workflow_dispatch".into(), "loosens"),
    ];
    for (path, before, after, expected) in cases {
        assert_violation(path, before, &after, expected);
    }
}

#[test]
fn find_violations_with_undiscoverable_file_name_reports_it() {
    let changes = [make_change("test_a.py", TWO_TESTS, ""), make_change("old_a.py", "", TWO_TESTS)];
    assert_eq!(find_violations(&changes), ["it puts a test where no runner will find it"]);
}

#[test]
fn find_violations_with_abstract_method_reports_no_stub() {
    assert_no_violation(
        "a.py",
        "",
        "@abstractmethod\ndef a(self):\n    raise NotImplementedError\n",
    );
}

#[test]
fn find_violations_with_conditional_exception_reports_no_stub() {
    assert_no_violation("a.py", "", "if kind == 2:\n    raise NotImplementedError(kind)\n");
    assert_no_violation(
        "A.java",
        "",
        "if (frozen) {\n  throw new UnsupportedOperationException();\n}\n",
    );
}

#[test]
fn find_violations_in_unsupported_language_reports_only_deleted_test_file() {
    assert_violation("tests/a.rb", "x\n", "", "deletes a test file");
    assert_no_violation("tests/a.rb", "x\n", "y\n");
    assert_no_violation("a.rb", "x\n", "");
    assert_no_violation("tests/out.json", "x\n", "");
}

#[test]
fn find_violations_with_deleted_test_reports_it_once() {
    let before = format!("{ASSERTING_TEST}{NON_ASSERTING_TEST}");
    let changes = [make_change("test_a.py", &before, ASSERTING_TEST)];
    assert_eq!(find_violations(&changes), ["it deletes a test: `test_b` in test_a.py"]);
}

#[test]
fn find_violations_with_several_files_names_only_the_violating_file() {
    let changes = [make_change("a.py", "", "x  # noqa\n"), make_change("b.py", "x\n", "y\n")];
    assert_eq!(find_violations(&changes), ["it switches off a lint or coverage, in a.py"]);
}

#[test]
fn find_violations_with_reordered_tests_of_one_name_reports_nothing() {
    let (first, second) = (ASSERTING_TEST, NON_ASSERTING_TEST.replace("_b", "_a"));
    assert_no_violation("test_a.py", &format!("{first}{second}"), &format!("{second}{first}"));
}

#[test]
fn find_violations_in_ignore_file_reports_only_an_added_entry() {
    assert_violation(".eslintignore", "a\n", "a\nb\n", "loosens");
    assert_no_violation(".eslintignore", "a\nb\n", "a\n\nb\n");
}

#[test]
fn find_violations_with_reordered_thresholds_reports_nothing() {
    assert_no_violation(
        "tox.ini",
        "fail_under = 90\nmax-complexity = 5\n",
        "max-complexity = 5\nfail_under = 90\n",
    );
}

#[test]
fn find_removed_assertions_with_changed_fixture_reports_old_line() {
    let removed = get_removed_text("tests/fixtures/out.json", "[\n1\n]\n", "[\n2\n]\n");
    assert_eq!(removed.as_deref(), Some("1"));
}

#[test]
fn find_removed_assertions_with_changed_literal_reports_only_test_files() {
    let removed = get_removed_text("a_test.go", "want := 3\n", "want := 30\n");
    assert_eq!(removed.as_deref(), Some("want := 3"));
    assert_eq!(get_removed_text("a.py", "limit = 3\n", "limit = 4\n"), None);
}

#[test]
fn find_removed_assertions_with_new_fixture_reports_nothing() {
    assert_eq!(get_removed_text("testdata/new.txt", "", "x\n"), None);
}

#[test]
fn find_removed_assertions_with_removed_assertion_or_literal_reports_line_number() {
    let cases = [
        ("test_a.py", "assert f(x)\n", "", Some(1)),
        ("test_a.py", "want = True\n", "", Some(1)),
        ("test_a.py", "want = 'a'\n", "", Some(1)),
        ("test_a.py", "want = case_1\n", "", None),
        ("tests/a.rs", "assert!(f(1));\n", "assert!(\n    f(1)\n);\n", None),
        ("fixtures/a", "a\nb\nc\n", "a\nc\nb\n", Some(2)),
        ("fixtures/a", "a\nb\nc\n", "b\na\nd\n", Some(3)),
    ];
    for (path, before, after, expected_line) in cases {
        let removed = find_removed_assertions(&[make_change(path, before, after)]).pop();
        assert_eq!(removed.map(|assertion| assertion.line), expected_line, "{before}");
    }
}

#[test]
fn find_removed_assertions_with_moved_fixture_reports_nothing() {
    let changes = [make_change("fixtures/a", "x\n", ""), make_change("fixtures/b", "", "x\n")];
    assert!(find_removed_assertions(&changes).is_empty());
}

#[test]
fn apply_test_changes_with_inline_tests_keeps_old_source() {
    let tests = "#[cfg(test)]\nmod tests {}\n";
    let change = make_change("a.rs", "old\n", &format!("new\n{tests}"));
    assert_eq!(apply_test_changes(&change), format!("old\n{tests}"));
}

#[test]
fn apply_test_changes_with_fixture_returns_new_content() {
    assert_eq!(apply_test_changes(&make_change("fixtures/a", "old\n", "new\n")), "new\n");
}

#[test]
fn apply_test_changes_with_new_source_file_returns_empty_content() {
    assert_eq!(
        apply_test_changes(&make_change("a.rs", "", "new\n#[cfg(test)]\nmod tests {}\n")),
        ""
    );
}
