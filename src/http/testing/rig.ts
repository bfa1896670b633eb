import { once } from "node:events";
import { connect } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Access } from "../../access/access.ts";
import { systemClock } from "../../base/clock.ts";
import { StatusError } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { inputSpecs, isDecoupled, outputSpecs } from "../../config/tensor-specs.ts";
import { ByteBudget } from "../../flow/budget.ts";
import { submit } from "../../flow/testing/submit.ts";
import { Cors } from "../cors.ts";
import { createRouter } from "../router.ts";
import { protocolRoutes } from "../routes/table.ts";
import { HTTP_TIMEOUTS, openPort } from "../transport/port.ts";

export const MIB = 1024 * 1024;
export const INFER = "/v2/models/m/infer";
export const STREAM = "/v2/models/m/generate_stream";
export const X = { name: "X", datatype: "INT32", shape: [2], data: [1, 2] };

export async function until(condition) {
  const deadline = Date.now() + 20_000;
  while (!condition()) {
    if (Date.now() > deadline) throw new Error(`never came true: ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 1));
  }
}

/** A request that the fake service has admitted. */
class FakeCall {
  constructor(call, protocol, service) {
    Object.assign(this, { call, request: { ...call.request, protocol }, service });
  }

  get cancelled() {
    return this.call.cancelled;
  }

  get paused() {
    return this.call.paused;
  }

  get ended() {
    return this.call.ended;
  }

  /** By default the inputs come back as outputs. */
  respond({ outputs = this.request.inputs, parameters = new Map(), error = undefined } = {}, final = true) {
    const { service } = this;
    service.leases += 1;
    // Counts every disposal, so that a second one shows.
    const lease = { [Symbol.dispose]: () => service.leases-- };
    this.call.respond({ outputs, parameters, error, lease }, final);
  }

  end() {
    this.call.respond(undefined, true);
  }
}

/** Has one model, `m`, which echoes unless `onCall` is replaced. */
export class FakeService {
  calls = [];
  leases = 0;
  inputs = [{ name: "X", datatype: "INT32", shape: [-1] }];
  maxBatchSize = 0;
  sharedMemory = {};
  tracing = {};
  logging = {};
  onCall = (call) => call.respond();

  isLive = () => true;
  /** In place of the two above. */
  config;

  checkExists(name) {
    if (name !== "m") throw new StatusError("NOT_FOUND", `Request for unknown model: '${name}' is not found`);
  }

  description(name) {
    this.checkExists(name);
    const { config, maxBatchSize } = this;
    const byName = (specs) => new Map(specs.map((spec) => [spec.name, spec]));
    return {
      name,
      version: 3,
      config: config ?? { maxBatchSize },
      decoupled: config !== undefined && isDecoupled(config),
      inputs: byName(config ? inputSpecs(config) : this.inputs),
      outputs: byName(config ? outputSpecs(config) : []),
    };
  }

  withModel(_call, name, _version, use) {
    use(this.description(name));
  }

  infer(clientCall, request, responder) {
    submit(clientCall, request, responder, this.description(request.model), (call) => {
      const fake = new FakeCall(call, clientCall.origin.protocol, this);
      this.onCall(fake);
      this.calls.push(fake);
    });
  }

  holdCalls() {
    this.onCall = () => {};
  }

  async call(index = 0) {
    await until(() => this.calls.length > index);
    return this.calls[index];
  }
}

/** A socket that keeps what it receives. */
class Wire {
  text = "";

  constructor(socket) {
    this.socket = socket;
    this.closed = new Promise((resolve) => socket.on("close", resolve));
    socket.on("error", () => {});
    socket.on("data", (piece) => {
      this.text += piece.toString("latin1");
    });
  }

  get statuses() {
    return Array.from(this.text.matchAll(/HTTP\/1\.1 (\d+) /g), (match) => Number(match[1]));
  }

  async answers(count) {
    await until(() => this.statuses.length >= count);
    return this.statuses;
  }
}

export function head(path, ...headers) {
  return [`POST ${path} HTTP/1.1`, "Host: localhost", ...headers, "", ""].join("\r\n");
}

export function message(path, document = { inputs: [X] }, ...headers) {
  const body = JSON.stringify(document);
  return head(path, `Content-Length: ${body.length}`, ...headers) + body;
}

/** A frontend on a free port. After the test, every lease and every byte of the budget must be back. */
export async function start(t, given = {}) {
  const { budgetBytes = 256 * MIB, restrictions = [], timeouts, ...rest } = given;
  const options = { address: "127.0.0.1", port: 0, reusePort: false, maxInputBytes: 64 * MIB, ...rest };
  const service = new FakeService();
  const clock = new FakeClock();
  const budget = new ByteBudget(budgetBytes, clock);
  const errors = [];
  const warnings = [];
  const access = new Access(new Map(restrictions));
  const frontend = await openPort("http", options, {
    budget,
    clock: systemClock,
    log: { error: (line) => errors.push(line), warn: (line) => warnings.push(line) },
    handle: createRouter(protocolRoutes(service, options), access, new Cors(), options),
    timeouts: { ...HTTP_TIMEOUTS, ...timeouts },
  });
  const sockets = [];
  t.after(async () => {
    await frontend[Symbol.asyncDispose]();
    for (const socket of sockets) socket.destroy();
    for (const call of service.calls) if (!call.ended) call.end();
    await nextTurn();
    await until(() => budget.heldBytes === 0 && service.leases === 0);
  });

  const send = (path, init) => fetch(`http://${frontend.address}${path}`, init);
  function post(path, body, headers = {}) {
    const text = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    const init = { method: "POST", body: text ? body : JSON.stringify(body) };
    return send(path, { ...init, headers: { "Accept-Encoding": "identity", ...headers } });
  }
  async function wire(...sent) {
    const socket = connect(Number(frontend.address.split(":")[1]), "127.0.0.1");
    sockets.push(socket);
    await once(socket, "connect");
    for (const bytes of sent) socket.write(bytes);
    return new Wire(socket);
  }
  return { service, budget, clock, errors, warnings, frontend, get: send, post, wire };
}

/** The status and the message of a refusal, for one match. */
export async function refusal(answer) {
  const response = await answer;
  return `${response.status} ${(await response.json()).error}`;
}
