import type { Graph, GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid, quote } from "../../base/status.ts";
import { tokenWidthOf } from "../model-config.ts";
import type { Source } from "../source.ts";
import { OTHER_WEIGHTS } from "./weights.ts";

/** A decoder's input for the keys or values of earlier runs. */
export interface Cache {
  readonly name: string;
  readonly datatype: string;
  /** Heads, no tokens, and a head's width. */
  readonly dims: readonly number[];
}

/** What the tokenizer step must give a graph. */
export interface TokenInputs {
  readonly inputs: readonly GraphTensorSpec[];
  readonly caches: readonly Cache[];
}

export const TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

export function tokenInputs(source: Source, graph: Graph): TokenInputs {
  const { label } = source.files;
  const fits = ({ name, datatype, shape }: GraphTensorSpec): boolean =>
    TOKEN_INPUTS.includes(name) &&
    (datatype === "INT64" || datatype === "INT32") &&
    (shape?.length ?? 2) === 2;
  const inputs = graph.inputs.filter((each) => fits(each) || !(each.optional || isCache(each)));
  const odd = inputs.find((each) => !fits(each));
  if (odd || !inputs.some(({ name }) => name === "input_ids")) {
    throw invalid(
      `the ONNX file of ${label} takes ${quote(odd?.name ?? "no input_ids")}, which no tokenizer gives. Check --task.`,
    );
  }
  if (inputs.some(({ shape }) => shape?.some((size) => size > 0)))
    throw invalid(`the ONNX file of ${label} has a fixed batch size or length. ${OTHER_WEIGHTS}`);
  return { inputs, caches: graph.inputs.filter(isCache).map((each) => cacheOf(each, source)) };
}

function isCache({ name, datatype, shape = [] }: GraphTensorSpec): boolean {
  const isFloat = datatype === "FP32" || datatype === "FP16";
  return name.startsWith("past_key_values.") && isFloat && shape.length === 4 && Number(shape[2]) <= 0;
}

/** Some exporters name the sizes of a cache, which are then in config.json. */
function cacheOf({ name, datatype, shape = [] }: GraphTensorSpec, { files, config }: Source): Cache {
  const heads = config.num_attention_heads ?? config.n_head;
  const sizeAt = (axis: number, stated: unknown): number => {
    const size = Number(shape[axis]) > 0 ? shape[axis] : stated;
    if (Number.isInteger(size) && Number(size) > 0) return Number(size);
    throw invalid(
      `neither the ONNX file of ${files.label} nor its config.json has the shape of ${quote(name)}. ${OTHER_WEIGHTS}`,
    );
  };
  const width = config.head_dim ?? Number(tokenWidthOf(config)) / Number(heads);
  return {
    name,
    datatype: `${datatype}`,
    dims: [sizeAt(1, config.num_key_value_heads ?? heads), 0, sizeAt(3, width)],
  };
}
