import { invalid } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { FieldError, Fields } from "../../tensor/json/fields.ts";
import type { JsonObject, JsonValue } from "../../tensor/json/reader.ts";
import { joined } from "../../tensor/json/text.ts";
import type { Payload } from "../../tensor/payload.ts";
import { sendList } from "../tasks/answer.ts";
import { callForRows, requireOutput } from "../tasks/calls.ts";
import { TRANSCRIBES } from "../tasks/conventions.ts";
import type { Rows } from "../tasks/rows.ts";
import { segmentsIn, speechSettings } from "../tasks/speech.ts";
import type { Exchange } from "../transport/exchange.ts";
import { isForm, readForm } from "../transport/form.ts";
import type { Served, ServedModels } from "./served-model.ts";
import { subRip, webVtt } from "./subtitles.ts";

type Task = "transcribe" | "translate";

/** Many clients have this name built in. */
const OPENAI_MODEL = "whisper-1";

/** By `response_format`: the outputs that it needs. */
const FORMATS = new Map([
  ["json", ["text"]],
  ["text", ["text"]],
  ["srt", ["segments"]],
  ["vtt", ["segments"]],
  ["verbose_json", ["text", "segments", "detected_language", "duration"]],
]);

const NEUTRAL = {
  stream: ['"false"', '"False"'],
  timestamp_granularities: ['["segment"]', '"segment"'],
  chunking_strategy: ['"auto"'],
};

export function* transcribe(
  models: ServedModels,
  exchange: Exchange,
  body: Payload,
  task: Task,
): Steps<void> {
  if (!isForm(exchange)) throw invalid("the request must be a multipart form, as with curl -F file=@FILE.");
  let file: Payload | undefined;
  const members: JsonObject = new Map();
  for (const { name, data } of yield* readForm(exchange, body)) {
    if (name === "file" ? file : members.has(name)) throw new FieldError(name, "is repeated. Send it once.");
    if (name === "file") file = data;
    else addField(members, name, (yield* joined(data)).toString());
  }
  const fields = new Fields(members, "");
  const audio = file ?? fields.missing("file");
  const id = fields.string("model") || undefined;
  const isAnyModel = id === OPENAI_MODEL && !models.ids.exists(id);
  models.with(exchange, isAnyModel ? undefined : id, [TRANSCRIBES], (served) =>
    start(served, fields, audio, task),
  );
}

/** A form has only text. OpenAI's clients write the items of a list as `NAME[]`. */
function addField(members: JsonObject, name: string, text: string): void {
  if (name.endsWith("[]")) {
    const list = name.slice(0, -2);
    members.set(list, [...([members.get(list) ?? []].flat() as JsonValue[]), text]);
  } else members.set(name, name === "temperature" ? Number(text) : text);
}

function start(served: Served, fields: Fields, items: Payload, task: Task): void {
  const format = fields.string("response_format") || "json";
  const outputs = FORMATS.get(format);
  if (!outputs) throw fields.error("response_format", `must be one of ${[...FORMATS.keys()].join(", ")}`);
  for (const output of outputs) requireOutput(served.model, output, "response_format");
  const settings = speechSettings(
    served,
    fields,
    task,
    outputs.includes("segments") ? "response_format" : undefined,
  );
  fields.finish(NEUTRAL);
  callForRows(served, { items, settings, outputs }, (rows) => send(served.exchange, rows, format, task));
}

function* send(exchange: Exchange, rows: Rows, format: string, task: Task): Steps<void> {
  const sendText = (type: string, text: string): void =>
    exchange.send(200, ["Content-Type", `${type}; charset=utf-8`], Buffer.from(text));
  if (format === "srt") return sendText("text/plain", subRip(segmentsIn(rows)));
  if (format === "vtt") return sendText("text/vtt", webVtt(segmentsIn(rows)));
  const text = rows.string("text", 0);
  if (format === "text") return sendText("text/plain", `${text}\n`);
  if (format === "json") return exchange.sendJson(JSON.stringify({ text }));
  const whole = {
    task,
    language: rows.string("detected_language", 0),
    duration: rows.number("duration", 0),
    text,
  };
  const segments = segmentsIn(rows);
  const before = `${JSON.stringify(whole).slice(0, -1)},"segments":`;
  yield* sendList(exchange, segments.length, (id) => ({ id, ...segments[id] }), [before, "}"]);
}
