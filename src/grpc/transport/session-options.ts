import type { ServerSessionOptions } from "node:http2";

const MIB = 1024 * 1024;

/** The budget bounds what is kept, so the connection's window need only stay out of the way. */
export const CONNECTION_WINDOW_BYTES = 64 * MIB;

/** How many streams a client may reset before node:http2 treats it as an attack. */
export interface ResetLimit {
  readonly burst: number;
  readonly perSecond: number;
}

/** Before Node.js 22.10 the limit is fixed. */
export const RESET_LIMIT: ResetLimit = canSetResetLimit()
  ? { burst: 100_000, perSecond: 10_000 }
  : { burst: 1000, perSecond: 33 };

export const SESSION_OPTIONS: ServerSessionOptions & Record<"streamResetBurst" | "streamResetRate", number> =
  {
    // In megabytes. It counts responses waiting to leave, and refuses new calls when they are large.
    maxSessionMemory: 2 ** 32 - 1,
    streamResetBurst: RESET_LIMIT.burst,
    streamResetRate: RESET_LIMIT.perSecond,
    settings: {
      // Clients queue the calls beyond this.
      maxConcurrentStreams: 10_000,
      // Also the most that a paused stream holds outside the budget.
      initialWindowSize: 2 * MIB,
      maxFrameSize: MIB,
    },
  };

function canSetResetLimit(): boolean {
  const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
  return major > 22 || (major === 22 && minor >= 10);
}
