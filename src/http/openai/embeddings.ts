import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { Fields } from "../../tensor/json/fields.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import type { Payload } from "../../tensor/payload.ts";
import { callForRows, checkSettings, MAX_ROWS } from "../tasks/calls.ts";
import { type Convention, EMBEDS, EMBEDS_IMAGES } from "../tasks/conventions.ts";
import { RowGatherer, type Rows, TOKEN_COUNT } from "../tasks/rows.ts";
import { namedPrompt, truncation } from "../tasks/text-settings.ts";
import {
  mayBeFile,
  sizeCheck,
  sized,
  type VectorFormat,
  vectorFormat,
  writeVector,
} from "../tasks/vectors.ts";
import { type Exchange, JSON_TYPE } from "../transport/exchange.ts";
import type { Served, ServedModels } from "./served-model.ts";
import { submitToVllm, VLLM_EMBEDS } from "./vllm-embeddings.ts";

const OF_TEXT = [EMBEDS, VLLM_EMBEDS];
export const EMBEDDERS: readonly Convention[] = [...OF_TEXT, EMBEDS_IMAGES];

export function* embed(models: ServedModels, exchange: Exchange, body: Payload): Steps<void> {
  const fields = yield* Fields.of(body);
  const id = fields.string("model");
  const isText = id === undefined && !mayBeFile([fields.copyOf("input")].flat()[0]);
  models.with(exchange, id, isText ? OF_TEXT : EMBEDDERS, (served) => start(served, fields));
}

function start(served: Served, fields: Fields): void {
  const { exchange, model, lora, submit } = served;
  if (lora !== undefined)
    throw fields.error(
      "model",
      `names a LoRA adapter, which the vllm backend does not embed with. Use ${quote(model.name)}.`,
    );
  const items = fields.texts("input", MAX_ROWS);
  const format = vectorFormat(fields);
  const settings = [truncation(fields), namedPrompt(fields, model)];
  fields.string("user");
  fields.finish();

  const check = sizeCheck(format, model);
  const answer = (rows: Rows): Steps<void> => send(served, rows, format);
  if (served.convention !== VLLM_EMBEDS) {
    callForRows(served, { items, settings, outputs: ["embedding", TOKEN_COUNT], check }, answer);
    return;
  }
  checkSettings(model, settings);
  const gatherer = new RowGatherer(served, items.length, answer, check);
  for (const [index, text] of items.entries())
    if (exchange.open) submitToVllm(model, submit, text, gatherer.responderFor([index]));
}

function* send({ exchange, model }: Served, rows: Rows, format: VectorFormat): Steps<void> {
  const writer = new JsonWriter();
  writer.text('{"object":"list","data":[');
  for (let index = 0; index < rows.count; index++) {
    writer.text(`${index > 0 ? "," : ""}{"object":"embedding","index":${index},"embedding":`);
    yield* writeVector(writer, sized(rows.floats("embedding", index), format), format);
    writer.ascii("}");
  }
  const tokens = rows.tokens ?? 0; // OpenAI's schema requires `usage` here, and typed clients insist.
  const usage = `{"prompt_tokens":${tokens},"total_tokens":${tokens}}`;
  writer.text(`],"model":${JSON.stringify(model.name)},"usage":${usage}}`);
  exchange.send(200, ["Content-Type", JSON_TYPE], writer.take());
}
