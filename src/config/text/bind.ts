import type { DescEnum, DescField, DescMessage, ScalarType } from "@bufbuild/protobuf";
import { type ReflectMessage, reflect, scalarZeroValue } from "@bufbuild/protobuf/reflect";
import { quote } from "../../base/status.ts";
import type { Position, ReportDiagnostic } from "../diagnostics.ts";
import { fieldPath, keyPath } from "../paths.ts";
import { closest, suggestField } from "../suggest.ts";
import { describeValue, readScalar } from "./scalars.ts";
import type { BlockNode, FieldNode, ValueNode } from "./syntax.ts";

type MapField = DescField & { fieldKind: "map" };

/** Fills a message from parsed entries, and notes where each field was written. */
export class Binder {
  readonly positions = new Map<string, Position>();
  /** The paths whose values could not be read. */
  readonly unread = new Set<string>();
  readonly #report: ReportDiagnostic;

  constructor(report: ReportDiagnostic) {
    this.#report = report;
  }

  fill(message: ReflectMessage, entries: readonly FieldNode[], path: string, outer?: DescMessage): void {
    for (const entry of entries) {
      const field = message.fields.find(({ name }) => name === entry.name);
      if (field) {
        this.#field(message, field, entry, fieldPath(path, field.name));
      } else {
        const problem = `unknown field ${quote(entry.name)}${path && ` in ${path}`}`;
        this.#report(entry.at, problem, suggestField(entry.name, message.desc, outer));
        const meant = fieldMeant(message, entry, entries);
        if (meant) this.#field(message, meant, entry, fieldPath(path, meant.name));
      }
    }
  }

  #field(message: ReflectMessage, field: DescField, entry: FieldNode, path: string): void {
    const { value } = entry;
    if (!value) return;
    if (field.fieldKind !== "map") this.#checkColon(entry, typeOf(field));
    const items = value.kind === "list" ? value.items : [value];
    if (field.fieldKind === "map") {
      for (const item of items) this.#mapEntry(message, field, item, path);
    } else if (field.fieldKind === "list") {
      const list = message.get(field);
      for (const item of items) {
        const itemPath = `${path}[${list.size}]`;
        const read = this.#read(field.name, typeOf(field), item, itemPath, message.desc);
        if (read === undefined) {
          this.unread.add(path);
          continue;
        }
        list.add(read);
        this.#note(itemPath, item.at);
      }
    } else {
      const isFirst = this.#isFirst(message, field, entry);
      const read = this.#read(field.name, typeOf(field), value, path, message.desc);
      if (read === undefined) this.unread.add(path);
      else if (isFirst) message.set(field, read);
    }
    if (!this.positions.has(path)) this.#note(path, entry.at);
  }

  /** As in Triton, a field that still has its default value may be given again. */
  #isFirst(message: ReflectMessage, field: DescField, { at }: FieldNode): boolean {
    const rival = field.oneof && message.oneofCase(field.oneof);
    if (message.isSet(field)) this.#report(at, `'${field.name}' is given twice`, "remove one");
    else if (rival)
      this.#report(at, `'${field.name}' cannot be used together with '${rival.name}'`, "remove one");
    else return true;
    return false;
  }

  #checkColon({ name, at, hasColon }: FieldNode, type: FieldType): void {
    if (!hasColon && !isMessageType(type)) this.#report(at, `a ':' is missing after '${name}'`);
  }

  #read(name: string, type: FieldType, value: ValueNode, path: string, outer: DescMessage): unknown {
    if (!isMessageType(type)) return readScalar(name, type, value, this.#report);
    const [only, second] = type.fields;
    const block = this.#block(name, value, only && !second ? `{ ${only.name}: ... }` : "{ ... }");
    if (!block) return undefined;
    const message = reflect(type);
    this.fill(message, block.entries, path, outer);
    return message;
  }

  #block(name: string, value: ValueNode, form: string): BlockNode | undefined {
    if (value.kind === "block") return value;
    this.#report(value.at, `'${name}' takes a block, not ${describeValue(value)}`, `write ${name} ${form}`);
    return undefined;
  }

  /** Of two entries with one key, the later wins. */
  #mapEntry(message: ReflectMessage, field: MapField, item: ValueNode, mapPath: string): void {
    const form = "{ key: ... value: ... }";
    const block = this.#block(field.name, item, form);
    if (!block) return;
    const parts = new Map<string, FieldNode>();
    for (const entry of block.entries) {
      const fix = `write ${field.name} ${form} once for each pair`;
      if (entry.name !== "key" && entry.name !== "value") {
        this.#report(entry.at, `unknown field ${quote(entry.name)} in ${mapPath}`, fix);
      } else if (parts.has(entry.name)) this.#report(entry.at, `'${entry.name}' is given twice`, fix);
      else parts.set(entry.name, entry);
    }
    const part = (name: string, type: FieldType, path: string): unknown => {
      const entry = parts.get(name);
      if (!entry?.value) return isMessageType(type) ? reflect(type) : zeroOf(type);
      this.#checkColon(entry, type);
      return this.#read(name, type, entry.value, path, message.desc);
    };
    const key = part("key", field.mapKey, mapPath);
    const path = keyPath(mapPath, String(key));
    const value = part("value", typeOf(field), path);
    if (key === undefined || value === undefined) return;
    message.get(field).set(key, value);
    this.#note(path, block.at);
  }

  #note(path: string, { line, column }: Position): void {
    this.positions.set(path, { line, column });
  }
}

/** Reading on under the name that was meant finds the mistakes behind a misspelling, and invents none. */
function fieldMeant(
  message: ReflectMessage,
  { name, value }: FieldNode,
  siblings: readonly FieldNode[],
): DescField | undefined {
  const guess = closest(
    name,
    message.fields.map((field) => field.name),
  );
  const field = message.fields.find((candidate) => candidate.name === guess);
  if (!field) return undefined;
  const repeats = field.fieldKind === "list" || field.fieldKind === "map";
  if (!repeats && siblings.some((entry) => entry.name === guess)) return undefined;
  const first = value?.kind === "list" ? value.items[0] : value;
  const takesBlock = field.fieldKind === "map" || field.message !== undefined;
  return takesBlock === (first?.kind === "block") ? field : undefined;
}

type FieldType = DescMessage | DescEnum | ScalarType;

function typeOf(field: DescField): FieldType {
  return field.message ?? field.enum ?? field.scalar;
}

function isMessageType(type: FieldType): type is DescMessage {
  return typeof type === "object" && type.kind === "message";
}

function zeroOf(type: DescEnum | ScalarType): unknown {
  return typeof type === "object" ? 0 : scalarZeroValue(type, false);
}
