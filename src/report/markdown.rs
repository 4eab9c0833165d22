//! Escapes untrusted text for Markdown, so it cannot form markup, links, mentions or commands.

use itertools::Itertools;

use super::terminal;

/// Escapes `text`, and joins its lines into one.
pub fn escape_inline(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let line = terminal::sanitize_line(text.trim());
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            // No link starts this way, and `path:line` stays searchable.
            ':' if characters.peek().is_none_or(|next| next.is_ascii_digit() || *next == ' ') => {
                escaped.push(character);
            }
            // Forges detect mentions, references and bare links after unescaping.
            '@' | '#' | ':' => escaped.extend(['\\', character, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '!' | '$' => {
                escaped.extend(['\\', character]);
            }
            character => escaped.push(character),
        }
    }
    escaped
}

/// Escapes `text` for a list item, with a hard line break after each line but the last.
pub fn escape_lines(text: &str) -> String {
    text.trim().lines().map(escape_line).join("\\\n  ")
}

/// Escapes `line` so that it cannot start a block. Its indentation becomes no-break spaces.
fn escape_line(line: &str) -> String {
    let mut escaped = escape_inline(line);
    let digit_count = escaped.bytes().take_while(u8::is_ascii_digit).count();
    let markers: &[char] = if digit_count > 0 { &['.', ')'] } else { &['-', '+', '=', '/'] };
    if escaped[digit_count..].starts_with(markers) {
        escaped.insert(digit_count, '\\');
    }
    let indentation = line.chars().take_while(|character| character.is_whitespace());
    indentation.map(|_| '\u{a0}').chain(escaped.chars()).collect()
}

/// Formats `location` as a code span, in which it is verbatim, unless it could end that span or a
/// table's cell.
pub fn format_location(location: &str) -> String {
    if location.contains(['`', '|', '<', '\\']) {
        escape_inline(location)
    } else {
        format!("`{}`", terminal::sanitize_line(location))
    }
}

/// Wraps `text` in a code fence that is longer than any run of backticks in `text`.
pub fn format_code_block(text: &str, language: &str) -> String {
    let longest_backtick_run =
        text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_backtick_run.max(2) + 1);
    let lines = text.lines().map(|line| terminal::sanitize_line(line) + "\n").collect::<String>();
    format!("{fence}{language}\n{lines}{fence}\n")
}
