import type { Message } from "../conversation.ts";
import { jsonCallForm, readJsonCall } from "./json-call.ts";
import { callsForm, type ToolSyntax } from "./syntax.ts";

/** Llama 3: the whole answer is `{"name": ..., "parameters": ...}`, or several with semicolons between. */
export const LLAMA3: ToolSyntax = {
  sign: /\{"name": "probe", "parameters":/,
  opener: "",
  isExact: true,
  form: (tools, allowsSeveral) =>
    callsForm(
      tools.map((tool) => jsonCallForm(tool, "parameters")),
      allowsSeveral && "; ",
    ),
  *read(text, sink) {
    yield* text.space();
    yield* text.skip("<|python_tag|>");
    while (yield* readJsonCall(text, sink, true)) yield* text.run(/[^\s;,]/);
  },
  /** Its templates take one call in a message, so each is followed by its own result. */
  history(messages) {
    const moved = new Set<Message>();
    return messages.flatMap((message, at) => {
      const { toolCalls = [] } = message;
      if (toolCalls.length < 2) return moved.has(message) ? [] : [message];
      return toolCalls.flatMap((call) => {
        const result = messages.find(
          (each, later) => later > at && each.toolCallId === call.id && !moved.has(each),
        );
        if (result) moved.add(result);
        return [{ ...message, toolCalls: [call] }, ...(result ? [result] : [])];
      });
    });
  },
};
