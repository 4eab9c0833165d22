//! Recording of a turn by the hook's calling agent, before the loop resumes.

use anyhow::Result;
use ledger_schema::{Ledger, Participant, TreeId};
use review_core::convergence::hook;

use super::fix;
use crate::git::Repo;
use crate::store::Store;

/// Records the agent's `tree` and `reply` as a pending fix, or returns why `reply` is invalid.
pub fn record_agent_turn(
    repo: &Repo,
    store: &Store,
    ledger: &mut Ledger,
    agent: Participant,
    tree: &TreeId,
    reply: &str,
) -> Result<Result<(), String>> {
    let responses =
        match fix::parse_responses(ledger, &hook::list_unanswered_findings(ledger), reply) {
            Ok(responses) => responses,
            Err(reason) => return Ok(Err(reason)),
        };
    let tip = ledger.tip();
    let style = repo.infer_commit_style(&tip.commit)?;
    let commit_message = style.format_fix_message(ledger, &responses, &agent.model);
    let commit = (*tree != tip.tree)
        .then(|| repo.create_unsigned_commit(tree, Some(&tip.commit), &commit_message));
    hook::record_reply(ledger, agent, commit.transpose()?, responses);
    store.save_evidence(&format!("{:03}-fix.reply.txt", ledger.calls.len()), reply)?;
    store.save(ledger).map(Ok)
}
