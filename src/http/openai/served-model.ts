import { quote } from "../../base/status.ts";
import { NO_PARAMETERS, type Responder } from "../../contract/inference.ts";
import type { ModelDescription } from "../../service/api.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import type { Fields } from "../../tensor/json/fields.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import { fitShape } from "../inference/shapes.ts";
import type { Exchange } from "../transport/exchange.ts";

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

/**
 * Clients of a hub's model call it `hf:OWNER/NAME` or `OWNER/NAME`, maybe with `:QUANT`. No name here has a slash,
 * but one may have a colon, as in `llama3:8b`. So without `hf:`, only what looks like a quantisation is dropped.
 */
export function modelNameOf(id: string): string {
  const [, scheme, name, quant = ""] = /^(hf:(?:\/\/)?)?[\w.-]+\/([\w.-]+)(?:@[^:]+)?:(.+)$/.exec(id) ?? [];
  if (name && (scheme || /^(UD-|i1-)?([IT]?Q|B?FP?|MXFP|NVFP)\d|\.gguf$/i.test(quant))) return name;
  return id.slice(id.lastIndexOf("/") + 1);
}

/** Asks the model for those of the outputs that it has. */
export type Submit = (id: string, inputs: readonly Tensor[], outputs: string[], responder: Responder) => void;

/** Passes on the highest version of the model that a request names, if it follows the convention. */
export function withServedModel(
  inference: InferenceRoutes,
  exchange: Exchange,
  fields: Fields,
  convention: Convention,
  use: (model: ModelDescription, submit: Submit) => void,
): void {
  const name = modelNameOf(fields.string("model") ?? fields.missing("model"));
  const path = { name, version: "" };
  if (exchange.record) exchange.record.model = name;
  inference.withModel(exchange, path, (model) => {
    const breach = breachOf(model, convention);
    if (breach)
      throw fields.error("model", `is ${quote(name)}, which cannot ${convention.purpose}: ${breach}.`);
    use(model, (id, inputs, wanted, responder) => {
      const outputs = wanted.flatMap((output) => (model.outputs.has(output) ? { name: output } : []));
      inference.submit(exchange, path, { id, inputs, outputs, parameters: NO_PARAMETERS }, true, responder);
    });
  });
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
