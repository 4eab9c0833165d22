//! Tests of the file budget, resource limits, model independence and policy.

use std::time::Duration;

use ledger_schema::{Independence, Ledger, Model, Role, Usage};

use super::builder::*;
use crate::ledger::budget;
use crate::ledger::limits::{self, Limit, Limits, RemainingQuota, ResourceUsage};
use crate::stats::round_stats;
use crate::verdict::policy::Policy;
use crate::verdict::{authors, independence};

fn set_call_costs(builder: LedgerBuilder, micro_usd: u64) -> LedgerBuilder {
    let usage = Usage { micro_usd: Some(micro_usd), input_tokens: Some(10), ..Usage::default() };
    builder.update(|ledger| ledger.calls.iter_mut().for_each(|call| call.usage = usage))
}

#[test]
fn budget_after_pass_resets_only_if_author_changes_the_subject() {
    let builder =
        LedgerBuilder::new().raise("A").fix_files("a").rule("F1:fixed").raise("").add_pass();
    let list_used_files = |builder: LedgerBuilder| {
        assert_eq!(
            round_stats::compute_round_stats(&builder).last().unwrap().files,
            budget::list_used_files(&builder).len()
        );
        Vec::from_iter(budget::list_used_files(&builder)).join(" ")
    };
    let changed = builder.clone().commit(AUTHOR_FILE).raise("B").fix_files("b");
    assert_eq!(list_used_files(changed), "b");
    let unchanged = builder.commit_other_file().raise("B").fix_files("b").reject_fix("rejected");
    assert_eq!(list_used_files(unchanged), "a b");
}

#[test]
fn budget_when_narrowed_ignores_files_of_previous_fixes() {
    let builder = LedgerBuilder::new()
        .raise("A")
        .fix_files("a")
        .update(|ledger| ledger.budget.allow = split_words(AUTHOR_FILE));
    assert_eq!(budget::check_budget(&builder, &split_words(AUTHOR_FILE)), None);
}

#[test]
fn limit_at_its_exact_value_is_reached() {
    let builder = LedgerBuilder::new().raise("A");
    let limits = Limits { rounds: Some(1), ..Limits::default() };
    let find_limit = |builder: &LedgerBuilder, elapsed, role| {
        limits.find_reached_limit(builder, elapsed, role, 2)
    };
    assert_eq!(find_limit(&builder, limits.time, Role::Fix), Some(Limit::Time(limits.time)));
    assert_eq!(find_limit(&builder, Duration::ZERO, Role::Review), Some(Limit::Rounds(1)));
    assert_eq!(find_limit(&builder.start_run().fix(), Duration::ZERO, Role::Review), None);
}

#[test]
fn remaining_quota_with_two_cost_limits_reports_the_nearer() {
    let builder = set_call_costs(LedgerBuilder::new().raise("A").start_run().fix(), 1_000_000);
    let get_cost_limit = |total_cost| {
        let limits = Limits { cost: 2.0, total_cost: Some(total_cost), ..Limits::default() };
        RemainingQuota::from_usage(
            &ResourceUsage::from_calls(limits::list_current_run_calls(&builder), 0, Duration::ZERO),
            limits::sum_billed_micro_usd(&builder.calls),
            limits,
            true,
        )
        .cost_limit
    };
    assert_eq!([3.0, 4.0].map(get_cost_limit), [Limit::TotalCost(3.0), Limit::Cost(2.0)]);
}

#[test]
fn billed_cost_excludes_subscription_calls() {
    let builder = set_call_costs(LedgerBuilder::new().raise("A").start_run().fix(), 1_000_000)
        .update(|ledger| ledger.calls[0].usage.subscription = true);
    assert_eq!(limits::sum_billed_micro_usd(&builder.calls), 1_000_000);
}

#[test]
fn resource_usage_accumulated_over_runs_counts_against_each_limit() {
    let mut usage = ResourceUsage::default();
    let time = Duration::from_secs(5);
    usage.add(&set_call_costs(LedgerBuilder::new().raise("A"), 1_000_000).calls, 1, time);
    let generous = Limits { tokens: Some(11), rounds: Some(2), ..Limits::default() };
    let cases = [
        (generous, None),
        (Limits { time, ..generous }, Some(Limit::Time(time))),
        (Limits { cost: 1.0, ..generous }, Some(Limit::Cost(1.0))),
        (Limits { tokens: Some(10), ..generous }, Some(Limit::Tokens(10))),
        (Limits { rounds: Some(1), ..generous }, Some(Limit::Rounds(1))),
    ];
    for (limits, expected) in cases {
        assert_eq!(usage.find_reached_limit(limits, 0), expected);
    }
}

fn is_same_model(first: &str, second: &str) -> bool {
    independence::compare_models(&Model::new(first), &Model::new(second)) == Independence::SameModel
}

#[test]
fn model_with_date_suffix_is_the_same_model() {
    assert!(is_same_model("v/m-20250101", "v/m"));
    assert!(is_same_model("v/m-2025-01-01", "v/m"));
}

#[test]
fn model_with_other_suffix_is_a_different_model() {
    for model in ["v/m-20", "v/m-1106", "v/m-20xl"] {
        assert!(!is_same_model(model, "v/m"), "{model}");
    }
}

#[test]
fn default_model_matches_any_model_of_its_vendor() {
    assert!(is_same_model("v/default", "v/m"));
    assert!(is_same_model("v/m", "v/default"));
}

/// The independence of a review by `reviewer_model`, after applying `change` to the ledger.
fn evaluate_independence(reviewer_model: &str, change: impl FnOnce(&mut Ledger)) -> Independence {
    let builder = LedgerBuilder::new().with_parameters(|parameters| {
        parameters.certifier.model = Model::new(reviewer_model);
        parameters.reviewers = vec![parameters.certifier.clone()];
    });
    independence::evaluate_independence(&builder.raise("").update(change))
}

#[test]
fn independence_of_default_model_from_implementer_is_same_model() {
    assert_eq!(evaluate_independence("writer/default", |_| {}), Independence::SameModel);
}

#[test]
fn independence_from_author_with_either_model_default_is_same_vendor() {
    for (reviewer_model, author_model) in [("v/default", "v/m"), ("v/m", "v/default")] {
        let set_author =
            |ledger: &mut Ledger| ledger.parameters.authors = vec![Model::new(author_model)];
        assert_eq!(evaluate_independence(reviewer_model, set_author), Independence::SameVendor);
    }
}

#[test]
fn independence_counts_responding_model_and_nondefault_requested_model() {
    let set_responder =
        |ledger: &mut Ledger| ledger.calls[0].answered_by = Some(Model::new("writer/two"));
    assert_eq!(evaluate_independence("writer/one", set_responder), Independence::SameModel);
    assert_eq!(evaluate_independence("writer/default", set_responder), Independence::SameVendor);
}

#[test]
fn trailer_with_human_at_vendor_domain_names_no_model() {
    assert_eq!(
        authors::parse_trailer_model("Co-authored-by", "A Person <person@anthropic.com>"),
        None
    );
}

#[test]
fn fallback_replaces_reviewer_once_and_only_if_independent() {
    let count_replacements = |builder: LedgerBuilder, name| {
        let mut builder = builder
            .with_parameters(|parameters| parameters.fallback = Some(make_participant(name)));
        let before = builder.parameters.clone();
        let is_replaced = independence::apply_fallback(
            &mut builder.ledger,
            &make_participant("critic"),
            &"".into(),
        );
        assert_eq!(is_replaced, builder.parameters != before);
        builder.parameters.replacements.len()
    };
    assert_eq!(
        ["second", "critic", "writer"].map(|name| count_replacements(LedgerBuilder::new(), name)),
        [1, 0, 0]
    );
    assert_eq!(count_replacements(LedgerBuilder::new().with_panel(), "second"), 0);
}

#[test]
fn policy_for_compliant_pass_reports_no_unmet_requirement() {
    let builder = LedgerBuilder::new().with_check("quick").run_check(true).raise("").add_pass();
    let policy =
        Policy { different_vendors: true, checks: split_words("quick"), ..Policy::default() };
    assert_eq!(policy.list_unmet(&builder.verdicts[0]), [""; 0]);
}
