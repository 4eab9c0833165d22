//! A fix's diff, annotated for display: by line for code, and by word for prose.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use review_engine::git::diff::Diff;
use review_engine::secrets;
use similar::ChangeTag;

const PROSE_EXTENSIONS: [&str; 8] = ["md", "markdown", "mdx", "txt", "rst", "adoc", "org", "tex"];
/// Comparing words takes quadratic time, so a longer passage is shown as lines.
const MAX_PASSAGE_BYTES: usize = 8000;
/// The maximum number of rows shown with a finding.
const MAX_EXCERPT_ROWS: usize = 12;
/// The maximum number of an excerpt's rows that precede the change.
const MAX_LEADING_ROWS: usize = 2;

pub struct AnnotatedDiff {
    pub files: BTreeMap<String, FileDiff>,
    pub binary_paths: Vec<String>,
}

pub struct FileDiff {
    pub is_prose: bool,
    pub rows: Vec<Row>,
    /// The indices in `rows` of the changed rows.
    changed_row_indices: Vec<usize>,
}

pub struct Row {
    pub kind: RowKind,
    /// The line number in the file before the fix.
    line: usize,
    pub spans: Vec<(ChangeTag, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RowKind {
    /// The start of a hunk.
    #[strum(serialize = "gap")]
    HunkHeader,
    #[strum(serialize = "same")]
    Context,
    Removed,
    Added,
    Reworded,
}

/// The part of a fix that is nearest to one finding.
pub struct Excerpt<'a> {
    pub path: &'a str,
    pub is_prose: bool,
    pub rows: &'a [Row],
}

impl AnnotatedDiff {
    pub fn new(diff: Diff, all_prose: bool) -> Self {
        let files = diff.file_diffs.into_iter().map(|(path, text)| {
            let extension = Path::new(&path).extension().unwrap_or_default();
            let is_prose = all_prose
                || PROSE_EXTENSIONS
                    .iter()
                    .any(|prose_extension| extension.eq_ignore_ascii_case(prose_extension));
            // Redact first: a secret split into lines and words would not be detected.
            (path, FileDiff::new(&secrets::redact(&text), is_prose))
        });
        Self { files: files.collect(), binary_paths: diff.binary_paths }
    }

    pub fn list_paths(&self) -> Vec<&String> {
        self.files.keys().chain(&self.binary_paths).collect()
    }

    /// The rows nearest to `line` of `path`. The size is bounded, since one fix may address
    /// thousands of findings.
    pub fn find_excerpt(&self, path: Option<&str>, line: usize) -> Option<Excerpt<'_>> {
        let matching_file = path.and_then(|path| self.files.get_key_value(path));
        let (path, FileDiff { is_prose, rows, changed_row_indices: changes }) =
            matching_file.or(self.files.first_key_value())?;
        let next = changes.partition_point(|&index| rows[index].line < line);
        let candidates = changes[next.saturating_sub(1)..].iter().take(2);
        let &nearest = candidates.min_by_key(|&&index| rows[index].line.abs_diff(line))?;
        let in_hunk = |row: &&Row| row.kind != RowKind::HunkHeader;
        let leading_count =
            rows[..nearest].iter().rev().take(MAX_LEADING_ROWS).take_while(in_hunk).count();
        let trailing_count = rows[nearest..]
            .iter()
            .take(MAX_EXCERPT_ROWS - leading_count)
            .take_while(in_hunk)
            .count();
        Some(Excerpt {
            path,
            is_prose: *is_prose,
            rows: &rows[nearest - leading_count..nearest + trailing_count],
        })
    }
}

impl FileDiff {
    fn new(unified: &str, is_prose: bool) -> Self {
        let lines = unified.lines().skip_while(|line| !line.starts_with("@@"));
        let lines = lines.filter(|line| !line.starts_with('\\')).collect_vec();
        let is_change = |line: &str| line.starts_with(['-', '+']);
        let (mut rows, mut line) = (Vec::new(), 0);
        for run in lines.chunk_by(|previous, next| is_change(previous) && is_change(next)) {
            let lines_with_prefix =
                |sign| run.iter().filter_map(|text| text.strip_prefix(sign)).collect_vec();
            if is_change(run[0]) {
                let (old, new) = (lines_with_prefix('-'), lines_with_prefix('+'));
                rows.extend(build_replacement_rows(line, &old, &new, is_prose));
                line += old.len();
            } else if let Some(range) = run[0].strip_prefix("@@ -") {
                line = range
                    .split([',', ' '])
                    .next()
                    .and_then(|number| number.parse().ok())
                    .unwrap_or(0);
                rows.push(Row::from_text(
                    RowKind::HunkHeader,
                    line,
                    &format!("line {}", line.max(1)),
                ));
            } else {
                rows.push(Row::from_text(
                    RowKind::Context,
                    line,
                    run[0].get(1..).unwrap_or_default(),
                ));
                line += 1;
            }
        }
        let changes = rows
            .iter()
            .positions(|row| !matches!(row.kind, RowKind::HunkHeader | RowKind::Context));
        Self { is_prose, changed_row_indices: changes.collect(), rows }
    }
}

/// The rows for replacing the `old` lines, which start at `line`, with the `new` lines.
fn build_replacement_rows(line: usize, old: &[&str], new: &[&str], is_prose: bool) -> Vec<Row> {
    let byte_count: usize = old.iter().chain(new).map(|text| text.len() + 1).sum();
    if is_prose && byte_count <= MAX_PASSAGE_BYTES && !old.is_empty() && !new.is_empty() {
        let spans = build_word_spans(&old.join("\n"), &new.join("\n"));
        vec![Row { kind: RowKind::Reworded, line, spans }]
    } else if is_prose && old.len() == new.len() && old.len() > 1 {
        let pairs = old.iter().zip(new).zip(line..);
        pairs
            .flat_map(|((old, new), line)| build_replacement_rows(line, &[old], &[new], true))
            .collect()
    } else {
        let removed =
            old.iter().zip(line..).map(|(text, line)| Row::from_text(RowKind::Removed, line, text));
        let end = line + old.len().saturating_sub(1);
        removed.chain(new.iter().map(|text| Row::from_text(RowKind::Added, end, text))).collect()
    }
}

/// For readability, changed words separated by one space merge into one deletion and one insertion.
fn build_word_spans(old: &str, new: &str) -> Vec<(ChangeTag, String)> {
    let words = similar::utils::diff_words(similar::Algorithm::Myers, old, new);
    let is_change = |index: usize| match words[index] {
        (ChangeTag::Equal, text) => text == " " && (1..words.len() - 1).contains(&index),
        _ => true,
    };
    let mut spans = Vec::new();
    for (changed, run) in &(0..words.len()).chunk_by(|&index| is_change(index)) {
        let run = run.map(|index| words[index]).collect_vec();
        let sides: &[_] =
            if changed { &[ChangeTag::Delete, ChangeTag::Insert] } else { &[ChangeTag::Equal] };
        for &side in sides {
            let side_words = run.iter().filter(|(tag, _)| [side, ChangeTag::Equal].contains(tag));
            spans.push((side, side_words.map(|&(_, text)| text).collect::<String>()));
        }
    }
    spans.retain(|(_, text)| !text.is_empty());
    spans
}

impl Row {
    fn from_text(kind: RowKind, line: usize, text: &str) -> Self {
        Self { kind, line, spans: vec![(ChangeTag::Equal, text.to_owned())] }
    }
}
