import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Log } from "../base/log.ts";
import { once } from "../base/scope.ts";

/** Each line is the list of process groups. The input ends when the server does, however it does. */
const SCRIPT = `
trap '' INT TERM HUP
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group" 2>/dev/null; done
[ ! -e "$1" ] || rm -rf -- "$1"
`;

export interface ScratchFolder extends AsyncDisposable {
  readonly path: string;
}

/**
 * A shell that outlives the server by a moment, to end the workers and remove the temporary files of a
 * server that was killed. A thread in the worker could not: native code may hold the interpreter.
 */
export class Reaper implements AsyncDisposable {
  readonly #scratchRoot: string;
  readonly #groups = new Set<number>();
  readonly #shell: ChildProcess;
  readonly #ended: Promise<unknown>;

  /** Its temporary files go in a folder of its own, inside `parent`. */
  constructor(log: Log, parent: string = tmpdir()) {
    this.#scratchRoot = resolve(parent, `despina-${randomUUID()}`);
    this.#shell = spawn("/bin/sh", ["-c", SCRIPT, "despina-reaper", this.#scratchRoot], {
      stdio: ["pipe", "ignore", "ignore"],
      detached: true,
    });
    this.#ended = new Promise((resolve) => this.#shell.on("close", resolve));
    const warn = (error: Error): void =>
      log.warn(`workers may outlive a server that is killed, because /bin/sh failed: ${error.message}`);
    this.#shell.on("error", warn);
    this.#shell.stdin?.on("error", warn);
  }

  watchGroup(group: number): Disposable {
    this.#groups.add(group);
    this.#report();
    return once(() => {
      this.#groups.delete(group);
      this.#report();
    });
  }

  async scratchFolder(): Promise<ScratchFolder> {
    try {
      await mkdir(this.#scratchRoot, { recursive: true, mode: 0o700 });
      const path = await mkdtemp(join(this.#scratchRoot, "scratch-"));
      return { path, [Symbol.asyncDispose]: () => rm(path, { recursive: true, force: true }) };
    } catch (error) {
      (error as Error).message +=
        ". The server needs a temporary folder: set TMPDIR to one that it can write.";
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#shell.stdin?.end();
    await this.#ended;
  }

  #report(): void {
    if (this.#shell.stdin?.writable) this.#shell.stdin.write(`${[...this.#groups].join(" ")}\n`);
  }
}
