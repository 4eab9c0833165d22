// An extension for Pi, which has no sandbox: it keeps Pi's file tools inside the worktree.
import { lstatSync, realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";

/**
 * The path with every link resolved. Its last parts need not exist; a dangling link throws.
 * @param {string} path
 * @returns {string}
 */
function real(path) {
  const exists = lstatSync(path, { throwIfNoEntry: false }) !== undefined;
  return exists ? realpathSync(path) : join(real(dirname(path)), basename(path));
}

/** @typedef {{ toolName: string, input: { path?: string } }} ToolCall */

/** @param {{ on: (name: string, handler: (call: ToolCall) => object | undefined) => void }} pi */
export default function (pi) {
  const root = realpathSync(process.cwd());
  pi.on("tool_call", (call) => {
    if (call.input.path === undefined) return undefined;
    // Pi is handed the path that was checked, so it has no `~` or `@` left to expand.
    call.input.path = real(resolve(root, call.input.path));
    const parts = relative(root, call.input.path).split(sep);
    const escapes = parts[0] === ".." || parts.some((part) => part.toLowerCase() === ".git");
    return escapes ? { block: true, reason: "That path is not inside the project." } : undefined;
  });
}
