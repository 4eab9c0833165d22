//! Builds the command-line fragments from which follow-up commands are suggested.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use ledger_schema::{Ledger, Subject};
use review_core::ledger::floor::default_floor;
use review_core::ledger::revisions;
use review_core::text::shell_quote;
use review_engine::git::{Repo, base};
use review_engine::subject::snapshot::AuthorSnapshot;

use super::context::Context;
use super::options::format_flag;
use crate::report::next_command::CommandHints;

/// Builds the fragments that select `ledger` in a follow-up command.
pub fn build_hints(context: &Context, repo: &Repo, ledger: &Ledger) -> CommandHints {
    let format_path = |path: &Path| format!(" {}", shell_quote(&path.to_string_lossy()));
    let format_option = |flag: &str, path: &Option<PathBuf>| {
        path.as_ref().map_or_default(|path| format!(" {flag}{}", format_path(path)))
    };
    let format_relative_path = |path: &Path| match path.strip_prefix(&context.working_directory) {
        Ok(relative) if relative.as_os_str().is_empty() => " .".into(),
        Ok(relative) if relative.to_string_lossy().starts_with('-') => {
            format_path(&Path::new(".").join(relative))
        }
        relative => format_path(relative.unwrap_or(path)),
    };
    let directory_flag = format_option("-C", &context.invocation.directory);
    let git_dir_flag =
        repo.is_private().then(|| format!(" --git-dir{}", format_relative_path(&repo.git.git_dir)));
    let is_default = |name: &str| match ledger.subject {
        Subject::Patch { .. } => {
            repo.head().ok().flatten().is_some_and(|head| head.as_str() == name)
        }
        // The ledger remembers a branch.
        _ => base::is_branch(name),
    };
    let base = ledger.subject.base().filter(|name| !is_default(name));
    CommandHints {
        review_command: format!(
            "review{directory_flag}{}{}",
            format_option("--config", &context.invocation.config),
            format_option("--ledger", &context.invocation.ledger)
        ),
        git_command: format!("git{directory_flag}{}", git_dir_flag.unwrap_or_default()),
        subject_arguments: match &ledger.subject {
            Subject::Spec { files } | Subject::Audit { paths: files } => {
                files.iter().map(|file| format_relative_path(&repo.root().join(file))).join("")
            }
            Subject::Patch { file, .. } => {
                format!(" --patch{}", format_relative_path(&repo.root().join(file)))
            }
            Subject::Change { .. } => String::new(),
        },
        base_flag: base
            .map_or_default(|name| format!(" --base {}", shell_quote(base::shorten_name(name)))),
        floor_flag: Some(ledger.parameters.floor)
            .filter(|floor| *floor > default_floor(ledger.subject.is_spec()))
            .map_or_default(|floor| format!(" --floor {floor}")),
        converge_command: match ledger.subject {
            Subject::Audit { .. } if ledger.unsettled().next().is_some() => "audit --fix",
            Subject::Audit { .. } => "audit",
            _ => "converge",
        },
        path_flags: format_flag("path", &ledger.parameters.scope.paths),
        is_snapshot_staged: revisions::is_uncommitted_snapshot(ledger)
            && repo.git.write_index_tree().is_ok_and(|tree| tree == ledger.tip().tree),
        run_flags: find_edits_flag(repo, ledger).unwrap_or_default().into(),
        rerun_command: None,
    }
}

/// The flag that selects the uncommitted edits in the change of `ledger`, if they are on top of the
/// current HEAD.
fn find_edits_flag(repo: &Repo, ledger: &Ledger) -> Option<&'static str> {
    let Subject::Change { .. } = ledger.subject else { return None };
    let AuthorSnapshot { head, edited_tree, .. } = AuthorSnapshot::from_ledger(ledger);
    let edited_tree = edited_tree.filter(|_| repo.head().is_ok_and(|current| current == head))?;
    let is_staged = repo.git.write_index_tree().is_ok_and(|tree| tree == edited_tree);
    Some(if is_staged { " --staged" } else { " --uncommitted" })
}

/// Like [`build_hints`], with a `git switch` to the ledger's branch if needed: a command about a
/// change applies to the branch that is checked out.
pub fn build_hints_with_switch(context: &Context, repo: &Repo, ledger: &Ledger) -> CommandHints {
    let mut hints = build_hints(context, repo, ledger);
    if let Subject::Change { branch: Some(branch), .. } = &ledger.subject
        && repo.current_branch().as_ref() != Some(branch)
        && repo.find_branch_tip(branch).is_some()
    {
        hints.review_command = format!(
            "{} switch {} && {}",
            hints.git_command,
            shell_quote(branch),
            hints.review_command
        );
    }
    hints
}
