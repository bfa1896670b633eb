/** What a worker changes in its copy of a model before ONNX Runtime reads it. The file stays as it is. */
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Attribute, type Body, GraphField, type Node, NodeField, ValueInfo } from "./body.ts";
import type { Edit } from "./plan.ts";
import type { Field, ProtobufFile, Span } from "./protobuf-file.ts";

/** Every Linux that runs Node.js has it, and it changes the case of all of Unicode. */
const PORTABLE_LOCALE = "C.UTF-8";
/** The languages whose rules for case differ from that locale's, by their dotless i. */
const OWN_CASE_RULES = /^(az|crh|ku|tr|tt)_/;
const STRING_ATTRIBUTE = 3;

/** ONNX Runtime's StringNormalizer asks the system for en_US.UTF-8, which slim images lack. */
export async function localeEdits(file: ProtobufFile, bodies: readonly Body[]): Promise<Edit[]> {
  if (process.platform !== "linux") return [];
  const portable = field(
    NodeField.ATTRIBUTE,
    field(Attribute.NAME, "locale"),
    field(Attribute.STRING, PORTABLE_LOCALE),
    new BinaryWriter().tag(Attribute.TYPE, WireType.Varint).int32(STRING_ATTRIBUTE).finish(),
  );
  const edits: Edit[] = [];
  for (const { field: node, operator, attributes, subgraphs } of bodies.flatMap(({ nodes }) => nodes)) {
    if (subgraphs.length > 0) edits.push(...(await localeEdits(file, subgraphs)));
    if (operator !== "StringNormalizer") continue;
    const written = attributes.get("locale");
    if (written) {
      const name = await file.textOf(written, Attribute.STRING);
      if (/^[a-z]+[_-]/.test(name) && !OWN_CASE_RULES.test(name)) edits.push(replace(written, portable));
    } else {
      const old = (await file.find(node, NodeField.OPERATOR)) as Field;
      edits.push(replace(old, field(NodeField.OPERATOR, operator), portable));
    }
  }
  return edits;
}

/**
 * If a ZipMap makes this output: its classes, and the edits that make the output the tensor of probabilities
 * that went into the ZipMap.
 */
export async function unzipped(
  file: ProtobufFile,
  graph: Span,
  { nodes }: Body,
  output: string,
): Promise<{ classes: string[]; edits: Edit[] } | undefined> {
  const makerOf = (name?: string): Node | undefined => nodes.find(({ outputs }) => outputs[0] === name);
  const last = makerOf(output);
  // Some converters give an output its name with an Identity.
  const zipMap = last?.operator === "Identity" ? makerOf(last.inputs[0]) : last;
  const isReadOn = nodes.some(({ inputs }) => inputs.includes(output));
  if (!last || zipMap?.operator !== "ZipMap" || isReadOn) return undefined;
  const identity = field(
    GraphField.NODE,
    field(NodeField.INPUT, zipMap.inputs[0] ?? ""),
    field(NodeField.OUTPUT, output),
    field(NodeField.OPERATOR, "Identity"),
  );
  const edits = [replace(last.field, identity)];
  for await (const declaration of file.fields(graph)) {
    const { number } = declaration;
    if (number !== GraphField.OUTPUT && number !== GraphField.VALUE_INFO) continue;
    if ((await file.textOf(declaration, ValueInfo.NAME)) !== output) continue;
    edits.push(replace(declaration, field(number, field(ValueInfo.NAME, output))));
  }
  const classes: string[] = [];
  for (const list of zipMap.attributes.values()) readClasses(await file.bytes(list), classes);
  return { classes, edits };
}

function readClasses(attribute: Buffer, classes: string[]): void {
  const reader = new BinaryReader(attribute);
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === Attribute.STRINGS) classes.push(Buffer.from(reader.bytes()).toString());
    else if (number !== Attribute.INTS) reader.skip(type);
    else if (type === WireType.Varint) classes.push(String(reader.int64()));
    else
      for (const end = reader.uint32() + reader.pos; reader.pos < end; ) classes.push(String(reader.int64()));
  }
}

function field(number: number, ...parts: readonly (string | Uint8Array)[]): Uint8Array {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return new BinaryWriter().tag(number, WireType.LengthDelimited).bytes(content).finish();
}

function replace({ start }: Field, ...fields: readonly Uint8Array[]): Edit {
  return { at: start, fields: Buffer.concat(fields).toString("base64") };
}
