//! Text similarity between two descriptions of a defect.
//!
//! Similarity alone never merges two findings; see `deduplication`. `docs/figures.md` explains how
//! the thresholds were chosen.

use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;
use similar::{Algorithm, capture_diff_slices, diff_ratio};

/// The minimum mean similarity to a finding's occurrences at which a new occurrence matches.
pub const SIMILARITY_THRESHOLD: f64 = 0.21;
/// The minimum ratio of words in the same order at which two texts share a template.
const TEMPLATE_THRESHOLD: f32 = 0.6;
const STEM_CHARS: usize = 6;
/// A single shared stem is coincidence.
const MIN_SHARED_STEMS: usize = 2;
const MAX_WORDS: usize = 400;

const STOP_WORDS: [&str; 54] = [
    "a", "an", "and", "are", "as", "at", "be", "because", "been", "being", "but", "by", "can",
    "could", "do", "does", "for", "from", "has", "have", "if", "in", "instead", "into", "is", "it",
    "its", "may", "might", "no", "not", "of", "on", "or", "should", "so", "such", "than", "that",
    "the", "their", "then", "there", "these", "this", "to", "was", "were", "when", "where",
    "which", "while", "will", "with",
];

/// A tokenized text. Words are stored as hashes of their stems.
#[derive(Default, PartialEq)]
struct Tokens {
    sequence: Vec<u64>,
    /// Sorted, without stop words or duplicates.
    stems: Vec<u64>,
}

/// The tokenized text of one occurrence.
pub struct TokenizedFinding {
    /// The title, including the words that also occur in the quote.
    unfiltered_title: Tokens,
    title: Tokens,
    detail: Tokens,
    full_text: Tokens,
}

impl TokenizedFinding {
    /// The words of `quote` are excluded, since any two occurrences on one line would share them.
    pub fn new(title: &str, detail: &str, quote: &str) -> Self {
        let quote_stems = Tokens::from_text(quote, &[]).stems;
        let detail = detail.replace(title, " ");
        let tokenize = |text: &str| Tokens::from_text(text, &quote_stems);
        Self {
            unfiltered_title: Tokens::from_text(title, &[]),
            title: tokenize(title),
            detail: tokenize(&detail),
            full_text: tokenize(&format!("{title} {detail}")),
        }
    }

    /// The hashed stems of the title and the detail, without stop words.
    pub fn stems(&self) -> &[u64] {
        &self.full_text.stems
    }

    /// The cosine similarity of the two sets of stems, from 0 to 1.
    pub fn measure_similarity(&self, other: &Self) -> f64 {
        let (left, right) = self.select_compared_tokens(other);
        let shared_count = left.count_shared_stems(right);
        let to_f64 = |count: usize| f64::from(u32::try_from(count).unwrap_or(u32::MAX));
        if shared_count < MIN_SHARED_STEMS {
            0.0
        } else {
            to_f64(shared_count) / (to_f64(left.stems.len()) * to_f64(right.stems.len())).sqrt()
        }
    }

    /// Whether `self` and `other` apply one sentence template to different things, as in "no
    /// timeout on reads" and "no timeout on writes". Such pairs score highest, yet are different
    /// defects.
    pub fn is_template_variant_of(&self, other: &Self) -> bool {
        let shared_count = self.unfiltered_title.count_shared_stems(&other.unfiltered_title);
        let (left, right) = self.select_compared_tokens(other);
        let (left, right) = (&left.sequence, &right.sequence);
        shared_count < self.unfiltered_title.stems.len().min(other.unfiltered_title.stems.len())
            && diff_ratio(
                &capture_diff_slices(Algorithm::Myers, left, right),
                left.len(),
                right.len(),
            ) >= TEMPLATE_THRESHOLD
    }

    /// Selects only the titles if the details are identical, since boilerplate carries no
    /// information.
    fn select_compared_tokens<'a>(&'a self, other: &'a Self) -> (&'a Tokens, &'a Tokens) {
        if self.detail == other.detail {
            (&self.title, &other.title)
        } else {
            (&self.full_text, &other.full_text)
        }
    }
}

/// The key of the candidate whose tokenized occurrences are most similar to `query`, if the mean
/// similarity is at least `threshold`.
pub fn find_most_similar<'a, K>(
    query: &TokenizedFinding,
    candidates: impl Iterator<Item = (K, &'a [TokenizedFinding])>,
    threshold: f64,
) -> Option<K> {
    let scored = candidates.map(|(key, occurrences)| {
        let (sum, count) = occurrences.iter().fold((0.0, 0.0), |(sum, count), occurrence| {
            (sum + occurrence.measure_similarity(query), count + 1.0)
        });
        (sum / count, key, occurrences)
    });
    let (_, key, occurrences) =
        scored.filter(|(mean, ..)| *mean >= threshold).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (!occurrences.iter().all(|occurrence| occurrence.is_template_variant_of(query))).then_some(key)
}

impl Tokens {
    fn from_text(text: &str, excluded_stems: &[u64]) -> Self {
        let mut tokens = Self::default();
        for word in split_words(text).take(MAX_WORDS).map(str::to_lowercase) {
            let is_number = word.starts_with(|c: char| c.is_ascii_digit());
            let stem =
                hash_chars(word.chars().take(if is_number { usize::MAX } else { STEM_CHARS }));
            tokens.sequence.push(stem);
            if STOP_WORDS.binary_search(&word.as_str()).is_err()
                && (is_number || excluded_stems.binary_search(&stem).is_err())
            {
                tokens.stems.push(stem);
            }
        }
        tokens.stems.sort_unstable();
        tokens.stems.dedup();
        tokens
    }

    fn count_shared_stems(&self, other: &Self) -> usize {
        self.stems
            .iter()
            .merge_join_by(&other.stems, Ord::cmp)
            .filter(itertools::EitherOrBoth::is_both)
            .count()
    }
}

/// Splits `text` into words, also at `camelCase` boundaries. In scripts without spaces, each
/// character is a word.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).flat_map(|segment| {
        let is_unspaced_script = |c: char| ('\u{3040}'..='\u{9fff}').contains(&c);
        let boundaries = (segment.char_indices().tuple_windows())
            .filter(move |&((_, previous), (_, next))| {
                (!previous.is_uppercase() && next.is_uppercase())
                    || is_unspaced_script(previous)
                    || is_unspaced_script(next)
            })
            .map(|(_, (start, _))| start);
        [0].into_iter()
            .chain(boundaries)
            .chain([segment.len()])
            .tuple_windows()
            .map(|(start, end)| &segment[start..end])
            .filter(|word| !word.is_empty())
    })
}

fn hash_chars(chars: impl Iterator<Item = char>) -> u64 {
    let mut hasher = DefaultHasher::new();
    chars.for_each(|c| c.hash(&mut hasher));
    hasher.finish()
}
