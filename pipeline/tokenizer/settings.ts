// The parameters of config.pbtxt, and the inputs that choose among them.
import { StatusError } from "despina";
import { frame, roomIn, SIDES, type Side } from "./encoder.ts";
import { loadVocabulary, type Vocabulary } from "./vocabulary.ts";

export interface Prompt {
  readonly text: string;
  /** How many tokens at a text's start belong to it, special ones included. */
  readonly length: number;
}

export interface Settings {
  readonly vocabulary: Vocabulary;
  readonly maxTokens: number;
  /** Above 0, texts are read in windows, for token classification. */
  readonly maxTextTokens: number;
  readonly padId: number;
  /** By name. The default has none. */
  readonly prompts: ReadonlyMap<string | undefined, Prompt>;
}

const NAMED_PROMPT = "prompt.";

export async function loadSettings(
  directory: string,
  parameters: Readonly<Record<string, string>>,
): Promise<Settings> {
  const vocabulary = await loadVocabulary(directory, parameters.lowercase === "true");
  const length = (name: string): number => {
    const value = Number(parameters[name]);
    if (Number.isInteger(value) && roomIn(vocabulary.pair, value) > 0) return value;
    throw new Error(`the parameter ${name} must be a whole number that leaves room for text`);
  };
  const prompts = new Map<string | undefined, Prompt>([[undefined, measure(parameters.prompt, vocabulary)]]);
  for (const [key, text] of Object.entries(parameters).sort())
    if (key.startsWith(NAMED_PROMPT)) prompts.set(key.slice(NAMED_PROMPT.length), measure(text, vocabulary));
  return {
    vocabulary,
    maxTokens: length("max_tokens"),
    maxTextTokens: parameters.max_text_tokens === undefined ? 0 : length("max_text_tokens"),
    padId: Number(parameters.pad_id ?? 0),
    prompts,
  };
}

export function promptOf({ prompts }: Settings, name: string | undefined): Prompt {
  const prompt = prompts.get(name);
  if (prompt) return prompt;
  const names = [...prompts.keys()].slice(1).join(", ");
  const known = names ? `this model's are ${names}` : "this model has no prompts";
  throw new StatusError("INVALID_ARG", `there is no prompt named ${shown(name)}: ${known}`);
}

export function sideOf(truncate: string | undefined): Side | undefined {
  const side = SIDES.find((each) => each === truncate);
  if (side || truncate === undefined) return side;
  throw new StatusError("INVALID_ARG", `truncate must be "right", "left" or "none", not ${shown(truncate)}`);
}

/** As sentence-transformers counts: the prompt as a text of its own, without a special token at its end. */
function measure(text: string | undefined, { single, split, specialIds }: Vocabulary): Prompt {
  if (!text) return { text: "", length: 0 };
  const { ids } = frame(single, [split(text, 0, text.length)]);
  return { text, length: ids.length - (specialIds.has(ids.at(-1) ?? -1) ? 1 : 0) };
}

function shown(text: string = ""): string {
  return JSON.stringify(text.slice(0, 40));
}
