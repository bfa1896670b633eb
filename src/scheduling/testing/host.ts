import assert from "node:assert/strict";
import { Leases } from "../../base/lease.ts";
import { unavailable } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { validated } from "../../config/testing/configs.ts";
import { BatchCounts } from "../../metrics/batch-meter.ts";
import { createScheduler } from "../create.ts";
import { Client, Memory, tensor, valuesOf } from "./calls.ts";

export const DIED = unavailable("the instance died");

export const xOf = (call) => valuesOf(call.request.inputs.filter(({ name }) => name === "X")).X;

const echo = (call) => ({ Y: xOf(call) });

/** Drives a scheduler as a model does, with instances that run until the test finishes them. */
export class Host {
  modelName = "m";
  clock = new FakeClock();
  leases = new Leases();
  memory = new Memory();
  instances = [];
  clients = [];
  /** The value of X in each call of each batch that has started. */
  batches = [];
  counts = new BatchCounts();
  maxQueuedCalls;
  scheduler;
  /** Only under preserve_ordering, where a call that was put back runs although it is paused. */
  #takenBefore;

  static async start(text, { instances = 1, maxQueuedCalls = 100, directory = "." } = {}) {
    const host = new Host();
    if (text.includes("preserve_ordering: true")) host.#takenBefore = new WeakSet();
    host.maxQueuedCalls = maxQueuedCalls;
    host.scheduler = await createScheduler(validated(text), host, directory, {
      forBatcher: () => host.counts,
    });
    for (let count = 0; count < instances; count++) host.addInstance();
    return host;
  }

  lease() {
    return this.leases.take();
  }

  wake() {
    for (const instance of this.instances) {
      if (instance.batch || instance.dead || !this.scheduler.hasBatch(instance)) continue;
      instance.batch = this.scheduler.takeBatch(instance);
      assert.ok(instance.batch.length > 0);
      for (const call of instance.batch) {
        assert.ok(!call.ended && !call.cancelled && !call.holder);
        assert.ok(!call.paused || this.#takenBefore?.has(call));
        this.#takenBefore?.add(call);
      }
      this.batches.push(instance.batch.map(xOf));
    }
  }

  /** Why batches have closed, without the reasons that never applied. */
  get closes() {
    return Object.fromEntries(Object.entries(this.counts.closes).filter(([, count]) => count > 0));
  }

  addInstance() {
    const instance = { batch: undefined, dead: false };
    this.instances.push(instance);
    this.scheduler.addInstance(instance);
    this.wake();
    return instance;
  }

  /** Throws what the scheduler throws. */
  send(x, { shape, context, ...fields } = {}) {
    const client = new Client({ inputs: [tensor("X", x, shape)], ...fields }, this.clock.nowUs(), context);
    this.scheduler.enqueue(client.call);
    this.clients.push(client);
    this.wake();
    return client;
  }

  /** Ends the calls of the running batch, and lets `execute` return. */
  finish(instance = this.instances[0], outputsOf = echo) {
    this.respond(instance.batch, outputsOf);
    this.executed(instance);
  }

  respond(batch, outputsOf = echo) {
    for (const call of batch) call.respond(this.memory.response(outputsOf(call)), true);
  }

  executed(instance = this.instances[0]) {
    const { batch } = instance;
    instance.batch = undefined;
    this.scheduler.executed(instance, batch);
    this.wake();
    return batch;
  }

  finishAll(outputsOf = echo) {
    const busy = () => this.instances.find(({ batch }) => batch);
    while (busy()) this.finish(busy(), outputsOf);
  }

  kill(instance, { started = true } = {}) {
    const { batch = [] } = instance;
    instance.dead = true;
    if (started) for (const call of batch) call.fail(DIED);
    else this.scheduler.putBack(batch);
    this.instances = this.instances.filter((other) => other !== instance);
    this.scheduler.removeInstance(instance, DIED);
    this.wake();
  }

  assertNothingLeft() {
    assert.deepEqual(
      {
        calls: this.clients.filter((client) => !client.ended).length,
        waiting: this.scheduler.size,
        timers: this.clock.pendingTimers,
        modelLeases: this.leases.count,
        memoryLeases: this.memory.leasesOut,
      },
      { calls: 0, waiting: 0, timers: 0, modelLeases: 0, memoryLeases: 0 },
    );
  }
}
