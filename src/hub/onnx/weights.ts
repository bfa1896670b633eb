import { dirname, join, normalize } from "node:path";
import { type Graph, readGraph } from "../../backends/onnx/graph.ts";
import { invalid, quote, type StatusError } from "../../base/status.ts";
import { type HubFiles, isInnerPath } from "../files.ts";

/** Paths inside a hub model. */
export interface Weights {
  readonly graph: string;
  /** The files in which the graph keeps tensors. */
  readonly externalData: readonly string[];
}

const USUAL_PLACES = ["onnx/model.onnx", "model.onnx"];
const MAX_NAMED = 12;

export const OTHER_WEIGHTS =
  "Serve its safetensors weights with --weights=safetensors, or those of its original.";

export function graphsOf({ paths }: HubFiles): string[] {
  return paths.filter((path) => path.endsWith(".onnx"));
}

export function hasOnnx(files: HubFiles): boolean {
  return graphsOf(files).length > 0;
}

export function chooseGraph(files: HubFiles, chosen: string | undefined): string | undefined {
  const all = graphsOf(files);
  const candidates = chosen
    ? [chosen, `onnx/${chosen}`]
    : [...USUAL_PLACES, ...(all.length === 1 ? all : [])];
  return candidates.find((path) => all.includes(path));
}

export function findGraph(files: HubFiles, chosen: string | undefined): string {
  if (!hasOnnx(files))
    throw invalid(`${files.label} has no ONNX weights. Leave out --weights and --onnx-file.`);
  const graph = chooseGraph(files, chosen);
  if (!graph) throw noSuchFile(files, chosen ?? "model.onnx", graphsOf(files));
  return graph;
}

/** Downloads the graph, which alone knows the names of its external data. */
export async function openGraph(files: HubFiles, path: string): Promise<{ graph: Graph; weights: Weights }> {
  const graph = await readGraph(await files.locate(path), new AbortController().signal);
  const externalData = Array.from(graph.externalData.keys(), (location) => {
    const subject = `${quote(path)} of ${files.label} keeps weights in ${quote(location)}`;
    if (!isInnerPath(normalize(location)))
      throw invalid(`${subject}, which is outside its folder. ${OTHER_WEIGHTS}`);
    const data = join(dirname(path), location);
    // A local model's list ends at the second level of folders.
    if (files.paths.some((each) => each === data || data.startsWith(`${each}/`))) return data;
    throw invalid(`${subject}, which is missing. Add that file, or choose another with --onnx-file.`);
  });
  return { graph, weights: { graph: path, externalData } };
}

/** An export keeps the files that go with its weights beside them. */
export function findBeside(files: HubFiles, graph: string | undefined, name: string): string {
  return files.paths.includes(name) || !graph ? name : join(dirname(graph), name);
}

function noSuchFile(files: HubFiles, name: string, all: readonly string[]): StatusError {
  const named = all.slice(0, MAX_NAMED).join(", ") + (all.length > MAX_NAMED ? ", ..." : "");
  return invalid(`${files.label} has no ${quote(name)}. Choose one with --onnx-file: ${named}`);
}
