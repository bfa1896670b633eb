import { Leases } from "../../base/lease.ts";
import { StatusError } from "../../base/status.ts";
import { errorResponse, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ClientRequest, Receiver } from "../../service/api.ts";

/** A request that the service has accepted. The test answers it. */
export class Accepted {
  readonly request: ClientRequest;
  cancelled = false;
  paused = false;
  readonly #receiver: Receiver;
  readonly #leases: Leases;

  constructor(request: ClientRequest, receiver: Receiver, leases: Leases) {
    this.request = request;
    this.#receiver = receiver;
    this.#leases = leases;
  }

  cancel(): void {
    this.cancelled = true;
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
  }

  /** The inputs come back, unless `data` is given. */
  answer(data?: Buffer, final = true): void {
    const outputs = data
      ? [{ name: "Y", datatype: "UINT8", shape: [data.length], data }]
      : this.request.inputs;
    this.#send({ outputs, parameters: NO_PARAMETERS, error: undefined, lease: this.#leases.take() }, final);
  }

  fail(error: StatusError): void {
    this.#send(errorResponse(error), true);
  }

  finish(): void {
    this.#send(undefined, true);
  }

  #send(response, final: boolean): void {
    this.#receiver.receive({ name: this.request.model, version: 1 }, response, final);
  }
}

/** Has the models "echo", which answers at once, and "slow" and "decoupled", which wait for the test. */
export class FakeService {
  readonly accepted: Accepted[] = [];
  /** One for each response. */
  readonly leases = new Leases();
  ready = true;

  async isReady() {
    return this.ready;
  }

  isLive() {
    return true;
  }

  modelConfig(name: string) {
    if (!["echo", "slow", "decoupled"].includes(name))
      throw new StatusError("NOT_FOUND", `no model '${name}'`);
    return { name, modelTransactionPolicy: { decoupled: name === "decoupled" } };
  }

  infer(request: ClientRequest, receiver: Receiver) {
    this.modelConfig(request.model);
    const accepted = new Accepted(request, receiver, this.leases);
    this.accepted.push(accepted);
    if (request.model === "echo") accepted.answer();
    return accepted;
  }
}
