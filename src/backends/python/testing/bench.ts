import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { systemClock } from "../../../base/clock.ts";
import { Deferred } from "../../../base/deferred.ts";
import { loadLibc } from "../../../base/libc.ts";
import { once, Scope } from "../../../base/scope.ts";
import { StatusError } from "../../../base/status.ts";
import { MemoryLog } from "../../../base/testing/memory-log.ts";
import { filled, withGroups, X_TO_Y } from "../../../config/testing/configs.ts";
import { Call } from "../../../contract/call.ts";
import { BLANK_REQUEST } from "../../../contract/inference.ts";
import { CustomMetricOwner } from "../../../metrics/custom.ts";
import { CustomFamilies } from "../../../metrics/custom-families.ts";
import { Page } from "../../../metrics/page.ts";
import { copyOf } from "../../../tensor/payload.ts";
import { Reaper } from "../../../worker/reaper.ts";
import { PythonBackend } from "../backend.ts";

export const NEVER = new AbortController().signal;

const PRELUDE = `
import os, threading, time
import numpy as np
import triton_python_backend_utils as pb

def x(request):
    return pb.get_input_tensor_by_name(request, "X").as_numpy()

def reply(y):
    return pb.InferenceResponse([pb.Tensor("Y", np.asarray(y, np.int32))])

def gate():
    pb.Logger.log_info("at the gate")
    while not os.path.exists(os.path.join(pb.get_model_dir(), "open")):
        time.sleep(0.005)
`;

export const ECHO = `
class TritonPythonModel:
    def execute(self, requests):
        return [reply(x(request)) for request in requests]
`;

/** A call whose input X holds these values. Its responses keep their leases until a test disposes them. */
export function callWith(values) {
  const numbers = Int32Array.from(values);
  const inputs = [
    { name: "X", datatype: "INT32", shape: [numbers.length], data: Buffer.from(numbers.buffer) },
  ];
  const [first, ended] = [new Deferred(), new Deferred()];
  const responses = [];
  const respond = (response, final) => {
    if (response) responses.push(response);
    first.resolve(response);
    if (final) ended.resolve(response);
  };
  const call = new Call({ ...BLANK_REQUEST, inputs, outputs: ["Y"] }, { respond });
  return Object.assign(call, { responses, first: first.promise, last: ended.promise });
}

export function valuesOf(response) {
  if (response.error) throw response.error;
  return [...new Int32Array(copyOf(response.outputs[0].data).buffer)];
}

/** The Python backend with real workers and no server. All that it makes ends with the test. */
export class Bench {
  readonly folder = mkdtempSync(join(tmpdir(), "despina-test-"));
  readonly scope = new Scope();
  readonly log = new MemoryLog();
  readonly backend: PythonBackend;
  readonly parts;
  readonly #families = new CustomFamilies();
  readonly #listeners = new Set<() => void>();

  constructor(
    test,
    {
      libc = loadLibc(),
      clock = systemClock,
      backendDirectory = undefined,
      installRequirements = false,
      installEnvironments = installRequirements,
      hasGpu = false,
    } = {},
  ) {
    test.after(() => this.scope[Symbol.asyncDispose]());
    this.scope.defer(() => rmSync(this.folder, { recursive: true, force: true }));
    const heard = (level) => (message) => {
      this.log[level](message);
      for (const listener of this.#listeners) listener();
    };
    const log = {
      error: heard("error"),
      warn: heard("warn"),
      info: heard("info"),
      verbose: heard("verbose"),
    };
    const workers = {
      clock,
      log,
      reaper: this.scope.use(new Reaper(log)),
      finalizeTimeoutUs: 30_000_000,
      libc: () => libc || undefined,
      openMetrics: () => new CustomMetricOwner(this.#families),
    };
    this.parts = {
      workers,
      autoComplete: true,
      installRequirements,
      installEnvironments,
      hasGpu,
      backendDirectory: backendDirectory && join(this.folder, backendDirectory),
      backendConfig: new Map(),
    };
    this.backend = new PythonBackend(this.parts);
  }

  metrics() {
    const page = new Page();
    this.#families.addTo(page);
    return page.toString();
  }

  write(path, content) {
    const file = join(this.folder, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, content);
    return file;
  }

  openGate() {
    this.write("m/1/open", "");
  }

  /** The lines of the log that match, once there are that many. */
  logged(pattern, count = 1) {
    return new Promise((resolve) => {
      const check = () => {
        const lines = this.log.lines.filter((line) => pattern.test(line));
        if (lines.length >= count) resolve(lines);
      };
      this.#listeners.add(check);
      check();
    });
  }

  async prepare(code, settings = "", abort = NEVER) {
    this.write("m/1/model.py", PRELUDE + code);
    const config = withGroups(filled(X_TO_Y + settings), { gpus: [], gpuFallback: false });
    const find = () => {
      throw new StatusError("NOT_FOUND", "there is no other model");
    };
    const source = { name: "m", version: 1, directory: join(this.folder, "m"), config, models: { find } };
    return this.scope.use(await this.backend.prepare(source, abort));
  }

  async startFrom(prepared) {
    const death = new Deferred();
    const executions = [];
    const rescheduled = new Deferred();
    const host = {
      executed: (batch, times) => executions.push({ batch, times }),
      reschedule: rescheduled.resolve,
      pausedChanged: () => {},
      stepped: () => {},
      hasQueuedCalls: () => false,
      lendResources: () => once(() => {}),
      died: (cause, unstarted) => death.resolve({ cause, unstarted }),
    };
    const spec = { name: "m_0", kind: "CPU", deviceId: 0, siblings: 1 };
    const instance = this.scope.use(await prepared.start(prepared.config, spec, host, NEVER));
    const send = (values) => {
      const call = callWith(values);
      instance.execute([call]);
      return call;
    };
    const ask = async (values) => {
      const response = await send(values).last;
      using _lease = response.lease;
      return valuesOf(response);
    };
    return { instance, executions, send, ask, death: death.promise, rescheduled: rescheduled.promise };
  }

  async start(code, settings = "") {
    return this.startFrom(await this.prepare(code, settings));
  }
}

export function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
