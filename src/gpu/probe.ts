import { type ChildProcess, fork } from "node:child_process";
import { type Clock, US_PER_SECOND, within } from "../base/clock.ts";
import { Deferred } from "../base/deferred.ts";
import { withoutKeys } from "../base/key-variables.ts";
import { checkDescriptors } from "../base/limits.ts";
import type { Log } from "../base/log.ts";
import type { Questions } from "./questions.ts";

export interface ProbeParts {
  readonly clock: Clock;
  readonly log: Log;
  /** Ends a process group if the server is killed. */
  readonly reaper: { watchGroup(group: number): Disposable };
}

type Answer = { readonly value: unknown } | { readonly error: string };

/** A process that is stuck in the driver outlasts even SIGKILL. */
const EXIT_WAIT_US = US_PER_SECOND;
/** Node.js leaks the channel of a spawn that runs out of descriptors. */
const SPAWN_DESCRIPTORS = 8;

/** A process that asks the driver about GPUs. A sick driver hangs or crashes its caller, so the server does not. */
export class Probe implements AsyncDisposable {
  readonly #parts: ProbeParts;
  #child: { readonly process: ChildProcess; readonly ended: Promise<void> } | undefined;
  #answer: Deferred<Answer> | undefined;

  constructor(parts: ProbeParts) {
    this.#parts = parts;
  }

  /** One at a time. It starts the process if there is none, and settles at the latest when that ends. */
  async ask<Name extends keyof Questions>(
    name: Name,
    ...args: Parameters<Questions[Name]>
  ): Promise<ReturnType<Questions[Name]>> {
    this.#child ??= this.#start();
    this.#answer = new Deferred();
    this.#child.process.send?.({ name, args }, () => {}); // A broken channel means that the process is ending.
    const answer = await this.#answer.promise;
    if ("error" in answer) throw new Error(answer.error);
    return answer.value as ReturnType<Questions[Name]>;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#child) return;
    const { process: child, ended } = this.#child;
    child.kill("SIGKILL");
    if (await within(this.#parts.clock, EXIT_WAIT_US, ended)) return;
    child.unref();
    if (child.connected) child.disconnect();
  }

  #start(): { process: ChildProcess; ended: Promise<void> } {
    checkDescriptors(SPAWN_DESCRIPTORS);
    const child = fork(new URL("./probe-main.js", import.meta.url), {
      execArgv: [],
      env: { ...withoutKeys(process.env), NODE_OPTIONS: undefined, NODE_EXTRA_CA_CERTS: undefined },
      stdio: ["ignore", "ignore", "inherit", "ipc"],
      detached: true,
    });
    const watch = child.pid === undefined ? undefined : this.#parts.reaper.watchGroup(child.pid);
    child.on("message", (answer: Answer) => this.#answer?.resolve(answer));
    const ended = new Promise<string>((resolve) => {
      child.on("error", ({ message }) => resolve(`failed: ${message}`));
      child.on("exit", (status, signal) =>
        resolve(signal ? `was killed by ${signal}` : `exited with status ${status}`),
      );
    }).then((how) => {
      watch?.[Symbol.dispose]();
      this.#child = undefined;
      this.#answer?.resolve({ error: `the process that asks the driver ${how}` });
    });
    return { process: child, ended };
  }
}
