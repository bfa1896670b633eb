import { dirname, join } from "node:path";
import { shellQuoted } from "../base/shell-quoted.ts";
import { invalid, quote, type StatusError } from "../base/status.ts";
import type { Task } from "./choices.ts";
import type { HubFiles } from "./files.ts";
import { MODULES_FILE } from "./sentence-settings.ts";

/** Paths inside a hub model. */
export interface Weights {
  readonly graph: string;
  /** Tensors that the graph keeps in files beside it. */
  readonly externalData: readonly string[];
}

const USUAL_PLACES = ["onnx/model.onnx", "model.onnx"];
const MAX_NAMED = 12;

/** The exporter's own guesses fail for rerankers and for folders, so it is told the task and the library. */
export function exportAdvice(files: HubFiles, task: Task): string {
  const folder = shellQuoted(`${files.name}-onnx`);
  const pools = task === "embedding" && files.paths.includes(MODULES_FILE);
  const flags =
    `--task ${task === "embedding" ? "feature-extraction" : "text-classification"} ` +
    `--library-name ${pools ? "sentence_transformers" : "transformers"}`;
  return (
    "Export it, and serve the result:\n" +
    `  pip install 'optimum[onnxruntime]'${pools ? " sentence-transformers" : ""}\n` +
    `  optimum-cli export onnx --model ${shellQuoted(files.id)} ${flags} ${folder}\n` +
    `  despina serve ${folder}`
  );
}

/** Undefined if the model has no ONNX file at all. */
export function findWeights(files: HubFiles, chosen: string | undefined): Weights | undefined {
  const all = files.paths.filter((path) => path.endsWith(".onnx"));
  if (all.length === 0) return undefined;
  const candidates = chosen
    ? [chosen, `onnx/${chosen}`]
    : [...USUAL_PLACES, ...(all.length === 1 ? all : [])];
  const graph = candidates.find((path) => all.includes(path));
  if (!graph) throw noSuchFile(files, chosen ?? "model.onnx", all);
  const isData = (path: string): boolean =>
    path.startsWith(graph) && /^[._]data(_\d+)?$/.test(path.slice(graph.length));
  return { graph, externalData: files.paths.filter(isData) };
}

/** An export keeps the files that go with its weights beside them. */
export function findBeside(files: HubFiles, weights: Weights | undefined, name: string): string {
  return files.paths.includes(name) || !weights ? name : join(dirname(weights.graph), name);
}

function noSuchFile(files: HubFiles, name: string, all: readonly string[]): StatusError {
  const named = all.slice(0, MAX_NAMED).join(", ") + (all.length > MAX_NAMED ? ", ..." : "");
  return invalid(`${files.label} has no ${quote(name)}. Choose one with --onnx-file: ${named}`);
}
