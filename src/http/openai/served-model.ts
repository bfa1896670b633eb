import { quote } from "../../base/status.ts";
import { NO_PARAMETERS, type Responder } from "../../contract/inference.ts";
import type { ModelDescription } from "../../service/api.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import type { Fields } from "../../tensor/json/fields.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import { fitShape } from "../inference/shapes.ts";
import type { Exchange } from "../transport/exchange.ts";
import { checkLora, type ModelIds } from "./model-ids.ts";

/** What a model must declare for a route to serve it. */
export interface Convention {
  /** Completes "the model cannot". */
  readonly purpose: string;
  /** Takes one string. */
  readonly input: string;
  readonly output: string;
  readonly outputType: Datatype;
  /** Whether the route always has a value for this other input. */
  fills(input: string): boolean;
}

/** Asks the model for those of the outputs that it has. */
export type Submit = (id: string, inputs: readonly Tensor[], outputs: string[], responder: Responder) => void;

/** A request, and the model that it has reached. */
export interface Served {
  readonly exchange: Exchange;
  readonly model: ModelDescription;
  readonly lora: string | undefined;
  /** What the answer calls the model. */
  readonly id: string;
  readonly submit: Submit;
}

/** Finds the model that a request names. */
export class ServedModels {
  readonly #inference: InferenceRoutes;
  readonly #ids: ModelIds;

  constructor(inference: InferenceRoutes, ids: ModelIds) {
    this.#inference = inference;
    this.#ids = ids;
  }

  /** Passes on its highest version, if that follows the convention. */
  with(
    exchange: Exchange,
    fields: Fields,
    conventionOf: (model: ModelDescription) => Convention,
    use: (served: Served) => void,
  ): void {
    const named = this.#ids.read(fields.string("model") ?? fields.missing("model"));
    const { name, lora } = named;
    const path = { name, version: "" };
    if (exchange.record) exchange.record.model = name;
    this.#inference.withModel(exchange, path, (model) => {
      checkLora(model, lora);
      const convention = conventionOf(model);
      const breach = breachOf(model, convention);
      if (breach)
        throw fields.error("model", `is ${quote(name)}, which cannot ${convention.purpose}: ${breach}.`);
      const submit: Submit = (id, inputs, wanted, responder) => {
        const outputs = wanted.flatMap((output) => (model.outputs.has(output) ? { name: output } : []));
        const request = { id, inputs, outputs, parameters: NO_PARAMETERS };
        this.#inference.submit(exchange, path, request, true, responder);
      };
      use({ exchange, model, lora, id: this.#ids.write({ ...named, name: model.name }), submit });
    });
  }
}

/** Why the model does not follow the convention, if it does not. */
export function breachOf(
  { inputs, outputs, config }: ModelDescription,
  { input, output, outputType, fills }: Convention,
): string | undefined {
  const text = inputs.get(input);
  if (text?.datatype !== "BYTES" || !fitShape(text.shape, 1)) {
    return `it needs an input ${quote(input)} of TYPE_STRING with dims [1]`;
  }
  if (outputs.get(output)?.datatype !== outputType) {
    return `it needs an output ${quote(output)} of TYPE_${outputType.replace("BYTES", "STRING")}`;
  }
  const other = [...inputs.values()].find((spec) => spec !== text && !spec.optional && !fills(spec.name));
  if (other) return `its input ${quote(other.name)} would get no value, so it must be optional`;
  return config.schedulingChoice.case === "sequenceBatching" ? "it takes only sequences" : undefined;
}
