//! Converts a file's bytes to text and back without loss, and without detecting an encoding.
//!
//! A byte order mark selects UTF-16. Anything else is read as UTF-8, where an undecodable byte
//! becomes the escape `\xNN`.

use std::fmt::Write;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use similar::{ChangeTag, TextDiff};

/// A file's text, with the metadata needed to restore its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DecodedFile {
    /// The content with its own line endings, and without the byte order mark.
    pub text: String,
    /// The encoding that the file's byte order mark declares.
    pub bom: Option<&'static Encoding>,
    /// Whether `text` uses escapes, in which case a backslash that could start one is escaped too.
    pub is_escaped: bool,
}

impl DecodedFile {
    pub fn decode(bytes: &[u8]) -> Self {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (bom, content) = ((bom_length > 0).then_some(encoding), &bytes[bom_length..]);
        match encoding.decode_without_bom_handling_and_without_replacement(content) {
            Some(text) if !text.contains('\0') => {
                Self { text: text.into_owned(), bom, is_escaped: false }
            }
            _ if encoding == UTF_8 => Self { text: escape(content), bom, is_escaped: true },
            _ => Self { text: escape(bytes), bom: None, is_escaped: true },
        }
    }

    /// The same file with escapes in use, so that it can be compared with one that needs them.
    #[must_use]
    pub fn into_escaped(self) -> Self {
        let text = if self.is_escaped { self.text } else { escape(self.text.as_bytes()) };
        Self { text, is_escaped: true, ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        let text = format!("{}{}", self.bom.map_or("", |_| "\u{feff}"), self.text);
        match self.bom.filter(|encoding| *encoding != UTF_8) {
            Some(encoding) if encoding == UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Some(_) => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            None if self.is_escaped => unescape(&text),
            None => text.into_bytes(),
        }
    }

    /// Whether a carriage return alone ends each line, as on classic Mac OS.
    pub fn has_cr_line_endings(&self) -> bool {
        self.text.contains('\r') && !self.text.trim_end_matches('\n').contains('\n')
    }

    /// The text with `\n` as every line ending.
    pub fn normalize_line_endings(&self) -> String {
        let text = self.text.replace("\r\n", "\n");
        if self.has_cr_line_endings() { text.replace('\r', "\n") } else { text }
    }

    /// Replaces the content with `normalized`, which has `\n` line endings. An unchanged line
    /// keeps its line ending, and a new line gets that of the line that it replaces or follows.
    pub fn set_normalized_text(&mut self, normalized: &str) {
        let terminator = if self.has_cr_line_endings() { '\r' } else { '\n' };
        let old_text = self.normalize_line_endings();
        let [old_lines, new_lines] =
            [&old_text, normalized].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let raw_lines: Vec<_> = self.text.split_inclusive(terminator).collect();
        let get_ending =
            |line: &str| ["\r\n", "\n", "\r"].into_iter().find(|end| line.ends_with(end));
        let mut ending = raw_lines.first().and_then(|line| get_ending(line)).unwrap_or("\n");
        let mut text = String::with_capacity(normalized.len());
        for change in TextDiff::from_slices(&old_lines, &new_lines).iter_all_changes() {
            let raw_line = change.old_index().and_then(|index| raw_lines.get(index).copied());
            ending = raw_line.and_then(get_ending).unwrap_or(ending);
            if change.tag() != ChangeTag::Delete {
                text.push_str(&change.value().replace('\n', ending));
            }
        }
        self.text = text;
    }
}

/// `bytes` as UTF-8, with `\xNN` for NUL, for undecodable bytes and for an ambiguous backslash.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for (index, character) in chunk.valid().char_indices() {
            match character {
                '\0' => text.push_str(r"\x00"),
                '\\' if parse_escape(&chunk.valid()[index..]).is_some() => text.push_str(r"\x5C"),
                _ => text.push(character),
            }
        }
        for byte in chunk.invalid() {
            write!(text, r"\x{byte:02X}").expect("writing to a string cannot fail");
        }
    }
    text
}

fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(index) = text.find('\\') {
        bytes.extend(&text.as_bytes()[..index]);
        let escaped = parse_escape(&text[index..]);
        bytes.push(escaped.unwrap_or(b'\\'));
        text = &text[index + escaped.map_or(1, |_| r"\xNN".len())..];
    }
    bytes.extend(text.as_bytes());
    bytes
}

/// The byte of the escape that `text` starts with.
fn parse_escape(text: &str) -> Option<u8> {
    let is_upper_hex =
        |digits: &&str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'));
    let digits = text.strip_prefix(r"\x")?.get(..2).filter(is_upper_hex)?;
    u8::from_str_radix(digits, 16).ok().filter(|byte| matches!(byte, 0 | b'\\' | 0x80..))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// File contents made of the byte sequences that decoding treats specially.
    fn generate_content() -> impl Strategy<Value = Vec<u8>> {
        let tokens: [&[u8]; 14] = [
            b"a",
            b"a\0",
            b"\0",
            b"\n",
            b"\r",
            b"\r\n",
            b"\xE9",
            b"\xC3\xA9",
            b"\\",
            b"xE9",
            b"x5C",
            b"\xEF\xBB\xBF",
            b"\xFF\xFE",
            b"\xFE\xFF",
        ];
        let token = prop::sample::select(tokens.to_vec());
        prop::collection::vec(token, 0..7).prop_map(|tokens| tokens.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn encode_inverts_decode(bytes in generate_content()) {
            prop_assert_eq!(DecodedFile::decode(&bytes).encode(), bytes);
        }
    }

    #[test]
    fn edit_preserves_mixed_line_endings_and_undecodable_bytes() {
        let mut file = DecodedFile::decode(b"caf\xE9\r\nb\nc\r\nd");
        assert_eq!(file.normalize_line_endings(), "caf\\xE9\nb\nc\nd");
        file.set_normalized_text("caf\\xE9\nB\nc\nnew\nd");
        assert_eq!(file.encode(), b"caf\xE9\r\nB\nc\r\nnew\r\nd");
    }
}
