//! Recognizes private keys and providers' tokens by pattern.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use itertools::Itertools;

use super::assignments::find_production_password;

const PRIVATE_KEY: &str = "a private key";
const URL_PASSWORD: &str = "a password in a URL";
const AWS_SECRET: &str = "an AWS secret key";
const AZURE_KEY: &str = "an Azure access key";

/// The prefix, the minimum length after the prefix, and the description of each kind of secret.
const PATTERNS: [(&str, usize, &str); 42] = [
    ("://", 0, URL_PASSWORD),
    ("aws_secret_access_key", 0, AWS_SECRET),
    ("AWS_SECRET_ACCESS_KEY", 0, AWS_SECRET),
    ("SecretAccessKey", 0, AWS_SECRET),
    ("secretAccessKey", 0, AWS_SECRET),
    ("AccountKey", 0, AZURE_KEY),
    ("SharedAccessKey", 0, AZURE_KEY),
    ("ASIA", 16, "an AWS session key"),
    ("ABSK", 100, "an Amazon Bedrock key"),
    ("bedrock-api-key-", 40, "an Amazon Bedrock key"),
    ("GOCSPX-", 28, "a Google client secret"),
    ("ya29.", 40, "a Google access token"),
    ("LTAI", 20, "an Alibaba Cloud key"),
    ("dop_v1_", 64, "a DigitalOcean token"),
    ("dckr_pat_", 27, "a Docker Hub token"),
    ("hvs.", 24, "a Vault token"),
    ("pypi-AgE", 50, "a PyPI token"),
    ("SG.", 66, "a SendGrid key"),
    ("gsk_", 48, "a Groq key"),
    ("xai-", 60, "an xAI key"),
    ("ghr_", 36, "a GitHub token"),
    ("glrt-", 20, "a GitLab token"),
    ("xapp-", 40, "a Slack token"),
    ("rk_live_", 20, "a Stripe key"),
    ("-----BEGIN ", 0, PRIVATE_KEY),
    ("sk-ant-", 20, "an Anthropic key"),
    ("sk-or-", 20, "an OpenRouter key"),
    ("sk-proj-", 20, "an OpenAI key"),
    ("sk-", 32, "an API key"),
    ("AIza", 35, "a Google key"),
    ("AKIA", 16, "an AWS key"),
    ("ghp_", 36, "a GitHub token"),
    ("gho_", 36, "a GitHub token"),
    ("ghs_", 36, "a GitHub token"),
    ("ghu_", 36, "a GitHub token"),
    ("github_pat_", 40, "a GitHub token"),
    ("glpat-", 20, "a GitLab token"),
    ("xoxb-", 20, "a Slack token"),
    ("xoxp-", 20, "a Slack token"),
    ("sk_live_", 20, "a Stripe key"),
    ("npm_", 36, "an npm token"),
    ("hf_", 34, "a Hugging Face token"),
];

static PREFIX_MATCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder
        .match_kind(MatchKind::LeftmostLongest)
        .build(PATTERNS.map(|(prefix, ..)| prefix))
        .expect("the patterns are few")
});

pub struct SecretMatch {
    pub range: Range<usize>,
    pub kind: &'static str,
}

/// Finds the credentials in `text`, in order.
pub fn find_matches(text: &str) -> impl Iterator<Item = SecretMatch> {
    let mut last_match_end = 0;
    PREFIX_MATCHER.find_iter(text).filter_map(move |prefix| {
        let (_, min_length, kind) = PATTERNS[prefix.pattern()];
        let before = &text[..prefix.start()];
        let rest = &text[prefix.end()..];
        let follows_escaped_whitespace = before.ends_with("\\n") || before.ends_with("\\t");
        let starts_word = !before.ends_with(char::is_alphanumeric) || follows_escaped_whitespace;
        let to_absolute =
            |range: Range<usize>| prefix.end() + range.start..prefix.end() + range.end;
        let range = match kind {
            _ if prefix.start() < last_match_end => return None,
            URL_PASSWORD => to_absolute(find_production_password(rest)?),
            AWS_SECRET | AZURE_KEY => to_absolute(find_base64_value(rest)?),
            _ if !starts_word => return None,
            PRIVATE_KEY => prefix.start()..prefix.end() + match_private_key(rest)?,
            _ => {
                let allows_dots = text[prefix.range()].ends_with('.');
                prefix.start()..prefix.end() + match_token(rest, min_length, allows_dots)?
            }
        };
        last_match_end = range.end;
        Some(SecretMatch { range, kind })
    })
}

/// The range of the base64 key in `text`, which follows the name of a setting.
fn find_base64_value(text: &str) -> Option<Range<usize>> {
    const MIN_LENGTH: usize = 40;
    const MAX_LENGTH: usize = 100;
    /// The published key of Azure's storage emulator starts with this.
    const EMULATOR_KEY_PREFIX: &str = "Eby8vdM02xNOcqFl";
    let start = text.bytes().take(MAX_LENGTH).position(|byte| !b" \t\\\"']=:>".contains(&byte))?;
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let end = start + text[start..].bytes().take(MAX_LENGTH).take_while(is_base64).count();
    let value = &text[start..end];
    let is_sample = value.contains("EXAMPLE") || value.starts_with(EMULATOR_KEY_PREFIX);
    let has_both_cases = value != value.to_lowercase() && value != value.to_uppercase();
    (start > 0 && value.len() >= MIN_LENGTH && has_both_cases && !is_sample).then_some(start..end)
}

/// The length of the token that `text` starts with. Words in an identifier or a slug are not a
/// token.
fn match_token(text: &str, min_length: usize, allows_dots: bool) -> Option<usize> {
    const MAX_LENGTH: usize = 400;
    const MIN_RANDOM_RUN_LENGTH: usize = 16;
    let length = text
        .bytes()
        .take(MAX_LENGTH)
        .take_while(|&byte| {
            byte.is_ascii_alphanumeric() || b"_-".contains(&byte) || (allows_dots && byte == b'.')
        })
        .count();
    let body = &text[..length];
    let is_random = body.split(['_', '-', '.']).any(|run| run.len() >= MIN_RANDOM_RUN_LENGTH)
        || (body.contains(|c: char| c.is_ascii_digit())
            && body.contains(|c: char| c.is_ascii_uppercase()));
    // A prefix with a dot also starts member accesses, which have no digits.
    let is_identifier = allows_dots && !body.contains(|c: char| c.is_ascii_digit());
    (length >= min_length
        && is_random
        && !is_identifier
        && !body.bytes().all_equal()
        && !body.ends_with("EXAMPLE"))
    .then_some(length)
}

/// The length of a PEM private key after its `-----BEGIN ` prefix. A header with no key data is not
/// a match.
fn match_private_key(text: &str) -> Option<usize> {
    const MAX_LENGTH: usize = 16 * 1024;
    const MIN_LINE_LENGTH: usize = 16;
    let text = &text[..text.floor_char_boundary(MAX_LENGTH)];
    let (label, rest) = text
        .split_once("-----")
        .filter(|(label, _)| label.len() < 40 && label.contains("PRIVATE KEY"))?;
    let is_key_char =
        |c: char| c.is_ascii_alphanumeric() || "+/=-:,\\".contains(c) || c.is_ascii_whitespace();
    let body =
        rest.split("-----").next()?.split(|c| !is_key_char(c)).next()?.trim_end_matches('\\');
    let has_key = body
        .split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c))
        .any(|run| run.len() >= MIN_LINE_LENGTH);
    has_key.then_some(label.len() + "-----".len() + body.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_kinds(text: &str) -> Vec<&'static str> {
        find_matches(text).map(|secret| secret.kind).collect()
    }

    #[test]
    fn find_matches_tokens_in_text_and_json_returns_each() {
        let random = "Zq3".repeat(14);
        assert_eq!(
            find_kinds(&format!("a=sk-ant-{random}, \"\\nghp_{random}\"")),
            ["an Anthropic key", "a GitHub token"]
        );
    }

    #[test]
    fn find_matches_private_key_with_any_line_ending_returns_key() {
        let random = "Zq3".repeat(14);
        for line_end in ["\n", "\r\n", "\\n", "\n+"] {
            assert_eq!(
                find_kinds(&format!("-----BEGIN RSA PRIVATE KEY-----{line_end}{random}")),
                [PRIVATE_KEY]
            );
        }
    }

    #[test]
    fn find_matches_cloud_credential_returns_its_kind() {
        let random = "Zq3".repeat(30);
        let cases = [
            (format!("aws_secret_access_key = {}", &random[..40]), AWS_SECRET),
            (format!(r#""SecretAccessKey": "{}""#, &random[..40]), AWS_SECRET),
            (format!("AccountName=a;AccountKey={}==;", &random[..86]), AZURE_KEY),
            (format!("mongodb+srv://app:{}@db.acme.io/app", &random[..16]), URL_PASSWORD),
            (format!("GOCSPX-{}", &random[..28]), "a Google client secret"),
            (format!("SG.{}.{}", &random[..22], &random[..43]), "a SendGrid key"),
        ];
        for (text, expected) in cases {
            assert_eq!(find_kinds(&text), [expected], "{text}");
        }
    }

    #[test]
    fn find_matches_mentions_identifiers_and_placeholders_returns_nothing() {
        let non_secrets = [
            r#"if line == "-----BEGIN PRIVATE KEY-----" { read_the_following_certificate() }"#,
            "a task-0123456789abcdef0123456789abcdef0123 id",
            "class=\"sk-spinner-with-a-very-long-name-in-a-style-sheet\"",
            "npm_package_config_some_rather_long_variable_name",
            "sk-ant-your-key-goes-here-please",
            "AKIAIOSFODNN7EXAMPLE",
            "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "aws_secret_access_key=os.environ['AWS_SECRET_ACCESS_KEY']",
            "postgres://app:password@localhost postgres://app:Zq3Zq3Zq3Zq3Zq3@db:5432/app",
            "https://user:${DB_PASSWORD_2024}@db.acme.io https://acme.io:8443/a/b12345678@2x.png",
            "hvs.ConfigurationManagerFactory.instance",
        ];
        assert_eq!(find_kinds(&non_secrets.join("\n")), [""; 0]);
    }
}
