import { quote } from "../../base/status.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { booleanParameter } from "../../config/parameters.ts";
import { isEnsemble, type TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelDescription } from "../../service/api.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import { elementOf } from "../../tensor/json/literal.ts";
import type { Payload } from "../../tensor/payload.ts";
import { packStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { withLength } from "../inference/raw-request.ts";
import type { Served } from "../openai/served-model.ts";
import { type CheckRow, RowGatherer, Rows, type UseRows } from "./rows.ts";

/** OpenAI's limit for embeddings, which holds on all these routes. */
export const MAX_ROWS = 2048;
/** The most that a field such as `top_k` may say. */
export const MAX_COUNT = 2n ** 31n;
/** Up to this many, the rows for an ensemble that does not split them travel alone. */
const MAX_LONE_ROWS = 64;

/** A value of an input that holds for every row. */
export interface Setting {
  readonly input: string;
  /** What the request calls it. */
  readonly field: string;
  readonly value: string | number | boolean | undefined;
  /** It is what a model with no such input does anyway. */
  readonly isUsual?: boolean;
}

export interface RowRequest {
  /** For the convention's input: texts, or one file. */
  readonly items: readonly string[] | Payload;
  /** For `text_pair`, by row. */
  readonly pairs?: readonly (string | undefined)[];
  readonly settings?: readonly Setting[];
  /** Those that the model lacks are left out. */
  readonly outputs: readonly string[];
  readonly check?: CheckRow;
}

/** Runs the model on the rows, in as few calls as suit it. */
export function callForRows(served: Served, request: RowRequest, use: UseRows): void {
  const { exchange, model, convention, submit, allocator } = served;
  const { items, pairs = [], settings = [], outputs } = request;
  if (served.lora !== undefined) {
    throw new FieldError(
      "model",
      `names a LoRA adapter, which this route cannot use. Use ${quote(model.name)}.`,
    );
  }
  const constants = settings.flatMap((setting) => constantOf(model, setting) ?? []);
  if (pairs.some((pair) => pair !== undefined) && !model.inputs.has("text_pair")) {
    throw cannotTake(model, "inputs", "holds a pair", "text_pair");
  }
  const texts = isTexts(items) ? items : [""];
  if (texts.length === 0) {
    exchange.run(use(new Rows(model.name, 0)));
    return;
  }

  const calls = groupsOf(texts, pairs, rowsPerCall(model, texts.length)).map((indices) => {
    const tensor = (name: string, data: Payload): Tensor => {
      const { datatype, dims } = model.inputs.get(name) as TensorSpec;
      const shape = [...(model.config.maxBatchSize > 0 ? [indices.length] : []), ...dims.map(() => 1)];
      return { name, datatype, shape, data };
    };
    const packed = (all: readonly (string | undefined)[]): Buffer =>
      packStrings(indices.map((at) => all[at] ?? ""));
    const inputs = [
      tensor(convention.input, isTexts(items) ? packed(items) : withLength(items)),
      ...(pairs[indices[0] as number] === undefined ? [] : [tensor("text_pair", packed(pairs))]),
      // A long query beside many documents is far larger than the request was.
      ...constants.map(({ name, row }) =>
        tensor(name, allocator.allocate(name, row.length * indices.length).fill(row)),
      ),
    ];
    return { indices, inputs };
  });
  const gatherer = new RowGatherer(served, texts.length, use, request.check);
  // All in one step, so that neither a reload nor a shutdown can come between the rows of one request.
  for (const { indices, inputs } of calls) {
    if (exchange.open) submit("", inputs, outputs, gatherer.responderFor(indices));
  }
}

/** Refuses those that the model cannot take. */
export function checkSettings(model: ModelDescription, settings: readonly Setting[]): void {
  for (const setting of settings) constantOf(model, setting);
}

/** For a field whose answer needs an output that the convention leaves optional. */
export function requireOutput(model: ModelDescription, output: string, field: string): void {
  if (model.outputs.has(output)) return;
  throw new FieldError(
    field,
    `needs the output ${quote(output)}, which model ${quote(model.name)} lacks. Leave it out.`,
  );
}

function isTexts(items: RowRequest["items"]): items is readonly string[] {
  return Array.isArray(items);
}

function constantOf(
  model: ModelDescription,
  { input, field, value, isUsual }: Setting,
): { name: string; row: Buffer } | undefined {
  const datatype = model.inputs.get(input)?.datatype;
  if (value === undefined || (!datatype && isUsual)) return undefined;
  if (!datatype) throw cannotTake(model, field, "would change the answer", input);
  const row =
    datatype === "BYTES" ? packStrings([String(value)]) : elementOf(JSON.stringify(value), datatype);
  if (row) return { name: input, row };
  throw new FieldError(
    field,
    `does not fit input ${quote(input)} of model ${quote(model.name)}, which is ${datatype}`,
  );
}

function cannotTake({ name }: ModelDescription, field: string, problem: string, input: string): FieldError {
  return new FieldError(
    field,
    `${problem}, but model ${quote(name)} has no input ${quote(input)}. Leave it out, or give the model that input.`,
  );
}

function rowsPerCall({ config }: ModelDescription, count: number): number {
  const most = Math.max(config.maxBatchSize, 1);
  // An ensemble that splits its calls takes turns between them, so a client's share must be one call.
  if (!isEnsemble(config) || booleanParameter(config, OWN_PARAMETERS.splitBatches)) return most;
  return Math.min(Math.ceil(count / MAX_LONE_ROWS), most);
}

/** The indices of the rows, by length: a model pads the texts of a batch to the longest. Pairs travel apart. */
function groupsOf(
  texts: readonly string[],
  pairs: readonly (string | undefined)[],
  size: number,
): number[][] {
  const lengths = texts.map(({ length }, at) => length + (pairs[at]?.length ?? 0));
  const sorted = [...texts.keys()].sort((a, b) => (lengths[a] as number) - (lengths[b] as number));
  return [false, true].flatMap((paired) => {
    const indices = sorted.filter((at) => (pairs[at] !== undefined) === paired);
    return Array.from({ length: Math.ceil(indices.length / size) }, (_, at) =>
      indices.slice(at * size, (at + 1) * size),
    );
  });
}
