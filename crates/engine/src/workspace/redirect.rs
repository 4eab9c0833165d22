//! Rewrites paths that lead into the user's checkout, so that they lead into the workspace.

use std::path::{Path, PathBuf};

pub struct Redirect {
    /// The root of each of the repository's checkouts, the longest first.
    checkouts: Vec<PathBuf>,
    work_tree: PathBuf,
    /// Directories in a checkout that are not the project's, as when the checkout is the home directory.
    exempt: Vec<PathBuf>,
}

impl Redirect {
    pub fn new(mut checkouts: Vec<PathBuf>, work_tree: PathBuf, mut exempt: Vec<PathBuf>) -> Self {
        checkouts.sort_by_key(|root| std::cmp::Reverse(root.as_os_str().len()));
        exempt.retain(|path| checkouts.iter().any(|root| path.starts_with(root) && path != root));
        Self { checkouts, work_tree, exempt }
    }

    /// The workspace's counterpart of an absolute `path`, if that leads into a checkout, even through links.
    pub fn map_path(&self, path: &Path) -> Option<PathBuf> {
        let map = |path: &Path| {
            let rest = self.checkouts.iter().find_map(|root| path.strip_prefix(root).ok())?;
            let is_exempt = self.exempt.iter().any(|exempt| path.starts_with(exempt));
            (!is_exempt).then(|| self.work_tree.components().chain(rest.components()).collect())
        };
        let leaves_through_parent =
            path.components().any(|component| component == std::path::Component::ParentDir);
        let literal = map(path).filter(|_| !leaves_through_parent);
        literal.or_else(|| {
            map(&dunce::canonicalize(Some(path).filter(|path| path.is_absolute())?).ok()?)
        })
    }

    /// `text` with each path in it mapped. It may be a path list, a command line or source code.
    pub fn map_text(&self, text: &str) -> String {
        let (mut mapped, mut rest) = (String::with_capacity(text.len()), text);
        while let Some(start) = rest.find('/') {
            let (before, from_slash) = rest.split_at(start);
            mapped.push_str(before);
            // A root may have a space in its name, which would otherwise end the path.
            let roots = self.checkouts.iter().filter_map(|root| root.to_str());
            let root_length =
                roots.filter(|root| from_slash.starts_with(root)).map(str::len).max().unwrap_or(0);
            let tail = &from_slash[root_length..];
            let length = root_length + tail.find(is_path_delimiter).unwrap_or(tail.len());
            let path = &from_slash[..length];
            let is_relative = mapped.ends_with(['.', '~', '}']);
            match self.map_path(Path::new(path)).filter(|_| !is_relative) {
                Some(target) => {
                    mapped.push_str(&target.to_string_lossy());
                    mapped.extend(path.ends_with('/').then_some('/'));
                }
                None => mapped.push_str(path),
            }
            rest = &from_slash[length..];
        }
        mapped + rest
    }
}

fn is_path_delimiter(character: char) -> bool {
    character.is_whitespace() || ":;,'\"`()[]&|<>".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_checkout_paths_are_mapped() {
        let redirect =
            Redirect::new(vec!["/my app".into()], "/ws".into(), vec!["/my app/.cargo".into()]);
        let cases = [
            ("/my app/src:/usr/lib:/my app", "/ws/src:/usr/lib:/ws"),
            ("cd '/my app' && cc -I/my app/include/", "cd '/ws' && cc -I/ws/include/"),
            ("{'shop': '/my app/src/shop'}", "{'shop': '/ws/src/shop'}"),
            (
                "/my app2/src ./my app /my app/.cargo/bin",
                "/my app2/src ./my app /my app/.cargo/bin",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(redirect.map_text(text), expected);
        }
    }
}
