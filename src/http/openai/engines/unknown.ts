import { quote } from "../../../base/status.ts";
import { withBrokenLiterals } from "../../../chat/literal.ts";
import { OWN_PARAMETERS } from "../../../config/own-parameters.ts";
import { FieldError } from "../../../tensor/json/fields.ts";
import { type Engine, layoutOf } from "./engine.ts";

/** Any other model. It may call tools if it chooses to, but nothing can make it. */
export const UNKNOWN: Engine = {
  // Its own limit, if any, is not known.
  chatMaxTokens: 1024,
  chatTask(conversation, prompt, names) {
    if (conversation.format) throw needsEngine(names.format, names.model);
    if (conversation.toolChoice.isRequired) throw needsEngine("tool_choice", names.model);
    return { text: withBrokenLiterals(prompt), parameters: {}, layout: layoutOf(conversation, prompt) };
  },
};

export function needsEngine(field: string, model: string): FieldError {
  return new FieldError(
    field,
    `is not supported by model ${quote(model)}, only by GGUF and vLLM models. If it passes ` +
      `'sampling_parameters' on to one, say so in its parameter '${OWN_PARAMETERS.engine}'.`,
  );
}
