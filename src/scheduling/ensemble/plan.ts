import type { Shape } from "../../tensor/tensor.ts";
import type { Endpoint, Graph, Step } from "./graph.ts";
import { fits } from "./wiring.ts";

/** How a consumer gets one tensor. */
export interface Feed {
  readonly name: string;
  /** Where the tensor lies in a tensor set. */
  readonly slot: number;
  /** Adds or drops the batch dimension, where only one of the two sides has it. */
  readonly adapt: ((shape: Shape) => Shape) | undefined;
  /** An input that is also an output must outlive its request, whose memory may be leased. */
  readonly copies: boolean;
}

/** Something that waits for tensors: a step, or a response of the ensemble. */
export interface Consumer {
  readonly index: number;
  /** Undefined for a response. */
  readonly step: Step | undefined;
  readonly feeds: readonly Feed[];
  /** The outputs to ask the step for, and the slot of each. */
  readonly outputNames: string[];
  readonly outputSlots: Map<string, number>;
  /** Who reads those outputs. */
  readonly consumers: Consumer[];
}

/** The part of a graph that one set of outputs needs. */
export interface Plan {
  readonly inputSlots: ReadonlyMap<string, number>;
  /** The consumers that wait for no step. */
  readonly starters: readonly Consumer[];
  /** For each consumer, how many steps it waits for. */
  readonly waits: readonly number[];
}

const MAX_CACHED_PLANS = 64;

/** A graph with n outputs has 2^n plans, so only the latest are kept. */
export class Plans {
  readonly #graph: Graph;
  readonly #cache = new Map<string, Plan>();
  #lastOutputs: readonly string[] | undefined;
  #lastPlan: Plan | undefined;

  constructor(graph: Graph) {
    this.#graph = graph;
  }

  for(outputs: readonly string[]): Plan {
    if (this.#lastPlan && outputs === this.#lastOutputs) return this.#lastPlan;
    const key = JSON.stringify(outputs);
    let plan = this.#cache.get(key);
    if (!plan) {
      plan = makePlan(this.#graph, outputs);
      if (this.#cache.size >= MAX_CACHED_PLANS) this.#cache.delete(this.#cache.keys().next().value as string);
      this.#cache.set(key, plan);
    }
    this.#lastOutputs = outputs;
    this.#lastPlan = plan;
    return plan;
  }
}

/** Works back from the outputs, so a step that none of them needs is never reached. */
function makePlan(graph: Graph, outputs: readonly string[]): Plan {
  const slots = new Map<string, number>();
  const inputSlots = new Map<string, number>();
  const consumerOf = new Map<Step, Consumer>();
  const starters: Consumer[] = [];
  const waits: number[] = [];

  function addConsumer(step: Step | undefined, endpoints: readonly Endpoint[]): Consumer {
    const producers = new Set<Consumer>();
    const feeds = endpoints.map((endpoint): Feed => {
      const source = graph.sourceOf(endpoint);
      const slot = slots.get(endpoint.tensor) ?? slots.size;
      slots.set(endpoint.tensor, slot);
      if (source.step) {
        const producer = consumerOf.get(source.step) ?? addConsumer(source.step, source.step.inputs);
        producers.add(producer);
        if (!producer.outputSlots.has(source.endpoint.tensorName))
          producer.outputNames.push(source.endpoint.tensorName);
        producer.outputSlots.set(source.endpoint.tensorName, slot);
      } else {
        inputSlots.set(endpoint.tensor, slot);
      }
      const adapt = adapterBetween(source.endpoint, endpoint);
      return { name: endpoint.tensorName, slot, adapt, copies: !step && !source.step };
    });
    const consumer = {
      index: waits.length,
      step,
      feeds,
      outputNames: [],
      outputSlots: new Map(),
      consumers: [],
    };
    waits.push(producers.size);
    for (const producer of producers) producer.consumers.push(consumer);
    if (producers.size === 0) starters.push(consumer);
    if (step) consumerOf.set(step, consumer);
    return consumer;
  }

  // Outputs that do not come equally often cannot share a response.
  const wanted = outputs.flatMap((name) => graph.outputs.find(({ tensorName }) => tensorName === name) ?? []);
  for (const stream of new Set(wanted.map(graph.streamOf))) {
    addConsumer(
      undefined,
      wanted.filter((endpoint) => graph.streamOf(endpoint) === stream),
    );
  }
  if (wanted.length === 0) addConsumer(undefined, []);
  return { inputSlots, starters, waits };
}

function adapterBetween(writer: Endpoint, { batches, dims }: Endpoint): Feed["adapt"] {
  if (writer.batches === batches) return undefined;
  if (batches) return (shape) => (fits(shape, dims) ? [1, ...shape] : shape);
  return (shape) => (shape[0] === 1 && !fits(shape, dims) ? shape.slice(1) : shape);
}
