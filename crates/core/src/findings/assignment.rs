//! The request for one review: its reviewer, round and scope.

use ledger_schema::{FindingId, Ledger, Part, Participant, Review, Role};

use super::match_review::DoubtfulReport;
use crate::ledger::rounds;

/// The parameters of one reviewer call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReviewRequest {
    pub round: usize,
    pub reviewer: Participant,
    pub role: Role,
    /// Whether the reviewer starts a new conversation, with no context from the loop.
    pub is_fresh: bool,
    /// Whether the reviewer reads all of an audit's code again, knowing what earlier waves found.
    pub is_later_wave: bool,
    /// The findings to rule on, in order. A ruling is required for each that blocks.
    pub pending_rulings: Vec<FindingId>,
    /// The reports that the reviewer is asked to match with the findings on record.
    pub doubtful_reports: Vec<DoubtfulReport>,
    pub sample: usize,
    /// The files that the review covers. Set by the engine, which alone has the subject's text.
    pub files: Vec<String>,
    /// For an oversized subject: the part to review, and the numbers of all parts requested with
    /// it.
    pub part: Option<(Part, Vec<usize>)>,
}

impl ReviewRequest {
    pub(crate) fn new(ledger: &Ledger, reviewer: &Participant, role: Role, sample: usize) -> Self {
        // A review joins the current round, unless that round already has a completed review with
        // the same `reviewer`, `role` and `sample`.
        let is_repeat = rounds::find_unanswered_round(ledger).is_some_and(|round| {
            let mut matching_reviews = round
                .reviews
                .iter()
                .filter(|review| review.reviewer == *reviewer && review.role == role);
            matching_reviews.any(|review| review.sample == sample && review.is_final_part())
        });
        let round = rounds::get_upcoming_number(ledger) + usize::from(is_repeat);
        Self {
            round,
            reviewer: reviewer.clone(),
            role,
            is_fresh: true,
            is_later_wave: false,
            pending_rulings: Vec::new(),
            doubtful_reports: Vec::new(),
            sample,
            files: Vec::new(),
            part: None,
        }
    }

    /// Whether the reviewer reads the whole subject in a new conversation, and not only what changed.
    pub fn reads_everything(&self) -> bool {
        self.is_fresh || self.is_later_wave
    }

    /// The recorded parts of this review that have size `part_size`, each with its part number.
    pub fn list_reviewed_parts<'a>(
        &self,
        ledger: &'a Ledger,
        part_size: usize,
    ) -> Vec<(usize, &'a Review)> {
        let reviews =
            ledger.rounds.get(self.round - 1).into_iter().flat_map(|round| &round.reviews);
        let matching_reviews = reviews.filter(|review| {
            (&review.reviewer, review.role, review.sample)
                == (&self.reviewer, self.role, self.sample)
        });
        matching_reviews
            .filter_map(|review| {
                Some((review.part.as_ref().filter(|part| part.size == part_size)?.number, review))
            })
            .collect()
    }
}
