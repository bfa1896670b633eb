import { shellQuoted } from "../../base/shell-quoted.ts";
import { quote } from "../../base/status.ts";
import { writePipeline } from "../../hub/pipeline.ts";
import { print } from "../print.ts";
import { TerminalReport } from "../terminal-report.ts";
import type { PullCommand } from "./pull-flags.ts";

/** Runs `despina pull`, and returns the exit status. */
export async function pull({ source, directory, choices }: PullCommand): Promise<number> {
  await using pipeline = await writePipeline(
    source,
    directory,
    { ...choices, weights: "copy" },
    new TerminalReport(),
  );
  await print(
    `Wrote the model ${quote(pipeline.name)}. To serve it:\n  despina serve ${shellQuoted(directory)}`,
  );
  return 0;
}
