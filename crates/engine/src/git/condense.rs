//! Removes the parts of a text file that no reviewer can evaluate: a notebook's outputs, and
//! embedded base64.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use ledger_schema::{Digest, ExclusionReason};
use regex::{Captures, Regex};
use serde_json::{Map, Value};

/// A shorter run of base64, such as a key or a checksum, is shown.
const MIN_BASE64_BYTES: usize = 4096;
const CELL_MARKER: &str = "# %%";
/// The keys of a notebook cell that are shown, or that hold only an identifier.
const SOURCE_CELL_KEYS: [&str; 4] = ["cell_type", "source", "id", "execution_count"];

/// Base64 on one line, or wrapped as in MIME.
static BASE64_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[A-Za-z0-9+/]{60,}(?:\r?\n[A-Za-z0-9+/]{60,})*={0,2}")
        .expect("the pattern is valid")
});

/// A file without the parts that are not shown.
pub struct CondensedText {
    pub text: String,
    pub reason: ExclusionReason,
    /// The digest of each part that was removed.
    pub omitted: BTreeSet<String>,
}

/// Condenses the `bytes` of the file at `path`. Returns `None` if all of them are worth reading.
pub fn condense_file(path: &str, bytes: &[u8]) -> Option<CondensedText> {
    let text = str::from_utf8(bytes).ok()?;
    let is_notebook = Path::new(path).extension().is_some_and(|extension| extension == "ipynb");
    let mut omitted = BTreeSet::new();
    if let Some(sources) = is_notebook.then(|| render_notebook(text, &mut omitted)).flatten() {
        let text = replace_base64(&sources, &mut omitted).unwrap_or(sources);
        return Some(CondensedText { text, reason: ExclusionReason::NotebookOutputs, omitted });
    }
    let text = replace_base64(text, &mut omitted)?;
    Some(CondensedText { text, reason: ExclusionReason::Base64, omitted })
}

/// Whether `run` mixes its characters as encoded data does, unlike an expression such as `a1+b2+c3`.
fn has_base64_distribution(run: &[u8]) -> bool {
    let count = |predicate: fn(&u8) -> bool| run.iter().filter(|byte| predicate(byte)).count();
    count(u8::is_ascii_uppercase) >= run.len() / 4
        && count(u8::is_ascii_lowercase) >= run.len() / 10
        && count(|byte| *byte == b'+') <= run.len() / 16
}

/// Replaces each long run of base64 in `text` with its size and digest, so that a change to it is
/// visible. Returns `None` if there is no such run.
fn replace_base64(text: &str, omitted: &mut BTreeSet<String>) -> Option<String> {
    if text.len() < MIN_BASE64_BYTES {
        return None;
    }
    let replaced = BASE64_REGEX.replace_all(text, |captures: &Captures<'_>| {
        let run = &captures[0];
        if run.len() < MIN_BASE64_BYTES || !has_base64_distribution(run.as_bytes()) {
            return run.to_owned();
        }
        let digest = Digest::from_value(&run).to_string();
        let placeholder = format!("<{} bytes of base64, not shown; {digest}>", run.len());
        omitted.insert(digest);
        placeholder
    });
    (replaced != text).then(|| replaced.into_owned())
}

/// Renders the source of each cell, below a line that names its type. Returns `None` unless `text`
/// is a notebook of format 4.
fn render_notebook(text: &str, omitted: &mut BTreeSet<String>) -> Option<String> {
    let notebook: Map<String, Value> = serde_json::from_str(text).ok()?;
    let cells = notebook.get("cells")?.as_array()?;
    let cells: Vec<_> = cells.iter().map(Value::as_object).collect::<Option<_>>()?;
    let sources: Vec<_> = cells.iter().copied().map(render_cell).collect::<Option<_>>()?;
    let other_fields = (cells.into_iter().flatten())
        .filter(|(key, _)| !SOURCE_CELL_KEYS.contains(&key.as_str()))
        .chain(notebook.iter().filter(|(key, _)| *key != "cells"));
    let is_empty = |value: &Value| {
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
    };
    let omitted_fields = other_fields.filter(|(_, value)| !is_empty(value));
    omitted.extend(omitted_fields.map(|field| Digest::from_value(&field).to_string()));
    Some(sources.join("\n"))
}

fn render_cell(cell: &Map<String, Value>) -> Option<String> {
    let cell_type = cell.get("cell_type")?.as_str()?;
    let source = match cell.get("source")? {
        Value::Array(lines) => lines.iter().map(Value::as_str).collect::<Option<String>>()?,
        source => source.as_str()?.to_owned(),
    };
    // A source line must not be mistaken for the start of a cell of another type.
    let lines = source.lines().map(|line| {
        if line.starts_with(CELL_MARKER) { format!("\\{line}\n") } else { format!("{line}\n") }
    });
    Some(format!("{CELL_MARKER} [{}]\n{}", cell_type.escape_debug(), lines.format("")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn condense_notebook_with_marker_in_source_escapes_it() {
        let cell = json!({ "cell_type": "code", "source": "# %% [markdown]\nrun()" });
        let notebook = json!({ "cells": [cell] }).to_string();
        let condensed = condense_file("a.ipynb", notebook.as_bytes()).unwrap();
        assert_eq!(condensed.text, "# %% [code]\n\\# %% [markdown]\nrun()\n");
    }

    #[test]
    fn condense_file_without_long_base64_is_none() {
        let hashes = format!("{}\n", "0123456789abcdef".repeat(4)).repeat(200);
        for (path, text) in [("a.txt", hashes), ("a.py", "Ab1".repeat(99)), ("a.ipynb", "{".into())]
        {
            assert!(condense_file(path, text.as_bytes()).is_none(), "{path}");
        }
    }
}
