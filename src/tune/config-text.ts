/** Changes a config.pbtxt as its owner would: what is not changed stays as it is written, comments included. */
import { type DescField, ScalarType } from "@bufbuild/protobuf";
import { isReflectMessage, type ReflectMessage, reflect } from "@bufbuild/protobuf/reflect";
import type { Position } from "../config/diagnostics.ts";
import { readConfig } from "../config/read.ts";
import { parseEntries } from "../config/text/syntax.ts";
import { type Token, Tokens } from "../config/text/tokens.ts";
import { forbidsBatching } from "../config/written-zero.ts";
import { type ModelConfig, ModelConfigSchema } from "../generated/model_config_pb.ts";
import { literal, parameterLines } from "../hub/folder.ts";

/** A field at the top of the file, with the separator after it. */
interface Span {
  readonly name: string;
  readonly start: number;
  readonly end: number;
}

const PARAMETERS = "parameters";

/** `text` is a valid configuration whose lines end in LF. The result says what `wanted` does. */
export function rewritten(text: string, wanted: ModelConfig): string {
  const before = configOf(text);
  const changed = ModelConfigSchema.fields.filter(
    (field) => field.name !== PARAMETERS && topLines(before, field).join() !== topLines(wanted, field).join(),
  );
  const valueIn = ({ parameters }: ModelConfig, key: string): string | undefined =>
    Object.hasOwn(parameters, key) ? parameters[key]?.stringValue : undefined;
  const differs = (key: string): boolean => valueIn(before, key) !== valueIn(wanted, key);
  const added = new Set(Object.keys(wanted.parameters).filter(differs));

  let kept = text;
  for (const { name, start, end } of spansOf(text).toReversed()) {
    const keys = name === PARAMETERS ? Object.keys(configOf(text.slice(start, end)).parameters) : [];
    if (!keys.some(differs) && !changed.some((field) => field.name === name)) continue;
    // One entry may list several parameters.
    for (const key of keys) if (valueIn(wanted, key) !== undefined) added.add(key);
    const isWholeLine = /(^|\n)$/.test(kept.slice(0, start)) && kept[end] === "\n";
    kept = kept.slice(0, start) + kept.slice(isWholeLine ? end + 1 : end);
  }
  const lines = [
    ...changed.flatMap((field) => topLines(wanted, field)),
    ...[...added].flatMap((key) => parameterLines({ [key]: valueIn(wanted, key) ?? "" })),
  ];
  if (lines.length === 0) return kept;
  return `${kept.trimEnd()}\n\n# Tuned:\n${lines.join("\n")}\n`.trimStart();
}

export function configOf(text: string): ModelConfig {
  return readConfig(Buffer.from(text), "config.pbtxt");
}

function spansOf(text: string): Span[] {
  const source = { text, lossy: false };
  const ignore = (): void => {};
  const lineStarts = [0, ...Array.from(text.matchAll(/\n/g), ({ index }) => index + 1)];
  const offsetOf = ({ line, column }: Position): number => (lineStarts[line - 1] as number) + column - 1;
  const entries = parseEntries(new Tokens(source, ignore), ignore);
  const tokens = new Tokens(source, ignore);
  return entries.map(({ name, at }, index) => {
    const next = entries[index + 1];
    const limit = next ? offsetOf(next.at) : text.length;
    let last: Token = tokens.next();
    while (offsetOf(tokens.peek()) < limit) last = tokens.next();
    return { name, start: offsetOf(at), end: offsetOf(last) + last.text.length };
  });
}

function topLines(config: ModelConfig, field: DescField): string[] {
  if (field.name === "max_batch_size" && forbidsBatching(config)) return ["max_batch_size: 0"];
  return fieldLines(reflect(ModelConfigSchema, config), field);
}

function fieldLines(message: ReflectMessage, field: DescField): string[] {
  if (!message.isSet(field)) return [];
  const named = (name: string, value: unknown): string =>
    `${name}${isReflectMessage(value) ? "" : ":"} ${valueText(field, value)}`;
  if (field.fieldKind === "map") {
    return Array.from(message.get(field), ([key, value]) => {
      return `${field.name} { key: ${typeof key === "string" ? literal(key) : key} ${named("value", value)} }`;
    });
  }
  if (field.fieldKind !== "list") return [named(field.name, message.get(field))];
  const items = Array.from(message.get(field));
  if (field.message) return items.map((item) => named(field.name, item));
  return [`${field.name}: [${items.map((item) => valueText(field, item)).join(", ")}]`];
}

function valueText(field: DescField, value: unknown): string {
  if (isReflectMessage(value))
    return ["{", ...value.fields.flatMap((each) => fieldLines(value, each)), "}"].join(" ");
  if (field.enum) return field.enum.value[value as number]?.name ?? String(value);
  return field.scalar === ScalarType.STRING ? literal(value as string) : String(value);
}
