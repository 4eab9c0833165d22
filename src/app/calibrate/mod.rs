//! Scores reviewers on cases with known defects.

mod case_file;
pub mod cases;
mod history;
mod reviewer;
mod trial;
mod usage_meter;

use std::cell::Cell;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use itertools::{Itertools, iproduct};
use ledger_schema::{Effort, Ledger};
use review_core::ledger::limits::{self, Limit};
use review_core::stats::calibration::TrialScore;
use review_core::status::State;
use review_core::text;
use review_engine::config::Settings;
use review_engine::config::file::LimitSettings;
use review_engine::error::usage_error;
use review_engine::os;
use review_engine::process::runtime::{self, Interruption};

use self::cases::Case;
use self::history::{CandidateFinder, Confirmer, HistoryMiner};
use self::reviewer::{Reviewer, configure_agents};
use self::trial::{Trial, TrialOutcome};
use self::usage_meter::{Pause, UsageMeter};
use super::context::Context;
use super::options::Requirements;
use super::project::{self, TrustedProject};
use crate::app::context::CommandOutcome;
use crate::report::calibration::{CalibrationReport, CaseSummary, ReviewerResults};
use crate::report::terminal::{DIM, PLAIN, TerminalBuffer, WARNING};

pub struct CalibrationOptions {
    pub reviewers: Vec<String>,
    pub effort: Option<Effort>,
    /// The directories that contain additional cases.
    pub case_directories: Vec<PathBuf>,
    pub no_built_in: bool,
    /// The number of cases to build from the repository's history, instead of the built-in ones.
    pub history_case_count: Option<NonZero<usize>>,
    /// The agent that confirms those cases; the first reviewer if `None`.
    pub confirmer: Option<String>,
    /// The names of the cases to use; all if empty.
    pub case_names: Vec<String>,
    pub repeats: NonZero<usize>,
    pub limits: LimitSettings,
}

impl CalibrationOptions {
    pub fn run_calibration(self, context: &Context) -> Result<CommandOutcome> {
        runtime::block_on(self.score_reviewers(context)).or_else(|error| {
            let line = format!("{}; rerun the command to resume", error.downcast::<Pause>()?);
            context.console.show_progress(
                TerminalBuffer::default().span(WARNING, "PAUSED  ").line(PLAIN, line),
            );
            Ok(CommandOutcome::State(State::Paused))
        })
    }

    async fn score_reviewers(&self, context: &Context) -> Result<CommandOutcome> {
        let repo =
            self.history_case_count.map(|_| project::open_repository(context)).transpose()?;
        let mut cases: Vec<Case<'_>> = self.load_case_files(context)?;
        let project = TrustedProject::open(context)?;
        let overrides = Settings {
            limits: self.limits,
            effort: self.effort,
            ..Requirements { reviewers: self.reviewers.clone(), ..Requirements::default() }
                .to_settings()
        };
        let settings = overrides.merge(project.settings);
        let limits = settings.resolve_limits()?;
        let generated_globs = &settings.generated.clone().unwrap_or_default();
        let (reviewers, confirmer) =
            configure_agents(settings, self.confirmer.as_deref(), &project.root)?;
        let usage_meter = UsageMeter::new(limits);

        if let Some((repo, case_count)) = repo.as_ref().zip(self.history_case_count) {
            let miner = HistoryMiner {
                finder: CandidateFinder { repo, generated_globs },
                confirmer: Confirmer {
                    reviewer: confirmer.as_ref().unwrap_or(&reviewers[0]),
                    is_explicit: confirmer.is_some(),
                    usage_meter: &usage_meter,
                },
                console: &*context.console,
                job_count: limits.jobs,
            };
            os::disable_process_inspection();
            let mining = miner.mine_cases(case_count.get());
            match runtime::run_interruptible(usage_meter.get_deadline(), mining).await {
                Ok(history_cases) => cases.extend(history_cases?),
                Err(Interruption::Signal(number)) => return Ok(CommandOutcome::Signal(number)),
                Err(Interruption::Deadline) => {
                    return Err(Pause::from(Limit::Time(limits.time)).into());
                }
            }
        }
        let cases = self.select_cases(cases)?;

        let trials = iproduct!(&reviewers, &cases, 0..self.repeats.get())
            .flat_map(|(reviewer, case, repeat_index)| {
                let create_trial =
                    move |variant| Trial { case, variant, reviewer, generated_globs, repeat_index };
                case.variants.iter().map(create_trial)
            })
            .collect_vec();
        let mut ledgers: Vec<_> = trials.iter().map(Trial::load_answered_ledger).try_collect()?;
        if let Some(signal) =
            run_pending_trials(context, &trials, &mut ledgers, &usage_meter, limits.jobs).await?
        {
            return Ok(CommandOutcome::Signal(signal));
        }
        let report =
            self.build_report(&reviewers, &cases, trials.iter().zip(ledgers.iter().flatten()));
        context.console.show_result(&report.render_text(), &report.to_json());
        Ok(CommandOutcome::Done)
    }

    fn load_case_files(&self, context: &Context) -> Result<Vec<Case<'static>>> {
        let custom_cases = self.case_directories.iter().map(|directory| {
            case_file::load_cases_from_directory(&context.working_directory.join(directory))
        });
        (!self.no_built_in && self.history_case_count.is_none())
            .then(case_file::load_built_in_cases)
            .into_iter()
            .chain(custom_cases)
            .flatten_ok()
            .try_collect()
    }

    fn select_cases<'repo>(&self, mut cases: Vec<Case<'repo>>) -> Result<Vec<Case<'repo>>> {
        let names = cases.iter().map(|case| case.name.clone()).collect_vec();
        if let Some(unknown) = self.case_names.iter().find(|name| !names.contains(name)) {
            return Err(usage_error(
                format!("there is no case `{unknown}`"),
                format!("Choose from {}", names.join(", ")),
            ));
        }
        cases.retain(|case| self.case_names.is_empty() || self.case_names.contains(&case.name));
        if cases.is_empty() {
            Err(usage_error("there are no cases", "Add a .toml case file to a `--cases` directory"))
        } else {
            Ok(cases)
        }
    }

    /// `answered_trials` are ordered by reviewer, then by case.
    fn build_report<'a>(
        &self,
        reviewers: &'a [Reviewer],
        cases: &'a [Case<'a>],
        mut answered_trials: impl Iterator<Item = (&'a Trial<'a>, &'a Ledger)>,
    ) -> CalibrationReport<'a> {
        let mut score_case = |case: &Case<'_>| {
            let trials = answered_trials.by_ref().take(self.repeats.get() * case.variants.len());
            trials
                .map(|(trial, ledger)| {
                    (
                        TrialScore::from_ledger(ledger, &trial.variant.defects),
                        trial.get_ledger_path(),
                    )
                })
                .unzip()
        };
        let results = reviewers.iter().map(|reviewer| {
            let (trial_scores, ledger_paths) = cases.iter().map(&mut score_case).unzip();
            ReviewerResults::new(reviewer.get_name(), trial_scores, ledger_paths)
        });
        let summaries =
            cases.iter().map(|case| CaseSummary { name: &case.name, bug: case.bug.as_ref() });
        CalibrationReport {
            cases: summaries.collect(),
            repeats: self.repeats.get(),
            reviewers: results.collect(),
        }
    }
}

/// Runs the trials that have no ledger yet. Returns the signal that interrupted them, if any.
async fn run_pending_trials(
    context: &Context,
    trials: &[Trial<'_>],
    ledgers: &mut [Option<Ledger>],
    usage_meter: &UsageMeter,
    job_count: usize,
) -> Result<Option<u8>> {
    let show_line =
        |style, line| context.console.show_progress(TerminalBuffer::default().line(style, line));
    let pending = trials.iter().zip(ledgers).filter(|(_, ledger)| ledger.is_none()).collect_vec();
    show_line(
        PLAIN,
        format!("{} to do, of {}", text::format_count(pending.len(), "review"), trials.len()),
    );
    let run_trial = async |trial: &Trial<'_>, slot: &mut Option<Ledger>| {
        usage_meter.start_call()?;
        let ledger = match trial.run().await? {
            TrialOutcome::Answered(ledger) => ledger,
            TrialOutcome::Interrupted(signal) => return Ok(Some(signal)),
        };
        usage_meter
            .finish_call(limits::list_current_run_calls(&ledger).iter().map(|call| call.usage));
        show_line(DIM, format!("{} reviewed {}", trial.reviewer.get_name(), trial.case.name));
        *slot = Some(*ledger);
        anyhow::Ok(None)
    };
    // After a stop, running calls are allowed to finish, so that none is paid for twice.
    let is_stopped = Cell::new(false);
    let stops: Vec<_> = stream::iter(pending)
        .map(async |(trial, slot)| {
            if is_stopped.get() {
                return None;
            }
            run_trial(trial, slot).await.transpose().inspect(|_| is_stopped.set(true))
        })
        .buffer_unordered(job_count)
        .collect()
        .await;
    stops.into_iter().flatten().next().transpose()
}
