//! The catalog of a repository's ledgers: naming and lookup.
//!
//! A ledger is `<name>.yaml`, named after its subject. If an earlier branch of the same name or a
//! subject with a similar name already uses that file, the next is `<name>.2.yaml`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use ledger_schema::{Ledger, Subject};

use super::{Store, get_evidence_directory, index, load_ledger};

const MAX_NAME_CHARS: usize = 48;

pub struct Catalog {
    directory: PathBuf,
}

/// A ledger, and the file that it was read from.
pub struct LedgerFile {
    pub path: PathBuf,
    pub ledger: Ledger,
}

impl LedgerFile {
    pub fn load(path: PathBuf) -> Result<Option<Self>> {
        Ok(load_ledger(&path)?.map(|ledger| Self { path, ledger }))
    }
}

impl Catalog {
    pub fn new(common_git_dir: &Path) -> Self {
        Self { directory: common_git_dir.join(super::DIRECTORY_NAME) }
    }

    /// Whether `path` is one of the paths that this catalog assigns to ledgers of `subject`.
    pub fn is_named_for(&self, path: &Path, subject: &Subject) -> bool {
        path.parent() == Some(&self.directory)
            && parse_file_name(path).0 == derive_ledger_name(subject)
    }

    /// The paths of all ledgers, sorted by name and number.
    pub fn list_paths(&self) -> Result<Vec<PathBuf>> {
        let entries: Vec<_> = match fs::read_dir(&self.directory).and_then(Iterator::collect) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => {
                result.with_context(|| format!("cannot read {}", self.directory.display()))?
            }
        };
        let ledger_paths = entries
            .iter()
            .map(fs::DirEntry::path)
            .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"));
        Ok(ledger_paths.sorted_by_cached_key(|path| parse_file_name(path)).collect())
    }

    /// The readable ledgers that match `predicate`.
    pub fn find_ledgers(&self, predicate: impl Fn(&Ledger) -> bool) -> Result<Vec<LedgerFile>> {
        let readable =
            self.list_paths()?.into_iter().filter_map(|path| LedgerFile::load(path).ok()?);
        Ok(readable.filter(|ledger_file| predicate(&ledger_file.ledger)).collect())
    }

    /// The readable ledgers indexed under any of `keys`, which are commit ids or content digests.
    pub fn find_by_keys(&self, keys: &[&str]) -> Vec<LedgerFile> {
        self.list_indexed_paths(keys).filter_map(|path| LedgerFile::load(path).ok()?).collect()
    }

    /// The readable ledgers indexed under `key`, except `excluded_ledger`, which is not read again.
    pub fn find_others_by_key(&self, key: &str, excluded_ledger: &Ledger) -> Vec<LedgerFile> {
        let keys = [key];
        let paths = self
            .list_indexed_paths(&keys)
            .filter(|path| path.file_stem() != Some(excluded_ledger.name.as_ref()));
        paths.filter_map(|path| LedgerFile::load(path).ok()?).collect()
    }

    /// The paths that the index lists under any of `keys`.
    pub fn list_indexed_paths(&self, keys: &[&str]) -> impl Iterator<Item = PathBuf> {
        keys.iter().flat_map(|key| index::find_ledger_paths(&self.directory, key)).unique()
    }

    /// The newest ledger whose file name and subject both match `subject`.
    pub fn find_newest_ledger(&self, subject: &Subject) -> Result<Option<LedgerFile>> {
        let used_paths = self
            .iter_candidate_paths(subject)
            .take_while(|path| is_path_in_use(path))
            .collect_vec();
        for path in used_paths.into_iter().rev() {
            let ledger_file = LedgerFile::load(path)?
                .filter(|ledger_file| is_same_subject(&ledger_file.ledger.subject, subject));
            if ledger_file.is_some() {
                return Ok(ledger_file);
            }
        }
        Ok(None)
    }

    /// Locks the newest ledger for `subject`, or the path for a new one if there is none.
    pub fn lock_ledger(&self, subject: &Subject) -> Result<Store> {
        Store::lock(
            &self
                .find_newest_ledger(subject)?
                .map_or_else(|| self.find_unused_path(subject), |ledger_file| ledger_file.path),
        )
    }

    /// The path for a new ledger for `subject`.
    pub fn find_unused_path(&self, subject: &Subject) -> PathBuf {
        let mut paths = self
            .iter_candidate_paths(subject)
            .take_while_inclusive(|path| is_path_in_use(path))
            .collect_vec();
        let unused_index = paths.iter().rposition(|path| path.exists()).map_or(0, |last| last + 1);
        paths.swap_remove(unused_index)
    }

    fn iter_candidate_paths(&self, subject: &Subject) -> impl Iterator<Item = PathBuf> {
        let name = derive_ledger_name(subject);
        (1_u32..).map(move |number| {
            self.directory.join(if number == 1 {
                format!("{name}.yaml")
            } else {
                format!("{name}.{number}.yaml")
            })
        })
    }
}

/// A moved ledger leaves its evidence directory, so a search continues to higher numbers.
fn is_path_in_use(path: &Path) -> bool {
    path.exists() || get_evidence_directory(path).exists()
}

/// Whether two subjects are the same documents, branch or patch file, regardless of their bases.
pub fn is_same_subject(a: &Subject, b: &Subject) -> bool {
    match (a, b) {
        (Subject::Change { branch: a, .. }, Subject::Change { branch: b, .. }) => a == b,
        (Subject::Patch { file: a, .. }, Subject::Patch { file: b, .. }) => a == b,
        _ => a == b,
    }
}

/// A name that is valid as a file name, in a ref, and on a case-insensitive file system.
pub fn derive_ledger_name(subject: &Subject) -> String {
    let strip_extension =
        |file: &str| Path::new(file).with_extension("").to_string_lossy().into_owned();
    let words = match subject {
        Subject::Spec { files } => files.iter().map(|file| strip_extension(file)).join("-"),
        Subject::Audit { paths } => format!("audit-{}", paths.join("-")),
        Subject::Change { branch, .. } => branch.clone().unwrap_or_else(|| "detached".into()),
        Subject::Patch { file, .. } => {
            format!("patch-{}", strip_extension(file.rsplit('/').next().unwrap_or(file)))
        }
    };
    let words = words.to_lowercase();
    let name =
        words.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).join("-");
    if name.is_empty() { "subject".into() } else { name.chars().take(MAX_NAME_CHARS).collect() }
}

/// Splits a ledger's file stem into its name and its number, which defaults to 1.
fn parse_file_name(path: &Path) -> (String, u32) {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let numbered = stem
        .split_once('.')
        .and_then(|(name, number)| Some((name.to_owned(), number.parse().ok()?)));
    numbered.unwrap_or_else(|| (stem.to_string(), 1))
}
