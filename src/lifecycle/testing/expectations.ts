import assert from "node:assert/strict";

/**
 * The model of the property test: what a client may conclude from the answers to its loads and unloads.
 * Where operations on one name overlap, either order is right, and it concludes less.
 */
export class Expectations {
  #rig;
  #withSteps;
  /** By name. `files` is what serves: null for nothing, and undefined if that cannot be known. */
  #known = new Map();
  #underWay = new Set();
  #stopping = false;

  constructor(rig, models, withSteps) {
    this.#rig = rig;
    this.#withSteps = withSteps;
    for (const name of Object.keys(models)) this.#known.set(name, { mustServe: false, files: undefined });
  }

  /** Whether a request must be accepted now, and which revision must answer it, if that is known. */
  of(name) {
    const { mustServe, files } = this.#known.get(name);
    return { mustServe, revision: this.#isQuiet(name) ? files?.revision : undefined };
  }

  async load(name) {
    const names = this.#withSteps(name);
    const known = this.#known.get(name);
    const before = known.files;
    const operation = { names, unloads: false };
    try {
      await this.during(names, this.#rig.lifecycle.load(name, {}), operation);
    } catch (error) {
      this.#rig.ledger.expect(error.name === "StatusError", error.stack);
      // A failed load changes nothing, but an ensemble's may have loaded some steps.
      if (!operation.overlapped && names.length === 1) known.files = before;
      return;
    }
    if (!operation.metUnload) for (const each of names) this.#known.get(each).mustServe = true;
    if (!operation.overlapped && names.length === 1) known.files = this.#rig.store.lastRead.get(name);
  }

  async unload(name, dependents) {
    const names = dependents ? this.#withSteps(name) : [name];
    for (const [each, known] of this.#known) {
      if (this.#withSteps(each).some((step) => names.includes(step))) known.mustServe = false;
    }
    const operation = { names, unloads: true };
    await this.during(names, this.#rig.lifecycle.unload(name, dependents), operation);
    if (!operation.overlapped) this.#known.get(name).files = null;
  }

  async during(names, work, operation = { names }) {
    for (const name of names) this.#known.get(name).files = undefined;
    for (const other of this.#underWay) {
      if (!other.names.some((name) => names.includes(name))) continue;
      other.overlapped = operation.overlapped = true;
      other.metUnload ||= operation.unloads;
      operation.metUnload ||= other.unloads;
    }
    this.#underWay.add(operation);
    try {
      await work;
    } finally {
      this.#underWay.delete(operation);
    }
  }

  shuttingDown() {
    this.#stopping = true;
  }

  check() {
    for (const [name, { mustServe, files }] of this.#stopping ? [] : this.#known) {
      if (mustServe) assert.ok(this.#serving(name).length > 0, `${name} has stopped serving`);
      if (files !== undefined && this.#isQuiet(name)) this.#checkServes(name, files);
    }
  }

  /** Once the repository is left alone, polling must bring every sound model in line with it. */
  async checkPolled() {
    const rig = this.#rig;
    if (rig.instances.some(({ crashed }) => crashed)) return; // A crash during a load fails it for good.
    for (let poll = 0; poll < 3; poll++) await rig.pass(1);
    for (const name of this.#known.keys()) {
      const files = this.#withSteps(name).map((each) => rig.store.models.get(each));
      if (files.includes(undefined)) this.#checkServes(name, null);
      else if (!rig.log.lines.some((line) => line.includes("initialize raised")))
        if (files.every(({ fault }) => !fault)) this.#checkServes(name, files[0]);
    }
  }

  #checkServes(name, files) {
    const found = this.#serving(name).map(({ version, config }) => [version, config.instanceGroup[0]?.count]);
    const wanted = files?.versions.map((version) => [version, files.steps ? undefined : files.count]) ?? [];
    assert.deepEqual(found, wanted, `${name} serves [version, instances] ${JSON.stringify(found)}`);
  }

  #serving(name) {
    const [entry] = this.#rig.lifecycle.catalog.named(name);
    return Array.from(entry?.serving.values() ?? [], ({ generation }) => generation);
  }

  #isQuiet(name) {
    return ![...this.#underWay].some(({ names }) => names.includes(name));
  }
}
