//! Selection of the pull request comments that the watcher acts on.

use std::collections::HashMap;

use anyhow::Result;
use ledger_schema::Ledger;
use review_core::findings::external::{self, ExternalComment};
use review_core::slash_commands::{self, Access};
use review_core::verdict::policy;
use review_engine::secrets;

use crate::forge::{Account, CommentScope, Forge, PullRequest, ReviewComment};
use crate::report::comment;

/// Lists the comments by users with write access and by the accounts in `bots`.
///
/// The tool's own comments are excluded, whichever account posted them. So are the pull request
/// author's, except `/review` commands, since the rest are replies to other users.
pub fn list_trusted_comments(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    bots: &[String],
) -> Result<Vec<ReviewComment>> {
    let mut trust_by_author = HashMap::new();
    let mut comments = Vec::new();
    for comment in forge.list_comments(pull_request, CommentScope::All)? {
        if comment.is_stale || comment::has_marker(&comment.body) || comment.body.trim().is_empty()
        {
            continue;
        }
        let is_included = if comment.author.name == pull_request.author {
            slash_commands::is_slash_command(&comment.body)
        } else if let Some(&cached) = trust_by_author.get(&comment.author) {
            cached
        } else {
            let is_trusted = is_trusted(forge, &comment.author, bots)?;
            *trust_by_author.entry(comment.author.clone()).or_insert(is_trusted)
        };
        comments.extend(is_included.then_some(comment));
    }
    Ok(comments)
}

/// Lists the trusted comments, excluding slash commands, whose current body is not in `ledger`.
pub fn list_new_comments(
    forge: &dyn Forge,
    pull_request: &PullRequest,
    bots: &[String],
    ledger: &Ledger,
) -> Result<Vec<ExternalComment>> {
    let comments = list_trusted_comments(forge, pull_request, bots)?
        .into_iter()
        .filter(|comment| !slash_commands::is_slash_command(&comment.body))
        .map(|comment| ExternalComment {
            id: comment.id,
            author: comment.author.name,
            body: secrets::redact(&comment.body).into(),
            location: comment.location,
        });
    Ok(comments.filter(|comment| !external::is_comment_recorded(ledger, comment)).collect())
}

fn is_trusted(forge: &dyn Forge, author: &Account, bots: &[String]) -> Result<bool> {
    Ok(policy::contains_account(bots, &format!("@{}", author.name))
        || (!author.is_bot
            && !author.name.is_empty()
            && forge.get_access_level(author)? >= Access::Write))
}
