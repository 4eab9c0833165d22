//! An index from commit ids and content digests to ledgers, so that a lookup need not read them
//! all.
//!
//! Each key is a file that lists ledger file names. Entries are only hints; the ledgers are
//! authoritative.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use ledger_schema::Ledger;

const INDEX_DIRECTORY: &str = "index";

/// Indexes `ledger` under its commits and its content digest, if `path` is in a catalog.
pub fn add_ledger(path: &Path, ledger: &Ledger) -> io::Result<()> {
    let catalog_directory = path.parent().filter(|directory| is_catalog(directory));
    let Some((catalog_directory, file_name)) = catalog_directory.zip(path.file_name()) else {
        return Ok(());
    };
    let commits = ledger.revisions.iter().map(|revision| revision.commit.as_str());
    for key in commits.chain([ledger.tip().content.as_str()]) {
        if !find_ledger_paths(catalog_directory, key).contains(&catalog_directory.join(file_name)) {
            fs::create_dir_all(catalog_directory.join(INDEX_DIRECTORY))?;
            let mut index_file = File::options()
                .append(true)
                .create(true)
                .open(catalog_directory.join(INDEX_DIRECTORY).join(key))?;
            index_file.write_all(format!("\n{}", file_name.display()).as_bytes())?;
        }
    }
    Ok(())
}

pub fn find_ledger_paths(catalog_directory: &Path, key: &str) -> Vec<PathBuf> {
    let entries =
        fs::read_to_string(catalog_directory.join(INDEX_DIRECTORY).join(key)).unwrap_or_default();
    entries
        .lines()
        .filter(|name| !name.is_empty())
        .unique()
        .map(|name| catalog_directory.join(name))
        .collect()
}

pub(crate) fn is_catalog(directory: &Path) -> bool {
    directory.ends_with(super::DIRECTORY_NAME) && directory.with_file_name("HEAD").is_file()
}
