import { MAX_TOP_LOGPROBS } from "../../../chat/settings.ts";
import type { Fields, Neutral } from "../../../tensor/json/fields.ts";
import { readFormat, readTools, readVariables } from "../conversation-fields.ts";
import type { Served, TextGenerator } from "../generator.ts";
import { readSampling } from "../sampling.ts";
import { readInput } from "./input.ts";
import type { RecentItems } from "./recent-items.ts";
import { ResponseWriter } from "./writer.ts";

const NEUTRAL: Neutral = {
  truncation: ['"disabled"'],
  background: ["false"],
  service_tier: ['"auto"', '"default"'],
};
const NEEDS_STATE = ["previous_response_id", "conversation", "prompt"];
const LOGPROBS = "message.output_text.logprobs";

/** The fields that a response repeats, with what it says where the request has none. */
const ECHOED = {
  instructions: null,
  max_output_tokens: null,
  metadata: {},
  parallel_tool_calls: true,
  previous_response_id: null,
  reasoning: null,
  temperature: null,
  text: { format: { type: "text" } },
  tool_choice: "auto",
  tools: [],
  top_p: null,
  truncation: "disabled",
};

export function respond(generator: TextGenerator, recent: RecentItems, served: Served, fields: Fields): void {
  const echoed = Object.entries(ECHOED).map(([field, otherwise]) => [
    field,
    fields.copyOf(field) ?? otherwise,
  ]);
  const stateful = NEEDS_STATE.find((field) => fields.take(field) !== undefined);
  if (stateful)
    throw fields.error(
      stateful,
      "is not supported: this server keeps no conversations. Send all turns in 'input'.",
    );
  const text = fields.object("text");
  const conversation = {
    messages: readInput(fields, recent, (bytes) => served.exchange.call.reserve(bytes)),
    ...readTools(fields),
    format: readFormat(text?.object("format")),
    variables: readVariables(fields, fields.object("reasoning")?.string("effort")),
  };
  const count = fields.integer("top_logprobs", 0n, MAX_TOP_LOGPROBS) ?? 0n;
  const hasLogprobs = fields.list("include", String)?.includes(LOGPROBS) || count > 0n;
  const sampling = readSampling(fields, "max_output_tokens", hasLogprobs ? count : undefined);
  if (sampling.n > 1) throw fields.error("n", "must be 1: a response has no choices");
  const keepsItems = fields.boolean("store") ?? true;
  text?.finish({ verbosity: ['"medium"'] });
  fields.finish(NEUTRAL);
  const writer = new ResponseWriter(
    { model: served.id, store: false, ...Object.fromEntries(echoed) },
    sampling.stream,
    keepsItems ? recent : undefined,
  );
  generator.chat(served, conversation, { messages: "input", format: "text.format" }, sampling, writer);
}
