import { unlessAborted, withDeadline } from "../base/abort.ts";
import { systemClock, US_PER_SECOND } from "../base/clock.ts";
import { messageOf, StatusError } from "../base/status.ts";
import { prefixOf } from "../grpc/wire/writer.ts";
import { FAMILIES } from "../metrics/families.ts";
import { type Accuracy, type Bench, Rejection, type Run } from "./bench.ts";
import type { Budget } from "./budget.ts";
import { servesAlike } from "./configure.ts";
import { generateLoad } from "./load.ts";
import { LEAST_SAMPLES, type Reference } from "./reference.ts";
import { encoded } from "./requests.ts";
import type { Metrics, ScratchServer } from "./scratch-server.ts";
import type { ServerSlot } from "./server-slot.ts";
import { type Candidate, fillingClients, keyOf } from "./settings.ts";
import { clamp } from "./statistics.ts";
import type { TunedModel } from "./tuned-model.ts";

export interface BenchParts {
  /** The one that requests go to. */
  readonly name: string;
  readonly models: readonly TunedModel[];
  /** The first holds the present configuration. */
  readonly slots: readonly [ServerSlot, ServerSlot];
  readonly reference: Reference;
  readonly budget: Budget;
}

/** A prime, so that rounds start all over the requests. */
const ROUND_STRIDE = 101;
const MOST_CHECK_CLIENTS = 256;
/** Requests a second, above which the server's own speed counts. */
const FAST_RATE = 500;

/** Two real servers, so that two candidates can take turns with no load in between. */
export class ServerBench implements Bench {
  readonly #parts: BenchParts;
  readonly #frames: readonly Buffer[];
  readonly #held: [string | undefined, string | undefined];
  #rate = 0;

  constructor(parts: BenchParts) {
    this.#parts = parts;
    this.#held = [keyOf(parts.models.map(({ settings }) => settings)), undefined];
    this.#frames = parts.reference.samples.map(({ request }) => {
      const message = encoded(parts.name, request);
      return Buffer.concat([prefixOf(message.length, false), message]);
    });
  }

  get runSecs(): number {
    return this.#parts.budget.runSecs;
  }

  get devices(): number {
    const groups = this.#parts.models.flatMap(({ present }) => present.served.instanceGroup);
    return Math.max(1, ...groups.map(({ gpus }) => gpus.length));
  }

  nowSecs(): number {
    return this.#parts.budget.nowSecs();
  }

  async load(candidate: Candidate, keep: Candidate): Promise<void> {
    if (this.#held.includes(keyOf(candidate))) return;
    const { models, slots, budget } = this.#parts;
    const { signal } = budget;
    const at = this.#held[0] === keyOf(keep) ? 1 : 0;
    const slot = slots[at];
    const files = [];
    for (const [index, settings] of candidate.entries())
      files.push(await (models[index] as TunedModel).filesFor(settings, signal));
    this.#held[at] = undefined;
    try {
      const isNew = !slot.isOpen;
      await slot.load(files, signal);
      for (const { present } of models) {
        const served = await unlessAborted(signal, slot.server.config(present.served.name));
        if (!servesAlike(present.served, served))
          throw new Rejection("it changes what clients can send or get");
      }
      await this.#warmUp(slot, isNew);
    } catch (error) {
      throw error instanceof StatusError && !signal.aborted
        ? new Rejection(`it does not load: ${messageOf(error)}`)
        : error;
    }
    this.#held[at] = keyOf(candidate);
  }

  async run(candidate: Candidate, clients: number, round: number): Promise<Run> {
    const load = { frames: this.#frames, first: round * ROUND_STRIDE, clients, secs: this.runSecs };
    const run = await generateLoad(this.#serverOf(candidate).channel, load, this.#parts.budget.signal);
    this.#rate = run.rate || this.#rate;
    return run;
  }

  async check(candidate: Candidate, depth: "quick" | "full"): Promise<Accuracy> {
    const { reference, models, budget } = this.#parts;
    const { signal } = budget;
    const server = this.#serverOf(candidate);
    const all = reference.samples.length;
    const filling = clamp(fillingClients(candidate, this.devices), 8, MOST_CHECK_CLIENTS);
    const count = Math.max(
      LEAST_SAMPLES,
      depth === "full" ? Math.max(all, filling) : Math.min(all, Math.ceil((this.#rate * this.runSecs) / 2)),
    );
    const before = await this.#metricsOf(server);
    const loaded = reference.newTally();
    await reference.replay(server, count, Math.min(filling, count), loaded, signal);
    const accuracy = reference.accuracyOf(loaded);
    if (depth === "quick" || !accuracy.passes) return accuracy;

    const after = await this.#metricsOf(server);
    for (const [at, { model, batchSize, paddingPercent }] of candidate.entries()) {
      const present = (models[at] as TunedModel).settings;
      const grown = (family: { name: string }, label?: string): number =>
        after(family.name, model, label) - before(family.name, model, label);
      if (batchSize > 1 && present.batchSize === 1 && grown(FAMILIES.executions) >= grown(FAMILIES.successes))
        throw new Rejection("no requests shared a batch, so batching could not be checked");
      if (paddingPercent && !present.paddingPercent && grown(FAMILIES.paddedElements, 'kind="padding"') === 0)
        throw new Rejection("no request was padded, so padding could not be checked");
    }
    const alone = reference.newTally();
    await reference.replay(server, all, 1, alone, signal);
    return alone.failure === undefined ? accuracy : reference.accuracyOf(alone);
  }

  async memoryBytes(candidate: Candidate): Promise<number | undefined> {
    const metrics = await this.#metricsOf(this.#serverOf(candidate));
    return (
      candidate.reduce((sum, { model }) => sum + metrics(FAMILIES.modelMemory.name, model), 0) || undefined
    );
  }

  /** The first load on a candidate, which may hang under it: its trial ends then, and not the search. */
  async #warmUp(slot: ServerSlot, isNew: boolean): Promise<void> {
    const { budget } = this.#parts;
    // V8 takes thousands of requests to optimise a new server.
    const secs = isNew && this.#rate > FAST_RATE ? 2 * this.runSecs : 0;
    const load = { frames: this.#frames, first: 0, clients: secs > 0 ? 32 : 4, secs };
    const limitSecs = Math.ceil(Math.max(10, budget.totalSecs / 10, 100 / this.#rate));
    const late = (): Error => new Rejection(`it did not answer within ${limitSecs} s`);
    try {
      await withDeadline(systemClock, limitSecs * US_PER_SECOND, late, budget.signal, (stop) =>
        generateLoad(slot.server.channel, load, stop),
      );
    } catch (error) {
      await slot[Symbol.asyncDispose]();
      throw error;
    }
  }

  async #metricsOf(server: ScratchServer): Promise<Metrics> {
    const { signal } = this.#parts.budget;
    return server.metrics(signal).catch((error) => {
      signal.throwIfAborted();
      throw new Rejection(`its server does not answer: ${messageOf(error)}`);
    });
  }

  #serverOf(candidate: Candidate): ScratchServer {
    return (this.#parts.slots[this.#held.indexOf(keyOf(candidate))] as ServerSlot).server;
  }
}
