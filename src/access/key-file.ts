import { US_PER_SECOND } from "../base/clock.ts";
import { invalid } from "../base/status.ts";

/** So many in a period. */
export interface Rate {
  readonly count: number;
  readonly periodUs: number;
}

/** What holds for all the keys of one name. One that is absent is no limit. */
export interface Limits {
  /** Sorted. `*` stands for any text. */
  readonly models?: readonly string[];
  readonly requests?: Rate;
  readonly tokens?: Rate;
}

export interface KeyEntry {
  readonly key: string;
  readonly name: string | undefined;
  readonly limits: Limits;
  /** "line 3 of ...". Messages quote nothing that a line holds, since any of it may be a key. */
  readonly place: string;
}

export const MAKE_ONE = "Make a key with: openssl rand -hex 32";
export const LIMITS = ["models", "requests", "tokens"] as const;

const COMMENT = /(?:^|\s)#.*/;
const IN_QUOTES = /^["'“‘](.*)["'”’]$/;
/** Printable ASCII without quotes. `=` is only base64's padding, so that NAME=KEY is not taken for a key. */
const KEY = /^[!#-&(-<>-~]+=*$/;
const SETTING = /\s+(name|models|requests|tokens)\s*=\s*/i;
/** Too short for a key that was made as we advise. */
const NAME = /^[\p{L}\p{N}_.@:/+-]{1,63}$/u;
const RATE = /^(\d[\d_]*|\d{1,3}(?:,\d{3})+)\s*\/\s*([a-z]+)$/i;
const PERIODS: readonly (readonly [RegExp, number])[] = [
  [/^s(ec(ond)?)?$/i, 1],
  [/^min(ute)?$/i, 60],
  [/^h(our)?$/i, 3600],
  [/^d(ay)?$/i, 86_400],
];

/**
 * Keys stand one on a line or between commas, and one that is alone on its line may have settings after it.
 * A source without a key is an error, never an open door.
 */
export function parseKeys(text: string, source: string): KeyEntry[] {
  const entries = text
    .split("\n")
    .flatMap((line, at) => parseLine(line.replace(COMMENT, ""), `line ${at + 1} of ${source}`));
  if (entries.length === 0) throw invalid(`${source} holds no key. ${MAKE_ONE}`);
  return entries;
}

function parseLine(line: string, place: string): KeyEntry[] {
  const plain = itemsOf(line);
  if (plain.every(isKey)) return plain.map((key) => ({ key, name: undefined, limits: {}, place }));
  const [head = "", ...rest] = line.split(SETTING);
  const key = unquoted(head);
  if (!isKey(key) || key.includes(",")) {
    throw invalid(
      `${place} is not a key. Write the key first, in ASCII, with no space, no quote and no NAME= before it. ` +
        "One key on a line may be followed by name=, models=, requests= and tokens=. A note goes after ' #'.",
    );
  }
  const settings = new Map<string, string>();
  for (let at = 0; at < rest.length; at += 2) {
    const [setting, value] = [(rest[at] as string).toLowerCase(), (rest[at + 1] as string).trim()];
    if (settings.has(setting)) throw invalid(`${place} has ${setting}= twice. Keep one.`);
    if (value.includes("="))
      throw invalid(`${place} has an unknown setting. A key may have name=, models=, requests= and tokens=.`);
    settings.set(setting, value);
  }
  const name = unquoted(settings.get("name") ?? "").normalize();
  if (!NAME.test(name))
    throw invalid(`${place} needs name= with 1 to 63 letters, digits and any of _.@:/+- after the key.`);
  const [models, requests, tokens] = LIMITS.map((setting) => settings.get(setting));
  const limits = {
    ...(models !== undefined && { models: modelsOf(models, place) }),
    ...(requests !== undefined && { requests: rateOf(requests, "requests", place) }),
    ...(tokens !== undefined && { tokens: rateOf(tokens, "tokens", place) }),
  };
  return [{ key, name, limits, place }];
}

function isKey(text: string): boolean {
  return KEY.test(text);
}

function unquoted(text: string): string {
  return text.trim().replace(IN_QUOTES, "$1");
}

function itemsOf(text: string): string[] {
  return text
    .split(",")
    .map(unquoted)
    .filter((item) => item !== "");
}

function modelsOf(text: string, place: string): string[] {
  const isQuotedWhole = /^["'“‘][^"'“‘”’]*["'”’]$/.test(text);
  const models = itemsOf(isQuotedWhole ? unquoted(text) : text);
  if (models.length > 0 && !models.some((model) => /[\s"'“‘”’[\]]/.test(model)))
    return [...new Set(models)].sort();
  throw invalid(`${place} needs names between commas after models=, as in models=chat,embed-*`);
}

function rateOf(text: string, setting: string, place: string): Rate {
  const [, digits = "", unit = ""] = RATE.exec(unquoted(text)) ?? [];
  const count = Number(digits.replace(/[_,]/g, ""));
  const secs = PERIODS.find(([pattern]) => pattern.test(unit))?.[1];
  if (secs && count > 0 && Number.isSafeInteger(count)) return { count, periodUs: secs * US_PER_SECOND };
  throw invalid(
    `${place} needs a whole number above 0 and /s, /min, /hour or /day after ${setting}=, as in ${setting}=600/min`,
  );
}
