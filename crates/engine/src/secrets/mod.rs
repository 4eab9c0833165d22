//! Removes credentials from the environments of processes that do not need them, and redacts them
//! from all stored or printed text.

mod assignments;
mod names;
pub mod patterns;

use std::sync::{LazyLock, RwLock};

use aho_corasick::{AhoCorasick, MatchKind};
use percent_encoding::percent_decode_str;
use tokio::process::Command;

pub use self::assignments::{find_assigned_secrets, list_file_values};
pub use self::names::is_credentials_file;
use self::names::{is_sample_password, is_secret_http_field, is_secret_name};

const REDACTED: &str = "[redacted]";
/// Shorter values are placeholders, and would match ordinary words.
const MIN_LENGTH: usize = 8;

/// The environment's credentials.
#[derive(Default)]
struct SecretRegistry {
    variable_names: Vec<String>,
    /// The values of the variables in `variable_names`. A subject that contains one is rejected.
    values: Vec<String>,
    /// The credentials in URLs, connection strings and headers. They are only redacted, since a
    /// project's development settings often have the same ones.
    passwords: Vec<String>,
    redactor: Redactor,
}

static REGISTRY: LazyLock<RwLock<SecretRegistry>> = LazyLock::new(|| {
    let mut registry = SecretRegistry::default();
    for (name, value) in std::env::vars_os() {
        registry.passwords.extend(assignments::find_connection_passwords(&value.to_string_lossy()));
        name.to_str()
            .filter(|name| is_secret_name(name))
            .inspect(|name| registry.add_variable(name));
    }
    registry.passwords.retain(|value| is_distinctive(value));
    registry.rebuild_redactor();
    RwLock::new(registry)
});

fn is_distinctive(value: &str) -> bool {
    value.len() >= MIN_LENGTH && !is_sample_password(value)
}

impl SecretRegistry {
    fn add_variable(&mut self, name: &str) {
        self.variable_names.push(name.to_owned());
        self.values.extend(read_env_variable(name).filter(|value| is_distinctive(value)));
    }

    fn rebuild_redactor(&mut self) {
        self.redactor = Redactor::new(self.values.iter().chain(&self.passwords).cloned());
    }
}

/// Replaces a fixed set of values, as they are or as they appear inside a JSON string.
#[derive(Default)]
pub struct Redactor(Option<AhoCorasick>);

impl Redactor {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let add_escaped_form = |value: String| {
            let json = serde_json::Value::from(value.as_str()).to_string();
            [json[1..json.len() - 1].to_owned(), value]
        };
        let patterns: Vec<_> = values.into_iter().flat_map(add_escaped_form).collect();
        Self((!patterns.is_empty()).then(|| {
            let mut builder = AhoCorasick::builder();
            let automaton = builder.match_kind(MatchKind::LeftmostLongest).build(patterns);
            automaton.expect("the values are within the automaton's size limit")
        }))
    }

    pub fn redact(&self, text: &str) -> String {
        let Some(automaton) = &self.0 else { return text.to_owned() };
        automaton.replace_all(text, &vec![REDACTED; automaton.patterns_len()])
    }
}

/// The trimmed value of the environment variable `name`, unless it is unset or blank.
pub fn read_env_variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Treats the variable `name` as a credential, even if its name does not look like one.
pub fn register_secret_variable(name: &str) {
    let mut registry = REGISTRY.write().expect("no holder of this lock panics");
    registry.add_variable(name);
    registry.rebuild_redactor();
}

/// Redacts `value` from now on, if the HTTP header or query parameter `name` holds a credential. A
/// server may echo the credential decoded, or without its scheme or its cookie's name.
pub fn register_http_field(name: &str, value: &str) {
    if !is_secret_http_field(name) && !value.starts_with("Bearer ") {
        return;
    }
    let words = value.split([' ', ';']);
    let cookie_values = words.clone().filter_map(|word| Some(word.split_once('=')?.1));
    let forms = words.chain(cookie_values).chain([value]).flat_map(|form| {
        [form.to_owned(), percent_decode_str(form).decode_utf8_lossy().into_owned()]
    });
    let mut registry = REGISTRY.write().expect("no holder of this lock panics");
    for form in forms.filter(|form| is_distinctive(form)) {
        if !registry.passwords.contains(&form) {
            registry.passwords.push(form);
            registry.rebuild_redactor();
        }
    }
}

/// Removes every credential from `command`'s environment, except the names that `keep` accepts.
pub fn remove_credentials(command: &mut Command, keep: impl Fn(&str) -> bool) {
    for name in REGISTRY
        .read()
        .expect("no holder of this lock panics")
        .variable_names
        .iter()
        .filter(|name| !keep(name))
    {
        command.env_remove(name);
    }
}

/// Finds the matches of credential patterns in `text`, then the environment's credentials.
pub fn find_secrets(text: &str) -> impl Iterator<Item = patterns::SecretMatch> {
    let registry = REGISTRY.read().expect("no holder of this lock panics");
    let ranges = registry
        .values
        .iter()
        .filter_map(|value| text.find(value).map(|start| start..start + value.len()));
    patterns::find_matches(text).chain(
        ranges
            .map(|range| patterns::SecretMatch {
                range,
                kind: "a credential from your environment",
            })
            .collect::<Vec<_>>(),
    )
}

/// Redacts the environment's credentials and all matches of credential patterns from `text`.
pub fn redact(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut copied_end = 0;
    for secret in patterns::find_matches(text) {
        redacted.extend([&text[copied_end..secret.range.start], REDACTED]);
        // Keeping the newlines preserves the line numbers after the match.
        redacted.extend(text[secret.range.clone()].matches('\n'));
        copied_end = secret.range.end;
    }
    redacted.push_str(&text[copied_end..]);
    REGISTRY.read().expect("no holder of this lock panics").redactor.redact(&redacted)
}

/// Redacts a project command's output. It can afford more false positives than source text, so
/// this also covers `copied_values`, short passwords in URLs, and values of secret-named keys.
pub fn redact_output(output: &str, copied_values: &[String]) -> String {
    let output = redact(&anstream::adapter::strip_str(output).to_string());
    let mut values = find_assigned_secrets(&output);
    values.extend(assignments::find_logged_secrets(&output));
    values.extend(copied_values.iter().cloned());
    assignments::redact_url_passwords(&Redactor::new(values).redact(&output))
}
