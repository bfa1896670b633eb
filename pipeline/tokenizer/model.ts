// Turns texts, or pairs of texts, into tokens. Its settings are the parameters in config.pbtxt.
import { defineModel, StatusError } from "despina";
import { type Encoding, loadEncoder } from "./encoder.ts";
import { TOKENS } from "./graph.ts";

export default defineModel({
  inputs: {
    text: { datatype: "STRING", dims: [1] },
    text_pair: { datatype: "STRING", dims: [1], optional: true },
    prompt_name: { datatype: "STRING", dims: [1], optional: true },
    truncate: { datatype: "STRING", dims: [1], optional: true },
  },
  outputs: {
    input_ids: TOKENS,
    attention_mask: TOKENS,
    token_type_ids: TOKENS,
    position_ids: TOKENS,
    token_count: { datatype: "INT32", dims: [1] },
  },
  maxBatchSize: 64,

  async initialize({ directory, parameters }) {
    const encode = await loadEncoder(directory, Number(parameters.max_tokens));
    const prepare = (text: string): string => (parameters.lowercase === "true" ? text.toLowerCase() : text);
    return { encode, prepare, prompt: parameters.prompt ?? "", padId: Number(parameters.pad_id ?? 0) };
  },

  execute({ text, text_pair }, { state: { encode, prepare, prompt, padId } }) {
    const rows = text.data.map((first, row) => {
      const second = text_pair?.data[row];
      return encode(prepare(prompt + first), second === undefined ? undefined : prepare(second));
    });
    const counts = rows.map(({ ids }) => ids.length);
    if (counts.includes(0))
      throw new StatusError("INVALID_ARG", "this model cannot take a text without tokens");
    const length = Math.max(...counts);
    const padded = (fill: number, of: (row: Encoding) => number[]): { shape: number[]; data: number[] } => ({
      shape: [rows.length, length],
      data: rows.flatMap((row) => of(row).concat(Array(length - row.ids.length).fill(fill))),
    });
    return {
      input_ids: padded(padId, ({ ids }) => ids),
      attention_mask: padded(0, ({ ids }) => ids.map(() => 1)),
      token_type_ids: padded(0, ({ types }) => types),
      position_ids: padded(0, ({ ids }) => ids.map((_, position) => position)),
      token_count: { shape: [rows.length, 1], data: counts },
    };
  },
});
