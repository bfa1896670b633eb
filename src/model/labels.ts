import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { invalid, messageOf, quote } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

/** The names of the classes, by output. */
export type Labels = ReadonlyMap<string, readonly string[]>;

export async function readLabels(config: ModelConfig, directory: string): Promise<Labels> {
  const labels = new Map<string, readonly string[]>();
  for (const { name, labelFilename } of config.output) {
    if (labelFilename === "") continue;
    const bytes = await readFile(join(directory, labelFilename)).catch((error: unknown) => {
      throw invalid(
        `the label file ${quote(labelFilename)} of output ${quote(name)} cannot be read: ${messageOf(error)}. ` +
          "Put it beside config.pbtxt, or remove 'label_filename'.",
      );
    });
    // A label may be a space, as in a vocabulary of characters.
    const lines = decodeFile(bytes)
      .text.split("\n")
      .map((line) => line.trimEnd() || line);
    while (lines.at(-1) === "") lines.pop();
    labels.set(name, lines);
  }
  return labels;
}
