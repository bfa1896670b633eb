/** Vectors and similarities, in the forms of Text Embeddings Inference. */
import type { Fields } from "../../tensor/json/fields.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { Served } from "../openai/served-model.ts";
import { JSON_TYPE } from "../transport/exchange.ts";
import { sendList } from "./answer.ts";
import { callForRows, MAX_ROWS } from "./calls.ts";
import { shortest } from "./rows.ts";
import { namedPrompt, truncation } from "./text-settings.ts";
import { dot, normalized, sizeCheck, sized, vectorFormat, writeVector } from "./vectors.ts";

const OUTPUTS = ["embedding"];

export function embed(served: Served, fields: Fields, file?: Payload): void {
  const { exchange, model } = served;
  const items = file ?? fields.texts("inputs", MAX_ROWS);
  const format = vectorFormat(fields);
  const normalizes = fields.boolean("normalize") ?? true;
  const settings = [truncation(fields), namedPrompt(fields, model)];
  fields.finish();
  const check = sizeCheck(format, model);
  callForRows(served, { items, settings, outputs: OUTPUTS, check }, function* (rows) {
    const writer = new JsonWriter();
    for (let row = 0; row < rows.count; row++) {
      const vector = sized(rows.floats("embedding", row), format);
      writer.ascii(row === 0 ? "[" : ",");
      yield* writeVector(writer, normalizes ? normalized(vector) : vector, format);
    }
    writer.ascii("]");
    exchange.send(200, ["Content-Type", JSON_TYPE], writer.take());
  });
}

/** The cosine of each sentence with the source. */
export function compare(served: Served, fields: Fields): void {
  const inputs = fields.object("inputs") ?? fields.missing("inputs");
  const source = inputs.string("source_sentence") ?? inputs.missing("source_sentence");
  const sentences = inputs.texts("sentences", MAX_ROWS);
  inputs.finish();
  const settings = [truncation(fields), namedPrompt(fields, served.model)];
  fields.finish();
  callForRows(served, { items: [source, ...sentences], settings, outputs: OUTPUTS }, (rows) => {
    const unit = (row: number): Float32Array => normalized(rows.floats("embedding", row));
    const first = unit(0);
    return sendList(served.exchange, sentences.length, (at) => shortest(dot(first, unit(at + 1))));
  });
}
