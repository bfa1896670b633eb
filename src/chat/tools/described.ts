/** For a template that knows no tools: they become ordinary text, with calls in Hermes' syntax. */
import type { Message, Tool, ToolCall } from "../conversation.ts";

export function describeTools(tools: readonly Tool[]): string {
  return [
    "You have these tools. Each line gives one, with a JSON Schema of its arguments.",
    ...tools.map(({ name, description, parameters }) => JSON.stringify({ name, description, parameters })),
    "",
    "To use a tool, write this, once for each use:",
    callText({ name: "NAME", arguments: '{"KEY": "VALUE"}' }),
    "Its result comes back inside <tool_response></tool_response>. If you need no tool, just answer.",
  ].join("\n");
}

/** The results of one turn become one user message, since many templates want roles to alternate. */
export function withToolsAsText(messages: readonly Message[]): Message[] {
  const plain: Message[] = [];
  for (const [at, { toolCalls = [], toolCallId: _, ...message }] of messages.entries()) {
    const isResult = message.role === "tool";
    const content = isResult
      ? `<tool_response>\n${message.content}\n</tool_response>`
      : [message.content, ...toolCalls.map(callText)].filter(Boolean).join("\n");
    const joins = messages[at - 1]?.role === "tool" && (isResult || message.role === "user");
    if (joins) plain.push({ role: "user", content: `${plain.pop()?.content}\n${content}` });
    else plain.push(isResult ? { role: "user", content } : { ...message, content });
  }
  return plain;
}

function callText(call: Omit<ToolCall, "id">): string {
  return `<tool_call>\n{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments || "{}"}}\n</tool_call>`;
}
