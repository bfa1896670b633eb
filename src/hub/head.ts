import type { Graph, GraphTensorSpec } from "../backends/onnx/graph.ts";
import { invalid, quote, type StatusError } from "../base/status.ts";
import type { Task } from "./choices.ts";
import { fieldsOf, type HubFiles, type JsonFields } from "./files.ts";
import type { HubReport } from "./report.ts";
import type { SentenceSettings } from "./sentence-settings.ts";
import { exportAdvice } from "./weights.ts";

interface HeadInputs {
  readonly files: HubFiles;
  readonly graph: Graph;
  readonly config: JsonFields;
  readonly settings: SentenceSettings;
}

export type StepParameters = Readonly<Record<string, string | number | boolean>>;

/** The last step of a pipeline. */
export interface Head {
  /** The graph's output that it reads. */
  readonly source: GraphTensorSpec;
  /** The elements of an embedding, or the number of labels. -1 if no file says. */
  readonly width: number;
  readonly labels: readonly string[];
  readonly parameters: StepParameters;
}

export function embeddingHead({ files, graph, config, settings }: HeadInputs, report: HubReport): Head {
  const pooled = outputOf(graph, 2, ["sentence_embedding"]);
  if (pooled) {
    return {
      source: pooled,
      width: widthOf(pooled),
      labels: [],
      parameters: { normalize: settings.normalize },
    };
  }
  if (settings.unsupported) {
    const advice = exportAdvice(files, "embedding");
    throw invalid(
      `${files.label} has a stage ${quote(settings.unsupported)} that its ONNX file lacks. ${advice}`,
    );
  }
  const others = graph.outputs.map(({ name }) => name).filter((name) => !name.includes("logits"));
  const output = outputOf(graph, 3, ["last_hidden_state", "token_embeddings", ...others]);
  if (!output) throw noOutput(files, graph, "a vector for each token");
  const isStated = settings.pooling.length > 0;
  if (!isStated) {
    report.warn(
      `${files.label} does not say how to pool its tokens, so this takes their mean, normalised. ` +
        "To change that, run despina pull and edit the parameters of the last step.",
    );
  }
  const pooling = isStated ? settings.pooling : ["mean"];
  const hidden = widthOf(output) > 0 ? widthOf(output) : Number(config.hidden_size);
  return {
    source: output,
    width: Number.isInteger(hidden) && hidden > 0 ? hidden * pooling.length : -1,
    labels: [],
    parameters: { pooling: pooling.join(","), normalize: settings.normalize || !isStated },
  };
}

export function scoringHead({ files, graph, config, settings }: HeadInputs, task: Task): Head {
  const output = outputOf(graph, 2, [
    "logits",
    ...(graph.outputs.length === 1 ? [graph.outputs[0]?.name ?? ""] : []),
  ]);
  if (!output) throw noOutput(files, graph, "a score for each label");
  const named = labelsOf(config);
  const width = widthOf(output) > 0 ? widthOf(output) : named.length;
  if (task === "reranking" && width !== 1) {
    throw invalid(
      `${files.label} gives ${width} scores for a pair, and a reranker one. Use --task=classification.`,
    );
  }
  const labels = Array.from({ length: width }, (_, index) => named[index] ?? `LABEL_${index}`);
  // As sentence-transformers and transformers choose it.
  const stated =
    settings.activation ??
    fieldsOf(config.sentence_transformers).activation_fn ??
    config.sbert_ce_default_activation_function;
  const isRaw =
    config.problem_type === "regression" || (task === "reranking" && /Identity$/.test(String(stated)));
  const isExclusive = width > 1 && config.problem_type !== "multi_label_classification";
  return {
    source: output,
    width,
    labels,
    parameters: { activation: isRaw ? "none" : isExclusive ? "softmax" : "sigmoid" },
  };
}

/** Without `id2label`, transformers has two. */
export function labelsOf(config: JsonFields): string[] {
  const names = fieldsOf(config.id2label);
  const length = Object.keys(names).length || (config.num_labels === 1 ? 1 : 2);
  return Array.from({ length }, (_, index) =>
    String(names[index] ?? `LABEL_${index}`).replace(/[\r\n]+/g, " "),
  );
}

function outputOf({ outputs }: Graph, rank: number, names: readonly string[]): GraphTensorSpec | undefined {
  const floats = outputs.filter(({ datatype }) => datatype === "FP32" || datatype === "FP16");
  return names.flatMap((name) =>
    floats.filter((spec) => spec.name === name && spec.shape?.length === rank),
  )[0];
}

function widthOf({ shape }: GraphTensorSpec): number {
  return shape?.at(-1) || -1;
}

function noOutput(files: HubFiles, { outputs }: Graph, wanted: string): StatusError {
  const names = outputs.map(({ name }) => quote(name)).join(", ");
  return invalid(`the ONNX file of ${files.label} gives ${names}, and none is ${wanted}. Check --task.`);
}
