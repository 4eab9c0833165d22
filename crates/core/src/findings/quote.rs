//! Removes the decoration that models add to a quote: code fences, diff syntax, line numbers and
//! ellipses.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// A line that is a code fence or a diff's file header, or the `@@ … @@` of a hunk header.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?m)^\s*(```\w*\s*$|diff --git .*|(---|\+\+\+) ([ab]/|/dev/null).*|@@ [-+0-9, ]+ @@)",
    )
});
static HUNK_HEADER_LINE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^\s*@@ [-+0-9, ]+ @@.*"));
/// `12: `, `L12 `, `line 12: `, `a.py:12: `, `12 | ` or `12→`, perhaps after a diff marker.
static LINE_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?m)^[-+> \t]*(\S+:|L|[Ll]ines? )?[0-9]+(-[0-9]+)?([ \t]*[:|│→]|[ \t])")
});
static DIFF_MARKER: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^[ \t]*[-+]"));
/// Omitted text, a redacted value, or the escapes with which a diff shows a byte order mark.
static GAP: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(#|//|/\*)?[ \t]*[\[(]?(\.{3,}|…)[\])]?( \*/)?|\[redacted\]|\\xEF\\xBB\\xBF")
});

/// The plausible variants of `quote`, the most literal first. Each is a list of fragments that must
/// occur in order. The undecorated variants are computed lazily.
pub fn list_variants(quote: &str) -> impl Iterator<Item = Vec<String>> {
    let undecorated = std::iter::once_with(move || {
        let without_context = HUNK_HEADER_LINE.replace_all(quote, "");
        let texts =
            [&*without_context, quote].map(|text| HEADER.replace_all(text, "").into_owned());
        let texts = texts.into_iter().flat_map(|text| {
            let unwrapped = strip_delimiters(&text).to_owned();
            let without_backticks = text.replace('`', "");
            [text, unwrapped, without_backticks]
        });
        let texts = texts.flat_map(|text| add_stripped(text, &LINE_NUMBER));
        let texts = texts.flat_map(|text| add_stripped(text, &DIFF_MARKER)).unique().collect_vec();
        let fragmented = texts.iter().map(|text| GAP.split(text).map(str::to_owned).collect_vec());
        let fragmented = fragmented.filter(|fragments| fragments.len() > 1).collect_vec();
        texts.into_iter().map(|text| vec![text]).chain(fragmented)
    });
    std::iter::once(vec![quote.to_owned()]).chain(undecorated.flatten())
}

fn add_stripped(text: String, pattern: &Regex) -> [String; 2] {
    let stripped = pattern.replace_all(&text, "").into_owned();
    [text, stripped]
}

fn strip_delimiters(text: &str) -> &str {
    let text = text.trim();
    let pairs = [('"', '"'), ('\'', '\''), ('“', '”'), ('`', '`')];
    let strip_pair = |(open, close)| text.strip_prefix(open)?.strip_suffix(close);
    pairs.into_iter().find_map(strip_pair).unwrap_or(text)
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
