import { createHash } from "node:crypto";
import type { Form } from "../../grammar/form.ts";
import type { Message } from "../conversation.ts";
import { jsonCallForm, readJsonCalls } from "./json-call.ts";
import { argumentsForm, callsForm, type ToolSyntax } from "./syntax.ts";

const OPEN = "[TOOL_CALLS]";
const ID_LENGTH = 9;

const SHARED: Omit<ToolSyntax, "sign" | "form"> = {
  opener: OPEN,
  isExact: true,
  *read(text, sink) {
    yield* text.space();
    if ((yield* text.peek()) === "[") return yield* readJsonCalls(text, sink);
    const tool = sink.find((yield* text.run(/[[{\n]/)).trim());
    if (yield* text.skip("[CALL_ID]")) yield* text.run(/[[{]/);
    yield* text.skip("[ARGS]");
    yield* text.space();
    if (!tool || (yield* text.peek()) !== "{") return;
    sink.begin(tool.name);
    yield* text.json(sink.arguments);
  },
  history: (messages) =>
    messages.map(
      (message): Message => ({
        ...message,
        toolCalls: message.toolCalls?.map((call) => ({ ...call, id: shortId(call.id) })),
        toolCallId: message.toolCallId === undefined ? undefined : shortId(message.toolCallId),
      }),
    ),
};

/** Mistral 7B and Nemo: `[TOOL_CALLS][{"name": ..., "arguments": ...}]`. */
export const MISTRAL_LIST: ToolSyntax = {
  ...SHARED,
  sign: /\[TOOL_CALLS\]\s*\[\{"name": "probe"/,
  form: (tools, allowsSeveral) => ({
    sequence: [
      { optional: { text: " " } },
      { text: "[" },
      callsForm(
        tools.map((tool) => jsonCallForm(tool)),
        allowsSeveral && ", ",
      ),
      { text: "]" },
    ],
  }),
};

const CALL_ID: Form = {
  optional: { sequence: [{ text: "[CALL_ID]" }, { regex: `[a-zA-Z0-9]{${ID_LENGTH}}` }] },
};

/** Later ones: `[TOOL_CALLS]NAME[ARGS]{...}` for each call. */
export const MISTRAL: ToolSyntax = {
  ...SHARED,
  sign: /\[TOOL_CALLS\]probe\[(ARGS|CALL_ID)\]/,
  form: (tools, allowsSeveral) =>
    callsForm(
      tools.map((tool) => ({
        sequence: [{ text: tool.name }, CALL_ID, { text: "[ARGS]" }, argumentsForm(tool)],
      })),
      allowsSeveral && OPEN,
    ),
};

/** The templates refuse any other length. */
function shortId(id: string): string {
  return createHash("sha256").update(id).digest("hex").slice(0, ID_LENGTH);
}
