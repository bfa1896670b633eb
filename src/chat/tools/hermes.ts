import { jsonCallForm, readJsonCall } from "./json-call.ts";
import { callsForm, type ToolSyntax } from "./syntax.ts";

const [OPEN, CLOSE] = ["<tool_call>", "</tool_call>"];

/** Hermes, Qwen 2.5 and 3, Granite 4 and many others: `<tool_call>{"name": ..., "arguments": ...}</tool_call>`. */
export const HERMES: ToolSyntax = {
  sign: /<tool_call>\s*\{"name": "probe"/,
  opener: OPEN,
  isExact: true,
  form: (tools, allowsSeveral) =>
    callsForm(
      tools.map((tool) => ({ sequence: [{ text: "\n" }, jsonCallForm(tool), { text: `\n${CLOSE}` }] })),
      allowsSeveral && `\n${OPEN}`,
    ),
  *read(text, sink) {
    yield* readJsonCall(text, sink);
    yield* text.space();
    yield* text.skip(CLOSE);
  },
};
