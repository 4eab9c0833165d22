//! Renders the difference between two versions of one file, so that every changed byte is visible.

use anyhow::Result;
use git2::{DiffOptions, Patch};
use itertools::Itertools;
use review_core::encoding::DecodedFile;

/// The unified diff of one file, without its file header.
#[derive(Default)]
pub struct FilePatch {
    /// Extended header lines about the encoding and the line endings.
    pub notes: String,
    pub hunks: String,
    pub added_line_count: usize,
    pub removed_line_count: usize,
}

impl FilePatch {
    pub fn new(old: &[u8], new: &[u8], context_lines: u32) -> Result<Self> {
        let mut files = [old, new].map(DecodedFile::decode);
        let mut patch = Self::default();
        let has_bom_change = files[0].bom != files[1].bom;
        if files.iter().any(|file| file.is_escaped) {
            files = files.map(DecodedFile::into_escaped);
            patch.notes.push_str("escapes: \\xNN is one byte that is not UTF-8 text\n");
        }
        let [old_bom, new_bom] =
            files.each_ref().map(|file| file.bom.map_or("none", |bom| bom.name()));
        patch.add_note("byte order mark", old_bom, new_bom);
        if let [Some(old), Some(new)] = files.each_ref().map(describe_line_endings) {
            patch.add_note("line endings", old, new);
        }
        let [old_text, new_text] = files.map(|file| render_text(file, has_bom_change));

        let mut options = DiffOptions::new();
        options.force_text(true).context_lines(context_lines).indent_heuristic(true);
        let (old_text, new_text) = (old_text.as_bytes(), new_text.as_bytes());
        Patch::from_buffers(old_text, None, new_text, None, Some(&mut options))?.print(
            &mut |_, _, line| {
                let origin = line.origin();
                patch.added_line_count += usize::from(origin == '+');
                patch.removed_line_count += usize::from(origin == '-');
                patch.hunks.extend(Some(origin).filter(|origin| "+- ".contains(*origin)));
                if origin != 'F' {
                    patch.hunks.push_str(&String::from_utf8_lossy(line.content()));
                }
                true
            },
        )?;
        Ok(patch)
    }

    fn add_note(&mut self, property: &str, old: &str, new: &str) {
        if old != new {
            self.notes.extend([property, ": ", old, " -> ", new, "\n"]);
        }
    }
}

fn describe_line_endings(file: &DecodedFile) -> Option<&'static str> {
    match ["\n", "\r\n"].map(|ending| file.text.matches(ending).count()) {
        _ if file.has_cr_line_endings() => Some("CR"),
        [0, _] => None,
        [_, 0] => Some("LF"),
        [lf_count, crlf_count] => Some(if lf_count == crlf_count { "CRLF" } else { "mixed" }),
    }
}

/// Renders the text to diff, with LF after every line, and with the byte order mark as escapes if
/// `shows_bom`.
fn render_text(file: DecodedFile, shows_bom: bool) -> String {
    let bom =
        DecodedFile { bom: file.bom.filter(|_| shows_bom), ..DecodedFile::default() }.encode();
    let bom = bom.iter().map(|byte| format!(r"\x{byte:02X}")).join("");
    // The second CR keeps a CR-terminated line distinct from a CRLF-terminated line.
    let text =
        if file.has_cr_line_endings() { file.text.replace('\r', "\r\r\n") } else { file.text };
    bom + &text
}

/// Whether `bytes` are in a binary format. A script with a payload, and source code with stray or
/// trailing NUL bytes, are text.
pub fn is_binary(bytes: &[u8]) -> bool {
    let (text, _) = review_core::text::decode(bytes);
    let content = text.trim_end_matches('\0');
    let is_unprintable =
        |c: &char| *c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace());
    let has_many_unprintable =
        || content.chars().filter(is_unprintable).count() * 20 > content.chars().count();
    let has_nul = content.len() < text.len() || content.contains('\0');
    is_encrypted(bytes)
        || (has_nul && !text.starts_with("#!") && (content.is_empty() || has_many_unprintable()))
}

/// Whether `bytes` are a file that git-crypt encrypted.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\0GITCRYPT\0")
}

/// A PDF may consist of ASCII alone, with its text in encoded streams.
pub fn is_pdf(bytes: &[u8]) -> bool {
    bytes.trim_prefix(b"\xEF\xBB\xBF").trim_ascii_start().starts_with(b"%PDF-")
}

/// Whether `bytes` are only the pointer to a file in Git LFS.
pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    let has_hex_value = |line: &str, key| {
        line.strip_prefix(key).is_some_and(|value| value.chars().all(|c| c.is_ascii_hexdigit()))
    };
    let lines = str::from_utf8(bytes).ok().and_then(|text| text.lines().collect_tuple());
    lines.is_some_and(|(version, oid, size)| {
        version == "version https://git-lfs.github.com/spec/v1"
            && has_hex_value(oid, "oid sha256:")
            && has_hex_value(size, "size ")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn generate_content() -> impl Strategy<Value = Vec<u8>> {
        proptest::string::bytes_regex(
            r"(?-u)(a|\x00|\n|\r|\xE9|\xC3\xA9|\\|xE9|x5C|\xEF\xBB\xBF|\xFF\xFE|\xFE\xFF){0,7}",
        )
        .unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn file_patch_of_different_contents_is_visible(
            parts in prop::array::uniform4(generate_content()),
        ) {
            let [prefix, old, new, suffix] = parts.each_ref().map(Vec::as_slice);
            let [old, new] = [old, new].map(|middle| [prefix, middle, suffix].concat());
            let patch = FilePatch::new(&old, &new, 0).unwrap();
            let has_hunk = patch.added_line_count + patch.removed_line_count > 0;
            prop_assert_eq!(has_hunk || patch.notes.contains(" -> "), old != new);
            prop_assert!(!patch.hunks.contains(['\0', char::REPLACEMENT_CHARACTER]));
        }
    }

    #[test]
    fn file_patch_with_added_bom_shows_changed_line() {
        let patch = FilePatch::new(b"a\n", b"\xEF\xBB\xBFa\n", 0).unwrap();
        assert_eq!(patch.hunks, "@@ -1 +1 @@\n-a\n+\\xEF\\xBB\\xBFa\n");
    }
}
