import { invalid, quote } from "../base/status.ts";
import type { InferResponse } from "../contract/inference.ts";
import type { Generation } from "../model/generation.ts";
import { EMPTY } from "../tensor/payload.ts";
import type { ClientOutput, DeliveredOutput } from "./api.ts";
import { checkClassifiable, classify } from "./classify.ts";
import type { ClientMemory, RegionSlice } from "./client-memory.ts";

/** How a client wants one output, other than as it is. */
interface Wish {
  readonly classes: number;
  readonly slice: RegionSlice | undefined;
}

/** Turns outputs into classes, or writes them to the client's shared memory. */
export class Delivery {
  readonly #wishes: ReadonlyMap<string, Wish>;
  readonly #model: Generation;

  private constructor(wishes: ReadonlyMap<string, Wish>, model: Generation) {
    this.#wishes = wishes;
    this.#model = model;
  }

  /** Undefined if the client wants neither. Throws for a wish that cannot be met. */
  static for(
    outputs: readonly ClientOutput[],
    model: Generation,
    memory: ClientMemory,
  ): Delivery | undefined {
    let wishes: Map<string, Wish> | undefined;
    for (const { name, parameters } of outputs) {
      if (!parameters) continue;
      const classes = parameters.get("classification") ?? 0n;
      if (typeof classes !== "bigint" || classes < 0n) {
        throw invalid(
          `'classification' of output ${quote(name)} must be a whole number that is not negative`,
        );
      }
      const slice = memory.locate(parameters, name);
      if (classes === 0n && !slice) continue;
      if (classes > 0n && slice)
        throw invalid("Output can't set both 'shared_memory_region' and 'classification'");
      if (classes > 0n) checkClassifiable(name, model.signature.output(name).datatype);
      wishes ??= new Map();
      wishes.set(name, { classes: Number(classes), slice });
    }
    return wishes && new Delivery(wishes, model);
  }

  /** The result has the response's lease. If one output does not fit its region, none is written. */
  apply(response: InferResponse): InferResponse<DeliveredOutput> {
    const { config, labels } = this.#model;
    for (const { name, data } of response.outputs) this.#wishes.get(name)?.slice?.checkFits(data);
    const outputs = response.outputs.map((output): DeliveredOutput => {
      const wish = this.#wishes.get(output.name);
      if (!wish) return output;
      const { slice, classes } = wish;
      if (!slice) return classify(output, classes, config.maxBatchSize > 0, labels.get(output.name) ?? []);
      slice.write(output.data);
      return {
        ...output,
        data: EMPTY,
        region: { name: slice.name, offset: slice.offset, byteSize: slice.byteSize },
      };
    });
    return { ...response, outputs };
  }
}
