import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { booleanParameter } from "../../config/parameters.ts";
import { isEnsemble, type TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelDescription } from "../../service/api.ts";
import { Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import { packStrings } from "../../tensor/strings.ts";
import type { Exchange } from "../transport/exchange.ts";
import { EmbeddingAnswer } from "./embedding-answer.ts";
import type { Convention, Served, ServedModels } from "./served-model.ts";
import { submitToVllm, VLLM_EMBEDS } from "./vllm-embeddings.ts";

const EMBEDS: Convention = {
  purpose: "embed",
  input: "text",
  output: "embedding",
  outputType: "FP32",
  fills: () => false,
};

/** OpenAI's limit. */
const MAX_TEXTS = 2048;
/** Up to this many, an ensemble's texts travel alone, so that its steps can batch them by length. */
const MAX_LONE_TEXTS = 64;

export function embeddingConvention({ inputs }: ModelDescription): Convention {
  return inputs.has(VLLM_EMBEDS.input) ? VLLM_EMBEDS : EMBEDS;
}

export function* embed(models: ServedModels, exchange: Exchange, body: Payload): Steps<void> {
  const fields = yield* Fields.of(body);
  models.with(exchange, fields, embeddingConvention, (served) => start(served, fields));
}

function start({ exchange, model, lora, submit }: Served, fields: Fields): void {
  if (lora !== undefined)
    throw fields.error(
      "model",
      `names a LoRA adapter, which the vllm backend does not embed with. Use ${quote(model.name)}.`,
    );
  const texts = fields.texts("input", MAX_TEXTS);
  const format = fields.string("encoding_format") ?? "float";
  if (format !== "float" && format !== "base64")
    throw fields.error("encoding_format", 'must be "float" or "base64"');
  const dimensions = fields.integer("dimensions", 1n, 2n ** 31n);
  fields.string("user");
  fields.finish();

  const answer = new EmbeddingAnswer(exchange, {
    model: model.name,
    count: texts.length,
    base64: format === "base64",
    dimensions: dimensions === undefined ? undefined : Number(dimensions),
    mayShorten: booleanParameter(model.config, OWN_PARAMETERS.matryoshka) ?? false,
  });
  if (embeddingConvention(model) === VLLM_EMBEDS) {
    for (const [index, text] of texts.entries())
      if (exchange.open) submitToVllm(model, submit, text, answer.responderFor([index]));
    return;
  }
  const { dims } = model.inputs.get("text") as TensorSpec;
  // All in one step, so that neither a reload nor a shutdown can come between the texts of one request.
  for (const indices of groupsOf(texts, textsPerRequest(model, texts.length))) {
    const shape = [...(model.config.maxBatchSize > 0 ? [indices.length] : []), ...dims.map(() => 1)];
    const data = packStrings(indices.map((index) => texts[index] as string));
    const inputs = [{ name: "text", datatype: "BYTES" as const, shape, data }];
    if (exchange.open) submit("", inputs, ["embedding", "token_count"], answer.responderFor(indices));
  }
}

function textsPerRequest({ config }: ModelDescription, count: number): number {
  const most = Math.max(config.maxBatchSize, 1);
  return isEnsemble(config) ? Math.min(Math.ceil(count / MAX_LONE_TEXTS), most) : most;
}

/** The indices of the texts, by length: a model pads the texts of a request to the longest. */
function groupsOf(texts: readonly string[], size: number): number[][] {
  const lengths = texts.map(({ length }) => length);
  const indices = [...texts.keys()].sort((a, b) => (lengths[a] as number) - (lengths[b] as number));
  return Array.from({ length: Math.ceil(indices.length / size) }, (_, at) =>
    indices.slice(at * size, (at + 1) * size),
  );
}
