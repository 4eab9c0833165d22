//! The line numbers that prompts show beside code. They are added last, so that an insertion does not
//! make the rest of a file look changed.

use std::fmt::Write;
use std::ops::Range;

use super::content::{Content, ContentKind};

/// The size of a number of up to four digits, with the space after it.
const NUMBER_BYTES: usize = 5;

impl Content {
    /// The share of `max_bytes` that is left for the documents' own text.
    pub fn subtract_line_numbers(&self, max_bytes: usize) -> usize {
        if self.kind == ContentKind::Prose {
            return max_bytes;
        }
        let texts = self.documents.iter().map(|document| &document.text);
        let (text_bytes, line_count) = texts.fold((1, 0), |(bytes, lines), text| {
            (bytes + text.len(), lines + text.lines().count())
        });
        max_bytes / 100 * (100 * text_bytes / (text_bytes + line_count * NUMBER_BYTES))
    }
}

impl ContentKind {
    pub fn number_lines(self, text: &str) -> String {
        self.number_range(text, 0..text.len())
    }

    /// The bytes of `text` in `range`, with each line's number in the file. A diff has the new file's
    /// numbers, and none on a removed line.
    pub fn number_range(self, text: &str, range: Range<usize>) -> String {
        if self == Self::Prose {
            return text[range].to_owned();
        }
        let (mut numbered, mut line_start) = (String::with_capacity(range.len()), 0);
        let mut next_number = (self == Self::Source).then_some(1);
        for line in text[..range.end].split_inclusive('\n') {
            let is_in_hunk = self == Self::Source || line.starts_with([' ', '+', '-', '\\']);
            if !is_in_hunk {
                next_number = parse_hunk_start(line);
            }
            let is_in_new_file = self == Self::Source || line.starts_with([' ', '+']);
            let number = next_number.filter(|_| is_in_new_file);
            if let Some(shown) = line.get(range.start.saturating_sub(line_start)..)
                && !shown.is_empty()
            {
                match number {
                    Some(number) => write!(numbered, "{number:>4} {shown}"),
                    None if is_in_hunk && next_number.is_some() => write!(numbered, "     {shown}"),
                    None => numbered.write_str(shown),
                }
                .expect("writing to a string cannot fail");
            }
            next_number = number.map(|number| number + 1).or(next_number);
            line_start += line.len();
        }
        numbered
    }
}

/// The `C` of a hunk header `@@ -A,B +C,D @@`.
fn parse_hunk_start(line: &str) -> Option<usize> {
    let (_, new_range) = line.strip_prefix("@@ -")?.split_once(" +")?;
    new_range.split([',', ' ']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIFF: &str = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -7,2 +9,2 @@\n one\n-two\n+2\n\
                        diff --git a/y b/y\n--- a/y\n+++ b/y\n@@ -0,0 +1 @@\n+@@ -1 +5 @@\n";

    #[test]
    fn number_lines_of_diff_uses_the_new_file_and_skips_headers() {
        let expected = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -7,2 +9,2 @@\n   9  one\n     -two\n  10 +2\n\
                        diff --git a/y b/y\n--- a/y\n+++ b/y\n@@ -0,0 +1 @@\n   1 +@@ -1 +5 @@\n";
        assert_eq!(ContentKind::Diff.number_lines(DIFF), expected);
    }

    #[test]
    fn number_range_inside_a_hunk_continues_its_numbers() {
        let start = DIFF.find("+2").unwrap();
        assert_eq!(ContentKind::Diff.number_range(DIFF, start..start + 3), "  10 +2\n");
    }

    #[test]
    fn number_range_inside_a_line_keeps_every_byte() {
        assert_eq!(ContentKind::Source.number_range("ab\n-cd\nef", 4..8), "   2 cd\n   3 e");
    }
}
