//! Finds secret values in `key = value` text, URLs and connection strings.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex::Regex;

use super::names::{is_sample_password, is_secret_name};
use super::{MIN_LENGTH, REDACTED};

const MAX_AUTHORITY_BYTES: usize = 512;

/// A key, and a quoted or bare value.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z_][A-Za-z0-9_.-]*)["'\]]*([ \t]*(?:=>|:=|=|:)[ \t]*)(?:"([^"\n]*)"|'([^'\n]*)'|([^\s"',;&{\[]+))"#)
        .expect("the pattern is valid")
});

struct Assignment<'a> {
    key: &'a str,
    value: &'a str,
    /// Whether `value` is quoted, or follows a bare `=` as in an environment listing. Any other
    /// value may be an expression of a programming language.
    is_literal: bool,
}

fn list_assignments(text: &str) -> impl Iterator<Item = Assignment<'_>> {
    ASSIGNMENT.captures_iter(text).filter_map(|captures| {
        let key = captures.get(1)?.as_str();
        let quoted = captures.get(3).or(captures.get(4));
        let is_variable = &captures[2] == "=" && key == key.to_uppercase();
        let value = quoted.or(captures.get(5))?.as_str();
        Some(Assignment { key, value, is_literal: quoted.is_some() || is_variable })
    })
}

/// The literal values that `text` assigns to secret-named keys.
pub fn find_assigned_secrets(text: &str) -> Vec<String> {
    let is_secret = |Assignment { key, value, is_literal }: &Assignment<'_>| {
        // A bare `key` is nearly always a map key.
        *is_literal
            && value.len() >= MIN_LENGTH
            && !key.eq_ignore_ascii_case("key")
            && !is_sample_password(value)
            && !value.starts_with(['$', '<', '{', '['])
            && is_secret_name(key)
    };
    list_assignments(text).filter(is_secret).map(|assignment| assignment.value.into()).collect()
}

/// The token-like values that a log has after a secret-named key or flag, or an HTTP scheme.
pub fn find_logged_secrets(log: &str) -> Vec<String> {
    let words = log.split(|c: char| c.is_whitespace() || "\\\"'=:,;&?{}[]()<>".contains(c));
    let is_secret = |(label, value): &(&str, &str)| {
        let is_token = value.len() >= MIN_LENGTH
            && value.contains(|c: char| c.is_ascii_digit())
            && value.contains(char::is_alphabetic);
        let is_label =
            || is_secret_name(label) && !label.eq_ignore_ascii_case("key") && *label != "PASS";
        is_token
            && (["Bearer", "Basic"].contains(label) || (!label.contains(['/', '.']) && is_label()))
    };
    let pairs = words.filter(|word| !word.is_empty()).tuple_windows().filter(is_secret);
    pairs.map(|(_, value)| value.to_owned()).collect()
}

/// The values in a settings file or a token file that must not appear in a command's output.
pub fn list_file_values(text: &str) -> Vec<String> {
    const MIN_SECRET_LENGTH: usize = 4;
    let is_distinctive = |value: &str| value.len() >= MIN_LENGTH && !is_sample_password(value);
    let assigned = list_assignments(text).filter(|Assignment { key, value, .. }| {
        is_distinctive(value) || (value.len() >= MIN_SECRET_LENGTH && is_secret_name(key))
    });
    // An unquoted value may contain any character, and a line of a token file has no key.
    let line_values = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .map(|line| line.split_once(['=', ':']).map_or(line, |(_, value)| value).trim());
    let line_values = line_values.filter(|value| is_distinctive(value));
    let mut passwords: Vec<_> = text.lines().flat_map(find_connection_passwords).collect();
    passwords.retain(|password| is_distinctive(password));
    let values = assigned.map(|assignment| assignment.value).chain(line_values);
    values.map(str::to_owned).chain(passwords).collect()
}

/// The passwords in a URL or a connection string, both percent-encoded and decoded.
pub fn find_connection_passwords(text: &str) -> Vec<String> {
    let in_authorities = list_url_passwords(text).map(|range| &text[range]);
    let in_parameters = text.split(['?', '&', ';', ' ']).filter_map(|parameter| {
        let (key, value) = parameter.split_once('=')?;
        (is_secret_name(key) || key.eq_ignore_ascii_case("pwd")).then_some(value)
    });
    let add_decoded =
        |password: &str| [password.into(), percent_decode_str(password).decode_utf8_lossy().into()];
    in_authorities.chain(in_parameters).flat_map(add_decoded).collect()
}

pub fn redact_url_passwords(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut copied_end = 0;
    for range in list_url_passwords(text) {
        redacted.extend([&text[copied_end..range.start], REDACTED]);
        copied_end = range.end;
    }
    redacted + &text[copied_end..]
}

/// The range of the password in `text`, which follows a URL's `://`, unless the password or the
/// host is that of a sample or a development setting.
pub fn find_production_password(text: &str) -> Option<Range<usize>> {
    const MIN_RANDOM_LENGTH: usize = 12;
    const SAMPLE_WORDS: [&str; 6] = ["pass", "secret", "example", "test", "change", "token"];
    const RESERVED_LABELS: [&str; 6] = ["example", "test", "local", "localhost", "invalid", "127"];
    let (range, host) = parse_authority(text)?;
    let password = text[range.clone()].to_lowercase();
    let is_random = password.len() >= MIN_RANDOM_LENGTH
        && password.contains(|c: char| c.is_ascii_digit())
        && !password.contains(['$', '{', '<', '[', '('])
        && !SAMPLE_WORDS.iter().any(|word| password.contains(word));
    let is_public =
        host.contains('.') && !host.split(['.', ':']).any(|label| RESERVED_LABELS.contains(&label));
    (is_random && is_public).then_some(range)
}

fn list_url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(index, separator)| {
        let start = index + separator.len();
        let (range, _) = parse_authority(&text[start..])?;
        Some(start + range.start..start + range.end)
    })
}

/// The password's range and the host, if `text` starts with `user:password@host`.
fn parse_authority(text: &str) -> Option<(Range<usize>, &str)> {
    let text = &text[..text.floor_char_boundary(MAX_AUTHORITY_BYTES)];
    let authority = text.split(|c: char| c.is_whitespace() || "/\"'`".contains(c)).next()?;
    let (user_info, host) = authority.rsplit_once('@')?;
    let range = user_info.find(':')? + 1..user_info.len();
    (!range.is_empty()).then_some((range, host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_assigned_secrets_mixed_values_returns_only_literals() {
        let text = r#"PASSWORD = "hunter2-prod" token = read_token(path) API_KEY=ab12cd34ef key="user_name""#;
        assert_eq!(find_assigned_secrets(text), ["hunter2-prod", "ab12cd34ef"]);
    }

    #[test]
    fn find_logged_secrets_any_notation_returns_value() {
        let lines = [
            "password: V",
            "x-api-key: V",
            "Authorization: Bearer V",
            "--token V",
            "GET /a?access_token=V&b=1",
            r#"{\"password\":\"V\"}"#,
        ];
        for line in lines {
            assert_eq!(find_logged_secrets(&line.replace('V', "Zq81Zq81")), ["Zq81Zq81"], "{line}");
        }
    }

    #[test]
    fn find_logged_secrets_test_runner_output_returns_nothing() {
        assert_eq!(
            find_logged_secrets("PASS src/a1.test.js\ntests/token.py::test_a1 FAILED"),
            [""; 0]
        );
    }

    #[test]
    fn find_connection_passwords_url_returns_encoded_and_decoded() {
        assert_eq!(find_connection_passwords("redis://:p%40ss@db/0"), ["p%40ss", "p@ss"]);
    }

    #[test]
    fn find_connection_passwords_connection_string_returns_password() {
        assert_eq!(find_connection_passwords("Server=db;Pwd=abc;"), ["abc", "abc"]);
    }

    #[test]
    fn list_file_values_mixed_settings_excludes_plain_words() {
        let values =
            list_file_values("MODE=development\nDB_PASS=letmein\n{\"a\": \"x1-y2-z3-w4\"}\n");
        assert!(values.contains(&"letmein".into()) && values.contains(&"x1-y2-z3-w4".into()));
        assert!(!values.contains(&"development".into()));
    }
}
