import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { type Clock, US_PER_SECOND, within } from "../base/clock.ts";
import { withoutKeys } from "../base/key-variables.ts";
import { checkDescriptors } from "../base/limits.ts";
import { Descriptor } from "./frame.ts";
import type { Reaper } from "./reaper.ts";

export interface Command {
  readonly program: string;
  readonly args: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  /** Without it, the process shares the server's standard error. */
  readStderr?(stderr: Readable): void;
}

/** A process that has left the group may hold the sockets open for ever. */
const LAST_BYTES_US = US_PER_SECOND;
/** Node.js leaks the sockets of a spawn that runs out of descriptors. It needs 8; other threads open files too. */
const SPAWN_DESCRIPTORS = 16;

/** A worker's process and all that it starts. Nothing of the group outlives its leader. */
export class ProcessGroup {
  readonly pid: number;
  readonly work: Socket;
  readonly control: Socket;
  readonly reply: Socket;
  /** Says how the leader ended, once it has been reaped and all that it wrote has been read. */
  readonly ended: Promise<string>;
  #reaped = false;

  private constructor(child: ChildProcess, pid: number, reaper: Reaper, clock: Clock) {
    this.pid = pid;
    const sockets = child.stdio as readonly unknown[];
    this.work = sockets[Descriptor.WORK] as Socket;
    this.control = sockets[Descriptor.CONTROL] as Socket;
    this.reply = sockets[Descriptor.REPLY] as Socket;
    // A broken socket means that the process is ending, and `ended` reports that.
    for (const socket of [this.work, this.control, this.reply]) socket.on("error", () => {});
    this.ended = this.#reap(child, reaper.watchGroup(pid), clock);
  }

  /** Rejects with the system's error if the program cannot be run. */
  static async start(
    command: Command,
    memoryFd: number,
    reaper: Reaper,
    clock: Clock,
  ): Promise<ProcessGroup> {
    checkDescriptors(SPAWN_DESCRIPTORS);
    const child = spawn(command.program, command.args, {
      env: withoutKeys(command.env),
      stdio: ["ignore", "inherit", command.readStderr ? "pipe" : "inherit", "pipe", "pipe", memoryFd, "pipe"],
      detached: true, // Its own group: a Ctrl-C at the terminal is for the server alone.
    });
    if (child.pid === undefined) throw (await once(child, "error"))[0];
    if (child.stderr) command.readStderr?.(child.stderr);
    return new ProcessGroup(child, child.pid, reaper, clock);
  }

  signalLeader(signal: NodeJS.Signals): void {
    this.#signal(this.pid, signal);
  }

  kill(): void {
    this.#signal(-this.pid, "SIGKILL");
  }

  async #reap(child: ChildProcess, watch: Disposable, clock: Clock): Promise<string> {
    const closed = new Promise((resolve) => child.once("close", resolve));
    const [status, signal] = await once(child, "exit");
    this.kill();
    this.#reaped = true; // From now on the number may be another process's.
    watch[Symbol.dispose]();
    await within(clock, LAST_BYTES_US, closed);
    for (const socket of child.stdio) socket?.destroy();
    return signal ? `was killed by ${signal}` : `exited with status ${status}`;
  }

  #signal(target: number, signal: NodeJS.Signals): void {
    if (this.#reaped) return;
    try {
      process.kill(target, signal);
    } catch {
      // It has ended already.
    }
  }
}
