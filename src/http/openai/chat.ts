import type { Message, ToolCall } from "../../chat/conversation.ts";
import { MAX_TOP_LOGPROBS } from "../../chat/settings.ts";
import { Fields, type Neutral } from "../../tensor/json/fields.ts";
import type { JsonValue } from "../../tensor/json/reader.ts";
import { ChatChoice } from "./chat-choice.ts";
import { CompletionWriter } from "./completion-writer.ts";
import {
  MAX_MESSAGES,
  readFormat,
  readRole,
  readText,
  readTools,
  readVariables,
} from "./conversation-fields.ts";
import type { Served, TextGenerator } from "./generator.ts";
import { readSampling } from "./sampling.ts";

const NEUTRAL: Neutral = {
  modalities: ['["text"]'],
  service_tier: ['"auto"', '"default"'],
  verbosity: ['"medium"'],
  store: ["false"],
};
/** What clients add to a message that they send back. */
const REMARKS = ["annotations", "refusal", "parsed", "provider_specific_fields", "cache_control"];

export function chat(generator: TextGenerator, served: Served, fields: Fields): void {
  const messages = fields.list("messages", readMessage) ?? fields.missing("messages");
  if (messages.length === 0 || messages.length > MAX_MESSAGES)
    throw fields.error("messages", `must be a list of 1 to ${MAX_MESSAGES} messages`);
  const conversation = {
    messages,
    ...readTools(fields),
    format: readFormat(fields.object("response_format")),
    variables: readVariables(fields, fields.string("reasoning_effort")),
  };
  const hasLogprobs = fields.boolean("logprobs") ?? false;
  const count = fields.integer("top_logprobs", 0n, MAX_TOP_LOGPROBS) ?? 0n;
  if (count > 0n && !hasLogprobs) throw fields.error("top_logprobs", "needs 'logprobs' to be true");
  const sampling = readSampling(fields, "max_completion_tokens", hasLogprobs ? count : undefined);
  fields.finish(NEUTRAL);
  const writer = new CompletionWriter(
    served.id,
    {
      idPrefix: "chatcmpl-",
      object: "chat.completion",
      chunkObject: "chat.completion.chunk",
      noText: { delta: {} },
      writerFor: () => new ChatChoice(hasLogprobs),
    },
    sampling,
  );
  generator.chat(served, conversation, { messages: "messages", format: "response_format" }, sampling, writer);
}

function readMessage(item: JsonValue, path: string): Message {
  const fields = new Fields(item, path);
  const role = readRole(fields);
  const [reasoning, alias] = [fields.string("reasoning_content"), fields.string("reasoning")];
  const message = {
    role,
    content: readText(fields, "content") ?? (role === "assistant" ? "" : fields.missing("content")),
    name: fields.string("name"),
    reasoning: reasoning ?? alias,
    toolCalls: role === "assistant" ? fields.list("tool_calls", readCall) : undefined,
    toolCallId:
      role === "tool" ? (fields.string("tool_call_id") ?? fields.missing("tool_call_id")) : undefined,
  };
  for (const remark of REMARKS) fields.take(remark);
  fields.finish({ tool_calls: ["[]"] });
  return message;
}

function readCall(item: JsonValue, path: string): ToolCall {
  const call = new Fields(item, path);
  const called = call.object("function") ?? call.missing("function");
  return {
    id: call.string("id") ?? call.missing("id"),
    name: called.string("name") ?? called.missing("name"),
    arguments: called.string("arguments") ?? "",
  };
}
