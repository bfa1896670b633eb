// Turns texts, or pairs of texts, into tokens. Its settings are the parameters in config.pbtxt.
import { defineModel } from "despina";
import { type Encoding, encode, type Side } from "./encoder.ts";
import { feedsOf } from "./feeds.ts";
import { CACHES, TOKENS } from "./graph.ts";
import { listTokens } from "./listing.ts";
import { loadSettings, promptOf, type Settings, sideOf } from "./settings.ts";
import { Turns, type Work } from "./turns.ts";
import { type Document, readDocument } from "./windows.ts";

interface Row {
  /** With the prompt. */
  readonly texts: readonly [string, string?];
  readonly promptLength: number;
  readonly side: Side | undefined;
}

const TEXT = { datatype: "STRING", dims: [1] } as const;
const COUNT = { datatype: "INT32", dims: [1] } as const;
const EMPTY_CACHES: object = Object.fromEntries(
  Object.entries(CACHES).map(([name, { datatype, dims }]) => [
    name,
    { datatype, dims: dims.map((size) => size || -1) },
  ]),
);
/** Lists of more text than this are made one at a time, which bounds their memory. */
const SHORT_LIST_CHARACTERS = 16_384;

export default defineModel({
  inputs: {
    text: TEXT,
    text_pair: { ...TEXT, optional: true },
    prompt_name: { ...TEXT, optional: true },
    truncate: { ...TEXT, optional: true },
  },
  outputs: {
    input_ids: TOKENS,
    attention_mask: TOKENS,
    token_type_ids: TOKENS,
    position_ids: TOKENS,
    ...EMPTY_CACHES,
    token_count: COUNT,
    prompt_length: COUNT,
    document: TEXT,
    tokens: TEXT,
  },
  maxBatchSize: 64,
  concurrency: 1024,

  async initialize({ directory, parameters }) {
    const settings = await loadSettings(directory, parameters);
    return { settings, turns: new Turns(), longList: Promise.resolve<unknown>(0) };
  },

  // Which outputs there are depends on the request, so the result has no type of its own.
  execute({ text, text_pair, prompt_name, truncate }, request) {
    const { state, requestedOutputs: wanted } = request;
    const { settings, turns } = state;
    const rows = text.data.map((first, at): Row => {
      const [prompt, second] = [promptOf(settings, prompt_name?.data[at]), text_pair?.data[at]];
      return {
        texts: second === undefined ? [prompt.text + first] : [prompt.text + first, second],
        promptLength: prompt.length,
        side: sideOf(truncate?.data[at]),
      };
    });
    if (wanted.join() !== "tokens")
      return turns.run(
        (settings.maxTextTokens ? documents : encodings)(rows, settings, wanted),
        request,
      ) as never;
    const characters = rows.flatMap(({ texts }) => texts).reduce((sum, each) => sum + (each?.length ?? 0), 0);
    if (characters <= SHORT_LIST_CHARACTERS) return turns.run(lists(rows, settings), request) as never;
    const listed = state.longList.then(() => turns.finish(lists(rows, settings), request.signal));
    const ignore = (): void => {};
    state.longList = listed.then(ignore, ignore);
    return listed as never;
  },
});

function* encodings(rows: readonly Row[], settings: Settings, wanted: readonly string[]): Work<object> {
  const { vocabulary, maxTokens, padId } = settings;
  const encoded: Encoding[] = [];
  for (const { texts, side } of rows)
    encoded.push(yield* encode(vocabulary, texts, maxTokens, side ?? vocabulary.side));
  return {
    ...feedsOf(encoded, padId, wanted),
    token_count: encoded.map(({ ids }) => ids.length),
    prompt_length: rows.map(({ promptLength }) => promptLength),
  };
}

/** The first window goes through the ensemble. The step that reads `document` runs the others. */
function* documents(rows: readonly Row[], settings: Settings, wanted: readonly string[]): Work<object> {
  const read: Document[] = [];
  for (const { texts, side } of rows)
    read.push(yield* readDocument(settings.vocabulary, texts[0], settings, side));
  return {
    ...feedsOf(
      read.map(({ windows }) => windows[0].encoding),
      settings.padId,
      wanted,
    ),
    token_count: read.map(({ tokenCount }) => tokenCount),
    document: read.map(({ tokens, windows }) =>
      JSON.stringify({
        tokens,
        windows: windows.map(({ encoding, from, to }, at) => ({
          from,
          to,
          inputs: at === 0 ? undefined : feedsOf([encoding], settings.padId, wanted),
        })),
      }),
    ),
  };
}

function* lists(rows: readonly Row[], { vocabulary }: Settings): Work<object> {
  const tokens: string[] = [];
  for (const { texts } of rows) tokens.push(yield* listTokens(vocabulary, texts));
  return { tokens };
}
