#!/usr/bin/env node
import { writeSync } from "node:fs";
import { messageOf, StatusError } from "../base/status.ts";
import { VERSION } from "../server/version.ts";
import { parseCommandLine, UsageError } from "./parse.ts";
import { print } from "./print.ts";

async function main(argv: readonly string[]): Promise<number> {
  const command = parseCommandLine(argv);
  switch (command.action) {
    case "serve":
      return (await import("./run.ts")).runServer(command.options, command.notices);
    case "serve target":
      return (await import("./commands/serve.ts")).serveTarget(command);
    case "pull":
      return (await import("./commands/pull.ts")).pull(command);
    case "cache":
      return (await import("./commands/cache.ts")).runCache(command);
    case "diff":
      return (await import("./commands/diff.ts")).runDiff(command);
    case "tune":
      return (await import("./commands/tune.ts")).runTune(command);
    case "record":
      return (await import("./commands/record.ts")).record(command);
    case "check": {
      const { text, status } = await (await import("../check/run.ts")).runCheck(command);
      await print(text);
      return status;
    }
    case "help":
    case "version":
      await print(command.action === "help" ? command.text : VERSION);
      return 0;
  }
}

function report(error: unknown): number {
  const expected = error instanceof UsageError || error instanceof StatusError;
  writeSync(2, `error: ${expected || !(error instanceof Error) ? messageOf(error) : error.stack}\n`);
  return 1;
}

process.exit(await main(process.argv.slice(2)).catch(report));
