//! Charts of the curve. Plotters draws the SVG, which resvg rasterizes. `mermaid` and `text_chart`
//! show the same values as text.

mod axes;
mod canvas;
mod curve;
mod geometry;
mod label_placer;
mod layout;
mod legend;
pub mod mermaid;
pub mod palette;

mod subplots;
pub mod svg;
pub mod text_chart;

use ledger_schema::{Ledger, Pass, Severity};
use review_core::stats::round_stats::{self, FindingOrigin, RoundStats};
use serde_json::{Value, json};

use self::palette::{Color, Theme};
pub use self::svg::{render_element, render_png, render_svg};
use super::format;

/// The chart that each run leaves beside its ledger.
pub const FILE_NAME: &str = "chart.svg";
/// How many ledgers one chart can tell apart.
pub const MAX_SERIES: usize = Color::SERIES.len();

#[derive(Clone, Copy, Default)]
pub struct ChartOptions {
    pub group_by: GroupBy,
    pub theme: Theme,
    pub size: Size,
}

/// What the bars split each round by.
#[derive(Clone, Copy, Default)]
pub enum GroupBy {
    /// New, carried over and reopened
    #[default]
    Age,
    Severity,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Size {
    #[default]
    Readme,
    Slide,
    Phone,
}

/// One segment of the stacked bars.
struct Layer {
    /// Its key in `--json`.
    key: &'static str,
    name: &'static str,
    color: Color,
    glyph: &'static str,
    count: fn(&RoundStats) -> usize,
}

impl GroupBy {
    /// From the bottom up.
    fn list_layers(self) -> Vec<Layer> {
        let layer = |key, name, color, glyph, count| Layer { key, name, color, glyph, count };
        match self {
            Self::Age => vec![
                layer("carried_over", "carried over", Color::Carried, "░", |stats| {
                    stats.count_by_origin(FindingOrigin::Carried)
                }),
                layer("reopened", "reopened", Color::Reopened, "▒", |stats| {
                    stats.count_by_origin(FindingOrigin::Reopened)
                }),
                layer("new", "new", Color::New, "█", |stats| {
                    stats.count_by_origin(FindingOrigin::New)
                }),
            ],
            Self::Severity => vec![
                layer("blocker", "blocker", Color::Blocker, "█", |stats| {
                    stats.count_by_severity(Severity::Blocker)
                }),
                layer("major", "major", Color::Major, "▓", |stats| {
                    stats.count_by_severity(Severity::Major)
                }),
                layer("minor", "minor", Color::Minor, "▒", |stats| {
                    stats.count_by_severity(Severity::Minor)
                }),
                layer("nit", "nit", Color::Carried, "░", |stats| {
                    stats.count_by_severity(Severity::Nit)
                }),
            ],
        }
    }
}

/// One ledger's curve.
pub struct Series<'a> {
    pub ledger: &'a Ledger,
    rounds: Vec<RoundStats>,
    live_pass: Option<&'a Pass>,
}

/// A round's pass, and whether it counts.
#[derive(Clone, Copy)]
struct RoundPass<'a> {
    pass: &'a Pass,
    is_live: bool,
}

impl<'a> Series<'a> {
    /// `live` is the pass that counts now; any other is drawn as void.
    pub fn new(ledger: &'a Ledger, live: Option<&'a Pass>) -> Self {
        Self { ledger, rounds: round_stats::compute_round_stats(ledger), live_pass: live }
    }

    /// The values that are drawn.
    pub fn to_json(&self) -> Value {
        let rounds = self.rounds.iter().map(|stats| {
            let mut round = json!(stats);
            for layer in
                [GroupBy::Age, GroupBy::Severity].into_iter().flat_map(GroupBy::list_layers)
            {
                round[layer.key] = (layer.count)(stats).into();
            }
            round
        });
        json!({
            "subject": self.ledger.subject,
            "curve": self.ledger.curve(),
            "rounds": rounds.collect::<Value>(),
        })
    }

    /// Each round's number, with its value.
    fn list_values(&self, get_value: impl Fn(&RoundStats) -> usize) -> Vec<(usize, usize)> {
        self.rounds.iter().map(|round| (round.round, get_value(round))).collect()
    }

    fn format_title(&self) -> String {
        format::format_subject(&self.ledger.subject)
    }

    fn format_verdict(&self) -> String {
        format::describe_pass(self.ledger, self.live_pass)
    }

    fn find_pass(&self, round: usize) -> Option<RoundPass<'a>> {
        let live = self.live_pass.filter(|pass| pass.round == round);
        let pass =
            live.or_else(|| self.ledger.verdicts.iter().rfind(|pass| pass.round == round))?;
        Some(RoundPass { pass, is_live: live.is_some() })
    }

    /// The layers that are not empty in every round.
    fn list_layers(&self, group_by: GroupBy) -> Vec<Layer> {
        let mut layers = group_by.list_layers();
        layers.retain(|layer| self.rounds.iter().any(|stats| (layer.count)(stats) > 0));
        layers
    }

    /// What happened in a round besides its count, in words.
    fn list_events(&self, stats: &RoundStats) -> Vec<String> {
        let rise = (stats.fixes_caused_rise)
            .then(|| format!("rise caused by round {}'s fixes", stats.round - 1));
        let escalated = (!stats.escalated.is_empty())
            .then(|| format!("escalated {}", format::format_ids(&stats.escalated)));
        let passed = self.find_pass(stats.round).map(|RoundPass { pass, is_live }| {
            let commit = pass.commit.short();
            if is_live {
                format!("PASS at {commit}")
            } else {
                format!("passed at {commit}, now void")
            }
        });
        [rise, escalated, passed].into_iter().flatten().collect()
    }
}

fn count_max_rounds(all: &[Series<'_>]) -> usize {
    all.iter().map(|series| series.rounds.len()).max().unwrap_or(0)
}

fn count_max_blocking(all: &[Series<'_>]) -> usize {
    all.iter().flat_map(|series| &series.rounds).map(|stats| stats.blocking).max().unwrap_or(0)
}
