import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import type { Graph } from "./graph.ts";

const FILES_SHOWN = 5;

/** Throws if a file in which the graph at `path` keeps weights is missing or too short. */
export async function checkExternalData(path: string, { externalData }: Graph): Promise<void> {
  const faults: string[] = [];
  for (const [location, needed] of externalData) {
    const found = await stat(join(dirname(path), location)).catch(() => undefined);
    if (!found?.isFile()) faults.push(`${quote(location)} is missing`);
    else if (found.size < needed) faults.push(`${quote(location)} has only ${found.size} of ${needed} bytes`);
  }
  if (faults.length === 0) return;
  const more = faults.length > FILES_SHOWN ? `, and ${faults.length - FILES_SHOWN} more are at fault` : "";
  throw invalid(
    `'${path}' keeps weights in files beside it, but ${faults.slice(0, FILES_SHOWN).join(", ")}${more}. ` +
      "Copy them with the graph; if they come from Git, run 'git lfs pull'.",
  );
}
