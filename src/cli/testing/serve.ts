import assert from "node:assert/strict";
import { parseCommandLine, UsageError } from "../parse.ts";

export const REPOSITORY = "--model-repository=models";

/** Parses flags that follow a repository. */
export function serve(...flags: string[]) {
  const command = parseCommandLine([REPOSITORY, ...flags]);
  assert.equal(command.action, "serve");
  return command;
}

/** The message of the `UsageError` that these flags cause. */
export function refusal(...flags: string[]): string {
  try {
    serve(...flags);
  } catch (error) {
    if (error instanceof UsageError) return error.message;
    throw error;
  }
  assert.fail(`${flags.join(" ")} was accepted`);
}
