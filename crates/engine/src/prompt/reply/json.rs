//! Locates JSON objects in a reply that may also contain prose and code fences.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Map, Value};

pub type Object = Map<String, Value>;

const TRUNCATED: &str = "it is truncated: its JSON stops before its end";

const UNCLOSED_REASONING: &str = "it is truncated: its reasoning block has no closing tag";

/// A tag that opens or closes a model's reasoning.
static REASONING_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i:</?(?:\w+:)?(?:think|thinking|thought|reasoning)>)|\[/?THINK\]|◁/?think▷")
        .expect("the pattern is valid")
});

/// The top-level JSON objects of a reply.
pub struct Scan<'a> {
    text: &'a str,
    /// The byte range of each complete object, in order.
    objects: Vec<Range<usize>>,
    /// Whether the reply ends inside an object or a reasoning block.
    pub is_truncated: bool,
    /// The syntax error of the invalid object that parsed furthest.
    syntax_error: Option<String>,
}

impl<'a> Scan<'a> {
    /// Steps over whole values from the front, so that an object nested in a truncated one is
    /// never taken for the reply.
    pub fn new(text: &'a str) -> Self {
        let text = text.trim_end().trim_end_matches('`').trim_end();
        let mut scan = Self { text, objects: Vec::new(), is_truncated: false, syntax_error: None };
        let (mut offset, mut longest_invalid) = (0, 0);
        while let Some(start) = text[offset..].find('{').map(|index| offset + index) {
            let candidate = &text[start..];
            let mut values = Deserializer::from_str(candidate).into_iter::<IgnoredAny>();
            let length = match values.next() {
                Some(Err(error)) if error.is_eof() => {
                    scan.is_truncated = true;
                    break;
                }
                Some(Err(error)) => {
                    let length = get_error_offset(candidate, &error);
                    if length > longest_invalid {
                        longest_invalid = length;
                        scan.syntax_error = Some(format!("it is not valid JSON: {error}"));
                    }
                    length
                }
                _ => {
                    scan.objects.push(start..start + values.byte_offset());
                    values.byte_offset()
                }
            };
            offset = text.ceil_char_boundary(start + length);
        }
        scan.is_truncated |= scan.ends_in_reasoning();
        scan
    }

    /// Whether the last reasoning tag is an opening one, so that any object after it is a draft. A
    /// tag in an object or in a code span is only quoted.
    fn ends_in_reasoning(&self) -> bool {
        let is_quoted = |offset: usize| {
            let index = self.objects.partition_point(|range| range.end <= offset);
            self.objects.get(index).is_some_and(|range| range.contains(&offset))
                || self.text[..offset].ends_with('`')
        };
        let tags = REASONING_TAG.find_iter(self.text).filter(|tag| !is_quoted(tag.start()));
        tags.last().is_some_and(|tag| !tag.as_str().contains('/'))
    }

    /// Deserializes the object that ends the reply.
    pub fn parse_final<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.parse(self.objects.last().filter(|range| range.end == self.text.len()))
    }

    /// Deserializes the last object that has `key`, whatever text follows it.
    pub fn parse_last_with_key<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        match self.find_last_with_key(key) {
            None => self.parse_final(),
            range => self.parse(range),
        }
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.find_last_with_key(key).is_some()
    }

    pub fn count_with_key(&self, key: &str) -> usize {
        self.list_with_key(key).count()
    }

    /// Whether the reply has exactly one object and no other opening brace.
    pub fn is_single_object(&self) -> bool {
        self.objects.len() == 1 && self.syntax_error.is_none() && !self.is_truncated
    }

    fn find_last_with_key(&self, key: &str) -> Option<&Range<usize>> {
        self.list_with_key(key).next_back()
    }

    fn list_with_key(&self, key: &str) -> impl DoubleEndedIterator<Item = &Range<usize>> {
        self.objects.iter().filter(move |range| {
            serde_json::from_str::<Object>(&self.text[(*range).clone()])
                .is_ok_and(|object| object.contains_key(key))
        })
    }

    fn parse<T: DeserializeOwned>(&self, range: Option<&Range<usize>>) -> Result<T, String> {
        if self.ends_in_reasoning() {
            return Err(UNCLOSED_REASONING.to_owned());
        }
        let range = range.ok_or_else(|| match &self.syntax_error {
            _ if self.text.is_empty() => "it is empty".to_owned(),
            _ if self.is_truncated => TRUNCATED.to_owned(),
            Some(error) => error.clone(),
            None => "it does not end with a JSON object".to_owned(),
        })?;
        serde_json::from_str(&self.text[range.clone()])
            .map_err(|error| format!("its JSON is not in the required form: {error}"))
    }
}

/// Every complete object in `text` at any depth, with its byte range, in order of start offset.
/// The parser's recursion limit bounds how often one byte is read.
pub fn find_nested_objects(text: &str) -> impl Iterator<Item = (Range<usize>, Object)> {
    text.match_indices('{').filter_map(|(start, _)| {
        let mut values = Deserializer::from_str(&text[start..]).into_iter::<Object>();
        let object = values.next()?.ok()?;
        Some((start..start + values.byte_offset(), object))
    })
}

/// The byte offset of `error` in `json`; at least 1, so that a scan always advances.
fn get_error_offset(json: &str, error: &serde_json::Error) -> usize {
    let preceding_lines = json.split_inclusive('\n').take(error.line().saturating_sub(1));
    (preceding_lines.map(str::len).sum::<usize>() + error.column()).saturating_sub(1).max(1)
}
