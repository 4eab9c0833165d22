//! Builds a change from a spec, and then converges it.

use std::num::NonZero;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{Build, Ledger, Metric};
use review_core::convergence::build;
use review_core::{text, verdict};
use review_engine::agent::script_references;
use review_engine::error::usage_error;
use review_engine::subject::RepoContext;
use review_engine::subject::resolve::ResolvedSubject;
use review_engine::{config, secrets};

use super::context::Context;
use super::options::{RunOptions, SubjectSelector};
use super::run::Run;
use super::run::prepare::RunMode;
use super::status::LedgerStatus;
use super::{ledgers, spec_document};
use crate::app::context::CommandOutcome;

pub struct BuildOptions {
    pub implementer: Option<String>,
    /// Whether the build is split into steps first.
    pub plan: bool,
    pub step_checks: Vec<String>,
    pub metric: Option<Metric>,
}

/// Builds the spec that `options` names as its subject.
pub fn build_spec(
    context: &Context,
    mut options: RunOptions,
    build: &BuildOptions,
) -> Result<CommandOutcome> {
    let subject = std::mem::take(&mut options.subject);
    let [spec_file] = &subject.files[..] else {
        return Err(usage_error("a build requires exactly one spec", "Name one file"));
    };
    options.requirements.spec = Some(spec_file.clone());
    let repo_context = RepoContext::for_review(&context.working_directory, &[])?;
    let spec = spec_document::load_spec(context, &repo_context, &options.requirements, None)?
        .as_ref()
        .map(spec_document::build_reference);
    // A spec that changed after its build passed starts a new build.
    let should_resume = |ledger: &Ledger| {
        let specs = ledger.parameters.spec.as_ref().zip(spec.as_ref());
        ledger.build.as_ref().is_some_and(|build| !build.is_pulled)
            && specs.is_some_and(|(recorded, current)| {
                recorded == current
                    || (recorded.path == current.path
                        && verdict::find_current_pass(ledger).is_none())
            })
    };
    let (store, resolved) = ResolvedSubject::open_for_build(
        &repo_context.repo,
        context.ledger_path.as_deref(),
        should_resume,
    )?;
    let mode = RunMode::Fix { implementer: build.implementer.clone(), step: false };
    let mut prepared = options.prepare_run(context, &repo_context, &store, resolved, &mode)?;
    if prepared.ledger.build.is_none() && !has_live_pass(context, &subject) {
        prepared.notes.push(format!(
            "The spec has no live pass; run `review converge {}` to review it",
            spec_file.display()
        ));
    }
    build.declare_build(repo_context.repo.root(), &mut prepared.ledger)?;
    prepared.config.worker_count = options.limits.jobs.map_or(1, NonZero::get);
    prepared
        .config
        .unredacted_commands
        .extend(build.metric.as_ref().map(|metric| metric.command.clone()));
    Run { options: &options, mode: &mode, repo_context, store, prepared }.run_to_completion(context)
}

impl BuildOptions {
    fn declare_build(&self, root: &Path, ledger: &mut Ledger) -> Result<()> {
        let parameters = &mut ledger.parameters;
        if parameters.all_checks().next().is_none() {
            return Err(usage_error(
                "a build requires a check, because only a check can show that the build is complete",
                "Pass `--check COMMAND`, or set `checks` in review.toml",
            ));
        }
        parameters.is_build = true;
        // The implementer must not change the files that evaluate its build.
        let scripts = parameters
            .all_checks()
            .chain(&self.step_checks)
            .chain(self.metric.iter().map(|metric| &metric.command))
            .flat_map(|command| script_references::find_invoked_files(command, root));
        let script_paths =
            scripts.filter_map(|script| script.strip_prefix(root).ok().map(text::to_slash_path));
        let protected_globs = script_paths
            .chain(parameters.spec.iter().map(|spec| spec.path.clone()))
            .chain([config::FILE_NAME.into()])
            .map(|path| globset::escape(&path))
            .collect_vec();
        parameters.protected =
            parameters.protected.drain(..).chain(protected_globs).unique().collect();

        let metric = self
            .metric
            .clone()
            .map(|metric| Metric { command: secrets::redact(&metric.command), ..metric });
        let requested = Build {
            metric,
            planned: self.plan,
            step_checks: self.step_checks.clone(),
            ..Build::default()
        };
        if build::declare_build(ledger, requested) {
            return Ok(());
        }
        Err(usage_error(
            "this build started with a different `--plan` or `--metric`",
            "Omit those flags to resume the build, or start a new branch",
        ))
    }
}

fn has_live_pass(context: &Context, subject: &SubjectSelector) -> bool {
    let status = ledgers::find_ledger(context, subject).ok().flatten().and_then(
        |(repo_context, ledger_file)| {
            LedgerStatus::from_ledger_file(context, repo_context, ledger_file).ok()
        },
    );
    status.is_some_and(|status| status.view().status.live_pass().is_some())
}
