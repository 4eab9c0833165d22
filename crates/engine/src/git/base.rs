//! Selects the base that a change is compared with, and the branch that its settings come from.
//!
//! The two differ for a stack: its base is another unmerged branch, which is as untrusted as the
//! change itself.

use anyhow::Result;
use itertools::{Itertools, chain};
use ledger_schema::{CommitId, Ledger, Subject};
use strum::Display;

use super::default_branch::parse_branch_name;
use super::{Repo, ResolvedRef};
use crate::error::usage_error;

/// The conventional names of long-lived branches, besides `release/*` and `release-*`.
const INTEGRATION_BRANCHES: [&str; 7] =
    ["develop", "development", "devel", "dev", "next", "staging", "stable"];

/// A selected base.
#[derive(Clone, Debug)]
pub struct Base {
    pub reference: ResolvedRef,
    pub reason: BaseReason,
    /// The long-lived branch that supplies the change's settings.
    pub trusted: ResolvedRef,
    /// The base's trusted copy, if the base is long-lived.
    pub long_lived: Option<ResolvedRef>,
}

/// Why a base was selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum BaseReason {
    #[strum(serialize = "as requested")]
    Requested,
    #[strum(serialize = "because the requested local branch is behind it")]
    RequestedIsStale,
    #[strum(serialize = "as in the last run")]
    Recorded,
    #[strum(serialize = "from `base` in review.toml")]
    Configured,
    #[strum(serialize = "which this branch tracks")]
    Tracked,
    #[strum(serialize = "the default branch")]
    Default,
    #[strum(serialize = "where the build started")]
    BuildStart,
}

/// The inputs from which the base of `commit` is selected.
#[derive(Clone, Copy)]
pub struct BaseRequest<'a> {
    pub commit: &'a CommitId,
    /// The value of `--base`.
    pub requested: Option<&'a str>,
    /// The value of `base` in the trusted settings.
    pub configured: Option<&'a str>,
    pub ledger: Option<&'a Ledger>,
    /// Whether the change also has uncommitted edits, so that a base may contain `commit`.
    pub includes_edits: bool,
}

impl Base {
    /// Whether `commit` is in the history of a trusted branch, so that it needs no pass.
    pub fn is_integrated(&self, repo: &Repo, commit: &CommitId) -> bool {
        chain([&self.trusted], &self.long_lived)
            .any(|branch| repo.has_ancestor(&branch.commit, commit))
            || (repo.list_trusted_default_branches().iter())
                .any(|default| repo.has_ancestor(&default.commit, commit))
    }
}

/// Selects the requested base, or else the first of: the ledger's, the configured, the tracked and
/// the default branch.
pub fn select_base(repo: &Repo, request: BaseRequest<'_>) -> Result<Base> {
    let selector = BaseSelection::new(repo, request)?;
    let (reference, reason) = match request.requested {
        Some(name) => selector.resolve_requested(name)?,
        None => selector.infer_base().ok_or_else(no_default_branch_error)?,
    };
    let reference = pin_current_branch(repo, reference);
    let long_lived = selector.find_long_lived_branch(&reference);
    let trusted = selector.find_trusted_branch(&reference, long_lived.as_ref());
    Ok(Base { reference, reason, trusted, long_lived })
}

pub fn no_default_branch_error() -> anyhow::Error {
    usage_error("cannot determine the default branch", "Name the base, as in `--base develop`")
}

/// Resolves the value `name` of `--base` exactly as it is given.
pub fn resolve_base(repo: &Repo, name: &str) -> Result<ResolvedRef> {
    repo.resolve_revision(name).map(|base| pin_current_branch(repo, base)).ok_or_else(|| {
        usage_error(
            format!("the base `{name}` is not a branch or commit in this repository"),
            "Check the name's spelling, or run `git fetch`",
        )
    })
}

/// Whether `ref_name` is a branch. A commit or a tag is the base of one run only.
pub fn is_branch(ref_name: &str) -> bool {
    parse_branch_name(ref_name).is_some()
}

/// The full ref name of the branch that `ledger` was last based on.
pub fn find_recorded_branch(ledger: &Ledger) -> Option<&str> {
    ledger.subject.base().filter(|name| is_branch(name)).or(ledger.previous_base.as_deref())
}

struct BaseSelection<'a> {
    repo: &'a Repo,
    request: BaseRequest<'a>,
    /// The branch that is checked out, if it is at `request.commit`.
    branch: Option<String>,
    trusted_defaults: Vec<ResolvedRef>,
    configured: Option<ResolvedRef>,
}

impl<'a> BaseSelection<'a> {
    fn new(repo: &'a Repo, request: BaseRequest<'a>) -> Result<Self> {
        let resolve_configured = |name: &str| {
            let exact = || repo.resolve_revision(name).filter(|base| is_branch(&base.name));
            find_trusted_copy(repo, name).or_else(exact).ok_or_else(|| {
                usage_error(
                    format!("`base` in review.toml is `{name}`, which is not a branch here"),
                    "Run `git fetch`, correct the setting, or pass `--base`",
                )
            })
        };
        let configured = match request.configured.map(resolve_configured).transpose() {
            Err(_) if request.requested.is_some() => None,
            result => result?,
        };
        let is_at_commit =
            |branch: &String| repo.find_branch_tip(branch).as_ref() == Some(request.commit);
        Ok(Self {
            repo,
            request,
            branch: repo.current_branch().filter(is_at_commit),
            trusted_defaults: repo.list_trusted_default_branches(),
            configured,
        })
    }

    fn resolve_requested(&self, name: &str) -> Result<(ResolvedRef, BaseReason)> {
        let requested = resolve_base(self.repo, name)?;
        let upstream = self.repo.find_remote_upstream(&requested).filter(|upstream| {
            get_branch_name(upstream) == get_branch_name(&requested)
                && !self.contains_commit(upstream)
                && is_nearer(self.repo, upstream, &requested, self.request.commit)
        });
        Ok(upstream.map_or((requested, BaseReason::Requested), |upstream| {
            (upstream, BaseReason::RequestedIsStale)
        }))
    }

    fn infer_base(&self) -> Option<(ResolvedRef, BaseReason)> {
        let mut candidates = [
            (self.find_recorded(), BaseReason::Recorded),
            (self.configured.clone(), BaseReason::Configured),
            (self.find_tracked(), BaseReason::Tracked),
        ];
        if self.has_inherited_ledger() {
            candidates.rotate_left(1);
        }
        let selected = (candidates.into_iter())
            .find_map(|(candidate, reason)| Some((self.refresh_candidate(candidate?)?, reason)))
            .or_else(|| Some((self.find_nearest_default()?, BaseReason::Default)));
        // On the default branch itself, only the last run's commit leaves anything to review.
        let recorded_commit = (self.request.ledger.and_then(|ledger| ledger.subject.base()))
            .filter(|name| !is_branch(name))
            .filter(|_| selected.as_ref().is_none_or(|(base, _)| self.contains_commit(base)))
            .and_then(|name| self.repo.resolve_revision(name));
        recorded_commit.map(|base| (base, BaseReason::Recorded)).or(selected)
    }

    fn find_recorded(&self) -> Option<ResolvedRef> {
        let name = find_recorded_branch(self.request.ledger?)?;
        // Another clone may have the branch only on a remote.
        self.repo
            .resolve_revision(name)
            .or_else(|| find_trusted_copy(self.repo, parse_branch_name(name)?))
    }

    fn find_tracked(&self) -> Option<ResolvedRef> {
        let branch = self.branch.as_ref()?;
        let upstream = self.repo.find_upstream(branch)?;
        (!self.repo.is_remote_copy(&upstream, branch)).then_some(upstream)
    }

    /// Whether the ledger is that of another existing branch, which this one was created from.
    fn has_inherited_ledger(&self) -> bool {
        let Some(Subject::Change { branch: Some(owner), .. }) =
            self.request.ledger.map(|ledger| &ledger.subject)
        else {
            return false;
        };
        self.branch.as_ref().is_some_and(|branch| branch != owner)
            && self.repo.find_branch_tip(owner).is_some()
    }

    /// Replaces a stale `candidate` with its remote copy. Returns `None` if `candidate` is obsolete:
    /// a default branch is nearer, as after a merge and a rebase, or it leaves nothing to review.
    fn refresh_candidate(&self, candidate: ResolvedRef) -> Option<ResolvedRef> {
        let (repo, commit) = (self.repo, self.request.commit);
        let copy = get_branch_name(&candidate).and_then(|name| find_trusted_copy(repo, name));
        let copy = copy.filter(|copy| !self.contains_commit(copy));
        let candidate = find_nearest(repo, chain([candidate], copy), commit)?;
        let is_obsolete = (self.trusted_defaults.iter())
            .any(|default| is_nearer(repo, default, &candidate, commit))
            || (self.contains_commit(&candidate)
                && self.find_long_lived_branch(&candidate).is_none()
                && !self.request.includes_edits);
        (!is_obsolete).then_some(candidate)
    }

    fn find_nearest_default(&self) -> Option<ResolvedRef> {
        let mut others = self.repo.list_remote_default_branches();
        others.retain(|default| !self.contains_commit(default));
        find_nearest(self.repo, chain(self.trusted_defaults.clone(), others), self.request.commit)
    }

    /// Returns `base` itself only if no other branch can be trusted. Anyone can push a branch with
    /// a conventional name, so a name alone does not let `long_lived` replace the settings.
    fn find_trusted_branch(
        &self,
        base: &ResolvedRef,
        long_lived: Option<&ResolvedRef>,
    ) -> ResolvedRef {
        let default = (self.configured.clone()).or_else(|| {
            find_nearest(self.repo, self.trusted_defaults.clone(), self.request.commit)
        });
        let is_trusted = |branch: &&ResolvedRef| {
            self.trusted_defaults.iter().any(|known| known.name == branch.name)
                || default
                    .as_ref()
                    .is_none_or(|default| self.repo.keeps_settings_of(branch, default))
        };
        (long_lived.filter(is_trusted).cloned())
            .or(default)
            .filter(|branch| !(self.branch.is_some() && is_current_branch(self.repo, branch)))
            .unwrap_or_else(|| base.clone())
    }

    /// Finds the trusted copy of `base`, if it is a default, configured or integration branch.
    fn find_long_lived_branch(&self, base: &ResolvedRef) -> Option<ResolvedRef> {
        let name = get_branch_name(base)?;
        let known_branches = chain(&self.trusted_defaults, &self.configured).collect_vec();
        let known = (known_branches.iter().find(|known| known.name == base.name))
            .or_else(|| known_branches.iter().find(|known| get_branch_name(known) == Some(name)));
        if let Some(&known) = known {
            return Some(known.clone());
        }
        let is_integration_branch = INTEGRATION_BRANCHES.contains(&name)
            || name.starts_with("release/")
            || name.starts_with("release-");
        if !is_integration_branch || self.is_own_branch(name) {
            return None;
        }
        find_trusted_copy(self.repo, name)
            .or_else(|| self.repo.find_trusted_remote().is_none().then(|| base.clone()))
    }

    fn is_own_branch(&self, name: &str) -> bool {
        let subject = self.request.ledger.map(|ledger| &ledger.subject);
        match (&self.branch, subject) {
            (Some(branch), _) | (None, Some(Subject::Change { branch: Some(branch), .. })) => {
                branch == name
            }
            _ => false,
        }
    }

    fn contains_commit(&self, branch: &ResolvedRef) -> bool {
        self.repo.has_ancestor(&branch.commit, self.request.commit)
    }
}

fn get_branch_name(reference: &ResolvedRef) -> Option<&str> {
    parse_branch_name(&reference.name)
}

/// Finds the copy of `branch` on the trusted remote.
fn find_trusted_copy(repo: &Repo, branch: &str) -> Option<ResolvedRef> {
    repo.resolve_revision(&format!("refs/remotes/{}/{branch}", repo.find_trusted_remote()?))
        .filter(|copy| is_branch(&copy.name))
}

/// Finds the first of `branches` whose merge-base with `commit` is nearest to `commit`.
fn find_nearest(
    repo: &Repo,
    branches: impl IntoIterator<Item = ResolvedRef>,
    commit: &CommitId,
) -> Option<ResolvedRef> {
    branches.into_iter().reduce(|nearest, branch| {
        if is_nearer(repo, &branch, &nearest, commit) { branch } else { nearest }
    })
}

/// Whether `commit` shares strictly more of its history with `branch` than with `other`.
fn is_nearer(repo: &Repo, branch: &ResolvedRef, other: &ResolvedRef, commit: &CommitId) -> bool {
    branch.commit != other.commit
        && repo.find_merge_base(&branch.commit, commit).is_some_and(|merge_base| {
            repo.find_merge_base(&other.commit, commit).is_none_or(|other_merge_base| {
                merge_base != other_merge_base && repo.has_ancestor(&merge_base, &other_merge_base)
            })
        })
}

/// The current branch moves with every delivered fix, so only its commit can be a base.
fn pin_current_branch(repo: &Repo, base: ResolvedRef) -> ResolvedRef {
    if is_current_branch(repo, &base) {
        ResolvedRef { name: base.commit.to_string(), ..base }
    } else {
        base
    }
}

/// Finds the default branch, unless it is checked out.
pub fn find_other_default_branch(repo: &Repo) -> Option<ResolvedRef> {
    repo.find_default_branch().filter(|default| !is_current_branch(repo, default))
}

fn is_current_branch(repo: &Repo, base: &ResolvedRef) -> bool {
    repo.current_branch().is_some_and(|branch| base.name == format!("refs/heads/{branch}"))
}

pub fn require_merge_base(repo: &Repo, base: &ResolvedRef, commit: &CommitId) -> Result<CommitId> {
    repo.find_merge_base(&base.commit, commit).ok_or_else(|| {
        let message =
            format!("HEAD and the base `{}` have no commit in common", shorten_name(&base.name));
        if repo.is_shallow() {
            usage_error(
                message + " in this shallow clone",
                "Fetch the full history with `git fetch --unshallow`",
            )
        } else {
            usage_error(message, "Choose another `--base`")
        }
    })
}

/// Strips the `refs/` prefix from `name`, or abbreviates a commit id.
pub fn shorten_name(name: &str) -> &str {
    match ["refs/heads/", "refs/remotes/", "refs/tags/"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
    {
        Some(short_name) => short_name,
        None if name.parse::<CommitId>().is_ok() => &name[..10],
        None => name,
    }
}
