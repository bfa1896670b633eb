import { createHmac, randomBytes } from "node:crypto";
import { HELD_TOKENS, type Tenant } from "../base/tenant.ts";
import type { TensorSpec } from "../config/tensor-specs.ts";
import type { Call } from "../contract/call.ts";
import {
  type InferRequest,
  type InferResponse,
  NO_PARAMETERS,
  type Responder,
} from "../contract/inference.ts";
import { sumOfCounts } from "../tensor/counts.ts";
import { flatten, piecesOf } from "../tensor/payload.ts";
import { packStrings } from "../tensor/strings.ts";
import { elementCount, type Tensor } from "../tensor/tensor.ts";
import type { Signature } from "./signature.ts";

const PROMPT = "num_input_tokens";
const ANSWER = "num_output_tokens";
const TEXTS = "token_count";
const SALT = "cache_salt";
/** So that no client can send another's salt. */
const SALT_SECRET = randomBytes(32);

/** The outputs in which a model counts its tokens. */
export function countOutputsOf({ outputs }: Signature): string[] {
  const has = (name: string): boolean => outputs.get(name)?.datatype.includes("INT") === true;
  return [has(PROMPT) ? PROMPT : TEXTS, ANSWER].filter(has);
}

/** Whether a model divides a prefix cache of its own by the input `cache_salt`. */
export function takesCacheSalt({ inputs }: Signature): boolean {
  return inputs.get(SALT)?.datatype === "BYTES";
}

export function withCacheSalt(request: InferRequest, signature: Signature, keyName: string): InferRequest {
  if (!takesCacheSalt(signature)) return request;
  const spec = signature.inputs.get(SALT) as TensorSpec;
  const salt = createHmac("sha256", SALT_SECRET).update(`${keyName}\n`);
  const own = request.inputs.find(({ name }) => name === SALT);
  if (own) for (const piece of piecesOf(own.data)) salt.update(piece);
  const shape = shapeIn(request, spec);
  const data = packStrings(new Array(elementCount(shape)).fill(salt.digest("hex")));
  return withInputs(request, [{ name: SALT, datatype: "BYTES", shape, data }]);
}

/** Has a model count a call's tokens, whether or not its sender asked, and charges them as they are reported. */
export class TokenCounter implements Responder {
  readonly #call: Call;
  readonly #tenant: Tenant;
  readonly #responder: Responder;
  /** The counts that the sender did not ask for. */
  readonly #hidden: string[];
  /** As vLLM does, it counts only if told to, and says nothing of a cancelled call. */
  readonly #hasSwitches: boolean;
  #hasPrompt = false;

  private constructor(call: Call, tenant: Tenant, signature: Signature, counts: readonly string[]) {
    const { request } = call;
    this.#call = call;
    this.#tenant = tenant;
    this.#responder = call.responder;
    this.#hidden = counts.filter((name) => !request.outputs.includes(name));
    const outputs = [...request.outputs, ...this.#hidden];
    const switches = counts.flatMap((count): Tensor[] => {
      const spec = signature.inputs.get(`return_${count}`);
      if (spec?.datatype !== "BOOL") return [];
      const given = request.inputs.find(({ name }) => name === spec.name);
      if (!given || !flatten(given.data)[0]) this.#hidden.push(count);
      const shape = shapeIn(request, spec);
      return [{ name: spec.name, datatype: "BOOL", shape, data: Buffer.alloc(elementCount(shape), 1) }];
    });
    this.#hasSwitches = switches.length > 0;
    call.request = { ...withInputs(request, switches), outputs };
  }

  /** For a request that is valid, and lists its outputs. */
  static attach(call: Call, tenant: Tenant, signature: Signature, counts: readonly string[]): void {
    // Listing a text's tokens runs no network, and a tokenizer does it only if nothing else is wanted.
    if (counts.join() === TEXTS && call.request.outputs.join() === "tokens") return;
    call.responder = new TokenCounter(call, tenant, signature, counts);
    call.context = { ...call.context, tokensCounted: true };
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (response) this.#charge(response);
    const { cancelled, times } = this.#call;
    if (final && cancelled && times && this.#hasSwitches && !this.#hasPrompt)
      this.#tenant.spendTokens("estimated", HELD_TOKENS);
    this.#responder.respond(response && this.#visible(response), final);
  }

  /** Each response repeats the size of the prompt, and counts only its own part of the answer. */
  #charge(response: InferResponse): void {
    const prompt = this.#hasPrompt ? undefined : countIn(response, PROMPT);
    this.#hasPrompt ||= prompt !== undefined;
    const input = prompt ?? (this.#hasPrompt ? 0 : countIn(response, TEXTS));
    const output = countIn(response, ANSWER);
    if (input) this.#tenant.spendTokens("input", input);
    if (output) this.#tenant.spendTokens("output", output);
  }

  #visible(response: InferResponse): InferResponse {
    if (response.error) return { ...response, parameters: NO_PARAMETERS };
    if (this.#hidden.length === 0) return response;
    return { ...response, outputs: response.outputs.filter(({ name }) => !this.#hidden.includes(name)) };
  }
}

/** An error has no outputs, so it gives what was spent before it as parameters. */
function countIn({ error, outputs, parameters }: InferResponse, name: string): number | undefined {
  if (error) return parameters.has(name) ? Number(parameters.get(name)) : undefined;
  const output = outputs.find((each) => each.name === name);
  return output && sumOfCounts(output);
}

/** One element for each row. */
function shapeIn({ inputs }: InferRequest, { shape, dims }: TensorSpec): number[] {
  const rows = shape.length > dims.length ? [inputs[0]?.shape[0] ?? 1] : [];
  return [...rows, ...dims.map(Math.abs)];
}

function withInputs(request: InferRequest, added: readonly Tensor[]): InferRequest {
  const kept = request.inputs.filter(({ name }) => !added.some((each) => each.name === name));
  return { ...request, inputs: [...kept, ...added] };
}
