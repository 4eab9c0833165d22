//! The curve as Markdown: a Mermaid chart, and under it what Mermaid cannot mark.

use itertools::Itertools;
use review_core::text;
use serde_json::json;

use super::palette::{Color, Theme};
use super::{GroupBy, Series, count_max_blocking, count_max_rounds};
use crate::report::{format, markdown, terminal};

/// With more rounds than this, the axis is a range, on which Mermaid's bars would overlap.
const MAX_CATEGORICAL_ROUNDS: usize = 20;

pub fn render_markdown(all: &[Series<'_>], group_by: GroupBy) -> String {
    let values = |values: &mut dyn Iterator<Item = usize>| format!("[{}]", values.format(", "));
    // Mermaid needs a value for every round, so a shorter line goes on level.
    let line = |series: &Series<'_>| {
        let curve = series.ledger.curve();
        let level = curve.last().copied().unwrap_or(0);
        format!(
            "line {}",
            values(&mut curve.into_iter().pad_using(count_max_rounds(all), |_| level))
        )
    };
    let (title, plots, notes): (_, Vec<(Color, String)>, Vec<String>) = if let [series] = all {
        let has_bars = series.rounds.len() <= MAX_CATEGORICAL_ROUNDS;
        let layers = if has_bars { series.list_layers(group_by) } else { Vec::new() };
        // Mermaid does not stack bars, so each is drawn over the taller one before it.
        let bars = (0..layers.len()).rev().map(|top| {
            let height = |stats| layers[..=top].iter().map(|layer| (layer.count)(stats)).sum();
            (layers[top].color, format!("bar {}", values(&mut series.rounds.iter().map(height))))
        });
        let key = (!layers.is_empty()).then(|| {
            format!("Bars, from the bottom: {}", layers.iter().map(|layer| layer.name).join(", "))
        });
        let events = series.rounds.iter().flat_map(|stats| {
            series
                .list_events(stats)
                .into_iter()
                .map(|event| format!("Round {}: {event}", stats.round))
        });
        let verdict = format::capitalize(&series.format_verdict());
        let plots = bars.chain([(Color::Blue, line(series))]).collect();
        (series.format_title(), plots, key.into_iter().chain(events).chain([verdict]).collect())
    } else {
        let lines = || all.iter().zip(Color::SERIES);
        let notes = lines().zip(Color::SERIES_NAMES).map(|((series, _), color_name)| {
            let (name, rounds) = (
                markdown::escape_inline(&series.ledger.name),
                text::format_count(series.rounds.len(), "round"),
            );
            format!("{color_name}: {name}, {rounds}, {}", series.format_verdict())
        });
        let plots = lines().map(|(series, color)| (color, line(series))).collect();
        (format!("{} reviews compared", all.len()), plots, notes.collect())
    };

    let palette = plots.iter().map(|(color, _)| color.to_hex(Theme::Light)).join(", ");
    let settings = json!({ "themeVariables": { "xyChart": { "plotColorPalette": palette } } });
    let rounds = match count_max_rounds(all) {
        rounds if rounds <= MAX_CATEGORICAL_ROUNDS => values(&mut (1..=rounds)),
        rounds => format!("1 --> {rounds}"),
    };
    let statements = [
        format!("title \"{}\"", sanitize_label(&title)),
        format!("x-axis \"Round\" {rounds}"),
        format!("y-axis \"Blocking findings\" 0 --> {}", count_max_blocking(all).max(1)),
    ];
    let body = statements.into_iter().chain(plots.into_iter().map(|(_, plot)| plot)).join("\n    ");
    let chart = format!("%%{{init: {settings}}}%%\nxychart-beta\n    {body}");
    format!("{}\n- {}\n", markdown::format_code_block(&chart, "mermaid"), notes.join("\n- "))
}

/// Mermaid has no escapes that hold in every position, so all but plain characters are replaced.
fn sanitize_label(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " .,/-_+".contains(c);
    terminal::sanitize_line(text).replace(|c| !is_plain(c), "_")
}
