//! Positions the title and the three panels, for each chart size.

use plotters::style::text_anchor::HPos;
use review_core::stats::trend;
use review_core::text;

use super::canvas::Canvas;
use super::geometry::{Font, Point, Rect};
use super::palette::Color;
use super::{ChartOptions, Series, Size, curve, subplots};
use crate::report::format;

const GUTTER: f32 = 28.0;
/// The height of the subplots under the curve, and their width beside it.
const SUBPLOT_HEIGHT: f32 = 136.0;
const SUBPLOT_WIDTH: f32 = 220.0;

/// The width and height that a chart is laid out in.
pub fn get_dimensions(size: Size) -> Point {
    match size {
        Size::Readme => (840.0, 620.0),
        Size::Slide => (960.0, 540.0),
        Size::Phone => (400.0, 600.0),
    }
}

pub fn draw_chart(canvas: &Canvas<'_>, all: &[Series<'_>], options: ChartOptions) {
    let (width, height) = get_dimensions(options.size);
    let (margin, title_size) = match options.size {
        Size::Readme => (28.0, 22.0),
        Size::Slide => (36.0, 22.0),
        Size::Phone => (14.0, 18.0),
    };
    let (title, subtitle) = match all {
        [series] => (series.format_title(), Some(format_subtitle(series))),
        _ => (format!("{} reviews compared", all.len()), None),
    };
    let page = Rect { left: margin, top: margin, right: width - margin, bottom: height - margin };
    let (mut y, font) = (page.top + 17.0, Font::bold(title_size, Color::Text));
    canvas.draw_text(
        (page.left, y - 6.0),
        &font.elide_text(&title, page.width()),
        font,
        HPos::Left,
    );
    if let Some(subtitle) = subtitle {
        y += 22.0;
        let size =
            (page.width() / Font::regular(1.0, Color::Muted).measure_width(&subtitle)).min(14.0);
        canvas.draw_text(
            (page.left, y - 4.0),
            &subtitle,
            Font::regular(size, Color::Muted),
            HPos::Left,
        );
    }

    let [main, files, cost] = split_panels(Rect { top: y + 24.0, ..page }, options.size);
    match all {
        [series] => curve::draw_single(canvas, main, series, options.group_by),
        _ => curve::draw_overlay(canvas, main, all),
    }
    subplots::draw_files(canvas, files, all);
    subplots::draw_cost(canvas, cost, all);
}

fn format_subtitle(series: &Series<'_>) -> String {
    let verdict = format::capitalize(&series.format_verdict());
    match trend::analyze_trend(series.ledger).filter(|_| series.ledger.verdicts.is_empty()) {
        Some(analysis) => format!(
            "{verdict} after {} · {}",
            text::format_count(series.rounds.len(), "round"),
            analysis.trend
        ),
        None => verdict,
    }
}

/// The bounds of the curve and the two subplots, which are beside it on a slide and else under it.
fn split_panels(body: Rect, size: Size) -> [Rect; 3] {
    if size == Size::Slide {
        let column = Rect { left: body.right - SUBPLOT_WIDTH, ..body };
        let middle = body.top.midpoint(body.bottom);
        [
            Rect { right: column.left - 1.5 * GUTTER, ..body },
            Rect { bottom: middle - GUTTER / 2.0, ..column },
            Rect { top: middle + GUTTER / 2.0, ..column },
        ]
    } else {
        let row = Rect { top: body.bottom - SUBPLOT_HEIGHT, ..body };
        let (middle, gap) = (body.left.midpoint(body.right), body.width() / 36.0);
        [
            Rect { bottom: row.top - GUTTER, ..body },
            Rect { right: middle - gap, ..row },
            Rect { left: middle + gap, ..row },
        ]
    }
}
