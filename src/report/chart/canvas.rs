//! A plotters drawing area, addressed in CSS pixels and palette colours.

use plotters::coord::Shift;
use plotters::element::{
    Circle, DashedPathElement, Drawable, PathElement, PointCollection, Polygon,
};
use plotters::prelude::{DrawingArea, IntoDrawingArea, SVGBackend};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{Color as _, FontDesc, FontStyle, RGBColor, ShapeStyle, TextStyle};

use super::geometry::{Font, Point, Rect};
use super::palette::{Color, Theme};

/// Plotters has only integer coordinates, so each CSS pixel is this many of its units.
pub const UNITS_PER_PIXEL: f32 = 8.0;
/// Plotters divides a font's size by this when it writes SVG.
const FONT_SIZE_FACTOR: f32 = 1.24;
const FONT_FAMILY: &str = "Inter, Helvetica, Arial, sans-serif";
pub const INFALLIBLE: &str = "drawing into a string cannot fail";

pub struct Canvas<'a> {
    pub area: DrawingArea<SVGBackend<'a>, Shift>,
    theme: Theme,
}

#[expect(clippy::cast_possible_truncation, reason = "a chart is a few thousand units wide")]
pub fn to_units(pixels: f32) -> i32 {
    (pixels * UNITS_PER_PIXEL).round() as i32
}

fn to_coordinate((x, y): Point) -> (i32, i32) {
    (to_units(x), to_units(y))
}

/// The SVG elements that `draw` makes on a canvas of this size, without an `<svg>` around them.
pub fn draw_elements(
    (width, height): Point,
    theme: Theme,
    draw: impl FnOnce(&Canvas<'_>),
) -> String {
    let mut svg = String::new();
    let size = (to_units(width).unsigned_abs(), to_units(height).unsigned_abs());
    let canvas =
        Canvas { area: SVGBackend::with_string(&mut svg, size).into_drawing_area(), theme };
    canvas.area.fill(&canvas.get_rgb(Color::Background)).expect(INFALLIBLE);
    draw(&canvas);
    drop(canvas);
    let lines = svg.lines().skip(1).take_while(|line| *line != "</svg>");
    lines.collect()
}

impl<'a> Canvas<'a> {
    pub fn get_rgb(&self, color: Color) -> RGBColor {
        let [red, green, blue] = color.to_rgb(self.theme);
        RGBColor(red, green, blue)
    }

    pub fn create_stroke(&self, color: Color, width: f32) -> ShapeStyle {
        self.get_rgb(color).stroke_width(to_units(width).unsigned_abs())
    }

    pub fn create_text_style(&self, font: Font) -> TextStyle<'static> {
        let size = f64::from(font.size * UNITS_PER_PIXEL * FONT_SIZE_FACTOR);
        let style = if font.is_bold { FontStyle::Bold } else { FontStyle::Normal };
        FontDesc::new(FONT_FAMILY.into(), size, style).color(&self.get_rgb(font.color))
    }

    /// Writes `text`, with the middle of its lowercase letters at the height of `position`.
    pub fn draw_text(&self, position: Point, text: &str, font: Font, align: HPos) {
        let style = self.create_text_style(font).pos(Pos::new(align, VPos::Center));
        self.area.draw_text(text, &style, to_coordinate(position)).expect(INFALLIBLE);
    }

    pub fn draw_line(&self, points: impl IntoIterator<Item = Point>, color: Color, width: f32) {
        let points: Vec<_> = points.into_iter().map(to_coordinate).collect();
        self.draw(&PathElement::new(points, self.create_stroke(color, width)));
    }

    pub fn draw_dashed_line(&self, ends: [Point; 2], color: Color) {
        let (dash, gap, stroke) = (to_units(3.0), to_units(4.0), self.create_stroke(color, 1.0));
        self.draw(&DashedPathElement::new(ends.map(to_coordinate), dash, gap, stroke));
    }

    pub fn fill_polygon(&self, points: impl IntoIterator<Item = Point>, color: Color) {
        let points: Vec<_> = points.into_iter().map(to_coordinate).collect();
        self.draw(&Polygon::new(points, self.get_rgb(color)));
    }

    pub fn fill_rect(&self, Rect { left, top, right, bottom }: Rect, color: Color) {
        self.fill_polygon([(left, top), (right, top), (right, bottom), (left, bottom)], color);
    }

    pub fn fill_circle(&self, center: Point, radius: f32, color: Color) {
        self.draw(&Circle::new(
            to_coordinate(center),
            to_units(radius),
            self.get_rgb(color).filled(),
        ));
    }

    fn draw<E: Drawable<SVGBackend<'a>>>(&self, element: &E)
    where
        for<'b> &'b E: PointCollection<'b, (i32, i32)>,
    {
        self.area.draw(element).expect(INFALLIBLE);
    }
}
