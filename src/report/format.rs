//! Formats numbers, names and ledger values as text.

use itertools::Itertools;
use ledger_schema::{
    Call, FindingId, Ledger, Participant, Pass, ReviewParameters, Role, Subject, Usage,
};
use review_core::convergence::build::objective;
use review_core::pricing::to_millions;
use review_core::stats::growth;
use review_core::stats::trend::{self, Trend, TrendAnalysis};
use review_core::status::State;
use review_core::text;
use review_engine::agent::Billing;
use review_engine::git::base;

pub fn format_curve(ledger: &Ledger) -> String {
    ledger.curve().iter().join(" → ")
}

/// The curve's trend, with its explanation.
pub fn format_trend(ledger: &Ledger) -> Option<String> {
    trend::analyze_trend(ledger)
        .map(|analysis| format!("{}: {}", analysis.trend, explain_trend(&analysis)))
}

pub fn explain_trend(analysis: &TrendAnalysis) -> String {
    let TrendAnalysis {
        first_blocking: first,
        latest_blocking: latest,
        min_blocking: low,
        upturn_count: upturns,
        reopening_count: reopenings,
        ..
    } = *analysis;
    let rounds = text::format_count(analysis.round_count, "round");
    let rounds_since_low = text::format_count(analysis.rounds_since_minimum, "round");
    let description = match analysis.trend {
        Trend::Converged if first == 0 && analysis.round_count == 1 => {
            "the first review found nothing blocking".into()
        }
        Trend::Converged if first == 0 => "nothing blocks, once the checks pass".into(),
        Trend::Converging if latest == 0 => "nothing blocks, but there is no pass yet".into(),
        Trend::Starting => format!("{latest} blocking, and too few reviews to show a trend"),
        Trend::Converging if latest > low => {
            format!("at {latest}, after a low of {low}, from {first} in {rounds}")
        }
        Trend::Converged | Trend::Converging => {
            format!("down from {first} to {latest} in {rounds}")
        }
        Trend::Stalled if analysis.is_all_escalated => {
            format!("at {latest}, and every blocking finding is escalated")
        }
        Trend::Stalled => format!("at {latest}, with no fall below {low} for {rounds_since_low}"),
        Trend::Oscillating if reopenings >= upturns => {
            format!("settled findings were reopened in {reopenings} of the latest rounds")
        }
        Trend::Oscillating => {
            format!("the curve rose {upturns} times in the latest rounds, and is at {latest}")
        }
    };
    match analysis.regression_rounds[..] {
        [] => description,
        [round] => format!("{description}; fixes caused the rise in round {round}"),
        [.., round] => format!(
            "{description}; fixes caused {} rises, the last in round {round}",
            analysis.regression_rounds.len()
        ),
    }
}

/// Names the commit and the content that passed, so the text stays true after later commits.
pub fn describe_pass(ledger: &Ledger, live_pass: Option<&Pass>) -> String {
    let Some(pass) = live_pass.or(ledger.verdicts.last()) else { return "not passed".into() };
    let suffix = match live_pass {
        Some(_) => "",
        None if pass.revoked => ", now revoked",
        None => ", now void",
    };
    format!("passed at {} for content {}{suffix}", pass.commit.short(), pass.content.short())
}

/// `state` as an uppercase label, such as `NEEDS HUMAN`.
pub fn format_state(state: State) -> String {
    match state {
        State::Passed => "PASS".into(),
        state => state.to_string().replace('_', " ").to_uppercase(),
    }
}

pub fn format_ids(ids: &[FindingId]) -> String {
    text::format_short_list(&ids.iter().map(FindingId::to_string).collect_vec())
}

pub fn capitalize(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

pub fn format_duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0..10 => format!("{}.{}s", milliseconds / 1000, milliseconds % 1000 / 100),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// Formats `micro_usd` in dollars. A nonzero amount is never rounded to 0.
pub fn format_micro_usd(micro_usd: u64) -> String {
    match to_millions(micro_usd) {
        usd if (1..10_000).contains(&micro_usd) => format!("${:.4}", usd.max(0.0001)),
        usd => format!("${usd:.2}"),
    }
}

/// The known cost of `calls`, or `None` if their agents reported no usage.
pub fn format_cost(calls: impl IntoIterator<Item = Usage>) -> Option<String> {
    let calls = Vec::from_iter(calls);
    let sum_usage =
        |predicate: &dyn Fn(&Usage) -> bool| calls.iter().copied().filter(predicate).sum::<Usage>();
    let format_priced = |subscription| {
        let usage =
            sum_usage(&|usage| usage.subscription == subscription && usage.micro_usd.is_some());
        let qualifier = match (usage.partly_priced, usage.estimated) {
            (true, _) => "at least ",
            (false, true) => "about ",
            (false, false) => "",
        };
        Some(format!("{qualifier}{}", format_micro_usd(usage.micro_usd?)))
    };
    let unpriced_tokens = sum_usage(&|usage| usage.micro_usd.is_none()).tokens();
    let parts = [
        format_priced(false),
        format_priced(true).map(|usd| format!("{usd} covered by a subscription")),
        (unpriced_tokens > 0).then(|| format!("{unpriced_tokens} tokens at an unknown price")),
    ];
    Some(parts.iter().flatten().join(" + ")).filter(|cost| !cost.is_empty())
}

/// The count, total duration and cost of `calls`.
pub fn summarize_calls(calls: &[Call]) -> String {
    let time = format_duration(calls.iter().map(|call| call.milliseconds).sum());
    let cost = format_cost(calls.iter().map(|call| call.usage))
        .or_else(|| calls.first().map(|_| "cost unknown".into()));
    [text::format_count(calls.len(), "model call"), time].into_iter().chain(cost).join(", ")
}

/// The sandbox of the checks, and the paths added to it. `None` if there are no checks.
pub fn describe_sandbox(parameters: &ReviewParameters) -> Option<String> {
    if parameters.has_unsandboxed_checks() {
        return Some("none: the checks ran with the user's own access".into());
    }
    let sandbox = parameters.sandbox.as_ref()?;
    let lists = [("reads", &sandbox.read), ("writes", &sandbox.write)].into_iter();
    let added_paths = lists.filter(|(_, paths)| !paths.is_empty());
    let added_paths = added_paths.map(|(verb, paths)| format!("also {verb} {}", paths.join(", ")));
    Some([sandbox.mechanism.to_string()].into_iter().chain(added_paths).join("; "))
}

/// What an agent in `role` is doing.
pub fn describe_role(role: Role) -> &'static str {
    match role {
        Role::Review => "reviewing",
        Role::Certify => "certifying, in a new conversation",
        Role::Fix => "fixing",
        Role::Plan => "planning",
        Role::Build => "building",
    }
}

pub fn format_participant(participant: &Participant) -> String {
    let effort = participant.effort.map_or_default(|effort| format!(", {effort} effort"));
    match &participant.model {
        model if model.is_default() => {
            format!("{} (its default {} model{effort})", participant.agent, model.vendor())
        }
        model => format!("{} ({model}{effort})", participant.agent),
    }
}

pub fn format_subject(subject: &Subject) -> String {
    match subject {
        Subject::Spec { files } => text::format_short_list(files),
        Subject::Audit { paths } => format!("audit of {}", text::format_short_list(paths)),
        Subject::Change { branch, base } => {
            format!("{} against {}", branch.as_deref().unwrap_or("HEAD"), base::shorten_name(base))
        }
        Subject::Patch { file, base } => format!("{file} applied to {}", base::shorten_name(base)),
    }
}

/// The billing method, as a suffix for an agent's name.
pub fn format_billing(billing: Billing) -> &'static str {
    match billing {
        Billing::Subscription => ", on a subscription",
        Billing::Key => ", billed to a key",
        Billing::Unknown => "",
    }
}

/// The first line of `reason`, whose other lines may be a program's output.
pub fn get_first_line(reason: &str) -> &str {
    reason.lines().next().unwrap_or_default().trim_end_matches(':')
}

/// The subject's size in its first and latest rounds, if they differ.
pub fn format_growth(ledger: &Ledger) -> Option<String> {
    let [first, .., last] = growth::list_subject_sizes(ledger)[..] else { return None };
    let percent = (first.abs_diff(last) * 100).div_ceil(first.max(1));
    (first != last).then(|| {
        format!(
            "{first} → {last} bytes, {}{percent}% in {} rounds",
            if last > first { "+" } else { "-" },
            ledger.rounds.len()
        )
    })
}

/// A build's turn count and metric values, as labeled fields.
pub fn list_build_fields(ledger: &Ledger) -> impl Iterator<Item = (&'static str, String)> {
    let turns = ledger.turns().iter().unique_by(|turn| turn.call).count();
    let kept_count = ledger.turns().iter().filter(|turn| turn.is_kept()).count();
    let turns = (turns > 0)
        .then(|| format!("{}, {kept_count} of them committed", text::format_count(turns, "turn")));
    let format_metric = || {
        let metric = ledger.build.as_ref()?.metric.as_ref()?;
        let initial = &metric.measured.first()?.values;
        let current = objective::find_current_values(ledger).filter(|values| !values.is_empty());
        let current_text = current.map_or("unknown".into(), |values| values.join(" "));
        let best =
            ledger.turns().iter().rfind(|turn| turn.is_kept()).map(|turn| &turn.metric_values);
        let regression = best
            .filter(|best| {
                current
                    .is_none_or(|current| objective::is_improvement(best, current, metric.maximize))
            })
            .map_or_default(|best| format!("; it was {} after the last turn", best.join(" ")));
        Some(format!("{} → {current_text}{regression}", initial.join(" ")))
    };
    let metric_field = format_metric().map(|metric| ("Metric", metric));
    turns.map(|turns| ("Built", turns)).into_iter().chain(metric_field)
}
