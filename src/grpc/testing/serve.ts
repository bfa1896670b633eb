import { connect } from "node:http2";
import type { TestContext } from "node:test";
import { Access } from "../../access/access.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { MemoryLog } from "../../base/testing/memory-log.ts";
import { ByteBudget } from "../../flow/budget.ts";
import { GRPCInferenceService } from "../../generated/grpc_service_pb.ts";
import { startGrpc } from "../frontend.ts";
import { DEFAULT_KEEPALIVE_OPTIONS, type GrpcOptions } from "../options.ts";
import { TestRpc, until } from "./client.ts";
import { FakeService } from "./fake-service.ts";

export const MIB = 1024 * 1024;
export const { method } = GRPCInferenceService;

const OPTIONS: GrpcOptions = {
  address: "127.0.0.1",
  port: 0,
  reusePort: false,
  maxMessageBytes: 64 * MIB,
  forwardPattern: undefined,
  responseCompression: "none",
  tls: undefined,
  keepalive: { ...DEFAULT_KEEPALIVE_OPTIONS, maxPingStrikes: 0 },
};

export function request(modelName: string, id = "", data = Buffer.from([1, 2, 3])) {
  const inputs = [{ name: "X", datatype: "UINT8", shape: [BigInt(data.length)] }];
  return { modelName, id, inputs, rawInputContents: [data] };
}

/** A frontend on a real port. Every test ends by waiting until no lease, byte or timer is left. */
export async function serve(
  t: TestContext,
  { budgetBytes = 256 * MIB, restrictions = new Map(), operations = {}, keepalive = {}, ...options } = {},
) {
  const service = Object.assign(new FakeService(), operations);
  const clock = new FakeClock();
  const budget = new ByteBudget(budgetBytes, clock);
  const log = new MemoryLog();
  const frontend = await startGrpc(
    { service, budget, clock, log, access: new Access(restrictions) },
    { ...OPTIONS, ...options, keepalive: { ...OPTIONS.keepalive, ...keepalive } },
  );
  const sessions = [];
  function open(connectOptions = {}) {
    const url = `${"tls" in options ? "https" : "http"}://${frontend.address}`;
    const session = connect(url, { maxSessionMemory: 1000, ...connectOptions }).on("error", () => {});
    sessions.push(session);
    return session;
  }
  t.after(async () => {
    await frontend[Symbol.asyncDispose]();
    for (const session of sessions) session.destroy();
    await until(() => service.leases.count + budget.heldBytes + clock.pendingTimers === 0);
  });
  const session = () => sessions[0] ?? open();
  const call = (rpc, headers = {}) => new TestRpc(session(), rpc, headers);
  return {
    frontend,
    service,
    budget,
    clock,
    log,
    open,
    session,
    call,
    unary: (rpc, fields = {}, headers = {}) => call(rpc, headers).send(fields).end(),
    infer: (fields, headers = {}) => call(method.modelInfer, headers).send(fields).end(),
    stream: (headers = {}) => call(method.modelStreamInfer, headers),
    /** The first `count` requests that reach the service. */
    async accepted(count = 1) {
      await until(() => service.accepted.length >= count);
      return service.accepted;
    },
  };
}
