//! Cost estimates for providers that report no cost, from the price table in `prices.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ledger_schema::{Model, Usage};
use serde::Deserialize;

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
    /// The rate for input read from a cache. Default: the `input` rate.
    cached: Option<f64>,
    /// The rate for input written to a cache. Default: the `input` rate.
    cache_write: Option<f64>,
    /// The rates for one request with a long prompt.
    long: Option<LongPrompt>,
}

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    /// The input token count above which these rates apply.
    above: u64,
    input: f64,
    output: f64,
}

#[derive(Deserialize)]
struct PriceTable {
    as_of: String,
    models: BTreeMap<String, Price>,
}

static BUILTIN_PRICES: LazyLock<PriceTable> = LazyLock::new(|| {
    toml::from_str(include_str!("prices.toml")).expect("the price table is valid")
});

/// The user's prices, which take precedence over the built-in ones.
#[derive(Default)]
pub struct Prices(pub BTreeMap<String, Price>);

impl Prices {
    pub fn table_date() -> &'static str {
        &BUILTIN_PRICES.as_of
    }

    /// The price of `model`. Names must match exactly: a similarly named model can have any price.
    pub fn find_price(&self, model: &Model) -> Option<Price> {
        let matches =
            |name: &String| Model::new(name) == *model || name.eq_ignore_ascii_case(model.name());
        self.0
            .iter()
            .chain(&BUILTIN_PRICES.models)
            .find(|(name, _)| matches(name))
            .map(|(_, price)| *price)
    }
}

impl Price {
    pub fn is_valid(&self) -> bool {
        let long_prompt =
            self.long.iter().flat_map(|long_prompt| [long_prompt.input, long_prompt.output]);
        let mut rates = [self.input, self.output]
            .into_iter()
            .chain(self.cached)
            .chain(self.cache_write)
            .chain(long_prompt);
        rates.all(|rate| rate.is_finite() && rate >= 0.0)
    }

    /// Adds the estimated cost to the `usage` of one request, unless the provider reported a cost.
    pub fn estimate_request_cost(&self, usage: Usage) -> Usage {
        let long =
            self.long.filter(|long| usage.input_tokens > Some(long.above) && self.input > 0.0);
        let rates = long.map_or(*self, |long| {
            let scale = |rate: Option<f64>| rate.map(|rate| rate * long.input / self.input);
            Self {
                input: long.input,
                output: long.output,
                cached: scale(self.cached),
                cache_write: scale(self.cache_write),
                long: None,
            }
        });
        rates.estimate_total_cost(usage)
    }

    /// Adds the estimated cost to the total `usage` of requests whose individual lengths are
    /// unknown, unless the provider reported a cost.
    pub fn estimate_total_cost(&self, usage: Usage) -> Usage {
        let (None, Some(input), Some(output)) =
            (usage.micro_usd, usage.input_tokens, usage.output_tokens)
        else {
            return usage;
        };
        let (cached, cache_written) =
            (usage.cached_tokens.unwrap_or(0), usage.cache_write_tokens.unwrap_or(0));
        let tokens_and_rates = [
            (input.saturating_sub(cached).saturating_sub(cache_written), self.input),
            (cached, self.cached.unwrap_or(self.input)),
            (cache_written, self.cache_write.unwrap_or(self.input)),
            (output, self.output),
        ];
        let usd =
            tokens_and_rates.into_iter().map(|(tokens, rate)| to_millions(tokens) * rate).sum();
        Usage { micro_usd: Some(to_micro_usd(usd)), estimated: true, ..usage }
    }
}

/// Converts tokens to millions of tokens, or millionths of a dollar to dollars.
#[expect(clippy::cast_precision_loss, reason = "exact below nine billion million")]
pub fn to_millions(count: u64) -> f64 {
    count as f64 / 1e6
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn to_micro_usd(usd: f64) -> u64 {
    (usd * 1e6).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_cost(model: &str, input_tokens: u64, cached_tokens: u64) -> Option<u64> {
        let usage = Usage {
            input_tokens: Some(input_tokens),
            cached_tokens: Some(cached_tokens),
            output_tokens: Some(1000),
            ..Usage::default()
        };
        Prices::default().find_price(&Model::new(model))?.estimate_request_cost(usage).micro_usd
    }

    #[test]
    fn request_with_cached_tokens_uses_cached_rate() {
        let cost = estimate_cost("openai/gpt-6.2-sol", 10_000, 4000);
        assert_eq!(cost, Some(12_000 + 400 + 10_000));
    }

    #[test]
    fn request_with_long_prompt_uses_long_prompt_rates() {
        let cost = estimate_cost("openai/gpt-6.2-sol", 300_000, 100_000);
        assert_eq!(cost, Some(800_000 + 20_000 + 15_000));
    }

    #[test]
    fn model_with_similar_name_has_no_price() {
        assert_eq!(estimate_cost("openai/gpt-6.2-sol-pro", 1000, 0), None);
    }
}
