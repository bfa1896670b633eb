/** The conformance suite's models, once for each runtime. */
import { Bench, ECHO } from "../../backends/python/testing/bench.ts";

/** Node.js workers run compiled code. */
const { TypeScriptBackend } = await import(
  new URL("../../../dist/backends/typescript/backend.js", import.meta.url).href
);

export const PYTHON_MODELS = {
  echo: `${ECHO}
    def is_ready(self):
        return True
`,
  /** Waits at the gate if X is 0, and then dies if `fatal`. */
  gated: (fatal = false) => `
class TritonPythonModel:
    def execute(self, requests):
        pb.Logger.log_info(f"ran {x(requests[0])[0]}")
        if x(requests[0])[0] == 0:
            gate()
            ${fatal ? "os._exit(3)" : "pass"}
        return [reply(x(request)) for request in requests]
`,
  whenBlocked: /model\.py", line \d+ in execute/,
  awaiting: `
import asyncio
class TritonPythonModel:
    async def execute(self, requests):
        pb.Logger.log_info("at the gate")
        await asyncio.sleep(600)
`,
  whenAwaiting: /model\.py", line \d+ in execute/,
  reporter: `
import json
class TritonPythonModel:
    def initialize(self, args):
        self.family = pb.MetricFamily("seen_total", "Seen", pb.MetricFamily.COUNTER)
        self.seen = self.family.Metric()
    def execute(self, requests):
        self.seen.increment(1)
        if x(requests[0])[0] == 0:
            return [pb.InferenceResponse(error=pb.TritonError("zero", pb.TritonError.INVALID_ARG))]
        parameters = {**json.loads(requests[0].parameters()), "id": requests[0].request_id()}
        return [pb.InferenceResponse([], parameters=parameters)]
    def is_ready(self):
        return False
    def finalize(self):
        pb.Logger.log_warn("finalized")
`,
  /** Counts from 0, and is ready while it makes progress. */
  endless: `
class TritonPythonModel:
    sent = 0
    def execute(self, requests):
        threading.Thread(target=self.stream, args=[requests[0].get_response_sender()]).start()
    def stream(self, sender):
        while not sender.is_cancelled():
            sender.send(reply([self.sent]))
            self.sent += 1
            time.sleep(0.001)
        sender.send(flags=1)
    def is_ready(self):
        before = self.sent
        time.sleep(0.05)
        return self.sent > before + 1
`,
  nonsense: `
class TritonPythonModel:
    def execute(self, requests):
        os.write(6, bytes(64))
        gate()
`,
};

const typescript = (body) => `
import { existsSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { StatusError } from "despina";

const spec = { datatype: "INT32", dims: [-1] };
let sent = 0;

function gate(log) {
  log.info("at the gate");
  while (!existsSync(new URL("open", import.meta.url))) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
}

export default { inputs: { X: spec }, outputs: { Y: spec }, ${body} };
`;

export const NODE_MODELS = {
  echo: typescript("execute: ({ X }) => ({ Y: X }), isReady: () => true"),
  gated: (fatal = false) =>
    typescript(`execute({ X }, { log }) {
      log.info("ran " + X.data[0]);
      if (X.data[0] === 0) { gate(log); ${fatal ? "process.exit(3);" : ""} }
      return { Y: X };
    }`),
  whenBlocked: /in a loop, in a call that blocks/,
  awaiting: typescript(`execute(_, { log }) { log.info("at the gate"); return sleep(600_000); }`),
  whenAwaiting: /awaits a promise.*Timeout/,
  reporter:
    typescript(`initialize: ({ metrics, log }) => ({ log, seen: metrics.counter("seen_total", "Seen") }),
    execute({ X }, { state, id, parameters, responseParameters }) {
      state.seen.increment();
      if (X.data[0] === 0) throw new StatusError("INVALID_ARG", "zero");
      Object.assign(responseParameters, parameters, { id });
      return {};
    },
    isReady: () => false,
    finalize: ({ log }) => log.warn("finalized")`),
  endless: typescript(`async *stream() { for (;;) { yield { Y: Int32Array.of(sent++) }; await sleep(1); } },
    async isReady() { const before = sent; await sleep(50); return sent > before + 1; }`),
  nonsense: typescript("execute(_, { log }) { writeSync(6, Buffer.alloc(64)); gate(log); }"),
};

export class NodeBench extends Bench {
  backend = new TypeScriptBackend(this.parts);

  prepare(code, settings = "") {
    this.write("m/1/model.ts", code);
    return super.prepare("", `default_model_filename: "model.ts" ${settings}`);
  }
}
