//! Finds the project files that a command executes.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use review_core::text;

const INTERPRETERS: [&str; 10] =
    ["sh", "bash", "zsh", "source", ".", "python", "node", "ruby", "perl", "exec"];

const CURRENT_DIRECTORY_PREFIXES: [&str; 3] = ["./", "$PWD/", "${PWD}/"];

/// Lists the `files` under `root` and the scripts that they invoke, transitively, as paths relative
/// to `root`.
pub fn list_transitive_scripts(mut files: Vec<PathBuf>, root: &Path) -> Vec<String> {
    let mut scripts = Vec::new();
    while let Some(file) = files.pop() {
        let relative_path = file.strip_prefix(root).map(text::to_slash_path);
        if let Some(name) = relative_path.ok().filter(|name| !scripts.contains(name)) {
            files.extend(find_invoked_files(
                &std::fs::read_to_string(&file).unwrap_or_default(),
                root,
            ));
            scripts.push(name);
        }
    }
    scripts
}

/// The files under `root` that `script`, a command line or a script's text, appears to execute.
pub fn find_invoked_files(script: &str, root: &Path) -> Vec<PathBuf> {
    // A quoted string may be a file name with a space or a whole command, so `script` is tokenized
    // both ways.
    let unquoted_words = script.split(|c: char| c.is_whitespace() || "\"'`;|&(),[]<>".contains(c));
    let unquoted_words =
        unquoted_words.filter(|word| !word.is_empty()).map(str::to_owned).collect_vec();
    let commands = script.split(['\n', ';', '|', '&', '>']).filter_map(shlex::split).collect_vec();
    let programs =
        commands.iter().filter_map(|words| words.first()).filter(|word| word.contains('/'));
    let directories = unquoted_words
        .iter()
        .tuple_windows()
        .filter(|(previous, _)| ["cd", "-C"].contains(&previous.as_str()));
    let directories =
        directories.map(|(_, directory)| directory.as_str()).chain([""]).collect_vec();
    let names = commands
        .iter()
        .chain([&unquoted_words])
        .flat_map(|words| list_candidate_names(words))
        .chain(programs.cloned());
    names
        .flat_map(|name| {
            let name = CURRENT_DIRECTORY_PREFIXES
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix))
                .unwrap_or(&name);
            directories.iter().map(|directory| Path::new(directory).join(name)).collect_vec()
        })
        .filter(|path| !path.components().contains(&Component::ParentDir))
        .map(|path| root.join(path))
        .filter(|path| path.is_file())
        .unique()
        .collect()
}

/// The file names that `words` may execute.
fn list_candidate_names(words: &[String]) -> impl Iterator<Item = String> {
    words.iter().enumerate().flat_map(|(index, word)| {
        let program = word.rsplit('/').next().unwrap_or(word);
        let mut rest = words[index + 1..].iter();
        match program.trim_end_matches(|c: char| c.is_ascii_digit()) {
            _ if CURRENT_DIRECTORY_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) => {
                vec![word.clone()]
            }
            "-m" => rest.next().map_or(Vec::new(), |module| {
                let module = module.replace('.', "/");
                vec![format!("{module}.py"), format!("{module}/__main__.py")]
            }),
            "make" => ["GNUmakefile", "makefile", "Makefile"].map(String::from).into(),
            "just" => ["justfile", "Justfile"].map(String::from).into(),
            program if INTERPRETERS.contains(&program) => {
                Vec::from_iter(rest.find(|word| !word.starts_with(['-', '<'])).cloned())
            }
            _ => Vec::new(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_invoked_files_any_invocation_style_returns_script() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("t")).unwrap();
        for file in ["t/run.sh", "t/a b.sh", "t/main.py", "Makefile", "data"] {
            std::fs::write(root.path().join(file), "").unwrap();
        }
        for (command, file) in [
            ("t/run.sh data", "t/run.sh"),
            ("sh -e t/run.sh>/dev/null", "t/run.sh"),
            ("sh < t/run.sh", "t/run.sh"),
            ("bash -c 'sh t/run.sh'", "t/run.sh"),
            ("\"$PWD/t/run.sh\"", "t/run.sh"),
            ("cd t && sh run.sh", "t/run.sh"),
            ("sh 't/a b.sh' | grep -q x data", "t/a b.sh"),
            ("python3 -m t.main", "t/main.py"),
            ("make test", "Makefile"),
        ] {
            assert_eq!(
                find_invoked_files(command, root.path()),
                [root.path().join(file)],
                "{command}"
            );
        }
    }
}
