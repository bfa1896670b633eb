/** Triton's vllm backend embeds one text a call. Both the request and the vector are JSON in a string. */
import { discard, type InferResponse, NO_PARAMETERS, type Responder } from "../../contract/inference.ts";
import type { ModelDescription } from "../../service/api.ts";
import { copyOf } from "../../tensor/payload.ts";
import { packStrings, unpackStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { fitShape } from "../inference/shapes.ts";
import type { Convention } from "../tasks/conventions.ts";
import { explainVllmError } from "./engines/vllm.ts";
import { badOutput } from "./errors.ts";
import { GENERATES } from "./prompt-inputs.ts";
import type { Submit } from "./served-model.ts";

export const VLLM_EMBEDS: Convention = {
  purpose: "embed",
  input: "embedding_request",
  output: "text_output",
  outputType: "BYTES",
  fills: (input) => input === GENERATES.input,
};

/** `responder` gets the outputs `embedding` and `token_count`, as from any other model. */
export function submitToVllm(
  model: ModelDescription,
  submit: Submit,
  input: string,
  responder: Responder,
): void {
  // Without `dimensions`: it would cut any model's vectors, whether or not it was trained for that.
  const request = JSON.stringify({ input });
  const given = [
    { name: VLLM_EMBEDS.input, datatype: "BYTES", data: packStrings([request]) },
    // It is required, though not read.
    { name: GENERATES.input, datatype: "BYTES", data: packStrings([""]) },
    { name: "return_num_input_tokens", datatype: "BOOL", data: Buffer.of(1) },
  ] as const;
  const inputs = given.flatMap((tensor) => {
    const spec = model.inputs.get(tensor.name);
    return spec ? { ...tensor, shape: fitShape(spec.shape, 1) ?? [1] } : [];
  });
  submit("", inputs, [VLLM_EMBEDS.output, "num_input_tokens"], {
    respond(response, final) {
      const copy = response && translated(response, model.name);
      discard(response);
      responder.respond(copy, final);
    },
  });
}

function translated({ error, outputs }: InferResponse, model: string): InferResponse {
  const empty = { outputs: [], parameters: NO_PARAMETERS, error: undefined, lease: undefined };
  if (error) return { ...empty, error: explainVllmError(error) };
  const text = outputs.find(({ name }) => name === VLLM_EMBEDS.output);
  const embedding = text && vectorIn(text);
  if (!embedding)
    return { ...empty, error: badOutput(model, VLLM_EMBEDS.output, "must be a JSON list of numbers") };
  const counts = outputs.filter((output) => output !== text);
  return {
    ...empty,
    outputs: [
      embedding,
      ...counts.map((count) => ({ ...count, name: "token_count", data: copyOf(count.data) })),
    ],
  };
}

function vectorIn({ data }: Tensor): Tensor | undefined {
  try {
    const numbers: number[] = JSON.parse(String(unpackStrings(data)?.[0]));
    if (!numbers.every(Number.isFinite)) return undefined;
    const bytes = Buffer.from(Float32Array.from(numbers).buffer);
    return { name: "embedding", datatype: "FP32", shape: [numbers.length], data: bytes };
  } catch {
    return undefined;
  }
}
