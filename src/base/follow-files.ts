import { stat } from "node:fs/promises";
import { type Clock, type Timer, US_PER_SECOND } from "./clock.ts";
import type { Log } from "./log.ts";
import { messageOf } from "./status.ts";

export interface FollowParts {
  readonly clock: Clock;
  readonly log: Log;
}

/** Polling sees what file events miss, such as Kubernetes swapping the link above a secret. */
export const LOOK_EVERY_US = US_PER_SECOND;

/**
 * Calls `read` now, and throws what it throws. Calls it again whenever the files have changed and then
 * rested for one look, so that it meets no half of a save. A `read` that fails must change nothing.
 */
export async function followFiles(
  paths: readonly string[],
  what: string,
  read: () => Promise<void>,
  { clock, log }: FollowParts,
): Promise<Disposable> {
  let inUse = await stampOf(paths);
  await read();
  let seen = inUse;
  let complaint: string | undefined;
  let timer: Timer | undefined = clock.after(LOOK_EVERY_US, look);

  async function look(): Promise<void> {
    const before = seen;
    seen = await stampOf(paths);
    if (timer && seen === before && seen !== inUse) await readAgain();
    timer &&= clock.after(LOOK_EVERY_US, look);
  }

  async function readAgain(): Promise<void> {
    try {
      await read();
      [inUse, complaint] = [seen, undefined];
      log.info(`${what} has changed, and is now in use`);
    } catch (error) {
      const reason = messageOf(error);
      if (reason !== complaint) log.error(`${what} has changed, but the old one stays in use: ${reason}`);
      complaint = reason;
    }
  }

  return {
    [Symbol.dispose]: () => {
      timer?.cancel();
      timer = undefined;
    },
  };
}

async function stampOf(paths: readonly string[]): Promise<string> {
  const all = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
  // A pipe can be read only once.
  return all.map((found) => (found?.isFile() ? `${found.ino} ${found.size} ${found.ctimeMs}` : "")).join();
}
