/** A call as one JSON object, which most syntaxes have inside their own marks. */
import type { Form } from "../../grammar/form.ts";
import type { Tool } from "../conversation.ts";
import type { IncomingText, Reading } from "../incoming-text.ts";
import { argumentsForm, type CallSink } from "./syntax.ts";

const ARGUMENT_KEYS = ["arguments", "parameters"];

export function jsonCallForm(tool: Tool, key = "arguments"): Form {
  const head = `{"name": ${JSON.stringify(tool.name)}, "${key}": `;
  return { sequence: [{ text: head }, argumentsForm(tool), { text: "}" }] };
}

/** True if it read a whole call. Arguments stream if the name comes first. */
export function* readJsonCall(text: IncomingText, sink: CallSink, needsArguments = false): Reading<boolean> {
  let name: string | undefined;
  let gathered: string | undefined;
  let begun = false;
  yield* text.space();
  for (let mark = "{"; yield* text.skip(mark); mark = ",") {
    const key = stringIn(yield* readValue(text));
    if (key === undefined || !(yield* text.skip(":"))) return false;
    yield* text.space();
    const isArguments = ARGUMENT_KEYS.includes(key) && !begun;
    if (isArguments && name !== undefined && (yield* text.peek()) === "{") {
      begun = true;
      sink.begin(name);
      if (!(yield* text.json(sink.arguments))) return false;
      yield* text.space();
      continue;
    }
    const value = yield* readValue(text);
    // Some models write the arguments as a string of JSON, as OpenAI's answers have them.
    if (isArguments) gathered = stringIn(value) ?? value;
    else if (key === "name" && !begun) {
      name = sink.find(stringIn(value) ?? "")?.name;
      if (name === undefined) return false;
    } else if (needsArguments && !begun && key !== "type") return false;
  }
  if (name === undefined || !(yield* text.skip("}"))) return false;
  if (begun) return true;
  if (needsArguments && gathered === undefined) return false;
  sink.begin(name);
  sink.arguments(gathered && gathered !== "null" ? gathered : "{}");
  return true;
}

export function* readJsonCalls(text: IncomingText, sink: CallSink): Reading<void> {
  yield* text.space();
  for (let mark = "["; (yield* text.skip(mark)) && (yield* readJsonCall(text, sink)); mark = ",")
    yield* text.space();
  yield* text.skip("]");
}

/** With the white space around it. */
function* readValue(text: IncomingText): Reading<string> {
  yield* text.space();
  let value = "";
  if (/["{[]/.test((yield* text.peek()) ?? "")) {
    yield* text.json((piece) => {
      value += piece;
    });
  } else value = yield* text.run(/[\s,}]/);
  yield* text.space();
  return value;
}

function stringIn(json: string): string | undefined {
  try {
    return json.startsWith('"') ? JSON.parse(json) : undefined;
  } catch {
    return undefined;
  }
}
