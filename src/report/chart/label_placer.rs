//! Places a value label near its point, where it overlaps nothing.

use itertools::{Itertools, iproduct};
use plotters::style::text_anchor::HPos;

use super::canvas::Canvas;
use super::geometry::{Font, Point, Rect};
use super::palette::Color;

pub struct LabelPlacer {
    bounds: Rect,
    obstacles: Vec<Rect>,
    segments: Vec<(Point, Point)>,
}

impl LabelPlacer {
    pub fn new(bounds: Rect) -> Self {
        Self { bounds, obstacles: Vec::new(), segments: Vec::new() }
    }

    pub fn add_obstacle(&mut self, obstacle: Rect) {
        self.obstacles.push(obstacle);
    }

    /// Adds a line whose `points` run from left to right.
    pub fn add_line(&mut self, points: impl Iterator<Item = Point>) {
        self.segments.extend(points.tuple_windows::<(_, _)>());
    }

    /// Draws `text` at the nearest free position to `(x, y)`, or not at all if there is none.
    pub fn draw_label(&mut self, canvas: &Canvas<'_>, (x, y): Point, text: &str, font: Font) {
        let (width, height) = (font.measure_width(text) + 5.0, font.size + 4.0);
        let columns = [0.0, 0.3, -0.3, 0.6, -0.6].map(|fraction| x + fraction * width);
        let above = iproduct!([16.0, 22.0], columns).map(|(offset, x)| (x, y - offset));
        let beside = [1.0, -1.0].map(|side| (x + side * (width / 2.0 + 8.0), y));
        let mut candidates = above.chain([(x, y - 28.0)]).chain(beside);
        if let Some((x, y)) =
            candidates.find(|&center| self.is_free(Rect::from_center(center, width, height)))
        {
            self.add_obstacle(Rect::from_center((x, y), width, height));
            // This hides any grid line behind the label.
            canvas.fill_rect(Rect::from_center((x, y), width - 2.0, font.size), Color::Background);
            canvas.draw_text((x, y + font.size * 0.09), text, font, HPos::Center);
        }
    }

    fn is_free(&self, label: Rect) -> bool {
        let crosses_label = |&((x1, y1), (x2, y2)): &(Point, Point)| {
            let (left, right) = (label.left.max(x1), label.right.min(x2));
            let [start, end] = [left, right].map(|x| y1 + (y2 - y1) * (x - x1) / (x2 - x1));
            left < right && start.min(end) < label.bottom && start.max(end) > label.top
        };
        label.left >= self.bounds.left
            && label.right <= self.bounds.right
            && label.top >= self.bounds.top
            && !self.obstacles.iter().any(|obstacle| obstacle.overlaps(label))
            && !self.segments.iter().any(crosses_label)
    }
}
