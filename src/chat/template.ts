import type { Template } from "@huggingface/jinja";
import { plain } from "../tensor/json/fields.ts";
import { JsonReader, MAX_VALUES } from "../tensor/json/reader.ts";
import type { Conversation, Message, ResponseFormat, Tool } from "./conversation.ts";
import type { ChatFormat } from "./format.ts";
import { compileTemplate } from "./jinja.ts";
import { LiteralMarker, type Prompt } from "./literal.ts";
import { type ReasoningMarks, reasoningAfter } from "./reasoning.ts";
import { describeTools, withToolsAsText } from "./tools/described.ts";
import { HERMES } from "./tools/hermes.ts";
import type { ToolSyntax } from "./tools/syntax.ts";
import { TOOL_SYNTAXES } from "./tools/table.ts";

/** A text that no template has of its own. */
const WITNESS = "Despina was here";
const QUESTION: Message = { role: "user", content: "?" };
const PROBE_ID = "123456789";
const PROBE_TOOL: Tool = {
  name: "probe",
  description: WITNESS,
  parameters: { type: "object", properties: { a: { type: "string", description: "a" } }, required: ["a"] },
  strict: false,
};
const PROBE: readonly Message[] = [
  QUESTION,
  { role: "assistant", content: "", toolCalls: [{ id: PROBE_ID, name: "probe", arguments: '{"a": "b"}' }] },
  { role: "tool", content: "c", toolCallId: PROBE_ID },
];

/** A prompt, and how the answer to it will be written. */
export interface ChatPrompt extends Prompt {
  readonly syntax: ToolSyntax;
  readonly reasoning: ReasoningMarks | undefined;
}

/** A compiled chat template. What it can do is found out by trying it. */
export class ChatRenderer {
  readonly #format: ChatFormat;
  readonly #plain: Template;
  readonly #forTools: Template;
  readonly #marker: LiteralMarker;
  readonly #hasSystemRole: boolean;
  readonly #syntax: ToolSyntax | undefined;

  /** Throws if the template is not Jinja. */
  constructor(format: ChatFormat & { readonly source: string }) {
    this.#format = format;
    this.#plain = compileTemplate(format.source);
    this.#forTools = format.toolSource === undefined ? this.#plain : compileTemplate(format.toolSource);
    this.#marker = new LiteralMarker(format.controlTokens);
    this.#hasSystemRole = this.#probe([{ role: "system", content: WITNESS }, QUESTION], []).includes(WITNESS);
    const probed = this.#probe(PROBE, [PROBE_TOOL]);
    this.#syntax = probed.includes(WITNESS) ? TOOL_SYNTAXES.find(({ sign }) => sign.test(probed)) : undefined;
  }

  /** Throws what the template raises, such as that roles must alternate. */
  render(conversation: Conversation): ChatPrompt {
    const { tools } = conversation;
    const own = this.#syntax;
    if (!own || (!own.isExact && tools.some(({ strict }) => strict)))
      return this.#renderIn(undefined, conversation);
    try {
      return this.#renderIn(own, conversation);
    } catch (error) {
      // Many templates fail on a schema with a union, or on a call whose arguments were cut short.
      if (tools.length === 0) throw error;
      return this.#renderIn(undefined, conversation);
    }
  }

  /** Without a syntax of the template's own, tools are described as text. */
  #renderIn(
    syntax: ToolSyntax | undefined,
    { messages, tools, format, variables }: Conversation,
  ): ChatPrompt {
    const instructions = [
      !syntax && tools.length > 0 && describeTools(tools),
      format?.isShown && describeFormat(format),
    ];
    const history = syntax ? (syntax.history?.(messages) ?? messages) : withToolsAsText(messages);
    const prompt = this.#render(
      this.#withInstructions(history, instructions.filter(Boolean).join("\n\n")),
      syntax ? tools : [],
      variables,
    );
    const reasoning = reasoningAfter(prompt.text, this.#format.source ?? "");
    return { ...prompt, syntax: syntax ?? HERMES, reasoning };
  }

  #withInstructions(messages: readonly Message[], added: string): readonly Message[] {
    const [first, ...others] = messages;
    const hasOwn = first?.role === "system";
    const rest = hasOwn ? others : messages;
    const content = [hasOwn && first.content, added].filter(Boolean).join("\n\n");
    if (!hasOwn && added === "") return messages;
    if (this.#hasSystemRole || rest[0]?.role !== "user")
      return [{ ...(hasOwn && first), role: "system", content }, ...rest];
    return rest.with(0, { ...rest[0], content: `${content}\n\n${rest[0].content}` });
  }

  #probe(messages: readonly Message[], tools: readonly Tool[]): string {
    try {
      return this.#render(messages, tools, {}).text;
    } catch {
      return "";
    }
  }

  #render(
    messages: readonly Message[],
    tools: readonly Tool[],
    variables: Conversation["variables"],
  ): Prompt {
    const names = new Map(
      messages.flatMap(({ toolCalls = [] }) => toolCalls.map(({ id, name }) => [id, name])),
    );
    const parse = argumentsParser();
    const given = {
      ...variables,
      messages: messages.map((message) => messageVariable(message, names, parse)),
      ...(tools.length > 0 && { tools: tools.map(toolVariable) }),
    };
    const template = tools.length > 0 || names.size > 0 ? this.#forTools : this.#plain;
    const marked = this.#marker.mark(given) as object;
    return this.#marker.unmark(
      template.render({ ...marked, ...this.#format.specialTokens, add_generation_prompt: true }),
    );
  }
}

/** In the shape that Transformers gives templates. */
function messageVariable(
  message: Message,
  callNames: ReadonlyMap<string, string>,
  parse: (json: string) => unknown,
): object {
  const { role, content, reasoning, toolCalls, toolCallId } = message;
  const name = message.name ?? (toolCallId === undefined ? undefined : callNames.get(toolCallId));
  const calls = toolCalls?.map((call) => ({
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: parse(call.arguments || "{}") },
  }));
  return {
    role,
    content,
    ...(name && { name }),
    ...(reasoning && { reasoning_content: reasoning }),
    ...(calls?.length && { tool_calls: calls }),
    ...(toolCallId !== undefined && { tool_call_id: toolCallId }),
  };
}

function toolVariable({ name, description, parameters }: Tool): object {
  return { type: "function", function: { name, description, parameters } };
}

/** Together, a conversation's calls get the limit that a request's other values have. */
function argumentsParser(): (json: string) => unknown {
  let valuesLeft = MAX_VALUES;
  return (json) => {
    const reader = new JsonReader(Buffer.from(json), valuesLeft);
    try {
      const value = reader.value();
      reader.finish();
      return plain(value);
    } catch {
      if (reader.valuesLeft < 0)
        throw new Error(`the arguments of their tool calls have over ${MAX_VALUES} values`);
      return json; // An agent sends a model's broken call back too, with the error that it caused.
    } finally {
      valuesLeft = reader.valuesLeft;
    }
  };
}

/** A grammar keeps the answer valid, but only the prompt can say what its fields mean. */
function describeFormat({ schema, description }: ResponseFormat): string {
  return [description, `Give your answer as JSON that fits this schema: ${JSON.stringify(schema)}`]
    .filter(Boolean)
    .join("\n");
}
