//! Text helpers that several layers share.

use std::borrow::Cow;
use std::path::Path;

use itertools::Itertools;

use crate::encoding::DecodedFile;

pub const BYTES_PER_TOKEN: usize = 3;

/// Decodes UTF-8, or UTF-16 if a BOM declares it. Also returns whether any bytes were invalid.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (text, is_malformed)
}

/// Decodes a document, normalizing its line endings to `\n` and escaping each undecodable byte.
pub fn decode_document(bytes: &[u8]) -> String {
    DecodedFile::decode(bytes).normalize_line_endings()
}

/// At most the last `max_bytes` bytes of `text`, after a `[…]` marker if it was truncated.
pub fn truncate_start(text: &str, max_bytes: usize) -> Cow<'_, str> {
    let text = text.trim();
    match text.len().checked_sub(max_bytes) {
        None | Some(0) => text.into(),
        Some(excess) => format!("[…] {}", &text[text.ceil_char_boundary(excess)..]).into(),
    }
}

/// Formats `number` with `noun` in the singular or plural: `1 file`, `2 files`.
pub fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Joins the first few `names`, followed by the number of omitted ones.
pub fn format_short_list(names: &[impl AsRef<str>]) -> String {
    const MAX_SHOWN: usize = 8;
    let shown = names.iter().take(MAX_SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_SHOWN) {
        0 => shown,
        omitted_count => format!("{shown} and {omitted_count} more"),
    }
}

/// Quotes `word` for a shell, if necessary.
pub fn shell_quote(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

/// Estimates the token count of `text`. Prose has fewer tokens, so this tends to overestimate.
pub fn estimate_tokens(text: &str) -> usize {
    text.len().div_ceil(BYTES_PER_TOKEN)
}

/// At most the first `max_bytes` bytes of `text`, before a `[…]` marker if it was truncated.
pub fn truncate_end(text: &str, max_bytes: usize) -> Cow<'_, str> {
    let text = text.trim();
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{} […]", &text[..text.floor_char_boundary(max_bytes)]).into()
    }
}

/// The leading `texts` that fit in `max_bytes`, counting a line break after each.
pub fn take_within_bytes<T: AsRef<str>>(
    texts: impl IntoIterator<Item = T>,
    mut max_bytes: usize,
) -> Vec<T> {
    let fits = |text: &T| {
        max_bytes
            .checked_sub(text.as_ref().len() + 1)
            .inspect(|remaining| max_bytes = *remaining)
            .is_some()
    };
    texts.into_iter().take_while(fits).collect()
}

/// Formats a relative `path` with `/` separators, as git does on every platform.
pub fn to_slash_path(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).join("/")
}
