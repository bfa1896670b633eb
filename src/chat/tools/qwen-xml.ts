import type { Form } from "../../grammar/form.ts";
import type { Tool } from "../conversation.ts";
import { callsForm, type ToolSyntax } from "./syntax.ts";

const [OPEN, CLOSE] = ["<tool_call>", "</tool_call>"];
const END_OF_VALUE = "</parameter>";
/** How templates write the values that are not text or containers. */
const PYTHON_WORDS: ReadonlyMap<string, string> = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

type Schema = Readonly<Record<string, unknown>>;

/** Qwen3-Coder and Qwen 3.5: `<function=NAME><parameter=KEY>` and a value, which is bare if it is text. */
export const QWEN_XML: ToolSyntax = {
  sign: /<tool_call>\s*<function=probe>/,
  opener: OPEN,
  isExact: false,
  form: (tools, allowsSeveral) => callsForm(tools.map(callForm), allowsSeveral && `\n${OPEN}`),
  *read(text, sink) {
    yield* text.space();
    const tool = (yield* text.skip("<function=")) && sink.find(yield* text.run(/[>\n]/));
    if (!tool || !(yield* text.skip(">"))) return;
    sink.begin(tool.name);
    sink.arguments("{");
    for (let comma = ""; ; comma = ", ") {
      yield* text.space();
      if (!(yield* text.skip("<parameter="))) break;
      const key = yield* text.run(/>/);
      yield* text.skip(">");
      let value = "";
      yield* text.until(END_OF_VALUE, (piece) => {
        value += piece;
      });
      if (!(yield* text.skip(END_OF_VALUE))) return;
      const json = jsonOf(value.replace(/^\n|\n$/g, ""), Object(propertiesOf(tool)[key]), tool.parameters);
      sink.arguments(`${comma}${JSON.stringify(key)}: ${json}`);
    }
    if (!(yield* text.skip("</function>"))) return;
    sink.arguments("}");
    yield* text.space();
    yield* text.skip(CLOSE);
  },
};

function propertiesOf({ parameters }: Tool): Schema {
  return Object(parameters.properties);
}

function callForm(tool: Tool): Form {
  const { required } = tool.parameters;
  const parameters = Object.entries(propertiesOf(tool)).map(([key, schema]): Form => {
    const form = {
      sequence: [
        { text: `<parameter=${key}>\n` },
        valueForm(Object(schema), tool.parameters),
        { text: "\n" },
      ],
    };
    return Array.isArray(required) && required.includes(key) ? form : { optional: form };
  });
  return {
    sequence: [{ text: `\n<function=${tool.name}>\n` }, ...parameters, { text: `</function>\n${CLOSE}` }],
  };
}

function valueForm(schema: Schema, root: Schema): Form {
  const types = typesOf(schema, root);
  const end = { text: `\n${END_OF_VALUE}` };
  if (Array.isArray(schema.enum) && schema.enum.length > 0 && types.every((type) => type === "string"))
    return { sequence: [{ oneOf: schema.enum.map((text) => ({ text })) }, end] };
  if (types.includes("string") || types.includes(undefined)) return { textThrough: END_OF_VALUE };
  return {
    sequence: [{ json: { $defs: root.$defs, definitions: root.definitions, ...schema }, lenient: true }, end],
  };
}

/** Bare text that looks like another value is that value, if the schema allows it. */
function jsonOf(text: string, schema: Schema, root: Schema): string {
  const types = typesOf(schema, root);
  const json = PYTHON_WORDS.get(text.trim()) ?? text.trim();
  try {
    const type = typeOf(JSON.parse(json));
    const fits =
      types.includes(type) || (type === "number" && types.includes("integer")) || !types.includes("string");
    if (fits && type !== "string") return json;
  } catch {
    // Then it is text.
  }
  return JSON.stringify(text);
}

/** Undefined stands for any. */
function typesOf(schema: Schema, root: Schema, followsRefs = true): unknown[] {
  const { type, anyOf, oneOf, $ref } = schema;
  const branches = anyOf ?? oneOf;
  if (type !== undefined && !Array.isArray(schema.enum)) return [type].flat();
  if (Array.isArray(schema.enum)) return schema.enum.map(typeOf);
  if (Array.isArray(branches))
    return branches.flatMap((branch) => typesOf(Object(branch), root, followsRefs));
  if (typeof $ref !== "string" || !followsRefs) return [undefined];
  const target = $ref
    .split("/")
    .slice(1)
    .reduce<Schema>((parent, key) => Object(parent[key]), root);
  return typesOf(target, root, false);
}

function typeOf(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}
