import assert from "node:assert/strict";
import { US_PER_SECOND } from "../../base/clock.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../../contract/inference.ts";
import { settle } from "./chores.ts";
import { Expectations } from "./expectations.ts";
import { gated, INSTANCE_BYTES, LIMIT_SECS, observe, Rig, STATEFUL, SUPPLY } from "./rig.ts";

export const MODELS = {
  plain: { config: gated({ tolerance: "any", max_requests: 2 }) },
  batched: { demand: 2, config: "dynamic_batching { max_queue_delay_microseconds: 1000 }" },
  stateful: { config: STATEFUL },
  pipeline: { steps: ["plain", "batched"] },
  session: { steps: ["pipeline", "stateful"] },
};

const withSteps = (name) => [name, ...(MODELS[name].steps ?? []).flatMap(withSteps)];

const pickFrom = (items, pick) => items[pick % items.length];

/** Does what a random script says to a rig, and holds the rig to the rules. Each public method is a step. */
export class Simulation {
  #rig;
  #polls;
  #onDemand;
  /** The models whose files have ever been broken. */
  #faulty = new Set();
  #evictions = 0;
  #expected;
  #operations = [];
  #requests = [];
  #sequences = [];
  #outOfTime = false;
  #shutdownOutOfTime = false;

  constructor(options) {
    this.#rig = new Rig({ ...options, models: MODELS });
    this.#polls = options.controlMode === "poll";
    this.#onDemand = options.controlMode === "on-demand" ? options : undefined;
    const { log } = this.#rig;
    const info = log.info.bind(log);
    log.info = (line) => {
      const evicted = /^model '(\w+)' is unloaded/.exec(line)?.[1];
      if (evicted) this.#checkEviction(evicted);
      info(line);
    };
    this.#expected = new Expectations(this.#rig, MODELS, withSteps);
    this.#operations.push(observe(this.#expected.during(Object.keys(MODELS), this.#rig.lifecycle.start())));
  }

  /** Returns what happened, so that a test can tell that its scripts reach something. */
  static async run(options, script) {
    const simulation = new Simulation(options);
    if (options.startsFirst) await simulation.workAll();
    for (const [step, ...args] of script) {
      await simulation[step](...args);
      await settle();
      simulation.#check();
    }
    return simulation.#finish();
  }

  load(name, changes) {
    const rig = this.#rig;
    rig.store.write(name, { ...MODELS[name], ...changes });
    if (changes.fault) this.#faulty.add(name);
    if (!this.#polls) this.#operations.push(observe(this.#expected.load(name)));
  }

  unload(name, dependents) {
    if (this.#polls) this.#rig.store.models.delete(name);
    else this.#operations.push(observe(this.#expected.unload(name, dependents)));
  }

  infer(name, callees) {
    const { mustServe, revision } = this.#expectation(name);
    this.#send(name, { calls: callees.join(" ") }, mustServe && !this.#rig.shutdown, { revision });
  }

  /** Fills queues and batches, and has work sent ahead. */
  burst(name) {
    for (let request = 0; request < 5; request++) this.infer(name, []);
  }

  startSequence(name) {
    const sequence = { name, id: BigInt(this.#sequences.length + 1), broken: false, closed: false };
    const mustServe = this.#expectation(name).mustServe && !this.#rig.shutdown;
    this.#sequences.push(sequence);
    sequence.last = this.#send(name, { sequenceId: sequence.id, flags: SEQUENCE_START }, mustServe, {
      sequence,
    });
    sequence.closed = !sequence.last;
  }

  continueSequence(pick, ends) {
    const sequence = pickFrom(this.#continuable(), pick);
    if (!sequence) return;
    const fields = { sequenceId: sequence.id, flags: ends ? SEQUENCE_END : 0 };
    sequence.last = this.#send(sequence.name, fields, !sequence.broken, { sequence });
    sequence.closed = ends || !sequence.last;
  }

  cancel(pick) {
    const request = pickFrom(this.#open(), pick);
    if (!request) return;
    request.excused = true;
    if (request.sequence) request.sequence.broken = true;
    request.sent.control.cancel();
  }

  /** It may cost what the instance was running and the sequences that it had, and nothing else. */
  crash(pick) {
    const instance = pickFrom(this.#rig.live(), pick);
    if (!instance) return;
    const running = instance.running?.batch.map(({ request }) => request.id) ?? [];
    for (const request of this.#open()) request.excused ||= running.includes(request.id);
    for (const sequence of this.#sequences) {
      sequence.broken ||= this.#instancesOf(sequence).includes(instance);
    }
    instance.crash();
  }

  work(pick) {
    this.#rig.chores.runOne(pick);
  }

  workAll() {
    return this.#rig.chores.runAll();
  }

  /** All of these in one script stay under every time limit. */
  tick() {
    this.#rig.clock.advanceUs(US_PER_SECOND / 4);
  }

  /** Everything hangs until each time limit has passed. */
  async stall() {
    this.#outOfTime = true;
    this.#shutdownOutOfTime = this.#rig.shutdown !== undefined;
    for (const request of this.#open()) request.excused = true;
    for (const sequence of this.#sequences) sequence.broken = true;
    this.#rig.clock.advanceUs((LIMIT_SECS + 1) * US_PER_SECOND);
  }

  shutDown() {
    this.#expected.shuttingDown();
    this.#rig.shutDown();
  }

  /** On demand, every request must be accepted, and any may cause a load. */
  #expectation(name) {
    return this.#onDemand ? { mustServe: true, revision: undefined } : this.#expected.of(name);
  }

  #checkEviction(name) {
    const { ledger, lifecycle } = this.#rig;
    const uses = (user) => withSteps(user).includes(name);
    const [entry] = lifecycle.catalog.named(name);
    const current = Array.from(entry.serving.values(), ({ generation }) => generation.runner);
    const busy = current.some(
      (runner) =>
        runner.dispatcher?.pending() ||
        runner.dispatcher?.serving.some((running) => running.worker.openCalls),
    );
    const inSequence = this.#sequences.some(
      ({ id }) => entry.latest.hasOpenSequence(id) && !this.#rig.shutdown && name === "stateful",
    );
    const awaited = this.#open().some((request) => request.name === name && !request.sent.submitted);
    const isStep = lifecycle.catalog
      .all()
      .some((other) => other !== entry && other.latest && uses(other.name));
    ledger.expect(!busy && !inSequence && !awaited && !isStep, `${name} was evicted while in use`);
    this.#evictions += 1;
  }

  #isExcused(name, error) {
    const suffered = this.#outOfTime || this.#rig.instances.some(({ crashed }) => crashed);
    if (suffered && error.message.includes("they keep failing")) return true;
    const mayFail = suffered || withSteps(name).some((each) => this.#faulty.has(each));
    return this.#onDemand !== undefined && mayFail && error.message.includes("failed to load");
  }

  /** Left alone, the models must come within the limits. */
  async #checkLimits() {
    const rig = this.#rig;
    for (let second = 0; second < 10; second++) await rig.pass(1);
    const loaded = rig.lifecycle.catalog.all().filter(({ latest }) => latest);
    if (
      loaded.some(({ failure }) => failure) ||
      rig.lifecycle.catalog.all().some(({ retiring }) => retiring.size)
    )
      return;
    if (this.#sequences.some(({ broken }) => broken)) return; // It may still be open.
    const names = loaded.map(({ name }) => name);
    if (this.#onDemand.modelIdleSecs) assert.deepEqual(names, []);
    const useOf = ({ serving }) =>
      Math.max(...Array.from(serving.values(), (each) => each.generation.borrowers.lastUseUs));
    const latest = loaded.filter((entry) => useOf(entry) === Math.max(...loaded.map(useOf)));
    const areLatest = names.every((each) => latest.some(({ name }) => withSteps(name).includes(each)));
    const fits = rig.live().length * INSTANCE_BYTES <= this.#onDemand.memoryBudgetBytes;
    assert.ok(fits || areLatest, `${names} are over the budget`);
  }

  #open() {
    return this.#requests.filter(({ sent }) => !sent.ended);
  }

  /** An ensemble keeps no order among requests that overlap. */
  #continuable() {
    return this.#sequences.filter(({ name, closed, last }) => !closed && (last.ended || !MODELS[name].steps));
  }

  #instancesOf({ id }) {
    return this.#rig.instances.filter(
      ({ source, seen }) => source.name === "stateful" && seen.some(({ sequenceId }) => sequenceId === id),
    );
  }

  #send(name, fields, mustAccept, about) {
    const id = `request ${this.#requests.length} to ${name}`;
    try {
      const sent = this.#rig.send(name, { id, ...fields });
      this.#requests.push({ id, name, sent, excused: false, ...about });
      return sent;
    } catch (refusal) {
      assert.ok(!mustAccept || this.#isExcused(name, refusal), `${id} was refused: ${refusal.stack}`);
      return undefined;
    }
  }

  #check() {
    const rig = this.#rig;
    assert.deepEqual(rig.ledger.breaches, []);
    for (const { id, name, sent, excused, sequence, revision } of this.#requests) {
      if (sent.error) {
        const allowed = excused || sequence?.broken || this.#isExcused(name, sent.error);
        assert.ok(allowed, `${id} was accepted, and lost: ${sent.error.message}`);
        if (sequence) sequence.broken = true;
      } else if (sent.ended && revision !== undefined) {
        assert.equal(sent.answer, revision, `${id} was answered by the wrong files`);
      }
    }
    for (const sequence of this.#sequences) {
      assert.ok(this.#instancesOf(sequence).length <= 1, `sequence ${sequence.id} changed instance`);
    }
    const holders = rig.live().filter(({ running }) => running && !running.waited);
    const used = holders.reduce((sum, { files }) => sum + files.demand, 0);
    assert.ok(!rig.limiter || used <= SUPPLY, `${used} of the resource are in use`);
    if (!this.#onDemand) this.#expected.check();
  }

  /** Lets all work end with no further mishap, and then shuts down. */
  async #finish() {
    const rig = this.#rig;
    const isBusy = () =>
      this.#open().length + this.#continuable().length > 0 || this.#operations.some(({ done }) => !done);
    for (let second = 0; isBusy(); second++) {
      assert.ok(second < LIMIT_SECS / 2, `stuck: ${this.#open().map(({ id }) => id)}`);
      while (this.#continuable().length > 0) this.continueSequence(0, true);
      await this.workAll();
      this.#check();
      if (isBusy()) await rig.pass(1);
      this.#check();
    }
    if (this.#polls && !rig.shutdown && !this.#outOfTime) await this.#expected.checkPolled();
    if (this.#onDemand && !rig.shutdown) await this.#checkLimits();
    this.shutDown();
    await rig.close();
    this.#check();
    assert.ok(rig.shutdown.value || this.#shutdownOutOfTime, "the shutdown cut something short");
    for (const { name, state, finalized, crashed, killedFor } of rig.instances) {
      const excused = crashed || (killedFor && this.#outOfTime);
      assert.ok(state === "starting" || finalized || excused, `${name} was not finalized`);
    }
    return {
      answered: this.#requests.filter(({ sent }) => !sent.error).length,
      failed: this.#requests.filter(({ sent }) => sent.error).length,
      finalized: rig.instances.filter(({ finalized }) => finalized).length,
      replaced: rig.log.lines.filter((line) => line.endsWith("has been replaced")).length,
      replayed: rig.log.lines.filter((line) => line.includes("passed its gate")).length,
      ...(this.#onDemand && { evicted: this.#evictions }),
      cutShort: Number(!rig.shutdown.value),
    };
  }
}
