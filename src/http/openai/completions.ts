import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { ModelDescription } from "../../service/api.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import type { Exchange } from "../transport/exchange.ts";
import { type ChatRenderer, readMessages } from "./chat.ts";
import { CompletionAnswer } from "./completion-answer.ts";
import { CHAT, type Dialect, TEXT } from "./dialects.ts";
import { FieldError } from "./errors.ts";
import { Fields } from "./fields.ts";
import { GENERATES, promptInputs } from "./prompt-inputs.ts";
import { readSampling } from "./sampling.ts";
import { type Submit, withServedModel } from "./served-model.ts";
import { COUNT_OUTPUTS, Transcript } from "./transcript.ts";

/** They say who asks, and change no answer. */
const REMARKS = ["user", "safety_identifier", "prompt_cache_key", "metadata"];

interface Prompt {
  readonly model: ModelDescription;
  readonly dialect: Dialect;
  readonly text: string;
  readonly echo: boolean;
}

export function* complete(inference: InferenceRoutes, exchange: Exchange, body: Payload): Steps<void> {
  const fields = yield* Fields.of(body);
  withServedModel(inference, exchange, fields, GENERATES, (model, submit) => {
    const text = fields.strings("prompt", 1)?.[0] ?? fields.missing("prompt");
    start(submit, exchange, fields, { model, dialect: TEXT, text, echo: fields.boolean("echo") ?? false });
  });
}

export function* chat(
  inference: InferenceRoutes,
  exchange: Exchange,
  body: Payload,
  renderer: ChatRenderer,
): Steps<void> {
  const fields = yield* Fields.of(body);
  withServedModel(inference, exchange, fields, GENERATES, (model, submit) => {
    const text = renderer.render(model.name, model.chatTemplate, readMessages(fields));
    start(submit, exchange, fields, { model, dialect: CHAT, text, echo: false });
  });
}

function start(
  submit: Submit,
  exchange: Exchange,
  fields: Fields,
  { model, dialect, text, echo }: Prompt,
): void {
  const sampling = readSampling(fields);
  const { stops, stream, includeUsage } = sampling;
  for (const remark of REMARKS) fields.take(remark);
  fields.finish(dialect.neutral);
  if (includeUsage && !COUNT_OUTPUTS.every((name) => model.outputs.has(name))) {
    throw new FieldError(
      "stream_options.include_usage",
      `is not supported by model ${quote(model.name)}. Leave it out, or give the model the outputs ` +
        `${COUNT_OUTPUTS.map(quote).join(" and ")}.`,
    );
  }
  const { inputs, maxTokens } = promptInputs(model, text, sampling, dialect.usualMaxTokens);
  const answer = new CompletionAnswer(
    exchange,
    { model: model.name, dialect, echo: echo ? text : "", stream, includeUsage },
    new Transcript(model.name, stops, maxTokens),
  );
  submit(answer.id, inputs, ["text_output", "finish_reason", ...COUNT_OUTPUTS], answer);
}
