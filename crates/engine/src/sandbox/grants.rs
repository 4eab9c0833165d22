//! Computes the paths that a sandboxed command may access. Everything else is denied.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::settings::resolve_path;
use super::{SandboxLayout, SandboxSettings, toolchains};

const SYSTEM_DIRECTORIES: [&str; 25] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/usr",
    "/etc",
    "/opt",
    "/proc",
    "/sys",
    "/nix",
    "/gnu",
    "/snap",
    "/home/linuxbrew",
    "/run/current-system",
    "/run/systemd/resolve",
    "/var/cache/fontconfig",
    "/var/lib/dpkg",
    // It is often a link into a directory that is not listed here.
    "/etc/resolv.conf",
    "/System/Library",
    "/System/Cryptexes",
    "/Library",
    "/Applications",
    "/private/var/db",
    "/private/var/select",
];
const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];
/// Name resolution and local databases, which are as reachable over loopback.
const SOCKET_DIRECTORIES: [&str; 4] =
    ["/run/nscd", "/run/systemd/resolve", "/run/postgresql", "/run/mysqld"];

/// Canonical paths. Each covers everything under it.
#[derive(Default)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Where it may connect to Unix sockets, besides the writable paths.
    pub connect: Vec<PathBuf>,
    /// The paths that no setting makes accessible as a whole.
    pub protected: Vec<PathBuf>,
}

impl Grants {
    pub fn compute(settings: &SandboxSettings, layout: &SandboxLayout<'_>) -> Self {
        let checkouts = canonicalize(&layout.checkouts);
        let protected = canonicalize(checkouts.iter().chain(&layout.secrets));
        let private = canonicalize(protected.iter().cloned().chain(std::env::home_dir()));
        let unwritable =
            canonicalize(private.iter().cloned().chain(toolchains::list_path_entries()));
        let resolve = |paths: &[String]| {
            canonicalize(paths.iter().map(|path| resolve_path(path, layout.checkout)))
        };

        let configured = resolve(&settings.write);
        // A directory on PATH is writable only if the settings name it, or a path inside it.
        let mut read_only = canonicalize(toolchains::list_path_entries());
        read_only.retain(|entry| !configured.contains(entry));
        read_only.extend(protected.iter().cloned());
        let mut discovered = canonicalize(toolchains::list_search_paths());
        discovered.retain(|path| checkouts.iter().all(|checkout| !path.starts_with(checkout)));
        let read = [
            subtract(canonicalize(SYSTEM_DIRECTORIES), &private),
            subtract(canonicalize(toolchains::list_named_toolchains()), &private),
            subtract(discovered, &private),
            subtract(canonicalize(&layout.readable), &private),
            subtract(resolve(&settings.read), &protected),
        ];
        let write = [
            canonicalize(DEVICES.map(PathBuf::from).iter().chain(&layout.writable)),
            subtract(canonicalize(toolchains::list_caches()), &unwritable),
            subtract(configured, &read_only),
        ];
        let [read, write] =
            [read.concat(), write.concat()].map(|paths| paths.into_iter().unique().collect());
        Self { read, write, connect: canonicalize(SOCKET_DIRECTORIES), protected }
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.write.iter().any(|granted| path.starts_with(granted))
    }

    pub fn can_read(&self, path: &Path) -> bool {
        self.can_write(path) || self.read.iter().any(|granted| path.starts_with(granted))
    }
}

/// The canonical form of each of `paths` that exists.
fn canonicalize(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| dunce::canonicalize(path).ok()).collect()
}

/// Covers `paths` except for `excluded`. A rule cannot deny part of a directory, so one that
/// contains an excluded path is replaced by its other entries.
fn subtract(mut paths: Vec<PathBuf>, excluded: &[PathBuf]) -> Vec<PathBuf> {
    let mut covered = Vec::new();
    while let Some(path) = paths.pop() {
        if excluded.iter().all(|excluded| !excluded.starts_with(&path)) {
            covered.push(path);
        } else if !excluded.contains(&path) {
            let entries =
                fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            paths.extend(entries.filter(|entry| !entry.is_symlink()));
        }
    }
    covered
}
