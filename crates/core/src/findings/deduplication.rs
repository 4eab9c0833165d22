//! Matches new occurrences to existing findings, and merges and splits findings.
//!
//! Neither text nor location is sufficient alone: similar defects occur in several locations, and
//! two defects can share a line. A match by similarity is provisional: `match_review` has the next
//! reviewer confirm it.

use std::cell::OnceCell;
use std::collections::HashMap;

use itertools::Itertools;
use ledger_schema::{Finding, FindingEvent, FindingId, Ledger, Occurrence, Status, UntrustedText};

use super::anchor::{LineRange, strip_whitespace};
use super::similarity::{self, SIMILARITY_THRESHOLD, TokenizedFinding};
use super::visits::{self, HistoryWriter, MAX_VISITS};

/// The maximum distance in lines between two quotes in the same location.
const MAX_LINE_DISTANCE: usize = 5;
/// The threshold that applies if only the file matches, or if the reviewer called the report new.
const STRICT_THRESHOLD: f64 = 2.0 * SIMILARITY_THRESHOLD;

/// The current location of a finding's quote, tracked through every commit since it was raised.
#[derive(Clone, Debug)]
pub struct TrackedLocation {
    pub path: String,
    /// The lines that replaced the quoted lines, and the quote's new lines if it has moved.
    pub lines: Vec<LineRange>,
    /// Whether the file still contains the quote.
    pub has_quote: bool,
}

pub type TrackedLocations = HashMap<FindingId, TrackedLocation>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proximity {
    Unrelated,
    SameFile,
    SameLocation,
}

/// An index of the findings that existed before a reply, for matching the reply's occurrences.
pub struct FindingMatcher {
    token_caches: Vec<TokenCache>,
    /// Finding indices by `build_exact_key`. Includes the findings of the current reply.
    by_exact_key: HashMap<[String; 2], Vec<usize>>,
    by_file: HashMap<String, Vec<usize>>,
    locations: TrackedLocations,
}

/// A finding's tokenized occurrences, computed on the first comparison.
type TokenCache = OnceCell<Vec<TokenizedFinding>>;

impl FindingMatcher {
    pub fn new(ledger: &Ledger, locations: TrackedLocations) -> Self {
        let token_caches = ledger.findings.iter().map(|_| TokenCache::new()).collect();
        let mut matcher =
            Self { token_caches, by_exact_key: HashMap::new(), by_file: HashMap::new(), locations };
        for (index, finding) in
            ledger.findings.iter().enumerate().filter(|(_, finding)| finding.check.is_none())
        {
            finding
                .occurrences()
                .for_each(|occurrence| matcher.index_occurrence(occurrence, index));
            let path = matcher.get_current_path(finding).unwrap_or_default().to_owned();
            matcher.by_file.entry(path).or_default().push(index);
        }
        matcher
    }

    pub fn index_occurrence(&mut self, occurrence: &Occurrence, index: usize) {
        self.by_exact_key.entry(build_exact_key(occurrence)).or_default().push(index);
    }

    /// The index in `ledger.findings` of the finding that `occurrence` names, repeats or reverses.
    pub fn find_duplicate(&self, ledger: &Ledger, occurrence: &Occurrence) -> Option<usize> {
        let get_proximity =
            |index: usize| self.measure_proximity(&ledger.findings[index], occurrence);
        let declared_match =
            occurrence.same_as.and_then(|id| ledger.finding_index(id)).filter(|&index| {
                let finding = &ledger.findings[index];
                index < self.token_caches.len()
                    && finding.check.is_none()
                    && (!finding.status.is_waived_or_deferred()
                        || self.supports_duplicate_claim(finding, occurrence))
            });
        // A finding has the location of its latest report, and an earlier one may be repeated.
        let repeats_earlier_location = |index: usize| {
            let get_location = |report: &Occurrence| {
                report.anchor.as_ref().map(|anchor| (anchor.path.clone(), anchor.line))
            };
            let mut reports = ledger.findings[index].occurrences();
            occurrence.anchor.is_some()
                && reports.any(|report| {
                    report.quote == occurrence.quote
                        && get_location(report) == get_location(occurrence)
                })
        };
        let find_exact_match = || {
            self.by_exact_key.get(&build_exact_key(occurrence))?.iter().copied().rfind(|&index| {
                get_proximity(index) > Proximity::Unrelated || repeats_earlier_location(index)
            })
        };
        declared_match
            .or_else(find_exact_match)
            .or_else(|| self.find_reversed_fix(ledger, occurrence))
    }

    /// The index in `ledger.findings` of the nearby finding whose text resembles `occurrence`.
    pub fn find_similar(&self, ledger: &Ledger, occurrence: &Occurrence) -> Option<usize> {
        // A report below the floor has no visit to add, and a fixed finding would hide it.
        let would_hide = |finding: &Finding| {
            occurrence.severity < ledger.parameters.floor
                && finding.severity >= ledger.parameters.floor
                && matches!(finding.status, Status::Fixed | Status::Withdrawn)
        };
        let find_similar = |proximity, threshold| {
            let same_file_indices = self
                .by_file
                .get(get_occurrence_path(occurrence).unwrap_or_default())?
                .iter()
                .copied();
            // A fuzzy match must never extend a waiver to an occurrence that the user did not see.
            let candidates = same_file_indices.filter(|&index| {
                self.measure_proximity(&ledger.findings[index], occurrence) == proximity
                    && !ledger.findings[index].status.is_waived_or_deferred()
                    && !would_hide(&ledger.findings[index])
            });
            let get_tokens = |index: usize| {
                self.token_caches[index]
                    .get_or_init(|| tokenize_finding(&ledger.findings[index]))
                    .as_slice()
            };
            let mut tokenized_candidates =
                candidates.map(|index| (index, get_tokens(index))).peekable();
            tokenized_candidates.peek()?;
            similarity::find_most_similar(
                &tokenize_occurrence(occurrence),
                tokenized_candidates,
                threshold,
            )
        };
        let threshold =
            if occurrence.declared_new { STRICT_THRESHOLD } else { SIMILARITY_THRESHOLD };
        find_similar(Proximity::SameLocation, threshold)
            .or_else(|| find_similar(Proximity::SameFile, STRICT_THRESHOLD))
    }

    /// The index of the fixed finding, in the same location, whose removed quote `occurrence` asks
    /// to restore.
    pub fn find_reversed_fix(&self, ledger: &Ledger, occurrence: &Occurrence) -> Option<usize> {
        let is_from_fix = occurrence.anchor.as_ref().is_some_and(|anchor| anchor.from_fix);
        let done_when = occurrence.done_when.as_ref().filter(|_| is_from_fix)?;
        let requested_text = strip_whitespace(done_when.verbatim());
        self.by_file.get(get_occurrence_path(occurrence)?)?.iter().copied().find(|&index| {
            let finding = &ledger.findings[index];
            let is_requested = |quote: &UntrustedText| {
                requested_text.contains(&strip_whitespace(quote.verbatim()))
                    && quote.verbatim().contains(' ')
            };
            finding.status == Status::Fixed
                && self.locations.get(&finding.id).is_some_and(|location| !location.has_quote)
                && self.measure_proximity(finding, occurrence) == Proximity::SameLocation
                && finding
                    .occurrences()
                    .next()
                    .and_then(|first| first.quote.as_ref())
                    .is_some_and(is_requested)
        })
    }

    /// Whether location or text supports a reviewer's claim that `occurrence` duplicates `finding`.
    fn supports_duplicate_claim(&self, finding: &Finding, occurrence: &Occurrence) -> bool {
        match self.measure_proximity(finding, occurrence) {
            Proximity::SameLocation => true,
            Proximity::SameFile => {
                finding
                    .occurrences()
                    .any(|previous| build_exact_key(previous) == build_exact_key(occurrence))
                    || similarity::find_most_similar(
                        &tokenize_occurrence(occurrence),
                        [((), tokenize_finding(finding).as_slice())].into_iter(),
                        SIMILARITY_THRESHOLD,
                    )
                    .is_some()
            }
            Proximity::Unrelated => false,
        }
    }

    /// Whether `finding` and `other` share a location, or share a file and have similar text.
    pub fn supports_merge(&self, finding: &Finding, other: &Finding) -> bool {
        let Some(mut occurrence) = other.occurrences().next_back().cloned() else { return false };
        if let Some((anchor, location)) =
            occurrence.anchor.as_mut().zip(self.locations.get(&other.id))
        {
            anchor.path.clone_from(&location.path);
            anchor.line = location.lines.last().map_or(anchor.line, |lines| *lines.start());
        }
        self.supports_duplicate_claim(finding, &occurrence)
    }

    fn measure_proximity(&self, finding: &Finding, occurrence: &Occurrence) -> Proximity {
        let is_same_file = self.get_current_path(finding) == get_occurrence_path(occurrence);
        let file_proximity = if is_same_file { Proximity::SameFile } else { Proximity::Unrelated };
        let Some(anchor) = &occurrence.anchor else { return file_proximity };
        let quote_lines = get_quote_lines(anchor.line, occurrence);
        let is_near = |lines: &LineRange| {
            *lines.start() <= quote_lines.end() + MAX_LINE_DISTANCE
                && *quote_lines.start() <= lines.end() + MAX_LINE_DISTANCE
        };
        let has_same_quote =
            || finding.occurrences().any(|previous| previous.quote == occurrence.quote);
        let is_same_location = match (
            self.locations.get(&finding.id),
            finding.located_occurrence().map(|(_, previous)| previous),
        ) {
            (Some(location), _) => {
                // A finding follows moved code, but a waiver never applies in another file.
                let may_follow_move = is_same_file || !finding.status.is_waived_or_deferred();
                (is_same_file && location.lines.iter().any(is_near))
                    || (may_follow_move && !location.has_quote && has_same_quote())
            }
            // `finding` has no tracked location, since it was raised at the current commit.
            (None, Some(previous)) => {
                is_same_file
                    && previous
                        .anchor
                        .iter()
                        .any(|anchor| is_near(&get_quote_lines(anchor.line, previous)))
            }
            (None, None) => return file_proximity,
        };
        if is_same_location { Proximity::SameLocation } else { Proximity::Unrelated }
    }

    fn get_current_path<'a>(&'a self, finding: &'a Finding) -> Option<&'a str> {
        self.locations
            .get(&finding.id)
            .map(|location| location.path.as_str())
            .or_else(|| finding.path())
    }
}

/// The line range of the quote in `occurrence`, which starts at `first_line`.
pub fn get_quote_lines(first_line: usize, occurrence: &Occurrence) -> LineRange {
    let quote_lines = occurrence.quote.iter().flat_map(|quote| quote.verbatim().trim().lines());
    first_line..=first_line + quote_lines.skip(1).count()
}

fn get_occurrence_path(occurrence: &Occurrence) -> Option<&str> {
    occurrence.anchor.as_ref().map(|anchor| anchor.path.as_str()).or(occurrence.path.as_deref())
}

fn tokenize_occurrence(occurrence: &Occurrence) -> TokenizedFinding {
    TokenizedFinding::new(
        occurrence.title.verbatim(),
        occurrence.detail.verbatim(),
        occurrence.quote.as_ref().map_or("", UntrustedText::verbatim),
    )
}

fn tokenize_finding(finding: &Finding) -> Vec<TokenizedFinding> {
    finding.occurrences().map(tokenize_occurrence).collect()
}

/// The title and the quote (or the detail, if there is no quote), with case and whitespace
/// normalized.
fn build_exact_key(occurrence: &Occurrence) -> [String; 2] {
    [&occurrence.title, occurrence.quote.as_ref().unwrap_or(&occurrence.detail)]
        .map(|text| text.verbatim().split_whitespace().join(" ").to_lowercase())
}

/// Merges `duplicate_id` and `original_id`. The older finding keeps its id, and the visits are
/// summed. The error is the reason why the merge is not allowed.
pub fn merge_findings(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    duplicate_id: FindingId,
    original_id: FindingId,
    reason: UntrustedText,
) -> Result<(), &'static str> {
    let (Some(duplicate_index), Some(original_index)) =
        (ledger.finding_index(duplicate_id), ledger.finding_index(original_id))
    else {
        return Err("one of the findings does not exist");
    };
    let (duplicate, original) =
        (&ledger.findings[duplicate_index], &ledger.findings[original_index]);
    if duplicate_index == original_index {
        return Err("both ids refer to the same finding");
    } else if original.check.is_some() || duplicate.check.is_some() {
        return Err("the finding of a failing check cannot be merged");
    } else if original.status.is_waived_or_deferred() && duplicate.severity > original.severity {
        return Err("the duplicate is more severe than the waived or deferred original");
    }
    // A merge settles a finding only through a waiver or deferral. `Status` sorts the least settled
    // first.
    let status = if original.status.is_waived_or_deferred() {
        original.status
    } else {
        original.status.min(duplicate.status)
    };

    let newer = ledger.findings.remove(duplicate_index.max(original_index));
    let merged = &mut ledger.findings[duplicate_index.min(original_index)];
    merged.severity = merged.severity.max(newer.severity);
    merged.aliases.extend([newer.id].into_iter().chain(newer.aliases));
    merged.history.extend(newer.history);
    merged.history.sort_by_key(|entry| entry.round);

    let visits = visits::recount_visits(merged, newer.visits);
    let status = match status {
        Status::Open => visits::get_upheld_status(merged),
        Status::Fixed | Status::Withdrawn if visits > MAX_VISITS.into() => Status::Escalated,
        status => status,
    };
    writer.record_event(merged, FindingEvent::Merged { duplicate: newer.id, reason }, status);
    Ok(())
}

/// Moves the occurrence at `entry_index` in a finding's history to a new finding, and refunds its
/// visit. Returns the new finding's id.
pub fn split_finding(
    ledger: &mut Ledger,
    writer: &HistoryWriter,
    finding_index: usize,
    entry_index: usize,
    reason: UntrustedText,
) -> Option<FindingId> {
    let entry = ledger.findings[finding_index].history.get(entry_index)?.clone();
    let FindingEvent::Raised(mut occurrence) = entry.event else { return None };
    if occurrence.split_into.is_some() {
        return None;
    }
    let is_blocking = occurrence.severity >= ledger.parameters.floor;
    occurrence.same_as = None;
    occurrence.matched_by_similarity = false;
    occurrence.noted = (!is_blocking).then_some(ledger_schema::NoteReason::BelowFloor);
    let new_finding = visits::add_finding(ledger, occurrence.title.clone(), occurrence.severity);
    let original_writer = HistoryWriter {
        round: entry.round,
        actor: entry.actor,
        call: entry.call,
        commit: entry.commit,
    };
    original_writer.record_first_visit(
        new_finding,
        FindingEvent::Raised(occurrence),
        if is_blocking { Status::Open } else { Status::Noted },
    );

    let new_id = new_finding.id;
    let finding = &mut ledger.findings[finding_index];
    if let FindingEvent::Raised(occurrence) = &mut finding.history[entry_index].event {
        occurrence.split_into = Some(new_id);
    }
    let affects_severity =
        |occurrence: &&Occurrence| occurrence.noted.is_none() || finding.status == Status::Noted;
    finding.severity = finding
        .occurrences()
        .filter(affects_severity)
        .map(|occurrence| occurrence.severity)
        .max()
        .unwrap_or(finding.severity);
    finding.visits = (finding.visits - u8::from(entry.visit)).max(1);
    let was_last = finding.history[entry_index + 1..]
        .iter()
        .all(|later_entry| later_entry.event == FindingEvent::Reversed);
    let status = if was_last {
        finding.history[entry_index.saturating_sub(1)].status
    } else {
        finding.status
    };
    writer.record_event(finding, FindingEvent::Split { into: new_id, reason }, status);
    Some(new_id)
}
