//! Finds the images that a spec links to, which no model is shown.

use std::sync::LazyLock;

use regex::Regex;
use review_core::text;

/// A longer target, such as a data URL, is truncated.
const MAX_TARGET_BYTES: usize = 200;

/// Each pattern has one group, for the target.
const LINK_PATTERNS: [&str; 8] = [
    r"!\[[^\]\n]*\]\(\s*<([^>\n]+)>",
    r#"!\[[^\]\n]*\]\(\s*([^)"\n]+)"#,
    r"!\[\[([^\]|\n]+)",
    r"(?:\]\(|\]:[ \t]*|\[\[(?:file:)?)<?([^\s()<>\]]+\.(?:png|jpe?g|gif|svg|webp|bmp|avif|pdf))\b",
    r#"<(?:img|embed|object)\s[^>]*?(?:src|data)\s*=\s*["']?([^"'>\n]+)"#,
    r"\b(?:image|figure)::[ \t]*([^\s\[]+)",
    r"\bimage:([^\s:\[][^\s\[]*)\[",
    r"\\includegraphics(?:\[[^\]]*\])?\{([^}]+)",
];

static LINK_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i){}", LINK_PATTERNS.join("|"))).expect("the patterns are valid")
});

/// The target of each image link in Markdown, HTML, reStructuredText, `AsciiDoc`, Org or LaTeX.
pub fn list_image_links(document: &str) -> impl Iterator<Item = String> {
    LINK_REGEX.captures_iter(document).filter_map(|captures| {
        let target = captures.iter().skip(1).flatten().next()?;
        Some(text::truncate_end(target.as_str(), MAX_TARGET_BYTES).into_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_image_links_in_every_markup_finds_target() {
        let links = [
            "![flow](flow.png)",
            "![flow](<flow.png> \"Title\")",
            "![flow][1]\n\n[1]: flow.png",
            "See [the flow](flow.png).",
            "![[flow.png|300]]",
            "<IMG alt='x' src='flow.png'>",
            ".. figure:: flow.png",
            "image::flow.png[Flow]",
            r"\includegraphics[width=3cm]{flow.png}",
        ];
        for link in links {
            assert_eq!(list_image_links(link).collect::<Vec<_>>(), ["flow.png"], "{link}");
        }
    }

    #[test]
    fn list_image_links_with_non_image_link_finds_nothing() {
        assert_eq!(list_image_links("[API](api.md), saved as out.png\nimage: redis").count(), 0);
    }
}
