//! Measures the precision and recall of deduplication by text similarity alone.
//!
//! Usage: `cargo bench --bench deduplication -- FILE`. Each line of the file is one review's findings,
//! as `{"findings": [{"text": "...", "group": 0}]}`, where an equal group means one defect.

use std::io::Write;

use anyhow::{Context, Result};
use itertools::Itertools;
use review_core::findings::similarity::{
    SIMILARITY_THRESHOLD, TokenizedFinding, find_most_similar,
};
use serde::Deserialize;

#[derive(Deserialize)]
struct Review {
    findings: Vec<LabelledFinding>,
}

#[derive(Deserialize)]
struct LabelledFinding {
    text: String,
    group: usize,
}

fn main() -> Result<()> {
    let Some(path) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')) else {
        return Ok(writeln!(
            std::io::stderr(),
            "deduplication: skipped, since no FILE argument was given"
        )?);
    };
    let data = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let mut reviews: Vec<Review> = data.lines().map(serde_json::from_str).try_collect()?;
    // Findings are clustered incrementally, so the result depends on their order.
    for order in ["as given", "reversed", "by length"] {
        let pair_counts =
            reviews.iter().flat_map(|review| classify_pairs(&review.findings)).counts();
        let count_pairs = |is_merged, is_duplicate| {
            f64::from(
                u32::try_from(*pair_counts.get(&(is_merged, is_duplicate)).unwrap_or(&0))
                    .unwrap_or(u32::MAX),
            )
        };
        let (true_positives, false_positives, false_negatives) =
            (count_pairs(true, true), count_pairs(true, false), count_pairs(false, true));
        let (precision, recall, f1) = (
            true_positives / (true_positives + false_positives),
            true_positives / (true_positives + false_negatives),
            2.0 * true_positives / (2.0 * true_positives + false_positives + false_negatives),
        );
        writeln!(
            std::io::stdout(),
            "{order:<10} precision {precision:.3}  recall {recall:.3}  F1 {f1:.3}"
        )?;
        for Review { findings } in &mut reviews {
            if order == "as given" {
                findings.reverse();
            } else {
                findings.sort_by_key(|finding| finding.text.len());
            }
        }
    }
    Ok(())
}

/// Returns, for each pair of `findings`, whether they were merged and whether they are labelled duplicates.
fn classify_pairs(findings: &[LabelledFinding]) -> Vec<(bool, bool)> {
    let mut clusters: Vec<Vec<TokenizedFinding>> = Vec::new();
    let assignments = findings.iter().map(|finding| {
        let tokenized = TokenizedFinding::new(&finding.text, "", "");
        let cluster_index = find_most_similar(
            &tokenized,
            clusters.iter().map(Vec::as_slice).enumerate(),
            SIMILARITY_THRESHOLD,
        )
        .unwrap_or(clusters.len());
        clusters.resize_with(clusters.len().max(cluster_index + 1), Vec::new);
        clusters[cluster_index].push(tokenized);
        (cluster_index, finding.group)
    });
    assignments
        .collect_vec()
        .into_iter()
        .array_combinations()
        .map(|[a, b]| (a.0 == b.0, a.1 == b.1))
        .collect()
}
