import { quote } from "../../../base/status.ts";
import type { Message } from "../../../chat/conversation.ts";
import { Fields } from "../../../tensor/json/fields.ts";
import { MAX_MESSAGES, readRole, readText } from "../conversation-fields.ts";
import type { RecentItems } from "./recent-items.ts";

/** The request's `instructions` and `input`, as messages. */
export function readInput(fields: Fields, recent: RecentItems, reserve: (bytes: number) => void): Message[] {
  const instructions = fields.string("instructions");
  const input = fields.take("input") ?? fields.missing("input");
  const messages: Message[] = instructions ? [{ role: "system", content: instructions }] : [];
  if (typeof input === "string") return [...messages, { role: "user", content: input }];
  if (!Array.isArray(input) || input.length === 0 || input.length > MAX_MESSAGES)
    throw fields.error("input", `must be a string, or a list of 1 to ${MAX_MESSAGES} items`);
  for (const [at, item] of input.entries()) {
    const message = readItem(new Fields(item, `input[${at}]`), recent, reserve);
    const last = messages.at(-1);
    // One turn of an assistant is several items, and many templates take only one system message.
    if (last?.role === message.role && ["assistant", "system"].includes(last.role))
      messages[messages.length - 1] = joined(last, message);
    else messages.push(message);
  }
  return messages;
}

function readItem(item: Fields, recent: RecentItems, reserve: (bytes: number) => void): Message {
  const type = item.string("type") ?? "message";
  const required = (field: string): string => readText(item, field) ?? item.missing(field);
  switch (type) {
    case "message":
      return { role: readRole(item), content: required("content") };
    case "reasoning":
      return {
        role: "assistant",
        content: "",
        reasoning: readText(item, "content") || readText(item, "summary"),
      };
    case "function_call": {
      const call = { id: required("call_id"), name: required("name"), arguments: required("arguments") };
      return { role: "assistant", content: "", toolCalls: [call] };
    }
    case "function_call_output":
      return { role: "tool", content: required("output"), toolCallId: required("call_id") };
    case "item_reference": {
      const id = required("id");
      const message = recent.find(id);
      if (!message)
        throw item.error(
          "id",
          `is ${quote(id)}, which this server does not have. Send items whole: set 'store' to false.`,
        );
      reserve(JSON.stringify(message).length);
      return message;
    }
    default:
      throw item.error("type", `is ${quote(type)}, which is not supported`);
  }
}

function joined(first: Message, second: Message): Message {
  const join = (...texts: (string | undefined)[]): string => texts.filter(Boolean).join("\n\n");
  return {
    role: first.role,
    content: join(first.content, second.content),
    reasoning: join(first.reasoning, second.reasoning),
    toolCalls: [...(first.toolCalls ?? []), ...(second.toolCalls ?? [])],
  };
}
