//! `review calibrate`.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use ledger_schema::Effort;
use review::app::calibrate::CalibrationOptions;
use review::app::context::{CommandOutcome, Context};

use super::options::{LimitArgs, build_effort_parser, parse_positive_count};

#[derive(Args)]
#[command(group(ArgGroup::new("own_cases").multiple(true)))]
pub struct Calibrate {
    /// A reviewer to score, as AGENT[:MODEL][+LENS]; repeat to compare [default: the reviewers in review.toml]
    #[arg(long = "reviewer", value_name = "AGENT")]
    reviewers: Vec<String>,
    /// The reasoning effort of every reviewer [default: its `effort` in review.toml, or high]
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = build_effort_parser())]
    effort: Option<Effort>,
    /// Add the cases in this directory; repeatable
    #[arg(long = "cases", value_name = "DIR", group = "own_cases")]
    case_directories: Vec<PathBuf>,
    /// Use the N most recently fixed bugs in this repository's history, instead of the built-in cases
    #[arg(long, value_name = "N", group = "own_cases", value_parser = parse_positive_count)]
    from_history: Option<NonZero<usize>>,
    /// The agent that confirms each bug for --from-history [default: the first reviewer]
    #[arg(long, value_name = "AGENT", requires = "from_history")]
    confirmer: Option<String>,
    /// Exclude the built-in cases
    #[arg(long, requires = "own_cases")]
    no_built_in: bool,
    /// Run only the case with this name; repeatable
    #[arg(long, value_name = "CASE")]
    only: Vec<String>,
    /// How many times each variant of a case is reviewed
    #[arg(long, value_name = "N", default_value = "2", value_parser = parse_positive_count)]
    repeats: NonZero<usize>,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Calibrate {
    pub fn run(self, context: &Context) -> Result<CommandOutcome> {
        let options = CalibrationOptions {
            reviewers: self.reviewers,
            effort: self.effort,
            case_directories: self.case_directories,
            no_built_in: self.no_built_in,
            history_case_count: self.from_history,
            confirmer: self.confirmer,
            case_names: self.only,
            repeats: self.repeats,
            limits: self.limits.to_settings(),
        };
        options.run_calibration(context)
    }
}
