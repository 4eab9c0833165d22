//! Classifies a file by its name: prose that can be a spec, or source code that cannot.

use std::path::Path;

const DOCUMENT_EXTENSIONS: [&str; 7] = ["md", "markdown", "rst", "adoc", "asciidoc", "org", "txt"];
/// The prefixes of the `.txt` files that build tools read.
const BUILD_FILE_PREFIXES: [&str; 4] = ["cmakelists", "requirements", "constraints", "conanfile"];

const SOURCE_EXTENSIONS: [&str; 38] = [
    "bash", "c", "cc", "cjs", "clj", "cpp", "cs", "cxx", "dart", "erl", "ex", "exs", "go", "h",
    "hpp", "hs", "java", "js", "jsx", "kt", "lua", "m", "mjs", "ml", "php", "pl", "ps1", "py",
    "rb", "rs", "scala", "sh", "svelte", "swift", "ts", "tsx", "vue", "zig",
];

/// Whether `path` names a program's source code, which the checks of a change must run on.
pub fn is_source_code(path: &str) -> bool {
    has_extension(path, &SOURCE_EXTENSIONS)
}

/// Whether `path` names prose, whose review as a spec leaves out no check that it could break.
pub fn is_document(path: &str) -> bool {
    let path = path.to_lowercase();
    let is_build_file = has_extension(&path, &["txt"])
        && (path.split(['/', '-', '_', '.']))
            .any(|word| BUILD_FILE_PREFIXES.iter().any(|prefix| word.starts_with(prefix)));
    has_extension(&path, &DOCUMENT_EXTENSIONS) && !is_build_file
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    Path::new(path).extension().is_some_and(|extension| {
        extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
    })
}
