//! The report as one self-contained HTML file, which makes no network requests.

use std::collections::HashMap;

use anyhow::Result;
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use ledger_schema::{
    CommitId, Finding, FindingEvent, HistoryEntry, Image, Severity, Status, VisualCheck,
};
use review_core::convergence::checks;
use review_core::describe;
use review_engine::git::diff::Diff;
use review_engine::store::image::ImageFile;
use sha2::{Digest, Sha256};
use similar::ChangeTag;

use super::View;
use super::chart::palette::{self, Theme};
use super::chart::{self, Series, Size};
use super::diff::{AnnotatedDiff, Excerpt};
use super::header::ReportHeader;

const STYLE: &str = include_str!("templates/report.css");
const SCRIPT: &str = include_str!("templates/report.js");

#[derive(Template)]
#[template(path = "report.html")]
struct HtmlReport<'a> {
    header: ReportHeader<'a>,
    wide_chart: String,
    narrow_chart: String,
    reviewers: Vec<&'a str>,
    /// Each image of the last revision, with a data URL if its file is on this machine.
    images: Vec<(&'a VisualCheck, &'a Image, Option<String>)>,
    fixes: HashMap<&'a CommitId, AnnotatedDiff>,
}

/// A segment of a finding's timeline: its `status` from the end of round `from` to round `until`.
struct StatusInterval {
    from: usize,
    until: usize,
    status: Status,
}

/// `diffs` holds the diff of each commit that was claimed as a fix.
pub fn render_report<'a>(view: &'a View<'a>, diffs: HashMap<&'a CommitId, Diff>) -> Result<String> {
    let ledger = view.ledger;
    let series = [Series::new(ledger, view.status.live_pass())];
    let annotate = |(commit, diff)| (commit, AnnotatedDiff::new(diff, ledger.subject.is_spec()));
    let report = HtmlReport {
        header: ReportHeader::from_view(view),
        wide_chart: chart::render_element(&series, Size::Readme)?,
        narrow_chart: chart::render_element(&series, Size::Phone)?,
        reviewers: ledger.findings.iter().flat_map(list_reporters).unique().sorted().collect(),
        images: checks::list_current_images(ledger)
            .map(|(check, image)| {
                (
                    check,
                    image,
                    ImageFile::load_from_evidence(view.path, image).map(|file| file.to_data_url()),
                )
            })
            .collect(),
        fixes: diffs.into_iter().map(annotate).collect(),
    };
    Ok(report.render()? + "\n")
}

impl HtmlReport<'_> {
    fn findings(&self) -> &[Finding] {
        &self.header.ledger.findings
    }

    fn list_statuses(&self) -> Vec<Status> {
        self.findings().iter().map(|finding| finding.status).sorted().dedup().collect()
    }

    fn list_severities(&self) -> Vec<Severity> {
        self.findings().iter().map(|finding| finding.severity).sorted().rev().dedup().collect()
    }

    /// The reviewers of `finding` as indices into `reviewers`, since a name may contain spaces.
    fn format_reviewer_indices(&self, finding: &Finding) -> String {
        list_reporters(finding)
            .filter_map(|actor| self.reviewers.binary_search(&actor).ok())
            .unique()
            .join(" ")
    }

    fn round_count(&self) -> usize {
        self.header.ledger.rounds.len().max(1)
    }

    fn build_timeline(&self, finding: &Finding) -> Vec<StatusInterval> {
        let round = |entry: &HistoryEntry| entry.round.min(self.round_count());
        let rounds = finding.history.chunk_by(|previous, next| round(previous) == round(next));
        let last_entries = rounds.filter_map(<[HistoryEntry]>::last).collect_vec();
        let intervals = last_entries.iter().enumerate().map(|(index, entry)| {
            let next = last_entries.get(index + 1).map_or(self.round_count(), |next| round(next));
            let until = if entry.status.is_unsettled() { next } else { round(entry) };
            StatusInterval { from: round(entry), until, status: entry.status }
        });
        intervals.collect()
    }

    /// If `entry` is a claim, the part of its fix nearest to the finding's last known location.
    fn find_excerpt(&self, finding: &Finding, entry: &HistoryEntry) -> Option<Excerpt<'_>> {
        let FindingEvent::Claimed { .. } = entry.event else { return None };
        let mut prior_occurrences = finding
            .occurrence_entries()
            .rev()
            .filter(|(occurrence_entry, _)| occurrence_entry.round <= entry.round);
        let anchor = prior_occurrences.find_map(|(_, occurrence)| occurrence.anchor.as_ref());
        let path = anchor.map(|anchor| anchor.path.as_str()).or(finding.path());
        self.fixes.get(&entry.commit)?.find_excerpt(path, anchor.map_or(0, |anchor| anchor.line))
    }

    fn list_fixes_in_order(&self) -> Vec<(&CommitId, &AnnotatedDiff)> {
        let commits = self.header.ledger.revisions.iter().map(|revision| &revision.commit);
        commits.unique().filter_map(|commit| Some((commit, self.fixes.get(commit)?))).collect()
    }
}

fn list_reporters(finding: &Finding) -> impl Iterator<Item = &str> {
    let is_report = |entry: &&HistoryEntry| {
        matches!(entry.event, FindingEvent::Raised(_) | FindingEvent::CheckFailed { .. })
    };
    finding.history.iter().filter(is_report).map(|entry| entry.actor.as_str())
}

/// The Content Security Policy: allows only [`SCRIPT`] to run, and no network requests.
fn build_security_policy() -> String {
    let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    format!(
        "default-src 'none'; style-src 'unsafe-inline'; font-src data:; img-src data:; \
         script-src 'sha256-{script_hash}'"
    )
}

fn build_stylesheet() -> String {
    let (light, dark) =
        (palette::format_css_variables(Theme::Light), palette::format_css_variables(Theme::Dark));
    let fonts = chart::svg::format_font_faces();
    format!(
        "{fonts}\n:root{{{light}}}\n\
         @media screen and (prefers-color-scheme:dark){{:root{{{dark}}}}}\n{STYLE}"
    )
}
