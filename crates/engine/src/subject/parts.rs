//! Splits a subject that does not fit in one call. Every byte goes into exactly one part.

use std::ops::Range;
use std::path::Path;

use itertools::Itertools;

use super::content::{Content, Document};

/// The size of the delimiters around a chunk in a prompt, excluding the document's name.
const CHUNK_OVERHEAD_BYTES: usize = 100;
/// File stems that are ambiguous without their directory.
const GENERIC_STEMS: [&str; 7] = ["mod", "lib", "main", "index", "init", "readme", ""];

/// A byte range of one document, possibly the whole document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub document_index: usize,
    pub range: Range<usize>,
}

impl Chunk {
    pub fn text<'a>(&self, documents: &'a [Document]) -> &'a str {
        &documents[self.document_index].text[self.range.clone()]
    }

    pub fn count_prompt_bytes(&self, documents: &[Document]) -> usize {
        self.range.len() + documents[self.document_index].name.len() + CHUNK_OVERHEAD_BYTES
    }

    /// The chunk as a prompt shows it, with line numbers.
    pub fn to_document(&self, content: &Content) -> Document {
        let Document { name, text } = &content.documents[self.document_index];
        let numbered_text = content.kind.number_range(text, self.range.clone());
        if self.range.len() == text.len() {
            return Document::new(name, numbered_text);
        }
        let [first_line, last_line, line_count] =
            [self.range.start + 1, self.range.end, text.len()]
                .map(|end| text.as_bytes()[..end].split_inclusive(|&byte| byte == b'\n').count());
        Document::new(
            format!("{name}, lines {first_line} to {last_line} of {line_count}"),
            numbered_text,
        )
    }
}

/// Splits `documents` into parts of at most `max_bytes`. Related files stay together, and a file is
/// split only if it exceeds `max_bytes`.
pub fn split_into_parts(documents: &[Document], max_bytes: usize) -> Vec<Vec<Chunk>> {
    let count_bytes = |chunks: &[Chunk]| {
        chunks.iter().map(|chunk| chunk.count_prompt_bytes(documents)).sum::<usize>()
    };
    let to_chunk = |document: usize| Chunk {
        document_index: document,
        range: 0..documents[document].text.len(),
    };
    let whole_documents = (0..documents.len()).map(to_chunk).collect_vec();
    if count_bytes(&whole_documents) <= max_bytes {
        return vec![whole_documents];
    }
    let groups = whole_documents
        .into_iter()
        .into_group_map_by(|chunk| get_group_key(&documents[chunk.document_index].name));
    let units =
        groups.into_values().sorted_by_key(|group| group[0].document_index).flat_map(|group| {
            if count_bytes(&group) <= max_bytes {
                return vec![group];
            }
            group
                .iter()
                .flat_map(|file| split_document(documents, file.document_index, max_bytes))
                .map(|chunk| vec![chunk])
                .collect()
        });
    let (mut parts, mut remaining_bytes) = (vec![Vec::new()], max_bytes);
    for unit in units {
        let unit_bytes = count_bytes(&unit);
        if unit_bytes > remaining_bytes && remaining_bytes < max_bytes {
            parts.push(Vec::new());
            remaining_bytes = max_bytes;
        }
        remaining_bytes = remaining_bytes.saturating_sub(unit_bytes);
        parts.last_mut().expect("`parts` is never empty").extend(unit);
    }
    parts
}

/// Returns the key that a source file shares with its header and its tests.
fn get_group_key(path: &str) -> String {
    let directory = Path::new(path).parent().unwrap_or(Path::new(""));
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name
        .split('.')
        .next()
        .unwrap_or(name)
        .trim_end_matches("Tests")
        .trim_end_matches("Test")
        .to_lowercase();
    let stem = stem
        .trim_start_matches("test_")
        .trim_end_matches("_test")
        .trim_end_matches("_spec")
        .trim_matches('_');
    if GENERIC_STEMS.contains(&stem) {
        format!("{}/", directory.display())
    } else {
        stem.to_owned()
    }
}

/// Splits before a hunk or a heading if possible, else at a blank line, else at any line end.
fn split_document(documents: &[Document], document: usize, max_bytes: usize) -> Vec<Chunk> {
    let Document { name, text } = &documents[document];
    let max_text_bytes =
        max_bytes.saturating_sub(name.len() + CHUNK_OVERHEAD_BYTES).max(CHUNK_OVERHEAD_BYTES);
    let (mut chunks, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let window = &text[start..text.floor_char_boundary(start + max_text_bytes)];
        let breaks = ["\n@@ ", "\n#", "\n\n", "\n"]
            .into_iter()
            .filter_map(|separator| window.rfind(separator))
            .map(|end| end + 1);
        let length = breaks
            .filter(|_| start + window.len() < text.len())
            .find(|&length| length > max_text_bytes / 2)
            .unwrap_or(window.len());
        chunks.push(Chunk { document_index: document, range: start..start + length });
        start += length;
    }
    chunks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn split_with_source_and_test_files_keeps_them_together() {
        let names = ["src/cart.py", "src/price.py", "tests/test_cart.py", "web/price.spec.ts"];
        let parts = split_into_parts(&names.map(|name| Document::new(name, "x".repeat(300))), 1000);
        let documents = parts
            .iter()
            .map(|part| part.iter().map(|chunk| chunk.document_index).collect_vec())
            .collect_vec();
        assert_eq!(documents, [[0, 2], [1, 3]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn split_of_any_documents_partitions_bytes_within_limit(
            texts in prop::collection::vec(("[ab]{1,2}", "(語|x|\n|\n@@ ){1,900}"), 1..8),
            max_bytes in 300..3000_usize,
        ) {
            let documents = texts.into_iter().map(|(name, text)| Document::new(name, text)).collect_vec();
            let parts = split_into_parts(&documents, max_bytes);
            prop_assert!(parts.iter().all(|part| part.iter().map(|chunk| chunk.count_prompt_bytes(&documents)).sum::<usize>() <= max_bytes));
            for (index, document) in documents.iter().enumerate() {
                let chunks = parts.iter().flatten().filter(|chunk| chunk.document_index == index);
                prop_assert_eq!(&chunks.map(|chunk| chunk.text(&documents)).join(""), &document.text);
            }
        }
    }
}
