//! Tests of findings from comments, CI failures and merge conflicts, and of slash commands.

use ledger_schema::{CommentId, CommentKind};

use super::builder::*;
use crate::findings::external::{self, ExternalComment};
use crate::slash_commands::{self, Access, SlashCommand};
use crate::verdict::policy::Policy;

pub fn make_external_comment(number: u64, line: usize) -> ExternalComment {
    ExternalComment {
        id: CommentId { kind: CommentKind::Inline, number },
        author: "maintainer".into(),
        body: "This leaks".into(),
        location: Some((AUTHOR_FILE.into(), line)),
    }
}

fn add_comment(builder: LedgerBuilder, number: u64, line: usize) -> LedgerBuilder {
    builder.update(|ledger| {
        external::record_comment(ledger, &make_external_comment(number, line), true);
    })
}

fn add_ci_failure(builder: LedgerBuilder, job: &str) -> LedgerBuilder {
    let head = builder.tip().commit.clone();
    builder.update(|ledger| external::record_ci_failure(ledger, job, &head, "log".into()))
}

fn add_conflict(builder: LedgerBuilder) -> LedgerBuilder {
    builder.update(|ledger| external::record_conflict(ledger, &split_words(AUTHOR_FILE)))
}

#[test]
fn comment_after_pass_revokes_it() {
    assert!(add_comment(build_passed_ledger(), 1, 10).verdicts[0].revoked);
}

#[test]
fn comments_on_the_same_line_share_one_finding() {
    let builder = add_comment(build_passed_ledger(), 1, 10);
    add_comment(add_comment(builder, 2, 10), 3, 20).assert_findings("F1 open 1, F2 open 1");
}

#[test]
fn comment_on_line_of_waived_finding_is_noted() {
    let waived = add_comment(build_passed_ledger(), 1, 10).waive(1);
    let builder = add_comment(waived, 2, 10).assert_findings("F1 waived 1");
    let noted = builder.findings[0].occurrences().next_back().unwrap().noted;
    assert_eq!(noted, Some(ledger_schema::NoteReason::Waived));
}

#[test]
fn failed_ci_job_is_one_finding_with_a_visit_per_failing_head() {
    let builder = add_ci_failure(
        add_ci_failure(add_ci_failure(LedgerBuilder::new(), "test"), "test"),
        "lint",
    )
    .assert_findings("F1 open 1, F2 open 1");
    assert!(builder.findings.iter().all(|finding| finding.history.len() == 1));
    assert!(builder.findings[0].occurrences().all(|occurrence| occurrence.done_when.is_some()));
    add_ci_failure(builder.clone().fix(), "lint").assert_findings("F1 claimed 1, F2 open 2");
    add_ci_failure(builder.waive(1).fix(), "test").assert_findings("F1 waived 1, F2 claimed 1");
}

#[test]
fn successful_ci_job_settles_only_its_own_finding() {
    let record_success = |builder: LedgerBuilder| {
        builder.update(|ledger| external::record_ci_success(ledger, "test"))
    };
    let builder = add_ci_failure(
        add_ci_failure(LedgerBuilder::new().with_check("quick").run_check(false), "test"),
        "lint",
    );
    record_success(builder.clone()).assert_findings("F1 open 1, F2 fixed 1, F3 open 1");
    record_success(builder.waive(2)).assert_findings("F1 open 1, F2 waived 1, F3 open 1");
}

#[test]
fn repeated_conflict_reuses_only_an_unsettled_finding() {
    let builder = add_conflict(add_conflict(add_ci_failure(LedgerBuilder::new(), "test")))
        .assert_findings("F1 open 1, F2 open 1");
    assert_eq!(
        Vec::from_iter(
            builder.findings[1].occurrences().map(|occurrence| occurrence.done_when.is_some())
        ),
        [true]
    );
    add_conflict(builder.clone().fix()).assert_findings("F1 claimed 1, F2 open 2");
    add_conflict(builder.fix().rule("F1:fixed F2:fixed"))
        .assert_findings("F1 fixed 1, F2 fixed 1, F3 open 1");
}

fn is_command_accepted(
    mut builder: LedgerBuilder,
    access: Access,
    command: &str,
    policy: &Policy,
) -> bool {
    let slash_command = SlashCommand {
        comment_id: 1,
        attribution: builder.next_attribution(),
        access,
        is_by_author: false,
        is_edited: false,
        arguments: command.into(),
    };
    slash_commands::apply_slash_command(&mut builder.ledger, &slash_command, policy).is_ok()
}

#[test]
fn slash_command_with_write_access_can_dispute_but_waive_only_if_listed() {
    let policy = Policy { waivers: Some(split_words("lead")), ..Policy::default() };
    let is_allowed = |access, command| {
        is_command_accepted(LedgerBuilder::new().raise("A"), access, command, &policy)
    };
    assert!(is_allowed(Access::Write, "dispute F1 It is wrong"));
    assert!(!is_allowed(Access::Read, "dispute F1 It is wrong"));
    assert!(!is_allowed(Access::Write, "waive F1 Fine"));
}

#[test]
fn slash_command_without_space_after_prefix_is_not_recognized() {
    assert!(!slash_commands::is_slash_command("/reviewwaive F1 Fine"));
}

/// Whether an override succeeds that names the first `digit_count` digits of a revision's commit.
/// The head is at `revision_index` 1.
fn is_override_accepted(revision_index: usize, digit_count: usize) -> bool {
    let builder = LedgerBuilder::new().commit(AUTHOR_FILE);
    let prefix = &builder.revisions[revision_index].commit.as_str()[..digit_count];
    let command = format!("override {prefix} Urgent");
    is_command_accepted(builder, Access::Admin, &command, &Policy::default())
}

#[test]
fn override_of_head_requires_ten_digits() {
    assert!(is_override_accepted(1, 10));
    assert!(!is_override_accepted(1, 9));
}

#[test]
fn override_of_previous_head_is_not_an_error() {
    assert!(is_override_accepted(0, 10));
}
