/** A model is not type-checked when it loads, so what it exports is checked here. */
import { pathToFileURL } from "node:url";
import { DATATYPE_NAMES, show } from "../../../api/elements.ts";
import type { InputSpec, ModelDefinition } from "../../../api/model.ts";
import { invalid, quote } from "../../../base/status.ts";
import type { Declaration } from "../plan.ts";
import { attempt } from "./faults.ts";

const ENTRY_POINTS = ["execute", "executeBatch", "stream"] as const;
const FUNCTIONS = ["initialize", ...ENTRY_POINTS, "isReady", "finalize"] as const;
const FIELDS = ["inputs", "outputs", "maxBatchSize", "concurrency", ...FUNCTIONS];
const SPEC_FIELDS = { input: ["datatype", "dims", "optional"], output: ["datatype", "dims"] };
const LARGEST_BATCH = 2 ** 31 - 1;

export async function importDefinition(entry: string, bundle: string): Promise<ModelDefinition> {
  const exported: unknown = (await attempt(() => import(pathToFileURL(bundle).href))).default;
  const faults = isRecord(exported)
    ? definitionFaults(exported)
    : ['it has no model as its default export. Write "export default defineModel({ ... })".'];
  if (faults.length > 0) throw invalid(faults.map((fault) => `${entry}: ${fault}`).join("\n"));
  return exported as ModelDefinition;
}

export function declarationOf({ inputs, outputs, maxBatchSize, stream }: ModelDefinition): Declaration {
  return { inputs, outputs, maxBatchSize, streams: stream !== undefined };
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function definitionFaults(definition: Record<string, unknown>): string[] {
  const { inputs, outputs, maxBatchSize = 0, concurrency = 1 } = definition;
  const faults = [
    ...unknownFields("the model", definition, FIELDS),
    ...specsFaults("input", inputs),
    ...specsFaults("output", outputs),
    ...FUNCTIONS.filter((name) => !["undefined", "function"].includes(typeof definition[name])).map(
      (name) => `'${name}' must be a function.`,
    ),
  ];
  if (ENTRY_POINTS.filter((name) => definition[name] !== undefined).length !== 1) {
    faults.push(`the model needs exactly one of ${ENTRY_POINTS.join(", ")}.`);
  }
  if (!Number.isInteger(maxBatchSize) || Number(maxBatchSize) < 0 || Number(maxBatchSize) > LARGEST_BATCH) {
    faults.push(`maxBatchSize is ${show(maxBatchSize)}. Use a whole number, 0 or more.`);
  }
  if (!Number.isInteger(concurrency) || Number(concurrency) < 1)
    faults.push(`concurrency is ${show(concurrency)}. Use a whole number, 1 or more.`);
  else if (concurrency !== 1 && definition.execute === undefined)
    faults.push("concurrency is only for execute.");
  return faults;
}

function unknownFields(subject: string, given: object, known: readonly string[]): string[] {
  return Object.keys(given)
    .filter((name) => !known.includes(name))
    .map((name) => `${subject} has the unknown field ${quote(name)}. It takes ${known.join(", ")}.`);
}

function specsFaults(role: "input" | "output", specs: unknown): string[] {
  const example = '{ datatype: "FP32", dims: [-1] }';
  if (!isRecord(specs)) return [`'${role}s' must be an object, such as { x: ${example} }.`];
  return Object.entries(specs).flatMap(([name, spec]) => {
    const subject = `the ${role} ${quote(name)}`;
    if (!isRecord(spec)) return [`${subject} is ${show(spec)}. Write it like ${example}.`];
    const { datatype, dims } = spec as unknown as InputSpec;
    const faults = unknownFields(subject, spec, SPEC_FIELDS[role]);
    if (!DATATYPE_NAMES.includes(datatype)) {
      faults.push(`${subject} has the datatype ${show(datatype)}. Use one of ${DATATYPE_NAMES.join(", ")}.`);
    }
    const isSize = (size: number): boolean => Number.isSafeInteger(size) && (size > 0 || size === -1);
    if (!Array.isArray(dims) || dims.length === 0 || !dims.every(isSize)) {
      faults.push(`${subject} has the dims ${show(dims)}. List one size or more, with -1 for any size.`);
    }
    return faults;
  });
}
