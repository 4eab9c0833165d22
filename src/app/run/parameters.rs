//! Derives a run's parameters and config from its flags and settings.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use ledger_schema::{FindingId, Ledger, Model, Origin, ReviewParameters, Status};
use review_core::text;
use review_engine::agent::selection::AgentSet;
use review_engine::config::{BranchConfig, FILE_NAME, Settings};
use review_engine::error::usage_error;
use review_engine::git::Repo;
use review_engine::secrets;
use review_engine::subject::content::Document;
use review_engine::subject::project_rules;
use review_engine::subject::snapshot::AuthorSnapshot;
use review_engine::workspace::edits;

use crate::app::caller::Caller;
use crate::app::context::Context;
use crate::app::options::Requirements;
use crate::app::{ledgers, spec_document};
use crate::report::summary::format_path;

/// The goal, spec and floor persist across runs, so omitting a flag does not drop its value.
/// So do the checks of a build that has not passed yet, and the files that they depend on.
pub fn build_parameters(
    requirements: &Requirements,
    settings: &Settings,
    agents: &AgentSet,
    spec: Option<&Document>,
    is_spec: bool,
    previous_ledger: Option<&Ledger>,
) -> Result<ReviewParameters> {
    let unfinished_build = previous_ledger.filter(|ledger| {
        ledger.build.as_ref().is_some_and(|build| !build.is_pulled) && ledger.verdicts.is_empty()
    });
    let inherited_parameters = unfinished_build
        .map(|ledger| &ledger.parameters)
        .filter(|_| requirements.checks.is_empty());
    let has_failing_check = previous_ledger
        .iter()
        .flat_map(|ledger| ledger.unsettled())
        .any(|finding| finding.check.is_some());
    let previous_parameters = previous_ledger.map(|ledger| &ledger.parameters);
    let [mut checks, final_checks] = settings.list_checks(is_spec)?;
    checks.extend(inherited_parameters.iter().flat_map(|parameters| parameters.checks.clone()));

    // A failing check keeps running after it is removed from the settings.
    let has_checks = has_failing_check || !checks.is_empty() || !final_checks.is_empty();
    Ok(ReviewParameters {
        sandbox: has_checks.then(|| settings.sandbox.to_record()).transpose()?,
        goal: requirements.goal.clone().or_else(|| previous_parameters?.goal.clone()),
        scope: requirements.build_scope(settings, is_spec),
        spec: spec.map(spec_document::build_reference),
        floor: requirements
            .floor
            .or(previous_parameters.map(|parameters| parameters.floor))
            .unwrap_or(settings.get_default_floor(is_spec)),
        implementer: agents.implementer.clone(),
        reviewers: agents.reviewers.clone(),
        extra_samples: settings.samples.map_or(0, |samples| samples.get() - 1),
        certifier: agents.certifier.clone(),
        fallback: agents.fallback.clone(),
        visuals: settings.list_visual_checks(is_spec),
        is_build: false,
        authors: Vec::new(),
        replacements: Vec::new(),
        same_model: false,
        // A fix must not rewrite its own reviewer.
        protected: settings
            .protected
            .iter()
            .flatten()
            .cloned()
            .chain(agents.list_scripts().map(|script| globset::escape(script)))
            .chain(inherited_parameters.iter().flat_map(|parameters| parameters.protected.clone()))
            .unique()
            .collect(),
        setup: settings.setup.as_deref().map(secrets::redact),
        checks: checks.into_iter().unique().collect(),
        final_checks,
    })
}

/// The models that wrote the subject: `named_authors`, those in `previous_ledger`, and those in
/// the commits' trailers. Only a human's `named_authors` replace those in `previous_ledger`.
pub fn collect_authors(
    caller: Caller,
    repo: &Repo,
    snapshot: &AuthorSnapshot,
    named_authors: &[Model],
    previous_ledger: Option<&Ledger>,
) -> Result<Vec<Model>> {
    let is_own_fix = |commit: &_| {
        let mut revisions = previous_ledger.iter().flat_map(|ledger| &ledger.revisions);
        revisions.any(|revision| {
            revision.commit == *commit && matches!(revision.origin, Origin::Fix | Origin::Build)
        })
    };
    let range = snapshot.merge_base.as_ref().zip(snapshot.head.as_ref());
    let trailers = range
        .map(|(from, to)| repo.list_trailers(from, to, |commit| !is_own_fix(commit)))
        .transpose()?;
    let trailer_authors = trailers
        .iter()
        .flatten()
        .filter_map(|(key, value)| review_core::verdict::authors::parse_trailer_model(key, value));
    let keeps_previous = named_authors.is_empty() || caller != Caller::Human;
    let previous_authors = previous_ledger
        .filter(|_| keeps_previous)
        .into_iter()
        .flat_map(|ledger| &ledger.parameters.authors);
    Ok(previous_authors.chain(named_authors).cloned().chain(trailer_authors).unique().collect())
}

/// Requires that each finding of `--only` exists. Returns a note on each that needs no fix.
pub fn check_selected_findings(ledger: &Ledger, only: &[FindingId]) -> Result<Vec<String>> {
    let describe_unfixable = |&id| {
        let status = ledgers::require_finding(ledger, id)?.status;
        let is_fixable = status.is_unsettled() && status != Status::Escalated;
        Ok((!is_fixable).then(|| format!("{id} is {status}, so the implementer does not get it")))
    };
    only.iter().map(describe_unfixable).flatten_ok().collect()
}

/// The files to copy for the checks, if there are any checks. A missing file is an error.
pub fn list_files_to_copy(
    root: &Path,
    settings: &Settings,
    parameters: &ReviewParameters,
) -> Result<Vec<String>> {
    let files = settings
        .copy
        .clone()
        .filter(|_| parameters.all_checks().next().is_some())
        .unwrap_or_default();
    for file in &files {
        if edits::normalize_relative_path(file).is_err() || !root.join(file).is_file() {
            return Err(usage_error(
                format!("`copy` names {file}, which is not a file in the project"),
                "Create the file, or remove it from `copy`",
            ));
        }
    }
    Ok(files)
}

pub fn require_accepted_config(
    context: &Context,
    root: &Path,
    branch_config: BranchConfig,
) -> Result<()> {
    if branch_config != BranchConfig::AbsentFromBase {
        return Ok(());
    }
    Err(usage_error(
        format!(
            "{FILE_NAME} is on this branch and not on its base, and a branch cannot choose its own reviewer"
        ),
        format!(
            "Read the file, then accept it with `{} --config {}`",
            context.invocation.command_line,
            text::shell_quote(&format_path(&root.join(FILE_NAME)))
        ),
    ))
}

/// A branch must not choose its own reviewer, so a branch that edits an agent's script is refused.
pub fn require_unchanged_scripts<'a>(
    context: &Context,
    scripts: impl IntoIterator<Item = &'a String>,
    changed_paths: &[String],
) -> Result<()> {
    match scripts
        .into_iter()
        .find(|script| context.config_path.is_none() && changed_paths.contains(script))
    {
        None => Ok(()),
        Some(script) => Err(usage_error(
            format!("the change edits {script}, which would run as one of its own agents"),
            format!("Read the script, then accept it with `--config {FILE_NAME}`"),
        )),
    }
}

/// A note on the settings and rules that the branch changed, and that the run ignores.
pub fn describe_ignored_changes(
    branch_config: BranchConfig,
    changed_paths: &[String],
) -> Option<String> {
    let config_file = (branch_config == BranchConfig::DiffersFromBase).then_some(FILE_NAME);
    let rules =
        changed_paths.iter().map(String::as_str).filter(|path| project_rules::is_rules_file(path));
    let ignored_files: Vec<_> = config_file.into_iter().chain(rules).collect();
    let names = (!ignored_files.is_empty()).then(|| text::format_short_list(&ignored_files))?;
    Some(format!("This branch differs from its base in {names}; the base's version is used"))
}
