//! The read, search, list and edit tools offered to API agents.
//!
//! The tools read git objects rather than the disk, so no path or symlink can escape the commit.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use review_core::text;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::git::patch;
use crate::prompt::schema::generate_strict_schema;
use crate::secrets;
use crate::workspace::edits::{Edit, Overlay};

/// The size at which a tool result is truncated.
const MAX_RESULT_BYTES: usize = 32 * 1024;
const MAX_LINE_CHARS: usize = 2000;

pub struct FileTools<'a> {
    pub files: &'a Overlay<'a>,
    /// The files at the merge-base, if the subject is a change.
    pub base_files: Option<&'a Overlay<'a>>,
    pub may_edit: bool,
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub parameters: Value,
}

// The doc comments on these fields are the descriptions that models read.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ReadArguments {
    /// The file, from the project's root
    path: String,
    /// Where to start; 1 for the top
    first_line: usize,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SearchArguments {
    /// The text to find, literally, in any letter case
    text: String,
    /// A directory or file, from the project's root; empty for all of it
    path: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ListArguments {
    /// A directory or file, from the project's root; empty for all of it
    path: String,
}

impl Tool {
    fn new<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Self {
        Self { name, description, parameters: generate_strict_schema::<Arguments>() }
    }
}

impl FileTools<'_> {
    pub fn list_tools(&self) -> Vec<Tool> {
        let read_only_tools = [
            Tool::new::<ReadArguments>("read", "Read a file of the project, with line numbers."),
            Tool::new::<SearchArguments>(
                "search",
                "Find the lines of the project that hold a text.",
            ),
            Tool::new::<ListArguments>("list", "List the project's files."),
        ];
        let edit_tool =
            self.may_edit.then(|| Tool::new::<Edit>("edit", "Change, create or delete one file."));
        let base_tool = self.base_files.map(|_| {
            Tool::new::<ReadArguments>("read_base", "Read a file as it was before the change.")
        });
        read_only_tools.into_iter().chain(base_tool).chain(edit_tool).collect()
    }

    /// Runs the tool `name`, and returns its result or an error message for the model.
    pub fn run_tool(&self, name: &str, arguments: &Value) -> String {
        let result = match (name, self.may_edit) {
            ("read", _) => {
                parse_arguments(arguments).and_then(|arguments| self.read_file(&arguments))
            }
            ("read_base", _) if let Some(files) = self.base_files => parse_arguments(arguments)
                .and_then(|arguments| Self { files, ..*self }.read_file(&arguments)),
            ("search", _) => {
                parse_arguments(arguments).and_then(|arguments| self.search_files(&arguments))
            }
            ("list", _) => parse_arguments(arguments)
                .and_then(|ListArguments { path }| self.list_paths(&path))
                .map(|paths| join_truncated_lines(paths.into_iter())),
            ("edit", true) => parse_arguments(arguments)
                .and_then(|edit| self.files.apply_tool_edit(edit))
                .map(|()| "Done.".into()),
            _ => Err(format!("there is no tool {name:?}")),
        };
        result.unwrap_or_else(|message| format!("Error: {message}"))
    }

    fn read_file(&self, arguments: &ReadArguments) -> Result<String, String> {
        let path = normalize_path(&arguments.path);
        let text = self
            .read_redacted_text(&path)
            .ok_or_else(|| format!("the project has no text file {path:?}"))?;
        let lines = text.lines().zip(1..).skip(arguments.first_line.saturating_sub(1));
        Ok(join_truncated_lines(lines.map(|(line, number)| format!("{number}: {line}"))))
    }

    fn search_files(&self, arguments: &SearchArguments) -> Result<String, String> {
        let query = Some(arguments.text.to_lowercase())
            .filter(|text| !text.is_empty())
            .ok_or("`text` is empty")?;
        let matches = self.list_paths(&arguments.path)?.into_iter().flat_map(|path| {
            let text = self
                .read_redacted_text(&path)
                .filter(|text| text.to_lowercase().contains(&query))
                .unwrap_or_default();
            let lines =
                text.lines().zip(1..).filter(|(line, _)| line.to_lowercase().contains(&query));
            lines.map(|(line, number)| format!("{path}:{number}: {line}")).collect_vec()
        });
        Ok(join_truncated_lines(matches))
    }

    fn list_paths(&self, prefix: &str) -> Result<BTreeSet<String>, String> {
        let mut paths = self.files.list_paths().map_err(|error| error.to_string())?;
        let prefix = normalize_path(prefix);
        paths.retain(|path| Path::new(path).starts_with(&prefix));
        Ok(paths)
    }

    /// The text of the file at `path`, with credentials redacted.
    fn read_redacted_text(&self, path: &str) -> Option<String> {
        let bytes = self.files.read_file(path).filter(|bytes| !patch::is_binary(bytes))?;
        Some(secrets::redact(&text::decode_document(&bytes)))
    }
}

fn parse_arguments<T: DeserializeOwned>(arguments: &Value) -> Result<T, String> {
    T::deserialize(arguments).map_err(|error| error.to_string())
}

fn normalize_path(path: &str) -> String {
    path.split('/').filter(|part| !["", "."].contains(part)).join("/")
}

/// Joins `lines` up to `MAX_RESULT_BYTES`, and appends a notice if any are omitted.
fn join_truncated_lines(lines: impl Iterator<Item = String>) -> String {
    let mut result = String::new();
    for line in lines {
        if result.len() >= MAX_RESULT_BYTES {
            return result + "[There is more. Ask for a later line, or a narrower path.]";
        }
        let truncation_notice = line.chars().nth(MAX_LINE_CHARS).map(|_| " [the line goes on]");
        result.extend(line.chars().take(MAX_LINE_CHARS));
        result.extend(truncation_notice.into_iter().chain(["\n"]));
    }
    if result.is_empty() { "Nothing.".into() } else { result }
}
