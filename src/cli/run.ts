import { Deferred } from "../base/deferred.ts";
import { ServerLog } from "../base/server-log.ts";
import { messageOf } from "../base/status.ts";
import type { ServerOptions } from "../server/options.ts";
import { Server } from "../server/server.ts";
import { shrinkHeap, tuneCollector } from "../v8/gc-pacer.ts";
import { optimizeEarly } from "../v8/jit.ts";

/** Runs a server until a signal or a failed start, and returns the exit status. */
export async function runServer(
  options: ServerOptions,
  notices: readonly string[],
  onStarted?: (server: Server) => Promise<void>,
): Promise<number> {
  tuneCollector();
  // Before anything starts, so that no signal finds a model without an owner. A repeat changes nothing.
  const signalled = new Deferred<NodeJS.Signals>();
  for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => signalled.resolve(signal));

  using log = new ServerLog(options.log);
  for (const notice of notices) log.info(notice);
  const stopping = new AbortController();
  void signalled.promise.then(() => stopping.abort());
  const server = await Server.listen(options, log, { ownsProcess: true, abort: stopping.signal });
  shrinkHeap();
  optimizeEarly();
  let failed = false;
  try {
    const started = server.start().then(() => onStarted?.(server));
    const signal = await Promise.race([signalled.promise, started.then(() => signalled.promise)]);
    log.info(`${signal}: finishing accepted requests, for at most ${options.exitTimeoutSecs} s`);
  } catch (error) {
    log.error(messageOf(error));
    failed = true;
  }
  return (await server.stop()) && !failed ? 0 : 1;
}
