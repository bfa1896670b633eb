import { Deferred } from "../../base/deferred.ts";
import { StatusError } from "../../base/status.ts";
import { Call } from "../../contract/call.ts";
import { discard, NO_PARAMETERS } from "../../contract/inference.ts";
import { tensor } from "../../scheduling/testing/calls.ts";

/**
 * Behaves as a worker process does, one chore at a time. It answers with its revision. A request's
 * parameter `calls`, a list of names, makes it call the first of those models and wait, passing on the rest.
 */
export class FakeInstance {
  /** "starting", "serving" or "closing". */
  state = "starting";
  alive = true;
  finalized = false;
  /** Set if the server killed it, and if it crashed. */
  killedFor;
  crashed = false;
  /** Oldest first. */
  executions = [];
  /** Every request that it has begun. */
  seen = [];
  #calls = new Set();
  #outgoing = new Set();
  #exited = new Deferred();
  #withdrawChore = () => {};

  constructor({ name, pid, source, files, host, item, chores, ledger }) {
    Object.assign(this, { name, pid, source, files, host, item, chores, ledger });
  }

  get openCalls() {
    return this.#calls.size;
  }

  get running() {
    return this.executions[0]?.revoked ? undefined : this.executions[0];
  }

  async initialize(fails, abort) {
    const kill = () => this.kill(abort.reason);
    abort.addEventListener("abort", kill);
    const work = async () => {
      await new Promise((resolve) => this.#next("initialize", resolve));
      if (this.files.loads) await this.source.models.load(this.files.loads, {});
      if (fails) throw new StatusError("INTERNAL", "initialize raised");
    };
    try {
      if (abort.aborted) kill();
      await Promise.race([work(), this.#exited.promise.then((cause) => Promise.reject(cause))]);
      this.state = "serving";
    } catch (error) {
      this.#exit(error);
      throw error;
    } finally {
      abort.removeEventListener("abort", kill);
    }
  }

  execute(batch) {
    this.ledger.expect(this.alive && this.state === "serving", `${this.name} got work after its end`);
    const times = { startUs: 0, inputUs: 0, inferUs: 0, outputUs: 0 };
    const execution = { batch, calls: batch, times, waited: false, revoked: false };
    for (const call of batch) {
      this.#calls.add(call);
      call.times = execution.times;
      call.holder = { cancelled: () => this.#cancel(call, execution) };
    }
    if (this.executions.push(execution) === 1) this.#begin();
  }

  /** A skipped batch stays in line, without its calls. */
  recall() {
    const recalled = [];
    for (const execution of this.executions.slice(1)) {
      if (execution.revoked) recalled.push(this.#letGo(execution));
      execution.revoked = true;
    }
    return recalled.filter((batch) => batch.length > 0);
  }

  async isReady() {
    return true;
  }

  async stackTrace() {
    return "in execute";
  }

  kill(cause) {
    if (!this.alive || this.killedFor) return;
    this.killedFor = cause;
    this.#withdrawChore();
    this.chores.post(`exit ${this.name}`, () => this.#exit(cause));
  }

  crash() {
    this.crashed = true;
    this.#exit(new StatusError("INTERNAL", `${this.name} crashed`));
  }

  async [Symbol.asyncDispose]() {
    this.ledger.expect(this.state !== "closing", `${this.name} was finalized twice`);
    this.ledger.expect(this.openCalls === 0, `${this.name} was finalized with open calls`);
    this.state = "closing";
    if (this.executions.length === 0) this.#begin();
    await this.#exited.promise;
  }

  #next(what, run) {
    if (this.alive && !this.killedFor) this.#withdrawChore = this.chores.post(`${what} ${this.name}`, run);
  }

  #begin() {
    const [execution] = this.executions;
    if (execution?.revoked) {
      this.#next("execute", () => this.#skip(execution));
    } else if (execution) {
      const requests = execution.batch.filter((call) => !call.ended).map((call) => call.request);
      this.seen.push(...requests);
      const caller = requests.find(({ parameters }) => parameters.get("calls"));
      this.#next("execute", () => (caller ? this.#call(caller, execution) : this.#answer(execution)));
    } else if (this.state === "closing") {
      this.#next("finalize", () => {
        this.finalized = true;
        this.#next("exit", () => this.#exit());
      });
    }
  }

  /** Whatever becomes of the call, the model then answers. */
  #call(original, execution) {
    const [callee, ...rest] = original.parameters.get("calls").split(" ");
    const parameters = new Map([["calls", rest.join(" ")]]);
    const request = { ...original, id: "", inputs: original.inputs.slice(0, 1), flags: 0, parameters };
    const caller = { instance: this, isBlocked: () => this.executions[0] === execution };
    const loan = this.host.lendResources();
    execution.waited = true;
    const respond = (response) => {
      this.callError = response.error;
      discard(response);
      loan[Symbol.dispose]();
      this.#next("execute", () => this.#answer(execution));
    };
    try {
      const call = new Call(request, { respond }, { caller, trace: undefined });
      this.#outgoing.add(call);
      this.source.models.route(callee, -1, call, (target) => target.submit(call));
    } catch (error) {
      respond({ error });
    }
  }

  #answer({ batch, times }) {
    const outputs = [tensor("Y", this.files.revision)];
    for (const call of batch) {
      if (this.#calls.delete(call)) call.respond({ outputs, parameters: NO_PARAMETERS }, true);
    }
    times.inferUs = 10; // Short enough for batches to be sent ahead.
    this.executions.shift();
    this.#begin();
    this.host.executed(batch, times);
  }

  #skip(execution) {
    this.#letGo(execution);
    this.executions.shift();
    this.#begin();
    this.host.executed(execution.batch, undefined);
  }

  #letGo(execution) {
    const open = execution.calls.filter((call) => this.#calls.delete(call));
    for (const call of open) call.holder = call.times = undefined;
    execution.calls = [];
    return open;
  }

  #cancel(call, execution) {
    if (execution === this.running || execution.batch.length > 1) return;
    this.#calls.delete(call);
    call.times = undefined;
    call.abandon();
  }

  #exit(cause) {
    if (!this.alive) return;
    this.alive = false;
    this.#withdrawChore();
    for (const control of this.#outgoing) control.cancel();
    const { running } = this;
    const ahead = this.executions.splice(0).map((each) => (each === running ? [] : this.#letGo(each)));
    this.#calls.clear();
    this.item.release();
    if (this.state === "serving") {
      const unstarted = ahead.filter((batch) => batch.length > 0);
      this.host.died(cause, unstarted);
    }
    for (const call of running?.calls ?? []) call.fail(cause);
    this.#exited.resolve(cause);
  }
}
