//! Groups of arguments that several commands share.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use ledger_schema::{Effort, Model, Severity, UntrustedText};
use review::app::context::Context;
use review::app::evaluation::StatusRequest;
use review::app::options::{BudgetOptions, Requirements, RunOptions, SubjectSelector};
use review::app::pull_request::ForgeOptions;
use review::app::signing::{SignerOptions, SigningOptions};
use review::app::status::LedgerStatus;
use review::forge::endpoint::ForgeKind;
use review_engine::config::LimitSettings;
use review_engine::git::remote;
use review_engine::secrets;

/// Selects the subject, and therefore the ledger.
#[derive(Args, Clone, Default)]
pub struct SubjectArgs {
    /// The spec's files; without any, the current branch's change
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The change in this patch file, or on stdin with `-`; its fixes stay on a separate branch
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    pub patch: Option<PathBuf>,
}

/// The requirements that a pass must satisfy.
#[derive(Args, Clone, Default)]
pub struct RequirementArgs {
    /// The ref that a change is compared with [default: the last run's, the configured, the tracked or the default branch; HEAD for a patch]
    #[arg(long, value_name = "REF", conflicts_with = "files")]
    pub base: Option<String>,
    /// Cover only the changed files that match this glob; repeatable
    #[arg(long = "path", value_name = "GLOB", conflicts_with = "files", value_parser = parse_glob)]
    pub paths: Vec<String>,
    /// What the subject is meant to achieve; saved for later runs
    #[arg(long, value_name = "TEXT", value_parser = parse_text)]
    pub goal: Option<UntrustedText>,
    /// A document that the subject is meant to satisfy; saved for later runs
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// The lowest severity that blocks [default: minor for a spec, major for a change]
    #[arg(long, value_name = "SEVERITY", ignore_case = true, value_parser = build_severity_parser())]
    pub floor: Option<Severity>,
    /// A command that must succeed; repeatable
    #[arg(long = "check", value_name = "COMMAND")]
    pub checks: Vec<String>,
    /// A reviewer, as AGENT[:MODEL][+LENS]; repeat for a panel
    #[arg(long = "reviewer", value_name = "AGENT")]
    pub reviewers: Vec<String>,
    /// The agent that gives the final, fresh review [default: the first reviewer]
    #[arg(long, value_name = "AGENT")]
    pub certifier: Option<String>,
    /// The reasoning effort of every agent [default: high for reviewers and the certifier]
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = build_effort_parser())]
    pub effort: Option<Effort>,
}

/// The flags of `verify` that also apply to commands that display a ledger.
#[derive(Args, Clone, Default)]
pub struct ViewArgs {
    /// Evaluate this commit, ignoring HEAD and the working tree
    #[arg(long, value_name = "SHA")]
    at: Option<String>,
    /// The base that a pass must be against [default: as for a run]
    #[arg(long, value_name = "REF", conflicts_with = "files")]
    base: Option<String>,
    /// The highest floor that a pass may have [default: minor for a spec, major for a change]
    #[arg(long, value_name = "SEVERITY", ignore_case = true, value_parser = build_severity_parser())]
    floor: Option<Severity>,
}

impl ViewArgs {
    /// Finds the ledger of `subject`, or of the commit of `--at`, and evaluates it.
    pub fn find_status(
        &self,
        context: &Context,
        subject: &SubjectSelector,
    ) -> Result<Option<LedgerStatus>> {
        LedgerStatus::find(context, subject, self.at.as_deref(), self.to_request())
    }
    pub fn to_request(&self) -> StatusRequest {
        let flags =
            Requirements { base: self.base.clone(), floor: self.floor, ..Requirements::default() };
        StatusRequest { requirements: flags, ..StatusRequest::default() }
    }
}

/// The options for one run of the loop.
#[derive(Args, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct RunArgs {
    /// Print the configuration and a cost estimate, and call no model
    #[arg(long)]
    dry_run: bool,
    /// Write the findings to this file, as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Write the findings to this file, as a Code Quality report
    #[arg(long, value_name = "FILE")]
    code_quality: Option<PathBuf>,
    #[command(flatten)]
    pub subject: SubjectArgs,
    #[command(flatten)]
    pub requirements: RequirementArgs,
    /// Have each reviewer read the subject this many times in the first round
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    pub samples: Option<NonZero<usize>>,
    /// Run this command when the loop ends, with the result as JSON on stdin
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,
    /// The agent that replaces an unavailable one
    #[arg(long, value_name = "AGENT")]
    pub fallback: Option<String>,
    /// Include every uncommitted edit and new file in the change
    #[arg(long, conflicts_with_all = ["files", "patch"])]
    pub uncommitted: bool,
    /// Include the staged edits in the change, and ignore the unstaged ones
    #[arg(long, conflicts_with_all = ["files", "patch", "uncommitted"])]
    pub staged: bool,
    #[command(flatten)]
    pub budget: BudgetArgs,
    /// Send these files to models even if they contain a key or token; repeatable
    #[arg(long = "allow-secret", value_name = "GLOB")]
    pub allow_secrets: Vec<String>,
    /// Leave the commits on the branch review/<name>, and your branch unchanged
    #[arg(long)]
    pub no_deliver: bool,
    /// Discard the undelivered fixes on review/<name>; a ref keeps them
    #[arg(long)]
    pub discard: bool,
    /// Resume after the loop has stopped, and rerun failed checks
    #[arg(long = "continue")]
    pub should_continue: bool,
    /// Wait for a subscription's usage limit to reset, instead of pausing
    #[arg(long)]
    pub wait: bool,
    /// A model that wrote the subject, as VENDOR/MODEL [default: those in its commits' trailers]
    #[arg(long = "author-model", value_name = "MODEL", value_parser = parse_model)]
    pub authors: Vec<Model>,
    #[command(flatten)]
    pub signing: SigningArgs,
    #[command(flatten)]
    pub signers: SignerArgs,
    /// Let a model review its own fixes; the verdict records it
    #[arg(long)]
    pub same_model: bool,
    #[command(flatten)]
    pub limits: LimitArgs,
}

/// Which files the fixes may touch.
#[derive(Args, Clone, Default)]
pub struct BudgetArgs {
    /// Let fixes touch these files, instead of the default scope; repeatable
    #[arg(long, value_name = "GLOB")]
    pub allow: Vec<String>,
    /// The maximum number of distinct files that all fixes together may touch
    #[arg(long, value_name = "N")]
    pub max_files: Option<usize>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Limits for this run")]
pub struct LimitArgs {
    /// Pause after this long [default: 2h]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_time: Option<Duration>,
    /// Pause after this many US dollars of metered calls [default: 25]
    #[arg(long, value_name = "USD")]
    max_cost: Option<f64>,
    /// Pause after this many model calls [default: 100]
    #[arg(long, value_name = "N")]
    max_calls: Option<usize>,
    /// Pause after this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Pause after this many rounds
    #[arg(long, value_name = "N")]
    max_rounds: Option<usize>,
    /// Run at most this many calls in parallel [default: 8]
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    jobs: Option<NonZero<usize>>,
}

impl LimitArgs {
    pub fn to_settings(&self) -> LimitSettings {
        let Self { max_time, max_cost, max_calls, max_tokens, max_rounds, jobs } = *self;
        LimitSettings { max_time, max_cost, max_calls, max_tokens, max_rounds, jobs, idle: None }
    }
}

/// Parses user-supplied `text` for a ledger: rejects blank text and redacts secrets.
pub fn parse_text(text: &str) -> Result<UntrustedText, &'static str> {
    if text.trim().is_empty() {
        Err("the text must not be empty")
    } else {
        Ok(secrets::redact(text).into())
    }
}

fn parse_glob(glob: &str) -> Result<String, globset::Error> {
    let glob = if glob == "." { "**" } else { glob }.to_owned();
    review_core::ledger::budget::compile_globs(std::slice::from_ref(&glob)).map(|_| glob)
}

fn parse_model(name: &str) -> Result<Model, &'static str> {
    Some(Model::new(name))
        .filter(|model| !model.vendor().is_empty() && !model.name().is_empty())
        .ok_or("expected VENDOR/MODEL, as in openai/gpt-6.2-sol")
}

pub(super) fn parse_positive_count(text: &str) -> Result<NonZero<usize>, &'static str> {
    text.parse().map_err(|_| "N must be an integer of at least 1")
}

pub(super) fn build_effort_parser() -> impl TypedValueParser<Value = Effort> {
    PossibleValuesParser::new(["low", "medium", "high", "xhigh", "max"])
        .try_map(|name| name.parse::<Effort>())
}

fn build_severity_parser() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(["blocker", "major", "minor", "nit"])
        .try_map(|name| name.parse::<Severity>())
}

#[derive(Args, Clone, Default)]
pub struct SigningArgs {
    /// Sign with this SSH key [default: the key in `REVIEW_SIGNING_KEY`, or git's user.signingKey]
    #[arg(long, value_name = "KEY")]
    #[expect(clippy::option_option, reason = "clap's form for a flag whose value is optional")]
    sign: Option<Option<PathBuf>>,
}

#[derive(Args, Clone, Default)]
pub struct SignerArgs {
    /// Trust only signatures by the keys in this file [default: `signers` in review.toml]
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
}

/// Selects the forge and the remote.
#[derive(Args, Clone)]
pub struct ForgeArgs {
    /// The kind of a self-hosted forge
    #[arg(long = "forge", value_name = "KIND", ignore_case = true)]
    pub kind: Option<ForgeChoice>,
    /// The remote that has the pull request
    #[arg(long, value_name = "NAME", default_value = remote::DEFAULT_NAME)]
    pub remote: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ForgeChoice {
    Github,
    Gitlab,
}

impl From<ForgeChoice> for ForgeKind {
    fn from(choice: ForgeChoice) -> Self {
        match choice {
            ForgeChoice::Github => Self::Github,
            ForgeChoice::Gitlab => Self::Gitlab,
        }
    }
}

impl From<ForgeArgs> for ForgeOptions {
    fn from(ForgeArgs { kind, remote }: ForgeArgs) -> Self {
        Self { forge_kind: kind.map(Into::into), remote, publish: false, advisory: false }
    }
}

impl From<SubjectArgs> for SubjectSelector {
    fn from(SubjectArgs { files, patch }: SubjectArgs) -> Self {
        Self { files, patch }
    }
}

impl From<RequirementArgs> for Requirements {
    fn from(args: RequirementArgs) -> Self {
        let RequirementArgs {
            base,
            paths,
            goal,
            spec,
            floor,
            checks,
            reviewers,
            certifier,
            effort,
        } = args;
        Self { base, paths, goal, spec, floor, checks, reviewers, certifier, effort }
    }
}

impl From<BudgetArgs> for BudgetOptions {
    fn from(BudgetArgs { allow, max_files }: BudgetArgs) -> Self {
        Self { allow, max_files }
    }
}

impl From<SigningArgs> for SigningOptions {
    fn from(SigningArgs { sign }: SigningArgs) -> Self {
        Self { is_enabled: sign.is_some(), key_file: sign.flatten() }
    }
}

impl From<SignerArgs> for SignerOptions {
    fn from(SignerArgs { signers }: SignerArgs) -> Self {
        Self { signers_file: signers }
    }
}

impl From<RunArgs> for RunOptions {
    fn from(args: RunArgs) -> Self {
        Self {
            subject: args.subject.into(),
            requirements: args.requirements.into(),
            is_audit: false,
            samples: args.samples,
            notify: args.notify,
            fallback: args.fallback,
            uncommitted: args.uncommitted,
            staged: args.staged,
            budget: args.budget.into(),
            allow_secrets: args.allow_secrets,
            no_deliver: args.no_deliver,
            discard: args.discard,
            should_continue: args.should_continue,
            wait: args.wait,
            only: Vec::new(),
            authors: args.authors,
            signing: args.signing.into(),
            signers: args.signers.into(),
            same_model: args.same_model,
            limits: args.limits.to_settings(),
            dry_run: args.dry_run,
            sarif: args.sarif,
            code_quality: args.code_quality,
        }
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// Run as if started in this directory
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// Use this file instead of the project's review.toml
    #[arg(long, value_name = "PATH", global = true)]
    pub config: Option<PathBuf>,
    /// Use this ledger instead of the subject's default ledger
    #[arg(long, value_name = "PATH", global = true)]
    pub ledger: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// Parses `text` as a timestamp, a date, or a duration before now.
pub fn parse_start_time(text: &str) -> Result<Timestamp, String> {
    let parse_duration_ago =
        || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let parse_date = || format!("{text}T00:00:00Z").parse().ok();
    (text.parse().ok().or_else(parse_date).or_else(parse_duration_ago)).ok_or_else(|| {
        "expected a duration such as `7d` or `12h`, or a date such as 2026-03-01".into()
    })
}
