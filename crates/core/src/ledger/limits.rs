//! Resource limits of one run. Reaching a limit pauses the loop, and never decides the verdict.

use std::time::Duration;

use itertools::Itertools;
use ledger_schema::{Call, Ledger, Role, Usage};
use serde::{Deserialize, Serialize};

use crate::pricing::{to_micro_usd, to_millions};
use crate::text;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// The maximum cost, in US dollars, of the calls that no subscription covers.
    pub cost: f64,
    /// The same maximum, over all of a ledger's runs.
    pub total_cost: Option<f64>,
    pub calls: usize,
    pub tokens: Option<u64>,
    pub rounds: Option<usize>,
    /// How long an agent may produce no output while no tool is running.
    pub idle_timeout: Duration,
    /// The maximum number of parallel calls.
    pub jobs: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_hours(2),
            cost: 25.0,
            total_cost: None,
            calls: 100,
            tokens: None,
            rounds: None,
            idle_timeout: Duration::from_mins(10),
            jobs: 8,
        }
    }
}

/// A limit that has been reached, with its value.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("the run reached its time limit of {} (--max-time)", humantime::format_duration(*.0))]
    Time(Duration),
    #[error("the run reached its cost limit of ${0} (--max-cost)")]
    Cost(f64),
    #[error("the pull request reached its cost limit of ${0} (`max_cost` under `[policy]`)")]
    TotalCost(f64),
    #[error("the run reached its limit of {} (--max-calls)", text::format_count(*.0, "model call"))]
    Calls(usize),
    #[error("the run reached its limit of {0} tokens (--max-tokens)")]
    Tokens(u64),
    #[error("the run reached its limit of {} (--max-rounds)", text::format_count(*.0, "round"))]
    Rounds(usize),
}

impl Limits {
    /// The limit that forbids one more call with `role` in `round`.
    pub fn find_reached_limit(
        &self,
        ledger: &Ledger,
        elapsed: Duration,
        role: Role,
        round: usize,
    ) -> Option<Limit> {
        let calls = list_current_run_calls(ledger);
        let reviewed_rounds =
            calls.iter().filter(|call| call.role.is_reviewer()).map(|call| call.round);
        let round_count =
            reviewed_rounds.chain(role.is_reviewer().then_some(round)).unique().count();
        // The round of this call is not complete, so it does not count as used.
        let used = ResourceUsage::from_calls(calls, round_count.saturating_sub(1), elapsed);
        let limits = Self { rounds: self.rounds.filter(|_| round_count > 0), ..*self };
        used.find_reached_limit(limits, sum_billed_micro_usd(&ledger.calls))
    }
}

/// The calls that the latest run made.
pub fn list_current_run_calls(ledger: &Ledger) -> &[Call] {
    &ledger.calls[ledger.calls.partition_point(|call| call.run < ledger.runs.len())..]
}

/// The cost of the `calls` that no subscription covers, in millionths of a US dollar.
pub fn sum_billed_micro_usd(calls: &[Call]) -> u64 {
    sum_metered_micro_usd(calls.iter().map(|call| call.usage))
}

fn sum_metered_micro_usd(usages: impl Iterator<Item = Usage>) -> u64 {
    usages.filter(|usage| !usage.subscription).sum::<Usage>().micro_usd.unwrap_or(0)
}

/// What a call may still spend before the run reaches a limit.
#[derive(Clone, Copy, Debug)]
pub struct RemainingQuota {
    /// `None` if a subscription covers the call.
    pub micro_usd: Option<u64>,
    tokens: Option<u64>,
    max_tokens: Option<u64>,
    /// The cost limit, per run or total, that has less remaining.
    pub cost_limit: Limit,
}

impl RemainingQuota {
    /// The quota that remains after `used`. Cost is limited only if the agent `is_metered`.
    /// `total_micro_usd` is the amount that counts against `limits.total_cost`.
    pub fn from_usage(
        used: &ResourceUsage,
        total_micro_usd: u64,
        limits: Limits,
        is_metered: bool,
    ) -> Self {
        let subtract = |max_usd, spent| to_micro_usd(max_usd).saturating_sub(spent);
        let run_quota = (subtract(limits.cost, used.micro_usd), Limit::Cost(limits.cost));
        let total_quota = limits
            .total_cost
            .map(|max_usd| (subtract(max_usd, total_micro_usd), Limit::TotalCost(max_usd)));
        let (remaining, cost_limit) =
            total_quota.filter(|(remaining, _)| *remaining <= run_quota.0).unwrap_or(run_quota);
        Self {
            micro_usd: is_metered.then_some(remaining),
            tokens: limits.tokens.map(|max| max.saturating_sub(used.tokens)),
            max_tokens: limits.tokens,
            cost_limit,
        }
    }

    /// The limit that forbids another request once `usage` is also spent.
    pub fn find_reached_limit(&self, usage: Usage) -> Option<Limit> {
        let cost = self
            .micro_usd
            .filter(|&remaining| usage.micro_usd.unwrap_or(0) >= remaining)
            .map(|_| self.cost_limit);
        cost.or(self
            .tokens
            .filter(|&remaining| usage.tokens() >= remaining)
            .and(self.max_tokens)
            .map(Limit::Tokens))
    }
}

/// What a run, a calibration or the runs of one hook session have used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ResourceUsage {
    time: Duration,
    micro_usd: u64,
    pub calls: usize,
    tokens: u64,
    rounds: usize,
}

impl ResourceUsage {
    pub fn from_calls(calls: &[Call], rounds: usize, time: Duration) -> Self {
        let mut used = Self::default();
        used.add(calls, rounds, time);
        used
    }

    /// `usages` has one entry per call.
    pub fn from_usages(usages: &[Usage], time: Duration) -> Self {
        let mut used = Self { time, ..Self::default() };
        used.add_usages(usages.iter().copied());
        used
    }

    pub fn add(&mut self, calls: &[Call], rounds: usize, time: Duration) {
        self.time += time;
        self.rounds += rounds;
        self.add_usages(calls.iter().map(|call| call.usage));
    }

    fn add_usages(&mut self, usages: impl ExactSizeIterator<Item = Usage> + Clone) {
        self.calls += usages.len();
        self.tokens += usages.clone().map(|usage| usage.tokens()).sum::<u64>();
        self.micro_usd += sum_metered_micro_usd(usages);
    }

    /// The first of `limits` that forbids another call.
    pub fn find_reached_limit(&self, limits: Limits, total_micro_usd: u64) -> Option<Limit> {
        let reached = [
            (self.time >= limits.time).then_some(Limit::Time(limits.time)),
            (self.calls >= limits.calls).then_some(Limit::Calls(limits.calls)),
            RemainingQuota::from_usage(self, total_micro_usd, limits, true)
                .find_reached_limit(Usage::default()),
            limits.rounds.filter(|max| self.rounds >= *max).map(Limit::Rounds),
        ];
        reached.into_iter().flatten().next()
    }

    /// The part of `limits` that remains for the next run.
    pub fn remaining_limits(&self, limits: Limits) -> Limits {
        Limits {
            time: limits.time.saturating_sub(self.time),
            cost: (limits.cost - to_millions(self.micro_usd)).max(0.0),
            calls: limits.calls.saturating_sub(self.calls),
            tokens: limits.tokens.map(|max| max.saturating_sub(self.tokens)),
            rounds: limits.rounds.map(|max| max.saturating_sub(self.rounds)),
            ..limits
        }
    }
}
