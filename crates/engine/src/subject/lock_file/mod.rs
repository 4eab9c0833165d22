//! The digest that reviewers get in place of a lock file's diff.

mod formats;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use review_core::text;

use self::formats::{Package, UNPARSED_FILE_NAMES, find_format, parse_packages};

/// The maximum size of the changes shown for an entry whose version is unchanged.
const MAX_ENTRY_BYTES: usize = 400;

/// The number of leading path segments that identify a source: its scheme, host and owner.
const SOURCE_SEGMENT_COUNT: usize = 4;
const DIGEST_HEADING: &str = "A digest of this lock file's diff, made by the tool.\n";

static LOCATION_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"([a-z][a-z0-9+]*://|git@|\b(file|link|portal|github|gitlab|bitbucket):)[^\s"',}\]]+"#,
    )
    .expect("the pattern is valid")
});
/// A checksum or commit id in a URL, with the directories that Python's index derives from it.
static HASH_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(/[0-9a-f]{2}/[0-9a-f]{2}/)?[0-9a-f]{32,}").expect("the pattern is valid")
});

pub fn is_lock_file(path: &str) -> bool {
    find_format(path).is_some()
        || UNPARSED_FILE_NAMES.contains(&path.rsplit('/').next().unwrap_or(path))
}

/// Lists the changed packages and versions, and every new source. None if either version of the
/// file cannot be parsed, in which case its diff must be shown.
pub fn render_digest(path: &str, old_text: &str, new_text: &str) -> Option<String> {
    let Some(format) = find_format(path) else {
        return Some(render_line_digest(old_text, new_text));
    };
    let (old, new) = (parse_packages(format, old_text)?, parse_packages(format, new_text)?);
    let sections = [
        (
            "Packages",
            [list_version_changes(&old, &new), list_new_install_scripts(&old, &new)].concat(),
        ),
        ("Changed without a new version", list_entry_changes(&old, &new)),
        ("New sources, with one example of each", list_new_sources(&old, &new)),
    ];
    let sections = sections.map(|(heading, lines)| match lines.as_slice() {
        [] => format!("{heading}: none\n"),
        lines => format!("{heading}:\n  {}\n", lines.join("\n  ")),
    });
    Some(format!("{DIGEST_HEADING}{}", sections.concat()))
}

/// Counts the changed lines of a lock file that is not parsed, and lists every new source.
fn render_line_digest(old_text: &str, new_text: &str) -> String {
    let [old_lines, new_lines] =
        [old_text, new_text].map(|text| text.lines().collect::<HashSet<_>>());
    let [old_sources, new_sources] = [old_text, new_text].map(|text| {
        let locations = LOCATION_REGEX.find_iter(text);
        locations
            .map(|location| location.as_str().split('/').take(SOURCE_SEGMENT_COUNT).join("/"))
            .collect::<BTreeSet<_>>()
    });
    let sources = new_sources.difference(&old_sources).join(", ");
    format!(
        "{DIGEST_HEADING}Distinct lines: {} added, {} removed\nNew sources: {}\n",
        new_lines.difference(&old_lines).count(),
        old_lines.difference(&new_lines).count(),
        if sources.is_empty() { "none" } else { &sources }
    )
}

fn list_version_changes(old: &[Package], new: &[Package]) -> Vec<String> {
    let mut versions: BTreeMap<&str, [BTreeSet<&str>; 2]> = BTreeMap::new();
    for (side, packages) in [old, new].into_iter().enumerate() {
        for package in packages {
            versions.entry(&package.name).or_default()[side].insert(&package.version);
        }
    }
    let changed = versions.into_iter().filter(|(_, [old, new])| old != new);
    let describe = |(name, versions): (&str, [BTreeSet<&str>; 2])| match versions
        .map(|versions| versions.iter().join(", "))
    {
        [old, new] if old.is_empty() => format!("added {name} {new}"),
        [old, new] if new.is_empty() => format!("removed {name} {old}"),
        [old, new] => format!("changed {name} {old} -> {new}"),
    };
    changed.map(describe).collect()
}

/// The packages that run a script when they are installed, and did not before.
fn list_new_install_scripts(old: &[Package], new: &[Package]) -> Vec<String> {
    let has_script =
        |package: &&Package| package.fields.iter().any(|field| field == "hasInstallScript: true");
    let known: HashSet<_> = old.iter().filter(has_script).map(|package| &package.name).collect();
    let added = new.iter().filter(has_script).filter(|package| !known.contains(&package.name));
    added
        .map(|package| format!("new install script in {} {}", package.name, package.version))
        .collect()
}

/// The changed fields of each entry that kept its version, such as a checksum that differs.
fn list_entry_changes(old: &[Package], new: &[Package]) -> Vec<String> {
    let [old_entries, new_entries] = [old, new].map(|packages| {
        packages.iter().into_group_map_by(|package| (package.name.clone(), package.version.clone()))
    });
    let describe = |package: &Package| {
        let key = (package.name.clone(), package.version.clone());
        let entries = old_entries.get(&key)?;
        let known: HashSet<_> = entries.iter().flat_map(|entry| &entry.fields).collect();
        let current: HashSet<_> =
            new_entries[&key].iter().flat_map(|entry| &entry.fields).collect();
        let added = package
            .fields
            .iter()
            .filter(|field| !known.contains(field))
            .map(|field| format!("+{field}"));
        let removed =
            entries.iter().flat_map(|entry| &entry.fields).filter(|field| !current.contains(field));
        let changes = added.chain(removed.map(|field| format!("-{field}"))).join("; ");
        let label = match package.name.as_str() {
            "" => "(outside any package)".to_owned(),
            name => format!("{name} {}", package.version),
        };
        (!changes.is_empty())
            .then(|| format!("{label}: {}", text::truncate_end(&changes, MAX_ENTRY_BYTES)))
    };
    new.iter().filter_map(describe).collect()
}

/// Each source that the file did not use before, and each package that moved to another source.
fn list_new_sources(old: &[Package], new: &[Package]) -> Vec<String> {
    let old_sources: HashSet<_> = old
        .iter()
        .flat_map(|package| list_sources(package).map(|(pattern, _)| (&package.name, pattern)))
        .collect();
    let mut seen: HashSet<_> = old_sources.iter().map(|(_, pattern)| pattern.clone()).collect();
    let old_names: HashSet<_> = old.iter().map(|package| &package.name).collect();
    let mut lines = Vec::new();
    for package in new {
        for (pattern, source) in list_sources(package) {
            let has_moved = old_names.contains(&package.name)
                && !old_sources.contains(&(&package.name, pattern.clone()));
            if seen.insert(pattern) || has_moved {
                lines.push(format!("{source} {}", package.name).trim_end().to_owned());
            }
        }
    }
    lines
}

/// Lists each distinct source of `package`: as a pattern common to its registry, and verbatim.
fn list_sources(package: &Package) -> impl Iterator<Item = (String, &str)> {
    let locations = package.fields.iter().flat_map(|field| LOCATION_REGEX.find_iter(field));
    let sources = locations.map(|location| location.as_str());
    let sources = sources.chain(package.local_sources.iter().map(String::as_str));
    sources
        .map(|source| (generalize_source(source, package), source))
        .unique_by(|(pattern, _)| pattern.clone())
}

/// Replaces the path segments of `source` that derive from `package` with placeholders. The host is
/// preserved.
fn generalize_source(source: &str, package: &Package) -> String {
    let normalize = |text: &str| text.to_lowercase().replace(['_', '.'], "-");
    let name = normalize(&package.name);
    let file_prefix =
        normalize(&format!("{}-{}", name.rsplit('/').next().unwrap_or(&name), package.version));
    let source = HASH_REGEX.replace_all(source, "*");
    let segments = source.split('/').enumerate().map(|(index, segment)| match normalize(segment) {
        _ if index < 3 => segment,
        normalized if name.split('/').contains(&normalized.as_str()) => "<name>",
        normalized if !name.is_empty() && normalized.starts_with(&file_prefix) => "<file>",
        _ => segment,
    });
    segments.dedup().join("/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn make_npm_lock(packages: &[(&str, &str, &str)]) -> String {
        let entries = packages.iter().map(|(name, version, host)| {
            let resolved = format!("https://{host}/{name}/-/{name}-{version}.tgz");
            (format!("node_modules/{name}"), json!({ "version": version, "resolved": resolved }))
        });
        json!({ "packages": entries.collect::<serde_json::Map<_, _>>() }).to_string()
    }

    #[test]
    fn digest_of_routine_update_lists_versions_and_no_source() {
        let old = make_npm_lock(&[("pad", "1.0.0", "a.example"), ("gone", "1.0.0", "a.example")]);
        let new = make_npm_lock(&[("pad", "1.1.0", "a.example"), ("new", "2.0.0", "a.example")]);
        let expected = "Packages:\n  removed gone 1.0.0\n  added new 2.0.0\n  changed pad 1.0.0 -> 1.1.0\n\
            Changed without a new version: none\nNew sources, with one example of each: none\n";
        let digest = render_digest("web/package-lock.json", &old, &new).unwrap();
        assert!(digest.ends_with(expected), "{digest}");
    }

    #[test]
    fn digest_of_move_between_known_hosts_lists_source() {
        let old =
            make_npm_lock(&[("own", "1.0.0", "private.example"), ("pad", "1.0.0", "a.example")]);
        let new = make_npm_lock(&[("own", "9.0.0", "a.example"), ("pad", "1.0.0", "a.example")]);
        let digest = render_digest("package-lock.json", &old, &new).unwrap();
        assert!(digest.contains("https://a.example/own/-/own-9.0.0.tgz own"), "{digest}");
    }

    #[test]
    fn digest_of_every_format_lists_new_version_and_host() {
        let cases = [
            ("Cargo.lock", "[[package]]\nname = \"pad\"\nversion = \"V\"\nsource = \"git+URL\"\n"),
            (
                "uv.lock",
                "[[package]]\nname = \"pad\"\nversion = \"V\"\nsource = { registry = \"URL\" }\n",
            ),
            (
                "Pipfile.lock",
                r#"{"_meta": {"sources": [{"url": "URL"}]}, "default": {"pad": {"version": "V"}}}"#,
            ),
            (
                "composer.lock",
                r#"{"packages": [{"name": "pad", "version": "V", "dist": {"url": "URL"}}]}"#,
            ),
            ("flake.lock", r#"{"nodes": {"pad": {"locked": {"rev": "V", "url": "URL"}}}}"#),
            ("yarn.lock", "pad@^1.0.0:\n  version \"V\"\n  resolved \"URL\"\n"),
            ("pnpm-lock.yaml", "packages:\n\n  pad@V:\n    resolution: {tarball: URL}\n"),
            ("bun.lock", "{\n    \"pad\": [\"pad@V\", \"URL\", {}],\n}\n"),
            ("deno.lock", "{\n    \"pad@V\": {\n      \"tarball\": \"URL\"\n    }\n}\n"),
            ("Gemfile.lock", "GEM\n  remote: URL\n  specs:\n    pad (V)\n"),
            ("go.sum", "pad V h1:URL\n"),
            ("gradle.lockfile", "# URL\ng:pad:V=runtime\n"),
        ];
        for (path, template) in cases {
            let [old, new] = [("v1", "https://a.example/x"), ("v2", "https://b.example/x")]
                .map(|(version, url)| template.replace('V', version).replace("URL", url));
            let digest = render_digest(path, &old, &new).unwrap();
            assert!(digest.contains("pad v1 -> v2") && digest.contains("b.example"), "{digest}");
        }
    }

    #[test]
    fn digest_of_unchanged_version_lists_changed_checksum() {
        let digest = render_digest("go.sum", "pad v1 h1:old\n", "pad v1 h1:new\n").unwrap();
        assert!(digest.contains("pad v1: +pad v1 h1:new; -pad v1 h1:old"), "{digest}");
    }

    #[test]
    fn digest_of_unparsable_lock_file_is_none() {
        assert_eq!(render_digest("Cargo.lock", "", "<<<<<<< HEAD\n"), None);
        assert_eq!(render_digest("yarn.lock", "", "anything else\n"), None);
    }
}
