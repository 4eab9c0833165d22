//! Describes the tool calls of an agent, for progress output. Nothing is decided from them.

use serde_json::Value;

/// The arguments that can name what a tool acts on, the most specific first.
const TARGET_KEYS: [&str; 8] =
    ["command", "pattern", "query", "text", "file_path", "filePath", "path", "dir_path"];

/// The tool's `name`, followed by the command, search text or path in its `arguments`.
pub fn describe_tool_call(name: &str, arguments: &Value) -> String {
    let mut targets = TARGET_KEYS.iter().filter_map(|key| arguments[key].as_str());
    targets
        .find(|target| !target.is_empty())
        .map_or(name.into(), |target| format!("{name} {target}"))
}

/// Describes each tool call that a CLI's `event` reports. The CLIs' events do not overlap.
pub fn list_tool_calls(event: &Value) -> Vec<String> {
    let describe = |name: &Value, arguments| Some(describe_tool_call(name.as_str()?, arguments));
    let (item, part) = (&event["item"], &event["part"]);
    match event["type"].as_str().unwrap_or_default() {
        // Claude Code
        "assistant" => list_elements(&event["message"]["content"])
            .filter(|block| block["type"] == "tool_use" && block["name"] != "StructuredOutput")
            .filter_map(|block| describe(&block["name"], &block["input"]))
            .collect(),
        // Codex
        "item.started" if item["type"] == "command_execution" => {
            vec![describe_tool_call("run", item)]
        }
        "item.completed" if item["type"] == "file_change" => list_elements(&item["changes"])
            .map(|change| describe_tool_call("edit", change))
            .collect(),
        // Gemini CLI, then OpenCode
        "tool_use" => Vec::from_iter(
            describe(&event["tool_name"], &event["parameters"])
                .or_else(|| describe(&part["tool"], &part["state"]["input"])),
        ),
        // Pi
        "tool_execution_start" => Vec::from_iter(describe(&event["toolName"], &event["args"])),
        _ => Vec::new(),
    }
}

fn list_elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
