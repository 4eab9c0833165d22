//! The markers on a chart, and its legend.

use std::f32::consts::TAU;

use plotters::style::text_anchor::HPos;

use super::canvas::Canvas;
use super::geometry::{Font, Point, Rect};
use super::palette::Color;

const ROW_HEIGHT: f32 = 20.0;
/// The space for a marker before its label.
pub const MARKER_WIDTH: f32 = 18.0;

#[derive(Clone, Copy)]
pub enum Marker {
    Swatch(Color),
    Point,
    Rise,
    Escalation,
    Pass,
    Void,
    /// A point of the series with this index.
    Series(usize),
}

#[derive(Clone, Copy)]
enum Shape {
    Circle,
    Square,
    Diamond,
    Triangle,
    InvertedTriangle,
    Pentagon,
}

impl Marker {
    pub fn draw(self, canvas: &Canvas<'_>, center: Point, radius: f32) {
        let draw_shape = |shape: Shape, color| shape.draw(canvas, center, radius, color);
        match self {
            Self::Swatch(color) => canvas.fill_rect(Rect::from_center(center, 11.0, 11.0), color),
            Self::Point => draw_shape(Shape::Circle, Color::Text),
            Self::Rise => draw_shape(Shape::Triangle, Color::Rise),
            Self::Escalation => draw_shape(Shape::Diamond, Color::Escalated),
            Self::Series(index) => draw_shape(Shape::SERIES[index], Color::SERIES[index]),
            Self::Void => {
                canvas.fill_circle(center, radius * 1.3, Color::Muted);
                canvas.fill_circle(center, radius * 0.85, Color::Background);
            }
            Self::Pass => {
                canvas.fill_circle(center, radius * 1.8, Color::Pass);
                let check_mark = [(-0.8, 0.05), (-0.2, 0.65), (0.8, -0.55)];
                let points =
                    check_mark.map(|(dx, dy)| (center.0 + dx * radius, center.1 + dy * radius));
                canvas.draw_line(points, Color::Background, radius * 0.4);
            }
        }
    }
}

impl Shape {
    const SERIES: [Self; Color::SERIES.len()] = [
        Self::Circle,
        Self::Square,
        Self::Diamond,
        Self::Triangle,
        Self::InvertedTriangle,
        Self::Pentagon,
    ];

    /// An outline in the background colour separates the shape from what is under it.
    fn draw(self, canvas: &Canvas<'_>, (x, y): Point, radius: f32, color: Color) {
        for (radius, color) in [(radius * 1.4, Color::Background), (radius, color)] {
            // The rotation is in turns, and the scale makes the shapes look equally large.
            let (corner_count, rotation, scale): (u8, f32, f32) = match self {
                Self::Circle => {
                    canvas.fill_circle((x, y), radius, color);
                    continue;
                }
                Self::Square => (4, 0.125, 1.3),
                Self::Diamond => (4, 0.0, 1.4),
                Self::Triangle => (3, 0.0, 1.6),
                Self::InvertedTriangle => (3, 0.5, 1.6),
                Self::Pentagon => (5, 0.0, 1.25),
            };
            let corners = (0..corner_count).map(|index| {
                let (sin, cos) =
                    ((rotation + f32::from(index) / f32::from(corner_count)) * TAU).sin_cos();
                (x + sin * radius * scale, y - cos * radius * scale)
            });
            canvas.fill_polygon(corners, color);
        }
    }
}

/// Draws `entries` in rows from the top of `bounds`, and returns their height.
pub fn draw_legend(canvas: &Canvas<'_>, bounds: Rect, entries: &[(Marker, String)]) -> f32 {
    let (mut x, mut y) = (bounds.left, bounds.top + ROW_HEIGHT / 2.0);
    let max_width =
        entries.iter().map(|(_, label)| Font::SMALL.measure_width(label)).fold(0.0, f32::max);
    for (marker, label) in entries {
        // The names of series are aligned in columns.
        let is_column = matches!(marker, Marker::Series(_));
        let width =
            MARKER_WIDTH + if is_column { max_width } else { Font::SMALL.measure_width(label) };
        if x > bounds.left && x + width > bounds.right {
            (x, y) = (bounds.left, y + ROW_HEIGHT);
        }
        marker.draw(canvas, (x + 6.0, y), 4.0);
        canvas.draw_text((x + MARKER_WIDTH, y + 0.75), label, Font::SMALL, HPos::Left);
        x += width + 14.0;
    }
    if entries.is_empty() { 0.0 } else { y + ROW_HEIGHT / 2.0 - bounds.top }
}
