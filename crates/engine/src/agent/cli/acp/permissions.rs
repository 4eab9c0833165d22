//! Which tool calls an agent may make.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{ToolCallContent, ToolCallUpdateFields, ToolKind};
use serde_json::{Map, Value};

pub struct Permissions {
    /// The canonical path of the only directory that the agent may access.
    pub workspace: PathBuf,
    /// The directory against which the agent resolves a relative path.
    pub current_directory: PathBuf,
    pub is_editor: bool,
    pub allow_shell: bool,
}

/// What an agent has reported about one tool call, over all of its updates.
#[derive(Default)]
pub struct ToolAccess {
    /// An agent may report an edit as a read, while it asks for access to the path.
    kinds: Vec<ToolKind>,
    paths: Vec<PathBuf>,
}

impl ToolAccess {
    pub fn add_fields(
        &mut self,
        fields: ToolCallUpdateFields,
        metadata: Option<&Map<String, Value>>,
    ) {
        let kinds = fields.kind.into_iter().chain(metadata.and_then(parse_goose_kind));
        self.kinds.extend(kinds.filter(|kind| *kind != ToolKind::Other));
        let locations = fields.locations.into_iter().flatten().map(|location| location.path);
        let diff_paths = fields.content.into_iter().flatten().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(diff.path),
            _ => None,
        });
        let input_path =
            fields.raw_input.and_then(|input| input["path"].as_str().map(PathBuf::from));
        self.paths.extend(locations.chain(diff_paths).chain(input_path));
    }
}

impl Permissions {
    pub fn grants_shell(&self) -> bool {
        self.is_editor && self.allow_shell
    }

    /// Whether to grant a request for `access`. A call of unknown kind or target is denied.
    pub fn grants_access(&self, access: &ToolAccess) -> bool {
        let is_inside = !access.paths.is_empty() && self.contains_paths(access);
        let grants_kind = |kind: &ToolKind| match kind {
            ToolKind::Think => true,
            ToolKind::Read | ToolKind::Search => is_inside,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => self.is_editor && is_inside,
            ToolKind::Execute => self.grants_shell(),
            _ => false,
        };
        !access.kinds.is_empty() && access.kinds.iter().all(grants_kind)
    }

    /// Describes the forbidden side effect of a completed call, if it had one.
    pub fn find_violation(&self, access: &ToolAccess) -> Option<&'static str> {
        access.kinds.iter().find_map(|kind| match kind {
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move if !self.is_editor => {
                Some("modified a file as a reviewer")
            }
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move if !self.contains_paths(access) => {
                Some("modified a file outside the workspace")
            }
            ToolKind::Execute if !self.allow_shell => Some("ran a shell command"),
            _ => None,
        })
    }

    fn contains_paths(&self, access: &ToolAccess) -> bool {
        access.paths.iter().all(|path| {
            resolve_path(&self.current_directory.join(path))
                .is_some_and(|path| path.starts_with(&self.workspace))
        })
    }
}

/// The canonical form of `path`, whose last components need not exist. `None` if it has a dangling
/// symbolic link, or a `..` that cannot be resolved.
fn resolve_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let missing = path.strip_prefix(existing).ok()?;
    let is_plain = missing.components().all(|component| matches!(component, Component::Normal(_)));
    Some(dunce::canonicalize(existing).ok().filter(|_| is_plain)?.join(missing))
}

/// Goose reports every tool's kind as `other`, and its name in the call's metadata.
fn parse_goose_kind(metadata: &Map<String, Value>) -> Option<ToolKind> {
    let name = metadata.get("goose")?["toolCall"]["toolName"].as_str()?;
    match name.trim_start_matches("developer__") {
        "read" | "tree" => Some(ToolKind::Read),
        "write" | "edit" => Some(ToolKind::Edit),
        "shell" => Some(ToolKind::Execute),
        _ => None,
    }
}
