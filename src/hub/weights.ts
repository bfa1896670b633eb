import { basename, dirname, join } from "node:path";
import { shellQuoted } from "../base/shell-quoted.ts";
import { invalid, quote, type StatusError } from "../base/status.ts";
import type { ModelFiles } from "./files.ts";

/** Paths inside a hub model. */
export interface Weights {
  readonly graph: string;
  /** Tensors that the graph keeps in files beside it. */
  readonly externalData: readonly string[];
}

const USUAL_PLACES = ["onnx/model.onnx", "model.onnx"];
const MAX_NAMED = 12;

export function exportAdvice(files: ModelFiles, flags: string = ""): string {
  const folder = shellQuoted(`${files.name}-onnx`);
  return (
    "Export it, and serve the result:\n" +
    "  pip install 'optimum[onnx]' sentence-transformers\n" +
    `  optimum-cli export onnx --model ${shellQuoted(files.id)}${flags} ${folder}\n` +
    `  despina serve ${folder}`
  );
}

export function findWeights(files: ModelFiles, chosen: string | undefined): Weights {
  const all = files.paths.filter((path) => path.endsWith(".onnx"));
  if (all.length === 0) {
    // The exporter finds a hub model's task by itself, and a folder's only when told.
    const task = files.label.startsWith("hf:") ? "" : " --task TASK";
    const tasks =
      task && "\nTASK is feature-extraction, or text-classification for a classifier or a reranker.";
    throw invalid(`${files.label} has no ONNX weights. ${exportAdvice(files, task)}${tasks}`);
  }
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
export function findBeside(files: ModelFiles, { graph }: Weights, name: string): string {
  return files.paths.includes(name) ? name : join(dirname(graph), basename(name));
}

function noSuchFile(files: ModelFiles, name: string, all: readonly string[]): StatusError {
  const named = all.slice(0, MAX_NAMED).join(", ") + (all.length > MAX_NAMED ? ", ..." : "");
  return invalid(`${files.label} has no ${quote(name)}. Choose one with --onnx-file: ${named}`);
}
