// Joins labelled tokens into entities, as transformers' aggregation_strategy="simple" does. Its settings are in
// config.pbtxt and labels.txt.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import { defineModel, type TensorInput } from "despina";
import { LOGITS } from "./graph.ts";

/** As the tokenizer step writes it. */
interface Document {
  readonly tokens: readonly Token[];
  /** The positions whose labels count, and for all but the first what the network takes. */
  readonly windows: readonly { from: number; to: number; inputs?: Record<string, TensorInput> }[];
}

type Token = readonly [spelling: string, start: number, end: number];

interface Verdict {
  readonly label: string;
  readonly score: number;
}

export default defineModel({
  inputs: { logits: LOGITS, document: { datatype: "STRING", dims: [1] } },
  outputs: { entities: { datatype: "STRING", dims: [1] } },
  maxBatchSize: 64,
  concurrency: 1024,

  async initialize({ directory, parameters: { network } }) {
    if (!network) throw new Error("the parameter network must name the ONNX model");
    const read = async (path: string): Promise<string> =>
      new TextDecoder().decode(await readFile(join(directory, path)));
    // Only its decoder is used, so the vocabulary is left out.
    const description = {
      ...JSON.parse(await read("tokenizer.json")),
      model: { type: "WordPiece", vocab: {} },
    };
    const { decoder } = new Tokenizer(description, {});
    const spell = (spellings: string[]): string => decoder?.(spellings) ?? spellings.join(" ");
    return { network, spell, labels: (await read("../labels.txt")).split(/\r?\n/) };
  },

  async execute({ logits, document }, { state: { network, spell, labels }, models }) {
    const [, length = 0, width = 0] = logits.shape;
    const entities: string[] = [];
    for (const [row, json] of document.data.entries()) {
      const { tokens, windows }: Document = JSON.parse(json);
      const verdicts: Verdict[] = [];
      // One at a time, so that other texts reach the network in between.
      for (const { from, to, inputs } of windows) {
        const own = inputs
          ? (Object.values((await models.infer(network, inputs)).outputs)[0]?.data as Float32Array)
          : logits.data.subarray(row * length * width);
        for (let at = from; at < to; at++)
          verdicts.push(judge(own.subarray(at * width, (at + 1) * width), labels));
      }
      entities.push(JSON.stringify(group(tokens, verdicts, spell)));
    }
    return { entities };
  },
});

/** The best label, with its softmax. */
function judge(logits: Float32Array, labels: readonly string[]): Verdict {
  const top = logits.reduce((most, x) => Math.max(most, x));
  const index = Math.max(logits.indexOf(top), 0);
  const total = logits.reduce((sum, x) => sum + Math.exp(x - top), 0);
  return { label: labels[index] || `LABEL_${index}`, score: 1 / total };
}

/** Neighbours of one kind belong together, unless a label starts with B-. */
function group(
  tokens: readonly Token[],
  verdicts: readonly Verdict[],
  spell: (spellings: string[]) => string,
): object[] {
  const kinds = verdicts.map(({ label }) => label.replace(/^[BI]-/, ""));
  const starts = verdicts.flatMap(({ label }, at) =>
    label.startsWith("B-") || kinds[at] !== kinds[at - 1] ? at : [],
  );
  return starts.flatMap((start, at) => {
    const [own, judged] = [tokens.slice(start, starts[at + 1]), verdicts.slice(start, starts[at + 1])];
    const name = judged[0]?.label.replace(/^.*?-/, "");
    if (name === "O") return [];
    return {
      entity_group: name,
      score: Math.fround(judged.reduce((sum, { score }) => sum + score, 0) / judged.length),
      word: spell(own.map(([spelling]) => spelling)),
      start: own[0]?.[1],
      end: own.at(-1)?.[2],
    };
  });
}
