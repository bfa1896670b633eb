import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import type { Step } from "../ensemble.ts";
import { type Folder, lines, type Parameters, parameterLines } from "../folder.ts";
import type { Source } from "../source.ts";
import { checkpointFiles } from "./checkpoint.ts";

/** A hub model's files for transformers. */
export interface Checkpoint {
  readonly source: Source;
  readonly paths: readonly string[];
}

/** A Python model that runs a checkpoint. */
export interface Script {
  /** The file of pipeline/python that becomes its model.py. */
  readonly script: string;
  /** The other files there that it imports, beside checkpoint.py and rows.py. */
  readonly imports?: readonly string[];
  /** Lines of its requirements.txt, beside those that all have. */
  readonly requirements?: readonly string[];
  /** Lines of its config.pbtxt. */
  readonly declarations: readonly string[];
  readonly parameters?: Parameters;
  readonly maxBatchSize?: number;
}

/** The oldest that fit. Despina's own environment pins versions within them. */
const REQUIREMENTS = ["torch>=2.6", "transformers>=5.0,<6"];
const MAX_BATCH_SIZE = 32;

export async function readCheckpoint(source: Source): Promise<Checkpoint> {
  return { source, paths: await checkpointFiles(source) };
}

export function transformersFolder({ source, paths }: Checkpoint, script: Script): Folder {
  const imports = ["checkpoint.py", "rows.py", ...(script.imports ?? [])];
  return {
    "config.pbtxt": lines(
      'backend: "python"',
      `max_batch_size: ${script.maxBatchSize ?? MAX_BATCH_SIZE}`,
      ...script.declarations,
      "dynamic_batching { }",
      ...parameterLines({
        [OWN_PARAMETERS.environment]: "transformers",
        trust_remote_code: source.choices.trustsCode,
        ...script.parameters,
      }),
    ),
    "requirements.txt": lines(...REQUIREMENTS, ...(script.requirements ?? [])),
    "1/model.py": { template: `python/${script.script}` },
    ...Object.fromEntries(imports.map((name) => [`1/${name}`, { template: `python/${name}` }])),
    ...Object.fromEntries(paths.map((path) => [`1/pretrained/${path}`, { hub: path }])),
  };
}

export function transformersStep(
  checkpoint: Checkpoint,
  use: Script & Pick<Step, "inputs" | "outputs">,
): Step {
  const { inputs, outputs } = use;
  return { role: "transformers", folder: transformersFolder(checkpoint, use), inputs, outputs };
}
