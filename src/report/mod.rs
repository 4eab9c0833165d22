//! Renderers for the terminal, JSON, HTML, Markdown and CI. None of them modifies a ledger.

mod activity;
pub mod calibration;
pub mod chart;
pub mod ci;
pub mod comment;
pub mod diagnosis;
pub mod diagnostic;
pub mod diff;
pub mod digest;
mod escape;
pub mod estimate;
pub mod export;
pub mod finding;
pub mod format;
pub mod header;
pub mod health;
pub mod html;
pub mod json;
pub mod markdown;
pub mod markdown_report;
pub mod next_command;
pub mod run_header;
pub mod stats;
pub mod summary;
pub mod terminal;
pub mod verification;
pub mod watch;

use std::path::Path;

use itertools::Itertools;
use ledger_schema::Ledger;
use review_core::status::{CheckoutState, ReviewStatus};
use review_core::text;
use review_engine::store::activity::RunActivity;
use review_engine::subject::undelivered::UndeliveredBranch;

use self::diagnosis::Diagnosis;
use self::next_command::CommandHints;

/// A longer summary is truncated for display; the ledger keeps the full text.
const MAX_SUMMARY_BYTES: usize = 2000;

/// A ledger and its evaluated status: the input to the renderers.
pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub path: &'a Path,
    pub checkout_state: &'a CheckoutState,
    pub status: ReviewStatus<'a>,
    pub hints: &'a CommandHints,
    pub undelivered: Option<&'a UndeliveredBranch>,
    /// The activity of the run that is using the ledger now.
    pub running: Option<RunActivity>,
}

impl View<'_> {
    /// The reviewers' summaries from the verdict's round, one line each. A line names its reviewer
    /// if there are several.
    pub fn list_summaries(&self) -> Vec<String> {
        let rounds = &self.ledger.rounds;
        let round = match self.status.live_pass() {
            Some(pass) => rounds.get(pass.round - 1),
            None => rounds.iter().rfind(|round| !round.reviews.is_empty()),
        };
        let reviews = round.into_iter().flat_map(|round| &round.reviews);
        let summaries =
            reviews.map(|review| (&review.reviewer.agent, review.summary.verbatim().trim()));
        let summaries = summaries.filter(|(_, text)| !text.is_empty()).unique().collect_vec();
        let has_one_reviewer = summaries.iter().map(|(agent, _)| agent).all_equal();
        let format_line = |(agent, text): (&String, &str)| {
            let text = text::truncate_end(text, MAX_SUMMARY_BYTES);
            if has_one_reviewer { text.into_owned() } else { format!("{agent}: {text}") }
        };
        summaries.into_iter().map(format_line).collect()
    }

    pub fn build_diagnosis(&self) -> Option<Diagnosis<'_>> {
        let ReviewStatus::Halted(outcome) = self.status else { return None };
        Diagnosis::from_outcome(self.ledger, outcome)
    }
}
