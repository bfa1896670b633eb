import { dirname, join } from "node:path";
import { invalid, quote, type StatusError } from "../../base/status.ts";
import type { HubFiles } from "../files.ts";

/** Paths inside a hub model. */
export interface Weights {
  readonly graph: string;
  /** Tensors that the graph keeps in files beside it. */
  readonly externalData: readonly string[];
}

const USUAL_PLACES = ["onnx/model.onnx", "model.onnx"];
const MAX_NAMED = 12;

export const OTHER_WEIGHTS =
  "Serve its safetensors weights with --weights=safetensors, or those of its original.";

export function hasOnnx({ paths }: HubFiles): boolean {
  return paths.some((path) => path.endsWith(".onnx"));
}

export function findWeights(files: HubFiles, chosen: string | undefined): Weights {
  const all = files.paths.filter((path) => path.endsWith(".onnx"));
  if (all.length === 0)
    throw invalid(`${files.label} has no ONNX weights. Leave out --weights and --onnx-file.`);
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
export function findBeside(files: HubFiles, graph: string | undefined, name: string): string {
  return files.paths.includes(name) || !graph ? name : join(dirname(graph), name);
}

function noSuchFile(files: HubFiles, name: string, all: readonly string[]): StatusError {
  const named = all.slice(0, MAX_NAMED).join(", ") + (all.length > MAX_NAMED ? ", ..." : "");
  return invalid(`${files.label} has no ${quote(name)}. Choose one with --onnx-file: ${named}`);
}
