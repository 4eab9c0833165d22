//! Finds the accesses that the sandbox denied, from a failed command's error messages. The kernel
//! reports them only to a privileged audit log.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use super::grants::Grants;
use super::home::PrivateHome;

const DENIED_MARKERS: [&str; 5] =
    ["permission denied", "eacces", "eperm", "not permitted", "accessdenied"];
/// A path that is private in the sandbox, or beside the workspace, is absent and not denied.
const ABSENT_MARKERS: [&str; 6] =
    ["can't cd", "no such file", "enoent", "not found", "nonexistent", "cannot find"];
const WRITE_MARKERS: [&str; 9] =
    ["lock", "create", "write", "touch", "mkdir", "remove", "unlink", "connect", "rename"];
/// Some tools print the path this many lines before the system's error.
const CONTEXT_LINES: usize = 4;
const MAX_EXAMINED_LINES: usize = 200;
const MAX_DENIALS: usize = 5;

pub struct Context<'a> {
    pub grants: &'a Grants,
    pub home: &'a PrivateHome,
    pub checkout: &'a Path,
    pub work_tree: &'a Path,
}

impl Context<'_> {
    pub fn explain(&self, output: &str) -> Vec<String> {
        let lines = output.lines().collect_vec();
        let errors = lines.iter().enumerate().filter_map(|(index, line)| {
            let is_denied = contains_any(line, &DENIED_MARKERS);
            (is_denied || contains_any(line, &ABSENT_MARKERS)).then_some((index, is_denied))
        });
        let explain_error = |(index, is_denied): (usize, bool)| {
            let mut context = lines[index.saturating_sub(CONTEXT_LINES)..=index].iter().rev();
            let line = context.find(|line| line.contains('/'))?;
            let is_write = contains_any(line, &WRITE_MARKERS);
            list_path_candidates(line).find_map(|path| self.explain_path(path, is_denied, is_write))
        };
        errors
            .take(MAX_EXAMINED_LINES)
            .filter_map(explain_error)
            .unique()
            .take(MAX_DENIALS)
            .collect()
    }

    fn explain_path(&self, mentioned: &str, is_denied: bool, is_write: bool) -> Option<String> {
        let absolute = crate::os::normalize_path(&self.work_tree.join(mentioned));
        let (name, real_path, is_hidden) = if let Ok(rest) = absolute.strip_prefix(&self.home.path)
        {
            (
                Path::new("~").join(rest),
                self.home.user_home.as_ref()?.join(rest),
                !absolute.exists(),
            )
        } else if let Some(relative) = self.find_sibling_path(&absolute) {
            (relative.clone(), self.checkout.join(relative), !absolute.exists())
        } else {
            (absolute.clone(), absolute.clone(), false)
        };
        let existing = real_path.ancestors().find_map(|path| dunce::canonicalize(path).ok())?;
        let is_program = self.grants.can_read(&existing)
            && real_path.parent().is_some_and(|it| it.ends_with("bin"));
        let is_affected = if is_denied {
            !is_program || !real_path.exists()
        } else {
            is_hidden && real_path.exists()
        };
        if !is_affected || self.grants.can_write(&existing) || existing.parent().is_none() {
            return None;
        }
        let name = name.display().to_string();
        if existing.starts_with(self.checkout) || self.grants.protected.contains(&existing) {
            return Some(format!(
                "The sandbox denied access to {name}, since a check must not use your checkout, the ledgers or the signing key."
            ));
        }
        let key = if is_write || self.grants.can_read(&existing) || !real_path.exists() {
            "write"
        } else {
            "read"
        };
        let missing_levels = real_path.ancestors().take_while(|path| !path.exists()).count();
        // A tool that locks a file goes on to write others beside it.
        let levels = missing_levels.max(usize::from(name.ends_with("lock")));
        // Only a path that exists can be allowed, and nothing can be created beside a protected one.
        let must_create = missing_levels > 0
            && self.grants.protected.iter().any(|path| path.starts_with(&existing));
        let allowed =
            Path::new(&name).ancestors().nth(levels - usize::from(must_create))?.to_string_lossy();
        Some(format!(
            "The sandbox denied access to {name}. To allow it, {}add `{key} = [{}]` under [sandbox] in review.toml.",
            if must_create { "create it and " } else { "" },
            serde_json::Value::from(allowed)
        ))
    }

    /// The path from the project's root, if `absolute` is beside the work tree.
    fn find_sibling_path(&self, absolute: &Path) -> Option<PathBuf> {
        let mut levels = self.work_tree.ancestors().enumerate().take(3);
        let (level, rest) =
            levels.find_map(|(level, root)| Some((level, absolute.strip_prefix(root).ok()?)))?;
        (level > 0).then(|| {
            std::iter::repeat_n(Component::ParentDir, level).chain(rest.components()).collect()
        })
    }
}

/// The parts of `line` that may be paths, last first. Splitting at quotes keeps spaces in a path.
fn list_path_candidates(line: &str) -> impl Iterator<Item = &str> {
    let segments = line.rsplit(['\'', '"', '`', '‘', '’', ':', '(', ')']).map(str::trim);
    let from_first_path = segments.filter_map(|segment| {
        let word =
            segment.split(' ').find(|word| word.starts_with('/') || word.starts_with("../"))?;
        Some(&segment[segment.find(word)?..])
    });
    from_first_path.filter(|path| !path.starts_with("//"))
}

fn contains_any(line: &str, markers: &[&str]) -> bool {
    let line = line.to_lowercase();
    markers.iter().any(|marker| line.contains(marker))
}
