import { Leases } from "../../base/lease.ts";
import { StatusError } from "../../base/status.ts";
import { errorResponse, NO_PARAMETERS } from "../../contract/inference.ts";
import { submit } from "../../flow/testing/submit.ts";

/** A request that the service has accepted. The test answers it. */
export class Accepted {
  readonly request;
  readonly #call;
  readonly #leases: Leases;

  constructor(call, protocol, leases: Leases) {
    this.request = Object.assign(call.request, { protocol });
    this.#call = call;
    this.#leases = leases;
  }

  get cancelled(): boolean {
    return this.#call.cancelled;
  }

  get paused(): boolean {
    return this.#call.paused;
  }

  /** The inputs come back, unless `data` is given. */
  answer(data?: Buffer, final = true): void {
    const outputs = data
      ? [{ name: "Y", datatype: "UINT8", shape: [data.length], data }]
      : this.request.inputs;
    this.#call.respond(
      { outputs, parameters: NO_PARAMETERS, error: undefined, lease: this.#leases.take() },
      final,
    );
  }

  fail(error: StatusError): void {
    this.#call.respond(errorResponse(error), true);
  }

  finish(): void {
    this.#call.respond(undefined, true);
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

  infer(clientCall, request, responder) {
    const { model: name } = request;
    if (!["echo", "slow", "decoupled"].includes(name))
      throw new StatusError("NOT_FOUND", `no model '${name}'`);
    submit(clientCall, request, responder, { name, version: 1, decoupled: name === "decoupled" }, (call) => {
      const accepted = new Accepted(call, clientCall.origin.protocol, this.leases);
      this.accepted.push(accepted);
      if (name === "echo") accepted.answer();
    });
  }
}
