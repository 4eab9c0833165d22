//! Where the toolchains and package caches that the user's environment names are.

use std::path::{Path, PathBuf};
use std::{env, fs};

use etcetera::BaseStrategy;
use itertools::Itertools;

use crate::os;

/// Toolchains, and settings files that hold no credentials, as paths from the home directory.
const TOOLCHAINS: [&str; 40] = [
    ".rustup",
    ".cargo/bin",
    ".cargo/config.toml",
    ".cargo/config",
    ".nvm",
    ".volta",
    ".bun/bin",
    ".deno/bin",
    ".pyenv",
    ".rbenv",
    ".asdf",
    ".tool-versions",
    ".sdkman",
    ".ghcup",
    ".dotnet",
    ".nix-profile",
    ".local/lib",
    ".local/pipx",
    ".local/share/pipx",
    ".local/share/fnm",
    ".local/share/gem",
    ".local/share/mise",
    ".local/share/pnpm/global",
    ".local/share/pypoetry",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".config/go/env",
    ".config/mise",
    ".config/pip",
    ".config/uv",
    ".pip",
    "go/bin",
    "sdk",
    "miniconda3",
    "miniforge3",
    "anaconda3",
    "Library/Python",
    "Library/pnpm/global",
    "Library/Application Support/fnm",
    "Library/Application Support/go/env",
];

/// Variables that name one toolchain directory or one certificate file.
const TOOLCHAIN_VARIABLES: [&str; 22] = [
    "RUSTUP_HOME",
    "NVM_DIR",
    "VOLTA_HOME",
    "FNM_DIR",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "UV_PYTHON_INSTALL_DIR",
    "UV_TOOL_DIR",
    "CONDA_PREFIX",
    "GOROOT",
    "JAVA_HOME",
    "MAVEN_HOME",
    "DOTNET_ROOT",
    "ANDROID_HOME",
    "GEM_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// Variables that list directories of libraries.
const LIBRARY_PATH_VARIABLES: [&str; 9] = [
    "PYTHONPATH",
    "NODE_PATH",
    "GEM_PATH",
    "CLASSPATH",
    "CPATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "PIP_FIND_LINKS",
];

/// Package caches, as paths from the home directory.
const CACHES: [&str; 19] = [
    ".cargo/registry",
    ".cargo/git",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".npm/_cacache",
    ".yarn/berry/cache",
    ".bun/install/cache",
    ".local/share/pnpm/store",
    "Library/pnpm/store",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    ".nuget/packages",
    ".cache/pip",
    ".cache/uv",
    ".cache/go-build",
    ".cache/pnpm",
    ".cache/yarn",
    ".cache/node/corepack",
];

/// Variables that name a package cache.
const CACHE_VARIABLES: [&str; 10] = [
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "npm_config_cache",
    "NPM_CONFIG_CACHE",
    "npm_config_store_dir",
    "YARN_CACHE_FOLDER",
    "COREPACK_HOME",
    "CCACHE_DIR",
];

const PNPM_HOME: &str =
    if cfg!(target_os = "macos") { "Library/pnpm" } else { ".local/share/pnpm" };

/// Variables that move one of the directories above, each with that directory's default path.
/// The sandbox unsets them, and links the default path to the real one.
pub const RELOCATING_VARIABLES: [(&str, &str); 6] = [
    ("PNPM_HOME", PNPM_HOME),
    ("CARGO_HOME", ".cargo"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
];

/// The system's own programs, which have no link worth following and are many.
const SYSTEM_PROGRAM_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

/// Each default path of a toolchain or cache that exists, with where it really is.
pub fn list_home_entries() -> impl Iterator<Item = (&'static str, PathBuf)> {
    TOOLCHAINS.into_iter().chain(CACHES).filter_map(|name| Some((name, locate(name)?)))
}

/// Every toolchain directory and package cache that has a name of its own.
pub fn list_tool_directories() -> Vec<PathBuf> {
    let variables = read_variables(&TOOLCHAIN_VARIABLES).chain(read_variables(&CACHE_VARIABLES));
    list_home_entries().map(|(_, path)| path).chain(variables).collect()
}

pub fn list_named_toolchains() -> impl Iterator<Item = PathBuf> {
    TOOLCHAINS.into_iter().filter_map(locate).chain(read_variables(&TOOLCHAIN_VARIABLES))
}

pub fn list_caches() -> impl Iterator<Item = PathBuf> {
    // A cache that does not exist yet could not be created from inside the sandbox.
    let named = read_variables(&CACHE_VARIABLES).filter(|path| fs::create_dir_all(path).is_ok());
    CACHES.into_iter().filter_map(locate).chain(named).chain(create_pnpm_lock_directory())
}

/// pnpm locks its store at this path, whatever TMPDIR says.
fn create_pnpm_lock_directory() -> Option<PathBuf> {
    which::which("pnpm").ok()?;
    let path = PathBuf::from(format!("/tmp/pnpm-store-operation-locks-{}", os::get_user_id()?));
    (os::create_private_directory(&path).is_ok() && !path.is_symlink()).then_some(path)
}

pub fn list_path_entries() -> impl Iterator<Item = PathBuf> {
    read_variables(&["PATH"])
}

/// What the programs on PATH, and the libraries in the search path variables, need to read.
pub fn list_search_paths() -> impl Iterator<Item = PathBuf> {
    let directories = list_path_entries().map(|entry| find_installation(&entry).unwrap_or(entry));
    let targets = list_linked_programs().map(|(_, target)| {
        let package = target
            .ancestors()
            .find(|it| it.parent().is_some_and(|it| it.ends_with("node_modules")));
        let installation =
            package.map(Path::to_owned).or_else(|| find_installation(target.parent()?));
        installation.unwrap_or(target)
    });
    directories.chain(targets).chain(read_variables(&LIBRARY_PATH_VARIABLES))
}

/// Each program on PATH that is a symbolic link, with the file that it leads to.
pub fn list_linked_programs() -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let is_system = |entry: &PathBuf| {
        SYSTEM_PROGRAM_DIRECTORIES.iter().any(|system| entry == Path::new(system))
    };
    let directories = list_path_entries().filter(move |entry| !is_system(entry)).unique();
    let entries =
        directories.flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter_map(|link| Some((link.path(), dunce::canonicalize(link.path()).ok()?)))
}

/// The directory that `bin_directory` belongs to, if that is an installed toolchain and neither a
/// project nor a directory that also holds the user's data.
fn find_installation(bin_directory: &Path) -> Option<PathBuf> {
    let prefix = bin_directory.parent()?;
    let has = |name: &str| prefix.join(name).exists();
    let is_shared =
        prefix.ends_with(".local") || env::home_dir().is_some_and(|home| home.starts_with(prefix));
    let is_installation = ["lib", "libexec", "pkg/tool"].into_iter().any(has) && !has(".git");
    (bin_directory.ends_with("bin") && is_installation && !is_shared).then(|| prefix.to_owned())
}

/// The real path of `name`, which is a default path from the home directory, if it exists.
fn locate(name: &str) -> Option<PathBuf> {
    let relocated = RELOCATING_VARIABLES.into_iter().find_map(|(variable, default)| {
        Some(read_variables(&[variable]).next()?.join(Path::new(name).strip_prefix(default).ok()?))
    });
    let in_cache = || {
        let rest = Path::new(name).strip_prefix(".cache").ok()?;
        Some(etcetera::choose_base_strategy().ok()?.cache_dir().join(rest))
    };
    relocated
        .or_else(in_cache)
        .or_else(|| Some(env::home_dir()?.join(name)))
        .filter(|path| path.exists())
}

/// The absolute paths in the variables `names`.
fn read_variables(names: &[&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let values = names.iter().filter_map(env::var_os).collect_vec();
    values
        .into_iter()
        .flat_map(|value| env::split_paths(&value).collect_vec())
        .filter(|path| path.is_absolute())
}
