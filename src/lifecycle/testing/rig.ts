import assert from "node:assert/strict";
import { US_PER_SECOND } from "../../base/clock.ts";
import { Leases } from "../../base/lease.ts";
import { invalid, unavailable } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { MemoryLog } from "../../base/testing/memory-log.ts";
import { Call } from "../../contract/call.ts";
import { BLANK_REQUEST } from "../../contract/inference.ts";
import { RateLimiter } from "../../limiter/limiter.ts";
import { DEFAULT_METRICS_OPTIONS } from "../../metrics/options.ts";
import { Registry } from "../../metrics/registry.ts";
import { CallCycles } from "../../model/call-cycles.ts";
import { tensor, valuesOf } from "../../scheduling/testing/calls.ts";
import { DeviceChooser } from "../devices.ts";
import { Lifecycle } from "../lifecycle.ts";
import { shuttingDown } from "../shutdown.ts";
import { Chores, settle } from "./chores.ts";
import { FakeInstance } from "./fake-instance.ts";
import { FakeStore } from "./fake-store.ts";
import { Ledger } from "./ledger.ts";

/** For draining, for loading and for shutdown. */
export const LIMIT_SECS = 200;
export const SUPPLY = 2;
export const INSTANCE_BYTES = 100 * 2 ** 20;
export const IDLE_SECS = 20;
export const STATEFUL = `sequence_batching { max_sequence_idle_microseconds: ${IDLE_SECS * US_PER_SECOND} }`;

/** The text of `despina.gate.*` parameters. */
export const gated = (settings) =>
  Object.entries(settings)
    .map(([key, value]) => `parameters { key: "despina.gate.${key}" value { string_value: "${value}" } }`)
    .join(" ");

/** A promise's outcome, for looking at without waiting. */
export function observe(promise) {
  const outcome = { done: false, value: undefined, error: undefined };
  promise.then(
    (value) => Object.assign(outcome, { done: true, value }),
    (error) => Object.assign(outcome, { done: true, error }),
  );
  return outcome;
}

/** The real lifecycle, schedulers, limiter and registry, over a fake clock, store and backend. */
export class Rig {
  clock = new FakeClock();
  log = new MemoryLog();
  chores = new Chores();
  ledger = new Ledger();
  store = new FakeStore(this.chores, this.ledger);
  registry = new Registry({ ...DEFAULT_METRICS_OPTIONS, cpu: false }, this.clock);
  /** All that have ever started. */
  instances = [];
  shutdown;
  teardowns = 0;
  #accepted = new Leases();
  #limiterEntries = new Map();
  #meters = new Map();
  #prepared = 0;

  /** `models` go in the repository. The rest are the lifecycle's options. */
  constructor({ models = {}, limited = true, ...options } = {}) {
    for (const [name, files] of Object.entries(models)) this.store.write(name, files);
    this.limiter = limited ? this.#followedLimiter() : undefined;
    const { clock, log, store, limiter } = this;
    this.lifecycle = new Lifecycle(
      {
        ...{ clock, log, store, limiter, cache: undefined, cycles: new CallCycles(clock) },
        devices: new DeviceChooser({ gpus: [], gpuFallback: false }, log),
        maxQueuedCalls: 1000,
        strictOutputs: false,
        drainTimeoutUs: LIMIT_SECS * US_PER_SECOND,
        loadTimeoutUs: LIMIT_SECS * US_PER_SECOND,
        openMeter: (description) => this.#openMeter(description),
        tornDown: () => this.teardowns++,
        backend: async () => ({ prepare: (source, abort) => this.#prepare(source, abort) }),
        memoryOf: async () => INSTANCE_BYTES,
        copyFiles: async () => undefined,
        runAgents: async (found) => ({ ...found, folder: found.folder.share() }),
        killWorkers: () => {
          for (const instance of this.instances) instance.kill(unavailable("killed at shutdown"));
        },
      },
      {
        ...{ controlMode: "explicit", startupModels: ["*"], pollSecs: 1, namespacing: false },
        ...{ loadConcurrency: 4, loadRetries: 0, ...options },
      },
    );
  }

  /** With its models loaded. When the test ends, it must shut down and leave nothing. */
  static async start(t, options) {
    const rig = new Rig(options);
    t.after(() => rig.close());
    await rig.complete(rig.lifecycle.start());
    return rig;
  }

  live(model) {
    return this.instances.filter(({ alive, source }) => alive && (!model || source.name === model));
  }

  async complete(promise) {
    const outcome = observe(promise);
    await this.chores.runAll();
    assert.ok(outcome.done, "the operation is stuck");
    return promise;
  }

  /** Changes the model's files, and loads it. */
  reload(name, changes) {
    this.store.write(name, changes);
    return this.complete(this.lifecycle.load(name, {}));
  }

  /** Moves the clock, then does the chores whose labels do not match `except`. */
  async pass(seconds, except) {
    this.clock.advanceUs(seconds * US_PER_SECOND);
    await this.chores.runAll(except);
  }

  /** Admits a request as the service's edge does, and throws its refusal. */
  send(name, { calls = "", ...fields } = {}) {
    const parameters = new Map([["calls", calls]]);
    const request = { ...BLANK_REQUEST, inputs: [tensor("X", 0)], parameters, ...fields };
    const { catalog } = this.lifecycle;
    const open = !this.shutdown;
    const sent = { submitted: false, ended: false, answer: undefined, error: undefined };
    const lease = this.#accepted.take();
    const respond = (response, final) => {
      this.ledger.expect(final && !sent.ended, `a request to ${name} did not end exactly once`);
      Object.assign(sent, { ended: true, error: response.error, answer: valuesOf(response.outputs).Y });
      lease[Symbol.dispose]();
    };
    const call = new Call(request, { respond });
    sent.control = call;
    const start = (model) => {
      if (!open && !catalog.continuing(name, -1, undefined, request)) throw shuttingDown();
      sent.submitted = true;
      model.submit(call);
    };
    try {
      if (!open && !this.lifecycle.mayContinue(name, -1, request)) throw shuttingDown();
      this.lifecycle.route(name, -1, call, start);
    } catch (refusal) {
      lease[Symbol.dispose]();
      throw refusal;
    }
    return sent;
  }

  async ask(name, fields) {
    const sent = this.send(name, fields);
    await this.chores.runAll();
    if (sent.error) throw sent.error;
    return sent.answer;
  }

  shutDown(timeoutSecs = LIMIT_SECS) {
    this.shutdown ??= observe(this.lifecycle.shutDown(this.#accepted, timeoutSecs * US_PER_SECOND));
    return this.shutdown;
  }

  async close() {
    this.shutDown();
    await this.chores.runAll();
    for (let second = 0; second < 2 * LIMIT_SECS && !this.shutdown.done; second++) await this.pass(1);
    await settle();
    assert.deepEqual(this.ledger.breaches, []);
    assert.ok(this.shutdown.done, "the shutdown is stuck");
    assert.ifError(this.shutdown.error);
    assert.deepEqual(
      Array.from(this.ledger.held, ({ label }) => label),
      [],
    );
    assert.equal(this.clock.pendingTimers, 0, "timers are left");
    assert.equal(this.#accepted.count, 0, "requests never ended");
    assert.ok(this.limiter?.isEmpty ?? true, "the limiter is not empty");
    assert.equal((await this.registry.render()).trim(), "");
    assert.ok(this.lifecycle.catalog.all().every((entry) => !entry.isLoaded && entry.retiring.size === 0));
    assert.ok(!this.log.lines.some((line) => line.includes("teardown")), this.log.lines.join("\n"));
  }

  #followedLimiter() {
    const limiter = new RateLimiter([{ name: "R", count: SUPPLY, device: undefined }]);
    const join = limiter.join.bind(limiter);
    limiter.join = (demand, claimant) => {
      const limiterEntry = join(demand, claimant);
      this.#limiterEntries.set(
        limiterEntry,
        this.ledger.follow(`the limiter entry of ${demand.name}`, limiterEntry),
      );
      return limiterEntry;
    };
    return limiter;
  }

  #openMeter(description) {
    const meter = this.registry.openModel(description);
    this.#meters.set(
      description.tags.serial,
      this.ledger.follow(`the metrics of ${description.name}`, meter),
    );
    return meter;
  }

  async #prepare(source, abort) {
    const { chores, ledger } = this;
    const { files, item: folder } = this.store.copies.get(source.directory);
    await new Promise((resolve) => {
      abort.addEventListener("abort", resolve);
      chores.post(`import ${source.name}`, resolve);
    });
    abort.throwIfAborted();
    if (files.fault === "import") throw invalid("the import raised");
    const prepared = ledger.acquire(`prepared ${source.name}`, [folder]);
    const serial = String(++this.#prepared); // Ties the generation's meter to its instances.
    return {
      config: { ...source.config, metricTags: { serial } },
      start: async (_config, { name, siblings }, host, abortStart) => {
        const needs = [prepared, this.#meters.get(serial), this.#limiterEntries.get(host.limiterEntry)];
        const item = ledger.acquire(`instance ${name}`, needs);
        const pid = -1 - this.instances.length;
        const instance = new FakeInstance({ name, pid, source, files, host, item, chores, ledger });
        this.instances.push(instance);
        // As on a disk, an instance that starts late finds the files as they are by then.
        const broken = this.store.models.get(source.name)?.fault === "initialize";
        await instance.initialize(broken && name.endsWith(`_${siblings - 1}`), abortStart);
        return instance;
      },
      [Symbol.asyncDispose]: async () => prepared.release(),
    };
  }
}
