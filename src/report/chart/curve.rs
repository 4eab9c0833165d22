//! The main panel: blocking findings per round.

use std::cmp::Reverse;

use itertools::Itertools;
use plotters::style::text_anchor::HPos;
use review_core::stats::round_stats::RoundStats;

use super::axes::{Plot, ValueAxis};
use super::canvas::Canvas;
use super::geometry::{Font, Rect};
use super::label_placer::LabelPlacer;
use super::legend::{self, Marker};
use super::palette::Color;
use super::{GroupBy, RoundPass, Series, count_max_blocking, count_max_rounds};
use crate::report::format;

/// The height of the row of pass badges, and of the row of escalations.
const ROW_HEIGHT: f32 = 22.0;
/// The space for the labels above the highest point.
const TOP_PADDING: f32 = 28.0;
/// A round that is narrower than this has no space for a label on every point.
const MIN_LABELLED_ROUND_WIDTH: f32 = 24.0;

/// The plot, and what its value labels must not overlap.
struct Panel<'a, 'b> {
    plot: Plot<'a, 'b>,
    labels: LabelPlacer,
}

/// Draws one ledger's line over its bars.
pub fn draw_single(canvas: &Canvas<'_>, bounds: Rect, series: &Series<'_>, group_by: GroupBy) {
    let (layers, rounds) = (series.list_layers(group_by), &series.rounds);
    let has_escalations = rounds.iter().any(|round| !round.escalated.is_empty());
    let has_void_pass =
        rounds.iter().filter_map(|round| series.find_pass(round.round)).any(|pass| !pass.is_live);
    let swatches = layers.iter().map(|layer| (Marker::Swatch(layer.color), layer.name));
    let markers = [
        rounds
            .iter()
            .any(|round| round.fixes_caused_rise)
            .then_some((Marker::Rise, "rise caused by fixes")),
        has_escalations.then_some((Marker::Escalation, "escalated")),
        has_void_pass.then_some((Marker::Void, "voided pass")),
    ];
    let entries = swatches.rev().chain(markers.into_iter().flatten());
    let top = draw_heading(
        canvas,
        bounds,
        &entries.map(|(marker, name)| (marker, name.into())).collect_vec(),
    );

    let get_row_height = |is_needed: bool| if is_needed { ROW_HEIGHT } else { 0.0 };
    let plot_bounds = Rect {
        top: top + get_row_height(!series.ledger.verdicts.is_empty()),
        bottom: bounds.bottom - get_row_height(has_escalations),
        ..bounds
    };
    let mut panel = Panel::new(canvas, plot_bounds, std::slice::from_ref(series));
    for round in rounds {
        let mut stacked = 0;
        for layer in layers.iter().filter(|layer| (layer.count)(round) > 0) {
            let values = stacked..stacked + (layer.count)(round);
            stacked = values.end;
            panel.labels.add_obstacle(panel.plot.draw_bar(round.round, values, layer.color));
        }
    }
    panel.draw_pass_badges(series, top + ROW_HEIGHT / 2.0);
    let (note, font) = ("Nothing blocked", Font::regular(14.0, Color::Muted));
    if layers.is_empty() && font.measure_width(note) + 16.0 < panel.plot.round_width() / 2.0 {
        canvas.draw_text(
            (panel.plot.bounds.left + 8.0, panel.plot.bounds.bottom - 16.0),
            note,
            font,
            HPos::Left,
        );
    }
    panel.draw_escalations(series, bounds.bottom - 8.0);

    let line_width = panel.line_width();
    panel.draw_curve(series, Color::Text, line_width);
    for (previous, round) in
        rounds.iter().tuple_windows().filter(|(_, round)| round.fixes_caused_rise)
    {
        let ends = [previous, round].map(|stats| (stats.round, stats.blocking));
        panel.plot.draw_line(&ends, Color::Rise, line_width + 0.5);
    }
    panel.draw_markers(series, Marker::Point);
    for round in select_labelled_rounds(series, panel.has_wide_rounds()) {
        panel.draw_value_label(
            round,
            if round.fixes_caused_rise { Color::Rise } else { Color::Text },
        );
    }
}

/// Draws several ledgers' lines, without bars.
pub fn draw_overlay(canvas: &Canvas<'_>, bounds: Rect, all: &[Series<'_>]) {
    let entries = all.iter().enumerate().map(|(index, series)| {
        let width = bounds.width() - legend::MARKER_WIDTH;
        let verdict = format!(": {}", series.format_verdict());
        let name_width = (width - Font::SMALL.measure_width(&verdict)).max(width / 4.0);
        let label = Font::SMALL.elide_text(&series.ledger.name, name_width) + &verdict;
        (Marker::Series(index), Font::SMALL.elide_text(&label, width))
    });
    let top = draw_heading(canvas, bounds, &entries.collect_vec());
    let mut panel = Panel::new(canvas, Rect { top, ..bounds }, all);
    for (index, (series, color)) in all.iter().zip(Color::SERIES).enumerate() {
        // A line that later ones will cover is drawn wide enough to show around them.
        let covering = all[index + 1..]
            .iter()
            .filter(|later| later.ledger.curve().starts_with(&series.ledger.curve()));
        let width = covering.fold(panel.line_width(), |width, _| width + 4.0);
        panel.draw_curve(series, color, width);
    }
    for (index, series) in all.iter().enumerate() {
        panel.draw_markers(series, Marker::Series(index));
    }
    for (series, color) in all.iter().zip(Color::SERIES) {
        for round in select_labelled_rounds(series, false).take(3) {
            panel.draw_value_label(round, color);
        }
    }
}

/// Draws the panel's title and legend, and returns the y at which they end.
fn draw_heading(canvas: &Canvas<'_>, bounds: Rect, entries: &[(Marker, String)]) -> f32 {
    let font = Font::bold(13.0, Color::Text);
    canvas.draw_text(
        (bounds.left, bounds.top + 8.5),
        "Blocking findings per round",
        font,
        HPos::Left,
    );
    let legend_bounds = Rect { top: bounds.top + 20.0, ..bounds };
    legend_bounds.top + legend::draw_legend(canvas, legend_bounds, entries) + 4.0
}

impl<'a, 'b> Panel<'a, 'b> {
    fn new(canvas: &'a Canvas<'b>, bounds: Rect, all: &[Series<'_>]) -> Self {
        let y_axis = ValueAxis {
            max_value: count_max_blocking(all).max(3),
            max_steps: 6,
            format_label: &usize::to_string,
        };
        let plot = Plot::new(
            canvas,
            Rect { top: bounds.top + TOP_PADDING, ..bounds },
            count_max_rounds(all),
            &y_axis,
        );
        let label_bounds =
            Rect { left: plot.bounds.left - 8.0, right: bounds.right + 8.0, ..bounds };
        Self { plot, labels: LabelPlacer::new(label_bounds) }
    }

    fn has_wide_rounds(&self) -> bool {
        self.plot.round_width() >= MIN_LABELLED_ROUND_WIDTH
    }

    fn line_width(&self) -> f32 {
        if self.has_wide_rounds() { 2.25 } else { 1.5 }
    }

    fn draw_curve(&mut self, series: &Series<'_>, color: Color, width: f32) {
        let values = series.list_values(|round| round.blocking);
        self.plot.draw_line(&values, color, width);
        self.labels.add_line(values.iter().map(|&(round, value)| self.plot.to_point(round, value)));
    }

    fn draw_markers(&mut self, series: &Series<'_>, default: Marker) {
        for round in &series.rounds {
            let radius = (self.plot.round_width() / 6.0).min(4.5);
            let (marker, radius) = match series.find_pass(round.round) {
                Some(RoundPass { is_live: true, .. }) => (Marker::Pass, 4.5),
                Some(_) => (Marker::Void, radius.max(3.0)),
                None if round.fixes_caused_rise && matches!(default, Marker::Point) => {
                    (Marker::Rise, radius.max(3.0))
                }
                None => (default, radius),
            };
            let center = self.plot.to_point(round.round, round.blocking);
            marker.draw(self.plot.canvas, center, radius);
            self.labels.add_obstacle(Rect::from_center(center, radius * 3.0, radius * 3.0));
        }
    }

    fn draw_value_label(&mut self, round: &RoundStats, color: Color) {
        let font = Font::bold(if self.has_wide_rounds() { 14.0 } else { 12.0 }, color);
        let point = self.plot.to_point(round.round, round.blocking);
        self.labels.draw_label(self.plot.canvas, point, &round.blocking.to_string(), font);
    }

    /// Draws a badge with its commit over each pass, the latest first, for as many as fit.
    fn draw_pass_badges(&mut self, series: &Series<'_>, y: f32) {
        const RADIUS: f32 = ROW_HEIGHT / 2.0;
        let (canvas, bounds) = (self.plot.canvas, self.plot.bounds);
        let mut max_right = bounds.right + RADIUS / 2.0;
        for RoundPass { pass, is_live } in
            series.rounds.iter().rev().filter_map(|round| series.find_pass(round.round))
        {
            let (word, font, fill) = if is_live {
                ("PASS", Font::bold(12.0, Color::Background), Color::Pass)
            } else {
                ("void", Font::SMALL, Color::Grid)
            };
            let ((x, _), text) =
                (self.plot.to_point(pass.round, 0), format!("{word} {}", pass.commit.short()));
            let width = font.measure_width(&text) + 1.5 * RADIUS;
            let right = (x + width / 2.0).max(bounds.left + width).min(max_right);
            if right < x + RADIUS / 2.0 || right - width < bounds.left - RADIUS {
                continue;
            }
            if is_live {
                canvas.draw_line([(x, y), (x, bounds.bottom)], Color::Pass, 1.25);
            } else {
                canvas.draw_dashed_line([(x, y), (x, bounds.bottom)], Color::Muted);
            }
            self.labels.add_obstacle(Rect { left: x - 1.0, right: x + 1.0, top: y, ..bounds });
            canvas.draw_line([(right - width + RADIUS, y), (right - RADIUS, y)], fill, ROW_HEIGHT);
            canvas.draw_text((right - width / 2.0, y + 1.0), &text, font, HPos::Center);
            max_right = right - width - 6.0;
        }
    }

    /// Draws a marker under each round that escalated, with the findings' ids where they fit.
    fn draw_escalations(&self, series: &Series<'_>, y: f32) {
        let (canvas, font) = (self.plot.canvas, Font::regular(12.0, Color::Escalated));
        for round in series.rounds.iter().filter(|round| !round.escalated.is_empty()) {
            let ((x, _), ids) =
                (self.plot.to_point(round.round, 0), format::format_ids(&round.escalated));
            let width = 15.0 + font.measure_width(&ids);
            if width < self.plot.round_width() {
                Marker::Escalation.draw(canvas, (x - width / 2.0 + 6.0, y), 4.0);
                canvas.draw_text((x - width / 2.0 + 15.0, y + 1.0), &ids, font, HPos::Left);
            } else {
                Marker::Escalation.draw(canvas, (x, y), 4.0);
            }
        }
    }
}

/// The rounds that get a value label, the most informative first: the ends, then the peaks.
fn select_labelled_rounds<'a>(
    series: &'a Series<'_>,
    labels_all: bool,
) -> impl Iterator<Item = &'a RoundStats> {
    let rounds = &series.rounds;
    let is_end = |stats: &RoundStats| stats.round == 1 || stats.round == rounds.len();
    let is_peak = |stats: &RoundStats| {
        let [before, after] = [stats.round - 2, stats.round].map(|index| rounds[index].blocking);
        stats.blocking > before && stats.blocking >= after
    };
    (rounds.iter())
        .filter(|stats| labels_all || is_end(stats) || is_peak(stats))
        .filter(|stats| series.find_pass(stats.round).is_none())
        .sorted_by_key(|stats| Reverse((is_end(stats), stats.blocking)))
}
