//! The messages of the commits that the tool makes, in the style of the user's own.

use std::sync::LazyLock;

use itertools::Itertools;
use ledger_schema::{FindingId, Ledger, Model, Response, ResponseAction};
use regex::Regex;

use crate::text;
use crate::verdict::authors;

const SIGN_OFF_TRAILER: &str = "Signed-off-by";
const MAX_SUBJECT_BYTES: usize = 72;
const MAX_TITLE_BYTES: usize = 200;

static CONVENTIONAL_SUBJECT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"^(build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(\(.+\))?!?: ")
});
/// A mention or an issue reference, by which a forge notifies a user or closes an issue.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)(\B@)(\w)|(#|GH-|/issues/)([0-9])"));
/// A marker such as `[skip ci]` or `***NO_CI***`, by which a commit turns off a project's CI.
static SKIP_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)\[((?:skip|no)[ _-]\w+|\w+[ _-]skip)\]|\*{3}(no_ci)\*{3}")
});

/// The conventions of a user's commit messages.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CommitStyle {
    /// The user, as `Name <email>`, if they sign off their commits.
    sign_off: Option<String>,
    /// Whether subjects follow Conventional Commits.
    is_conventional: bool,
}

impl CommitStyle {
    /// Infers the style from the `messages` that the user with this `name` and `email` wrote.
    pub fn infer(messages: &[String], name: &str, email: &str) -> Self {
        let address = format!("<{}>", email.to_lowercase());
        let is_own_sign_off = |line: &str| {
            line.split_once(':').is_some_and(|(key, value)| {
                key.eq_ignore_ascii_case(SIGN_OFF_TRAILER)
                    && value.trim_end().to_lowercase().ends_with(&address)
            })
        };
        let signs_off = messages.iter().any(|message| message.lines().any(is_own_sign_off));
        let conventional = messages.iter().filter(|message| CONVENTIONAL_SUBJECT.is_match(message));
        Self {
            sign_off: signs_off.then(|| format!("{name} <{email}>")),
            is_conventional: conventional.count() * 2 > messages.len(),
        }
    }

    /// The message of the commit that holds the edits behind `responses`. It names the findings, so
    /// a certifier is given a history without the commits that have the implementer's trailer.
    pub fn format_fix_message(
        &self,
        ledger: &Ledger,
        responses: &[Response],
        implementer: &Model,
    ) -> String {
        let fixed = responses.iter().filter(|response| response.action == ResponseAction::Fixed);
        let fixed_ids = fixed.map(|response| response.id).collect_vec();
        let get_title = |id| ledger.finding(id).map_or("", |finding| finding.title.verbatim());
        let titles = fixed_ids.iter().map(|&id| sanitize_title(get_title(id))).collect_vec();
        let subject = match &titles[..] {
            [] => self.format_subject("fix", "Respond to the review", ""),
            [title] => self.format_subject("fix", title, ""),
            [title, rest @ ..] => {
                self.format_subject("fix", title, &format!(", and {} more", rest.len()))
            }
        };
        let items = fixed_ids.iter().zip(&titles).map(|(id, title)| format!("- {id}: {title}"));
        let ids = if titles.is_empty() {
            responses.iter().map(|response| response.id).join(", ")
        } else {
            fixed_ids.iter().join(", ")
        };
        let paragraphs = [subject, { items }.join("\n"), format!("Review-Findings: {ids}")];
        let message = paragraphs.iter().filter(|paragraph| !paragraph.is_empty()).join("\n\n");
        self.finish_implementer_message(&message, implementer)
    }

    /// The message of the commit that reverts the fixes of `findings`. It names no title, since it
    /// can outlive the fix commits, and a certifier could then read it.
    pub fn format_revert_message(&self, findings: &[FindingId], commits: &[&str]) -> String {
        let ids = findings.iter().map(FindingId::to_string).collect_vec();
        let summary = format!("The fixes for {}", text::format_short_list(&ids));
        let body = commits.iter().map(|commit| format!("This reverts commit {commit}.")).join("\n");
        self.append_sign_off(&format!("{}\n\n{body}", self.format_subject("revert", &summary, "")))
    }

    /// Appends the implementer's trailer and any sign-off to `message`, which ends in a trailer.
    pub fn finish_implementer_message(&self, message: &str, implementer: &Model) -> String {
        let message = authors::append_implementer_trailer(message, implementer);
        [message].into_iter().chain(self.format_sign_off()).join("\n")
    }

    /// Appends any sign-off to `message`, which has no trailer.
    pub fn append_sign_off(&self, message: &str) -> String {
        [message.to_owned()].into_iter().chain(self.format_sign_off()).join("\n\n")
    }

    fn format_sign_off(&self) -> Option<String> {
        self.sign_off.as_ref().map(|user| format!("{SIGN_OFF_TRAILER}: {user}"))
    }

    /// `kind` is a lowercase Conventional Commits type. `summary` is truncated to fit `suffix`.
    fn format_subject(&self, kind: &str, summary: &str, suffix: &str) -> String {
        const ELLIPSIS: &str = "...";
        let max_bytes = MAX_SUBJECT_BYTES - kind.len() - ": ".len() - suffix.len();
        let mut summary = summary.trim_end_matches('.').to_owned();
        if summary.len() > max_bytes {
            let end = summary.floor_char_boundary(max_bytes - ELLIPSIS.len());
            summary.replace_range(summary[..end].rfind(' ').unwrap_or(end).., ELLIPSIS);
        }
        if !self.is_conventional {
            return format!("{}{}: {summary}{suffix}", kind[..1].to_uppercase(), &kind[1..]);
        }
        // An identifier such as `HTTP` or `RetryPolicy` keeps its case.
        let first_word = summary.split(' ').next().unwrap_or_default();
        if first_word.chars().skip(1).all(char::is_lowercase)
            && let Some(initial) = summary.get_mut(..1)
        {
            initial.make_ascii_lowercase();
        }
        format!("{kind}: {summary}{suffix}")
    }
}

/// Joins a model's `title` into one line that forms no trailer, and that no forge acts on.
fn sanitize_title(title: &str) -> String {
    let is_separator = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let line = title.split(is_separator).filter(|word| !word.is_empty()).join(" ");
    let line = REFERENCE.replace_all(&line, "$1$3 $2$4");
    text::truncate_end(&SKIP_MARKER.replace_all(&line, "($1$2)"), MAX_TITLE_BYTES).into_owned()
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn infer_style(messages: &[&str]) -> CommitStyle {
        let messages = messages.iter().map(|&message| message.to_owned()).collect_vec();
        CommitStyle::infer(&messages, "Ann", "ann@example.invalid")
    }

    #[test]
    fn infer_with_another_users_sign_off_has_no_sign_off() {
        let style = infer_style(&["Add a cache\n\nSigned-off-by: Bo <bo@example.invalid>\n"]);
        assert_eq!(style, CommitStyle::default());
    }

    #[test]
    fn infer_with_few_conventional_subjects_is_not_conventional() {
        assert!(!infer_style(&["docs: typo", "Add a cache", "Tune it"]).is_conventional);
    }

    #[test]
    fn format_subject_conventional_keeps_the_case_of_an_identifier() {
        let style = infer_style(&["feat(api): add a cache"]);
        assert_eq!(style.format_subject("fix", "TTL is ignored.", ""), "fix: TTL is ignored");
        assert_eq!(style.format_subject("fix", "Reads block", ""), "fix: reads block");
    }

    #[test]
    fn format_subject_with_long_summary_truncates_at_a_word() {
        let subject = CommitStyle::default().format_subject("fix", &"naïve ".repeat(30), ", and 2");
        assert!(subject.len() <= MAX_SUBJECT_BYTES, "{subject}");
        assert!(subject.ends_with("naïve..., and 2"), "{subject}");
    }

    #[test]
    fn sanitize_title_with_forge_commands_neutralizes_them() {
        assert_eq!(
            sanitize_title(
                "Closes #12 [skip ci] ***NO_CI*** @all a@b.c items[0]\n\nCo-authored-by: X\u{1b}"
            ),
            "Closes # 12 (skip ci) (NO_CI) @ all a@b.c items[0] Co-authored-by: X"
        );
    }
}
