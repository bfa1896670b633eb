import { quote } from "../base/status.ts";
import { DataType, type ModelConfig } from "../generated/model_config_pb.ts";
import { elementOf } from "../tensor/json/literal.ts";
import { packStrings } from "../tensor/strings.ts";
import { OWN_PARAMETERS, prefixOf } from "./own-parameters.ts";
import { type Complain, complainTo, type Limit, limitParameter, stringParameter } from "./parameters.ts";
import { type Problem, refuseAny } from "./problems.ts";
import { inputSpecs, outputSpecs, type TensorSpec } from "./tensor-specs.ts";

const PAD = prefixOf(OWN_PARAMETERS.pad);
const TRIM = prefixOf(OWN_PARAMETERS.trim);
const MAX_PERCENT = OWN_PARAMETERS.maxPaddingPercent;
/** At the most, padding makes a batch ten times the size of what clients sent. */
const PERCENT: Limit = [25, 0, 90];

/** An axis of an output that is as long as an axis of a padded input. The batch dimension is axis 0. */
export interface Cut {
  readonly axis: number;
  readonly input: string;
  readonly inputAxis: number;
}

/** What the `despina.*` parameters say about padding, in the shapes that the model sees. */
export interface Padding {
  /** By input: the bytes of one element. */
  readonly fills: ReadonlyMap<string, Buffer>;
  /** By output. */
  readonly cuts: ReadonlyMap<string, readonly Cut[]>;
  /** Of the elements in a batch's padded inputs. */
  readonly maxPercent: number;
}

/** Undefined for a model that does not pad. Throws an InvalidConfigError. */
export function paddingOf(config: ModelConfig): Padding | undefined {
  const { padding, problems } = read(config);
  refuseAny(config.name, problems);
  return padding;
}

export function paddingProblems(config: ModelConfig): Problem[] {
  // A tensor without a type is another check's problem.
  const typed = [...config.input, ...config.output].every(
    ({ dataType }) => dataType !== DataType.TYPE_INVALID,
  );
  return typed ? read(config).problems : [];
}

function read(config: ModelConfig): { padding: Padding | undefined; problems: Problem[] } {
  const problems: Problem[] = [];
  const complain = complainTo(problems);
  const keys = Object.keys(config.parameters);
  const own = keys.filter((key) => key.startsWith(PAD) || key.startsWith(TRIM) || key === MAX_PERCENT);
  const [first] = own;
  if (first === undefined) return { padding: undefined, problems };

  const inputs = inputSpecs(config);
  const padded = inputs.filter(({ name }) => own.includes(PAD + name));
  if (config.schedulingChoice.case !== "dynamicBatching" || config.maxBatchSize < 2) {
    complain(
      first,
      "padding needs 'dynamic_batching { }' and a max_batch_size above 1. In an ensemble, set it on the step's model.",
    );
  } else if (!own.some((key) => key.startsWith(PAD))) {
    complain(first, `no input is padded. Set '${PAD}INPUT' to the value to pad with, for each such input.`);
  }
  const outputs = outputSpecs(config);
  checkNames(own, PAD, "input", inputs, complain);
  checkNames(own, TRIM, "output", outputs, complain);
  const fills = new Map(padded.map((input) => [input.name, fillOf(config, input, complain)]));
  const cuts = new Map(
    padded.length > 0 ? outputs.map((output) => [output.name, cutsOf(config, output, padded, complain)]) : [],
  );
  const maxPercent = limitParameter(config, MAX_PERCENT, PERCENT, complain);
  return { padding: { fills, cuts, maxPercent }, problems };
}

function checkNames(
  keys: readonly string[],
  prefix: string,
  side: string,
  specs: readonly TensorSpec[],
  complain: Complain,
): void {
  for (const key of keys.filter((each) => each.startsWith(prefix))) {
    const name = key.slice(prefix.length);
    if (specs.some((spec) => spec.name === name)) continue;
    complain(key, `the model has no ${side} ${quote(name)}. It has ${listed(specs)}.`);
  }
}

function fillOf(config: ModelConfig, input: TensorSpec, complain: Complain): Buffer {
  const key = PAD + input.name;
  const text = stringParameter(config, key) ?? "";
  if (variableAxes(input).length === 0) {
    complain(key, "the input has one size only. Write -1 in its dims where its length varies.");
  }
  if (input.ragged) complain(key, "a ragged input cannot be padded. Remove 'allow_ragged_batch'.");
  if (input.datatype === "BYTES") return packStrings([text]);
  const fill = elementOf(text, input.datatype);
  if (fill) return fill;
  const example = input.datatype === "BOOL" ? "false" : "0";
  complain(
    key,
    `${quote(text)} is no ${input.datatype} value. Give the one to pad with, such as "${example}".`,
  );
  return Buffer.alloc(0);
}

/** The variable axes of the output pair up, in order, with those of the inputs that its parameter lists. */
function cutsOf(
  config: ModelConfig,
  output: TensorSpec,
  padded: readonly TensorSpec[],
  complain: Complain,
): Cut[] {
  const key = TRIM + output.name;
  const text = stringParameter(config, key);
  const axes = variableAxes(output);
  if (text === undefined && axes.length > 0) {
    complain(
      key,
      `output ${quote(output.name)} varies in length, so it may hold padding. Set this parameter to the padded ` +
        `input whose length it has (${listed(padded)}), or to "" to leave it whole.`,
    );
  }
  if (!text?.trim()) return [];
  const sources = text.split(",").flatMap((part) => {
    const input = padded.find(({ name, optional }) => name === part.trim() && !optional);
    if (input) return variableAxes(input).map((inputAxis) => ({ input: input.name, inputAxis }));
    const required = listed(padded.filter(({ optional }) => !optional));
    complain(key, `${quote(part.trim())} must be an input that is padded and not optional: ${required}.`);
    return [];
  });
  if (sources.length > axes.length) {
    complain(
      key,
      `${quote(text)} gives ${sources.length} length(s) to cut to, but the output's dims have ${axes.length} ` +
        "of -1. Write -1 where its length follows the input's, or remove this parameter.",
    );
  }
  return sources.map((source, index) => ({ axis: axes[index] ?? 0, ...source }));
}

function variableAxes({ dims, reshape }: TensorSpec): number[] {
  return (reshape ?? dims).flatMap((size, index) => (size === -1 ? [index + 1] : []));
}

function listed(specs: readonly TensorSpec[]): string {
  return specs.map(({ name }) => quote(name)).join(", ") || "none";
}
