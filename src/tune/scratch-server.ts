import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdir } from "node:fs/promises";
import { get } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { onAbort, unlessAborted } from "../base/abort.ts";
import { systemClock, US_PER_SECOND, within } from "../base/clock.ts";
import { Deferred } from "../base/deferred.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { Scope } from "../base/scope.ts";
import { unavailable } from "../base/status.ts";
import { GRPCInferenceService } from "../generated/grpc_service_pb.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { ask } from "../remote/ask.ts";
import { Channel } from "../remote/channel.ts";
import { decodeResponse } from "../remote/messages.ts";
import { startRpc } from "../remote/rpc.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Reaper } from "../worker/reaper.ts";

const MAIN = fileURLToPath(new URL("../cli/main.js", import.meta.url));
const METHODS = GRPCInferenceService.method;
const EXIT_TIMEOUT_SECS = 1;
const LOG_LINES_KEPT = 5;

const FLAGS = [
  "--model-control-mode=on-demand", // So that a model's BLS calls find its neighbours.
  "--allow-http=false",
  "--allow-sagemaker=false",
  "--allow-vertex-ai=false",
  "--grpc-port=0",
  "--metrics-port=0",
  "--log-format=json",
  `--exit-timeout-secs=${EXIT_TIMEOUT_SECS}`,
];

/** Sums a metric over one model's series, or those of them that have a label such as `kind="padding"`. */
export type Metrics = (family: string, model: string, label?: string) => number;

/** A server process on loopback, for a repository in a scratch folder. It does not outlive this process. */
export class ScratchServer implements AsyncDisposable {
  readonly channel: Channel;
  readonly #metricsAddress: string;
  readonly #owned: Scope;

  private constructor(channel: Channel, metricsAddress: string, owned: Scope) {
    this.channel = channel;
    this.#metricsAddress = metricsAddress;
    this.#owned = owned;
  }

  static async start(
    repository: string,
    flags: readonly string[],
    reaper: Reaper,
    abort: AbortSignal,
  ): Promise<ScratchServer> {
    await using starting = new Scope();
    const scratch = starting.use(await reaper.scratchFolder()).path;
    // `serve` installs pinned environments. Its target is empty, since it would guess at what a folder holds.
    const empty = join(scratch, "empty");
    await mkdir(empty);
    // Any user of the machine can reach loopback, and a load request can bring code.
    const key = randomUUID();
    const child = spawn(
      process.execPath,
      [MAIN, "serve", empty, `--model-repository=${repository}`, ...FLAGS, ...flags],
      {
        env: {
          ...process.env,
          [KEY_VARIABLES.inference]: randomUUID(),
          [KEY_VARIABLES.admin]: key,
          TMPDIR: scratch,
          PYTHONDONTWRITEBYTECODE: "1",
        },
        stdio: ["ignore", "ignore", "pipe"],
        detached: true,
      },
    );
    const exited = new Deferred();
    child.on("exit", () => exited.resolve()).on("error", () => exited.resolve());
    if (child.pid !== undefined) starting.use(reaper.watchGroup(child.pid));
    starting.defer(async () => {
      child.kill("SIGTERM");
      // A server that is killed has a reaper of its own for its workers.
      if (!(await within(systemClock, 2 * EXIT_TIMEOUT_SECS * US_PER_SECOND, exited.promise)))
        child.kill("SIGKILL");
      await exited.promise;
      child.stderr.destroy();
    });

    const started = new Deferred<string>();
    const lastLines: string[] = [];
    createInterface({ input: child.stderr })
      .on("line", (line) => {
        if (line.includes(" has started\\n")) started.resolve(line);
        if (lastLines.push(line) > LOG_LINES_KEPT) lastLines.shift();
      })
      .on("close", () =>
        started.reject(unavailable(`the server for the trials did not start: ${lastLines.join(" ")}`)),
      );
    const summary = await unlessAborted(abort, started.promise);
    const addressOf = (name: string): string =>
      new RegExp(`${name} +(127[\\d.]+:\\d+)`).exec(summary)?.[1] ?? "";
    const channel = new Channel(addressOf("gRPC"), { apiKey: key });
    starting.defer(() => channel.close());
    return new ScratchServer(channel, addressOf("Metrics"), starting.move());
  }

  async load(modelName: string): Promise<void> {
    await ask(this.channel, METHODS.repositoryModelLoad, { modelName });
  }

  async unload(modelName: string): Promise<void> {
    await ask(this.channel, METHODS.repositoryModelUnload, { modelName });
  }

  async config(name: string): Promise<ModelConfig> {
    return (await ask(this.channel, METHODS.modelConfig, { name })).config as ModelConfig;
  }

  /** Of those that are loaded, ascending. */
  async versions(name: string): Promise<number[]> {
    const { versions } = await ask(this.channel, METHODS.modelMetadata, { name });
    return versions.map(Number).sort((a, b) => a - b);
  }

  /** `message` is an encoded ModelInferRequest. */
  async infer(message: Uint8Array, abort: AbortSignal): Promise<readonly Tensor[]> {
    const answer = new Deferred<readonly Tensor[]>();
    let outputs: readonly Tensor[] = [];
    const call = startRpc(this.channel, METHODS.modelInfer.name, message, {
      message: (bytes) => {
        outputs = decodeResponse(bytes).outputs;
      },
      end: (error) => (error ? answer.reject(error) : answer.resolve(outputs)),
    });
    using _listening = onAbort(abort, (reason) => {
      answer.reject(reason);
      call.cancel();
    });
    return await answer.promise;
  }

  async metrics(signal: AbortSignal): Promise<Metrics> {
    const page = await new Promise<string>((resolve, reject) => {
      const url = `http://${this.#metricsAddress}/metrics`;
      get(url, { signal, agent: false }, (response) => resolve(text(response))).on("error", reject);
    });
    const lines = page.split("\n");
    return (family, model, label = "") =>
      lines
        .filter((line) => line.startsWith(`${family}{`) && line.includes(label))
        .filter((line) => line.includes(`model=${JSON.stringify(model)}`))
        .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#owned[Symbol.asyncDispose]();
  }
}
