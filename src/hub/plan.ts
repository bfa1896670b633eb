import { invalid, quote, StatusError } from "../base/status.ts";
import { readJson } from "./files.ts";
import type { Models } from "./folder.ts";
import { architectureOf } from "./model-config.ts";
import { chooseGraph, findBeside, findGraph, graphsOf, hasOnnx } from "./onnx/weights.ts";
import type { Source } from "./source.ts";
import { TASKS } from "./tasks/table.ts";
import type { Task } from "./tasks/task.ts";
import { hasCheckpoint } from "./transformers/checkpoint.ts";

/** Before its config.json is read. */
export interface Unread extends Omit<Source, "config" | "findOriginal"> {
  findOriginal(config: Source["config"]): ReturnType<Source["findOriginal"]>;
}

/** Reads the small files first, so that a model that cannot be served costs no large download. */
export async function planModels(unread: Unread): Promise<Models> {
  const { files, choices } = unread;
  if (choices.onnxFile && choices.format === "safetensors")
    throw invalid("--onnx-file and --weights=safetensors contradict each other. Give one of them.");
  // An export in several graphs has no usual one, but its task can still be told.
  const graph = chooseGraph(files, choices.onnxFile) ?? graphsOf(files)[0];
  const config = await readJson(files, findBeside(files, graph, "config.json"));
  const source = { ...unread, config, findOriginal: () => unread.findOriginal(config) };
  const task = TASKS.find(({ name }) => name === choices.task) ?? detect(source);
  const prefersOnnx = hasOnnx(files) && (task.fromOnnx !== undefined || !hasCheckpoint(files));
  if ((choices.format ?? (choices.onnxFile || prefersOnnx ? "onnx" : "safetensors")) === "safetensors")
    return task.fromSafetensors(source);
  try {
    if (task.fromOnnx) return await task.fromOnnx(source, findGraph(files, choices.onnxFile));
  } catch (error) {
    const isUnusable = error instanceof StatusError && error.code === "INVALID_ARG";
    if (!isUnusable || choices.format || choices.onnxFile || !hasCheckpoint(files)) throw error;
    source.report.info(`taking the safetensors weights, because ${error.message.split(". ")[0]}`);
    return task.fromSafetensors(source);
  }
  const original = hasCheckpoint(files) ? undefined : await source.findOriginal();
  throw invalid(
    `the task ${task.name} runs from safetensors weights, not from ONNX. ` +
      (hasCheckpoint(files)
        ? "Leave out --weights and --onnx-file."
        : `Serve ${original?.label ?? "the model"} that ${files.label} was converted from.`),
  );
}

function detect({ files, config }: Source): Task {
  const clues = {
    paths: files.paths,
    tag: files.pipelineTag ?? "",
    architecture: architectureOf(config),
    config,
  };
  const task = TASKS.find((each) => each.detect(clues));
  if (task) return task;
  throw invalid(
    `${files.label} is a model for ${quote(clues.tag || clues.architecture)}. Despina's tasks are ` +
      `${TASKS.map(({ name }) => name).join(", ")}. If it does one of those, say so with --task; ` +
      "otherwise serve it as a .onnx file or from a Python model.",
  );
}
