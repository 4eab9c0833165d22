//! Derives a Python project's own check commands from its configuration files.

use std::path::Path;

use review_core::text;
use serde_json::Value;

pub struct PythonProject<'a> {
    root: &'a Path,
    pyproject: Value,
}

impl<'a> PythonProject<'a> {
    pub fn load(root: &'a Path) -> Self {
        let text = read_text(root, "pyproject.toml").unwrap_or_default();
        Self { root, pyproject: toml::from_str(&text).unwrap_or_default() }
    }

    pub fn find_setup_command(&self) -> Option<String> {
        let backend = self.pyproject["build-system"]["build-backend"].as_str().unwrap_or_default();
        let has_native_extension =
            ["maturin", "scikit_build", "mesonpy"].iter().any(|name| backend.starts_with(name))
                || self.pyproject["tool"]["setuptools"]["ext-modules"].is_array()
                || read_text(self.root, "setup.py").is_some_and(|script| {
                    script.contains("ext_modules") || script.contains("rust_extensions")
                });
        if self.has_path("poetry.lock") {
            Some("poetry install".into())
        } else {
            (has_native_extension && !self.has_path("uv.lock"))
                .then(|| "python3 -m pip install -e .".into())
        }
    }

    /// The linters that the project both configures and has available.
    pub fn list_linters(&self) -> Vec<String> {
        let has_ruff = self.pyproject["tool"]["ruff"].is_object()
            || self.has_path("ruff.toml")
            || self.has_path(".ruff.toml");
        let ruff = has_ruff.then(|| self.format_command("ruff", " check")).flatten();
        let mypy = self
            .find_mypy_arguments()
            .and_then(|arguments| self.format_command("mypy", &arguments));
        ruff.into_iter().chain(mypy).collect()
    }

    /// The formatter that the project both configures and has available. Ruff's presence alone shows
    /// only that it lints, so a table or a pre-commit hook must name its formatter.
    pub fn find_format_command(&self) -> Option<String> {
        let tools = &self.pyproject["tool"];
        let hooks = read_text(self.root, ".pre-commit-config.yaml").unwrap_or_default();
        let ruff_files = ["ruff.toml", ".ruff.toml"].map(|name| read_text(self.root, name));
        let uses_ruff_format = tools["ruff"]["format"].is_object()
            || ruff_files.iter().flatten().any(|text| text.contains("[format]"))
            || hooks.contains("ruff-format");
        let uses_black = tools["black"].is_object() || hooks.contains("id: black");
        let ruff = uses_ruff_format.then(|| self.format_command("ruff", " format")).flatten();
        ruff.or_else(|| uses_black.then(|| self.format_command("black", " ."))?)
    }

    pub fn find_test_command(&self) -> Option<String> {
        let is_configured =
            self.pyproject["tool"]["pytest"].is_object() || self.has_path("pytest.ini");
        let directory = ["tests", "test"].into_iter().find(|name| self.has_path(name));
        if !is_configured && directory.is_none() && !self.has_path("conftest.py") {
            return None;
        }
        self.format_command("pytest", "").or_else(|| {
            match directory.filter(|directory| !is_configured && self.uses_unittest(directory)) {
                Some(directory) => {
                    Some(format!("{} -m unittest discover -s {directory}", self.get_interpreter()))
                }
                None => Some(format!("{} -m pytest", self.get_interpreter())),
            }
        })
    }

    /// Returns an empty string if the configuration selects the files, or else the project's
    /// package.
    fn find_mypy_arguments(&self) -> Option<String> {
        const SELECTING_KEYS: [&str; 3] = ["files", "packages", "modules"];
        let mut ini_files = ["mypy.ini", ".mypy.ini", "setup.cfg"]
            .into_iter()
            .filter_map(|name| read_text(self.root, name));
        let selects_files = if let Some(ini) = ini_files.find(|text| text.contains("[mypy]")) {
            let section = ini.lines().skip_while(|line| line.trim() != "[mypy]").skip(1);
            let mut lines = section.take_while(|line| !line.starts_with('['));
            lines.any(|line| {
                line.split_once('=').is_some_and(|(key, _)| SELECTING_KEYS.contains(&key.trim()))
            })
        } else {
            let table = self.pyproject["tool"]["mypy"].as_object()?;
            SELECTING_KEYS.iter().any(|key| table.contains_key(*key))
        };
        if selects_files {
            return Some(String::new());
        }
        let package =
            self.pyproject["project"]["name"].as_str().unwrap_or_default().replace('-', "_");
        let directory =
            ["src", &package].into_iter().find(|name| !name.is_empty() && self.has_path(name))?;
        Some(format!(" {}", text::shell_quote(directory)))
    }

    /// The command that runs `tool`, if the project's environment has it.
    fn format_command(&self, tool: &str, arguments: &str) -> Option<String> {
        if self.has_path("uv.lock") {
            Some(format!("uv run{} {tool}{arguments}", self.find_uv_flag(tool)?))
        } else if let Some(lock) = read_text(self.root, "poetry.lock") {
            lock.contains(&format!("name = \"{tool}\""))
                .then(|| format!("poetry run {tool}{arguments}"))
        } else {
            let is_in_venv =
                PROJECT_VENVS.iter().any(|venv| self.has_path(&format!("{venv}/bin/{tool}")));
            (is_in_venv || which::which(tool).is_ok())
                .then(|| format!("python3 -m {tool}{arguments}"))
        }
    }

    /// The flag that makes `uv run` install `tool`: none for a default dependency group.
    fn find_uv_flag(&self, tool: &str) -> Option<String> {
        let lists_tool = |requirements: &Value| {
            let requirements =
                requirements.as_array().into_iter().flatten().filter_map(Value::as_str);
            let mut names = requirements
                .filter_map(|requirement| requirement.split(|c: char| !c.is_alphanumeric()).next());
            names.any(|name| name == tool)
        };
        let find_name = |table: &Value| {
            table
                .as_object()?
                .iter()
                .find(|(_, requirements)| lists_tool(requirements))
                .map(|(name, _)| name.clone())
        };
        let (project, groups) = (&self.pyproject["project"], &self.pyproject["dependency-groups"]);
        let defaults = [
            &groups["dev"],
            &self.pyproject["tool"]["uv"]["dev-dependencies"],
            &project["dependencies"],
        ];
        if defaults.into_iter().any(lists_tool) {
            return Some(String::new());
        }
        let group = find_name(groups).map(|name| format!(" --group {}", text::shell_quote(&name)));
        group.or_else(|| {
            Some(format!(
                " --extra {}",
                text::shell_quote(&find_name(&project["optional-dependencies"])?)
            ))
        })
    }

    /// Whether `unittest` would find tests in `directory`. `unittest` succeeds even with no tests.
    fn uses_unittest(&self, directory: &str) -> bool {
        let files = std::fs::read_dir(self.root.join(directory)).into_iter().flatten().flatten();
        let texts =
            files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect::<Vec<_>>();
        texts.iter().any(|text| text.contains("TestCase"))
            && !texts.iter().any(|text| text.contains("\ndef test"))
    }

    fn get_interpreter(&self) -> &'static str {
        if self.has_path("uv.lock") {
            "uv run python"
        } else if self.has_path("poetry.lock") {
            "poetry run python"
        } else {
            "python3"
        }
    }

    fn has_path(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }
}

fn read_text(root: &Path, name: &str) -> Option<String> {
    std::fs::read(root.join(name)).ok().map(|bytes| text::decode_document(&bytes))
}

/// The conventional directories of a project's virtual environment.
pub const PROJECT_VENVS: [&str; 2] = [".venv", "venv"];
