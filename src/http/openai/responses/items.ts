import type { Message } from "../../../chat/conversation.ts";
import { newCallId, newId } from "../choices.ts";
import type { TokenLogprobs } from "../engines/engine.ts";

export type ItemStatus = "in_progress" | "completed" | "incomplete";

/** One item of a response's output, while its text grows. */
export interface OutputItem {
  readonly id: string;
  /** The start of the types of the events for its text. */
  readonly events: string;
  /** Its part of `content`, if it has one. */
  part?(text: string, logprobs: readonly TokenLogprobs[]): object;
  /** The members of the event that ends its text. */
  done(text: string): object;
  json(text: string, content: object[], status: ItemStatus): object;
  asMessage(text: string): Message;
}

export function messageItem(): OutputItem {
  const id = newId("msg_");
  return {
    id,
    events: "response.output_text",
    part: (text, logprobs) => ({ type: "output_text", text, annotations: [], logprobs }),
    done: (text) => ({ text }),
    json: (_, content, status) => ({ id, type: "message", role: "assistant", status, content }),
    asMessage: (content) => ({ role: "assistant", content }),
  };
}

export function reasoningItem(): OutputItem {
  const id = newId("rs_");
  return {
    id,
    events: "response.reasoning_text",
    part: (text) => ({ type: "reasoning_text", text }),
    done: (text) => ({ text }),
    json: (_, content, status) => ({ id, type: "reasoning", status, summary: [], content }),
    asMessage: (reasoning) => ({ role: "assistant", content: "", reasoning }),
  };
}

export function callItem(name: string): OutputItem {
  const [id, callId] = [newId("fc_"), newCallId()];
  return {
    id,
    events: "response.function_call_arguments",
    done: (text) => ({ name, arguments: text }),
    json: (text, _, status) => ({
      id,
      type: "function_call",
      status,
      call_id: callId,
      name,
      arguments: text,
    }),
    asMessage: (text) => ({
      role: "assistant",
      content: "",
      toolCalls: [{ id: callId, name, arguments: text }],
    }),
  };
}
