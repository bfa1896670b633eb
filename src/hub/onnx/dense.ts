import { join } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import type { HubFiles } from "../files.ts";
import type { FileContent, Folder } from "../folder.ts";
import type { Stage } from "../sentence-settings.ts";
import { OTHER_WEIGHTS } from "./weights.ts";

/** What the pooling step does after it has pooled. */
export interface Stages {
  /** "normalize", or a folder beside its model.ts. */
  readonly names: readonly string[];
  readonly files: Folder;
}

/** Those of pipeline/pooling/dense.ts. */
const ACTIVATIONS = /^torch\.nn\.(.*\.)?(Identity|Tanh|ReLU|Sigmoid|SiLU|GELU)$/;
const WEIGHTS = "model.safetensors";

/** `holder` is the model whose files name the stages: `files`, or its original. */
export function stagesOf(stages: readonly Stage[], files: HubFiles, holder: HubFiles): Stages {
  const folder: Record<string, FileContent> = {};
  const names = stages.map((stage, at) => {
    if (stage.kind === "Normalize") return "normalize";
    const { path, config } = stage;
    const subject = `the stage ${quote(path)} of ${holder.label}`;
    if (!holder.paths.includes(join(path, WEIGHTS))) {
      throw invalid(
        `${subject} has no ${WEIGHTS}, and a pickle can run code when it is read. If you trust its publisher, serve ` +
          `${holder.label} with --weights=safetensors --trust-remote-code.`,
      );
    }
    if (holder !== files) throw invalid(`${files.label} lacks ${subject}. Serve that model in its place.`);
    const activation = String(config.activation_function ?? "torch.nn.Tanh");
    if (!ACTIVATIONS.test(activation))
      throw invalid(
        `${subject} has the activation ${quote(activation)}, which needs PyTorch. ${OTHER_WEIGHTS}`,
      );
    const name = `dense-${at + 1}`;
    for (const file of ["config.json", WEIGHTS]) folder[`1/${name}/${file}`] = { hub: join(path, file) };
    return name;
  });
  return { names, files: folder };
}
