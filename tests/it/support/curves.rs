//! Scripts and runs review loops that produce a given curve.

use itertools::Itertools;
use ledger_schema::{Digest, Ledger, Role};
use serde_json::json;

use super::{ScriptedReply, TestEnv, With, reply_no_findings, respond};

/// A blocking finding, and whether it was already ruled `not_fixed` or reopened.
struct OpenFinding {
    id: usize,
    was_revisited: bool,
}

impl TestEnv {
    /// Runs the loop on a new spec `<name>.md`, so that its curve is `curve`. Up to a third of each
    /// round is carried over, an increase quotes text that the last fix added, and every fourth round
    /// reopens a finding. In `escalation_round`, the implementer responds `needs_human` to one finding.
    pub fn script_curve(&self, name: &str, curve: &[usize], escalation_round: Option<usize>) {
        let file = format!("{name}.md");
        let format_rule = |id: usize| format!("rule{id} keeps entry{id}.");
        let mut rules = (1..=curve.iter().sum::<usize>() + 1).map(|id| format_rule(id) + "\n\n");
        self.commit(&file, rules.join(""));
        let build_finding = |id: usize, quote: String| {
            // A minor finding raised after the first round would not block.
            let severity = match id % 4 {
                1 => "blocker",
                3 if id <= curve[0] => "minor",
                _ => "major",
            };
            // No two findings share a word, so that deduplication merges none.
            let unique_word = Digest::from_value(&id).short().to_owned();
            json!({ "title": unique_word, "detail": unique_word, "severity": severity, "path": file, "quote": quote })
        };
        let join_ids =
            |open: &[OpenFinding]| open.iter().map(|finding| format!("F{}", finding.id)).join(" ");

        let (mut open, mut fixed_on_first_attempt) = (Vec::<OpenFinding>::new(), Vec::new());
        let (mut last_id, mut escalated_count, mut previous_blocking_count) = (0, 0, 0);
        for (&blocking_count, round) in curve.iter().zip(1..) {
            let expected_open_count = blocking_count - escalated_count;
            open.sort_by_key(|finding| finding.was_revisited);
            let carried_count = open
                .iter()
                .take(expected_open_count / 3)
                .take_while(|finding| !finding.was_revisited)
                .count();
            let verified = open.split_off(carried_count);
            let mut review = reply_no_findings()
                .with_ruling("not_fixed", &join_ids(&open))
                .with_ruling("fixed", &join_ids(&verified));
            for finding in &mut open {
                finding.was_revisited = true;
            }
            if round % 4 == 0
                && open.len() < expected_open_count
                && let Some(id) = fixed_on_first_attempt.pop()
            {
                review = review.with_findings([
                    build_finding(id, format_rule(id)).with("same_as", format!("F{id}"))
                ]);
                open.push(OpenFinding { id, was_revisited: true });
            }
            fixed_on_first_attempt.extend(
                verified.iter().filter(|finding| !finding.was_revisited).map(|finding| finding.id),
            );
            let mut regression_count =
                if round > 1 { blocking_count.saturating_sub(previous_blocking_count) } else { 0 };
            while open.len() < expected_open_count {
                last_id += 1;
                let quote = if regression_count > 0 {
                    format_fix_line(round - 1, regression_count)
                } else {
                    format_rule(last_id)
                };
                regression_count = regression_count.saturating_sub(1);
                review = review.with_findings([build_finding(last_id, quote)]);
                open.push(OpenFinding { id: last_id, was_revisited: false });
            }
            self.script([review]);

            let escalated =
                open.split_off(open.len() - usize::from(escalation_round == Some(round)));
            escalated_count += escalated.len();
            previous_blocking_count = blocking_count;
            if expected_open_count > 0 {
                let next_regression_count =
                    curve.get(round).map_or(0, |next| next.saturating_sub(blocking_count));
                let fix = respond("fixed", &join_ids(&open))
                    .with_response("needs_human", &join_ids(&escalated));
                self.script([with_appended_lines(
                    fix,
                    &file,
                    (0..=next_regression_count).map(|line| format_fix_line(round, line)),
                )]);
            } else if blocking_count == 0 && round > 1 {
                self.script([reply_no_findings()]);
            }
        }
        self.run_json(&format!("converge {file} --max-calls 1000"))
            .assert_curve(&curve.iter().map(|&count| count as u64).collect_vec());
    }

    /// Edits the ledger `name`, to set values that scripted agents cannot, such as costs and past times.
    pub fn edit_ledger(&self, name: &str, edit: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.read_ledger(name);
        edit(&mut ledger);
        self.write(&format!(".git/review/{name}.yaml"), ledger.to_yaml());
    }

    /// Prices each review at 10 cents, each certification at 20 and each fix at 30.
    pub fn set_call_costs(&self, name: &str) {
        self.edit_ledger(name, |ledger| {
            for call in &mut ledger.calls {
                call.usage.micro_usd = Some(match call.role {
                    Role::Review => 100_000,
                    Role::Certify => 200_000,
                    Role::Fix | Role::Plan | Role::Build => 300_000,
                });
            }
        });
    }
}

fn format_fix_line(round: usize, line: usize) -> String {
    format!("note{round}x{line} names owner{round}x{line}.")
}

fn with_appended_lines(
    fix: ScriptedReply,
    file: &str,
    mut lines: impl Iterator<Item = String>,
) -> ScriptedReply {
    fix.with_commands(&format!("echo '{}' >>{file}", lines.join("\n\n")))
}
