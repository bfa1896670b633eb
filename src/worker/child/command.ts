import { fileURLToPath } from "node:url";
import type { Command } from "../process-group.ts";

/** Runs one of our programs on the server's own Node.js. */
export function nodeCommand(main: URL, flags: readonly string[]): Command {
  // What is meant for the server, such as a debugger's port or a tracing agent, is not for its workers.
  const { NODE_OPTIONS: _, ...env } = process.env;
  return { program: process.execPath, args: [...flags, fileURLToPath(main)], env };
}
