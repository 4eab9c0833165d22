//! Normalizes check output, so that two failures can be compared.

use std::borrow::Cow;
use std::sync::LazyLock;

use ledger_schema::UntrustedText;
use regex::Regex;

/// Text that varies between runs of a check: times, addresses, process ids and temporary paths.
static VOLATILE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\d+(?:[.:]\d+)+|\d+\s?[mµn]?s\b|0x[0-9a-f]+|\(\d+\) panicked|(?i:process|pid)\W+\d+|/tmp\S*")
        .expect("the pattern is valid")
});

/// `output` without the parts that differ between runs.
pub fn normalize_output(output: &UntrustedText) -> Cow<'_, str> {
    VOLATILE_TEXT.replace_all(output.verbatim(), "")
}
