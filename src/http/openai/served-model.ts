import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { inputSpecs, outputSpecs, type TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Service } from "../../service/api.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import { fitShape } from "../inference/shapes.ts";
import { withModel } from "../inference/with-model.ts";
import type { Exchange } from "../transport/exchange.ts";
import type { Fields } from "./fields.ts";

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

/** Clients of a hub's model call it `hf:OWNER/NAME` or `OWNER/NAME`, and no name here has a slash. */
export function modelNameOf(id: string): string {
  return id.slice(id.lastIndexOf("/") + 1);
}

/** The highest version of a model, as it is now. Submit to it in the same synchronous step. */
export class ServedModel {
  readonly name: string;
  readonly config: ModelConfig;
  readonly inputs: ReadonlyMap<string, TensorSpec>;
  readonly outputs: ReadonlyMap<string, TensorSpec>;

  constructor(service: Service, id: string) {
    this.name = modelNameOf(id);
    this.config = service.modelConfig(this.name, "");
    this.inputs = new Map(inputSpecs(this.config).map((spec) => [spec.name, spec]));
    this.outputs = new Map(outputSpecs(this.config).map((spec) => [spec.name, spec]));
  }

  /** Passes on the one that a request names, once it has loaded. Throws unless it follows the convention. */
  static use(
    service: Service,
    exchange: Exchange,
    fields: Fields,
    convention: Convention,
    use: (model: ServedModel) => void,
  ): Steps<void> {
    const name = modelNameOf(fields.string("model") ?? fields.missing("model"));
    if (exchange.record) exchange.record.model = name;
    // biome-ignore lint/correctness/useYield: one step, which must not begin before the model has loaded
    function* once(): Steps<void> {
      const model = new ServedModel(service, name);
      const breach = model.breach(convention);
      if (breach === undefined) return use(model);
      throw fields.error("model", `is ${quote(name)}, which cannot ${convention.purpose}: ${breach}.`);
    }
    return withModel(service, exchange, name, once());
  }

  /** Why the model does not follow the convention, if it does not. */
  breach({ input, output, outputType, fills }: Convention): string | undefined {
    const text = this.inputs.get(input);
    if (text?.datatype !== "BYTES" || !fitShape(text.shape, 1)) {
      return `it needs an input ${quote(input)} of TYPE_STRING with dims [1]`;
    }
    if (this.outputs.get(output)?.datatype !== outputType) {
      return `it needs an output ${quote(output)} of TYPE_${outputType.replace("BYTES", "STRING")}`;
    }
    const other = [...this.inputs.values()].find(
      (spec) => spec !== text && !spec.optional && !fills(spec.name),
    );
    if (other) return `its input ${quote(other.name)} would get no value, so it must be optional`;
    return this.config.schedulingChoice.case === "sequenceBatching" ? "it takes only sequences" : undefined;
  }

  /** Those of the outputs that the model has, to ask for. */
  wanted(...names: string[]): { name: string }[] {
    return names.filter((name) => this.outputs.has(name)).map((name) => ({ name }));
  }
}
