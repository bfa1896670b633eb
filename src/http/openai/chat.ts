import { Template } from "@huggingface/jinja";
import { messageOf, quote, StatusError } from "../../base/status.ts";
import type { ChatTemplate } from "../../service/api.ts";
import type { JsonValue } from "../../tensor/json/reader.ts";
import { FieldError } from "./errors.ts";
import { Fields } from "./fields.ts";

/** A template is interpreted in one go, on the server's thread. */
const MAX_MESSAGES = 1024;

/** What templates call each role. */
const ROLES: ReadonlyMap<string, string> = new Map([
  ["system", "system"],
  ["developer", "system"],
  ["user", "user"],
  ["assistant", "assistant"],
]);

export interface Message {
  readonly role: string;
  readonly content: string;
  readonly name?: string;
}

export function readMessages(fields: Fields): Message[] {
  const given = fields.take("messages") ?? fields.missing("messages");
  if (!Array.isArray(given) || given.length === 0 || given.length > MAX_MESSAGES) {
    throw fields.error("messages", `must be a list of 1 to ${MAX_MESSAGES} messages`);
  }
  return given.map((item, index) => {
    const message = new Fields(item, `messages[${index}]`);
    const role = ROLES.get(message.string("role") ?? message.missing("role"));
    if (!role) throw message.error("role", `must be one of ${[...ROLES.keys()].join(", ")}`);
    const content = message.take("content");
    const name = message.string("name");
    message.finish({ tool_calls: ["[]"], annotations: ["[]"] });
    return { role, content: textOf(content ?? message.missing("content"), message), ...(name && { name }) };
  });
}

function textOf(content: JsonValue, message: Fields): string {
  if (typeof content === "string") return content;
  if (!Array.isArray(content)) throw message.error("content", "must be a string or a list of text parts");
  const texts = content.map((item, index) => {
    const part = new Fields(item, message.pathOf(`content[${index}]`));
    if (part.string("type") !== "text") throw part.error("type", 'must be "text": no other is supported');
    const text = part.string("text") ?? part.missing("text");
    part.finish();
    return text;
  });
  return texts.join("\n");
}

/** Renders conversations. A template is compiled once, and goes with its model. */
export class ChatRenderer {
  readonly #compiled = new WeakMap<ChatTemplate, Template>();

  render(model: string, template: ChatTemplate | undefined, messages: readonly Message[]): string {
    if (!template) {
      throw new FieldError(
        "model",
        `is ${quote(model)}, which has no chat template. Put its tokenizer's chat_template.jinja or ` +
          "tokenizer_config.json in the model's folder and load it again, or use /v1/completions.",
      );
    }
    if ("fault" in template) throw unusable(model, template.fault);
    const compiled = this.#compiled.get(template) ?? this.#compile(model, template.source);
    this.#compiled.set(template, compiled);
    try {
      return compiled.render({ ...template.specialTokens, messages, add_generation_prompt: true });
    } catch (error) {
      // Templates refuse, for example, roles that do not alternate.
      throw new FieldError(
        "messages",
        `do not suit the chat template of model ${quote(model)}: ${messageOf(error)}`,
      );
    }
  }

  #compile(model: string, source: string): Template {
    try {
      return new Template(source);
    } catch (error) {
      throw unusable(model, messageOf(error));
    }
  }
}

function unusable(model: string, why: string): StatusError {
  return new StatusError(
    "INTERNAL",
    `the chat template of model ${quote(model)} cannot be used: ${why}. Correct it, and load the model again.`,
  );
}
