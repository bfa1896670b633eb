import { answerForm } from "../../../chat/answer-form.ts";
import { type Engine, layoutOf } from "./engine.ts";

/** The backend for GGUF files. */
export const LLAMA: Engine = {
  chatMaxTokens: undefined,
  chatTask(conversation, prompt) {
    const form = answerForm(conversation, prompt);
    const layout = layoutOf(conversation, prompt);
    const parameters = {
      literal_at: prompt.literal,
      structured_outputs: form && { form },
      // The marks of reasoning and of calls may be control tokens.
      skip_special_tokens: !layout.reasoning && !layout.tools,
    };
    return { text: prompt.text, parameters, layout };
  },
  readLogprobs: (output) => JSON.parse(output.toString()),
};
