//! Splits each package manager's lock file into packages.

use regex::Regex;
use serde_json::Value;

use self::Format::{Json, Lines, Toml};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Toml,
    /// A pattern with the groups `name` and `version` matches the start of each package's entry.
    Lines(&'static str),
}

const FORMATS: [(&str, Format); 17] = [
    ("Cargo.lock", Toml),
    ("poetry.lock", Toml),
    ("uv.lock", Toml),
    ("pdm.lock", Toml),
    ("package-lock.json", Json),
    ("npm-shrinkwrap.json", Json),
    ("Pipfile.lock", Json),
    ("composer.lock", Json),
    ("packages.lock.json", Json),
    ("flake.lock", Json),
    ("yarn.lock", Lines(r#"^"?(?<name>@?[^@\s]+)@.*:\n +version:? "?(?<version>[^"\s]+)"#)),
    ("pnpm-lock.yaml", Lines(r"^  '?/?(?<name>@?[^@\s']+)[@/](?<version>[^\s'(]+).*:(?: \{\})?$")),
    ("bun.lock", Lines(r#"^ +"[^"]+": \["(?<name>@?[^@"]+)@(?<version>[^"]+)""#)),
    ("deno.lock", Lines(r#"^ +"(?<name>@?[^@"]+)@(?<version>[^"]+)": \{"#)),
    ("go.sum", Lines(r"^(?<name>\S+) (?<version>v[^\s/]+)")),
    ("Gemfile.lock", Lines(r"^    (?<name>\S+) \((?<version>[^)]+)\)")),
    ("gradle.lockfile", Lines(r"^(?<name>[^:#\s]+:[^:\s]+):(?<version>[^=\s]+)=")),
];

/// The lock files that are not parsed into packages.
pub const UNPARSED_FILE_NAMES: [&str; 17] = [
    "pubspec.lock",
    "Podfile.lock",
    "Package.resolved",
    "Cartfile.resolved",
    "mix.lock",
    "rebar.lock",
    "conan.lock",
    "pixi.lock",
    "conda-lock.yml",
    "pylock.toml",
    "renv.lock",
    "paket.lock",
    "stack.yaml.lock",
    "go.work.sum",
    "MODULE.bazel.lock",
    "Chart.lock",
    ".terraform.lock.hcl",
];

/// Keys that describe a package, and do not affect what is installed.
const DESCRIPTIVE_KEYS: [&str; 8] =
    ["funding", "homepage", "support", "authors", "license", "description", "deprecated", "time"];
/// Keys that say where a package comes from.
const SOURCE_KEYS: [&str; 6] = ["source", "resolved", "original", "git", "path", "index"];

pub struct Package {
    pub name: String,
    pub version: String,
    /// The rest of the package's entry, one value or source line per item.
    pub fields: Vec<String>,
    /// The package's sources that are not URLs, such as directories.
    pub local_sources: Vec<String>,
}

/// The format of the lock file at `path`, if it is one.
pub fn find_format(path: &str) -> Option<Format> {
    let file_name = path.rsplit('/').next()?;
    FORMATS.iter().find_map(|(name, format)| (*name == file_name).then_some(*format))
}

/// Parses the packages in `text`, followed by an unnamed package with all other content. Returns
/// `None` if `text` is invalid.
pub fn parse_packages(format: Format, text: &str) -> Option<Vec<Package>> {
    let (mut packages, mut remainder) = (Vec::new(), Package::new("", ""));
    match format {
        _ if text.trim().is_empty() => {}
        Json => {
            collect_packages("", &serde_json::from_str(text).ok()?, &mut remainder, &mut packages);
        }
        Toml => collect_packages("", &toml::from_str(text).ok()?, &mut remainder, &mut packages),
        Lines(pattern) => {
            let pattern = Regex::new(&format!("(?m){pattern}")).expect("the pattern is valid");
            let mut entries = pattern.captures_iter(text).peekable();
            let get_start = |entry: &regex::Captures<'_>| entry.get_match().start();
            remainder.add_lines(&text[..entries.peek().map(get_start)?]);
            while let Some(entry) = entries.next() {
                let end = entries.peek().map_or(text.len(), get_start);
                let package = packages.push_mut(Package::new(&entry["name"], &entry["version"]));
                package.add_lines(&text[get_start(&entry)..end]);
            }
        }
    }
    packages.push(remainder);
    Some(packages)
}

/// Adds `value`, which is stored under `key`, to `owner`, or to `packages` if it is a package.
fn collect_packages(key: &str, value: &Value, owner: &mut Package, packages: &mut Vec<Package>) {
    match value {
        Value::Object(fields) => {
            let mut package = get_version(value).map(|version| {
                let directory = key.rsplit("node_modules/").next().unwrap_or(key);
                let name = match value["name"].as_str() {
                    // An alias installs another package under the directory's name.
                    Some(name) if directory != key && directory != name => {
                        &format!("{directory} (alias of {name})")
                    }
                    name => name.unwrap_or(directory),
                };
                Package::new(name, version)
            });
            let (parent_key, is_package) = (key, package.is_some());
            let owner = package.as_mut().unwrap_or(owner);
            for (key, value) in fields {
                if DESCRIPTIVE_KEYS.contains(&key.as_str()) && get_version(value).is_none() {
                    continue;
                }
                let source = (SOURCE_KEYS.contains(&key.as_str()) && get_version(value).is_none())
                    .then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
                let is_local =
                    |source: &String| !source.contains("://") && *source != owner.version;
                owner.local_sources.extend(source.filter(is_local));
                let is_nested =
                    get_version(value).is_none() && !is_package && !parent_key.is_empty();
                let label = if is_nested { &format!("{parent_key}.{key}") } else { key };
                collect_packages(label, value, owner, packages);
            }
            packages.extend(package);
        }
        Value::Array(items) => {
            for item in items {
                collect_packages(key, item, owner, packages);
            }
        }
        scalar => owner.fields.push(format!("{key}: {scalar}")),
    }
}

fn get_version(entry: &Value) -> Option<&str> {
    // NuGet records the version under `resolved`, and Nix the revision under `locked`.
    let nuget = entry.get("contentHash").and(entry.get("resolved"));
    let version = entry.get("version").or(nuget).or(entry.pointer("/locked/rev"));
    version.map_or((entry["link"] == true).then_some("(link)"), Value::as_str)
}

impl Package {
    fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            fields: Vec::new(),
            local_sources: Vec::new(),
        }
    }

    fn add_lines(&mut self, text: &str) {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        self.fields.extend(lines.map(str::to_owned));
    }
}
