//! Writes the two git directories of a checkout.
//!
//! The tool runs git only with the control directory, which no sandboxed command can write, so
//! none can make it run a hook or a filter. Agents and checks get a disposable `.git`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ledger_schema::CommitId;

use crate::git::command::quote_config_value;
use crate::git::{Repo, ResolvedRef};
use crate::os;

/// Where `git submodule update` in a `setup` command keeps what it cloned.
const MODULES_DIRECTORY: &str = "modules";

/// Gives `directory` the filters, attributes and large-file storage of `source`, and none of its refs.
pub fn write_control_directory(directory: &Path, source: &Repo, head: &CommitId) -> io::Result<()> {
    let common = source.common_dir();
    let config = format!(
        "[include]\npath = {}\n[core]\nbare = false\n",
        quote_config_value(&common.join("config")),
    );
    write_skeleton(directory, head, &config)?;
    for name in ["info/attributes", "info/exclude"] {
        fs::write(directory.join(name), fs::read(common.join(name)).unwrap_or_default())?;
    }
    if common.join("lfs").exists() && !directory.join("lfs").exists() {
        // Without the link, Git LFS downloads its objects again.
        os::remove_path(&directory.join("lfs"))?;
        os::create_symlink(&common.join("lfs"), &directory.join("lfs")).ok();
    }
    // A git that was killed leaves these behind, and holding the slot proves that none runs.
    for name in ["index.lock", "HEAD.lock", "git-crypt"] {
        fs::remove_file(directory.join(name)).ok();
    }
    let mut key_directories =
        [&source.git.git_dir, &common].map(|it| it.join("git-crypt")).into_iter();
    let keys = key_directories.find(|keys| keys.exists());
    keys.map_or(Ok(()), |keys| os::create_symlink(&keys, &directory.join("git-crypt")))
}

/// Replaces the `.git` in `work_tree` with one that has only the objects of `source`, a copy of
/// `index`, `head` and `refs`.
pub fn write_disposable_directory(
    work_tree: &Path,
    source: &Repo,
    index: &Path,
    head: &CommitId,
    refs: &[ResolvedRef],
) -> anyhow::Result<()> {
    let directory = work_tree.join(".git");
    if directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        let entries = fs::read_dir(&directory)?.flatten().map(|entry| entry.path());
        for path in entries.filter(|path| !path.ends_with(MODULES_DIRECTORY)) {
            os::remove_path(&path)?;
        }
    } else {
        os::remove_path(&directory)?;
    }
    let autocrlf = source.get_config_path("core.autocrlf").unwrap_or_else(|| "false".into());
    let config = format!("[core]\nautocrlf = {}\n[gc]\nauto = 0\n", quote_config_value(&autocrlf));
    write_skeleton(&directory, head, &config)?;
    let objects = source.get_objects_directory();
    fs::write(directory.join("objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
    let packed_refs = refs.iter().flat_map(|it| [it.commit.as_str(), " ", &it.name, "\n"]);
    fs::write(directory.join("packed-refs"), packed_refs.collect::<String>())?;
    if source.is_shallow() {
        fs::copy(source.common_dir().join("shallow"), directory.join("shallow"))?;
    }
    // Git compares the index's time with each file's, to find edits made within the same second.
    fs::copy(index, directory.join("index"))?;
    let copy = File::options().write(true).open(directory.join("index"))?;
    Ok(copy.set_modified(index.metadata()?.modified()?)?)
}

pub fn write_head(directory: &Path, head: &CommitId) -> io::Result<()> {
    fs::write(directory.join("HEAD"), format!("{head}\n"))
}

fn write_skeleton(directory: &Path, head: &CommitId, config: &str) -> io::Result<()> {
    for name in ["refs", "objects/info", "info"] {
        fs::create_dir_all(directory.join(name))?;
    }
    let format = match head.as_str().len() {
        40 => "repositoryformatversion = 0",
        _ => "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256",
    };
    fs::write(directory.join("config"), format!("[core]\n{format}\n{config}"))?;
    write_head(directory, head)
}
