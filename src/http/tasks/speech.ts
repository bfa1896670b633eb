import { quote } from "../../base/status.ts";
import { FieldError, type Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { Served } from "../openai/served-model.ts";
import { sendList } from "./answer.ts";
import { callForRows, requireOutput, type Setting } from "./calls.ts";
import type { Rows } from "./rows.ts";

/** Its times are in seconds. */
export interface Segment {
  readonly start: number;
  readonly end: number;
  readonly text: string;
}

export function segmentsIn(rows: Rows): Segment[] {
  return rows.list<Segment>(
    "segments",
    0,
    ({ start, end, text }) =>
      typeof start === "number" && typeof end === "number" && typeof text === "string",
  );
}

/** `timedBy` is the field that asks for segments, if one does. Forms send "" for what is left out. */
export function speechSettings(
  { model }: Served,
  fields: Fields,
  task: string,
  timedBy: string | undefined,
): Setting[] {
  if (timedBy !== undefined) requireOutput(model, "segments", timedBy);
  if (task === "translate" && !model.inputs.has("task")) {
    throw new FieldError(
      "model",
      `is ${quote(model.name)}, which cannot translate: it needs an input 'task'.`,
    );
  }
  const temperature = fields.number("temperature", 0, 1);
  const text = (input: string): Setting => ({
    input,
    field: fields.pathOf(input),
    value: fields.string(input) || undefined,
  });
  return [
    text("language"),
    text("prompt"),
    { input: "task", field: "task", value: task === "transcribe" ? undefined : task },
    {
      input: "temperature",
      field: fields.pathOf("temperature"),
      value: temperature,
      isUsual: temperature === 0,
    },
    {
      input: "timestamps",
      field: timedBy ?? "",
      value: timedBy === undefined ? undefined : true,
      isUsual: true,
    },
  ];
}

/** In the form of Hugging Face's servers. */
export function recognize(served: Served, fields: Fields, file?: Payload): void {
  const { exchange } = served;
  const items = file ?? [fields.string("inputs") ?? fields.missing("inputs")];
  const isTimed = fields.boolean("return_timestamps") ?? false;
  const options = fields.object("generation_parameters") ?? fields.object("generate_kwargs") ?? fields;
  const task = options.string("task") ?? "transcribe";
  const settings = speechSettings(served, options, task, isTimed ? "return_timestamps" : undefined);
  options.finish();
  fields.finish();
  callForRows(
    served,
    { items, settings, outputs: isTimed ? ["text", "segments"] : ["text"] },
    function* (rows) {
      const text = rows.string("text", 0);
      if (!isTimed) return exchange.sendJson(JSON.stringify({ text }));
      const chunks = segmentsIn(rows).map(({ text, start, end }) => ({ text, timestamp: [start, end] }));
      yield* sendList(exchange, chunks.length, (at) => chunks[at], [
        `{"text":${JSON.stringify(text)},"chunks":`,
        "}",
      ]);
    },
  );
}
