//! Identifies the models that wrote a change from its commit trailers.

use itertools::Itertools;
use ledger_schema::Model;

/// The key of the trailer that names the model that made a fix commit.
pub const IMPLEMENTER_TRAILER: &str = "Review-Implementer";

/// For each known coding agent: the first word of its name, its email suffix and its vendor.
const KNOWN_AGENTS: [(&str, &str, &str); 6] = [
    ("claude", "@anthropic.com", "anthropic"),
    ("codex", "@openai.com", "openai"),
    ("gpt", "@openai.com", "openai"),
    ("gemini", "@google.com", "google"),
    ("copilot", "copilot@users.noreply.github.com", "github"),
    ("cursor", "@cursor.com", "cursor"),
];

/// Appends a trailer that names `model` to a commit `message` that already ends in a trailer.
pub fn append_implementer_trailer(message: &str, model: &Model) -> String {
    format!("{message}\n{IMPLEMENTER_TRAILER}: {model}")
}

/// The model that the commit trailer `key: value` names, or `None` for a human.
pub fn parse_trailer_model(key: &str, value: &str) -> Option<Model> {
    if key.eq_ignore_ascii_case(IMPLEMENTER_TRAILER) {
        return value.contains('/').then(|| Model::new(value));
    }
    let value = key.eq_ignore_ascii_case("Co-authored-by").then(|| value.to_lowercase())?;
    let (name, email) = value.trim_end().strip_suffix('>')?.split_once('<')?;
    let words =
        name.split('(').next()?.split([' ', '-']).filter(|word| !word.is_empty()).collect_vec();
    let (.., vendor) = KNOWN_AGENTS.iter().find(|(word, email_suffix, _)| {
        words.first() == Some(word) && email.ends_with(email_suffix)
    })?;
    // Only a name with a version number identifies a model; any other names a product.
    let model = name.contains(|c: char| c.is_ascii_digit()).then(|| words.join("-"));
    Some(Model::from_parts(vendor, model.as_deref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_co_author(value: &str) -> Option<String> {
        parse_trailer_model("Co-Authored-By", value).map(|model| model.to_string())
    }

    #[test]
    fn trailer_with_versioned_name_identifies_model() {
        let model = parse_co_author("Claude Opus 4.5 (1M context) <noreply@anthropic.com>");
        assert_eq!(model.unwrap(), "anthropic/claude-opus-4.5");
    }

    #[test]
    fn trailer_with_product_name_identifies_default_model() {
        assert_eq!(parse_co_author("Codex <noreply@openai.com>").unwrap(), "openai/default");
    }

    #[test]
    fn trailer_with_unknown_email_identifies_no_model() {
        assert_eq!(parse_co_author("Claude <claude@example.com>"), None);
    }

    #[test]
    fn trailer_with_other_key_identifies_no_model() {
        assert_eq!(parse_trailer_model("Reviewed-by", "Codex <noreply@openai.com>"), None);
    }
}
