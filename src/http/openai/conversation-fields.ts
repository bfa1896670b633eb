/** The fields that the chat and the responses routes share. */
import { quote } from "../../base/status.ts";
import type { Conversation, Message, ResponseFormat, Tool } from "../../chat/conversation.ts";
import { Fields, plain } from "../../tensor/json/fields.ts";
import type { JsonValue } from "../../tensor/json/reader.ts";

/** A template is interpreted in one go, on the server's thread. */
export const MAX_MESSAGES = 1024;
const MAX_TOOLS = 128;
/** Wider than OpenAI's rule, for the names that MCP servers give. No syntax of calls needs to escape these. */
const TOOL_NAME = /^[\p{L}\p{N}_.:/-]{1,128}$/u;
const TEXT_PARTS = ["text", "input_text", "output_text", "reasoning_text", "summary_text"];

const ROLES: ReadonlyMap<string, Message["role"]> = new Map([
  ["system", "system"],
  ["developer", "system"],
  ["user", "user"],
  ["assistant", "assistant"],
  ["tool", "tool"],
]);

export function readRole(message: Fields): Message["role"] {
  const role = ROLES.get(message.string("role") ?? message.missing("role"));
  if (role) return role;
  throw message.error("role", `must be one of ${[...ROLES.keys()].join(", ")}`);
}

/** A string, or a list of text parts. */
export function readText(fields: Fields, field: string): string | undefined {
  const content = fields.take(field);
  if (content === undefined || typeof content === "string") return content;
  if (!Array.isArray(content)) throw fields.error(field, "must be a string or a list of text parts");
  const texts = content.map((item, index) => {
    const part = new Fields(item, fields.pathOf(`${field}[${index}]`));
    if (!TEXT_PARTS.includes(part.string("type") ?? ""))
      throw part.error("type", 'must be "text": no other is supported');
    return part.string("text") ?? part.missing("text");
  });
  return texts.join("\n");
}

/** Chat nests what is particular to a type under the type's name, and the responses route does not. */
function inner(fields: Fields, type: string): Fields {
  return fields.object(type) ?? fields;
}

function functionIn(value: JsonValue, path: string): Fields {
  const fields = new Fields(value, path);
  if (fields.string("type") !== "function")
    throw fields.error("type", 'must be "function": no other is supported');
  return inner(fields, "function");
}

export function readTools(fields: Fields): Pick<Conversation, "tools" | "toolChoice"> {
  const tools = fields.list("tools", (item, path) => readTool(functionIn(item, path))) ?? [];
  if (tools.length > MAX_TOOLS)
    throw fields.error("tools", `has ${tools.length} tools, but may have ${MAX_TOOLS}`);
  const twice = tools.find(({ name }, at) => tools.findIndex((other) => other.name === name) < at);
  if (twice) throw fields.error("tools", `has two tools named ${quote(twice.name)}`);
  const allowsSeveral = fields.boolean("parallel_tool_calls") ?? true;
  const named = (value: JsonValue, path: string): Tool => {
    const called = functionIn(value, path);
    const name = called.string("name") ?? called.missing("name");
    const tool = tools.find((each) => each.name === name);
    if (tool) return tool;
    throw called.error("name", `is ${quote(name)}, which is not among the 'tools'`);
  };

  let mode = fields.take("tool_choice") ?? "auto";
  let callable = tools;
  if (mode instanceof Map) {
    if (mode.get("type") !== "allowed_tools")
      return {
        tools,
        toolChoice: { callable: [named(mode, "tool_choice")], isRequired: true, allowsSeveral: false },
      };
    const allowed = inner(new Fields(mode, "tool_choice"), "allowed_tools");
    callable = [...new Set(allowed.list("tools", named) ?? allowed.missing("tools"))];
    mode = allowed.string("mode") ?? "auto";
  }
  if (mode === "none") return { tools: [], toolChoice: { callable: [], isRequired: false, allowsSeveral } };
  if (mode !== "auto" && mode !== "required")
    throw fields.error("tool_choice", 'must be "auto", "none", "required" or a function');
  if (mode === "required" && callable.length === 0)
    throw fields.error("tool_choice", "requires a tool, but there is none");
  return { tools, toolChoice: { callable, isRequired: mode === "required", allowsSeveral } };
}

function readTool(fields: Fields): Tool {
  const name = fields.string("name") ?? fields.missing("name");
  if (!TOOL_NAME.test(name))
    throw fields.error("name", "must have 1 to 128 letters, digits or any of _ - . : /");
  const parameters = fields.record("parameters") ?? {};
  if ((parameters.type ?? "object") !== "object")
    throw fields.error("parameters", 'must have the type "object"');
  return {
    name,
    description: fields.string("description") ?? "",
    // Templates expect both members, and without them a grammar would allow any arguments.
    parameters: Object.keys(parameters).length > 0 ? parameters : { type: "object", properties: {} },
    strict: fields.boolean("strict") ?? false,
  };
}

export function readFormat(format: Fields | undefined): ResponseFormat | undefined {
  if (!format) return undefined;
  const type = format.string("type");
  const given = inner(format, "json_schema");
  const schema = given.take("schema");
  if (type === "text") return undefined;
  if (type !== "json_object" && type !== "json_schema")
    throw format.error("type", 'must be "text", "json_object" or "json_schema"');
  if (schema !== undefined)
    return { schema: plain(schema), isShown: true, description: given.string("description") };
  return type === "json_object" ? { schema: { type: "object" }, isShown: false } : given.missing("schema");
}

/** Templates have two ways to hear how much a model should reason. */
export function readVariables(fields: Fields, effort: string | undefined): Conversation["variables"] {
  const given = fields.record("chat_template_kwargs") ?? {};
  const own = ["messages", "tools", "add_generation_prompt"].find((name) => Object.hasOwn(given, name));
  if (own) throw fields.error("chat_template_kwargs", `cannot set ${quote(own)}`);
  return {
    ...(effort === "none" ? { enable_thinking: false } : effort && { reasoning_effort: effort }),
    ...given,
  };
}
