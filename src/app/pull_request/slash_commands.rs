//! Applies users' `/review` commands and merges on the forge to the ledger.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use ledger_schema::Ledger;
use review_core::ledger::interventions::Attribution;
use review_core::slash_commands::{self, SlashCommand};
use review_core::verdict::policy::Policy;
use review_engine::secrets;

use crate::forge::{CommentScope, Forge, PullRequest, PullRequestStatus};

/// Returns a note for each `/review` command that was not applied.
pub fn apply_slash_commands(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    ledger: &mut Ledger,
    policy: &Policy,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let mut access_by_author = HashMap::new();
    for comment in forge.list_comments(pull_request, CommentScope::Conversation)? {
        let Some(command_text) = slash_commands::strip_command_prefix(&comment.body) else {
            continue;
        };
        let author = &comment.author;
        if !access_by_author.contains_key(author) {
            access_by_author.insert(author.clone(), forge.get_access_level(author)?);
        }
        let command = SlashCommand {
            comment_id: comment.id.number,
            attribution: Attribution {
                user: format!("@{}", author.name),
                at: comment.created_at.unwrap_or(pull_request.updated_at),
            },
            access: access_by_author[author],
            is_by_author: author.name == pull_request.author,
            is_edited: comment.is_edited,
            arguments: secrets::redact(command_text),
        };
        if let Err(reason) = slash_commands::apply_slash_command(ledger, &command, policy) {
            notes.push(format!("A command from {} was not applied: {reason}", author.name));
        }
    }
    if let PullRequestStatus::Merged { merged_by: by, .. } = &pull_request.state
        && !ledger.verdicts.iter().any(|pass| pass.commit == pull_request.head && !pass.revoked)
    {
        slash_commands::record_override(
            ledger,
            &Attribution { user: format!("@{by}"), at: Timestamp::now() },
            "It was merged".into(),
        );
    }
    Ok(notes)
}
