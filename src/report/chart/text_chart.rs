//! The curve as bars, a round to a line.

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use review_core::ledger::budget;

use super::palette::Color;
use super::subplots::CostUnit;
use super::{GroupBy, Series, count_max_blocking};
use crate::report::format;
use crate::report::terminal::{BOLD, DIM, PLAIN, SUCCESS, TerminalBuffer, WARNING};

const BAR_WIDTH: usize = 28;
/// The most columns that one finding takes.
const MAX_STEP: usize = 4;

/// Several ledgers follow one another, on one scale.
pub fn render_chart(all: &[Series<'_>], group_by: GroupBy) -> TerminalBuffer {
    let max_value = count_max_blocking(all).max(BAR_WIDTH / MAX_STEP);
    let unit = CostUnit::select(all);
    let mut buffer = TerminalBuffer::default();
    for (index, series) in all.iter().enumerate() {
        if index > 0 {
            buffer.newline();
        }
        let layers = series.list_layers(group_by);
        buffer.line(BOLD, format!("Blocking findings per round: {}", series.format_title()));
        for layer in &layers {
            buffer
                .span(get_style(layer.color), layer.glyph)
                .span(DIM, format!(" {}  ", layer.name));
        }
        let header = format!("Round {:<BAR_WIDTH$}{:7} Files         Cost", "", "");
        buffer.newline().line(DIM, header);
        let limit = budget::get_file_limit(series.ledger).map(|limit| format!("/{limit}"));
        for stats in &series.rounds {
            buffer.span(DIM, format!("{:>4} │", stats.round));
            let (mut count, mut drawn) = (0, 0);
            for layer in &layers {
                count += (layer.count)(stats);
                let length = (count * BAR_WIDTH).div_ceil(max_value);
                buffer.span(get_style(layer.color), layer.glyph.repeat(length - drawn));
                drawn = length;
            }
            buffer.span(BOLD, format!(" {:<1$}", stats.blocking, BAR_WIDTH + 5 - drawn));
            let files = format!("{}{}", stats.files, limit.as_deref().unwrap_or_default());
            buffer.span(DIM, format!("{files:>7} {:>12}", unit.format_total(stats)));
            let style = match series.find_pass(stats.round) {
                Some(pass) if pass.is_live => SUCCESS,
                Some(_) => PLAIN,
                None => WARNING,
            };
            let events =
                series.list_events(stats).iter().map(|event| format!("  {event}")).join(";");
            buffer.line(style, events);
        }
        buffer.newline().field("Verdict", series.format_verdict());
        if let Some(trend) = format::format_trend(series.ledger) {
            buffer.field("Trend", trend);
        }
    }
    buffer
}

fn get_style(color: Color) -> Style {
    match color {
        Color::Carried => PLAIN,
        Color::Reopened => AnsiColor::Yellow.on_default(),
        _ => AnsiColor::Cyan.on_default(),
    }
}
