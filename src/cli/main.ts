#!/usr/bin/env node
import { writeSync } from "node:fs";
import { messageOf, StatusError } from "../base/status.ts";
import { VERSION } from "../server/version.ts";
import { parseCommandLine, UsageError } from "./parse.ts";
import { runServer } from "./run.ts";

async function main(argv: readonly string[]): Promise<number> {
  const command = parseCommandLine(argv);
  if (command.action === "serve") return runServer(command.options, command.notices);
  const text = command.action === "help" ? command.text : VERSION;
  await new Promise((resolve) => process.stdout.on("error", resolve).write(`${text.trimEnd()}\n`, resolve));
  return 0;
}

function report(error: unknown): number {
  const expected = error instanceof UsageError || error instanceof StatusError;
  writeSync(2, `error: ${expected || !(error instanceof Error) ? messageOf(error) : error.stack}\n`);
  return 1;
}

process.exit(await main(process.argv.slice(2)).catch(report));
