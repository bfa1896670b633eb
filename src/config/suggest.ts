import type { DescEnum, DescMessage } from "@bufbuild/protobuf";
import { distance } from "fastest-levenshtein";
import { quote } from "../base/status.ts";

const LONGEST_NAME = 64;

/** What NumPy, PyTorch and the inference protocol call the types. */
const TYPE_ALIASES: ReadonlyMap<string, string> = new Map([
  ["bytes", "TYPE_STRING"],
  ["object", "TYPE_STRING"],
  ["half", "TYPE_FP16"],
  ["float16", "TYPE_FP16"],
  ["bfloat16", "TYPE_BF16"],
  ["float", "TYPE_FP32"],
  ["float32", "TYPE_FP32"],
  ["double", "TYPE_FP64"],
  ["float64", "TYPE_FP64"],
]);

/** The remedy for a field that `message` lacks. `outer` is the block around it. */
export function suggestField(name: string, message: DescMessage, outer?: DescMessage): string {
  if (outer && hasField(outer, name)) return "it belongs one level up, so a '}' may be missing before it";
  const names = message.fields.map((field) => field.name);
  const close = closest(name, names);
  if (close) return `did you mean '${close}'?`;
  const homes = message.fields.filter((field) => field.message && hasField(field.message, name));
  if (homes.length > 0) return `it belongs inside ${homes.map((field) => `'${field.name}'`).join(" or ")}`;
  return names.length > 0 ? `the fields here are ${names.join(", ")}` : "this block takes no fields";
}

export function suggestValue(name: string, type: DescEnum): string {
  const names = type.values.map((value) => value.name);
  const alias = TYPE_ALIASES.get(plain(name).replace(/^type/, ""));
  const close =
    names.find((known) => known === alias || known.endsWith(`_${name.toUpperCase()}`)) ??
    closest(name, names);
  return close ? `did you mean ${close}?` : `the values are ${names.join(", ")}`;
}

/** A sentence to follow the complaint about an unknown name. */
export function suggestName(name: string, known: readonly string[], otherwise: string): string {
  const close = closest(
    name,
    known.filter((other) => other !== name),
  );
  // Any two short names are within two edits of each other.
  const isLikely = close !== undefined && distance(plain(name), plain(close)) <= name.length / 2;
  return isLikely ? `Did you mean ${quote(close)}?` : otherwise;
}

function hasField(message: DescMessage, name: string): boolean {
  return message.fields.some((field) => field.name === name);
}

function plain(name: string): string {
  return name.toLowerCase().replaceAll("_", "");
}

/** The known name that `name` is most likely a slip for, if any. */
export function closest(name: string, known: readonly string[]): string | undefined {
  if (name.length > LONGEST_NAME) return undefined;
  const wanted = plain(name);
  let best: string | undefined;
  let limit = wanted.length > 8 ? 3 : 2; // Two swapped letters are two edits.
  for (const candidate of known) {
    const edits = distance(wanted, plain(candidate));
    if (edits > limit) continue;
    best = candidate;
    limit = edits - 1;
  }
  return best;
}
