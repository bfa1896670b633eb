import { SharedLease } from "../../base/lease.ts";
import type { InferResponse } from "../../contract/inference.ts";
import { copyOf } from "../../tensor/payload.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Consumer, Plan } from "./plan.ts";
import type { SequenceMark } from "./sequence-mark.ts";

/**
 * Tensors that belong together: those of a request, or those that follow from one response of a decoupled
 * step. Branches therefore rejoin correctly even if their responses overtake one another.
 */
export class TensorSet {
  readonly #tensors: (Tensor | undefined)[] = [];
  /** The next three have an entry for each consumer. */
  readonly #waits: number[];
  readonly #leases: (Disposable | undefined)[] = [];
  readonly #marks: (SequenceMark | undefined)[] = [];

  constructor(plan: Plan) {
    this.#waits = plan.waits.slice();
  }

  put(tensors: readonly Tensor[], slots: ReadonlyMap<string, number>): void {
    for (const tensor of tensors) {
      const slot = slots.get(tensor.name);
      if (slot !== undefined) this.#tensors[slot] = tensor;
    }
  }

  /** Takes over the response's lease, and shares it among the consumers of the step. */
  store({ outputSlots, consumers }: Consumer, { outputs, lease }: InferResponse): void {
    this.put(outputs, outputSlots);
    if (!lease) return;
    const shared = consumers.length > 1 ? new SharedLease(lease) : undefined;
    for (const { index } of consumers)
      this.#leases[index] = both(this.#leases[index], shared?.share() ?? lease);
  }

  /** One of the steps that the consumer waits for is done. True if it was the last. */
  arrive({ index }: Consumer, mark: SequenceMark | undefined): boolean {
    if (mark) this.#marks[index] ??= mark;
    const waits = (this.#waits[index] as number) - 1;
    this.#waits[index] = waits;
    return waits === 0;
  }

  /** Under the consumer's names. What nobody supplied is left out, for the consumer to accept or refuse. */
  tensorsFor({ feeds }: Consumer): Tensor[] {
    const tensors: Tensor[] = [];
    for (const { name, slot, adapt, copies } of feeds) {
      const tensor = this.#tensors[slot];
      if (!tensor) continue;
      const { datatype, shape, data } = tensor;
      tensors.push({
        name,
        datatype,
        shape: adapt ? adapt(shape) : shape,
        data: copies ? copyOf(data) : data,
      });
    }
    return tensors;
  }

  /** Keeps the consumer's tensors valid. The consumer disposes it. */
  leaseFor({ index }: Consumer): Disposable | undefined {
    return this.#leases[index];
  }

  /** Present only if an earlier step changed the request's own. */
  markFor({ index }: Consumer): SequenceMark | undefined {
    return this.#marks[index];
  }
}

function both(first: Disposable | undefined, second: Disposable): Disposable {
  if (!first) return second;
  return {
    [Symbol.dispose]: () => {
      second[Symbol.dispose]();
      first[Symbol.dispose]();
    },
  };
}
