//! The TOML format of a case: clean files, and the defects to plant in them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use itertools::Itertools;
use review_core::stats::calibration::{Defect, Location};
use review_core::text;
use review_engine::error::usage_error;
use review_engine::store::files;
use review_engine::workspace::edits;
use serde::Deserialize;

use super::cases::{Case, CaseContent, CaseVariant, FileTexts};

const MAX_CASE_MIB: u64 = 16;

static BUILT_IN_CASES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/fixtures/cases");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    goal: String,
    /// `path`, `before` and `clean` are the short form of one entry of `files`.
    path: Option<String>,
    before: Option<String>,
    clean: Option<String>,
    #[serde(default)]
    files: Vec<FileEntry>,
    defects: Vec<DefectEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileEntry {
    path: String,
    before: Option<String>,
    clean: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DefectEntry {
    #[serde(rename = "why")]
    _reason: String,
    /// The file in which to search for `correct`; all files if `None`.
    path: Option<String>,
    correct: String,
    planted: String,
}

/// A defect, with the position of its `correct` text.
struct Replacement<'a> {
    path: &'a str,
    offset: usize,
    defect: &'a DefectEntry,
}

pub fn load_built_in_cases() -> Result<Vec<Case<'static>>> {
    parse_cases(
        BUILT_IN_CASES.files().map(|file| Ok((file.path().to_owned(), file.contents().to_vec()))),
    )
}

pub fn load_cases_from_directory(directory: &Path) -> Result<Vec<Case<'static>>> {
    let entries = fs::read_dir(directory).map_err(|error| {
        usage_error(
            format!("cannot read {}: {error}", directory.display()),
            "Check the path after `--cases`",
        )
    })?;
    let paths = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    parse_cases(paths.map(|path| {
        let bytes = files::read_with_limit(&path, MAX_CASE_MIB)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok((path, bytes))
    }))
}

fn parse_cases(
    files: impl Iterator<Item = Result<(std::path::PathBuf, Vec<u8>)>>,
) -> Result<Vec<Case<'static>>> {
    let files: Vec<_> = files.try_collect()?;
    let case_files = files.iter().sorted().filter(|(path, _)| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    });
    case_files
        .map(|(path, bytes)| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            parse_case(name, &text::decode_document(bytes)).map_err(|reason| {
                usage_error(
                    format!("the case {} is not valid: {reason}", path.display()),
                    "See docs/calibration.md for the format",
                )
            })
        })
        .collect()
}

fn parse_case(name: String, toml: &str) -> Result<Case<'static>, String> {
    let CaseFile { goal, path, before, clean, files, defects } =
        toml::from_str(toml).map_err(|error| error.to_string())?;
    let files = normalize_paths(match (path, before, clean, files.is_empty()) {
        (Some(path), before, Some(clean), true) => vec![FileEntry { path, before, clean }],
        (None, None, None, false) => files,
        _ => return Err("it must have either `path` and `clean`, or `[[files]]` tables".into()),
    })?;
    if defects.is_empty() {
        return Err("`defects` is empty".into());
    }
    let replacements: Vec<_> =
        defects.iter().map(|defect| locate_defect(defect, &files)).try_collect()?;
    let (mut defective_files, mut planted_defects) = (FileTexts::new(), Vec::new());
    for file in &files {
        let (text, defects) = plant_defects(file, &replacements)?;
        defective_files.push((file.path.clone(), text));
        planted_defects.extend(defects);
    }
    let base_files =
        files.iter().filter_map(|file| Some((file.path.clone(), file.before.clone()?)));
    let create_variant = |files, defects| CaseVariant {
        content: CaseContent::Files { base_files: base_files.clone().collect(), files },
        defects,
    };
    let clean_files = files.iter().map(|file| (file.path.clone(), file.clean.clone())).collect();
    let variants = vec![
        create_variant(defective_files, planted_defects),
        create_variant(clean_files, Vec::new()),
    ];
    Ok(Case { name, goal: Some(goal), variants, bug: None })
}

fn normalize_path(path: &str) -> Result<String, String> {
    Some(text::to_slash_path(&edits::normalize_relative_path(path)?))
        .filter(|normalized| !normalized.is_empty())
        .ok_or_else(|| format!("the `path` {path:?} names no file"))
}

/// Fails if one path is equal to another, or is its ancestor.
fn normalize_paths(mut files: Vec<FileEntry>) -> Result<Vec<FileEntry>, String> {
    for file in &mut files {
        file.path = normalize_path(&file.path)?;
    }
    let paths = files.iter().map(|file| Path::new(&file.path)).sorted();
    if let Some((first, second)) =
        paths.tuple_windows().find(|(first, second)| second.starts_with(first))
    {
        return Err(format!("the paths {} and {} conflict", first.display(), second.display()));
    }
    Ok(files)
}

fn locate_defect<'a>(
    defect: &'a DefectEntry,
    files: &'a [FileEntry],
) -> Result<Replacement<'a>, String> {
    if defect.planted.trim().is_empty() || defect.planted == defect.correct {
        return Err("each `planted` must be non-blank and differ from its `correct`".into());
    }
    let path = defect.path.as_deref().map(normalize_path).transpose()?;
    let searched_files =
        files.iter().filter(|file| path.as_ref().is_none_or(|path| *path == file.path));
    let matches = searched_files.flat_map(|file| {
        let offsets = file.clean.match_indices(&defect.correct);
        offsets.map(|(offset, _)| Replacement { path: &file.path, offset, defect })
    });
    matches.exactly_one().map_err(|_| {
        let scope = path.as_ref().map_or_default(|path| format!(" of {path}"));
        format!("{:?} is not in `clean`{scope} exactly once", defect.correct)
    })
}

/// Applies the `replacements` that belong to `file`. Returns the new text, and its defects.
fn plant_defects(
    file: &FileEntry,
    replacements: &[Replacement<'_>],
) -> Result<(String, Vec<Defect>), String> {
    let count_newlines = |text: &str| text.matches('\n').count();
    let (mut text, mut defects, mut copied_end) = (String::new(), Vec::new(), 0);
    let replacements = replacements.iter().filter(|replacement| replacement.path == file.path);
    for replacement in replacements.sorted_by_key(|replacement| replacement.offset) {
        let DefectEntry { correct, planted, .. } = replacement.defect;
        text.push_str(file.clean.get(copied_end..replacement.offset).ok_or("two defects overlap")?);
        let leading_whitespace = &planted[..planted.len() - planted.trim_start().len()];
        let first_line = 1 + count_newlines(&text) + count_newlines(leading_whitespace);
        let lines = first_line..=first_line + count_newlines(planted.trim());
        defects.push(Defect { locations: vec![Location { path: file.path.clone(), lines }] });
        text.push_str(planted);
        copied_end = replacement.offset + correct.len();
    }
    text.push_str(&file.clean[copied_end..]);
    Ok((text, defects))
}
