import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { decodeFile } from "../config/text/decode.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

const TEMPLATE_FILE = "chat_template.jinja";
const TOKENIZER_FILE = "tokenizer_config.json";

/** How a tokenizer turns messages into a prompt. A fault spoils only chat, so it does not fail the load. */
export type ChatTemplate =
  | { readonly source: string; readonly specialTokens: Readonly<Record<string, string>> }
  | { readonly fault: string };

/**
 * Of a model that takes a prompt, from its version's folder or else its own. It is read while the model
 * loads, so that it stays the one that belongs to the weights, whatever becomes of the folder.
 */
export async function readChatTemplate(
  config: ModelConfig,
  directory: string,
  version: number,
): Promise<ChatTemplate | undefined> {
  if (!config.input.some(({ name }) => name === "text_input")) return undefined;
  try {
    let source: string | undefined;
    let specialTokens: Record<string, string> | undefined;
    for (const folder of [join(directory, String(version)), directory]) {
      const tokenizer = parseTokenizer(await textIn(folder, TOKENIZER_FILE));
      source ??= (await textIn(folder, TEMPLATE_FILE)) ?? defaultTemplate(tokenizer?.chat_template);
      specialTokens ??= tokenizer && specialTokensOf(tokenizer);
    }
    if (source === undefined) return undefined;
    // Python's Jinja does the same to line ends.
    return { source: source.replace(/\r\n?/g, "\n"), specialTokens: specialTokens ?? {} };
  } catch (error) {
    return { fault: (error as Error).message };
  }
}

/** Its errors reach clients, so they hold no path. */
async function textIn(folder: string, file: string): Promise<string | undefined> {
  try {
    return decodeFile(await readFile(join(folder, file))).text;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT") return undefined;
    throw new Error(`${file} cannot be read (${code})`);
  }
}

function parseTokenizer(text: string | undefined): Record<string, unknown> | undefined {
  try {
    return text === undefined ? undefined : Object(JSON.parse(text));
  } catch {
    throw new Error(`${TOKENIZER_FILE} is not valid JSON`);
  }
}

/** A tokenizer has one template, or a list of named ones. */
function defaultTemplate(given: unknown): string | undefined {
  const source = Array.isArray(given) ? given.find((each) => each?.name === "default")?.template : given;
  return typeof source === "string" ? source : undefined;
}

/** Such as `bos_token`. Each is its text, or an object with the text as `content`. */
function specialTokensOf(tokenizer: Record<string, unknown>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(tokenizer).flatMap(([name, token]) => {
      const text: unknown = typeof token === "string" ? token : Object(token).content;
      return name.endsWith("_token") && typeof text === "string" ? [[name, text]] : [];
    }),
  );
}
