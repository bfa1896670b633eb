import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { ChatFormat } from "../chat/format.ts";
import { decodeFile } from "../config/text/decode.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

const TEMPLATE_FILE = "chat_template.jinja";
const TOKENIZER_FILE = "tokenizer_config.json";

/** How a tokenizer turns messages into a prompt. A fault spoils only chat, so it does not fail the load. */
export type ChatTemplate = (ChatFormat & { readonly source: string }) | { readonly fault: string };

/** What a backend knows of the tokenizer. */
interface Elsewhere {
  readonly found?: ChatFormat | undefined;
  readonly tokenizerFolder?: string | undefined;
}

/**
 * Of a model that takes a prompt, from its version's folder, else its own, else what its backend has found.
 * It is read while the model loads, so that it stays the one that belongs to the weights, whatever becomes of the folder.
 */
export async function readChatTemplate(
  config: ModelConfig,
  directory: string,
  version: number,
  { found, tokenizerFolder }: Elsewhere = {},
): Promise<ChatTemplate | undefined> {
  if (!config.input.some(({ name }) => name === "text_input")) return undefined;
  try {
    let template: Pick<ChatFormat, "source" | "toolSource"> | undefined;
    let tokens: Pick<ChatFormat, "specialTokens" | "controlTokens"> | undefined = found;
    for (const folder of [join(directory, String(version)), directory, tokenizerFolder ?? []].flat()) {
      const tokenizer = parseTokenizer(await textIn(folder, TOKENIZER_FILE));
      const file = await textIn(folder, TEMPLATE_FILE);
      const source = file ?? namedTemplate(tokenizer?.chat_template, "default");
      const toolSource = file === undefined ? namedTemplate(tokenizer?.chat_template, "tool_use") : undefined;
      if (source !== undefined) template ??= { source, toolSource };
      tokens ??= tokenizer && tokensOf(tokenizer);
    }
    const { source, toolSource } = template ?? found ?? {};
    const { specialTokens = {}, controlTokens = [] } = tokens ?? {};
    return source === undefined ? undefined : { source, toolSource, specialTokens, controlTokens };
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
    if (code === "ENOENT" || code === "ENOTDIR") return undefined;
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
function namedTemplate(given: unknown, name: string): string | undefined {
  const templates = Array.isArray(given) ? given : [{ name: "default", template: given }];
  const source: unknown = templates.find((each) => each?.name === name)?.template;
  return typeof source === "string" ? source : undefined;
}

function tokensOf(tokenizer: Record<string, unknown>): Pick<ChatFormat, "specialTokens" | "controlTokens"> {
  const specialTokens = specialTokensOf(tokenizer);
  const added = Object.values<Record<string, unknown> | null>(Object(tokenizer.added_tokens_decoder));
  const texts = [
    ...Object.values(specialTokens),
    ...[tokenizer.additional_special_tokens, tokenizer.extra_special_tokens].flat(),
    ...added.map((token) => token?.special && token.content),
  ];
  // One character cannot be broken up, and is as likely meant as itself.
  const controlTokens = texts.filter((text): text is string => typeof text === "string" && text.length > 1);
  return { specialTokens, controlTokens: [...new Set(controlTokens)] };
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
