//! Detects that an agent's last message asks the user a question that its work depends on.

/// Phrases of a question that an agent asks when it has finished.
const CLOSING_PHRASES: [&str; 10] = [
    "anything else",
    "anything more",
    "any other",
    "any further",
    "any questions",
    "any feedback",
    "look good",
    "ready to merge",
    "ready to ship",
    "ready for review",
];

/// Phrases of an offer to do more work.
const OFFER_PHRASES: [&str; 8] = [
    "me to also",
    " i also",
    "me to commit",
    " i commit",
    "me to push",
    " i push",
    "open a pr",
    "a pull request",
];

/// Prefixes of a sentence that recommends an answer to the preceding question, or requests one.
const FOLLOW_UP_PREFIXES: [&str; 12] = [
    "i recommend",
    "i suggest",
    "i prefer",
    "i lean",
    "i would ",
    "i'd ",
    "my recommendation",
    "recommendation:",
    "let me know",
    "tell me",
    "please ",
    "your call",
];

/// Whether `message` ends with a question, apart from a list of options, a recommendation and a
/// request for the answer.
pub fn ends_with_question(message: &str) -> bool {
    let message = message.to_lowercase().replace('’', "'");
    let lines = message.lines().map(str::trim);
    let lines = lines.filter(|line| !is_list_item(line) || strip_question_mark(line).is_some());
    let last_sentence = lines
        .flat_map(split_sentences)
        .rfind(|sentence| !is_follow_up(sentence) || strip_question_mark(sentence).is_some());
    last_sentence.and_then(strip_question_mark).is_some_and(requires_answer)
}

/// Whether work depends on the answer to `question`. An offer with an alternative that is not an
/// offer is a choice for the user.
fn requires_answer(question: &str) -> bool {
    let contains_any =
        |text: &str, phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    !contains_any(question, &CLOSING_PHRASES)
        && !question.split(" or ").all(|alternative| contains_any(alternative, &OFFER_PHRASES))
}

fn split_sentences(line: &str) -> Vec<&str> {
    let mut sentences = Vec::new();
    let (mut start, mut end) = (0, 0);
    for word in line.split_inclusive(' ') {
        end += word.len();
        let word = word.trim_end();
        if end == line.len() || word.ends_with(['.', '!']) || strip_question_mark(word).is_some() {
            sentences.push(line[start..end].trim());
            start = end;
        }
    }
    sentences
}

fn is_follow_up(sentence: &str) -> bool {
    let text = sentence.trim_start_matches(['*', '_', '(']);
    FOLLOW_UP_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

/// `line` without its final question mark and any emphasis after it, if it has one.
fn strip_question_mark(line: &str) -> Option<&str> {
    line.trim_end_matches(['*', '_', ')']).strip_suffix(['?', '？', '؟'])
}

/// Whether `line` starts with a marker such as `-`, `1.` or `B)`.
fn is_list_item(line: &str) -> bool {
    let marker = line.split(' ').next().unwrap_or_default();
    let label = marker.strip_suffix(['.', ')']);
    ["-", "*", "•"].contains(&marker)
        || label.is_some_and(|label| label.len() == 1 || label.parse::<u8>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_with_question_for_final_question_is_true() {
        let messages = [
            "I began the migration. Should it keep the old column?",
            "**Which database should I use?**\n\n1. Postgres\n2. SQLite\n",
            "Two things are unclear:\n- Is the limit per user?\n- Is it per day?",
            "どちらを使いますか？",
            "Which one?\n1. A\n2. B\n\nI recommend A.",
            "Which database should I use? Let me know.",
            "Should I commit the secrets file, or ignore it?",
        ];
        for message in messages {
            assert!(ends_with_question(message), "{message}");
        }
    }

    #[test]
    fn ends_with_question_for_finished_work_is_false() {
        let messages = [
            "",
            "Why did it fail? The list was empty.\nThat is fixed.",
            "Done. Is there anything else you need?",
            "The tests pass. Would you like me to commit this?",
            "Changes:\n- Added a cache\n- Added tests",
            "All implemented. Ready to merge?",
            "Done. Any questions?",
            "Done! Any questions or concerns? Let me know.",
            "Done. Should I commit this, or open a PR?",
            "Why did it fail? The list was empty. I recommend a release.",
            "Is it wrong?\n{\"responses\": []}",
        ];
        for message in messages {
            assert!(!ends_with_question(message), "{message}");
        }
    }
}
