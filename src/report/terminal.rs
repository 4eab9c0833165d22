//! Styled terminal output. All printed text goes through [`TerminalBuffer`], where it cannot act as
//! an escape sequence, start a new line, or inject a CI runner command.

use std::fmt::Write as _;
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use comfy_table::{
    Attribute, Cell, Color, ColumnConstraint, ContentArrangement, Table, Width, presets,
};
use itertools::Itertools;
use review_engine::secrets;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();

const LABEL_WIDTH: usize = 13;
/// The width of a table when the terminal's width is unknown.
const DEFAULT_TABLE_WIDTH: u16 = 120;
/// The padding and the separator of each column of a table.
const COLUMN_OVERHEAD: usize = 3;
/// The indentation of the lines that continue a wrapped span.
const CONTINUATION_INDENT: &str = "  ";

/// `None` if stdout is not a terminal. Lines are then not wrapped, so that `grep` finds a phrase.
static TERMINAL_WIDTH: LazyLock<Option<u16>> =
    LazyLock::new(|| Table::new().width().filter(|&width| width > 0));

#[derive(Default)]
pub struct TerminalBuffer(String);

impl TerminalBuffer {
    pub fn from_line(text: impl AsRef<str>) -> Self {
        let mut buffer = Self::default();
        buffer.line(PLAIN, text);
        buffer
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0.push_str(&other.0);
        self
    }

    /// Adds text to the current line.
    pub fn span(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        write!(self.0, "{style}{}{style:#}", sanitize_line(text.as_ref()))
            .expect("writing to a String cannot fail");
        self
    }

    /// Adds text, and ends the line.
    pub fn line(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        self.span(style, text).newline()
    }

    pub fn newline(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    /// Adds `text` to the current line, and continues on indented lines if the terminal is full.
    pub fn wrapped_span(&mut self, style: Style, text: &str) -> &mut Self {
        let current_line = self.0.rsplit('\n').next().unwrap_or_default();
        let lines = wrap_words(text, display_width(current_line), CONTINUATION_INDENT.len());
        for (index, line) in lines.iter().enumerate() {
            if index > 0 {
                self.newline().span(PLAIN, CONTINUATION_INDENT);
            }
            self.span(style, line);
        }
        self
    }

    /// Adds `text` on as many lines as the terminal needs. `prefixes` holds the prefix of the first
    /// line and that of the others, which must be equally wide.
    pub fn wrapped_line(&mut self, prefixes: [&str; 2], style: Style, text: &str) -> &mut Self {
        let prefix_width = display_width(prefixes[0]);
        for (index, line) in wrap_words(text, prefix_width, prefix_width).iter().enumerate() {
            self.span(DIM, prefixes[index.min(1)]).line(style, line);
        }
        self
    }

    /// Adds `label` and `value`. `label` must be shorter than [`LABEL_WIDTH`].
    pub fn field(&mut self, label: &str, value: impl AsRef<str>) -> &mut Self {
        let prefixes = [label, ""].map(|label| format!("{label:<LABEL_WIDTH$}"));
        self.wrapped_line(prefixes.each_ref().map(String::as_str), PLAIN, value.as_ref())
    }

    /// Like [`Self::field`], but never wraps `command`, so that it can be copied.
    pub fn command_field(&mut self, label: &str, command: impl AsRef<str>) -> &mut Self {
        self.span(DIM, format!("{label:<LABEL_WIDTH$}")).line(PLAIN, command)
    }

    /// Like [`Self::field`], but keeps the line breaks of `text`.
    pub fn multiline_field(&mut self, label: &str, text: &str) -> &mut Self {
        let text = secrets::redact(text);
        let mut lines = text.trim().lines();
        self.field(label, lines.next().unwrap_or_default());
        let prefix = format!("{:>LABEL_WIDTH$}", "│ ");
        for line in lines {
            self.wrapped_line([&prefix; 2], PLAIN, line);
        }
        self
    }

    /// Adds each line of `text`, prefixed with a vertical bar.
    pub fn block(&mut self, text: &str, get_style: impl Fn(&str) -> Style) -> &mut Self {
        for line in text.lines() {
            self.wrapped_line(["  │ "; 2], get_style(line), line);
        }
        self
    }

    pub fn diff(&mut self, diff: &str) -> &mut Self {
        self.block(diff, |line| match line.as_bytes().first() {
            Some(b'+') => ADDED,
            Some(b'-') => REMOVED,
            _ => DIM,
        })
    }

    /// Ends the current line with the first line of `text`, and adds the other lines as a block.
    pub fn paragraph(&mut self, text: &str) -> &mut Self {
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        self.wrapped_span(PLAIN, first).newline().block(rest, |_| PLAIN)
    }

    /// Adds a table, whose cells have text and an optional color. If the terminal is too narrow to
    /// keep every word whole, adds each row as a list of fields.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl Iterator<Item = [(String, Option<Color>); N]>,
    ) -> &mut Self {
        let rows = rows.map(|row| row.map(|(text, color)| (sanitize_line(&text), color)));
        let rows = rows.collect_vec();
        let min_widths: [usize; N] = std::array::from_fn(|column| {
            let texts = rows.iter().map(|row| row[column].0.as_str()).chain([header[column]]);
            texts.flat_map(str::split_whitespace).map(display_width).max().unwrap_or(0)
        });
        let min_table_width = min_widths.iter().sum::<usize>() + N * COLUMN_OVERHEAD + 1;
        if TERMINAL_WIDTH.is_some_and(|width| usize::from(width) < min_table_width) {
            for row in rows {
                for (title, (text, _)) in header.iter().zip(row) {
                    self.span(DIM, format!("{title}: ")).wrapped_span(PLAIN, &text).newline();
                }
                self.newline();
            }
            return self;
        }
        let mut table = Table::new();
        table
            .load_style(presets::UTF8_BORDERS_ONLY)
            .set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(TERMINAL_WIDTH.unwrap_or(DEFAULT_TABLE_WIDTH)).enforce_styling();
        table.set_header(header.map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
        table.set_constraints(min_widths.map(|width| {
            let padded_width = u16::try_from(width + COLUMN_OVERHEAD - 1).unwrap_or(u16::MAX);
            ColumnConstraint::LowerBoundary(Width::Fixed(padded_width.min(DEFAULT_TABLE_WIDTH)))
        }));
        for row in rows {
            table.add_row(
                row.map(|(text, color)| color.into_iter().fold(Cell::new(text), Cell::fg)),
            );
        }
        self.0.push_str(&table.to_string());
        self.newline()
    }

    /// The text, with the escape sequences of its styles.
    pub fn as_styled(&self) -> &str {
        &self.0
    }

    /// The text, without styles.
    pub fn to_plain_text(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

/// Sanitizes `text`, and breaks it at spaces to fit the terminal. The first line starts at column
/// `first_column`, and the others at `next_column`.
fn wrap_words(text: &str, first_column: usize, next_column: usize) -> Vec<String> {
    let text = sanitize_line(text);
    let Some(width) = *TERMINAL_WIDTH else { return vec![text] };
    let indents = [first_column, next_column].map(|column| " ".repeat(column));
    let options = Options::new(width.into())
        .initial_indent(&indents[0])
        .subsequent_indent(&indents[1])
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    let remove_indent = |(index, line): (usize, std::borrow::Cow<'_, str>)| {
        let line = line.get(indents[index.min(1)].len()..).unwrap_or_default();
        // CI runners execute a line that starts with `::command::`.
        match line.strip_prefix("::").filter(|_| index > 0) {
            Some(rest) => format!(": :{rest}"),
            None => line.to_owned(),
        }
    };
    textwrap::wrap(&text, options).into_iter().enumerate().map(remove_indent).collect()
}

/// Pretty-prints `value`, with the same sanitization guarantees as [`TerminalBuffer`].
pub fn format_json(value: &serde_json::Value) -> String {
    let mut json = String::new();
    for character in secrets::redact(&format!("{value:#}\n")).replace("##[", "#\\u0023[").chars() {
        if character != '\n' && needs_escaping(character) {
            write!(json, "\\u{:04x}", u32::from(character))
                .expect("writing to a String cannot fail");
        } else {
            json.push(character);
        }
    }
    json
}

/// Joins `text` into one line, redacts secrets, and escapes control characters and CI commands.
pub fn sanitize_line(text: &str) -> String {
    let mut sanitized = String::with_capacity(text.len());
    // CI runners execute `##[command]` anywhere in a line.
    for character in secrets::redact(text).replace("##[", "## [").chars() {
        match character {
            '\n' | '\r' => sanitized.push(' '),
            '\t' => sanitized.push_str("    "),
            character if needs_escaping(character) => sanitized.extend(character.escape_unicode()),
            character => sanitized.push(character),
        }
    }
    sanitized
}

/// Control characters, line separators, bidirectional controls, and characters invalid in XML.
fn needs_escaping(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}
