//! The subplots: files touched against the budget, and cumulative cost.

use itertools::Itertools;
use ledger_schema::CallOutcome;
use review_core::ledger::budget;
use review_core::stats::round_stats::RoundStats;
use review_core::text;

use super::axes::{Plot, ValueAxis};
use super::canvas::Canvas;
use super::geometry::{Font, Rect};
use super::legend::Marker;
use super::palette::Color;
use super::{Series, count_max_rounds};
use crate::report::format;
use plotters::style::text_anchor::HPos;

/// The best measure of cost that every ledger has.
#[derive(Clone, Copy)]
pub enum CostUnit {
    Dollars,
    Tokens,
    Calls,
}

impl CostUnit {
    pub fn select(all: &[Series<'_>]) -> Self {
        let is_known = |unit: &Self| {
            all.iter()
                .all(|series| series.rounds.last().is_some_and(|round| unit.get_amount(round) > 0))
        };
        [Self::Dollars, Self::Tokens].into_iter().find(is_known).unwrap_or(Self::Calls)
    }

    fn get_amount(self, stats: &RoundStats) -> usize {
        let saturate = |amount| usize::try_from(amount).unwrap_or(usize::MAX);
        match self {
            Self::Dollars => saturate(stats.usage.micro_usd.unwrap_or(0)),
            Self::Tokens => saturate(stats.usage.tokens()),
            Self::Calls => stats.calls,
        }
    }

    fn format_amount(self, amount: usize) -> String {
        match (self, amount) {
            (Self::Dollars, _) if amount.is_multiple_of(1_000_000) => {
                format!("${}", amount / 1_000_000)
            }
            (Self::Dollars, _) => format::format_micro_usd(amount as u64),
            (_, 10_000_000..) => format!("{}M", amount / 1_000_000),
            (_, 10_000..) => format!("{}k", amount / 1000),
            _ => amount.to_string(),
        }
    }

    /// What had been spent by the end of a round.
    pub fn format_total(self, stats: &RoundStats) -> String {
        match self {
            Self::Dollars => format::format_micro_usd(self.get_amount(stats) as u64),
            Self::Tokens => format!("{} tokens", self.format_amount(self.get_amount(stats))),
            Self::Calls => text::format_count(stats.calls, "call"),
        }
    }
}

pub fn draw_files(canvas: &Canvas<'_>, bounds: Rect, all: &[Series<'_>]) {
    let limits = all.iter().map(|series| budget::get_file_limit(series.ledger)).collect_vec();
    let latest = find_last_round(all).map(|stats| match limits[0] {
        Some(limit) => (stats.files.to_string(), format!("of {limit} in the budget")),
        None => (stats.files.to_string(), "with no cap".to_owned()),
    });
    let bounds = draw_heading(canvas, bounds, "Files touched by fixes", latest);
    let touched = all.iter().flat_map(|series| &series.rounds).map(|stats| stats.files);
    let max_value =
        touched.chain(limits.iter().flatten().copied()).max().unwrap_or(0).saturating_add(1);
    let y_axis = ValueAxis { max_value, max_steps: 3, format_label: &usize::to_string };
    let mut plot = Plot::new(canvas, bounds, count_max_rounds(all), &y_axis);
    let colors = if all.len() == 1 { &[Color::Muted][..] } else { &Color::SERIES };
    for (limit, &color) in limits.into_iter().zip(colors) {
        if let Some((_, y)) = limit.map(|limit| plot.to_point(1, limit)) {
            canvas.draw_dashed_line([(plot.bounds.left, y), (plot.bounds.right, y)], color);
        }
    }
    draw_series(&mut plot, all, |stats| stats.files);
}

pub fn draw_cost(canvas: &Canvas<'_>, bounds: Rect, all: &[Series<'_>]) {
    let unit = CostUnit::select(all);
    let has_unpriced_calls = (all.iter().flat_map(|series| &series.ledger.calls))
        .any(|call| call.outcome == CallOutcome::Answered && call.usage.micro_usd.is_none());
    let latest = find_last_round(all).map(|stats| {
        let note = match unit {
            CostUnit::Tokens | CostUnit::Calls => "price unknown",
            CostUnit::Dollars if has_unpriced_calls => "+ unpriced calls",
            CostUnit::Dollars if stats.usage.subscription => "by subscription",
            CostUnit::Dollars if stats.usage.partly_priced => "at least",
            CostUnit::Dollars if stats.usage.estimated => "estimated",
            CostUnit::Dollars => "",
        };
        (unit.format_total(stats), note.to_owned())
    });
    let name = match unit {
        CostUnit::Tokens if latest.is_none() => "Cumulative tokens",
        CostUnit::Calls if latest.is_none() => "Cumulative calls",
        _ => "Cumulative cost",
    };
    let bounds = draw_heading(canvas, bounds, name, latest);
    let spent = all.iter().flat_map(|series| &series.rounds).map(|stats| unit.get_amount(stats));
    let y_axis = ValueAxis {
        max_value: spent.max().unwrap_or(0),
        max_steps: 3,
        format_label: &|amount| unit.format_amount(*amount),
    };
    draw_series(&mut Plot::new(canvas, bounds, count_max_rounds(all), &y_axis), all, |stats| {
        unit.get_amount(stats)
    });
}

/// The last round, if there is one ledger.
fn find_last_round<'a>(all: &'a [Series<'_>]) -> Option<&'a RoundStats> {
    all.iter().exactly_one().ok()?.rounds.last()
}

/// Draws the subplot's `title`, over its latest value and a note. Returns the remaining bounds.
fn draw_heading(
    canvas: &Canvas<'_>,
    bounds: Rect,
    title: &str,
    latest: Option<(String, String)>,
) -> Rect {
    let (left, mut y) = (bounds.left, bounds.top + 8.5);
    canvas.draw_text((left, y), title, Font::bold(13.0, Color::Text), HPos::Left);
    if let Some((value, note)) = latest {
        y += 20.0;
        let font = Font::bold(13.0, Color::Blue);
        let indent = font.measure_width(&value) + 4.0;
        canvas.draw_text((left, y), &value, font, HPos::Left);
        if !note.is_empty() {
            let note = Font::SMALL.elide_text(&note, bounds.width() + 12.0 - indent);
            canvas.draw_text((left + indent, y + 0.25), &note, Font::SMALL, HPos::Left);
        }
    }
    Rect { top: y + 21.5, ..bounds }
}

fn draw_series(
    plot: &mut Plot<'_, '_>,
    all: &[Series<'_>],
    get_value: impl Fn(&RoundStats) -> usize,
) {
    for (index, series) in all.iter().enumerate() {
        let values = series.list_values(&get_value);
        let Some(&(round, value)) = values.last() else { continue };
        if all.len() == 1 {
            plot.fill_area(&values, Color::AreaFill);
        }
        plot.draw_line(&values, Color::SERIES[index], 1.75);
        Marker::Series(index).draw(plot.canvas, plot.to_point(round, value), 3.25);
    }
}
