//! Locates a reviewer's quote in a text, and maps line ranges across edits.

use std::collections::HashSet;

use similar::{DiffOp, DiffTag, TextDiff};

use super::quote;

/// The maximum number of lines that an ellipsis in a quote may replace.
const MAX_GAP_LINES: usize = 200;
/// Fragments shorter than this in total would match almost anywhere.
const MIN_FRAGMENT_BYTES: usize = 4;

/// A text indexed for searches that ignore whitespace and zero-width characters, which models do
/// not copy reliably.
pub struct Haystack {
    text: String,
    compact_text: String,
    /// The byte offset of each line in `compact_text`.
    line_starts: Vec<usize>,
}

/// An inclusive range of 1-based line numbers.
pub type LineRange = std::ops::RangeInclusive<usize>;

impl Haystack {
    pub fn new(text: String) -> Self {
        let mut compact_text = String::with_capacity(text.len());
        let mut line_starts = Vec::new();
        for line in text.lines() {
            line_starts.push(compact_text.len());
            compact_text.extend(filter_visible_chars(line));
        }
        Self { text, compact_text, line_starts }
    }

    /// The match of `quote` that is nearest to line `line_hint`.
    pub fn find_nearest(&self, quote: &str, line_hint: Option<usize>) -> Option<LineRange> {
        let distance = |lines: &LineRange| lines.start().abs_diff(line_hint.unwrap_or(0));
        self.find_all(quote).into_iter().min_by_key(distance)
    }

    /// Every match of the most literal variant of `quote` that matches at all.
    pub fn find_all(&self, quote: &str) -> Vec<LineRange> {
        let mut matches =
            quote::list_variants(quote).map(|fragments| self.find_fragments(&fragments));
        matches.find(|ranges| !ranges.is_empty()).unwrap_or_default()
    }

    /// Each range of lines in which `fragments` occur in order.
    fn find_fragments(&self, fragments: &[String]) -> Vec<LineRange> {
        let mut needles: Vec<_> =
            fragments.iter().map(|fragment| strip_whitespace(fragment)).collect();
        needles.retain(|needle| !needle.is_empty());
        let is_distinctive = fragments.len() == 1 || needles.concat().len() >= MIN_FRAGMENT_BYTES;
        let Some((first, rest)) = needles.split_first().filter(|_| is_distinctive) else {
            return Vec::new();
        };
        let get_line = |offset| self.line_starts.partition_point(|&start| start <= offset);
        let find_next = |offset: usize, needle: &String| {
            let window_end = self.line_starts.get(get_line(offset) + MAX_GAP_LINES);
            let window =
                &self.compact_text[offset..window_end.copied().unwrap_or(self.compact_text.len())];
            Some(offset + window.find(needle)? + needle.len())
        };
        let complete_match = |(start, _)| {
            let end = rest.iter().try_fold(start + first.len(), find_next)?;
            Some(get_line(start)..=get_line(end - 1))
        };
        self.compact_text.match_indices(first).filter_map(complete_match).collect()
    }

    /// The line edits that turn `old_text` into this text.
    pub fn diff_from(&self, old_text: &str) -> Vec<DiffOp> {
        TextDiff::from_lines(old_text, &self.text).ops().to_vec()
    }
}

/// `text` without whitespace or zero-width characters.
pub fn strip_whitespace(text: &str) -> String {
    filter_visible_chars(text).collect()
}

/// Maps `lines` of the old text through `ops` to the corresponding lines of the new text.
pub fn map_line_range(ops: &[DiffOp], lines: &LineRange) -> LineRange {
    let map_line = |line: usize| {
        let op = ops.get(ops.partition_point(|op| op.old_range().end < line)).or(ops.last())?;
        let (old, new) = (op.old_range(), op.new_range());
        let new_line = new.start + line.saturating_sub(old.start);
        Some(if op.tag() == DiffTag::Equal {
            new_line..=new_line
        } else {
            new.start + 1..=new.end.max(new.start + 1)
        })
    };
    map_line(*lines.start())
        .zip(map_line(*lines.end()))
        .map_or(lines.clone(), |(first, last)| *first.start()..=*last.end())
}

/// The line numbers in the new text that `ops` leave unchanged.
pub fn collect_unchanged_lines(ops: &[DiffOp]) -> HashSet<usize> {
    let equal_ops = ops.iter().filter(|op| op.tag() == DiffTag::Equal);
    equal_ops.flat_map(|op| op.new_range().map(|index| index + 1)).collect()
}

fn filter_visible_chars(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|&c| !c.is_whitespace() && !matches!(c, '\u{feff}' | '\u{2060}'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate_quote(quote: &str, line_hint: Option<usize>) -> Option<LineRange> {
        Haystack::new("# T\r\n\r\nretry twice\r\nthen  stop\r\nretry twice\r\n".into())
            .find_nearest(quote, line_hint)
    }

    #[test]
    fn find_nearest_with_different_whitespace_matches() {
        assert_eq!(locate_quote("twice then stop", None), Some(3..=4));
    }

    #[test]
    fn find_nearest_with_diff_markers_matches() {
        assert_eq!(locate_quote("+retry twice\n+then stop", None), Some(3..=4));
    }

    #[test]
    fn find_nearest_with_decorated_quote_matches() {
        let quotes = [
            "`then stop`",
            "\"then stop\"",
            "```text\nthen stop\n```",
            "`then` stop",
            "4: then stop",
            "  4 | then stop",
            "a.md:4: then stop",
            "4 +then stop",
            "@@ -1,2 +1,4 @@ # T\n+then stop",
            "@@ -1,2 +1,4 @@ then stop",
            "then ... stop",
            "`then […] stop…`",
        ];
        for quote in quotes {
            assert_eq!(locate_quote(quote, None), Some(4..=4), "{quote}");
        }
    }

    #[test]
    fn find_nearest_with_elided_lines_spans_the_gap() {
        assert_eq!(locate_quote("# T\n# ...\nthen stop", None), Some(1..=4));
    }

    #[test]
    fn find_nearest_with_fragments_out_of_order_returns_none() {
        assert_eq!(locate_quote("stop ... # T", None), None);
    }

    #[test]
    fn find_nearest_with_only_an_ellipsis_returns_none() {
        assert_eq!(locate_quote("...", None), None);
    }

    #[test]
    fn find_nearest_with_several_matches_uses_line_hint() {
        assert_eq!(locate_quote("retry twice", Some(9)), Some(5..=5));
        assert_eq!(locate_quote("retry twice", None), Some(3..=3));
    }

    #[test]
    fn find_nearest_with_absent_or_blank_quote_returns_none() {
        assert_eq!(locate_quote("retry thrice", None), None);
        assert_eq!(locate_quote(" \n", Some(1)), None);
    }
}
