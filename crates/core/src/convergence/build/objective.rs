//! A build's metric: parsing its values, and distinguishing an improvement from noise.

use itertools::Itertools;
use ledger_schema::Ledger;

/// The last line of `output`, if it is a finite number.
pub fn parse_metric_value(output: &str) -> Option<&str> {
    Some(output.trim_end().lines().last()?.trim())
        .filter(|line| line.parse().is_ok_and(f64::is_finite))
}

/// The metric's values on the current revision, if it has been measured.
pub fn find_current_values(ledger: &Ledger) -> Option<&[String]> {
    let measured = &ledger.build.as_ref()?.metric.as_ref()?.measured;
    let turn_values = ledger
        .turns()
        .iter()
        .filter(|turn| turn.is_kept())
        .map(|turn| (turn.commit.as_ref(), &turn.metric_values));
    let mut measurements = turn_values
        .chain(measured.iter().map(|measurement| (Some(&measurement.commit), &measurement.values)));
    measurements
        .rfind(|(commit, _)| *commit == Some(&ledger.tip().commit))
        .map(|(_, values)| &values[..])
}

/// Whether the current revision, such as an author's commit or a fix, has yet to be measured. The
/// command of a pulled build is never run.
pub fn is_measurement_pending(ledger: &Ledger) -> bool {
    let has_local_metric =
        ledger.build.as_ref().is_some_and(|build| build.metric.is_some() && !build.is_pulled);
    has_local_metric && find_current_values(ledger).is_none()
}

/// Whether the worst of `new_values` is better than the median of `old_values`.
pub fn is_improvement(new_values: &[String], old_values: &[String], maximize: bool) -> bool {
    let sort_worst_first = |values: &[String]| {
        let numbers = values.iter().filter_map(|value| value.parse::<f64>().ok());
        numbers
            .map(|number| if maximize { number } else { -number })
            .sorted_by(f64::total_cmp)
            .collect_vec()
    };
    let (new_values, old_values) = (sort_worst_first(new_values), sort_worst_first(old_values));
    new_values
        .first()
        .zip(old_values.get(old_values.len() / 2))
        .is_some_and(|(worst, median)| worst > median)
}
