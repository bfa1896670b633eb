import type { Form } from "../../grammar/form.ts";
import type { Message, Tool } from "../conversation.ts";
import type { IncomingText, Reading } from "../incoming-text.ts";

/** In one answer. A small model that is made to call a tool may otherwise never stop. */
const MAX_CALLS = 16;

export interface CallSink {
  /** Undefined for a name that the model may not call. */
  find(name: string): Tool | undefined;
  begin(name: string): void;
  /** The next piece of the JSON. */
  arguments(text: string): void;
}

/** How one family of models writes its tool calls. */
export interface ToolSyntax {
  /** Matches where a template has written a call to the tool `probe`. */
  readonly sign: RegExp;
  /** What calls begin with. Without one, they can only be the whole answer. */
  readonly opener: string;
  /** False if its form cannot hold arguments to all of a schema. */
  readonly isExact: boolean;
  /** The calls of one answer, after the first opener. */
  form(tools: readonly Tool[], allowsSeveral: boolean): Form;
  /** Reads from after an opener to the end of its calls, or to where they turn out to be none. */
  read(text: IncomingText, sink: CallSink): Reading<void>;
  /** Fits earlier turns to what its templates insist on. */
  history?(messages: readonly Message[]): Message[];
}

export function argumentsForm({ parameters, strict }: Tool): Form {
  return { json: { type: "object", ...parameters }, lenient: !strict };
}

/** One call to any of the tools, and if allowed, more. */
export function callsForm(calls: readonly Form[], separator: string | false): Form {
  const call = { oneOf: calls };
  return separator === false ? call : { separated: [call, separator, MAX_CALLS] };
}
