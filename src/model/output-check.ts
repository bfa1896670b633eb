import type { Log } from "../base/log.ts";
import { quote, StatusError } from "../base/status.ts";
import { discard, errorResponse, type InferResponse } from "../contract/inference.ts";
import { showShape, type Tensor } from "../tensor/tensor.ts";
import { fits, type Signature } from "./signature.ts";

export interface OutputRules {
  readonly model: string;
  /** Its outputs may come in separate responses, so none counts as missing. */
  readonly decoupled: boolean;
  readonly strict: boolean;
  /** Its outputs may lack the dimensions of 1 that they declare. */
  readonly squeezes?: boolean;
}

/** Holds a generation's outputs against its configuration. Triton passes on whatever a model returns. */
export class OutputCheck {
  readonly #signature: Signature;
  readonly #rules: OutputRules;
  readonly #log: Log;
  #logged = false;

  constructor(signature: Signature, rules: OutputRules, log: Log) {
    this.#signature = signature;
    this.#rules = rules;
    this.#log = log;
  }

  /** The response, or the error that takes its place. It has only outputs that are wanted. */
  apply(response: InferResponse, wanted: readonly string[]): InferResponse {
    const { model, strict } = this.#rules;
    const fault = response.error || (this.#logged && !strict) ? undefined : this.#fault(response, wanted);
    if (!fault) return response;
    const message = `model ${quote(model)} ${fault}. Correct the model or its configuration.`;
    if (!this.#logged) {
      const outcome = strict ? "The request fails" : "It is passed on, which --strict-outputs would refuse";
      this.#log.warn(`${message} ${outcome}. This is logged once.`);
      this.#logged = true;
    }
    if (!strict) return response;
    discard(response);
    return errorResponse(new StatusError("INTERNAL", message));
  }

  #fault({ outputs }: InferResponse, wanted: readonly string[]): string | undefined {
    for (const output of outputs) {
      const fault = this.#faultOf(output);
      if (fault) return `returned output ${quote(output.name)} ${fault}`;
    }
    if (this.#rules.decoupled || outputs.length >= wanted.length) return undefined;
    const missing = wanted.filter((name) => !outputs.some((output) => output.name === name));
    return `did not return output ${missing.map(quote).join(", ")}`;
  }

  #faultOf({ name, datatype, shape }: Tensor): string | undefined {
    const declared = this.#signature.output(name);
    if (datatype !== declared.datatype) return `as ${datatype}, but declares ${declared.datatype}`;
    if (fits(shape, declared.shape)) return undefined;
    const squeezed = declared.shape.filter((size) => size !== 1);
    if (this.#rules.squeezes && fits(shape, squeezed)) return undefined;
    return `with shape ${showShape(shape)}, but declares ${showShape(declared.shape)}`;
  }
}
