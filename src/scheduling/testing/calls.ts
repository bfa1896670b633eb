import assert from "node:assert/strict";
import { Call, NO_CONTEXT } from "../../contract/call.ts";
import { BLANK_REQUEST, discard, NO_PARAMETERS } from "../../contract/inference.ts";
import { flatten } from "../../tensor/payload.ts";
import { elementCount } from "../../tensor/tensor.ts";

/** Every element has the value. */
export function tensor(name, value, shape = [1, 1]) {
  const data = Buffer.from(new Int32Array(elementCount(shape)).fill(value).buffer);
  return { name, datatype: "INT32", shape, data };
}

/** The first element of each tensor, by name. */
export function valuesOf(tensors) {
  return Object.fromEntries(tensors.map(({ name, data }) => [name, flatten(data).readInt32LE(0)]));
}

/** Lends the memory of responses as a worker does: once a lease is back, its bytes are overwritten. */
export class Memory {
  leasesOut = 0;

  response(values, parameters = NO_PARAMETERS) {
    const outputs = Object.entries(values).map(([name, value]) =>
      typeof value === "number" ? tensor(name, value) : value,
    );
    let returned = false;
    this.leasesOut += 1;
    const giveBack = () => {
      assert.ok(!returned, "a lease came back twice");
      returned = true;
      this.leasesOut -= 1;
      for (const { data } of outputs) data.fill(0x7f);
    };
    return { outputs, parameters, error: undefined, lease: { [Symbol.dispose]: giveBack } };
  }
}

/** The sender of one call. It reads each response at once, and allows nothing after the final one. */
export class Client {
  values = [];
  responses = [];
  error;
  ended = false;
  /** Runs inside the final response. */
  onEnd = () => {};

  constructor(fields, nowUs = 0, context = NO_CONTEXT) {
    const request = { ...BLANK_REQUEST, outputs: ["Y"], ...fields };
    this.call = new Call(request, this, context);
    Object.assign(this.call, { batchSize: request.inputs[0]?.shape[0] ?? 1, queuedUs: nowUs });
  }

  respond(response, final) {
    assert.ok(!this.ended, "a response came after the final one");
    assert.ok(response || final, "only the final response may be empty");
    this.ended = final;
    if (response?.error) this.error = response.error;
    else if (response) {
      this.responses.push(response);
      this.values.push(valuesOf(response.outputs));
    }
    discard(response);
    if (final) this.onEnd();
  }

  /** An error's code, "OK", or undefined while the call is under way. */
  get outcome() {
    return this.ended ? (this.error?.code ?? "OK") : undefined;
  }
}

export const outcomes = (clients) => clients.map((client) => client.outcome);
