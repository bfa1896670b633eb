import { messageOf, quote, StatusError } from "../../base/status.ts";
import type { Conversation } from "../../chat/conversation.ts";
import { ChatRenderer } from "../../chat/template.ts";
import type { ChatTemplate, ModelDescription } from "../../service/api.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import { type AnswerWriter, Choices } from "./choices.ts";
import type { Task } from "./engines/engine.ts";
import { engineFor } from "./engines/table.ts";
import { needsEngine } from "./engines/unknown.ts";
import { promptInputs } from "./prompt-inputs.ts";
import type { Sampling } from "./sampling.ts";
import type { Served } from "./served-model.ts";
import { CACHED_OUTPUT, COUNT_OUTPUTS, Transcript } from "./transcript.ts";

const OUTPUTS = ["text_output", "finish_reason", CACHED_OUTPUT, ...COUNT_OUTPUTS];

export type { Served };

/** Makes the calls of the routes that generate text. What it keeps of a model goes with the model. */
export class TextGenerator {
  readonly #renderers = new WeakMap<ChatTemplate, ChatRenderer>();
  readonly #logged = new WeakMap<ModelDescription, Set<string>>();

  /** `names` are the request's fields for its messages and its format. */
  chat(
    served: Served,
    conversation: Conversation,
    names: { messages: string; format: string },
    sampling: Sampling,
    writer: AnswerWriter,
  ): void {
    const { model } = served;
    const engine = engineFor(model);
    const renderer = this.#rendererOf(model);
    let prompt: ReturnType<ChatRenderer["render"]>;
    try {
      prompt = renderer.render(conversation);
    } catch (error) {
      throw new FieldError(
        names.messages,
        `cannot go into the chat template of model ${quote(model.name)}: ${messageOf(error)}`,
      );
    }
    const task = engine.chatTask(conversation, prompt, { model: model.name, format: names.format });
    this.complete(served, [task], sampling, engine.chatMaxTokens, writer);
  }

  complete(
    served: Served,
    tasks: readonly Task[],
    sampling: Sampling,
    usualMaxTokens: number | undefined,
    writer: AnswerWriter,
  ): void {
    const { exchange, model, lora, submit } = served;
    const { n, stops, logprobs } = sampling;
    const { readLogprobs, check, explain } = engineFor(model);
    check?.(sampling, model.name);
    if (logprobs !== undefined && !(readLogprobs && model.outputs.has("logprobs")))
      throw needsEngine("logprobs", model.name);
    if (sampling.includeUsage && !COUNT_OUTPUTS.every((name) => model.outputs.has(name)))
      this.#logOnce(
        served,
        "stream_options.include_usage",
        `the outputs ${COUNT_OUTPUTS.map(quote).join(" and ")}`,
      );
    const calls = tasks.flatMap((task) => {
      const withLora = { ...task, parameters: { ...task.parameters, lora_name: lora } };
      const {
        inputs: shared,
        reseeded,
        maxTokens,
        ignored,
      } = promptInputs(model, withLora, sampling, usualMaxTokens);
      for (const field of ignored)
        this.#logOnce(served, field, `an input '${field}' or 'sampling_parameters'`);
      return Array.from({ length: n }, (_, choice) => {
        const own = choice === 0 ? [] : reseeded(choice);
        for (const { data } of own) exchange.call.reserve(data.length);
        const inputs = shared.map((input) => own.find(({ name }) => name === input.name) ?? input);
        const transcript = new Transcript({
          model: model.name,
          stops,
          maxTokens,
          layout: task.layout,
          explain,
          readLogprobs:
            logprobs === undefined || !readLogprobs ? undefined : (output) => readLogprobs(output, logprobs),
        });
        return { inputs, transcript };
      });
    });
    const choices = new Choices(
      exchange,
      writer,
      calls.map(({ transcript }) => transcript),
      sampling,
    );
    const outputs = logprobs === undefined ? OUTPUTS : [...OUTPUTS, "logprobs"];
    // All in one step, so that neither a reload nor a shutdown can come between them. vLLM needs distinct ids.
    for (const [at, { inputs }] of calls.entries())
      if (exchange.open)
        submit(at === 0 ? writer.id : `${writer.id}-${at}`, inputs, outputs, choices.responderFor(at));
  }

  /** Clients send these by default, so a refusal would keep them from a simple model. */
  #logOnce({ model, exchange }: Served, field: string, lacked: string): void {
    const logged = this.#logged.get(model) ?? new Set();
    if (logged.has(field)) return;
    this.#logged.set(model, logged.add(field));
    exchange.log.warn(
      `a client set '${field}', which has no effect on model ${quote(model.name)}. It would need ${lacked}.`,
    );
  }

  #rendererOf({ name, chatTemplate }: ModelDescription): ChatRenderer {
    if (!chatTemplate) {
      throw new FieldError(
        "model",
        `is ${quote(name)}, which has no chat template. Put its tokenizer's chat_template.jinja or ` +
          "tokenizer_config.json in the model's folder and load it again, or use /v1/completions.",
      );
    }
    try {
      if ("fault" in chatTemplate) throw new Error(chatTemplate.fault);
      const renderer = this.#renderers.get(chatTemplate) ?? new ChatRenderer(chatTemplate);
      this.#renderers.set(chatTemplate, renderer);
      return renderer;
    } catch (error) {
      throw new StatusError(
        "INTERNAL",
        `the chat template of model ${quote(name)} cannot be used: ${messageOf(error)}. Correct it, and load the model again.`,
      );
    }
  }
}
