//! A plot with rounds along the x axis and a count on the y axis, drawn by plotters.

use plotters::coord::combinators::WithKeyPoints;
use plotters::coord::types::RangedCoordusize;
use plotters::prelude::{
    AreaSeries, BindKeyPoints, Cartesian2d, ChartBuilder, ChartContext, LineSeries, Ranged,
    Rectangle, SVGBackend,
};
use plotters::style::Color as _;

use super::canvas::{Canvas, INFALLIBLE, UNITS_PER_PIXEL, to_units};
use super::geometry::{Font, Point, Rect, to_f32};
use super::palette::Color;

/// The height of the round numbers under a plot.
const X_LABEL_HEIGHT: f32 = 26.0;
const Y_LABEL_GAP: f32 = 10.0;
/// The x axis has this many steps for each round, so that a bar can be narrower than its round.
const STEPS_PER_ROUND: usize = 100;

type Axis = WithKeyPoints<RangedCoordusize>;

pub struct Plot<'a, 'b> {
    pub canvas: &'a Canvas<'b>,
    /// The plotting area, without its labels.
    pub bounds: Rect,
    chart: ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>,
    round_count: usize,
}

/// The y axis: it reaches `max_value` in at most `max_steps` steps.
pub struct ValueAxis<'a> {
    pub max_value: usize,
    pub max_steps: usize,
    pub format_label: &'a dyn Fn(&usize) -> String,
}

impl<'a, 'b> Plot<'a, 'b> {
    /// Draws the grid and both axes within `outer`.
    pub fn new(
        canvas: &'a Canvas<'b>,
        outer: Rect,
        round_count: usize,
        y_axis: &ValueAxis<'_>,
    ) -> Self {
        let (round_count, y_ticks) = (round_count.max(1), y_axis.list_ticks());
        let label_widths =
            y_ticks.iter().map(|tick| Font::SMALL.measure_width(&(y_axis.format_label)(tick)));
        let label_width = label_widths.fold(0.0, f32::max) + Y_LABEL_GAP;
        let bounds =
            Rect { left: outer.left + label_width, bottom: outer.bottom - X_LABEL_HEIGHT, ..outer };

        let x_ticks = select_labelled_rounds(round_count, bounds.width()).map(to_step).collect();
        let x_range = STEPS_PER_ROUND / 2..to_step(round_count) + STEPS_PER_ROUND / 2;
        let y_range = 0..*y_ticks.last().expect("there are at least two ticks");
        let size = (to_units(outer.width()), to_units(outer.bottom - outer.top));
        let area = canvas.area.clone().shrink((to_units(outer.left), to_units(outer.top)), size);
        let mut chart = ChartBuilder::on(&area)
            .x_label_area_size(to_units(X_LABEL_HEIGHT))
            .y_label_area_size(to_units(label_width))
            .build_cartesian_2d(x_range.with_key_points(x_ticks), y_range.with_key_points(y_ticks))
            .expect(INFALLIBLE);
        chart
            .configure_mesh()
            .disable_x_mesh()
            .bold_line_style(canvas.create_stroke(Color::Grid, 1.0))
            .axis_style(plotters::style::TRANSPARENT)
            .set_tick_mark_size(
                plotters::chart::LabelAreaPosition::Left,
                to_units(Y_LABEL_GAP / 2.0),
            )
            .set_tick_mark_size(plotters::chart::LabelAreaPosition::Bottom, to_units(7.0))
            .label_style(canvas.create_text_style(Font::SMALL))
            .x_label_formatter(&|step| (step / STEPS_PER_ROUND).to_string())
            .y_label_formatter(y_axis.format_label)
            .draw()
            .expect(INFALLIBLE);
        canvas.draw_line([bounds.left, bounds.right].map(|x| (x, bounds.bottom)), Color::Axis, 1.0);
        Self { canvas, bounds, chart, round_count }
    }

    /// The width that one round has.
    pub fn round_width(&self) -> f32 {
        self.bounds.width() / to_f32(self.round_count)
    }

    pub fn to_point(&self, round: usize, value: usize) -> Point {
        self.project(to_step(round), value)
    }

    /// Draws the part of a round's bar between two values, and returns its bounds.
    pub fn draw_bar(&mut self, round: usize, values: std::ops::Range<usize>, color: Color) -> Rect {
        let is_narrow_enough =
            |steps: &usize| to_f32(*steps) * self.round_width() <= 28.0 * to_f32(STEPS_PER_ROUND);
        let half_width = (1..=34).rfind(is_narrow_enough).unwrap_or(1);
        let corners = [
            (to_step(round) - half_width, values.end),
            (to_step(round) + half_width, values.start),
        ];
        self.chart
            .draw_series([Rectangle::new(corners, self.canvas.get_rgb(color).filled())])
            .expect(INFALLIBLE);
        let [(left, top), (right, bottom)] = corners.map(|(step, value)| self.project(step, value));
        Rect { left, top, right, bottom }
    }

    /// Draws a line through `values`, which are each a round and its value.
    pub fn draw_line(&mut self, values: &[(usize, usize)], color: Color, width: f32) {
        let line = LineSeries::new(to_steps(values), self.canvas.create_stroke(color, width));
        self.chart.draw_series(line).expect(INFALLIBLE);
    }

    pub fn fill_area(&mut self, values: &[(usize, usize)], color: Color) {
        self.chart
            .draw_series(AreaSeries::new(to_steps(values), 0, self.canvas.get_rgb(color)))
            .expect(INFALLIBLE);
    }

    #[expect(clippy::cast_precision_loss, reason = "a chart is a few thousand units wide")]
    fn project(&self, step: usize, value: usize) -> Point {
        let (x, y) = self.chart.backend_coord(&(step, value));
        (x as f32 / UNITS_PER_PIXEL, y as f32 / UNITS_PER_PIXEL)
    }
}

impl ValueAxis<'_> {
    /// The last tick is at or above `max_value`, where plotters would end below it.
    fn list_ticks(&self) -> Vec<usize> {
        let max_value = self.max_value.clamp(1, 1 << 50);
        let step = find_tick_step(
            max_value + max_value / self.max_steps - usize::from(max_value >= self.max_steps),
            self.max_steps + 1,
        );
        (0..=max_value.div_ceil(step)).map(|index| index * step).collect()
    }
}

/// The rounds whose numbers fit in `width` without touching.
fn select_labelled_rounds(round_count: usize, width: f32) -> impl Iterator<Item = usize> {
    let (label_width, round_width) =
        (Font::SMALL.measure_width(&round_count.to_string()) + 12.0, width / to_f32(round_count));
    let max_labels = (2..=round_count + 1)
        .rfind(|count| to_f32(*count - 1) * 1.5 * label_width <= width)
        .unwrap_or(2);
    let step = if round_width >= label_width { 1 } else { find_tick_step(round_count, max_labels) };
    let has_first = step > 1 && to_f32(step - 1) * round_width >= label_width;
    has_first.then_some(1).into_iter().chain((step..=round_count).step_by(step))
}

/// The distance between the at most `max_ticks` ticks that plotters puts on `0..=max_value`.
fn find_tick_step(max_value: usize, max_ticks: usize) -> usize {
    RangedCoordusize::from(0..max_value).key_points(max_ticks).get(1).copied().unwrap_or(max_value)
}

fn to_step(round: usize) -> usize {
    round * STEPS_PER_ROUND
}

fn to_steps(values: &[(usize, usize)]) -> impl Iterator<Item = (usize, usize)> {
    values.iter().map(|&(round, value)| (to_step(round), value))
}
